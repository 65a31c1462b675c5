//! The C ABI of the BLAS and of contractions.

use std::ffi::{c_char, c_int};

use sumfact::{Complex64, ScalarType};

use crate::support::c::Handle;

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
