//! An operator whose function is replaced by the matrices that `linearise` stored.

use super::linearised::active_entries;
use super::part::Part;
use super::{Operand, Operator};
use crate::error::Result;
use crate::function::{Number, Physics, Point};
use crate::spec::{FieldMode, Signature};

/// Multiplies the other inputs by the last, which is `[input value][output value]`.
struct Product {
    /// The sizes of those inputs, and of the outputs.
    sizes: [Vec<usize>; 2],
}

impl Physics for Product {
    #[inline(always)]
    fn evaluate<R: Number>(&self, point: &mut impl Point<R>) {
        let ([inputs, outputs], width) = (&self.sizes, self.sizes[1].iter().sum::<usize>());
        let mut column = 0;
        for (output, &size) in outputs.iter().enumerate() {
            for result in 0..size {
                let (mut sum, mut entry) = (R::from(0.0), column);
                for (input, &size) in inputs.iter().enumerate() {
                    for value in 0..size {
                        sum += point.input(input, value) * point.input(inputs.len(), entry);
                        entry += width;
                    }
                }
                point.set_output(output, result, sum);
                column += 1;
            }
        }
    }
}

/// The part's active fields around the matrices. It is not at arbitrary points.
pub(super) fn operator(part: &Part, matrices: Operand) -> Result<Operator> {
    let (function, mut signature, mut operands) = (&part.function, Signature::default(), Vec::new());
    let fields = function.signature().fields().zip(&part.operands).enumerate();
    for (index, (field, operand)) in fields.filter(|(_, (_, operand))| operand.is_active()) {
        let (name, is_input) = (index.to_string(), index < function.signature().inputs.len());
        signature =
            if is_input { Signature::input } else { Signature::output }(signature, &name, field.size, field.mode);
        operands.push((name, operand.clone()));
    }
    let sizes = [&signature.inputs, &signature.outputs].map(|fields| fields.iter().map(|field| field.size).collect());
    let (name, entries) = ("linearisation", active_entries(part).iter().map(Vec::len).product());
    let signature = signature.input(name, entries, FieldMode::None);
    let product = function.context.physics(function.spec.scalar, signature, Product { sizes })?;
    let builder = Operator::builder(&product).field(name, matrices);
    operands.into_iter().fold(builder, |builder, (name, operand)| builder.field(&name, operand)).build()
}
