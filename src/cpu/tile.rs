//! Running a schedule on one cache-sized tile of elements.

use super::lanes::{GATHER, SCATTER, SCATTER_ADD, StageFn, Staging, StreamFn, stage, stream};
use super::program::{Ends, Program, Stage, View};
use super::simd::{Isa, Pack, Real};
use super::sweep::{Prefetches, Store};
use crate::host_buffer::CACHE_LINE;
use crate::spec::schedule::{Extents, Place};
use crate::spec::{BasisSpec, BasisTask, Batch, InstructionSet, Layout, Strides};

/// Small elements are grouped until a cube has about this size, so that memory is read and written in longer runs.
const CUBE_BYTES: usize = 16 << 10;
/// Prefetching more of the next tile would push the one at hand out of the cache.
pub(super) const MAX_PREFETCHED_LINES: usize = 1 << 13;
/// Scratch for a whole pack of elements is always acceptable up to this size.
pub(super) const SMALL_SCRATCH: usize = 4 << 20;

/// One component of consecutive elements.
pub(super) struct Tile<T> {
    pub(super) input: *mut T,
    pub(super) output: *mut T,
    pub(super) elements: usize,
    pub(super) batch: Batch,
    /// Whether the output bypasses the caches. Then it is one run, or each of its packs is a whole cache line.
    pub(super) streams: bool,
}

/// The fields and entries of one element in the input or the output.
#[derive(Clone, Copy)]
struct Side {
    fields: usize,
    entries: usize,
}

/// A program, with the moves between the caller's layout and packs.
///
/// Its scratch holds the program's own, one staged input field, one staged output field, the same in the caller's order,
/// and the addresses to prefetch.
pub(super) struct Plan<T> {
    program: Program<T>,
    /// The accesses of all its stages.
    work: usize,
    gather: StageFn<T>,
    scatter: StageFn<T>,
    stream: StreamFn<T>,
    add: bool,
    lanes: usize,
    packs: usize,
    input: Side,
    output: Side,
    /// Where those parts start, in entries.
    staged_input: usize,
    staged_output: usize,
    ordered_output: usize,
    addresses: usize,
    address_capacity: usize,
}

impl<T: Real> Plan<T> {
    pub(super) fn new<S: Isa>(basis: &BasisSpec, task: BasisTask, simd: InstructionSet) -> Self {
        let (program, lanes, shape) = (Program::new::<S>(basis, task, simd), Pack::<S, T>::LANES, basis.shape());
        let nodes = Side { fields: 1, entries: shape.nodes() };
        let points = Side { fields: shape.fields(task.modes), entries: shape.points() };
        let (input, output) = if task.transposed { (points, nodes) } else { (nodes, points) };

        // Long runs matter most where they are scattered, unless several input fields compete for the cache.
        let is_crowded = task.transposed && input.fields > 1;
        let cube_bytes = if task.layout == Layout::ElementFastest && !is_crowded { 2 * CUBE_BYTES } else { CUBE_BYTES };
        let packs = (cube_bytes / (program.cube_len() * size_of::<T>())).max(1);
        // A single lane reads and writes an element's run directly.
        let is_staged = lanes > 1 || task.layout == Layout::ElementFastest;
        let staged = |side: Side| if is_staged { packs * lanes * side.entries } else { 0 };
        let staged_input = program.scratch_len(packs).next_multiple_of(CACHE_LINE / size_of::<T>());
        let staged_output = staged_input + staged(input);
        let ordered_output = staged_output + staged(output);
        let lines = |side: Side| side.fields * (staged(side) * size_of::<T>() / CACHE_LINE + packs * lanes);
        Self {
            work: program.stages().iter().map(|stage| stage.step.accesses()).sum(),
            program,
            gather: stage::<S, T, GATHER>,
            scatter: if task.add { stage::<S, T, SCATTER_ADD> } else { stage::<S, T, SCATTER> },
            stream: stream::<S, T>,
            add: task.add,
            lanes,
            packs,
            input,
            output,
            staged_input,
            staged_output,
            ordered_output,
            addresses: (ordered_output + staged(output) + lanes).next_multiple_of(CACHE_LINE),
            address_capacity: Some(lines(input) + lines(output))
                .filter(|&all| lanes > 1 && all <= MAX_PREFETCHED_LINES)
                .unwrap_or(0),
        }
    }

    pub(super) fn lanes(&self) -> usize {
        self.lanes
    }

    pub(super) fn summary(&self) -> &str {
        self.program.summary()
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
        let mut addresses =
            next.filter(|_| self.address_capacity > 0).map_or(&[][..], |next| self.list_cache_lines(next, addresses));
        let (ends, packs) = (Staged { plan: self, tile, scratch }, tile.elements.div_ceil(self.lanes));
        let (mut staged_field, mut work) = (None, self.work);
        for stage @ Stage { step, run, .. } in self.program.stages() {
            // The prefetches are spread evenly over the work that is left.
            let count = if addresses.is_empty() { 0 } else { addresses.len() * step.accesses() / work };
            let prefetches = Prefetches { base: std::ptr::null(), offsets: &addresses[..count] };
            (addresses, work) = (&addresses[count..], work - step.accesses());
            // SAFETY: the caller's promise, and the views are the tile's or parts of the scratch with room for it.
            unsafe {
                if let Place::Input(field) = step.source
                    && !ends.is_direct(&ends.input(field))
                    && staged_field.replace(field) != Some(field)
                {
                    (self.gather)(&ends.input(field));
                }
                run(&self.program.sweep(stage, packs, &ends, scratch), prefetches);
                if let Place::Output(field) = step.target {
                    ends.written(field);
                }
            }
        }
    }

    /// The cache lines that a tile will load, in the order of memory.
    fn list_cache_lines<'a>(&self, tile: &Tile<T>, addresses: &'a mut [usize]) -> &'a [usize] {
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
                        *address = last.addr().wrapping_sub((lines - 1 - line) * CACHE_LINE);
                    }
                    count += lines;
                }
            }
        }
        &addresses[..count]
    }
}

/// A tile's fields: in place where they already are packs, and otherwise through the scratch.
struct Staged<'a, T> {
    plan: &'a Plan<T>,
    tile: &'a Tile<T>,
    scratch: *mut T,
}

impl<T> Staged<'_, T> {
    fn staging(&self, array: *mut T, strides: Strides, field: usize, side: Side, room: usize) -> Staging<T> {
        let (array, packs) = (array.wrapping_add(field * strides.field), self.scratch.wrapping_add(room));
        Staging {
            array,
            strides,
            elements: self.tile.elements,
            entries: side.entries,
            components: 1,
            packs,
            room: 0,
            ahead: 0,
        }
    }

    fn input(&self, field: usize) -> Staging<T> {
        self.staging(self.tile.input, self.tile.batch.input, field, self.plan.input, self.plan.staged_input)
    }

    fn output(&self, field: usize) -> Staging<T> {
        self.staging(self.tile.output, self.tile.batch.output, field, self.plan.output, self.plan.staged_output)
    }

    fn is_direct(&self, staging: &Staging<T>) -> bool {
        match self.plan.lanes {
            1 => staging.strides.entry == 1 || staging.entries == 1,
            lanes => staging.strides.element == 1 && staging.elements.is_multiple_of(lanes),
        }
    }

    fn view(&self, staging: &Staging<T>, extents: Extents) -> View<T> {
        let lanes = self.plan.lanes;
        match self.is_direct(staging) {
            true => View::even(staging.array, extents, staging.strides.entry, lanes * staging.strides.element),
            false => View::even(staging.packs, extents, lanes, lanes * staging.entries),
        }
    }
}

impl<T> Ends<T> for Staged<'_, T> {
    fn source(&self, field: usize, extents: Extents) -> View<T> {
        self.view(&self.input(field), extents)
    }

    fn target(&self, field: usize, extents: Extents) -> (View<T>, Store) {
        let output = self.output(field);
        let store = match self.is_direct(&output) {
            true if self.plan.add => Store::Add,
            true if self.tile.streams => Store::Stream,
            _ => Store::Set,
        };
        (self.view(&output, extents), store)
    }
}

impl<T> Staged<'_, T> {
    /// # Safety
    /// As for [`Plan::run`].
    unsafe fn written(&self, field: usize) {
        let (plan, output) = (self.plan, self.output(field));
        // SAFETY: the field is part of the tile, and the scratch has room for it at any misalignment.
        unsafe {
            match self.is_direct(&output) {
                true => {}
                false if self.tile.streams => {
                    let ordered = self.scratch.add(plan.ordered_output).byte_add(output.array.addr() % CACHE_LINE);
                    (plan.scatter)(&Staging { array: ordered, ..output });
                    (plan.stream)(ordered, output.array, output.elements * output.entries);
                }
                false => (plan.scatter)(&output),
            }
        }
    }
}
