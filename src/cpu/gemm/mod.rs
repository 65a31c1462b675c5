//! Matrix products: choosing a kernel, and sharing the work among threads.

mod column;
mod large;
mod product;
mod small;

use std::sync::atomic::{AtomicBool, Ordering};

use self::product::Product;
pub(super) use self::small::Entry;
use super::Cpu;
use super::simd::{Isa, with_isa};
use super::threads::Shared;
use crate::error::{Result, ensure};
use crate::spec::Products;
use crate::spec::share;

/// The multiplications that take as long as moving a byte.
const MULTIPLICATIONS_PER_BYTE: f64 = 2.0;
/// A product is cut as for this many threads where the cuts must not depend on their number.
const DETERMINISTIC_PARTS: usize = 16;
/// A long product is cut along k where each part would get fewer entries of C than this, and the sums fit.
const LEAST_BLOCK: usize = 128 * 128;
const MAX_SUMS_BYTES: usize = 32 << 20;

/// # Safety
/// As for [`Backend::multiply`](crate::backend::Backend::multiply).
pub(super) unsafe fn multiply<T: Entry>(cpu: &Cpu, products: &Products) -> Result<()> {
    let (products, threads) = (&products.by_columns(), &*cpu.threads);
    let &Products { m, n, k, count, .. } = products;
    let bytes = ((m * k + k * n + m * n) * size_of::<T>()) as f64;
    let work = (bytes + products.multiplications() / MULTIPLICATIONS_PER_BYTE) as usize;
    let across = threads.parts(count, work.saturating_mul(count));
    if small::suits(products) {
        return threads.split(count, across, |_, range| {
            // SAFETY: the caller's promise, and the instruction set was detected at creation.
            with_isa!(cpu.simd, S => unsafe { small::multiply::<S, T>(S::assume(), products, range) });
        });
    }

    let team = if cpu.is_deterministic { DETERMINISTIC_PARTS } else { threads.count() };
    let parts = if count >= 4 * team || count % team == 0 { 1 } else { team.min(work >> 20).max(1) };
    // Each piece runs by itself, and only its scratch can fail.
    let run = |pieces: usize, work: usize, piece: &(dyn Fn(usize) -> Result<()> + Sync)| {
        let has_failed = AtomicBool::new(false);
        threads.split(pieces, threads.parts(pieces, work), |_, mut range| {
            has_failed.fetch_or(range.try_for_each(piece).is_err(), Ordering::Relaxed);
        })?;
        ensure!(!has_failed.into_inner(), OutOfMemory, "cannot allocate the host memory that a product needs");
        Ok(())
    };
    // SAFETY: the caller's promise. The pieces share no entry of C, or have a part of the scratch each.
    unsafe {
        let product = |index| Product::<T>::of(products, index);
        let is_wide = m * n > (LEAST_BLOCK * parts).min(MAX_SUMS_BYTES / parts / size_of::<T>());
        if parts == 1 || is_wide || k < 4 * m.max(n) {
            return run(count * parts, work.saturating_mul(count), &|piece| {
                multiply_part(cpu, product(piece / parts), parts, piece % parts)
            });
        }
        cpu.threads.with_scratch(parts * m * n * size_of::<T>(), |scratch| {
            let sums = Shared::<T>::new(scratch);
            (0..count).map(product).try_for_each(|product| {
                run(parts, work, &|part| {
                    multiply_part(cpu, product.partial(share(k, parts, part), sums.at(part * m * n)), 1, 0)
                })?;
                product.finish(sums.at(0), parts);
                Ok(())
            })
        })
    }
}

/// # Safety
/// As for [`large::multiply_part`].
unsafe fn multiply_part<T: Entry>(cpu: &Cpu, product: Product<T>, parts: usize, part: usize) -> Result<()> {
    // SAFETY: the caller's promise, and the instruction set was detected at creation.
    unsafe {
        if !column::suits(&product) {
            return large::multiply_part(product, parts, part);
        }
        let rows = share(product.m, parts, part);
        with_isa!(cpu.simd, S => column::multiply::<S, T>(S::assume(), product, rows));
    }
    Ok(())
}
