// Momentum projection and ranks through the C ABI. The ranks are two processes on a socket pair, or with USE_MPI, MPI's.
#define _POSIX_C_SOURCE 200809L
#include "abi_check.h"

#define C64 SUMFACT_SCALAR_C64
static size_t rank, size = 2;

#ifdef USE_MPI
#include <mpi.h>

static sumfact_ranks *join(void) {
  int number, count;
  MPI_Comm world = MPI_COMM_WORLD, none = MPI_COMM_NULL;
  sumfact_ranks *ranks;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &number);
  MPI_Comm_rank(world, &number), MPI_Comm_size(world, &count), rank = number, size = count;
  FAILS(SUMFACT(ranks_create_mpi)(&none, &ranks), NULL_ARGUMENT, "MPI_COMM_NULL");
  OK(SUMFACT(ranks_create_mpi)(&world, &ranks));
  return ranks;
}

static int leave(void) { return MPI_Finalize(); }
#else
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

// The messages are small enough to be sent before they are awaited.
static int exchange(void *user, const sumfact_message *sends, size_t send_count, const sumfact_message *receives, size_t receive_count) {
  const int end = ((int *)user)[rank];
  if (send_count && send(end, sends->data, sends->bytes, 0) != (ssize_t)sends->bytes) return 1;
  return receive_count && recv(end, receives->data, receives->bytes, MSG_WAITALL) != (ssize_t)receives->bytes;
}

static int all_reduce(void *user, double *values, size_t count) {
  double theirs[1000];
  const sumfact_message out = {1 - rank, values, 8 * count}, in = {1 - rank, theirs, 8 * count};
  if (count > 1000 || exchange(user, &out, 1, &in, 1)) return 1;
  for (size_t i = 0; i < count; i++) values[i] += theirs[i];
  return 0;
}

static sumfact_ranks *join(void) {
  static int ends[2];
  sumfact_ranks *ranks;
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  rank = fork() == 0;
  close(ends[1 - rank]);
  FAILS(SUMFACT(ranks_create_mpi)(ends, &ranks), UNSUPPORTED, "built without MPI");
  FAILS(SUMFACT(ranks_create)(&(sumfact_communicator){2, 2, ends, all_reduce, exchange}, &ranks), INVALID_ARGUMENT, "the rank is 2");
  FAILS(SUMFACT(ranks_create)(&(sumfact_communicator){0, 2, ends, all_reduce, NULL}, &ranks), NULL_ARGUMENT, "exchange");
  OK(SUMFACT(ranks_create)(&(sumfact_communicator){rank, 2, ends, all_reduce, exchange}, &ranks));
  return ranks;
}

static int leave(void) {
  int status = 0;
  return rank == 0 && (wait(&status) < 0 || status != 0);
}
#endif

static sumfact_vector *complex_vector(size_t length, const double *parts) {
  sumfact_vector *vector;
  OK(SUMFACT(vector_create)(context, C64, length, &vector));
  OK(SUMFACT(vector_set)(vector, C64, HOST, SUMFACT_OWNERSHIP_COPY, parts));
  return vector;
}

static void check_result(sumfact_projection *plan, sumfact_vector *field, double re, double im) {
  sumfact_vector *result = complex_vector(1, (double[]){NAN, NAN});
  void *array;
  OK(SUMFACT(projection_apply)(plan, SUMFACT_TIMED, field, result));
  OK(SUMFACT(vector_get)(result, C64, HOST, SUMFACT_ACCESS_READ, &array));
  CHECK(hypot(((double *)array)[0] - re, ((double *)array)[1] - im) < 1e-14);
  OK(SUMFACT(vector_restore)(result)), OK(SUMFACT(vector_destroy)(result)), OK(SUMFACT(projection_destroy)(plan));
}

static void projections(sumfact_ranks *ranks) {
  // With two lanes, the sites come in the order 0, 2, 1, 3.
  const double values[] = {1, 0, 2, 0, 4, 0, 8, 0}, one = 1;
  const sumfact_lattice plain = {2, (size_t[]){4, 1}, 1, NULL}, in_lanes = {2, plain.extents, 1, (size_t[]){2, 1}};
  sumfact_vector *field = complex_vector(4, values);
  const sumfact_momenta wave = {1, &one, 1, NULL, NULL}, moved = {1, &one, -1, &one, NULL}, given = {1, NULL, 0, NULL, &field}, both = {1, &one, 1, NULL, &field};
  sumfact_projection *plan;
  size_t length;
  const char *description;
  FAILS(SUMFACT(projection_create)(context, C64, &plain, NULL, &both, &plan), INVALID_ARGUMENT, "vectors and phases");
  FAILS(SUMFACT(projection_create)(context, C64, NULL, NULL, &wave, &plan), NULL_ARGUMENT, "lattice");
  OK(SUMFACT(projection_create)(context, C64, &in_lanes, NULL, &wave, &plan));
  OK(SUMFACT(projection_workspace)(plan, &length)), OK(SUMFACT(projection_description)(plan, &description));
  CHECK(length == 2 && strstr(description, "1 momenta"));
  FAILS(SUMFACT(projection_apply)(plan, 1, field, field), UNKNOWN_FLAG, "flags is 0x1");
  check_result(plan, field, -1, -4);
  OK(SUMFACT(projection_create)(context, C64, &plain, NULL, &moved, &plan)), check_result(plan, field, -6, -3);
  OK(SUMFACT(projection_create)(context, C64, &plain, NULL, &given, &plan)), check_result(plan, field, 85, 0);

  const size_t first = 4 * rank / size, sites = 4 * (rank + 1) / size - first;
  const sumfact_part part = {ranks, (size_t[]){first, 0}, (size_t[]){sites, 1}};
  sumfact_vector *own = complex_vector(sites, values + 2 * first), *result = complex_vector(1, values);
  FAILS(SUMFACT(projection_create)(context, C64, &plain, &part, rank ? &wave : NULL, &plan), NULL_ARGUMENT, "momenta is null");
  OK(SUMFACT(projection_create)(context, C64, &plain, &part, &wave, &plan));
  FAILS(SUMFACT(projection_apply)(plan, 0, rank ? own : NULL, result), NULL_ARGUMENT, "field is null");
  check_result(plan, own, -3, -6);
  OK(SUMFACT(vector_destroy)(field)), OK(SUMFACT(vector_destroy)(own)), OK(SUMFACT(vector_destroy)(result));
}

// The sum of the squares of 1 to 4, which every rank gets.
static void contraction(sumfact_ranks *ranks) {
  const sumfact_tiling tiling = {4, (size_t[]){0, 1, 2, 3, 4}};
  const size_t first = 4 * rank / size, tiles = 4 * (rank + 1) / size - first;
  const sumfact_part part = {ranks, &first, &tiles};
  sumfact_tensor *a, *sum;
  sumfact_contraction *plan;
  double value;
  FAILS(SUMFACT(tensor_create_across)(context, F64, 1, rank ? &tiling : NULL, &part, 0, &a), NULL_ARGUMENT, "tilings is null");
  OK(SUMFACT(tensor_create_across)(context, F64, 1, &tiling, &part, 0, &a)), OK(SUMFACT(tensor_create)(context, F64, 0, NULL, 0, &sum));
  for (size_t tile = first; tile < first + tiles; tile++) OK(SUMFACT(tensor_fill_tile)(a, &tile, real(tile + 1.0)));
  FAILS(SUMFACT(contraction_create)(rank ? "i,i->" : NULL, a, a, sum, 1 << 20, 0, &plan), NULL_ARGUMENT, "expression is null");
  OK(SUMFACT(contraction_create)("i,i->", a, a, sum, 1 << 20, 0, &plan));
  FAILS(SUMFACT(contraction_apply)(plan, real(1), a, rank ? a : NULL, real(0), sum), NULL_ARGUMENT, "B is null");
  OK(SUMFACT(contraction_apply)(plan, real(1), a, a, real(0), sum)), OK(SUMFACT(tensor_read_tile)(sum, NULL, F64, &value, 1));
  CHECK(value == 30);
  OK(SUMFACT(contraction_destroy)(plan)), OK(SUMFACT(tensor_destroy)(a)), OK(SUMFACT(tensor_destroy)(sum));
}

int main(int argc, char **argv) {
  CHECK(argc == 3 && (library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL)));
  sumfact_ranks *ranks = join();
  OK(SUMFACT(context_create)(argv[2], &context));
  projections(ranks), contraction(ranks);
  OK(SUMFACT(ranks_destroy)(ranks)), OK(SUMFACT(context_destroy)(context));
  return leave();
}
