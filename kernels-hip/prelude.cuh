// What the portable kernels need from AMD's dialect. It is the same for wave widths 32 and 64.

// Between these, a function is for the device even if it does not say so.
#define SF_BEGIN_DEVICE_CODE _Pragma("clang force_cuda_host_device begin")
#define SF_END_DEVICE_CODE _Pragma("clang force_cuda_host_device end")

// AMD's compiler chooses the registers.
#define SF_BOUNDS_WITH_REGISTERS(threads, registers) __launch_bounds__(threads)
#define SF_BOUNDS_OF_A_SMALL_BLOCK(threads) __launch_bounds__(threads)

// Products of tiles are made of shuffles and ordinary arithmetic.
#define SF_HAS_MATRIX_UNIT false

namespace sumfact {

template <class T>
__device__ void multiply_tiles(T (&sums)[4], T upper, T lower, T right);

// The value that one of this thread's group of four has.
template <class T>
__device__ __forceinline__ T from_quad(T value, unsigned member) { return __shfl(value, member, 4); }

// Has a value computed by here. The compiler would otherwise load the operands of all products first, and spill them.
template <class T>
__device__ __forceinline__ void settle(T &value) {
#ifdef __AMDGCN__
  asm volatile("" : "+v"(value));
#endif
}

// A kernel starts only once its predecessor is done.
__device__ __forceinline__ void await_predecessor() {}

// The copy goes through a register. The compiler still issues the loads of an unrolled loop together.
template <class T>
__device__ __forceinline__ void start_copy(T *shared, const T *global) { *shared = *global; }

__device__ __forceinline__ void finish_copies() {}

// NATIVE is the driver's answer for the target's memory. Without it, this is a compare-and-swap loop.
template <bool NATIVE, class T>
__device__ __forceinline__ void add_atomically(T *target, T value) {
  if constexpr (NATIVE) unsafeAtomicAdd(target, value);
  else safeAtomicAdd(target, value);
}

template <class T>
__device__ __forceinline__ T load_constant(const T *source) { return *source; }

// Loads what will not be needed again, so that it is the first to leave the caches.
template <class T>
__device__ __forceinline__ T load_once(const T *source) { return __builtin_nontemporal_load(source); }

template <class T>
__device__ __forceinline__ T reciprocal_of(T x) { return 1 / x; }

}  // namespace sumfact
