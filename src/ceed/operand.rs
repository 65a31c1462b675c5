//! The vectors that a callback computes on, whichever backend made them.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use super::Plugin;
use super::api::{Ceed, CeedVector, Handle, Object, api, check, query};
use super::vector::Adapted;
use crate::error::{Result, ensure};
use crate::{Access, Context, Memory, Ownership, Scalar, Vector};

const HOST: c_int = Memory::Host as c_int;

/// The vector behind a handle, if `ceed` made it.
///
/// # Safety
/// `ceed` is one of ours, and the result does not outlive the handle.
pub(super) unsafe fn native<'a>(ceed: Ceed, handle: CeedVector) -> Option<&'a Arc<Vector>> {
    // SAFETY: every vector of a `Ceed` of ours has this data.
    (exists(handle) && handle.ceed() == ceed).then(|| unsafe { &handle.data::<Adapted>().vector })
}

/// Advances libCEED's count of writes, by which a host may judge whether its copies are stale.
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

/// Runs the body on any backend's vector as one of `ceed`'s, and announces a write to it.
///
/// # Safety
/// `ceed` is one of ours.
pub(super) unsafe fn with_operand<T: Scalar>(
    ceed: Ceed,
    handle: CeedVector,
    access: Access,
    body: impl FnOnce(&Vector) -> Result<()>,
) -> Result<()> {
    ensure!(exists(handle), NullArgument, "a vector is required");
    // SAFETY: the caller's promise.
    unsafe {
        let Some(vector) = native(ceed, handle) else {
            return with_host_array::<T>(&ceed.data::<Plugin>().context, handle, access, body);
        };
        body(vector)?;
        if access != Access::Read && vector.is_written() { announce_write(handle) } else { Ok(()) }
    }
}

/// # Safety
/// As for [`with_operand`].
pub(super) unsafe fn with_optional_operand<T: Scalar>(
    ceed: Ceed,
    handle: CeedVector,
    access: Access,
    body: impl FnOnce(Option<&Vector>) -> Result<()>,
) -> Result<()> {
    if exists(handle) {
        // SAFETY: the caller's promise.
        unsafe { with_operand::<T>(ceed, handle, access, |vector| body(Some(vector))) }
    } else {
        body(None)
    }
}

pub(super) fn exists(handle: CeedVector) -> bool {
    ![Handle::NULL, api().no_vector, api().active_vector].contains(&handle)
}
