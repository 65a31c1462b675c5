// Stockham transforms of LINES lines of SIZE points, each shared by CREW threads that hold up to POINTS of them.
// The emitter has defined those four, and writes the order of the steps.

typedef scalar Points[POINTS];

// Which points a thread holds for a stage: whole butterflies, whose points lie SIZE / RADIX apart.
// Neighbouring threads have neighbouring points of a row, or the same point of neighbouring COLUMNS.
template <unsigned R, bool COLUMNS>
struct Hold {
  static constexpr unsigned RADIX = R, SPACING = SIZE / R, ROUNDS = (SPACING + CREW - 1) / CREW;

  SF_INLINE static unsigned line() { return COLUMNS ? threadIdx.x % LINES : threadIdx.x / CREW; }
  SF_INLINE static unsigned butterfly(unsigned round) { return (COLUMNS ? threadIdx.x / LINES : threadIdx.x % CREW) + round * CREW; }

  // Calls the body with the number of each of the thread's butterflies, and its points.
  template <class Body>
  SF_INLINE static void each(Points &points, Body body) {
#pragma unroll
    for (unsigned round = 0; round < ROUNDS; round++) {
      if ((round + 1) * CREW <= SPACING || butterfly(round) < SPACING) body(butterfly(round), points + round * R);
    }
  }
};

// The line that a thread works on. Past the last one, it repeats that and stores nothing.
template <class H>
SF_INLINE line_type line_of(size_type block, size_type lines) {
  const size_type line = block * LINES + H::line();
  return line < lines ? line : lines - 1;
}

// The compiler then neither loads all factors ahead, nor keeps one transform's twiddles for the next.
SF_INLINE scalar settled(scalar z) { return settle(z.parts[0]), settle(z.parts[1]), z; }

// A value times the K-th of N roots of unity. `roots` has STEP times as many, as literals.
template <unsigned N, unsigned STEP>
SF_INLINE scalar rotated(scalar z, unsigned k, const real *roots) {
  if (k == 0) return z;
  if (4 * k == N) return scalar::of(z.im(), -z.re());
  if (2 * k == N) return scalar::of(-z.re(), -z.im());
  return z * scalar::of(roots[2 * k * STEP], roots[2 * k * STEP + 1]);
}

template <unsigned N, unsigned STEP>
SF_INLINE void small_transform(scalar *x, const real *roots) {
  constexpr unsigned A = N % 4 == 0 && N > 4 ? 4 : N % 2 == 0 ? 2 : N % 3 == 0 ? 3 : N % 5 == 0 ? 5 : N, B = N / A;
  if constexpr (N == 2) {
    const scalar sum = x[0] + x[1];
    x[1] = x[0] - x[1], x[0] = sum;
  } else if constexpr (B > 1) {
    scalar columns[B][A];
#pragma unroll
    for (unsigned b = 0; b < B; b++) {
#pragma unroll
      for (unsigned a = 0; a < A; a++) columns[b][a] = x[a * B + b];
      small_transform<A, STEP * B>(columns[b], roots);
    }
#pragma unroll
    for (unsigned a = 0; a < A; a++) {
      scalar row[B];
#pragma unroll
      for (unsigned b = 0; b < B; b++) row[b] = rotated<N, STEP>(columns[b][a], a * b, roots);
      small_transform<B, STEP * A>(row, roots);
#pragma unroll
      for (unsigned b = 0; b < B; b++) x[a + A * b] = row[b];
    }
  } else if constexpr (N > 2) {
    // An odd prime: opposite points share their cosines, and opposite frequencies their sums.
    scalar sums[N / 2], differences[N / 2];
    const scalar first = x[0];
#pragma unroll
    for (unsigned j = 0; j < N / 2; j++) sums[j] = x[j + 1] + x[N - 1 - j], differences[j] = x[j + 1] - x[N - 1 - j], x[0] = x[0] + sums[j];
#pragma unroll
    for (unsigned k = 1; k <= N / 2; k++) {
      scalar even = first, odd = {};
#pragma unroll
      for (unsigned j = 0; j < N / 2; j++) {
        const real cosine = roots[2 * STEP * ((j + 1) * k % N)], sine = roots[2 * STEP * ((j + 1) * k % N) + 1];
        even = even + scalar::of(cosine * sums[j].re(), cosine * sums[j].im());
        const scalar term = scalar::of(-sine * differences[j].im(), sine * differences[j].re());
        odd = j == 0 ? term : odd + term;
      }
      x[k] = settled(even + odd), x[N - k] = settled(even - odd);
    }
  }
}

// Multiplies the q-th point by `first` times the q-th power of `step`. Given its fourth power too, no product is long.
template <unsigned RADIX, bool HAS_FIRST>
SF_INLINE void turn(scalar *x, scalar first, scalar step, scalar fourth) {
  const scalar square = step * step, powers[4] = {step, step, square, square * step};
#pragma unroll
  for (unsigned q = 0; q < RADIX; q++) {
    if (q % 4 == 0 && q > 0) first = HAS_FIRST || q > 4 ? first * fourth : fourth;
    if (HAS_FIRST || q >= 4) x[q] = x[q] * (q % 4 == 0 ? first : first * powers[q % 4]);
    else if (q > 0) x[q] = x[q] * powers[q];
  }
}

// One stage, after others whose radices multiply to SPAN. `twiddles` has SPAN roots, and then their fourth powers.
template <class H, unsigned SPAN>
SF_INLINE void butterflies(Points &points, const scalar *twiddles, const real *roots) {
  H::each(points, [&](unsigned butterfly, scalar *x) {
    const scalar *own = twiddles + butterfly % SPAN;
    if constexpr (SPAN > 1) turn<H::RADIX, false>(x, {}, settled(own[0]), settled(own[H::RADIX > 4 ? SPAN : 0]));
    small_transform<H::RADIX, 1>(x, roots);
  });
}

// Hands a stage's results to the threads of the next. Each group of SPAN x RADIX points is followed by GAP of padding.
template <class From, class To, unsigned SPAN, unsigned GAP, unsigned PITCH>
SF_INLINE void exchange(Points &points) {
  constexpr unsigned GROUP = SPAN * From::RADIX;
  scalar *lines = reinterpret_cast<scalar *>(shared_memory);
  From::each(points, [&](unsigned butterfly, scalar *x) {
    scalar *first = lines + From::line() * PITCH + butterfly / SPAN * (GROUP + GAP) + butterfly % SPAN;
#pragma unroll
    for (unsigned q = 0; q < From::RADIX; q++) first[q * SPAN] = x[q];
  });
  __syncthreads();
  To::each(points, [&](unsigned butterfly, scalar *x) {
    const scalar *first = lines + To::line() * PITCH + butterfly + butterfly / GROUP * GAP;
#pragma unroll
    for (unsigned q = 0; q < To::RADIX; q++) x[q] = first[q * (To::SPACING + To::SPACING / GROUP * GAP)];
  });
}

template <class H, class Map>
SF_INLINE void map_points(Points &points, Map map) {
  H::each(points, [&](unsigned butterfly, scalar *x) {
#pragma unroll
    for (unsigned q = 0; q < H::RADIX; q++) x[q] = map(x[q], butterfly + q * H::SPACING);
  });
}

// Between two of these, a forward transform is an inverse one.
template <class H>
SF_INLINE void swap_parts(Points &points) {
  map_points<H>(points, [](scalar z, unsigned) { return scalar::of(z.im(), z.re()); });
}

template <class H>
SF_INLINE void scale(Points &points, real factor) {
  map_points<H>(points, [=](scalar z, unsigned) { return scalar::of(factor * z.re(), factor * z.im()); });
}

// Multiplies each point by the root of unity of order N whose number is its position times the line's weight.
// A root is the product of one entry from each of LEVELS tables, which take BITS of its number each.
template <class H, unsigned N, unsigned BITS, unsigned LEVELS, bool CONJUGATES>
SF_INLINE void large_twiddle(Points &points, const scalar *tables, unsigned weight) {
  const auto root = [=](unsigned position) {
    const unsigned number = size_type(weight) * position % N;
    scalar product = tables[number & ((1 << BITS) - 1)];
#pragma unroll
    for (unsigned level = 1; level < LEVELS; level++) product = product * tables[(level << BITS) + (number >> level * BITS & ((1 << BITS) - 1))];
    return product.conjugated(CONJUGATES);
  };
  const scalar step = root(H::SPACING), fourth = H::RADIX > 4 ? root(4 * H::SPACING) : step;
  H::each(points, [&](unsigned butterfly, scalar *x) { turn<H::RADIX, true>(x, root(butterfly), step, fourth); });
}

enum Kind { COMPLEX, REAL, HALF };

// A line in memory. Its first POSITIONS points have the indices `first` + STEP x position, of which those below LENGTH
// exist, STRIDE entries apart; all else is zero. Of a HALF, the upper indices are the conjugates of the lower. Those
// whose lower twin is past the middle of a PERIOD are stored there, since no thread computes that.
template <Kind KIND, unsigned POSITIONS, size_type STEP, size_type LENGTH, bool MAY_PASS_END, size_type STRIDE, unsigned PERIOD>
struct Line {
  real *start;
  unsigned first;

  SF_INLINE bool has(unsigned position) const { return (POSITIONS == SIZE || position < POSITIONS) && (!MAY_PASS_END || index(position) < LENGTH); }
  SF_INLINE size_type index(unsigned position) const { return first + position * STEP; }
  SF_INLINE scalar &at(size_type index) const { return reinterpret_cast<scalar *>(start)[index * STRIDE]; }

  SF_INLINE scalar get(unsigned position) const {
    const size_type k = index(position);
    if (!has(position)) return {};
    if constexpr (KIND == REAL) return scalar::of(start[k * STRIDE], 0);
    if constexpr (KIND == COMPLEX) return at(k);
    const scalar value = at(2 * k > LENGTH ? LENGTH - k : k);
    return k == 0 || 2 * k == LENGTH ? scalar::of(value.re(), 0) : value.conjugated(2 * k > LENGTH);
  }

  SF_INLINE void put(unsigned position, scalar value) const {
    const size_type k = index(position);
    if (!has(position)) return;
    if constexpr (KIND == REAL) start[k * STRIDE] = value.re();
    else if (KIND == COMPLEX) at(k) = value;
    else if (2 * k <= LENGTH) at(k) = k == 0 || 2 * k == LENGTH ? scalar::of(value.re(), 0) : value;
    else if (unsigned(LENGTH - k) % PERIOD > PERIOD / 2) at(LENGTH - k) = value.conjugated(true);
  }
};

template <class H, class L>
SF_INLINE void load(Points &points, L line) {
  map_points<H>(points, [=](scalar, unsigned position) { return line.get(position); });
}

// What does not exist becomes zero, whatever it was.
template <class H, bool CONJUGATES, class L>
SF_INLINE void multiply(Points &points, L line) {
  map_points<H>(points, [=](scalar z, unsigned position) {
    return settled(line.has(position) ? z * line.get(position).conjugated(CONJUGATES) : scalar{});
  });
}

template <class H, class L>
SF_INLINE void store(Points &points, L line, bool exists) {
  settle(line.first);  // Lest the addresses of the loads be kept for this.
  if (exists) map_points<H>(points, [=](scalar z, unsigned position) { return line.put(position, z), z; });
}
