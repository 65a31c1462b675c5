//! Adding from several threads, with the very sums that one thread makes.
//!
//! The tiles run in rounds, and in each a thread has a run of them. It owns the entries that no earlier tile of the
//! round touches, and adds to those at once. Its other terms wait for the round's end, and are then added in order.

use std::ops::Range;

use crate::error::Result;
use crate::host_buffer::{reserved, zeroed};
use crate::spec::share;
use crate::spec::{IndexSet, OperatorSpec, Port};

/// The terms that wait in a round may be one in this many of all, or [`FEW_TERMS`].
const TERMS_FOR_EACH_WAITING: usize = 32;
const FEW_TERMS: usize = 1 << 16;

pub(super) struct Ownership {
    pub(super) rounds: usize,
    /// The most terms that each thread ever has waiting.
    pub(super) most_waiting: Vec<usize>,
    /// For each output, its terms that wait, as `[element][node][component]`.
    terms: Vec<IndexSet>,
    /// The tiles that have any.
    tiles: IndexSet,
}

/// Terms that wait for the owners of their entries.
pub(super) struct Deferred<T>(Vec<(*mut T, T)>);

// SAFETY: the pointers are followed only by `add`, whose caller promises that they are valid.
unsafe impl<T: Send> Send for Deferred<T> {}

impl Ownership {
    /// Takes as few rounds as keep the waiting terms few: one, unless the elements are in a scattered order.
    pub(super) fn new(spec: &OperatorSpec, elements: usize, tile_elements: usize, parts: usize) -> Result<Self> {
        let terms: usize = spec.outputs.iter().map(|port| port.restriction.values()).sum();
        let (tiles, mut rounds) = (elements.div_ceil(tile_elements), 1);
        loop {
            let ownership = Self::in_rounds(spec, elements, tile_elements, parts, rounds)?;
            rounds *= 4;
            let is_few = ownership.most_waiting.iter().sum::<usize>() <= FEW_TERMS.max(terms / TERMS_FOR_EACH_WAITING);
            if is_few || rounds * parts > tiles.min(u32::MAX as usize) {
                return Ok(ownership);
            }
        }
    }

    fn in_rounds(
        spec: &OperatorSpec,
        elements: usize,
        tile_elements: usize,
        parts: usize,
        rounds: usize,
    ) -> Result<Self> {
        let shared = || spec.outputs.iter().enumerate().filter(|(_, port)| !port.is_exclusive);
        let len = |vector| {
            shared().filter(|(_, port)| port.vector == vector).map(|(_, port)| port.restriction.shape().len).max()
        };
        // The latest run to have owned each entry, counted from 1.
        let mut owners: Vec<Vec<u32>> =
            (0..spec.outputs.len()).map(|vector| zeroed(len(vector).unwrap_or(0))).collect::<Result<_>>()?;
        let terms = |port: &Port| IndexSet::new(if port.is_exclusive { 0 } else { port.restriction.values() });
        let tiles = elements.div_ceil(tile_elements);
        let mut ownership = Self {
            rounds,
            most_waiting: vec![0; parts],
            terms: spec.outputs.iter().map(terms).collect::<Result<_>>()?,
            tiles: IndexSet::new(tiles)?,
        };
        for (round, part) in (0..rounds).flat_map(|round| (0..parts).map(move |part| (round, part))) {
            let (own, before_round) = (Self::run(tiles, [round, rounds], [part, parts]), (round * parts) as u32);
            let (run, mut waiting) = (before_round + part as u32 + 1, 0);
            for element in own.start * tile_elements..elements.min(own.end * tile_elements) {
                for (output, Port { restriction, vector, .. }) in shared() {
                    let (size, components) = (restriction.shape().size, restriction.shape().components);
                    for (node, component) in (0..size).flat_map(|node| (0..components).map(move |c| (node, c))) {
                        let owner = &mut owners[*vector][restriction.index(element, component, node)];
                        if *owner <= before_round {
                            *owner = run;
                        } else if *owner != run {
                            ownership.terms[output].insert((element * size + node) * components + component);
                            ownership.tiles.insert(element / tile_elements);
                            waiting += 1;
                        }
                    }
                }
            }
            ownership.most_waiting[part] = waiting.max(ownership.most_waiting[part]);
        }
        Ok(ownership)
    }

    /// One thread's tiles in one round. Each is given with their number.
    pub(super) fn run(tiles: usize, [round, rounds]: [usize; 2], [part, parts]: [usize; 2]) -> Range<usize> {
        share(tiles, rounds * parts, round * parts + part)
    }

    /// The terms that wait for each output, if the tile has any.
    pub(super) fn waiting(&self, tile: usize) -> Option<&[IndexSet]> {
        self.tiles.contains(tile).then_some(&self.terms)
    }
}

impl<T: Copy + std::ops::Add<Output = T>> Deferred<T> {
    pub(super) fn new() -> Self {
        Self(Vec::new())
    }

    /// Empties the list, and makes room for that many terms.
    pub(super) fn prepare(&mut self, terms: usize) -> Result<()> {
        self.0.clear();
        if self.0.capacity() < terms {
            self.0 = reserved(terms)?;
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn push(&mut self, target: *mut T, term: T) {
        self.0.push((target, term));
    }

    /// # Safety
    /// The entries exist, and no other thread touches them.
    pub(super) unsafe fn add(&mut self) {
        // SAFETY: the caller's promise.
        self.0.drain(..).for_each(|(target, term)| unsafe { *target = *target + term });
    }
}
