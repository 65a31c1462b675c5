//! A basis as a dense matrix, a row at a time. It shares no code with the product.

use sumfact::{BasisKind, BasisShape, BasisSpec, BasisTask, Layout, Modes, Quadrature, ScalarType};

/// The Lagrange polynomials on that many Gauss-Lobatto nodes, or their derivatives, by the product formula.
pub fn lagrange_at(count: usize, x: f64, is_derivative: bool) -> Vec<f64> {
    let shape = BasisShape { dim: 1, components: 1, p: 1, q: count };
    let nodes = BasisSpec::lagrange(ScalarType::F64, shape, Quadrature::GaussLobatto).unwrap().points().to_vec();
    let product = |own: usize, skipped: usize| -> f64 {
        (0..count)
            .filter(|&other| other != own && other != skipped)
            .map(|other| (x - nodes[other]) / (nodes[own] - nodes[other]))
            .product()
    };
    let slope = |own: usize| {
        (0..count).filter(|&other| other != own).map(|other| product(own, other) / (nodes[own] - nodes[other])).sum()
    };
    (0..count).map(|own| if is_derivative { slope(own) } else { product(own, own) }).collect()
}

pub struct Dense<'a> {
    spec: &'a BasisSpec,
    task: BasisTask,
    elements: usize,
    nodes: usize,
    points: usize,
    /// For each stacked field, whether it is a derivative, and its number among its kind.
    fields: Vec<(bool, usize)>,
}

impl<'a> Dense<'a> {
    pub fn new(spec: &'a BasisSpec, task: BasisTask, elements: usize) -> Self {
        let BasisShape { dim, p, q, .. } = spec.shape();
        let counts = if spec.kind() == BasisKind::Tensor {
            [1, dim]
        } else {
            [spec.interp(), spec.grad()].map(|all| all.len() / (p * q))
        };
        let mut fields = Vec::new();
        if task.modes.contains(Modes::INTERP) {
            fields.extend((0..counts[0]).map(|number| (false, number)));
        }
        if task.modes.intersects(Modes::GRAD | Modes::DIV | Modes::CURL) {
            fields.extend((0..counts[1]).map(|number| (true, number)));
        }
        Self { spec, task, elements, nodes: p.pow(dim as u32), points: q.pow(dim as u32), fields }
    }

    /// The lengths of the input and the output.
    pub fn lengths(&self) -> (usize, usize) {
        let components = if self.fields.is_empty() { 0 } else { self.spec.shape().components };
        let blocks = self.fields.len() * components + usize::from(self.task.modes.contains(Modes::WEIGHT));
        let (nodes, points) = (self.elements * components * self.nodes, self.elements * blocks * self.points);
        if self.task.transposed { (points, nodes) } else { (nodes, points) }
    }

    pub fn node_index(&self, component: usize, element: usize, node: usize) -> usize {
        match self.task.layout {
            Layout::ElementMajor => (element * self.spec.shape().components + component) * self.nodes + node,
            Layout::ComponentMajor => (component * self.elements + element) * self.nodes + node,
            Layout::ElementFastest => (component * self.nodes + node) * self.elements + element,
        }
    }

    pub fn point_index(&self, field: usize, component: usize, element: usize, point: usize) -> usize {
        let block = field * self.spec.shape().components + component;
        match self.task.layout {
            Layout::ElementFastest => (block * self.points + point) * self.elements + element,
            _ => (block * self.elements + element) * self.points + point,
        }
    }

    /// A point's row of a field's matrix, or if it is transposed a node's column. Each entry comes with the size that its
    /// rounding error is relative to.
    fn line(&self, field: usize, mut own: usize) -> Vec<(f64, f64)> {
        let BasisShape { dim, p, q, .. } = self.spec.shape();
        let ([lines, len], mut line) = (if self.task.transposed { [p, q] } else { [q, p] }, vec![(1.0, 1.0)]);
        for axis in 0..dim {
            let (is_derivative, first) = match (self.spec.kind(), self.fields[field]) {
                (BasisKind::Tensor, own) => (own == (true, axis), 0),
                (_, (is_derivative, number)) => (is_derivative, number * q),
            };
            let (matrix, mut longer) = (
                if is_derivative { self.spec.grad() } else { self.spec.interp() },
                Vec::with_capacity(line.len() * len),
            );
            for other in 0..len {
                let [point, node] = if self.task.transposed { [other, own % lines] } else { [own % lines, other] };
                let row = &matrix[(first + point) * p..][..p];
                let size = row[node].abs() + (row[0].abs() + row[p / 2].abs() + row[p - 1].abs() + 1.0) / p as f64;
                longer.extend(line.iter().map(|(entry, scale)| (entry * row[node], scale * size)));
            }
            (line, own) = (longer, own / lines);
        }
        line
    }

    /// The output's entry at `index`, and the size that its rounding error is relative to.
    pub fn output(&self, input: &[f64], index: usize) -> (f64, f64) {
        let BasisShape { dim, components, q, .. } = self.spec.shape();
        let size = if self.task.transposed { self.nodes } else { self.points };
        let (block, element, entry) = match self.task.layout {
            Layout::ElementFastest => {
                (index / self.elements / size, index % self.elements, index / self.elements % size)
            }
            Layout::ElementMajor if self.task.transposed => {
                (index / size % components, index / size / components, index % size)
            }
            _ => (index / size / self.elements, index / size % self.elements, index % size),
        };
        let (field, component) = (block / components, block % components);
        let (mut sum, mut scale) = (0.0, 0.0);
        let mut add = |(entry, size): (f64, f64), value: f64| (sum, scale) = (sum + entry * value, scale + size);
        if self.task.transposed {
            for field in 0..self.fields.len() {
                for (point, factor) in self.line(field, entry).into_iter().enumerate() {
                    add(factor, input[self.point_index(field, component, element, point)]);
                }
            }
        } else if field < self.fields.len() {
            for (node, factor) in self.line(field, entry).into_iter().enumerate() {
                add(factor, input[self.node_index(component, element, node)]);
            }
        } else {
            let weight: f64 = (0..dim as u32).map(|axis| self.spec.weights()[entry / q.pow(axis) % q]).product();
            add((weight, weight.abs()), 1.0);
        }
        (sum, scale)
    }
}
