//! `CeedQFunctionContext`.

use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::Plugin;
use super::api::{CeedQFunctionContext, Object, api, destroy, query};
use super::vector::memory;
use crate::boundary::Numbered;
use crate::error::{Result, error};
use crate::{Access, Buffer, Context, Ownership};

#[derive(Default)]
pub(super) struct Adapted {
    /// Its size comes with the data.
    pub(super) buffer: Mutex<Option<Buffer>>,
    /// libCEED tells the backend only when the last reader leaves.
    leases: AtomicUsize,
}

pub(super) unsafe extern "C" fn create(handle: CeedQFunctionContext) -> c_int {
    let callbacks = [
        (c"Destroy", destroy::<CeedQFunctionContext, Adapted> as *const ()),
        (c"HasValidData", has_valid_data as _),
        (c"HasBorrowedDataOfType", has_borrowed_data as _),
        (c"SetData", set_data as _),
        (c"TakeData", take_data as _),
        (c"GetData", get_data::<{ Access::ReadWrite as i32 }> as _),
        (c"GetDataRead", get_data::<{ Access::Read as i32 }> as _),
        (c"RestoreData", restore_data as _),
        (c"RestoreDataRead", restore_data as _),
    ];
    // SAFETY: see the module. These are the signatures in ceed-impl.h.
    handle.respond(c"CeedQFunctionContextCreate", || unsafe { handle.install(Adapted::default(), &callbacks) })
}

/// # Safety
/// The handle is one of ours.
unsafe fn on_buffer(
    handle: CeedQFunctionContext,
    function: &'static CStr,
    body: impl FnOnce(&Context, &mut Option<Buffer>) -> Result<()>,
) -> c_int {
    // SAFETY: the caller's promise.
    handle.respond(function, || unsafe {
        body(&handle.ceed().data::<Plugin>().context, &mut handle.data::<Adapted>().buffer.lock())
    })
}

fn present(buffer: &Option<Buffer>) -> Result<&Buffer> {
    buffer.as_ref().ok_or_else(|| error!(Uninitialized, "the context has no data"))
}

unsafe extern "C" fn has_valid_data(handle: CeedQFunctionContext, answer: *mut bool) -> c_int {
    // SAFETY: see the module.
    unsafe {
        on_buffer(handle, c"CeedQFunctionContextHasValidData", |_, buffer| {
            answer.write(buffer.as_ref().is_some_and(Buffer::is_written));
            Ok(())
        })
    }
}

unsafe extern "C" fn has_borrowed_data(handle: CeedQFunctionContext, number: c_int, answer: *mut bool) -> c_int {
    // SAFETY: see the module.
    unsafe {
        on_buffer(handle, c"CeedQFunctionContextHasBorrowedDataOfType", |context, buffer| {
            let memory = memory(context, number)?;
            answer.write(buffer.as_ref().is_some_and(|buffer| buffer.is_borrowing(memory)));
            Ok(())
        })
    }
}

unsafe extern "C" fn set_data(handle: CeedQFunctionContext, number: c_int, mode: c_int, data: *mut u8) -> c_int {
    // SAFETY: see the module.
    unsafe {
        on_buffer(handle, c"CeedQFunctionContextSetData", |context, buffer| {
            let (bytes, ownership) =
                (query(0, |bytes| (api().context_size)(handle, bytes))?, Ownership::checked(mode, "the copy mode")?);
            // Keeping the buffer keeps its device array. A copy must not land in an array that was borrowed before.
            let is_lent = |buffer: &Buffer| {
                [crate::Memory::Host, crate::Memory::Device].iter().any(|&memory| buffer.is_borrowing(memory))
            };
            let kept = buffer
                .clone()
                .filter(|buffer| buffer.bytes() == bytes && (ownership != Ownership::Copy || !is_lent(buffer)));
            let next = kept.map_or_else(|| context.buffer(bytes), Ok)?;
            next.set_pointer(memory(context, number)?, ownership, data)?;
            *buffer = Some(next);
            Ok(())
        })
    }
}

unsafe extern "C" fn take_data(handle: CeedQFunctionContext, number: c_int, data: *mut *mut u8) -> c_int {
    // SAFETY: see the module.
    unsafe {
        on_buffer(handle, c"CeedQFunctionContextTakeData", |context, buffer| {
            data.write(present(buffer)?.take_pointer(memory(context, number)?)?);
            Ok(())
        })
    }
}

unsafe extern "C" fn get_data<const ACCESS: i32>(
    handle: CeedQFunctionContext,
    number: c_int,
    data: *mut *mut u8,
) -> c_int {
    // SAFETY: see the module.
    unsafe {
        on_buffer(handle, c"CeedQFunctionContextGetData", |context, buffer| {
            data.write(present(buffer)?.get(memory(context, number)?, Access::checked(ACCESS, "the access")?)?);
            handle.data::<Adapted>().leases.fetch_add(1, Ordering::Relaxed);
            Ok(())
        })
    }
}

unsafe extern "C" fn restore_data(handle: CeedQFunctionContext) -> c_int {
    // SAFETY: see the module.
    unsafe {
        on_buffer(handle, c"CeedQFunctionContextRestoreData", |_, buffer| {
            (0..handle.data::<Adapted>().leases.swap(0, Ordering::Relaxed)).try_for_each(|_| present(buffer)?.restore())
        })
    }
}
