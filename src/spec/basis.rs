//! Bases, and the ways to apply them.

use std::fmt;

use super::matrix::{Factor, Matrix, Structure};
use super::quadrature::lagrange;
use super::{Family, Layout, Quadrature};
use crate::error::{Result, ensure};
use crate::scalar::{Scalar, ScalarType};

/// The most nodes or points along one axis.
const MAX_SIZE_1D: usize = 512;
/// The most components.
const MAX_COMPONENTS: usize = 1 << 20;
/// Past this size, finding a collocated derivative would make creation slow.
const MAX_COLLOCATED_DERIVATIVE: usize = 128;

bitflags::bitflags! {
    /// What to evaluate. Combined modes stack their point data in the order given here.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Modes: u32 {
        /// The values at the points.
        const INTERP = 1;
        /// The derivatives at the points, along each reference axis.
        const GRAD = 2;
        /// The divergence of an H(div) basis.
        const DIV = 4;
        /// The curl of an H(curl) basis.
        const CURL = 8;
        /// The quadrature weights. They take no input and have no transpose.
        const WEIGHT = 16;
    }
}

/// The sizes of a tensor-product basis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct BasisShape {
    /// 1, 2 or 3.
    pub dim: usize,
    /// The components of the field.
    pub components: usize,
    /// The nodes along one axis.
    pub p: usize,
    /// The quadrature points along one axis.
    pub q: usize,
}

impl BasisShape {
    /// The nodes of an element.
    pub fn nodes(self) -> usize {
        self.p.pow(self.dim as u32)
    }

    /// The points of an element.
    pub fn points(self) -> usize {
        self.q.pow(self.dim as u32)
    }

    /// The fields that the modes stack for each component: one for values, `dim` for derivatives.
    pub fn fields(self, modes: Modes) -> usize {
        usize::from(modes.contains(Modes::INTERP)) + usize::from(modes.contains(Modes::GRAD)) * self.dim
    }

    pub(crate) fn validate(self, scalar: ScalarType) -> Result<()> {
        ensure!(!scalar.is_complex(), ScalarType, "the scalar type is {scalar}; a basis is f32 or f64");
        ensure!((1..=3).contains(&self.dim), InvalidArgument, "dim is {}; expected 1, 2 or 3", self.dim);
        let sizes =
            [("components", self.components, MAX_COMPONENTS), ("p", self.p, MAX_SIZE_1D), ("q", self.q, MAX_SIZE_1D)];
        for (name, size, limit) in sizes {
            ensure!(size > 0, InvalidArgument, "{name} is 0; expected at least 1");
            ensure!(size <= limit, SizeOverflow, "{name} is {size}; the limit is {limit}");
        }
        Ok(())
    }
}

impl fmt::Display for BasisShape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}D P={} Q={} components={}", self.dim, self.p, self.q, self.components)
    }
}

/// What a basis's arrays hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BasisKind {
    /// The 1D factors of a tensor product.
    Tensor,
    /// Whole matrices, a field after another. The shape has one axis, with all of the nodes and points.
    Dense {
        /// The kind of functions.
        family: Family,
        /// The element's dimension.
        dim: usize,
    },
    /// The 1D factors as Chebyshev series of `q` terms. Only a backend meets this, in an operator at points.
    Polynomials,
}

/// Copies an array of the expected length.
pub(super) fn finite_values<T: Scalar>(name: &str, array: &[T], expected: usize) -> Result<Vec<f64>> {
    ensure!(array.len() == expected, Length, "{name} has {} entries; expected {expected}", array.len());
    let check = |(index, value): (usize, f64)| {
        ensure!(value.is_finite(), InvalidArgument, "{name}[{index}] is {value}; expected a finite number");
        Ok(value)
    };
    array.iter().map(|value| value.widen().re).enumerate().map(check).collect()
}

/// A validated basis: its sizes and its arrays, rounded to its precision.
#[derive(Clone, Debug, PartialEq)]
pub struct BasisSpec {
    pub(super) scalar: ScalarType,
    pub(super) kind: BasisKind,
    pub(super) shape: BasisShape,
    pub(crate) interp: Factor,
    pub(crate) grad: Factor,
    /// Differentiates interpolated values, which saves two of a 3D gradient's eight contractions.
    pub(crate) collocated_derivative: Option<Factor>,
    pub(super) points: Vec<f64>,
    pub(super) weights: Vec<f64>,
    /// Its points are too few to tell its functions, which are known all the same.
    pub(super) is_underintegrated_lagrange: bool,
}

impl BasisSpec {
    /// Copies the 1D arrays. `interp` and `grad` have `q` rows of `p` entries; `points` and `weights` have `q`.
    pub fn new<T: Scalar>(shape: BasisShape, interp: &[T], grad: &[T], points: &[T], weights: &[T]) -> Result<Self> {
        shape.validate(T::TYPE)?;
        let BasisShape { p, q, .. } = shape;
        let copy = finite_values::<T>;
        let matrix = |name, array| copy(name, array, q * p).map(|values| Matrix { rows: q, cols: p, values });
        let (interp, grad) = (matrix("interp", interp)?, matrix("grad", grad)?);
        Ok(Self::analyse(T::TYPE, shape, interp, grad, copy("points", points, q)?, copy("weights", weights, q)?))
    }

    /// The Lagrange basis on `p` Gauss-Lobatto nodes, evaluated at the `q` points of a rule.
    pub fn lagrange(scalar: ScalarType, shape: BasisShape, quadrature: Quadrature) -> Result<Self> {
        shape.validate(scalar)?;
        let (mut points, mut weights) = quadrature.rule(shape.q);
        let (mut interp, mut grad) = lagrange(&Quadrature::GaussLobatto.rule(shape.p).0, &points);
        for array in [&mut interp.values, &mut grad.values, &mut points, &mut weights] {
            array.iter_mut().for_each(|value| *value = scalar.round(*value));
        }
        let is_underintegrated_lagrange = shape.q < shape.p;
        Ok(Self { is_underintegrated_lagrange, ..Self::analyse(scalar, shape, interp, grad, points, weights) })
    }

    fn analyse(
        scalar: ScalarType,
        shape: BasisShape,
        interp: Matrix,
        grad: Matrix,
        points: Vec<f64>,
        weights: Vec<f64>,
    ) -> Self {
        let epsilon = scalar.epsilon();
        let (interp, grad) = (Factor::new(interp, epsilon), Factor::new(grad, epsilon));
        let may_pay = shape.dim == 3 && interp.structure != Structure::Identity;
        let collocated_derivative = (may_pay && (shape.p..=MAX_COLLOCATED_DERIVATIVE).contains(&shape.q))
            .then(|| interp.matrix.collocated_derivative(&grad.matrix, epsilon))
            .flatten()
            .map(|derivative| Factor::new(derivative, epsilon));
        let (kind, is_underintegrated_lagrange) = (BasisKind::Tensor, false);
        Self { scalar, kind, shape, interp, grad, collocated_derivative, points, weights, is_underintegrated_lagrange }
    }

    /// What a derived basis starts from.
    pub(super) fn without_arrays(&self) -> Self {
        let empty = || Factor::unstructured(Matrix::from_fn(0, 0, |_, _| 0.0));
        Self {
            interp: empty(),
            grad: empty(),
            collocated_derivative: None,
            points: Vec::new(),
            weights: Vec::new(),
            is_underintegrated_lagrange: false,
            ..*self
        }
    }

    /// The same functions, for a field with that many components.
    pub(crate) fn with_components(self, components: usize) -> Self {
        Self { shape: BasisShape { components, ..self.shape }, ..self }
    }

    /// The basis whose matrices are entrywise products of two of ours, with that many derivative factors each.
    pub(crate) fn entrywise_products(&self, derivatives: [usize; 2]) -> Self {
        if self.kind == BasisKind::Polynomials {
            return self.polynomial_products(derivatives);
        }
        let factor = |is_derivative| if is_derivative { &self.grad.matrix } else { &self.interp.matrix };
        let [interp, grad] = derivatives.map(|count| {
            Matrix::from_fn(self.shape.q, self.shape.p, |row, col| {
                self.scalar.round(factor(count > 0)[(row, col)] * factor(count > 1)[(row, col)])
            })
        });
        Self::analyse(self.scalar, self.shape, interp, grad, self.points.clone(), self.weights.clone())
    }

    /// The same basis at its first point alone, with a weight of 1.
    pub(crate) fn at_first_point(&self) -> Self {
        let (BasisShape { p, q, .. }, shape) = (self.shape, BasisShape { q: 1, ..self.shape });
        let [interp, grad] = [&self.interp.matrix, &self.grad.matrix]
            .map(|matrix| Matrix::from_fn(matrix.rows / q, p, |field, col| matrix[(field * q, col)]));
        let points = self.points.iter().step_by(q).copied().collect();
        Self { kind: self.kind, ..Self::analyse(self.scalar, shape, interp, grad, points, vec![1.0]) }
    }

    /// If the two nodes' functions are linear and sum to 1: the second's derivative, and each point's distance from
    /// the first node.
    pub(crate) fn as_linear(&self) -> Option<(f64, Vec<f64>)> {
        let (slope, tolerance) = (*self.grad().get(1)?, 8.0 * self.scalar.epsilon());
        let is_linear = |(values, slopes): (&[f64], &[f64])| {
            (values[0] + values[1] - 1.0).abs() <= tolerance
                && (slopes[0] + slope).abs().max((slopes[1] - slope).abs()) <= tolerance * slope.abs()
        };
        // The cube of the slope must be in range, and of a size that leaves the field's own range much as it is.
        (self.shape.p == 2
            && (0.125..=8.0).contains(&slope.abs())
            && self.interp().chunks(2).zip(self.grad().chunks(2)).all(is_linear))
        .then(|| (slope, self.interp().chunks(2).map(|values| values[1] / slope).collect()))
    }

    /// The basis with one node at the same points, whose function is 1.
    pub(crate) fn constant(&self, components: usize) -> Self {
        let shape = BasisShape { components, p: 1, ..self.shape };
        let [interp, grad] = [(&self.interp, 1.0), (&self.grad, 0.0)]
            .map(|(factor, value)| Matrix::from_fn(factor.matrix.rows, 1, |_, _| value));
        Self {
            kind: self.kind,
            ..Self::analyse(self.scalar, shape, interp, grad, self.points.clone(), self.weights.clone())
        }
    }

    /// The weight of one of an element's points. An arbitrary point weighs 1.
    pub(crate) fn weight(&self, point: usize) -> f64 {
        if self.kind == BasisKind::Polynomials {
            return 1.0;
        }
        (0..self.shape.dim as u32).map(|axis| self.weights[point / self.shape.q.pow(axis) % self.shape.q]).product()
    }

    /// `F32` or `F64`.
    pub fn scalar(&self) -> ScalarType {
        self.scalar
    }

    /// What the arrays hold.
    pub fn kind(&self) -> BasisKind {
        self.kind
    }

    pub(crate) fn is_dense(&self) -> bool {
        matches!(self.kind, BasisKind::Dense { .. })
    }

    /// The sizes. A dense basis has one axis, with all of its nodes and points.
    pub fn shape(&self) -> BasisShape {
        self.shape
    }

    /// The element's dimension.
    pub fn dim(&self) -> usize {
        if let BasisKind::Dense { dim, .. } = self.kind { dim } else { self.shape.dim }
    }

    /// The kind of functions. Those of a tensor product are scalar.
    pub fn family(&self) -> Family {
        if let BasisKind::Dense { family, .. } = self.kind { family } else { Family::H1 }
    }

    /// The fields that the modes stack for each component.
    pub fn fields(&self, modes: Modes) -> usize {
        let rows = |factor: &Factor, mode| if modes.contains(mode) { factor.matrix.rows } else { 0 };
        match self.kind {
            BasisKind::Dense { family, .. } => {
                (rows(&self.interp, Modes::INTERP) + rows(&self.grad, family.derivative())) / self.shape.q
            }
            _ => self.shape.fields(modes),
        }
    }

    /// Refuses a derivative that the basis does not have.
    pub(crate) fn check_modes(&self, modes: Modes) -> Result<()> {
        let (family, own) = (self.family(), self.family().derivative());
        let others = modes - Modes::INTERP - Modes::WEIGHT - own;
        ensure!(
            others.is_empty(),
            Unsupported,
            "the mode is {others}, but the derivative of an {family} basis is {own}"
        );
        Ok(())
    }

    /// The 1D values, `q` rows of `p` entries, or a dense basis's matrices.
    pub fn interp(&self) -> &[f64] {
        &self.interp.matrix.values
    }

    /// The 1D derivatives, `q` rows of `p` entries, or the matrices of a dense basis's derivative.
    pub fn grad(&self) -> &[f64] {
        &self.grad.matrix.values
    }

    /// The 1D quadrature points, or a dense basis's as `[dimension][point]`.
    pub fn points(&self) -> &[f64] {
        &self.points
    }

    /// The 1D quadrature weights, or all of a dense basis's.
    pub fn weights(&self) -> &[f64] {
        &self.weights
    }
}

/// One way to apply a basis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BasisTask {
    /// What to evaluate.
    pub modes: Modes,
    /// From points to nodes, summing over the stacked fields, rather than from nodes to points.
    pub transposed: bool,
    /// Add to the output rather than overwrite it.
    pub add: bool,
    /// The order of the input and output.
    pub layout: Layout,
}

impl BasisTask {
    /// From nodes to points, overwriting, in the default layout.
    pub const fn forward(modes: Modes) -> Self {
        Self { modes, transposed: false, add: false, layout: Layout::ElementMajor }
    }

    /// From points to nodes, overwriting, in the default layout.
    pub const fn transposed(modes: Modes) -> Self {
        Self { transposed: true, ..Self::forward(modes) }
    }

    /// The same task, adding to the output.
    pub const fn adding(self) -> Self {
        Self { add: true, ..self }
    }

    /// The same task in another layout.
    pub const fn with_layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    pub(crate) fn validate(self) -> Result<()> {
        let bits = self.modes.bits();
        ensure!(
            Modes::all().contains(self.modes),
            UnknownFlag,
            "modes is {bits:#x}; expected a combination of interp (1), grad (2), div (4), curl (8) and weight (16)"
        );
        ensure!(bits != 0, InvalidArgument, "modes is empty; expected interp, a derivative or weight");
        let transposes_weights = self.transposed && self.modes.contains(Modes::WEIGHT);
        ensure!(!transposes_weights, InvalidArgument, "the weight mode has no transpose");
        Ok(())
    }
}

impl fmt::Display for Modes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.iter_names().map(|(name, _)| name.to_ascii_lowercase()).collect::<Vec<_>>().join("+"))
    }
}

impl fmt::Display for BasisTask {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (transposed, add) = (if self.transposed { " transposed" } else { "" }, if self.add { " add" } else { "" });
        write!(f, "{}{transposed}{add} {}", self.modes, self.layout)
    }
}
