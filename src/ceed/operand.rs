//! The vectors that a callback computes on, whichever backend made them.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use super::api::{Ceed, CeedVector, Object, api, check, query};
use super::vector::Adapted;
use crate::error::Result;
use crate::{Access, Context, Memory, Ownership, Scalar, Vector};

const HOST: c_int = Memory::Host as c_int;

/// The vector behind a handle, if `ceed` made it. A delegate passes vectors of its own to our objects.
///
/// # Safety
/// `ceed` is one of ours, and the result does not outlive the handle.
pub(super) unsafe fn native<'a>(ceed: Ceed, handle: CeedVector) -> Option<&'a Vector> {
    // SAFETY: every vector of a `Ceed` of ours has this data.
    (handle.ceed() == ceed).then(|| unsafe { &handle.data::<Adapted>().vector })
}

/// Advances libCEED's count of writes, by which a delegate judges whether its copies are stale.
pub(super) fn announce_write(handle: CeedVector) -> Result<()> {
    // SAFETY: the handle is alive. Copying from no array keeps the values.
    check(unsafe { (api().vector_set_array)(handle, HOST, Ownership::Copy as c_int, null_mut()) })
}

/// Lends any backend's vector to `context`, through its host array, for the length of the body.
///
/// `Access::Write` stands for any output: old values are brought along if there are some.
pub(super) fn with_host_array<T: Scalar>(
    context: &Context,
    handle: CeedVector,
    access: Access,
    body: impl FnOnce(&Vector) -> Result<()>,
) -> Result<()> {
    let api = api();
    // SAFETY: the handle is alive, and its array is borrowed only between the get and the restore.
    unsafe {
        let vector = context.vector(T::TYPE, query(0, |length| (api.vector_length)(handle, length))? as usize)?;
        let (get, restore) = match access {
            Access::Read => (api.vector_get_read, api.vector_restore_read),
            Access::Write if !query(false, |has| (api.vector_has_values)(handle, has))? => {
                (api.vector_get_write, api.vector_restore)
            }
            _ => (api.vector_get, api.vector_restore),
        };
        let mut array: *mut c_void = query(null_mut(), |array| get(handle, HOST, array))?;
        let result = (vector.set_pointer::<T>(Memory::Host, Ownership::Borrow, array.cast()))
            .and_then(|()| body(&vector))
            .and_then(|()| vector.sync(Memory::Host));
        drop(vector);
        result.and(check(restore(handle, &mut array)))
    }
}

/// Runs the body on an input of an operation on `output`, which is one of ours.
///
/// # Safety
/// `output` is one of ours.
pub(super) unsafe fn with_input<T: Scalar>(
    output: CeedVector,
    input: CeedVector,
    body: impl FnOnce(&Vector) -> Result<()>,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        match native(output.ceed(), input) {
            Some(vector) => body(vector),
            None => with_host_array::<T>(output.data::<Adapted>().vector.context(), input, Access::Read, body),
        }
    }
}
