//! One tile of elements, from the input vectors to the output vectors, without leaving the cache.
//!
//! The function is called on a chunk at a time: the whole tile, or one plane of a large element. A field is
//! `[chunk][value][pack][point][lane]`. One with no basis is moved just before or after the call, and has one chunk.

use std::ops::Range;

use smallvec::SmallVec;

use super::ownership::{Deferred, Guard};
use crate::cpu::lanes::{GATHER, SCATTER, SCATTER_ADD, StageFn, Staging, stage};
use crate::cpu::program::{Ends, Program, Upcoming, View};
use crate::cpu::simd::{Isa, Pack, Real};
use crate::cpu::sweep::Store;
use crate::error::Result;
use crate::host_buffer::CACHE_LINE;
use crate::spec::schedule::{Abilities, Extents, Schedule};
use crate::spec::{Binding, Bindings, Call, InstructionSet, OperatorSpec, Port};

/// The size that a chunk's fields together aim for.
const CHUNK_BYTES: usize = 32 << 10;
/// More would push the tile at hand out of the cache.
const MAX_PREFETCHED_LINES: usize = 1 << 13;

static XPF: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| std::env::var_os("NOX").is_none());
static QPF: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| std::env::var_os("NOQ").is_none());
pub(super) struct Tile<'a> {
    pub(super) spec: &'a OperatorSpec,
    pub(super) bindings: &'a Bindings<'a>,
    pub(super) elements: Range<usize>,
    /// The elements to prefetch meanwhile.
    pub(super) upcoming: Range<usize>,
    pub(super) guard: Option<Guard<'a>>,
}

/// A port, as the pipeline runs it.
struct Passage<T> {
    program: Option<Program<T>>,
    /// [`Port::stack`], with the outputs numbered after the inputs.
    stack: Vec<(usize, usize)>,
}

/// Where a field is in the scratch.
#[derive(Clone, Copy)]
struct Room {
    start: usize,
    size: usize,
    /// Whether it holds every chunk, rather than the one at hand.
    is_whole: bool,
}

/// Its scratch holds a program's own, one component's nodes, the fields, the function's own, and the addresses to prefetch.
pub(super) struct Pipeline<T> {
    passages: [Vec<Passage<T>>; 2],
    rooms: Vec<Room>,
    /// For each input that is weights, its chunks.
    weights: Vec<(usize, Vec<T>)>,
    moves: [StageFn<T>; 3],
    simd: InstructionSet,
    lanes: usize,
    packs: usize,
    chunks: usize,
    chunk_points: usize,
    vector_length: usize,
    /// Where those parts start, in values.
    nodes: usize,
    function_scratch: usize,
    addresses: usize,
}

/// One component's nodes, and its stacked fields at the points.
struct Component<'a, T> {
    pipeline: &'a Pipeline<T>,
    stack: &'a [(usize, usize)],
    component: usize,
    transposed: bool,
    scratch: *mut T,
    chunk_len: usize,
}

impl<T> Component<'_, T> {
    fn view(&self, at_points: bool, stacked: usize, extents: Extents) -> View<T> {
        let Pipeline { lanes, chunks, nodes, .. } = *self.pipeline;
        let mut view =
            View::even(self.scratch.wrapping_add(nodes), extents, lanes, lanes * extents.iter().product::<usize>());
        if at_points {
            let (field, first) = self.stack[stacked];
            let room = self.pipeline.rooms[field];
            view.start = self.scratch.wrapping_add(room.start + (first + self.component) * self.chunk_len);
            if chunks > 1 {
                view.strides[2] = room.size * self.chunk_len;
            }
        }
        view
    }
}

impl<T> Ends<T> for Component<'_, T> {
    unsafe fn source(&mut self, field: usize, extents: Extents) -> View<T> {
        self.view(self.transposed, field, extents)
    }

    fn target(&self, field: usize, extents: Extents) -> (View<T>, Store) {
        (self.view(!self.transposed, field, extents), Store::Set)
    }
}

impl<T: Real> Pipeline<T> {
    pub(super) fn new<S: Isa>(spec: &OperatorSpec, simd: InstructionSet) -> Self {
        let (function, lanes) = (&spec.function, Pack::<S, T>::LANES);
        let passage = |port: &Port, transposed: bool| {
            let schedule = |basis| {
                Schedule::new(basis, port.task(transposed), Abilities { in_place: true, ..Abilities::default() })
            };
            let first_field = if transposed { function.signature.inputs.len() } else { 0 };
            let stack = port.stack().into_iter().map(|(field, first)| (first_field + field, first)).collect();
            Passage { program: port.basis.as_deref().map(|basis| Program::new::<S>(&schedule(basis))), stack }
        };
        let passages: [Vec<_>; 2] = [(&spec.inputs, false), (&spec.outputs, true)]
            .map(|(ports, transposed)| ports.iter().map(|port| passage(port, transposed)).collect());

        let scratch_values = function.host.as_ref().map_or(0, |host| host.scratch_values());
        let pack_bytes = spec.points * (function.signature.values() + scratch_values) * lanes * size_of::<T>();
        let packs = (CHUNK_BYTES / pack_bytes).clamp(1, spec.elements.div_ceil(lanes));
        let chunks = spec.grid().filter(|&(dim, _)| dim == 3 && pack_bytes > CHUNK_BYTES).map_or(1, |(_, q)| q);
        let (chunk_points, vector_length) = (spec.points / chunks, function.vector_length);
        let chunk_len = (packs * chunk_points * lanes).next_multiple_of(vector_length);

        let mut end = passages
            .iter()
            .flatten()
            .filter_map(|passage| Some(passage.program.as_ref()?.scratch_len(packs)))
            .max()
            .unwrap_or(0);
        let mut take = |len: usize| {
            let start = end.next_multiple_of(CACHE_LINE / size_of::<T>());
            end = start + len;
            start
        };
        let nodes = take(packs * lanes * spec.basis_shapes().map(|shape| shape.nodes()).max().unwrap_or(0));
        let room = |(index, field): (usize, &crate::spec::Field)| {
            let is_whole = passages
                .iter()
                .flatten()
                .any(|passage| passage.program.is_some() && passage.stack.iter().any(|&(own, _)| own == index));
            Room { start: take(field.size * chunk_len * if is_whole { chunks } else { 1 }), size: field.size, is_whole }
        };
        let rooms = function.signature.fields().enumerate().map(room).collect();
        let (function_scratch, addresses) = (take(scratch_values * chunk_len), take(0));

        let table = |basis: &crate::BasisSpec| {
            let point = |index: usize| index / chunk_len * chunk_points + index % chunk_len / lanes % chunk_points;
            (0..chunks * chunk_len).map(|index| T::narrow(basis.weight(point(index)).into())).collect()
        };
        let weights = spec.weights.iter().map(|(field, basis)| (*field, table(basis))).collect();
        let moves: [StageFn<T>; 3] = [stage::<S, T, GATHER>, stage::<S, T, SCATTER>, stage::<S, T, SCATTER_ADD>];
        Self {
            passages,
            rooms,
            weights,
            moves,
            simd,
            lanes,
            packs,
            chunks,
            chunk_points,
            vector_length,
            nodes,
            function_scratch,
            addresses,
        }
    }

    pub(super) fn lanes(&self) -> usize {
        self.lanes
    }

    pub(super) fn tile_elements(&self) -> usize {
        self.lanes * self.packs
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        self.addresses * size_of::<T>() + MAX_PREFETCHED_LINES * size_of::<usize>()
    }

    /// # Safety
    /// The bindings are valid, and no other thread touches the entries that this one owns. `scratch` is this
    /// thread's own, initialised, [`Pipeline::scratch_bytes`] long and aligned to a cache line.
    pub(super) unsafe fn run(&self, tile: &Tile, scratch: *mut u8, deferred: &mut Deferred<T>) -> Result<()> {
        let (Tile { spec, bindings, .. }, scratch, packs) =
            (tile, scratch.cast::<T>(), tile.elements.len().div_ceil(self.lanes));
        let used_len = packs * self.chunk_points * self.lanes;
        let chunk_len = used_len.next_multiple_of(self.vector_length);
        let inputs = || self.passages[0].iter().zip(&spec.inputs).zip(bindings.inputs);
        let outputs = || self.passages[1].iter().zip(&spec.outputs).zip(bindings.outputs);
        let work = |((passage, port), _): ((&Passage<T>, &Port), _)| {
            passage.program.as_ref().map_or(0, Program::work) * port.components()
        };
        let ends = |stack, component, transposed| Component {
            pipeline: self,
            stack,
            component,
            transposed,
            scratch,
            chunk_len,
        };

        // SAFETY: `new` gave each part of the scratch its room, and the caller promises the rest.
        unsafe {
            let addresses = std::slice::from_raw_parts_mut(scratch.add(self.addresses).cast(), MAX_PREFETCHED_LINES);
            let upcoming = &mut Upcoming {
                addresses: list_cache_lines::<T>(tile, addresses),
                work: inputs().chain(outputs()).map(work).sum(),
            };
            let (nodes, row) = (scratch.add(self.nodes), |field: usize, value: usize| {
                scratch.add(self.rooms[field].start + value * chunk_len)
            });
            for ((passage, port), binding) in inputs() {
                for (program, component) in
                    passage.program.iter().flat_map(|program| (0..port.components()).map(move |c| (program, c)))
                {
                    self.gather(
                        &Part { tile, port, binding, component, entries: 0..port.restriction.shape().size },
                        nodes,
                    );
                    program.run(packs, &mut ends(&passage.stack, component, false), scratch, upcoming);
                }
            }

            let (host, input_count) =
                (spec.function.host.as_ref().expect("checked at creation"), spec.function.signature.inputs.len());
            for chunk in 0..self.chunks {
                let entries = chunk * self.chunk_points..(chunk + 1) * self.chunk_points;
                for ((passage, port), binding) in inputs().filter(|((passage, _), _)| passage.program.is_none()) {
                    for component in 0..port.components() {
                        self.gather(
                            &Part { tile, port, binding, component, entries: entries.clone() },
                            row(passage.stack[0].0, component),
                        );
                    }
                }
                let array = |(field, room): (usize, &Room)| {
                    row(field, if room.is_whole { chunk * room.size } else { 0 }).cast::<u8>()
                };
                let mut arrays: SmallVec<[*mut u8; 32]> = self.rooms.iter().enumerate().map(array).collect();
                if used_len < chunk_len {
                    // The function sees a real point again, on which it cannot fail.
                    for (array, room) in arrays.iter().zip(&self.rooms).take(input_count) {
                        let values = std::slice::from_raw_parts_mut(array.cast::<T>(), room.size * chunk_len);
                        values
                            .chunks_mut(chunk_len)
                            .for_each(|row| (used_len..chunk_len).for_each(|spare| row[spare] = row[0]));
                    }
                }
                for (field, table) in &self.weights {
                    arrays[*field] = table[chunk * chunk_len..].as_ptr().cast_mut().cast();
                }
                let (inputs, results) =
                    (std::slice::from_raw_parts(arrays.as_ptr().cast(), input_count), &arrays[input_count..]);
                let own = scratch.add(self.function_scratch).cast();
                host.call(&Call {
                    context: bindings.context,
                    points: chunk_len,
                    inputs,
                    outputs: results,
                    scratch: own,
                    simd: self.simd,
                })?;
                for ((passage, port), binding) in outputs().filter(|((passage, _), _)| passage.program.is_none()) {
                    for component in 0..port.components() {
                        self.scatter(
                            &Part { tile, port, binding, component, entries: entries.clone() },
                            row(passage.stack[0].0, component),
                            deferred,
                        );
                    }
                }
            }

            for ((passage, port), binding) in outputs() {
                for (program, component) in
                    passage.program.iter().flat_map(|program| (0..port.components()).map(move |c| (program, c)))
                {
                    program.run(packs, &mut ends(&passage.stack, component, true), scratch, upcoming);
                    self.scatter(
                        &Part { tile, port, binding, component, entries: 0..port.restriction.shape().size },
                        nodes,
                        deferred,
                    );
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// The part exists, and `packs` has room for it.
    unsafe fn gather(&self, part: &Part, packs: *mut T) {
        // SAFETY: the caller's promise.
        unsafe {
            match part.port.restriction.node_offsets() {
                Some(_) => part.visit(self.lanes, packs, |index, slot| *slot = *part.array::<T>().add(index)),
                None => self.moves[GATHER as usize](&part.staging(packs)),
            }
            // Spare lanes repeat an element, on which the function cannot fail.
            let (elements, entries) = (part.tile.elements.len(), part.entries.len());
            if elements % self.lanes != 0 {
                let last = std::slice::from_raw_parts_mut(
                    packs.add(elements / self.lanes * self.lanes * entries),
                    self.lanes * entries,
                );
                last.chunks_mut(self.lanes)
                    .for_each(|pack| (elements % self.lanes..self.lanes).for_each(|lane| pack[lane] = pack[0]));
            }
        }
    }

    /// # Safety
    /// As for [`Pipeline::gather`], and no other thread touches the entries that this one owns.
    unsafe fn scatter(&self, part: &Part, packs: *mut T, deferred: &mut Deferred<T>) {
        let (port, array) = (part.port, part.array::<T>());
        let overwrites = port.is_exclusive && part.binding.overwrites;
        // SAFETY: the caller's promise.
        unsafe {
            let add = |index: usize, slot: *mut T| *array.add(index) = *array.add(index) + *slot;
            match part.tile.guard.filter(|_| !port.is_exclusive) {
                Some(guard) => part.visit(self.lanes, packs, |index, slot| match guard.owns(port.vector, index) {
                    true => add(index, slot),
                    false => deferred.push(array.add(index), *slot),
                }),
                None if port.is_exclusive && port.restriction.node_offsets().is_none() => {
                    self.moves[usize::from(if overwrites { SCATTER } else { SCATTER_ADD })](&part.staging(packs));
                }
                None if overwrites => part.visit(self.lanes, packs, |index, slot| *array.add(index) = *slot),
                None => part.visit(self.lanes, packs, add),
            }
        }
    }
}

/// Some entries of one component of a port, on a tile's elements.
struct Part<'a> {
    tile: &'a Tile<'a>,
    port: &'a Port,
    binding: &'a Binding,
    component: usize,
    entries: Range<usize>,
}

impl Part<'_> {
    fn array<T>(&self) -> *mut T {
        self.binding.values.cast()
    }

    fn staging<T>(&self, packs: *mut T) -> Staging<T> {
        let (restriction, elements) = (&self.port.restriction, &self.tile.elements);
        let array =
            self.array::<T>().wrapping_add(restriction.index(elements.start, self.component, self.entries.start));
        Staging { array, strides: restriction.strides(), elements: elements.len(), entries: self.entries.len(), packs }
    }

    /// Gives each value's index in the vector and its place in the packs, an element at a time.
    #[inline(always)]
    fn visit<T>(&self, lanes: usize, packs: *mut T, mut visit: impl FnMut(usize, *mut T)) {
        let (restriction, count) = (&*self.port.restriction, self.entries.len());
        let shift = self.component * restriction.strides().component;
        for (own, element) in self.tile.elements.clone().enumerate() {
            let lane = own & (lanes - 1);
            let slot = |entry: usize| packs.wrapping_add((own - lane) * count + lane + entry * lanes);
            match restriction.node_offsets() {
                Some(offsets) => {
                    let offsets = &offsets[element * restriction.shape().size + self.entries.start..][..count];
                    offsets.iter().enumerate().for_each(|(entry, &offset)| visit(offset as usize + shift, slot(entry)));
                }
                None => (0..count).for_each(|entry| {
                    visit(restriction.index(element, self.component, self.entries.start + entry), slot(entry))
                }),
            }
        }
    }
}

/// The cache lines that the next tile will load, as far as they are cheap to tell and there is room.
fn list_cache_lines<'a, T>(tile: &Tile, addresses: &'a mut [*const u8]) -> &'a [*const u8] {
    let (Tile { spec, bindings, upcoming, .. }, mut count) = (tile, 0);
    let ports = spec.inputs.iter().zip(bindings.inputs).chain(spec.outputs.iter().zip(bindings.outputs));
    for (port, binding) in ports.filter(|_| !upcoming.is_empty()) {
        let (restriction, array) = (&*port.restriction, binding.values.cast::<T>().cast_const());
        let (shape, strides) = (restriction.shape(), restriction.strides());
        let room = addresses[count..].iter_mut();
        let list = |(address, index): (&mut *const u8, usize)| *address = array.wrapping_add(index).cast();
        match (restriction.node_offsets(), &port.basis) {
            // The nodes of a row are most often neighbours.
            (Some(offsets), Some(basis)) if *XPF => {
                let rows =
                    offsets[upcoming.start * shape.size..upcoming.end * shape.size].chunks_exact(basis.shape().p);
                count += room.zip(rows.map(|row| row[row.len() - 1] as usize)).map(list).count();
            }
            (None, _) if strides.element == shape.size * shape.components && *QPF => {
                let values = upcoming.start * strides.element..upcoming.end * strides.element;
                count += room.zip(values.step_by(CACHE_LINE / size_of::<T>())).map(list).count();
            }
            _ => {}
        }
    }
    &addresses[..count]
}
