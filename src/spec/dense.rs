//! Bases given as whole matrices: those of simplices, prisms and pyramids, and of H(div) and H(curl).

use super::basis::{BasisKind, finite_values};
use super::matrix::{Factor, Matrix};
use super::{BasisShape, BasisSpec, Modes};
use crate::error::{Result, ensure};
use crate::scalar::{Scalar, ScalarType};

/// The most nodes, and the most points, of a dense basis.
const MAX_DENSE_SIZE: usize = 4096;

/// The kind of functions in a dense basis, which decides the derivative that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::FromRepr)]
#[repr(i32)]
pub enum Family {
    /// Scalar functions, with their gradients.
    H1 = 0,
    /// Vector functions, with their divergences.
    Hdiv = 1,
    /// Vector functions, with their curls, which are scalar below three dimensions.
    Hcurl = 2,
}

/// The sizes of a dense basis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct DenseShape {
    /// 1, 2 or 3.
    pub dim: usize,
    /// The components of the field.
    pub components: usize,
    /// The nodes of an element.
    pub nodes: usize,
    /// The quadrature points of an element.
    pub points: usize,
}

impl Family {
    /// The mode of the derivative.
    pub fn derivative(self) -> Modes {
        match self {
            Self::H1 => Modes::GRAD,
            Self::Hdiv => Modes::DIV,
            Self::Hcurl => Modes::CURL,
        }
    }

    /// The fields that the values stack, and those of the derivative.
    pub fn fields(self, dim: usize) -> [usize; 2] {
        match self {
            Self::H1 => [1, dim],
            Self::Hcurl if dim == 3 => [3, 3],
            Self::Hdiv | Self::Hcurl => [dim, 1],
        }
    }
}

impl DenseShape {
    /// The lengths of the arrays that [`BasisSpec::dense`] takes.
    pub(crate) fn lengths(self, scalar: ScalarType, family: Family) -> Result<[usize; 4]> {
        let Self { dim, components, nodes, points } = self;
        BasisShape { dim, components, p: 1, q: 1 }.validate(scalar)?;
        for (name, size) in [("nodes", nodes), ("points", points)] {
            ensure!(size > 0, InvalidArgument, "{name} is 0; expected at least 1");
            ensure!(size <= MAX_DENSE_SIZE, SizeOverflow, "{name} is {size}; the limit is {MAX_DENSE_SIZE}");
        }
        let [values, derivatives] = family.fields(dim).map(|fields| fields * points * nodes);
        Ok([values, derivatives, dim * points, points])
    }
}

impl BasisSpec {
    /// Copies the matrices of any element. `interp` and `derivative` are `[field][point][node]`, with the fields
    /// of [`Family::fields`]. `points` is `[dimension][point]`.
    ///
    /// ```
    /// use sumfact::{BasisSpec, BasisTask, Context, DenseShape, Family, Modes, ScalarType};
    ///
    /// // The linear triangle, with the functions 1 - x - y, x and y, at the one point (1/4, 1/4).
    /// let shape = DenseShape { dim: 2, components: 1, nodes: 3, points: 1 };
    /// let (interp, grad) = ([0.5, 0.25, 0.25], [-1.0, 1.0, 0.0, -1.0, 0.0, 1.0]);
    /// let context = Context::new("auto")?;
    /// let basis = context.basis(BasisSpec::dense(Family::H1, shape, &interp, &grad, &[0.25, 0.25], &[0.5])?);
    ///
    /// // u = 4 x + 8 y
    /// let (nodes, point) = (context.vector_from(&[0.0, 4.0, 8.0])?, context.vector(ScalarType::F64, 3)?);
    /// basis.apply(BasisTask::forward(Modes::INTERP | Modes::GRAD), 1, Some(&nodes), &point)?;
    /// assert_eq!(point.to_vec::<f64>()?, [3.0, 4.0, 8.0]);
    /// # Ok::<(), sumfact::Error>(())
    /// ```
    pub fn dense<T: Scalar>(
        family: Family,
        shape: DenseShape,
        interp: &[T],
        derivative: &[T],
        points: &[T],
        weights: &[T],
    ) -> Result<Self> {
        let (lengths, cols) = (shape.lengths(T::TYPE, family)?, shape.nodes);
        let matrix = |values: Vec<f64>| Factor::unstructured(Matrix { rows: values.len() / cols, cols, values });
        Ok(Self {
            scalar: T::TYPE,
            kind: BasisKind::Dense { family, dim: shape.dim },
            shape: BasisShape { dim: 1, components: shape.components, p: shape.nodes, q: shape.points },
            interp: matrix(finite_values("interp", interp, lengths[0])?),
            grad: matrix(finite_values("derivative", derivative, lengths[1])?),
            collocated_derivative: None,
            points: finite_values("points", points, lengths[2])?,
            weights: finite_values("weights", weights, lengths[3])?,
            is_underintegrated_lagrange: false,
        })
    }

    /// An entry of the whole matrix of a dense or tensor basis. The derivative's fields follow those of the values.
    pub(crate) fn entry(&self, field: usize, point: usize, node: usize) -> f64 {
        let (BasisShape { dim, p, q, .. }, derivative) = (self.shape, field.checked_sub(self.fields(Modes::INTERP)));
        if self.is_dense() {
            return match derivative {
                Some(field) => self.grad.matrix[(field * q + point, node)],
                None => self.interp.matrix[(field * q + point, node)],
            };
        }
        let along = |axis: usize| {
            let factor = if derivative == Some(axis) { &self.grad } else { &self.interp };
            factor.matrix[(point / q.pow(axis as u32) % q, node / p.pow(axis as u32) % p)]
        };
        (0..dim).map(along).product()
    }

    /// The fields that the modes stack, as [`BasisSpec::entry`] numbers them.
    pub(crate) fn stacked(&self, modes: Modes) -> std::ops::Range<usize> {
        let first = if modes.contains(Modes::INTERP) { 0 } else { self.fields(Modes::INTERP) };
        first..first + self.fields(modes)
    }

    /// The dense basis whose values stack the entrywise product of each pair of our fields.
    pub(crate) fn field_products(&self, pairs: &[[usize; 2]]) -> Self {
        let BasisShape { p, q, .. } = self.shape;
        let product = |row: usize, node: usize| {
            self.scalar.round(pairs[row / q].iter().map(|&field| self.entry(field, row % q, node)).product())
        };
        let [interp, grad] = [pairs.len() * q, 0].map(|rows| Factor::unstructured(Matrix::from_fn(rows, p, product)));
        Self { interp, grad, points: self.points.clone(), weights: self.weights.clone(), ..self.without_arrays() }
    }
}
