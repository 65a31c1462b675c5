//! The 1D contraction of every line of a tile, with SIMD across elements.

use std::mem::MaybeUninit;
use std::sync::LazyLock;

use super::simd::{Isa, Pack, Real, prefetch, vectorized};
use crate::host_buffer::CACHE_LINE;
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

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Store {
    Set,
    Add,
    /// Overwrites whole aligned cache lines without reading them first.
    Stream,
}

/// `target = matrix source + addend`, for each line.
#[derive(Clone, Copy)]
pub(super) struct Sweep<T> {
    /// The three loops over lines, the innermost first.
    pub(super) counts: [usize; 3],
    pub(super) source: Lines<T>,
    pub(super) target: Lines<T>,
    pub(super) addend: Option<Lines<T>>,
    pub(super) store: Store,
    /// From [`prepare`].
    pub(super) coefficients: *const T,
    pub(super) inputs: usize,
    pub(super) outputs: usize,
    /// Room for one line of results, if they are too many for registers, or wait to be streamed.
    pub(super) spill: *mut T,
}

/// Cache lines to prefetch while computing, so that memory and arithmetic overlap.
#[derive(Clone, Copy)]
pub(super) struct Prefetches<'a> {
    pub(super) base: *const u8,
    /// In bytes.
    pub(super) offsets: &'a [usize],
}

impl Prefetches<'_> {
    pub(super) const MAX_RUN: usize = 1024;

    /// Consecutive lines, up to [`Prefetches::MAX_RUN`].
    pub(super) fn run(base: *const u8, lines: usize) -> Self {
        static OFFSETS: LazyLock<Vec<usize>> =
            LazyLock::new(|| (0..Prefetches::MAX_RUN).map(|line| line * CACHE_LINE).collect());
        Self { base, offsets: &OFFSETS[..lines] }
    }
}

/// Safe to call if the instruction set is present and the sweep's lines and coefficients exist.
pub(super) type SweepFn<T> = unsafe fn(&Sweep<T>, Prefetches);

const COPY: u8 = 0;
const DENSE: u8 = 1;
const EVEN: u8 = 2;
const ODD: u8 = 3;
/// Stands for a size that is known only at run time.
const ANY: usize = 0;
/// The most results that are summed in registers.
const MAX_BLOCK: usize = 17;
/// The results that are summed together when there are more.
const BLOCK: usize = 8;
/// The registers that the line's values and the coefficients take.
const SPARE_REGISTERS: usize = 5;

/// The sums in a block: those that a mirrored row and its image share, and those on which they differ in sign.
const fn block_sums(kind: u8, m: usize) -> [usize; 2] {
    let results = if m == ANY { BLOCK } else { m };
    if kind == DENSE { [results, 0] } else { [results.div_ceil(2), results / 2] }
}

/// The most specialised function for a matrix, or for a copy, and the coefficients in the order that it reads them.
pub(super) fn prepare<S: Isa, T: Real>(factor: Option<&Factor>) -> (SweepFn<T>, Vec<T>) {
    match factor.map(|factor| (factor, factor.structure)) {
        None => (sweep::<S, T, COPY, ANY, ANY>, Vec::new()),
        Some((factor, Structure::Even)) => specialise::<S, T, EVEN>(factor),
        Some((factor, Structure::Odd)) => specialise::<S, T, ODD>(factor),
        Some((factor, _)) => specialise::<S, T, DENSE>(factor),
    }
}

fn specialise<S: Isa, T: Real, const KIND: u8>(factor: &Factor) -> (SweepFn<T>, Vec<T>) {
    let (n, m) = (factor.matrix.cols, factor.matrix.rows);
    macro_rules! table {
        (unrolled: $($small:literal)*; in registers: $($large:literal)*) => {
            if const { KIND != DENSE } {
                $(
                    let unrolled: [SweepFn<T>; 3] = [
                        sweep::<S, T, KIND, { $small - 1 }, $small>,
                        sweep::<S, T, KIND, $small, $small>,
                        sweep::<S, T, KIND, { $small + 1 }, $small>,
                    ];
                    if m == $small && n.abs_diff(m) <= 1 {
                        return (unrolled[n + 1 - m], arrange(factor, KIND, m));
                    }
                )*
            }
            $(
                if m == $large {
                    return (sweep::<S, T, KIND, ANY, $large>, arrange(factor, KIND, m));
                }
            )*
        };
    }
    if const { Pack::<S, T>::LANES > 1 } {
        table!(unrolled: 2 3 4 5 6 7 8 9 10; in registers: 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17);
    }
    (sweep::<S, T, KIND, ANY, ANY>, arrange(factor, KIND, ANY))
}

/// Orders [`Factor::coefficients`] by block, then by column as [`sum_block`] meets them. Rows past the end are zero.
fn arrange<T: Real>(factor: &Factor, kind: u8, m: usize) -> Vec<T> {
    let (table, n, [shared, signed]) = (factor.coefficients(), factor.matrix.cols, block_sums(kind, m));
    let (of_sums, of_differences) = if kind == ODD { (signed, shared) } else { (shared, signed) };
    let columns: Vec<(usize, usize)> = match kind {
        DENSE => (0..n).map(|i| (i, shared)).collect(),
        _ => (0..n).map(|i| if i % 2 == 0 { (i / 2, of_sums) } else { (n - 1 - i / 2, of_differences) }).collect(),
    };
    let mut coefficients = Vec::new();
    for first in (0..table.len() / n).step_by(shared) {
        for &(column, rows) in &columns {
            let entry = |row: usize| table.get(row * n + column).copied().unwrap_or(0.0);
            coefficients.extend((first..first + rows).map(|row| T::narrow(entry(row).into())));
        }
    }
    coefficients
}

unsafe fn sweep<S: Isa, T: Real, const KIND: u8, const N: usize, const M: usize>(
    sweep: &Sweep<T>,
    prefetches: Prefetches,
) {
    // SAFETY: `SweepFn` requires the instruction set.
    let simd = unsafe { S::assume() };
    vectorized(
        simd,
        #[inline(always)]
        move || {
            // Local copies cannot alias the stores, so they stay in registers.
            let (mut sweep, mut local) = (*sweep, [[T::zero(); M]; N]);
            if N != ANY {
                let count = N / 2 * M + N % 2 * block_sums(KIND, M)[usize::from(KIND == ODD)];
                // SAFETY: `arrange` gave this many.
                local.as_flattened_mut()[..count]
                    .copy_from_slice(unsafe { std::slice::from_raw_parts(sweep.coefficients, count) });
                sweep.coefficients = local.as_flattened().as_ptr();
            }
            let (counts, mut upcoming) = (sweep.counts, prefetches.offsets);
            let per_line = upcoming.len().div_ceil(counts[0] * counts[1] * counts[2]);
            let arrays = [sweep.source, sweep.target, sweep.addend.unwrap_or(sweep.target)];
            for outer in 0..counts[2] {
                for middle in 0..counts[1] {
                    let first =
                        |lines: Lines<T>| lines.start.wrapping_add(outer * lines.across[2] + middle * lines.across[1]);
                    let mut lines = [first(arrays[0]), first(arrays[1]), first(arrays[2])];
                    for _ in 0..counts[0] {
                        if !upcoming.is_empty() {
                            let (now, later) = upcoming.split_at(per_line.min(upcoming.len()));
                            now.iter().for_each(|&offset| prefetch(prefetches.base.wrapping_add(offset)));
                            upcoming = later;
                        }
                        // SAFETY: `SweepFn` requires that the lines exist.
                        unsafe { contract_line::<S, T, KIND, N, M>(simd, &sweep, lines) };
                        for (line, array) in lines.iter_mut().zip(&arrays) {
                            *line = line.wrapping_add(array.across[0]);
                        }
                    }
                }
            }
        },
    );
}

/// Each lane's source is read before its target is written, so they may coincide.
///
/// # Safety
/// The lines exist: the source with `n` packs, and the target and any addend with `m`.
#[inline(always)]
unsafe fn contract_line<S: Isa, T: Real, const KIND: u8, const N: usize, const M: usize>(
    simd: S,
    sweep: &Sweep<T>,
    [source, target, addend]: [*mut T; 3],
) {
    let (n, m) = (if N == ANY { sweep.inputs } else { N }, if M == ANY { sweep.outputs } else { M });
    let (lanes, width, [shared, signed]) = (Pack::<S, T>::LANES, Pack::<S, T>::WIDTH, block_sums(KIND, M));
    let rows = match KIND {
        COPY => 0,
        DENSE => m,
        _ => m.div_ceil(2),
    };
    // The vectors of a pack whose results are kept, and then stored together. More would leave the registers.
    let together = if M * S::VECTORS + SPARE_REGISTERS <= S::REGISTER_COUNT { S::VECTORS } else { 1 };
    // A cache line is streamed in one go, so its vectors wait for each other.
    let waits = together < S::VECTORS && sweep.store == Store::Stream;
    let (first_stop, along) = if waits { (sweep.spill, lanes) } else { (target, sweep.target.along) };

    // SAFETY: the caller promises the lines, `results` has room for `m` packs, and `arrange` gave each block its
    // coefficients.
    unsafe {
        for first_lane in (0..S::VECTORS / together).map(|group| group * together * width) {
            // Zeroing would cost a long line a call. Each result is written before it is read.
            let mut registers = [MaybeUninit::<Pack<S, T>>::uninit(); M];
            let (results, results_along) = match (KIND, M) {
                (COPY, _) => (source, sweep.source.along),
                (_, ANY) => (sweep.spill, lanes),
                _ => (registers.as_mut_ptr().cast::<T>(), lanes),
            };
            let result =
                |row: usize, vector: usize| results.add(row * results_along).cast::<T::Vector<S>>().add(vector);
            for vector in 0..together {
                let (line, mut coefficients) = (source.add(first_lane + vector * width), sweep.coefficients);
                for first in (0..rows.div_ceil(shared)).map(|block| block * shared) {
                    let sums = sum_block::<S, T, KIND, M>(simd, line, sweep.source.along, n, &mut coefficients);
                    for j in 0..shared {
                        let (row, even) = (first + j, sums[j]);
                        if KIND != DENSE && j < signed && row < m / 2 {
                            result(row, vector).write_unaligned(T::sum(simd, even, sums[shared + j]));
                            result(m - 1 - row, vector).write_unaligned(T::difference(simd, even, sums[shared + j]));
                        } else if row < rows {
                            result(row, vector).write_unaligned(even);
                        }
                    }
                }
            }

            macro_rules! each_result {
                ($line:ident by $along:expr, |$result:ident, $entry:ident| $body:expr) => {{
                    let mut pack = $line.add(first_lane);
                    for row in 0..m {
                        for vector in 0..together {
                            let ($result, $entry) = (result(row, vector), pack.cast::<T::Vector<S>>().add(vector));
                            $body;
                        }
                        pack = pack.wrapping_add($along);
                    }
                }};
            }
            macro_rules! add {
                ($sum:ident += $term:ident) => {
                    $sum.write_unaligned(T::sum(simd, $sum.read_unaligned(), $term.read_unaligned()))
                };
            }
            if let Some(Lines { along, .. }) = sweep.addend {
                each_result!(addend by along, |result, entry| add!(result += entry));
            }
            match sweep.store {
                Store::Add => each_result!(target by along, |result, entry| add!(entry += result)),
                Store::Stream if !waits => {
                    each_result!(target by along, |result, entry| simd.stream(entry, result.read_unaligned()))
                }
                _ => each_result!(first_stop by along, |result, entry| entry.write_unaligned(result.read_unaligned())),
            }
        }
        for row in 0..if waits { sweep.outputs } else { 0 } {
            Pack::load(simd, sweep.spill.add(row * lanes)).stream(target.add(row * sweep.target.along));
        }
    }
}

/// The sums of [`block_sums`], one kind after the other, for one vector of a line.
///
/// # Safety
/// The line has `n` vectors, `along` apart, and `coefficients` is at the start of a block.
#[inline(always)]
unsafe fn sum_block<S: Isa, T: Real, const KIND: u8, const M: usize>(
    simd: S,
    line: *const T,
    along: usize,
    n: usize,
    coefficients: &mut *const T,
) -> [T::Vector<S>; MAX_BLOCK] {
    let [shared, signed] = block_sums(KIND, M);
    let (of_sums, of_differences) =
        if KIND == ODD { ([shared, shared + signed], [0, shared]) } else { ([0, shared], [shared, shared + signed]) };
    // Negative zero is the identity, which lets the first multiply-add become a product.
    let mut sums = [T::splat(simd, T::neg_zero()); MAX_BLOCK];
    let start = *coefficients;
    macro_rules! pass {
        ($wanted:expr) => {{
            *coefficients = start;
            macro_rules! add_column {
                ($rows:expr, $value:expr) => {{
                    let value = $value;
                    for j in $rows[0]..$rows[1] {
                        if $wanted.contains(&j) {
                            sums[j] = T::fused(simd, value, T::splat(simd, **coefficients), sums[j]);
                        }
                        *coefficients = coefficients.add(1);
                    }
                }};
            }
            let load = |entry: *const T| entry.cast::<T::Vector<S>>().read_unaligned();
            let (mut low, mut high) = (line, line.add((n - 1) * along));
            for _ in 0..if KIND == DENSE { n } else { n / 2 } {
                if KIND == DENSE {
                    add_column!(of_sums, load(low));
                } else {
                    add_column!(of_sums, T::sum(simd, load(low), load(high)));
                    add_column!(of_differences, T::difference(simd, load(low), load(high)));
                }
                (low, high) = (low.wrapping_add(along), high.wrapping_sub(along));
            }
            if KIND != DENSE && n % 2 == 1 {
                add_column!(of_sums, load(low));
            }
        }};
    }
    // SAFETY: the caller's promise.
    unsafe {
        // Reading the line twice costs less than sums that leave the registers.
        if const { M + SPARE_REGISTERS > S::REGISTER_COUNT } {
            pass!(..M.div_ceil(2));
            pass!(M.div_ceil(2)..);
        } else {
            pass!(0..);
        }
    }
    sums
}
