//! A schedule prepared for one instruction set, run on a few packs of elements.

use super::simd::{Isa, Pack, Real, with_isa};
use super::sweep::{Lines, Store, Sweep, SweepFn, prepare};
use super::within;
use crate::spec::schedule::{Abilities, Extents, Place, Schedule, Step};
use crate::spec::{BasisSpec, BasisTask, InstructionSet};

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
    fn source(&self, field: usize, extents: Extents) -> View<T>;

    fn target(&self, field: usize, extents: Extents) -> (View<T>, Store);
}

/// A step with its function and coefficients.
pub(super) struct Stage<T> {
    pub(super) step: Step,
    pub(super) run: SweepFn<T>,
    coefficients: Vec<T>,
}

/// Its scratch holds one line, and then the cubes.
pub(super) struct Program<T> {
    stages: Vec<Stage<T>>,
    cubes: usize,
    cube_strides: [usize; 4],
    /// Whether SIMD runs along x, whose entries must then be neighbours.
    is_within: bool,
    summary: String,
}

impl<T: Real> Program<T> {
    /// `S` sets the packs. If they have one lane, `simd` runs within each element.
    pub(super) fn new<S: Isa>(basis: &BasisSpec, task: BasisTask, simd: InstructionSet) -> Self {
        assert!(S::detect().is_some(), "the program's functions need the instruction set");
        let is_within = Pack::<S, T>::LANES == 1 && simd != InstructionSet::Scalar;
        let schedule = Schedule::new(basis, task, Abilities { in_place: !is_within, ..Abilities::default() });
        let stage = |&step: &Step| {
            let (run, coefficients) = match step.factor.map(|index| &schedule.factors[index]) {
                Some(factor) if is_within => {
                    with_isa!(simd, W => within::prepare::<W, T>(factor, step.axis)).expect("detected at creation")
                }
                factor => prepare::<S, T>(factor),
            };
            Stage { step, run, coefficients }
        };
        // Odd strides spread a line of packs over the cache's sets.
        let ([x, y, z], odd) = (schedule.cube_extents, usize::from(!is_within));
        let cube_strides = [1, x | odd, ((x | odd) * y) | odd, ((((x | odd) * y) | odd) * z) | odd]
            .map(|packs| packs * Pack::<S, T>::LANES);
        let (stages, summary) = (schedule.steps.iter().map(stage).collect(), schedule.summary());
        Self { stages, cubes: schedule.cubes, cube_strides, is_within, summary }
    }

    pub(super) fn summary(&self) -> &str {
        &self.summary
    }

    /// The values in one pack's cube.
    pub(super) fn cube_len(&self) -> usize {
        self.cube_strides[3]
    }

    pub(super) fn scratch_len(&self, packs: usize) -> usize {
        self.cube_strides[1] + self.cubes * packs * self.cube_len()
    }

    pub(super) fn stages(&self) -> &[Stage<T>] {
        &self.stages
    }

    /// What a stage runs on. It is valid while the program lives, if the ends' views cover that many packs and
    /// `scratch` has [`Program::scratch_len`] values.
    #[inline]
    pub(super) fn sweep(&self, stage: &Stage<T>, packs: usize, ends: &impl Ends<T>, scratch: *mut T) -> Sweep<T> {
        let Stage { step, coefficients, .. } = stage;
        let cube = |index: usize| View {
            start: scratch.wrapping_add(self.cube_strides[1] + index * packs * self.cube_len()),
            strides: self.cube_strides,
        };
        let view = |place, extents| match place {
            Place::Cube(index) => (cube(index), Store::Set),
            Place::Input(field) => (ends.source(field, extents), Store::Set),
            Place::Output(field) => ends.target(field, extents),
            Place::Line(_) => unreachable!("the CPU holds no lines"),
        };
        let ((source, _), (target, store)) =
            (view(step.source, step.source_extents), view(step.target, step.target_extents));
        // Neighbouring packs are neighbours in the element-fastest layout, so they are the innermost loop.
        let [a, b] = step.cross_axes();
        let loops = if packs > 1 && !self.is_within { [3, a, b] } else { [a, b, 3] };
        let lines = |view: View<T>| Lines {
            start: view.start,
            along: view.strides[step.axis],
            across: loops.map(|axis| view.strides[axis]),
        };
        Sweep {
            counts: loops.map(|axis| if axis == 3 { packs } else { step.source_extents[axis] }),
            source: lines(source),
            target: lines(target),
            addend: if let Some(Place::Cube(index)) = step.addend { Some(lines(cube(index))) } else { None },
            store,
            coefficients: coefficients.as_ptr(),
            inputs: step.source_extents[step.axis],
            outputs: step.target_extents[step.axis],
            spill: scratch,
        }
    }
}
