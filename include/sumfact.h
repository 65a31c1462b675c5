// The C interface of sumfact. Generated from src/capi: do not edit.
//
// Each function's comment ends with its ownership, threads and errors, in these terms.
//
// Ownership. Unless it says otherwise, a function uses its arguments only during the call, and copies what it keeps.
//   borrows: just that. A GPU may still be working on vectors and tensors when the call returns.
//   new handle: the caller ends it with its type's destroy function. The object keeps its context, if it has one.
//   keeps: holds another object alive, so handles may be destroyed in any order.
//   ends the handle: null is accepted. The object is freed once no other handle, object or running call keeps it.
// Threads. A call leases the vectors, buffers and tensors that it uses, an operator's and a function's own included.
//   any: any thread, also at once on the same objects. A lease that conflicts is not waited for, but gives LEASED.
//   takes turns: as any, but calls on one object wait for each other to use its workspace.
//   collective: all of the ranks make the call, in the same order as their other such calls, and one at a time.
// Errors, without SUMFACT_ERROR_. A failure keeps a message for sumfact_last_error.
//   common, which any function that returns a status may give unlisted: NULL_ARGUMENT, INVALID_HANDLE, UNKNOWN_FLAG,
//     OUT_OF_MEMORY, INTERNAL, INVALID_ARGUMENT for a misaligned array, SIZE_OVERFLOW for one past the address space.
//   lease errors: LEASED, UNINITIALIZED. vector errors: those, CONTEXT_MISMATCH, SCALAR_TYPE, LENGTH, OVERLAP.
//   backend errors: COMPILATION, DEVICE and CAPTURING on a GPU, where DEVICE may come from work queued earlier;
//     SYSTEM if a thread cannot start.
//   mesh errors, when a built-in operator reads new or changed coordinates: INVERTED_ELEMENT, lease and backend errors.
//   operator errors: UNSUPPORTED, SIZE_OVERFLOW, FUNCTION, and vector, mesh and backend errors.
//   rank errors, in a collective call: RANKS_DISAGREE, COMMUNICATION, and the error of any other rank.
// A call that fails makes no handle. One that is refused for its arguments leaves its results and objects as they were.
// After FUNCTION, COMMUNICATION, OUT_OF_MEMORY, INTERNAL, a backend error, or a lease that another thread took midway,
// the values of its outputs and of a function's writable context are unspecified.

#ifndef SUMFACT_H
#define SUMFACT_H

#include <stddef.h>
#include <stdint.h>

// The version of this header's ABI. It changes only if a program built for the old one could break.
#define SUMFACT_ABI_VERSION 1

// Mode: the values at the points. Combined modes stack their point data in the order of their bits.
#define SUMFACT_INTERP 1

// Mode: the derivatives at the points, along each reference axis.
#define SUMFACT_GRAD 2

// Mode: the divergence of an H(div) basis.
#define SUMFACT_DIV 4

// Mode: the curl of an H(curl) basis.
#define SUMFACT_CURL 8

// Mode: the quadrature weights. They take no input and have no transpose.
#define SUMFACT_WEIGHT 16

// Flag: from points to nodes, summing over the stacked fields.
#define SUMFACT_TRANSPOSE 256

// Flag: add to the output rather than overwrite it.
#define SUMFACT_ADD 512

// Flag: the input and the output of a transform are one vector.
#define SUMFACT_IN_PLACE 8192

// Flag: a basis alone takes coordinates as [slot][dimension], and values as [slot][component][field].
#define SUMFACT_INTERLACED 1024

// Flag: a projection waits after each stage, and writes its time to the log at the level `info`.
#define SUMFACT_TIMED 16384

// Flag: a tensor stays on the host, and a GPU streams it through its workspace.
#define SUMFACT_ON_HOST 2048

// Flag: a contraction's inputs have t(ijcd) = t(jidc) and v(abcd) = v(badc). Only half of each is read. The plan
// keeps a packed copy of the larger, which has about half of its size and is not workspace, and renews it after a change.
#define SUMFACT_PAIR_SYMMETRY 4096

// A budget for a contraction's workspace that suits most.
#define SUMFACT_DEFAULT_WORKSPACE 1073741824

// The type of a vector's entries.
enum sumfact_scalar
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Single precision.
  SUMFACT_SCALAR_F32 = 0,
  // Double precision.
  SUMFACT_SCALAR_F64 = 1,
  // A pair of single-precision numbers, the real part first.
  SUMFACT_SCALAR_C32 = 2,
  // A pair of double-precision numbers, the real part first.
  SUMFACT_SCALAR_C64 = 3,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum sumfact_scalar sumfact_scalar;
#else
typedef int32_t sumfact_scalar;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// The kind of functions in a dense basis, which decides the derivative that it has.
enum sumfact_family
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Scalar functions, with their gradients.
  SUMFACT_FAMILY_H1 = 0,
  // Vector functions, with their divergences.
  SUMFACT_FAMILY_HDIV = 1,
  // Vector functions, with their curls, which are scalar below three dimensions.
  SUMFACT_FAMILY_HCURL = 2,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum sumfact_family sumfact_family;
#else
typedef int32_t sumfact_family;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// A family of quadrature rules on [-1, 1].
enum sumfact_quadrature
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Gauss-Legendre: Q points are exact to degree 2Q - 1.
  SUMFACT_QUADRATURE_GAUSS = 0,
  // Gauss-Lobatto: Q points, the ends among them, are exact to degree 2Q - 3. One point is the midpoint rule.
  SUMFACT_QUADRATURE_GAUSS_LOBATTO = 1,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum sumfact_quadrature sumfact_quadrature;
#else
typedef int32_t sumfact_quadrature;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// The order of values in the input and output of a basis. The last index varies fastest.
//
// Within an element, x varies fastest. Weights are laid out as points with one component.
enum sumfact_layout
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Nodes `[element][component][node]`, points `[dimension][component][element][point]`.
  SUMFACT_LAYOUT_ELEMENT_MAJOR = 0,
  // Nodes `[component][element][node]`, points `[dimension][component][element][point]`, as on libCEED's GPU backends.
  SUMFACT_LAYOUT_COMPONENT_MAJOR = 1,
  // Nodes `[component][node][element]`, points `[dimension][component][point][element]`, as on libCEED's CPU backends.
  SUMFACT_LAYOUT_ELEMENT_FASTEST = 2,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum sumfact_layout sumfact_layout;
#else
typedef int32_t sumfact_layout;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// Which entries of a matrix are neighbours in memory.
enum sumfact_order
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Those of a column, as in Fortran.
  SUMFACT_ORDER_COLUMN_MAJOR = 0,
  // Those of a row, as in C.
  SUMFACT_ORDER_ROW_MAJOR = 1,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum sumfact_order sumfact_order;
#else
typedef int32_t sumfact_order;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What is done to a matrix as it is read.
enum sumfact_transpose
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Nothing.
  SUMFACT_TRANSPOSE_NO = 0,
  // It is transposed.
  SUMFACT_TRANSPOSE_YES = 1,
  // It is transposed and conjugated.
  SUMFACT_TRANSPOSE_CONJUGATE = 2,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum sumfact_transpose sumfact_transpose;
#else
typedef int32_t sumfact_transpose;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// The triangle of a square matrix, with its diagonal.
enum sumfact_triangle
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // On and below the diagonal.
  SUMFACT_TRIANGLE_LOWER = 0,
  // On and above the diagonal.
  SUMFACT_TRIANGLE_UPPER = 1,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum sumfact_triangle sumfact_triangle;
#else
typedef int32_t sumfact_triangle;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// Where an array lives.
enum sumfact_memory
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // The CPU's memory.
  SUMFACT_MEMORY_HOST = 0,
  // The GPU's memory.
  SUMFACT_MEMORY_DEVICE = 1,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum sumfact_memory sumfact_memory;
#else
typedef int32_t sumfact_memory;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What a vector does with the caller's array.
enum sumfact_ownership
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Copy the values into the array that the vector has in that memory.
  SUMFACT_OWNERSHIP_COPY = 0,
  // Use the array until it is taken back or replaced, or the vector is gone.
  SUMFACT_OWNERSHIP_BORROW = 1,
  // Use the array and free it: with `free` on the host, and as `cudaFree` or `hipFree` would on the device.
  SUMFACT_OWNERSHIP_OWN = 2,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum sumfact_ownership sumfact_ownership;
#else
typedef int32_t sumfact_ownership;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What a lease allows.
enum sumfact_access
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Reading, alongside any other readers.
  SUMFACT_ACCESS_READ = 0,
  // Writing every entry. The old values are not brought over, and need not exist.
  SUMFACT_ACCESS_WRITE = 1,
  // Reading and writing.
  SUMFACT_ACCESS_READ_WRITE = 2,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum sumfact_access sumfact_access;
#else
typedef int32_t sumfact_access;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What a plan computes. Signs and normalisation are FFTW's: forward has the exponent -2 pi i j k / n, and neither
// direction divides by n.
enum sumfact_fft_kind
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Complex to complex.
  SUMFACT_FFT_KIND_FORWARD = 0,
  // Complex to complex, with the opposite sign.
  SUMFACT_FFT_KIND_INVERSE = 1,
  // Forward, giving the first n / 2 + 1 entries along the last axis.
  SUMFACT_FFT_KIND_REAL_TO_COMPLEX = 2,
  // Inverse, from those entries.
  SUMFACT_FFT_KIND_COMPLEX_TO_REAL = 3,
  // Forward, times a multiplier, and inverse.
  SUMFACT_FFT_KIND_CONVOLUTION = 4,
  // Real to complex, times a multiplier, and complex to real.
  SUMFACT_FFT_KIND_REAL_CONVOLUTION = 5,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum sumfact_fft_kind sumfact_fft_kind;
#else
typedef int32_t sumfact_fft_kind;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// How an operator takes a field to the points.
enum sumfact_field_mode
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // The restriction gives the values at the points, with no basis.
  SUMFACT_FIELD_MODE_NONE = 0,
  // The basis gives the values, as `[component]`, or as `[dimension][component]` if they are vectors.
  SUMFACT_FIELD_MODE_INTERP = 1,
  // The basis gives the reference derivatives, as `[dimension][component]`.
  SUMFACT_FIELD_MODE_GRAD = 2,
  // The basis gives its quadrature weights. Only an input can have this mode.
  SUMFACT_FIELD_MODE_WEIGHT = 3,
  // An H(div) basis gives the reference divergence, as `[component]`.
  SUMFACT_FIELD_MODE_DIV = 4,
  // An H(curl) basis gives the reference curl, as `[dimension][component]` in 3D and `[component]` below.
  SUMFACT_FIELD_MODE_CURL = 5,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum sumfact_field_mode sumfact_field_mode;
#else
typedef int32_t sumfact_field_mode;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// A built-in weak form, with the coefficients a and b. All but elasticity act on each component alike.
enum sumfact_model
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // The integral of a u v.
  SUMFACT_MODEL_MASS = 0,
  // The integral of a grad u . grad v.
  SUMFACT_MODEL_DIFFUSION = 1,
  // The integral of a grad u . grad v + b u v.
  SUMFACT_MODEL_HELMHOLTZ = 2,
  // Linear elasticity, with lambda = a and mu = b.
  SUMFACT_MODEL_ELASTICITY = 3,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum sumfact_model sumfact_model;
#else
typedef int32_t sumfact_model;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// A vector norm. Complex entries count by their modulus.
enum sumfact_norm
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // The sum of absolute values.
  SUMFACT_NORM_ONE = 0,
  // The Euclidean norm, free of overflow and underflow.
  SUMFACT_NORM_TWO = 1,
  // The largest absolute value.
  SUMFACT_NORM_MAX = 2,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum sumfact_norm sumfact_norm;
#else
typedef int32_t sumfact_norm;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// The cause of a failure. These values are the status codes of the C ABI and never change.
enum sumfact_error
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // A required handle or pointer is null.
  SUMFACT_ERROR_NULL_ARGUMENT = 1,
  // A handle is of another kind, was destroyed, or never came from this library.
  SUMFACT_ERROR_INVALID_HANDLE = 2,
  // An argument is outside its range, or contradicts another.
  SUMFACT_ERROR_INVALID_ARGUMENT = 3,
  // An integer is no value of its enum, or has flag bits that mean nothing.
  SUMFACT_ERROR_UNKNOWN_FLAG = 4,
  // A vector or array has the wrong length.
  SUMFACT_ERROR_LENGTH = 5,
  // The scalar types of the arguments differ.
  SUMFACT_ERROR_SCALAR_TYPE = 6,
  // An input and an output share entries.
  SUMFACT_ERROR_OVERLAP = 7,
  // A vector is read before it was written.
  SUMFACT_ERROR_UNINITIALIZED = 8,
  // A lease on the vector excludes this access.
  SUMFACT_ERROR_LEASED = 9,
  // A restore has no matching get.
  SUMFACT_ERROR_NOT_LEASED = 10,
  // A vector is destroyed while it is leased.
  SUMFACT_ERROR_DESTROY_LEASED = 11,
  // A size does not fit the address space, or is past a stated limit.
  SUMFACT_ERROR_SIZE_OVERFLOW = 12,
  // Host or device memory is exhausted.
  SUMFACT_ERROR_OUT_OF_MEMORY = 13,
  // A backend's driver, compiler or device is missing.
  SUMFACT_ERROR_UNAVAILABLE = 14,
  // The backend has no such facility.
  SUMFACT_ERROR_UNSUPPORTED = 15,
  // The objects belong to different contexts.
  SUMFACT_ERROR_CONTEXT_MISMATCH = 16,
  // The vector holds no array from the caller in that memory.
  SUMFACT_ERROR_NOTHING_TO_TAKE = 17,
  // The call needs the host's part, which a graph capture cannot record.
  SUMFACT_ERROR_CAPTURING = 18,
  // A kernel did not compile.
  SUMFACT_ERROR_COMPILATION = 19,
  // The GPU driver reported a failure.
  SUMFACT_ERROR_DEVICE = 20,
  // A file or thread operation failed.
  SUMFACT_ERROR_SYSTEM = 21,
  // A defect in this library.
  SUMFACT_ERROR_INTERNAL = 22,
  // A pointwise function returned a failure.
  SUMFACT_ERROR_FUNCTION = 23,
  // The Jacobian of a mesh's element is not positive.
  SUMFACT_ERROR_INVERTED_ELEMENT = 24,
  // A matrix's leading dimension is too small for its size, or a vector's increment is zero.
  SUMFACT_ERROR_LEADING_DIMENSION = 25,
  // The ranks gave different arguments where they must give the same, or their parts do not make a whole.
  SUMFACT_ERROR_RANKS_DISAGREE = 26,
  // MPI or the host's callback reported a failure.
  SUMFACT_ERROR_COMMUNICATION = 27,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum sumfact_error sumfact_error;
#else
typedef int32_t sumfact_error;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// A basis. Each way of applying it is prepared when it is first used.
typedef struct sumfact_basis sumfact_basis;

// Bytes that move between host and device as a vector's entries do: the context of a pointwise function.
typedef struct sumfact_buffer sumfact_buffer;

// A backend on one device. Its vectors and bases keep it alive, so handles may be destroyed in any order.
typedef struct sumfact_context sumfact_context;

// A planned contraction, with its workspace.
typedef struct sumfact_contraction sumfact_contraction;

// A batch of transforms, ready to run on any vectors that hold it. It never changes.
typedef struct sumfact_fft sumfact_fft;

// A pointwise function.
typedef struct sumfact_function sumfact_function;

// Products of one shape, with the matrices at listed offsets or addresses.
typedef struct sumfact_gemm_batch sumfact_gemm_batch;

// A matrix-free operator, or a sum of them. It keeps all that it was made from alive.
typedef struct sumfact_operator sumfact_operator;

// How many points each element has. An array of point values has a slot for each, an element after another.
typedef struct sumfact_points sumfact_points;

// A planned momentum projection, with its workspace.
typedef struct sumfact_projection sumfact_projection;

// The processes that share a lattice or a tensor. All make the calls that involve it in the same order, one at a time.
// If the other arguments of such a call are bad on one rank, or differ where they should not, it fails on all.
typedef struct sumfact_ranks sumfact_ranks;

// Maps a node vector to the values of each element.
typedef struct sumfact_restriction sumfact_restriction;

// An array of up to 8 indices, each cut into tiles of any sizes. A tile is given by its number along each index.
typedef struct sumfact_tensor sumfact_tensor;

// An array of one scalar type, whose values move between host and device only when needed.
typedef struct sumfact_vector sumfact_vector;

// SUMFACT_SUCCESS, or a sumfact_error.
typedef int32_t sumfact_status;

// The sizes of a tensor-product basis.
typedef struct {
  // 1, 2 or 3.
  size_t dim;
  // The components of the field.
  size_t components;
  // The nodes along one axis.
  size_t p;
  // The quadrature points along one axis.
  size_t q;
} sumfact_shape;

// The sizes of a dense basis.
typedef struct {
  // 1, 2 or 3.
  size_t dim;
  // The components of the field.
  size_t components;
  // The nodes of an element.
  size_t nodes;
  // The quadrature points of an element.
  size_t points;
} sumfact_dense_shape;

// The product of an m x k matrix op(A) and a k x n matrix op(B).
typedef struct {
  // The order of all three matrices.
  sumfact_order order;
  // What makes op(A) of A.
  sumfact_transpose transpose_a;
  // What makes op(B) of B.
  sumfact_transpose transpose_b;
  // The rows of C.
  size_t m;
  // The columns of C.
  size_t n;
  // The terms of each sum.
  size_t k;
} sumfact_gemm_shape;

// A coefficient or result, for any scalar type. For a real vector, the imaginary part is zero.
typedef struct {
  // The real part.
  double re;
  // The imaginary part.
  double im;
} sumfact_number;

// Where a matrix lies in a vector. All three numbers count entries. The matrices of a call may share a vector, as
// long as no entry of the output is one of an input.
typedef struct {
  // What holds it.
  sumfact_vector *vector;
  // Its first entry.
  size_t offset;
  // From a column to the next, or from a row in row-major order. For x and y of GEMV, from an entry to the next.
  size_t leading;
  // From a matrix of a strided batch to the next.
  size_t stride;
} sumfact_matrix;

// The product of op(A) and a vector, where A itself is m x n.
typedef struct {
  // The order of A.
  sumfact_order order;
  // What makes op(A) of A.
  sumfact_transpose transpose;
  // The rows of A.
  size_t m;
  // The columns of A.
  size_t n;
} sumfact_gemv_shape;

// An update of one triangle of an n x n matrix by op(A) and op(B), which are n x k.
typedef struct {
  // The order of all three matrices.
  sumfact_order order;
  // The part of C that is read and written.
  sumfact_triangle triangle;
  // What makes op(A) of A and op(B) of B. With complex entries, only a Hermitian update conjugates, and must.
  sumfact_transpose transpose;
  // The side of C.
  size_t n;
  // The terms of each sum.
  size_t k;
} sumfact_update_shape;

// Where the entries of the input or the output are. The numbers count that side's own entries, real or complex.
typedef struct {
  // One for each axis.
  size_t strides[3];
  // From a transform of the batch to the next.
  size_t distance;
} sumfact_fft_layout;

// An input or output of a function.
typedef struct {
  // The name by which an operator sets it.
  const char *name;
  // Its values at one point.
  size_t size;
  // How it gets to the points, or from them.
  sumfact_field_mode mode;
} sumfact_field;

// A pointwise function as the CPU calls it, in libCEED's form. There is an array [value][point] for each input and
// output. It returns zero for success. Cast one whose arrays are of float or double.
typedef int (*sumfact_function_pointer)(void *context, int32_t points, const void *const *inputs, void *const *outputs);

// Describes a function. Members that are not needed may be zero.
typedef struct {
  // The inputs, in the function's order.
  const sumfact_field *inputs;
  // Their number.
  size_t input_count;
  // The outputs, in the function's order.
  const sumfact_field *outputs;
  // Their number.
  size_t output_count;
  // The number of points in a call is a multiple of this. Zero counts as one.
  size_t vector_length;
  // What the CPU calls.
  sumfact_function_pointer pointer;
  // The C or C++ file that a GPU compiles.
  const char *source_path;
  // The function's name in it.
  const char *source_name;
  // Where includes are looked for, after the including file's own folder.
  const char *const *include_folders;
  // Their number.
  size_t include_folder_count;
  // Macros, each as NAME or NAME=VALUE.
  const char *const *defines;
  // Their number.
  size_t define_count;
} sumfact_function_info;

// What one of a function's fields is in an operator.
typedef struct {
  // The field's name.
  const char *name;
  // Null for the weights.
  const sumfact_restriction *restriction;
  // Null for the mode none.
  const sumfact_basis *basis;
  // A passive field's own vector. Null for the weights, and for a field of the vector that the operator is applied to.
  sumfact_vector *vector;
} sumfact_operand;

// A material property.
typedef struct {
  // Its value everywhere, unless there is a vector.
  double constant;
  // Null, or its value at each point, as [element][point], read at every application.
  sumfact_vector *per_point;
} sumfact_coefficient;

// A finite-element space.
typedef struct {
  // From the node vector to each element's nodes.
  const sumfact_restriction *restriction;
  // From those to the points.
  const sumfact_basis *basis;
} sumfact_space;

// The sites of a field, and the order in which it stores them.
typedef struct {
  // 2 to 5. The first is the fastest, and the last is time.
  size_t dimensions;
  // Those of the whole lattice.
  const size_t *extents;
  // The complex values at each site.
  size_t words;
  // Null for the order `[site][word]`, or the lanes of each dimension in Grid's order `[outer site][word][lane]`.
  const size_t *lanes;
} sumfact_lattice;

// A rank's part of a lattice, or of a tensor's tiles.
typedef struct {
  // The ranks that have the other parts.
  sumfact_ranks *ranks;
  // Its first coordinate or tile along each dimension.
  const size_t *origin;
  // How many it has along each, which may be none.
  const size_t *extents;
} sumfact_part;

// Either momentum vectors p, with the phases `exp(sign 2 pi i sum of p[d] (x[d] - source[d]) / extents[d])`, or phase fields.
typedef struct {
  // The momenta.
  size_t count;
  // One after another, with a component for each spatial dimension. Null if there are phases.
  const double *vectors;
  // 1 or -1, for vectors.
  int sign;
  // For vectors: a coordinate for each spatial dimension, or null for the origin.
  const double *source;
  // Null, or for each momentum a field of one word in the lattice's order, which is copied and not conjugated. It has
  // the sites of one time slice, or all sites, of which the first slice is used.
  sumfact_vector *const *phases;
} sumfact_momenta;

// Bytes in host memory, for or from another rank.
typedef struct {
  // The other rank.
  size_t rank;
  // The first byte.
  void *data;
  // At least 1.
  size_t bytes;
} sumfact_message;

// How ranks reach each other. The functions are called on the thread that called sumfact, and return 0 if they worked.
typedef struct {
  // This process's number, from 0.
  size_t rank;
  // The processes.
  size_t size;
  // The first argument of each function.
  void *user;
  // Replaces each value by its sum over the ranks.
  int (*all_reduce)(void *user, double *values, size_t count);
  // Sends and receives the messages all at once, and returns when they are done. There is at most one each way for a rank.
  int (*exchange)(void *user,
                  const sumfact_message *sends,
                  size_t send_count,
                  const sumfact_message *receives,
                  size_t receive_count);
} sumfact_communicator;

// The sizes of a restriction.
typedef struct {
  // The elements.
  size_t elements;
  // The nodes, or points, of each.
  size_t size;
  // The components at each node.
  size_t components;
  // The length of the node vector.
  size_t len;
} sumfact_restriction_shape;

// How one index is cut into tiles.
typedef struct {
  // The number of tiles.
  size_t tiles;
  // Each tile's start and then the extent, such as {0, 2, 10, 18} for 3 tiles.
  const size_t *boundaries;
} sumfact_tiling;

// The status of a call that worked.
#define SUMFACT_SUCCESS 0





#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's ABI version, to compare with SUMFACT_ABI_VERSION.
// Ownership: none. Threads: any. Errors: none.
uint32_t sumfact_abi_version(void);

// The library's release, such as "0.1.0".
// Ownership: the text is static. Threads: any. Errors: none.
const char *sumfact_version(void);

// The message of this thread's latest failure. Never null.
// Ownership: the text is the library's, until this thread's next failure or its exit. Threads: any. Errors: none.
const char *sumfact_last_error(void);

// Adds sumfact's resources to the libCEED in this process. Call it before CeedInit; a second call does nothing.
// Ownership: none. Threads: any, while no other thread is in CeedInit or CeedRegister.
// Errors: UNAVAILABLE without libCEED, INVALID_ARGUMENT if libCEED refuses.
sumfact_status sumfact_ceed_register(void);

// Writes the diagonal of an operator that is linear in its active input, or with SUMFACT_ADD adds it.
// Ownership: borrows. Threads: any. Errors: operator errors.
sumfact_status sumfact_operator_diagonal(const sumfact_operator *op, uint32_t flags, sumfact_vector *output);

// As sumfact_operator_diagonal, with the block that couples each node's components, as [node][row][column].
// Ownership: borrows. Threads: any. Errors: INVALID_ARGUMENT, operator errors.
sumfact_status sumfact_operator_block_diagonal(const sumfact_operator *op, uint32_t flags, sumfact_vector *output);

// The entries of the matrix in coordinate form: those of every element's own matrix, to be summed.
// Ownership: borrows. Threads: any. Errors: UNSUPPORTED, SIZE_OVERFLOW, mesh errors.
sumfact_status sumfact_operator_entries(const sumfact_operator *op, size_t *entries);

// Writes the row and the column of each entry into two arrays on the host, which have room for exactly `entries`.
// Ownership: borrows. Threads: any. Errors: LENGTH, OVERLAP, UNSUPPORTED, SIZE_OVERFLOW, mesh errors.
sumfact_status sumfact_operator_sparsity(const sumfact_operator *op, size_t entries, size_t *rows, size_t *columns);

// Overwrites the vector with the value of each entry. The operator is linear in its active input, and need not be square.
// Ownership: borrows. Threads: takes turns. Errors: operator errors.
sumfact_status sumfact_operator_assemble(const sumfact_operator *op,
                                         sumfact_vector *values);

// The values at a point of the active inputs together, and of the active outputs. The operator is no composite.
// Ownership: borrows. Threads: any. Errors: INVALID_ARGUMENT, mesh errors.
sumfact_status sumfact_operator_linearisation_shape(const sumfact_operator *op, size_t *inputs, size_t *outputs);

// Overwrites the vector with the matrix of a linear function at each point, as [input value][output value]. The
// restriction is that of a field with no basis, with a component for each entry of the matrix.
// Ownership: borrows, but the operator may keep the restriction for later calls. Threads: any.
// Errors: INVALID_ARGUMENT, operator errors.
sumfact_status sumfact_operator_linearise(const sumfact_operator *op,
                                          const sumfact_restriction *restriction,
                                          sumfact_vector *output);

// Creates a basis from copies of its 1D arrays, whose entries are of the type `scalar`: F32 or F64.
// `interp` and `grad` have q rows of p entries; `points` and `weights` have q entries.
// Ownership: new handle. Threads: any. Errors: INVALID_ARGUMENT, SCALAR_TYPE, SIZE_OVERFLOW.
sumfact_status sumfact_basis_create(sumfact_context *context,
                                    sumfact_scalar scalar,
                                    sumfact_shape shape,
                                    const void *interp,
                                    const void *grad,
                                    const void *points,
                                    const void *weights,
                                    sumfact_basis **basis);

// Creates a basis from copies of any element's matrices. `interp` and `derivative` are [field][point][node], and
// `points` is [dimension][point]. H1 has one field of values and `dim` of derivatives. The others have `dim` of
// values, and one of derivatives, or three for a curl in 3D.
// Ownership: new handle. Threads: any. Errors: INVALID_ARGUMENT, SCALAR_TYPE, SIZE_OVERFLOW.
sumfact_status sumfact_basis_create_dense(sumfact_context *context,
                                          sumfact_scalar scalar,
                                          sumfact_family family,
                                          sumfact_dense_shape shape,
                                          const void *interp,
                                          const void *derivative,
                                          const void *points,
                                          const void *weights,
                                          sumfact_basis **basis);

// Creates the Lagrange basis on p Gauss-Lobatto nodes, evaluated at the q points of a rule on [-1, 1].
// Ownership: new handle. Threads: any. Errors: INVALID_ARGUMENT, SCALAR_TYPE, SIZE_OVERFLOW.
sumfact_status sumfact_basis_create_lagrange(sumfact_context *context,
                                             sumfact_scalar scalar,
                                             sumfact_shape shape,
                                             sumfact_quadrature quadrature,
                                             sumfact_basis **basis);

// Releases the basis. A captured graph that uses it must not run afterwards.
// Ownership: ends the handle. Threads: any. Errors: common.
sumfact_status sumfact_basis_destroy(sumfact_basis *basis);

// The sizes. A dense basis has one axis, with all of its nodes and points.
// Ownership: borrows. Threads: any. Errors: common.
sumfact_status sumfact_basis_shape(const sumfact_basis *basis, sumfact_shape *shape);

// Copies out the arrays, laid out as for creating the basis, as F32 or F64. A null array is left out.
// Ownership: borrows. Threads: any. Errors: SCALAR_TYPE.
sumfact_status sumfact_basis_arrays(const sumfact_basis *basis,
                                    sumfact_scalar scalar,
                                    void *interp,
                                    void *grad,
                                    void *points,
                                    void *weights);

// The entries that sumfact_basis_apply reads from its input and writes to its output.
// Ownership: borrows. Threads: any. Errors: INVALID_ARGUMENT, UNSUPPORTED, SIZE_OVERFLOW.
sumfact_status sumfact_basis_lengths(const sumfact_basis *basis,
                                     uint32_t flags,
                                     size_t elements,
                                     size_t *input_length,
                                     size_t *output_length);

// Applies the basis to a batch of elements. `flags` holds at least one mode. `input` is null for the weights alone.
// Either vector may be longer than needed: an overwriting transposed application zeroes the output's tail, and
// every other keeps it.
// Ownership: borrows. Threads: any; a dense basis takes turns.
// Errors: INVALID_ARGUMENT, UNSUPPORTED, SIZE_OVERFLOW, vector errors, backend errors.
sumfact_status sumfact_basis_apply(const sumfact_basis *basis,
                                   uint32_t flags,
                                   sumfact_layout layout,
                                   size_t elements,
                                   const sumfact_vector *input,
                                   sumfact_vector *output);

// Evaluates a tensor-product basis at each element's own points, or sums from them into the nodes. The reference
// coordinates are [dimension][slot], and the point values [field][component][slot]. The layout orders the nodes alone.
// Ownership: borrows. Threads: takes turns.
// Errors: INVALID_ARGUMENT, UNSUPPORTED, SIZE_OVERFLOW, vector errors, backend errors.
sumfact_status sumfact_basis_apply_at_points(const sumfact_basis *basis,
                                             uint32_t flags,
                                             sumfact_layout layout,
                                             const sumfact_points *points,
                                             const sumfact_vector *coordinates,
                                             const sumfact_vector *input,
                                             sumfact_vector *output);

// C = alpha op(A) op(B) + beta C. As in every routine, a zero beta never reads C, and a zero alpha never A or B.
// Ownership: borrows. Threads: any. Errors: LEADING_DIMENSION, SIZE_OVERFLOW, vector errors, backend errors.
sumfact_status sumfact_gemm(sumfact_context *context,
                            sumfact_gemm_shape shape,
                            sumfact_number alpha,
                            sumfact_matrix a,
                            sumfact_matrix b,
                            sumfact_number beta,
                            sumfact_matrix c);

// sumfact_gemm for `count` products, whose matrices are each a stride after the last.
// Ownership: borrows. Threads: any. Errors: LEADING_DIMENSION, SIZE_OVERFLOW, vector errors, backend errors.
sumfact_status sumfact_gemm_strided(sumfact_context *context,
                                    sumfact_gemm_shape shape,
                                    size_t count,
                                    sumfact_number alpha,
                                    sumfact_matrix a,
                                    sumfact_matrix b,
                                    sumfact_number beta,
                                    sumfact_matrix c);

// y = alpha op(A) x + beta y. As in the reference BLAS, y is left alone if A has no entries.
// Ownership: borrows. Threads: any. Errors: LEADING_DIMENSION, SIZE_OVERFLOW, vector errors, backend errors.
sumfact_status sumfact_gemv(sumfact_context *context,
                            sumfact_gemv_shape shape,
                            sumfact_number alpha,
                            sumfact_matrix a,
                            sumfact_matrix x,
                            sumfact_number beta,
                            sumfact_matrix y);

// C = alpha op(A) op(B)^H + conj(alpha) op(B) op(A)^H + beta C, with a real diagonal.
// Ownership: borrows. Threads: any.
// Errors: INVALID_ARGUMENT, LEADING_DIMENSION, SIZE_OVERFLOW, vector errors, backend errors.
sumfact_status sumfact_her2k(sumfact_context *context,
                             sumfact_update_shape shape,
                             sumfact_number alpha,
                             sumfact_matrix a,
                             sumfact_matrix b,
                             double beta,
                             sumfact_matrix c);

// C = alpha op(A) op(A)^H + beta C, with a real diagonal.
// Ownership: borrows. Threads: any.
// Errors: INVALID_ARGUMENT, LEADING_DIMENSION, SIZE_OVERFLOW, vector errors, backend errors.
sumfact_status sumfact_herk(sumfact_context *context,
                            sumfact_update_shape shape,
                            double alpha,
                            sumfact_matrix a,
                            double beta,
                            sumfact_matrix c);

// C = alpha op(A) op(B)^T + alpha op(B) op(A)^T + beta C
// Ownership: borrows. Threads: any.
// Errors: INVALID_ARGUMENT, LEADING_DIMENSION, SIZE_OVERFLOW, vector errors, backend errors.
sumfact_status sumfact_syr2k(sumfact_context *context,
                             sumfact_update_shape shape,
                             sumfact_number alpha,
                             sumfact_matrix a,
                             sumfact_matrix b,
                             sumfact_number beta,
                             sumfact_matrix c);

// C = alpha op(A) op(A)^T + beta C
// Ownership: borrows. Threads: any.
// Errors: INVALID_ARGUMENT, LEADING_DIMENSION, SIZE_OVERFLOW, vector errors, backend errors.
sumfact_status sumfact_syrk(sumfact_context *context,
                            sumfact_update_shape shape,
                            sumfact_number alpha,
                            sumfact_matrix a,
                            sumfact_number beta,
                            sumfact_matrix c);

// Prepares `count` products whose matrices start at those entries of three vectors.
// Ownership: new handle. Threads: any. Errors: LEADING_DIMENSION, SIZE_OVERFLOW, OVERLAP, DEVICE, CAPTURING.
sumfact_status sumfact_gemm_batch_create(sumfact_context *context,
                                         sumfact_scalar scalar,
                                         sumfact_gemm_shape shape,
                                         size_t count,
                                         const size_t *a_offsets,
                                         size_t lda,
                                         const size_t *b_offsets,
                                         size_t ldb,
                                         const size_t *c_offsets,
                                         size_t ldc,
                                         sumfact_gemm_batch **batch);

// Prepares `count` products whose matrices start at those addresses, in the memory that the backend computes in.
// The lists themselves are on the host.
// Ownership: new handle; the matrices stay the caller's, and must outlive the work that the batch queues.
// Threads: any. Errors: INVALID_ARGUMENT, LEADING_DIMENSION, SIZE_OVERFLOW, OVERLAP, DEVICE, CAPTURING.
sumfact_status sumfact_gemm_batch_create_pointers(sumfact_context *context,
                                                  sumfact_scalar scalar,
                                                  sumfact_gemm_shape shape,
                                                  size_t count,
                                                  void *const *a,
                                                  size_t lda,
                                                  void *const *b,
                                                  size_t ldb,
                                                  void *const *c,
                                                  size_t ldc,
                                                  sumfact_gemm_batch **batch);

// C = alpha op(A) op(B) + beta C for each product. For a batch of pointers, the three vectors are null.
// Ownership: borrows. Threads: any; no lease guards a batch of pointers, so nothing else may write its matrices or
// read its C meanwhile. Errors: INVALID_ARGUMENT, vector errors, backend errors.
sumfact_status sumfact_gemm_batch_apply(const sumfact_gemm_batch *batch,
                                        sumfact_number alpha,
                                        sumfact_vector *a,
                                        sumfact_vector *b,
                                        sumfact_number beta,
                                        sumfact_vector *c);

// As sumfact_gemm_batch_apply, with an alpha and a beta for each product.
// Ownership: borrows. Threads: any; no lease guards a batch of pointers, so nothing else may write its matrices or
// read its C meanwhile. Errors: INVALID_ARGUMENT, vector errors, backend errors.
sumfact_status sumfact_gemm_batch_apply_each(const sumfact_gemm_batch *batch,
                                             sumfact_vector *alphas,
                                             sumfact_vector *a,
                                             sumfact_vector *b,
                                             sumfact_vector *betas,
                                             sumfact_vector *c);

// Releases the batch.
// Ownership: ends the handle. Threads: any. Errors: common.
sumfact_status sumfact_gemm_batch_destroy(sumfact_gemm_batch *batch);

// Creates a buffer with no contents yet.
// Ownership: new handle. Threads: any. Errors: common.
sumfact_status sumfact_buffer_create(sumfact_context *context, size_t bytes, sumfact_buffer **buffer);

// As sumfact_vector_destroy.
// Ownership: ends the handle; the arrays that the buffer owns are freed with it.
// Threads: any, while no other thread starts a lease. Errors: DESTROY_LEASED.
sumfact_status sumfact_buffer_destroy(sumfact_buffer *buffer);

// As sumfact_vector_set.
// Ownership: as `ownership` says; a borrowed array must outlive the buffer, which a function may keep alive.
// Threads: any. Errors: INVALID_ARGUMENT, UNSUPPORTED, OVERLAP, LEASED, DEVICE, CAPTURING.
sumfact_status sumfact_buffer_set(sumfact_buffer *buffer,
                                  sumfact_memory memory,
                                  sumfact_ownership ownership,
                                  const void *data);

// As sumfact_vector_take.
// Ownership: the array is the caller's again, to free. Threads: any.
// Errors: NOTHING_TO_TAKE, lease errors, DEVICE, CAPTURING.
sumfact_status sumfact_buffer_take(sumfact_buffer *buffer, sumfact_memory memory, void **data);

// As sumfact_vector_get.
// Ownership: the caller may use the array until the lease ends, and does not free it. Threads: any.
// Errors: UNSUPPORTED, lease errors, DEVICE, CAPTURING.
sumfact_status sumfact_buffer_get(sumfact_buffer *buffer, sumfact_memory memory, sumfact_access access, void **data);

// As sumfact_vector_restore.
// Ownership: the lease's array may no longer be used. Threads: any, not only the one that took the lease.
// Errors: NOT_LEASED; DEVICE or CAPTURING, after which the lease has ended too.
sumfact_status sumfact_buffer_restore(sumfact_buffer *buffer);

// Opens "auto", "cpu", "cuda" or "hip", with options after a colon, as in "cuda:device=1".
// Ownership: new handle. Threads: any; the thread's current GPU is the default.
// Errors: INVALID_ARGUMENT, UNAVAILABLE, DEVICE.
sumfact_status sumfact_context_create(const char *resource, sumfact_context **context);

// Releases the context.
// Ownership: ends the handle. Threads: any. Errors: common.
sumfact_status sumfact_context_destroy(sumfact_context *context);

// The backend's short name, such as "cuda".
// Ownership: the text is the library's, and lives as long as the handle. Threads: any. Errors: common.
sumfact_status sumfact_context_backend(const sumfact_context *context, const char **name);

// The device, and why "auto" passed over any backend.
// Ownership: the text is the library's, and lives as long as the handle. Threads: any. Errors: common.
sumfact_status sumfact_context_description(const sumfact_context *context, const char **description);

// The memory that the backend computes in.
// Ownership: borrows. Threads: any. Errors: common.
sumfact_status sumfact_context_memory(const sumfact_context *context, sumfact_memory *memory);

// Queues later calls on a cudaStream_t or hipStream_t, behind the calls made so far. Null is the legacy default
// stream.
// Ownership: the stream stays the caller's, and must live until it is replaced, or the context and all of its objects
// are gone. Threads: any, while no other call uses the context. Errors: UNSUPPORTED on the CPU, DEVICE.
sumfact_status sumfact_context_set_stream(sumfact_context *context, void *stream);

// Waits for all calls made so far.
// Ownership: borrows. Threads: any. Errors: DEVICE, CAPTURING.
sumfact_status sumfact_context_synchronize(sumfact_context *context);

// Plans `batch` transforms of 1 to 3 axes in the precision of `scalar`, whose results are multiplied by `scale`.
// A null layout is dense with the last axis fastest, and in place between real and complex, its real rows are padded
// to the length of the complex ones. `flags` is 0 or SUMFACT_IN_PLACE.
// Ownership: new handle. Threads: any. Errors: INVALID_ARGUMENT, SIZE_OVERFLOW, OVERLAP, backend errors.
sumfact_status sumfact_fft_create(sumfact_context *context,
                                  sumfact_scalar scalar,
                                  sumfact_fft_kind kind,
                                  size_t rank,
                                  const size_t *lengths,
                                  size_t batch,
                                  const sumfact_fft_layout *input,
                                  const sumfact_fft_layout *output,
                                  double scale,
                                  uint32_t flags,
                                  sumfact_fft **fft);

// Runs the plan. In place, `input` and `output` are one vector, which for a real transform may be of either type.
// `multiplier` is null, or for a convolution one dense complex spectrum. `workspace` is a complex vector, or null for
// the plan's own.
// Ownership: borrows. Threads: any; calls that use the plan's own workspace take turns.
// Errors: INVALID_ARGUMENT, vector errors, backend errors.
sumfact_status sumfact_fft_apply(const sumfact_fft *fft,
                                 sumfact_vector *input,
                                 sumfact_vector *multiplier,
                                 sumfact_vector *output,
                                 sumfact_vector *workspace);

// The complex entries of workspace that a call takes.
// Ownership: borrows. Threads: any. Errors: common.
sumfact_status sumfact_fft_workspace(const sumfact_fft *fft, size_t *length);

// The plan's passes, for people to read.
// Ownership: the text is the library's, and lives as long as the handle. Threads: any. Errors: common.
sumfact_status sumfact_fft_description(const sumfact_fft *fft, const char **description);

// Releases the plan.
// Ownership: ends the handle. Threads: any. Errors: common.
sumfact_status sumfact_fft_destroy(sumfact_fft *fft);

// Creates a function on F32 or F64 values. On a GPU its source is read here, and compiled at its first use.
// Unless its context is writable, several threads, the library's own among them, may call it at once.
// Ownership: new handle; `info->pointer` must stay callable while the function lives. Threads: any.
// Errors: INVALID_ARGUMENT, SCALAR_TYPE, SIZE_OVERFLOW, SYSTEM if a source file cannot be read.
sumfact_status sumfact_function_create(sumfact_context *context,
                                       sumfact_scalar scalar,
                                       const sumfact_function_info *info,
                                       sumfact_function **function);

// Releases the function.
// Ownership: ends the handle. Threads: any. Errors: common.
sumfact_status sumfact_function_destroy(sumfact_function *function);

// Gives the function the context that it gets from now on, in every operator, or none. Its contents may change
// between calls. If `is_writable` is not zero, the buffer shows the function's writes afterwards, and the CPU calls
// the function from one thread.
// Ownership: the function keeps the buffer until it is replaced.
// Threads: any; a call that is running may use either buffer. Errors: CONTEXT_MISMATCH.
sumfact_status sumfact_function_set_context(sumfact_function *function, sumfact_buffer *buffer, int is_writable);

// Evaluates the function alone, with a vector [value][point] for each input and each output.
// Ownership: borrows. Threads: any. Errors: UNSUPPORTED, SIZE_OVERFLOW, FUNCTION, vector errors, backend errors.
sumfact_status sumfact_function_apply(const sumfact_function *function,
                                      size_t points,
                                      sumfact_vector *const *inputs,
                                      sumfact_vector *const *outputs);

// Creates an operator from a function and an operand for each of its fields.
// Ownership: new handle, which keeps the function and the operands' restrictions, bases and vectors. Threads: any.
// Errors: INVALID_ARGUMENT, CONTEXT_MISMATCH, SCALAR_TYPE, LENGTH, UNSUPPORTED, SIZE_OVERFLOW.
sumfact_status sumfact_operator_create(const sumfact_function *function,
                                       const sumfact_operand *operands,
                                       size_t count,
                                       sumfact_operator **result);

// Creates an operator whose function is evaluated at each element's own points. The reference coordinates have a
// component for each axis, and may change between applications. Their restriction, and that of each field with no
// basis, has either an element of size 1 for each slot, or the operator's elements with room for their points. The
// bases are tensor products, and the weights are 1.
// Ownership: new handle, which keeps every object that it is given. Threads: any.
// Errors: INVALID_ARGUMENT, CONTEXT_MISMATCH, SCALAR_TYPE, LENGTH, UNSUPPORTED, SIZE_OVERFLOW.
sumfact_status sumfact_operator_create_at_points(const sumfact_function *function,
                                                 const sumfact_operand *operands,
                                                 size_t count,
                                                 const sumfact_points *points,
                                                 const sumfact_restriction *restriction,
                                                 sumfact_vector *coordinates,
                                                 sumfact_operator **result);

// Creates a built-in operator on a space. The mesh is a space at the same points, with a component for each
// dimension; the operator follows any change to its coordinates. `coefficients` holds a, and b if the model has it.
// Ownership: new handle, which keeps every object that it is given. Threads: any.
// Errors: INVALID_ARGUMENT, CONTEXT_MISMATCH, SCALAR_TYPE, LENGTH, UNSUPPORTED, SIZE_OVERFLOW, mesh errors.
sumfact_status sumfact_operator_create_model(sumfact_model model,
                                             const sumfact_coefficient *coefficients,
                                             sumfact_space mesh,
                                             sumfact_vector *coordinates,
                                             sumfact_space space,
                                             sumfact_operator **result);

// Creates the sum of operators. With none, it is zero.
// Ownership: new handle, which keeps the parts. Threads: any. Errors: common.
sumfact_status sumfact_operator_create_composite(sumfact_operator *const *parts,
                                                 size_t count,
                                                 sumfact_operator **result);

// Creates the same operator on the listed elements alone, with the same vectors. A host that adds the results of a few
// subsets can exchange its halo while one of them runs. Each part of a sum must have as many elements.
// Ownership: new handle, which keeps the function, bases and vectors of `op`. Threads: any.
// Errors: INVALID_ARGUMENT, LENGTH, SIZE_OVERFLOW, mesh errors.
sumfact_status sumfact_operator_create_subset(const sumfact_operator *op,
                                              const size_t *elements,
                                              size_t count,
                                              sumfact_operator **result);

// Releases the operator.
// Ownership: ends the handle. Threads: any. Errors: common.
sumfact_status sumfact_operator_destroy(sumfact_operator *op);

// Overwrites the output and each passive output, or with SUMFACT_ADD adds to them. The input or the output may be
// null if no field of that kind is active.
// Ownership: borrows. Threads: any; an unfused operator takes turns. On the CPU, threads may add into one borrowed
// array, each through a vector of its own. Errors: operator errors.
sumfact_status sumfact_operator_apply(const sumfact_operator *op,
                                      uint32_t flags,
                                      const sumfact_vector *input,
                                      sumfact_vector *output);

// Prepares the kernels, and gives 1 if every part is fused and 0 if not. SUMFACT_LOG=info says why one is not.
// Ownership: borrows. Threads: any. Errors: UNSUPPORTED, SIZE_OVERFLOW, mesh errors, backend errors.
sumfact_status sumfact_operator_is_fused(const sumfact_operator *op, int *answer);

// Creates a set of points from a copy of each element's count, which may be 0. A pitch other than 0 gives every
// element that many slots, of which its points take the first. `flags` is 0 or SUMFACT_INTERLACED.
// Ownership: new handle. Threads: any. Errors: INVALID_ARGUMENT, SIZE_OVERFLOW.
sumfact_status sumfact_points_create(const size_t *counts,
                                     size_t elements,
                                     size_t pitch,
                                     uint32_t flags,
                                     sumfact_points **points);

// Releases the set of points.
// Ownership: ends the handle. Threads: any. Errors: common.
sumfact_status sumfact_points_destroy(sumfact_points *points);

// Plans a projection in a complex type. `part` is null, or this rank's sites, to which the lanes, the fields and any
// phases then belong.
// Ownership: new handle, which keeps the ranks. Threads: any; collective with a part. Errors: INVALID_ARGUMENT,
// CONTEXT_MISMATCH, SCALAR_TYPE, LENGTH, SIZE_OVERFLOW, lease errors, backend errors, rank errors.
sumfact_status sumfact_projection_create(sumfact_context *context,
                                         sumfact_scalar scalar,
                                         const sumfact_lattice *lattice,
                                         const sumfact_part *part,
                                         const sumfact_momenta *momenta,
                                         sumfact_projection **projection);

// Overwrites the result, `[momentum][time][word]` for the whole lattice, with the sums over space of phase times field.
// Both vectors have exactly the plan's lengths. `flags` is 0 or SUMFACT_TIMED. Across ranks, it waits for its work.
// Ownership: borrows. Threads: takes turns; collective across ranks.
// Errors: vector errors, backend errors, rank errors.
sumfact_status sumfact_projection_apply(const sumfact_projection *projection,
                                        uint32_t flags,
                                        const sumfact_vector *field,
                                        sumfact_vector *result);

// The entries of workspace that the plan holds, beside its copy of any phases.
// Ownership: borrows. Threads: any. Errors: common.
sumfact_status sumfact_projection_workspace(const sumfact_projection *projection, size_t *length);

// The plan's passes, for people to read.
// Ownership: the text is the library's, and lives as long as the handle. Threads: any. Errors: common.
sumfact_status sumfact_projection_description(const sumfact_projection *projection, const char **description);

// Releases the plan.
// Ownership: ends the handle. Threads: any, but see sumfact_ranks_create_mpi. Errors: common.
sumfact_status sumfact_projection_destroy(sumfact_projection *projection);

// Creates ranks over the host's functions.
// Ownership: new handle; the functions and `user` must outlive it and all that is made on it. Threads: any.
// Errors: INVALID_ARGUMENT, SIZE_OVERFLOW.
sumfact_status sumfact_ranks_create(const sumfact_communicator *communicator, sumfact_ranks **ranks);

// Creates ranks over a duplicate of the MPI_Comm that `communicator` points to. It is SUMFACT_ERROR_UNSUPPORTED unless
// the library was built with the feature `mpi`, which must be for the host's MPI. Destroying the last of the ranks and
// the objects that keep them calls MPI_Comm_free if MPI is running, so all ranks do that, on a thread fit for MPI.
// Ownership: new handle; the communicator stays the caller's. Threads: collective.
// Errors: UNSUPPORTED, INVALID_ARGUMENT, rank errors.
sumfact_status sumfact_ranks_create_mpi(const void *communicator, sumfact_ranks **ranks);

// Releases the ranks.
// Ownership: ends the handle. Threads: any, but see sumfact_ranks_create_mpi. Errors: common.
sumfact_status sumfact_ranks_destroy(sumfact_ranks *ranks);

// Creates a restriction from a copy of its offsets, which are on the host. Component c of node n of element e is at
// offsets[e * size + n] + c * component_stride. Nodes may be repeated, or unused.
// Ownership: new handle. Threads: any. Errors: INVALID_ARGUMENT, SIZE_OVERFLOW.
sumfact_status sumfact_restriction_create(sumfact_context *context,
                                          sumfact_restriction_shape shape,
                                          size_t component_stride,
                                          const uint32_t *offsets,
                                          sumfact_restriction **restriction);

// Creates a restriction with component c of node n of element e at n * node_stride + c * component_stride +
// e * element_stride. Point data is read fastest with the strides 1, size and size * components.
// Ownership: new handle. Threads: any. Errors: INVALID_ARGUMENT, SIZE_OVERFLOW.
sumfact_status sumfact_restriction_create_strided(sumfact_context *context,
                                                  sumfact_restriction_shape shape,
                                                  size_t node_stride,
                                                  size_t component_stride,
                                                  size_t element_stride,
                                                  sumfact_restriction **restriction);

// Creates a restriction with the nodes of another, negated where `flips`, which is [element][node], is not 0.
// Ownership: new handle, which does not need `base`. Threads: any. Errors: SIZE_OVERFLOW.
sumfact_status sumfact_restriction_create_oriented(const sumfact_restriction *base,
                                                   const uint8_t *flips,
                                                   sumfact_restriction **result);

// Creates a restriction with the nodes of another, times a tridiagonal matrix for each element. `rows` is
// [element][node][below, on, above the diagonal]; the two entries outside each matrix are ignored.
// Ownership: new handle, which does not need `base`. Threads: any. Errors: SIZE_OVERFLOW.
sumfact_status sumfact_restriction_create_curl_oriented(const sumfact_restriction *base,
                                                        const int8_t *rows,
                                                        sumfact_restriction **result);

// Creates a restriction like another, with the absolute value of each entry of its orientation.
// Ownership: new handle, which does not need `base`. Threads: any. Errors: common.
sumfact_status sumfact_restriction_create_unsigned(const sumfact_restriction *base, sumfact_restriction **result);

// Creates a restriction like another, with no orientation.
// Ownership: new handle, which does not need `base`. Threads: any. Errors: common.
sumfact_status sumfact_restriction_create_unoriented(const sumfact_restriction *base, sumfact_restriction **result);

// Releases the restriction.
// Ownership: ends the handle. Threads: any. Errors: common.
sumfact_status sumfact_restriction_destroy(sumfact_restriction *restriction);

// With no flags, copies each element's values out of a node vector, in the layout's order for nodes. With
// SUMFACT_TRANSPOSE, sums them into a node vector, which is overwritten unless SUMFACT_ADD is given too.
// Ownership: borrows. Threads: any. Errors: SIZE_OVERFLOW, vector errors, backend errors.
sumfact_status sumfact_restriction_apply(const sumfact_restriction *restriction,
                                         uint32_t flags,
                                         sumfact_layout layout,
                                         const sumfact_vector *input,
                                         sumfact_vector *output);

// Writes how many times the elements use each entry of a node vector.
// Ownership: borrows. Threads: any.
// Errors: CONTEXT_MISMATCH, SCALAR_TYPE, LENGTH, LEASED, SIZE_OVERFLOW, backend errors.
sumfact_status sumfact_restriction_multiplicity(const sumfact_restriction *restriction, sumfact_vector *output);

// Creates a tensor of zeros where the backend computes, or on the host if the device has no room for it.
// `flags` is 0 or SUMFACT_ON_HOST.
// Ownership: new handle. Threads: any. Errors: INVALID_ARGUMENT, SIZE_OVERFLOW, backend errors.
sumfact_status sumfact_tensor_create(sumfact_context *context,
                                     sumfact_scalar scalar,
                                     size_t rank,
                                     const sumfact_tiling *tilings,
                                     uint32_t flags,
                                     sumfact_tensor **tensor);

// As sumfact_tensor_create, for a tensor of which each rank owns a box of tiles, unless `part` is null. Every tile has
// one owner.
// Ownership: new handle, which keeps the ranks. Threads: any; collective with a part.
// Errors: INVALID_ARGUMENT, SIZE_OVERFLOW, backend errors, rank errors.
sumfact_status sumfact_tensor_create_across(sumfact_context *context,
                                            sumfact_scalar scalar,
                                            size_t rank,
                                            const sumfact_tiling *tilings,
                                            const sumfact_part *part,
                                            uint32_t flags,
                                            sumfact_tensor **tensor);

// Releases the tensor.
// Ownership: ends the handle. Threads: any, but see sumfact_ranks_create_mpi. Errors: common.
sumfact_status sumfact_tensor_destroy(sumfact_tensor *tensor);

// Where the tiles are kept.
// Ownership: borrows. Threads: any. Errors: common.
sumfact_status sumfact_tensor_memory(const sumfact_tensor *tensor, sumfact_memory *memory);

// A vector of all of the tensor's entries that this rank has, with the last index fastest.
// Ownership: new handle, which shares the tensor's entries and leases, and may outlive it. Threads: any.
// Errors: common.
sumfact_status sumfact_tensor_vector(sumfact_tensor *tensor, sumfact_vector **vector);

// Sets every entry of a tile.
// Ownership: borrows. Threads: takes turns. Errors: INVALID_ARGUMENT, SCALAR_TYPE, lease errors, backend errors.
sumfact_status sumfact_tensor_fill_tile(sumfact_tensor *tensor, const size_t *tile, sumfact_number value);

// Copies a tile's `length` entries in from the host, with its last index fastest.
// Ownership: borrows. Threads: takes turns.
// Errors: INVALID_ARGUMENT, SCALAR_TYPE, LENGTH, OVERLAP, lease errors, backend errors.
sumfact_status sumfact_tensor_write_tile(sumfact_tensor *tensor,
                                         const size_t *tile,
                                         sumfact_scalar scalar,
                                         const void *values,
                                         size_t length);

// Copies a tile's `length` entries out to the host, with its last index fastest. It waits for the device.
// Ownership: borrows. Threads: takes turns.
// Errors: INVALID_ARGUMENT, SCALAR_TYPE, LENGTH, OVERLAP, lease errors, backend errors.
sumfact_status sumfact_tensor_read_tile(const sumfact_tensor *tensor,
                                        const size_t *tile,
                                        sumfact_scalar scalar,
                                        void *values,
                                        size_t length);

// Plans a contraction such as "ijcd,abcd->ijab" for tensors like these, and allocates at most `workspace` bytes for
// it. `flags` is 0 or SUMFACT_PAIR_SYMMETRY.
// Ownership: new handle, which keeps the tensors' ranks but not the tensors. Threads: any; collective if ranks share a
// tensor. Errors: INVALID_ARGUMENT, CONTEXT_MISMATCH, SCALAR_TYPE, UNSUPPORTED, backend errors, rank errors.
sumfact_status sumfact_contraction_create(const char *expression,
                                          const sumfact_tensor *a,
                                          const sumfact_tensor *b,
                                          const sumfact_tensor *c,
                                          size_t workspace,
                                          uint32_t flags,
                                          sumfact_contraction **contraction);

// C = alpha A B + beta C, summed over the indices that C lacks. If a GPU streams a tensor, or ranks share one, it waits for its work.
// Ownership: borrows. Threads: takes turns; collective across ranks.
// Errors: INVALID_ARGUMENT, CONTEXT_MISMATCH, SCALAR_TYPE, OVERLAP, lease errors, backend errors, rank errors.
sumfact_status sumfact_contraction_apply(const sumfact_contraction *contraction,
                                         sumfact_number alpha,
                                         const sumfact_tensor *a,
                                         const sumfact_tensor *b,
                                         sumfact_number beta,
                                         sumfact_tensor *c);

// The plan, for people to read.
// Ownership: the text is the library's, and lives as long as the handle. Threads: any. Errors: common.
sumfact_status sumfact_contraction_description(const sumfact_contraction *contraction, const char **description);

// The bytes of workspace that the plan holds.
// Ownership: borrows. Threads: takes turns. Errors: common.
sumfact_status sumfact_contraction_workspace(const sumfact_contraction *contraction, size_t *bytes);

// Releases the plan.
// Ownership: ends the handle. Threads: any, but see sumfact_ranks_create_mpi. Errors: common.
sumfact_status sumfact_contraction_destroy(sumfact_contraction *contraction);

// Creates a vector with no values yet. Memory is allocated on each side when that side is first used.
// Ownership: new handle. Threads: any. Errors: SIZE_OVERFLOW.
sumfact_status sumfact_vector_create(sumfact_context *context,
                                     sumfact_scalar scalar,
                                     size_t length,
                                     sumfact_vector **vector);

// Releases the vector, unless it is leased. This does not bring its values into a borrowed array.
// Ownership: ends the handle; the arrays that the vector owns are freed with it.
// Threads: any, while no other thread starts a lease. Errors: DESTROY_LEASED.
sumfact_status sumfact_vector_destroy(sumfact_vector *vector);

// The number of entries.
// Ownership: borrows. Threads: any. Errors: common.
sumfact_status sumfact_vector_length(const sumfact_vector *vector, size_t *length);

// The type of the entries.
// Ownership: borrows. Threads: any. Errors: common.
sumfact_status sumfact_vector_scalar(const sumfact_vector *vector, sumfact_scalar *scalar);

// Leases the array in either memory until sumfact_vector_restore. There are any number of readers, or one writer.
// `scalar` is the type that the caller takes the entries for. A device array is ready for work queued on the
// context's stream; the call does not wait for it.
// Ownership: the caller may use the array until the lease ends, and does not free it. Threads: any.
// Errors: SCALAR_TYPE, UNSUPPORTED, lease errors, DEVICE, CAPTURING.
sumfact_status sumfact_vector_get(sumfact_vector *vector,
                                  sumfact_scalar scalar,
                                  sumfact_memory memory,
                                  sumfact_access access,
                                  void **array);

// Ends one lease.
// Ownership: the lease's array may no longer be used. Threads: any, not only the one that took the lease.
// Errors: NOT_LEASED; DEVICE or CAPTURING, after which the lease has ended too.
sumfact_status sumfact_vector_restore(sumfact_vector *vector);

// Sets the values from an array of the vector's length. After a failure, the array is still the caller's.
// A borrowed or owned array is touched only under a lease from then on. A device array outlives the work queued
// on it.
// Ownership: as `ownership` says; a borrowed array must outlive the vector, which an operator or a tensor may keep
// alive. Threads: any. Errors: SCALAR_TYPE, INVALID_ARGUMENT, UNSUPPORTED, OVERLAP, LEASED, backend errors.
sumfact_status sumfact_vector_set(sumfact_vector *vector,
                                  sumfact_scalar scalar,
                                  sumfact_memory memory,
                                  sumfact_ownership ownership,
                                  const void *array);

// Takes back a borrowed or owned array, holding the vector's current values.
// The vector keeps its values only if they are also in the other memory.
// Ownership: the array is the caller's again, to free. Threads: any.
// Errors: SCALAR_TYPE, NOTHING_TO_TAKE, lease errors, DEVICE, CAPTURING.
sumfact_status sumfact_vector_take(sumfact_vector *vector, sumfact_scalar scalar, sumfact_memory memory, void **array);

// Brings the values into one memory now, rather than at their next use there.
// Ownership: borrows. Threads: any. Errors: UNSUPPORTED, lease errors, DEVICE, CAPTURING.
sumfact_status sumfact_vector_sync(sumfact_vector *vector, sumfact_memory memory);

// Sets every entry.
// Ownership: borrows. Threads: any. Errors: SCALAR_TYPE, LEASED, backend errors.
sumfact_status sumfact_vector_fill(sumfact_vector *vector, sumfact_number value);

// vector = x
// Ownership: borrows. Threads: any. Errors: vector errors, backend errors.
sumfact_status sumfact_vector_copy(sumfact_vector *vector, const sumfact_vector *x);

// vector = alpha vector
// Ownership: borrows. Threads: any. Errors: SCALAR_TYPE, lease errors, backend errors.
sumfact_status sumfact_vector_scale(sumfact_vector *vector, sumfact_number alpha);

// vector = alpha x + vector
// Ownership: borrows. Threads: any. Errors: vector errors, backend errors.
sumfact_status sumfact_vector_axpy(sumfact_vector *vector, sumfact_number alpha, const sumfact_vector *x);

// vector = alpha x + beta vector
// Ownership: borrows. Threads: any. Errors: vector errors, backend errors.
sumfact_status sumfact_vector_axpby(sumfact_vector *vector,
                                    sumfact_number alpha,
                                    const sumfact_vector *x,
                                    sumfact_number beta);

// vector = x y, entry by entry. Either input may be the vector itself.
// Ownership: borrows. Threads: any. Errors: vector errors, backend errors.
sumfact_status sumfact_vector_pointwise_product(sumfact_vector *vector,
                                                const sumfact_vector *x,
                                                const sumfact_vector *y);

// Inverts every entry. Zeros stay zero.
// Ownership: borrows. Threads: any. Errors: lease errors, backend errors.
sumfact_status sumfact_vector_reciprocal(sumfact_vector *vector);

// The sum of conj(x) y, accumulated in double precision. It waits for the device.
// Ownership: borrows. Threads: any. Errors: CONTEXT_MISMATCH, SCALAR_TYPE, LENGTH, lease errors, backend errors.
sumfact_status sumfact_vector_dot(const sumfact_vector *x, const sumfact_vector *y, sumfact_number *result);

// A norm, accumulated in double precision. It waits for the device.
// Ownership: borrows. Threads: any. Errors: lease errors, backend errors.
sumfact_status sumfact_vector_norm(const sumfact_vector *vector, sumfact_norm norm, double *result);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SUMFACT_H */
