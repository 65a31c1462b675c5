//! Giving a vector the caller's arrays, and taking them back.

use super::storage::Storage;
use super::{Access, Vector};
use crate::context::Context;
use crate::error::{Result, ensure};
use crate::scalar::Scalar;
use crate::spec::{MapOp, Memory};

/// What a vector does with the caller's array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(i32)]
pub enum Ownership {
    /// Copy the values into the array that the vector has in that memory.
    Copy = 0,
    /// Use the array until it is taken back or replaced, or the vector is gone.
    Borrow = 1,
    /// Use the array and free it: with `free` on the host, and as `cudaFree` or `hipFree` would on the device.
    Own = 2,
}

impl Context {
    /// Lends a slice to a vector for the length of a closure. The slice then holds the vector's values.
    pub fn with_borrowed<T: Scalar, R>(&self, values: &mut [T], body: impl FnOnce(&Vector) -> Result<R>) -> Result<R> {
        let vector = self.vector(T::TYPE, values.len())?;
        let pointer = values.as_mut_ptr();
        // SAFETY: the slice is exclusively borrowed until the vector, which cannot leave this function, is dropped.
        unsafe { vector.set_pointer(Memory::Host, Ownership::Borrow, pointer)? };
        let result = body(&vector)?;
        vector.sync(Memory::Host)?;
        Ok(result)
    }
}

impl Vector {
    /// Copies values in from the host.
    pub fn copy_from_slice<T: Scalar>(&self, values: &[T]) -> Result<()> {
        self.check_array::<T>(values.len())?;
        // SAFETY: the slice has the vector's length, and a copy only reads it.
        unsafe { self.set_pointer(Memory::Host, Ownership::Copy, values.as_ptr().cast_mut()) }
    }

    /// Moves the values into the vector with no copy, leaving `values` empty. A refused call leaves it as it was.
    pub fn set_vec<T: Scalar>(&self, values: &mut Vec<T>) -> Result<()> {
        self.check_array::<T>(values.len())?;
        self.state.lock().replace(&self.context, Memory::Host, || Storage::from_vec(std::mem::take(values)))
    }

    /// Takes back the `Vec` from [`Vector::set_vec`], holding the vector's current values.
    pub fn take_vec<T: Scalar>(&self) -> Result<Vec<T>> {
        self.check_scalar(T::TYPE, "the vector")?;
        let mut state = self.state.lock();
        ensure!(state.storage(Memory::Host).is_some_and(Storage::is_vec), NothingToTake, "the vector holds no Vec");
        Ok(state.take(&self.context, Memory::Host)?.into_vec().expect("the Vec has the vector's type"))
    }

    /// Sets the values from an array in either memory. After a refused call, the array is still the caller's.
    ///
    /// # Safety
    /// The array holds the vector's length in initialised entries. A copied device array stays as it is until
    /// the work queued so far has run. A borrowed or owned array is touched only under a lease from then on, and
    /// a borrowed device array also outlives the work queued on it. An owned one came from the allocator that
    /// [`Ownership::Own`] names.
    pub unsafe fn set_pointer<T: Scalar>(&self, memory: Memory, ownership: Ownership, array: *mut T) -> Result<()> {
        self.check_scalar(T::TYPE, "the vector")?;
        self.check_pointer(memory, array)?;
        // SAFETY: the requirements are this method's.
        unsafe { self.set_bytes(memory, ownership, array.cast()) }
    }

    /// # Safety
    /// As for [`Vector::set_pointer`], with a pointer that has been checked.
    pub(super) unsafe fn set_bytes(&self, memory: Memory, ownership: Ownership, array: *mut u8) -> Result<()> {
        if ownership == Ownership::Copy {
            // SAFETY: the caller promises the array's length.
            return unsafe { self.copy_in(memory, array) };
        }
        let mut state = self.state.lock();
        let frees_the_array = state.storage(memory).is_some_and(|old| {
            !old.is_borrowed() && array.addr().wrapping_sub(old.pointer.addr()) < self.bytes.max(1) && !array.is_null()
        });
        ensure!(!frees_the_array, Overlap, "array {array:p} is memory that the vector already owns");
        state.replace(&self.context, memory, || match ownership {
            // SAFETY: the caller promises the allocator, and gives the array up.
            Ownership::Own if !array.is_null() => unsafe { Storage::adopted(&self.context, memory, array) },
            _ => Storage::borrowed(array),
        })
    }

    /// Takes back a borrowed or owned array, holding the vector's current values. The caller then frees it.
    ///
    /// The vector keeps its values only if they are also in the other memory.
    pub fn take_pointer<T: Scalar>(&self, memory: Memory) -> Result<*mut T> {
        self.check_scalar(T::TYPE, "the vector")?;
        let mut state = self.state.lock();
        let is_given = state.storage(memory).is_some_and(|storage| storage.is_callers && !storage.is_vec());
        ensure!(is_given, NothingToTake, "the vector holds no {memory} array from the caller");
        Ok(state.take(&self.context, memory)?.into_pointer().cast())
    }

    /// Borrows part of an array in the backend's memory.
    ///
    /// # Safety
    /// Until it is pointed elsewhere, the vector is used only on entries that exist and are leased.
    pub(crate) unsafe fn point_at(&self, start: *mut u8) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.set_bytes(self.context.memory(), Ownership::Borrow, start) }
    }

    /// Drops the array in that memory, freeing it if it is owned.
    pub(crate) fn forget(&self, memory: Memory) -> Result<()> {
        self.state.lock().forget(&self.context, memory)
    }

    /// Whether the array in that memory is borrowed from the caller.
    pub(crate) fn is_borrowing(&self, memory: Memory) -> bool {
        self.state.lock().storage(memory).is_some_and(Storage::is_borrowed)
    }

    fn check_array<T: Scalar>(&self, len: usize) -> Result<()> {
        self.check_scalar(T::TYPE, "the vector")?;
        ensure!(len == self.len, Length, "the array has {len} entries; the vector has {}", self.len);
        Ok(())
    }

    pub(super) fn check_pointer<T>(&self, memory: Memory, array: *const T) -> Result<()> {
        let device = match memory {
            Memory::Host => self.context.backend().device(),
            Memory::Device => Some(self.context.device("device memory")?),
        };
        if self.bytes == 0 {
            return Ok(());
        }
        ensure!(!array.is_null(), NullArgument, "array is null");
        ensure!(array.is_aligned(), InvalidArgument, "array {array:p} is not aligned to {} bytes", align_of::<T>());
        // A wrong pointer in a kernel would take the host's whole GPU context down.
        let ends = [array.cast::<u8>(), array.cast::<u8>().wrapping_add(self.bytes - 1)];
        let reachable = device.is_none_or(|device| ends.iter().all(|&end| device.can_address(memory, end)));
        ensure!(reachable, InvalidArgument, "array {array:p} is not {} bytes of {memory} memory", self.bytes);
        Ok(())
    }

    /// # Safety
    /// `array` holds the vector's length in that memory.
    unsafe fn copy_in(&self, memory: Memory, array: *const u8) -> Result<()> {
        let target = self.lease(memory, Access::Write)?;
        let distance = array.addr().abs_diff(target.pointer().addr());
        if distance != 0 && self.bytes != 0 {
            ensure!(distance >= self.bytes, Overlap, "array {array:p} overlaps the vector's own");
            match memory {
                // SAFETY: both arrays hold that many bytes, and are disjoint.
                Memory::Host => unsafe { target.pointer().copy_from_nonoverlapping(array, self.bytes) },
                // SAFETY: as on the host.
                Memory::Device => unsafe {
                    self.context.backend().map(MapOp::Copy, self.scalar, self.len, target.pointer(), [array; 2])?;
                },
            }
        }
        target.finish()
    }
}
