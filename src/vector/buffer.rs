//! Untyped bytes with a vector's leases and coherence.

use std::sync::Arc;

use super::lease::Lease;
use super::{Access, Ownership, Vector};
use crate::context::Context;
use crate::error::{Result, ensure};
use crate::host_buffer::collected;
use crate::scalar::ScalarType;
use crate::spec::Memory;

/// Bytes that move between host and device as a [`Vector`]'s entries do: the context of a pointwise function.
///
/// Clones share the bytes.
#[derive(Clone)]
pub struct Buffer(Arc<Vector>);

impl Context {
    /// Creates a buffer with no contents yet.
    pub fn buffer(&self, bytes: usize) -> Result<Buffer> {
        Ok(Buffer(Arc::new(Vector::new(self, ScalarType::F32, bytes / 4, bytes))))
    }

    /// Creates a buffer with a copy of the values.
    pub fn buffer_from<T: bytemuck::NoUninit>(&self, values: &[T]) -> Result<Buffer> {
        let buffer = self.buffer(size_of_val(values))?;
        buffer.copy_from_slice(values)?;
        Ok(buffer)
    }
}

impl Buffer {
    /// The size.
    pub fn bytes(&self) -> usize {
        self.0.bytes
    }

    /// Whether the buffer has contents.
    pub fn is_written(&self) -> bool {
        self.0.is_written()
    }

    /// Whether anyone holds a lease.
    pub fn is_leased(&self) -> bool {
        self.0.is_leased()
    }

    /// As [`Vector::is_borrowing`].
    pub(crate) fn is_borrowing(&self, memory: Memory) -> bool {
        self.0.is_borrowing(memory)
    }

    /// Copies the contents in from the host.
    pub fn copy_from_slice<T: bytemuck::NoUninit>(&self, values: &[T]) -> Result<()> {
        ensure!(
            size_of_val(values) == self.bytes(),
            Length,
            "the array has {} bytes; the buffer has {}",
            size_of_val(values),
            self.bytes()
        );
        // SAFETY: the slice has the buffer's size, and a copy only reads it.
        unsafe { self.set_pointer(Memory::Host, Ownership::Copy, values.as_ptr().cast_mut().cast()) }
    }

    /// Copies the contents out, as whole values.
    pub fn to_vec<T: bytemuck::Pod>(&self) -> Result<Vec<T>> {
        let (lease, count) = (self.0.lease(Memory::Host, Access::Read)?, self.bytes() / size_of::<T>().max(1));
        // SAFETY: the lease covers these bytes.
        collected((0..count).map(|index| unsafe { lease.pointer().cast::<T>().add(index).read_unaligned() }))
    }

    /// As [`Vector::get`].
    pub fn get(&self, memory: Memory, access: Access) -> Result<*mut u8> {
        self.0.lend(memory, access)
    }

    /// As [`Vector::restore`].
    pub fn restore(&self) -> Result<()> {
        self.0.restore()
    }

    /// # Safety
    /// As for [`Vector::set_pointer`]. The array is aligned as the function needs it.
    pub unsafe fn set_pointer(&self, memory: Memory, ownership: Ownership, array: *mut u8) -> Result<()> {
        self.0.check_pointer(memory, array)?;
        if (memory, ownership) != (Memory::Device, Ownership::Copy) || self.bytes() == 0 {
            // SAFETY: the requirements are this method's.
            return unsafe { self.0.set_bytes(memory, ownership, array) };
        }
        // The device copies only whole entries.
        let (device, target) = (self.0.context.device("device memory")?, self.0.lease(Memory::Host, Access::Write)?);
        ensure!(!device.is_capturing(), Capturing, "a buffer cannot be copied from the device during a graph capture");
        // SAFETY: both arrays have the buffer's size, and the copy is awaited.
        unsafe { device.transfer(Memory::Host, target.pointer(), array, self.bytes())? };
        device.synchronize().and_then(|()| target.finish())
    }

    /// As [`Vector::take_pointer`].
    pub fn take_pointer(&self, memory: Memory) -> Result<*mut u8> {
        self.0.take_pointer::<f32>(memory).map(<*mut f32>::cast)
    }

    /// The same for buffers that share their bytes, and for no others.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn context(&self) -> &Context {
        &self.0.context
    }

    pub(crate) fn check_access(&self, access: Access) -> Result<()> {
        self.0.check_access(access)
    }

    pub(crate) fn operand(&self, access: Access, name: &str) -> Result<Lease<'_>> {
        self.0.operand(access, name)
    }

    /// The array of a buffer that is never written again, which therefore stays valid with no lease.
    pub(crate) fn constant<T>(&self, memory: Memory) -> Result<*const T> {
        Ok(self.0.lease(memory, Access::Read)?.pointer().cast_const().cast())
    }
}
