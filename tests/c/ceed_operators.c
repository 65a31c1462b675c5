// The plugin's restrictions, functions and operators against libCEED's reference backend: ceed_operators LIBRARY RESOURCE
#include "ceed_problem.h"

// Gathers x by `form` of the problem's restriction, and adds it back into y by the restriction itself.
static void round_trip(const Problem *problem, int (*form)(CeedElemRestriction, CeedElemRestriction *)) {
  CeedElemRestriction copy = NULL;
  CeedVector elements;
  OK(form(problem->nodes, &copy)), OK(CeedElemRestrictionCreateVector(copy, NULL, &elements));
  OK(CeedElemRestrictionApply(copy, CEED_NOTRANSPOSE, problem->x, elements, NOW));
  OK(CeedElemRestrictionApply(problem->nodes, CEED_TRANSPOSE, elements, problem->y, NOW));
  OK(CeedElemRestrictionApply(copy, CEED_TRANSPOSE, elements, problem->y, NOW));
  OK(CeedVectorDestroy(&elements)), OK(CeedElemRestrictionDestroy(&copy));
}

static void take_step(const Problem *problem, int step) {
  Material *material;
  switch (step) {
    case 0:
      OK(CeedVectorSetValue(problem->y, NAN)), OK(CeedVectorSetValue(problem->stored, NAN));
      OK(CeedOperatorApply(problem->op, problem->x, problem->y, NOW));
      break;
    case 1:
      OK(CeedQFunctionContextGetData(problem->context, CEED_MEM_HOST, &material));
      material->conductivity = -3;
      OK(CeedQFunctionContextRestoreData(problem->context, &material));
      OK(CeedOperatorApplyAdd(problem->op, problem->x, problem->y, NOW));
      break;
    case 2: OK(CeedOperatorApply(problem->sum, problem->x, problem->y, NOW)); break;
    case 3: OK(CeedOperatorApplyAdd(problem->sum, problem->x, problem->y, NOW)); break;
    case 4: OK(CeedElemRestrictionGetMultiplicity(problem->nodes, problem->y)); break;
    case 5: round_trip(problem, CeedElemRestrictionReferenceCopy); break;
    case 6: round_trip(problem, CeedElemRestrictionCreateUnsignedCopy); break;
    case 7: round_trip(problem, CeedElemRestrictionCreateUnorientedCopy); break;
    default: OK(CeedOperatorApplyAdd(problem->op, problem->y, problem->y, NOW));
  }
}

static void operators_agree(Kind kind) {
  Problem ours = problem_on(ceed, kind, 1), theirs = problem_on(reference, kind, 1);
  for (int step = 0; step < 9; step++) {
    fprintf(stderr, "kind %d, step %d\n", kind, step);
    take_step(&ours, step), take_step(&theirs, step);
    compare(ours.y, theirs.y), compare(ours.stored, theirs.stored);
  }
  destroy(&ours), destroy(&theirs);
}

// libCEED lets a host change an operator after its first use.
static void changed_operators_follow(void) {
  Problem ours = problem_on(ceed, TENSOR, 0), theirs = problem_on(reference, TENSOR, 0);
  OK(CeedOperatorApply(ours.sum, ours.x, ours.y, NOW));
  CeedElemRestriction data;
  CeedVector twice = poisoned(ceed, 2 * POINTS);
  OK(CeedVectorCopy(ours.data, twice)), OK(CeedVectorScale(twice, 2)), OK(CeedVectorScale(theirs.data, 2));
  OK(CeedElemRestrictionCreateStrided(ceed, ELEMENTS, Q * Q, 2, 2 * POINTS, (CeedInt[]){1, POINTS, Q * Q}, &data));
  OK(CeedOperatorSetField(ours.op, "data", data, CEED_BASIS_NONE, twice));
  OK(CeedVectorSetValue(ours.data, NAN)), OK(CeedOperatorApply(ours.op, ours.x, ours.y, NOW));
  OK(CeedOperatorApply(theirs.op, theirs.x, theirs.y, NOW)), compare(ours.y, theirs.y);

  OK(CeedVectorCopy(twice, ours.data)), OK(CeedOperatorApply(ours.sum, ours.x, ours.y, NOW));
  add_part(ours.sum, ours.op);
  OK(CeedOperatorApply(ours.sum, ours.x, ours.y, NOW)), OK(CeedVectorScale(theirs.y, 3)), compare(ours.y, theirs.y);
  OK(CeedVectorDestroy(&twice)), OK(CeedElemRestrictionDestroy(&data));
  destroy(&ours), destroy(&theirs);
}

// The function 1 + x on one linear element, at a point that each new vector moves.
static void new_coordinates_move_the_points(void) {
  CeedElemRestriction nodes, points;
  CeedBasis basis;
  CeedQFunction identity;
  CeedOperator op;
  CeedVector u = poisoned(ceed, 2), v = poisoned(ceed, 1);
  OK(CeedVectorSetArray(u, CEED_MEM_HOST, CEED_COPY_VALUES, (CeedScalar[]){0, 2}));
  OK(CeedElemRestrictionCreate(ceed, 1, 2, 1, 1, 2, CEED_MEM_HOST, CEED_COPY_VALUES, (CeedInt[]){0, 1}, &nodes));
  OK(CeedElemRestrictionCreateAtPoints(ceed, 1, 1, 1, 1, CEED_MEM_HOST, CEED_COPY_VALUES, (CeedInt[]){2, 3, 0}, &points));
  OK(CeedBasisCreateTensorH1Lagrange(ceed, 1, 1, 2, 2, CEED_GAUSS, &basis));
  OK(CeedQFunctionCreateIdentity(ceed, 1, CEED_EVAL_INTERP, CEED_EVAL_NONE, &identity));
  OK(AS(in_libceed("CeedOperatorCreateAtPoints"), Ceed, CeedQFunction, void *, void *, CeedOperator *)(ceed, identity, NULL, NULL, &op));
  OK(CeedOperatorSetField(op, "input", nodes, basis, CEED_VECTOR_ACTIVE));
  OK(CeedOperatorSetField(op, "output", points, CEED_BASIS_NONE, CEED_VECTOR_ACTIVE));
  for (int step = 0; step < 5; step++) {
    CeedVector x = poisoned(ceed, 1);
    OK(CeedVectorSetValue(x, step / 4.0));
    OK(AS(in_libceed("CeedOperatorAtPointsSetPoints"), CeedOperator, CeedElemRestriction, CeedVector)(op, points, x));
    OK(CeedVectorDestroy(&x));
    if (step % 2) continue;
    OK(CeedOperatorApply(op, u, v, NOW));
    CHECK(fabs(entry(v, 0) - 1 - step / 4.0) < TOLERANCE);
  }
  OK(CeedOperatorDestroy(&op)), OK(CeedQFunctionDestroy(&identity)), OK(CeedBasisDestroy(&basis));
  OK(CeedElemRestrictionDestroy(&nodes)), OK(CeedElemRestrictionDestroy(&points)), OK(CeedVectorDestroy(&u)), OK(CeedVectorDestroy(&v));
}

static void a_function_writes_its_context(void) {
  CeedQFunction function;
  CeedQFunctionContext context;
  CeedVector u = random_vector(ceed, 11), v = random_vector(ceed, 11);
  Material material = {3, 0, CEED_CONTEXT_FIELD_DOUBLE}, *taken;
  OK(CeedQFunctionCreateInterior(ceed, 1, Marking, Marking_loc, &function));
  OK(CeedQFunctionAddInput(function, "u", 1, CEED_EVAL_NONE)), OK(CeedQFunctionAddOutput(function, "v", 1, CEED_EVAL_NONE));
  OK(CeedQFunctionContextCreate(ceed, &context)), OK(CeedQFunctionSetContext(function, context));
  OK(CeedQFunctionContextSetData(context, CEED_MEM_HOST, CEED_USE_POINTER, sizeof material, &material));
  OK(CeedQFunctionApply(function, 11, &u, &v));
  OK(CeedQFunctionContextTakeData(context, CEED_MEM_HOST, &taken));
  CHECK(taken == &material && material.calls == 1 && fabs(entry(v, 10) - 3 * entry(u, 10)) < TOLERANCE);

  OK(CeedQFunctionContextSetData(context, CEED_MEM_HOST, CEED_COPY_VALUES, sizeof material, &(Material){-1, 0, CEED_CONTEXT_FIELD_DOUBLE}));
  if (memory == CEED_MEM_HOST) fails_with(CeedQFunctionApply(function, 11, &u, &v), "returned 7");
  OK(CeedQFunctionDestroy(&function)), OK(CeedQFunctionContextDestroy(&context));
  OK(CeedVectorDestroy(&u)), OK(CeedVectorDestroy(&v));
}

int main(int argc, char **argv) {
  register_and_open(argc, argv);
  for (Kind kind = TENSOR; kind < KINDS; kind++) operators_agree(kind);
  a_function_writes_its_context();
  changed_operators_follow();
  if (is_1_0()) new_coordinates_move_the_points();

  CeedElemRestriction restriction;
  fails_with(CeedElemRestrictionCreate(ceed, 1, 2, 1, 1, 2, CEED_MEM_HOST, CEED_COPY_VALUES, (CeedInt[]){0, 2}, &restriction), "offsets[1]");
  fails_with(CeedElemRestrictionCreate(ceed, 1, 2, 1, 1, 2, CEED_MEM_HOST, CEED_COPY_VALUES, (CeedInt[]){-1, 0}, &restriction), "is -1");
  return CeedDestroy(&ceed) || CeedDestroy(&reference);
}
