// Batches of small products. A block copies GROUP of them to shared memory, in the order in which they are stored.
// The emitter has defined M, N, K, GROUP, and the ROWS x COLUMNS of C that a thread computes.

constexpr unsigned ROW_THREADS = (M + ROWS - 1) / ROWS, COLUMN_THREADS = (N + COLUMNS - 1) / COLUMNS, CREW = ROW_THREADS * COLUMN_THREADS;
constexpr unsigned ROUNDS = (GROUP * CREW + THREADS - 1) / THREADS;

// Copies matrices that are stored as OUTER runs of INNER entries.
template <unsigned INNER, unsigned OUTER, unsigned INNER_PITCH, unsigned OUTER_PITCH>
SF_INLINE void copy_runs(scalar *shared, const Matrices &matrices, size_type inner_step, size_type outer_step, size_type first, unsigned count) {
#pragma unroll 4
  for (unsigned entry = threadIdx.x; entry < count * INNER * OUTER; entry += THREADS) {
    const unsigned inner = entry % INNER, outer = entry / INNER % OUTER, product = entry / (INNER * OUTER);
    start_entry_copy(shared + product * PRODUCT_PITCH + inner * INNER_PITCH + outer * OUTER_PITCH,
                     matrices.of(first + product) + inner * inner_step + outer * outer_step);
  }
}

template <unsigned HEIGHT, unsigned WIDTH, unsigned PITCH>
SF_INLINE void copy_matrices(scalar *shared, const Matrices &matrices, size_type first, unsigned count) {
  const Steps &steps = matrices.steps;
  if (steps.row <= steps.column) copy_runs<HEIGHT, WIDTH, 1, PITCH>(shared, matrices, steps.row, steps.column, first, count);
  else copy_runs<WIDTH, HEIGHT, PITCH, 1>(shared, matrices, steps.column, steps.row, first, count);
}

// A thread's share of one product. Rows and columns past the edge repeat the last, and are not stored.
struct Share {
  unsigned thread;

  SF_INLINE unsigned product() const { return thread / CREW; }
  SF_INLINE unsigned row(unsigned r) const { return thread % ROW_THREADS + r * ROW_THREADS; }
  SF_INLINE unsigned column(unsigned c) const { return thread % CREW / ROW_THREADS + c * COLUMN_THREADS; }
  SF_INLINE bool has(unsigned r, unsigned c) const { return row(r) < M && column(c) < N; }
};

SF_INLINE void small(size_type block, const Batch &batch) {
  scalar *left = reinterpret_cast<scalar *>(shared_memory), *right = left + K * A_PITCH;
  const size_type first = block * GROUP;
  const unsigned count = least(GROUP, batch.job.count - first);
  copy_matrices<M, K, A_PITCH>(left, batch.a, first, count);
  copy_matrices<K, N, B_PITCH>(right, batch.b, first, count);

  scalar old[ROUNDS][ROWS * COLUMNS];
#pragma unroll
  for (unsigned round = 0; round < ROUNDS; round++) {
    const Share share{round * THREADS + threadIdx.x};
    if (share.product() >= count) continue;
    const Output output = batch.output(first + share.product());
#pragma unroll
    for (unsigned e = 0; e < ROWS * COLUMNS; e++) {
      if (share.has(e % ROWS, e / ROWS)) old[round][e] = output.old(share.row(e % ROWS), share.column(e / ROWS));
    }
  }
  finish_copies();
  __syncthreads();

#pragma unroll
  for (unsigned round = 0; round < ROUNDS; round++) {
    const Share share{round * THREADS + threadIdx.x};
    if (share.product() >= count) continue;
    scalar sums[ROWS * COLUMNS] = {};
#pragma unroll 4
    for (unsigned l = 0; l < K; l++) {
      scalar a[ROWS];
#pragma unroll
      for (unsigned r = 0; r < ROWS; r++) {
        a[r] = left[share.product() * PRODUCT_PITCH + l * A_PITCH + clamp(share.row(r), 0, M - 1)].conjugated(batch.flips_a());
      }
#pragma unroll
      for (unsigned c = 0; c < COLUMNS; c++) {
        const scalar b = right[share.product() * PRODUCT_PITCH + clamp(share.column(c), 0, N - 1) * B_PITCH + l];
#pragma unroll
        for (unsigned r = 0; r < ROWS; r++) sums[c * ROWS + r].add_product(a[r], b);
      }
    }
    const Output output = batch.output(first + share.product());
#pragma unroll
    for (unsigned e = 0; e < ROWS * COLUMNS; e++) {
      if (!share.has(e % ROWS, e / ROWS)) continue;
      *output.at(share.row(e % ROWS), share.column(e / ROWS)) = output.scaled(sums[e].conjugated(batch.job.b.is_conjugated)) + old[round][e];
    }
  }
}
