//! Interp and grad: dividing a batch into tiles, and the tiles among threads.

use std::sync::Arc;

use super::simd::{Real, stream_fence, with_isa};
use super::threads::{Shared, Threads};
use super::tile::{Plan, SMALL_SCRATCH, Tile};
use super::within::FEW_ELEMENTS;
use crate::backend::BasisKernel;
use crate::error::{Result, checked_size};
use crate::host_buffer::CACHE_LINE;
use crate::spec::{BasisShape, BasisSpec, BasisTask, Batch, InstructionSet};

/// A call that touches less than this is near enough to the core that prefetching only costs time.
const PREFETCHING_BYTES: usize = 2 << 20;
/// A batch that moves more than this does not stay in the last-level cache, so its output bypasses it.
const STREAMING_BYTES: usize = 24 << 20;

pub(super) struct Contractions<T> {
    /// SIMD across elements.
    wide: Plan<T>,
    /// One element at a time, for those that would leave a pack mostly empty.
    narrow: Plan<T>,
    shape: BasisShape,
    task: BasisTask,
    description: String,
    threads: Arc<Threads>,
}

impl<T: Real> Contractions<T> {
    pub(super) fn new(spec: &BasisSpec, task: BasisTask, simd: InstructionSet, threads: Arc<Threads>) -> Self {
        let (shape, plan) = (spec.shape(), |packs| with_isa!(packs, S => Plan::new::<S>(spec, task, simd)));
        let [wide, narrow] = [simd, InstructionSet::Scalar].map(|simd| plan(simd).expect("detected at creation"));
        let description = format!("{simd} tiles of {} elements, {}", wide.tile_elements(), wide.summary());
        Self { wide, narrow, shape, task, description, threads }
    }
}

impl<T: Real> BasisKernel for Contractions<T> {
    fn description(&self) -> String {
        self.description.clone()
    }

    unsafe fn apply(&self, elements: usize, input: *const u8, output: *mut u8) -> Result<()> {
        let batch = Batch::new(self.shape, self.task, elements);
        let values = self.shape.nodes() + self.shape.fields(self.task.modes) * self.shape.points();
        let bytes = elements * self.shape.components * values * size_of::<T>();
        let is_few = elements <= FEW_ELEMENTS || self.wide.scratch_bytes() > SMALL_SCRATCH.max(2 * bytes);
        let plan = if is_few { &self.narrow } else { &self.wide };

        // The elements that do not fill a pack get a tile of their own, so that the others need no masks.
        let (tile_elements, packed) = (plan.tile_elements(), batch.elements - batch.elements % plan.lanes());
        let packed_tiles = packed.div_ceil(tile_elements);
        let tiles = (packed_tiles + usize::from(packed < batch.elements)) * batch.components;

        let is_aligned = output.addr().is_multiple_of(CACHE_LINE) && packed == batch.elements;
        let output_entries = if self.task.transposed { self.shape.nodes() } else { self.shape.points() };
        let can_stream = if batch.output.element == 1 { is_aligned } else { batch.output.element == output_entries };
        let streams = bytes > STREAMING_BYTES && !self.task.add && plan.lanes() > 1 && can_stream;
        let (input, output) = (Shared::<T>::new(input), Shared::<T>::new(output));
        let tile = |index: usize| {
            let (column, component) = (index / batch.components, index % batch.components);
            let (first, end) =
                if column < packed_tiles { (column * tile_elements, packed) } else { (packed, batch.elements) };
            Tile {
                input: input.at(component * batch.input.component + first * batch.input.element),
                output: output.at(component * batch.output.component + first * batch.output.element),
                elements: tile_elements.min(end - first),
                batch,
                streams,
            }
        };

        let parts = self.threads.parts(tiles, bytes);
        let needed = checked_size("the scratch size in bytes", &[parts, plan.scratch_bytes()])?;
        self.threads.with_scratch(needed, |scratch| {
            let scratch = Shared::<u8>::new(scratch);
            self.threads.split(tiles, parts, |part, range| {
                for index in range.clone() {
                    let next = (bytes > PREFETCHING_BYTES && index + 1 < range.end).then(|| tile(index + 1));
                    // SAFETY: the tiles are disjoint parts of the batch, and each thread has its own scratch.
                    unsafe { plan.run(&tile(index), next.as_ref(), scratch.at(part * plan.scratch_bytes())) };
                }
                if streams {
                    stream_fence();
                }
            })
        })
    }
}
