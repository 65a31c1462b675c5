//! Entrywise operations and reductions, where the backend computes.

use num_complex::Complex64;

use super::{Access, Vector};
use crate::error::{Result, ensure};
use crate::log::log;
use crate::scalar::Scalar;
use crate::spec::{MapOp, ReduceOp};

/// A vector norm. Complex entries count by their modulus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(i32)]
pub enum Norm {
    /// The sum of absolute values.
    One = 0,
    /// The Euclidean norm, free of overflow and underflow.
    Two = 1,
    /// The largest absolute value.
    Max = 2,
}

/// Coefficients may be of any scalar type, but real for a real vector. An input may be the output itself.
///
/// ```
/// use sumfact::{Context, Norm};
///
/// let context = Context::new("auto")?;
/// let (x, y) = (context.vector_from(&[1.0, 2.0])?, context.vector_from(&[1.0, 0.0])?);
/// y.axpy(2.0, &x)?;
/// assert_eq!(y.to_vec::<f64>()?, [3.0, 4.0]);
/// assert_eq!(y.norm(Norm::Two)?, 5.0);
/// assert_eq!(x.dot(&y)?.re, 11.0);
/// # Ok::<(), sumfact::Error>(())
/// ```
impl Vector {
    /// Sets every entry.
    pub fn fill(&self, value: impl Scalar) -> Result<()> {
        self.map(MapOp::Fill(value.widen()), &[])
    }

    /// `self = x`
    pub fn copy_from(&self, x: &Self) -> Result<()> {
        self.map_alike(MapOp::Copy, &[x])
    }

    /// `self = alpha self`
    pub fn scale(&self, alpha: impl Scalar) -> Result<()> {
        self.map(MapOp::Scale(alpha.widen()), &[])
    }

    /// `self = alpha x + self`
    pub fn axpy(&self, alpha: impl Scalar, x: &Self) -> Result<()> {
        let _claim = self.claim();
        self.map_alike(MapOp::Axpy(alpha.widen()), &[x])
    }

    /// `self = alpha x + beta self`
    pub fn axpby(&self, alpha: impl Scalar, x: &Self, beta: impl Scalar) -> Result<()> {
        self.map_alike(MapOp::Axpby(alpha.widen(), beta.widen()), &[x])
    }

    /// `self = x y`, entry by entry.
    pub fn pointwise_product(&self, x: &Self, y: &Self) -> Result<()> {
        self.map_alike(MapOp::Product, &[x, y])
    }

    /// Inverts every entry. Zeros stay zero, as a Jacobi preconditioner needs at unused nodes.
    pub fn reciprocal(&self) -> Result<()> {
        self.map(MapOp::Reciprocal(0.0), &[])
    }

    /// The sum of `conj(self) y`, accumulated in double precision. It waits for the device.
    pub fn dot(&self, y: &Self) -> Result<Complex64> {
        self.check_alike(y, "y")?;
        self.check_same_length(y, "y")?;
        self.reduce(ReduceOp::Dot, y)
    }

    /// A norm, accumulated in double precision; NaN if an entry is. It waits for the device.
    pub fn norm(&self, norm: Norm) -> Result<f64> {
        let reduce = |op| self.reduce(op, self).map(|result| result.re);
        match norm {
            Norm::One => reduce(ReduceOp::SumAbs),
            Norm::Max => reduce(ReduceOp::MaxAbs),
            Norm::Two => {
                // If the squares left the normal range, a power of two brings them back with no rounding.
                let scale = match reduce(ReduceOp::SumSquares(1.0))? {
                    f64::INFINITY => 2f64.powi(-600),
                    sum if sum < f64::MIN_POSITIVE / f64::EPSILON.powi(2) => 2f64.powi(600),
                    sum => return Ok(sum.sqrt()),
                };
                Ok(reduce(ReduceOp::SumSquares(scale))?.sqrt() / scale)
            }
        }
    }

    fn check_alike(&self, other: &Self, name: &str) -> Result<()> {
        self.context.check_same(&other.context, name)?;
        other.check_scalar(self.scalar, name)
    }

    fn check_same_length(&self, other: &Self, name: &str) -> Result<()> {
        ensure!(other.len == self.len, Length, "{name} has {} entries; expected {}", other.len, self.len);
        Ok(())
    }

    fn map_alike(&self, op: MapOp, inputs: &[&Self]) -> Result<()> {
        inputs.iter().zip(["x", "y"]).try_for_each(|(input, name)| self.check_same_length(input, name))?;
        self.map(op, inputs)
    }

    /// Runs an entrywise operation on inputs that are at least as long as this vector.
    pub(crate) fn map(&self, op: MapOp, inputs: &[&Self]) -> Result<()> {
        self.scalar.check_coefficients(op.coefficients())?;
        let mut sources = [None, None];
        let mut reads_output = op.reads_output();
        for ((&input, name), source) in inputs.iter().zip(["x", "y"]).zip(&mut sources) {
            input.check_operand(&self.context, self.scalar, self.len, name)?;
            let is_shifted = self.overlaps(self.len, input, self.len).any(|(ours, theirs)| ours != theirs);
            ensure!(!is_shifted, Overlap, "{name} overlaps the output without coinciding with it");
            if std::ptr::eq(input, self) {
                reads_output = true;
            } else {
                *source = Some(input.operand(Access::Read, name)?);
            }
        }
        let target = self.operand(Access::of_output(reads_output), "the output")?;
        if self.len > 0 {
            log!(Debug, "{self:?}: {}", <&str>::from(op));
            let inputs = sources.each_ref().map(|source| source.as_ref().unwrap_or(&target).pointer().cast_const());
            // SAFETY: all are leased in the backend's memory, long enough, and the output or disjoint from it.
            unsafe { self.context.backend().map(op, self.scalar, self.len, target.pointer(), inputs)? };
        }
        target.finish()
    }

    /// Zeroes the first entries, and keeps the rest.
    pub(crate) fn zero_head(&self, len: usize) -> Result<()> {
        let target = self.operand(Access::ReadWrite, "the output")?;
        // SAFETY: the vector is leased in the backend's memory, and has that many entries.
        unsafe { self.context.zero(self.scalar, len.min(self.len), target.pointer())? };
        target.finish()
    }

    fn reduce(&self, op: ReduceOp, y: &Self) -> Result<Complex64> {
        let leases = [self.operand(Access::Read, "x")?, y.operand(Access::Read, "y")?];
        if self.len == 0 {
            return Ok(Complex64::ZERO);
        }
        log!(Debug, "{self:?}: {}", <&str>::from(op));
        let inputs = leases.each_ref().map(|lease| lease.pointer().cast_const());
        // SAFETY: both are leased in the backend's memory, and have this length and type.
        unsafe { self.context.backend().reduce(op, self.scalar, self.len, inputs) }
    }
}
