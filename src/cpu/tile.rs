//! Running a schedule on one cache-sized tile of elements.

use super::lanes::{GATHER, SCATTER, SCATTER_ADD, StageFn, Staging, StreamFn, stage, stream};
use super::simd::{Isa, Pack, Real};
use super::sweep::{Lines, Store, Sweep, SweepFn, prepare};
use crate::host_buffer::CACHE_LINE;
use crate::spec::schedule::{Extents, Place, Schedule, Step};
use crate::spec::{BasisShape, BasisTask, Batch, Layout, Strides};

/// Small elements are grouped until a cube has about this size, so that memory is read and written in longer runs.
const CUBE_BYTES: usize = 16 << 10;
/// Larger tiles would push their own prefetched successor out of the cache.
const MAX_PREFETCHED_LINES: usize = 1 << 13;

/// One component of consecutive elements.
pub(super) struct Tile<T> {
    pub(super) input: *mut T,
    pub(super) output: *mut T,
    pub(super) elements: usize,
    pub(super) batch: Batch,
    /// Whether the output bypasses the caches. Then it is one run, or each of its packs is a whole cache line.
    pub(super) streams: bool,
}

/// A step with its function and coefficients.
struct Stage<T> {
    step: Step,
    sweep: SweepFn<T>,
    coefficients: Vec<T>,
}

/// Packs in memory: the strides along x, y and z, then between packs of elements.
#[derive(Clone, Copy)]
struct View<T> {
    start: *mut T,
    strides: [usize; 4],
}

/// The fields and entries of one element in the input or the output.
#[derive(Clone, Copy)]
struct Side {
    fields: usize,
    entries: usize,
}

/// A schedule prepared for one instruction set.
///
/// Its scratch holds the cubes, one staged input field, one staged output field, the same in the caller's order,
/// one line, and the addresses to prefetch.
pub(super) struct Plan<T> {
    stages: Vec<Stage<T>>,
    gather: StageFn<T>,
    scatter: StageFn<T>,
    stream: StreamFn<T>,
    add: bool,
    lanes: usize,
    packs: usize,
    input: Side,
    output: Side,
    cube_strides: [usize; 4],
    /// Where those parts start, in entries, after the cubes.
    staged_input: usize,
    staged_output: usize,
    ordered_output: usize,
    spill: usize,
    addresses: usize,
    address_capacity: usize,
}

impl<T: Real> Plan<T> {
    pub(super) fn new<S: Isa>(schedule: &Schedule, shape: BasisShape, task: BasisTask) -> Self {
        assert!(S::detect().is_some(), "the plan's functions need the instruction set");
        let stage_of = |&step: &Step| {
            let (sweep, coefficients) = prepare::<S, T>(step.factor.map(|index| &schedule.factors[index]));
            Stage { step, sweep, coefficients }
        };
        let nodes = Side { fields: 1, entries: shape.nodes() };
        let points = Side { fields: shape.fields(task.modes), entries: shape.points() };
        let (input, output) = if task.transposed { (points, nodes) } else { (nodes, points) };

        // Odd strides spread a line over the cache's sets.
        let (lanes, [x, y, z]) = (Pack::<S, T>::LANES, schedule.cube_extents);
        let cube_strides = [1, x | 1, ((x | 1) * y) | 1, ((((x | 1) * y) | 1) * z) | 1].map(|packs| packs * lanes);
        // Long runs matter most where they are scattered, unless several input fields compete for the cache.
        let is_crowded = task.transposed && input.fields > 1;
        let cube_bytes = if task.layout == Layout::ElementFastest && !is_crowded { 2 * CUBE_BYTES } else { CUBE_BYTES };
        let packs = (cube_bytes / (cube_strides[3] * size_of::<T>())).max(1);
        // A single lane reads and writes any layout directly.
        let staged = |side: Side| if lanes > 1 { packs * lanes * side.entries } else { 0 };
        let staged_input = schedule.cubes * packs * cube_strides[3];
        let staged_output = staged_input + staged(input);
        let ordered_output = staged_output + staged(output);
        let spill = ordered_output + staged(output) + lanes;
        let lines = |side: Side| side.fields * (staged(side) * size_of::<T>() / CACHE_LINE + packs * lanes);
        Self {
            stages: schedule.steps.iter().map(stage_of).collect(),
            gather: stage::<S, T, GATHER>,
            scatter: if task.add { stage::<S, T, SCATTER_ADD> } else { stage::<S, T, SCATTER> },
            stream: stream::<S, T>,
            add: task.add,
            lanes,
            packs,
            input,
            output,
            cube_strides,
            staged_input,
            staged_output,
            ordered_output,
            spill,
            addresses: (spill + x * lanes).next_multiple_of(CACHE_LINE),
            address_capacity: Some(lines(input) + lines(output))
                .filter(|&all| lanes > 1 && all <= MAX_PREFETCHED_LINES)
                .unwrap_or(0),
        }
    }

    pub(super) fn lanes(&self) -> usize {
        self.lanes
    }

    pub(super) fn tile_elements(&self) -> usize {
        self.lanes * self.packs
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        (self.addresses * size_of::<T>() + self.address_capacity * size_of::<usize>()).next_multiple_of(CACHE_LINE)
    }

    /// Computes one tile, and prefetches the next meanwhile.
    ///
    /// # Safety
    /// The tile's data exists, and no other thread touches its output. `scratch` is this thread's own, initialised,
    /// [`Plan::scratch_bytes`] long and aligned to a cache line.
    pub(super) unsafe fn run(&self, tile: &Tile<T>, next: Option<&Tile<T>>, scratch: *mut u8) {
        let scratch = scratch.cast::<T>();
        // SAFETY: this part of the scratch is used for nothing else.
        let addresses =
            unsafe { std::slice::from_raw_parts_mut(scratch.add(self.addresses).cast(), self.address_capacity) };
        let mut upcoming =
            next.filter(|_| self.address_capacity > 0).map_or(&[][..], |next| self.list_cache_lines(next, addresses));
        let mut lines_left: usize = self.stages.iter().map(|stage| stage.step.lines()).sum();

        let packs = tile.elements.div_ceil(self.lanes);
        let is_direct =
            |strides: Strides| self.lanes == 1 || (strides.element == 1 && tile.elements == packs * self.lanes);
        let staging = |array: *mut T, strides: Strides, field: usize, side: Side, room: usize| Staging {
            array: array.wrapping_add(field * strides.field),
            strides,
            elements: tile.elements,
            entries: side.entries,
            packs: scratch.wrapping_add(room),
        };
        let cube = |index: usize| View {
            start: scratch.wrapping_add(index * self.packs * self.cube_strides[3]),
            strides: self.cube_strides,
        };
        let view = |staging: &Staging<T>, [x, y, _]: Extents| {
            let (start, entry, pack) = match is_direct(staging.strides) {
                true => (staging.array, staging.strides.entry, self.lanes * staging.strides.element),
                false => (staging.packs, self.lanes, self.lanes * staging.entries),
            };
            View { start, strides: [entry, entry * x, entry * x * y, pack] }
        };

        let mut staged_field = None;
        for Stage { step, sweep, coefficients } in &self.stages {
            let source = match step.source {
                Place::Cube(index) => cube(index),
                Place::Input(field) | Place::Output(field) => {
                    let input = staging(tile.input, tile.batch.input, field, self.input, self.staged_input);
                    if !is_direct(input.strides) && staged_field.replace(field) != Some(field) {
                        // SAFETY: the field is part of the tile, and the scratch has room for it.
                        unsafe { (self.gather)(&input) };
                    }
                    view(&input, step.source_extents)
                }
            };
            let (target, store, to_scatter) = match step.target {
                Place::Cube(index) => (cube(index), Store::Set, None),
                Place::Input(field) | Place::Output(field) => {
                    let output = staging(tile.output, tile.batch.output, field, self.output, self.staged_output);
                    let (store, to_scatter) = match is_direct(output.strides) {
                        false => (Store::Set, Some(output)),
                        true if self.add => (Store::Add, None),
                        true => (if tile.streams { Store::Stream } else { Store::Set }, None),
                    };
                    (view(&output, step.target_extents), store, to_scatter)
                }
            };

            // Neighbouring packs are neighbours in the element-fastest layout, so they are the innermost loop.
            let [a, b] = step.cross_axes();
            let loops = if packs > 1 { [3, a, b] } else { [a, b, 3] };
            let lines = |view: View<T>| Lines {
                start: view.start,
                along: view.strides[step.axis],
                across: loops.map(|axis| view.strides[axis]),
            };
            let (now, later) =
                upcoming.split_at(if upcoming.is_empty() { 0 } else { upcoming.len() * step.lines() / lines_left });
            (upcoming, lines_left) = (later, lines_left - step.lines());
            let arguments = Sweep {
                counts: loops.map(|axis| if axis == 3 { packs } else { step.source_extents[axis] }),
                source: lines(source),
                target: lines(target),
                addend: if let Some(Place::Cube(index)) = step.addend { Some(lines(cube(index))) } else { None },
                store,
                coefficients,
                inputs: step.source_extents[step.axis],
                outputs: step.target_extents[step.axis],
                spill: scratch.wrapping_add(self.spill),
                upcoming: now,
            };
            // SAFETY: every view covers the step's extents for the tile's packs, and `new` detected the instructions.
            unsafe {
                sweep(&arguments);
                match to_scatter {
                    Some(output) if tile.streams => {
                        let misalignment = output.array.addr() % CACHE_LINE;
                        let ordered = scratch.add(self.ordered_output).byte_add(misalignment);
                        (self.scatter)(&Staging { array: ordered, ..output });
                        (self.stream)(ordered, output.array, output.elements * output.entries);
                    }
                    Some(output) => (self.scatter)(&output),
                    None => {}
                }
            }
        }
    }

    /// The cache lines that a tile will load, in the order of memory.
    fn list_cache_lines<'a>(&self, tile: &Tile<T>, addresses: &'a mut [*const u8]) -> &'a [*const u8] {
        let sides = [(tile.input, tile.batch.input, self.input), (tile.output, tile.batch.output, self.output)];
        let mut count = 0;
        for (array, strides, side) in sides.into_iter().take(if tile.streams { 1 } else { 2 }) {
            let (runs, run_stride, run_len) = match strides.element {
                1 => (side.entries, strides.entry, tile.elements),
                stride if stride == side.entries => (1, 0, tile.elements * side.entries),
                stride => (tile.elements, stride, side.entries),
            };
            let lines = (run_len * size_of::<T>()).div_ceil(CACHE_LINE);
            for field in 0..side.fields {
                for run in 0..runs {
                    // A run's first line was loaded with the previous tile, unless the run is aligned.
                    let last = array.wrapping_add(field * strides.field + run * run_stride + run_len - 1).cast::<u8>();
                    for (line, address) in addresses[count..count + lines].iter_mut().enumerate() {
                        *address = last.wrapping_sub((lines - 1 - line) * CACHE_LINE);
                    }
                    count += lines;
                }
            }
        }
        &addresses[..count]
    }
}
