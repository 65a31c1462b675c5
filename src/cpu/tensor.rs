//! Permutations and the packing of pairs, in tiles that stay in the first-level cache.

use super::threads::Threads;
use crate::error::Result;
use crate::scalar::{Scalar, plus_scaled};
use crate::spec::tensor::{pair, pairs, strict_pairs_before};
use crate::spec::{Axis, PairPacking, PairTask, Permutation};

const SIDE: usize = 32;
/// The longest run of a tile that needs no transposition.
const RUN: usize = 4096;

/// # Safety
/// As for [`Backend::permute`](crate::backend::Backend::permute).
pub(super) unsafe fn permute<T: Scalar>(threads: &Threads, permutation: &Permutation) -> Result<()> {
    // A tile spans the target's fastest axis, and the source's fastest or else the target's next.
    let (mut outer, leading) = (permutation.axes.clone(), permutation.leading_source_axis());
    outer.push(Axis::UNIT);
    let (across, along) = (outer.remove(leading.max(1)), outer.remove(0));
    let (run, bytes) = (if leading == 0 { RUN } else { SIDE }, 2 * Axis::volume(&permutation.axes) * size_of::<T>());
    let counts = [along.extent.div_ceil(run), across.extent.div_ceil(SIDE)];
    let tiles = counts[0] * counts[1] * Axis::volume(&outer);
    threads.split(tiles, threads.parts(tiles, bytes), |_, range| {
        let (constant, beta) = (T::narrow(permutation.constant), T::narrow(permutation.beta));
        let (source, target) = (permutation.source.cast::<T>(), permutation.target.cast::<T>());
        for tile in range {
            let [x, y] = [tile % counts[0] * run, tile / counts[0] % counts[1] * SIDE];
            let (origin, len) = (Axis::offsets(&outer, tile / counts[0] / counts[1]), run.min(along.extent - x));
            for y in y..across.extent.min(y + SIDE) {
                let [from, to] = [0, 1].map(|side| origin[side] + x * along.strides[side] + y * across.strides[side]);
                // SAFETY: the axes reach these entries, and the tile is this thread's.
                unsafe {
                    if !source.is_null() && beta.is_zero() && along.strides == [1, 1] {
                        target.add(to).copy_from_nonoverlapping(source.add(from), len);
                        continue;
                    }
                    for x in 0..len {
                        let value = if source.is_null() { constant } else { *source.add(from + x * along.strides[0]) };
                        let entry = target.add(to + x * along.strides[1]);
                        *entry = plus_scaled(value, beta, || *entry);
                    }
                }
            }
        }
    })
}

/// # Safety
/// As for [`Backend::pack_pairs`](crate::backend::Backend::pack_pairs).
pub(super) unsafe fn pack_pairs<T: Scalar>(threads: &Threads, packing: &PairPacking) -> Result<()> {
    let &PairPacking { task, strides, extent, ref rows, pitch, .. } = packing;
    let bytes = 2 * rows.len() * extent * extent * size_of::<T>();
    threads.split(rows.len(), threads.parts(rows.len(), bytes), |_, range| {
        let (half, [plus, minus]) = (T::narrow(0.5.into()), packing.parts.map(<*mut u8>::cast::<T>));
        let entry = |[p, q]: [usize; 2], r: usize, s: usize| {
            packing.tensor.cast::<T>().wrapping_add(p * strides[0] + q * strides[1] + r * strides[2] + s * strides[3])
        };
        for row in range {
            let [p, q] = pair(rows.start + row);
            let strict_row = rows.start + row - p - strict_pairs_before(rows.start);
            let strips = (0..extent).step_by(SIDE).flat_map(|first| (first..extent).map(move |r| (first, r)));
            for (r, s) in strips.flat_map(|(first, r)| (first..(first + SIDE).min(r + 1)).map(move |s| (r, s))) {
                // SAFETY: the packing describes these entries, and those of each row are one thread's.
                unsafe {
                    let plus = plus.add(row * pitch + pairs(r) + s);
                    let minus = (p > q && r > s).then(|| minus.add(strict_row * pitch + pairs(r) + s - r));
                    let PairTask::Unpack(beta) = task else {
                        let (straight, crossed) = (*entry([p, q], r, s), *entry([p, q], s, r));
                        let weight = if task == PairTask::Pack {
                            T::one()
                        } else if r > s {
                            half
                        } else {
                            half * half
                        };
                        *plus = weight * (straight + crossed);
                        minus.inspect(|&minus| *minus = weight * (straight - crossed));
                        continue;
                    };
                    let odd = minus.map_or(T::zero(), |minus| *minus);
                    let store = |entry: *mut T, value| *entry = plus_scaled(value, T::narrow(beta), || *entry);
                    store(entry([p, q], r, s), *plus + odd);
                    (r > s).then(|| store(entry([p, q], s, r), *plus - odd));
                    (p > q).then(|| store(entry([q, p], r, s), *plus - odd));
                    minus.inspect(|_| store(entry([q, p], s, r), *plus + odd));
                }
            }
        }
    })
}
