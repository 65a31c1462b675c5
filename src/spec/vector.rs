//! Operations on whole vectors.

use num_complex::Complex64;

/// Where an array lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::FromRepr)]
#[strum(serialize_all = "lowercase")]
#[repr(i32)]
pub enum Memory {
    /// The CPU's memory.
    Host = 0,
    /// The GPU's memory.
    Device = 1,
}

/// An entrywise update of `out` from up to two inputs, `x` and `y`.
///
/// For real vectors, the coefficients are real.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
pub enum MapOp {
    /// `out = alpha`
    Fill(Complex64),
    /// `out = x`
    Copy,
    /// `out = alpha out`
    Scale(Complex64),
    /// `out = alpha x + out`
    Axpy(Complex64),
    /// `out = alpha x + beta out`
    Axpby(Complex64, Complex64),
    /// `out = x y`
    Product,
    /// `out = 1 / out`, except where the larger of its parts is at most the threshold in size.
    Reciprocal(f64),
}

impl MapOp {
    /// Whether the old entries of `out` are read.
    pub(crate) fn reads_output(self) -> bool {
        !matches!(self, Self::Fill(_) | Self::Copy | Self::Product)
    }

    /// `alpha` and `beta`, zero where unused. A threshold counts as `alpha`.
    pub fn coefficients(self) -> [Complex64; 2] {
        match self {
            Self::Fill(alpha) | Self::Scale(alpha) | Self::Axpy(alpha) => [alpha, Complex64::ZERO],
            Self::Axpby(alpha, beta) => [alpha, beta],
            Self::Reciprocal(threshold) => [threshold.into(), Complex64::ZERO],
            Self::Copy | Self::Product => [Complex64::ZERO; 2],
        }
    }
}

/// A reduction of `x`, or of `x` and `y`, accumulated in double precision.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
pub enum ReduceOp {
    /// The sum of `conj(x) y`.
    Dot,
    /// The sum of `|x|`.
    SumAbs,
    /// The sum of `|scale x|²`.
    SumSquares(f64),
    /// The largest `|x|`, or NaN if there is one.
    MaxAbs,
}

impl ReduceOp {
    /// Joins the results of two parts of the vectors. Zero is the result of an empty part.
    #[inline(always)]
    pub fn join(self, a: Complex64, b: Complex64) -> Complex64 {
        match self {
            Self::MaxAbs if a.re >= b.re || a.re.is_nan() => a,
            Self::MaxAbs => b,
            _ => a + b,
        }
    }
}
