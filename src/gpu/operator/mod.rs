//! Fused operators: one kernel from the input vectors to the output vectors.

mod emit;
mod order;
mod plan;

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use smallvec::SmallVec;

use self::emit::{Emitter, Word};
use self::order::better_order;
use self::plan::Plan;
use super::runtime::{Kernel, Runtime, Scratch};
use super::source::Words;
use super::{Driver, LaunchTable};
use crate::backend::{Device, Fusion, OperatorKernel};
use crate::error::Result;
use crate::once::OnceTry;
use crate::spec::{Bindings, Memory, OperatorSpec};

/// The most memory for cubes that do not fit shared memory, unless one block needs more.
const WORKSPACE_BYTES: usize = 64 << 20;

type Built<D> = (Kernel<D, Words>, Vec<Word>);

struct Fused<D: Driver> {
    /// With the hardware's atomic additions.
    native: Built<D>,
    /// For an output in memory on which those fail.
    portable: OnceLock<Built<D>>,
    /// The cubes of as many blocks as one launch has. The lock keeps another thread's launches out from between ours.
    workspace: Option<(Mutex<Scratch<D>>, usize)>,
    /// The elements in the order that the blocks take them, unless that is their own.
    order: Option<Scratch<D>>,
    spec: OperatorSpec,
    plan: Plan,
    runtime: Arc<Runtime<D>>,
}

fn build<D: Driver>(
    runtime: &Arc<Runtime<D>>,
    spec: &OperatorSpec,
    plan: &Plan,
    [is_reordered, has_native_atomics]: [bool; 2],
) -> Result<Built<D>> {
    let (source, words) = Emitter::emit(spec, plan, is_reordered, has_native_atomics);
    Ok((runtime.build(&source)?, words))
}

pub(super) fn kernel<D: Driver>(runtime: &Arc<Runtime<D>>, table: &LaunchTable, spec: &OperatorSpec) -> Result<Fusion> {
    let plan = match Plan::new(spec, runtime.driver.capabilities(), table) {
        Ok(plan) => plan,
        Err(reason) => return Ok(Fusion::Impossible(reason)),
    };
    let upload = |order: Vec<u32>| {
        let (list, bytes) = (runtime.scratch(size_of_val(&order[..]))?, size_of_val(&order[..]));
        // SAFETY: both arrays have this size, and the host's outlives the wait.
        unsafe { runtime.transfer(Memory::Device, list.pointer, order.as_ptr().cast(), bytes)? };
        runtime.synchronize().map(|()| list)
    };
    let order = if runtime.is_capturing() { None } else { better_order(spec)?.map(upload).transpose()? };
    let (native, mut workspace) = (build(runtime, spec, &plan, [order.is_some(), true])?, None);
    if !plan.fits_shared {
        let block_bytes = plan.size * spec.function.scalar.size();
        let blocks = (WORKSPACE_BYTES / block_bytes).clamp(1, spec.elements.div_ceil(plan.elements));
        workspace = Some((Mutex::new(runtime.scratch(blocks * block_bytes)?), blocks));
    }
    Ok(Fusion::Fused(Box::new(Fused {
        native,
        portable: OnceLock::new(),
        workspace,
        order,
        spec: spec.clone(),
        plan,
        runtime: runtime.clone(),
    })))
}

impl<D: Driver> OperatorKernel for Fused<D> {
    fn description(&self) -> String {
        let Plan { elements, threads, size, fits_shared, .. } = self.plan;
        let (bytes, memory) = (size * self.spec.function.scalar.size(), if fits_shared { "shared" } else { "global" });
        let order = if self.order.is_some() { ", in the order of their nodes" } else { "" };
        format!("blocks of {elements} elements, {threads} threads and {bytes} {memory} bytes{order}")
    }

    unsafe fn apply(&self, bindings: &Bindings) -> Result<()> {
        let mut outputs = self.spec.outputs.iter().zip(bindings.outputs);
        let (kernel, words) = match outputs
            .all(|(port, binding)| port.is_exclusive || self.runtime.driver.adds_natively(binding.values))
        {
            true => &self.native,
            false => self
                .portable
                .get_or_try(|| build(&self.runtime, &self.spec, &self.plan, [self.order.is_some(), false]))?,
        };
        let workspace = self.workspace.as_ref().map(|(scratch, blocks)| (scratch.lock(), *blocks));
        let value = |word: &Word| match *word {
            Word::Fixed(value) => value,
            Word::Context => bindings.context as usize,
            Word::Workspace => workspace.as_ref().map_or(0, |(scratch, _)| scratch.pointer as usize),
            Word::Order => self.order.as_ref().map_or(0, |order| order.pointer as usize),
            Word::Values(index) => bindings.port(index).values as usize,
            Word::Offsets(index) => bindings.port(index).offsets as usize,
            Word::Overwrites(index) => bindings.port(index).overwrites.into(),
        };
        let (blocks, at_once) = (
            self.spec.elements.div_ceil(self.plan.elements),
            workspace.as_ref().map_or(usize::MAX, |(_, blocks)| *blocks),
        );
        // SAFETY: each block touches its own elements' entries, and its own part of the workspace.
        unsafe { kernel.launch_in_parts(blocks, at_once, Words(words.iter().map(value).collect::<SmallVec<_>>())) }
    }
}
