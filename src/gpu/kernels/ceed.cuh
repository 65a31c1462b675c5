// What a pointwise function's source expects of libCEED's headers and of the C library, which a GPU compiler lacks.

typedef sumfact::real CeedScalar;
typedef int CeedInt;
typedef long CeedSize;
typedef signed char CeedInt8;
enum { CEED_SCALAR_FP32, CEED_SCALAR_FP64 };
enum { CEED_ERROR_SUCCESS, CEED_ERROR_MINOR, CEED_ERROR_DIMENSION, CEED_ERROR_INCOMPLETE, CEED_ERROR_INCOMPATIBLE, CEED_ERROR_ACCESS,
       CEED_ERROR_MAJOR = -1, CEED_ERROR_BACKEND = -2, CEED_ERROR_UNSUPPORTED = -3 };

#define CEED_RUNNING_JIT_PASS
#define CEED_QFUNCTION(name) __device__ inline int name
#define CEED_QFUNCTION_HELPER __device__ inline
#define CEED_QFUNCTION_ATTR
#define CEED_Q_VLA sumfact::LANES
#define CEED_SCALAR_TYPE (sizeof(CeedScalar) == 4 ? CEED_SCALAR_FP32 : CEED_SCALAR_FP64)
#define CEED_EPSILON (sizeof(CeedScalar) == 4 ? 6e-08 : 1e-16)
#define CeedInt_FMT "d"
#define CeedPragmaSIMD
#define CeedPragmaOptimizeOff
#define CeedPragmaOptimizeOn
#define restrict __restrict__

typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
// The compilers disagree on whether they declare these, and as what.
#define int64_t long
#define uint64_t unsigned long

#undef assert
#define assert(condition) ((void)0)
#undef NULL
#define NULL nullptr
#undef INFINITY
#define INFINITY (sumfact::float_from_bits(0x7f800000))
#undef NAN
#define NAN (sumfact::float_from_bits(0x7fc00000))
#ifndef M_PI
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_E 2.7182818284590452354
#define M_LN2 0.69314718055994530942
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

SF_BEGIN_DEVICE_CODE
