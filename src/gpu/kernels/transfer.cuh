// Restrictions on their own, with one thread for each node of each element, or for each row.

struct Strides {
  size_type entry, component, element;
};

SF_INLINE void put(real *target, real value, bool add) { *target = add ? *target + value : value; }

// What a node's own value and its neighbours' add to the node vector there, given its row of the orientation.
SF_INLINE real oriented_term(const unsigned *row, size_type node, size_type size, const real *own, size_type stride) {
  const int before = node > 0 ? orientation_factor(row[-1], 2) : 0, after = node + 1 < size ? orientation_factor(row[1], 0) : 0;
  return orientation_factor(*row, 1) * *own + (before ? before * *(own - stride) : 0) + (after ? after * own[stride] : 0);
}

template <bool GATHERS>
SF_INLINE void move(size_type index, size_type count, size_type size, size_type components, bool add, const unsigned *offsets,
                    const unsigned *orientation, real *nodes, Strides n, real *elements, Strides e) {
  if (index >= count) return;
  // The narrow division is several times faster.
  const size_type element = count >> 32 ? index / size : unsigned(index) / unsigned(size), node = index - element * size;
  const auto offset = [&](int side) { return offsets ? offsets[index + side] : element * n.element + (node + side) * n.entry; };
  const size_type own = offset(0);
  elements += element * e.element + node * e.entry;
  for (size_type c = 0; c < components; c++, nodes += n.component, elements += e.component) {
    if (!GATHERS) put(nodes + own, orientation ? oriented_term(orientation + index, node, size, elements, e.entry) : *elements, add);
    else put(elements, orientation ? oriented_value(orientation[index], [&](int side) { return nodes[offset(side)]; }) : nodes[own], add);
  }
}

SF_INLINE void sum(size_type row, size_type count, unsigned size, size_type components, bool add, const unsigned *offsets, const unsigned *orientation,
                   const unsigned *starts, const unsigned *places, real *nodes, Strides n, const real *elements, Strides e) {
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
        const real *own = elements + (is_flat ? place : place / size * e.element + place % size * e.entry);
        terms[i] = i >= end - first ? 0 : orientation ? oriented_term(orientation + place, place % size, size, own, e.entry) : *own;
      }
      total = total + terms[0] + terms[1] + terms[2] + terms[3];
    }
    put(nodes, total, add);
  }
}
