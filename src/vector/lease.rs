//! Leases that end when they are dropped.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use super::Vector;
use crate::error::Result;

/// Access to one side of a vector. Dropping it unfinished marks nothing as written, as suits a failed call.
pub(crate) struct Lease<'a> {
    pub(super) vector: &'a Vector,
    pub(super) pointer: *mut u8,
    pub(super) counts_as_written: bool,
}

impl Lease<'_> {
    pub(crate) fn pointer(&self) -> *mut u8 {
        self.pointer
    }

    /// Ends a lease under which the values were written.
    pub(crate) fn finish(self) -> Result<()> {
        let vector = std::mem::ManuallyDrop::new(self).vector;
        vector.state.lock().release(&vector.context, true)
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        // Only the early upload for a graph can fail, and then the vector's next use reports it.
        let _ = self.vector.state.lock().release(&self.vector.context, self.counts_as_written);
    }
}

/// A vector's values on the host, leased for reading.
pub struct ReadGuard<'a, T>(pub(super) Lease<'a>, pub(super) PhantomData<&'a [T]>);

/// A vector's values on the host, leased for writing.
pub struct WriteGuard<'a, T>(pub(super) ReadGuard<'a, T>);

impl<T> Deref for ReadGuard<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the lease keeps other writers away from this many initialised entries, whose type was checked.
        unsafe { std::slice::from_raw_parts(self.0.pointer.cast(), self.0.vector.len) }
    }
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        let lease = &self.0.0;
        // SAFETY: as for reading, and a write lease excludes every other.
        unsafe { std::slice::from_raw_parts_mut(lease.pointer.cast(), lease.vector.len) }
    }
}
