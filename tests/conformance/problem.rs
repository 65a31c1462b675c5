//! Random operators, and their results by plain loops that share no code with the product.

use std::collections::HashMap;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::index::sample;
use sumfact::FieldMode::{Curl, Div, Grad};
use sumfact::{
    Basis, BasisShape, BasisSpec, Context, DenseShape, Family, FieldMode, Number, Operand, Operator, OperatorBuilder,
    Physics, Point, Points, Quadrature, RestrictionShape, RestrictionSpec, ScalarType, Signature, Vector,
};

use crate::data::{download, poisoned, random, upload};
use crate::reference::lagrange_at;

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
    /// Interlaced, with a few dozen elements at each node.
    Crowded,
    /// Each element has its own values.
    Own,
    /// The same, with the elements fastest.
    OwnInterleaved,
    /// Each element has one value, for all of its nodes.
    Constant,
    /// At arbitrary points: an element for each point, and the points in reverse.
    BySlot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Oriented {
    No,
    Signs,
    Tridiagonal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    pub mode: FieldMode,
    pub components: usize,
    /// The nodes along an axis, or all those of a dense basis.
    pub p: usize,
    pub nodes: Nodes,
    pub is_active: bool,
    /// That of a dense basis, whose matrices are random.
    pub family: Option<Family>,
    pub oriented: Oriented,
}

impl Field {
    pub const WEIGHT: Self = Self::passive(FieldMode::Weight, 1, 2, Nodes::Own);

    pub const fn active(mode: FieldMode, components: usize, p: usize) -> Self {
        Self { is_active: true, ..Self::passive(mode, components, p, Nodes::Interlaced) }
    }

    pub const fn passive(mode: FieldMode, components: usize, p: usize, nodes: Nodes) -> Self {
        Self { mode, components, p, nodes, is_active: false, family: None, oriented: Oriented::No }
    }

    pub const fn dense(self, family: Family) -> Self {
        Self { family: Some(family), ..self }
    }

    pub const fn oriented(self, oriented: Oriented) -> Self {
        Self { oriented, ..self }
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
    /// Each element's arbitrary points, if the operator is at those.
    pub counts: Option<Vec<usize>>,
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
    /// `[element][node][diagonal]`, or empty.
    orientation: Vec<i8>,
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
    /// `[element][axis][point]`
    coordinates: Vec<f64>,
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
            counts: None,
        }
    }

    pub fn at_points(self, counts: &[usize]) -> Self {
        Self { elements: counts.len(), counts: Some(counts.to_vec()), ..self }
    }

    /// The most that an element has.
    fn points(&self) -> usize {
        self.counts
            .as_ref()
            .map_or(self.q.pow(self.dim as u32), |counts| counts.iter().fold(1, |most, &count| count.max(most)))
    }

    /// Every point, as its element and its number there.
    fn slots(&self) -> Vec<(usize, usize)> {
        let count = |element: usize| self.counts.as_ref().map_or(self.points(), |counts| counts[element]);
        (0..self.elements).flat_map(|element| (0..count(element)).map(move |point| (element, point))).collect()
    }

    fn nodes(&self, field: &Field) -> usize {
        match (field.mode, field.family) {
            (FieldMode::None, _) => self.points(),
            (_, Some(_)) => field.p,
            (_, None) => field.p.pow(self.dim as u32),
        }
    }

    fn stacked(&self, mode: FieldMode, family: Option<Family>) -> usize {
        match (mode, family) {
            (Grad, _) | (FieldMode::Interp, Some(Family::Hdiv | Family::Hcurl)) => self.dim,
            (Curl, _) if self.dim == 3 => 3,
            _ => 1,
        }
    }

    fn size(&self, field: &Field) -> usize {
        field.components * self.stacked(field.mode, field.family)
    }

    pub fn basis(&self, field: &Field) -> BasisSpec {
        let (dim, components, points) = (self.dim, field.components, self.points());
        let Some(family) = field.family else {
            return BasisSpec::lagrange(
                self.scalar,
                BasisShape { dim, components, p: field.p, q: self.q },
                self.quadrature,
            )
            .unwrap();
        };
        let matrix = |mode| self.stacked(mode, field.family) * points * field.p;
        let lengths = [matrix(FieldMode::Interp), matrix([Grad, Div, Curl][family as usize]), dim * points, points];
        let ([a, b, c, d], shape) = (
            [0, 1, 2, 3].map(|array| random(array as u64, lengths[array])),
            DenseShape { dim, components, nodes: field.p, points },
        );
        let single = |values: &[f64]| values.iter().map(|&value| value as f32).collect::<Vec<_>>();
        match self.scalar {
            ScalarType::F32 => BasisSpec::dense(family, shape, &single(&a), &single(&b), &single(&c), &single(&d)),
            _ => BasisSpec::dense(family, shape, &a, &b, &c, &d),
        }
        .unwrap()
    }

    fn orientation(&self, field: &Field) -> Vec<i8> {
        let factor = |(index, draw): (usize, f64)| match field.oriented {
            Oriented::Signs => i8::from(index % 3 == 1) * draw.signum() as i8,
            _ => (2.4 * draw) as i8,
        };
        let len = if field.oriented == Oriented::No { 0 } else { 3 * self.elements * self.nodes(field) };
        random(7, len).into_iter().enumerate().map(factor).collect()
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
            Nodes::BySlot => {
                let slots = self.slots();
                let offset = |slot: usize| (slots.len() - 1 - slot) * components;
                let mut indices = vec![0; elements * components * size];
                for (slot, (e, n)) in slots.iter().enumerate() {
                    (0..components).for_each(|c| indices[(e * components + c) * size + n] = offset(slot) + c);
                }
                let offsets: Vec<u32> = (0..slots.len()).map(|slot| offset(slot) as u32).collect();
                let shape = RestrictionShape { elements: slots.len(), size: 1, ..shape };
                return (RestrictionSpec::offsets(shape, 1, offsets).unwrap(), indices);
            }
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
        let elements = if matches!(field.nodes, Nodes::Own | Nodes::OwnInterleaved | Nodes::BySlot) {
            self.elements
        } else {
            self.elements.div_ceil(2) + 1
        };
        if field.nodes == Nodes::Crowded {
            return field.components * (self.elements / 24 + 2) * self.nodes(field);
        }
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
            let key = Field {
                mode: if let Grad | Div | Curl = field.mode { FieldMode::Interp } else { field.mode },
                ..field
            };
            let (restriction, indices, basis): (_, Vec<usize>, Option<Basis>) =
                (spaces.entry(key).or_insert_with(|| {
                    let (spec, indices) = self.restriction(&field, own_len);
                    let (basis, rows) = (
                        (field.mode != FieldMode::None).then(|| context.basis(self.basis(&field))),
                        self.orientation(&field),
                    );
                    let spec = match field.oriented {
                        Oriented::No => spec,
                        Oriented::Signs => {
                            spec.oriented(&rows.chunks(3).map(|row| row[1] < 0).collect::<Vec<_>>()).unwrap()
                        }
                        Oriented::Tridiagonal => spec.curl_oriented(&rows).unwrap(),
                    };
                    (context.restriction(spec).unwrap(), indices, basis)
                }))
                .clone();
            let (values, has_vector) =
                (random(index as u64 + 20, own_len), !field.is_active && field.mode != FieldMode::Weight);
            let vector = has_vector.then(|| Arc::new(upload(context, self.scalar, &values)));
            fields.push(Plain {
                field,
                indices,
                orientation: self.orientation(&field),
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
        let mut builder = operands
            .into_iter()
            .fold(Operator::builder(&function), |builder, (name, operand)| builder.field(&name, operand));
        let coordinates = random(5, self.elements * self.dim * self.points());
        if let Some(counts) = &self.counts {
            let places = context
                .restriction(RestrictionSpec::contiguous(self.elements, self.points(), self.dim).unwrap())
                .unwrap();
            let vector = Arc::new(upload(context, self.scalar, &coordinates));
            builder = builder.at_points(&Points::new(counts).unwrap(), Operand::passive(&places, &vector));
        }
        Problem { case: self.clone(), builder, len, context: context.clone(), mixer, fields, coordinates }
    }
}

impl Problem {
    /// What each of an element's own nodes adds to one stacked field at a point. A weight is the first entry.
    fn basis_row(
        &self,
        Plain { field, basis, .. }: &Plain,
        stacked: usize,
        (element, point): (usize, usize),
    ) -> Vec<f64> {
        let (case, digit) = (&self.case, |index: usize, base: usize, axis: usize| index / base.pow(axis as u32) % base);
        let Some(basis) = basis else { return (0..case.points()).map(|node| f64::from(node == point)).collect() };
        let matrix = |is_derivative: bool| if is_derivative { basis.grad() } else { basis.interp() };
        let along = |axis: usize| {
            let is_derivative = field.mode == Grad && stacked == axis;
            match case.counts {
                Some(_) => lagrange_at(
                    field.p,
                    self.coordinates[(element * case.dim + axis) * case.points() + point],
                    is_derivative,
                ),
                None => matrix(is_derivative)[digit(point, case.q, axis) * field.p..][..field.p].to_vec(),
            }
        };
        match (field.mode, field.family) {
            (FieldMode::Weight, _) if case.counts.is_some() => vec![1.0],
            (FieldMode::Weight, Some(_)) => vec![basis.weights()[point]],
            (FieldMode::Weight, None) => {
                vec![(0..case.dim).map(|axis| basis.weights()[digit(point, case.q, axis)]).product()]
            }
            (mode, Some(_)) => {
                matrix(mode != FieldMode::Interp)[(stacked * case.points() + point) * field.p..][..field.p].to_vec()
            }
            (_, None) => (0..case.dim)
                .rev()
                .map(along)
                .fold(vec![1.0], |outer, inner| outer.iter().flat_map(|a| inner.iter().map(move |b| a * b)).collect()),
        }
    }

    /// For each value of a field at a point, its terms: a factor and an entry of the vector.
    fn terms(
        &self,
        plain @ Plain { field, indices, orientation, .. }: &Plain,
        at: (usize, usize),
    ) -> Vec<Vec<(f64, usize)>> {
        let (nodes, mut terms) = (self.case.nodes(field), Vec::new());
        for stacked in 0..self.case.size(field) / field.components {
            let mut row = self.basis_row(plain, stacked, at);
            if !orientation.is_empty() {
                let factor =
                    |own: usize, node: usize| f64::from(orientation[3 * (at.0 * nodes + own) + node + 1 - own]);
                row = (0..nodes)
                    .map(|node| (node.max(1) - 1..nodes.min(node + 2)).map(|own| row[own] * factor(own, node)).sum())
                    .collect();
            }
            let of_component = |component: usize| {
                row.iter()
                    .copied()
                    .zip(indices[(at.0 * field.components + component) * nodes..].iter().copied())
                    .collect()
            };
            terms.extend((0..field.components).map(of_component));
        }
        terms
    }

    /// Each input's values at a point, given the terms of all fields there.
    fn inputs(&self, terms: &[Vec<Vec<(f64, usize)>>], x: &[f64]) -> Vec<Vec<f64>> {
        let of_field = |(plain, terms): (&Plain, &Vec<Vec<(f64, usize)>>)| match plain.field {
            Field { mode: FieldMode::Weight, .. } => vec![terms[0][0].0],
            Field { is_active, .. } => {
                let values = if is_active { x } else { &plain.values };
                terms.iter().map(|terms| terms.iter().map(|&(factor, at)| factor * values[at]).sum()).collect()
            }
        };
        self.fields.iter().zip(terms).take(self.case.inputs.len()).map(of_field).collect()
    }

    /// Each output value, after its field and its index there.
    fn outputs(&self, inputs: &[Vec<f64>]) -> impl Iterator<Item = ((usize, usize), f64)> {
        let term = |(constant, factors): (f64, [Option<(usize, usize)>; 2])| {
            constant * factors.iter().flatten().map(|&(field, index)| inputs[field][index]).product::<f64>()
        };
        self.mixer.outputs().map(move |(number, place)| (place, self.mixer.terms(number).map(term).sum()))
    }

    /// The active output, and then each output field's own vector, for each of several active inputs.
    fn reference(&self, inputs: &[Vec<f64>]) -> Vec<Vec<Vec<f64>>> {
        let (case, count) = (&self.case, self.case.inputs.len());
        let lengths = [self.len].into_iter().chain(self.fields[count..].iter().map(|plain| plain.values.len()));
        let mut results = vec![lengths.map(|len| vec![0.0; len]).collect::<Vec<_>>(); inputs.len()];
        for at in case.slots() {
            let terms: Vec<_> = self.fields.iter().map(|plain| self.terms(plain, at)).collect();
            for (x, results) in inputs.iter().zip(&mut results) {
                for ((field, index), value) in self.outputs(&self.inputs(&terms, x)) {
                    let result = &mut results[if case.outputs[field].is_active { 0 } else { 1 + field }];
                    terms[count + field][index].iter().for_each(|&(factor, at)| result[at] += factor * value);
                }
            }
        }
        results
    }

    /// The assembled matrix, by columns.
    pub fn matrix(&self) -> Vec<Vec<f64>> {
        let units: Vec<Vec<f64>> =
            (0..self.len).map(|column| (0..self.len).map(|row| f64::from(row == column)).collect()).collect();
        self.reference(&units).into_iter().map(|mut results| results.swap_remove(0)).collect()
    }

    pub fn diagonal(&self) -> Vec<f64> {
        self.matrix().iter().enumerate().map(|(index, column)| column[index]).collect()
    }

    /// The function's matrix at each point, as `[point][active input value][active output value]`.
    pub fn linearisation(&self) -> Vec<f64> {
        let mut entries = Vec::new();
        for at in self.case.slots() {
            let terms: Vec<_> = self.fields.iter().map(|plain| self.terms(plain, at)).collect();
            for &(field, index) in &self.mixer.inputs[0] {
                let mut inputs = self.inputs(&terms, &vec![0.0; self.len]);
                inputs[field][index] = 1.0;
                entries.extend(
                    self.outputs(&inputs)
                        .filter(|((field, _), _)| self.case.outputs[*field].is_active)
                        .map(|(_, value)| value),
                );
            }
        }
        entries
    }

    /// The passive outputs as they are now.
    pub fn passive_outputs(&self) -> Vec<Vec<f64>> {
        self.fields[self.case.inputs.len()..].iter().filter_map(|plain| plain.vector.as_deref()).map(download).collect()
    }

    pub fn passive_vector(&self, field: usize) -> &Vector {
        self.fields[field].vector.as_ref().unwrap()
    }

    pub fn result(&self, x: &[f64]) -> Vec<f64> {
        self.reference(&[x.to_vec()]).remove(0).remove(0)
    }

    #[track_caller]
    pub fn assert_close(&self, vector: &Vector, expected: &[f64], what: &str) {
        self.assert_values_close(&download(vector), expected, what);
    }

    #[track_caller]
    pub fn assert_values_close(&self, values: &[f64], expected: &[f64], what: &str) {
        assert!(values.len() >= expected.len(), "{what} of {:?} is too short", self.case);
        let tolerance =
            500.0 * self.case.scalar.epsilon() * expected.iter().fold(1.0, |largest, value| value.abs().max(largest));
        for (index, (value, expected)) in values.iter().zip(expected).enumerate() {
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
