//! 1D matrices, and the shortcuts that their entries prove.

use std::ops::Index;

/// A small dense matrix, row-major.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Matrix {
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(crate) values: Vec<f64>,
}

/// What is known of a matrix, to rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Structure {
    Dense,
    Identity,
    /// Unchanged by reversing both rows and columns.
    Even,
    /// Negated by reversing both rows and columns.
    Odd,
}

impl Index<(usize, usize)> for Matrix {
    type Output = f64;

    fn index(&self, (row, col): (usize, usize)) -> &f64 {
        &self.values[row * self.cols + col]
    }
}

impl Matrix {
    pub(crate) fn from_fn(rows: usize, cols: usize, entry: impl Fn(usize, usize) -> f64) -> Self {
        Self { rows, cols, values: (0..rows * cols).map(|i| entry(i / cols, i % cols)).collect() }
    }

    pub(crate) fn transposed(&self) -> Self {
        Self::from_fn(self.cols, self.rows, |row, col| self[(col, row)])
    }

    pub(crate) fn times(&self, other: &Self) -> Self {
        let columns = other.transposed();
        Self::from_fn(self.rows, other.cols, |i, j| self.row(i).iter().zip(columns.row(j)).map(|(a, b)| a * b).sum())
    }

    fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.cols..][..self.cols]
    }

    fn absolute(&self) -> Self {
        Self::from_fn(self.rows, self.cols, |row, col| self[(row, col)].abs())
    }

    /// Whether every entry is within rounding of `expected`, judged by the scale of its own row.
    fn matches(&self, epsilon: f64, expected: impl Fn(usize, usize) -> f64) -> bool {
        (0..self.rows).all(|row| {
            let largest = self.row(row).iter().fold(0.0, |largest, value| value.abs().max(largest));
            let tolerance = 4.0 * self.cols as f64 * epsilon * largest;
            (0..self.cols).all(|col| (self[(row, col)] - expected(row, col)).abs() <= tolerance)
        })
    }

    fn mirrored(&self, row: usize, col: usize) -> f64 {
        self[(self.rows - 1 - row, self.cols - 1 - col)]
    }

    pub(crate) fn structure(&self, epsilon: f64) -> Structure {
        if self.rows == self.cols && self.matches(epsilon, |row, col| f64::from(row == col)) {
            Structure::Identity
        } else if self.matches(epsilon, |row, col| self.mirrored(row, col)) {
            Structure::Even
        } else if self.matches(epsilon, |row, col| -self.mirrored(row, col)) {
            Structure::Odd
        } else {
            Structure::Dense
        }
    }

    /// The Q x Q matrix D with `D self = grad`, which differentiates interpolated values.
    ///
    /// `None` if there is no such matrix, or if going through it would cost accuracy.
    pub(crate) fn collocated_derivative(&self, grad: &Self, epsilon: f64) -> Option<Self> {
        let derivative = grad.times(&self.left_inverse()?);
        let (product, bound) = (derivative.times(self), derivative.absolute().times(&self.absolute()));
        let sum = |row: &[f64]| row.iter().map(|value| value.abs()).sum::<f64>();
        let stable = (0..grad.rows).all(|row| sum(bound.row(row)) <= 16.0 * sum(grad.row(row)));
        (stable && grad.matches(epsilon, |row, col| product[(row, col)])).then_some(derivative)
    }

    /// The pseudo-inverse, from the normal equations: only well-conditioned matrices are of use here.
    fn left_inverse(&self) -> Option<Self> {
        let mut inverse = self.transposed();
        let mut gram = inverse.times(self);
        for pivot in 0..gram.rows {
            let diagonal = gram[(pivot, pivot)];
            if !diagonal.is_normal() {
                return None;
            }
            let eliminate = |matrix: &Self| {
                Self::from_fn(matrix.rows, matrix.cols, |row, col| match matrix[(pivot, col)] / diagonal {
                    scaled if row == pivot => scaled,
                    scaled => matrix[(row, col)] - gram[(row, pivot)] * scaled,
                })
            };
            (inverse, gram) = (eliminate(&inverse), eliminate(&gram));
        }
        Some(inverse)
    }
}

/// A matrix with its proved structure.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Factor {
    pub(crate) matrix: Matrix,
    pub(crate) structure: Structure,
}

impl Factor {
    pub(crate) fn new(matrix: Matrix, epsilon: f64) -> Self {
        Self { structure: matrix.structure(epsilon), matrix }
    }

    /// For a matrix that no contraction takes, so whose structure is of no use.
    pub(crate) fn unstructured(matrix: Matrix) -> Self {
        Self { matrix, structure: Structure::Dense }
    }

    pub(crate) fn transposed(&self) -> Self {
        Self { matrix: self.matrix.transposed(), structure: self.structure }
    }

    pub(crate) fn is_mirrored(&self) -> bool {
        matches!(self.structure, Structure::Even | Structure::Odd)
    }

    /// The table that the kernels read, row-major.
    ///
    /// A mirrored matrix keeps the upper half of its rows, to be applied to a folded line. Folding replaces
    /// `x[i]` by `x[i] + x[n-1-i]` in the lower half and by `x[n-1-i] - x[i]` in the upper half, and leaves a
    /// middle entry alone. With `s` the sum over the first `ceil(n/2)` columns and `d` the sum over the rest, row
    /// `j` is `s + d`, and its mirror image is `s - d` if the matrix is even and `d - s` if it is odd.
    pub(crate) fn coefficients(&self) -> Vec<f64> {
        let Matrix { rows, cols, .. } = self.matrix;
        if !self.is_mirrored() {
            return self.matrix.values.clone();
        }
        let sign = if self.structure == Structure::Even { 1.0 } else { -1.0 };
        let entry = |row, col| 0.5 * self.matrix[(row, col)] + 0.5 * sign * self.matrix.mirrored(row, col);
        let folded = Matrix::from_fn(rows.div_ceil(2), cols, |row, col| {
            let (here, opposite) = (0.5 * entry(row, col), 0.5 * entry(row, cols - 1 - col));
            if col < cols.div_ceil(2) { here + opposite } else { opposite - here }
        });
        folded.values
    }
}
