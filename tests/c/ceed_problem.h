// An operator on a square of elements, made alike on the plugin and on libCEED's reference backend.
#include "ceed_check.h"
#include "physics.h"

enum { SIDE = 3, ELEMENTS = SIDE * SIDE, P = 3, Q = 4, ROW = SIDE * (P - 1) + 1, NODES = ROW * ROW, POINTS = ELEMENTS * Q * Q };

// MIXED has a tensor basis for the values and a dense one for the gradients.
typedef enum { TENSOR, DENSE, MIXED, HDIV, HCURL, KINDS } Kind;

typedef struct {
  Ceed owner;
  Kind kind;
  CeedElemRestriction nodes;
  CeedQFunctionContext context;
  CeedOperator op, sum;
  CeedVector x, y, data, stored;
} Problem;

static CeedBasis basis_of(Ceed owner, Kind kind, CeedInt p) {
  CeedBasis basis;
  CeedScalar values[2][2 * Q * Q * P * P], weights[Q * Q];
  srand(p);
  for (int i = 0; i < 2 * Q * Q * P * P; i++) values[0][i] = random_value(), values[1][i] = random_value(), weights[i % (Q * Q)] = random_value();
  if (kind == TENSOR) OK(CeedBasisCreateTensorH1Lagrange(owner, 2, 2, p, Q, CEED_GAUSS, &basis));
  else {
    __typeof__(CeedBasisCreateH1) *create = kind == HDIV ? CeedBasisCreateHdiv : kind == HCURL ? CeedBasisCreateHcurl : CeedBasisCreateH1;
    OK(create(owner, CEED_TOPOLOGY_QUAD, 2, p * p, Q * Q, values[0], values[1], values[0], weights, &basis));
  }
  return basis;
}

// H(div) nodes have signs, and H(curl) nodes tridiagonal matrices.
static CeedElemRestriction nodes_of(Ceed owner, Kind kind, CeedInt p) {
  const CeedInt size = p * p, row = SIDE * (p - 1) + 1, count = row * row;
  CeedInt offsets[ELEMENTS * P * P];
  bool flips[ELEMENTS * P * P];
  CeedInt8 rows[ELEMENTS * P * P][3];
  srand(p);
  for (int i = 0; i < ELEMENTS * size; i++) {
    const int e = i / size, n = i % size;
    offsets[i] = (p - 1) * (e % SIDE + row * (e / SIDE)) + n % p + row * (n / p), flips[i] = rand() % 2;
    rows[i][0] = n ? rand() % 3 - 1 : 0, rows[i][1] = rand() % 3 - 1, rows[i][2] = n + 1 < size ? rand() % 3 - 1 : 0;
  }
  CeedElemRestriction nodes;
#define SHAPE owner, ELEMENTS, size, 2, count, 2 * count, CEED_MEM_HOST, CEED_COPY_VALUES, offsets
  if (kind == HDIV) OK(CeedElemRestrictionCreateOriented(SHAPE, flips, &nodes));
  else if (kind == HCURL) OK(CeedElemRestrictionCreateCurlOriented(SHAPE, *rows, &nodes));
  else OK(CeedElemRestrictionCreate(SHAPE, &nodes));
  return nodes;
}

static CeedOperator coupled(const Problem *problem, CeedVector stored) {
  const Ceed owner = problem->owner;
  const Kind kind = problem->kind;
  const CeedEvalMode narrow = kind == HDIV ? CEED_EVAL_DIV : kind == HCURL ? CEED_EVAL_CURL : CEED_EVAL_INTERP;
  const CeedEvalMode wide = kind < HDIV ? CEED_EVAL_GRAD : CEED_EVAL_INTERP;
  CeedBasis bases[] = {basis_of(owner, kind == MIXED ? TENSOR : kind, P), NULL};
  if (kind == MIXED) bases[1] = basis_of(owner, DENSE, P);
  else OK(CeedBasisReferenceCopy(bases[0], &bases[1]));
  CeedElemRestriction data, points;
  CeedQFunction function;
  CeedOperator op;
  OK(CeedElemRestrictionCreateStrided(owner, ELEMENTS, Q * Q, 2, 2 * POINTS, (CeedInt[]){1, POINTS, Q * Q}, &data));
  OK(CeedElemRestrictionCreateStrided(owner, ELEMENTS, Q * Q, 1, POINTS, (CeedInt[]){ELEMENTS, 1, 1}, &points));
  OK(CeedQFunctionCreateInterior(owner, 1, stored ? Storing : Coupled, stored ? Storing_loc : Coupled_loc, &function));
  OK(CeedQFunctionAddInput(function, "u", 2, narrow)), OK(CeedQFunctionAddInput(function, "du", 4, wide));
  OK(CeedQFunctionAddInput(function, "data", 2, CEED_EVAL_NONE)), OK(CeedQFunctionAddInput(function, "w", 1, CEED_EVAL_WEIGHT));
  OK(CeedQFunctionAddOutput(function, "v", 2, narrow)), OK(CeedQFunctionAddOutput(function, "dv", 4, wide));
  if (stored) OK(CeedQFunctionAddOutput(function, "stored", 1, CEED_EVAL_NONE));
  OK(CeedQFunctionSetContext(function, problem->context)), OK(CeedQFunctionSetContextWritable(function, false));
  OK(CeedOperatorCreate(owner, function, CEED_QFUNCTION_NONE, CEED_QFUNCTION_NONE, &op));
  const char *active[] = {"u", "du", "v", "dv"};
  for (int i = 0; i < 4; i++) OK(CeedOperatorSetField(op, active[i], problem->nodes, bases[i % 2], CEED_VECTOR_ACTIVE));
  OK(CeedOperatorSetField(op, "data", data, CEED_BASIS_NONE, problem->data));
  OK(CeedOperatorSetField(op, "w", CEED_ELEMRESTRICTION_NONE, bases[0], CEED_VECTOR_NONE));
  if (stored) OK(CeedOperatorSetField(op, "stored", points, CEED_BASIS_NONE, stored));
  OK(CeedQFunctionDestroy(&function)), OK(CeedBasisDestroy(&bases[0])), OK(CeedBasisDestroy(&bases[1]));
  OK(CeedElemRestrictionDestroy(&data)), OK(CeedElemRestrictionDestroy(&points));
  return op;
}

static void add_part(CeedOperator sum, CeedOperator part) {
  OK(AS(in_libceed(is_1_0() ? "CeedOperatorCompositeAddSub" : "CeedCompositeOperatorAddSub"), CeedOperator, CeedOperator)(sum, part));
}

// `sum` is a composite of `op` and of an operator with no passive output.
static Problem problem_on(Ceed owner, Kind kind, int has_passive_output) {
  Problem problem = {.owner = owner, .kind = kind, .nodes = nodes_of(owner, kind, P)};
  OK(CeedQFunctionContextCreate(owner, &problem.context));
  OK(CeedQFunctionContextSetData(problem.context, CEED_MEM_HOST, CEED_COPY_VALUES, sizeof(Material), &(Material){2, 0, CEED_CONTEXT_FIELD_DOUBLE}));
  problem.x = random_vector(owner, 2 * NODES), problem.y = random_vector(owner, 2 * NODES);
  problem.data = random_vector(owner, 2 * POINTS), problem.stored = random_vector(owner, POINTS);
  problem.op = coupled(&problem, has_passive_output ? problem.stored : NULL);

  void *create = in_libceed(is_1_0() ? "CeedOperatorCreateComposite" : "CeedCompositeOperatorCreate");
  CeedOperator second = coupled(&problem, NULL);
  OK(AS(create, Ceed, CeedOperator *)(owner, &problem.sum));
  add_part(problem.sum, problem.op), add_part(problem.sum, second);
  OK(CeedOperatorDestroy(&second));
  return problem;
}

// The matrix of the sum times x, from its entries.
static CeedVector assembled_product(const Problem *problem) {
  CeedVector result = poisoned(problem->owner, 2 * NODES);
  CeedSize entries;
  CeedInt *rows, *columns;
  OK(CeedOperatorLinearAssembleSymbolic(problem->sum, &entries, &rows, &columns));
  CeedVector values = poisoned(ceed, entries);
  CeedScalar sums[2 * NODES] = {0};
  OK(CeedOperatorLinearAssemble(problem->sum, values));
  for (CeedSize i = 0; i < entries; i++) sums[rows[i]] += entry(values, i) * entry(problem->x, columns[i]);
  OK(CeedVectorSetArray(result, CEED_MEM_HOST, CEED_COPY_VALUES, sums)), OK(CeedVectorDestroy(&values));
  free(rows), free(columns);
  return result;
}

static void destroy(Problem *problem) {
  OK(CeedOperatorDestroy(&problem->op)), OK(CeedOperatorDestroy(&problem->sum));
  OK(CeedElemRestrictionDestroy(&problem->nodes)), OK(CeedQFunctionContextDestroy(&problem->context));
  OK(CeedVectorDestroy(&problem->x)), OK(CeedVectorDestroy(&problem->y));
  OK(CeedVectorDestroy(&problem->data)), OK(CeedVectorDestroy(&problem->stored));
}
