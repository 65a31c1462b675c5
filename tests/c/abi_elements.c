// Dense bases, orientations, points and assembly through dlopen: abi_elements LIBRARY RESOURCE
#include "abi_check.h"

static void expect_values(sumfact_vector *vector, const double *values, size_t count, int line) {
  for (size_t i = 0; i < count; i++) {
    if (!(fabs(entry(vector, i) - values[i]) < 1e-13)) fprintf(stderr, "line %d: entry %zu is %g\n", line, i, entry(vector, i)), exit(1);
  }
}

#define HOLDS(vector, ...) expect_values(vector, (double[]){__VA_ARGS__}, sizeof((double[]){__VA_ARGS__}) / sizeof(double), __LINE__)

static int triple(void *unused, int32_t points, const void *const *inputs, void *const *outputs) {
  for (int i = 0; i < points; i++) ((double *)outputs[0])[i] = 3 * ((const double *)inputs[0])[i];
  return unused != NULL;
}

static sumfact_function *tripling(sumfact_field_mode mode) {
  const sumfact_field fields[] = {{"u", 1, mode}, {"v", 1, mode}};
  const sumfact_function_info info = {fields, 1, fields + 1, 1, 0, triple, "triple.h", "triple", NULL, 0, NULL, 0};
  sumfact_function *function;
  OK(SUMFACT(function_create)(context, F64, &info, &function));
  return function;
}

static sumfact_vector *x, *y;

// One edge element on a triangle, whose three functions have the curls 1, 2 and 4 at its only point.
static void edges(void) {
  const sumfact_dense_shape shape = {2, 1, 3, 1};
  const double interp[] = {1, 0, 2, 0, 1, 1}, curl[] = {1, 2, 4}, point[] = {0.25, 0.25}, weight = 0.5;
  sumfact_basis *basis;
  FAILS(SUMFACT(basis_create_dense)(context, F64, 3, shape, interp, curl, point, &weight, &basis), UNKNOWN_FLAG, "family is 3");
  OK(SUMFACT(basis_create_dense)(context, F64, SUMFACT_FAMILY_HCURL, shape, interp, curl, point, &weight, &basis));
  sumfact_vector *values = vector_of(2, NULL), *one = vector_of(1, NULL), *matrix = vector_of(9, NULL);
  OK(SUMFACT(basis_apply)(basis, SUMFACT_INTERP, LAYOUT, 1, x, values));
  OK(SUMFACT(basis_apply)(basis, SUMFACT_CURL, LAYOUT, 1, x, one));
  HOLDS(values, 19, 12), HOLDS(one, 43);

  sumfact_restriction *forms[5], *layout;
  OK(SUMFACT(restriction_create)(context, (sumfact_restriction_shape){1, 3, 1, 3}, 1, (uint32_t[]){2, 1, 0}, &forms[0]));
  OK(SUMFACT(restriction_create_oriented)(forms[0], (uint8_t[]){0, 7, 0}, &forms[1]));
  OK(SUMFACT(restriction_create_curl_oriented)(forms[0], (int8_t[]){9, 0, -1, -1, 1, 0, 0, 1, 9}, &forms[2]));
  OK(SUMFACT(restriction_create_unsigned)(forms[2], &forms[3])), OK(SUMFACT(restriction_create_unoriented)(forms[2], &forms[4]));
  FAILS(SUMFACT(restriction_create_oriented)(forms[0], NULL, &layout), NULL_ARGUMENT, "flips");
  const double gathered[5][3] = {{9, 3, 1}, {9, -3, 1}, {-3, -6, 1}, {3, 12, 1}, {9, 3, 1}};
  for (int i = 0; i < 5; i++) OK(SUMFACT(restriction_apply)(forms[i], 0, LAYOUT, x, y)), expect_values(y, gathered[i], 3, __LINE__);

  sumfact_function *function = tripling(SUMFACT_FIELD_MODE_CURL);
  sumfact_operator *op;
  size_t entries, rows[9], columns[9], inputs, outputs;
  OK(SUMFACT(operator_create)(function, (sumfact_operand[]){{"u", forms[1], basis, NULL}, {"v", forms[1], basis, NULL}}, 2, &op));
  OK(SUMFACT(operator_block_diagonal)(op, 0, y)), OK(SUMFACT(operator_block_diagonal)(op, SUMFACT_ADD, y));
  HOLDS(y, 96, 24, 6);
  OK(SUMFACT(operator_entries)(op, &entries)), OK(SUMFACT(operator_sparsity)(op, entries, rows, columns));
  OK(SUMFACT(operator_assemble)(op, matrix));
  HOLDS(matrix, 3, -6, 12, -6, 12, -24, 12, -24, 48);
  for (size_t i = 0; i < 9; i++) CHECK(rows[i] == 2 - i / 3 && columns[i] == 2 - i % 3);
  FAILS(SUMFACT(operator_sparsity)(op, 8, rows, columns), LENGTH, "9");
  FAILS(SUMFACT(operator_assemble)(op, y), LENGTH, "9");

  OK(SUMFACT(operator_linearisation_shape)(op, &inputs, &outputs));
  OK(SUMFACT(restriction_create_strided)(context, (sumfact_restriction_shape){1, 1, inputs * outputs, 1}, 1, 1, 1, &layout));
  OK(SUMFACT(operator_linearise)(op, layout, one));
  HOLDS(one, 3);
  for (int i = 0; i < 5; i++) OK(SUMFACT(restriction_destroy)(forms[i]));
  OK(SUMFACT(restriction_destroy)(layout)), OK(SUMFACT(operator_destroy)(op)), OK(SUMFACT(function_destroy)(function));
  OK(SUMFACT(vector_destroy)(values)), OK(SUMFACT(vector_destroy)(one)), OK(SUMFACT(vector_destroy)(matrix)), OK(SUMFACT(basis_destroy)(basis));
}

// Two linear elements on three nodes. The first has no point, and the second has two.
static void points(void) {
  sumfact_basis *basis;
  sumfact_points *set;
  sumfact_vector *coordinates = vector_of(2, (double[]){0, 1}), *nodal = vector_of(4, (double[]){1, 3, 3, 9}), *values = vector_of(2, NULL);
  OK(SUMFACT(basis_create_lagrange)(context, F64, (sumfact_shape){1, 1, 2, 2}, SUMFACT_QUADRATURE_GAUSS, &basis));
  FAILS(SUMFACT(points_create)((size_t[]){0, 2}, 2, 1, 0, &set), INVALID_ARGUMENT, "2");
  OK(SUMFACT(points_create)((size_t[]){0, 2}, 2, 0, 0, &set));
  OK(SUMFACT(basis_apply_at_points)(basis, SUMFACT_INTERP, LAYOUT, set, coordinates, nodal, values));
  HOLDS(values, 6, 9);
  OK(SUMFACT(basis_apply_at_points)(basis, SUMFACT_GRAD | SUMFACT_TRANSPOSE | SUMFACT_ADD, LAYOUT, set, coordinates, values, nodal));
  HOLDS(nodal, 1, 3, -4.5, 16.5);

  sumfact_restriction *nodes, *slots;
  sumfact_function *function = tripling(SUMFACT_FIELD_MODE_INTERP);
  sumfact_operator *op;
  OK(SUMFACT(restriction_create)(context, (sumfact_restriction_shape){2, 2, 1, 3}, 1, (uint32_t[]){0, 1, 1, 2}, &nodes));
  OK(SUMFACT(restriction_create_strided)(context, (sumfact_restriction_shape){2, 1, 1, 2}, 1, 1, 1, &slots));
  const sumfact_operand operands[] = {{"u", nodes, basis, NULL}, {"v", nodes, basis, NULL}};
  OK(SUMFACT(operator_create_at_points)(function, operands, 2, set, slots, coordinates, &op));
  OK(SUMFACT(points_destroy)(set)), OK(SUMFACT(operator_apply)(op, 0, x, y));
  HOLDS(y, 0, 9, 36);
  OK(SUMFACT(operator_destroy)(op)), OK(SUMFACT(function_destroy)(function)), OK(SUMFACT(basis_destroy)(basis));
  OK(SUMFACT(restriction_destroy)(nodes)), OK(SUMFACT(restriction_destroy)(slots));
  OK(SUMFACT(vector_destroy)(coordinates)), OK(SUMFACT(vector_destroy)(nodal)), OK(SUMFACT(vector_destroy)(values));
}

int main(int argc, char **argv) {
  CHECK(argc == 3 && (library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL)));
  FILE *source = fopen("triple.h", "w");
  fputs("CEED_QFUNCTION(triple)(void *, CeedInt, const double *const *in, double *const *out) { return out[0][0] = 3 * in[0][0], 0; }\n", source);
  CHECK(!fclose(source));
  OK(SUMFACT(context_create)(argv[2], &context));
  x = vector_of(3, (double[]){1, 3, 9}), y = vector_of(3, NULL);
  edges();
  points();
  OK(SUMFACT(vector_destroy)(x)), OK(SUMFACT(vector_destroy)(y)), OK(SUMFACT(context_destroy)(context));
  return remove("triple.h") || dlclose(library);
}
