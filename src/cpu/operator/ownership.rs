//! Adding from several threads, with the very sums that one thread makes.
//!
//! Each thread has a run of tiles, and owns the entries that no earlier tile touches. It adds to those at once.
//! Its terms for other entries wait until all threads are done, and are then added in the order of the tiles.

use crate::error::Result;
use crate::host_buffer::zeroed;
use crate::spec::OperatorSpec;

pub(super) struct Ownership {
    /// For each output vector that needs it: the tile that first touches each entry, counted down from `u32::MAX`,
    /// so that unused entries are zero pages that are never touched.
    first_tiles: Vec<Vec<u32>>,
    /// For each tile, the earliest that shares an entry with it.
    earliest: Vec<usize>,
}

/// Tells one thread's entries from those of the threads before it.
#[derive(Clone, Copy)]
pub(super) struct Guard<'a> {
    ownership: &'a Ownership,
    first_tile: usize,
}

/// Terms that wait for the owners of their entries.
pub(super) struct Deferred<T>(Vec<(*mut T, T)>);

// SAFETY: the pointers are followed only by `add`, whose caller promises that they are valid.
unsafe impl<T: Send> Send for Deferred<T> {}

/// Past 2³² tiles, which no memory holds, the last ones would only defer more than they need to.
fn countdown(tile: usize) -> u32 {
    u32::MAX - tile.min(u32::MAX as usize - 1) as u32
}

impl Ownership {
    pub(super) fn new(spec: &OperatorSpec, tile_elements: usize) -> Result<Self> {
        let shared = || spec.outputs.iter().filter(|port| !port.is_exclusive);
        let len = |vector| shared().filter(|port| port.vector == vector).map(|port| port.restriction.shape().len).max();
        let mut first_tiles: Vec<Vec<u32>> =
            (0..spec.outputs.len()).map(|vector| zeroed(len(vector).unwrap_or(0))).collect::<Result<_>>()?;
        let mut earliest = vec![usize::MAX; spec.elements.div_ceil(tile_elements)];
        for (element, port) in (0..spec.elements).flat_map(|element| shared().map(move |port| (element, port))) {
            let tile = element / tile_elements;
            port.restriction.indices(element).for_each(|index| {
                let first = &mut first_tiles[port.vector][index];
                *first = countdown(tile).max(*first);
                earliest[tile] = earliest[tile].min((u32::MAX - *first) as usize);
            });
        }
        Ok(Self { first_tiles, earliest })
    }

    /// What a tile must heed, if anything, in a run that starts at `first_tile`.
    pub(super) fn guard(&self, first_tile: usize, tile: usize) -> Option<Guard<'_>> {
        (self.earliest[tile] < first_tile).then_some(Guard { ownership: self, first_tile })
    }
}

impl Guard<'_> {
    #[inline(always)]
    pub(super) fn owns(self, vector: usize, index: usize) -> bool {
        (u32::MAX - self.ownership.first_tiles[vector][index]) as usize >= self.first_tile
    }
}

impl<T> Default for Deferred<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy + std::ops::Add<Output = T>> Deferred<T> {
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    #[inline(always)]
    pub(super) fn push(&mut self, target: *mut T, term: T) {
        self.0.push((target, term));
    }

    /// # Safety
    /// The entries exist, and no other thread touches them.
    pub(super) unsafe fn add(&self) {
        // SAFETY: the caller's promise.
        self.0.iter().for_each(|&(target, term)| unsafe { *target = *target + term });
    }
}
