//! Moving values between a node vector and packs, where each has its own index.

use std::ops::Range;

use crate::cpu::lanes::{GATHER, SCATTER, move_block};
use crate::cpu::simd::{Isa, MAX_LANES, Pack, Real, prefetch, vectorized};
use crate::host_buffer::CACHE_LINE;
use crate::spec::RestrictionSpec;

/// How many entries ahead the nodes are prefetched.
const LEAD: usize = 128;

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
    #[inline(always)]
    fn each_entry(&self, lanes: usize, mut visit: impl FnMut(Entry<T>)) {
        let Self { restriction, array, ref components, ref entries, packs: mut pack, is_far, .. } = *self;
        let (size, shift) = (restriction.shape().size, components.start * restriction.strides().component);
        let (mut upcoming, lead, mut indices) = (self.upcoming.clone(), size.min(LEAD), [0; MAX_LANES]);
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
                    if !upcoming.is_empty() {
                        prefetch(upcoming.start);
                        upcoming.start = upcoming.start.wrapping_add(CACHE_LINE);
                    }
                    if is_far {
                        // One lane in turn fetches a later node, and with it most often the node's neighbours.
                        let later = entries.start + entry + lead;
                        let lane = entry % lanes + if later < size { 0 } else { lanes - 1 };
                        if let Some(&offset) = offsets.get((first + lane) * size + later) {
                            prefetch(array.wrapping_add(offset as usize + shift).cast());
                        }
                    }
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
        match end - start {
            1 => with_components!(1),
            3 => with_components!(3),
            count => with_components!(count),
        }
    }
}

/// # Safety
/// See [`IndexedFn`].
pub(super) unsafe fn transfer<S: Isa, T: Real, const MOVE: u8>(part: &Indexed<T>) {
    let (&Indexed { array, room, .. }, count) = (part, part.components.len());
    let (lanes, width) = (Pack::<S, T>::LANES, Pack::<S, T>::WIDTH);
    let fills_vectors = lanes > 1 && (2.max(width / 2)..=width).contains(&count);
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
