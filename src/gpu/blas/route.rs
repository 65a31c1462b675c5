//! Which of the ways to compute some products is the quickest. The figures were measured on an H100.

use super::job::{DEPTH, Tile};
use super::sets_of_sums;
use crate::gpu::Capabilities;
use crate::scalar::ScalarType;
use crate::spec::Products;
use crate::spec::tensor::pairs;

/// Up to this many multiplications, a call takes little more than its launch, and ours is the quicker.
const LAUNCH_BOUND: f64 = 4e6;
/// From this many, a second launch is no loss.
const SECOND_LAUNCH: f64 = 1.5e8;
/// Sums of this many terms repay being cut, or being passed through the workspace.
const LONG: usize = 512;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    /// Our kernels.
    Own,
    /// The vendor's routine.
    Vendor,
    /// The vendor's GEMM into the workspace, for a rank update.
    Sums,
}

impl Route {
    pub(super) fn new(products: &Products, device: &Capabilities) -> Self {
        let &Products { m, n, k, count, update, .. } = products;
        let (work, small) = (products.multiplications() * count as f64, Tile::SMALL.side);
        let is_brief = work <= LAUNCH_BOUND || (work <= 5.0 * LAUNCH_BOUND && m.min(n) >= 4 * small);
        // With so few terms, an update is mostly the writing of C, in which our kernel is the quicker.
        let is_shallow =
            update.is_some() && k <= 4 * DEPTH && products.scalar == ScalarType::C64 && device.architecture == "sm_90";
        if is_brief || is_shallow {
            return Self::Own;
        } else if update.is_none() {
            // The libraries cut a long sum among multiprocessors only in a lone GEMM.
            let is_starved = k >= LONG && count * m.div_ceil(small) * n.div_ceil(small) < device.multiprocessors;
            return if count > 1 && (n == 1 || is_starved) { Self::Own } else { Self::Vendor };
        }
        // A rank update gives each square of its triangle to one multiprocessor, so the last round may leave many idle.
        let squares = pairs(n.div_ceil(if n < 1024 { small } else { 2 * small }));
        let busy = squares as f64 / squares.next_multiple_of(device.multiprocessors) as f64;
        let is_uneven =
            if products.adds_mirror() { busy < 0.73 } else { squares < device.multiprocessors && busy < 0.6 };
        if is_uneven && k >= LONG / 2 && work > SECOND_LAUNCH { Self::Sums } else { Self::Vendor }
    }
}

/// The blocks of a tiled kernel for each part of k. Cut sums of a mirrored product need the whole square.
pub(super) fn squares(products: &Products, tile: Tile, splits: usize) -> usize {
    let [rows, columns] = [products.m, products.n].map(|side| side.div_ceil(tile.side));
    let is_whole = products.update.is_none() || (products.adds_mirror() && splits > 1);
    if is_whole { products.count * rows * columns } else { pairs(rows) }
}

/// The tile of our own kernel, and the parts that k is cut into.
pub(super) fn tiling(products: &Products, device: &Capabilities) -> (Tile, usize) {
    let &Products { scalar, m, n, k, count, .. } = products;
    // In multiplications of one multiprocessor.
    let cost = |&(tile, splits): &(Tile, usize)| {
        let passes = if products.adds_mirror() && splits == 1 { 2 } else { 1 };
        let terms = passes * k.div_ceil(splits).next_multiple_of(DEPTH) + 2 * DEPTH;
        let blocks = (squares(products, tile, splits) * splits).div_ceil(device.multiprocessors);
        let idle = if blocks < tile.resident() { 1.15 } else { 1.0 };
        let each = if scalar.is_complex() { 4.0 } else { 1.0 } + 32.0 / tile.side as f64;
        let finish = if splits > 1 { 6e5 + (splits * count * m * n * scalar.size()) as f64 * 0.06 } else { 0.0 };
        blocks as f64 * (tile.side * tile.side) as f64 * terms as f64 * each * idle + finish
    };
    let choices = [Tile::large(scalar, device), Tile::SMALL].into_iter().flat_map(|tile| {
        let filling = (1..=8).map(move |blocks| blocks * device.multiprocessors / squares(products, tile, 2));
        filling.chain([1]).map(move |splits| (tile, splits.min(sets_of_sums(products)).min(k / DEPTH).max(1)))
    });
    let (_, best) =
        choices.map(|choice| (cost(&choice), choice)).min_by(|a, b| a.0.total_cmp(&b.0)).expect("there are choices");
    best
}
