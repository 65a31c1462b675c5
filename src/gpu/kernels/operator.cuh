// What a fused operator adds to the contractions: restrictions, and the walk over the points.
// The emitter has defined DIM and Q, the grid of points; SPLIT, the threads that share a line along its last axis;
// UNROLL; and LANES, the function's vector length.

enum Access { READ, READ_ONCE, EXCLUSIVE, ATOMIC };

// The tile's part of a node vector. The strides are literals where they do not depend on the mesh.
template <Access ACCESS, bool INDEXED>
struct Restricted {
  static constexpr bool is_global = true;
  static constexpr unsigned alignment = 1;
  real *start;
  const unsigned *offsets;
  size_type entry_stride, component_stride, element_stride;
  bool overwrites;

  struct Entry {
    real *address;
    bool overwrites;

    SF_INLINE operator real() const { return ACCESS == READ_ONCE ? load_once(address) : *address; }
    SF_INLINE real *operator&() const { return address; }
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

  SF_INLINE Restricted(size_type first, unsigned size, void *array, const void *all_offsets, size_type entry, size_type component,
                       size_type element, bool overwrites)
      : start(static_cast<real *>(array) + first * element), offsets(static_cast<const unsigned *>(all_offsets) + first * size),
        entry_stride(entry), component_stride(component), element_stride(element), overwrites(overwrites) {}

  template <class E>
  SF_INLINE Line line(unsigned element, unsigned node, unsigned component) const {
    real *own = start + component * component_stride + (INDEXED ? 0 : element * element_stride + node * entry_stride);
    return {own, offsets + (element * (E::size / E::components) + node), entry_stride, overwrites};
  }

  template <class E>
  SF_INLINE Line at(Position p) const { return line<E>(p.element, p.x + E::x * (p.y + E::y * p.z), p.component); }

  template <class E, int AXIS>
  SF_INLINE unsigned stride() const { return AXIS == 0 ? 1 : AXIS == 1 ? E::x : E::x * E::y; }

  template <class E>
  SF_INLINE Line flat(unsigned i) const { return line<E>(i / E::size, i % E::size / E::components, i % E::components); }

  template <class E>
  SF_INLINE bool has(unsigned i, unsigned elements) const { return i < elements * E::size; }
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

// A 3D field with two nodes a side, on one line. Evaluating it where it is needed takes no cubes and no barriers.
template <unsigned COMPONENTS>
struct Corners {
  const real *interp, *grad;
  // On each of the two planes of nodes: the value, and the derivatives along x and y.
  real planes[COMPONENTS][2][3];

  template <class View>
  SF_INLINE Corners(View nodes, Position line, const real *interp, const real *grad) : interp(interp), grad(grad) {
#pragma unroll
    for (unsigned i = 0; i < 2 * COMPONENTS; i++) {
      const auto node = [&](unsigned x, unsigned y) { return *nodes.template at<Extents<2, 2, 2, COMPONENTS>>({line.element, x, y, i % 2, i / 2}); };
      const real low = mix(interp, line.x, node(0, 0), node(1, 0)), high = mix(interp, line.x, node(0, 1), node(1, 1));
      real(&plane)[3] = planes[i / 2][i % 2];
      plane[0] = mix(interp, line.y, low, high);
      plane[1] = mix(interp, line.y, mix(grad, line.x, node(0, 0), node(1, 0)), mix(grad, line.x, node(0, 1), node(1, 1)));
      plane[2] = mix(grad, line.y, low, high);
    }
  }

  SF_INLINE static real mix(const real *matrix, unsigned row, real a, real b) { return matrix[2 * row] * a + matrix[2 * row + 1] * b; }

  // KIND is 0 for the values, and 1 to 3 for the derivatives.
  template <unsigned KIND>
  SF_INLINE void read(Position p, real *values, unsigned first) const {
#pragma unroll
    for (unsigned c = 0; c < COMPONENTS; c++) set(values, first + c, mix(KIND == 3 ? grad : interp, p.z, planes[c][0][KIND % 3], planes[c][1][KIND % 3]));
  }
};

// The user's function. It is defined last, so that the user's macros reach nothing of ours.
SF_INLINE void sf_pointwise(void *context, const real *const *inputs, real *const *outputs);
