//! The C ABI of the BLAS and of contractions.

use std::ffi::{c_char, c_int};

use sumfact::{Complex64, Memory, Ownership, ScalarType, Vector};

use crate::peer::Pointer;
use crate::support::Outcome;
use crate::support::c::{Handle, check, sumfact_vector_create, sumfact_vector_set};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Matrix(pub Handle, pub [usize; 3]);

/// The flags and the sizes of any of the three kinds of shape.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Shape<const FLAGS: usize, const SIZES: usize>(pub [c_int; FLAGS], pub [usize; SIZES]);

#[repr(C)]
pub struct Tiling(pub usize, pub *const usize);

type Number = Complex64;

unsafe extern "C" {
    pub safe fn sumfact_gemm_strided(
        context: Handle,
        shape: Shape<3, 3>,
        count: usize,
        alpha: Number,
        a: Matrix,
        b: Matrix,
        beta: Number,
        c: Matrix,
    ) -> c_int;
    pub safe fn sumfact_gemv(
        context: Handle,
        shape: Shape<2, 2>,
        alpha: Number,
        a: Matrix,
        x: Matrix,
        beta: Number,
        y: Matrix,
    ) -> c_int;
    pub safe fn sumfact_her2k(
        context: Handle,
        shape: Shape<3, 2>,
        alpha: Number,
        a: Matrix,
        b: Matrix,
        beta: f64,
        c: Matrix,
    ) -> c_int;
    pub safe fn sumfact_herk(context: Handle, shape: Shape<3, 2>, alpha: f64, a: Matrix, beta: f64, c: Matrix)
    -> c_int;
    pub safe fn sumfact_syr2k(
        context: Handle,
        shape: Shape<3, 2>,
        alpha: Number,
        a: Matrix,
        b: Matrix,
        beta: Number,
        c: Matrix,
    ) -> c_int;
    pub safe fn sumfact_syrk(
        context: Handle,
        shape: Shape<3, 2>,
        alpha: Number,
        a: Matrix,
        beta: Number,
        c: Matrix,
    ) -> c_int;
    pub fn sumfact_tensor_create(
        context: Handle,
        scalar: ScalarType,
        rank: usize,
        tilings: *const Tiling,
        flags: u32,
        tensor: &mut Handle,
    ) -> c_int;
    pub safe fn sumfact_tensor_vector(tensor: Handle, vector: &mut Handle) -> c_int;
    pub safe fn sumfact_tensor_destroy(tensor: Handle) -> c_int;
    pub fn sumfact_contraction_create(
        expression: *const c_char,
        a: Handle,
        b: Handle,
        c: Handle,
        workspace: usize,
        flags: u32,
        plan: &mut Handle,
    ) -> c_int;
    pub safe fn sumfact_contraction_apply(
        plan: Handle,
        alpha: Number,
        a: Handle,
        b: Handle,
        beta: Number,
        c: Handle,
    ) -> c_int;
    pub safe fn sumfact_contraction_destroy(plan: Handle) -> c_int;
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
    array: Pointer,
) -> Outcome<Handle> {
    let mut own = vector.unwrap_or(std::ptr::null_mut());
    if vector.is_none() {
        check(sumfact_vector_create(context, model.scalar(), model.len(), &mut own))?;
    }
    // SAFETY: the caller's promise.
    check(unsafe { sumfact_vector_set(own, model.scalar(), memory, Ownership::Borrow as c_int, array) }).map(|()| own)
}
