//! Tracing Rust physics into the source of a GPU function.

use std::cell::RefCell;
use std::fmt::{self, Write};
use std::ops::{BitAnd, BitOr, Neg, Not};

use super::physics::{Number, Physics, Point, arithmetic, with_math_functions};
use crate::error::{Error, Result, error};
use crate::spec::{DeviceFunction, Field, MAX_POINT_VALUES, Signature};

thread_local! {
    /// The expression of each value so far. A number must be `Copy` and `From<f64>`, so it cannot point here.
    static TAPE: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// The index of an expression on the tape.
#[derive(Clone, Copy)]
struct Traced(usize);

fn record(expression: String) -> Traced {
    TAPE.with_borrow_mut(|tape| {
        tape.push(expression);
        Traced(tape.len() - 1)
    })
}

impl fmt::Display for Traced {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

impl From<f64> for Traced {
    fn from(value: f64) -> Self {
        record(match value {
            _ if value.is_nan() => "CeedScalar(NAN)".to_owned(),
            _ if value.is_infinite() => format!("CeedScalar({} * INFINITY)", value.signum()),
            _ => format!("CeedScalar({value:e})"),
        })
    }
}

arithmetic!([] Traced, |a, b, symbol, _apply| record(format!("{a} {symbol} {b}")));

macro_rules! operators {
    ($($trait:ident $method:ident($($other:ident)?) = $format:literal;)*) => {$(
        impl $trait for Traced {
            type Output = Self;

            fn $method(self $(, $other: Self)?) -> Self {
                record(format!($format, self $(, $other)?))
            }
        }
    )*};
}

operators! {
    Neg neg() = "-{}";
    Not not() = "!{}";
    BitAnd bitand(other) = "{} && {}";
    BitOr bitor(other) = "{} || {}";
}

macro_rules! define {
    (unary: $($unary:ident $unary_in_c:ident),*; binary: $($binary:ident $binary_in_c:ident),*;) => {
        $(
            fn $unary(self) -> Self {
                record(format!("CeedScalar({}({self}))", stringify!($unary_in_c)))
            }
        )*
        $(
            fn $binary(self, other: Self) -> Self {
                record(format!("CeedScalar({}({self}, {other}))", stringify!($binary_in_c)))
            }
        )*
    };
}

impl Number for Traced {
    type Condition = Self;

    fn less_than(self, other: Self) -> Self {
        record(format!("{self} < {other}"))
    }

    fn at_most(self, other: Self) -> Self {
        record(format!("{self} <= {other}"))
    }

    fn select(condition: Self, a: Self, b: Self) -> Self {
        record(format!("{condition} ? {a} : {b}"))
    }

    fn recip(self) -> Self {
        record(format!("sumfact::reciprocal_of({self})"))
    }

    with_math_functions!(define);
}

struct Tracer<'a> {
    signature: &'a Signature,
    outputs: Vec<Vec<Option<Traced>>>,
    /// How many parameters were read, and the first mistake.
    seen: RefCell<(usize, Option<Error>)>,
}

impl Tracer<'_> {
    fn exists(&self, kind: &str, fields: &[Field], field: usize, index: usize) -> bool {
        let mistake = match fields.get(field) {
            None => error!(InvalidArgument, "the physics uses {kind} {field}, but the signature has {}", fields.len()),
            Some(Field { name, size, .. }) if index >= *size => {
                error!(Length, "the physics uses value {index} of field {name:?}, whose size is {size}")
            }
            Some(_) => return true,
        };
        self.seen.borrow_mut().1.get_or_insert(mistake);
        false
    }
}

impl Point<Traced> for Tracer<'_> {
    fn input(&self, field: usize, index: usize) -> Traced {
        self.exists("input", &self.signature.inputs, field, index);
        record(format!("in[{field}][{index}]"))
    }

    fn parameter(&self, index: usize) -> Traced {
        let (count, mistake) = &mut *self.seen.borrow_mut();
        match index < MAX_POINT_VALUES {
            true => *count = (*count).max(index + 1),
            false => {
                _ = mistake.get_or_insert(error!(
                    SizeOverflow,
                    "the physics reads parameter {index}; the limit is {MAX_POINT_VALUES}"
                ))
            }
        }
        record(format!("static_cast<const CeedScalar *>(context)[{index}]"))
    }

    fn set_output(&mut self, field: usize, index: usize, value: Traced) {
        if self.exists("output", &self.signature.outputs, field, index) {
            self.outputs[field][index] = Some(value);
        }
    }
}

/// The physics as a function of one point, and the number of its parameters.
pub(super) fn trace(physics: &impl Physics, signature: &Signature) -> Result<(DeviceFunction, usize)> {
    let outputs = signature.outputs.iter().map(|field| vec![None; field.size]).collect();
    let (mut tracer, outer_tape) = (Tracer { signature, outputs, seen: RefCell::default() }, TAPE.take());
    physics.evaluate(&mut tracer);
    let (tape, (parameters, mistake)) = (TAPE.replace(outer_tape), tracer.seen.into_inner());
    mistake.map_or(Ok(()), Err)?;

    let mut text =
        "CEED_QFUNCTION(physics)(void *context, CeedInt, const CeedScalar *const *in, CeedScalar *const *out) {\n"
            .to_owned();
    for (index, expression) in tape.iter().enumerate() {
        let _ = writeln!(text, "  const auto v{index} = {expression};");
    }
    for (field, (values, Field { name, .. })) in tracer.outputs.iter().zip(&signature.outputs).enumerate() {
        for (index, value) in values.iter().enumerate() {
            let value =
                value.ok_or_else(|| error!(Uninitialized, "the physics never sets value {index} of field {name:?}"))?;
            let _ = writeln!(text, "  out[{field}][{index}] = {value};");
        }
    }
    Ok((DeviceFunction { text: text + "  return 0;\n}\n", name: "physics".to_owned() }, parameters))
}
