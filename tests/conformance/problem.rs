//! Random operators, and their results by plain loops that share no code with the product.

use std::collections::HashMap;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::index::sample;
use sumfact::{
    Basis, BasisShape, BasisSpec, Context, FieldMode, Number, Operand, Operator, OperatorBuilder, Physics, Point,
    Quadrature, RestrictionShape, RestrictionSpec, ScalarType, Signature, Vector,
};

use crate::data::{download, poisoned, random, upload};

/// How a field's nodes lie in its vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Nodes {
    /// Random nodes, shared between elements, with their components side by side.
    Interlaced,
    /// The same, one component after another.
    Blocked,
    /// The same, and each element uses its first node twice.
    Repeated,
    /// Interlaced, in a long vector, with the elements in a scattered order.
    Scattered,
    /// Each element has its own values.
    Own,
    /// The same, with the elements fastest.
    OwnInterleaved,
    /// Each element has one value, for all of its nodes.
    Constant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    pub mode: FieldMode,
    pub components: usize,
    pub p: usize,
    pub nodes: Nodes,
    pub is_active: bool,
}

impl Field {
    pub const WEIGHT: Self = Self::passive(FieldMode::Weight, 1, 2, Nodes::Own);

    pub const fn active(mode: FieldMode, components: usize, p: usize) -> Self {
        Self { mode, components, p, nodes: Nodes::Interlaced, is_active: true }
    }

    pub const fn passive(mode: FieldMode, components: usize, p: usize, nodes: Nodes) -> Self {
        Self { mode, components, p, nodes, is_active: false }
    }

    pub const fn data(components: usize) -> Self {
        Self::passive(FieldMode::None, components, 0, Nodes::Own)
    }
}

#[derive(Clone, Debug)]
pub struct Case {
    pub scalar: ScalarType,
    pub dim: usize,
    pub q: usize,
    pub quadrature: Quadrature,
    pub elements: usize,
    pub inputs: Vec<Field>,
    pub outputs: Vec<Field>,
}

/// Each output is a sum of terms: a constant, times an active value, times a passive one.
#[derive(Clone)]
struct Mixer {
    /// The active values and the passive ones, as field and index.
    inputs: [Vec<(usize, usize)>; 2],
    output_sizes: Vec<usize>,
}

impl Mixer {
    /// For the output with that running number: each constant, with its active and passive value if there are any.
    fn terms(&self, output: usize) -> impl Iterator<Item = (f64, [Option<(usize, usize)>; 2])> {
        let stride = 1 + self.inputs[0].len() / 7;
        let pick = |list: &[(usize, usize)], index: usize| list.get(index % list.len().max(1)).copied();
        (0..self.inputs[0].len().clamp(2, 4)).map(move |term| {
            let constant = f64::from(((output * 7 + term * 3) % 11) as u8) / 8.0 - 0.5625;
            (constant, [pick(&self.inputs[0], output + term * stride), pick(&self.inputs[1], 2 * output + term)])
        })
    }

    fn outputs(&self) -> impl Iterator<Item = (usize, (usize, usize))> {
        self.output_sizes
            .iter()
            .enumerate()
            .flat_map(|(field, &size)| (0..size).map(move |index| (field, index)))
            .enumerate()
    }
}

impl Physics for Mixer {
    fn evaluate<R: Number>(&self, point: &mut impl Point<R>) {
        for (number, (field, index)) in self.outputs() {
            let term = |(constant, factors): (f64, [Option<(usize, usize)>; 2])| {
                factors
                    .into_iter()
                    .flatten()
                    .fold(R::from(constant), |product, (field, index)| product * point.input(field, index))
            };
            let sum = self.terms(number).map(term).fold(R::from(0.0), |sum, term| sum + term);
            point.set_output(field, index, sum);
        }
    }
}

/// A field as the reference sees it.
struct Plain {
    field: Field,
    /// `[element][component][node]`
    indices: Vec<usize>,
    /// The matrix from nodes to `[stacked field][point]`, by its 1D factors.
    basis: Option<BasisSpec>,
    values: Vec<f64>,
    vector: Option<Arc<Vector>>,
}

pub struct Problem {
    pub case: Case,
    pub builder: OperatorBuilder,
    /// The length of the active vectors.
    pub len: usize,
    context: Context,
    mixer: Mixer,
    fields: Vec<Plain>,
}

impl Case {
    pub fn new(dim: usize, q: usize, elements: usize, inputs: &[Field], outputs: &[Field]) -> Self {
        Self {
            scalar: ScalarType::F64,
            dim,
            q,
            quadrature: Quadrature::Gauss,
            elements,
            inputs: inputs.to_vec(),
            outputs: outputs.to_vec(),
        }
    }

    fn points(&self) -> usize {
        self.q.pow(self.dim as u32)
    }

    fn nodes(&self, field: &Field) -> usize {
        if field.mode == FieldMode::None { self.points() } else { field.p.pow(self.dim as u32) }
    }

    fn size(&self, field: &Field) -> usize {
        field.components * if field.mode == FieldMode::Grad { self.dim } else { 1 }
    }

    /// The restriction, and its indices.
    fn restriction(&self, field: &Field, len: usize) -> (RestrictionSpec, Vec<usize>) {
        let (elements, size, components) = (self.elements, self.nodes(field), field.components);
        let (shape, nodes) = (RestrictionShape { elements, size, components, len }, len / components);
        let all =
            || (0..elements * components * size).map(|i| (i / size / components, i / size % components, i % size));
        let strides = match field.nodes {
            Nodes::Own => [1, size, size * components],
            Nodes::OwnInterleaved => [elements, size * elements, 1],
            Nodes::Constant => [0, 1, components],
            _ => {
                let (mut rng, (spacing, stride)) = (
                    StdRng::seed_from_u64(9),
                    if field.nodes == Nodes::Blocked { (1, nodes) } else { (components, 1) },
                );
                // Neighbours overlap, as on a mesh.
                let window = nodes.min(2 * size);
                let start = |element: usize| match field.nodes {
                    Nodes::Scattered => nodes - window - 1 - element * 1009 % elements,
                    _ => (nodes - window) * element / elements,
                };
                let mut offsets: Vec<u32> = (0..elements)
                    .flat_map(|e| {
                        sample(&mut rng, window, size).into_iter().map(move |n| ((start(e) + n) * spacing) as u32)
                    })
                    .collect();
                if field.nodes == Nodes::Repeated {
                    offsets.chunks_mut(size).for_each(|element| element[size - 1] = element[0]);
                }
                let indices = all().map(|(e, c, n)| offsets[e * size + n] as usize + c * stride).collect();
                return (RestrictionSpec::offsets(shape, stride, offsets).unwrap(), indices);
            }
        };
        (
            RestrictionSpec::strided(shape, strides).unwrap(),
            all().map(|(e, c, n)| n * strides[0] + c * strides[1] + e * strides[2]).collect(),
        )
    }

    fn len(&self, field: &Field) -> usize {
        let elements = if matches!(field.nodes, Nodes::Own | Nodes::OwnInterleaved) {
            self.elements
        } else {
            self.elements.div_ceil(2) + 1
        };
        let least = if field.nodes == Nodes::Scattered { 2_100_000 / field.components } else { self.elements };
        field.components * (elements * self.nodes(field)).max(least)
    }

    pub fn on(&self, context: &Context) -> Problem {
        let all = || self.inputs.iter().chain(&self.outputs);
        let len = all().filter(|field| field.is_active).map(|field| self.len(field)).max().unwrap_or(0);
        let (mut signature, mut mixer) =
            (Signature::default(), Mixer { inputs: Default::default(), output_sizes: Vec::new() });
        let (mut spaces, mut operands, mut fields) = (HashMap::new(), Vec::new(), Vec::new());
        for (index, &field) in all().enumerate() {
            let (name, size, own_len) =
                (format!("field {index}"), self.size(&field), if field.is_active { len } else { self.len(&field) });
            if index < self.inputs.len() {
                signature = signature.input(&name, size, field.mode);
                mixer.inputs[usize::from(!field.is_active)].extend((0..size).map(|value| (index, value)));
            } else {
                signature = signature.output(&name, size, field.mode);
                mixer.output_sizes.push(size);
            }
            let key =
                Field { mode: if field.mode == FieldMode::Grad { FieldMode::Interp } else { field.mode }, ..field };
            let (restriction, indices, basis): (_, Vec<usize>, Option<Basis>) =
                (spaces.entry(key).or_insert_with(|| {
                    let (spec, indices) = self.restriction(&field, own_len);
                    let shape = BasisShape { dim: self.dim, components: field.components, p: field.p, q: self.q };
                    let basis = (field.mode != FieldMode::None)
                        .then(|| context.lagrange_basis(self.scalar, shape, self.quadrature).unwrap());
                    (context.restriction(spec).unwrap(), indices, basis)
                }))
                .clone();
            let (values, has_vector) =
                (random(index as u64 + 20, own_len), !field.is_active && field.mode != FieldMode::Weight);
            let vector = has_vector.then(|| Arc::new(upload(context, self.scalar, &values)));
            fields.push(Plain {
                field,
                indices,
                basis: basis.as_ref().map(|basis| basis.spec().clone()),
                values,
                vector: vector.clone(),
            });
            operands.push((
                name,
                Operand { restriction: (field.mode != FieldMode::Weight).then_some(restriction), basis, vector },
            ));
        }
        let function = context.physics(self.scalar, signature, mixer.clone()).unwrap();
        let builder = operands
            .into_iter()
            .fold(Operator::builder(&function), |builder, (name, operand)| builder.field(&name, operand));
        Problem { case: self.clone(), builder, len, context: context.clone(), mixer, fields }
    }
}

/// The dense matrix of a field's basis, as `[stacked field][point][node]`. Weights are one column.
fn dense(case: &Case, Plain { field, basis, .. }: &Plain) -> Vec<Vec<Vec<f64>>> {
    let (digit, nodes) =
        (|index: usize, base: usize, axis: usize| index / base.pow(axis as u32) % base, case.nodes(field));
    let entry = |derivative: Option<usize>, point: usize, node: usize| match (field.mode, basis) {
        (FieldMode::Weight, Some(basis)) => {
            (0..case.dim).map(|axis| basis.weights()[digit(point, case.q, axis)]).product()
        }
        (_, Some(basis)) => (0..case.dim)
            .map(|axis| {
                (if derivative == Some(axis) { basis.grad() } else { basis.interp() })
                    [digit(point, case.q, axis) * field.p + digit(node, field.p, axis)]
            })
            .product(),
        (_, None) => f64::from(point == node),
    };
    let derivatives: Vec<Option<usize>> =
        if field.mode == FieldMode::Grad { (0..case.dim).map(Some).collect() } else { vec![None] };
    derivatives
        .into_iter()
        .map(|axis| (0..case.points()).map(|point| (0..nodes).map(|node| entry(axis, point, node)).collect()).collect())
        .collect()
}

impl Problem {
    /// The active output, and then each output field's own vector, for each of several active inputs.
    fn reference(&self, inputs: &[Vec<f64>]) -> Vec<Vec<Vec<f64>>> {
        let (case, count) = (&self.case, self.case.inputs.len());
        let matrices: Vec<_> = self.fields.iter().map(|plain| dense(case, plain)).collect();
        let row = |field: usize, index: usize, element: usize, point: usize| {
            let (Plain { field: own, indices, .. }, nodes) =
                (&self.fields[field], case.nodes(&self.fields[field].field));
            matrices[field][index / own.components][point]
                .iter()
                .zip(&indices[(element * own.components + index % own.components) * nodes..])
        };
        let apply = |x: &Vec<f64>| {
            let mut results: Vec<Vec<f64>> = [self.len]
                .into_iter()
                .chain(self.fields[count..].iter().map(|plain| plain.values.len()))
                .map(|len| vec![0.0; len])
                .collect();
            for (element, point) in
                (0..case.elements).flat_map(|element| (0..case.points()).map(move |point| (element, point)))
            {
                let value = |field: usize, index: usize| match self.fields[field].field {
                    Field { mode: FieldMode::Weight, .. } => matrices[field][0][point][0],
                    Field { is_active, .. } => {
                        let values = if is_active { x } else { &self.fields[field].values };
                        row(field, index, element, point).map(|(entry, &at)| entry * values[at]).sum()
                    }
                };
                let values: Vec<Vec<f64>> = (0..count)
                    .map(|field| (0..case.size(&case.inputs[field])).map(|index| value(field, index)).collect())
                    .collect();
                for (number, (field, index)) in self.mixer.outputs() {
                    let term = |(constant, factors): (f64, [Option<(usize, usize)>; 2])| {
                        constant * factors.iter().flatten().map(|&(field, index)| values[field][index]).product::<f64>()
                    };
                    let (sum, result) = (
                        self.mixer.terms(number).map(term).sum::<f64>(),
                        &mut results[if case.outputs[field].is_active { 0 } else { 1 + field }],
                    );
                    row(count + field, index, element, point).for_each(|(entry, &at)| result[at] += entry * sum);
                }
            }
            results
        };
        inputs.iter().map(apply).collect()
    }

    /// The diagonal of the assembled matrix.
    pub fn diagonal(&self) -> Vec<f64> {
        let units: Vec<Vec<f64>> =
            (0..self.len).map(|column| (0..self.len).map(|row| f64::from(row == column)).collect()).collect();
        self.reference(&units).iter().enumerate().map(|(column, results)| results[0][column]).collect()
    }

    pub fn result(&self, x: &[f64]) -> Vec<f64> {
        self.reference(&[x.to_vec()]).remove(0).remove(0)
    }

    #[track_caller]
    pub fn assert_close(&self, vector: &Vector, expected: &[f64], what: &str) {
        let tolerance =
            500.0 * self.case.scalar.epsilon() * expected.iter().fold(1.0, |largest, value| value.abs().max(largest));
        for (index, (value, expected)) in download(vector).into_iter().zip(expected).enumerate() {
            assert!(
                (value - expected).abs() <= tolerance,
                "{what} of {:?}: entry {index} is {value}, not {expected}",
                self.case
            );
        }
    }

    /// Applies an operator for this problem into poisoned outputs, and then adds to them.
    pub fn check(&self, operator: &Operator) {
        let x = random(1, self.len);
        let (input, output) =
            (upload(&self.context, self.case.scalar, &x), poisoned(&self.context, self.case.scalar, self.len));
        let own = self.fields[self.case.inputs.len()..].iter().map(|plain| plain.vector.as_deref());
        let (outputs, expected): (Vec<_>, _) =
            ([Some(&output)].into_iter().chain(own).collect(), self.reference(&[x]).remove(0));
        outputs[1..].iter().flatten().for_each(|vector| vector.fill(f64::NAN).unwrap());
        for (times, what) in [(1.0, "apply"), (2.0, "apply_add")] {
            if times == 1.0 { operator.apply(&input, &output) } else { operator.apply_add(&input, &output) }.unwrap();
            for (vector, expected) in
                outputs.iter().zip(&expected).filter_map(|(vector, expected)| Some(((*vector)?, expected)))
            {
                self.assert_close(vector, &expected.iter().map(|value| times * value).collect::<Vec<_>>(), what);
            }
        }
    }
}
