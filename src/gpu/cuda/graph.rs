//! Several launches as one graph, which starts in about the time of one launch.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys;

use super::driver::{CudaFunction, Primary, call, check};
use crate::backend::Stream;
use crate::error::Result;
use crate::gpu::{Launch, Queued};

pub(super) struct Graph {
    /// It owns the nodes, by which the executable's are named.
    template: sys::CUgraph,
    executable: sys::CUgraphExec,
    /// Each with the size and the arguments that it has in the executable.
    nodes: Vec<(sys::CUgraphNode, Launch, Vec<usize>)>,
    primary: Arc<Primary>,
}

// SAFETY: a graph may be used from any thread, by one at a time.
unsafe impl Send for Graph {}

fn parameters(
    Queued { function, launch, .. }: &Queued<CudaFunction>,
    pointers: &mut [*mut c_void],
) -> sys::CUDA_KERNEL_NODE_PARAMS {
    sys::CUDA_KERNEL_NODE_PARAMS {
        func: function.function,
        gridDimX: launch.blocks,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: launch.threads,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: launch.shared_bytes,
        kernelParams: pointers.as_mut_ptr(),
        extra: null_mut(),
        kern: null_mut(),
        ctx: null_mut(),
    }
}

impl Graph {
    /// # Safety
    /// That context is current and the functions', and the arguments suit them.
    pub(super) unsafe fn new(primary: Arc<Primary>, launches: &[Queued<CudaFunction>]) -> Result<Self> {
        // SAFETY: the caller's promise. What has been made is destroyed if a later call fails.
        unsafe {
            let mut graph =
                Self { template: query!(cuGraphCreate(0))?, executable: null_mut(), nodes: Vec::new(), primary };
            for own in launches {
                let earlier = own.after.map_or(null(), |earlier| &raw const graph.nodes[earlier].0);
                let (count, pointers) = (usize::from(!earlier.is_null()), &mut own.pointers());
                let node = query!(cuGraphAddKernelNode_v2(graph.template, earlier, count, &parameters(own, pointers)))?;
                graph.nodes.push((node, own.launch, own.arguments.to_vec()));
            }
            graph.executable = query!(cuGraphInstantiateWithFlags(graph.template, 0))?;
            Ok(graph)
        }
    }

    /// Queues the launches with these arguments. Those queued earlier keep their own.
    ///
    /// # Safety
    /// As for [`Graph::new`], with the same functions. The stream is alive.
    pub(super) unsafe fn launch(&mut self, stream: Stream, launches: &[Queued<CudaFunction>]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            for ((node, launch, arguments), own) in self.nodes.iter_mut().zip(launches) {
                // A solver passes the same vectors again and again.
                if (*launch, &arguments[..]) != (own.launch, own.arguments) {
                    let pointers = &mut own.pointers();
                    call!(cuGraphExecKernelNodeSetParams_v2(self.executable, *node, &parameters(own, pointers)))?;
                    *launch = own.launch;
                    own.arguments.clone_into(arguments);
                }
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
