// What MFEM, Palace and PETSc rely on: ceed_hosts LIBRARY RESOURCE
#include <pthread.h>

#include "ceed_problem.h"

// As MFEM does. The arrays are in `place`, which need not be where the backend computes.
static void pointers_change_on_every_call(Problem *ours, Problem *theirs, CeedMemType place) {
  CeedVector x, y;
  OK(CeedVectorCreate(ceed, 2 * NODES, &x)), OK(CeedVectorCreate(ceed, 2 * NODES, &y));
  CeedVector owners[3][2];
  for (int call = 0; call < 3; call++) {
    CeedScalar *arrays[2], *taken;
    for (int i = 0; i < 2; i++) {
      owners[call][i] = random_vector(ceed, 2 * NODES);
      OK(CeedVectorCopy(owners[call][i], i ? theirs->y : theirs->x));
      OK(CeedVectorGetArray(owners[call][i], place, &arrays[i])), OK(CeedVectorSetArray(i ? y : x, place, CEED_USE_POINTER, arrays[i]));
    }
    OK(CeedOperatorApplyAdd(ours->op, x, y, NOW)), OK(CeedOperatorApplyAdd(theirs->op, theirs->x, theirs->y, NOW));
    for (int i = 0; i < 2; i++) {
      OK(CeedVectorTakeArray(i ? y : x, place, &taken));
      CHECK(taken == arrays[i]);
      OK(CeedVectorRestoreArray(owners[call][i], &arrays[i]));
    }
    compare(owners[call][1], theirs->y);
  }
  for (int i = 0; i < 6; i++) OK(CeedVectorDestroy(&owners[i / 2][i % 2]));
  OK(CeedVectorDestroy(&x)), OK(CeedVectorDestroy(&y));
}

static void apply_and_assemble(const Problem *problem, CeedVector results[3]) {
  OK(CeedOperatorApply(problem->op, problem->x, results[0], NOW));
  OK(CeedOperatorLinearAssembleDiagonal(problem->op, results[1], NOW)), OK(CeedOperatorLinearAssemble(problem->op, results[2]));
}

// A capture takes only what is put on its stream, and admits no copy to or from the host.
static void warm_calls_only_launch_on_the_hosts_stream(Problem *ours, Problem *theirs, int is_cuda) {
  char path[4096];
  snprintf(path, sizeof path, "%s/lib/libamdhip64.so", getenv("ROCM_PATH") ? getenv("ROCM_PATH") : "/opt/rocm");
  void *driver = dlopen(is_cuda ? "libcuda.so.1" : path, RTLD_NOW), *stream, *graph, *executable, *context;
  CHECK(driver);
#define DRIVER(cuda, hip, ...) AS(dlsym(driver, is_cuda ? cuda : hip), __VA_ARGS__)
  if (is_cuda) OK(DRIVER("cuDevicePrimaryCtxRetain", "", void **, int)(&context, 0)), OK(DRIVER("cuCtxSetCurrent", "", void *)(context));
  OK(DRIVER("cuStreamCreate", "hipStreamCreateWithFlags", void **, unsigned)(&stream, 1));
  OK(CeedSetStream(ceed, &stream));

  CeedVector results[2][3];
  for (int i = 0; i < 6; i++) results[i / 3][i % 3] = poisoned(i < 3 ? ceed : reference, i % 3 < 2 ? 2 * NODES : ELEMENTS * 4 * P * P * P * P);
  apply_and_assemble(ours, results[0]), apply_and_assemble(theirs, results[1]);
  OK(DRIVER("cuStreamBeginCapture_v2", "hipStreamBeginCapture", void *, int)(stream, 0));
  apply_and_assemble(ours, results[0]);
  OK(DRIVER("cuStreamEndCapture", "hipStreamEndCapture", void *, void **)(stream, &graph));
  OK(DRIVER("cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags", void **, void *, unsigned long long)(&executable, graph, 0));
  for (int i = 0; i < 3; i++) OK(CeedVectorSetValue(results[0][i], NAN));
  OK(DRIVER("cuGraphLaunch", "hipGraphLaunch", void *, void *)(executable, stream));
  for (int i = 0; i < 3; i++) compare(results[0][i], results[1][i]);
  for (int i = 0; i < 6; i++) OK(CeedVectorDestroy(&results[i / 3][i % 3]));
}

enum { SHARED = 40000, ADDITIONS = 300 };
static CeedScalar shared[SHARED];
static int is_passive;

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
  OK(CeedElemRestrictionCreateVector(all, &x, &y)), OK(CeedVectorSetValue(x, 1));
  OK(CeedVectorSetArray(y, CEED_MEM_HOST, CEED_USE_POINTER, shared));
  for (int i = 0; i < 2; i++) OK(CeedOperatorSetField(op, i ? "k" : "u", all, CEED_BASIS_NONE, CEED_VECTOR_ACTIVE));
  OK(CeedOperatorSetField(op, "v", all, CEED_BASIS_NONE, is_passive ? y : CEED_VECTOR_ACTIVE));
  for (int i = 0; i < ADDITIONS; i++) OK(i % 3 ? CeedOperatorApplyAdd(op, x, is_passive ? CEED_VECTOR_NONE : y, NOW) : CeedVectorAXPY(y, 1, x));
  OK(CeedOperatorDestroy(&op)), OK(CeedQFunctionDestroy(&function)), OK(CeedQFunctionContextDestroy(&size));
  OK(CeedElemRestrictionDestroy(&all)), OK(CeedVectorDestroy(&x)), OK(CeedVectorDestroy(&y));
  return NULL;
}

static void threads_add_into_one_array(const char *resource) {
  Ceed other;
  pthread_t thread;
  OK(CeedInit(resource, &other));
  for (is_passive = 0; is_passive < 2; is_passive++) {
    memset(shared, 0, sizeof shared);
    OK(pthread_create(&thread, NULL, add_ones, other));
    add_ones(ceed);
    OK(pthread_join(thread, NULL));
    for (int i = 0; i < SHARED; i++) CHECK(shared[i] == 2 * ADDITIONS);
  }
  OK(CeedDestroy(&other));
}

int main(int argc, char **argv) {
  register_and_open(argc, argv);
  Problem ours = problem_on(ceed, DENSE, 0), theirs = problem_on(reference, DENSE, 0);
  if (memory == CEED_MEM_HOST) threads_add_into_one_array(argv[2]);
  else warm_calls_only_launch_on_the_hosts_stream(&ours, &theirs, strstr(argv[2], "cuda") != NULL);
  pointers_change_on_every_call(&ours, &theirs, CEED_MEM_HOST);
  pointers_change_on_every_call(&ours, &theirs, memory);
  destroy(&ours), destroy(&theirs);
  return CeedDestroy(&ceed) || CeedDestroy(&reference);
}
