//! Large products on one thread, through the `gemm` crate. A triangle is cut into rectangles and small squares.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::product::Product;
use crate::error::Result;
use crate::host_buffer::HostBuffer;
use crate::scalar::Scalar;
use crate::spec::share;

/// The largest square on the diagonal that is computed whole. With a mirror image to add, none of that is wasted.
const LEAF: usize = 48;
const MIRRORED_LEAF: usize = 192;
/// Cuts fall on multiples of this, so that blocks have whole vectors.
const GRAIN: usize = 16;

/// Computes one of several parts of C that take about the same time.
///
/// # Safety
/// The views hold the product's entries, and no other thread touches those of that part of C.
pub(super) unsafe fn multiply_part<T: Scalar>(product: Product<T>, parts: usize, part: usize) -> Result<()> {
    let Product { m, n, .. } = product;
    // SAFETY: the caller's promise.
    unsafe {
        if product.update.is_none() {
            let [rows, columns] = cell([0..m, 0..n], parts, part);
            rectangle(product.block(rows, columns));
            return Ok(());
        }
        let cut = |part: usize| {
            let remainder = n as f64 * (1.0 - part as f64 / parts as f64).sqrt();
            (n - remainder as usize).next_multiple_of(GRAIN).min(n)
        };
        band(product, cut(part)..cut(part + 1))
    }
}

/// Halves the longer side until each part has its own block.
fn cell(mut sides: [Range<usize>; 2], parts: usize, part: usize) -> [Range<usize>; 2] {
    if parts == 1 {
        return sides;
    }
    let (side, first) = (&mut sides[usize::from(sides[1].len() >= sides[0].len())], parts / 2);
    let cut = side.start + share(side.len(), parts, first).start.next_multiple_of(GRAIN).min(side.len());
    *side = if part < first { side.start..cut } else { cut..side.end };
    if part < first { cell(sides, first, part) } else { cell(sides, parts - first, part - first) }
}

/// Some columns of the lower triangle.
unsafe fn band<T: Scalar>(product: Product<T>, columns: Range<usize>) -> Result<()> {
    let below =
        |product: Product<T>| Product { update: None, ..product.block(columns.end..product.m, columns.clone()) };
    let adds_mirror = product.update.is_some_and(|update| update.adds_mirror);
    let square = product.block(columns.clone(), columns.clone());
    // SAFETY: the blocks lie in the triangle, and the scratch holds the square.
    unsafe {
        rectangle(below(product));
        if adds_mirror && product.k > 0 {
            rectangle(below(product.mirrored()));
        }
        if square.n > if adds_mirror { MIRRORED_LEAF } else { LEAF } {
            let half = (square.n / 2).next_multiple_of(GRAIN);
            return band(square, 0..half).and_then(|()| band(square, half..square.n));
        }
        thread_local!(static SCRATCH: Cell<Option<HostBuffer>> = const { Cell::new(None) });
        let kept = SCRATCH.try_with(Cell::take).ok().flatten();
        let scratch = kept.map_or_else(|| HostBuffer::new(MIRRORED_LEAF.pow(2) * size_of::<[f64; 2]>()), Ok)?;
        rectangle(Product { update: None, ..square.partial(0..square.k, scratch.as_ptr().cast()) });
        square.finish(scratch.as_ptr().cast(), square.k.min(1));
        let _ = SCRATCH.try_with(|kept| kept.set(Some(scratch)));
    }
    Ok(())
}

/// The crate allocates its packing buffer for each call. glibc maps a block afresh, with a fault for each page, until
/// it has seen one as large freed, and an aligned block never counts as that large. It learns up to 32 MiB.
fn teach_allocator(bytes: usize) {
    static TAUGHT: AtomicUsize = AtomicUsize::new(0);
    let bytes = bytes.next_power_of_two().min(31 << 20);
    if TAUGHT.load(Ordering::Relaxed) < bytes {
        TAUGHT.store(bytes, Ordering::Relaxed);
        let mut block = Vec::<u8>::new();
        let _ = std::hint::black_box(&mut block).try_reserve(bytes);
        std::hint::black_box(block);
    }
}

unsafe fn rectangle<T: Scalar>(product: Product<T>) {
    let Product { m, n, k, a, b, c, alpha, beta, .. } = product;
    let [[a_row, a_column], [b_row, b_column], [c_row, c_column]] =
        [a, b, c].map(|view| view.strides.map(|stride| stride as isize));
    // SAFETY: the views hold these entries. The crate reads C only if it is told to.
    unsafe {
        if k == 0 {
            return product.finish(std::ptr::null(), 0);
        }
        teach_allocator((m + n + 2 * GRAIN) * k.min(1024) * size_of::<T>());
        gemm::gemm(
            m,
            n,
            k,
            c.start,
            c_column,
            c_row,
            !beta.is_zero(),
            a.start,
            a_column,
            a_row,
            b.start,
            b_column,
            b_row,
            beta,
            alpha,
            false,
            a.is_conjugated,
            b.is_conjugated,
            gemm::Parallelism::None,
        );
    }
}
