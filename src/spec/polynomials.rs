//! A tensor basis as Chebyshev series, which can be evaluated anywhere.

use std::f64::consts::PI;

use super::basis::BasisKind;
use super::matrix::{Factor, Matrix};
use super::quadrature::lagrange;
use super::{BasisShape, BasisSpec, Quadrature};
use crate::error::{Result, ensure};

/// The most nodes or quadrature points along one axis of a basis that is evaluated at arbitrary points.
const MAX_SIZE_AT_POINTS: usize = 64;

/// The angle whose cosine is one of that many Chebyshev nodes.
fn angle(node: usize, count: usize) -> f64 {
    PI * (node as f64 + 0.5) / count as f64
}

/// The series of each column, given its values at the Chebyshev nodes.
fn fit(samples: &Matrix) -> Matrix {
    let count = samples.rows;
    let weight = |term: usize| if term == 0 { 1.0 } else { 2.0 } / count as f64;
    Matrix::from_fn(count, count, |term, node| weight(term) * (term as f64 * angle(node, count)).cos()).times(samples)
}

/// The values of each column's series at that many Chebyshev nodes.
fn sample(series: &Matrix, count: usize) -> Matrix {
    Matrix::from_fn(count, series.rows, |node, term| (term as f64 * angle(node, count)).cos()).times(series)
}

impl BasisSpec {
    /// The polynomials through the 1D functions' values at the quadrature points.
    pub(crate) fn polynomials(&self) -> Result<Self> {
        let BasisShape { p, q, .. } = self.shape;
        ensure!(!self.is_dense(), Unsupported, "only a tensor-product basis can be evaluated at arbitrary points");
        ensure!(
            p.max(q) <= MAX_SIZE_AT_POINTS,
            SizeOverflow,
            "the basis has p = {p} and q = {q}; at arbitrary points the limit is {MAX_SIZE_AT_POINTS}"
        );
        let (places, values) = match self.is_underintegrated_lagrange {
            true => (Quadrature::GaussLobatto.rule(p).0, Matrix::from_fn(p, p, |row, col| f64::from(row == col))),
            false => (self.points.clone(), self.interp.matrix.clone()),
        };
        let is_distinct = |index: usize| !places[..index].contains(&places[index]);
        ensure!(
            (0..places.len()).all(is_distinct),
            InvalidArgument,
            "the basis has a quadrature point twice, so its functions cannot be told at other points"
        );
        let nodes: Vec<f64> = (0..places.len()).map(|node| angle(node, places.len()).cos()).collect();
        let series = <[Matrix; 2]>::from(lagrange(&places, &nodes)).map(|matrix| fit(&matrix.times(&values)));

        let largest = |values: &[f64]| values.iter().fold(0.0, |largest, value| value.abs().max(largest));
        let (head, tail) = series[0].values.split_at(p.min(places.len()) * p);
        let has_degree_of_nodes = largest(tail) <= 4.0 * q as f64 * self.scalar.epsilon() * largest(head);
        Ok(self.with_series(&series, if has_degree_of_nodes { head.len() / p } else { places.len() }))
    }

    /// As [`BasisSpec::entrywise_products`].
    pub(super) fn polynomial_products(&self, derivatives: [usize; 2]) -> Self {
        let terms = 2 * self.shape.q - 1;
        let samples = [&self.interp, &self.grad].map(|factor| sample(&factor.matrix, terms));
        let series = derivatives.map(|count| {
            let [a, b] = [count > 0, count > 1].map(|is_derivative| &samples[usize::from(is_derivative)]);
            fit(&Matrix::from_fn(terms, self.shape.p, |row, col| a[(row, col)] * b[(row, col)]))
        });
        self.with_series(&series, terms)
    }

    fn with_series(&self, series: &[Matrix; 2], terms: usize) -> Self {
        let [interp, grad] = series.each_ref().map(|series| {
            Factor::unstructured(Matrix::from_fn(terms, series.cols, |row, col| self.scalar.round(series[(row, col)])))
        });
        let shape = BasisShape { q: terms, ..self.shape };
        Self { kind: BasisKind::Polynomials, shape, interp, grad, ..self.without_arrays() }
    }
}
