//! An array, and who frees it.

use std::any::Any;

use crate::context::Context;
use crate::error::Result;
use crate::host_buffer::HostBuffer;
use crate::scalar::Scalar;
use crate::spec::Memory;

pub(super) struct Storage {
    pub(super) pointer: *mut u8,
    /// Whether the array came from the caller, who may take it back.
    pub(super) is_callers: bool,
    owner: Owner,
}

enum Owner {
    Caller,
    /// A [`HostBuffer`] or a `Vec`.
    Rust(Box<dyn Any + Send>),
    CHeap,
    Device(Context),
    Pinned(Context),
}

// SAFETY: every owner can free from any thread, and the vector's leases guard the contents.
unsafe impl Send for Storage {}

impl Storage {
    pub(super) fn allocate(context: &Context, memory: Memory, bytes: usize) -> Result<Self> {
        let (pointer, owner) = match memory {
            Memory::Host => {
                let buffer = HostBuffer::new(bytes)?;
                (buffer.as_ptr(), Owner::Rust(Box::new(buffer)))
            }
            Memory::Device => (context.device("device memory")?.allocate(bytes)?, Owner::Device(context.clone())),
        };
        Ok(Self { pointer, is_callers: false, owner })
    }

    pub(super) fn borrowed(pointer: *mut u8) -> Self {
        Self { pointer, is_callers: true, owner: Owner::Caller }
    }

    /// # Safety
    /// The pointer came from `malloc` (host) or the vendor's allocator (device), and nothing else frees it.
    pub(super) unsafe fn adopted(context: &Context, memory: Memory, pointer: *mut u8) -> Self {
        let owner = if memory == Memory::Host { Owner::CHeap } else { Owner::Device(context.clone()) };
        Self { pointer, is_callers: true, owner }
    }

    /// # Safety
    /// The pointer came from the context's link, and nothing else frees it.
    pub(super) unsafe fn pinned(context: &Context, pointer: *mut u8) -> Self {
        Self { pointer, is_callers: false, owner: Owner::Pinned(context.clone()) }
    }

    pub(super) fn from_vec<T: Scalar>(mut values: Vec<T>) -> Self {
        Self { pointer: values.as_mut_ptr().cast(), is_callers: true, owner: Owner::Rust(Box::new(values)) }
    }

    pub(super) fn is_borrowed(&self) -> bool {
        matches!(self.owner, Owner::Caller)
    }

    /// Whether the array is a `Vec` that the caller gave.
    pub(super) fn is_vec(&self) -> bool {
        self.is_callers && matches!(self.owner, Owner::Rust(_))
    }

    pub(super) fn into_vec<T: Scalar>(mut self) -> Option<Vec<T>> {
        match std::mem::replace(&mut self.owner, Owner::Caller) {
            Owner::Rust(values) => values.downcast().ok().map(|values| *values),
            _ => None,
        }
    }

    /// Gives up a borrowed or adopted array without freeing it.
    pub(super) fn into_pointer(mut self) -> *mut u8 {
        self.owner = Owner::Caller;
        self.pointer
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        match &self.owner {
            Owner::Caller | Owner::Rust(_) => {}
            // SAFETY: `adopted` requires a pointer from malloc that nothing else frees.
            Owner::CHeap => unsafe { libc::free(self.pointer.cast()) },
            Owner::Pinned(context) => {
                if let Some(link) = context.backend().device().and_then(|device| device.link()) {
                    // SAFETY: `pinned` requires a pointer from this link, and a vector awaits its uploads.
                    unsafe { link.free_pinned(self.pointer) }
                }
            }
            Owner::Device(context) => {
                if let Some(device) = context.backend().device() {
                    // SAFETY: the pointer came from this device's allocator, and this is its only owner.
                    unsafe { device.free(self.pointer) }
                }
            }
        }
    }
}
