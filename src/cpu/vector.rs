//! Entrywise operations and reductions: plain loops, which the compiler vectorises for each instruction set.

use num_complex::Complex64;

use super::simd::{Isa, vectorized};
use super::threads::{Shared, Threads};
use crate::error::Result;
use crate::scalar::Scalar;
use crate::spec::{MapOp, ReduceOp};

/// # Safety
/// As for [`Backend::map`](crate::backend::Backend::map).
pub(super) unsafe fn map<S: Isa, T: Scalar>(
    simd: S,
    threads: &Threads,
    op: MapOp,
    len: usize,
    out: *mut u8,
    inputs: [*const u8; 2],
) -> Result<()> {
    let (out, [x, y]) = (Shared::<T>::new(out), inputs.map(Shared::<T>::new));
    let [alpha, beta] = op.coefficients().map(T::narrow);
    threads.split(len, threads.parts(len, 2 * len * size_of::<T>()), |_, range| {
        let (len, out, x, y) = (range.len(), out.at(range.start), x.at(range.start), y.at(range.start));
        macro_rules! update {
            ($i:ident => $value:expr) => {
                vectorized(
                    simd,
                    #[inline(always)]
                    move || {
                        for $i in 0..len {
                            // SAFETY: the entry is within this thread's range of each array that the operation uses.
                            unsafe { *out.add($i) = $value };
                        }
                    },
                )
            };
        }
        match op {
            MapOp::Fill(_) => update!(i => alpha),
            // SAFETY: both arrays hold the range. The C library's copy streams long ones past the caches.
            MapOp::Copy => unsafe { out.copy_from(x, len) },
            MapOp::Scale(_) => update!(i => alpha * *out.add(i)),
            MapOp::Axpy(_) => update!(i => alpha * *x.add(i) + *out.add(i)),
            MapOp::Axpby(..) => update!(i => alpha * *x.add(i) + beta * *out.add(i)),
            // The compiler's overlap check would send a product in place down its scalar path.
            MapOp::Product if x == out => update!(i => *out.add(i) * *y.add(i)),
            MapOp::Product if y == out => update!(i => *x.add(i) * *out.add(i)),
            MapOp::Product => update!(i => *x.add(i) * *y.add(i)),
            MapOp::Reciprocal(_) => update!(i => reciprocal(*out.add(i), alpha.widen().re)),
        }
    })
}

#[inline(always)]
fn reciprocal<T: Scalar>(value: T, threshold: f64) -> T {
    let z = value.widen();
    if z.re.abs() <= threshold && z.im.abs() <= threshold {
        value
    } else if !T::TYPE.is_complex() {
        T::one() / value
    } else {
        // Scaling first keeps the squared modulus in range.
        let size = z.re.abs().max(z.im.abs());
        T::narrow(if size.is_infinite() { Complex64::ZERO } else { (z / size).inv() / size })
    }
}

/// The chunks depend only on the length, so the sum does not depend on the threads.
const MAX_CHUNKS: usize = 128;
const MIN_CHUNK_LEN: usize = 1 << 14;
/// Independent partial results, enough to fill several vectors.
const ACCUMULATORS: usize = 16;

/// # Safety
/// As for [`Backend::reduce`](crate::backend::Backend::reduce).
pub(super) unsafe fn reduce<S: Isa, T: Scalar>(
    simd: S,
    threads: &Threads,
    op: ReduceOp,
    len: usize,
    inputs: [*const u8; 2],
) -> Result<Complex64> {
    // SAFETY: the caller promises `len` entries, which the leases keep writers away from.
    let [x, y] = inputs.map(|input| unsafe { std::slice::from_raw_parts(input.cast::<T>(), len) });
    let chunk_len = len.div_ceil(MAX_CHUNKS).max(MIN_CHUNK_LEN);
    let chunks = len.div_ceil(chunk_len);
    let mut results = [Complex64::ZERO; MAX_CHUNKS];
    let slots = Shared::<Complex64>::new(results.as_mut_ptr().cast());
    threads.split(chunks, threads.parts(chunks, size_of_val(x)), |_, range| {
        for chunk in range {
            let entries = chunk * chunk_len..len.min((chunk + 1) * chunk_len);
            let (x, y) = (&x[entries.clone()], &y[entries]);
            let result = vectorized(
                simd,
                #[inline(always)]
                move || reduce_chunk(op, x, y),
            );
            // SAFETY: each chunk has its own slot.
            unsafe { *slots.at(chunk) = result };
        }
    })?;
    Ok(results[..chunks].iter().fold(Complex64::ZERO, |total, &part| op.join(total, part)))
}

#[inline(always)]
fn reduce_chunk<T: Scalar>(op: ReduceOp, x: &[T], y: &[T]) -> Complex64 {
    let is_complex = T::TYPE.is_complex();
    let abs = |z: Complex64| if is_complex { modulus(z) } else { z.re.abs() };
    let dot = |a: Complex64, b: Complex64| if is_complex { a.re * b.re + a.im * b.im } else { a.re * b.re };
    let sum = |a: f64, b: f64| a + b;
    match op {
        ReduceOp::Dot if is_complex => Complex64::new(fold(x, y, dot, sum), fold(x, y, |a, b| (a.conj() * b).im, sum)),
        ReduceOp::Dot => fold(x, y, dot, sum).into(),
        ReduceOp::SumAbs => fold(x, x, |z, _| abs(z), sum).into(),
        ReduceOp::SumSquares(scale) => fold(x, x, |z, _| dot(z * scale, z * scale), sum).into(),
        ReduceOp::MaxAbs => fold(x, x, |z, _| abs(z), |a, b| ReduceOp::MaxAbs.join(a.into(), b.into()).re).into(),
    }
}

/// `hypot`, in a form that vectorises.
#[inline(always)]
fn modulus(z: Complex64) -> f64 {
    const SHIFT: f64 = (1u128 << 120) as f64 * (1u128 << 120) as f64;
    let size = z.re.abs() + z.im.abs();
    let (scale, inverse) = match size {
        _ if size > SHIFT * SHIFT => (1.0 / (SHIFT * SHIFT * SHIFT), SHIFT * SHIFT * SHIFT),
        _ if size < 1.0 / (SHIFT * SHIFT) => (SHIFT * SHIFT * SHIFT, 1.0 / (SHIFT * SHIFT * SHIFT)),
        _ => (1.0, 1.0),
    };
    (z * scale).norm_sqr().sqrt() * inverse
}

#[inline(always)]
fn fold<T: Scalar>(
    x: &[T],
    y: &[T],
    term: impl Fn(Complex64, Complex64) -> f64,
    join: impl Fn(f64, f64) -> f64,
) -> f64 {
    let mut partial = [0.0; ACCUMULATORS];
    let ((x_blocks, x_rest), (y_blocks, y_rest)) = (x.as_chunks::<ACCUMULATORS>(), y.as_chunks::<ACCUMULATORS>());
    for (x, y) in x_blocks.iter().zip(y_blocks) {
        for i in 0..ACCUMULATORS {
            partial[i] = join(partial[i], term(x[i].widen(), y[i].widen()));
        }
    }
    let rest = x_rest.iter().zip(y_rest).map(|(x, y)| term(x.widen(), y.widen()));
    partial.into_iter().chain(rest).fold(0.0, join)
}
