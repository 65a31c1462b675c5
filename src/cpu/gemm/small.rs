//! Batches of small products, with a block of C in registers and nothing packed but a transposed A.

use std::mem::MaybeUninit;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use num_complex::{Complex32, Complex64};
use pulp::Simd;

use super::product::{View, coefficients};
use crate::cpu::simd::{Isa, prefetch, vectorized};
use crate::host_buffer::CACHE_LINE;
use crate::scalar::{Scalar, conjugate};
use crate::spec::Products;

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
    macro_rules! blocks {
        ($vectors:literal) => {
            // The widest block among those that compute the fewest columns twice.
            match products.n.div_ceil(products.n.div_ceil(4)) {
                1 => run::<S, T, $vectors, 1>,
                2 => run::<S, T, $vectors, 2>,
                3 => run::<S, T, $vectors, 3>,
                _ => run::<S, T, $vectors, 4>,
            }
        };
    }
    let run = if products.m * size_of::<T>() <= size_of::<T::Vector<S>>() { blocks!(1) } else { blocks!(2) };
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
            let products = &{ *products };
            let &Products { m, n, k, matrices: [ref left, ref right, ref result], .. } = products;
            let width = size_of::<T::Vector<S>>() / size_of::<T>();
            // The sum of a conj(b) is the conjugate of the sum of conj(a) b, so B is always read as it is.
            let flips_a = left.is_conjugated != right.is_conjugated;
            let packs = flips_a || (left.strides[0] != 1 && m > 1);
            let mut packed = [MaybeUninit::<T>::uninit(); MAX_ENTRIES];
            let ahead = LEAD.div_ceil(m * n.max(k) * size_of::<T>());
            let sizes = [m * k, k * n, m * n].map(|entries| entries * size_of::<T>());
            for index in range.clone() {
                // SAFETY: the products are in the batch, and the blocks in their matrices.
                unsafe {
                    let (mut a, b, c) = (View::<T>::of(left, index), View::of(right, index), View::of(result, index));
                    let [alpha, beta] = coefficients::<T>(products, index);
                    let k = if alpha.is_zero() { 0 } else { k };
                    if index + ahead < range.end {
                        for (matrix, bytes) in products.matrices.iter().zip(sizes) {
                            let start = View::<T>::of(matrix, index + ahead).start.cast::<u8>();
                            (0..bytes.div_ceil(CACHE_LINE))
                                .for_each(|line| prefetch(start.wrapping_add(line * CACHE_LINE)));
                        }
                    }
                    if packs {
                        let copy = View { start: packed.as_mut_ptr().cast::<T>(), strides: [1, m], ..a };
                        for l in 0..k {
                            for i in 0..m {
                                *copy.at(i, l) = if flips_a { conjugate(*a.at(i, l)) } else { *a.at(i, l) };
                            }
                        }
                        a = copy;
                    }
                    let (mut column, rows) = (0, VECTORS * width);
                    while column < n {
                        let mut row = 0;
                        while row < m {
                            block::<S, T, VECTORS, COLUMNS>(simd, [a, b, c], [row, column], [m, n, k], [alpha, beta]);
                            row += rows;
                        }
                        column += COLUMNS;
                    }
                }
            }
        },
    )
}

/// Columns past the edge repeat the last one, and are not stored.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the indices address memory too")]
unsafe fn block<S: Isa, T: Entry, const VECTORS: usize, const COLUMNS: usize>(
    simd: S,
    [a, b, c]: [View<T>; 3],
    [row, column]: [usize; 2],
    [m, n, k]: [usize; 3],
    [alpha, beta]: [T; 2],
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
        // All loads come first, since one that meets a masked store waits for it.
        for j in 0..COLUMNS {
            for v in 0..VECTORS {
                let mut old = zero;
                if !beta.is_zero() {
                    old = simd.load_first(part(c, v, (column + j).min(n - 1)), bytes[v]);
                    old = if beta.is_one() { old } else { T::fused(simd, T::splat(simd, beta), old, zero) };
                }
                let sum = if b.is_conjugated { T::conjugate(simd, sums[j][v]) } else { sums[j][v] };
                sums[j][v] = T::fused(simd, T::splat(simd, alpha), sum, old);
            }
        }
        for j in 0..COLUMNS {
            for v in 0..VECTORS {
                if column + j < n {
                    simd.store_first(part(c, v, column + j), bytes[v], sums[j][v]);
                }
            }
        }
    }
}
