// Shared by the tests of the plugin.
#include <ceed.h>
#include <ceed/backend.h>
#include <sumfact.h>

#include "check.h"

#define TOLERANCE (2000 * CEED_EPSILON)
#define OK(call) CHECK((call) == 0)

static Ceed ceed, reference;
static CeedMemType memory;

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
