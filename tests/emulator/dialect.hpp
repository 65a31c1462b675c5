// The GPU dialect, for g++. It includes nothing, so that a kernel compiles quickly.

#define __device__
#define __global__
#define __shared__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __syncthreads() emulated->barrier(emulated, __LINE__)
#define shared_memory (*emulated_shared_memory)
#define threadIdx (emulated->thread)
#define blockIdx (emulated->block)
#define gridDim (emulated->grid)

// `Thread` in kernel.rs.
struct Emulated {
  struct { unsigned x; } thread, block, grid;
  void (*barrier)(Emulated *, unsigned line);
  void (*start_copy)(Emulated *, void *target, const void *source, unsigned long bytes);
  void (*finish_copies)(Emulated *);
};

#define EMULATED_EXPORT extern "C" __attribute__((visibility("default")))
EMULATED_EXPORT Emulated *emulated;
EMULATED_EXPORT double (*emulated_shared_memory)[];
Emulated *emulated;
double (*emulated_shared_memory)[];

template <class T> void unsafeAtomicAdd(T *target, T value) { *target += value; }
template <class T> void safeAtomicAdd(T *target, T value) { *target += value; }

// Shows every thread's values to the others until the next exchange. The whole block must take part.
template <class T>
const T (*emulated_exchange(T a, T b, T c))[3] {
  static T values[1024][3];
  __syncthreads();
  values[threadIdx.x][0] = a, values[threadIdx.x][1] = b, values[threadIdx.x][2] = c;
  __syncthreads();
  return values;
}

template <class T> T __shfl(T value, unsigned lane, unsigned width) { return emulated_exchange(value, value, value)[threadIdx.x / width * width + lane][0]; }

#define __builtin_nontemporal_load(source) (*(source))
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }

extern "C" double fabs(double), sqrt(double), cbrt(double), exp(double), expm1(double), log(double), log1p(double), sin(double), cos(double),
    tan(double), asin(double), acos(double), atan(double), sinh(double), cosh(double), tanh(double), pow(double, double), atan2(double, double),
    fmin(double, double), fmax(double, double), hypot(double, double), exp2(double), log2(double), log10(double), erf(double), erfc(double),
    tgamma(double), lgamma(double), asinh(double), acosh(double), atanh(double), fma(double, double, double), fmod(double, double),
    floor(double), ceil(double), round(double), trunc(double), copysign(double, double);
template <class T> T abs(T x) { return x < 0 ? -x : x; }
inline bool isinf(double x) { return __builtin_isinf(x); }
inline bool isnan(double x) { return __builtin_isnan(x); }
inline bool isfinite(double x) { return __builtin_isfinite(x); }
inline bool signbit(double x) { return __builtin_signbit(x); }

// Follows the kernel's source. It exports a launcher, and each parameter's size, negated for a pointer.
#define EMULATED_ENTRY(kernel)                                                                \
  EMULATED_EXPORT void emulated_run(void **arguments) { emulated_call(kernel, arguments); }   \
  EMULATED_EXPORT const int *emulated_parameters() { return emulated_sizes(kernel); }

template <class T> constexpr int emulated_size = sizeof(T);
template <class T> constexpr int emulated_size<T *> = -int(sizeof(T *));

template <class... T>
const int *emulated_sizes(void (*)(T...)) {
  static const int sizes[] = {emulated_size<T>..., 0};
  return sizes;
}

template <class... T>
void emulated_call(void (*kernel)(T...), void **arguments) {
  // Braces evaluate in order.
  struct Call { Call(void (*kernel)(T...), T... values) { kernel(values...); } };
  Call{kernel, *static_cast<T *>(*arguments++)...};
}
