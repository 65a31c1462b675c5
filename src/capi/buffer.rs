//! Buffers.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use super::context::sumfact_context;
use super::handles::{self, Handle, get};
use super::{call, sumfact_status};
use crate::boundary::{choice, result_slot};
use crate::error::ensure;
use crate::{Access, Buffer, Memory, Ownership};

/// Bytes that move between host and device as a vector's entries do: the context of a pointwise function.
pub struct sumfact_buffer;

impl Handle for sumfact_buffer {
    type Object = Buffer;
    const KIND: &'static str = "buffer";
}

/// Creates a buffer with no contents yet.
/// Ownership: new handle. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_buffer_create(
    context: *mut sumfact_context,
    bytes: usize,
    buffer: *mut *mut sumfact_buffer,
) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        unsafe { result_slot(buffer, "buffer")? }
            .write(handles::create(get(context, "context")?.context.buffer(bytes)?));
        Ok(())
    })
}

/// As sumfact_vector_destroy.
/// Ownership: ends the handle; the arrays that the buffer owns are freed with it.
/// Threads: any, while no other thread starts a lease. Errors: DESTROY_LEASED.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_buffer_destroy(buffer: *mut sumfact_buffer) -> sumfact_status {
    call(|| {
        handles::destroy(buffer, |buffer| {
            ensure!(!buffer.is_leased(), DestroyLeased, "the buffer is leased; restore it before destroying it");
            Ok(())
        })
    })
}

/// As sumfact_vector_set.
/// Ownership: as `ownership` says; a borrowed array must outlive the buffer, which a function may keep alive.
/// Threads: any. Errors: INVALID_ARGUMENT, UNSUPPORTED, OVERLAP, LEASED, DEVICE, CAPTURING.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_buffer_set(
    buffer: *mut sumfact_buffer,
    memory: MaybeUninit<Memory>,
    ownership: MaybeUninit<Ownership>,
    data: *const c_void,
) -> sumfact_status {
    // SAFETY: see the module.
    call(|| unsafe {
        get(buffer, "buffer")?.set_pointer(
            choice(memory, "memory")?,
            choice(ownership, "ownership")?,
            data.cast_mut().cast(),
        )
    })
}

/// As sumfact_vector_take.
/// Ownership: the array is the caller's again, to free. Threads: any.
/// Errors: NOTHING_TO_TAKE, lease errors, DEVICE, CAPTURING.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_buffer_take(
    buffer: *mut sumfact_buffer,
    memory: MaybeUninit<Memory>,
    data: *mut *mut c_void,
) -> sumfact_status {
    // SAFETY: see the module.
    call(|| unsafe {
        result_slot(data, "data")?.write(get(buffer, "buffer")?.take_pointer(choice(memory, "memory")?)?.cast());
        Ok(())
    })
}

/// As sumfact_vector_get.
/// Ownership: the caller may use the array until the lease ends, and does not free it. Threads: any.
/// Errors: UNSUPPORTED, lease errors, DEVICE, CAPTURING.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_buffer_get(
    buffer: *mut sumfact_buffer,
    memory: MaybeUninit<Memory>,
    access: MaybeUninit<Access>,
    data: *mut *mut c_void,
) -> sumfact_status {
    // SAFETY: see the module.
    call(|| unsafe {
        result_slot(data, "data")?
            .write(get(buffer, "buffer")?.get(choice(memory, "memory")?, choice(access, "access")?)?.cast());
        Ok(())
    })
}

/// As sumfact_vector_restore.
/// Ownership: the lease's array may no longer be used. Threads: any, not only the one that took the lease.
/// Errors: NOT_LEASED; DEVICE or CAPTURING, after which the lease has ended too.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_buffer_restore(buffer: *mut sumfact_buffer) -> sumfact_status {
    call(|| get(buffer, "buffer")?.restore())
}
