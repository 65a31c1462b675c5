// Entrywise operations and reductions. The emitter has defined PER_THREAD.

// The operations, named as `MapOp` and `ReduceOp` name them.
enum Map { Fill, Copy, Scale, Axpy, Axpby, Product, Reciprocal };
enum Reduce { Dot, SumAbs, SumSquares, MaxAbs };

typedef Number<double, IS_COMPLEX> wide;

SF_INLINE scalar reciprocal(scalar z, real threshold) {
  if (fabs(z.re()) <= threshold && fabs(z.im()) <= threshold) return z;
  if (!IS_COMPLEX) return scalar::of(1 / z.re(), 0);
  // Scaling first keeps the squared modulus in range.
  const double size = fmax(fabs(double(z.re())), fabs(double(z.im())));
  if (isinf(size)) return scalar::of(0, 0);
  const double re = z.re() / size, im = z.im() / size, square = re * re + im * im;
  return scalar::of(real(re / square / size), real(-im / square / size));
}

template <Map OP>
SF_INLINE void map(size_type block, scalar *out, const scalar *x, const scalar *y, size_type len, scalar alpha, scalar beta) {
  const size_type first = block * (THREADS * PER_THREAD) + threadIdx.x;
  // All loads come first: an input may be the output, so the compiler cannot move them past the stores.
  scalar a[PER_THREAD], b[PER_THREAD];
#pragma unroll
  for (unsigned round = 0; round < PER_THREAD; round++) {
    const size_type i = first + round * THREADS;
    if (i >= len) continue;
    if (OP == Copy || OP == Axpy || OP == Axpby || OP == Product) a[round] = x[i];
    if (OP != Fill && OP != Copy) b[round] = OP == Product ? y[i] : out[i];
  }
#pragma unroll
  for (unsigned round = 0; round < PER_THREAD; round++) {
    const size_type i = first + round * THREADS;
    if (i >= len) continue;
    if constexpr (OP == Fill) out[i] = alpha;
    if constexpr (OP == Copy) out[i] = a[round];
    if constexpr (OP == Scale) out[i] = alpha * b[round];
    if constexpr (OP == Axpy) out[i] = alpha * a[round] + b[round];
    if constexpr (OP == Axpby) out[i] = alpha * a[round] + beta * b[round];
    if constexpr (OP == Product) out[i] = a[round] * b[round];
    if constexpr (OP == Reciprocal) out[i] = reciprocal(b[round], alpha.re());
  }
}

template <Reduce OP>
SF_INLINE wide term(scalar x, scalar y, double scale) {
  const double re = x.re(), im = x.im();
  if (OP == Dot) return wide::of(re, -im) * wide::of(y.re(), y.im());
  if (OP == SumSquares) return wide::of((scale * re) * (scale * re) + (IS_COMPLEX ? (scale * im) * (scale * im) : 0), 0);
  // hypot hides a NaN behind an infinity.
  return wide::of(!IS_COMPLEX ? fabs(re) : re != re || im != im ? re + im : hypot(re, im), 0);
}

template <Reduce OP>
SF_INLINE wide join(wide a, wide b) {
  if (OP != MaxAbs) return a + b;
  return a.re() >= b.re() || a.re() != a.re() ? a : b;
}

// Leaves each block's result in `partials`, as a real and an imaginary part. The order of the sums is fixed.
template <Reduce OP>
SF_INLINE void reduce(double *partials, const scalar *x, const scalar *y, size_type len, double scale) {
  constexpr unsigned BLOCK = THREADS * PER_THREAD;
  wide total = wide::of(0, 0);
  for (size_type first = size_type(blockIdx.x) * BLOCK + threadIdx.x; first < len; first += size_type(gridDim.x) * BLOCK) {
    scalar a[PER_THREAD], b[PER_THREAD];
#pragma unroll
    for (unsigned round = 0; round < PER_THREAD; round++) {
      const size_type i = first + round * THREADS;
      a[round] = i < len ? x[i] : scalar::of(0, 0);
      b[round] = i < len && OP == Dot ? y[i] : scalar::of(0, 0);
    }
#pragma unroll
    for (unsigned round = 0; round < PER_THREAD; round++) total = join<OP>(total, term<OP>(a[round], b[round], scale));
  }
  wide *totals = reinterpret_cast<wide *>(shared_memory);
  for (unsigned half = THREADS / 2; half > 0; half /= 2) {
    if (threadIdx.x >= half && threadIdx.x < 2 * half) totals[threadIdx.x] = total;
    __syncthreads();
    if (threadIdx.x < half) total = join<OP>(total, totals[threadIdx.x + half]);
  }
  if (threadIdx.x == 0) partials[2 * blockIdx.x] = total.re(), partials[2 * blockIdx.x + 1] = total.im();
}
