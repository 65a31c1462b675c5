//! Permutations and the packing of pairs.

use std::sync::Arc;

use num_complex::Complex64;

use super::Driver;
use super::runtime::{Family, Runtime};
use super::source::{Source, arguments};
use crate::error::Result;
use crate::scalar::ScalarType;
use crate::spec::tensor::{pairs, strict_pairs_before};
use crate::spec::{Axis, MAX_RANK, PairPacking, PairTask, Permutation};

const THREADS: usize = 256;
/// The entries of a tile, whose sides are powers of two.
const ENTRIES: usize = 2048;
const MAX_SIDE: usize = 512;
/// The entries that make an access to memory efficient.
const RUN: usize = 64;

#[repr(C)]
struct Tiles {
    axes: [Axis<2>; MAX_RANK],
    rank: usize,
    across: usize,
    extents: [usize; 2],
    width: usize,
    transposes: usize,
    constant: Complex64,
    beta: Complex64,
}

#[repr(C)]
struct Pairs {
    strides: [usize; 4],
    extent: usize,
    first_row: usize,
    first_strict_row: usize,
    pitch: usize,
    task: usize,
    beta: Complex64,
}

arguments! {
    struct PermuteArguments {
        tiles: Tiles = "const Tiles",
        source: *const u8 = "const scalar *",
        target: *mut u8 = "scalar *",
    }
}

arguments! {
    struct PairArguments {
        pairs: Pairs = "const Pairs",
        tensor: *mut u8 = "scalar *",
        plus: *mut u8 = "scalar *",
        minus: *mut u8 = "scalar *",
    }
}

pub(super) struct TensorKernels<D: Driver> {
    permutations: Family<D, PermuteArguments>,
    packings: Family<D, PairArguments>,
}

fn declare<A>(source: &mut Source<A>, scalar: ScalarType) {
    source.numbers(scalar, scalar.real().size());
    for (name, value) in [("MAX_RANK", MAX_RANK), ("ENTRIES", ENTRIES), ("MAX_SIDE", MAX_SIDE)] {
        source.constant(&format!("unsigned {name}"), value);
    }
}

impl Tiles {
    fn new(permutation: &Permutation) -> Self {
        let (own, leading) = (&permutation.axes, permutation.leading_source_axis());
        let limit = if leading == 0 { own.len() } else { leading };
        let across = (1..limit).find(|&count| Axis::volume(&own[..count]) >= RUN).unwrap_or(limit);
        let mut axes = [Axis::UNIT; MAX_RANK];
        axes[..own.len()].copy_from_slice(own);
        axes[across..own.len()].sort_unstable_by_key(|axis| axis.strides[0]);
        let extents = [Axis::volume(&axes[..across]), Axis::volume(&axes[across..])];
        let widest = (ENTRIES / extents[1].next_power_of_two()).clamp(RUN, MAX_SIDE);
        let width = extents[0].next_power_of_two().clamp(ENTRIES / MAX_SIDE, widest);
        let &Permutation { constant, beta, .. } = permutation;
        Self { axes, rank: own.len(), across, extents, width, transposes: usize::from(leading > 0), constant, beta }
    }
}

impl<D: Driver> TensorKernels<D> {
    pub(super) fn new(runtime: Arc<Runtime<D>>) -> Self {
        let templates = concat!(include_str!("kernels/number.cuh"), include_str!("kernels/tensor.cuh"));
        Self {
            permutations: Family::new(runtime.clone(), THREADS, templates),
            packings: Family::new(runtime, THREADS, templates),
        }
    }

    /// # Safety
    /// As for [`Backend::permute`](crate::backend::Backend::permute).
    pub(super) unsafe fn permute(&self, permutation: &Permutation) -> Result<()> {
        let &Permutation { scalar, source, target, .. } = permutation;
        let kernel = self.permutations.kernel("permute", scalar, |source| {
            declare(source, scalar);
            source.shared_bytes = 4 * MAX_SIDE * size_of::<usize>() + (ENTRIES + MAX_SIDE) * scalar.size();
            source.statement("permute(block, tiles, source, target)");
        })?;
        let tiles = Tiles::new(permutation);
        let blocks = tiles.extents[0].div_ceil(tiles.width) * tiles.extents[1].div_ceil(ENTRIES / tiles.width);
        // SAFETY: the kernel touches the entries that the axes reach.
        unsafe { kernel.launch(blocks, PermuteArguments { tiles, source, target }) }
    }

    /// # Safety
    /// As for [`Backend::pack_pairs`](crate::backend::Backend::pack_pairs).
    pub(super) unsafe fn pack_pairs(&self, packing: &PairPacking) -> Result<()> {
        let &PairPacking { scalar, task, tensor, strides, extent, ref rows, parts: [plus, minus], pitch } = packing;
        let kernel = self.packings.kernel("pack_pairs", scalar, |source| {
            declare(source, scalar);
            source.statement("pack_pairs(block, pairs, tensor, plus, minus)");
        })?;
        let (task, beta) = match task {
            PairTask::Pack => (0, Complex64::ZERO),
            PairTask::PackWeighted => (1, Complex64::ZERO),
            PairTask::Unpack(beta) => (2, beta),
        };
        let (blocks, first_strict_row) = (rows.len() * pairs(extent.div_ceil(16)), strict_pairs_before(rows.start));
        let pairs = Pairs { strides, extent, first_row: rows.start, first_strict_row, pitch, task, beta };
        // SAFETY: the kernel touches the entries that the packing describes.
        unsafe { kernel.launch(blocks, PairArguments { pairs, tensor, plus, minus }) }
    }
}
