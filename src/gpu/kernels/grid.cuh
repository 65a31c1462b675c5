// The walk over a grid of points, for operators with tensor-product bases.
// The emitter has defined SPLIT, the threads that share a line along the grid's last axis, and UNROLL.

constexpr unsigned LINES = Points<1>::size / Q, STEPS = (Q + SPLIT - 1) / SPLIT;
constexpr unsigned LINE_ROUNDS = (ELEMENTS * LINES * SPLIT + THREADS - 1) / THREADS;

// Visits this thread's lines, each at the first of its points.
template <class Visit>
SF_INLINE void each_line(unsigned elements, Visit visit) {
#pragma unroll UNROLL
  for (unsigned round = 0; round < LINE_ROUNDS; round++) {
    const unsigned index = threadIdx.x + round * THREADS, element = index / (LINES * SPLIT), first = index % (LINES * SPLIT);
    if (element < elements) visit(round, Position{element, first % Q, DIM > 1 ? first / Q % Q : 0, DIM > 2 ? first / (Q * Q) : 0});
  }
}

template <class Visit>
SF_INLINE void each_point(Position first, Visit visit) {
#pragma unroll UNROLL
  for (unsigned step = 0; step < STEPS; step++) {
    Position p = first;
    unsigned &along = DIM == 1 ? p.x : DIM == 2 ? p.y : p.z;
    // With one thread to a line, the compiler then knows the coordinate.
    along = (SPLIT == 1 ? 0 : along) + step * SPLIT;
    if (Q % SPLIT == 0 || along < Q) visit(step, p);
  }
}

SF_INLINE real weight_at(const real *weights, Position p) { return weights[p.x] * (DIM > 1 ? weights[p.y] : 1) * (DIM > 2 ? weights[p.z] : 1); }

// Loads the eight nodes of a trilinear field, as the coefficients of 1, x, y, xy, z and so on.
// `slope` is the derivative of the second node's function.
template <unsigned COMPONENTS, class Source, class Target>
SF_INLINE void load_monomials(unsigned elements, Source source, Target target, real slope) {
  using Corners = Extents<2, 2, 2, COMPONENTS>;
  // The last threads have the least other work.
#pragma unroll 1
  for (unsigned index = THREADS - 1 - threadIdx.x; index < elements * COMPONENTS; index += THREADS) {
    const auto corner = [&](unsigned i) { return Position{index / COMPONENTS, i % 2, i / 2 % 2, i / 4, index % COMPONENTS}; };
    real values[8];
#pragma unroll
    for (unsigned i = 0; i < 8; i++) values[i] = source.template at<Corners>(corner(0))[i];
#pragma unroll
    for (unsigned i = 0; i < 24; i++) {
      if (const unsigned axis = 1 << i / 8; i % 8 & axis) values[i % 8] = slope * (values[i % 8] - values[i % 8 - axis]);
    }
#pragma unroll
    for (unsigned i = 0; i < 8; i++) *target.template at<Corners>(corner(i)) = values[i];
  }
}

// A trilinear field on one line. Evaluating it where it is needed takes no cubes at the points.
template <unsigned COMPONENTS>
struct Trilinear {
  // The points' distances from the first node.
  const real *places;
  // For the value and the derivatives along x and y: what they are at z = 0, and how they grow along z.
  real lines[COMPONENTS][2][3];

  template <class View>
  SF_INLINE Trilinear(View monomials, Position line, const real *places) : places(places) {
#pragma unroll
    for (unsigned i = 0; i < 2 * COMPONENTS; i++) {
      const auto of = [&](unsigned x, unsigned y) { return *monomials.template at<Extents<2, 2, 2, COMPONENTS>>({line.element, x, y, i % 2, i / 2}); };
      real(&own)[3] = lines[i / 2][i % 2];
      own[1] = of(1, 0) + places[line.y] * of(1, 1);
      own[2] = of(0, 1) + places[line.x] * of(1, 1);
      own[0] = of(0, 0) + places[line.x] * of(1, 0) + places[line.y] * own[2];
    }
  }

  // KIND is 0 for the values, and 1 to 3 for the derivatives.
  template <unsigned KIND>
  SF_INLINE void read(Position p, real *values, unsigned first) const {
#pragma unroll
    for (unsigned c = 0; c < COMPONENTS; c++) set(values, first + c, KIND == 3 ? lines[c][1][0] : lines[c][0][KIND % 3] + places[p.z] * lines[c][1][KIND % 3]);
  }
};
