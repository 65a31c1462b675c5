//! Matrix products with any strides: what every BLAS routine and contraction comes down to.

use num_complex::Complex64;

use crate::scalar::ScalarType;

/// The triangle of a square matrix, with its diagonal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(i32)]
pub enum Triangle {
    /// On and below the diagonal.
    Lower = 0,
    /// On and above the diagonal.
    Upper = 1,
}

/// One of the three matrices of each product. Strides count entries.
#[derive(Clone, Copy, Debug)]
pub struct MatrixView {
    /// The first product's first entry.
    pub start: *mut u8,
    /// From a row to the next, and from a column to the next.
    pub strides: [usize; 2],
    /// From a product to the next.
    pub batch_stride: usize,
    /// Null, or in place of the batch stride, each product's distance from `start` in bytes.
    pub offsets: *const usize,
    /// Whether entries are conjugated as they are read. It is false for a real type, and for C.
    pub is_conjugated: bool,
}

// SAFETY: a view is only numbers, and whoever follows its pointers promises them.
unsafe impl Sync for MatrixView {}

impl MatrixView {
    pub(crate) const fn new(start: *mut u8, strides: [usize; 2], batch_stride: usize) -> Self {
        Self { start, strides, batch_stride, offsets: std::ptr::null(), is_conjugated: false }
    }

    pub(crate) fn transposed(self) -> Self {
        Self { strides: [self.strides[1], self.strides[0]], ..self }
    }
}

/// What makes a square product X = AB a rank update, which touches one triangle of C.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RankUpdate {
    /// The part of C that is read and written.
    pub triangle: Triangle,
    /// Whether mirroring conjugates, and the diagonal is real. Beta is then real too.
    pub is_hermitian: bool,
    /// Whether the mirror image of alpha X is added too. If not, B is the mirror image of A.
    pub adds_mirror: bool,
}

/// `C = alpha A B + beta C`, for each of a batch of products. C is not read where beta is zero.
#[derive(Clone, Copy, Debug)]
pub struct Products {
    /// The type of every entry.
    pub scalar: ScalarType,
    /// The rows of A and C.
    pub m: usize,
    /// The columns of B and C.
    pub n: usize,
    /// The columns of A and rows of B. If there are none, alpha is zero and their views are null.
    pub k: usize,
    /// The products. A rank update has one.
    pub count: usize,
    /// A, B and C.
    pub matrices: [MatrixView; 3],
    /// Alpha and beta.
    pub coefficients: [Complex64; 2],
    /// Null, or in place of the coefficients, each product's alpha and each one's beta.
    pub each: [*const u8; 2],
    /// Every address is a multiple of this many bytes, which is an entry's size or its real part's.
    pub alignment: usize,
    /// What sets a rank update apart.
    pub update: Option<RankUpdate>,
}

// SAFETY: as for `MatrixView`.
unsafe impl Sync for Products {}

impl Products {
    /// `address_bits` has each bit that any offset in a list, or the address of any coefficient, has.
    #[inline]
    pub(crate) fn new(
        scalar: ScalarType,
        [m, n, k]: [usize; 3],
        count: usize,
        matrices: [MatrixView; 3],
        coefficients: [Complex64; 2],
        address_bits: usize,
    ) -> Self {
        let bits = matrices.iter().fold(address_bits, |bits, matrix| bits | matrix.start.addr());
        let alignment = if bits % scalar.size() == 0 { scalar.size() } else { scalar.real().size() };
        Self { scalar, m, n, k, count, matrices, coefficients, each: [std::ptr::null(); 2], alignment, update: None }
    }

    /// The same work, as the product of the transposes.
    pub(crate) fn transposed(&self) -> Self {
        let [a, b, c] = self.matrices.map(MatrixView::transposed);
        let flip = |triangle| if triangle == Triangle::Lower { Triangle::Upper } else { Triangle::Lower };
        let update = self.update.map(|update| RankUpdate { triangle: flip(update.triangle), ..update });
        Self { m: self.n, n: self.m, matrices: [b, a, c], update, ..*self }
    }

    /// The same work, with C's nearer entries down its columns. A single row becomes a column.
    pub(crate) fn by_columns(&self) -> Self {
        let [rows, columns] = self.matrices[2].strides;
        if self.n > 1 && (self.m == 1 || columns < rows) { self.transposed() } else { *self }
    }

    pub(crate) fn adds_mirror(&self) -> bool {
        self.update.is_some_and(|update| update.adds_mirror)
    }

    pub(crate) fn is_hermitian(&self) -> bool {
        self.update.is_some_and(|update| update.is_hermitian)
    }

    /// The real multiplications in one product, or in one half of a mirrored pair.
    pub(crate) fn multiplications(&self) -> f64 {
        self.m as f64 * self.n as f64 * self.k as f64 * if self.scalar.is_complex() { 4.0 } else { 1.0 }
    }
}
