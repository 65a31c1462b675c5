//! A schedule prepared for one instruction set, run on a few packs of elements.

use super::simd::{Isa, Pack, Real};
use super::sweep::{Lines, Store, Sweep, SweepFn, prepare};
use crate::spec::schedule::{Extents, Place, Schedule, Step};

/// Packs in memory: the strides along x, y and z, then between packs of elements.
#[derive(Clone, Copy)]
pub(super) struct View<T> {
    pub(super) start: *mut T,
    pub(super) strides: [usize; 4],
}

impl<T> View<T> {
    /// Entries that are evenly spaced, x fastest.
    pub(super) fn even(start: *mut T, [x, y, _]: Extents, entry: usize, pack: usize) -> Self {
        Self { start, strides: [entry, entry * x, entry * x * y, pack] }
    }
}

/// Where a program reads its input's fields and writes its output's.
pub(super) trait Ends<T> {
    /// # Safety
    /// As for [`Program::run`].
    unsafe fn source(&mut self, field: usize, extents: Extents) -> View<T>;

    fn target(&self, field: usize, extents: Extents) -> (View<T>, Store);

    /// # Safety
    /// As for [`Program::run`].
    unsafe fn written(&self, _field: usize) {}
}

/// A step with its function and coefficients.
struct Stage<T> {
    step: Step,
    sweep: SweepFn<T>,
    coefficients: Vec<T>,
}

/// Cache lines to prefetch, spread evenly over the work that is left.
pub(super) struct Upcoming<'a> {
    pub(super) addresses: &'a [*const u8],
    pub(super) work: usize,
}

impl<'a> Upcoming<'a> {
    pub(super) fn share(&mut self, work: usize) -> &'a [*const u8] {
        if self.addresses.is_empty() {
            return &[];
        }
        let (now, later) = self.addresses.split_at(self.addresses.len() * work / self.work);
        *self = Self { addresses: later, work: self.work - work };
        now
    }
}

/// Its scratch holds one line, and then the cubes.
pub(super) struct Program<T> {
    stages: Vec<Stage<T>>,
    cubes: usize,
    cube_strides: [usize; 4],
}

impl<T: Real> Program<T> {
    pub(super) fn new<S: Isa>(schedule: &Schedule) -> Self {
        assert!(S::detect().is_some(), "the program's functions need the instruction set");
        let stage = |&step: &Step| {
            let (sweep, coefficients) = prepare::<S, T>(step.factor.map(|index| &schedule.factors[index]));
            Stage { step, sweep, coefficients }
        };
        // Odd strides spread a line over the cache's sets.
        let [x, y, z] = schedule.cube_extents;
        let cube_strides =
            [1, x | 1, ((x | 1) * y) | 1, ((((x | 1) * y) | 1) * z) | 1].map(|packs| packs * Pack::<S, T>::LANES);
        Self { stages: schedule.steps.iter().map(stage).collect(), cubes: schedule.cubes, cube_strides }
    }

    /// The values in one pack's cube.
    pub(super) fn cube_len(&self) -> usize {
        self.cube_strides[3]
    }

    pub(super) fn scratch_len(&self, packs: usize) -> usize {
        self.cube_strides[1] + self.cubes * packs * self.cube_len()
    }

    /// The packs that one pack of elements loads and stores, as a measure of time.
    pub(super) fn work(&self) -> usize {
        self.stages.iter().map(|stage| stage.step.accesses()).sum()
    }

    /// # Safety
    /// The ends' views cover that many packs, and `scratch` has [`Program::scratch_len`] values that nothing else uses.
    #[inline]
    pub(super) unsafe fn run(&self, packs: usize, ends: &mut impl Ends<T>, scratch: *mut T, upcoming: &mut Upcoming) {
        let cube = |index: usize| View {
            start: scratch.wrapping_add(self.cube_strides[1] + index * packs * self.cube_len()),
            strides: self.cube_strides,
        };
        for Stage { step, sweep, coefficients } in &self.stages {
            let source = match step.source {
                Place::Cube(index) => cube(index),
                // SAFETY: the caller's promise.
                Place::Input(field) | Place::Output(field) => unsafe { ends.source(field, step.source_extents) },
            };
            let (target, store) = match step.target {
                Place::Cube(index) => (cube(index), Store::Set),
                Place::Input(field) | Place::Output(field) => ends.target(field, step.target_extents),
            };
            // Neighbouring packs are neighbours in the element-fastest layout, so they are the innermost loop.
            let [a, b] = step.cross_axes();
            let loops = if packs > 1 { [3, a, b] } else { [a, b, 3] };
            let lines = |view: View<T>| Lines {
                start: view.start,
                along: view.strides[step.axis],
                across: loops.map(|axis| view.strides[axis]),
            };
            let arguments = Sweep {
                counts: loops.map(|axis| if axis == 3 { packs } else { step.source_extents[axis] }),
                source: lines(source),
                target: lines(target),
                addend: if let Some(Place::Cube(index)) = step.addend { Some(lines(cube(index))) } else { None },
                store,
                coefficients,
                inputs: step.source_extents[step.axis],
                outputs: step.target_extents[step.axis],
                spill: scratch,
                upcoming: upcoming.share(step.accesses()),
            };
            // SAFETY: every view covers the step's extents for the packs, and `new` detected the instructions.
            unsafe {
                sweep(&arguments);
                if let Place::Output(field) = step.target {
                    ends.written(field);
                }
            }
        }
    }
}
