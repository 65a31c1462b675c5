// The plugin's assembly, and what libCEED builds from it, against the reference backend: ceed_assembly LIBRARY RESOURCE
#include "ceed_problem.h"

// Each of these gives a vector that is the same on every backend.
typedef CeedVector Result(const Problem *);

static CeedVector diagonal(const Problem *problem) {
  CeedVector result = poisoned(problem->owner, 2 * NODES);
  OK(CeedOperatorLinearAssembleDiagonal(problem->op, result, NOW));
  return result;
}

// Report 1842 in libCEED's tracker. The sum has two equal parts.
static CeedVector added_diagonals(const Problem *problem) {
  CeedVector result = diagonal(problem);
  OK(problem->owner == reference ? CeedVectorScale(result, 3) : CeedOperatorLinearAssembleAddDiagonal(problem->sum, result, NOW));
  return result;
}

static CeedVector blocks(const Problem *problem) {
  CeedVector result = poisoned(problem->owner, 4 * NODES);
  OK(CeedOperatorLinearAssemblePointBlockDiagonal(problem->sum, result, NOW));
  OK(CeedOperatorLinearAssembleAddPointBlockDiagonal(problem->op, result, NOW));
  return result;
}

// The reference applies the operator instead.
static CeedVector product(const Problem *problem) {
  if (problem->owner != reference) return assembled_product(problem);
  CeedVector result = poisoned(reference, 2 * NODES);
  OK(CeedOperatorApply(problem->sum, problem->x, result, NOW));
  return result;
}

static CeedVector linearisation(const Problem *problem) {
  CeedVector result = NULL;
  CeedElemRestriction layout = NULL;
  OK(CeedOperatorLinearAssembleQFunctionBuildOrUpdate(problem->op, &result, &layout, NOW));
  OK(CeedVectorSetValue(result, NAN)), OK(CeedOperatorSetQFunctionAssemblyDataUpdateNeeded(problem->op, true));
  OK(CeedOperatorLinearAssembleQFunctionBuildOrUpdate(problem->op, &result, &layout, NOW));
  OK(CeedElemRestrictionDestroy(&layout));
  return result;
}

// Restricts x, applies the coarse operator, and prolongs.
static CeedVector coarse_correction(const Problem *problem) {
  const Ceed owner = problem->owner;
  CeedElemRestriction nodes = nodes_of(owner, problem->kind, 2);
  CeedBasis basis = basis_of(owner, problem->kind, 2);
  CeedVector result = poisoned(owner, 2 * NODES), coarse[2];
  CeedOperator level[3];
  OK(CeedVectorSetValue(problem->y, 1));
  OK(CeedOperatorMultigridLevelCreate(problem->op, problem->y, nodes, basis, &level[0], &level[1], &level[2]));
  for (int i = 0; i < 2; i++) OK(CeedElemRestrictionCreateVector(nodes, &coarse[i], NULL));
  OK(CeedOperatorApply(level[2], problem->x, coarse[0], NOW)), OK(CeedOperatorApply(level[0], coarse[0], coarse[1], NOW));
  OK(CeedOperatorApply(level[1], coarse[1], result, NOW));
  for (int i = 0; i < 3; i++) OK(CeedOperatorDestroy(&level[i]));
  OK(CeedVectorDestroy(&coarse[0])), OK(CeedVectorDestroy(&coarse[1])), OK(CeedBasisDestroy(&basis)), OK(CeedElemRestrictionDestroy(&nodes));
  return result;
}

static CeedVector element_inverse(const Problem *problem) {
  CeedVector result = poisoned(problem->owner, 2 * NODES);
  CeedOperator inverse;
  OK(CeedOperatorCreateFDMElementInverse(problem->op, &inverse, NOW));
  OK(CeedOperatorApply(inverse, problem->x, result, NOW)), OK(CeedOperatorDestroy(&inverse));
  return result;
}

// libCEED sizes the values by the bases alone, so equal restrictions must count as one.
static void equal_restrictions_are_one_space(void) {
  CeedBasis basis = basis_of(ceed, TENSOR, P);
  Problem problem = problem_on(ceed, TENSOR, 0);
  OK(CeedOperatorCheckReady(problem.op));
  for (int i = 0; i < 4; i++) {
    CeedElemRestriction own = nodes_of(ceed, TENSOR, P);
    OK(CeedOperatorSetField(problem.op, (const char *[]){"u", "du", "v", "dv"}[i], own, basis, CEED_VECTOR_ACTIVE));
    OK(CeedElemRestrictionDestroy(&own));
  }
  CeedSize entries;
  CeedInt *rows, *columns;
  OK(CeedOperatorLinearAssembleSymbolic(problem.op, &entries, &rows, &columns));
  CHECK(entries == ELEMENTS * 4 * P * P * P * P);
  free(rows), free(columns), destroy(&problem), OK(CeedBasisDestroy(&basis));
}

int main(int argc, char **argv) {
  register_and_open(argc, argv);
  for (Kind kind = TENSOR; kind < KINDS; kind++) {
    Problem ours = problem_on(ceed, kind, 0), theirs = problem_on(reference, kind, 0);
    // libCEED has each of the later results for fewer kinds.
    Result *results[] = {product, linearisation, diagonal, added_diagonals, blocks, coarse_correction, element_inverse};
    for (int i = 0; i < (kind == TENSOR ? 7 : kind == MIXED ? 2 : kind == HCURL ? 5 : 6); i++) {
      fprintf(stderr, "kind %d, result %d\n", kind, i);
      CeedVector both[] = {results[i](&ours), results[i](&theirs)};
      compare(both[0], both[1]);
      OK(CeedVectorDestroy(&both[0])), OK(CeedVectorDestroy(&both[1]));
    }
    destroy(&ours), destroy(&theirs);
  }
  equal_restrictions_are_one_space();
  return CeedDestroy(&ceed) || CeedDestroy(&reference);
}
