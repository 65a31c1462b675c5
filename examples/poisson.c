// A C host that finds sumfact at run time, and solves -Δu = f on a curved mesh of the unit cube by
// Jacobi-preconditioned conjugate gradients.
//
//   cc -Iinclude examples/poisson.c -o poisson -ldl -lm
//   ./poisson target/release/libsumfact.so [RESOURCE]
#include "host.h"

#ifndef SIDE
#define SIDE 10
#endif
enum { DEGREE = 3, P = DEGREE + 1, ROW = SIDE * DEGREE + 1, NODES = ROW * ROW * ROW, ELEMENTS = SIDE * SIDE * SIDE };

static sumfact_context *context;
static double coordinates[NODES][3], exact[NODES], source[NODES], inside[NODES], zeros[NODES];

static sumfact_vector *vector_of(size_t length, const double *values) {
  sumfact_vector *vector;
  check(SUMFACT(vector_create)(context, SUMFACT_SCALAR_F64, length, &vector));
  check(SUMFACT(vector_set)(vector, SUMFACT_SCALAR_F64, SUMFACT_MEMORY_HOST, SUMFACT_OWNERSHIP_COPY, values));
  return vector;
}

static double dot(sumfact_vector *x, sumfact_vector *y) {
  sumfact_number result;
  check(SUMFACT(vector_dot)(x, y, &result));
  return result.re;
}

// y = a x + b y
static void combine(sumfact_vector *y, double a, sumfact_vector *x, double b) {
  check(SUMFACT(vector_axpby)(y, (sumfact_number){a, 0}, x, (sumfact_number){b, 0}));
}

static void place_nodes(void) {
  const double pi = acos(-1), lobatto[DEGREE] = {0, (1 - sqrt(0.2)) / 2, (1 + sqrt(0.2)) / 2}, bend[3] = {0.1, -0.08, 0.05};
  for (int node = 0; node < NODES; node++) {
    double *x = coordinates[node], bump = inside[node] = 1;
    for (int axis = 0, rest = node; axis < 3; axis++, rest /= ROW) {
      x[axis] = (rest % ROW / DEGREE + lobatto[rest % ROW % DEGREE]) / SIDE;
      bump *= sin(pi * x[axis]);
      inside[node] *= rest % ROW % (ROW - 1) != 0;
    }
    for (int axis = 0; axis < 3; axis++) x[axis] += bend[axis] * bump;
    const double across = exp(x[0]) * sin(pi * x[1]) * sin(pi * x[2]);
    exact[node] = across * sin(pi * x[0]);
    source[node] = (3 * pi * pi - 1) * exact[node] - 2 * pi * across * cos(pi * x[0]);
  }
}

static sumfact_operator *built_in(sumfact_model model) {
  static uint32_t offsets[ELEMENTS][P * P * P];
  sumfact_restriction *restrictions[2];
  sumfact_basis *bases[2];
  for (int which = 0; which < 2; which++) {
    const size_t components = which ? 1 : 3;
    for (int e = 0; e < ELEMENTS; e++) {
      const int corner = DEGREE * (e % SIDE + ROW * (e / SIDE % SIDE + ROW * (e / SIDE / SIDE)));
      for (int n = 0; n < P * P * P; n++) offsets[e][n] = components * (corner + n % P + ROW * (n / P % P + ROW * (n / P / P)));
    }
    const sumfact_restriction_shape sizes = {ELEMENTS, P * P * P, components, components * NODES};
    const sumfact_shape shape = {.dim = 3, .components = components, .p = P, .q = P + 1};
    check(SUMFACT(restriction_create)(context, sizes, 1, *offsets, &restrictions[which]));
    check(SUMFACT(basis_create_lagrange)(context, SUMFACT_SCALAR_F64, shape, SUMFACT_QUADRATURE_GAUSS, &bases[which]));
  }
  const sumfact_space mesh = {restrictions[0], bases[0]}, space = {restrictions[1], bases[1]};
  sumfact_vector *x = vector_of(3 * NODES, *coordinates);
  sumfact_operator *op;
  check(SUMFACT(operator_create_model)(model, &(sumfact_coefficient){1, NULL}, mesh, x, space, &op));

  // The operator keeps what it needs.
  check(SUMFACT(vector_destroy)(x));
  for (int which = 0; which < 2; which++) {
    check(SUMFACT(restriction_destroy)(restrictions[which]));
    check(SUMFACT(basis_destroy)(bases[which]));
  }
  return op;
}

int main(int argc, char **argv) {
  context = open_context(argc, argv);
  place_nodes();
  sumfact_operator *mass = built_in(SUMFACT_MODEL_MASS), *stiffness = built_in(SUMFACT_MODEL_DIFFUSION);
  sumfact_vector *u = vector_of(NODES, zeros), *residual = vector_of(NODES, zeros), *direction = vector_of(NODES, zeros);
  sumfact_vector *jacobi = vector_of(NODES, inside), *work = vector_of(NODES, source), *error = vector_of(NODES, exact);
  check(SUMFACT(operator_apply)(mass, 0, work, residual));

  // A zero in the preconditioner keeps each direction zero on the boundary.
  check(SUMFACT(operator_diagonal)(stiffness, 0, work));
  check(SUMFACT(vector_reciprocal)(work));
  check(SUMFACT(vector_pointwise_product)(jacobi, jacobi, work));
  double first = 0, previous = INFINITY;
  for (int iteration = 0; iteration < NODES; iteration++) {
    check(SUMFACT(vector_pointwise_product)(work, jacobi, residual));
    const double square = dot(work, residual), relative = sqrt(square / (iteration ? first : (first = square)));
    if (iteration % 25 == 0 || relative < 1e-8) printf("iteration %4d: residual %.2e\n", iteration, relative);
    if (relative < 1e-8) break;
    combine(direction, 1, work, square / previous);
    check(SUMFACT(operator_apply)(stiffness, 0, direction, work));
    const double step = square / dot(direction, work);
    combine(u, step, direction, 1);
    combine(residual, -step, work, 1);
    previous = square;
  }

  combine(error, -1, u, 1);
  check(SUMFACT(operator_apply)(mass, 0, error, work));
  const double norm = sqrt(dot(error, work));
  printf("%d unknowns, L² error against the exact solution: %.2e\n", NODES, norm);

  sumfact_vector *vectors[] = {u, residual, direction, jacobi, work, error};
  for (int i = 0; i < 6; i++) check(SUMFACT(vector_destroy)(vectors[i]));
  check(SUMFACT(operator_destroy)(mass));
  check(SUMFACT(operator_destroy)(stiffness));
  check(SUMFACT(context_destroy)(context));
  return !(norm < pow(SIDE, -P));
}
