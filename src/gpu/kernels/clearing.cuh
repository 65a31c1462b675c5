// Zeroing listed pages of a vector. The emitter has defined PAGE.

// A block's first page is loaded when this is made, so that other work can hide the latency.
struct Clearing {
  const unsigned *pages;
  size_type count;
  unsigned first;

  SF_INLINE Clearing(const void *list, size_type count)
      : pages(static_cast<const unsigned *>(list)), count(count), first(blockIdx.x < count ? load_constant(pages + blockIdx.x) : 0) {}

  SF_INLINE void run(void *vector, size_type len) const {
#pragma unroll 1
    for (size_type index = blockIdx.x; index < count; index += gridDim.x) {
      const size_type start = size_type(index == blockIdx.x ? first : load_constant(pages + index)) * PAGE;
#pragma unroll
      for (unsigned i = threadIdx.x; i < PAGE; i += THREADS) {
        if (start + i < len) static_cast<real *>(vector)[start + i] = 0;
      }
    }
  }
};
