//! Moving values between a node vector and packs, where each has its own index.

use std::ops::Range;

use crate::cpu::lanes::{GATHER, SCATTER, SCATTER_ADD, move_block};
use crate::cpu::simd::{Isa, MAX_LANES, Pack, Real, prefetch, vectorized};
use crate::host_buffer::CACHE_LINE;
use crate::spec::RestrictionSpec;

/// How many entries ahead the nodes are prefetched.
const LEAD: usize = 128;
/// The entries that one lane moves before the next has its turn. Their packs stay in the first-level cache.
const RUN: usize = 32;

/// Some entries of some components of a restriction, on consecutive elements, and room for them as `[pack][entry]`.
pub(super) struct Indexed<'a, T> {
    pub(super) restriction: &'a RestrictionSpec,
    pub(super) array: *mut T,
    pub(super) components: Range<usize>,
    pub(super) elements: Range<usize>,
    pub(super) entries: Range<usize>,
    pub(super) packs: *mut T,
    /// From one component's packs to the next's.
    pub(super) room: usize,
    /// Whether the nodes are far enough from the core to prefetch.
    pub(super) is_far: bool,
    /// A run of cache lines to prefetch meanwhile, one at most for each entry of a pack.
    pub(super) upcoming: Range<*const u8>,
}

/// Safe to call if the instruction set is present, the elements and entries exist, the packs have room, and no other
/// thread writes what it touches.
pub(super) type IndexedFn<T> = unsafe fn(&Indexed<T>);

/// One entry of a pack, in the first of the components.
struct Entry<T> {
    /// Each lane's index in the vector. Spare lanes repeat the first.
    indices: [usize; MAX_LANES],
    /// The lanes that have an element.
    used: usize,
    pack: *mut T,
    /// The first lane's `element * size + node`.
    node: usize,
}

impl<T: Real> Indexed<'_, T> {
    /// Issues the prefetches that fall to one entry of the pack that starts at an element.
    #[inline(always)]
    fn fetch_ahead(&self, offsets: &[u32], lanes: usize, [first, entry]: [usize; 2], upcoming: &mut Range<*const u8>) {
        let (size, shift) =
            (self.restriction.shape().size, self.components.start * self.restriction.strides().component);
        if upcoming.start < upcoming.end {
            prefetch(upcoming.start);
            upcoming.start = upcoming.start.wrapping_add(CACHE_LINE);
        }
        if self.is_far {
            // One lane in turn fetches a later node, and with it most often the node's neighbours.
            let later = entry + size.min(LEAD);
            let lane = entry % lanes + if later < size { 0 } else { lanes - 1 };
            if let Some(&offset) = offsets.get((first + lane) * size + later) {
                prefetch(self.array.wrapping_add(offset as usize + shift).cast());
            }
        }
    }

    /// [`Indexed::visit`] for one component with offsets, which are read in the order that they have in memory.
    #[inline(always)]
    fn by_lanes(&self, offsets: &[u32], lanes: usize, has_spares: bool, mut visit: impl FnMut(*mut T, *mut T, usize)) {
        let (Self { restriction, elements, entries, .. }, component) = (self, self.components.start);
        let (shape, array) =
            (restriction.shape(), self.array.wrapping_add(component * restriction.strides().component));
        let (mut upcoming, mut packs, mut first) = (self.upcoming.clone(), self.packs, elements.start);
        while first < elements.end {
            let (used, mut start) = (lanes.min(elements.end - first), entries.start);
            while start < entries.end {
                let len = RUN.min(entries.end - start);
                (start..start + len).for_each(|entry| self.fetch_ahead(offsets, lanes, [first, entry], &mut upcoming));
                for lane in 0..if has_spares { lanes } else { used } {
                    let node = (first + if lane < used { lane } else { 0 }) * shape.size + start;
                    for (entry, &offset) in offsets[node..node + len].iter().enumerate() {
                        let term = (node + entry) * shape.components + component;
                        visit(array.wrapping_add(offset as usize), packs.wrapping_add(entry * lanes + lane), term);
                    }
                }
                (start, packs) = (start + len, packs.wrapping_add(len * lanes));
            }
            first += lanes;
        }
    }

    /// As [`Indexed::by_lanes`] for full packs of whole elements that small, whose loops would cost more than their moves.
    #[inline(always)]
    fn by_small_elements<const SIZE: usize>(
        &self,
        offsets: &[u32],
        lanes: usize,
        mut visit: impl FnMut(*mut T, *mut T, usize),
    ) {
        let (Self { restriction, elements, .. }, component) = (self, self.components.start);
        let (components, array) =
            (restriction.shape().components, self.array.wrapping_add(component * restriction.strides().component));
        let (mut upcoming, rows) = (self.upcoming.clone(), &offsets.as_chunks::<SIZE>().0[elements.clone()]);
        for (pack, rows) in rows.chunks_exact(lanes).enumerate() {
            let (first, packs) = (elements.start + pack * lanes, self.packs.wrapping_add(pack * lanes * SIZE));
            (0..SIZE).for_each(|entry| self.fetch_ahead(offsets, lanes, [first, entry], &mut upcoming));
            for (lane, row) in rows.iter().enumerate() {
                for (entry, &offset) in row.iter().enumerate() {
                    let term = ((first + lane) * SIZE + entry) * components + component;
                    visit(array.wrapping_add(offset as usize), packs.wrapping_add(entry * lanes + lane), term);
                }
            }
        }
    }

    #[inline(always)]
    fn each_entry(&self, lanes: usize, mut visit: impl FnMut(Entry<T>)) {
        let Self { restriction, ref components, ref entries, packs: mut pack, .. } = *self;
        let (size, shift) = (restriction.shape().size, components.start * restriction.strides().component);
        let (mut upcoming, mut indices) = (self.upcoming.clone(), [0; MAX_LANES]);
        let mut first = self.elements.start;
        while first < self.elements.end {
            let (used, start) = (lanes.min(self.elements.end - first), first * size + entries.start);
            let element = |lane: usize| first + if lane < used { lane } else { 0 };
            if let Some(offsets) = restriction.node_offsets() {
                let mut rows = [&offsets[..0]; MAX_LANES];
                for (lane, row) in rows[..lanes].iter_mut().enumerate() {
                    *row = &offsets[element(lane) * size + entries.start..][..entries.len()];
                }
                #[allow(clippy::needless_range_loop, reason = "it indexes every lane's row")]
                for entry in 0..entries.len() {
                    self.fetch_ahead(offsets, lanes, [first, entries.start + entry], &mut upcoming);
                    (0..lanes).for_each(|lane| indices[lane] = rows[lane][entry] as usize + shift);
                    visit(Entry { indices, used, pack, node: start + entry });
                    pack = pack.wrapping_add(lanes);
                }
            } else {
                for entry in 0..entries.len() {
                    let index = |lane| restriction.index(element(lane), components.start, entries.start + entry);
                    (0..lanes).for_each(|lane| indices[lane] = index(lane));
                    visit(Entry { indices, used, pack, node: start + entry });
                    pack = pack.wrapping_add(lanes);
                }
            }
            first += lanes;
        }
    }

    /// Gives each value's place in the vector and in the packs, and `(element * size + node) * components + component`.
    /// Sums are made in this order.
    #[inline(always)]
    pub(super) fn visit(&self, lanes: usize, has_spares: bool, mut visit: impl FnMut(*mut T, *mut T, usize)) {
        let (&Self { array, room, .. }, Range { start, end }) = (self, self.components.clone());
        let (shape, stride) = (self.restriction.shape(), self.restriction.strides().component);
        macro_rules! with_components {
            ($count:expr) => {
                self.each_entry(
                    lanes,
                    #[inline(always)]
                    |Entry { indices, used, pack, node }| {
                        for (lane, &index) in indices[..lanes].iter().enumerate() {
                            for own in 0..if has_spares || lane < used { $count } else { 0 } {
                                let term = (node + lane * shape.size) * shape.components + start + own;
                                visit(
                                    array.wrapping_add(index + own * stride),
                                    pack.wrapping_add(lane + own * room),
                                    term,
                                );
                            }
                        }
                    },
                )
            };
        }
        let is_whole = self.entries == (0..shape.size) && self.elements.len().is_multiple_of(lanes);
        match (end - start, self.restriction.node_offsets()) {
            (1, Some(offsets)) => match shape.size {
                // Linear triangles, tetrahedra and quadrilaterals, prisms, and hexahedra.
                3 if is_whole => self.by_small_elements::<3>(offsets, lanes, visit),
                4 if is_whole => self.by_small_elements::<4>(offsets, lanes, visit),
                6 if is_whole => self.by_small_elements::<6>(offsets, lanes, visit),
                8 if is_whole => self.by_small_elements::<8>(offsets, lanes, visit),
                _ => self.by_lanes(offsets, lanes, has_spares, visit),
            },
            (2, _) => with_components!(2),
            (3, _) => with_components!(3),
            (count, _) => with_components!(count),
        }
    }
}

/// # Safety
/// See [`IndexedFn`].
pub(super) unsafe fn transfer<S: Isa, T: Real, const MOVE: u8>(part: &Indexed<T>) {
    let (&Indexed { array, room, .. }, count) = (part, part.components.len());
    let (lanes, width) = (Pack::<S, T>::LANES, Pack::<S, T>::WIDTH);
    // AVX2 stores part of a vector in pieces, and a load of the same node would wait until they reach the cache.
    // Up to three values are quicker one at a time.
    let least = if MOVE == SCATTER_ADD && S::VECTORS == 2 { 4 } else { 2.max(width / 2) };
    let fills_vectors = lanes > 1 && (least..=width).contains(&count);
    if !(fills_vectors && part.restriction.strides().component == 1) {
        // SAFETY: the restriction's indices were checked.
        return part.visit(lanes, MOVE == GATHER, |value, slot, _| unsafe {
            match MOVE {
                GATHER => *slot = *value,
                SCATTER => *value = *slot,
                _ => *value = *value + *slot,
            }
        });
    }
    // SAFETY: `IndexedFn` requires the instruction set.
    let simd = unsafe { S::assume() };
    vectorized(
        simd,
        #[inline(always)]
        move || {
            part.each_entry(
                lanes,
                #[inline(always)]
                |Entry { indices, used, pack, .. }| {
                    let node = |lane: usize| array.wrapping_add(indices[lane]);
                    // SAFETY: a node's components are neighbours, and its index was checked.
                    unsafe { move_block::<S, T, MOVE>(simd, node, used, |own| pack.wrapping_add(own * room), count) }
                },
            )
        },
    );
}
