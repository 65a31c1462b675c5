//! Contexts.

use std::ffi::{CString, c_char, c_void};

use super::handles::{self, Handle};
use super::{call, sumfact_status};
use crate::boundary::{c_text, result_slot, text};
use crate::{Context, Memory, Stream};

/// A backend on one device. Its vectors and bases keep it alive, so handles may be destroyed in any order.
pub struct sumfact_context;

pub(super) struct Opened {
    pub(super) context: Context,
    backend: CString,
    description: CString,
}

impl Handle for sumfact_context {
    type Object = Opened;
    const KIND: &'static str = "context";
}

/// Opens "auto", "cpu", "cuda" or "hip", with options after a colon, as in "cuda:device=1".
/// Ownership: new handle. Threads: any; the thread's current GPU is the default.
/// Errors: INVALID_ARGUMENT, UNAVAILABLE, DEVICE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_context_create(
    resource: *const c_char,
    context: *mut *mut sumfact_context,
) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        let (resource, slot) = unsafe { (text(resource, "resource")?, result_slot(context, "context")?) };
        let context = Context::new(resource)?;
        let (backend, description) = (c_text(context.backend_name()), c_text(context.description()));
        slot.write(handles::create(Opened { context, backend, description }));
        Ok(())
    })
}

/// Releases the context.
/// Ownership: ends the handle. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_context_destroy(context: *mut sumfact_context) -> sumfact_status {
    call(|| handles::destroy(context, |_| Ok(())))
}

/// The backend's short name, such as "cuda".
/// Ownership: the text is the library's, and lives as long as the handle. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_context_backend(
    context: *const sumfact_context,
    name: *mut *const c_char,
) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        unsafe { result_slot(name, "name")? }.write(handles::get(context, "context")?.backend.as_ptr());
        Ok(())
    })
}

/// The device, and why "auto" passed over any backend.
/// Ownership: the text is the library's, and lives as long as the handle. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_context_description(
    context: *const sumfact_context,
    description: *mut *const c_char,
) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        let slot = unsafe { result_slot(description, "description")? };
        slot.write(handles::get(context, "context")?.description.as_ptr());
        Ok(())
    })
}

/// The memory that the backend computes in.
/// Ownership: borrows. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_context_memory(
    context: *const sumfact_context,
    memory: *mut Memory,
) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        unsafe { result_slot(memory, "memory")? }.write(handles::get(context, "context")?.context.memory());
        Ok(())
    })
}

/// Queues later calls on a cudaStream_t or hipStream_t, behind the calls made so far. Null is the legacy default
/// stream.
/// Ownership: the stream stays the caller's, and must live until it is replaced, or the context and all of its objects
/// are gone. Threads: any, while no other call uses the context. Errors: UNSUPPORTED on the CPU, DEVICE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_context_set_stream(
    context: *mut sumfact_context,
    stream: *mut c_void,
) -> sumfact_status {
    // SAFETY: see the module.
    call(|| unsafe { handles::get(context, "context")?.context.set_stream(Stream(stream)) })
}

/// Waits for all calls made so far.
/// Ownership: borrows. Threads: any. Errors: DEVICE, CAPTURING.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_context_synchronize(context: *mut sumfact_context) -> sumfact_status {
    call(|| handles::get(context, "context")?.context.synchronize())
}
