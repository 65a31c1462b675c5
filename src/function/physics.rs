//! Physics written once, for every backend.

use std::ops::{Add, AddAssign, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

/// Hands a macro each function of one and of two numbers, by its names in Rust and in C.
macro_rules! with_math_functions {
    ($callback:ident) => {
        $callback! {
            unary: abs fabs, sqrt sqrt, cbrt cbrt, exp exp, exp_m1 expm1, ln log, ln_1p log1p, sin sin, cos cos, tan tan,
                asin asin, acos acos, atan atan, sinh sinh, cosh cosh, tanh tanh;
            binary: powf pow, atan2 atan2, min fmin, max fmax;
        }
    };
}

pub(super) use with_math_functions;

macro_rules! declare {
    (unary: $($unary:ident $_u:ident),*; binary: $($binary:ident $_b:ident),*;) => {
        $(
            #[doc = concat!("As [`f64::", stringify!($unary), "`].")]
            fn $unary(self) -> Self;
        )*
        $(
            #[doc = concat!("As [`f64::", stringify!($binary), "`].")]
            fn $binary(self, other: Self) -> Self;
        )*
    };
}

/// A real number at a point: SIMD lanes on the CPU, and an expression of a kernel on a GPU.
///
/// It has no value to branch on; use [`Number::select`]. An `f64` may stand on the right of an operator.
pub trait Number:
    Copy
    + From<f64>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + Add<f64, Output = Self>
    + Sub<f64, Output = Self>
    + Mul<f64, Output = Self>
    + Div<f64, Output = Self>
    + AddAssign
{
    /// The result of a comparison.
    type Condition: Copy
        + BitAnd<Output = Self::Condition>
        + BitOr<Output = Self::Condition>
        + Not<Output = Self::Condition>;

    /// `self < other`
    fn less_than(self, other: Self) -> Self::Condition;

    /// `self <= other`
    fn at_most(self, other: Self) -> Self::Condition;

    /// `if condition { a } else { b }`
    fn select(condition: Self::Condition, a: Self, b: Self) -> Self;

    /// `1 / self`, which a GPU finds faster than a quotient: to about a unit in the last place, with subnormal numbers
    /// taken for zero.
    fn recip(self) -> Self;

    with_math_functions!(declare);
}

/// The fields at one point, numbered as in the function's [`Signature`](crate::Signature).
pub trait Point<R: Number> {
    /// One value of an input.
    fn input(&self, field: usize, index: usize) -> R;

    /// One of the values from [`Function::set_parameters`](crate::Function::set_parameters).
    fn parameter(&self, index: usize) -> R;

    /// Sets one value of an output. Every one must be set.
    fn set_output(&mut self, field: usize, index: usize, value: R);

    /// The first `N` values of an input.
    #[inline(always)]
    fn inputs<const N: usize>(&self, field: usize) -> [R; N] {
        let mut values = [R::from(0.0); N];
        for (index, value) in values.iter_mut().enumerate() {
            *value = self.input(field, index);
        }
        values
    }

    /// Sets the first `N` values of an output.
    #[inline(always)]
    fn set_outputs<const N: usize>(&mut self, field: usize, values: [R; N]) {
        for (index, value) in values.into_iter().enumerate() {
            self.set_output(field, index, value);
        }
    }
}

/// A pointwise function, generic over the kind of number.
///
/// The examples of [`Function`](crate::Function) and [`Operator::builder`](crate::Operator::builder) run one.
///
/// ```
/// use sumfact::{Number, Physics, Point};
///
/// /// v = w (u + k u³)
/// struct Reaction;
///
/// impl Physics for Reaction {
///     #[inline(always)]
///     fn evaluate<R: Number>(&self, point: &mut impl Point<R>) {
///         let ([u], [w]) = (point.inputs(0), point.inputs(1));
///         point.set_outputs(0, [w * (u + point.parameter(0) * u * u * u)]);
///     }
/// }
/// ```
pub trait Physics: Send + Sync + 'static {
    /// Computes the outputs from the inputs, in the same way on every call.
    ///
    /// Mark it and its helpers `#[inline(always)]`, or they will not use the CPU's widest instructions.
    fn evaluate<R: Number>(&self, point: &mut impl Point<R>);
}

/// Implements the arithmetic operators of a [`Number`], from an expression for each in terms of its operands.
macro_rules! arithmetic {
    ([$($generics:tt)*] $type:ty, |$a:ident, $b:ident, $symbol:ident, $apply:ident| $body:expr) => {
        arithmetic!(@one [$($generics)*] $type, Add add +, |$a, $b, $symbol, $apply| $body);
        arithmetic!(@one [$($generics)*] $type, Sub sub -, |$a, $b, $symbol, $apply| $body);
        arithmetic!(@one [$($generics)*] $type, Mul mul *, |$a, $b, $symbol, $apply| $body);
        arithmetic!(@one [$($generics)*] $type, Div div /, |$a, $b, $symbol, $apply| $body);

        impl<$($generics)*> std::ops::AddAssign for $type {
            #[inline(always)]
            fn add_assign(&mut self, other: Self) {
                *self = *self + other;
            }
        }
    };
    (@one [$($generics:tt)*] $type:ty, $trait:ident $method:ident $operator:tt, |$a:ident, $b:ident, $symbol:ident, $apply:ident| $body:expr) => {
        impl<$($generics)*> std::ops::$trait for $type {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                #[inline(always)]
                fn $apply<V: std::ops::$trait<Output = V>>(a: V, b: V) -> V {
                    a $operator b
                }
                let ($a, $b, $symbol) = (self, other, stringify!($operator));
                $body
            }
        }

        impl<$($generics)*> std::ops::$trait<f64> for $type {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f64) -> Self {
                self $operator Self::from(other)
            }
        }
    };
}

pub(super) use arithmetic;
