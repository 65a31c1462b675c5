//! Fused operators: one kernel from the input vectors to the output vectors.

mod block_sums;
mod dense;
mod frame;
mod grid;
mod order;
mod points;

use std::any::Any;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use self::dense::Dense;
use self::frame::{Block, Design, Frame, Word};
use self::order::better_order;
use self::points::AtPoints;
use super::runtime::{Kernel, Runtime, Scratch};
use super::source::Words;
use super::{Driver, LaunchTable};
use crate::backend::{Device, Fusion, Memo, OperatorKernel};
use crate::error::Result;
use crate::once::OnceTry;
use crate::spec::{Bindings, OperatorSpec};

/// The most memory for cubes that do not fit shared memory, unless one block needs more.
const WORKSPACE_BYTES: usize = 64 << 20;
/// The parts of a composite that may run at once. More took longer to start on an H100.
const CHAINS: usize = 4;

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
    tables: Vec<Scratch<D>>,
    design: Box<dyn Design>,
    runtime: Arc<Runtime<D>>,
}

fn build<D: Driver>(
    runtime: &Arc<Runtime<D>>,
    spec: &OperatorSpec,
    design: &dyn Design,
    [is_reordered, has_native_atomics]: [bool; 2],
) -> Result<Built<D>> {
    let (source, words) = Frame::emit(spec, design, is_reordered, has_native_atomics);
    Ok((runtime.build(&source)?, words))
}

pub(super) fn kernel<D: Driver>(runtime: &Arc<Runtime<D>>, table: &LaunchTable, spec: &OperatorSpec) -> Result<Fusion> {
    let device = runtime.driver.capabilities();
    let design: std::result::Result<Box<dyn Design>, String> = match spec.grid() {
        Some(grid) => grid::Plan::new(spec, grid, device, table).map(|plan| Box::new(plan) as _),
        None if spec.is_at_points => Ok(Box::new(AtPoints::new(spec, device))),
        None => Dense::new(spec, device).map(|dense| Box::new(dense) as _),
    };
    let design = match design {
        Ok(design) => design,
        Err(reason) => return Ok(Fusion::Impossible(reason)),
    };
    let order = if runtime.is_capturing() { None } else { better_order(spec)? };
    let tables =
        design.tables(spec, order.as_deref())?.iter().map(|table| runtime.upload(table)).collect::<Result<_>>()?;
    let order = order.map(|order| runtime.upload(bytemuck::cast_slice(&order))).transpose()?;
    let (native, block, mut workspace) =
        (build(runtime, spec, &*design, [order.is_some(), true])?, design.block(), None);
    if !block.fits_shared {
        let block_bytes = block.size * spec.function.scalar.size();
        let blocks = (WORKSPACE_BYTES / block_bytes).clamp(1, spec.elements.div_ceil(block.elements) * spec.columns);
        workspace = Some((Mutex::new(runtime.scratch(blocks * block_bytes)?), blocks));
    }
    Ok(Fusion::Fused(Box::new(Fused {
        native,
        portable: OnceLock::new(),
        workspace,
        order,
        spec: spec.clone(),
        tables,
        design,
        runtime: runtime.clone(),
    })))
}

impl<D: Driver> OperatorKernel for Fused<D> {
    fn description(&self) -> String {
        let Block { elements, threads, size, fits_shared } = self.design.block();
        let (bytes, memory) = (size * self.spec.function.scalar.size(), if fits_shared { "shared" } else { "global" });
        let order = if self.order.is_some() { ", in the order of their nodes" } else { "" };
        format!(
            "{} in blocks of {elements} elements, {threads} threads and {bytes} {memory} bytes{order}",
            self.design.method()
        )
    }

    unsafe fn apply(&self, bindings: &Bindings) -> Result<()> {
        let workspace = self.workspace.as_ref().map(|(scratch, blocks)| (scratch.lock(), *blocks));
        let (kernel, blocks, words) =
            self.bind(bindings, workspace.as_ref().map_or(0, |(scratch, _)| scratch.pointer as usize))?;
        // SAFETY: each block touches its own elements' entries, and its own part of the workspace.
        unsafe { kernel.launch_in_parts(blocks, workspace.as_ref().map_or(usize::MAX, |(_, blocks)| *blocks), words) }
    }
}

impl<D: Driver> Fused<D> {
    /// The kernel for these arrays, with its blocks and arguments.
    fn bind(&self, bindings: &Bindings, workspace: usize) -> Result<(&Kernel<D, Words>, usize, Words)> {
        let mut outputs = self.spec.outputs.iter().zip(bindings.outputs);
        let (kernel, words) = match outputs
            .all(|(port, binding)| port.is_exclusive || self.runtime.driver.adds_natively(binding.values))
        {
            true => &self.native,
            false => self
                .portable
                .get_or_try(|| build(&self.runtime, &self.spec, &*self.design, [self.order.is_some(), false]))?,
        };
        let value = |word: &Word| match *word {
            Word::Fixed(value) => value,
            Word::Context => bindings.context as usize,
            Word::Workspace => workspace,
            Word::Order => self.order.as_ref().map_or(0, |order| order.pointer as usize),
            Word::Table(index) => self.tables[index].pointer as usize,
            Word::Orientation(index) => bindings.port(index).orientation as usize,
            Word::Values(index) => bindings.port(index).values as usize,
            Word::Offsets(index) => bindings.port(index).offsets as usize,
            Word::Overwrites(index) => bindings.port(index).overwrites.into(),
        };
        Ok((kernel, self.blocks(), Words(words.iter().map(value).collect())))
    }

    fn blocks(&self) -> usize {
        self.spec.elements.div_ceil(self.design.block().elements) * self.spec.columns
    }
}

/// # Safety
/// As for [`Backend::apply_together`](crate::backend::Backend::apply_together).
pub(super) unsafe fn apply_together<D: Driver>(
    runtime: &Runtime<D>,
    calls: &[(&dyn OperatorKernel, Bindings)],
    memo: &mut Memo,
) -> Result<()> {
    let (mut launches, mut chains) = (Vec::with_capacity(calls.len()), CHAINS);
    for (kernel, bindings) in calls {
        let own: &Fused<D> = (*kernel as &dyn Any).downcast_ref().expect("the kernel is this backend's");
        if own.workspace.is_some() || own.blocks() > runtime.driver.capabilities().max_blocks {
            // SAFETY: the requirements are this function's.
            return calls.iter().try_for_each(|(kernel, bindings)| unsafe { kernel.apply(bindings) });
        }
        // Only atomic additions may meet.
        if bindings.writes_context || own.spec.outputs.iter().any(|port| port.is_exclusive) {
            chains = 1;
        }
        launches.push(own.bind(bindings, 0)?);
    }
    // SAFETY: each block touches its own elements' entries, and every kernel has elements.
    unsafe { runtime.launch_together(launches, chains, memo) }
}
