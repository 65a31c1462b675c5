// Products of any size. A block computes a square of SIDE, and copies the next DEPTH terms while it multiplies.
// The emitter has defined SIDE and PITCH.

constexpr unsigned PANEL = DEPTH * (PITCH + 1), COPIES = SIDE * DEPTH / THREADS;
// Squares that run at the same time come from this many rows, so that they share operands in the cache.
constexpr unsigned BAND = 12;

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
    term = along_terms ? threadIdx.x % DEPTH : threadIdx.x / SIDE * COPIES, place = in_panel<PITCH>(line, term);
    copies = left <= 0 ? 0 : along_terms ? (left + LINE_JUMP - 1) / LINE_JUMP : COPIES;
    source = matrix + (first_line + line) * line_step + (first_term + term) * term_step;
  }

  // What lies past the last line only reaches sums that are not stored, but missing terms must be zero.
  template <bool ALONG_TERMS>
  SF_INLINE void copy(scalar *target, int terms) const {
    const auto at = [&](unsigned i) { return target + (ALONG_TERMS ? i * LINE_JUMP : in_panel<PITCH>(0, i)); };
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

struct Sums : Tiles<SIDE / (16 * TALL)> {
  SF_INLINE void add(Copier a, Copier b, size_type terms, bool flips_a) {
    scalar *panels = reinterpret_cast<scalar *>(shared_memory);
    const auto start_copies = [&](scalar *left) { a.start_next(left, least(DEPTH, terms)), b.start_next(left + PANEL, least(DEPTH, terms)); };
    start_copies(panels);
    for (unsigned own = 0; terms > 0; own = 2 * PANEL - own) {
      finish_copies();
      __syncthreads();
      terms -= least(DEPTH, terms);
      if (terms > 0) start_copies(panels + 2 * PANEL - own);
      add_panels<PITCH, PITCH>(panels + own, panels + own + PANEL, flips_a);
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
