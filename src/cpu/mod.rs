//! The CPU backend.

mod basis;
mod fft;
mod gemm;
mod lanes;
mod operator;
mod program;
mod projection;
pub(crate) mod simd;
mod sweep;
mod tensor;
mod threads;
mod tile;
mod transfer;
mod vector;
mod weights;
mod within;

use std::sync::Arc;

use num_complex::Complex64;

use self::simd::{Isa, Real, with_isa};
use self::threads::Threads;
use crate::backend::{Backend, BasisKernel, FftKernel, Fusion, ProjectionKernel};
use crate::error::{Result, error};
use crate::scalar::{ScalarType, with_scalar};
use crate::spec::{
    BasisSpec, BasisTask, FftSpec, InstructionSet, MapOp, Modes, OperatorSpec, PairPacking, Permutation, Products,
    ProjectionSpec, ReduceOp, Resource, Transfer,
};

/// Computes on the host's cores, with SIMD chosen at run time.
///
/// Results are bitwise the same for any number of threads. Those of matrix products are if it is `deterministic`.
pub struct Cpu {
    simd: InstructionSet,
    threads: Arc<Threads>,
    is_deterministic: bool,
}

impl Cpu {
    /// Applies the resource's `threads`, `simd` and `deterministic` options.
    pub fn new(resource: &Resource) -> Result<Self> {
        let present = |set: &InstructionSet| with_isa!(set, S => S::detect().is_some()) == Some(true);
        let simd = match resource.simd {
            Some(set) => Some(set).filter(present).ok_or_else(|| error!(Unavailable, "this CPU has no {set}"))?,
            None => InstructionSet::ALL.into_iter().find(present).unwrap_or(InstructionSet::Scalar),
        };
        // This count respects the affinity mask and the cgroup's quota.
        let threads = resource.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        Ok(Self { simd, threads: Arc::new(Threads::new(threads.max(1))), is_deterministic: resource.deterministic })
    }

    fn kernel<T: Real>(&self, spec: &BasisSpec, task: BasisTask) -> Box<dyn BasisKernel> {
        let threads = self.threads.clone();
        match task.modes {
            Modes::WEIGHT => Box::new(weights::Weights::<T>::new(spec, task, threads)),
            _ => Box::new(basis::Contractions::<T>::new(spec, task, self.simd, threads)),
        }
    }
}

/// Evaluates the expression with `$simd` proving the backend's instruction set, and `$T` as the scalar type.
macro_rules! dispatch {
    ($cpu:expr, $scalar:expr, $simd:ident, $T:ident => $body:expr) => {
        with_isa!($cpu.simd, S => {
            let $simd = S::detect().expect("detected at creation");
            with_scalar!($scalar, $T => $body)
        })
        .expect("detected at creation")
    };
}

// SAFETY: every kernel stays within the entries that it is given, and there is never a device.
unsafe impl Backend for Cpu {
    fn name(&self) -> &str {
        "cpu"
    }

    fn description(&self) -> String {
        format!("{}, simd={}, threads={}", std::env::consts::ARCH, self.simd, self.threads.count())
    }

    unsafe fn map(
        &self,
        op: MapOp,
        scalar: ScalarType,
        len: usize,
        out: *mut u8,
        inputs: [*const u8; 2],
    ) -> Result<()> {
        // SAFETY: the requirements are this method's.
        dispatch!(self, scalar, simd, T => unsafe { vector::map::<_, T>(simd, &self.threads, op, len, out, inputs) })
    }

    unsafe fn reduce(&self, op: ReduceOp, scalar: ScalarType, len: usize, inputs: [*const u8; 2]) -> Result<Complex64> {
        // SAFETY: the requirements are this method's.
        dispatch!(self, scalar, simd, T => unsafe { vector::reduce::<_, T>(simd, &self.threads, op, len, inputs) })
    }

    fn basis_kernel(&self, spec: &BasisSpec, task: BasisTask) -> Result<Box<dyn BasisKernel>> {
        Ok(if spec.scalar() == ScalarType::F32 {
            self.kernel::<f32>(spec, task)
        } else {
            self.kernel::<f64>(spec, task)
        })
    }

    unsafe fn transfer(
        &self,
        scalar: ScalarType,
        transfer: &Transfer,
        nodes: *mut u8,
        elements: *mut u8,
    ) -> Result<()> {
        let run = if scalar == ScalarType::F32 { transfer::transfer::<f32> } else { transfer::transfer::<f64> };
        // SAFETY: the requirements are this method's.
        unsafe { run(&self.threads, transfer, nodes, elements) }
    }

    fn in_order_bytes(&self) -> Option<usize> {
        Some(transfer::in_order_bytes(&self.threads))
    }

    fn operator_kernel(&self, spec: &OperatorSpec) -> Result<Fusion> {
        Ok(Fusion::Fused(match spec.function.scalar {
            ScalarType::F32 => Box::new(operator::Fused::<f32>::new(spec, self.simd, self.threads.clone())?),
            _ => Box::new(operator::Fused::<f64>::new(spec, self.simd, self.threads.clone())?),
        }))
    }

    unsafe fn multiply(&self, products: &Products) -> Result<()> {
        // SAFETY: the requirements are this method's.
        with_scalar!(products.scalar, T => unsafe { gemm::multiply::<T>(self, products) })
    }

    fn fft_kernel(&self, spec: &FftSpec) -> Result<Box<dyn FftKernel>> {
        Ok(match spec.scalar {
            ScalarType::C32 => Box::new(fft::Sweeps::<f32>::new(spec, self.threads.clone())?),
            _ => Box::new(fft::Sweeps::<f64>::new(spec, self.threads.clone())?),
        })
    }

    fn projection_kernel(&self, spec: &ProjectionSpec) -> Result<Box<dyn ProjectionKernel>> {
        with_isa!(self.simd, S => {
            let (simd, threads) = (S::detect().expect("detected at creation"), self.threads.clone());
            Ok(match spec.scalar {
                ScalarType::C32 => Box::new(projection::Projector::<S, f32>::new(simd, spec, threads)?) as Box<dyn ProjectionKernel>,
                _ => Box::new(projection::Projector::<S, f64>::new(simd, spec, threads)?),
            })
        })
        .expect("detected at creation")
    }

    unsafe fn permute(&self, permutation: &Permutation) -> Result<()> {
        // SAFETY: the requirements are this method's.
        with_scalar!(permutation.scalar, T => unsafe { tensor::permute::<T>(&self.threads, permutation) })
    }

    unsafe fn pack_pairs(&self, packing: &PairPacking) -> Result<()> {
        // SAFETY: the requirements are this method's.
        with_scalar!(packing.scalar, T => unsafe { tensor::pack_pairs::<T>(&self.threads, packing) })
    }
}
