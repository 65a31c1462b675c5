//! The diagonal of an operator whose element matrices reach it off their own diagonals, or do not factorise.
//!
//! That takes a node repeated within an element, or active fields with different bases or interlocking
//! restrictions. Each column of the element matrices then costs one application.

use std::sync::Arc;

use super::part::Part;
use super::{Operand, run};
use crate::error::Result;
use crate::log::log;
use crate::scalar::{Scalar, with_scalar};
use crate::spec::RestrictionSpec;
use crate::vector::Vector;

pub(super) struct Probing {
    /// The operator without its passive outputs, each active field having its own values for each element.
    part: Part,
    /// The restriction that each operand had, if it was active.
    restrictions: Vec<Option<Arc<RestrictionSpec>>>,
}

impl Probing {
    pub(super) fn new(part: &Part) -> Self {
        log!(Info, "a diagonal is found by probing, since its element matrices meet it off their own diagonals");
        let restrictions = part
            .operands
            .iter()
            .map(|operand| operand.restriction.as_ref().filter(|_| operand.is_active()).map(|own| own.spec().clone()));
        let copy = Part::new(part.function.clone(), part.operands.clone(), part.elements, part.points, part.may_fuse);
        Self { part: copy, restrictions: restrictions.collect() }
    }

    /// The diagonal, in a new vector of that length.
    pub(super) fn diagonal(&self, len: usize) -> Result<Vector> {
        with_scalar!(self.part.function.spec.scalar, T => self.probe::<T>(len))
    }

    fn probe<T: Scalar>(&self, len: usize) -> Result<Vector> {
        let Part { function, elements, points, may_fuse, .. } = &self.part;
        let (context, inputs, mut operands) =
            (&function.context, function.signature().inputs.len(), self.part.operands.clone());
        for (index, operand) in operands.iter_mut().enumerate() {
            if let Some(shape) = operand
                .restriction
                .as_ref()
                .filter(|_| operand.is_active() || index >= inputs)
                .map(|own| own.spec().shape())
            {
                let own = context.restriction(RestrictionSpec::contiguous(*elements, shape.size, shape.components)?)?;
                let vector = Arc::new(context.vector(T::TYPE, own.spec().values())?);
                vector.fill(0.0)?;
                *operand = Operand { basis: operand.basis.take(), ..Operand::passive(&own, &vector) };
            }
        }
        let active = |range: std::ops::Range<usize>| -> Vec<(&RestrictionSpec, Arc<Vector>)> {
            range
                .filter_map(|index| Some((&**self.restrictions[index].as_ref()?, operands[index].vector.clone()?)))
                .collect()
        };
        let (sources, results) = (active(0..inputs), active(inputs..operands.len()));
        let (local, mut diagonal) =
            ([Arc::new(Part::new(function.clone(), operands, *elements, *points, *may_fuse))], vec![T::zero(); len]);
        for (columns, source) in sources {
            let (size, count) = (columns.shape().size, columns.shape().size * columns.shape().components);
            for column in 0..count {
                source
                    .write::<T>()?
                    .iter_mut()
                    .enumerate()
                    .for_each(|(index, value)| *value = if index % count == column { T::one() } else { T::zero() });
                run(&local, None, None, false)?;
                for (rows, result) in &results {
                    let values = result.read::<T>()?;
                    let mut values = values.iter();
                    for element in 0..*elements {
                        let target = columns.index(element, column / size, column % size);
                        for (_, &value) in rows.indices(element).zip(&mut values).filter(|(index, _)| *index == target)
                        {
                            diagonal[target] = diagonal[target] + value;
                        }
                    }
                }
            }
            source.fill(0.0)?;
        }
        context.vector_from(&diagonal)
    }
}
