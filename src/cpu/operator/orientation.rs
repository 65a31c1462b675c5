//! Orienting the nodes of packs of elements.

use std::ops::Range;

use crate::cpu::simd::{Isa, MAX_LANES, Pack, Real, vectorized};
use crate::error::Result;
use crate::host_buffer::reserved;
use crate::spec::RestrictionSpec;

/// A restriction's orientation, or its transpose, in the order of the packs.
pub(super) struct Orienting<T> {
    run: unsafe fn(&[i8], usize, *mut T),
    /// `[pack][node][diagonal][lane]`. Signs alone have one diagonal.
    factors: Vec<i8>,
    size: usize,
    lanes: usize,
    diagonals: usize,
}

impl<T: Real> Orienting<T> {
    pub(super) fn new<S: Isa>(restriction: &RestrictionSpec, transposed: bool) -> Result<Option<Self>> {
        let Some(orientation) = restriction.orientation() else { return Ok(None) };
        let (shape, lanes) = (restriction.shape(), Pack::<S, T>::LANES);
        let (rows, sides) = (orientation.rows(), if orientation.mixes() { 0..3 } else { 1..2 });
        let mut factors = reserved(shape.elements.next_multiple_of(lanes) * shape.size * sides.len())?;
        for first in (0..shape.elements).step_by(lanes) {
            for (node, side) in (0..shape.size).flat_map(|node| sides.clone().map(move |side| (node, side))) {
                let other = (node + side).checked_sub(1).filter(|&other| other < shape.size);
                factors.extend((first..first + lanes).map(|element| {
                    // Spare lanes repeat the pack's first element.
                    let own = &rows[if element < shape.elements { element } else { first } * shape.size..];
                    if transposed { other.map_or(0, |other| own[other][2 - side]) } else { own[node][side] }
                }));
            }
        }
        let run = if orientation.mixes() { orient::<S, T, 3> } else { orient::<S, T, 1> };
        Ok(Some(Self { run, factors, size: shape.size, lanes, diagonals: sides.len() }))
    }

    /// # Safety
    /// The elements start a pack, and `packs` holds one component of theirs.
    pub(super) unsafe fn run(&self, elements: Range<usize>, packs: *mut T) {
        let [first, end] =
            [elements.start, elements.end.next_multiple_of(self.lanes)].map(|own| own * self.size * self.diagonals);
        // SAFETY: the caller's promise.
        unsafe { (self.run)(&self.factors[first..end], self.size, packs) }
    }
}

unsafe fn orient<S: Isa, T: Real, const DIAGONALS: usize>(factors: &[i8], size: usize, mut nodes: *mut T) {
    // SAFETY: the orientation was prepared for this instruction set, which the CPU has.
    let (simd, lanes) = (unsafe { S::assume() }, Pack::<S, T>::LANES);
    vectorized(
        simd,
        #[inline(always)]
        move || {
            for pack in factors.chunks_exact(size * DIAGONALS * lanes) {
                let mut previous = Pack::splat(simd, T::zero());
                for (node, rows) in pack.chunks_exact(DIAGONALS * lanes).enumerate() {
                    let mut widened = [[T::zero(); MAX_LANES]; DIAGONALS];
                    for (diagonal, values) in widened.iter_mut().enumerate() {
                        (0..lanes)
                            .for_each(|lane| values[lane] = T::narrow(f64::from(rows[diagonal * lanes + lane]).into()));
                    }
                    // SAFETY: the caller promises a pack for each node.
                    unsafe {
                        let own = Pack::load(simd, nodes);
                        let mut sum = own * Pack::load(simd, widened[DIAGONALS / 2].as_ptr());
                        if DIAGONALS > 1 {
                            let next = Pack::load(simd, nodes.add(if node + 1 < size { lanes } else { 0 }));
                            sum = previous.mul_add(Pack::load(simd, widened[0].as_ptr()), sum);
                            sum = next.mul_add(Pack::load(simd, widened[DIAGONALS - 1].as_ptr()), sum);
                        }
                        sum.store(nodes);
                        (previous, nodes) = (own, nodes.add(lanes));
                    }
                }
            }
        },
    );
}
