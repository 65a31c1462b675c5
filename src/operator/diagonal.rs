//! The diagonal, or its blocks at each node, by sum factorisation.
//!
//! With B and G the 1D values and derivatives, the diagonal sums each entry of the linearised function against a
//! tensor product of the entrywise products B∘B, B∘G and G∘G. Each of those is the transposed interp or grad of a
//! derived basis, so the diagonal is itself an operator, and is fused like any other. A dense basis has one derived
//! basis, which stacks the products of its fields.

use std::sync::Arc;

use super::linearised::{Linearised, Probe};
use super::part::{Group, Part};
use super::per_field::PerField;
use super::probing::Probing;
use super::{Operand, run};
use crate::basis::Basis;
use crate::error::{Result, ensure};
use crate::once::OnceTry;
use crate::restriction::Restriction;
use crate::spec::{BasisSpec, Field, FieldMode, RestrictionShape, RestrictionSpec};
use crate::vector::Vector;

/// Which entries of the matrix are wanted.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wanted {
    /// The couplings between the components of each node, rather than the diagonal alone.
    pub(crate) blocks: bool,
    /// As libCEED defines it: an orientation that mixes nodes sums the diagonals of the element matrices with the
    /// absolute values of its entries, or for blocks is ignored.
    pub(crate) as_libceed: bool,
}

impl Wanted {
    /// Whether the element matrices' own diagonals are what the two spaces contribute at equal nodes.
    pub(super) fn factorises(self, input: &Group, output: &Group) -> bool {
        input.operand.has_space_of(output.operand) && (self.as_libceed || !input.restriction.spec().mixes_nodes())
    }

    /// The entries of the result.
    fn len(self, shape: RestrictionShape) -> usize {
        shape.len.saturating_mul(if self.blocks { shape.components } else { 1 })
    }
}

/// Where the block of the node with that offset starts.
pub(super) fn block_start(spec: &RestrictionSpec, offset: usize) -> usize {
    offset * spec.shape().components.pow(if spec.strides().component == 1 { 1 } else { 2 })
}

pub(super) struct Diagonal {
    /// Sums the element matrices' own diagonals, between each space and itself.
    factorised: Arc<Part>,
    rest: Option<Probing>,
}

/// The 1D matrices of a derived basis, as the number of derivative factors in its interp and in its grad.
type Derived = [usize; 2];

/// Where the product of two of a tensor basis's stacked fields goes: a derived basis, its mode, and the field there.
fn tensor_product(dim: usize, pair: [usize; 2]) -> (Derived, FieldMode, usize) {
    match pair.map(|field| field.checked_sub(1)) {
        [None, None] => ([0, 2], FieldMode::Interp, 0),
        [Some(a), Some(b)] if a == b => ([0, 2], FieldMode::Grad, a),
        [Some(axis), None] | [None, Some(axis)] => ([0, 1], FieldMode::Grad, axis),
        [Some(_), Some(_)] if dim == 2 => ([1, 0], FieldMode::Interp, 0),
        // B∘B lies along the third axis, and B∘G along the others.
        [Some(a), Some(b)] => ([1, 0], FieldMode::Grad, 3 - a - b),
    }
}

/// The diagonal's function, as it is found.
#[derive(Default)]
struct Draft {
    outputs: Vec<(Field, Operand)>,
    probes: Vec<Probe>,
}

impl Draft {
    fn add_space(&mut self, part: &Part, input: &Group, output: &Group, wanted: Wanted) -> Result<()> {
        let (basis, components) = (input.operand.basis.as_ref(), input.restriction.spec().shape().components);
        let (signature, restriction) = (part.function.signature(), target_restriction(input.restriction, wanted)?);
        let (spec, results) = (basis.map(Basis::spec), restriction.spec().shape().components);
        // Each stacked field, as the function's field, its place there, and its number in the basis.
        let [sources, sinks] = [input, output].map(|group| -> Vec<(usize, (usize, usize))> {
            let modes = |field: usize| signature.fields().nth(field).expect("the part has it").mode.modes();
            let stacked = |&field: &usize| {
                spec.map_or(0..1, |spec| spec.stacked(modes(field))).enumerate().map(move |own| (field, own))
            };
            group.fields.iter().flat_map(stacked).collect()
        });
        let terms = || sources.iter().flat_map(|source| sinks.iter().map(move |sink| (source, sink)));
        let unordered = |a: usize, b: usize| [a.min(b), a.max(b)];
        let mut pairs: Vec<[usize; 2]> = terms().map(|((_, (_, a)), (_, (_, b)))| unordered(*a, *b)).collect();
        pairs.sort_unstable();
        pairs.dedup();

        // What each output from `first` on is.
        let mut known: Vec<(Derived, FieldMode)> = Vec::new();
        let first = self.outputs.len();
        for (&(source, (a, own_a)), &(sink, (b, own_b))) in terms() {
            let (matrices, mode, stacked) = match spec {
                None => ([0; 2], FieldMode::None, 0),
                Some(spec) if spec.is_dense() => {
                    ([0; 2], FieldMode::Interp, pairs.partition_point(|pair| *pair < unordered(own_a, own_b)))
                }
                Some(spec) => tensor_product(spec.dim(), [own_a, own_b]),
            };
            let derive = |spec: &BasisSpec| {
                let derived =
                    if spec.is_dense() { spec.field_products(&pairs) } else { spec.entrywise_products(matrices) };
                restriction.context().basis(derived.with_components(results))
            };
            let target = known.iter().position(|key| *key == (matrices, mode)).unwrap_or_else(|| {
                // Outputs with the very same basis share their contractions.
                let sibling = known.iter().position(|(other, _)| *other == matrices);
                let basis = sibling.map_or_else(|| spec.map(derive), |own| self.outputs[first + own].1.basis.clone());
                let size = results * basis.as_ref().map_or(1, |basis| basis.spec().fields(mode.modes()));
                self.outputs.push((
                    Field { name: "diagonal".to_owned(), size, mode },
                    Operand { basis, ..Operand::active(&restriction) },
                ));
                known.push((matrices, mode));
                known.len() - 1
            });
            for result in 0..results {
                let (row, column) =
                    if wanted.blocks { (result / components, result % components) } else { (result, result) };
                let (entry, from) =
                    ((source, a * components + column), (sink - signature.inputs.len(), b * components + row));
                let sum = (from, (first + target, stacked * results + result));
                match self.probes.iter_mut().rev().find(|probe| probe.input == entry) {
                    Some(probe) => probe.sums.push(sum),
                    None => self.probes.push(Probe { input: entry, sums: vec![sum] }),
                }
            }
        }
        Ok(())
    }
}

/// Takes a space's results to the output.
fn target_restriction(own: &Restriction, wanted: Wanted) -> Result<Restriction> {
    let (spec, shape) = (own.spec(), own.spec().shape());
    match wanted.blocks {
        false => own.unsigned(),
        true if shape.components == 1 => own.unoriented(),
        true => {
            let blocks = RestrictionShape { components: shape.components.pow(2), len: wanted.len(shape), ..shape };
            let offset = |element, node| block_start(spec, spec.index(element, 0, node));
            let blocks = RestrictionSpec::from_fn(blocks, 1, offset);
            own.context()
                .restriction(blocks.map_err(|cause| cause.about("components must be interlaced, or in equal blocks"))?)
        }
    }
}

impl Diagonal {
    fn new(part: &Part, wanted: Wanted, len: usize) -> Result<Self> {
        let ([inputs, outputs], mut draft) =
            ([0, 1].map(|side| part.spaces(side, Operand::has_space_of)), Draft::default());
        for (input, output) in inputs.iter().flat_map(|input| outputs.iter().map(move |output| (input, output))) {
            if wanted.factorises(input, output) {
                draft.add_space(part, input, output, wanted)?;
            }
        }
        let factorised = Arc::new(Linearised::part(part, draft.probes, draft.outputs));
        Ok(Self { factorised, rest: Probing::new(part, wanted, len)? })
    }
}

pub(super) fn assemble(parts: &[Arc<Part>], wanted: Wanted, output: &Vector, adds: bool) -> Result<()> {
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
        let active = part
            .operands
            .iter()
            .filter(|operand| operand.is_active())
            .filter_map(|operand| operand.restriction.as_ref());
        let len = active.map(|restriction| wanted.len(restriction.spec().shape())).max().unwrap_or(0);
        output.check_operand(&part.function.context, part.function.spec.scalar, len, "output")?;
        let slot = &part.diagonals[usize::from(wanted.blocks)][usize::from(wanted.as_libceed)];
        let diagonal = slot.get_or_try(|| Diagonal::new(part, wanted, len))?;
        factorised.push(diagonal.factorised.clone());
        if let Some(rest) = &diagonal.rest {
            // These run only once the output is written.
            part.check_passive_inputs(output)?;
            probed.push(rest);
        }
    }
    run(&factorised, None, Some(output), adds)?;
    probed.iter().try_for_each(|rest| rest.add_to(output))
}
