//! Several launches as one graph, which starts in about the time of one launch.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys;

use super::driver::{CudaFunction, Primary, call, check};
use crate::backend::Stream;
use crate::error::Result;
use crate::gpu::Queued;

pub(super) struct Graph {
    /// It owns the nodes, by which the executable's are named.
    template: sys::CUgraph,
    executable: sys::CUgraphExec,
    nodes: Vec<sys::CUgraphNode>,
    primary: Arc<Primary>,
}

// SAFETY: a graph may be used from any thread, by one at a time.
unsafe impl Send for Graph {}

fn parameters(Queued { function, launch, arguments }: &mut Queued<CudaFunction>) -> sys::CUDA_KERNEL_NODE_PARAMS {
    sys::CUDA_KERNEL_NODE_PARAMS {
        func: function.function,
        gridDimX: launch.blocks,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: launch.threads,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: launch.shared_bytes,
        kernelParams: arguments.as_mut_ptr(),
        extra: null_mut(),
        kern: null_mut(),
        ctx: null_mut(),
    }
}

impl Graph {
    /// Each launch waits for the one that is `chains` before it.
    ///
    /// # Safety
    /// That context is current and the functions', and the arguments suit them.
    pub(super) unsafe fn new(
        primary: Arc<Primary>,
        launches: &mut [Queued<CudaFunction>],
        chains: usize,
    ) -> Result<Self> {
        // SAFETY: the caller's promise. What has been made is destroyed if a later call fails.
        unsafe {
            let mut graph =
                Self { template: query!(cuGraphCreate(0))?, executable: null_mut(), nodes: Vec::new(), primary };
            for (index, own) in launches.iter_mut().enumerate() {
                let earlier = index.checked_sub(chains).map_or(null(), |earlier| &raw const graph.nodes[earlier]);
                let count = usize::from(!earlier.is_null());
                graph.nodes.push(query!(cuGraphAddKernelNode_v2(graph.template, earlier, count, &parameters(own)))?);
            }
            graph.executable = query!(cuGraphInstantiateWithFlags(graph.template, 0))?;
            Ok(graph)
        }
    }

    /// Queues the launches with these arguments. Those queued earlier keep their own.
    ///
    /// # Safety
    /// As for [`Graph::new`], with the same functions. The stream is alive.
    pub(super) unsafe fn launch(&mut self, stream: Stream, launches: &mut [Queued<CudaFunction>]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            for (&node, own) in self.nodes.iter().zip(launches) {
                call!(cuGraphExecKernelNodeSetParams_v2(self.executable, node, &parameters(own)))?;
            }
            call!(cuGraphLaunch(self.executable, stream.0.cast()))
        }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: this is their only owner, and the driver frees an executable once it has run.
        let _ = self.primary.enter_beside_capture(|| unsafe {
            if !self.executable.is_null() {
                sys::cuGraphExecDestroy(self.executable);
            }
            call!(cuGraphDestroy(self.template))
        });
    }
}
