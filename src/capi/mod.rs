//! The C ABI. `include/sumfact.h` is generated from this module, comments included.
//!
//! # Safety
//! Every pointer argument is null, or points to what the function's comment describes. Handles may be any value.
//! This is the invariant behind each `unsafe` block here.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod assembly;
mod basis;
mod blas;
mod buffer;
mod context;
mod fft;
mod function;
mod handles;
mod operator;
mod points;
mod projection;
mod ranks;
mod restriction;
mod tensor;
mod vector;

use std::cell::RefCell;
use std::ffi::{CString, c_char};

use crate::boundary::c_text;
use crate::error::Result;
use crate::guard::guard;

/// SUMFACT_SUCCESS, or a sumfact_error.
pub type sumfact_status = i32;

/// The status of a call that worked.
pub const SUMFACT_SUCCESS: sumfact_status = 0;

/// The version of this header's ABI. It changes only if a program built for the old one could break.
pub const SUMFACT_ABI_VERSION: u32 = 1;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

fn call(body: impl FnOnce() -> Result<()>) -> sumfact_status {
    let Err(error) = guard(body) else { return SUMFACT_SUCCESS };
    // The message is gone only for calls made while the thread exits.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_text(&error)));
    error.kind() as sumfact_status
}

/// The library's ABI version, to compare with SUMFACT_ABI_VERSION.
/// Ownership: none. Threads: any. Errors: none.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_abi_version() -> u32 {
    SUMFACT_ABI_VERSION
}

/// The library's release, such as "0.1.0".
/// Ownership: the text is static. Threads: any. Errors: none.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The message of this thread's latest failure. Never null.
/// Ownership: the text is the library's, until this thread's next failure or its exit. Threads: any. Errors: none.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Adds sumfact's resources to the libCEED in this process. Call it before CeedInit; a second call does nothing.
/// Ownership: none. Threads: any, while no other thread is in CeedInit or CeedRegister.
/// Errors: UNAVAILABLE without libCEED, INVALID_ARGUMENT if libCEED refuses.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_ceed_register() -> sumfact_status {
    call(crate::register_ceed_backends)
}
