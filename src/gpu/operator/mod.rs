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
use smallvec::SmallVec;

use self::dense::Dense;
use self::frame::{Block, Design, Frame, Word};
use self::order::better_order;
use self::points::AtPoints;
use super::runtime::{Kernel, Runtime, Scratch};
use super::source::Words;
use super::together::Call;
use super::vector::VectorKernels;
use super::{Driver, LaunchTable};
use crate::backend::{Device, Fusion, OperatorKernel, Sum};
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

/// The launches of a sum, unless they are better queued one by one.
pub(super) fn calls<D: Driver>(sum: &Sum, vectors: &VectorKernels<D>) -> Result<Option<SmallVec<Call<D>, 2>>> {
    let terms = || {
        sum.terms.iter().map(|(kernel, bindings)| {
            ((*kernel as &dyn Any).downcast_ref::<Fused<D>>().expect("the kernel is this backend's"), bindings)
        })
    };
    // A launch on its own overlaps the one before, which gains more once the host is ahead of the device.
    let is_long = |own: &Fused<D>| own.blocks() > own.runtime.driver.capabilities().multiprocessors;
    let is_alone = sum.terms.len() == 1;
    if terms().any(|(own, _)| own.workspace.is_some() || is_alone && is_long(own)) {
        return Ok(None);
    }
    // Only atomic additions may meet.
    let is_serial =
        terms().any(|(own, bindings)| bindings.writes_context || own.spec.outputs.iter().any(|port| port.is_exclusive));
    let (chains, mut calls) = (if is_serial { 1 } else { CHAINS }, SmallVec::new());
    if let Some((scalar, len, start)) = sum.zeroed {
        let Some(call) = vectors.zeroing(scalar, len, start)? else { return Ok(None) };
        calls.push(call);
    }
    let first = calls.len();
    for (index, (own, bindings)) in terms().enumerate() {
        let (kernel, blocks, words) = own.bind(bindings, 0)?;
        let after = index.checked_sub(chains).map(|earlier| first + earlier).or(first.checked_sub(1));
        let Some(call) = kernel.call(blocks, words, after) else { return Ok(None) };
        calls.push(call);
    }
    Ok(Some(calls))
}
