//! Where the threads of a block must wait for each other.

use crate::spec::schedule::{Place, Step};

/// What comes before a step.
#[derive(Clone, Copy, Default)]
pub(super) struct Wait {
    /// The step touches a cube that an asynchronous copy is filling. This implies a barrier.
    pub(super) for_copies: bool,
    pub(super) barrier: bool,
}

/// Which thread touches which value: steps with the same lines give each thread the same ones.
fn lines_of(step: &Step) -> Option<(usize, [usize; 2])> {
    step.factor.map(|_| (step.axis, step.cross_axes().map(|axis| step.source_extents[axis])))
}

fn reads(step: &Step, place: Place) -> bool {
    step.source == place || step.addend == Some(place)
}

/// Whether one of the steps writes a cube that the other touches.
fn share_a_cube(a: &Step, b: &Step) -> bool {
    let clobbers = |writer: &Step, other: &Step| {
        matches!(writer.target, Place::Cube(_)) && (writer.target == other.target || reads(other, writer.target))
    };
    clobbers(a, b) || clobbers(b, a)
}

pub(super) fn is_asynchronous(step: &Step) -> bool {
    step.factor.is_none() && matches!((step.source, step.target), (Place::Input(_), Place::Cube(_)))
}

/// The fewest waits that keep the steps from racing.
pub(super) fn waits(steps: &[Step]) -> Vec<Wait> {
    let (mut since_barrier, mut in_flight): (Vec<&Step>, Vec<&Step>) = Default::default();
    let mut waits = Vec::new();
    for step in steps {
        let races = |earlier: &&Step| {
            share_a_cube(earlier, step) && lines_of(step).is_none_or(|lines| Some(lines) != lines_of(earlier))
        };
        let for_copies = in_flight.iter().any(races);
        let wait = Wait { for_copies, barrier: for_copies || since_barrier.iter().any(races) };
        if wait.for_copies {
            in_flight.clear();
        }
        if wait.barrier {
            since_barrier.clear();
        }
        if is_asynchronous(step) { &mut in_flight } else { &mut since_barrier }.push(step);
        waits.push(wait);
    }
    waits
}
