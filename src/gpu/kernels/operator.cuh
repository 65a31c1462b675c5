// What a fused operator adds to the contractions: restrictions, and the walk over the points.
// The emitter has defined DIM and Q, the grid of points; SPLIT, the threads that share a line along its last axis;
// UNROLL; LANES, the function's vector length; and REORDERED, whether a list gives the order of the elements.

enum Access { READ, READ_ONCE, EXCLUSIVE, ATOMIC };

// The tile's part of a node vector. The strides are literals where they do not depend on the mesh.
template <Access ACCESS, bool INDEXED>
struct Restricted {
  static constexpr bool is_global = true;
  real *start;
  const unsigned *offsets, *order;
  size_type entry_stride, component_stride, element_stride;
  bool overwrites;

  struct Entry {
    real *address;
    bool overwrites;

    SF_INLINE operator real() const { return ACCESS == READ_ONCE ? load_once(address) : *address; }
    SF_INLINE void operator=(real value) const {
      if constexpr (ACCESS == ATOMIC) add_atomically<NATIVE_ATOMICS>(address, value);
      else if (overwrites) *address = value;
      else *address += value;
    }
  };

  struct Line {
    real *start;
    const unsigned *offsets;
    size_type entry_stride;
    bool overwrites;

    SF_INLINE Entry operator[](unsigned i) const { return {start + (INDEXED ? load_constant(offsets + i) : i * entry_stride), overwrites}; }
    SF_INLINE Entry operator*() const { return (*this)[0]; }
  };

  SF_INLINE Restricted(size_type first, const void *all_order, unsigned size, void *array, const void *all_offsets, size_type entry,
                       size_type component, size_type element, bool overwrites)
      : start(static_cast<real *>(array) + (REORDERED ? 0 : first * element)),
        offsets(static_cast<const unsigned *>(all_offsets) + (REORDERED ? 0 : first * size)),
        order(static_cast<const unsigned *>(all_order) + first), entry_stride(entry), component_stride(component), element_stride(element),
        overwrites(overwrites) {}

  template <class E>
  SF_INLINE Line at(Position p) const {
    const unsigned element = REORDERED ? load_constant(order + p.element) : p.element, node = p.x + E::x * (p.y + E::y * p.z);
    real *own = start + p.component * component_stride + (INDEXED ? 0 : element * element_stride + node * entry_stride);
    // A restriction has fewer than 2³² offsets.
    return {own, offsets + (element * (E::size / E::components) + node), entry_stride, overwrites};
  }

  template <class E, int AXIS>
  SF_INLINE unsigned stride() const { return AXIS == 0 ? 1 : AXIS == 1 ? E::x : E::x * E::y; }
};

template <unsigned COMPONENTS>
using Points = Extents<Q, (DIM > 1 ? Q : 1), (DIM > 2 ? Q : 1), COMPONENTS>;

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

// A function with a vector length sees the same point in each lane, and the first lane's results count.
SF_INLINE void set(real *values, unsigned index, real value) {
#pragma unroll
  for (unsigned lane = 0; lane < LANES; lane++) values[index * LANES + lane] = value;
}

template <unsigned COMPONENTS, class View>
SF_INLINE void read_point(View view, Position p, real *values, unsigned first) {
#pragma unroll
  for (p.component = 0; p.component < COMPONENTS; p.component++) set(values, first + p.component, *view.template at<Points<COMPONENTS>>(p));
}

template <unsigned COMPONENTS, class View>
SF_INLINE void write_point(View view, Position p, const real *values, unsigned first) {
#pragma unroll
  for (p.component = 0; p.component < COMPONENTS; p.component++) *view.template at<Points<COMPONENTS>>(p) = values[(first + p.component) * LANES];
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

// The user's function. It is defined last, so that the user's macros reach nothing of ours.
SF_INLINE void sf_pointwise(void *context, const real *const *inputs, real *const *outputs);
