// Products of any size. A block computes a square of SIDE, and copies the next DEPTH terms while it multiplies.
//
// A crew of 32 threads has TALL x WIDE tiles of 16 x 8, in the layout of NVIDIA's matrix instruction: thread 4 g + t
// holds rows g and g + 8, and columns 2 t and 2 t + 1. The emitter has defined those four sizes, and PITCH.

constexpr bool IS_NATIVE = SF_HAS_MATRIX_UNIT && sizeof(real) == 8;
constexpr unsigned PARTS = IS_COMPLEX ? 2 : 1, PANEL = DEPTH * (PITCH + 1), CREW_ROWS = SIDE / (16 * TALL), COPIES = SIDE * DEPTH / THREADS;
// Squares that run at the same time come from this many rows, so that they share operands in the cache.
constexpr unsigned BAND = 12;

// The skew lets a wave write along either index, and read four terms of eight lines, with no bank met twice.
SF_INLINE unsigned in_panel(unsigned line, unsigned term) { return term * PITCH + term / 4 + line; }

// The rows of A or the columns of B that a block takes.
struct Lines {
  const scalar *start;
  size_type line_step, term_step;
  unsigned count;

  SF_INLINE Lines(const scalar *matrix, size_type line_step, size_type term_step, size_type first, size_type end)
      : start(matrix + first * line_step), line_step(line_step), term_step(term_step), count(least(SIDE, end - first)) {}

  template <bool ALONG_TERMS>
  SF_INLINE void copy(scalar *panel, size_type first_term, unsigned terms) const {
    constexpr unsigned LINE_JUMP = ALONG_TERMS ? THREADS / DEPTH : 0, TERM_JUMP = ALONG_TERMS ? 0 : THREADS / SIDE;
    const unsigned line = ALONG_TERMS ? threadIdx.x / DEPTH : threadIdx.x % SIDE, term = ALONG_TERMS ? threadIdx.x % DEPTH : threadIdx.x / SIDE;
    const scalar *source = start + line * line_step + (first_term + term) * term_step;
    const size_type jump = LINE_JUMP * line_step + TERM_JUMP * term_step;
    const bool is_whole = count == SIDE && terms == DEPTH;
#pragma unroll
    for (unsigned i = 0; i < COPIES; i++, source += jump) {
      scalar *target = panel + in_panel(line + i * LINE_JUMP, term + i * TERM_JUMP);
      if (is_whole || (line + i * LINE_JUMP < count && term + i * TERM_JUMP < terms)) start_entry_copy(target, source);
      else *target = scalar::of(0, 0);
    }
  }

  SF_INLINE void start_copies(scalar *panel, size_type first_term, size_type end) const {
    if (term_step < line_step) copy<true>(panel, first_term, least(DEPTH, end - first_term));
    else copy<false>(panel, first_term, least(DEPTH, end - first_term));
  }
};

struct Sums {
  real values[TALL][WIDE][PARTS][4] = {};
  unsigned group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  unsigned first_row = threadIdx.x / 32 % CREW_ROWS * 16 * TALL, first_column = threadIdx.x / 32 / CREW_ROWS * 8 * WIDE;

  SF_INLINE unsigned row(unsigned tile, unsigned entry) const { return first_row + 16 * tile + 8 * (entry / 2) + group; }
  SF_INLINE unsigned column(unsigned tile, unsigned entry) const { return first_column + 8 * tile + 2 * member + entry % 2; }
  SF_INLINE scalar get(unsigned i, unsigned j, unsigned entry) const { return scalar::of(values[i][j][0][entry], values[i][j][PARTS - 1][entry]); }
  SF_INLINE void set(unsigned i, unsigned j, unsigned entry, scalar value) {
#pragma unroll
    for (unsigned part = 0; part < PARTS; part++) values[i][j][part][entry] = value.parts[part];
  }

  // The matrix instruction takes four terms at once, one from each member of a group.
  SF_INLINE void add_terms(const scalar *left, const scalar *right, unsigned first, bool flips_a) {
    const unsigned term = in_panel(0, first) + (IS_NATIVE ? member * PITCH : 0);
    scalar a[TALL][2];
#pragma unroll
    for (unsigned e = 0; e < 2 * TALL; e++) a[e / 2][e % 2] = left[term + row(e / 2, e % 2 * 2)].conjugated(flips_a);
#pragma unroll
    for (unsigned j = 0; j < WIDE; j++) {
      if constexpr (IS_NATIVE) {
        const scalar b = right[term + first_column + 8 * j + group];
#pragma unroll
        for (unsigned e = 0; e < TALL * PARTS * PARTS; e++) {
          const unsigned i = e % TALL, part = e / TALL % PARTS, of_a = e / TALL / PARTS, of_b = part ^ of_a;
          multiply_tiles(values[i][j][part], a[i][0].parts[of_a], a[i][1].parts[of_a], of_a && of_b ? -b.im() : b.parts[of_b]);
        }
      } else {
        const scalar b[2] = {right[term + column(j, 0)], right[term + column(j, 1)]};
#pragma unroll
        for (unsigned e = 0; e < 4 * TALL; e++) {
          scalar sum = get(e / 4, j, e % 4);
          sum.add_product(a[e / 4][e % 4 / 2], b[e % 2]);
          set(e / 4, j, e % 4, sum);
        }
      }
    }
  }

  SF_INLINE void add(const Lines &a, const Lines &b, size_type first, size_type end, bool flips_a) {
    scalar *panels = reinterpret_cast<scalar *>(shared_memory);
    a.start_copies(panels, first, end), b.start_copies(panels + PANEL, first, end);
    for (unsigned own = 0; first < end; own = 2 * PANEL - own) {
      finish_copies();
      __syncthreads();
      first += DEPTH;
      if (first < end) a.start_copies(panels + 2 * PANEL - own, first, end), b.start_copies(panels + 3 * PANEL - own, first, end);
#pragma unroll 4
      for (unsigned term = 0; term < DEPTH; term += IS_NATIVE ? 4 : 1) add_terms(panels + own, panels + own + PANEL, term, flips_a);
    }
  }
};

SF_INLINE void tiled(size_type block, const Batch &batch) {
  const Job &job = batch.job;
  const size_type rows = (job.m + SIDE - 1) / SIDE, columns = (job.n + SIDE - 1) / SIDE;
  const size_type squares = job.triangle == WHOLE ? rows * columns : rows * (rows + 1) / 2;
  const size_type square = block % squares, split = block / squares % job.splits, product = block / squares / job.splits;
  size_type top, side;
  if (job.triangle == WHOLE) {
    const size_type band = square / (BAND * columns), place = square - band * BAND * columns, height = least(BAND, rows - band * BAND);
    top = (band * BAND + place % height) * SIDE, side = place / height * SIDE;
  } else {
    const Pair pair(square);
    top = (job.triangle == LOWER ? pair.p : pair.q) * SIDE, side = (job.triangle == LOWER ? pair.q : pair.p) * SIDE;
  }

  Sums sums;
  const size_type first = split * job.depth, end = least(job.k, first + job.depth);
  // The mirror image is the same product with the operands swapped. Its alpha is the job's, and `turn` makes up for that.
  for (unsigned is_mirror = 0; is_mirror <= job.adds_mirror; is_mirror++) {
    if (is_mirror) {
      const scalar turn = job.turn.value().conjugated(job.b.is_conjugated);
#pragma unroll
      for (unsigned e = 0; e < 4 * TALL * WIDE * IS_COMPLEX; e++) sums.set(e / 4 % TALL, e / 4 / TALL, e % 4, turn * sums.get(e / 4 % TALL, e / 4 / TALL, e % 4));
      __syncthreads();
    }
    const scalar *a = batch.a.of(product), *b = batch.b.of(product);
    // Choosing between values, and not between references, keeps the job out of scratch memory.
    const size_type line = is_mirror ? +job.b.column : +job.a.row, term = is_mirror ? +job.b.row : +job.a.column;
    const Lines rows(is_mirror ? b : a, line, term, top, job.m);
    const Lines columns(is_mirror ? a : b, job.a.row + job.b.column - line, job.a.column + job.b.row - term, side, job.n);
    sums.add(rows, columns, first, end, batch.flips_a());
  }

  const Output output = batch.output(product);
#pragma unroll
  for (unsigned j = 0; j < WIDE; j++) {
    // The loads of a column of tiles come before its stores, which the compiler cannot move them past.
    scalar old[4 * TALL];
#pragma unroll
    for (unsigned e = 0; e < 4 * TALL; e++) {
      const size_type row = top + sums.row(e / 4, e % 4), column = side + sums.column(j, e % 4);
      if (!batch.partials && output.has(row, column)) old[e] = output.old(row, column);
    }
#pragma unroll
    for (unsigned e = 0; e < 4 * TALL; e++) {
      const size_type row = top + sums.row(e / 4, e % 4), column = side + sums.column(j, e % 4);
      const scalar sum = sums.get(e / 4, j, e % 4).conjugated(job.b.is_conjugated);
      if (!output.has(row, column)) continue;
      if (batch.partials) batch.partial(product, split, row, column) = sum;
      else output.store(row, column, output.scaled(sum) + old[e]);
    }
  }
}
