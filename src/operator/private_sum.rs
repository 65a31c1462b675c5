//! Adding into an array that other threads are adding into.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::part::Part;
use crate::error::Result;
use crate::once::OnceTry;
use crate::spec::IndexSet;
use crate::vector::{Claim, Vector};

/// A part's reach into its output is recorded in blocks of this many entries.
const BLOCK: usize = 256;

/// What a part keeps once it has met another thread.
#[derive(Default)]
pub(super) struct PrivateSum {
    /// All zero between calls. Pages that no part reaches are never touched.
    zeros: Mutex<Option<Vector>>,
    reach: OnceLock<Vec<Range<usize>>>,
}

fn reach(part: &Part) -> Result<Vec<Range<usize>>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for group in part.spaces(1, super::Operand::has_space_of) {
        let (spec, blocks) = (group.restriction.spec(), group.restriction.spec().shape().len.div_ceil(BLOCK));
        let mut reached = IndexSet::new(blocks)?;
        (0..spec.shape().elements)
            .flat_map(|element| spec.indices(element))
            .for_each(|index| _ = reached.insert(index / BLOCK));
        for start in (0..blocks).filter(|&block| reached.contains(block)).map(|block| block * BLOCK) {
            match runs.last_mut().filter(|run| run.end == start) {
                Some(run) => run.end += BLOCK,
                None => runs.push(start..start + BLOCK),
            }
        }
    }
    Ok(runs)
}

/// Lets `add` sum the parts' results into zeros, and merges those into the output.
pub(super) fn add_privately(
    parts: &[Arc<Part>],
    output: &Vector,
    claim: Claim,
    add: impl FnOnce(&Vector) -> Result<()>,
) -> Result<()> {
    let Some(first) = parts.first() else { return Ok(()) };
    parts.iter().try_for_each(|part| part.private_sum.reach.get_or_try(|| reach(part)).map(drop))?;
    let kept = first.private_sum.zeros.lock().take().filter(|zeros| zeros.len() == output.len());
    let sum = kept.map_or_else(|| output.context().host_zeros(output.scalar(), output.len()), Ok)?;
    add(&sum)?;
    claim.merge(output, &sum, parts.iter().filter_map(|part| part.private_sum.reach.get()).flatten().cloned())?;
    *first.private_sum.zeros.lock() = Some(sum);
    Ok(())
}
