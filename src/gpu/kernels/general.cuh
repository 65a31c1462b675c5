// One contraction of any size, with one thread for each result. The emitter has defined ELEMENT_FASTEST.

struct Strided {
  real *start;
  size_type element_stride, entry_stride;

  SF_INLINE real *at(unsigned element, unsigned entry) const { return start + element * element_stride + entry * entry_stride; }
};

// Each element is an array [outer][cols][inner] that becomes [outer][rows][inner], with `entries` in all.
// The matrix is stored by columns. With no matrix, this copies. An addend is laid out as `addend` says, if it has a start.
SF_INLINE void contract_any(unsigned block, const real *matrix, unsigned rows, unsigned cols, unsigned inner, unsigned entries,
                            unsigned elements, Strided source, Strided target, Strided addend, bool add) {
  const unsigned index = block * THREADS + threadIdx.x;
  if (index >= elements * entries) return;
  const unsigned element = ELEMENT_FASTEST ? index % elements : index / entries;
  const unsigned entry = ELEMENT_FASTEST ? index / elements : index % entries;
  real sum = 0;
  if (matrix) {
    const unsigned row = entry / inner % rows, outer = entry / inner / rows;
    const real *line = source.at(element, outer * cols * inner + entry % inner);
    const size_type stride = inner * source.entry_stride;
#pragma unroll 8
    for (unsigned i = 0; i < cols; i++) sum += matrix[i * rows + row] * line[i * stride];
  } else {
    sum = *source.at(element, entry);
  }
  if (addend.start) sum += *addend.at(element, entry);
  if (add) sum += *target.at(element, entry);
  *target.at(element, entry) = sum;
}
