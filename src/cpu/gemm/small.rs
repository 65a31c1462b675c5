//! Batches of small products, with a block of C in registers and nothing packed but a transposed A.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::null;

use bytemuck::{Pod, Zeroable};
use num_complex::{Complex32, Complex64};
use pulp::Simd;

use super::product::{View, coefficients};
use crate::cpu::simd::{Isa, prefetch, vectorized};
use crate::scalar::{Scalar, conjugate};
use crate::spec::{MatrixView, Products};

const MAX_SIDE: usize = 32;
const MAX_ENTRIES: usize = MAX_SIDE * MAX_SIDE;
/// How far ahead the matrices are fetched, in bytes of each.
const LEAD: usize = 2048;

/// A scalar type with vectors of whole entries.
pub(in crate::cpu) trait Entry: Scalar {
    type Vector<S: Simd>: Pod;

    fn splat<S: Simd>(simd: S, value: Self) -> Self::Vector<S>;
    fn fused<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>, addend: Self::Vector<S>) -> Self::Vector<S>;
    fn conjugate<S: Simd>(simd: S, vector: Self::Vector<S>) -> Self::Vector<S>;
}

macro_rules! entry {
    ($type:ty, $vector:ident, $splat:ident, $fused:ident $(, $conjugate:ident)?) => {
        impl Entry for $type {
            type Vector<S: Simd> = S::$vector;

            #[inline(always)]
            fn splat<S: Simd>(simd: S, value: Self) -> S::$vector {
                simd.$splat(value)
            }

            #[inline(always)]
            fn fused<S: Simd>(simd: S, a: S::$vector, b: S::$vector, addend: S::$vector) -> S::$vector {
                simd.$fused(a, b, addend)
            }

            #[inline(always)]
            fn conjugate<S: Simd>(_simd: S, vector: S::$vector) -> S::$vector {
                $(let vector = _simd.$conjugate(vector);)?
                vector
            }
        }
    };
}

entry!(f32, f32s, splat_f32s, mul_add_e_f32s);
entry!(f64, f64s, splat_f64s, mul_add_e_f64s);
entry!(Complex32, c32s, splat_c32s, mul_add_e_c32s, conj_c32s);
entry!(Complex64, c64s, splat_c64s, mul_add_e_c64s, conj_c64s);

pub(super) fn suits(products: &Products) -> bool {
    let &Products { m, n, k, update, matrices: [.., c], .. } = products;
    update.is_none() && m.max(n) <= MAX_SIDE && m * k <= MAX_ENTRIES && (c.strides[0] == 1 || m == 1)
}

/// # Safety
/// As for [`Backend::multiply`](crate::backend::Backend::multiply), with products that [`suits`] accepts.
pub(super) unsafe fn multiply<S: Isa, T: Entry>(simd: S, products: &Products, range: Range<usize>) {
    macro_rules! widest {
        ($vectors:literal: $($columns:literal)*) => {{
            // The widest block among those that compute the fewest columns twice.
            let even = products.n.div_ceil(products.n.div_ceil([$($columns),*].into_iter().max().unwrap_or(1)));
            let choices: &[(usize, unsafe fn(S, &Products, Range<usize>))] = &[$(($columns, run::<S, T, $vectors, $columns>)),*];
            choices.iter().find(|choice| choice.0 >= even).expect("the widest is wide enough").1
        }};
    }
    let is_short = products.m * size_of::<T>() <= size_of::<T::Vector<S>>();
    let run = if is_short { widest!(1: 1 2 3 4 6 8) } else { widest!(2: 1 3 4 5) };
    // SAFETY: the caller's promise.
    unsafe { run(simd, products, range) }
}

unsafe fn run<S: Isa, T: Entry, const VECTORS: usize, const COLUMNS: usize>(
    simd: S,
    products: &Products,
    range: Range<usize>,
) {
    vectorized(
        simd,
        #[inline(always)]
        move || {
            let &Products { m, n, matrices, each, .. } = products;
            let is_plain = each[1].is_null() && matrices.iter().all(|own| own.offsets.is_null() && !own.is_conjugated);
            let is_one_block = m * size_of::<T>() <= VECTORS * size_of::<T::Vector<S>>() && n <= COLUMNS;
            // SAFETY: the caller's promise.
            unsafe {
                if !(is_plain && is_one_block && matrices[0].strides[0] == 1) {
                    return each_product::<S, T, VECTORS, COLUMNS, false>(simd, &{ *products }, range);
                }
                // Told what is known, the compiler leaves the tiniest products no more than their arithmetic.
                let plain = |own: MatrixView| MatrixView::new(own.start, own.strides, own.batch_stride);
                let matrices = [plain(matrices[0]), plain(matrices[1]), plain(matrices[2])];
                each_product::<S, T, VECTORS, COLUMNS, true>(
                    simd,
                    &Products { matrices, each: [null(); 2], ..*products },
                    range,
                )
            }
        },
    )
}

/// Fetches a later product's matrices a little at a time, since a core drops prefetches that come too fast.
struct Fetcher {
    cursors: [*const u8; 3],
    steps: [usize; 3],
}

impl Fetcher {
    #[inline(always)]
    fn step(&mut self) {
        for (cursor, step) in self.cursors.iter_mut().zip(self.steps) {
            prefetch(*cursor);
            *cursor = cursor.wrapping_add(step);
        }
    }
}

#[inline(always)]
unsafe fn each_product<S: Isa, T: Entry, const VECTORS: usize, const COLUMNS: usize, const IS_ONE_BLOCK: bool>(
    simd: S,
    products: &Products,
    range: Range<usize>,
) {
    let &Products { m, n, k, matrices: [ref left, ref right, ref result], .. } = products;
    let rows = VECTORS * size_of::<T::Vector<S>>() / size_of::<T>();
    let blocks = if IS_ONE_BLOCK { [1, 1] } else { [m.div_ceil(rows), n.div_ceil(COLUMNS)] };
    // The sum of a conj(b) is the conjugate of the sum of conj(a) b, so B is always read as it is.
    let flips_a = left.is_conjugated != right.is_conjugated;
    let packs = !IS_ONE_BLOCK && (flips_a || (left.strides[0] != 1 && m > 1));
    let mut packed = [MaybeUninit::<T>::uninit(); MAX_ENTRIES];
    let ahead = LEAD.div_ceil(m * n.max(k) * size_of::<T>());
    let steps =
        [m * k, k * n, m * n].map(|entries| (entries * size_of::<T>()).div_ceil(blocks[0] * blocks[1] * k.max(1)));
    for index in range {
        // SAFETY: the products are in the batch, and the blocks in their matrices.
        unsafe {
            let (mut a, b, c) = (View::<T>::of(left, index), View::of(right, index), View::of(result, index));
            let [alpha, beta] = coefficients::<T>(products, index);
            let k = if alpha.is_zero() { 0 } else { k };
            let later = if IS_ONE_BLOCK { index + ahead } else { (index + ahead).min(products.count - 1) };
            let start = |matrix| View::<T>::of(matrix, later).start.cast_const().cast();
            let mut fetcher = Fetcher { cursors: [start(left), start(right), start(result)], steps };
            if packs {
                let copy = View { start: packed.as_mut_ptr().cast::<T>(), strides: [1, m], ..a };
                for l in 0..k {
                    for i in 0..m {
                        *copy.at(i, l) = if flips_a { conjugate(*a.at(i, l)) } else { *a.at(i, l) };
                    }
                }
                a = copy;
            }
            for column in 0..blocks[1] {
                for row in 0..blocks[0] {
                    let (origin, sizes, fetcher) = ([row * rows, column * COLUMNS], [m, n, k], &mut fetcher);
                    match !IS_ONE_BLOCK && VECTORS > 1 && m - origin[0] <= rows / VECTORS {
                        true => block::<S, T, 1, COLUMNS>(simd, [a, b, c], origin, sizes, [alpha, beta], fetcher),
                        false => {
                            block::<S, T, VECTORS, COLUMNS>(simd, [a, b, c], origin, sizes, [alpha, beta], fetcher)
                        }
                    }
                }
            }
        }
    }
}

/// Columns past the edge repeat the last one.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the indices address memory too")]
unsafe fn block<S: Isa, T: Entry, const VECTORS: usize, const COLUMNS: usize>(
    simd: S,
    [a, b, c]: [View<T>; 3],
    [row, column]: [usize; 2],
    [m, n, k]: [usize; 3],
    [alpha, beta]: [T; 2],
    fetcher: &mut Fetcher,
) {
    let (zero, width) = (T::Vector::<S>::zeroed(), size_of::<T::Vector<S>>() / size_of::<T>());
    let (mut sums, mut bytes, mut columns) = ([[zero; VECTORS]; COLUMNS], [0; VECTORS], [b.start; COLUMNS]);
    for v in 0..VECTORS {
        bytes[v] = m.saturating_sub(row + v * width).min(width) * size_of::<T>();
    }
    for j in 0..COLUMNS {
        columns[j] = b.at(0, (column + j).min(n - 1));
    }
    let part =
        |view: View<T>, v: usize, j: usize| view.start.wrapping_add(j * view.strides[1] + row + v * width).cast();
    // SAFETY: the columns of A and C are contiguous, and only their bytes are touched.
    unsafe {
        for l in 0..k {
            fetcher.step();
            let mut left = [zero; VECTORS];
            for v in 0..VECTORS {
                left[v] = simd.load_first(part(a, v, l), bytes[v]);
            }
            for j in 0..COLUMNS {
                let right = T::splat(simd, *columns[j].add(l * b.strides[0]));
                for v in 0..VECTORS {
                    sums[j][v] = T::fused(simd, right, left[v], sums[j][v]);
                }
            }
        }
        // Each loop is small enough to be unrolled, which keeps the sums in registers.
        macro_rules! for_each_sum {
            (|$j:ident, $v:ident| $body:expr) => {
                for $j in 0..COLUMNS {
                    for $v in 0..VECTORS {
                        $body;
                    }
                }
            };
        }
        if b.is_conjugated {
            for_each_sum!(|j, v| sums[j][v] = T::conjugate(simd, sums[j][v]));
        }
        if !alpha.is_one() {
            for_each_sum!(|j, v| sums[j][v] = T::fused(simd, T::splat(simd, alpha), sums[j][v], zero));
        }
        // All loads come first, since one that meets a masked store waits for it.
        if !beta.is_zero() {
            for_each_sum!(|j, v| {
                let old = simd.load_first(part(c, v, (column + j).min(n - 1)), bytes[v]);
                sums[j][v] = T::fused(simd, T::splat(simd, beta), old, sums[j][v])
            });
        }
        for_each_sum!(|j, v| simd.store_first(part(c, v, (column + j).min(n - 1)), bytes[v], sums[j][v]));
    }
}
