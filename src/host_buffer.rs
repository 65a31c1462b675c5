//! Zeroed, cache-line-aligned host memory whose allocation may fail.

use crate::error::{Result, ensure, error};

pub(crate) const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// A table whose size follows a mesh's. Its pages are untouched until they are used.
pub(crate) fn zeroed<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len).map_err(|()| error!(OutOfMemory, "cannot allocate {len} entries of host memory"))
}

/// An empty table with room for that many entries.
pub(crate) fn reserved<T>(len: usize) -> Result<Vec<T>> {
    let mut all = Vec::new();
    all.try_reserve_exact(len).map_err(|_| error!(OutOfMemory, "cannot allocate {len} entries of host memory"))?;
    Ok(all)
}

/// As [`zeroed`], with the values given.
pub(crate) fn collected<T>(values: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut all = reserved(values.len())?;
    all.extend(values);
    Ok(all)
}

/// As [`zeroed`], with a copy of the values.
pub(crate) fn copied<T: Copy>(values: &[T]) -> Result<Vec<T>> {
    collected(values.iter().copied())
}

pub(crate) struct HostBuffer {
    allocation: *mut u8,
    bytes: usize,
}

// SAFETY: the buffer owns its allocation and hands out only raw pointers.
unsafe impl Send for HostBuffer {}

impl HostBuffer {
    pub(crate) fn new(bytes: usize) -> Result<Self> {
        // calloc leaves fresh pages untouched, which Rust's aligned `alloc_zeroed` does not.
        // SAFETY: calloc accepts any size.
        let allocation = unsafe { libc::calloc(bytes.saturating_add(CACHE_LINE), 1) }.cast::<u8>();
        ensure!(!allocation.is_null(), OutOfMemory, "cannot allocate {bytes} bytes of host memory");
        if bytes >= 2 * HUGE_PAGE {
            // Element-fastest data touches a page for each point of an element, more than the TLB holds.
            let lead = allocation.align_offset(HUGE_PAGE);
            // SAFETY: the range lies inside the allocation, and the advice does not change its contents.
            unsafe {
                libc::madvise(allocation.add(lead).cast(), (bytes - lead) / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE)
            };
        }
        Ok(Self { allocation, bytes })
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes
    }

    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.allocation.wrapping_add(self.allocation.align_offset(CACHE_LINE))
    }
}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        // SAFETY: the pointer came from calloc and is freed once.
        unsafe { libc::free(self.allocation.cast()) }
    }
}
