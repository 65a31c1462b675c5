// What the portable kernels need from NVIDIA's dialect.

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
