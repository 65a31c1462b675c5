// The header compiles as C++, with C linkage.
#include <sumfact.h>

int main() {
  sumfact_context *context = nullptr;
  sumfact_vector *vector = nullptr;
  if (sumfact_context_create("cpu", &context) || sumfact_vector_create(context, SUMFACT_SCALAR_C64, 4, &vector)) return 1;
  double norm = 0;
  if (sumfact_vector_fill(vector, {3, 4}) || sumfact_vector_norm(vector, SUMFACT_NORM_TWO, &norm)) return 1;
  return norm != 10 || sumfact_vector_restore(vector) != SUMFACT_ERROR_NOT_LEASED;
}
