//! The entries of a linear pointwise function, found by calling it on unit inputs.

use std::fmt::Write;
use std::sync::Arc;

use super::part::{Domain, Part};
use super::per_field::PerField;
use super::{Operand, run};
use crate::error::{Result, ensure};
use crate::restriction::Restriction;
use crate::scalar::{Scalar, ScalarType};
use crate::spec::{Call, DeviceFunction, Field, FieldMode, FunctionSpec, HostFunction, Signature};
use crate::vector::Vector;

/// A field's index, and a value's index in it.
type Entry = (usize, usize);

/// Sets one active input value to 1, and adds some of the function's outputs to outputs of the derived one.
pub(super) struct Probe {
    pub(super) input: Entry,
    pub(super) sums: Vec<(Entry, Entry)>,
}

/// A derived function: it takes the passive inputs, and calls the operator's once for each probe.
pub(super) struct Linearised {
    inner: Arc<FunctionSpec>,
    /// For each of the inner inputs, its index among the passive ones.
    passive: Vec<Option<usize>>,
    probes: Vec<Probe>,
    output_sizes: Vec<usize>,
}

/// Each value of the active inputs, and of the active outputs.
pub(super) fn active_entries(part: &Part) -> [Vec<Entry>; 2] {
    let signature = part.function.signature();
    let (inputs, outputs) = part.operands.split_at(signature.inputs.len());
    [(&signature.inputs, inputs), (&signature.outputs, outputs)].map(|(fields, operands)| {
        let active = fields.iter().zip(operands).enumerate().filter(|(_, (_, operand))| operand.is_active());
        active.flat_map(|(index, (field, _))| (0..field.size).map(move |value| (index, value))).collect()
    })
}

/// Writes the function's matrix at each point through the restriction.
pub(super) fn linearise(part: &Part, restriction: &Restriction, output: &Vector) -> Result<()> {
    let table = part.linearisations.get(&part.function.context, restriction.clone(), |own| table(part, own))?;
    run(&[table], None, Some(output), false)
}

fn table(part: &Part, restriction: &Restriction) -> Result<Part> {
    let ([inputs, outputs], Domain { elements, points, batches, .. }) = (active_entries(part), &part.domain);
    let field = Field { name: "linearisation".to_owned(), size: inputs.len() * outputs.len(), mode: FieldMode::None };
    ensure!(field.size > 0, InvalidArgument, "an operator needs an active input and an active output to be linearised");
    let operand = Operand::active(restriction);
    let own = operand.check(&part.function, &field).map_err(|cause| cause.about("the linearisation"))?;
    match batches {
        Some(batches) => batches.points.check_values(restriction.spec())?,
        None => ensure!(
            own == (Some(*elements), *points),
            Length,
            "{restriction:?} does not have {elements} elements of {points} points"
        ),
    }
    let probe = |(row, &input): (usize, &Entry)| {
        let sums = outputs.iter().enumerate().map(|(column, &from)| (from, (0, row * outputs.len() + column)));
        Probe { input, sums: sums.collect() }
    };
    Ok(Linearised::part(part, inputs.iter().enumerate().map(probe).collect(), vec![(field, operand)]))
}

impl Linearised {
    /// The part that takes another's passive inputs to those outputs.
    pub(super) fn part(inner: &Part, probes: Vec<Probe>, outputs: Vec<(Field, Operand)>) -> Part {
        let (function, mut signature, mut operands, mut passive) =
            (&inner.function, Signature::default(), Vec::new(), Vec::new());
        for (field, operand) in function.signature().inputs.iter().zip(&inner.operands) {
            passive.push((!operand.is_active()).then_some(signature.inputs.len()));
            if !operand.is_active() {
                signature.inputs.push(field.clone());
                operands.push(operand.clone());
            }
        }
        let domain =
            Domain { elements: if outputs.is_empty() { 0 } else { inner.domain.elements }, ..inner.domain.clone() };
        let output_sizes = outputs.iter().map(|(field, _)| field.size).collect();
        for (field, operand) in outputs {
            signature.outputs.push(field);
            operands.push(operand);
        }
        let linearised = Arc::new(Self { inner: function.spec.clone(), passive, probes, output_sizes });
        let device = function.spec.device.as_ref().map(|device| linearised.source(device));
        let host = function.spec.host.as_ref().map(|_| linearised as Arc<dyn HostFunction>);
        Part::new(function.derive(FunctionSpec { signature, host, device, ..*function.spec }), operands, domain)
    }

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
            "{text}\n#line 1 \"linearised\"\n\
             CEED_QFUNCTION(sf_linearised)(void *sf_context, CeedInt, const CeedScalar *const *sf_in, CeedScalar *const *sf_out) {{\n"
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
        DeviceFunction { text: text + "  return 0;\n}\n", name: "sf_linearised".to_owned() }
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
