//! Validated plain data: what a backend is asked to compute.

mod basis;
mod dense;
pub(crate) mod fft;
mod function;
mod gemm;
mod layout;
pub(crate) mod matrix;
mod operator;
mod orientation;
pub(crate) mod overlap;
mod polynomials;
pub(crate) mod projection;
mod quadrature;
mod resource;
mod restriction;
pub(crate) mod schedule;
pub(crate) mod tensor;
mod vector;

pub use basis::{BasisKind, BasisShape, BasisSpec, BasisTask, Modes};
pub use dense::{DenseShape, Family};
pub use fft::{FFT_DIMENSIONS, FftArray, FftKind, FftLayout, FftShape, FftSpec, Place, Sweep, SweepTask};
pub use function::{Call, DeviceFunction, Field, FieldMode, FunctionSpec, HostFunction, Signature};
pub(crate) use function::{MAX_FIELDS, MAX_POINT_VALUES, MAX_VECTOR_LENGTH};
pub use gemm::{MatrixView, Products, RankUpdate, Triangle};
pub use layout::{Batch, Layout, Strides};
pub use operator::{Binding, Bindings, OperatorSpec, Port};
pub use orientation::{Orientation, OrientationRow};
pub use projection::{Lattice, ProjectionSpec, Waves};
pub use quadrature::Quadrature;
pub use resource::{BackendKind, InstructionSet, Resource};
pub(crate) use restriction::IndexSet;
pub use restriction::{Motion, RestrictionShape, RestrictionSpec, Rows, Transfer};
pub use tensor::{Axes, Axis, MAX_RANK, PairPacking, PairTask, Permutation, Runs};
pub use vector::{MapOp, Memory, ReduceOp};

/// The items of one of several even parts.
pub(crate) fn share(items: usize, parts: usize, part: usize) -> std::ops::Range<usize> {
    let start = |part: usize| items / parts * part + part.min(items % parts);
    start(part)..start(part + 1)
}
