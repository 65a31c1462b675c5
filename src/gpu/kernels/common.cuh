// Shared by every kernel. The emitter has defined `real` and THREADS.

#define SF_INLINE __device__ __forceinline__

typedef unsigned long long size_type;

SF_INLINE float float_from_bits(int bits) { return __int_as_float(bits); }

SF_INLINE constexpr unsigned ceil_div(unsigned a, unsigned b) { return (a + b - 1) / b; }

SF_INLINE constexpr unsigned clamp(unsigned value, unsigned low, unsigned high) {
  return value < low ? low : value > high ? high : value;
}

// One of the three bytes of an `OrientationRow`.
SF_INLINE int orientation_factor(unsigned row, unsigned side) { return static_cast<signed char>(row >> 8 * side); }

// A row of an orientation times the nodes at the sides -1, 0 and 1. A neighbour that it leaves out may not exist.
template <class Node>
SF_INLINE real oriented_value(unsigned row, Node node) {
  const int before = orientation_factor(row, 0), after = orientation_factor(row, 2);
  const real first = before ? node(-1) : 0, last = after ? node(1) : 0;
  return orientation_factor(row, 1) * node(0) + before * first + after * last;
}
