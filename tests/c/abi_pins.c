// Version 1 of the ABI, on which built programs rely: abi_pins LIBRARY
// Lines may be added. Changing one needs a new SUMFACT_ABI_VERSION and soname.
#include <sumfact.h>

#include "check.h"

#define VALUE(name, value) CHECK(name == value)
#define TYPE(name, type) CHECK(__builtin_types_compatible_p(name, type))
#define STRUCT(name, size) for (name own, *once = (VALUE(sizeof own, size), &own); once; once = NULL)
#define MEMBER(offset, name, type) VALUE(offsetof(__typeof__(own), name), offset), TYPE(__typeof__(own.name), type)
#define FUNCTION(result, name, ...) find("sumfact_" #name), TYPE(__typeof__(sumfact_##name), result(__VA_ARGS__))
#define CALL(name, ...) FUNCTION(sumfact_status, name, __VA_ARGS__)

static void values(void) {
  VALUE(SUMFACT_ABI_VERSION, 1); VALUE(SUMFACT_INTERP, 1); VALUE(SUMFACT_GRAD, 2); VALUE(SUMFACT_DIV, 4);
  VALUE(SUMFACT_CURL, 8); VALUE(SUMFACT_WEIGHT, 16); VALUE(SUMFACT_TRANSPOSE, 256); VALUE(SUMFACT_ADD, 512);
  VALUE(SUMFACT_IN_PLACE, 8192); VALUE(SUMFACT_INTERLACED, 1024); VALUE(SUMFACT_TIMED, 16384);
  VALUE(SUMFACT_ON_HOST, 2048); VALUE(SUMFACT_PAIR_SYMMETRY, 4096); VALUE(SUMFACT_DEFAULT_WORKSPACE, 1073741824);
  VALUE(SUMFACT_SUCCESS, 0);
  TYPE(sumfact_scalar, int32_t); VALUE(SUMFACT_SCALAR_F32, 0); VALUE(SUMFACT_SCALAR_F64, 1);
  VALUE(SUMFACT_SCALAR_C32, 2); VALUE(SUMFACT_SCALAR_C64, 3);
  TYPE(sumfact_family, int32_t); VALUE(SUMFACT_FAMILY_H1, 0); VALUE(SUMFACT_FAMILY_HDIV, 1);
  VALUE(SUMFACT_FAMILY_HCURL, 2);
  TYPE(sumfact_quadrature, int32_t); VALUE(SUMFACT_QUADRATURE_GAUSS, 0); VALUE(SUMFACT_QUADRATURE_GAUSS_LOBATTO, 1);
  TYPE(sumfact_layout, int32_t); VALUE(SUMFACT_LAYOUT_ELEMENT_MAJOR, 0); VALUE(SUMFACT_LAYOUT_COMPONENT_MAJOR, 1);
  VALUE(SUMFACT_LAYOUT_ELEMENT_FASTEST, 2);
  TYPE(sumfact_order, int32_t); VALUE(SUMFACT_ORDER_COLUMN_MAJOR, 0); VALUE(SUMFACT_ORDER_ROW_MAJOR, 1);
  TYPE(sumfact_transpose, int32_t); VALUE(SUMFACT_TRANSPOSE_NO, 0); VALUE(SUMFACT_TRANSPOSE_YES, 1);
  VALUE(SUMFACT_TRANSPOSE_CONJUGATE, 2);
  TYPE(sumfact_triangle, int32_t); VALUE(SUMFACT_TRIANGLE_LOWER, 0); VALUE(SUMFACT_TRIANGLE_UPPER, 1);
  TYPE(sumfact_memory, int32_t); VALUE(SUMFACT_MEMORY_HOST, 0); VALUE(SUMFACT_MEMORY_DEVICE, 1);
  TYPE(sumfact_ownership, int32_t); VALUE(SUMFACT_OWNERSHIP_COPY, 0); VALUE(SUMFACT_OWNERSHIP_BORROW, 1);
  VALUE(SUMFACT_OWNERSHIP_OWN, 2);
  TYPE(sumfact_access, int32_t); VALUE(SUMFACT_ACCESS_READ, 0); VALUE(SUMFACT_ACCESS_WRITE, 1);
  VALUE(SUMFACT_ACCESS_READ_WRITE, 2);
  TYPE(sumfact_fft_kind, int32_t); VALUE(SUMFACT_FFT_KIND_FORWARD, 0); VALUE(SUMFACT_FFT_KIND_INVERSE, 1);
  VALUE(SUMFACT_FFT_KIND_REAL_TO_COMPLEX, 2); VALUE(SUMFACT_FFT_KIND_COMPLEX_TO_REAL, 3);
  VALUE(SUMFACT_FFT_KIND_CONVOLUTION, 4); VALUE(SUMFACT_FFT_KIND_REAL_CONVOLUTION, 5);
  TYPE(sumfact_field_mode, int32_t); VALUE(SUMFACT_FIELD_MODE_NONE, 0); VALUE(SUMFACT_FIELD_MODE_INTERP, 1);
  VALUE(SUMFACT_FIELD_MODE_GRAD, 2); VALUE(SUMFACT_FIELD_MODE_WEIGHT, 3); VALUE(SUMFACT_FIELD_MODE_DIV, 4);
  VALUE(SUMFACT_FIELD_MODE_CURL, 5);
  TYPE(sumfact_model, int32_t); VALUE(SUMFACT_MODEL_MASS, 0); VALUE(SUMFACT_MODEL_DIFFUSION, 1);
  VALUE(SUMFACT_MODEL_HELMHOLTZ, 2); VALUE(SUMFACT_MODEL_ELASTICITY, 3);
  TYPE(sumfact_norm, int32_t); VALUE(SUMFACT_NORM_ONE, 0); VALUE(SUMFACT_NORM_TWO, 1); VALUE(SUMFACT_NORM_MAX, 2);
  TYPE(sumfact_error, int32_t); VALUE(SUMFACT_ERROR_NULL_ARGUMENT, 1); VALUE(SUMFACT_ERROR_INVALID_HANDLE, 2);
  VALUE(SUMFACT_ERROR_INVALID_ARGUMENT, 3); VALUE(SUMFACT_ERROR_UNKNOWN_FLAG, 4); VALUE(SUMFACT_ERROR_LENGTH, 5);
  VALUE(SUMFACT_ERROR_SCALAR_TYPE, 6); VALUE(SUMFACT_ERROR_OVERLAP, 7); VALUE(SUMFACT_ERROR_UNINITIALIZED, 8);
  VALUE(SUMFACT_ERROR_LEASED, 9); VALUE(SUMFACT_ERROR_NOT_LEASED, 10); VALUE(SUMFACT_ERROR_DESTROY_LEASED, 11);
  VALUE(SUMFACT_ERROR_SIZE_OVERFLOW, 12); VALUE(SUMFACT_ERROR_OUT_OF_MEMORY, 13); VALUE(SUMFACT_ERROR_UNAVAILABLE, 14);
  VALUE(SUMFACT_ERROR_UNSUPPORTED, 15); VALUE(SUMFACT_ERROR_CONTEXT_MISMATCH, 16);
  VALUE(SUMFACT_ERROR_NOTHING_TO_TAKE, 17); VALUE(SUMFACT_ERROR_CAPTURING, 18); VALUE(SUMFACT_ERROR_COMPILATION, 19);
  VALUE(SUMFACT_ERROR_DEVICE, 20); VALUE(SUMFACT_ERROR_SYSTEM, 21); VALUE(SUMFACT_ERROR_INTERNAL, 22);
  VALUE(SUMFACT_ERROR_FUNCTION, 23); VALUE(SUMFACT_ERROR_INVERTED_ELEMENT, 24);
  VALUE(SUMFACT_ERROR_LEADING_DIMENSION, 25); VALUE(SUMFACT_ERROR_RANKS_DISAGREE, 26);
  VALUE(SUMFACT_ERROR_COMMUNICATION, 27);
  TYPE(sumfact_status, int32_t);
  TYPE(sumfact_function_pointer, __typeof__(int (*)(void *, int32_t, const void *const *, void *const *)));
}

static void structs(void) {
  STRUCT(sumfact_shape, 32) {
    MEMBER(0, dim, size_t); MEMBER(8, components, size_t); MEMBER(16, p, size_t); MEMBER(24, q, size_t);
  }
  STRUCT(sumfact_dense_shape, 32) {
    MEMBER(0, dim, size_t); MEMBER(8, components, size_t); MEMBER(16, nodes, size_t); MEMBER(24, points, size_t);
  }
  STRUCT(sumfact_gemm_shape, 40) {
    MEMBER(0, order, sumfact_order); MEMBER(4, transpose_a, sumfact_transpose);
    MEMBER(8, transpose_b, sumfact_transpose); MEMBER(16, m, size_t); MEMBER(24, n, size_t); MEMBER(32, k, size_t);
  }
  STRUCT(sumfact_number, 16) {
    MEMBER(0, re, double); MEMBER(8, im, double);
  }
  STRUCT(sumfact_matrix, 32) {
    MEMBER(0, vector, sumfact_vector *); MEMBER(8, offset, size_t); MEMBER(16, leading, size_t);
    MEMBER(24, stride, size_t);
  }
  STRUCT(sumfact_gemv_shape, 24) {
    MEMBER(0, order, sumfact_order); MEMBER(4, transpose, sumfact_transpose); MEMBER(8, m, size_t);
    MEMBER(16, n, size_t);
  }
  STRUCT(sumfact_update_shape, 32) {
    MEMBER(0, order, sumfact_order); MEMBER(4, triangle, sumfact_triangle); MEMBER(8, transpose, sumfact_transpose);
    MEMBER(16, n, size_t); MEMBER(24, k, size_t);
  }
  STRUCT(sumfact_fft_layout, 32) {
    MEMBER(0, strides, size_t[3]); MEMBER(24, distance, size_t);
  }
  STRUCT(sumfact_field, 24) {
    MEMBER(0, name, const char *); MEMBER(8, size, size_t); MEMBER(16, mode, sumfact_field_mode);
  }
  STRUCT(sumfact_function_info, 96) {
    MEMBER(0, inputs, const sumfact_field *); MEMBER(8, input_count, size_t);
    MEMBER(16, outputs, const sumfact_field *); MEMBER(24, output_count, size_t); MEMBER(32, vector_length, size_t);
    MEMBER(40, pointer, sumfact_function_pointer); MEMBER(48, source_path, const char *);
    MEMBER(56, source_name, const char *); MEMBER(64, include_folders, const char *const *);
    MEMBER(72, include_folder_count, size_t); MEMBER(80, defines, const char *const *);
    MEMBER(88, define_count, size_t);
  }
  STRUCT(sumfact_operand, 32) {
    MEMBER(0, name, const char *); MEMBER(8, restriction, const sumfact_restriction *);
    MEMBER(16, basis, const sumfact_basis *); MEMBER(24, vector, sumfact_vector *);
  }
  STRUCT(sumfact_coefficient, 16) {
    MEMBER(0, constant, double); MEMBER(8, per_point, sumfact_vector *);
  }
  STRUCT(sumfact_space, 16) {
    MEMBER(0, restriction, const sumfact_restriction *); MEMBER(8, basis, const sumfact_basis *);
  }
  STRUCT(sumfact_lattice, 32) {
    MEMBER(0, dimensions, size_t); MEMBER(8, extents, const size_t *); MEMBER(16, words, size_t);
    MEMBER(24, lanes, const size_t *);
  }
  STRUCT(sumfact_part, 24) {
    MEMBER(0, ranks, sumfact_ranks *); MEMBER(8, origin, const size_t *); MEMBER(16, extents, const size_t *);
  }
  STRUCT(sumfact_momenta, 40) {
    MEMBER(0, count, size_t); MEMBER(8, vectors, const double *); MEMBER(16, sign, int);
    MEMBER(24, source, const double *); MEMBER(32, phases, sumfact_vector *const *);
  }
  STRUCT(sumfact_message, 24) {
    MEMBER(0, rank, size_t); MEMBER(8, data, void *); MEMBER(16, bytes, size_t);
  }
  STRUCT(sumfact_communicator, 40) {
    MEMBER(0, rank, size_t); MEMBER(8, size, size_t); MEMBER(16, user, void *);
    MEMBER(24, all_reduce, int (*)(void *, double *, size_t));
    MEMBER(32, exchange, int (*)(void *, const sumfact_message *, size_t, const sumfact_message *, size_t));
  }
  STRUCT(sumfact_restriction_shape, 32) {
    MEMBER(0, elements, size_t); MEMBER(8, size, size_t); MEMBER(16, components, size_t); MEMBER(24, len, size_t);
  }
  STRUCT(sumfact_tiling, 16) {
    MEMBER(0, tiles, size_t); MEMBER(8, boundaries, const size_t *);
  }
}

static void functions(void) {
  FUNCTION(uint32_t, abi_version, void);
  FUNCTION(const char *, version, void);
  FUNCTION(const char *, last_error, void);
  CALL(ceed_register, void);
  CALL(operator_diagonal, const sumfact_operator *, uint32_t, sumfact_vector *);
  CALL(operator_block_diagonal, const sumfact_operator *, uint32_t, sumfact_vector *);
  CALL(operator_entries, const sumfact_operator *, size_t *);
  CALL(operator_sparsity, const sumfact_operator *, size_t, size_t *, size_t *);
  CALL(operator_assemble, const sumfact_operator *, sumfact_vector *);
  CALL(operator_linearisation_shape, const sumfact_operator *, size_t *, size_t *);
  CALL(operator_linearise, const sumfact_operator *, const sumfact_restriction *, sumfact_vector *);
  CALL(basis_create, sumfact_context *, sumfact_scalar, sumfact_shape, const void *, const void *, const void *,
       const void *, sumfact_basis **);
  CALL(basis_create_dense, sumfact_context *, sumfact_scalar, sumfact_family, sumfact_dense_shape, const void *,
       const void *, const void *, const void *, sumfact_basis **);
  CALL(basis_create_lagrange, sumfact_context *, sumfact_scalar, sumfact_shape, sumfact_quadrature, sumfact_basis **);
  CALL(basis_destroy, sumfact_basis *);
  CALL(basis_shape, const sumfact_basis *, sumfact_shape *);
  CALL(basis_arrays, const sumfact_basis *, sumfact_scalar, void *, void *, void *, void *);
  CALL(basis_lengths, const sumfact_basis *, uint32_t, size_t, size_t *, size_t *);
  CALL(basis_apply, const sumfact_basis *, uint32_t, sumfact_layout, size_t, const sumfact_vector *, sumfact_vector *);
  CALL(basis_apply_at_points, const sumfact_basis *, uint32_t, sumfact_layout, const sumfact_points *,
       const sumfact_vector *, const sumfact_vector *, sumfact_vector *);
  CALL(gemm, sumfact_context *, sumfact_gemm_shape, sumfact_number, sumfact_matrix, sumfact_matrix, sumfact_number,
       sumfact_matrix);
  CALL(gemm_strided, sumfact_context *, sumfact_gemm_shape, size_t, sumfact_number, sumfact_matrix, sumfact_matrix,
       sumfact_number, sumfact_matrix);
  CALL(gemv, sumfact_context *, sumfact_gemv_shape, sumfact_number, sumfact_matrix, sumfact_matrix, sumfact_number,
       sumfact_matrix);
  CALL(her2k, sumfact_context *, sumfact_update_shape, sumfact_number, sumfact_matrix, sumfact_matrix, double,
       sumfact_matrix);
  CALL(herk, sumfact_context *, sumfact_update_shape, double, sumfact_matrix, double, sumfact_matrix);
  CALL(syr2k, sumfact_context *, sumfact_update_shape, sumfact_number, sumfact_matrix, sumfact_matrix, sumfact_number,
       sumfact_matrix);
  CALL(syrk, sumfact_context *, sumfact_update_shape, sumfact_number, sumfact_matrix, sumfact_number, sumfact_matrix);
  CALL(gemm_batch_create, sumfact_context *, sumfact_scalar, sumfact_gemm_shape, size_t, const size_t *, size_t,
       const size_t *, size_t, const size_t *, size_t, sumfact_gemm_batch **);
  CALL(gemm_batch_create_pointers, sumfact_context *, sumfact_scalar, sumfact_gemm_shape, size_t, void *const *,
       size_t, void *const *, size_t, void *const *, size_t, sumfact_gemm_batch **);
  CALL(gemm_batch_apply, const sumfact_gemm_batch *, sumfact_number, sumfact_vector *, sumfact_vector *,
       sumfact_number, sumfact_vector *);
  CALL(gemm_batch_apply_each, const sumfact_gemm_batch *, sumfact_vector *, sumfact_vector *, sumfact_vector *,
       sumfact_vector *, sumfact_vector *);
  CALL(gemm_batch_destroy, sumfact_gemm_batch *);
  CALL(buffer_create, sumfact_context *, size_t, sumfact_buffer **);
  CALL(buffer_destroy, sumfact_buffer *);
  CALL(buffer_set, sumfact_buffer *, sumfact_memory, sumfact_ownership, const void *);
  CALL(buffer_take, sumfact_buffer *, sumfact_memory, void **);
  CALL(buffer_get, sumfact_buffer *, sumfact_memory, sumfact_access, void **);
  CALL(buffer_restore, sumfact_buffer *);
  CALL(context_create, const char *, sumfact_context **);
  CALL(context_destroy, sumfact_context *);
  CALL(context_backend, const sumfact_context *, const char **);
  CALL(context_description, const sumfact_context *, const char **);
  CALL(context_memory, const sumfact_context *, sumfact_memory *);
  CALL(context_set_stream, sumfact_context *, void *);
  CALL(context_synchronize, sumfact_context *);
  CALL(fft_create, sumfact_context *, sumfact_scalar, sumfact_fft_kind, size_t, const size_t *, size_t,
       const sumfact_fft_layout *, const sumfact_fft_layout *, double, uint32_t, sumfact_fft **);
  CALL(fft_apply, const sumfact_fft *, sumfact_vector *, sumfact_vector *, sumfact_vector *, sumfact_vector *);
  CALL(fft_workspace, const sumfact_fft *, size_t *);
  CALL(fft_description, const sumfact_fft *, const char **);
  CALL(fft_destroy, sumfact_fft *);
  CALL(function_create, sumfact_context *, sumfact_scalar, const sumfact_function_info *, sumfact_function **);
  CALL(function_destroy, sumfact_function *);
  CALL(function_set_context, sumfact_function *, sumfact_buffer *, int);
  CALL(function_apply, const sumfact_function *, size_t, sumfact_vector *const *, sumfact_vector *const *);
  CALL(operator_create, const sumfact_function *, const sumfact_operand *, size_t, sumfact_operator **);
  CALL(operator_create_at_points, const sumfact_function *, const sumfact_operand *, size_t, const sumfact_points *,
       const sumfact_restriction *, sumfact_vector *, sumfact_operator **);
  CALL(operator_create_model, sumfact_model, const sumfact_coefficient *, sumfact_space, sumfact_vector *,
       sumfact_space, sumfact_operator **);
  CALL(operator_create_composite, sumfact_operator *const *, size_t, sumfact_operator **);
  CALL(operator_create_subset, const sumfact_operator *, const size_t *, size_t, sumfact_operator **);
  CALL(operator_destroy, sumfact_operator *);
  CALL(operator_apply, const sumfact_operator *, uint32_t, const sumfact_vector *, sumfact_vector *);
  CALL(operator_is_fused, const sumfact_operator *, int *);
  CALL(points_create, const size_t *, size_t, size_t, uint32_t, sumfact_points **);
  CALL(points_destroy, sumfact_points *);
  CALL(projection_create, sumfact_context *, sumfact_scalar, const sumfact_lattice *, const sumfact_part *,
       const sumfact_momenta *, sumfact_projection **);
  CALL(projection_apply, const sumfact_projection *, uint32_t, const sumfact_vector *, sumfact_vector *);
  CALL(projection_workspace, const sumfact_projection *, size_t *);
  CALL(projection_description, const sumfact_projection *, const char **);
  CALL(projection_destroy, sumfact_projection *);
  CALL(ranks_create, const sumfact_communicator *, sumfact_ranks **);
  CALL(ranks_create_mpi, const void *, sumfact_ranks **);
  CALL(ranks_destroy, sumfact_ranks *);
  CALL(restriction_create, sumfact_context *, sumfact_restriction_shape, size_t, const uint32_t *,
       sumfact_restriction **);
  CALL(restriction_create_strided, sumfact_context *, sumfact_restriction_shape, size_t, size_t, size_t,
       sumfact_restriction **);
  CALL(restriction_create_oriented, const sumfact_restriction *, const uint8_t *, sumfact_restriction **);
  CALL(restriction_create_curl_oriented, const sumfact_restriction *, const int8_t *, sumfact_restriction **);
  CALL(restriction_create_unsigned, const sumfact_restriction *, sumfact_restriction **);
  CALL(restriction_create_unoriented, const sumfact_restriction *, sumfact_restriction **);
  CALL(restriction_destroy, sumfact_restriction *);
  CALL(restriction_apply, const sumfact_restriction *, uint32_t, sumfact_layout, const sumfact_vector *,
       sumfact_vector *);
  CALL(restriction_multiplicity, const sumfact_restriction *, sumfact_vector *);
  CALL(tensor_create, sumfact_context *, sumfact_scalar, size_t, const sumfact_tiling *, uint32_t, sumfact_tensor **);
  CALL(tensor_create_across, sumfact_context *, sumfact_scalar, size_t, const sumfact_tiling *, const sumfact_part *,
       uint32_t, sumfact_tensor **);
  CALL(tensor_destroy, sumfact_tensor *);
  CALL(tensor_memory, const sumfact_tensor *, sumfact_memory *);
  CALL(tensor_vector, sumfact_tensor *, sumfact_vector **);
  CALL(tensor_fill_tile, sumfact_tensor *, const size_t *, sumfact_number);
  CALL(tensor_write_tile, sumfact_tensor *, const size_t *, sumfact_scalar, const void *, size_t);
  CALL(tensor_read_tile, const sumfact_tensor *, const size_t *, sumfact_scalar, void *, size_t);
  CALL(contraction_create, const char *, const sumfact_tensor *, const sumfact_tensor *, const sumfact_tensor *,
       size_t, uint32_t, sumfact_contraction **);
  CALL(contraction_apply, const sumfact_contraction *, sumfact_number, const sumfact_tensor *, const sumfact_tensor *,
       sumfact_number, sumfact_tensor *);
  CALL(contraction_description, const sumfact_contraction *, const char **);
  CALL(contraction_workspace, const sumfact_contraction *, size_t *);
  CALL(contraction_destroy, sumfact_contraction *);
  CALL(vector_create, sumfact_context *, sumfact_scalar, size_t, sumfact_vector **);
  CALL(vector_destroy, sumfact_vector *);
  CALL(vector_length, const sumfact_vector *, size_t *);
  CALL(vector_scalar, const sumfact_vector *, sumfact_scalar *);
  CALL(vector_get, sumfact_vector *, sumfact_scalar, sumfact_memory, sumfact_access, void **);
  CALL(vector_restore, sumfact_vector *);
  CALL(vector_set, sumfact_vector *, sumfact_scalar, sumfact_memory, sumfact_ownership, const void *);
  CALL(vector_take, sumfact_vector *, sumfact_scalar, sumfact_memory, void **);
  CALL(vector_sync, sumfact_vector *, sumfact_memory);
  CALL(vector_fill, sumfact_vector *, sumfact_number);
  CALL(vector_copy, sumfact_vector *, const sumfact_vector *);
  CALL(vector_scale, sumfact_vector *, sumfact_number);
  CALL(vector_axpy, sumfact_vector *, sumfact_number, const sumfact_vector *);
  CALL(vector_axpby, sumfact_vector *, sumfact_number, const sumfact_vector *, sumfact_number);
  CALL(vector_pointwise_product, sumfact_vector *, const sumfact_vector *, const sumfact_vector *);
  CALL(vector_reciprocal, sumfact_vector *);
  CALL(vector_dot, const sumfact_vector *, const sumfact_vector *, sumfact_number *);
  CALL(vector_norm, const sumfact_vector *, sumfact_norm, double *);
}

int main(int argc, char **argv) {
  CHECK(argc >= 2 && (library = dlopen(argv[1], RTLD_NOW)));
  values(), structs(), functions();
  return SUMFACT(abi_version)() != SUMFACT_ABI_VERSION;
}
