// A C host that finds sumfact at run time, and differentiates a polynomial with it.
//
//   cc -Iinclude examples/dlopen.c -o dlopen -ldl -lm
//   ./dlopen target/release/libsumfact.so [RESOURCE]
#include "host.h"

enum { P = 4, Q = 5, ELEMENTS = 1000 };

int main(int argc, char **argv) {
  sumfact_context *context = open_context(argc, argv);
  sumfact_basis *basis;
  const sumfact_shape shape = {.dim = 2, .components = 1, .p = P, .q = Q};
  double points[Q];
  check(SUMFACT(basis_create_lagrange)(context, SUMFACT_SCALAR_F64, shape, SUMFACT_QUADRATURE_GAUSS, &basis));
  check(SUMFACT(basis_arrays)(basis, SUMFACT_SCALAR_F64, NULL, NULL, points, NULL));

  // On element e, u = e x³ y at the Gauss-Lobatto nodes.
  static double u[ELEMENTS][P][P], du[2][ELEMENTS][Q][Q];
  const double nodes[P] = {-1, -sqrt(0.2), sqrt(0.2), 1};
  for (int e = 0; e < ELEMENTS; e++) {
    for (int i = 0; i < P * P; i++) u[e][i / P][i % P] = e * pow(nodes[i % P], 3) * nodes[i / P];
  }

  sumfact_vector *input, *output;
  void *taken;
  check(SUMFACT(vector_create)(context, SUMFACT_SCALAR_F64, sizeof u / sizeof(double), &input));
  check(SUMFACT(vector_create)(context, SUMFACT_SCALAR_F64, sizeof du / sizeof(double), &output));
  check(SUMFACT(vector_set)(input, SUMFACT_SCALAR_F64, SUMFACT_MEMORY_HOST, SUMFACT_OWNERSHIP_BORROW, u));
  check(SUMFACT(vector_set)(output, SUMFACT_SCALAR_F64, SUMFACT_MEMORY_HOST, SUMFACT_OWNERSHIP_BORROW, du));
  check(SUMFACT(basis_apply)(basis, SUMFACT_GRAD, SUMFACT_LAYOUT_ELEMENT_MAJOR, ELEMENTS, input, output));
  // Taking the array back brings the result into it, wherever it was computed.
  check(SUMFACT(vector_take)(output, SUMFACT_SCALAR_F64, SUMFACT_MEMORY_HOST, &taken));

  double error = 0;
  for (int e = 0; e < ELEMENTS; e++) {
    for (int i = 0; i < Q * Q; i++) {
      const double x = points[i % Q], y = points[i / Q];
      error += fabs(du[0][e][i / Q][i % Q] - e * 3 * x * x * y) + fabs(du[1][e][i / Q][i % Q] - e * x * x * x);
    }
  }
  error /= ELEMENTS * Q * Q;
  printf("mean error of the gradient: %.1e\n", error);

  check(SUMFACT(vector_destroy)(input));
  check(SUMFACT(vector_destroy)(output));
  check(SUMFACT(basis_destroy)(basis));
  check(SUMFACT(context_destroy)(context));
  dlclose(library);
  return !(error < 1e-11);
}
