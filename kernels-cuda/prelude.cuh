// What the portable kernels need from NVIDIA's dialect.

// NVRTC is told that all code is for the device.
#define SF_BEGIN_DEVICE_CODE
#define SF_END_DEVICE_CODE

// A budget of registers for each thread. The compiler keeps within it, and spends what is left on loads in flight.
#define SF_BOUNDS_WITH_REGISTERS(threads, registers) __launch_bounds__(threads, 65536 / registers >= threads ? 65536 / registers / threads : 1)
// With no bounds, the compiler takes all the registers that there are before it spills much.
#define SF_BOUNDS_OF_A_SMALL_BLOCK(threads)

#define SF_HAS_MATRIX_UNIT (__CUDA_ARCH__ >= 800)

namespace sumfact {

// Runs first in every kernel. From sm_90 a kernel is launched while its predecessor drains, and waits here.
// No pointer may be __restrict__: the compiler would take its loads for invariant and move them above the wait.
__device__ __forceinline__ void await_predecessor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Starts a copy from global to shared memory, which holds no register while it is in flight.
template <class T>
__device__ __forceinline__ void start_copy(T *shared, const T *global) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"((unsigned)__cvta_generic_to_shared(shared)),
               "l"(__cvta_generic_to_global(global)), "n"(sizeof(T))
               : "memory");
#else
  *shared = *global;
#endif
}

// Waits for this thread's copies.
__device__ __forceinline__ void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// The instruction is right for every kind of memory.
template <bool NATIVE, class T>
__device__ __forceinline__ void add_atomically(T *target, T value) { atomicAdd(target, value); }

// Loads what no kernel ever writes, so that the load may pass stores.
template <class T>
__device__ __forceinline__ T load_constant(const T *source) { return __ldg(source); }

// Loads what will not be needed again, so that it is the first to leave the caches.
// Being volatile keeps it behind `await_predecessor`.
__device__ __forceinline__ double load_once(const double *source) {
  double value;
  asm volatile("ld.global.cs.f64 %0, [%1];" : "=d"(value) : "l"(__cvta_generic_to_global(source)));
  return value;
}

__device__ __forceinline__ float load_once(const float *source) {
  float value;
  asm volatile("ld.global.cs.f32 %0, [%1];" : "=f"(value) : "l"(__cvta_generic_to_global(source)));
  return value;
}

// The value that one of this thread's group of four has. The whole wave calls it.
template <class T>
__device__ __forceinline__ T from_quad(T value, unsigned member) { return __shfl_sync(~0u, value, member, 4); }

// This compiler orders the products well by itself.
template <class T>
__device__ __forceinline__ void settle(T &) {}

// Adds the product of a 16 x 4 and a 4 x 8 tile on the tensor cores, in the layout that dense.cuh describes.
template <class T>
__device__ __forceinline__ void multiply_tiles(T (&sums)[4], T upper, T lower, T right) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(upper), "d"(lower), "d"(right));
#elif SF_HAS_MATRIX_UNIT
#pragma unroll
  for (unsigned half = 0; half < 2; half++) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sums[2 * half]), "+d"(sums[2 * half + 1])
        : "d"(half ? lower : upper), "d"(right));
  }
#endif
}

// Division branches for subnormal numbers, which keeps the compiler from overlapping the points. This flushes them.
__device__ __forceinline__ double reciprocal_of(double x) {
  double guess;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(guess) : "d"(x));
  const double error = fma(-x, guess, 1.0), better = fma(guess, fma(error, error, error), guess);
  // The guess is right for zero and for infinity, whose error is no number.
  return (__double2hiint(error) & 0x7ff00000) >= 0x3ff00000 ? guess : better;
}

__device__ __forceinline__ float reciprocal_of(float x) { return 1 / x; }

}  // namespace sumfact
