// Tensor-product quadrature weights. The emitter has defined ELEMENT_FASTEST and PER_THREAD.

template <int DIM, unsigned Q, bool ADD>
SF_INLINE void write_weights(size_type block, const real *weights_1d, real *output, size_type elements) {
  constexpr unsigned POINTS = DIM == 1 ? Q : DIM == 2 ? Q * Q : Q * Q * Q, BLOCK = THREADS * PER_THREAD;
  // The 64-bit divisions happen once for the block, not for each value.
  const size_type first = block * BLOCK, left_in_run = elements - first % elements;
  const unsigned first_point = unsigned(ELEMENT_FASTEST ? first / elements : first % POINTS);
#pragma unroll
  for (unsigned round = 0; round < PER_THREAD; round++) {
    const unsigned i = threadIdx.x + round * THREADS;
    if (first + i >= elements * POINTS) return;
    unsigned point = first_point;
    if (!ELEMENT_FASTEST) point = (point + i) % POINTS;
    else if (i >= left_in_run) point += 1 + (elements >= BLOCK ? 0 : (i - unsigned(left_in_run)) / unsigned(elements));
    real weight = weights_1d[point % Q];
    if (DIM > 1) weight *= weights_1d[point / Q % Q];
    if (DIM > 2) weight *= weights_1d[point / (Q * Q)];
    output[first + i] = ADD ? output[first + i] + weight : weight;
  }
}
