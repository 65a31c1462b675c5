//! `CeedVector`. Our numbers for memories, ownership and norms are libCEED's.

use std::ffi::{CStr, c_int};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Plugin;
use super::api::{CeedVector, Object, api, count, destroy};
use super::operand::{announce_write, with_operand};
use crate::boundary::Numbered;
use crate::error::{Result, ensure};
use crate::spec::MapOp;
use crate::{Access, Context, Memory, Norm, Ownership, Scalar, ScalarType, Vector};

pub(super) struct Adapted {
    pub(super) vector: Arc<Vector>,
    /// libCEED tells the backend only when the last reader leaves.
    leases: AtomicUsize,
}

pub(super) unsafe extern "C" fn create<T: Scalar>(length: isize, handle: CeedVector) -> c_int {
    let callbacks = [
        (c"Destroy", destroy::<CeedVector, Adapted> as *const ()),
        (c"HasValidArray", has_valid_array as _),
        (c"HasBorrowedArrayOfType", has_borrowed_array as _),
        (c"SetArray", set_array::<T> as _),
        (c"TakeArray", take_array::<T> as _),
        (c"SyncArray", sync_array as _),
        (c"GetArray", get_array::<T, { Access::ReadWrite as i32 }> as _),
        (c"GetArrayRead", get_array::<T, { Access::Read as i32 }> as _),
        (c"GetArrayWrite", get_array::<T, { Access::Write as i32 }> as _),
        (c"RestoreArray", restore_array as _),
        (c"RestoreArrayRead", restore_array as _),
        (c"SetValue", set_value::<T> as _),
        (c"Norm", norm::<T> as _),
        (c"Scale", scale::<T> as _),
        (c"AXPY", axpy::<T> as _),
        (c"AXPBY", axpby::<T> as _),
        (c"PointwiseMult", pointwise_mult::<T> as _),
        (c"Reciprocal", reciprocal as _),
    ];
    // SAFETY: see the module. These are the signatures in ceed-impl.h.
    handle.respond(c"CeedVectorCreate", || unsafe {
        let vector = handle.ceed().data::<Plugin>().context.vector(T::TYPE, count(length, "the length")?)?;
        handle.install(Adapted { vector: Arc::new(vector), leases: AtomicUsize::new(0) }, &callbacks)
    })
}

/// # Safety
/// The handle is one of ours.
unsafe fn on_vector(handle: CeedVector, function: &'static CStr, body: impl FnOnce(&Vector) -> Result<()>) -> c_int {
    // SAFETY: the caller's promise.
    handle.respond(function, || body(unsafe { &handle.data::<Adapted>().vector }))
}

/// For operations after which libCEED does not count a write itself.
///
/// # Safety
/// The handle is one of ours.
unsafe fn update(handle: CeedVector, function: &'static CStr, body: impl FnOnce(&Vector) -> Result<()>) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { on_vector(handle, function, |vector| body(vector).and_then(|()| announce_write(handle))) }
}

pub(super) fn memory(context: &Context, number: c_int) -> Result<Memory> {
    let memory = Memory::checked(number, "the memory type")?;
    // libCEED's test runner knows a CPU backend by these words.
    let exists = memory == Memory::Host || context.memory() == Memory::Device;
    ensure!(exists, Unsupported, "Can only provide HOST memory for this backend");
    Ok(memory)
}

unsafe extern "C" fn has_valid_array(handle: CeedVector, answer: *mut bool) -> c_int {
    // SAFETY: see the module.
    unsafe {
        on_vector(handle, c"CeedVectorHasValidArray", |vector| {
            answer.write(vector.is_written());
            Ok(())
        })
    }
}

unsafe extern "C" fn has_borrowed_array(handle: CeedVector, number: c_int, answer: *mut bool) -> c_int {
    // SAFETY: see the module.
    unsafe {
        on_vector(handle, c"CeedVectorHasBorrowedArrayOfType", |vector| {
            answer.write(vector.is_borrowing(memory(vector.context(), number)?));
            Ok(())
        })
    }
}

unsafe extern "C" fn set_array<T: Scalar>(handle: CeedVector, number: c_int, mode: c_int, array: *mut T) -> c_int {
    // SAFETY: see the module.
    unsafe {
        on_vector(handle, c"CeedVectorSetArray", |vector| {
            match (memory(vector.context(), number)?, Ownership::checked(mode, "the copy mode")?) {
                (_, Ownership::Copy) if array.is_null() && vector.is_written() => Ok(()),
                (_, Ownership::Copy) if array.is_null() => vector.fill(0.0),
                (memory, _) if array.is_null() => vector.forget(memory),
                // 1.0 copies into a borrowed array, but a host of 0.12 may have freed it by now.
                (memory, Ownership::Copy) if !api().is_version_1 && vector.is_borrowing(memory) => {
                    vector.forget(memory).and_then(|()| vector.set_pointer(memory, Ownership::Copy, array))
                }
                (memory, ownership) => vector.set_pointer(memory, ownership, array),
            }
        })
    }
}

unsafe extern "C" fn take_array<T: Scalar>(handle: CeedVector, number: c_int, array: *mut *mut T) -> c_int {
    // SAFETY: see the module.
    unsafe {
        on_vector(handle, c"CeedVectorTakeArray", |vector| {
            array.write(vector.take_pointer(memory(vector.context(), number)?)?);
            Ok(())
        })
    }
}

unsafe extern "C" fn sync_array(handle: CeedVector, number: c_int) -> c_int {
    // SAFETY: see the module.
    unsafe { on_vector(handle, c"CeedVectorSyncArray", |vector| vector.sync(memory(vector.context(), number)?)) }
}

unsafe extern "C" fn get_array<T: Scalar, const ACCESS: i32>(
    handle: CeedVector,
    number: c_int,
    array: *mut *mut T,
) -> c_int {
    // SAFETY: see the module.
    unsafe {
        on_vector(handle, c"CeedVectorGetArray", |vector| {
            array.write(vector.get(memory(vector.context(), number)?, Access::checked(ACCESS, "the access")?)?);
            handle.data::<Adapted>().leases.fetch_add(1, Ordering::Relaxed);
            Ok(())
        })
    }
}

unsafe extern "C" fn restore_array(handle: CeedVector) -> c_int {
    // SAFETY: see the module.
    unsafe {
        on_vector(handle, c"CeedVectorRestoreArray", |vector| {
            (0..handle.data::<Adapted>().leases.swap(0, Ordering::Relaxed)).try_for_each(|_| vector.restore())
        })
    }
}

unsafe extern "C" fn set_value<T: Scalar>(handle: CeedVector, value: T) -> c_int {
    // SAFETY: see the module.
    unsafe { on_vector(handle, c"CeedVectorSetValue", |vector| vector.fill(value)) }
}

unsafe extern "C" fn norm<T: Scalar>(handle: CeedVector, number: c_int, result: *mut T) -> c_int {
    // SAFETY: see the module.
    unsafe {
        on_vector(handle, c"CeedVectorNorm", |vector| {
            result.write(T::narrow(vector.norm(Norm::checked(number, "the norm type")?)?.into()));
            Ok(())
        })
    }
}

unsafe extern "C" fn scale<T: Scalar>(handle: CeedVector, alpha: T) -> c_int {
    // SAFETY: see the module.
    unsafe { update(handle, c"CeedVectorScale", |vector| vector.scale(alpha)) }
}

unsafe extern "C" fn axpy<T: Scalar>(y: CeedVector, alpha: T, x: CeedVector) -> c_int {
    // SAFETY: see the module.
    unsafe {
        update(y, c"CeedVectorAXPY", |vector| with_operand::<T>(y.ceed(), x, Access::Read, |x| vector.axpy(alpha, x)))
    }
}

unsafe extern "C" fn axpby<T: Scalar>(y: CeedVector, alpha: T, beta: T, x: CeedVector) -> c_int {
    // SAFETY: see the module.
    unsafe {
        update(y, c"CeedVectorAXPBY", |vector| {
            with_operand::<T>(y.ceed(), x, Access::Read, |x| vector.axpby(alpha, x, beta))
        })
    }
}

unsafe extern "C" fn pointwise_mult<T: Scalar>(w: CeedVector, x: CeedVector, y: CeedVector) -> c_int {
    // SAFETY: see the module.
    unsafe {
        update(w, c"CeedVectorPointwiseMult", |vector| {
            with_operand::<T>(w.ceed(), x, Access::Read, |x| {
                with_operand::<T>(w.ceed(), y, Access::Read, |y| vector.map(MapOp::Product, &[x, y]))
            })
        })
    }
}

unsafe extern "C" fn reciprocal(handle: CeedVector) -> c_int {
    // SAFETY: see the module.
    unsafe {
        update(handle, c"CeedVectorReciprocal", |vector| {
            let ceed_epsilon = if vector.scalar() == ScalarType::F32 { 6e-8 } else { 1e-16 };
            vector.map(MapOp::Reciprocal(ceed_epsilon), &[])
        })
    }
}
