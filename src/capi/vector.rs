//! Vectors.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use super::context::sumfact_context;
use super::handles::{self, Handle, get};
use super::{call, sumfact_status};
use crate::boundary::{choice, result_slot};
use crate::error::ensure;
use crate::scalar::with_scalar;
use crate::{Access, Complex64, Memory, Norm, Ownership, ScalarType, Vector};

/// An array of one scalar type, whose values move between host and device only when needed.
pub struct sumfact_vector;

impl Handle for sumfact_vector {
    type Object = Vector;
    const KIND: &'static str = "vector";
}

/// A coefficient or result, for any scalar type. For a real vector, the imaginary part is zero.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sumfact_number {
    /// The real part.
    pub re: f64,
    /// The imaginary part.
    pub im: f64,
}

impl sumfact_number {
    pub(super) fn value(self) -> Complex64 {
        Complex64::new(self.re, self.im)
    }
}

/// Creates a vector with no values yet. Memory is allocated on each side when that side is first used.
/// Ownership: new handle. Threads: any. Errors: SIZE_OVERFLOW.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_vector_create(
    context: *mut sumfact_context,
    scalar: MaybeUninit<ScalarType>,
    length: usize,
    vector: *mut *mut sumfact_vector,
) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        let (scalar, slot) = unsafe { (choice(scalar, "scalar")?, result_slot(vector, "vector")?) };
        slot.write(handles::create(get(context, "context")?.context.vector(scalar, length)?));
        Ok(())
    })
}

/// Releases the vector, unless it is leased. This does not bring its values into a borrowed array.
/// Ownership: ends the handle; the arrays that the vector owns are freed with it.
/// Threads: any, while no other thread starts a lease. Errors: DESTROY_LEASED.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_vector_destroy(vector: *mut sumfact_vector) -> sumfact_status {
    call(|| {
        handles::destroy(vector, |vector| {
            ensure!(!vector.is_leased(), DestroyLeased, "the vector is leased; restore it before destroying it");
            Ok(())
        })
    })
}

/// The number of entries.
/// Ownership: borrows. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_vector_length(vector: *const sumfact_vector, length: *mut usize) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        unsafe { result_slot(length, "length")? }.write(get(vector, "vector")?.len());
        Ok(())
    })
}

/// The type of the entries.
/// Ownership: borrows. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_vector_scalar(
    vector: *const sumfact_vector,
    scalar: *mut ScalarType,
) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        unsafe { result_slot(scalar, "scalar")? }.write(get(vector, "vector")?.scalar());
        Ok(())
    })
}

/// Leases the array in either memory until sumfact_vector_restore. There are any number of readers, or one writer.
/// `scalar` is the type that the caller takes the entries for. A device array is ready for work queued on the
/// context's stream; the call does not wait for it.
/// Ownership: the caller may use the array until the lease ends, and does not free it. Threads: any.
/// Errors: SCALAR_TYPE, UNSUPPORTED, lease errors, DEVICE, CAPTURING.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_vector_get(
    vector: *mut sumfact_vector,
    scalar: MaybeUninit<ScalarType>,
    memory: MaybeUninit<Memory>,
    access: MaybeUninit<Access>,
    array: *mut *mut c_void,
) -> sumfact_status {
    // SAFETY: see the module.
    call(|| unsafe {
        let (vector, slot) = (get(vector, "vector")?, result_slot(array, "array")?);
        let (memory, access) = (choice(memory, "memory")?, choice(access, "access")?);
        slot.write(with_scalar!(choice(scalar, "scalar")?, T => vector.get::<T>(memory, access)?.cast()));
        Ok(())
    })
}

/// Ends one lease.
/// Ownership: the lease's array may no longer be used. Threads: any, not only the one that took the lease.
/// Errors: NOT_LEASED; DEVICE or CAPTURING, after which the lease has ended too.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_vector_restore(vector: *mut sumfact_vector) -> sumfact_status {
    call(|| get(vector, "vector")?.restore())
}

/// Sets the values from an array of the vector's length. After a failure, the array is still the caller's.
/// A borrowed or owned array is touched only under a lease from then on. A device array outlives the work queued
/// on it.
/// Ownership: as `ownership` says; a borrowed array must outlive the vector, which an operator or a tensor may keep
/// alive. Threads: any. Errors: SCALAR_TYPE, INVALID_ARGUMENT, UNSUPPORTED, OVERLAP, LEASED, backend errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_vector_set(
    vector: *mut sumfact_vector,
    scalar: MaybeUninit<ScalarType>,
    memory: MaybeUninit<Memory>,
    ownership: MaybeUninit<Ownership>,
    array: *const c_void,
) -> sumfact_status {
    // SAFETY: see the module.
    call(|| unsafe {
        let vector = get(vector, "vector")?;
        let (memory, ownership) = (choice(memory, "memory")?, choice(ownership, "ownership")?);
        with_scalar!(choice(scalar, "scalar")?, T => vector.set_pointer::<T>(memory, ownership, array.cast_mut().cast()))
    })
}

/// Takes back a borrowed or owned array, holding the vector's current values.
/// The vector keeps its values only if they are also in the other memory.
/// Ownership: the array is the caller's again, to free. Threads: any.
/// Errors: SCALAR_TYPE, NOTHING_TO_TAKE, lease errors, DEVICE, CAPTURING.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_vector_take(
    vector: *mut sumfact_vector,
    scalar: MaybeUninit<ScalarType>,
    memory: MaybeUninit<Memory>,
    array: *mut *mut c_void,
) -> sumfact_status {
    // SAFETY: see the module.
    call(|| unsafe {
        let (vector, slot, memory) = (get(vector, "vector")?, result_slot(array, "array")?, choice(memory, "memory")?);
        slot.write(with_scalar!(choice(scalar, "scalar")?, T => vector.take_pointer::<T>(memory)?.cast()));
        Ok(())
    })
}

/// Brings the values into one memory now, rather than at their next use there.
/// Ownership: borrows. Threads: any. Errors: UNSUPPORTED, lease errors, DEVICE, CAPTURING.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_vector_sync(
    vector: *mut sumfact_vector,
    memory: MaybeUninit<Memory>,
) -> sumfact_status {
    // SAFETY: see the module.
    call(|| get(vector, "vector")?.sync(unsafe { choice(memory, "memory")? }))
}

/// Sets every entry.
/// Ownership: borrows. Threads: any. Errors: SCALAR_TYPE, LEASED, backend errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_vector_fill(vector: *mut sumfact_vector, value: sumfact_number) -> sumfact_status {
    call(|| get(vector, "vector")?.fill(value.value()))
}

/// vector = x
/// Ownership: borrows. Threads: any. Errors: vector errors, backend errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_vector_copy(vector: *mut sumfact_vector, x: *const sumfact_vector) -> sumfact_status {
    call(|| get(vector, "vector")?.copy_from(&*get(x, "x")?))
}

/// vector = alpha vector
/// Ownership: borrows. Threads: any. Errors: SCALAR_TYPE, lease errors, backend errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_vector_scale(vector: *mut sumfact_vector, alpha: sumfact_number) -> sumfact_status {
    call(|| get(vector, "vector")?.scale(alpha.value()))
}

/// vector = alpha x + vector
/// Ownership: borrows. Threads: any. Errors: vector errors, backend errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_vector_axpy(
    vector: *mut sumfact_vector,
    alpha: sumfact_number,
    x: *const sumfact_vector,
) -> sumfact_status {
    call(|| get(vector, "vector")?.axpy(alpha.value(), &*get(x, "x")?))
}

/// vector = alpha x + beta vector
/// Ownership: borrows. Threads: any. Errors: vector errors, backend errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_vector_axpby(
    vector: *mut sumfact_vector,
    alpha: sumfact_number,
    x: *const sumfact_vector,
    beta: sumfact_number,
) -> sumfact_status {
    call(|| get(vector, "vector")?.axpby(alpha.value(), &*get(x, "x")?, beta.value()))
}

/// vector = x y, entry by entry. Either input may be the vector itself.
/// Ownership: borrows. Threads: any. Errors: vector errors, backend errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_vector_pointwise_product(
    vector: *mut sumfact_vector,
    x: *const sumfact_vector,
    y: *const sumfact_vector,
) -> sumfact_status {
    call(|| get(vector, "vector")?.pointwise_product(&*get(x, "x")?, &*get(y, "y")?))
}

/// Inverts every entry. Zeros stay zero.
/// Ownership: borrows. Threads: any. Errors: lease errors, backend errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_vector_reciprocal(vector: *mut sumfact_vector) -> sumfact_status {
    call(|| get(vector, "vector")?.reciprocal())
}

/// The sum of conj(x) y, accumulated in double precision. It waits for the device.
/// Ownership: borrows. Threads: any. Errors: CONTEXT_MISMATCH, SCALAR_TYPE, LENGTH, lease errors, backend errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_vector_dot(
    x: *const sumfact_vector,
    y: *const sumfact_vector,
    result: *mut sumfact_number,
) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        let slot = unsafe { result_slot(result, "result")? };
        let Complex64 { re, im } = get(x, "x")?.dot(&*get(y, "y")?)?;
        slot.write(sumfact_number { re, im });
        Ok(())
    })
}

/// A norm, accumulated in double precision. It waits for the device.
/// Ownership: borrows. Threads: any. Errors: lease errors, backend errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_vector_norm(
    vector: *const sumfact_vector,
    norm: MaybeUninit<Norm>,
    result: *mut f64,
) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        let (norm, slot) = unsafe { (choice(norm, "norm")?, result_slot(result, "result")?) };
        slot.write(get(vector, "vector")?.norm(norm)?);
        Ok(())
    })
}
