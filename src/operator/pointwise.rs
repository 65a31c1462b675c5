//! A function alone, as an operator whose elements are single points.

use std::sync::Arc;

use super::fused::{Fused, Route, output_ports};
use super::per_field::PerField;
use super::recent::Recent;
use crate::error::{Result, checked_size, ensure, error};
use crate::function::Function;
use crate::spec::{Field, FieldMode, RestrictionShape, RestrictionSpec};
use crate::vector::{Access, Vector};

/// By the number of points.
#[derive(Default)]
pub(crate) struct Pointwise(Recent<usize, Fused>);

impl Pointwise {
    pub(crate) fn apply(
        &self,
        function: &Function,
        points: usize,
        inputs: &[&Vector],
        outputs: &[&Vector],
    ) -> Result<()> {
        let signature = function.signature();
        for (what, vectors, fields) in [("inputs", inputs, &signature.inputs), ("outputs", outputs, &signature.outputs)]
        {
            ensure!(
                vectors.len() == fields.len(),
                Length,
                "{} {what} were given; the function has {}",
                vectors.len(),
                fields.len()
            );
        }
        checked_size("the number of point values", &[points, signature.values()])?;
        let all = || inputs.iter().chain(outputs).zip(signature.fields());
        for (index, (vector, Field { name, size, .. })) in all().enumerate() {
            let mut others = all().take(if index < inputs.len() { 0 } else { index });
            (vector.check_operand(&function.context, function.spec.scalar, size * points, "the vector"))
                .and_then(|()| {
                    vector.check_access(if index < inputs.len() && points > 0 { Access::Read } else { Access::Write })
                })
                .and_then(|()| {
                    others
                        .try_for_each(|(other, field)| vector.check_disjoint(size * points, other, field.size * points))
                })
                .map_err(|cause| cause.about(&format!("field {name:?}")))?;
        }
        if points == 0 {
            return Ok(());
        }
        function.check_context()?;
        let kernel = self.kernel(function, points)?;
        let mut targets = PerField::new();
        for (&vector, field) in outputs.iter().zip(&signature.outputs) {
            // A tail is kept by clearing only the head, and adding to that.
            let keeps_tail = vector.len() > field.size * points && vector.is_written();
            if keeps_tail {
                vector.zero_head(field.size * points)?;
            }
            targets.push((vector, !keeps_tail));
        }
        kernel.apply(function, inputs, &targets)
    }

    pub(crate) fn kernel(&self, function: &Function, points: usize) -> Result<Arc<Fused>> {
        self.0.get(&function.context, points, |_| Self::build(function, points))
    }

    fn build(function: &Function, points: usize) -> Result<Fused> {
        let routes = |fields: &[Field]| -> Result<Vec<Route>> {
            let route = |(vector, field): (usize, &Field)| {
                let shape =
                    RestrictionShape { elements: points, size: 1, components: field.size, len: field.size * points };
                let restriction = function.context.restriction(RestrictionSpec::strided(shape, [0, points, 1])?)?;
                Ok(Route { mode: FieldMode::None, restriction: Some(restriction), basis: None, vector, step: 0 })
            };
            fields.iter().enumerate().map(route).collect()
        };
        let (inputs, outputs) = (routes(&function.signature().inputs)?, routes(&function.signature().outputs)?);
        let kernel = Fused::new(function, [points, 1], &inputs, output_ports(&outputs), None, false)?;
        kernel.map_err(|reason| error!(Unsupported, "{reason}"))
    }
}
