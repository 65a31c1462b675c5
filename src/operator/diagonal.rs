//! The diagonal, by sum factorisation.
//!
//! With B and G the 1D values and derivatives, the diagonal sums each entry of the linearised function against a
//! tensor product of the entrywise products B∘B, B∘G and G∘G. Each of those is the transposed interp or grad of a
//! derived basis, so the diagonal is itself an operator, and is fused like any other.

use std::sync::Arc;

use super::fused::PerField;
use super::linearised::{Linearised, Probe};
use super::part::Part;
use super::probing::Probing;
use super::{Operand, run};
use crate::basis::Basis;
use crate::error::{Result, ensure};
use crate::once::OnceTry;
use crate::restriction::Restriction;
use crate::spec::{Field, FieldMode, FunctionSpec, HostFunction, Signature};
use crate::vector::Vector;

pub(super) struct Diagonal {
    /// Sums the element matrices' own diagonals, between each space and itself.
    factorised: Arc<Part>,
    rest: Option<Probing>,
}

/// The 1D matrices of a derived basis, as the number of derivative factors in its interp and in its grad.
type Derived = [usize; 2];

/// Where the product of two of an element's fields goes: a derived basis, its mode, and the stacked field there.
/// `None` stands for the values, and `Some` for the derivative along an axis.
fn product(dim: usize, a: Option<usize>, b: Option<usize>) -> (Derived, FieldMode, usize) {
    match (a, b) {
        (None, None) => ([0, 2], FieldMode::Interp, 0),
        (Some(a), Some(b)) if a == b => ([0, 2], FieldMode::Grad, a),
        (Some(axis), None) | (None, Some(axis)) => ([0, 1], FieldMode::Grad, axis),
        (Some(_), Some(_)) if dim == 2 => ([1, 0], FieldMode::Interp, 0),
        // B∘B lies along the third axis, and B∘G along the others.
        (Some(a), Some(b)) => ([1, 0], FieldMode::Grad, 3 - a - b),
    }
}

/// An active field.
struct Active<'a> {
    index: usize,
    mode: FieldMode,
    operand: &'a Operand,
    restriction: &'a Restriction,
    basis: Option<&'a Basis>,
}

impl Active<'_> {
    fn list<'a>(fields: &[Field], operands: &'a [Operand]) -> Vec<Active<'a>> {
        let active = fields.iter().zip(operands).enumerate().filter(|(_, (_, operand))| operand.is_active());
        let describe = |(index, (field, operand)): (usize, (&Field, &'a Operand))| {
            Some(Active {
                index,
                mode: field.mode,
                operand,
                restriction: operand.restriction.as_ref()?,
                basis: operand.basis.as_ref(),
            })
        };
        active.filter_map(describe).collect()
    }

    fn dim(&self) -> usize {
        self.basis.map_or(0, |basis| basis.spec().shape().dim)
    }

    fn axes(&self) -> Vec<Option<usize>> {
        if self.mode == FieldMode::Grad { (0..self.dim()).map(Some).collect() } else { vec![None] }
    }
}

/// The outputs of the diagonal's function, as they are found.
#[derive(Default)]
struct Outputs {
    /// For each: the first input with its restriction and basis, its derived basis, and its mode.
    keys: Vec<(usize, Derived, FieldMode)>,
    fields: Vec<Field>,
    operands: Vec<Operand>,
}

impl Outputs {
    /// The index of an output, which is added if it is new.
    fn find(&mut self, space: &Active, matrices: Derived, mode: FieldMode) -> usize {
        let key @ (_, _, mode) = (space.index, matrices, space.basis.map_or(FieldMode::None, |_| mode));
        self.keys.iter().position(|other| *other == key).unwrap_or_else(|| {
            // Outputs with the very same basis share their contractions.
            let sibling = self.keys.iter().position(|other| (other.0, other.1) == (space.index, matrices));
            let derive = |basis: &Basis| basis.context().basis(basis.spec().entrywise_products(matrices));
            let basis = sibling.map_or_else(|| space.basis.map(derive), |index| self.operands[index].basis.clone());
            let size =
                space.restriction.spec().shape().components * if mode == FieldMode::Grad { space.dim() } else { 1 };
            self.operands.push(Operand { basis, ..Operand::active(space.restriction) });
            self.fields.push(Field { name: "diagonal".to_owned(), size, mode });
            self.keys.push(key);
            self.keys.len() - 1
        })
    }
}

impl Diagonal {
    fn new(part: &Part, len: usize) -> Result<Self> {
        let (function, signature) = (&part.function, part.function.signature());
        let (input_operands, output_operands) = part.operands.split_at(signature.inputs.len());
        let (inputs, outputs) =
            (Active::list(&signature.inputs, input_operands), Active::list(&signature.outputs, output_operands));

        let (mut derived, mut operands, mut passive) = (Signature::default(), Vec::new(), Vec::new());
        for (field, operand) in signature.inputs.iter().zip(input_operands) {
            passive.push((!operand.is_active()).then_some(derived.inputs.len()));
            if !operand.is_active() {
                derived.inputs.push(field.clone());
                operands.push(operand.clone());
            }
        }
        let (mut found, mut probes) = (Outputs::default(), Vec::<Probe>::new());
        let pairs = inputs.iter().flat_map(|input| outputs.iter().map(move |output| (input, output)));
        for (input, output) in pairs.filter(|(input, output)| input.operand.has_space_of(output.operand)) {
            let space = inputs.iter().find(|other| other.operand.has_space_of(input.operand)).unwrap_or(input);
            let components = input.restriction.spec().shape().components;
            for (a, b) in input.axes().into_iter().flat_map(|a| output.axes().into_iter().map(move |b| (a, b))) {
                let (matrices, mode, stacked) = product(input.dim(), a, b);
                let target = found.find(space, matrices, mode);
                for component in 0..components {
                    let value = |axis: Option<usize>| axis.unwrap_or(0) * components + component;
                    let (entry, sum) =
                        ((input.index, value(a)), ((output.index, value(b)), (target, value(Some(stacked)))));
                    match probes.iter_mut().rev().find(|probe| probe.input == entry) {
                        Some(probe) => probe.sums.push(sum),
                        None => probes.push(Probe { input: entry, sums: vec![sum] }),
                    }
                }
            }
        }

        derived.outputs = found.fields;
        operands.extend(found.operands);
        let output_sizes = derived.outputs.iter().map(|field| field.size).collect();
        let linearised = Arc::new(Linearised { inner: function.spec.clone(), passive, probes, output_sizes });
        let device = function.spec.device.as_ref().map(|device| linearised.source(device));
        let host = function.spec.host.as_ref().map(|_| linearised as Arc<dyn HostFunction>);
        let elements = if derived.outputs.is_empty() { 0 } else { part.elements };
        let function = function.derive(FunctionSpec { signature: derived, host, device, ..*function.spec });
        let factorised = Arc::new(Part::new(function, operands, elements, part.points, part.may_fuse));
        Ok(Self { factorised, rest: Probing::new(part, len)? })
    }
}

pub(super) fn assemble(parts: &[Arc<Part>], output: &Vector, adds: bool) -> Result<()> {
    let (mut factorised, mut probed) = (PerField::new(), PerField::new());
    for part in parts {
        let lengths =
            part.slots.each_ref().map(|slots| slots.iter().find(|slot| slot.passive.is_none()).map(|slot| slot.len));
        let [Some(columns), Some(rows)] = lengths else { continue };
        ensure!(
            columns == rows,
            Length,
            "the operator maps {columns} entries to {rows}; only a square one has a diagonal"
        );
        output.check_operand(&part.function.context, part.function.spec.scalar, rows, "output")?;
        let diagonal = part.diagonal.get_or_try(|| Diagonal::new(part, rows))?;
        factorised.push(diagonal.factorised.clone());
        probed.extend(diagonal.rest.as_ref().map(|rest| rest.terms(output.len())).transpose()?);
    }
    run(&factorised, None, Some(output), adds)?;
    probed.iter().try_for_each(|diagonal| output.axpy(1.0, diagonal))
}
