// Restrictions on their own, with one thread for each node of each element, or for each row.

struct Strides {
  size_type entry, component, element;
};

SF_INLINE void put(real *target, real value, bool add) { *target = add ? *target + value : value; }

template <bool GATHERS>
SF_INLINE void move(size_type index, size_type count, size_type size, size_type components, bool add, const unsigned *offsets, real *nodes,
                    Strides n, real *elements, Strides e) {
  if (index >= count) return;
  // The narrow division is several times faster.
  const size_type element = count >> 32 ? index / size : unsigned(index) / unsigned(size), node = index - element * size;
  nodes += offsets ? offsets[index] : element * n.element + node * n.entry;
  elements += element * e.element + node * e.entry;
  for (size_type c = 0; c < components; c++, nodes += n.component, elements += e.component) {
    put(GATHERS ? elements : nodes, GATHERS ? *nodes : *elements, add);
  }
}

SF_INLINE void sum(size_type row, size_type count, unsigned size, size_type components, bool add, const unsigned *offsets, const unsigned *starts,
                   const unsigned *places, real *nodes, Strides n, const real *elements, Strides e) {
  if (row >= count) return;
  const unsigned begin = starts[row], end = starts[row + 1];
  const bool is_flat = e.entry == 1 && e.element == size;
  nodes += offsets ? offsets[row] : row;
  for (size_type c = 0; c < components; c++, nodes += n.component, elements += e.component) {
    real total = 0;
    // Loading a few terms together hides their latency. Most nodes have no more.
    for (unsigned first = begin; first < end; first += end - first < 4 ? end - first : 4) {
      real terms[4];
#pragma unroll
      for (unsigned i = 0; i < 4; i++) {
        const unsigned place = i < end - first ? places[first + i] : 0;
        terms[i] = i < end - first ? elements[is_flat ? place : place / size * e.element + place % size * e.entry] : 0;
      }
      total = total + terms[0] + terms[1] + terms[2] + terms[3];
    }
    put(nodes, total, add);
  }
}
