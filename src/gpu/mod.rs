//! The GPU backend, written once over a vendor's [`Driver`] and [`Compiler`].

/// Calls a vendor's function whose first parameter receives the result, through that vendor's `call!`.
macro_rules! query {
    ($function:ident($($argument:expr),*)) => {{
        let mut result = std::mem::zeroed();
        call!($function(&mut result $(, $argument)*)).map(|()| result)
    }};
}

mod barriers;
mod basis;
mod blas;
mod cache;
pub mod cuda;
mod driver;
mod fft;
pub mod hip;
mod launch_table;
mod operator;
mod padding;
mod projection;
mod rtc;
mod runtime;
mod source;
mod steps;
mod tensor;
mod together;
mod transfer;
mod vector;

use std::sync::Arc;

use num_complex::Complex64;

use self::blas::Blas;
pub use self::blas::BlasLibrary;
pub use self::cache::{CacheUsage, KernelCache};
pub use self::driver::{Capabilities, Compiler, Driver, Launch, Queued, Vendor};
pub use self::launch_table::{LaunchCase, LaunchShape, LaunchTable};
use self::runtime::Runtime;
use self::tensor::TensorKernels;
use self::transfer::Transfers;
use self::vector::VectorKernels;
use crate::backend::{Backend, BasisKernel, Device, FftKernel, Fusion, Memo, ProjectionKernel, Sum};
use crate::error::Result;
use crate::scalar::ScalarType;
use crate::spec::{
    BasisSpec, BasisTask, FftSpec, MapOp, OperatorSpec, PairPacking, Permutation, Products, ProjectionSpec, ReduceOp,
    Resource, Transfer,
};

/// Computes on one GPU, with kernels compiled when they are first used.
pub struct Gpu<D: Driver> {
    runtime: Arc<Runtime<D>>,
    vectors: VectorKernels<D>,
    transfers: Transfers<D>,
    blas: Blas<D>,
    tensors: TensorKernels<D>,
    shapes: LaunchTable,
    is_deterministic: bool,
}

impl<D: Driver> Gpu<D> {
    /// Assembles a backend from its parts.
    pub fn new(driver: D, compiler: Box<dyn Compiler>, cache: Option<KernelCache>, shapes: LaunchTable) -> Self {
        let runtime = Runtime::new(driver, compiler, cache);
        Self {
            vectors: VectorKernels::new(runtime.clone()),
            transfers: Transfers::new(runtime.clone()),
            blas: Blas::new(runtime.clone()),
            tensors: TensorKernels::new(runtime.clone()),
            runtime,
            shapes,
            is_deterministic: false,
        }
    }

    /// Chooses whether operators give bitwise repeatable results, at some cost in time and memory.
    pub fn deterministic(self, is_deterministic: bool) -> Self {
        Self { is_deterministic, ..self }
    }

    /// Chooses whether matrix products do without the vendor's library.
    fn own_blas(mut self, is_own: bool) -> Self {
        self.blas.allow_vendor(!is_own);
        self
    }
}

impl<D: Vendor> Gpu<D> {
    /// Opens the resource's device, with the vendor's compiler and tuned launch shapes, and the user's cache.
    pub fn open(resource: &Resource) -> Result<Self> {
        let device = match (resource.device, resource.rank_on_node) {
            (None, Some(rank)) if !D::is_in_use()? => Some(rank % D::devices()?.len()),
            (given, _) => given,
        };
        let driver = D::open(device)?;
        let compiler = D::compiler(driver.capabilities())?;
        let shapes = LaunchTable::new::<D>(driver.capabilities())?;
        let gpu = Self::new(driver, compiler, KernelCache::from_environment()?, shapes);
        Ok(gpu.deterministic(resource.deterministic).own_blas(resource.own_blas))
    }

    /// Describes every device, without opening any. It fails if there is a compiler for none.
    pub(crate) fn survey() -> Result<Vec<String>> {
        let describe = |device: &Capabilities| match D::compiler(device) {
            Ok(compiler) => Ok(describe(device, &*compiler)),
            Err(cause) => Err(cause.about(&device.name)),
        };
        let devices: Vec<Result<String>> = D::devices()?.iter().map(describe).collect();
        if devices.iter().all(Result::is_err) {
            return devices.into_iter().collect();
        }
        Ok(devices.into_iter().map(|device| device.unwrap_or_else(|cause| format!("unavailable: {cause}"))).collect())
    }
}

fn describe(device: &Capabilities, compiler: &dyn Compiler) -> String {
    format!("{}, {} multiprocessors, {}", device.name, device.multiprocessors, compiler.identity())
}

// SAFETY: every kernel stays within the entries that it is given, and the device never changes.
unsafe impl<D: Driver> Backend for Gpu<D> {
    fn name(&self) -> &str {
        D::NAME
    }

    fn description(&self) -> String {
        describe(self.runtime.driver.capabilities(), &*self.runtime.compiler)
    }

    fn device(&self) -> Option<&dyn Device> {
        Some(&*self.runtime)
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
        unsafe { self.vectors.map(op, scalar, len, out, inputs) }
    }

    unsafe fn reduce(&self, op: ReduceOp, scalar: ScalarType, len: usize, inputs: [*const u8; 2]) -> Result<Complex64> {
        // SAFETY: the requirements are this method's.
        unsafe { self.vectors.reduce(op, scalar, len, inputs) }
    }

    fn basis_kernel(&self, spec: &BasisSpec, task: BasisTask) -> Result<Box<dyn BasisKernel>> {
        basis::kernel(&self.runtime, &self.shapes, spec, task)
    }

    unsafe fn transfer(
        &self,
        scalar: ScalarType,
        transfer: &Transfer,
        nodes: *mut u8,
        elements: *mut u8,
    ) -> Result<()> {
        // SAFETY: the requirements are this method's.
        unsafe { self.transfers.run(scalar, transfer, nodes, elements) }
    }

    fn operator_kernel(&self, spec: &OperatorSpec) -> Result<Fusion> {
        operator::kernel(&self.runtime, &self.shapes, spec)
    }

    unsafe fn apply_together(&self, sum: &Sum, memo: &mut Memo) -> Result<()> {
        // SAFETY: the requirements are this method's.
        unsafe {
            match operator::calls(sum, &self.vectors)? {
                Some(mut calls) => together::launch(&self.runtime, &mut calls, memo),
                None => sum.apply_one_by_one(self),
            }
        }
    }

    fn needs_ordered_sums(&self) -> bool {
        self.is_deterministic
    }

    unsafe fn multiply(&self, products: &Products) -> Result<()> {
        // SAFETY: the requirements are this method's.
        unsafe { self.blas.multiply(products) }
    }

    fn fft_kernel(&self, spec: &FftSpec) -> Result<Box<dyn FftKernel>> {
        Ok(Box::new(fft::Passes::new(&self.runtime, spec)?))
    }

    fn projection_kernel(&self, spec: &ProjectionSpec) -> Result<Box<dyn ProjectionKernel>> {
        Ok(Box::new(projection::Projector::new(&self.runtime, spec)?))
    }

    unsafe fn permute(&self, permutation: &Permutation) -> Result<()> {
        // SAFETY: the requirements are this method's.
        unsafe { self.tensors.permute(permutation) }
    }

    unsafe fn pack_pairs(&self, packing: &PairPacking) -> Result<()> {
        // SAFETY: the requirements are this method's.
        unsafe { self.tensors.pack_pairs(packing) }
    }
}
