// The BLAS and contractions through the C ABI.
#include "abi_check.h"

#define C64 SUMFACT_SCALAR_C64
#define COLUMNS SUMFACT_ORDER_COLUMN_MAJOR
#define PLAIN SUMFACT_TRANSPOSE_NO
#define HOLDS(vector, ...) holds(vector, (double[]){__VA_ARGS__}, sizeof((double[]){__VA_ARGS__}) / sizeof(double))

static void holds(sumfact_vector *vector, const double *expected, size_t count) {
  for (size_t i = 0; i < count; i++) CHECK(entry(vector, i) == expected[i]);
}

static sumfact_matrix matrix(sumfact_vector *vector, size_t leading) { return (sumfact_matrix){vector, 0, leading, 0}; }

static void products(void) {
  sumfact_vector *a = vector_of(4, (double[]){1, 2, 3, 4}), *b = vector_of(4, (double[]){5, 6, 7, 8}), *c = vector_of(4, NULL);
  const sumfact_matrix in_a = matrix(a, 2), in_b = matrix(b, 2), out = matrix(c, 2);
  sumfact_gemm_shape shape = {SUMFACT_ORDER_ROW_MAJOR, PLAIN, SUMFACT_TRANSPOSE_YES, 2, 2, 2};
  OK(SUMFACT(gemm)(context, shape, real(2), in_a, in_b, real(0), out));
  HOLDS(c, 34, 46, 78, 106);
  FAILS(SUMFACT(gemm)(context, shape, real(1), in_a, matrix(b, 1), real(0), out), LEADING_DIMENSION, "of B is 1");
  FAILS(SUMFACT(gemm)(context, shape, real(1), matrix(a, 3), in_b, real(0), out), LENGTH, "A has 4 entries");
  FAILS(SUMFACT(gemm)(context, shape, real(1), out, in_b, real(0), out), OVERLAP, "C overlaps A");
  FAILS(SUMFACT(gemm)(context, shape, real(1), in_a, matrix(NULL, 2), real(0), out), NULL_ARGUMENT, "B is null");
  shape.transpose_b = (sumfact_transpose)3;
  FAILS(SUMFACT(gemm)(context, shape, real(1), in_a, in_b, real(0), out), UNKNOWN_FLAG, "transpose_b is 3");
  HOLDS(c, 34, 46, 78, 106);

  const sumfact_gemv_shape turned = {COLUMNS, SUMFACT_TRANSPOSE_YES, 1, 2};
  OK(SUMFACT(gemv)(context, turned, real(1), in_a, (sumfact_matrix){b, 1, 1, 0}, real(-1), out));
  HOLDS(c, -28, 46, -60, 106);
  const sumfact_update_shape upper = {COLUMNS, SUMFACT_TRIANGLE_UPPER, PLAIN, 2, 1};
  OK(SUMFACT(syr2k)(context, upper, real(1), in_a, in_b, real(0), out));
  HOLDS(c, 10, 46, 16, 24);
  OK(SUMFACT(syrk)(context, upper, real(2), in_b, real(1), out));
  HOLDS(c, 60, 46, 76, 96);

  const sumfact_gemm_shape dot = {COLUMNS, PLAIN, PLAIN, 1, 1, 2};
  OK(SUMFACT(gemm_strided)(context, dot, 2, real(1), (sumfact_matrix){a, 0, 1, 2}, in_b, real(0), (sumfact_matrix){c, 1, 1, 2}));
  HOLDS(c, 60, 17, 76, 39);
  sumfact_gemm_batch *batch;
  const size_t inputs[] = {2, 0}, outputs[] = {0, 3};
  FAILS(SUMFACT(gemm_batch_create)(context, F64, dot, 2, inputs, 1, NULL, 2, outputs, 1, &batch), NULL_ARGUMENT, "b_offsets");
  OK(SUMFACT(gemm_batch_create)(context, F64, dot, 2, inputs, 1, inputs, 2, outputs, 1, &batch));
  OK(SUMFACT(gemm_batch_apply)(batch, real(1), a, b, real(0), c));
  HOLDS(c, 53, 17, 76, 17);
  OK(SUMFACT(gemm_batch_apply_each)(batch, a, a, b, b, c));
  HOLDS(c, 53 + 5 * 53, 17, 76, 2 * 17 + 6 * 17);
  OK(SUMFACT(gemm_batch_destroy)(batch));

  sumfact_memory memory;
  void *from, *to;
  OK(SUMFACT(context_memory)(context, &memory));
  OK(SUMFACT(vector_get)(a, F64, memory, SUMFACT_ACCESS_READ, &from));
  OK(SUMFACT(vector_get)(c, F64, memory, SUMFACT_ACCESS_READ_WRITE, &to));
  OK(SUMFACT(gemm_batch_create_pointers)(context, F64, dot, 1, &from, 1, &from, 2, &to, 1, &batch));
  OK(SUMFACT(gemm_batch_apply)(batch, real(3), NULL, NULL, real(0), NULL));
  OK(SUMFACT(gemm_batch_destroy)(batch)), OK(SUMFACT(vector_restore)(a)), OK(SUMFACT(vector_restore)(c));
  HOLDS(c, 15, 17);
  OK(SUMFACT(vector_destroy)(a)), OK(SUMFACT(vector_destroy)(b)), OK(SUMFACT(vector_destroy)(c));
}

static void hermitian(void) {
  sumfact_vector *z;
  void *array;
  OK(SUMFACT(vector_create)(context, C64, 3, &z));
  OK(SUMFACT(vector_set)(z, C64, HOST, SUMFACT_OWNERSHIP_COPY, (double[]){1, 2, 3, -1, 4, 9}));
  const sumfact_update_shape shape = {COLUMNS, SUMFACT_TRIANGLE_LOWER, SUMFACT_TRANSPOSE_CONJUGATE, 1, 1};
  const sumfact_matrix a = {z, 0, 1, 0}, b = {z, 1, 1, 0}, c = {z, 2, 1, 0};
  OK(SUMFACT(her2k)(context, shape, (sumfact_number){0, 1}, a, b, 0.5, c));
  OK(SUMFACT(herk)(context, shape, 2, a, 3, c));
  OK(SUMFACT(vector_get)(z, C64, HOST, SUMFACT_ACCESS_READ, &array));
  CHECK(((double *)array)[4] == 10 + 3 * (14 + 2) && ((double *)array)[5] == 0);
  OK(SUMFACT(vector_restore)(z)), OK(SUMFACT(vector_destroy)(z));
}

static void contraction(uint32_t v_flags, uint32_t flags) {
  const sumfact_tiling o = {1, (size_t[]){0, 1}}, u = {2, (size_t[]){0, 1, 3}}, bad = {2, (size_t[]){0, 3, 3}};
  const size_t last[] = {1, 1, 1, 1}, tile[] = {0, 0, 1, 1};
  sumfact_tensor *t, *v, *r;
  sumfact_contraction *plan;
  FAILS(SUMFACT(tensor_create)(context, F64, 2, (sumfact_tiling[]){o, bad}, 0, &t), INVALID_ARGUMENT, "index 1: boundary 2");
  FAILS(SUMFACT(tensor_create)(context, F64, 1, &o, 1, &t), UNKNOWN_FLAG, "SUMFACT_ON_HOST");
  OK(SUMFACT(tensor_create)(context, F64, 4, (sumfact_tiling[]){o, o, u, u}, 0, &t));
  OK(SUMFACT(tensor_create)(context, F64, 4, (sumfact_tiling[]){o, o, u, u}, 0, &r));
  OK(SUMFACT(tensor_create)(context, F64, 4, (sumfact_tiling[]){u, u, u, u}, v_flags, &v));
  OK(SUMFACT(tensor_write_tile)(t, tile, F64, (double[]){1, 2, 2, 4}, 4));
  OK(SUMFACT(tensor_fill_tile)(v, last, real(3)));
  FAILS(SUMFACT(tensor_fill_tile)(t, last, real(3)), INVALID_ARGUMENT, "along index 0");
  FAILS(SUMFACT(contraction_create)("ijcd,abce->ijab", t, v, r, 0, flags, &plan), INVALID_ARGUMENT, "index 'd'");
  OK(SUMFACT(contraction_create)("ijcd,abcd->ijab", t, v, r, 4096, flags, &plan));
  OK(SUMFACT(contraction_apply)(plan, real(2), t, v, real(0), r));

  double values[4];
  size_t bytes;
  const char *description;
  sumfact_memory memory;
  sumfact_vector *all;
  OK(SUMFACT(tensor_read_tile)(r, tile, F64, values, 4));
  CHECK(values[0] == 54 && values[3] == 54);
  OK(SUMFACT(contraction_workspace)(plan, &bytes)), OK(SUMFACT(contraction_description)(plan, &description));
  CHECK(bytes <= 4096 && !flags == !strstr(description, "packed pairs"));
  OK(SUMFACT(tensor_memory)(v, &memory));
  CHECK(!v_flags || memory == HOST);
  OK(SUMFACT(tensor_vector)(r, &all));
  OK(SUMFACT(tensor_destroy)(t)), OK(SUMFACT(tensor_destroy)(v)), OK(SUMFACT(tensor_destroy)(r));
  HOLDS(all, 0, 0, 0, 0, 54, 54, 0, 54, 54);
  OK(SUMFACT(vector_destroy)(all)), OK(SUMFACT(contraction_destroy)(plan));
}

int main(int argc, char **argv) {
  CHECK(argc == 3 && (library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL)));
  OK(SUMFACT(context_create)(argv[2], &context));
  products();
  hermitian();
  contraction(0, 0);
  contraction(SUMFACT_ON_HOST, SUMFACT_PAIR_SYMMETRY);
  OK(SUMFACT(context_destroy)(context));
  return dlclose(library);
}
