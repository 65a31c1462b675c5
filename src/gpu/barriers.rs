//! Where the threads of a block must wait for each other.

use super::padding::{Order, Walk};
use crate::spec::schedule::{Place, Step};

/// The cubes that one stage of a kernel touches.
pub(super) struct Touch {
    pub(super) reads: Vec<usize>,
    pub(super) writes: Vec<usize>,
    /// The axis and the walk. Stages that agree on them give each thread the same values.
    pub(super) lines: Option<(usize, Walk)>,
    /// The writes are copies that are still in flight when the stage ends.
    pub(super) is_asynchronous: bool,
}

impl Touch {
    /// `first_cube` is the kernel's number for the step's cube 0.
    pub(super) fn of(step: &Step, first_cube: usize, order: Order) -> Self {
        let cube = |place| if let Place::Cube(index) = place { Some(first_cube + index) } else { None };
        Self {
            reads: [step.source].into_iter().chain(step.addend).filter_map(cube).collect(),
            writes: cube(step.target).into_iter().collect(),
            lines: step.factor.map(|_| (step.axis, Walk::of(step, step.source_extents, order))),
            is_asynchronous: step.factor.is_none()
                && matches!((step.source, step.target), (Place::Input(_), Place::Cube(_))),
        }
    }

    fn clobbers(&self, other: &Self) -> bool {
        self.writes.iter().any(|cube| other.reads.contains(cube) || other.writes.contains(cube))
    }

    fn races(&self, other: &Self) -> bool {
        (self.clobbers(other) || other.clobbers(self)) && (self.lines.is_none() || self.lines != other.lines)
    }
}

/// Follows a kernel's stages, and gives the fewest waits that keep them from racing.
#[derive(Default)]
pub(super) struct Barriers {
    since_barrier: Vec<Touch>,
    in_flight: Vec<Touch>,
}

impl Barriers {
    /// The statements that must come before the next stage.
    pub(super) fn before(&mut self, stage: Touch) -> &'static [&'static str] {
        let waits: &[&str] = if self.in_flight.iter().any(|earlier| earlier.races(&stage)) {
            self.in_flight.clear();
            &["finish_copies()", "__syncthreads()"]
        } else if self.since_barrier.iter().any(|earlier| earlier.races(&stage)) {
            &["__syncthreads()"]
        } else {
            &[]
        };
        if !waits.is_empty() {
            self.since_barrier.clear();
        }
        if stage.is_asynchronous { &mut self.in_flight } else { &mut self.since_barrier }.push(stage);
        waits
    }
}
