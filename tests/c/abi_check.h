// Shared by the tests of the C ABI.
#include <sumfact.h>

#include "check.h"

#define F64 SUMFACT_SCALAR_F64
#define HOST SUMFACT_MEMORY_HOST
#define LAYOUT SUMFACT_LAYOUT_ELEMENT_MAJOR
#define OK(call) expect(call, SUMFACT_SUCCESS, "", __LINE__)
#define FAILS(call, code, words) expect(call, SUMFACT_ERROR_##code, words, __LINE__)

static void expect(sumfact_status status, sumfact_status expected, const char *words, int line) {
  const char *message = SUMFACT(last_error)();
  if (status == expected && strstr(message, words)) return;
  fprintf(stderr, "line %d: status %d, expected %d with \"%s\": %s\n", line, status, expected, words, message);
  exit(1);
}

static sumfact_context *context;

static sumfact_number real(double value) { return (sumfact_number){value, 0}; }

static sumfact_vector *vector_of(size_t length, const double *values) {
  sumfact_vector *vector;
  OK(SUMFACT(vector_create)(context, F64, length, &vector));
  if (values) OK(SUMFACT(vector_set)(vector, F64, HOST, SUMFACT_OWNERSHIP_COPY, values));
  return vector;
}

static double entry(sumfact_vector *vector, size_t index) {
  void *array;
  OK(SUMFACT(vector_get)(vector, F64, HOST, SUMFACT_ACCESS_READ, &array));
  const double value = ((double *)array)[index];
  OK(SUMFACT(vector_restore)(vector));
  return value;
}
