// Restrictions, functions and operators through dlopen: abi_operators LIBRARY RESOURCE
#include "abi_check.h"

static int weigh(void *factor, int32_t points, const void *const *inputs, void *const *outputs) {
  const double *u = inputs[0], *w = inputs[1];
  for (int i = 0; i < points; i++) ((double *)outputs[0])[i] = 2 * *(double *)factor * w[i] * u[i];
  return 0;
}

static void expect_values(sumfact_vector *vector, double a, double b, double c, int line) {
  const double distance = fabs(entry(vector, 0) - a) + fabs(entry(vector, 1) - b) + fabs(entry(vector, 2) - c);
  if (!(distance < 1e-13)) fprintf(stderr, "line %d: the values are off by %g\n", line, distance), exit(1);
}

#define HOLDS(vector, a, b, c) expect_values(vector, a, b, c, __LINE__)

// Two linear elements on three nodes.
static sumfact_restriction *nodes;
static sumfact_basis *basis;
static sumfact_vector *x, *y;

static void restrictions(void) {
  sumfact_restriction *ends, *none = NULL;
  sumfact_vector *elements = vector_of(4, NULL);
  OK(SUMFACT(restriction_multiplicity)(nodes, y));
  HOLDS(y, 1, 2, 1);
  OK(SUMFACT(restriction_apply)(nodes, 0, LAYOUT, x, elements));
  OK(SUMFACT(restriction_apply)(nodes, SUMFACT_TRANSPOSE | SUMFACT_ADD, LAYOUT, elements, y));
  HOLDS(y, 2, 8, 10);
  OK(SUMFACT(restriction_create_strided)(context, (sumfact_restriction_shape){2, 2, 1, 3}, 0, 0, 2, &ends));
  OK(SUMFACT(restriction_apply)(ends, SUMFACT_TRANSPOSE, LAYOUT, elements, y));
  HOLDS(y, 4, 0, 12);

  FAILS(SUMFACT(restriction_apply)(nodes, SUMFACT_ADD, LAYOUT, x, elements), UNKNOWN_FLAG, "flags");
  FAILS(SUMFACT(restriction_create)(context, (sumfact_restriction_shape){1, 2, 1, 3}, 1, (uint32_t[]){0, 3}, &none), INVALID_ARGUMENT, "offsets[1]");
  FAILS(SUMFACT(restriction_create)(context, (sumfact_restriction_shape){1, 2, 1, 3}, 1, NULL, &none), NULL_ARGUMENT, "offsets");
  FAILS(SUMFACT(restriction_create)(context, (sumfact_restriction_shape){-1, 2, 1, 3}, 1, NULL, &none), SIZE_OVERFLOW, "exceeds");
  CHECK(!none);
  OK(SUMFACT(restriction_destroy)(ends)), OK(SUMFACT(vector_destroy)(elements));
}

static void own_function(void) {
  FILE *source = fopen("weigh 100%.h", "w");
  fputs("CEED_QFUNCTION(weigh)(void *k, CeedInt, const double *const *in, double *const *out) {\n"
        "  return out[0][0] = TWO * *(double *)k * in[1][0] * in[0][0], 0;\n}\n", source);
  CHECK(!fclose(source));
  sumfact_field fields[] = {{"u", 1, SUMFACT_FIELD_MODE_INTERP}, {"w", 1, SUMFACT_FIELD_MODE_WEIGHT}, {"v", 1, SUMFACT_FIELD_MODE_INTERP}};
  const sumfact_function_info info = {fields, 2, fields + 2, 1, 0, weigh, "weigh 100%.h", "weigh", NULL, 0, (const char *[]){"TWO=2"}, 1};
  sumfact_function *function;
  sumfact_buffer *buffer;
  void *factor;
  OK(SUMFACT(function_create)(context, F64, &info, &function));
  OK(SUMFACT(buffer_create)(context, sizeof(double), &buffer));
  OK(SUMFACT(buffer_set)(buffer, HOST, SUMFACT_OWNERSHIP_COPY, &(double){1.5}));
  OK(SUMFACT(function_set_context)(function, buffer, 0));
  OK(SUMFACT(function_apply)(function, 3, (sumfact_vector *[]){x, x}, &y));
  HOLDS(y, 3, 27, 243);

  // Each element's matrix is 3 [2 1; 1 2] / 3.
  const sumfact_operand operands[] = {{"u", nodes, basis, NULL}, {"w", NULL, basis, NULL}, {"v", nodes, basis, NULL}};
  sumfact_operator *op, *twice;
  int is_fused;
  FAILS(SUMFACT(operator_create)(function, operands, 2, &op), NULL_ARGUMENT, "\"v\" is not set");
  OK(SUMFACT(operator_create)(function, operands, 3, &op));
  OK(SUMFACT(operator_create_composite)((sumfact_operator *[]){op, op}, 2, &twice));
  OK(SUMFACT(operator_is_fused)(twice, &is_fused));
  OK(SUMFACT(operator_apply)(op, 0, x, y));
  HOLDS(y, 5, 22, 21);
  sumfact_operator *first;
  FAILS(SUMFACT(operator_create_subset)(op, (size_t[]){2}, 1, &first), INVALID_ARGUMENT, "elements[0] is 2");
  OK(SUMFACT(operator_create_subset)(op, (size_t[]){0}, 1, &first));
  OK(SUMFACT(operator_apply)(first, 0, x, y)), OK(SUMFACT(operator_destroy)(first));
  HOLDS(y, 5, 7, 0);
  OK(SUMFACT(operator_apply)(op, 0, x, y));
  OK(SUMFACT(buffer_get)(buffer, HOST, SUMFACT_ACCESS_WRITE, &factor));
  *(double *)factor = 3;
  FAILS(SUMFACT(operator_apply)(op, 0, x, y), LEASED, "context");
  FAILS(SUMFACT(buffer_destroy)(buffer), DESTROY_LEASED, "restore");
  OK(SUMFACT(buffer_restore)(buffer));
  FAILS(SUMFACT(operator_apply)(op, SUMFACT_TRANSPOSE, x, y), UNKNOWN_FLAG, "flags");
  FAILS(SUMFACT(operator_apply)(op, 0, NULL, y), NULL_ARGUMENT, "\"u\"");

  // The operator outlives the handles of its parts.
  OK(SUMFACT(buffer_destroy)(buffer)), OK(SUMFACT(function_destroy)(function)), OK(SUMFACT(operator_destroy)(op));
  OK(SUMFACT(operator_apply)(twice, SUMFACT_ADD, x, y));
  HOLDS(y, 25, 110, 105);
  OK(SUMFACT(operator_diagonal)(twice, 0, y));
  HOLDS(y, 8, 16, 8);
  OK(SUMFACT(operator_destroy)(twice));
  fields[0].mode = 9;
  FAILS(SUMFACT(function_create)(context, F64, &info, &function), UNKNOWN_FLAG, "mode is 9");
  CHECK(is_fused && !remove("weigh 100%.h"));
}

// The elements have lengths 2 and 6.
static void models(void) {
  const sumfact_space space = {nodes, basis};
  sumfact_vector *density = vector_of(4, (double[]){3, 3, 1, 1});
  const sumfact_coefficient coefficients[] = {{6, NULL}, {0, density}};
  sumfact_operator *helmholtz;
  OK(SUMFACT(operator_create_model)(SUMFACT_MODEL_HELMHOLTZ, coefficients, space, x, space, &helmholtz));
  OK(SUMFACT(operator_diagonal)(helmholtz, 0, y));
  HOLDS(y, 3 + 2, 4 + 4, 1 + 2);
  FAILS(SUMFACT(operator_create_model)(4, coefficients, space, x, space, &helmholtz), UNKNOWN_FLAG, "model is 4");
  OK(SUMFACT(vector_scale)(x, real(-1)));
  FAILS(SUMFACT(operator_diagonal)(helmholtz, 0, y), INVERTED_ELEMENT, "element 0");
  OK(SUMFACT(operator_destroy)(helmholtz)), OK(SUMFACT(vector_destroy)(density));
}

int main(int argc, char **argv) {
  CHECK(argc == 3 && (library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL)));
  OK(SUMFACT(context_create)(argv[2], &context));
  OK(SUMFACT(restriction_create)(context, (sumfact_restriction_shape){2, 2, 1, 3}, 1, (uint32_t[]){0, 1, 1, 2}, &nodes));
  OK(SUMFACT(basis_create_lagrange)(context, F64, (sumfact_shape){1, 1, 2, 2}, SUMFACT_QUADRATURE_GAUSS, &basis));
  x = vector_of(3, (double[]){1, 3, 9}), y = vector_of(3, NULL);
  restrictions();
  own_function();
  models();
  OK(SUMFACT(restriction_destroy)(nodes)), OK(SUMFACT(basis_destroy)(basis));
  OK(SUMFACT(vector_destroy)(x)), OK(SUMFACT(vector_destroy)(y)), OK(SUMFACT(context_destroy)(context));
  return dlclose(library);
}
