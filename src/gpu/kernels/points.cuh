// Tensor-product bases at arbitrary points, with a thread for each of an element's Q points.
// The emitter has defined AXES; PITCH, the distance between elements in a row of point values; and ROW, between rows.

struct Site {
  unsigned element = threadIdx.x / Q, point = threadIdx.x % Q, column = element * PITCH + point;
};

// The 1D functions at every point of the tile, and with GRAD their derivatives.
template <unsigned P, bool GRAD>
struct Functions {
  static constexpr unsigned p = P, rows = AXES > 1 ? P : 1, planes = AXES > 2 ? P : 1, nodes = P * rows * planes;
  static constexpr unsigned UNROLL = P <= 12 ? P : 1;
  real *start;

  SF_INLINE real &at(unsigned axis, unsigned is_slope, unsigned function, unsigned column) const {
    return start[((is_slope * AXES + axis) * P + function) * ROW + column];
  }

  // An axis that is not there has the one function 1.
  SF_INLINE real value(unsigned axis, unsigned function, unsigned column) const { return axis < AXES ? at(axis, 0, function, column) : 1; }
  SF_INLINE real slope(unsigned axis, unsigned function, unsigned column) const { return GRAD && axis < AXES ? at(axis, 1, function, column) : 0; }

  // The series are [values or derivatives][term][function].
  template <unsigned TERMS>
  SF_INLINE void tabulate(const real *series, const real *coordinates, unsigned column) const {
#pragma unroll
    for (unsigned axis = 0; axis < AXES; axis++) {
      real terms[TERMS];
#pragma unroll
      for (unsigned k = 0; k < TERMS; k++) {
        terms[k] = k == 0 ? 1 : k == 1 ? coordinates[axis * LANES] : 2 * terms[1 % TERMS] * terms[(k + TERMS - 1) % TERMS] - terms[(k + 2 * TERMS - 2) % TERMS];
      }
#pragma unroll UNROLL
      for (unsigned function = 0; function < P; function++) {
#pragma unroll
        for (unsigned is_slope = 0; is_slope <= GRAD; is_slope++) {
          real sum = 0;
#pragma unroll
          for (unsigned k = 0; k < TERMS; k++) sum += series[(is_slope * TERMS + k) * P + function] * terms[k];
          at(axis, is_slope, function, column) = sum;
        }
      }
    }
  }
};

template <unsigned NODES, unsigned COMPONENTS, class Port>
SF_INLINE void gather_nodes(unsigned elements, Port port, real *nodes) {
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < elements * COMPONENTS * NODES; i += THREADS) {
    // An odd distance between elements puts their nodes in different banks.
    nodes[i / NODES * (NODES | 1) + i % NODES] = port.template node<NODES>(i / NODES / COMPONENTS, i / NODES % COMPONENTS, i % NODES);
  }
}

// The value, and the derivatives along x, y and z, of each component at this thread's point. Unused ones cost nothing.
template <unsigned COMPONENTS>
struct AtSite {
  real kinds[4][COMPONENTS] = {};

  template <class F>
  SF_INLINE AtSite(F f, Site site, const real *nodes) {
    real x[2][F::p];
#pragma unroll
    for (unsigned i = 0; i < F::p; i++) x[0][i] = f.value(0, i, site.column), x[1][i] = f.slope(0, i, site.column);
#pragma unroll
    for (unsigned c = 0; c < COMPONENTS; c++) {
#pragma unroll 1
      for (unsigned z = 0; z < F::planes; z++) {
        real plane[3] = {};
#pragma unroll F::UNROLL
        for (unsigned y = 0; y < F::rows; y++) {
          const real *line = nodes + (site.element * COMPONENTS + c) * (F::nodes | 1) + (z * F::rows + y) * F::p;
          real plain = 0, sloped = 0;
#pragma unroll
          for (unsigned i = 0; i < F::p; i++) plain += x[0][i] * line[i], sloped += x[1][i] * line[i];
          plane[0] += f.value(1, y, site.column) * plain, plane[1] += f.value(1, y, site.column) * sloped;
          plane[2] += f.slope(1, y, site.column) * plain;
        }
#pragma unroll
        for (unsigned kind = 0; kind < 3; kind++) kinds[kind][c] += f.value(2, z, site.column) * plane[kind];
        kinds[3][c] += f.slope(2, z, site.column) * plane[0];
      }
    }
  }

  SF_INLINE void read(unsigned kind, real *values, unsigned first) const {
#pragma unroll
    for (unsigned c = 0; c < COMPONENTS; c++) set(values, first + c, kinds[kind][c]);
  }
};

// Keeps one stacked field of an output in rows of point values.
template <unsigned COMPONENTS>
SF_INLINE void keep(real *rows, unsigned field, Site site, const real *values, unsigned first) {
#pragma unroll
  for (unsigned c = 0; c < COMPONENTS; c++) rows[(field * COMPONENTS + c) * ROW + site.column] = values[(first + c) * LANES];
}

// The transpose, with a thread for each line of nodes along x. It sums over the element's points, so needs no atomics.
template <unsigned COMPONENTS, bool VALUES, bool GRAD, class F, class Port>
SF_INLINE void integrate(unsigned elements, F f, const real *rows, Port port) {
  constexpr unsigned LINES = F::rows * F::planes;
#pragma unroll 1
  for (unsigned index = threadIdx.x; index < elements * COMPONENTS * LINES; index += THREADS) {
    const unsigned line = index % LINES, c = index / LINES % COMPONENTS, element = index / LINES / COMPONENTS;
    real sums[F::p] = {};
#pragma unroll 4
    for (unsigned point = 0; point < Q; point++) {
      const unsigned column = element * PITCH + point, y = line % F::rows, z = line / F::rows;
      const auto field = [&](unsigned stacked) { return rows[(stacked * COMPONENTS + c) * ROW + column]; };
      const real both = f.value(1, y, column) * f.value(2, z, column);
      real plain = VALUES ? both * field(0) : 0;
      if constexpr (GRAD && AXES > 1) plain += f.slope(1, y, column) * f.value(2, z, column) * field(VALUES + 1);
      if constexpr (GRAD && AXES > 2) plain += f.value(1, y, column) * f.slope(2, z, column) * field(VALUES + 2);
#pragma unroll
      for (unsigned i = 0; i < F::p; i++) {
        sums[i] += f.value(0, i, column) * plain;
        if constexpr (GRAD) sums[i] += f.slope(0, i, column) * (both * field(VALUES));
      }
    }
#pragma unroll
    for (unsigned i = 0; i < F::p; i++) port.template node<F::nodes>(element, c, line * F::p + i) = sums[i];
  }
}
