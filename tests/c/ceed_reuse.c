// Assembly from a linearisation that the host reuses, against the reference backend: ceed_reuse LIBRARY RESOURCE
#define _GNU_SOURCE
#include "ceed_problem.h"

// libCEED 0.12 lacks this getter. Its setter below shows which data an operator has.
static CeedQFunctionAssemblyData *wanted;

int CeedOperatorGetQFunctionAssemblyData(CeedOperator op, CeedQFunctionAssemblyData *data) {
  void *own = dlsym(RTLD_NEXT, __func__);
  if (own) return AS(own, CeedOperator, CeedQFunctionAssemblyData *)(op, data);
  wanted = data;
  return CeedOperatorSetQFunctionAssemblyDataUpdateNeeded(op, true);
}

int CeedQFunctionAssemblyDataSetUpdateNeeded(CeedQFunctionAssemblyData data, bool is_needed) {
  if (!wanted) return AS(dlsym(RTLD_NEXT, __func__), CeedQFunctionAssemblyData, bool)(data, is_needed);
  *wanted = data, wanted = NULL;
  return 0;
}

static void compare_diagonals(const Problem all[3]) {
  for (int blocks = 0; blocks < 2; blocks++) {
    CeedVector results[2];
    for (int i = 0; i < 2; i++) {
      results[i] = poisoned(all[i].owner, (blocks ? 4 : 2) * NODES);
      OK((blocks ? CeedOperatorLinearAssemblePointBlockDiagonal : CeedOperatorLinearAssembleDiagonal)(all[i].sum, results[i], NOW));
    }
    compare(results[0], results[1]);
    OK(CeedVectorDestroy(&results[0])), OK(CeedVectorDestroy(&results[1]));
  }
}

// The third problem's `y` is what the matrix should give.
static void compare_products(const Problem all[3]) {
  CeedVector product = assembled_product(&all[0]);
  compare(product, all[2].y);
  OK(CeedVectorDestroy(&product));
}

static void change_data(const Problem all[3]) {
  for (int i = 0; i < 3; i++) OK(CeedVectorScale(all[i].data, -1.5));
}

// libCEED gives a coarse level the fine one's linearisation, even if their points differ.
static void a_coarse_level_with_other_points(void) {
  CeedVector diagonals[2];
  for (int i = 0; i < 2; i++) {
    const Ceed owner = i ? reference : ceed;
    CeedElemRestriction nodes[2];
    CeedBasis bases[2];
    CeedQFunction identity;
    CeedOperator fine, coarse;
    for (int level = 0; level < 2; level++) {
      nodes[level] = nodes_of(owner, TENSOR, P - level);
      OK(CeedBasisCreateTensorH1Lagrange(owner, 2, 2, P - level, Q - level, CEED_GAUSS, &bases[level]));
    }
    OK(CeedQFunctionCreateIdentity(owner, 2, CEED_EVAL_INTERP, CEED_EVAL_INTERP, &identity));
    OK(CeedOperatorCreate(owner, identity, NULL, NULL, &fine));
    // The reference makes the coarse operator directly.
    OK(CeedOperatorSetField(fine, "input", nodes[i], bases[i], CEED_VECTOR_ACTIVE));
    OK(CeedOperatorSetField(fine, "output", nodes[i], bases[i], CEED_VECTOR_ACTIVE));
    OK(CeedElemRestrictionCreateVector(nodes[1], &diagonals[i], NULL)), OK(CeedVectorSetValue(diagonals[i], NAN));
    if (owner == ceed) {
      CeedVector unused = poisoned(ceed, 2 * NODES);
      OK(CeedOperatorSetQFunctionAssemblyReuse(fine, true)), OK(CeedOperatorLinearAssembleDiagonal(fine, unused, NOW));
      OK(CeedOperatorMultigridLevelCreate(fine, NULL, nodes[1], bases[1], &coarse, NULL, NULL));
      OK(CeedOperatorReferenceCopy(coarse, &fine)), OK(CeedOperatorDestroy(&coarse)), OK(CeedVectorDestroy(&unused));
    }
    OK(CeedOperatorLinearAssembleDiagonal(fine, diagonals[i], NOW));
    OK(CeedOperatorDestroy(&fine)), OK(CeedQFunctionDestroy(&identity));
    for (int level = 0; level < 2; level++) OK(CeedElemRestrictionDestroy(&nodes[level])), OK(CeedBasisDestroy(&bases[level]));
  }
  compare(diagonals[0], diagonals[1]);
  OK(CeedVectorDestroy(&diagonals[0])), OK(CeedVectorDestroy(&diagonals[1]));
}

int main(int argc, char **argv) {
  register_and_open(argc, argv);
  const Kind kinds[] = {TENSOR, HCURL};
  for (int k = 0; k < 2; k++) {
    // The reference of 0.12 updates a linearisation wrongly after an application, so only a third problem is applied.
    Problem all[] = {problem_on(ceed, kinds[k], 0), problem_on(reference, kinds[k], 0), problem_on(reference, kinds[k], 0)};
    for (int i = 0; i < 2; i++) OK(CeedOperatorSetQFunctionAssemblyReuse(all[i].sum, true));
    OK(CeedOperatorApply(all[2].sum, all[2].x, all[2].y, NOW));
    compare_products(all), compare_diagonals(all);

    // The matrix lags behind the data until the host says so, for one part and then for both.
    change_data(all);
    compare_products(all), compare_diagonals(all);
    for (int i = 0; i < 2; i++) OK(CeedOperatorSetQFunctionAssemblyDataUpdateNeeded(all[i].op, true));
    compare_diagonals(all);
    for (int i = 0; i < 2; i++) OK(CeedOperatorSetQFunctionAssemblyDataUpdateNeeded(all[i].sum, true));
    OK(CeedOperatorApply(all[2].sum, all[2].x, all[2].y, NOW));
    compare_products(all), compare_diagonals(all);

    // Without reuse, a part follows the data again.
    for (int i = 0; i < 2; i++) OK(CeedOperatorSetQFunctionAssemblyReuse(all[i].op, false));
    for (int round = 0; round < 2; round++) change_data(all), compare_diagonals(all);
    for (int i = 0; i < 3; i++) destroy(&all[i]);
  }
  a_coarse_level_with_other_points();
  return CeedDestroy(&ceed) || CeedDestroy(&reference);
}
