// The C ABI through dlopen: abi LIBRARY RESOURCE
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "abi_check.h"

static void arithmetic(void) {
  sumfact_vector *x = vector_of(2, (double[]){1, -2}), *y = vector_of(2, NULL), *z;
  sumfact_number dot;
  sumfact_scalar scalar;
  sumfact_memory memory;
  size_t length;
  double norm;
  OK(SUMFACT(vector_fill)(y, real(1)));
  OK(SUMFACT(vector_axpby)(y, real(2), x, real(3)));
  CHECK(entry(y, 0) == 5 && entry(y, 1) == -1);
  OK(SUMFACT(vector_axpy)(y, real(-1), x));
  OK(SUMFACT(vector_pointwise_product)(y, y, x));
  OK(SUMFACT(vector_reciprocal)(y));
  OK(SUMFACT(vector_scale)(y, real(8)));
  OK(SUMFACT(vector_copy)(x, y));
  OK(SUMFACT(vector_norm)(x, SUMFACT_NORM_ONE, &norm));
  CHECK(entry(x, 0) == 2 && entry(x, 1) == -4 && norm == 6);

  float *owned = malloc(4 * sizeof *owned);
  void *taken;
  memcpy(owned, (float[]){1, 2, 3, 4}, 4 * sizeof *owned);
  OK(SUMFACT(vector_create)(context, SUMFACT_SCALAR_C32, 2, &z));
  OK(SUMFACT(vector_set)(z, SUMFACT_SCALAR_C32, HOST, SUMFACT_OWNERSHIP_OWN, owned));
  OK(SUMFACT(context_memory)(context, &memory));
  OK(SUMFACT(vector_sync)(z, memory));
  OK(SUMFACT(vector_scale)(z, (sumfact_number){0, 1}));
  OK(SUMFACT(vector_dot)(z, z, &dot));
  OK(SUMFACT(vector_length)(z, &length));
  OK(SUMFACT(vector_scalar)(z, &scalar));
  OK(SUMFACT(vector_take)(z, SUMFACT_SCALAR_C32, HOST, &taken));
  CHECK(taken == owned && owned[0] == -2 && owned[3] == 3 && dot.re == 30 && dot.im == 0);
  CHECK(length == 2 && scalar == SUMFACT_SCALAR_C32);
  free(owned);
  OK(SUMFACT(vector_destroy)(x)), OK(SUMFACT(vector_destroy)(y)), OK(SUMFACT(vector_destroy)(z));
}

static void basis_from_arrays(void) {
  enum { P = 3, Q = 4, ELEMENTS = 11 };
  double interp[Q][P], grad[Q][P], points[Q], weights[Q], copied[Q][P], u[ELEMENTS][P][P];
  for (int i = 0; i < Q * P; i++) interp[i / P][i % P] = random_value(), grad[i / P][i % P] = random_value();
  for (int i = 0; i < Q; i++) points[i] = random_value(), weights[i] = random_value();
  for (int i = 0; i < ELEMENTS * P * P; i++) u[i / P / P][i / P % P][i % P] = random_value();

  sumfact_basis *basis;
  sumfact_shape shape;
  size_t input_length, output_length;
  const uint32_t modes = SUMFACT_INTERP | SUMFACT_GRAD | SUMFACT_WEIGHT;
  OK(SUMFACT(basis_create)(context, F64, (sumfact_shape){2, 1, P, Q}, interp, grad, points, weights, &basis));
  OK(SUMFACT(basis_shape)(basis, &shape));
  OK(SUMFACT(basis_arrays)(basis, F64, NULL, copied, NULL, NULL));
  OK(SUMFACT(basis_lengths)(basis, modes, ELEMENTS, &input_length, &output_length));
  CHECK(shape.q == Q && !memcmp(copied, grad, sizeof grad));
  CHECK(input_length == ELEMENTS * P * P && output_length == 4 * ELEMENTS * Q * Q);

  sumfact_vector *input = vector_of(input_length, **u), *output = vector_of(output_length, NULL);
  OK(SUMFACT(vector_fill)(output, real(NAN)));
  OK(SUMFACT(basis_apply)(basis, modes, LAYOUT, ELEMENTS, input, output));
  OK(SUMFACT(context_synchronize)(context));
  double summed = u[0][0][0];
  for (size_t i = 0; i < output_length; i++) {
    const size_t field = i / (ELEMENTS * Q * Q), e = i / (Q * Q) % ELEMENTS, x = i % Q, y = i / Q % Q;
    const double *along_x = field == 1 ? grad[x] : interp[x], *along_y = field == 2 ? grad[y] : interp[y];
    double expected = 0;
    for (int n = 0; n < P * P; n++) expected += along_x[n % P] * along_y[n / P] * u[e][n / P][n % P];
    CHECK(fabs(entry(output, i) - (field == 3 ? weights[x] * weights[y] : expected)) < 1e-14);
    if (field == 0 && e == 0) summed += along_x[0] * along_y[0] * expected;
  }
  OK(SUMFACT(basis_apply)(basis, SUMFACT_INTERP | SUMFACT_TRANSPOSE | SUMFACT_ADD, LAYOUT, ELEMENTS, output, input));
  CHECK(fabs(entry(input, 0) - summed) < 1e-14);
  OK(SUMFACT(basis_destroy)(basis)), OK(SUMFACT(vector_destroy)(input)), OK(SUMFACT(vector_destroy)(output));
}

static void bad_input(void) {
  const sumfact_shape shape = {1, 1, 2, 3};
  sumfact_vector *x = vector_of(2, (double[]){1, 1}), *y = vector_of(3, (double[]){7, 7, 7}), *fresh = vector_of(2, NULL);
  sumfact_vector *gone = vector_of(2, NULL), *other = NULL;
  sumfact_context *unopened = NULL;
  sumfact_basis *basis;
  void *array;
  OK(SUMFACT(basis_create_lagrange)(context, F64, shape, SUMFACT_QUADRATURE_GAUSS, &basis));
  OK(SUMFACT(vector_destroy)(gone));

  FAILS(SUMFACT(context_create)(NULL, &unopened), NULL_ARGUMENT, "resource");
  FAILS(SUMFACT(context_create)("%s%n", &unopened), INVALID_ARGUMENT, "%s%n");
  FAILS(SUMFACT(context_create)("\xff", &unopened), INVALID_ARGUMENT, "UTF-8");
  FAILS(SUMFACT(vector_create)(context, F64, 1, NULL), NULL_ARGUMENT, "vector");
  FAILS(SUMFACT(vector_create)(context, 4, 1, &other), UNKNOWN_FLAG, "scalar is 4");
  FAILS(SUMFACT(vector_create)(context, F64, -1, &other), SIZE_OVERFLOW, "exceeds");
  CHECK(!unopened && !other);
  FAILS(SUMFACT(basis_create)(context, F64, shape, NULL, NULL, NULL, NULL, &basis), NULL_ARGUMENT, "interp");
  FAILS(SUMFACT(basis_create_lagrange)(context, F64, shape, -1, &basis), UNKNOWN_FLAG, "quadrature is -1");

  FAILS(SUMFACT(basis_apply)(NULL, SUMFACT_INTERP, LAYOUT, 1, x, y), NULL_ARGUMENT, "basis");
  FAILS(SUMFACT(basis_apply)((sumfact_basis *)x, SUMFACT_INTERP, LAYOUT, 1, x, y), INVALID_HANDLE, "is a vector");
  FAILS(SUMFACT(basis_apply)(basis, SUMFACT_INTERP, LAYOUT, 1, gone, y), INVALID_HANDLE, "destroyed");
  FAILS(SUMFACT(basis_apply)(basis, SUMFACT_INTERP, LAYOUT, 1, x, (sumfact_vector *)&array), INVALID_HANDLE, "output");
  FAILS(SUMFACT(basis_apply)(basis, SUMFACT_INTERP | 32, LAYOUT, 1, x, y), UNKNOWN_FLAG, "0x21");
  FAILS(SUMFACT(basis_apply)(basis, SUMFACT_INTERP, 3, 1, x, y), UNKNOWN_FLAG, "layout is 3");
  FAILS(SUMFACT(basis_apply)(basis, SUMFACT_INTERP, LAYOUT, 1, NULL, y), NULL_ARGUMENT, "input");
  FAILS(SUMFACT(basis_apply)(basis, SUMFACT_INTERP, LAYOUT, 2, x, y), LENGTH, "output has 3");
  FAILS(SUMFACT(basis_apply)(basis, SUMFACT_INTERP, LAYOUT, 1, y, y), OVERLAP, "same vector");
  FAILS(SUMFACT(basis_apply)(basis, SUMFACT_INTERP, LAYOUT, 1, fresh, y), UNINITIALIZED, "input");
  FAILS(SUMFACT(basis_apply)(basis, SUMFACT_INTERP, LAYOUT, -1, x, y), SIZE_OVERFLOW, "exceeds");
  OK(SUMFACT(basis_apply)(basis, SUMFACT_INTERP, LAYOUT, 0, x, y));

  FAILS(SUMFACT(vector_get)(y, SUMFACT_SCALAR_F32, HOST, SUMFACT_ACCESS_READ, &array), SCALAR_TYPE, "f32");
  FAILS(SUMFACT(vector_get)(y, F64, HOST, SUMFACT_ACCESS_READ, NULL), NULL_ARGUMENT, "array");
  FAILS(SUMFACT(vector_restore)(y), NOT_LEASED, "no matching get");
  OK(SUMFACT(vector_get)(y, F64, HOST, SUMFACT_ACCESS_READ_WRITE, &array));
  FAILS(SUMFACT(vector_get)(y, F64, HOST, SUMFACT_ACCESS_READ, &array), LEASED, "writing");
  FAILS(SUMFACT(vector_destroy)(y), DESTROY_LEASED, "restore");
  OK(SUMFACT(vector_restore)(y));
  FAILS(SUMFACT(vector_destroy)(gone), INVALID_HANDLE, "destroyed");
  FAILS(SUMFACT(context_destroy)((sumfact_context *)basis), INVALID_HANDLE, "is a basis");
  OK(SUMFACT(vector_destroy)(NULL));

  OK(SUMFACT(vector_create)(context, F64, (size_t)1 << 55, &other));
  FAILS(SUMFACT(vector_fill)(other, real(0)), OUT_OF_MEMORY, "memory");

  // Nothing was lost, and the objects outlive their context's handle.
  OK(SUMFACT(context_destroy)(context));
  CHECK(entry(y, 2) == 7);
  OK(SUMFACT(basis_apply)(basis, SUMFACT_INTERP, LAYOUT, 1, x, y));
  CHECK(fabs(entry(y, 2) - 1) < 1e-15);
  OK(SUMFACT(vector_destroy)(x)), OK(SUMFACT(vector_destroy)(y)), OK(SUMFACT(vector_destroy)(fresh));
  OK(SUMFACT(vector_destroy)(other)), OK(SUMFACT(basis_destroy)(basis));
}

// The child has none of the pool's threads.
static void a_forked_child_computes(void) {
  int status;
  OK(SUMFACT(context_create)("cpu:threads=2", &context));
  sumfact_vector *x = vector_of(1 << 20, NULL);
  OK(SUMFACT(vector_fill)(x, real(2)));
  const int is_child = fork() == 0;
  alarm(60);
  OK(SUMFACT(vector_scale)(x, real(3)));
  CHECK(entry(x, (1 << 20) - 1) == 6);
  OK(SUMFACT(vector_destroy)(x)), OK(SUMFACT(context_destroy)(context));
  if (is_child) _exit(0);
  CHECK(wait(&status) > 0 && status == 0);
}

static void *sees_no_error(void *unused) {
  CHECK(!*SUMFACT(last_error)());
  return unused;
}

int main(int argc, char **argv) {
  CHECK(argc == 3 && (library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL)));
  CHECK(SUMFACT(abi_version)() == SUMFACT_ABI_VERSION && strchr(SUMFACT(version)(), '.'));
  const char *backend;
  OK(SUMFACT(context_create)(argv[2], &context));
  OK(SUMFACT(context_backend)(context, &backend));
  CHECK(!strcmp(backend, argv[2]));
  if (strcmp(backend, "cpu")) OK(SUMFACT(context_set_stream)(context, NULL));
  else FAILS(SUMFACT(context_set_stream)(context, NULL), UNSUPPORTED, "streams");

  arithmetic();
  basis_from_arrays();
  bad_input();
  a_forked_child_computes();
  FAILS(SUMFACT(ceed_register)(), UNAVAILABLE, "no libCEED");

  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, sees_no_error, NULL) && !pthread_join(thread, NULL));
  return dlclose(library);
}
