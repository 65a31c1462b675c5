//! sumfact's C ABI.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;

use sumfact::{
    BasisShape, Complex64, Layout, Memory, Ownership, Quadrature, RestrictionShape, Scalar, ScalarType, Vector,
};

use super::Outcome;

/// A `sumfact_space`, or a `sumfact_coefficient`.
#[repr(C)]
pub struct Pair<T>(pub T, pub Handle);

pub type Handle = *mut c_void;

unsafe extern "C" {
    pub safe fn sumfact_last_error() -> *const c_char;
    pub fn sumfact_context_create(resource: *const c_char, context: &mut Handle) -> c_int;
    pub safe fn sumfact_context_memory(context: Handle, memory: &mut c_int) -> c_int;
    pub safe fn sumfact_context_synchronize(context: Handle) -> c_int;
    pub safe fn sumfact_vector_create(context: Handle, scalar: ScalarType, len: usize, vector: &mut Handle) -> c_int;
    pub fn sumfact_vector_set(
        vector: Handle,
        scalar: ScalarType,
        memory: Memory,
        ownership: c_int,
        array: *const c_void,
    ) -> c_int;
    pub safe fn sumfact_vector_get(
        vector: Handle,
        scalar: ScalarType,
        memory: Memory,
        access: c_int,
        array: &mut Handle,
    ) -> c_int;
    pub safe fn sumfact_vector_restore(vector: Handle) -> c_int;
    pub safe fn sumfact_vector_sync(vector: Handle, memory: c_int) -> c_int;
    pub safe fn sumfact_vector_fill(vector: Handle, value: Complex64) -> c_int;
    pub safe fn sumfact_vector_destroy(vector: Handle) -> c_int;
    pub safe fn sumfact_basis_create_lagrange(
        context: Handle,
        scalar: ScalarType,
        shape: BasisShape,
        rule: Quadrature,
        basis: &mut Handle,
    ) -> c_int;
    pub safe fn sumfact_basis_apply(
        basis: Handle,
        flags: u32,
        layout: Layout,
        elements: usize,
        input: Handle,
        output: Handle,
    ) -> c_int;
    pub safe fn sumfact_basis_destroy(basis: Handle) -> c_int;
    pub fn sumfact_restriction_create(
        context: Handle,
        shape: RestrictionShape,
        stride: usize,
        offsets: *const u32,
        result: &mut Handle,
    ) -> c_int;
    pub safe fn sumfact_restriction_destroy(restriction: Handle) -> c_int;
    pub safe fn sumfact_operator_create_model(
        model: c_int,
        coefficient: &Pair<f64>,
        mesh: Pair<Handle>,
        coordinates: Handle,
        space: Pair<Handle>,
        result: &mut Handle,
    ) -> c_int;
    pub safe fn sumfact_operator_apply(operator: Handle, flags: u32, input: Handle, output: Handle) -> c_int;
    pub safe fn sumfact_operator_diagonal(operator: Handle, flags: u32, output: Handle) -> c_int;
    pub safe fn sumfact_operator_destroy(operator: Handle) -> c_int;
}

pub fn check(status: c_int) -> Outcome {
    // SAFETY: the message is never null, and is copied at once.
    if status == 0 { Ok(()) } else { Err(unsafe { CStr::from_ptr(sumfact_last_error()) }.to_string_lossy().into()) }
}

pub fn open(resource: &str) -> Outcome<Handle> {
    let mut context = null_mut();
    // SAFETY: the string outlives the call.
    check(unsafe { sumfact_context_create(CString::new(resource)?.as_ptr(), &mut context) })?;
    Ok(context)
}

/// A vector of that length, with any values given put where the backend computes.
pub fn vector<T: Scalar>(context: Handle, len: usize, values: Option<&[T]>) -> Outcome<Handle> {
    let (mut vector, mut memory) = (null_mut(), 0);
    check(sumfact_vector_create(context, T::TYPE, len, &mut vector))?;
    if let Some(values) = values {
        // SAFETY: the array has the vector's length, and is copied.
        check(unsafe { sumfact_vector_set(vector, T::TYPE, Memory::Host, 0, values[..len].as_ptr().cast()) })?;
        check(sumfact_context_memory(context, &mut memory))?;
        check(sumfact_vector_sync(vector, memory))?;
    }
    Ok(vector)
}

/// # Safety
/// The vector has that length.
pub unsafe fn inspect<T: Scalar>(vector: Handle, len: usize, inspect: &dyn Fn(&[T]) -> Outcome<f64>) -> Outcome<f64> {
    let mut array = null_mut();
    check(sumfact_vector_get(vector, T::TYPE, Memory::Host, 0, &mut array))?;
    // SAFETY: the lease covers this many entries.
    let result = inspect(unsafe { std::slice::from_raw_parts(array.cast(), len) });
    check(sumfact_vector_restore(vector)).and(result)
}

pub fn destroy_job(operator: Handle, vectors: [Handle; 2]) {
    assert_eq!((sumfact_operator_destroy(operator), vectors.map(|vector| sumfact_vector_destroy(vector))), (0, [0; 2]));
}

/// Makes a C vector use the array of a Rust one, or creates one that does.
///
/// # Safety
/// The array is the model's in that memory, and outlives the vector.
pub unsafe fn borrow(
    context: Handle,
    vector: Option<Handle>,
    model: &Vector,
    memory: Memory,
    array: Handle,
) -> Outcome<Handle> {
    let mut own = vector.unwrap_or(std::ptr::null_mut());
    if vector.is_none() {
        check(sumfact_vector_create(context, model.scalar(), model.len(), &mut own))?;
    }
    // SAFETY: the caller's promise.
    check(unsafe { sumfact_vector_set(own, model.scalar(), memory, Ownership::Borrow as c_int, array) }).map(|()| own)
}
