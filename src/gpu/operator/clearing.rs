//! Zeroing a large output just before it is added to, while its zeros are still in the second-level cache.
//!
//! The blocks run in stages, one launch each, and each stage zeroes the pages that the next is the first to touch.
//! Against zeroing it all first, that spares the memory one write and one read of the output.

use std::ops::Range;
use std::sync::Arc;

use super::plan::knob;
use crate::backend::Device;
use crate::error::Result;
use crate::gpu::Driver;
use crate::gpu::runtime::{Kernel, Runtime, Scratch};
use crate::gpu::source::{Source, arguments};
use crate::spec::{IndexSet, Memory, OperatorSpec};

pub(super) const TEMPLATES: &str = include_str!("../kernels/clearing.cuh");
/// The values in a page.
pub(super) const PAGE: usize = 256;
const THREADS: usize = 128;
/// A stage zeroes one such share of the cache.
const CACHE_SHARES: usize = 8;
/// A stage has at least this many blocks for each multiprocessor, so that its start and end count for little.
const MIN_BLOCKS_EACH: usize = 16;

arguments! {
    struct ClearArguments {
        pages: *const u8 = "const void *",
        count: usize = "size_type",
        vector: *mut u8 = "void *",
        len: usize = "size_type",
    }
}

/// One launch: its blocks, and the part of the list of pages that they zero.
pub(super) struct Stage {
    pub(super) blocks: Range<usize>,
    pub(super) pages: Range<usize>,
}

pub(super) struct Clearing<D: Driver> {
    /// An output port with the vector.
    pub(super) port: usize,
    pub(super) len: usize,
    pub(super) stages: Vec<Stage>,
    /// The pages in the order that they are first touched, and then those that never are.
    pages: Scratch<D>,
    /// Zeroes the pages of the first stage.
    opener: Kernel<D, ClearArguments>,
}

/// The pages in order, and where each stage's blocks and its own pages end.
fn divide(
    spec: &OperatorSpec,
    vector: usize,
    [pages, tile_elements, stage_pages, min_blocks]: [usize; 4],
) -> Result<(Vec<u32>, Vec<[usize; 2]>)> {
    let (mut seen, mut order, mut ends) = (IndexSet::new(pages)?, Vec::with_capacity(pages), Vec::new());
    let blocks = spec.elements.div_ceil(tile_elements);
    for block in 0..blocks {
        let elements = block * tile_elements..spec.elements.min((block + 1) * tile_elements);
        for port in spec.outputs.iter().filter(|port| port.vector == vector) {
            for element in elements.clone() {
                port.restriction.indices(element).for_each(|index| {
                    if seen.insert(index / PAGE) {
                        order.push((index / PAGE) as u32);
                    }
                });
            }
        }
        let [first_block, first_page] = ends.last().copied().unwrap_or_default();
        let is_full = order.len() - first_page >= stage_pages && block + 1 - first_block >= min_blocks;
        if is_full && blocks - block > min_blocks || block + 1 == blocks {
            ends.push([block + 1, order.len()]);
        }
    }
    order.extend((0..pages).filter(|&page| !seen.contains(page)).map(|page| page as u32));
    Ok((order, ends))
}

impl<D: Driver> Clearing<D> {
    /// The stages for the longest output that elements share, if they are worth having.
    pub(super) fn new(runtime: &Arc<Runtime<D>>, spec: &OperatorSpec, tile_elements: usize) -> Result<Option<Self>> {
        let shared = spec.outputs.iter().enumerate().filter(|(_, port)| !port.is_exclusive);
        let Some((len, port)) = shared.map(|(index, port)| (port.restriction.shape().len, index)).max() else {
            return Ok(None);
        };
        let (scalar, pages) = (spec.function.scalar, len.div_ceil(PAGE));
        let stage_pages = knob("SF_STAGE")
            .map_or(runtime.driver.capabilities().staging_cache_bytes.unwrap_or(0) / CACHE_SHARES, |kb| kb << 10)
            / (PAGE * scalar.size());
        if stage_pages == 0 || pages < 2 * stage_pages || u32::try_from(pages).is_err() || runtime.is_capturing() {
            return Ok(None);
        }
        let min_blocks = knob("SF_MINB").unwrap_or(MIN_BLOCKS_EACH) * runtime.driver.capabilities().multiprocessors;
        let (order, ends) = divide(spec, spec.outputs[port].vector, [pages, tile_elements, stage_pages, min_blocks])?;
        // Elements in a scattered order touch most pages at once.
        if 2 * ends[0][1] > pages || ends.len() < 2 {
            return Ok(None);
        }

        let stage = |(index, &[end, own_pages]): (usize, &[usize; 2])| Stage {
            blocks: index.checked_sub(1).map_or(0, |previous| ends[previous][0])..end,
            pages: own_pages..ends.get(index + 1).map_or(pages, |next| next[1]),
        };
        let list = runtime.scratch(size_of_val(&order[..]))?;
        // SAFETY: both arrays have this size, and the host's outlives the wait.
        unsafe { runtime.transfer(Memory::Device, list.pointer, order.as_ptr().cast(), size_of_val(&order[..]))? };
        runtime.synchronize()?;
        let mut source = Source::new("clear", scalar, THREADS, TEMPLATES);
        source.constant("unsigned PAGE", PAGE);
        source.statement("Clearing(pages, count).run(vector, len)");
        let stages = ends.iter().enumerate().map(stage).collect();
        Ok(Some(Self { port, len, stages, pages: list, opener: runtime.build(&source)? }))
    }

    /// Zeroes the first stage's pages, and then launches each stage with the address of the pages that it zeroes.
    ///
    /// # Safety
    /// The vector has [`Clearing::len`] values.
    pub(super) unsafe fn run(&self, vector: *mut u8, launch: impl Fn(&Stage, usize) -> Result<()>) -> Result<()> {
        let (pages, count) = (self.pages.pointer.cast_const(), self.stages[0].pages.start);
        // SAFETY: the list has this many pages, and the kernel stays below `len`.
        unsafe { self.opener.launch(count.div_ceil(2), ClearArguments { pages, count, vector, len: self.len })? };
        let address =
            |own: &Range<usize>| if own.is_empty() { 0 } else { pages as usize + own.start * size_of::<u32>() };
        self.stages.iter().try_for_each(|stage| launch(stage, address(&stage.pages)))
    }
}
