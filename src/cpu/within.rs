//! The 1D contraction of every line of a few elements, with SIMD along x. It serves where a pack would be mostly empty.

use super::simd::{Isa, Pack, Real, prefetch, vectorized};
use super::sweep::{Lines, Prefetches, Store, Sweep, SweepFn};
use crate::spec::matrix::Factor;

/// The most elements that are quicker one at a time than in a pack, whatever its lanes.
pub(super) const FEW_ELEMENTS: usize = 3;

/// The function for a step along that axis, and its coefficients. The step's entries must be neighbours along x, its
/// innermost loop must be the first of the other axes, and its source must not be its target.
pub(super) fn prepare<S: Isa, T: Real>(factor: &Factor, axis: usize) -> (SweepFn<T>, Vec<T>) {
    let coefficients = factor.matrix.transposed().values.into_iter().map(|value| T::narrow(value.into())).collect();
    (if axis == 0 { sweep::<S, T, true> } else { sweep::<S, T, false> }, coefficients)
}

/// `target[row][i] = Σ factors[row][term] · runs[term][i] + addends[row][i]`. Each array comes with its strides.
#[derive(Clone, Copy)]
struct Product<T> {
    terms: usize,
    len: usize,
    factors: (*const T, [usize; 2]),
    runs: (*const T, usize),
    target: (*mut T, usize),
    addends: [Option<(*mut T, usize)>; 2],
}

unsafe fn sweep<S: Isa, T: Real, const IS_ALONG_X: bool>(sweep: &Sweep<T>, mut prefetches: Prefetches) {
    // SAFETY: `SweepFn` requires the instruction set.
    let simd = unsafe { S::assume() };
    vectorized(
        simd,
        #[inline(always)]
        move || {
            let &Sweep { mut counts, source, target, addend, store, coefficients, inputs, outputs, .. } = sweep;
            // Loops that go on where the innermost ends join it.
            for level in [1, 2] {
                let goes_on = |lines: Lines<T>| lines.across[level] == counts[0] * lines.across[0];
                if !(goes_on(source) && goes_on(target) && addend.is_none_or(goes_on)) {
                    break;
                }
                (counts[0], counts[level]) = (counts[0] * counts[level], 1);
            }
            let (rows, len) = if IS_ALONG_X { (counts[0], outputs) } else { (outputs, counts[0]) };
            let share = match prefetches.offsets.len() {
                0 => 0,
                lines => lines.div_ceil(counts[1] * counts[2] * rows.div_ceil(9) * len.div_ceil(Pack::<S, T>::WIDTH)),
            };
            for (outer, middle) in (0..counts[2]).flat_map(|outer| (0..counts[1]).map(move |middle| (outer, middle))) {
                let mut row = 0;
                while row < rows {
                    let first =
                        |lines: Lines<T>| lines.start.wrapping_add(outer * lines.across[2] + middle * lines.across[1]);
                    let block = |lines: Lines<T>| {
                        let stride = if IS_ALONG_X { lines.across[0] } else { lines.along };
                        (first(lines).wrapping_add(row * stride), stride)
                    };
                    let (factors, runs) = match IS_ALONG_X {
                        true => ((block(source).0.cast_const(), [source.across[0], 1]), (coefficients, outputs)),
                        false => {
                            ((coefficients.wrapping_add(row), [1, outputs]), (first(source).cast_const(), source.along))
                        }
                    };
                    let addends = [addend.map(block), (store == Store::Add).then(|| block(target))];
                    let product = Product { terms: inputs, len, factors, runs, target: block(target), addends };
                    let count = match rows - row {
                        ..10 => rows - row,
                        10..14 => 6,
                        _ => 8,
                    };
                    macro_rules! each_count {
                        ($($count:literal)*) => {
                            match count {
                                $($count => multiply::<S, T, $count>(simd, product, &mut prefetches, share),)*
                                _ => unreachable!("no block has more rows"),
                            }
                        };
                    }
                    // SAFETY: `SweepFn` requires that the lines exist.
                    unsafe { each_count!(1 2 3 4 5 6 7 8 9) };
                    row += count;
                }
            }
        },
    );
}

/// Takes a `share` of the prefetches for each vector of a row.
///
/// # Safety
/// The product's arrays have that many rows.
#[inline(always)]
unsafe fn multiply<S: Isa, T: Real, const ROWS: usize>(
    simd: S,
    Product { terms, len, factors, runs, target, addends }: Product<T>,
    prefetches: &mut Prefetches,
    share: usize,
) {
    let (width, mut first) = (Pack::<S, T>::WIDTH, 0);
    while first < len {
        let (now, later) = prefetches.offsets.split_at(share.min(prefetches.offsets.len()));
        now.iter().for_each(|&offset| prefetch(prefetches.base.wrapping_add(offset)));
        prefetches.offsets = later;
        let (bytes, mut sums) = ((len - first).min(width) * size_of::<T>(), [T::splat(simd, T::zero()); ROWS]);
        // SAFETY: the caller's promise, and only the bytes within a row are touched.
        unsafe {
            for term in 0..terms {
                let run = simd.load_first(runs.0.add(term * runs.1 + first).cast(), bytes);
                for (row, sum) in sums.iter_mut().enumerate() {
                    *sum = T::fused(
                        simd,
                        T::splat(simd, *factors.0.add(row * factors.1[0] + term * factors.1[1])),
                        run,
                        *sum,
                    );
                }
            }
            for addend in addends {
                let Some((start, stride)) = addend else { continue };
                for (row, sum) in sums.iter_mut().enumerate() {
                    *sum = T::sum(simd, *sum, simd.load_first(start.add(row * stride + first).cast(), bytes));
                }
            }
            for (row, sum) in sums.into_iter().enumerate() {
                simd.store_first(target.0.add(row * target.1 + first).cast(), bytes, sum);
            }
        }
        first += width;
    }
}
