// What a pointwise function's source expects of libCEED's headers and of the C library, which a GPU compiler lacks.
// The emitter has defined CEED_Q_VLA, and CEED_SCALAR_IS_FP32 or CEED_SCALAR_IS_FP64.

typedef sumfact::real CeedScalar;
typedef int CeedInt;
typedef long CeedSize;
typedef signed char CeedInt8;
enum CeedScalarType { CEED_SCALAR_FP32, CEED_SCALAR_FP64 };
enum CeedErrorType { CEED_ERROR_SUCCESS, CEED_ERROR_MINOR, CEED_ERROR_DIMENSION, CEED_ERROR_INCOMPLETE, CEED_ERROR_INCOMPATIBLE,
                     CEED_ERROR_ACCESS, CEED_ERROR_MAJOR = -1, CEED_ERROR_BACKEND = -2, CEED_ERROR_UNSUPPORTED = -3 };
enum CeedMemType { CEED_MEM_HOST, CEED_MEM_DEVICE };
enum CeedCopyMode { CEED_COPY_VALUES, CEED_USE_POINTER, CEED_OWN_POINTER };
enum CeedNormType { CEED_NORM_1, CEED_NORM_2, CEED_NORM_MAX };
enum CeedTransposeMode { CEED_NOTRANSPOSE, CEED_TRANSPOSE };
enum CeedEvalMode { CEED_EVAL_NONE, CEED_EVAL_INTERP, CEED_EVAL_GRAD, CEED_EVAL_DIV = 4, CEED_EVAL_CURL = 8, CEED_EVAL_WEIGHT = 16 };
enum CeedQuadMode { CEED_GAUSS, CEED_GAUSS_LOBATTO };
enum CeedElemTopology { CEED_TOPOLOGY_LINE = 0x10000, CEED_TOPOLOGY_TRIANGLE = 0x20001, CEED_TOPOLOGY_QUAD, CEED_TOPOLOGY_TET = 0x30003,
                        CEED_TOPOLOGY_PYRAMID, CEED_TOPOLOGY_PRISM, CEED_TOPOLOGY_HEX };
enum CeedSymmetryType { CEED_SYMMETRY_UNKNOWN, CEED_SYMMETRY_NONE, CEED_SYMMETRY_SYMMETRIC, CEED_SYMMETRY_ANTISYMMETRIC };
enum CeedContextFieldType { CEED_CONTEXT_FIELD_BOOL, CEED_CONTEXT_FIELD_BYTE, CEED_CONTEXT_FIELD_INT8, CEED_CONTEXT_FIELD_INT,
                            CEED_CONTEXT_FIELD_INT32, CEED_CONTEXT_FIELD_INT64, CEED_CONTEXT_FIELD_SIZE, CEED_CONTEXT_FIELD_SCALAR,
                            CEED_CONTEXT_FIELD_FLOAT, CEED_CONTEXT_FIELD_DOUBLE };

#define CEED_RUNNING_JIT_PASS 1
#define CEED_QFUNCTION(name) __device__ inline int name
#define CEED_QFUNCTION_HELPER __device__ inline
#define CEED_NO_MANGLE extern "C"
#define CEED_QFUNCTION_ATTR
#define CEED_QFUNCTION_HELPER_ATTR
#define CEED_SCALAR_TYPE (sizeof(CeedScalar) == 4 ? CEED_SCALAR_FP32 : CEED_SCALAR_FP64)
#define CEED_EPSILON (sizeof(CeedScalar) == 4 ? 6e-08 : 1e-16)
#define CeedInt_FMT "d"
#define CeedInt8_FMT "d"
#define CeedSize_FMT "td"
#define CeedPragmaSIMD
#define CeedPragmaOptimizeOff
#define CeedPragmaOptimizeOn
#define restrict __restrict__

// A source may define its own, which then take precedence over templates.
template <int = 0> __device__ constexpr CeedInt CeedIntMin(CeedInt a, CeedInt b) { return b < a ? b : a; }
template <int = 0> __device__ constexpr CeedInt CeedIntMax(CeedInt a, CeedInt b) { return b < a ? a : b; }
template <int = 0> __device__ constexpr CeedInt CeedIntPow(CeedInt base, CeedInt power) {
  CeedInt product = 1;
  while (power-- > 0) product *= base;
  return product;
}

typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef decltype(sizeof 0) size_t, uintptr_t, sf_uint64_t;
typedef long ptrdiff_t, intptr_t, sf_int64_t;
// The compilers disagree on whether they declare these, and as what.
#define int64_t sf_int64_t
#define uint64_t sf_uint64_t

namespace std {
using ::int8_t, ::uint8_t, ::int16_t, ::uint16_t, ::int32_t, ::uint32_t, ::int64_t, ::uint64_t, ::size_t, ::ptrdiff_t, ::intptr_t, ::uintptr_t;
using ::abs, ::fabs, ::sqrt, ::cbrt, ::hypot, ::pow, ::exp, ::exp2, ::expm1, ::log, ::log2, ::log10, ::log1p, ::erf, ::erfc, ::tgamma, ::lgamma;
using ::sin, ::cos, ::tan, ::asin, ::acos, ::atan, ::atan2, ::sinh, ::cosh, ::tanh, ::asinh, ::acosh, ::atanh;
using ::fmin, ::fmax, ::fma, ::fmod, ::floor, ::ceil, ::round, ::trunc, ::copysign, ::signbit, ::isnan, ::isinf, ::isfinite;
}

#undef assert
#define assert(condition) ((void)0)
#undef NULL
#define NULL nullptr
#undef INFINITY
#define INFINITY (sumfact::float_from_bits(0x7f800000))
#undef HUGE_VAL
#define HUGE_VAL double(INFINITY)
#undef NAN
#define NAN (sumfact::float_from_bits(0x7fc00000))
#ifndef M_PI
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
#endif
#ifndef DBL_EPSILON
#define DBL_EPSILON 2.220446049250313e-16
#define DBL_MAX 1.7976931348623157e308
#define DBL_MIN 2.2250738585072014e-308
#define FLT_EPSILON 1.1920929e-7f
#define FLT_MAX 3.40282347e38f
#define FLT_MIN 1.17549435e-38f
#endif
#ifndef INT_MAX
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#endif
#ifndef UINT_MAX
#define UINT_MAX 4294967295u
#endif
#ifndef LONG_MAX
#define LONG_MAX 9223372036854775807l
#define LONG_MIN (-LONG_MAX - 1)
#define ULONG_MAX 18446744073709551615ul
#endif
#ifndef INT32_MAX
#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define UINT32_MAX UINT_MAX
#define INT64_MAX LONG_MAX
#define INT64_MIN LONG_MIN
#define UINT64_MAX ULONG_MAX
#define SIZE_MAX ULONG_MAX
#endif

SF_BEGIN_DEVICE_CODE
