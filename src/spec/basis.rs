//! Tensor-product bases.

use std::fmt;

use super::matrix::{Factor, Matrix, Structure};
use super::quadrature::lagrange;
use super::{Layout, Quadrature};
use crate::error::{Result, ensure};
use crate::scalar::{Scalar, ScalarType};

/// The most nodes or points along one axis.
pub const MAX_SIZE_1D: usize = 512;
/// The most components.
pub const MAX_COMPONENTS: usize = 1 << 20;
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

/// A validated basis: its sizes and its 1D arrays, rounded to its precision.
#[derive(Clone, Debug, PartialEq)]
pub struct BasisSpec {
    scalar: ScalarType,
    shape: BasisShape,
    pub(crate) interp: Factor,
    pub(crate) grad: Factor,
    /// Differentiates interpolated values, which saves two of a 3D gradient's eight contractions.
    pub(crate) collocated_derivative: Option<Factor>,
    points: Vec<f64>,
    weights: Vec<f64>,
}

impl BasisSpec {
    /// Copies the 1D arrays. `interp` and `grad` have `q` rows of `p` entries; `points` and `weights` have `q`.
    pub fn new<T: Scalar>(shape: BasisShape, interp: &[T], grad: &[T], points: &[T], weights: &[T]) -> Result<Self> {
        shape.validate(T::TYPE)?;
        let BasisShape { p, q, .. } = shape;
        let copy = |name: &str, array: &[T], expected: usize| {
            ensure!(array.len() == expected, Length, "{name} has {} entries; expected {expected}", array.len());
            let check = |(index, value): (usize, f64)| {
                ensure!(value.is_finite(), InvalidArgument, "{name}[{index}] is {value}; expected a finite number");
                Ok(value)
            };
            array.iter().map(|value| value.widen().re).enumerate().map(check).collect::<Result<Vec<f64>>>()
        };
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
        Ok(Self::analyse(scalar, shape, interp, grad, points, weights))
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
        Self { scalar, shape, interp, grad, collocated_derivative, points, weights }
    }

    /// The basis whose matrices are entrywise products of two of ours, with that many derivative factors each.
    pub(crate) fn entrywise_products(&self, derivatives: [usize; 2]) -> Self {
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
        let [interp, grad] =
            [&self.interp, &self.grad].map(|factor| Matrix::from_fn(1, self.shape.p, |_, col| factor.matrix[(0, col)]));
        Self::analyse(self.scalar, BasisShape { q: 1, ..self.shape }, interp, grad, vec![self.points[0]], vec![1.0])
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

    /// The weight of one of an element's points.
    pub(crate) fn weight(&self, point: usize) -> f64 {
        (0..self.shape.dim as u32).map(|axis| self.weights[point / self.shape.q.pow(axis) % self.shape.q]).product()
    }

    /// `F32` or `F64`.
    pub fn scalar(&self) -> ScalarType {
        self.scalar
    }

    /// The sizes.
    pub fn shape(&self) -> BasisShape {
        self.shape
    }

    /// The 1D values: `q` rows of `p` entries.
    pub fn interp(&self) -> &[f64] {
        &self.interp.matrix.values
    }

    /// The 1D derivatives: `q` rows of `p` entries.
    pub fn grad(&self) -> &[f64] {
        &self.grad.matrix.values
    }

    /// The 1D quadrature points.
    pub fn points(&self) -> &[f64] {
        &self.points
    }

    /// The 1D quadrature weights.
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
            "modes is {bits:#x}; expected a combination of interp (1), grad (2) and weight (16)"
        );
        ensure!(bits != 0, InvalidArgument, "modes is empty; expected interp, grad or weight");
        let transposes_weights = self.transposed && self.modes.contains(Modes::WEIGHT);
        ensure!(!transposes_weights, InvalidArgument, "the weight mode has no transpose");
        Ok(())
    }
}

impl fmt::Display for BasisTask {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let modes: Vec<String> = self.modes.iter_names().map(|(name, _)| name.to_ascii_lowercase()).collect();
        let (transposed, add) = (if self.transposed { " transposed" } else { "" }, if self.add { " add" } else { "" });
        write!(f, "{}{transposed}{add} {}", modes.join("+"), self.layout)
    }
}
