//! Entrywise operations and reductions.

use std::sync::Arc;

use num_complex::Complex64;
use parking_lot::Mutex;

use super::Driver;
use super::runtime::{Family, Kernel, Runtime, Scratch};
use super::source::{Source, Words, arguments};
use super::together::Call;
use crate::backend::Device;
use crate::error::Result;
use crate::scalar::ScalarType;
use crate::spec::{MapOp, Memory, ReduceOp};

const THREADS: usize = 256;
const BYTES_PER_THREAD: usize = 32;
/// The blocks of a reduction, whose results the host adds up.
const MAX_PARTIALS: usize = 1024;

arguments! {
    struct MapArguments {
        out: *mut u8 = "scalar *",
        x: *const u8 = "const scalar *",
        y: *const u8 = "const scalar *",
        len: usize = "size_type",
        alpha_re: f64 = "double",
        alpha_im: f64 = "double",
        beta_re: f64 = "double",
        beta_im: f64 = "double",
    }
}

arguments! {
    struct ReduceArguments {
        partials: *mut u8 = "double *",
        x: *const u8 = "const scalar *",
        y: *const u8 = "const scalar *",
        len: usize = "size_type",
        scale: f64 = "double",
    }
}

pub(super) struct VectorKernels<D: Driver> {
    maps: Family<D, MapArguments>,
    reductions: Family<D, ReduceArguments>,
    partials: Mutex<Option<(Scratch<D>, Vec<Complex64>)>>,
    runtime: Arc<Runtime<D>>,
}

fn per_thread(scalar: ScalarType) -> usize {
    BYTES_PER_THREAD / scalar.size()
}

fn blocks(scalar: ScalarType, len: usize) -> usize {
    len.div_ceil(THREADS * per_thread(scalar))
}

fn declare<A>(source: &mut Source<A>, scalar: ScalarType) {
    source.numbers(scalar, scalar.real().size());
    source.constant("unsigned PER_THREAD", per_thread(scalar));
}

impl<D: Driver> VectorKernels<D> {
    pub(super) fn new(runtime: Arc<Runtime<D>>) -> Self {
        let templates = concat!(include_str!("kernels/number.cuh"), include_str!("kernels/vector.cuh"));
        Self {
            maps: Family::new(runtime.clone(), THREADS, templates),
            reductions: Family::new(runtime.clone(), THREADS, templates),
            partials: Mutex::default(),
            runtime,
        }
    }

    fn map_kernel(&self, op: MapOp, scalar: ScalarType) -> Result<Arc<Kernel<D, MapArguments>>> {
        let name = op.into();
        self.maps.kernel(name, scalar, |source| {
            declare(source, scalar);
            source.statement(format!(
                "map<{name}>(block, out, x, y, len, scalar::of(alpha_re, alpha_im), scalar::of(beta_re, beta_im))"
            ));
        })
    }

    /// The launch that zeroes an array, if one is enough.
    pub(super) fn zeroing(&self, scalar: ScalarType, len: usize, out: *mut u8) -> Result<Option<Call<D>>> {
        // These are the `MapArguments`, whose coefficients have no bits set.
        let words = Words([out as usize, 0, 0, len, 0, 0, 0, 0].into_iter().collect());
        Ok(self.map_kernel(MapOp::Fill(Complex64::ZERO), scalar)?.call(blocks(scalar, len), words, None))
    }

    /// # Safety
    /// As for [`Backend::map`](crate::backend::Backend::map).
    pub(super) unsafe fn map(
        &self,
        op: MapOp,
        scalar: ScalarType,
        len: usize,
        out: *mut u8,
        [x, y]: [*const u8; 2],
    ) -> Result<()> {
        let kernel = self.map_kernel(op, scalar)?;
        let [alpha, beta] = op.coefficients();
        let arguments =
            MapArguments { out, x, y, len, alpha_re: alpha.re, alpha_im: alpha.im, beta_re: beta.re, beta_im: beta.im };
        // SAFETY: the kernel touches `len` entries of the arrays that the operation uses.
        unsafe { kernel.launch(blocks(scalar, len), arguments) }
    }

    /// # Safety
    /// As for [`Backend::reduce`](crate::backend::Backend::reduce).
    pub(super) unsafe fn reduce(
        &self,
        op: ReduceOp,
        scalar: ScalarType,
        len: usize,
        [x, y]: [*const u8; 2],
    ) -> Result<Complex64> {
        self.runtime.refuse_capture("a dot product or norm, whose result goes to the host,")?;
        let name = op.into();
        let kernel = self.reductions.kernel(name, scalar, |source| {
            declare(source, scalar);
            source.shared_bytes = THREADS * size_of::<Complex64>();
            source.statement(format!("reduce<{name}>(partials, x, y, len, scale)"));
        })?;
        let mut partials = self.partials.lock();
        let (on_device, on_host) = match &mut *partials {
            Some(partials) => partials,
            empty => empty.insert((
                self.runtime.scratch(MAX_PARTIALS * size_of::<Complex64>())?,
                vec![Complex64::ZERO; MAX_PARTIALS],
            )),
        };
        let results = &mut on_host[..blocks(scalar, len).min(MAX_PARTIALS)];
        let scale = if let ReduceOp::SumSquares(scale) = op { scale } else { 1.0 };
        // SAFETY: the kernel reads `len` entries and writes a result for each block. The lock is held until they are read.
        unsafe {
            kernel.launch(results.len(), ReduceArguments { partials: on_device.pointer, x, y, len, scale })?;
            self.runtime.transfer(
                Memory::Host,
                results.as_mut_ptr().cast(),
                on_device.pointer,
                size_of_val(results),
            )?;
        }
        self.runtime.synchronize()?;
        Ok(results.iter().fold(Complex64::ZERO, |total, &part| op.join(total, part)))
    }
}
