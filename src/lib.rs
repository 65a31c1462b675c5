//! A finite-element operator backend for GPUs and CPUs.
//!
//! A [`Context`] opens a backend, and makes [`Vector`]s and [`Basis`]es on it.
//!
//! ```
//! use sumfact::{BasisShape, BasisTask, Context, Modes, Quadrature, ScalarType};
//!
//! let context = Context::new("auto")?;
//! let shape = BasisShape { dim: 1, components: 1, p: 2, q: 3 };
//! let basis = context.lagrange_basis(ScalarType::F64, shape, Quadrature::GaussLobatto)?;
//!
//! // Two linear elements, evaluated at their ends and midpoints.
//! let nodes = context.vector_from(&[0.0, 2.0, 10.0, 20.0])?;
//! let points = context.vector(ScalarType::F64, 6)?;
//! basis.apply(BasisTask::forward(Modes::INTERP), 2, Some(&nodes), &points)?;
//! assert_eq!(points.to_vec::<f64>()?, [0.0, 1.0, 2.0, 10.0, 15.0, 20.0]);
//! # Ok::<(), sumfact::Error>(())
//! ```
//!
//! # Where to start
//!
//! | To | See |
//! |---|---|
//! | Choose a backend and its options | [`Context`], [`Resource`] |
//! | Hold values, and compute with them | [`Vector`] |
//! | Gather each element's nodes | [`Restriction`] |
//! | Evaluate at points | [`Basis`], [`BasisSpec::dense`], [`Basis::apply_at_points`] |
//! | Apply or assemble mass, diffusion, Helmholtz or elasticity | [`Operator::model`] |
//! | Write an operator of your own | [`Physics`], [`Function`], [`Operator::builder`] |
//! | Split and sum operators | [`Operator::subset`], [`Operator::composite`] |
//! | Multiply dense matrices | [`Context::gemm`], [`GemmBatch`], [`Context::her2k`] |
//! | Contract tiled tensors | [`Tensor`], [`Contraction`] |
//! | Take Fourier transforms, and convolve | [`Fft`], [`Fft::convolve`] |
//! | Project a lattice field onto momenta | [`Projection`] |
//! | Share work among processes | [`Ranks`], [`Communicator`] |
//! | Tell failures apart | [`Error`], [`ErrorKind`] |

pub mod backend;
mod basis;
mod blas;
mod boundary;
mod capi;
mod ceed;
mod context;
pub mod cpu;
mod environment;
mod error;
mod fft;
mod function;
pub mod gpu;
mod guard;
mod host_buffer;
mod library;
mod log;
mod once;
mod operator;
mod projection;
mod ranks;
mod restriction;
mod scalar;
pub mod spec;
mod tensor;
mod vector;

pub use backend::Stream;
pub use basis::Basis;
pub use blas::{GemmBatch, GemmShape, GemvShape, Matrix, Order, Transpose, UpdateShape};
pub use ceed::register_ceed_backends;
pub use context::{Context, devices};
pub use error::{Error, ErrorKind, Result};
pub use fft::Fft;
pub use function::{CFunction, CFunctionPointer, Function, Number, Physics, Point, SourceFile};
pub use num_complex::{Complex32, Complex64};
pub use operator::{Coefficient, Mesh, Model, Operand, Operator, OperatorBuilder, Points, Space};
pub use projection::{Momenta, Projection};
pub use ranks::{Communicator, Ranks};
pub use restriction::Restriction;
pub use scalar::{Scalar, ScalarType};
pub use spec::{
    BackendKind, BasisKind, BasisShape, BasisSpec, BasisTask, DenseShape, Family, FftKind, FftLayout, FftShape,
    FieldMode, Lattice, Layout, Memory, Modes, Quadrature, Resource, RestrictionShape, RestrictionSpec, Signature,
    Triangle, Waves,
};
pub use tensor::{Contraction, ContractionOptions, Tensor, Tiling};
pub use vector::{Access, Buffer, Norm, Ownership, ReadGuard, Vector, WriteGuard};
