//! Dense algebra on vectors, with the semantics of the reference BLAS.

mod batch;
mod call;
mod placement;

use num_complex::Complex64;

pub use self::batch::GemmBatch;
use self::call::Call;
use self::placement::Placement;
use crate::context::Context;
use crate::error::{Result, ensure};
use crate::scalar::Scalar;
use crate::spec::{RankUpdate, Triangle};
use crate::vector::Vector;

/// Which entries of a matrix are neighbours in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(i32)]
pub enum Order {
    /// Those of a column, as in Fortran.
    ColumnMajor = 0,
    /// Those of a row, as in C.
    RowMajor = 1,
}

/// What is done to a matrix as it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(i32)]
pub enum Transpose {
    /// Nothing.
    No = 0,
    /// It is transposed.
    Yes = 1,
    /// It is transposed and conjugated.
    Conjugate = 2,
}

/// The product of an m x k matrix op(A) and a k x n matrix op(B).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GemmShape {
    /// The order of all three matrices.
    pub order: Order,
    /// What makes op(A) of A.
    pub transpose_a: Transpose,
    /// What makes op(B) of B.
    pub transpose_b: Transpose,
    /// The rows of C.
    pub m: usize,
    /// The columns of C.
    pub n: usize,
    /// The terms of each sum.
    pub k: usize,
}

/// The product of op(A) and a vector, where A itself is m x n.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GemvShape {
    /// The order of A.
    pub order: Order,
    /// What makes op(A) of A.
    pub transpose: Transpose,
    /// The rows of A.
    pub m: usize,
    /// The columns of A.
    pub n: usize,
}

/// An update of one triangle of an n x n matrix by op(A) and op(B), which are n x k.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UpdateShape {
    /// The order of all three matrices.
    pub order: Order,
    /// The part of C that is read and written.
    pub triangle: Triangle,
    /// What makes op(A) of A and op(B) of B. With complex entries, only a Hermitian update conjugates, and must.
    pub transpose: Transpose,
    /// The side of C.
    pub n: usize,
    /// The terms of each sum.
    pub k: usize,
}

/// Where a matrix lies in a vector. All three numbers count entries.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a> {
    /// What holds it.
    pub vector: &'a Vector,
    /// Its first entry.
    pub offset: usize,
    /// From a column to the next, or from a row in row-major order. For x and y of GEMV, from an entry to the next.
    pub leading: usize,
    /// From a matrix of a strided batch to the next.
    pub stride: usize,
}

impl Vector {
    /// A matrix with that leading dimension, at the start of the vector.
    pub fn matrix(&self, leading: usize) -> Matrix<'_> {
        Matrix { vector: self, offset: 0, leading, stride: 0 }
    }
}

impl Matrix<'_> {
    /// Starts at that entry of the vector.
    pub fn at(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    /// Repeats at that distance, as a strided batch.
    pub fn every(self, stride: usize) -> Self {
        Self { stride, ..self }
    }
}

impl GemmShape {
    /// A plain product of column-major matrices.
    pub const fn new(m: usize, n: usize, k: usize) -> Self {
        Self { order: Order::ColumnMajor, transpose_a: Transpose::No, transpose_b: Transpose::No, m, n, k }
    }

    #[inline(always)]
    fn placements(self, leading: [usize; 3]) -> Result<[Placement; 3]> {
        let Self { order, transpose_a, transpose_b, m, n, k } = self;
        Ok([
            Placement::matrix("A", order, transpose_a, [m, k], leading[0])?,
            Placement::matrix("B", order, transpose_b, [k, n], leading[1])?,
            Placement::matrix("C", order, Transpose::No, [m, n], leading[2])?,
        ])
    }
}

/// Coefficients may be of any scalar type, but real for real matrices. The matrices may share a vector, as long as
/// no entry of the output is one of an input.
impl Context {
    /// `C = alpha op(A) op(B) + beta C`
    ///
    /// ```
    /// # use sumfact::{Context, GemmShape, ScalarType};
    /// let context = Context::new("auto")?;
    /// let (a, c) = (context.vector_from(&[1.0, 2.0, 3.0, 4.0])?, context.vector(ScalarType::F64, 4)?);
    /// context.gemm(GemmShape::new(2, 2, 2), 1.0, a.matrix(2), a.matrix(2), 0.0, c.matrix(2))?;
    /// assert_eq!(c.to_vec::<f64>()?, [7.0, 10.0, 15.0, 22.0]);
    /// # Ok::<(), sumfact::Error>(())
    /// ```
    pub fn gemm(
        &self,
        shape: GemmShape,
        alpha: impl Scalar,
        a: Matrix,
        b: Matrix,
        beta: impl Scalar,
        c: Matrix,
    ) -> Result<()> {
        self.gemm_strided(shape, 1, alpha, a, b, beta, c)
    }

    /// [`Context::gemm`] for `count` products, whose matrices are each a [stride](Matrix::every) after the last.
    #[allow(clippy::too_many_arguments, reason = "they are the BLAS's")]
    pub fn gemm_strided(
        &self,
        shape: GemmShape,
        count: usize,
        alpha: impl Scalar,
        a: Matrix,
        b: Matrix,
        beta: impl Scalar,
        c: Matrix,
    ) -> Result<()> {
        let placements = shape.placements([a.leading, b.leading, c.leading])?;
        Call::new(placements, count, [alpha.widen(), beta.widen()]).run(self, [a, b, c])
    }

    /// `y = alpha op(A) x + beta y`. As in the reference BLAS, y is left alone if A has no entries.
    pub fn gemv(
        &self,
        shape: GemvShape,
        alpha: impl Scalar,
        a: Matrix,
        x: Matrix,
        beta: impl Scalar,
        y: Matrix,
    ) -> Result<()> {
        let GemvShape { order, transpose, m, n } = shape;
        let [rows, columns] = if transpose == Transpose::No { [m, n] } else { [n, m] };
        let placements = [
            Placement::matrix("A", order, transpose, [rows, columns], a.leading)?,
            Placement::column("x", columns, x.leading)?,
            Placement::column("y", rows, y.leading)?,
        ];
        Call::new(placements, columns.min(1), [alpha.widen(), beta.widen()]).run(self, [a, x, y])
    }

    /// `C = alpha op(A) op(B)^H + conj(alpha) op(B) op(A)^H + beta C`, with a real diagonal.
    ///
    /// ```
    /// use sumfact::{Complex64, Context, Order, Transpose, Triangle, UpdateShape};
    ///
    /// let (context, z) = (Context::new("auto")?, Complex64::new);
    /// let a = context.vector_from(&[z(1.0, 0.0), z(0.0, 1.0)])?;
    /// let b = context.vector_from(&[z(1.0, 0.0), z(2.0, 0.0)])?;
    /// let c = context.vector_from(&[z(9.0, 0.0); 4])?;
    ///
    /// let (order, triangle) = (Order::ColumnMajor, Triangle::Lower);
    /// let shape = UpdateShape { order, triangle, transpose: Transpose::No, n: 2, k: 1 };
    /// context.her2k(shape, 1.0, a.matrix(2), b.matrix(2), 0.0, c.matrix(2))?;
    ///
    /// // The entry above the diagonal keeps its 9.
    /// assert_eq!(c.to_vec::<Complex64>()?, [z(2.0, 0.0), z(2.0, 1.0), z(9.0, 0.0), z(0.0, 0.0)]);
    /// # Ok::<(), sumfact::Error>(())
    /// ```
    pub fn her2k(
        &self,
        shape: UpdateShape,
        alpha: impl Scalar,
        a: Matrix,
        b: Matrix,
        beta: f64,
        c: Matrix,
    ) -> Result<()> {
        self.update(shape, true, [alpha.widen(), beta.into()], a, Some(b), c)
    }

    /// `C = alpha op(A) op(A)^H + beta C`, with a real diagonal.
    pub fn herk(&self, shape: UpdateShape, alpha: f64, a: Matrix, beta: f64, c: Matrix) -> Result<()> {
        self.update(shape, true, [alpha.into(), beta.into()], a, None, c)
    }

    /// `C = alpha op(A) op(B)^T + alpha op(B) op(A)^T + beta C`
    pub fn syr2k(
        &self,
        shape: UpdateShape,
        alpha: impl Scalar,
        a: Matrix,
        b: Matrix,
        beta: impl Scalar,
        c: Matrix,
    ) -> Result<()> {
        self.update(shape, false, [alpha.widen(), beta.widen()], a, Some(b), c)
    }

    /// `C = alpha op(A) op(A)^T + beta C`
    pub fn syrk(&self, shape: UpdateShape, alpha: impl Scalar, a: Matrix, beta: impl Scalar, c: Matrix) -> Result<()> {
        self.update(shape, false, [alpha.widen(), beta.widen()], a, None, c)
    }

    fn update(
        &self,
        shape: UpdateShape,
        is_hermitian: bool,
        coefficients: [Complex64; 2],
        a: Matrix,
        b: Option<Matrix>,
        c: Matrix,
    ) -> Result<()> {
        let (UpdateShape { order, triangle, transpose, n, k }, is_complex) = (shape, c.vector.scalar().is_complex());
        let (mirror, kind) =
            if is_hermitian { (Transpose::Conjugate, "Hermitian") } else { (Transpose::Yes, "symmetric") };
        ensure!(
            !is_complex || transpose == Transpose::No || transpose == mirror,
            InvalidArgument,
            "transpose is {transpose:?}; a complex {kind} update takes No or {mirror:?}"
        );
        let [transpose_a, transpose_b] =
            if transpose == Transpose::No { [transpose, mirror] } else { [mirror, Transpose::No] };
        let matrices = [a, b.unwrap_or(a), c];
        let placements =
            GemmShape { order, transpose_a, transpose_b, m: n, n, k }.placements(matrices.map(|own| own.leading))?;
        let update = RankUpdate { triangle, is_hermitian: is_hermitian && is_complex, adds_mirror: b.is_some() };
        Call { update: Some(update), ..Call::new(placements, 1, coefficients) }.run(self, matrices)
    }
}
