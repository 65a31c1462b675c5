//! One call of an operator: checking all of it, and then running its parts in order.

use std::sync::Arc;

use parking_lot::Mutex;

use super::part::{Part, Slot};
use super::per_field::PerField;
use super::private_sum::add_privately;
use super::together;
use crate::backend::Memo;
use crate::error::{Result, ensure};
use crate::vector::{Access, Claim, Vector};

/// A vector that a call reads or writes.
struct Use<'a> {
    vector: &'a Vector,
    is_output: bool,
    /// The first part and field to use it so.
    part: usize,
    name: &'a str,
    /// The entries touched.
    len: usize,
}

impl Use<'_> {
    fn key(&self) -> (*const Vector, bool) {
        (self.vector, self.is_output)
    }
}

/// A slot's vector, if the part could use it so.
fn checked<'a>(
    part: &Part,
    slot: &'a Slot,
    active: Option<&'a Vector>,
    is_output: bool,
    adds: bool,
) -> Result<&'a Vector> {
    let (vector, function) = (slot.vector(active)?, &part.function);
    let check = || {
        vector.check_operand(&function.context, function.spec.scalar, slot.len, "the vector")?;
        match is_output {
            // With no elements, nothing is read.
            false if part.domain.elements == 0 => Ok(()),
            false => vector.check_access(Access::Read),
            true => vector.check_access(Access::of_output(adds)),
        }
    };
    check().map(|()| vector).map_err(|cause| cause.about(&format!("field {:?}", slot.name)))
}

/// Lists each vector's uses as an input and as an output, by their keys. Any that a call could not make is refused.
fn list_uses<'a>(
    uses: &mut PerField<Use<'a>>,
    parts: &'a [Arc<Part>],
    input: Option<&'a Vector>,
    output: Option<&'a Vector>,
    adds: bool,
) -> Result<()> {
    for (index, part) in parts.iter().enumerate() {
        for (is_output, active) in [(false, input), (true, output)] {
            let slots = &part.slots[usize::from(is_output)];
            for slot @ Slot { len, name, passive } in slots {
                let vector = checked(part, slot, active, is_output, adds)?;
                let is_twice = is_output
                    && passive.is_some()
                    && output.is_some_and(|output| std::ptr::eq(output, vector))
                    && slots.iter().any(|slot| slot.passive.is_none());
                ensure!(!is_twice, Overlap, "field {name:?} has the active output as its own vector");
                let len = if is_output && !adds { vector.len() } else { *len };
                let own = Use { vector, is_output, part: index, name, len };
                // Most parts share their active vectors, so those need no room each.
                match uses.iter_mut().take(8).find(|other| other.key() == own.key()) {
                    Some(other) => other.len = len.max(other.len),
                    None => uses.push(own),
                }
            }
        }
        part.function.check_context()?;
    }
    // An output that no field has is overwritten all the same.
    if let Some(vector) = output.filter(|_| !adds) {
        vector.check_access(Access::Write).map_err(|cause| cause.about("the output"))?;
        uses.push(Use { vector, is_output: true, part: parts.len(), name: "output", len: vector.len() });
    }
    uses.sort_unstable_by_key(|own| (own.key(), own.part));
    uses.dedup_by(|later, first| {
        first.len = if later.key() == first.key() { first.len.max(later.len) } else { return false };
        true
    });
    Ok(())
}

/// Refuses an output that meets any other vector of the call.
fn check_disjoint(uses: &[Use]) -> Result<()> {
    let check = |a: &Use, b: &Use| {
        let (other, output) = if a.is_output { (b, a) } else { (a, b) };
        (output.vector.check_disjoint(output.len, other.vector, other.len))
            .map_err(|cause| cause.about(&format!("fields {:?} and {:?}", other.name, output.name)))
    };
    uses.array_windows()
        .filter(|[first, second]| std::ptr::eq(first.vector, second.vector))
        .try_for_each(|[first, second]| check(first, second))?;
    let mut arrays = smallvec::SmallVec::<_, 32>::new();
    uses.iter().for_each(|own| own.vector.extents(own.len).for_each(|extent| arrays.push((extent, own))));
    arrays.sort_unstable_by_key(|(extent, _)| extent.start);
    // The input and the output that reach furthest so far.
    let mut furthest: [Option<(usize, &Use)>; 2] = [None; 2];
    for &(ref extent, own) in &arrays {
        let rivals = furthest[usize::from(!own.is_output)..].iter().flatten();
        rivals
            .filter(|(end, other)| *end > extent.start && other.key() != own.key())
            .try_for_each(|(_, other)| check(own, other))?;
        let record = &mut furthest[usize::from(own.is_output)];
        *record = record.filter(|(end, _)| *end > extent.end).or(Some((extent.end, own)));
    }
    Ok(())
}

/// Unless the call adds, each vector is overwritten by the first part that writes it.
pub(super) fn run(parts: &[Arc<Part>], input: Option<&Vector>, output: Option<&Vector>, adds: bool) -> Result<()> {
    run_with_memo(parts, None, input, output, adds)
}

/// As [`run`]. With a memo of their own, the steps may run together.
pub(super) fn run_with_memo(
    parts: &[Arc<Part>],
    memo: Option<&Mutex<Memo>>,
    input: Option<&Vector>,
    output: Option<&Vector>,
    adds: bool,
) -> Result<()> {
    let mut uses = PerField::new();
    list_uses(&mut uses, parts, input, output, adds)?;
    check_disjoint(&uses)?;
    let first_writer = |vector: &Vector| {
        let found = uses.binary_search_by_key(&(vector as *const Vector, true), Use::key);
        found.ok().filter(|_| !adds).map(|index| uses[index].part)
    };
    let unwritten = output.filter(|output| first_writer(output) == Some(parts.len()));
    // A lone part does all that can fail before its first write.
    if parts.len() > 1 || unwritten.is_some() {
        parts.iter().try_for_each(|part| part.prepare())?;
    }
    unwritten.map_or(Ok(()), |output| output.fill(0.0))?;
    let apply = |output: Option<&Vector>| {
        if let (Some(memo), Some(output)) = (memo, output)
            && let Some(kernels) = together::kernels(parts, !adds)
        {
            return together::apply(&kernels, &mut memo.lock(), input, (output, !adds));
        }
        (parts.iter().enumerate())
            .try_for_each(|(index, part)| part.apply(input, output, &|vector| first_writer(vector) == Some(index)))
    };
    let targets = || uses.iter().filter(|own| own.is_output && adds).map(|own| own.vector);
    // Only the active output has a private sum, so callers take turns on the others.
    if targets().any(|own| output.is_none_or(|output| !std::ptr::eq(output, own)) && own.may_be_shared()) {
        let _claims = Claim::all(targets());
        return apply(output);
    }
    match output.filter(|_| adds).and_then(|output| Some((output, output.claim_at_once()?))) {
        Some((output, claim)) if claim.is_private() => add_privately(parts, output, claim, |sum| apply(Some(sum))),
        _claim => apply(output),
    }
}

/// Adds each part's results only once it has read its inputs, so that any of the vectors may overlap.
pub(super) fn add_after_reading(parts: &[Arc<Part>], input: Option<&Vector>, output: Option<&Vector>) -> Result<()> {
    for part in parts {
        let [inputs, outputs] =
            [(false, input), (true, output)].map(|(is_output, active)| -> Result<PerField<&Vector>> {
                part.slots[usize::from(is_output)]
                    .iter()
                    .map(|slot| checked(part, slot, active, is_output, true))
                    .collect()
            });
        let (inputs, outputs) = (inputs?, outputs?);
        let results: PerField<Vector> =
            outputs.iter().map(|own| own.context().vector(own.scalar(), own.len())).collect::<Result<_>>()?;
        part.apply_to(&inputs, &results.iter().map(|result| (result, true)).collect::<PerField<_>>())?;
        outputs.iter().zip(&results).try_for_each(|(output, result)| output.axpy(1.0, result))?;
    }
    Ok(())
}
