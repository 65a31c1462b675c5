//! The traits that a backend implements.
//!
//! Validation, host/device coherence and leases live above these traits. A backend sees only checked sizes, at
//! least one entry or element, and aligned pointers into the memory that it computes in: device memory if it has
//! a [`Device`], host memory otherwise. Pass your own backend to
//! [`Context::from_backend`](crate::Context::from_backend).

use std::any::Any;
use std::ffi::c_void;

use num_complex::Complex64;

use crate::error::{Result, error};
use crate::scalar::ScalarType;
use crate::spec::{
    BasisSpec, BasisTask, Bindings, FftSpec, MapOp, Memory, OperatorSpec, PairPacking, Permutation, Products,
    ProjectionSpec, ReduceOp, Runs, Transfer,
};

/// Computes on one processor.
///
/// # Safety
/// Calls, and the kernels that they return, touch only the entries that they are given, and
/// [`Backend::device`] always gives the same answer.
pub unsafe trait Backend: Send + Sync {
    /// A short name, such as `cuda`.
    fn name(&self) -> &str;

    /// The processor and its settings, for people to read.
    fn description(&self) -> String;

    /// The backend's own memory and queue, or `None` if it computes in host memory before each call returns.
    fn device(&self) -> Option<&dyn Device> {
        None
    }

    /// Updates `len` entries of `out`.
    ///
    /// # Safety
    /// `out`, and each input that the operation reads, holds `len` entries of the type. An input is either `out`
    /// itself or disjoint from it.
    unsafe fn map(&self, op: MapOp, scalar: ScalarType, len: usize, out: *mut u8, inputs: [*const u8; 2])
    -> Result<()>;

    /// Reduces `len` entries, and waits for the result.
    ///
    /// # Safety
    /// Both inputs hold `len` entries of the type.
    unsafe fn reduce(&self, op: ReduceOp, scalar: ScalarType, len: usize, inputs: [*const u8; 2]) -> Result<Complex64>;

    /// Prepares one task, the first time that a basis is applied so.
    ///
    /// The task's modes are either the weights alone, or interp, grad or both. A dense basis comes here only for its
    /// weights: its other tasks are operators.
    fn basis_kernel(&self, spec: &BasisSpec, task: BasisTask) -> Result<Box<dyn BasisKernel>>;

    /// Moves `f32` or `f64` values between a node vector and the elements.
    ///
    /// # Safety
    /// The two arrays are disjoint, and hold every entry that the transfer describes.
    unsafe fn transfer(
        &self,
        scalar: ScalarType,
        transfer: &Transfer,
        nodes: *mut u8,
        elements: *mut u8,
    ) -> Result<()> {
        let _ = (scalar, transfer, nodes, elements);
        Err(error!(Unsupported, "the {} backend has no restrictions", self.name()))
    }

    /// If it takes [`Motion::AddInOrder`](crate::spec::Motion::AddInOrder), the most bytes of the elements' values for
    /// which that is as fast as a sum by rows. It spares the table of rows, and also serves the first few scatters of any size.
    fn in_order_bytes(&self) -> Option<usize> {
        None
    }

    /// Prepares an operator. One that is not fused runs as restrictions, bases and an operator with no basis.
    fn operator_kernel(&self, spec: &OperatorSpec) -> Result<Fusion> {
        let _ = spec;
        Ok(Fusion::Impossible(format!("the {} backend has no operators", self.name())))
    }

    /// Does several steps of an operator at once. The operator passes the same memo each time.
    ///
    /// # Safety
    /// As for [`Sum::apply_one_by_one`].
    unsafe fn apply_together(&self, sum: &Sum, memo: &mut Memo) -> Result<()> {
        let _ = memo;
        // SAFETY: the requirements are this method's.
        unsafe { sum.apply_one_by_one(self) }
    }

    /// Whether results must be repeatable although an operator's kernel adds in no fixed order. Its outputs are
    /// then all made exclusive, and summed afterwards.
    fn needs_ordered_sums(&self) -> bool {
        false
    }

    /// Multiplies matrices.
    ///
    /// # Safety
    /// The arrays hold every entry that the products describe. No entry of C is touched twice, or is one of A or B.
    unsafe fn multiply(&self, products: &Products) -> Result<()> {
        let _ = products;
        Err(error!(Unsupported, "the {} backend has no matrix products", self.name()))
    }

    /// Prepares Fourier transforms.
    fn fft_kernel(&self, spec: &FftSpec) -> Result<Box<dyn FftKernel>> {
        let _ = spec;
        Err(error!(Unsupported, "the {} backend has no Fourier transforms", self.name()))
    }

    /// Prepares a momentum projection.
    fn projection_kernel(&self, spec: &ProjectionSpec) -> Result<Box<dyn ProjectionKernel>> {
        let _ = spec;
        Err(error!(Unsupported, "the {} backend has no projections", self.name()))
    }

    /// Copies a box of entries into another order.
    ///
    /// # Safety
    /// The arrays hold every entry that the axes reach, and no entry of the target is reached twice.
    unsafe fn permute(&self, permutation: &Permutation) -> Result<()> {
        let _ = permutation;
        Err(error!(Unsupported, "the {} backend has no tensors", self.name()))
    }

    /// Moves values between a tensor and its symmetric and antisymmetric parts.
    ///
    /// # Safety
    /// The three arrays are disjoint, and hold every entry that the packing describes.
    unsafe fn pack_pairs(&self, packing: &PairPacking) -> Result<()> {
        let _ = packing;
        Err(error!(Unsupported, "the {} backend has no tensors", self.name()))
    }
}

/// A backend's own kernels, all of which add to one output.
pub struct Sum<'a> {
    /// The output's type, length and array, if it is to be zeroed first.
    pub zeroed: Option<(ScalarType, usize, *mut u8)>,
    /// Each kernel, with its arrays.
    pub terms: &'a [(&'a dyn OperatorKernel, Bindings<'a>)],
}

impl Sum<'_> {
    /// Does each step on its own.
    ///
    /// # Safety
    /// As for [`Backend::map`] and [`OperatorKernel::apply`]. The kernels are that backend's.
    pub unsafe fn apply_one_by_one(&self, backend: &(impl Backend + ?Sized)) -> Result<()> {
        // SAFETY: the requirements are this method's, and a fill has no inputs.
        unsafe {
            if let Some((scalar, len, start)) = self.zeroed {
                backend.map(MapOp::Fill(Complex64::ZERO), scalar, len, start, [std::ptr::null(); 2])?;
            }
            self.terms.iter().try_for_each(|(kernel, bindings)| kernel.apply(bindings))
        }
    }
}

/// Whatever the callee wants to keep from one call to the next. It starts empty.
pub type Memo = Option<Box<dyn Any + Send>>;

/// A backend's answer to an operator.
pub enum Fusion {
    /// One kernel does it all.
    Fused(Box<dyn OperatorKernel>),
    /// Why there is no such kernel.
    Impossible(String),
}

/// A whole operator, ready to run.
pub trait OperatorKernel: Any + Send + Sync {
    /// How the kernel divides its work, for the log.
    fn description(&self) -> String;

    /// Adds the operator's result to its outputs, except where a binding overwrites.
    ///
    /// # Safety
    /// Each array holds what its port's restriction indexes. Outputs with different numbers are disjoint from each
    /// other and from the inputs.
    unsafe fn apply(&self, bindings: &Bindings) -> Result<()>;
}

/// One task of one basis, ready to run.
pub trait BasisKernel: Send + Sync {
    /// Which path the kernel takes, for the log.
    fn description(&self) -> String;

    /// Applies the basis to a batch; [`Batch`](crate::spec::Batch) gives its strides.
    ///
    /// # Safety
    /// `input` and `output` are disjoint, and hold the task's data for that many elements. The weights have a
    /// null input.
    unsafe fn apply(&self, elements: usize, input: *const u8, output: *mut u8) -> Result<()>;
}

/// The sweeps of a Fourier transform, ready to run.
pub trait FftKernel: Send + Sync {
    /// Its passes, for the log.
    fn description(&self) -> String;

    /// The complex entries of workspace that it takes, those that the sweeps stage included.
    fn workspace(&self) -> usize;

    /// Runs the sweeps on each [`FftArray`](crate::spec::FftArray), of which those that it does not use are null.
    ///
    /// # Safety
    /// The arrays hold what the sweeps reach. The output and the workspace are disjoint from each other and the rest.
    unsafe fn apply(&self, arrays: [*mut u8; 4]) -> Result<()>;
}

/// What a kernel calls with the name of each stage that it has queued.
pub type Lap<'a> = &'a mut dyn FnMut(&str) -> Result<()>;

/// A momentum projection, ready to run. Its results are bitwise repeatable.
pub trait ProjectionKernel: Send + Sync {
    /// Its passes, for the log.
    fn description(&self) -> String;

    /// The entries of workspace that it takes.
    fn workspace(&self) -> usize;

    /// Takes the field, the phases or null, the result and the workspace.
    ///
    /// # Safety
    /// The arrays have the lengths that the plan gives them. The last two are disjoint from each other and the rest.
    unsafe fn apply(&self, arrays: [*mut u8; 4], lap: Lap) -> Result<()>;
}

/// A vendor's stream handle: a `cudaStream_t` or `hipStream_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Stream(pub *mut c_void);

// SAFETY: the vendors' streams may be used from any thread.
unsafe impl Send for Stream {}
// SAFETY: as for `Send`.
unsafe impl Sync for Stream {}

impl Stream {
    /// The legacy default stream.
    pub const DEFAULT: Self = Self(std::ptr::null_mut());
}

/// Memory apart from the host's, with a queue that runs work in order.
///
/// # Safety
/// An allocation has the size asked for and stays valid until it is freed, and a wait returns only when all queued
/// work is done.
pub unsafe trait Device: Send + Sync {
    /// Allocates a positive number of bytes, aligned for any scalar type.
    fn allocate(&self, bytes: usize) -> Result<*mut u8>;

    /// Frees an allocation once queued work is done with it.
    ///
    /// # Safety
    /// The pointer came from [`Device::allocate`] or the vendor's plain allocator, and is not used again.
    unsafe fn free(&self, pointer: *mut u8);

    /// Queues a copy into `target`, which lies in the memory `to`, from the other memory.
    ///
    /// # Safety
    /// Both arrays hold that many bytes, and stay as they are until the copy has run.
    unsafe fn transfer(&self, to: Memory, target: *mut u8, source: *const u8, bytes: usize) -> Result<()>;

    /// Whether a caller's pointer can be used as that kind of memory, as far as can be told.
    fn can_address(&self, memory: Memory, pointer: *const u8) -> bool;

    /// Waits for all queued work.
    fn synchronize(&self) -> Result<()>;

    /// Queues later work on another stream, behind the work queued so far.
    ///
    /// # Safety
    /// The stream belongs to this device, and lives until it is replaced or the backend is dropped.
    unsafe fn set_stream(&self, stream: Stream) -> Result<()>;

    /// Whether queued work is being recorded into a graph rather than run.
    fn is_capturing(&self) -> bool;

    /// What streams tensors from the host, if the device can.
    fn link(&self) -> Option<&dyn Link> {
        None
    }
}

/// Copies between host and device that run beside the device's own queue.
///
/// # Safety
/// As for [`Device`].
pub unsafe trait Link: Send + Sync {
    /// Allocates a positive number of bytes of host memory that copies reach at full speed.
    fn allocate_pinned(&self, bytes: usize) -> Result<*mut u8>;

    /// # Safety
    /// The pointer came from [`Link::allocate_pinned`], and no queued copy uses it.
    unsafe fn free_pinned(&self, pointer: *mut u8);

    /// Queues a copy into the memory `to`, behind earlier copies of the link alone.
    ///
    /// # Safety
    /// The arrays hold the runs, and stay as they are until the copy has run.
    unsafe fn copy(&self, to: Memory, runs: Runs) -> Result<()>;

    /// Makes the link and the device's queue each wait for what the other has been given so far.
    fn meet(&self) -> Result<()>;
}
