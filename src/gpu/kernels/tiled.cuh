// Products of any size. A block computes a square of SIDE, and copies the next DEPTH terms while it multiplies.
//
// A crew of 32 threads has TALL x WIDE tiles of 16 x 8, in the layout of NVIDIA's matrix instruction: thread 4 g + t
// holds rows g and g + 8, and columns 2 t and 2 t + 1. The emitter has defined those four sizes, and PITCH.

constexpr bool IS_NATIVE = SF_HAS_MATRIX_UNIT && sizeof(real) == 8;
constexpr unsigned PARTS = IS_COMPLEX ? 2 : 1, PANEL = DEPTH * (PITCH + 1), CREW_ROWS = SIDE / (16 * TALL), COPIES = SIDE * DEPTH / THREADS;
// Squares that run at the same time come from this many rows, so that they share operands in the cache.
constexpr unsigned BAND = 12;
constexpr unsigned TERM_UNROLL = IS_NATIVE && IS_COMPLEX ? 1 : 4;

// The skew lets a wave write along either index, and read four terms of eight lines, with no bank met twice.
SF_INLINE unsigned in_panel(unsigned line, unsigned term) { return term * PITCH + term / 4 + line; }

// Copies a thread's share of the rows of A or the columns of B. Neighbouring threads take neighbours in memory.
struct Copier {
  static constexpr unsigned LINE_JUMP = THREADS / DEPTH;
  bool along_terms;
  unsigned term, place;
  // The copies that fall on lines which exist.
  int copies;
  const scalar *source;
  size_type jump, advance;

  SF_INLINE Copier(const scalar *matrix, size_type line_step, size_type term_step, size_type first_line, size_type lines, size_type first_term)
      : along_terms(term_step < line_step), jump(along_terms ? LINE_JUMP * line_step : term_step), advance(DEPTH * term_step) {
    const int line = along_terms ? threadIdx.x / DEPTH : threadIdx.x % SIDE, left = int(least(SIDE, lines - first_line)) - line;
    term = along_terms ? threadIdx.x % DEPTH : threadIdx.x / SIDE * COPIES, place = in_panel(line, term);
    copies = left <= 0 ? 0 : along_terms ? (left + LINE_JUMP - 1) / LINE_JUMP : COPIES;
    source = matrix + (first_line + line) * line_step + (first_term + term) * term_step;
  }

  // What lies past the last line only reaches sums that are not stored, but missing terms must be zero.
  template <bool ALONG_TERMS>
  SF_INLINE void copy(scalar *target, int terms) const {
    const auto at = [&](unsigned i) { return target + (ALONG_TERMS ? i * LINE_JUMP : in_panel(0, i)); };
    const int present = ALONG_TERMS ? (terms > 0 ? COPIES : 0) : terms, count = copies < present ? copies : present;
    const scalar *from = source;
#pragma unroll
    for (int i = 0; i < int(COPIES); i++, from += jump) {
      if (i < count) start_entry_copy(at(i), from);
    }
#pragma unroll 1
    for (int i = present < 0 ? 0 : present; i < int(COPIES); i++) *at(i) = scalar::of(0, 0);
  }

  SF_INLINE void start_next(scalar *panel, unsigned terms) {
    if (along_terms) copy<true>(panel + place, int(terms - term));
    else copy<false>(panel + place, int(terms - term));
    source += advance;
  }
};

// Where a thread's first sum goes.
struct Corner {
  scalar *start;
  size_type row_step, column_step;
  scalar alpha, beta;
  bool is_hermitian;
};

// Which entries near a thread's first one belong to the result, in small numbers.
struct Window {
  int rows, columns, diagonal, least_slant, most_slant;

  SF_INLINE static int near(size_type to, size_type from) { return to > from ? least(2 * SIDE, to - from) : -int(least(2 * SIDE, from - to)); }
  SF_INLINE Window(const Job &job, size_type row, size_type column)
      : rows(near(job.m, row)), columns(near(job.n, column)), diagonal(near(column, row)),
        least_slant(job.triangle == LOWER ? diagonal : -int(SIDE)), most_slant(job.triangle == UPPER ? diagonal : SIDE) {}
  SF_INLINE bool has(int i, int j) const { return (i < rows) & (j < columns) & (i - j >= least_slant) & (i - j <= most_slant); }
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
    for (unsigned e = 0; e < 2 * TALL; e++) {
      const scalar &entry = left[term + row(e / 2, e % 2 * 2)];
      // The instruction wants like parts in neighbouring registers, where only loading them apart puts them.
      const volatile real *parts = entry.parts;
      a[e / 2][e % 2] = (IS_NATIVE && IS_COMPLEX ? scalar::of(parts[0], parts[PARTS - 1]) : entry).conjugated(flips_a);
    }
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

  SF_INLINE void add(Copier a, Copier b, size_type terms, bool flips_a) {
    scalar *panels = reinterpret_cast<scalar *>(shared_memory);
    const auto start_copies = [&](scalar *left) { a.start_next(left, least(DEPTH, terms)), b.start_next(left + PANEL, least(DEPTH, terms)); };
    start_copies(panels);
    for (unsigned own = 0; terms > 0; own = 2 * PANEL - own) {
      finish_copies();
      __syncthreads();
      terms -= least(DEPTH, terms);
      if (terms > 0) start_copies(panels + 2 * PANEL - own);
      // Unrolled, the complex products would spill registers.
#pragma unroll TERM_UNROLL
      for (unsigned term = 0; term < DEPTH; term += IS_NATIVE ? 4 : 1) add_terms(panels + own, panels + own + PANEL, term, flips_a);
    }
  }

  SF_INLINE void store(const Corner &corner, const Window &window, bool is_conjugated) const {
#pragma unroll
    for (int j = 0; j < int(WIDE); j++) {
      const auto down = [](int e) { return 8 * (e / 2); };
      const auto across = [=](int e) { return 8 * j + e % 2; };
      const auto at = [&](int e) { return corner.start + down(e) * corner.row_step + across(e) * corner.column_step; };
      scalar results[4 * TALL];
#pragma unroll
      for (int e = 0; e < int(4 * TALL); e++) results[e] = corner.alpha * get(e / 4, j, e % 4).conjugated(is_conjugated);
      // The loads of a column of tiles come before its stores, which the compiler cannot move them past.
      if (!corner.beta.is_zero()) {
        scalar old[4 * TALL];
#pragma unroll
        for (int e = 0; e < int(4 * TALL); e++) old[e] = window.has(down(e), across(e)) ? *at(e) : scalar{};
#pragma unroll
        for (int e = 0; e < int(4 * TALL); e++) results[e] = results[e] + times(corner.beta, old[e]);
      }
#pragma unroll
      for (int e = 0; e < int(4 * TALL); e++) {
        const bool is_real = corner.is_hermitian & (down(e) - across(e) == window.diagonal);
        if (window.has(down(e), across(e))) *at(e) = scalar::of(results[e].re(), is_real ? 0 : results[e].im());
      }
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
  const Output output = batch.output(product);
  const size_type first = split * job.depth;
  // The mirror image is the same product with the operands swapped. Its alpha is the job's, and `turn` makes up for that.
  for (unsigned is_mirror = 0; is_mirror <= job.adds_mirror && !output.alpha.is_zero(); is_mirror++) {
    if (is_mirror) {
      const scalar turn = job.turn.value().conjugated(job.b.is_conjugated);
#pragma unroll
      for (unsigned e = 0; e < 4 * TALL * WIDE * IS_COMPLEX; e++) sums.set(e / 4 % TALL, e / 4 / TALL, e % 4, turn * sums.get(e / 4 % TALL, e / 4 / TALL, e % 4));
      __syncthreads();
    }
    const scalar *a = batch.a.of(product), *b = batch.b.of(product);
    // Choosing between values, and not between references, keeps the job out of scratch memory.
    const size_type line = is_mirror ? +job.b.column : +job.a.row, term = is_mirror ? +job.b.row : +job.a.column;
    const Copier rows(is_mirror ? b : a, line, term, top, job.m, first);
    const Copier columns(is_mirror ? a : b, job.a.row + job.b.column - line, job.a.column + job.b.row - term, side, job.n, first);
    sums.add(rows, columns, least(job.k - first, job.depth), batch.flips_a());
  }

  const size_type row = top + sums.row(0, 0), column = side + sums.column(0, 0);
  Corner corner{output.at(row, column), job.c.row, job.c.column, output.alpha, output.beta, job.is_hermitian != 0};
  if (batch.partials) corner = {&batch.partial(product, split, row, column), 1, job.m, scalar::of(1, 0), {}, false};
  sums.store(corner, Window(job, row, column), job.b.is_conjugated);
}
