// Shared by every kernel. The emitter has defined `real` and THREADS.

#define SF_INLINE __device__ __forceinline__

typedef unsigned long long size_type;

extern __shared__ double shared_memory[];

SF_INLINE constexpr unsigned ceil_div(unsigned a, unsigned b) { return (a + b - 1) / b; }

SF_INLINE constexpr unsigned clamp(unsigned value, unsigned low, unsigned high) {
  return value < low ? low : value > high ? high : value;
}
