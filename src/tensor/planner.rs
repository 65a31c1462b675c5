//! Choosing which tensors to permute and how to cut the work, by a rough model of the time that each choice takes.

use std::cmp::Reverse;
use std::ptr::null_mut;

use super::blocks::{ALIGNMENT, Blocks, Form};
use super::expression::{Index, Role};
use crate::error::{Result, ensure};
use crate::scalar::ScalarType;
use crate::spec::{Memory, Runs};

/// Only the ratios matter, and only roughly.
struct Speeds {
    /// Seconds for a real multiplication, a byte of memory and a call.
    multiplication: f64,
    byte: f64,
    call: f64,
    /// A product's side works at half speed at this size.
    half_side: f64,
}

const GPU: Speeds = Speeds { multiplication: 4e-14, byte: 4e-13, call: 5e-6, half_side: 24.0 };
const CPU: Speeds = Speeds { multiplication: 2e-11, byte: 6e-11, call: 2e-7, half_side: 6.0 };
/// Seconds for a byte and for a run across the link.
const LINK: [f64; 2] = [2e-11, 1e-8];
/// What a product pays for a matrix with no contiguous side.
const SCATTERED: f64 = 4.0;
/// The model is rough, so permuting must promise this gain.
const MARGIN: f64 = 1.2;

impl Speeds {
    fn seconds(&self, blocks: &Blocks) -> f64 {
        let mut cuts = [1.0; 4];
        for (index, &size) in blocks.indices.iter().zip(&blocks.sizes) {
            cuts[index.role as usize] *= index.extent.div_ceil(size) as f64;
        }
        let [batches, rows, columns, terms] = cuts;
        let steps = batches * rows * columns * terms;
        // A block is fetched again whenever another has come between.
        let fetches = [
            if terms > 1.0 { steps } else { batches * rows },
            if terms * columns > 1.0 { steps } else { batches },
            batches * rows * columns,
        ];

        let (loops, size) = (blocks.loops(&blocks.sizes), blocks.scalar.size() as f64);
        let [m, n, k, count] = loops.product.map(|axis| axis.extent as f64);
        let is_scattered = [0, 1, 2].map(|matrix| {
            let sides = loops.sides(matrix).into_iter().filter(|side| side.extent > 1);
            let least = sides.map(|side| side.strides[matrix]).min();
            least.unwrap_or(loops.product[3].strides[matrix]) > 1
        });
        let entries = [m * k, k * n, 2.0 * m * n].into_iter().zip(is_scattered);
        let bytes: f64 =
            entries.map(|(entries, is_scattered)| entries * size * if is_scattered { SCATTERED } else { 1.0 }).sum();
        let padded: f64 = [m, n, k].map(|side| side + side.min(self.half_side)).iter().product();
        let slowdown = if is_scattered.contains(&true) { SCATTERED } else { 1.0 }
            * if blocks.scalar.is_complex() { 4.0 } else { 1.0 };
        let mut computing = steps
            * loops.calls() as f64
            * (self.call + count * (padded * slowdown * self.multiplication + bytes * self.byte));

        let mut copying = 0.0;
        for (tensor, fetches) in fetches.into_iter().enumerate() {
            let bytes = blocks.bytes(tensor) as f64;
            if blocks.is_permuted[tensor] {
                computing += fetches * (self.call + 2.5 * bytes * self.byte);
            }
            if blocks.is_streamed[tensor] {
                let copy =
                    blocks.copy(tensor, &blocks.sizes, [(Form::Stored, null_mut()), (Form::Arrived, null_mut())]);
                let mut runs = Runs::of(&copy);
                let calls = runs.len() as f64;
                copying += fetches
                    * (bytes * LINK[0]
                        + calls * (self.call + runs.next().map_or(0.0, |runs| runs.count as f64) * LINK[1]));
            }
        }
        // The first copy or the last product has nothing to overlap with.
        computing.max(copying)
            + computing.min(copying) / steps
            + if copying > 0.0 { 4.0 * steps * self.call } else { 0.0 }
    }

    /// Halves one role after another until the blocks fit, and then for as long as that saves time.
    fn cut(&self, mut blocks: Blocks, budget: usize) -> (f64, Blocks) {
        let mut seconds = self.seconds(&blocks);
        loop {
            let bytes = blocks.buffers().1;
            let halves = Role::ALL.into_iter().filter_map(|role| {
                let place = (0..blocks.sizes.len())
                    .find(|&place| blocks.indices[place].role == role && blocks.sizes[place] > 1)?;
                let mut half = blocks.clone();
                half.sizes[place] = half.sizes[place].div_ceil(2);
                let saved = |tensor| blocks.copies(tensor) as f64 * (blocks.bytes(tensor) - half.bytes(tensor)) as f64;
                let saved: f64 = (0..3).map(saved).sum();
                (saved > 0.0).then(|| (self.seconds(&half), saved, half))
            });
            // Where memory is short, the least loss for each byte saved comes first.
            let loss = |&(new, saved, _): &(f64, f64, Blocks)| {
                if bytes > budget && new > seconds { (new - seconds) / saved } else { new - seconds }
            };
            match halves.min_by(|a, b| loss(a).total_cmp(&loss(b))) {
                Some((new, _, half)) if bytes > budget || new < 0.999 * seconds => (seconds, blocks) = (new, half),
                _ => return (seconds, blocks),
            }
        }
    }
}

/// What is left of a budget after some bytes of the caller's, and the least that the streamed tensors take.
pub(super) fn spare_bytes(budget: usize, taken: usize, is_streamed: [bool; 3]) -> Result<usize> {
    let least = taken + 2 * ALIGNMENT * is_streamed.iter().filter(|&&own| own).count();
    ensure!(budget >= least, InvalidArgument, "the workspace has {budget} bytes; this contraction needs {least}");
    Ok(budget - least)
}

/// The quickest way within the budget, for a backend that computes in that memory. No extent is zero.
pub(super) fn plan(
    scalar: ScalarType,
    indices: &[Index],
    is_streamed: [bool; 3],
    memory: Memory,
    budget: usize,
) -> Result<Blocks> {
    spare_bytes(budget, 0, is_streamed)?;
    let speeds = if memory == Memory::Device { GPU } else { CPU };
    // A role's indices may follow the order of either of its tensors.
    let mut orders: Vec<Vec<Index>> = Vec::new();
    for choice in 0..1 << Role::ALL.len() {
        let mut order = indices.to_vec();
        order.sort_by_key(|index| {
            (index.role, Reverse(index.strides[index.role.tensors()[choice >> index.role as usize & 1]]))
        });
        if !orders.iter().any(|other| other.iter().zip(&order).all(|(a, b)| a.letter == b.letter)) {
            orders.push(order);
        }
    }
    let ways = (0..8)
        .flat_map(|choice| orders.iter().map(move |order| ([0, 1, 2].map(|tensor| choice >> tensor & 1 == 1), order)));
    let plans = ways.map(|(is_permuted, order)| {
        let sizes = order.iter().map(|index| index.extent).collect();
        speeds.cut(Blocks { scalar, indices: order.clone(), sizes, is_streamed, is_permuted }, budget)
    });
    let doubted =
        |(seconds, blocks): &(f64, Blocks)| seconds * if blocks.is_permuted.contains(&true) { MARGIN } else { 1.0 };
    let best =
        plans.filter(|(_, blocks)| blocks.buffers().1 <= budget).min_by(|a, b| doubted(a).total_cmp(&doubted(b)));
    Ok(best.expect("single entries fit with nothing permuted").1)
}
