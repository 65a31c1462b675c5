//! Stands in for ROCm's libraries, on the kernel emulator. It is built as an example only to get a shared library.
//!
//! Linked under the names `libamdhip64.so.6`, `libhiprtc.so.6`, `libamd_comgr.so.2` and `libhipblas.so.2`, it lets the
//! real HIP driver run with no GPU.
//! `STAND_IN_ROCM` names a real ROCm, whose hipRTC must accept the kernels too.
//!
//! # Safety
//! Callers keep the rules of the HIP API for pointers and handles. This is the invariant behind each `unsafe` block.
#![allow(non_snake_case)]

mod blas;
mod compiler;
#[allow(dead_code)]
#[path = "../emulator/mod.rs"]
mod emulator;
mod runtime;
