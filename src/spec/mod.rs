//! Validated plain data: what a backend is asked to compute.

mod basis;
mod layout;
pub(crate) mod matrix;
mod quadrature;
mod resource;
pub(crate) mod schedule;
mod vector;

pub use basis::{BasisShape, BasisSpec, BasisTask, MAX_COMPONENTS, MAX_SIZE_1D, Modes};
pub use layout::{Batch, Layout, Strides};
pub use quadrature::Quadrature;
pub use resource::{BackendKind, InstructionSet, MAX_THREADS, Resource};
pub use vector::{MapOp, Memory, ReduceOp};
