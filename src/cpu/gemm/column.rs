//! A real matrix times one column. Several of the matrix's columns share each pass over the result, where the `gemm` crate
//! makes a pass for each.

use bytemuck::Zeroable;

use super::Entry;
use super::product::Product;
use crate::cpu::simd::{Isa, vectorized};

pub(super) fn suits<T: Entry>(&Product { n, k, ref a, ref c, update, .. }: &Product<T>) -> bool {
    n == 1 && k > 0 && update.is_none() && [a.strides[0], c.strides[0]] == [1, 1] && !T::TYPE.is_complex()
}

/// # Safety
/// [`suits`] accepts the product, the views hold its entries, and no other thread touches those of C.
pub(super) unsafe fn multiply<S: Isa, T: Entry>(simd: S, product: Product<T>) {
    vectorized(
        simd,
        #[inline(always)]
        move || {
            let (mut first, mut beta) = (0, product.beta);
            while first < product.k {
                // SAFETY: the caller's promise, and the matrix has those columns.
                first += unsafe {
                    match product.k - first {
                        8.. => add_columns::<S, T, 8>(simd, &product, first, beta),
                        4.. => add_columns::<S, T, 4>(simd, &product, first, beta),
                        _ => add_columns::<S, T, 1>(simd, &product, first, beta),
                    }
                };
                beta = T::one();
            }
        },
    )
}

/// Adds `COUNT` columns' terms to beta times the result, and returns their count.
#[inline(always)]
unsafe fn add_columns<S: Isa, T: Entry, const COUNT: usize>(
    simd: S,
    &Product { m, a, b, c, alpha, .. }: &Product<T>,
    first: usize,
    beta: T,
) -> usize {
    let (zero, full) = (T::Vector::<S>::zeroed(), size_of::<T::Vector<S>>());
    let (mut factors, width) = ([zero; COUNT], full / size_of::<T>());
    // SAFETY: the columns of A and C are contiguous, and only their bytes are touched.
    unsafe {
        for (column, factor) in factors.iter_mut().enumerate() {
            *factor = T::splat(simd, alpha * *b.at(first + column, 0));
        }
        macro_rules! add_rows {
            ($row:expr, $bytes:expr, $load:expr) => {{
                let (target, mut sum) = (c.start.add($row).cast::<T::Vector<S>>(), zero);
                for (column, &factor) in factors.iter().enumerate() {
                    sum = T::fused(simd, factor, $load(a.at(0, first + column).add($row).cast::<T::Vector<S>>()), sum);
                }
                if !beta.is_zero() {
                    sum = T::fused(simd, T::splat(simd, beta), $load(target), sum);
                }
                simd.store_first(target, $bytes, sum);
            }};
        }
        for row in (0..m / width).map(|vector| vector * width) {
            add_rows!(row, full, std::ptr::read_unaligned);
        }
        let rest = m % width * size_of::<T>();
        if rest > 0 {
            add_rows!(m - m % width, rest, |source| simd.load_first(source, rest));
        }
    }
    COUNT
}
