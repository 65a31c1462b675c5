// The plugin's registration and vectors: ceed LIBRARY RESOURCE
#include "ceed_check.h"

static void vectors(void) {
  CeedScalar lent[] = {1, -2, 0}, *taken, norm;
  const CeedScalar *readers[2];
  CeedVector x, y;
  OK(CeedVectorCreate(ceed, 3, &x)), OK(CeedVectorCreate(ceed, 3, &y));
  OK(CeedVectorSetArray(x, CEED_MEM_HOST, CEED_USE_POINTER, lent));
  OK(CeedVectorSetValue(y, 1));
  OK(CeedVectorAXPBY(y, 2, 3, x));
  CHECK(entry(y, 0) == 5 && entry(y, 1) == -1);
  OK(CeedVectorAXPY(y, -1, x));
  OK(CeedVectorPointwiseMult(x, x, y));
  OK(CeedVectorReciprocal(x));
  OK(CeedVectorNorm(x, CEED_NORM_MAX, &norm));
  for (int i = 0; i < 2; i++) OK(CeedVectorGetArrayRead(x, i ? memory : CEED_MEM_HOST, &readers[i]));
  for (int i = 0; i < 2; i++) OK(CeedVectorRestoreArrayRead(x, &readers[i]));
  OK(CeedVectorScale(x, 4));
  OK(CeedVectorTakeArray(x, CEED_MEM_HOST, &taken));
  CHECK(taken == lent && lent[0] == 1 && lent[1] == -2 && lent[2] == 0 && norm == 0.5);
  // Only 1.0 copies into an array that was borrowed before.
  OK(CeedVectorSetArray(x, CEED_MEM_HOST, CEED_USE_POINTER, lent));
  OK(CeedVectorSetArray(x, CEED_MEM_HOST, CEED_COPY_VALUES, (CeedScalar[]){8, 8, 8}));
  CHECK(entry(x, 0) == 8 && lent[0] == (is_1_0() ? 8 : 1));
  OK(CeedVectorSetArray(x, CEED_MEM_HOST, CEED_USE_POINTER, NULL));
  fails_with(CeedVectorNorm(x, CEED_NORM_MAX, &norm), "no valid data");
  if (memory == CEED_MEM_HOST) fails_with(CeedVectorSyncArray(y, CEED_MEM_DEVICE), "Can only provide HOST memory");
  OK(CeedVectorDestroy(&x)), OK(CeedVectorDestroy(&y));
}

// An operator keeps a copy of a passive input until libCEED's count of writes changes.
static void operators_see_every_write(void) {
  enum { Q = 3 };
  CeedBasis basis;
  CeedElemRestriction nodes, points;
  CeedQFunction function;
  CeedOperator op;
  CeedVector ones = random_vector(ceed, 2), result = random_vector(ceed, 2), weights = random_vector(ceed, Q);
  CeedScalar sum;
  OK(CeedBasisCreateTensorH1Lagrange(ceed, 1, 1, 2, Q, CEED_GAUSS, &basis));
  OK(CeedElemRestrictionCreate(ceed, 1, 2, 1, 1, 2, CEED_MEM_HOST, CEED_COPY_VALUES, (CeedInt[]){0, 1}, &nodes));
  OK(CeedElemRestrictionCreate(ceed, 1, Q, 1, 1, Q, CEED_MEM_HOST, CEED_COPY_VALUES, (CeedInt[]){2, 1, 0}, &points));
  OK(CeedQFunctionCreateInteriorByName(ceed, "MassApply", &function));
  OK(CeedOperatorCreate(ceed, function, CEED_QFUNCTION_NONE, CEED_QFUNCTION_NONE, &op));
  OK(CeedOperatorSetField(op, "u", nodes, basis, CEED_VECTOR_ACTIVE));
  OK(CeedOperatorSetField(op, "qdata", points, CEED_BASIS_NONE, weights));
  OK(CeedOperatorSetField(op, "v", nodes, basis, CEED_VECTOR_ACTIVE));
  OK(CeedVectorSetValue(ones, 1));
  for (int step = 0; step < 4; step++) {
    if (step % 2) OK(CeedVectorScale(weights, 3));
    else OK(CeedBasisApply(basis, 1, CEED_NOTRANSPOSE, CEED_EVAL_WEIGHT, CEED_VECTOR_NONE, weights));
    OK(CeedOperatorApply(op, ones, result, CEED_REQUEST_IMMEDIATE));
    OK(CeedVectorNorm(result, CEED_NORM_1, &sum));
    CHECK(fabs(sum - (step % 2 ? 6 : 2)) < TOLERANCE);
  }

  const CeedScalar *reader;
  CeedVector both = random_vector(ceed, 2 * Q);
  fails_with(CeedBasisApply(basis, 1, CEED_NOTRANSPOSE, CEED_EVAL_INTERP, both, both), "same vector");
  fails_with(CeedBasisApply(basis, 1, CEED_NOTRANSPOSE, CEED_EVAL_DIV, ones, weights), "the mode is div");
  OK(CeedVectorGetArrayRead(weights, CEED_MEM_HOST, &reader));
  fails_with(CeedBasisApply(basis, 1, CEED_NOTRANSPOSE, CEED_EVAL_INTERP, ones, weights), "leased");
  OK(CeedVectorRestoreArrayRead(weights, &reader));
  CHECK(fabs(entry(weights, 1) - 8.0 / 3) < TOLERANCE);

  OK(CeedOperatorDestroy(&op)), OK(CeedQFunctionDestroy(&function)), OK(CeedBasisDestroy(&basis));
  OK(CeedElemRestrictionDestroy(&nodes)), OK(CeedElemRestrictionDestroy(&points));
  OK(CeedVectorDestroy(&ones)), OK(CeedVectorDestroy(&result)), OK(CeedVectorDestroy(&weights)), OK(CeedVectorDestroy(&both));
}

int main(int argc, char **argv) {
  CHECK(argc == 3 && (library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL)));
  // More registrations than libCEED has room for.
  for (int i = 0; i < 20; i++) OK(SUMFACT(ceed_register)());
  OK(dlclose(library));

  const char *resource;
  OK(CeedInit("/cpu/self", &reference));
  OK(CeedGetResource(reference, &resource));
  CHECK(!strstr(resource, "sumfact"));
  OK(CeedDestroy(&reference));

  open_both(argv[2]);
  vectors();
  operators_see_every_write();
  return CeedDestroy(&ceed) || CeedDestroy(&reference);
}
