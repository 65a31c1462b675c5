//! Poisoned memory that ends at a guard page.

use std::ops::Range;

use memmap2::{MmapMut, MmapRaw};

/// The largest page size of the supported systems.
const PAGE: usize = 64 << 10;

pub struct Guarded {
    map: MmapRaw,
    start: usize,
    bytes: usize,
}

impl Guarded {
    pub fn new(bytes: usize) -> Self {
        let usable = bytes.next_multiple_of(PAGE);
        let map = MmapRaw::from(MmapMut::map_anon(usable + 2 * PAGE).unwrap());
        for guard in [0, PAGE + usable] {
            // SAFETY: the page is part of the mapping.
            assert_eq!(unsafe { libc::mprotect(map.as_mut_ptr().add(guard).cast(), PAGE, libc::PROT_NONE) }, 0);
        }
        let memory = Self { map, start: (PAGE + usable - bytes) & !7, bytes };
        memory.poison();
        memory
    }

    pub fn pointer(&self) -> *mut u8 {
        self.map.as_mut_ptr().wrapping_add(self.start)
    }

    pub fn addresses(&self) -> Range<usize> {
        self.pointer().addr()..self.pointer().addr() + self.bytes
    }

    /// All ones is a NaN in either precision.
    pub fn poison(&self) {
        // SAFETY: these bytes lie between the guards.
        unsafe { self.pointer().write_bytes(0xff, self.bytes) }
    }
}
