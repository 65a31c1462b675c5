//! Pointwise functions.

use std::collections::HashSet;
use std::sync::Arc;

use super::{InstructionSet, Modes};
use crate::error::{Result, ensure};
use crate::scalar::ScalarType;

/// The most inputs and outputs of a function together.
pub(crate) const MAX_FIELDS: usize = 96;
/// The most values at a point, over all inputs and outputs.
pub(crate) const MAX_POINT_VALUES: usize = 4096;
/// The largest vector length of a function.
pub(crate) const MAX_VECTOR_LENGTH: usize = 256;

/// How an operator takes a field to the points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::FromRepr)]
#[strum(serialize_all = "lowercase")]
#[repr(i32)]
pub enum FieldMode {
    /// The restriction gives the values at the points, with no basis.
    None = 0,
    /// The basis gives the values, as `[component]`, or as `[dimension][component]` if they are vectors.
    Interp = 1,
    /// The basis gives the reference derivatives, as `[dimension][component]`.
    Grad = 2,
    /// The basis gives its quadrature weights. Only an input can have this mode.
    Weight = 3,
    /// An H(div) basis gives the reference divergence, as `[component]`.
    Div = 4,
    /// An H(curl) basis gives the reference curl, as `[dimension][component]` in 3D and `[component]` below.
    Curl = 5,
}

impl FieldMode {
    /// What the basis evaluates.
    pub fn modes(self) -> Modes {
        match self {
            Self::None => Modes::empty(),
            Self::Interp => Modes::INTERP,
            Self::Grad => Modes::GRAD,
            Self::Weight => Modes::WEIGHT,
            Self::Div => Modes::DIV,
            Self::Curl => Modes::CURL,
        }
    }

    /// The mode for which a basis evaluates just that.
    pub(crate) fn of(modes: Modes) -> Option<Self> {
        (0..).map_while(Self::from_repr).find(|mode| mode.modes() == modes)
    }

    pub(crate) fn is_derivative(self) -> bool {
        matches!(self, Self::Grad | Self::Div | Self::Curl)
    }
}

/// An input or output of a function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// The name by which an operator sets it.
    pub name: String,
    /// Its values at one point.
    pub size: usize,
    /// How it gets to the points, or from them.
    pub mode: FieldMode,
}

/// The inputs and outputs of a function, in the order that it numbers them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    /// The inputs.
    pub inputs: Vec<Field>,
    /// The outputs.
    pub outputs: Vec<Field>,
}

impl Signature {
    /// Appends an input with that many values at a point.
    pub fn input(mut self, name: &str, size: usize, mode: FieldMode) -> Self {
        self.inputs.push(Field { name: name.to_owned(), size, mode });
        self
    }

    /// Appends an output with that many values at a point.
    pub fn output(mut self, name: &str, size: usize, mode: FieldMode) -> Self {
        self.outputs.push(Field { name: name.to_owned(), size, mode });
        self
    }

    /// The inputs, then the outputs.
    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.inputs.iter().chain(&self.outputs)
    }

    /// The values at one point, over all fields.
    pub fn values(&self) -> usize {
        self.fields().fold(0, |sum, field| field.size.saturating_add(sum))
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let (count, values) = (self.fields().count(), self.values());
        ensure!(count <= MAX_FIELDS, SizeOverflow, "the function has {count} fields; the limit is {MAX_FIELDS}");
        ensure!(
            values <= MAX_POINT_VALUES,
            SizeOverflow,
            "the fields have {values} values a point; the limit is {MAX_POINT_VALUES}"
        );
        let mut names = HashSet::new();
        for (index, Field { name, size, mode }) in self.fields().enumerate() {
            ensure!(names.insert(name), InvalidArgument, "field {name:?} is declared twice");
            ensure!(*size > 0, InvalidArgument, "field {name:?} has size 0; expected at least 1");
            let is_valid = *mode != FieldMode::Weight || *size == 1 && index < self.inputs.len();
            ensure!(is_valid, InvalidArgument, "field {name:?} has the weight mode; expected an input of size 1");
        }
        Ok(())
    }
}

/// One call of a function on the CPU. Each field is an array `[value][point]`.
pub struct Call<'a> {
    /// The function's context, or null.
    pub context: *mut u8,
    /// A multiple of the function's vector length.
    pub points: usize,
    /// An array for each input.
    pub inputs: &'a [*const u8],
    /// An array for each output.
    pub outputs: &'a [*mut u8],
    /// Room for [`HostFunction::scratch_values`] at each point.
    pub scratch: *mut u8,
    /// The instructions to use, which the CPU has.
    pub simd: InstructionSet,
}

/// A function's form for the CPU.
pub trait HostFunction: Send + Sync {
    /// The values at each point that a call needs for itself.
    fn scratch_values(&self) -> usize {
        0
    }

    /// # Safety
    /// The arrays are as the function's signature and type describe them, and disjoint.
    unsafe fn call(&self, call: &Call) -> Result<()>;
}

/// A function's form for GPUs: self-contained C++ that defines it with libCEED's signature.
#[derive(Clone, Debug)]
pub struct DeviceFunction {
    /// The source, with its includes expanded.
    pub text: String,
    /// The function's name in it.
    pub name: String,
}

/// A validated function.
#[derive(Clone)]
pub struct FunctionSpec {
    /// `F32` or `F64`.
    pub scalar: ScalarType,
    /// The fields.
    pub signature: Signature,
    /// The number of points in a call is a multiple of this. On a GPU it is this.
    pub vector_length: usize,
    /// The least size of the context.
    pub context_bytes: usize,
    /// Present if the backend computes on the host.
    pub host: Option<Arc<dyn HostFunction>>,
    /// Present if the backend has a device.
    pub device: Option<DeviceFunction>,
}
