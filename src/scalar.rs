//! The four scalar types, as run-time values and as Rust types.

use num_complex::{Complex, Complex32, Complex64};

use crate::error::{Result, ensure};

/// The type of a vector's entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString, strum::FromRepr)]
#[strum(serialize_all = "lowercase")]
#[repr(i32)]
pub enum ScalarType {
    /// Single precision.
    F32 = 0,
    /// Double precision.
    F64 = 1,
    /// A pair of single-precision numbers, the real part first.
    C32 = 2,
    /// A pair of double-precision numbers, the real part first.
    C64 = 3,
}

impl ScalarType {
    /// The bytes in one entry.
    pub const fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F64 | Self::C32 => 8,
            Self::C64 => 16,
        }
    }

    /// The type of an entry's real part.
    pub const fn real(self) -> Self {
        match self {
            Self::F32 | Self::C32 => Self::F32,
            Self::F64 | Self::C64 => Self::F64,
        }
    }

    /// Whether entries have an imaginary part.
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C32 | Self::C64)
    }

    /// The gap between 1 and the next number.
    pub const fn epsilon(self) -> f64 {
        match self.real() {
            Self::F32 => f32::EPSILON as f64,
            _ => f64::EPSILON,
        }
    }

    /// The bytes of an array of real numbers in this precision.
    pub(crate) fn encode(self, values: impl IntoIterator<Item = f64>) -> Vec<u8> {
        match self.real() {
            Self::F32 => values.into_iter().flat_map(|value| (value as f32).to_ne_bytes()).collect(),
            _ => values.into_iter().flat_map(f64::to_ne_bytes).collect(),
        }
    }

    /// The nearest number of this precision.
    pub(crate) const fn round(self, value: f64) -> f64 {
        match self.real() {
            Self::F32 => value as f32 as f64,
            _ => value,
        }
    }

    pub(crate) const fn round_complex(self, value: Complex64) -> Complex64 {
        Complex64::new(self.round(value.re), self.round(value.im))
    }

    /// Refuses a complex coefficient for real entries.
    pub(crate) fn check_coefficients(self, coefficients: impl IntoIterator<Item = Complex64>) -> Result<()> {
        for coefficient in coefficients {
            let fits = self.is_complex() || coefficient.im == 0.0;
            ensure!(fits, ScalarType, "the coefficient {coefficient} is complex, but the vector holds {self}");
        }
        Ok(())
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that vectors hold: `f32`, `f64`, [`Complex32`] or [`Complex64`].
pub trait Scalar: sealed::Sealed + bytemuck::Pod + num_traits::Num + Send + Sync + std::fmt::Debug {
    /// This type as a run-time value.
    const TYPE: ScalarType;

    /// Converts without loss.
    fn widen(self) -> Complex64;

    /// Rounds to this precision. A real type drops the imaginary part.
    fn narrow(value: Complex64) -> Self;
}

macro_rules! scalar {
    ($type:ty, $name:ident, $widen:expr, $narrow:expr) => {
        impl sealed::Sealed for $type {}
        impl Scalar for $type {
            const TYPE: ScalarType = ScalarType::$name;

            #[inline(always)]
            fn widen(self) -> Complex64 {
                $widen(self)
            }

            #[inline(always)]
            fn narrow(value: Complex64) -> Self {
                $narrow(value)
            }
        }
    };
}

scalar!(f32, F32, |x: f32| Complex64::from(f64::from(x)), |z: Complex64| z.re as f32);
scalar!(f64, F64, Complex64::from, |z: Complex64| z.re);
scalar!(Complex32, C32, |z: Complex32| Complex::new(z.re.into(), z.im.into()), |z: Complex64| Complex::new(
    z.re as f32,
    z.im as f32
));
scalar!(Complex64, C64, |z| z, |z| z);

#[inline(always)]
pub(crate) fn conjugate<T: Scalar>(value: T) -> T {
    if T::TYPE.is_complex() { T::narrow(value.widen().conj()) } else { value }
}

/// `sum + beta old`, where a zero beta does not ask for the old value, and a real one keeps its two parts apart.
#[inline(always)]
pub(crate) fn plus_scaled<T: Scalar>(sum: T, beta: T, old: impl FnOnce() -> T) -> T {
    match beta.widen() {
        Complex64::ZERO => sum,
        Complex64 { re, im: 0.0 } if T::TYPE.is_complex() => sum + T::narrow(old().widen() * re),
        _ => sum + beta * old(),
    }
}

/// Evaluates the expression with `$T` standing for the Rust type of a [`ScalarType`].
macro_rules! with_scalar {
    ($scalar:expr, $T:ident => $body:expr) => {
        match $scalar {
            $crate::ScalarType::F32 => {
                type $T = f32;
                $body
            }
            $crate::ScalarType::F64 => {
                type $T = f64;
                $body
            }
            $crate::ScalarType::C32 => {
                type $T = num_complex::Complex32;
                $body
            }
            $crate::ScalarType::C64 => {
                type $T = num_complex::Complex64;
                $body
            }
        }
    };
}

pub(crate) use with_scalar;
