//! Moving values between a node vector and packs, where each has its own index.

use std::ops::Range;

use crate::cpu::simd::{Isa, MAX_LANES, Pack, Real, prefetch};
use crate::host_buffer::CACHE_LINE;
use crate::spec::RestrictionSpec;

/// How many entries ahead the nodes are prefetched.
const LEAD: usize = 128;

/// Some entries of one component of a restriction, on consecutive elements, and room for them as `[pack][entry]`.
pub(super) struct Indexed<'a, T> {
    pub(super) restriction: &'a RestrictionSpec,
    pub(super) array: *mut T,
    pub(super) component: usize,
    pub(super) elements: Range<usize>,
    pub(super) entries: Range<usize>,
    pub(super) packs: *mut T,
    /// A run of cache lines to prefetch meanwhile, one at most for each entry of a pack.
    pub(super) upcoming: Range<*const u8>,
}

/// Safe to call if the elements and entries exist, the packs have room, and no other thread writes what it touches.
pub(super) type IndexedFn<T> = unsafe fn(&Indexed<T>);

impl<T: Real> Indexed<'_, T> {
    /// Gives each value's index in the vector, its place in the packs, and `element * size + node`.
    /// Sums are made in this order.
    #[inline(always)]
    pub(super) fn visit(&self, lanes: usize, mut visit: impl FnMut(usize, *mut T, usize)) {
        let Self { restriction, component, ref entries, mut packs, .. } = *self;
        let (size, shift) = (restriction.shape().size, component * restriction.strides().component);
        let (mut upcoming, lead) = (self.upcoming.clone(), size.min(LEAD));
        for first in self.elements.clone().step_by(lanes) {
            let count = lanes.min(self.elements.end - first);
            if let Some(offsets) = restriction.node_offsets().filter(|_| count == lanes) {
                let mut rows = [&offsets[..0]; MAX_LANES];
                for (lane, row) in rows[..lanes].iter_mut().enumerate() {
                    *row = &offsets[(first + lane) * size + entries.start..][..entries.len()];
                }
                for entry in 0..entries.len() {
                    if !upcoming.is_empty() {
                        prefetch(upcoming.start);
                        upcoming.start = upcoming.start.wrapping_add(CACHE_LINE);
                    }
                    // One lane in turn fetches a later node, and with it most often the node's neighbours.
                    let later = entries.start + entry + lead;
                    let lane = entry % lanes + if later < size { 0 } else { lanes - 1 };
                    if let Some(&offset) = offsets.get((first + lane) * size + later) {
                        prefetch(self.array.wrapping_add(offset as usize + shift).cast());
                    }
                    for (lane, row) in rows[..lanes].iter().enumerate() {
                        visit(
                            row[entry] as usize + shift,
                            packs.wrapping_add(lane),
                            (first + lane) * size + entries.start + entry,
                        );
                    }
                    packs = packs.wrapping_add(lanes);
                }
                continue;
            }
            for entry in entries.clone() {
                (0..count).for_each(|lane| {
                    visit(
                        restriction.index(first + lane, component, entry),
                        packs.wrapping_add(lane),
                        (first + lane) * size + entry,
                    )
                });
                packs = packs.wrapping_add(lanes);
            }
        }
    }
}

/// # Safety
/// See [`IndexedFn`].
pub(super) unsafe fn gather<S: Isa, T: Real>(part: &Indexed<T>) {
    let array = part.array;
    // SAFETY: the restriction's indices were checked.
    part.visit(Pack::<S, T>::LANES, |index, slot, _| unsafe { *slot = *array.add(index) });
}

/// # Safety
/// See [`IndexedFn`].
pub(super) unsafe fn scatter<S: Isa, T: Real, const ADD: bool>(part: &Indexed<T>) {
    let array = part.array;
    // SAFETY: the restriction's indices were checked.
    part.visit(Pack::<S, T>::LANES, |index, slot, _| unsafe {
        *array.add(index) = if ADD { *array.add(index) + *slot } else { *slot }
    });
}
