// Shared by every kernel. The emitter has defined `real` and THREADS.

#define SF_INLINE __device__ __forceinline__

typedef unsigned long long size_type;

SF_INLINE float float_from_bits(int bits) { return __int_as_float(bits); }

SF_INLINE constexpr unsigned ceil_div(unsigned a, unsigned b) { return (a + b - 1) / b; }

SF_INLINE constexpr unsigned clamp(unsigned value, unsigned low, unsigned high) {
  return value < low ? low : value > high ? high : value;
}
