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
  return CeedDestroy(&ceed) || CeedDestroy(&reference);
}
