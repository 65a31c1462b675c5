//! The 1D contraction of every line of a tile, with SIMD across elements.

use super::simd::{Isa, Pack, Real, prefetch, vectorized};
use crate::spec::matrix::{Factor, Structure};

/// Lines of packs in memory. Strides count entries.
#[derive(Clone, Copy)]
pub(super) struct Lines<T> {
    pub(super) start: *mut T,
    /// Between the packs of one line.
    pub(super) along: usize,
    /// Between lines, for each of the three loops over them.
    pub(super) across: [usize; 3],
}

impl<T> Lines<T> {
    #[inline(always)]
    fn line(&self, index: [usize; 3]) -> *mut T {
        self.start.wrapping_add(index[0] * self.across[0] + index[1] * self.across[1] + index[2] * self.across[2])
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Store {
    Set,
    Add,
    /// Overwrites whole aligned cache lines without reading them first.
    Stream,
}

/// `target = matrix source + addend`, for each line.
#[derive(Clone, Copy)]
pub(super) struct Sweep<'a, T> {
    /// The three loops over lines, the innermost first.
    pub(super) counts: [usize; 3],
    pub(super) source: Lines<T>,
    pub(super) target: Lines<T>,
    pub(super) addend: Option<Lines<T>>,
    pub(super) store: Store,
    /// As [`Factor::coefficients`] lays them out.
    pub(super) coefficients: &'a [T],
    pub(super) is_odd: bool,
    pub(super) inputs: usize,
    pub(super) outputs: usize,
    /// Aligned room for one line, if it is too long for registers.
    pub(super) spill: *mut T,
    /// Cache lines to prefetch while computing, so that memory and arithmetic overlap.
    pub(super) upcoming: &'a [*const u8],
}

/// Safe to call if the instruction set is present and the sweep's lines exist.
pub(super) type SweepFn<T> = unsafe fn(&Sweep<T>);

const COPY: u8 = 0;
const DENSE: u8 = 1;
const FOLDED: u8 = 2;
/// Stands for a size that is known only at run time.
const ANY: usize = 0;

/// The most specialised function for a matrix, or for a copy.
pub(super) fn select<S: Isa, T: Real>(factor: Option<&Factor>) -> SweepFn<T> {
    let Some(factor) = factor else { return sweep::<S, T, COPY, ANY, ANY> };
    let (size, mirrored) = ((factor.matrix.cols, factor.matrix.rows), factor.structure != Structure::Dense);
    macro_rules! table {
        (unrolled: $($small:literal)*; in registers: $($large:literal)*) => {
            match size {
                $(
                    ($small, m) if mirrored && m + 1 == $small => return sweep::<S, T, FOLDED, $small, { $small - 1 }>,
                    ($small, $small) if mirrored => return sweep::<S, T, FOLDED, $small, $small>,
                    ($small, m) if mirrored && m == $small + 1 => return sweep::<S, T, FOLDED, $small, { $small + 1 }>,
                )*
                $(
                    ($large, _) if mirrored => return sweep::<S, T, FOLDED, $large, ANY>,
                    ($large, _) => return sweep::<S, T, DENSE, $large, ANY>,
                )*
                _ => {}
            }
        };
    }
    if const { Pack::<S, T>::LANES > 1 } {
        table!(unrolled: 2 3 4 5 6 7 8; in registers: 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17);
    }
    if mirrored { sweep::<S, T, FOLDED, ANY, ANY> } else { sweep::<S, T, DENSE, ANY, ANY> }
}

unsafe fn sweep<S: Isa, T: Real, const KIND: u8, const N: usize, const M: usize>(sweep: &Sweep<T>) {
    // SAFETY: `SweepFn` requires the instruction set.
    let simd = unsafe { S::assume() };
    vectorized(
        simd,
        #[inline(always)]
        move || {
            // A local copy cannot alias the stores, so its fields stay in registers.
            let sweep = *sweep;
            let counts = sweep.counts;
            let per_line = sweep.upcoming.len().div_ceil(counts[0] * counts[1] * counts[2]);
            let mut upcoming = sweep.upcoming.iter();
            for outer in 0..counts[2] {
                for middle in 0..counts[1] {
                    for inner in 0..counts[0] {
                        for &address in upcoming.by_ref().take(per_line) {
                            prefetch(address);
                        }
                        // SAFETY: `SweepFn` requires that the lines exist.
                        unsafe { contract_line::<S, T, KIND, N, M>(simd, &sweep, [inner, middle, outer]) };
                    }
                }
            }
        },
    );
}

/// # Safety
/// The line at `index` exists in the source, the target and any addend.
#[inline(always)]
unsafe fn contract_line<S: Isa, T: Real, const KIND: u8, const N: usize, const M: usize>(
    simd: S,
    sweep: &Sweep<T>,
    index: [usize; 3],
) {
    let (n, m) = (if N == ANY { sweep.inputs } else { N }, if M == ANY { sweep.outputs } else { M });
    let (source, target) = (sweep.source.line(index), sweep.target.line(index));
    let zero = Pack::splat(simd, T::zero());
    let mut registers = [zero; N];
    let line = if N == ANY { sweep.spill.cast() } else { registers.as_mut_ptr() };

    // SAFETY: the source line has `n` packs and the others `m`. `line` has room for `n`, each written before it
    // is read, and there are `n` coefficients for each row used.
    unsafe {
        macro_rules! load {
            ($i:expr) => {
                Pack::load(simd, source.add($i * sweep.source.along))
            };
        }
        macro_rules! store {
            ($j:expr, $value:expr) => {{
                let (mut value, target): (Pack<S, T>, _) = ($value, target.add($j * sweep.target.along));
                if let Some(addend) = &sweep.addend {
                    value = value + Pack::load(simd, addend.line(index).add($j * addend.along));
                }
                match sweep.store {
                    Store::Set => value.store(target),
                    Store::Stream => value.stream(target),
                    Store::Add => (value + Pack::load(simd, target)).store(target),
                }
            }};
        }

        let half = n.div_ceil(2);
        for i in 0..n {
            match KIND {
                COPY => store!(i, load!(i)),
                FOLDED if i < n / 2 => {
                    let (low, high) = (load!(i), load!(n - 1 - i));
                    (*line.add(i), *line.add(n - 1 - i)) = (low + high, low - high);
                }
                FOLDED if i >= half => break,
                _ => *line.add(i) = load!(i),
            }
        }
        let rows = match KIND {
            COPY => 0,
            FOLDED => m.div_ceil(2),
            _ => m,
        };
        for j in 0..rows {
            let row = sweep.coefficients.as_ptr().add(j * n);
            // Two sums keep more multiply-adds in flight even where nothing is folded.
            let (sums, differences) = (dot(simd, row, line, 0, half), dot(simd, row, line, half, n));
            store!(j, sums + differences);
            if KIND == FOLDED && j < m / 2 {
                store!(m - 1 - j, if sweep.is_odd { differences - sums } else { sums - differences });
            }
        }
    }
}

/// # Safety
/// `row` and `line` have `end` entries.
#[inline(always)]
unsafe fn dot<S: Isa, T: Real>(
    simd: S,
    row: *const T,
    line: *const Pack<S, T>,
    start: usize,
    end: usize,
) -> Pack<S, T> {
    if start == end {
        return Pack::splat(simd, T::zero());
    }
    // SAFETY: every index is below `end`.
    unsafe {
        let mut sum = *line.add(start) * Pack::splat(simd, *row.add(start));
        for i in start + 1..end {
            sum = (*line.add(i)).mul_add(Pack::splat(simd, *row.add(i)), sum);
        }
        sum
    }
}
