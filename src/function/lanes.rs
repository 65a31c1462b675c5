//! Running Rust physics on the CPU, a cache line of points at a time.
//!
//! The lanes are plain arrays, which the compiler turns into SIMD. Unlike intrinsics, they stay fast enough where
//! a user's helper is not inlined.

use std::marker::PhantomData;
use std::ops::{BitAnd, BitOr, Neg, Not};
use std::sync::Arc;

use super::physics::{Number, Physics, Point, arithmetic, with_math_functions};
use crate::cpu::simd::{Isa, Real, vectorized, with_isa};
use crate::error::{Result, error};
use crate::scalar::ScalarType;
use crate::spec::{Call, Field, HostFunction, Signature};

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Lanes<T, const N: usize>([T; N]);

impl<T: Copy, const N: usize> Lanes<T, N> {
    #[inline(always)]
    fn with<U: Copy + Default>(self, other: Self, operation: impl Fn(T, T) -> U) -> Lanes<U, N> {
        let mut result = [U::default(); N];
        for (lane, result) in result.iter_mut().enumerate() {
            *result = operation(self.0[lane], other.0[lane]);
        }
        Lanes(result)
    }
}

arithmetic!([T: Real, const N: usize] Lanes<T, N>, |a, b, _symbol, apply| a.with(b, apply));

impl<T: Real, const N: usize> From<f64> for Lanes<T, N> {
    #[inline(always)]
    fn from(value: f64) -> Self {
        Self([T::narrow(value.into()); N])
    }
}

macro_rules! operators {
    ($([$($bound:tt)*] $lane:ty, $trait:ident $method:ident($($other:ident)?) = $operation:expr;)*) => {$(
        impl<$($bound)* const N: usize> $trait for Lanes<$lane, N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self $(, $other: Self)?) -> Self {
                self.with([$($other,)? self][0], $operation)
            }
        }
    )*};
}

operators! {
    [T: Real,] T, Neg neg() = |a, _| -a;
    [] bool, Not not() = |a, _| !a;
    [] bool, BitAnd bitand(other) = |a, b| a & b;
    [] bool, BitOr bitor(other) = |a, b| a | b;
}

macro_rules! define {
    (unary: $($unary:ident $_u:ident),*; binary: $($binary:ident $_b:ident),*;) => {
        $(
            #[inline(always)]
            fn $unary(self) -> Self {
                self.with(self, |a, _| a.$unary())
            }
        )*
        $(
            #[inline(always)]
            fn $binary(self, other: Self) -> Self {
                self.with(other, |a, b| a.$binary(b))
            }
        )*
    };
}

impl<T: Real, const N: usize> Number for Lanes<T, N> {
    type Condition = Lanes<bool, N>;

    #[inline(always)]
    fn less_than(self, other: Self) -> Self::Condition {
        self.with(other, |a, b| a < b)
    }

    #[inline(always)]
    fn at_most(self, other: Self) -> Self::Condition {
        self.with(other, |a, b| a <= b)
    }

    #[inline(always)]
    fn select(condition: Self::Condition, mut a: Self, b: Self) -> Self {
        for lane in 0..N {
            a.0[lane] = if condition.0[lane] { a.0[lane] } else { b.0[lane] };
        }
        a
    }

    #[inline(always)]
    fn recip(self) -> Self {
        Self::from(1.0) / self
    }

    with_math_functions!(define);
}

/// `N` points of a call, from `first`. The sizes are checked again, since the physics may not do as it did when traced.
struct Points<'a, T> {
    inputs: &'a [*const u8],
    outputs: &'a [*mut u8],
    input_sizes: &'a [usize],
    output_sizes: &'a [usize],
    parameters: &'a [T],
    points: usize,
    first: usize,
}

impl<T: Real, const N: usize> Point<Lanes<T, N>> for Points<'_, T> {
    #[inline(always)]
    fn input(&self, field: usize, index: usize) -> Lanes<T, N> {
        assert!(index < self.input_sizes[field]);
        // SAFETY: the field has this value, for a multiple of `N` points.
        unsafe { self.inputs[field].cast::<T>().add(index * self.points + self.first).cast::<Lanes<T, N>>().read() }
    }

    #[inline(always)]
    fn parameter(&self, index: usize) -> Lanes<T, N> {
        Lanes([self.parameters[index]; N])
    }

    #[inline(always)]
    fn set_output(&mut self, field: usize, index: usize, value: Lanes<T, N>) {
        assert!(index < self.output_sizes[field]);
        // SAFETY: as for an input.
        unsafe {
            self.outputs[field].cast::<T>().add(index * self.points + self.first).cast::<Lanes<T, N>>().write(value)
        }
    }
}

struct Vectorised<P, T, const N: usize> {
    physics: P,
    sizes: [Vec<usize>; 2],
    parameters: usize,
    scalar: PhantomData<T>,
}

impl<P: Physics, T: Real, const N: usize> HostFunction for Vectorised<P, T, N> {
    unsafe fn call(&self, call: &Call) -> Result<()> {
        let context = call.context.cast::<T>();
        let parameters = match self.parameters {
            0 => &[],
            _ if !context.is_aligned() => {
                return Err(error!(
                    InvalidArgument,
                    "the context is {context:p}; expected {}-byte alignment",
                    align_of::<T>()
                ));
            }
            // SAFETY: the context was checked to hold this many, and no one writes it during the call.
            count => unsafe { std::slice::from_raw_parts(context, count) },
        };
        // Arguments that are references tell the compiler that the outputs do not alias these tables.
        #[inline(always)]
        fn run<T: Real, const N: usize>(
            physics: &impl Physics,
            points: usize,
            inputs: &[*const u8],
            outputs: &[*mut u8],
            input_sizes: &[usize],
            output_sizes: &[usize],
            parameters: &[T],
        ) {
            for block in 0..points / N {
                let first = block * N;
                physics.evaluate::<Lanes<T, N>>(&mut Points {
                    inputs,
                    outputs,
                    input_sizes,
                    output_sizes,
                    parameters,
                    points,
                    first,
                });
            }
        }
        let (&Call { points, inputs, outputs, .. }, [input_sizes, output_sizes]) = (call, &self.sizes);
        with_isa!(call.simd, S => vectorized(
            S::detect().expect("the backend detected it"),
            #[inline(always)]
            || run::<T, N>(&self.physics, points, inputs, outputs, input_sizes, output_sizes, parameters),
        ));
        Ok(())
    }
}

/// The physics as the CPU calls it, and its vector length.
pub(super) fn host_function<P: Physics>(
    physics: P,
    scalar: ScalarType,
    signature: &Signature,
    parameters: usize,
) -> (Arc<dyn HostFunction>, usize) {
    let sizes =
        [&signature.inputs, &signature.outputs].map(|fields| fields.iter().map(|field: &Field| field.size).collect());
    match scalar {
        ScalarType::F32 => (Arc::new(Vectorised::<P, f32, 16> { physics, sizes, parameters, scalar: PhantomData }), 16),
        _ => (Arc::new(Vectorised::<P, f64, 8> { physics, sizes, parameters, scalar: PhantomData }), 8),
    }
}
