// Shared by the tests of the plugin.
#include <ceed.h>
#include <ceed/backend.h>
#include <sumfact.h>

#include "check.h"

#define TOLERANCE (2000 * CEED_EPSILON)
#define OK(call) CHECK(succeeded(call))
#define NOW CEED_REQUEST_IMMEDIATE
#define AS(symbol, ...) (__extension__(int (*)(__VA_ARGS__))(symbol))

static Ceed ceed, reference;
static CeedMemType memory;

static int succeeded(int status) {
  const char *message;
  if (status && ceed && !CeedGetErrorMessage(ceed, &message)) fprintf(stderr, "%s\n", message);
  return !status;
}

// For the functions whose names or arguments differ between libCEED 0.12 and 1.x.
static void *in_libceed(const char *name) { return dlsym(dlopen(NULL, RTLD_NOW), name); }

static int is_1_0(void) { return in_libceed("CeedSetBackendFunctionImpl") != NULL; }

static CeedVector poisoned(Ceed owner, CeedSize length) {
  CeedVector vector;
  OK(CeedVectorCreate(owner, length, &vector)), OK(CeedVectorSetValue(vector, NAN));
  return vector;
}

static CeedVector random_vector(Ceed owner, CeedSize length) {
  CeedVector vector;
  CeedScalar *array;
  OK(CeedVectorCreate(owner, length, &vector));
  OK(CeedVectorGetArrayWrite(vector, CEED_MEM_HOST, &array));
  for (CeedSize i = 0; i < length; i++) array[i] = random_value();
  OK(CeedVectorRestoreArray(vector, &array));
  return vector;
}

static double entry(CeedVector vector, CeedSize index) {
  const CeedScalar *array;
  OK(CeedVectorGetArrayRead(vector, CEED_MEM_HOST, &array));
  const double value = array[index];
  OK(CeedVectorRestoreArrayRead(vector, &array));
  return value;
}

static void compare(CeedVector ours, CeedVector theirs) {
  CeedSize length, own_length;
  CeedScalar largest;
  OK(CeedVectorGetLength(theirs, &length)), OK(CeedVectorGetLength(ours, &own_length)), OK(CeedVectorNorm(theirs, CEED_NORM_MAX, &largest));
  CHECK(length == own_length && largest > 0);
  for (CeedSize i = 0; i < length; i++) CHECK(fabs(entry(ours, i) - entry(theirs, i)) < TOLERANCE * largest);
}

static void fails_with(int status, const char *words) {
  const char *message;
  CeedGetErrorMessage(ceed, &message);
  if (status == 0 || !strstr(message, words)) fprintf(stderr, "expected \"%s\", got %d: %s\n", words, status, message), exit(1);
}

static void open_both(const char *resource) {
  OK(CeedInit("/cpu/self/ref/serial", &reference));
  OK(CeedInit(resource, &ceed));
  OK(CeedSetErrorHandler(ceed, CeedErrorStore));
  OK(CeedGetPreferredMemType(ceed, &memory));
  CHECK(memory == (strncmp(resource, "/gpu", 4) ? CEED_MEM_HOST : CEED_MEM_DEVICE));
}

static void register_and_open(int argc, char **argv) {
  CHECK(argc == 3 && (library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL)));
  OK(SUMFACT(ceed_register)());
  open_both(argv[2]);
}
