//! Laying out one tile of elements, so that it gets from the input vectors to the output vectors within the cache.
//!
//! The function is called on a chunk at a time: the whole tile, or one plane of a large element. A field is
//! `[chunk][value][pack][point][lane]`. One with no basis is moved just before or after the call, and has one chunk.

use super::orientation::Orienting;
use super::product::{Product, Rows};
use super::script::{Action, Moves, Part, Script};
use super::series::{Places, Series};
use crate::cpu::program::{Ends, Program, View};
use crate::cpu::simd::{Isa, Real};
use crate::cpu::sweep::Store;
use crate::error::Result;
use crate::host_buffer::{CACHE_LINE, collected};
use crate::spec::schedule::Extents;
use crate::spec::{BasisKind, BasisSpec, InstructionSet, OperatorSpec, Port, share};

/// An element whose fields together are larger may be cut into planes.
const CHUNK_BYTES: usize = 32 << 10;
/// Small elements fill a tile up to this size. It leaves the first-level cache, but its steps repay their set-up.
const TILE_BYTES: usize = 64 << 10;
/// Shorter rows gain less from a second prefetch than it costs.
const LONG_ROW_BYTES: usize = 4 * CACHE_LINE;
/// Where planes gain nothing, elements stay whole up to this size: with one lane, and with data that is near.
const WHOLE_BYTES: usize = 256 << 10;
/// An operator with fewer [`point_bytes`] has its data near enough that prefetching only costs time.
const FAR_BYTES: usize = 12 << 20;
/// The most nodes of a linear element.
const SMALL_ELEMENT: usize = 8;
/// The times to move one pack by offsets and by strides, and for the function to take one, where a contraction's
/// load or store takes 1.
const INDEXED_TIME: usize = 8;
const STRIDED_TIME: usize = 2;
const FUNCTION_TIME: usize = 1;
/// The products of packs in the time 1.
const PRODUCTS_AT_ONCE: usize = 2;

/// How a basis takes nodes to the points, or back.
enum Way<T> {
    Contractions(Program<T>),
    Product(Product<T>),
    Series(Series<T>),
}

/// A port, as the pipeline runs it.
struct Passage<T> {
    way: Option<Way<T>>,
    orienting: Option<Orienting<T>>,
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

/// Its scratch holds a program's own, the nodes of a few components, the fields, and the function's own.
pub(super) struct Pipeline<T> {
    /// For the inputs, then the outputs.
    passages: Vec<Passage<T>>,
    rooms: Vec<Room>,
    /// For each input that is weights, its chunks.
    weights: Vec<(usize, Vec<T>)>,
    moves: Moves<T>,
    simd: InstructionSet,
    prefetches: bool,
    packs: usize,
    chunks: usize,
    /// Where those parts start, in values, and where they end.
    nodes: usize,
    function_scratch: usize,
    end: usize,
}

/// A script that is being written, with the time of each action.
struct Draft<'a, T> {
    pipeline: &'a Pipeline<T>,
    spec: &'a OperatorSpec,
    scratch: *mut T,
    packs: usize,
    chunk_len: usize,
    actions: Vec<(Action<T>, usize)>,
}

/// One component's nodes, and its stacked fields at the points.
struct Component<'a, T> {
    draft: &'a Draft<'a, T>,
    port: usize,
    component: usize,
    nodes: *mut T,
}

impl<T> Component<'_, T> {
    fn view(&self, is_source: bool, stacked: usize, extents: Extents) -> View<T> {
        let Draft { pipeline, spec, chunk_len, .. } = *self.draft;
        let lanes = pipeline.moves.lanes;
        let mut view = View::even(self.nodes, extents, lanes, lanes * extents.iter().product::<usize>());
        if is_source == (self.port >= spec.inputs.len()) {
            let (field, first) = pipeline.passages[self.port].stack[stacked];
            view.start = self.draft.row(field, first + self.component);
            if pipeline.chunks > 1 {
                view.strides[2] = pipeline.rooms[field].size * chunk_len;
            }
        }
        view
    }
}

impl<T> Ends<T> for Component<'_, T> {
    fn source(&self, field: usize, extents: Extents) -> View<T> {
        self.view(true, field, extents)
    }

    fn target(&self, field: usize, extents: Extents) -> (View<T>, Store) {
        (self.view(false, field, extents), Store::Set)
    }
}

/// The size of the values at all points, as a measure of time.
pub(super) fn point_bytes(spec: &OperatorSpec) -> usize {
    (spec.elements * spec.points)
        .saturating_mul(spec.function.signature.values() * spec.columns * spec.function.scalar.size())
}

/// In how many moves a port's nodes get their components. Those that are neighbours go together, up to a vector.
fn groups<T>(port: &Port, moves: &Moves<T>) -> usize {
    let are_neighbours = port.restriction.node_offsets().is_some() && port.restriction.strides().component == 1;
    port.components().div_ceil(if are_neighbours { moves.width } else { 1 })
}

impl<T: Real> Pipeline<T> {
    pub(super) fn new<S: Isa>(spec: &OperatorSpec, simd: InstructionSet) -> Result<Self> {
        let (function, moves) = (&spec.function, Moves::new::<S>());
        let (lanes, input_fields) = (moves.lanes, function.signature.inputs.len());
        let passage = |(index, port): (usize, &Port)| {
            let transposed = index >= spec.inputs.len();
            let task = port.task(transposed);
            let way = |basis: &BasisSpec| match basis.kind() {
                BasisKind::Tensor => Way::Contractions(Program::new::<S>(basis, task, simd)),
                BasisKind::Dense { .. } => Way::Product(Product::new::<S>(basis, task)),
                BasisKind::Polynomials => Way::Series(Series::new::<S>(basis, task)),
            };
            let renumber = |(field, first)| (field + if transposed { input_fields } else { 0 }, first);
            Ok(Passage {
                way: port.basis.as_deref().map(way),
                orienting: Orienting::new::<S>(&port.restriction, transposed)?,
                stack: port.stack().into_iter().map(renumber).collect(),
            })
        };
        let passages: Vec<Passage<T>> = spec.ports().enumerate().map(passage).collect::<Result<_>>()?;

        let scratch_values = function.host.as_ref().map_or(0, |host| host.scratch_values());
        let pack_bytes = spec.points * (function.signature.values() + scratch_values) * lanes * size_of::<T>();
        let needs_whole_elements = passages.iter().any(|passage| passage.way.is_none() && passage.orienting.is_some());
        let prefetches = point_bytes(spec) > FAR_BYTES;
        let most = if lanes > 1 && prefetches { CHUNK_BYTES } else { WHOLE_BYTES };
        let chunks = spec
            .grid()
            .filter(|&(dim, _)| dim == 3 && pack_bytes > most && !needs_whole_elements)
            .map_or(1, |(_, q)| q);
        // Planes are laid out for one pack.
        let packs = if chunks > 1 { 1 } else { (TILE_BYTES / pack_bytes).clamp(1, spec.elements.div_ceil(lanes)) };
        let chunk_points = spec.points / chunks;
        let chunk_len = (packs * chunk_points * lanes).next_multiple_of(function.vector_length);

        let own_scratch = |passage: &Passage<T>| match &passage.way {
            Some(Way::Contractions(program)) => program.scratch_len(packs),
            Some(Way::Series(series)) => series.scratch_packs() * lanes,
            Some(Way::Product(_)) | None => 0,
        };
        let mut end = passages.iter().map(own_scratch).max().unwrap_or(0);
        let mut take = |len: usize| {
            let start = end.next_multiple_of(CACHE_LINE / size_of::<T>());
            end = start + len;
            start
        };
        let gathered = |port: &Port| port.restriction.shape().size * port.components().div_ceil(groups(port, &moves));
        let nodes =
            take(packs * lanes * spec.ports().filter(|port| port.basis.is_some()).map(gathered).max().unwrap_or(0));
        // An output's chunk takes the place of an input's chunk before it, which is dead and still in the cache.
        let (mut rooms, mut vacancies): (Vec<Room>, Vec<Room>) = Default::default();
        for (index, field) in function.signature.fields().enumerate() {
            let has_field = |passage: &Passage<T>| passage.stack.iter().any(|&(own, _)| own == index);
            let is_whole = passages.iter().any(|passage| passage.way.is_some() && has_field(passage));
            let (size, len) = (field.size, field.size * chunk_len);
            let vacancy =
                vacancies.iter().position(|room| room.size == size).filter(|_| is_whole && index >= input_fields);
            rooms.push(match vacancy {
                Some(vacancy) => vacancies.swap_remove(vacancy),
                None if is_whole && chunks > 1 && index < input_fields => {
                    let start = take(len * (chunks + 1));
                    vacancies.push(Room { start, size, is_whole });
                    Room { start: start + len, size, is_whole }
                }
                None => Room { start: take(len * if is_whole { chunks } else { 1 }), size, is_whole },
            });
        }
        let function_scratch = take(scratch_values * chunk_len);

        let table = |basis: &BasisSpec| {
            let point = |index: usize| index / chunk_len * chunk_points + index % chunk_len / lanes % chunk_points;
            collected((0..chunks * chunk_len).map(|index| T::narrow(basis.weight(point(index)).into())))
        };
        let weights = spec.weights.iter().map(|(field, basis)| Ok((*field, table(basis)?))).collect::<Result<_>>()?;
        Ok(Self { passages, rooms, weights, moves, simd, prefetches, packs, chunks, nodes, function_scratch, end })
    }

    pub(super) fn lanes(&self) -> usize {
        self.moves.lanes
    }

    pub(super) fn tile_elements(&self) -> usize {
        self.lanes() * self.packs
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        self.end * size_of::<T>()
    }

    /// The script for a tile of that many packs, in scratch that is aligned to a cache line.
    pub(super) fn script(&self, spec: &OperatorSpec, packs: usize, scratch: *mut u8) -> Script<T> {
        let chunk_len =
            (packs * spec.points / self.chunks * self.lanes()).next_multiple_of(spec.function.vector_length);
        let mut draft = Draft { pipeline: self, spec, scratch: scratch.cast(), packs, chunk_len, actions: Vec::new() };
        let (inputs, outputs) = (0..spec.inputs.len(), spec.inputs.len()..self.passages.len());
        // The coordinates of arbitrary points are needed first.
        let (early, late) = if spec.is_at_points { (inputs.clone(), 0..0) } else { (0..0, inputs.clone()) };
        early.for_each(|port| draft.move_points(port, 0));
        inputs.for_each(|port| draft.contract(port));
        for chunk in 0..self.chunks {
            late.clone().for_each(|port| draft.move_points(port, chunk));
            draft.call(chunk);
            outputs.clone().for_each(|port| draft.move_points(port, chunk));
        }
        outputs.for_each(|port| draft.contract(port));
        Script::new(spec, draft.actions, if self.prefetches { packs * self.lanes() } else { 0 }, self.moves, self.simd)
    }
}

impl<T> Draft<'_, T> {
    fn row(&self, field: usize, value: usize) -> *mut T {
        self.scratch.wrapping_add(self.pipeline.rooms[field].start + value * self.chunk_len)
    }
}

impl<T: Real> Draft<'_, T> {
    /// A mesh of small elements has far fewer nodes than points, so its vectors may be near although its data is not.
    fn prefetches_nodes(&self, port: usize) -> bool {
        let shape = self.spec.port(port).restriction.shape();
        self.pipeline.prefetches && (shape.size > SMALL_ELEMENT || shape.len * size_of::<T>() > FAR_BYTES / 2)
    }

    fn transfer(&self, part: Part<T>) -> Vec<(Action<T>, usize)> {
        let (&Part { port, packs, room, .. }, each) = (&part, self.packs * part.entries.len());
        let orient =
            |orienting, own: usize| (Action::Orient(orienting, packs.wrapping_add(own * room)), each * STRIDED_TIME);
        let orienting = self.pipeline.passages[port].orienting.iter();
        let mut actions: Vec<_> =
            orienting.flat_map(|own| (0..part.components.len()).map(move |index| orient(own, index))).collect();
        let time = if self.spec.port(port).restriction.node_offsets().is_some() { INDEXED_TIME } else { STRIDED_TIME };
        let time = time * each * part.components.len();
        match port < self.spec.inputs.len() {
            true => actions.insert(0, (Action::Gather(part), time)),
            false => actions.push((Action::Scatter(part), time)),
        }
        actions
    }

    fn contract(&mut self, port: usize) {
        let (&Self { pipeline, spec, .. }, shape) = (&*self, self.spec.port(port).restriction.shape());
        let Some(way) = &pipeline.passages[port].way else { return };
        let (packs, room) = (self.scratch.wrapping_add(pipeline.nodes), self.packs * pipeline.lanes() * shape.size);
        let groups = groups(spec.port(port), &pipeline.moves);
        for components in (0..groups).map(|group| share(shape.components, groups, group)) {
            let nodes = |component: usize| packs.wrapping_add((component - components.start) * room);
            let contractions =
                components.clone().flat_map(|own| self.basis_actions(way, port, own, nodes(own))).collect();
            let part = Part {
                port,
                components,
                entries: 0..shape.size,
                packs,
                room,
                ahead: self.prefetches_nodes(port).into(),
            };
            let mut stages = [self.transfer(part), contractions];
            stages.rotate_left(usize::from(port >= spec.inputs.len()));
            self.actions.extend(stages.into_iter().flatten());
        }
    }

    fn basis_actions(&self, way: &Way<T>, port: usize, component: usize, nodes: *mut T) -> Vec<(Action<T>, usize)> {
        let (&Self { pipeline, spec, scratch, packs, .. }, lanes) = (self, self.pipeline.lanes());
        let fields: Vec<*mut T> =
            pipeline.passages[port].stack.iter().map(|&(field, first)| self.row(field, first + component)).collect();
        match way {
            Way::Contractions(program) => {
                let ends = Component { draft: self, port, component, nodes };
                let sweep = |stage| program.sweep(stage, packs, &ends, scratch);
                program
                    .stages()
                    .iter()
                    .map(|stage| (Action::Contract(stage.run, sweep(stage)), packs * stage.step.accesses()))
                    .collect()
            }
            Way::Product(product) => {
                let rows = |arrays: &[*mut T], size: usize| {
                    let starts =
                        arrays.iter().flat_map(|array| (0..size).map(|entry| array.wrapping_add(entry * lanes)));
                    Rows { starts: starts.collect(), pack: size * lanes }
                };
                let (nodes, points) =
                    (rows(&[nodes], spec.port(port).restriction.shape().size), rows(&fields, spec.points));
                let job = if port < spec.inputs.len() {
                    product.on(nodes, points, packs)
                } else {
                    product.on(points, nodes, packs)
                };
                let time = job.products() / PRODUCTS_AT_ONCE;
                vec![(Action::Multiply(job), time)]
            }
            Way::Series(series) => {
                let [field, _] = spec.site_fields().expect("polynomials are at points");
                let coordinates = (0..pipeline.rooms[field].size).map(|axis| self.row(field, axis)).collect();
                let places = Places { nodes, coordinates, fields, scratch, packs, points: spec.points };
                vec![(
                    Action::Evaluate(series, places),
                    packs * spec.points * series.products_at_a_point() / PRODUCTS_AT_ONCE,
                )]
            }
        }
    }

    fn move_points(&mut self, port: usize, chunk: usize) {
        let Passage { way: None, stack, orienting } = &self.pipeline.passages[port] else { return };
        let (own, points) = (self.spec.port(port), self.spec.points / self.pipeline.chunks);
        let strides = own.restriction.strides();
        // One long transposition wastes fewer lanes than several short ones.
        let is_one_run = own.restriction.node_offsets().is_none()
            && (strides.entry, strides.component, self.chunk_len) == (1, points, points * self.pipeline.lanes())
            && self.packs == 1
            && orienting.is_none()
            && (own.is_exclusive || port < self.spec.inputs.len());
        let (runs, len) = if is_one_run { (1, points * own.components()) } else { (own.components(), points) };
        // Of the next tile's prefetches, a busy core drops some. Each gather asks again for what is due soon.
        let later = chunk + self.pipeline.chunks.min(2);
        let (tiles, later) = (later / self.pipeline.chunks, later % self.pipeline.chunks);
        let ahead = (tiles * self.packs * self.pipeline.lanes() * strides.element + later * points)
            .saturating_sub(chunk * points);
        // Prefetches are issued between the actions, so data that is far away takes one for each component.
        let (room, step) = (self.chunk_len, if self.pipeline.prefetches { 1 } else { runs });
        for first in (0..runs).step_by(step) {
            let (components, entries) = (first..first + step, chunk * points..chunk * points + len);
            let is_indexed = own.restriction.node_offsets().is_some();
            let asks_again = self.pipeline.prefetches && len * size_of::<T>() >= LONG_ROW_BYTES;
            let ahead = if is_indexed { self.prefetches_nodes(port).into() } else { ahead * usize::from(asks_again) };
            let part = Part { port, components, entries, packs: self.row(stack[0].0, first), room, ahead };
            self.actions.extend(self.transfer(part));
        }
    }

    fn call(&mut self, chunk: usize) {
        let (Self { pipeline, spec, chunk_len, .. }, signature) = (&*self, &self.spec.function.signature);
        let (pipeline, spec, chunk_len, packs) =
            (*pipeline, *spec, *chunk_len, self.packs * spec.points / pipeline.chunks);
        let array = |(field, room): (usize, &Room)| self.row(field, if room.is_whole { chunk * room.size } else { 0 });
        let arrays: Vec<*mut T> = pipeline.rooms.iter().enumerate().map(array).collect();
        let (inputs, outputs) = arrays.split_at(signature.inputs.len());
        let spare = packs * pipeline.lanes()..chunk_len;
        for (array, field) in inputs.iter().zip(&signature.inputs).filter(|_| !spare.is_empty()) {
            let pad = |value| (Action::Pad(array.wrapping_add(value * chunk_len), spare.clone()), 0);
            self.actions.extend((0..field.size).map(pad));
        }
        let mut inputs: Vec<*const u8> = inputs.iter().map(|array| array.cast_const().cast()).collect();
        for (field, table) in &pipeline.weights {
            inputs[*field] = table[chunk * chunk_len..].as_ptr().cast();
        }
        let (outputs, scratch) = (
            outputs.iter().map(|array| array.cast()).collect(),
            self.scratch.wrapping_add(pipeline.function_scratch).cast(),
        );
        self.actions.push((
            Action::Call { points: chunk_len, inputs, outputs, scratch },
            packs * signature.values() * FUNCTION_TIME,
        ));
        if let Some([_, counts]) = spec.site_fields() {
            let outputs = (signature.inputs.len()..).zip(&signature.outputs);
            let rows = outputs.flat_map(|(index, field)| (0..field.size).map(move |value| (index, value)));
            let rows = rows.map(|(field, value)| self.row(field, value)).collect();
            self.actions.push((Action::Mask { counts: self.row(counts, 0), rows }, 0));
        }
    }
}
