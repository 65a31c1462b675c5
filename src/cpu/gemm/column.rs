//! A matrix times one column. Several of its contiguous lines are read at once, where the `gemm` crate reads one.

use std::mem::MaybeUninit;
use std::ops::Range;

use bytemuck::Zeroable;

use super::Entry;
use super::product::Product;
use crate::cpu::simd::{Isa, vectorized};
use crate::scalar::plus_scaled;

/// The entries of a strided column that are made contiguous at a time.
const STAGED: usize = 1024;
/// The sums that keep the multipliers busy, where a column fits one vector.
const CHAINS: usize = 6;

pub(super) fn suits<T>(product: &Product<T>) -> bool {
    product.n == 1 && product.k > 0 && product.update.is_none() && (has_columns(product) || product.a.strides[1] == 1)
}

fn has_columns<T>(Product { m, a, c, .. }: &Product<T>) -> bool {
    *m > 1 && [a.strides[0], c.strides[0]] == [1, 1] && !a.is_conjugated
}

/// Computes some rows of the result.
///
/// # Safety
/// [`suits`] accepts the product, the views hold its entries, and no other thread touches those rows of C.
pub(super) unsafe fn multiply<S: Isa, T: Entry>(simd: S, product: Product<T>, rows: Range<usize>) {
    let is_short = product.m * size_of::<T>() <= size_of::<T::Vector<S>>();
    let (has_columns, mut product) = (has_columns(&product), product.block(rows, 0..1));
    vectorized(
        simd,
        #[inline(always)]
        move || {
            let mut first = 0;
            while first < product.k {
                // SAFETY: the caller's promise, and the matrix has those columns.
                first += unsafe {
                    match product.k - first {
                        _ if !has_columns => add_rows(simd, &product, first),
                        CHAINS.. if is_short => add_short_columns(simd, &product, first),
                        // A complex factor takes two registers.
                        8.. if const { !T::TYPE.is_complex() } => add_columns::<S, T, 8>(simd, &product, first),
                        4.. => add_columns::<S, T, 4>(simd, &product, first),
                        _ => add_columns::<S, T, 1>(simd, &product, first),
                    }
                };
                product.beta = T::one();
            }
        },
    )
}

#[inline(always)]
fn entries<S: Isa, T: Entry>(vector: &T::Vector<S>) -> &[T] {
    bytemuck::cast_slice(std::slice::from_ref(vector))
}

/// Runs the body with `$at` as the first entry of each vector of a line, its bytes, and a function that loads those.
macro_rules! each_vector {
    ($simd:ident, $len:expr, |$at:ident, $bytes:pat, $load:ident| $body:expr) => {{
        let (len, width) = ($len, size_of::<T::Vector<S>>() / size_of::<T>());
        for $at in (0..len / width).map(|vector| vector * width) {
            let ($bytes, $load) =
                (size_of::<T::Vector<S>>(), |line: *const T| line.add($at).cast::<T::Vector<S>>().read_unaligned());
            $body
        }
        let ($at, rest) = (len - len % width, len % width * size_of::<T>());
        if rest > 0 {
            let ($bytes, $load) = (
                rest,
                #[inline(always)]
                |line: *const T| $simd.load_first(line.add($at).cast::<T::Vector<S>>(), rest),
            );
            $body
        }
    }};
}

/// Adds `COUNT` columns' terms to beta times the result, and returns their count.
#[inline(always)]
unsafe fn add_columns<S: Isa, T: Entry, const COUNT: usize>(
    simd: S,
    &Product { m, a, b, c, alpha, beta, .. }: &Product<T>,
    first: usize,
) -> usize {
    let mut factors = [T::Vector::<S>::zeroed(); COUNT];
    // SAFETY: the columns of A and C are contiguous, and only their bytes are touched.
    unsafe {
        for (column, factor) in factors.iter_mut().enumerate() {
            *factor = T::splat(simd, alpha * b.conjugated(*b.at(first + column, 0)));
        }
        each_vector!(simd, m, |row, bytes, load| {
            let mut sum = if beta.is_zero() { Zeroable::zeroed() } else { load(c.start) };
            // A complex product with one would turn an infinity into NaN.
            if !beta.is_zero() && !beta.is_one() {
                sum = T::fused(simd, T::splat(simd, beta), sum, Zeroable::zeroed());
            }
            for (column, &factor) in factors.iter().enumerate() {
                sum = T::fused(simd, factor, load(a.at(0, first + column)), sum);
            }
            simd.store_first(c.start.add(row).cast(), bytes, sum);
        });
    }
    COUNT
}

/// As [`add_columns`], for as many columns as it can. They fit one vector, so the sums stay in registers throughout.
#[inline(always)]
unsafe fn add_short_columns<S: Isa, T: Entry>(
    simd: S,
    &Product { m, k, a, b, c, alpha, beta, .. }: &Product<T>,
    first: usize,
) -> usize {
    let (mut sums, count) = ([T::Vector::<S>::zeroed(); CHAINS], (k - first) / CHAINS * CHAINS);
    // SAFETY: the columns of A are contiguous, and only their bytes are touched.
    unsafe {
        for group in 0..count / CHAINS {
            for (column, sum) in (first + group * CHAINS..).zip(&mut sums) {
                let factor = T::splat(simd, b.conjugated(*b.at(column, 0)));
                *sum = T::fused(simd, factor, simd.load_first(a.at(0, column).cast(), m * size_of::<T>()), *sum);
            }
        }
        for row in 0..m {
            let sum = { sums }.iter().fold(T::zero(), |sum, own| sum + entries::<S, T>(own)[row]);
            *c.at(row, 0) = plus_scaled(alpha * sum, beta, || *c.at(row, 0));
        }
    }
    count
}

/// As [`add_columns`], by dot products with contiguous rows, for as many columns as it can.
#[inline(always)]
unsafe fn add_rows<S: Isa, T: Entry>(simd: S, product: &Product<T>, first: usize) -> usize {
    let (&Product { m, k, b, .. }, mut staged) = (product, [MaybeUninit::<T>::uninit(); STAGED]);
    let mut own = Product { k: k - first, a: product.a.from(0, first), b: b.from(first, 0), ..*product };
    // SAFETY: the views hold these entries.
    unsafe {
        if b.strides[0] != 1 {
            own.k = own.k.min(STAGED);
            staged[..own.k].iter_mut().enumerate().for_each(|(term, slot)| _ = slot.write(*own.b.at(term, 0)));
            own.b.start = staged.as_mut_ptr().cast();
        }
        for row in (0..m / 4).map(|group| 4 * group) {
            dot_products::<S, T, 4>(simd, &own, row);
        }
        for row in m - m % 4..m {
            dot_products::<S, T, 1>(simd, &own, row);
        }
    }
    own.k
}

#[inline(always)]
unsafe fn dot_products<S: Isa, T: Entry, const ROWS: usize>(
    simd: S,
    &Product { k, a, b, c, alpha, beta, .. }: &Product<T>,
    first: usize,
) {
    let mut sums = [T::Vector::<S>::zeroed(); ROWS];
    // SAFETY: the rows of A and the column B are contiguous, and only their bytes are touched.
    unsafe {
        // The sum of conj(a) b is the conjugate of the sum of a conj(b), so A is always read as it is.
        each_vector!(simd, k, |term, _, load| {
            let factor =
                if a.is_conjugated == b.is_conjugated { load(b.start) } else { T::conjugate(simd, load(b.start)) };
            for (row, sum) in sums.iter_mut().enumerate() {
                *sum = T::fused(simd, factor, load(a.at(first + row, 0)), *sum);
            }
        });
        for (row, sum) in sums.into_iter().enumerate() {
            let lanes = entries::<S, T>(&sum);
            let (sum, target) = (lanes[1..].iter().fold(lanes[0], |sum, &lane| sum + lane), c.at(first + row, 0));
            *target = plus_scaled(alpha * a.conjugated(sum), beta, || *target);
        }
    }
}
