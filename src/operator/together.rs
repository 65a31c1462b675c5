//! An application as one piece of work, for a device on which starting a small step takes longer than running it.

use std::ptr::null_mut;
use std::sync::Arc;

use super::fused::{Fused, Target};
use super::part::Part;
use super::per_field::{PerField, try_extend};
use crate::backend::{Memo, Sum};
use crate::error::Result;
use crate::log::log;
use crate::spec::{Bindings, Memory};
use crate::vector::{Access, Buffer, Vector};

/// The parts with elements, if they are on a device, and each is one kernel that writes the active output alone. A lone
/// part counts only where zeroing is a step before it.
pub(super) fn kernels(parts: &[Arc<Part>], overwrites: bool) -> Option<PerField<(&Part, &Fused)>> {
    parts.first().filter(|part| part.function.context.memory() == Memory::Device)?;
    let is_plain = |part: &Part| matches!(&part.slots[1][..], [slot] if slot.passive.is_none());
    let mut kernels = PerField::new();
    for part in parts.iter().filter(|part| part.domain.elements > 0 || !is_plain(part)) {
        kernels.push((&**part, part.fused().filter(|_| is_plain(part))?));
    }
    let zeroes = overwrites && kernels.iter().any(|(_, kernel)| !kernel.is_exclusive());
    (kernels.len() > 1 || zeroes).then_some(kernels)
}

/// The vectors have been checked against their restrictions and each other.
pub(super) fn apply(
    kernels: &[(&Part, &Fused)],
    memo: &mut Memo,
    input: Option<&Vector>,
    (output, overwrites): Target,
) -> Result<()> {
    log!(Debug, "{} fused operators together", kernels.len());
    let (mut data, mut contexts) = (PerField::new(), PerField::new());
    try_extend(&mut data, kernels.iter().map(|(part, _)| part.function.sufficient_data()))?;
    // Parts may share a context, and one that is written can have only one lease.
    let mut distinct: PerField<_> = data.iter().flatten().filter(|(buffer, _)| buffer.bytes() > 0).collect();
    distinct.sort_unstable_by_key(|(buffer, is_written)| (buffer.identity(), !is_written));
    distinct.dedup_by_key(|(buffer, _)| buffer.identity());
    for (buffer, is_written) in distinct {
        let access = if *is_written { Access::ReadWrite } else { Access::Read };
        contexts.push((buffer.identity(), buffer.operand(access, "the function's context")?));
    }
    let (mut sources, slots) = (PerField::new(), kernels.iter().flat_map(|(part, _)| &part.slots[0]));
    try_extend(&mut sources, slots.map(|slot| slot.vector(input)?.operand(Access::Read, "an input")))?;
    let target = output.operand(Access::of_output(!overwrites), "an output")?;
    let (mut rest, mut bound, mut starts) =
        (&sources[..], [PerField::new(), PerField::new()], PerField::from_iter([[0; 2]]));
    for (part, kernel) in kernels {
        let own = rest.split_off(..part.slots[0].len()).expect("each slot has a lease");
        kernel.bind(&part.function, &mut bound, |slot| own[slot].pointer(), |_| (target.pointer(), false))?;
        starts.push(bound.each_ref().map(|side| side.len()));
    }
    let calls: PerField<_> = (kernels.iter().zip(&data).zip(starts.array_windows()))
        .map(|(((_, kernel), data), [start, end])| {
            let find = |(buffer, _): &(Buffer, _)| contexts.binary_search_by_key(&buffer.identity(), |own| own.0).ok();
            let context = data.as_ref().and_then(find).map_or(null_mut(), |index| contexts[index].1.pointer());
            let [inputs, outputs] = [0, 1].map(|side| &bound[side][start[side]..end[side]]);
            (kernel.kernel(), Bindings { context, writes_context: matches!(data, Some((_, true))), inputs, outputs })
        })
        .collect();
    let zeroed = overwrites.then(|| (output.scalar(), output.len(), target.pointer()));
    // SAFETY: every array is leased in the backend's memory and long enough, and the output meets no input.
    unsafe { output.context().backend().apply_together(&Sum { zeroed, terms: &calls }, memo)? };
    target.finish()?;
    contexts.into_iter().try_for_each(|(_, lease)| lease.finish())
}
