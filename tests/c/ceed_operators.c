// The plugin's restrictions, functions and operators against libCEED's reference backend: ceed_operators LIBRARY RESOURCE
#include <pthread.h>

#include "ceed_check.h"
#include "physics.h"

enum { SIDE = 3, ELEMENTS = SIDE * SIDE, P = 3, Q = 4, ROW = SIDE * (P - 1) + 1, NODES = ROW * ROW, POINTS = ELEMENTS * Q * Q };

// The same problem on each of the two backends.
typedef struct {
  CeedElemRestriction nodes;
  CeedQFunctionContext context;
  CeedOperator op, sum;
  CeedVector x, y, data, stored;
} Problem;

static void compare(CeedVector ours, CeedVector theirs) {
  CeedSize length;
  OK(CeedVectorGetLength(theirs, &length));
  for (CeedSize i = 0; i < length; i++) CHECK(fabs(entry(ours, i) - entry(theirs, i)) < 10 * TOLERANCE * (1 + fabs(entry(theirs, i))));
}

static CeedOperator coupled(Ceed owner, const Problem *problem, int is_tensor, CeedVector stored) {
  CeedBasis basis, tensor;
  CeedElemRestriction data, points;
  CeedQFunction function;
  CeedOperator op;
  OK(CeedBasisCreateTensorH1Lagrange(owner, 2, 2, P, Q, CEED_GAUSS, &tensor));
  const CeedScalar *interp, *grad, weights[Q * Q] = {1, 2, 3};
  OK(CeedBasisGetInterp(tensor, &interp)), OK(CeedBasisGetGrad(tensor, &grad));
  OK(CeedBasisCreateH1(owner, CEED_TOPOLOGY_QUAD, 2, P * P, Q * Q, interp, grad, grad, weights, &basis));
  OK(CeedElemRestrictionCreateStrided(owner, ELEMENTS, Q * Q, 2, 2 * POINTS, (CeedInt[]){1, POINTS, Q * Q}, &data));
  OK(CeedElemRestrictionCreateStrided(owner, ELEMENTS, Q * Q, 1, POINTS, (CeedInt[]){ELEMENTS, 1, 1}, &points));
  OK(CeedQFunctionCreateInterior(owner, 1, Coupled, Coupled_loc, &function));
  OK(CeedQFunctionAddInput(function, "u", 2, CEED_EVAL_INTERP)), OK(CeedQFunctionAddInput(function, "du", 4, CEED_EVAL_GRAD));
  OK(CeedQFunctionAddInput(function, "data", 2, CEED_EVAL_NONE)), OK(CeedQFunctionAddInput(function, "w", 1, CEED_EVAL_WEIGHT));
  OK(CeedQFunctionAddOutput(function, "v", 2, CEED_EVAL_INTERP)), OK(CeedQFunctionAddOutput(function, "dv", 4, CEED_EVAL_GRAD));
  OK(CeedQFunctionAddOutput(function, "stored", 1, CEED_EVAL_NONE));
  OK(CeedQFunctionSetContext(function, problem->context)), OK(CeedQFunctionSetContextWritable(function, false));
  OK(CeedOperatorCreate(owner, function, CEED_QFUNCTION_NONE, CEED_QFUNCTION_NONE, &op));
  const char *active[] = {"u", "du", "v", "dv"};
  for (int i = 0; i < 4; i++) OK(CeedOperatorSetField(op, active[i], problem->nodes, is_tensor ? tensor : basis, CEED_VECTOR_ACTIVE));
  OK(CeedOperatorSetField(op, "data", data, CEED_BASIS_NONE, problem->data));
  OK(CeedOperatorSetField(op, "w", CEED_ELEMRESTRICTION_NONE, is_tensor ? tensor : basis, CEED_VECTOR_NONE));
  OK(CeedOperatorSetField(op, "stored", points, CEED_BASIS_NONE, stored));
  OK(CeedQFunctionDestroy(&function)), OK(CeedBasisDestroy(&basis)), OK(CeedBasisDestroy(&tensor));
  OK(CeedElemRestrictionDestroy(&data)), OK(CeedElemRestrictionDestroy(&points));
  return op;
}

static Problem problem_on(Ceed owner, int is_tensor) {
  Problem problem;
  CeedInt offsets[ELEMENTS][P * P];
  for (int e = 0; e < ELEMENTS; e++) {
    for (int n = 0; n < P * P; n++) offsets[e][n] = (P - 1) * (e % SIDE + ROW * (e / SIDE)) + n % P + ROW * (n / P);
  }
  OK(CeedElemRestrictionCreate(owner, ELEMENTS, P * P, 2, NODES, 2 * NODES, CEED_MEM_HOST, CEED_COPY_VALUES, *offsets, &problem.nodes));
  OK(CeedQFunctionContextCreate(owner, &problem.context));
  OK(CeedQFunctionContextSetData(problem.context, CEED_MEM_HOST, CEED_COPY_VALUES, sizeof(Material), &(Material){2, 0}));
  srand(1);
  problem.x = random_vector(owner, 2 * NODES), problem.y = random_vector(owner, 2 * NODES);
  problem.data = random_vector(owner, 2 * POINTS), problem.stored = random_vector(owner, POINTS);
  problem.op = coupled(owner, &problem, is_tensor, problem.stored);

  // libCEED 1.0 renamed these.
  void *process = dlopen(NULL, RTLD_NOW), *renamed = dlsym(process, "CeedOperatorCreateComposite");
  int (*create)(Ceed, CeedOperator *) = __extension__(int (*)(Ceed, CeedOperator *))(renamed ? renamed : dlsym(process, "CeedCompositeOperatorCreate"));
  int (*add)(CeedOperator, CeedOperator) =
      __extension__(int (*)(CeedOperator, CeedOperator))dlsym(process, renamed ? "CeedOperatorCompositeAddSub" : "CeedCompositeOperatorAddSub");
  CeedVector other = random_vector(owner, POINTS);
  CeedOperator second = coupled(owner, &problem, 1, other);
  OK(create(owner, &problem.sum)), OK(add(problem.sum, problem.op)), OK(add(problem.sum, second));
  OK(CeedOperatorDestroy(&second)), OK(CeedVectorDestroy(&other));
  return problem;
}

static void take_step(const Problem *problem, int step) {
  CeedRequest *now = CEED_REQUEST_IMMEDIATE;
  CeedVector elements;
  Material *material;
  switch (step) {
    case 0:
      OK(CeedVectorSetValue(problem->y, NAN)), OK(CeedVectorSetValue(problem->stored, NAN));
      OK(CeedOperatorApply(problem->op, problem->x, problem->y, now));
      break;
    case 1:
      OK(CeedQFunctionContextGetData(problem->context, CEED_MEM_HOST, &material));
      material->conductivity = -3;
      OK(CeedQFunctionContextRestoreData(problem->context, &material));
      OK(CeedOperatorApplyAdd(problem->op, problem->x, problem->y, now));
      break;
    case 2: OK(CeedOperatorApply(problem->sum, problem->x, problem->y, now)); break;
    case 3: OK(CeedOperatorLinearAssembleDiagonal(problem->op, problem->y, now)); break;
    case 4: OK(CeedOperatorLinearAssembleAddDiagonal(problem->op, problem->y, now)); break;
    case 5: OK(CeedOperatorLinearAssembleDiagonal(problem->sum, problem->y, now)); break;
    case 6: OK(CeedOperatorApplyAdd(problem->op, problem->y, problem->y, now)); break;
    case 7: OK(CeedOperatorApplyAdd(problem->sum, problem->x, problem->y, now)); break;
    case 8: OK(CeedElemRestrictionGetMultiplicity(problem->nodes, problem->y)); break;
    default:
      OK(CeedElemRestrictionCreateVector(problem->nodes, NULL, &elements));
      OK(CeedElemRestrictionApply(problem->nodes, CEED_NOTRANSPOSE, problem->x, elements, now));
      OK(CeedElemRestrictionApply(problem->nodes, CEED_TRANSPOSE, elements, problem->y, now));
      OK(CeedVectorDestroy(&elements));
  }
}

static void operators_agree(int is_tensor) {
  Problem both[] = {problem_on(ceed, is_tensor), problem_on(reference, is_tensor)};
  for (int step = 0; step < 10; step++) {
    take_step(&both[0], step), take_step(&both[1], step);
    compare(both[0].y, both[1].y), compare(both[0].stored, both[1].stored);
  }
  for (Problem *problem = both; problem < both + 2; problem++) {
    OK(CeedOperatorDestroy(&problem->op)), OK(CeedOperatorDestroy(&problem->sum));
    OK(CeedElemRestrictionDestroy(&problem->nodes)), OK(CeedQFunctionContextDestroy(&problem->context));
    OK(CeedVectorDestroy(&problem->x)), OK(CeedVectorDestroy(&problem->y));
    OK(CeedVectorDestroy(&problem->data)), OK(CeedVectorDestroy(&problem->stored));
  }
}

static void a_function_writes_its_context(void) {
  CeedQFunction function;
  CeedQFunctionContext context;
  CeedVector u = random_vector(ceed, 11), v = random_vector(ceed, 11);
  Material material = {3, 0}, *taken;
  OK(CeedQFunctionCreateInterior(ceed, 1, Marking, Marking_loc, &function));
  OK(CeedQFunctionAddInput(function, "u", 1, CEED_EVAL_NONE)), OK(CeedQFunctionAddOutput(function, "v", 1, CEED_EVAL_NONE));
  OK(CeedQFunctionContextCreate(ceed, &context)), OK(CeedQFunctionSetContext(function, context));
  OK(CeedQFunctionContextSetData(context, CEED_MEM_HOST, CEED_USE_POINTER, sizeof material, &material));
  OK(CeedQFunctionApply(function, 11, &u, &v));
  OK(CeedQFunctionContextTakeData(context, CEED_MEM_HOST, &taken));
  CHECK(taken == &material && material.calls == 1 && fabs(entry(v, 10) - 3 * entry(u, 10)) < TOLERANCE);

  OK(CeedQFunctionContextSetData(context, CEED_MEM_HOST, CEED_COPY_VALUES, sizeof material, &(Material){-1, 0}));
  if (memory == CEED_MEM_HOST) fails_with(CeedQFunctionApply(function, 11, &u, &v), "returned 7");
  OK(CeedQFunctionDestroy(&function)), OK(CeedQFunctionContextDestroy(&context));
  OK(CeedVectorDestroy(&u)), OK(CeedVectorDestroy(&v));
}

enum { SHARED = 40000, ADDITIONS = 300 };
static CeedScalar shared[SHARED];

// As Palace does, with a Ceed for each thread.
static void *add_ones(void *own) {
  CeedElemRestriction all;
  CeedQFunction function;
  CeedOperator op;
  CeedVector x, y;
  OK(CeedElemRestrictionCreateStrided(own, SHARED / 8, 8, 1, SHARED, (CeedInt[]){1, 8, 8}, &all));
  OK(CeedQFunctionCreateInteriorByName(own, "Scale", &function));
  OK(CeedQFunctionAddInput(function, "u", 1, CEED_EVAL_NONE)), OK(CeedQFunctionAddInput(function, "k", 1, CEED_EVAL_NONE));
  OK(CeedQFunctionAddOutput(function, "v", 1, CEED_EVAL_NONE));
  CeedQFunctionContext size;
  OK(CeedQFunctionContextCreate(own, &size)), OK(CeedQFunctionSetContext(function, size));
  OK(CeedQFunctionContextSetData(size, CEED_MEM_HOST, CEED_COPY_VALUES, sizeof(CeedInt), &(CeedInt){1}));
  OK(CeedOperatorCreate(own, function, CEED_QFUNCTION_NONE, CEED_QFUNCTION_NONE, &op));
  for (int i = 0; i < 3; i++) OK(CeedOperatorSetField(op, (const char *[]){"u", "k", "v"}[i], all, CEED_BASIS_NONE, CEED_VECTOR_ACTIVE));
  OK(CeedElemRestrictionCreateVector(all, &x, &y)), OK(CeedVectorSetValue(x, 1));
  OK(CeedVectorSetArray(y, CEED_MEM_HOST, CEED_USE_POINTER, shared));
  for (int i = 0; i < ADDITIONS; i++) OK(CeedOperatorApplyAdd(op, x, y, CEED_REQUEST_IMMEDIATE));
  OK(CeedOperatorDestroy(&op)), OK(CeedQFunctionDestroy(&function)), OK(CeedQFunctionContextDestroy(&size));
  OK(CeedElemRestrictionDestroy(&all)), OK(CeedVectorDestroy(&x)), OK(CeedVectorDestroy(&y));
  return NULL;
}

static void threads_add_into_one_array(const char *resource) {
  Ceed other;
  pthread_t thread;
  OK(CeedInit(resource, &other));
  OK(pthread_create(&thread, NULL, add_ones, other));
  add_ones(ceed);
  OK(pthread_join(thread, NULL)), OK(CeedDestroy(&other));
  for (int i = 0; i < SHARED; i++) CHECK(shared[i] == 2 * ADDITIONS);
}

int main(int argc, char **argv) {
  CHECK(argc == 3 && (library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL)));
  OK(SUMFACT(ceed_register)());
  open_both(argv[2]);
  operators_agree(1);
  a_function_writes_its_context();
  if (memory == CEED_MEM_HOST) threads_add_into_one_array(argv[2]);
  fputs("delegation starts\n", stderr);
  operators_agree(0);

  CeedElemRestriction restriction;
  fails_with(CeedElemRestrictionCreate(ceed, 1, 2, 1, 1, 2, CEED_MEM_HOST, CEED_COPY_VALUES, (CeedInt[]){0, 2}, &restriction), "offsets[1]");
  fails_with(CeedElemRestrictionCreate(ceed, 1, 2, 1, 1, 2, CEED_MEM_HOST, CEED_COPY_VALUES, (CeedInt[]){-1, 0}, &restriction), "is -1");
  return CeedDestroy(&ceed) || CeedDestroy(&reference);
}
