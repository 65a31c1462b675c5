//! The diagonal, by sum factorisation.
//!
//! With B and G the 1D values and derivatives, the diagonal sums each entry of the linearised function against a
//! tensor product of the entrywise products B∘B, B∘G and G∘G. Each of those is the transposed interp or grad of a
//! derived basis, so the diagonal is itself an operator, and is fused like any other.

use std::fmt::Write;
use std::sync::Arc;

use super::fused::PerField;
use super::part::Part;
use super::probing::Probing;
use super::{Operand, run};
use crate::basis::Basis;
use crate::error::{Result, ensure};
use crate::once::OnceTry;
use crate::restriction::Restriction;
use crate::scalar::{Scalar, ScalarType};
use crate::spec::{
    Call, DeviceFunction, Field, FieldMode, FunctionSpec, HostFunction, IndexSet, RestrictionSpec, Signature,
};
use crate::vector::Vector;

pub(super) enum Diagonal {
    Factorised(Arc<Part>),
    Probed(Probing),
}

/// A field's index, and a value's index in it.
type Entry = (usize, usize);

/// Sets one active input value to 1, and adds some of the function's outputs to outputs of the diagonal's.
struct Probe {
    input: Entry,
    sums: Vec<(Entry, Entry)>,
}

/// The diagonal's function: it takes the passive inputs, and calls the operator's once for each probe.
struct Linearised {
    inner: Arc<FunctionSpec>,
    /// For each of the inner inputs, its index among the passive ones.
    passive: Vec<Option<usize>>,
    probes: Vec<Probe>,
    output_sizes: Vec<usize>,
}

impl Linearised {
    /// # Safety
    /// As for [`HostFunction::call`], with `T` the function's type.
    unsafe fn evaluate<T: Scalar>(&self, call: &Call) -> Result<()> {
        let (inner, points, mut free) = (&self.inner.signature, call.points, call.scratch.cast::<T>());
        // SAFETY: the scratch has room for all inner fields, and each row is one value's points in one array.
        unsafe {
            let row = |array: *const u8, index: usize| {
                std::slice::from_raw_parts_mut(array.cast::<T>().cast_mut().add(index * points), points)
            };
            let mut take = |field: &Field| {
                free = free.add(field.size * points);
                free.sub(field.size * points).cast::<u8>()
            };
            let inputs: PerField<*const u8> = (inner.inputs.iter().zip(&self.passive))
                .map(|(field, passive)| match passive {
                    Some(index) => call.inputs[*index],
                    None => {
                        let array = take(field);
                        array.write_bytes(0, field.size * points * size_of::<T>());
                        array.cast_const()
                    }
                })
                .collect();
            let outputs: PerField<*mut u8> = inner.outputs.iter().map(take).collect();
            for (array, size) in call.outputs.iter().zip(&self.output_sizes) {
                array.write_bytes(0, size * points * size_of::<T>());
            }
            let (host, scratch) = (self.inner.host.as_ref().expect("checked at creation"), free.cast());
            for Probe { input: (field, index), sums } in &self.probes {
                row(inputs[*field], *index).fill(T::one());
                host.call(&Call { inputs: &inputs, outputs: &outputs, scratch, ..*call })?;
                row(inputs[*field], *index).fill(T::zero());
                for (from, to) in sums {
                    let terms = row(outputs[from.0], from.1);
                    row(call.outputs[to.0], to.1).iter_mut().zip(terms).for_each(|(sum, term)| *sum = *sum + *term);
                }
            }
        }
        Ok(())
    }

    fn source(&self, DeviceFunction { text, name }: &DeviceFunction) -> DeviceFunction {
        let (signature, lanes) = (&self.inner.signature, self.inner.vector_length);
        let mut text = format!(
            "{text}\n#line 1 \"diagonal\"\n\
             CEED_QFUNCTION(sf_diagonal)(void *sf_context, CeedInt, const CeedScalar *const *sf_in, CeedScalar *const *sf_out) {{\n"
        );
        let each_lane = format!("for (int sf_lane = 0; sf_lane < {lanes}; sf_lane++)");
        let at = |array: &str, (field, index): Entry| format!("{array}[{field}][{} + sf_lane]", index * lanes);
        for (field, size) in self.output_sizes.iter().enumerate() {
            let _ = writeln!(text, "  for (int sf_i = 0; sf_i < {}; sf_i++) sf_out[{field}][sf_i] = 0;", size * lanes);
        }
        for Probe { input, sums } in &self.probes {
            text += "  {\n";
            let mut local = |name: String, field: &Field| {
                let _ = writeln!(text, "    CeedScalar {name}[{}] = {{}};", field.size * lanes);
                name
            };
            let inputs = signature.inputs.iter().zip(&self.passive).enumerate();
            let inputs: Vec<String> = inputs
                .map(|(index, (field, passive))| {
                    passive.map_or_else(|| local(format!("sf_unit{index}"), field), |index| format!("sf_in[{index}]"))
                })
                .collect();
            let outputs: Vec<String> = signature
                .outputs
                .iter()
                .enumerate()
                .map(|(index, field)| local(format!("sf_result{index}"), field))
                .collect();
            let _ = writeln!(text, "    {each_lane} sf_unit{}[{} + sf_lane] = 1;", input.0, input.1 * lanes);
            let _ = writeln!(text, "    const CeedScalar *sf_inputs[] = {{{}}};", inputs.join(", "));
            let _ = writeln!(text, "    CeedScalar *sf_results[] = {{{}}};", outputs.join(", "));
            let _ = writeln!(text, "    {name}(sf_context, {lanes}, sf_inputs, sf_results);");
            for &(from, to) in sums {
                let _ = writeln!(text, "    {each_lane} {} += {};", at("sf_out", to), at("sf_results", from));
            }
            text += "  }\n";
        }
        DeviceFunction { text: text + "  return 0;\n}\n", name: "sf_diagonal".to_owned() }
    }
}

impl HostFunction for Linearised {
    fn scratch_values(&self) -> usize {
        self.inner.signature.values() + self.inner.host.as_ref().map_or(0, |host| host.scratch_values())
    }

    unsafe fn call(&self, call: &Call) -> Result<()> {
        // SAFETY: the requirements are this method's.
        unsafe {
            if self.inner.scalar == ScalarType::F32 { self.evaluate::<f32>(call) } else { self.evaluate::<f64>(call) }
        }
    }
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

/// Whether the diagonal of the element matrices is all that reaches the operator's diagonal, between these two.
fn only_diagonals_meet(a: &RestrictionSpec, b: &RestrictionSpec, is_same: bool) -> Result<bool> {
    let (mut seen, mut indices) = (IndexSet::new(a.shape().len)?, Vec::new());
    Ok((0..a.shape().elements).all(|element| {
        indices.clear();
        indices.extend(a.indices(element));
        let is_distinct = indices.iter().fold(true, |all, &index| seen.insert(index) && all);
        let is_clear = if is_same { is_distinct } else { b.indices(element).all(|index| !seen.contains(index)) };
        indices.iter().for_each(|&index| seen.remove(index));
        is_clear
    }))
}

/// An active field.
struct Active<'a> {
    index: usize,
    mode: FieldMode,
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
                restriction: operand.restriction.as_ref()?,
                basis: operand.basis.as_ref(),
            })
        };
        active.filter_map(describe).collect()
    }

    fn axes(&self) -> Vec<Option<usize>> {
        match (self.mode, self.basis) {
            (FieldMode::Grad, Some(basis)) => (0..basis.spec().shape().dim).map(Some).collect(),
            _ => vec![None],
        }
    }
}

impl Diagonal {
    fn new(part: &Part) -> Result<Self> {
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
        // For each output of the diagonal's function: the first input with its restriction and basis, and its derived basis.
        let (mut keys, mut bases, mut probes): (
            Vec<(usize, Derived, FieldMode)>,
            Vec<((usize, Derived), Basis)>,
            Vec<Probe>,
        ) = Default::default();
        let mut checked = Vec::new();
        for (input, output) in inputs.iter().flat_map(|input| outputs.iter().map(move |output| (input, output))) {
            let same_restriction = |a: &Active, b: &Active| a.restriction.spec() == b.restriction.spec();
            let same_space =
                |a: &Active, b: &Active| same_restriction(a, b) && a.basis.map(Basis::spec) == b.basis.map(Basis::spec);
            let (from, to, is_same) =
                (input.restriction.spec(), output.restriction.spec(), same_restriction(input, output));
            let pair = (Arc::as_ptr(from), Arc::as_ptr(to));
            if is_same && !same_space(input, output)
                || !checked.contains(&pair) && !only_diagonals_meet(from, to, is_same)?
            {
                return Ok(Self::Probed(Probing::new(part)?));
            }
            checked.push(pair);
            if !is_same {
                continue;
            }
            let space = inputs.iter().find(|other| same_space(other, input)).map_or(input.index, |first| first.index);
            let (dim, components) = (input.basis.map_or(0, |basis| basis.spec().shape().dim), from.shape().components);
            for (a, b) in input.axes().into_iter().flat_map(|a| output.axes().into_iter().map(move |b| (a, b))) {
                let (matrices, mode, stacked) = product(dim, a, b);
                let key = (space, matrices, if input.basis.is_some() { mode } else { FieldMode::None });
                if !keys.contains(&key) {
                    if let Some(basis) =
                        input.basis.filter(|_| bases.iter().all(|(other, _)| *other != (space, matrices)))
                    {
                        bases.push((
                            (space, matrices),
                            function.context.basis(basis.spec().entrywise_products(matrices)),
                        ));
                    }
                    let basis =
                        bases.iter().find(|(other, _)| *other == (space, matrices)).map(|(_, basis)| basis.clone());
                    operands.push(Operand { basis, ..Operand::active(input.restriction) });
                    let size = components * if key.2 == FieldMode::Grad { dim } else { 1 };
                    derived.outputs.push(Field { name: "diagonal".to_owned(), size, mode: key.2 });
                    keys.push(key);
                }
                let target = keys.iter().position(|other| *other == key).expect("it was just added");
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

        let output_sizes = derived.outputs.iter().map(|field| field.size).collect();
        let linearised = Arc::new(Linearised { inner: function.spec.clone(), passive, probes, output_sizes });
        let device = function.spec.device.as_ref().map(|device| linearised.source(device));
        let host = function.spec.host.as_ref().map(|_| linearised as Arc<dyn HostFunction>);
        let elements = if derived.outputs.is_empty() { 0 } else { part.elements };
        let function = function.derive(FunctionSpec { signature: derived, host, device, ..*function.spec });
        Ok(Self::Factorised(Arc::new(Part::new(function, operands, elements, part.points, part.may_fuse))))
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
        match &**part.diagonal.get_or_try(|| Diagonal::new(part).map(Box::new))? {
            Diagonal::Factorised(part) => factorised.push(part.clone()),
            Diagonal::Probed(probing) => probed.push(probing.diagonal(output.len())?),
        }
    }
    run(&factorised, None, Some(output), adds)?;
    probed.iter().try_for_each(|diagonal| output.axpy(1.0, diagonal))
}
