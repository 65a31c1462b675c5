// What every fused operator has: restrictions, and the function's values at a point.
// The emitter has defined DIM and Q, the grid of points; LANES, the function's vector length; and REORDERED, whether
// a list gives the order of the elements.

enum Access { READ, READ_ONCE, EXCLUSIVE, ATOMIC };
enum Orientation { UNORIENTED, SIGNED, MIXED };

// The tile's part of a node vector. The strides are literals where they do not depend on the mesh.
template <Access ACCESS, bool INDEXED, Orientation ORIENTATION>
struct Restricted {
  static constexpr bool is_global = true;
  real *start;
  const unsigned *offsets, *rows, *order;
  size_type entry_stride, component_stride, element_stride;
  bool overwrites;

  struct Entry {
    real *start;
    const unsigned *offset, *row;
    size_type entry_stride;
    bool overwrites;

    SF_INLINE real *address(int side) const { return start + (INDEXED ? load_constant(offset + side) : side * entry_stride); }
    SF_INLINE real load(int side) const { return ACCESS == READ_ONCE ? load_once(address(side)) : *address(side); }

    SF_INLINE void store(int side, real value) const {
      if constexpr (ACCESS == ATOMIC) add_atomically<NATIVE_ATOMICS>(address(side), value);
      else if (overwrites) *address(side) = value;
      else *address(side) += value;
    }

    SF_INLINE operator real() const {
      if constexpr (ORIENTATION == UNORIENTED) return load(0);
      else if constexpr (ORIENTATION == SIGNED) return orientation_factor(load_constant(row), 1) < 0 ? -load(0) : load(0);
      else return oriented_value(load_constant(row), [&](int side) { return load(side); });
    }

    SF_INLINE void operator=(real value) const {
      if constexpr (ORIENTATION == UNORIENTED) store(0, value);
      else if constexpr (ORIENTATION == SIGNED) store(0, orientation_factor(load_constant(row), 1) < 0 ? -value : value);
      else {
#pragma unroll
        for (int side = -1; side <= 1; side++) {
          if (const int factor = orientation_factor(load_constant(row), side + 1)) store(side, factor * value);
        }
      }
    }
  };

  struct Line {
    Entry first;

    SF_INLINE Entry operator[](unsigned i) const {
      return {first.start + (INDEXED ? 0 : i * first.entry_stride), first.offset + i, first.row + i, first.entry_stride, first.overwrites};
    }
    SF_INLINE Entry operator*() const { return first; }
  };

  SF_INLINE Restricted(size_type first, const void *all_order, unsigned size, real *array, const void *all_offsets, const void *all_rows,
                       size_type entry, size_type component, size_type element, bool overwrites)
      : start(array + (REORDERED ? 0 : first * element)), offsets(static_cast<const unsigned *>(all_offsets) + (REORDERED ? 0 : first * size)),
        rows(static_cast<const unsigned *>(all_rows) + (REORDERED ? 0 : first * size)), order(static_cast<const unsigned *>(all_order) + first),
        entry_stride(entry), component_stride(component), element_stride(element), overwrites(overwrites) {}

  template <class E>
  SF_INLINE Line at(Position p) const {
    const unsigned element = REORDERED ? load_constant(order + p.element) : p.element, node = p.x + E::x * (p.y + E::y * p.z);
    real *own = start + p.component * component_stride + (INDEXED ? 0 : element * element_stride + node * entry_stride);
    // A restriction has fewer than 2³² offsets, and rows.
    const unsigned place = element * (E::size / E::components) + node;
    return {{own, offsets + place, rows + place, entry_stride, overwrites}};
  }

  template <unsigned SIZE>
  SF_INLINE Entry node(unsigned element, unsigned component, unsigned index) const {
    return *at<Extents<SIZE, 1, 1, 1>>({element, index, 0, 0, component});
  }

  template <class E, int AXIS>
  SF_INLINE unsigned stride() const { return AXIS == 0 ? 1 : AXIS == 1 ? E::x : E::x * E::y; }
};

template <unsigned COMPONENTS>
using Points = Extents<Q, (DIM > 1 ? Q : 1), (DIM > 2 ? Q : 1), COMPONENTS>;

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

// The user's function. It is defined last, so that the user's macros reach nothing of ours.
SF_INLINE void sf_pointwise(void *context, const real *const *inputs, real *const *outputs);
