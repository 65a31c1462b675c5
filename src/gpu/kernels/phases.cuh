// A pass of a projection onto phase fields: a product whose rows are the field's columns at all outer times, whose columns
// are momenta, and whose terms are the sites of a slice. A block has HEIGHT x WIDTH sums, over one part of the terms.
// RUN neighbouring threads copy neighbouring terms of the field, as those lie together where there are lanes or few words.

constexpr unsigned HEIGHT = 16 * TALL * CREW_ROWS, WIDTH = 8 * WIDE * (THREADS / 32 / CREW_ROWS);
constexpr unsigned LEFT_PANEL = DEPTH * (LEFT_PITCH + 1), BOTH_PANELS = LEFT_PANEL + DEPTH * (RIGHT_PITCH + 1);
constexpr size_type TERMS = SITES * LANES, ALL_ROWS = TIMES * COLUMNS, BANDS = (ALL_ROWS + HEIGHT - 1) / HEIGHT;

// The phases are `count` apart, and the pass has the first `momenta` of them.
SF_INLINE void sum_phases(size_type block, const scalar *field, const scalar *phases, size_type count, unsigned momenta, size_type parts, scalar *sums) {
  const unsigned groups = (momenta + WIDTH - 1) / WIDTH, first_momentum = block % groups * WIDTH;
  const size_type top = block / groups % BANDS * HEIGHT, part = block / groups / BANDS, steps = (TERMS + DEPTH - 1) / DEPTH;
  const size_type end = least(TERMS, steps * (part + 1) / parts * DEPTH);
  scalar *panels = reinterpret_cast<scalar *>(shared_memory);

  // What lies past the last row or momentum only reaches sums that are not stored, but missing terms must be zero.
  const auto start_copies = [&](scalar *left, size_type first) {
    const unsigned terms = least(DEPTH, end - first);
#pragma unroll
    for (unsigned i = 0; i < HEIGHT * DEPTH / THREADS; i++) {
      const unsigned own = threadIdx.x + i * THREADS, line = own / RUN % HEIGHT, term = own / (RUN * HEIGHT) * RUN + own % RUN;
      const size_type row = least(top + line, ALL_ROWS - 1), k = first + term;
      scalar *target = left + in_panel<LEFT_PITCH>(line, term);
      if (TERMS % DEPTH != 0 && term >= terms) *target = scalar::of(0, 0);
      else start_entry_copy(target, field + (row / COLUMNS * SITES * COLUMNS + row % COLUMNS) * LANES + k / LANES * (COLUMNS * LANES) + k % LANES);
    }
#pragma unroll
    for (unsigned i = 0; i < ceil_div(WIDTH * DEPTH, THREADS); i++) {
      const unsigned own = threadIdx.x + i * THREADS, line = own % WIDTH, term = own / WIDTH;
      if (WIDTH * DEPTH % THREADS != 0 && term >= DEPTH) continue;
      scalar *target = left + LEFT_PANEL + in_panel<RIGHT_PITCH>(line, term);
      if (TERMS % DEPTH != 0 && term >= terms) *target = scalar::of(0, 0);
      else if (first_momentum + line < momenta) start_entry_copy(target, phases + (first + term) * count + first_momentum + line);
    }
  };

  Tiles<CREW_ROWS> tiles;
  size_type first = steps * part / parts * DEPTH;
  start_copies(panels, first);
  for (unsigned own = 0; first < end; own = BOTH_PANELS - own) {
    finish_copies();
    __syncthreads();
    first += DEPTH;
    if (first < end) start_copies(panels + BOTH_PANELS - own, first);
    tiles.add_panels<LEFT_PITCH, RIGHT_PITCH>(panels + own, panels + own + LEFT_PANEL, false);
  }

#pragma unroll
  for (unsigned e = 0; e < 4 * TALL * WIDE; e++) {
    const size_type row = top + tiles.row(e / 4 % TALL, e % 4), momentum = first_momentum + tiles.column(e / 4 / TALL, e % 4);
    if (row < ALL_ROWS && momentum < momenta) sums[((row / COLUMNS * parts + part) * momenta + momentum) * COLUMNS + row % COLUMNS] = tiles.get(e / 4 % TALL, e / 4 / TALL, e % 4);
  }
}
