//! One product with typed pointers, and its blocks.

use std::ops::Range;

use crate::scalar::{Scalar, conjugate, plus_scaled};
use crate::spec::{MatrixView, Products, RankUpdate, Triangle};

#[derive(Clone, Copy)]
pub(super) struct View<T> {
    pub(super) start: *mut T,
    pub(super) strides: [usize; 2],
    pub(super) is_conjugated: bool,
}

// SAFETY: the users of a view divide its entries among their threads.
unsafe impl<T> Sync for View<T> {}

impl<T> View<T> {
    /// # Safety
    /// A list of offsets has that product's.
    #[inline(always)]
    pub(super) unsafe fn of(matrix: &MatrixView, index: usize) -> Self {
        let start = match matrix.offsets.is_null() {
            true => matrix.start.cast::<T>().wrapping_add(index.wrapping_mul(matrix.batch_stride)),
            // SAFETY: the caller's promise. A batch of pointers has them whole in the list, and a null start.
            false => std::ptr::with_exposed_provenance_mut(
                matrix.start.expose_provenance() + unsafe { *matrix.offsets.add(index) },
            ),
        };
        Self { start, strides: matrix.strides, is_conjugated: matrix.is_conjugated }
    }

    #[inline(always)]
    pub(super) fn at(&self, row: usize, column: usize) -> *mut T {
        self.start.wrapping_add(row * self.strides[0] + column * self.strides[1])
    }

    pub(super) fn from(self, row: usize, column: usize) -> Self {
        Self { start: self.at(row, column), ..self }
    }
}

impl<T: Scalar> View<T> {
    /// The value, conjugated if this view is.
    #[inline(always)]
    pub(super) fn conjugated(&self, value: T) -> T {
        if self.is_conjugated { conjugate(value) } else { value }
    }
}

/// As [`Products`], but a rank update is always of the lower triangle.
#[derive(Clone, Copy)]
pub(super) struct Product<T> {
    pub(super) m: usize,
    pub(super) n: usize,
    pub(super) k: usize,
    pub(super) a: View<T>,
    pub(super) b: View<T>,
    pub(super) c: View<T>,
    pub(super) alpha: T,
    pub(super) beta: T,
    pub(super) update: Option<RankUpdate>,
}

/// A product's alpha and beta.
///
/// # Safety
/// The batch has that product.
#[inline(always)]
pub(super) unsafe fn coefficients<T: Scalar>(products: &Products, index: usize) -> [T; 2] {
    // SAFETY: the caller's promise.
    let own = |each: *const u8| if each.is_null() { T::zero() } else { unsafe { *each.cast::<T>().add(index) } };
    if products.each[1].is_null() { products.coefficients.map(T::narrow) } else { products.each.map(own) }
}

impl<T: Scalar> Product<T> {
    /// # Safety
    /// The batch has that product.
    pub(super) unsafe fn of(products: &Products, index: usize) -> Self {
        let is_upper = products.update.is_some_and(|update| update.triangle == Triangle::Upper);
        let products = &if is_upper { products.transposed() } else { *products };
        // SAFETY: the caller's promise.
        let ([a, b, c], [alpha, beta]) = unsafe {
            (products.matrices.each_ref().map(|matrix| View::of(matrix, index)), coefficients::<T>(products, index))
        };
        let &Products { m, n, k, update, .. } = products;
        Self { m, n, k: if alpha.is_zero() { 0 } else { k }, a, b, c, alpha, beta, update }
    }

    pub(super) fn block(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let (a, b, c) =
            (self.a.from(rows.start, 0), self.b.from(0, columns.start), self.c.from(rows.start, columns.start));
        Self { m: rows.len(), n: columns.len(), a, b, c, ..*self }
    }

    fn mirror(&self, value: T) -> T {
        if self.update.is_some_and(|update| update.is_hermitian) { conjugate(value) } else { value }
    }

    /// What adds the mirror image of this product to its result.
    pub(super) fn mirrored(&self) -> Self {
        let flip = |view: View<T>, like: View<T>| View {
            start: view.start,
            strides: [view.strides[1], view.strides[0]],
            ..like
        };
        Self {
            a: flip(self.b, self.a),
            b: flip(self.a, self.b),
            alpha: self.mirror(self.alpha),
            beta: T::one(),
            ..*self
        }
    }

    /// What leaves some terms of AB in a dense matrix, for [`Product::finish`].
    pub(super) fn partial(&self, terms: Range<usize>, sums: *mut T) -> Self {
        let (a, b) = (self.a.from(0, terms.start), self.b.from(terms.start, 0));
        let c = View { start: sums, strides: [1, self.m], is_conjugated: false };
        let k = terms.end.min(self.k).saturating_sub(terms.start);
        Self {
            k,
            a,
            b,
            c,
            alpha: T::one(),
            beta: T::zero(),
            update: self.update.filter(|update| !update.adds_mirror),
            ..*self
        }
    }

    /// Updates C from the partial sums of AB, of which there may be none.
    ///
    /// # Safety
    /// There are that many results of [`Product::partial`], one after another, and C is writable.
    pub(super) unsafe fn finish(&self, sums: *const T, parts: usize) {
        // SAFETY: the caller's promise.
        let sum =
            |i, j| (0..parts).fold(T::zero(), |sum, part| sum + unsafe { *sums.add((part * self.n + j) * self.m + i) });
        let alpha = if parts == 0 { T::zero() } else { self.alpha };
        let (adds_mirror, is_hermitian) = self.update.map_or((false, false), |own| (own.adds_mirror, own.is_hermitian));
        for j in 0..self.n {
            for i in if self.update.is_some() { j } else { 0 }..self.m {
                let new = alpha * sum(i, j) + if adds_mirror { self.mirror(alpha * sum(j, i)) } else { T::zero() };
                // SAFETY: the caller's promise.
                unsafe {
                    let value = plus_scaled(new, self.beta, || *self.c.at(i, j));
                    *self.c.at(i, j) = if is_hermitian && i == j { T::narrow(value.widen().re.into()) } else { value };
                }
            }
        }
    }
}
