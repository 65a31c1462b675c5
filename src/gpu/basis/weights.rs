//! Quadrature weights.

use std::sync::Arc;

use crate::backend::BasisKernel;
use crate::error::Result;
use crate::gpu::Driver;
use crate::gpu::runtime::{Kernel, Runtime};
use crate::gpu::source::{Source, arguments};
use crate::spec::{BasisShape, BasisSpec, BasisTask, Layout};

const THREADS: usize = 256;
const PER_THREAD: usize = 8;

arguments! {
    struct WeightArguments {
        output: *mut u8 = "real *",
        elements: usize = "size_type",
    }
}

pub(super) struct Weights<D: Driver> {
    kernel: Kernel<D, WeightArguments>,
    points: usize,
}

impl<D: Driver> Weights<D> {
    pub(super) fn new(runtime: &Arc<Runtime<D>>, spec: &BasisSpec, task: BasisTask) -> Result<Self> {
        let shape @ BasisShape { dim, q, .. } = spec.shape();
        let mut source = Source::new(
            &format!("weights_{dim}d_q{q}"),
            spec.scalar(),
            THREADS,
            include_str!("../kernels/weights.cuh"),
        );
        source.constant("unsigned PER_THREAD", PER_THREAD);
        source.constant("bool ELEMENT_FASTEST", task.layout == Layout::ElementFastest);
        source.table("weights", spec.weights());
        source.statement(format!("write_weights<{dim}, {q}, {}>(block, weights, output, elements)", task.add));
        Ok(Self { kernel: runtime.build(&source)?, points: shape.points() })
    }
}

impl<D: Driver> BasisKernel for Weights<D> {
    fn description(&self) -> String {
        "weights kernel".to_owned()
    }

    unsafe fn apply(&self, elements: usize, _: *const u8, output: *mut u8) -> Result<()> {
        let blocks = (elements * self.points).div_ceil(THREADS * PER_THREAD);
        // SAFETY: the kernel writes a weight for each point of each element.
        unsafe { self.kernel.launch(blocks, WeightArguments { output, elements }) }
    }
}
