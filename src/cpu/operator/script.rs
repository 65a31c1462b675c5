//! All that is done for one tile, with its places in the scratch worked out, and running it.

use std::ops::Range;

use super::indexed::{Indexed, IndexedFn, transfer};
use super::orientation::Orienting;
use super::ownership::Deferred;
use super::product::Multiplication;
use super::series::{Places, Series};
use crate::cpu::lanes::{GATHER, SCATTER, SCATTER_ADD, StageFn, Staging, stage};
use crate::cpu::simd::{Isa, Pack, Real, prefetch};
use crate::cpu::sweep::{Prefetches, Sweep, SweepFn};
use crate::cpu::tile::MAX_PREFETCHED_LINES;
use crate::error::Result;
use crate::host_buffer::CACHE_LINE;
use crate::spec::{Binding, Bindings, Call, IndexSet, InstructionSet, OperatorSpec, Port};

pub(super) struct Tile<'a> {
    pub(super) spec: &'a OperatorSpec,
    pub(super) bindings: &'a Bindings<'a>,
    pub(super) elements: Range<usize>,
    pub(super) column: usize,
    /// For each output, the terms that another thread's entries get, if the tile has any.
    pub(super) waiting: Option<&'a [IndexSet]>,
}

impl Tile<'_> {
    /// A port's node vector, in this column.
    fn array<T>(&self, port: usize) -> *mut T {
        self.bindings.port(port).values.cast::<T>().wrapping_offset(self.column as isize * self.spec.port(port).step)
    }
}

/// Some entries of some components of a port. Where components follow each other in memory, they may run on into the next.
pub(super) struct Part<T> {
    pub(super) port: usize,
    pub(super) components: Range<usize>,
    pub(super) entries: Range<usize>,
    pub(super) packs: *mut T,
    /// As [`Staging::room`].
    pub(super) room: usize,
    /// As [`Staging::ahead`]. With offsets, it only says whether to prefetch.
    pub(super) ahead: usize,
}

pub(super) enum Action<T> {
    Gather(Part<T>),
    Scatter(Part<T>),
    Contract(SweepFn<T>, Sweep<T>),
    Multiply(Multiplication<T>),
    Evaluate(*const Series<T>, Places<T>),
    Orient(*const Orienting<T>, *mut T),
    /// Zeroes the rows at the points that only pad, given the row of each element's count.
    Mask {
        counts: *const T,
        rows: Vec<*mut T>,
    },
    /// Fills up a row of the function's points with its first, on which the function cannot fail.
    Pad(*mut T, Range<usize>),
    Call {
        points: usize,
        inputs: Vec<*const u8>,
        outputs: Vec<*mut u8>,
        scratch: *mut u8,
    },
    /// Only prefetches.
    Wait,
}

/// A contiguous part of a port's values or offsets that each tile reads the next piece of.
#[derive(Clone, Copy, Default)]
struct Stream {
    /// The outputs are numbered after the inputs.
    port: usize,
    is_offsets: bool,
    first_byte: usize,
    element_bytes: usize,
}

/// The functions that move values for one instruction set.
#[derive(Clone, Copy)]
pub(super) struct Moves<T> {
    pub(super) lanes: usize,
    /// The lanes of one vector.
    pub(super) width: usize,
    /// Both are indexed by [`GATHER`], [`SCATTER`] and [`SCATTER_ADD`].
    strided: [StageFn<T>; 3],
    indexed: [IndexedFn<T>; 3],
}

impl<T: Real> Moves<T> {
    pub(super) fn new<S: Isa>() -> Self {
        Self {
            lanes: Pack::<S, T>::LANES,
            width: Pack::<S, T>::WIDTH,
            strided: [stage::<S, T, GATHER>, stage::<S, T, SCATTER>, stage::<S, T, SCATTER_ADD>],
            indexed: [transfer::<S, T, GATHER>, transfer::<S, T, SCATTER>, transfer::<S, T, SCATTER_ADD>],
        }
    }
}

pub(super) struct Script<T> {
    /// Each action, with the stream and the lines of its next piece to prefetch meanwhile.
    actions: Vec<(Action<T>, Stream, Range<usize>)>,
    moves: Moves<T>,
    simd: InstructionSet,
}

// SAFETY: the pointers lead into a pipeline's tables, which never change, and into scratch that moves with the script.
unsafe impl<T: Send> Send for Script<T> {}

fn streams<T>(spec: &OperatorSpec) -> Vec<Stream> {
    let mut streams = Vec::new();
    for (port, Port { restriction, .. }) in spec.ports().enumerate() {
        let (shape, strides) = (restriction.shape(), restriction.strides());
        let values = |first: usize| {
            let [first_byte, element_bytes] = [first, strides.element].map(|count| count * size_of::<T>());
            Stream { port, is_offsets: false, first_byte, element_bytes }
        };
        if restriction.node_offsets().is_some() {
            let is_first = |stream: &Stream| !std::sync::Arc::ptr_eq(restriction, &spec.port(stream.port).restriction);
            if streams.iter().all(is_first) {
                streams.push(Stream {
                    port,
                    is_offsets: true,
                    first_byte: 0,
                    element_bytes: shape.size * size_of::<u32>(),
                });
            }
        } else if strides.entry == 1 && strides.element == shape.size {
            streams.extend((0..shape.components).map(|component| values(component * strides.component)));
        } else if strides.element <= shape.size * shape.components
            && strides.entry.max(strides.component) < strides.element
        {
            streams.push(values(0));
        }
    }
    streams
}

impl<T: Real> Script<T> {
    /// Spreads the loads of the tile `ahead` elements on over the actions, in proportion to their times.
    ///
    /// A core drops the prefetches that come faster than memory serves them, so no action may go without its share.
    pub(super) fn new(
        spec: &OperatorSpec,
        timed: Vec<(Action<T>, usize)>,
        ahead: usize,
        moves: Moves<T>,
        simd: InstructionSet,
    ) -> Self {
        let lines = |stream: Stream| {
            // Offsets are needed a tile early, to prefetch what they point at.
            let first = ahead * stream.element_bytes / CACHE_LINE * (1 + usize::from(stream.is_offsets));
            (stream, first..first + (ahead * stream.element_bytes).div_ceil(CACHE_LINE))
        };
        let mut pieces: Vec<(Stream, Range<usize>)> = streams::<T>(spec).into_iter().rev().map(lines).collect();
        let mut left: usize = pieces.iter().map(|(_, lines)| lines.len()).sum();
        if left > MAX_PREFETCHED_LINES {
            (pieces, left) = (Vec::new(), 0);
        }
        let (mut time_left, mut timed, mut actions) =
            (timed.iter().map(|(_, time)| time).sum::<usize>(), timed.into_iter(), Vec::new());
        while let Some((action, time)) = timed.next().or_else(|| (left > 0).then_some((Action::Wait, 0))) {
            let most = match &action {
                Action::Gather(part) | Action::Scatter(part) if action.is_indexed(spec) => {
                    part.entries.len() * ahead / moves.lanes
                }
                _ => Prefetches::MAX_RUN,
            };
            let due = (left * time).checked_div(time_left).unwrap_or(left).min(most);
            let (stream, lines) = pieces.pop().unwrap_or_default();
            let end = lines.end.min(lines.start + due);
            pieces.extend((end < lines.end).then_some((stream, end..lines.end)));
            (left, time_left) = (left - (end - lines.start), time_left - time);
            actions.push((action, stream, lines.start..end));
        }
        Self { actions, moves, simd }
    }

    /// # Safety
    /// The bindings are valid, and no other thread touches the entries that this one owns, or the script's scratch.
    /// The tile has as many packs as the script was written for.
    pub(super) unsafe fn run(&self, tile: &Tile, deferred: &mut Deferred<T>) -> Result<()> {
        let Tile { spec, bindings, .. } = tile;
        for (action, stream, lines) in &self.actions {
            let (mut upcoming, lines) =
                (std::ptr::null()..std::ptr::null(), if tile.column == 0 { lines } else { &(0..0) });
            if !lines.is_empty() {
                let Binding { values, offsets, .. } = *bindings.port(stream.port);
                let array = if stream.is_offsets { offsets.cast() } else { values.cast_const() };
                let piece = array.wrapping_add(stream.first_byte + tile.elements.start * stream.element_bytes);
                upcoming = piece.wrapping_add(lines.start * CACHE_LINE)..piece.wrapping_add(lines.end * CACHE_LINE);
                if !matches!(action, Action::Contract(..) | Action::Multiply(_)) && !action.is_indexed(spec) {
                    (0..lines.len()).for_each(|line| prefetch(upcoming.start.wrapping_add(line * CACHE_LINE)));
                }
            }
            // SAFETY: the pipeline gave each action its room in the scratch, and the caller promises the rest.
            unsafe {
                match action {
                    Action::Gather(part) => self.gather(tile, part, upcoming),
                    Action::Scatter(part) => self.scatter(tile, part, upcoming, deferred),
                    Action::Contract(run, sweep) => run(sweep, Prefetches::run(upcoming.start, lines.len())),
                    Action::Multiply(product) => product.run(upcoming.start, lines.len()),
                    Action::Evaluate(series, places) => (**series).run(places),
                    Action::Orient(orienting, packs) => (**orienting).run(tile.elements.clone(), *packs),
                    Action::Mask { counts, rows } => self.mask(tile, *counts, rows),
                    Action::Pad(row, spare) => spare.clone().for_each(|point| *row.add(point) = **row),
                    &Action::Call { points, ref inputs, ref outputs, scratch } => {
                        let call =
                            Call { context: bindings.context, points, inputs, outputs, scratch, simd: self.simd };
                        spec.function.host.as_ref().expect("checked at creation").call(&call)?;
                    }
                    Action::Wait => {}
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// The rows hold the tile's points.
    unsafe fn mask(&self, tile: &Tile, counts: *const T, rows: &[*mut T]) {
        let (lanes, points) = (self.moves.lanes, tile.spec.points);
        for first in (0..tile.elements.len()).map(|element| element / lanes * lanes * points + element % lanes) {
            // SAFETY: the caller's promise.
            unsafe {
                for point in (*counts.add(first)).widen().re as usize..points {
                    rows.iter().for_each(|row| *row.add(first + point * lanes) = T::zero());
                }
            }
        }
    }

    /// # Safety
    /// The part exists, and its packs have room for it.
    unsafe fn gather(&self, tile: &Tile, part: &Part<T>, upcoming: Range<*const u8>) {
        // SAFETY: the caller's promise.
        unsafe {
            match tile.spec.port(part.port).restriction.node_offsets() {
                Some(_) => self.moves.indexed[usize::from(GATHER)](&part.indexed(tile, upcoming)),
                None => self.moves.strided[usize::from(GATHER)](&part.staging(tile)),
            }
        }
    }

    /// # Safety
    /// As for [`Script::gather`], and no other thread touches the entries that this one owns.
    unsafe fn scatter(&self, tile: &Tile, part: &Part<T>, upcoming: Range<*const u8>, deferred: &mut Deferred<T>) {
        let (port, binding) = (tile.spec.port(part.port), tile.bindings.port(part.port));
        let kind = usize::from(if port.is_exclusive && binding.overwrites { SCATTER } else { SCATTER_ADD });
        // SAFETY: the caller's promise.
        unsafe {
            match tile.waiting.filter(|_| !port.is_exclusive).map(|all| &all[part.port - tile.spec.inputs.len()]) {
                Some(waiting) => part.indexed(tile, upcoming).visit(self.moves.lanes, false, |target, slot, term| {
                    match waiting.contains(term) {
                        true => deferred.push(target, *slot),
                        false => *target = *target + *slot,
                    }
                }),
                None if port.is_exclusive && port.restriction.node_offsets().is_none() => {
                    self.moves.strided[kind](&part.staging(tile))
                }
                None => self.moves.indexed[kind](&part.indexed(tile, upcoming)),
            }
        }
    }
}

impl<T> Action<T> {
    fn is_indexed(&self, spec: &OperatorSpec) -> bool {
        matches!(self, Self::Gather(part) | Self::Scatter(part) if spec.port(part.port).restriction.node_offsets().is_some())
    }
}

impl<T> Part<T> {
    fn staging(&self, tile: &Tile) -> Staging<T> {
        let (restriction, array) = (&tile.spec.port(self.port).restriction, tile.array::<T>(self.port));
        Staging {
            array: array.wrapping_add(restriction.index(
                tile.elements.start,
                self.components.start,
                self.entries.start,
            )),
            strides: restriction.strides(),
            elements: tile.elements.len(),
            entries: self.entries.len(),
            components: self.components.len(),
            packs: self.packs,
            room: self.room,
            ahead: if tile.column == 0 { self.ahead } else { 0 },
        }
    }

    fn indexed<'a>(&self, tile: &Tile<'a>, upcoming: Range<*const u8>) -> Indexed<'a, T> {
        let (port, array) = (tile.spec.port(self.port), tile.array::<T>(self.port));
        Indexed {
            restriction: &port.restriction,
            array,
            components: self.components.clone(),
            elements: tile.elements.clone(),
            entries: self.entries.clone(),
            packs: self.packs,
            room: self.room,
            is_far: self.ahead > 0,
            upcoming,
        }
    }
}
