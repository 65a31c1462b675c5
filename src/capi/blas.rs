//! The BLAS.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use super::context::sumfact_context;
use super::handles::{self, Handle, get};
use super::vector::{sumfact_number, sumfact_vector};
use super::{call, sumfact_status};
use crate::boundary::{array, choice, result_slot};
use crate::error::Result;
use crate::scalar::with_scalar;
use crate::{
    Context, GemmBatch, GemmShape, GemvShape, Matrix, Order, ScalarType, Transpose, Triangle, UpdateShape, Vector,
};

/// Where a matrix lies in a vector. All three numbers count entries. The matrices of a call may share a vector, as
/// long as no entry of the output is one of an input.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sumfact_matrix {
    /// What holds it.
    pub vector: *mut sumfact_vector,
    /// Its first entry.
    pub offset: usize,
    /// From a column to the next, or from a row in row-major order. For x and y of GEMV, from an entry to the next.
    pub leading: usize,
    /// From a matrix of a strided batch to the next.
    pub stride: usize,
}

/// The product of an m x k matrix op(A) and a k x n matrix op(B).
#[repr(C)]
pub struct sumfact_gemm_shape {
    /// The order of all three matrices.
    pub order: MaybeUninit<Order>,
    /// What makes op(A) of A.
    pub transpose_a: MaybeUninit<Transpose>,
    /// What makes op(B) of B.
    pub transpose_b: MaybeUninit<Transpose>,
    /// The rows of C.
    pub m: usize,
    /// The columns of C.
    pub n: usize,
    /// The terms of each sum.
    pub k: usize,
}

/// The product of op(A) and a vector, where A itself is m x n.
#[repr(C)]
pub struct sumfact_gemv_shape {
    /// The order of A.
    pub order: MaybeUninit<Order>,
    /// What makes op(A) of A.
    pub transpose: MaybeUninit<Transpose>,
    /// The rows of A.
    pub m: usize,
    /// The columns of A.
    pub n: usize,
}

/// An update of one triangle of an n x n matrix by op(A) and op(B), which are n x k.
#[repr(C)]
pub struct sumfact_update_shape {
    /// The order of all three matrices.
    pub order: MaybeUninit<Order>,
    /// The part of C that is read and written.
    pub triangle: MaybeUninit<Triangle>,
    /// What makes op(A) of A and op(B) of B. With complex entries, only a Hermitian update conjugates, and must.
    pub transpose: MaybeUninit<Transpose>,
    /// The side of C.
    pub n: usize,
    /// The terms of each sum.
    pub k: usize,
}

/// Products of one shape, with the matrices at listed offsets or addresses.
pub struct sumfact_gemm_batch;

impl Handle for sumfact_gemm_batch {
    type Object = GemmBatch;
    const KIND: &'static str = "batch of products";
}

impl sumfact_gemm_shape {
    fn checked(self) -> Result<GemmShape> {
        // SAFETY: see the module.
        let (order, transpose_a, transpose_b) = unsafe {
            (
                choice(self.order, "order")?,
                choice(self.transpose_a, "transpose_a")?,
                choice(self.transpose_b, "transpose_b")?,
            )
        };
        Ok(GemmShape { order, transpose_a, transpose_b, m: self.m, n: self.n, k: self.k })
    }
}

impl sumfact_update_shape {
    fn checked(self) -> Result<UpdateShape> {
        // SAFETY: see the module.
        let (order, triangle, transpose) = unsafe {
            (choice(self.order, "order")?, choice(self.triangle, "triangle")?, choice(self.transpose, "transpose")?)
        };
        Ok(UpdateShape { order, triangle, transpose, n: self.n, k: self.k })
    }
}

fn with_vectors<R>(
    handles: [*mut sumfact_vector; 3],
    names: [&str; 3],
    body: impl FnOnce([&Vector; 3]) -> Result<R>,
) -> Result<R> {
    body([&*get(handles[0], names[0])?, &*get(handles[1], names[1])?, &*get(handles[2], names[2])?])
}

fn routine(
    context: *mut sumfact_context,
    matrices: [sumfact_matrix; 3],
    names: [&str; 3],
    body: impl FnOnce(&Context, [Matrix; 3]) -> Result<()>,
) -> sumfact_status {
    call(|| {
        let context = get(context, "context")?;
        with_vectors(matrices.map(|matrix| matrix.vector), names, |vectors| {
            body(
                &context.context,
                [0, 1, 2].map(|index| {
                    let sumfact_matrix { offset, leading, stride, .. } = matrices[index];
                    Matrix { vector: vectors[index], offset, leading, stride }
                }),
            )
        })
    })
}

const NAMES: [&str; 3] = ["A", "B", "C"];

/// C = alpha op(A) op(B) + beta C. As in every routine, a zero beta never reads C, and a zero alpha never A or B.
/// Ownership: borrows. Threads: any. Errors: LEADING_DIMENSION, SIZE_OVERFLOW, vector errors, backend errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_gemm(
    context: *mut sumfact_context,
    shape: sumfact_gemm_shape,
    alpha: sumfact_number,
    a: sumfact_matrix,
    b: sumfact_matrix,
    beta: sumfact_number,
    c: sumfact_matrix,
) -> sumfact_status {
    sumfact_gemm_strided(context, shape, 1, alpha, a, b, beta, c)
}

/// sumfact_gemm for `count` products, whose matrices are each a stride after the last.
/// Ownership: borrows. Threads: any. Errors: LEADING_DIMENSION, SIZE_OVERFLOW, vector errors, backend errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_gemm_strided(
    context: *mut sumfact_context,
    shape: sumfact_gemm_shape,
    count: usize,
    alpha: sumfact_number,
    a: sumfact_matrix,
    b: sumfact_matrix,
    beta: sumfact_number,
    c: sumfact_matrix,
) -> sumfact_status {
    routine(context, [a, b, c], NAMES, |context, [a, b, c]| {
        context.gemm_strided(shape.checked()?, count, alpha.value(), a, b, beta.value(), c)
    })
}

/// y = alpha op(A) x + beta y. As in the reference BLAS, y is left alone if A has no entries.
/// Ownership: borrows. Threads: any. Errors: LEADING_DIMENSION, SIZE_OVERFLOW, vector errors, backend errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_gemv(
    context: *mut sumfact_context,
    shape: sumfact_gemv_shape,
    alpha: sumfact_number,
    a: sumfact_matrix,
    x: sumfact_matrix,
    beta: sumfact_number,
    y: sumfact_matrix,
) -> sumfact_status {
    routine(context, [a, x, y], ["A", "x", "y"], |context, [a, x, y]| {
        // SAFETY: see the module.
        let (order, transpose) = unsafe { (choice(shape.order, "order")?, choice(shape.transpose, "transpose")?) };
        context.gemv(GemvShape { order, transpose, m: shape.m, n: shape.n }, alpha.value(), a, x, beta.value(), y)
    })
}

/// C = alpha op(A) op(B)^H + conj(alpha) op(B) op(A)^H + beta C, with a real diagonal.
/// Ownership: borrows. Threads: any.
/// Errors: INVALID_ARGUMENT, LEADING_DIMENSION, SIZE_OVERFLOW, vector errors, backend errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_her2k(
    context: *mut sumfact_context,
    shape: sumfact_update_shape,
    alpha: sumfact_number,
    a: sumfact_matrix,
    b: sumfact_matrix,
    beta: f64,
    c: sumfact_matrix,
) -> sumfact_status {
    routine(context, [a, b, c], NAMES, |context, [a, b, c]| {
        context.her2k(shape.checked()?, alpha.value(), a, b, beta, c)
    })
}

/// C = alpha op(A) op(A)^H + beta C, with a real diagonal.
/// Ownership: borrows. Threads: any.
/// Errors: INVALID_ARGUMENT, LEADING_DIMENSION, SIZE_OVERFLOW, vector errors, backend errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_herk(
    context: *mut sumfact_context,
    shape: sumfact_update_shape,
    alpha: f64,
    a: sumfact_matrix,
    beta: f64,
    c: sumfact_matrix,
) -> sumfact_status {
    routine(context, [a, a, c], NAMES, |context, [a, _, c]| context.herk(shape.checked()?, alpha, a, beta, c))
}

/// C = alpha op(A) op(B)^T + alpha op(B) op(A)^T + beta C
/// Ownership: borrows. Threads: any.
/// Errors: INVALID_ARGUMENT, LEADING_DIMENSION, SIZE_OVERFLOW, vector errors, backend errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_syr2k(
    context: *mut sumfact_context,
    shape: sumfact_update_shape,
    alpha: sumfact_number,
    a: sumfact_matrix,
    b: sumfact_matrix,
    beta: sumfact_number,
    c: sumfact_matrix,
) -> sumfact_status {
    routine(context, [a, b, c], NAMES, |context, [a, b, c]| {
        context.syr2k(shape.checked()?, alpha.value(), a, b, beta.value(), c)
    })
}

/// C = alpha op(A) op(A)^T + beta C
/// Ownership: borrows. Threads: any.
/// Errors: INVALID_ARGUMENT, LEADING_DIMENSION, SIZE_OVERFLOW, vector errors, backend errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_syrk(
    context: *mut sumfact_context,
    shape: sumfact_update_shape,
    alpha: sumfact_number,
    a: sumfact_matrix,
    beta: sumfact_number,
    c: sumfact_matrix,
) -> sumfact_status {
    routine(context, [a, a, c], NAMES, |context, [a, _, c]| {
        context.syrk(shape.checked()?, alpha.value(), a, beta.value(), c)
    })
}

/// Prepares `count` products whose matrices start at those entries of three vectors.
/// Ownership: new handle. Threads: any. Errors: LEADING_DIMENSION, SIZE_OVERFLOW, OVERLAP, DEVICE, CAPTURING.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_gemm_batch_create(
    context: *mut sumfact_context,
    scalar: MaybeUninit<ScalarType>,
    shape: sumfact_gemm_shape,
    count: usize,
    a_offsets: *const usize,
    lda: usize,
    b_offsets: *const usize,
    ldb: usize,
    c_offsets: *const usize,
    ldc: usize,
    batch: *mut *mut sumfact_gemm_batch,
) -> sumfact_status {
    // SAFETY: see the module.
    call(|| unsafe {
        let (context, slot) = (get(context, "context")?, result_slot(batch, "batch")?);
        let lists = [
            array(a_offsets, count, "a_offsets")?,
            array(b_offsets, count, "b_offsets")?,
            array(c_offsets, count, "c_offsets")?,
        ];
        slot.write(handles::create(context.context.gemm_batch(
            choice(scalar, "scalar")?,
            shape.checked()?,
            [lda, ldb, ldc],
            lists,
        )?));
        Ok(())
    })
}

/// Prepares `count` products whose matrices start at those addresses, in the memory that the backend computes in.
/// The lists themselves are on the host.
/// Ownership: new handle; the matrices stay the caller's, and must outlive the work that the batch queues.
/// Threads: any. Errors: INVALID_ARGUMENT, LEADING_DIMENSION, SIZE_OVERFLOW, OVERLAP, DEVICE, CAPTURING.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_gemm_batch_create_pointers(
    context: *mut sumfact_context,
    scalar: MaybeUninit<ScalarType>,
    shape: sumfact_gemm_shape,
    count: usize,
    a: *const *mut c_void,
    lda: usize,
    b: *const *mut c_void,
    ldb: usize,
    c: *const *mut c_void,
    ldc: usize,
    batch: *mut *mut sumfact_gemm_batch,
) -> sumfact_status {
    // SAFETY: see the module.
    call(|| unsafe {
        let (context, slot, shape) = (get(context, "context")?, result_slot(batch, "batch")?, shape.checked()?);
        slot.write(handles::create(with_scalar!(choice(scalar, "scalar")?, T => {
            let lists = [array(a.cast(), count, "a")?, array(b.cast(), count, "b")?, array(c.cast(), count, "c")?];
            context.context.gemm_batch_of_pointers::<T>(shape, [lda, ldb, ldc], lists)?
        })));
        Ok(())
    })
}

fn with_batch(
    batch: *const sumfact_gemm_batch,
    vectors: [*mut sumfact_vector; 3],
    body: impl FnOnce(&GemmBatch, Option<[&Vector; 3]>) -> Result<()>,
) -> sumfact_status {
    call(|| match (get(batch, "batch")?, vectors.iter().all(|vector| vector.is_null())) {
        (batch, true) => body(&batch, None),
        (batch, false) => with_vectors(vectors, NAMES, |vectors| body(&batch, Some(vectors))),
    })
}

/// C = alpha op(A) op(B) + beta C for each product. For a batch of pointers, the three vectors are null.
/// Ownership: borrows. Threads: any; no lease guards a batch of pointers, so nothing else may write its matrices or
/// read its C meanwhile. Errors: INVALID_ARGUMENT, vector errors, backend errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_gemm_batch_apply(
    batch: *const sumfact_gemm_batch,
    alpha: sumfact_number,
    a: *mut sumfact_vector,
    b: *mut sumfact_vector,
    beta: sumfact_number,
    c: *mut sumfact_vector,
) -> sumfact_status {
    with_batch(batch, [a, b, c], |batch, vectors| batch.apply(alpha.value(), beta.value(), vectors))
}

/// As sumfact_gemm_batch_apply, with an alpha and a beta for each product.
/// Ownership: borrows. Threads: any; no lease guards a batch of pointers, so nothing else may write its matrices or
/// read its C meanwhile. Errors: INVALID_ARGUMENT, vector errors, backend errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_gemm_batch_apply_each(
    batch: *const sumfact_gemm_batch,
    alphas: *mut sumfact_vector,
    a: *mut sumfact_vector,
    b: *mut sumfact_vector,
    betas: *mut sumfact_vector,
    c: *mut sumfact_vector,
) -> sumfact_status {
    with_batch(batch, [a, b, c], |batch, vectors| {
        batch.apply_each(&*get(alphas, "alphas")?, &*get(betas, "betas")?, vectors)
    })
}

/// Releases the batch.
/// Ownership: ends the handle. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_gemm_batch_destroy(batch: *mut sumfact_gemm_batch) -> sumfact_status {
    call(|| handles::destroy(batch, |_| Ok(())))
}
