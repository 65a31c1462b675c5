//! Fused operators: one kernel from the input vectors to the output vectors.

mod clearing;
mod emit;
mod plan;

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use smallvec::SmallVec;

use self::clearing::{Clearing, Stage};
use self::emit::{Emitter, Word};
use self::plan::Plan;
pub(super) use self::plan::knob;
use super::runtime::{Kernel, Runtime, Scratch};
use super::source::Words;
use super::{Driver, LaunchTable};
use crate::backend::{Fusion, OperatorKernel};
use crate::error::Result;
use crate::once::OnceTry;
use crate::spec::{Bindings, OperatorSpec};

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
    clearing: Option<Clearing<D>>,
    spec: OperatorSpec,
    plan: Plan,
    runtime: Arc<Runtime<D>>,
}

fn build<D: Driver>(
    runtime: &Arc<Runtime<D>>,
    spec: &OperatorSpec,
    plan: &Plan,
    clearing: Option<&Clearing<D>>,
    has_native_atomics: bool,
) -> Result<Built<D>> {
    let (source, words) = Emitter::emit(spec, plan, clearing.map(|clearing| clearing.port), has_native_atomics);
    Ok((runtime.build(&source)?, words))
}

pub(super) fn kernel<D: Driver>(runtime: &Arc<Runtime<D>>, table: &LaunchTable, spec: &OperatorSpec) -> Result<Fusion> {
    let plan = match Plan::new(spec, runtime.driver.capabilities(), table) {
        Ok(plan) => plan,
        Err(reason) => return Ok(Fusion::Impossible(reason)),
    };
    let (mut workspace, mut clearing) = (None, None);
    if plan.fits_shared {
        clearing = Clearing::new(runtime, spec, plan.elements)?;
    } else {
        let block_bytes = plan.size * spec.function.scalar.size();
        let blocks = (WORKSPACE_BYTES / block_bytes).clamp(1, spec.elements.div_ceil(plan.elements));
        workspace = Some((Mutex::new(runtime.scratch(blocks * block_bytes)?), blocks));
    }
    Ok(Fusion::Fused(Box::new(Fused {
        native: build(runtime, spec, &plan, clearing.as_ref(), true)?,
        clearing,
        portable: OnceLock::new(),
        workspace,
        spec: spec.clone(),
        plan,
        runtime: runtime.clone(),
    })))
}

impl<D: Driver> OperatorKernel for Fused<D> {
    fn description(&self) -> String {
        let Plan { elements, threads, size, fits_shared, .. } = self.plan;
        let (bytes, memory) = (size * self.spec.function.scalar.size(), if fits_shared { "shared" } else { "global" });
        let stages = self.clearing.as_ref().map_or(String::new(), |own| format!(", in {} stages", own.stages.len()));
        format!("blocks of {elements} elements, {threads} threads and {bytes} {memory} bytes{stages}")
    }

    fn zeroes(&self) -> Option<(usize, usize)> {
        self.clearing.as_ref().map(|clearing| (self.spec.outputs[clearing.port].vector, clearing.len))
    }

    unsafe fn apply(&self, bindings: &Bindings) -> Result<()> {
        let mut outputs = self.spec.outputs.iter().zip(bindings.outputs);
        let (kernel, words) = match outputs
            .all(|(port, binding)| port.is_exclusive || self.runtime.driver.adds_natively(binding.values))
        {
            true => &self.native,
            false => self
                .portable
                .get_or_try(|| build(&self.runtime, &self.spec, &self.plan, self.clearing.as_ref(), false))?,
        };
        let workspace = self.workspace.as_ref().map(|(scratch, blocks)| (scratch.lock(), *blocks));
        let launch = |stage: &Stage, pages: usize| {
            let value = |word: &Word| match *word {
                Word::Fixed(value) => value,
                Word::Context => bindings.context as usize,
                Word::Workspace => workspace.as_ref().map_or(0, |(scratch, _)| scratch.pointer as usize),
                Word::Values(index) => bindings.port(index).values as usize,
                Word::Offsets(index) => bindings.port(index).offsets as usize,
                Word::Overwrites(index) => bindings.port(index).overwrites.into(),
                Word::Pages => pages,
                Word::PageCount => stage.pages.len(),
                Word::ClearedLen => self.clearing.as_ref().map_or(0, |clearing| clearing.len),
            };
            let at_once = workspace.as_ref().map_or(usize::MAX, |(_, blocks)| *blocks);
            let arguments = Words(words.iter().map(value).collect::<SmallVec<_>>());
            // SAFETY: each block touches its own elements' entries, its pages, and its own part of the workspace.
            unsafe { kernel.launch_in_parts(stage.blocks.clone(), at_once, arguments) }
        };
        match self.clearing.as_ref().map(|clearing| (clearing, bindings.outputs[clearing.port])) {
            // SAFETY: the port's restriction has that length.
            Some((clearing, output)) if output.overwrites => unsafe { clearing.run(output.values, launch) },
            _ => launch(&Stage { blocks: 0..self.spec.elements.div_ceil(self.plan.elements), pages: 0..0 }, 0),
        }
    }
}
