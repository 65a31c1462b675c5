// Seeded random calls, valid and invalid, against a model of the rules for handles and vectors:
// abi_model LIBRARY RESOURCE [CALLS [SEED]]
#define _POSIX_C_SOURCE 200809L
#include <stdbool.h>

#include "abi_check.h"

enum { SLOTS = 6, LONGEST = 4, LIMIT = 1 << 20 };
#define DEVICE SUMFACT_MEMORY_DEVICE

// What a vector should be. Its values are whole numbers, so sums are exact in any order.
typedef struct {
  sumfact_vector *handle;
  bool is_alive;
  int context;
  size_t length;
  double values[LONGEST];
  // Where the values are, by memory.
  bool is_valid[2];
  // A refused call may have copied the values to the device before it met the fault.
  bool may_be_on_device;
  int readers;
  bool has_writer;
  // The caller's array on the host, if the vector has one, and whether the vector frees it.
  double *given;
  bool is_owned;
} Model;

static Model models[SLOTS];
static sumfact_context *contexts[2];
static sumfact_basis *bases[2];
static sumfact_memory backend;
// A bit for each error that the next call may give. With none, it must succeed.
static uint32_t allowed;
static uint32_t seen;
static long call_number;

// A state of its own, since hipRTC draws from `rand`.
static unsigned seed;
static int below(int count) { return rand_r(&seed) % count; }

#define REFUSE(condition, code) (void)(allowed |= (uint32_t)!!(condition) << SUMFACT_ERROR_##code)

static bool worked(sumfact_status status, int line) {
  if (status < 0 || status > 31 || !((allowed ? allowed : 1) >> status & 1)) {
    fprintf(stderr, "call %ld, line %d: status %d, not of %#x: %s\n", call_number, line, status, allowed, SUMFACT(last_error)());
    exit(1);
  }
  CHECK(!status || *SUMFACT(last_error)());
  seen |= 1u << status, allowed = 0;
  return !status;
}

#define WORKED(call) worked(call, __LINE__)

static bool is_written(const Model *x) { return !x->length || x->is_valid[0] || x->is_valid[1]; }

// A vector, or now and then what is none: null, a destroyed one, another kind of handle or any number.
static Model *pick(void) {
  static Model impostors[3];
  impostors[1].handle = (sumfact_vector *)contexts[0], impostors[2].handle = (sumfact_vector *)(size_t)(1 + below(RAND_MAX));
  Model *x = below(30) ? &models[below(SLOTS)] : &impostors[below(3)];
  REFUSE(!x->handle, NULL_ARGUMENT), REFUSE(x->handle && !x->is_alive, INVALID_HANDLE);
  return x;
}

static sumfact_scalar pick_scalar(void) {
  const int scalar = below(20) ? F64 : below(2) ? SUMFACT_SCALAR_F32 : 77;
  REFUSE(scalar == SUMFACT_SCALAR_F32, SCALAR_TYPE), REFUSE(scalar == 77, UNKNOWN_FLAG);
  return scalar;
}

static void will_read(const Model *x) { REFUSE(x->has_writer, LEASED), REFUSE(!is_written(x), UNINITIALIZED); }

static void will_write(const Model *x) { REFUSE(x->has_writer || x->readers, LEASED); }

static void will_pair(const Model *x, const Model *y) {
  REFUSE(x->context != y->context, CONTEXT_MISMATCH), REFUSE(x->length != y->length, LENGTH);
}

static void wrote(Model *x, sumfact_memory memory) { x->is_valid[memory] = true, x->is_valid[!memory] = x->may_be_on_device = false; }

static void refused(Model *x, Model *y) { x->may_be_on_device = y->may_be_on_device = backend == DEVICE; }

static void draw(double *values, size_t length) {
  for (size_t i = 0; i < length; i++) values[i] = below(19) - 9;
}

static void let_go_of_array(Model *x) {
  if (!x->is_owned) free(x->given);
  x->given = NULL, x->is_owned = false;
}

static void create(void) {
  Model *x = &models[below(SLOTS)];
  if (x->is_alive) return;
  Model fresh = {.is_alive = true, .context = !below(8), .length = below(4) ? 2 : below(LONGEST + 1)};
  const bool is_huge = !below(20), has_result = below(20);
  REFUSE(is_huge, SIZE_OVERFLOW), REFUSE(!has_result, NULL_ARGUMENT);
  const size_t length = is_huge ? (size_t)-1 / 4 : fresh.length;
  if (WORKED(SUMFACT(vector_create)(contexts[fresh.context], F64, length, has_result ? &fresh.handle : NULL))) *x = fresh;
}

static void destroy(void) {
  Model *x = pick();
  if (!x->handle) allowed = 0;
  REFUSE(x->is_alive && (x->readers || x->has_writer), DESTROY_LEASED);
  if (WORKED(SUMFACT(vector_destroy)(x->handle))) x->is_alive = false, let_go_of_array(x);
}

static void get(void) {
  Model *x = pick();
  // This host cannot write the device's array, so there it only reads.
  const sumfact_memory memory = below(4) ? HOST : DEVICE;
  const int access = memory == HOST ? below(3) : SUMFACT_ACCESS_READ;
  void *array = NULL;
  REFUSE(memory > backend, UNSUPPORTED);
  if (access != SUMFACT_ACCESS_WRITE) will_read(x);
  if (access != SUMFACT_ACCESS_READ) will_write(x);
  const sumfact_scalar scalar = pick_scalar();
  if (!WORKED(SUMFACT(vector_get)(x->handle, scalar, memory, access, &array))) {
    CHECK(!array);
    return;
  }
  CHECK(memory == DEVICE || !x->given || !x->length || array == x->given);
  for (size_t i = 0; i < x->length && memory == HOST && access != SUMFACT_ACCESS_WRITE; i++) {
    CHECK(((double *)array)[i] == x->values[i]);
  }
  if (access == SUMFACT_ACCESS_READ) {
    x->readers++, x->is_valid[memory] = true;
  } else {
    draw(x->values, x->length), memcpy(array, x->values, x->length * sizeof(double));
    x->has_writer = true;
  }
}

static void restore(void) {
  Model *x = pick();
  REFUSE(!x->readers && !x->has_writer, NOT_LEASED);
  if (!WORKED(SUMFACT(vector_restore)(x->handle))) return;
  if (x->has_writer) wrote(x, HOST);
  x->readers -= !x->has_writer, x->has_writer = false;
}

static void set(void) {
  Model *x = pick();
  const int ownership = below(3);
  const bool is_null = x->length && !below(20);
  double *array = is_null ? NULL : malloc(x->length ? x->length * sizeof *array : 1), values[LONGEST];
  draw(values, x->length), will_write(x), REFUSE(is_null, NULL_ARGUMENT);
  if (array) memcpy(array, values, x->length * sizeof *array);
  const sumfact_scalar scalar = pick_scalar();
  const bool is_set = WORKED(SUMFACT(vector_set)(x->handle, scalar, HOST, ownership, array));
  if (is_set) memcpy(x->values, values, x->length * sizeof *array), wrote(x, HOST);
  if (is_set && ownership != SUMFACT_OWNERSHIP_COPY) {
    let_go_of_array(x), x->given = array, x->is_owned = ownership == SUMFACT_OWNERSHIP_OWN;
  } else {
    free(array);
  }
}

static void take(void) {
  Model *x = pick();
  void *array;
  will_write(x), REFUSE(!x->given, NOTHING_TO_TAKE);
  const sumfact_scalar scalar = pick_scalar();
  if (!WORKED(SUMFACT(vector_take)(x->handle, scalar, HOST, &array))) return;
  CHECK(array == x->given);
  for (size_t i = 0; i < x->length; i++) CHECK(x->given[i] == x->values[i]);
  x->is_valid[HOST] = x->is_owned = false, let_go_of_array(x);
  if (x->may_be_on_device && !SUMFACT(vector_get)(x->handle, F64, DEVICE, SUMFACT_ACCESS_READ, &array)) {
    OK(SUMFACT(vector_restore)(x->handle)), x->is_valid[DEVICE] = true;
  }
}

static void fill(void) {
  Model *x = pick();
  const sumfact_number value = {below(9), !below(20)};
  will_write(x), REFUSE(value.im, INVALID_ARGUMENT), REFUSE(value.im, SCALAR_TYPE);
  if (!WORKED(SUMFACT(vector_fill)(x->handle, value))) return;
  for (size_t i = 0; i < x->length; i++) x->values[i] = value.re;
  wrote(x, backend);
}

static void combine(void) {
  Model *y = pick(), *x = pick();
  const bool copies = below(2) || fabs(x->values[0]) + fabs(y->values[0]) > LIMIT;
  will_pair(x, y), will_read(x), will_write(y);
  if (!copies) will_read(y);
  if (!WORKED(copies ? SUMFACT(vector_copy)(y->handle, x->handle) : SUMFACT(vector_axpy)(y->handle, real(-1), x->handle))) {
    refused(x, y);
    return;
  }
  for (size_t i = 0; i < x->length; i++) y->values[i] = copies ? x->values[i] : y->values[i] - x->values[i];
  x->is_valid[backend] = true, wrote(y, backend);
}

static void dot(void) {
  Model *y = pick(), *x = pick();
  sumfact_number sum = {-1, -1};
  will_pair(x, y), will_read(x), will_read(y);
  if (!WORKED(SUMFACT(vector_dot)(x->handle, y->handle, &sum))) {
    CHECK(sum.re == -1 && sum.im == -1);
    refused(x, y);
    return;
  }
  for (size_t i = 0; i < x->length; i++) sum.re -= x->values[i] * y->values[i];
  CHECK(sum.re == 0 && sum.im == 0);
  x->is_valid[backend] = y->is_valid[backend] = true;
}

// The basis swaps two values, and adds them to its output.
static void apply(void) {
  Model *y = pick(), *x = pick();
  const int own = !below(8);
  REFUSE(x->context != own || y->context != own, CONTEXT_MISMATCH), REFUSE(x->length < 2 || y->length < 2, LENGTH);
  REFUSE(x == y, OVERLAP), will_read(x), will_read(y), will_write(y);
  if (!WORKED(SUMFACT(basis_apply)(bases[own], SUMFACT_INTERP | SUMFACT_ADD, LAYOUT, 1, x->handle, y->handle))) {
    refused(x, y);
    return;
  }
  y->values[0] += x->values[1], y->values[1] += x->values[0];
  x->is_valid[backend] = true, wrote(y, backend);
}

int main(int argc, char **argv) {
  CHECK(argc >= 3 && (library = dlopen(argv[1], RTLD_NOW)));
  seed = argc > 4 ? atoi(argv[4]) : 1;
  for (int i = 0; i < 2; i++) {
    const double swap[] = {0, 1, 1, 0};
    OK(SUMFACT(context_create)(argv[2], &contexts[i]));
    OK(SUMFACT(basis_create)(contexts[i], F64, (sumfact_shape){1, 1, 2, 2}, swap, swap, swap, swap, &bases[i]));
  }
  OK(SUMFACT(context_memory)(contexts[0], &backend));
  void (*const calls[])(void) = {create, create, destroy, get, restore, restore, restore, set, set, take, fill, combine, dot, apply};
  for (const long count = argc > 3 ? atol(argv[3]) : 30000; call_number < count; call_number++) {
    calls[below(sizeof calls / sizeof *calls)]();
  }
  for (int code = SUMFACT_SUCCESS; code <= SUMFACT_ERROR_SIZE_OVERFLOW; code++) CHECK(seen >> code & 1 || code == SUMFACT_ERROR_INVALID_ARGUMENT);

  // Their objects outlive the contexts' handles.
  for (int i = 0; i < 2; i++) OK(SUMFACT(context_destroy)(contexts[i])), OK(SUMFACT(basis_destroy)(bases[i]));
  for (Model *x = models; x < models + SLOTS; x++) {
    for (int lease = 0; x->is_alive && lease < x->readers + x->has_writer; lease++) OK(SUMFACT(vector_restore)(x->handle));
    if (x->is_alive && x->length && is_written(x)) CHECK(entry(x->handle, 0) == x->values[0]);
    if (x->is_alive) OK(SUMFACT(vector_destroy)(x->handle)), let_go_of_array(x);
  }
  return 0;
}
