//! Matrix-free operators: y = Eᵀ Bᵀ D B E x.

mod builder;
mod diagonal;
mod fused;
mod linearised;
mod models;
mod part;
mod pointwise;
mod probing;
mod unfused;

use std::sync::Arc;

pub use self::builder::{Operand, OperatorBuilder};
pub(crate) use self::fused::PerField;
use self::models::Built;
pub use self::models::{Coefficient, Mesh, Model, Space};
use self::part::{Part, Slot};
pub(crate) use self::pointwise::Pointwise;
use crate::error::{Result, ensure};
use crate::vector::{Access, Vector};

#[derive(Clone)]
enum Term {
    Fixed(Arc<Part>),
    /// Made anew when its mesh moves.
    Built(Arc<Built>),
}

/// An operator, or a sum of operators. Clones share their kernels.
#[derive(Clone)]
pub struct Operator {
    terms: Vec<Term>,
}

/// Refuses a call that would fail part of the way, naming the field.
fn validate(parts: &[Arc<Part>], input: Option<&Vector>, output: Option<&Vector>, adds: bool) -> Result<()> {
    let vectors = |side: usize, active| {
        let slots = parts.iter().flat_map(move |part| part.slots[side].iter().map(move |slot| (part, slot)));
        slots.map(move |(part, slot)| (part, slot, slot.vector(active)))
    };
    for (side, active, access) in
        [(0, input, Access::Read), (1, output, if adds { Access::ReadWrite } else { Access::Write })]
    {
        for (part, Slot { len, name, .. }, vector) in vectors(side, active) {
            let (vector, function) = (vector?, &part.function);
            let check = || {
                vector.check_operand(&function.context, function.spec.scalar, *len, "the vector")?;
                // With no elements, nothing is read.
                vector.check_access(if part.elements == 0 && side == 0 { return Ok(()) } else { access })
            };
            check().map_err(|cause| cause.about(&format!("field {name:?}")))?;
        }
    }
    // Many terms share few vectors.
    let mut distinct: PerField<(&Vector, usize, &str, bool)> = PerField::new();
    for (is_output, (part, slot, vector)) in
        vectors(0, input).map(|entry| (false, entry)).chain(vectors(1, output).map(|entry| (true, entry)))
    {
        let vector = vector?;
        let len = if is_output && !adds { vector.len() } else { slot.len };
        let is_repeat = |(other, _, _, other_is_output): &&mut (&Vector, _, _, bool)| {
            std::ptr::eq(*other, vector) && *other_is_output == is_output
        };
        let is_twice_in_part = is_output
            && slot.passive.is_some()
            && output.is_some_and(|output| std::ptr::eq(output, vector))
            && part.slots[1].iter().any(|slot| slot.passive.is_none());
        ensure!(!is_twice_in_part, Overlap, "field {:?} has the active output as its own vector", slot.name);
        match distinct.iter_mut().rev().take(16).find(is_repeat) {
            Some((_, longest, ..)) => *longest = len.max(*longest),
            None => distinct.push((vector, len, &slot.name, is_output)),
        }
    }
    for (index, &(vector, len, name, _)) in distinct.iter().enumerate().filter(|(_, entry)| entry.3) {
        for &(other, other_len, other_name, other_is_output) in &distinct[..index] {
            if !(other_is_output && std::ptr::eq(other, vector)) {
                vector
                    .check_disjoint(len, other, other_len)
                    .map_err(|cause| cause.about(&format!("fields {other_name:?} and {name:?}")))?;
            }
        }
    }
    parts.iter().try_for_each(|part| part.function.check_context())
}

/// Runs the parts in order. Unless the call adds, each vector is overwritten by the first part that writes it.
fn run(parts: &[Arc<Part>], input: Option<&Vector>, output: Option<&Vector>, adds: bool) -> Result<()> {
    validate(parts, input, output, adds)?;
    let writes = |part: &Part, vector: &Vector| {
        part.slots[1].iter().any(|slot| slot.vector(output).is_ok_and(|own| std::ptr::eq(own, vector)))
    };
    // A lone part does all that can fail before its first write.
    if parts.len() > 1 {
        parts.iter().try_for_each(|part| part.prepare())?;
    }
    if let Some(output) = output.filter(|output| !adds && !parts.iter().any(|part| writes(part, output))) {
        output.fill(0.0)?;
    }
    for (index, part) in parts.iter().enumerate() {
        part.apply(input, output, &|vector| !adds && !parts[..index].iter().any(|earlier| writes(earlier, vector)))?;
    }
    Ok(())
}

impl Operator {
    fn of(part: Part) -> Self {
        Self { terms: vec![Term::Fixed(Arc::new(part))] }
    }

    /// The sum of operators. With none, it is zero.
    pub fn composite<'a>(operators: impl IntoIterator<Item = &'a Self>) -> Self {
        Self { terms: operators.into_iter().flat_map(|operator| operator.terms.iter().cloned()).collect() }
    }

    /// Overwrites the output, and each passive output, with the operator's result.
    ///
    /// The input or the output may be `None` if no field of that kind is active. A refused call changes nothing.
    pub fn apply<'a>(&self, input: impl Into<Option<&'a Vector>>, output: impl Into<Option<&'a Vector>>) -> Result<()> {
        run(&self.parts()?, input.into(), output.into(), false)
    }

    /// Adds the operator's result to the output, and to each passive output.
    pub fn apply_add<'a>(
        &self,
        input: impl Into<Option<&'a Vector>>,
        output: impl Into<Option<&'a Vector>>,
    ) -> Result<()> {
        run(&self.parts()?, input.into(), output.into(), true)
    }

    /// Overwrites the vector with the diagonal of an operator that is linear in its active input.
    pub fn diagonal(&self, output: &Vector) -> Result<()> {
        diagonal::assemble(&self.parts()?, output, false)
    }

    /// Adds the diagonal to the vector.
    pub fn add_diagonal(&self, output: &Vector) -> Result<()> {
        diagonal::assemble(&self.parts()?, output, true)
    }

    /// Prepares the kernels, and says whether every part is fused. `SUMFACT_LOG=info` says why one is not.
    pub fn is_fused(&self) -> Result<bool> {
        self.parts()?.iter().try_fold(true, |all, part| Ok(part.is_fused()? && all))
    }

    fn parts(&self) -> Result<PerField<Arc<Part>>> {
        let part = |term: &Term| match term {
            Term::Fixed(part) => Ok(part.clone()),
            Term::Built(built) => built.current(),
        };
        self.terms.iter().map(part).collect()
    }
}
