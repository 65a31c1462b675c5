//! The one kernel of a projection: sums of complex factors times rows of complex values.
//!
//! It keeps the sums with the factors' real parts apart from those with their imaginary parts. So the values need no
//! shuffling, and the sum with the conjugate factors comes at no cost.

use std::ptr::null_mut;

use num_complex::Complex;

use crate::cpu::simd::{Isa, MAX_LANES, Real, prefetch, vectorized};
use crate::host_buffer::CACHE_LINE;

/// The row that a sum goes to, and that for the conjugate factors. Either may be null.
type Targets<T> = [*mut Complex<T>; 2];

const MAX_SUMS: usize = 4;

pub(super) struct Product<T> {
    pub(super) terms: usize,
    /// With the strides from a term to the next, and from a sum to the next.
    pub(super) factors: (*const Complex<T>, [usize; 2]),
    /// With the stride from a term's row to the next.
    pub(super) rows: (*const Complex<T>, usize),
    pub(super) width: usize,
    pub(super) sums: usize,
    /// Whether the targets are added to.
    pub(super) adds: bool,
    /// For rows that come from memory, where the next product's are.
    pub(super) next: Option<*const Complex<T>>,
}

impl<T: Real> Product<T> {
    /// The bytes of each row that are fetched ahead.
    const LEAD: usize = 768;

    /// # Safety
    /// The arrays hold what the strides reach, and the targets are apart from the rest and this thread's.
    pub(super) unsafe fn run<S: Isa>(&self, simd: S, targets: impl Fn(usize) -> Targets<T>) {
        let (lanes, reals) = (size_of::<T::Vector<S>>() / size_of::<T>(), 2 * self.width);
        // Sixteen registers hold twelve sums, two values, a factor and a mask. With one lane, two make a complex number.
        let (most_sums, most_vectors) = if S::REGISTER_COUNT < 32 || lanes == 1 { (3, 2) } else { (MAX_SUMS, 3) };
        let (step, mut own) =
            (self.sums.div_ceil(self.sums.div_ceil(most_sums).max(1)).max(1), [[null_mut(); 2]; MAX_SUMS]);
        for first in (0..reals).step_by(most_vectors * lanes) {
            let len = (reals - first).min(most_vectors * lanes);
            for group in (0..self.sums).step_by(step).map(|sum| sum..self.sums.min(sum + step)) {
                own.iter_mut().zip(group.clone()).for_each(|(own, sum)| *own = targets(sum));
                macro_rules! strip {
                    ($($sums:literal),*) => {
                        match (group.len(), len.div_ceil(lanes)) {
                            $(
                                ($sums, 1) => Self::strip::<S, $sums, 1>,
                                ($sums, 2) => Self::strip::<S, $sums, 2>,
                                ($sums, _) => Self::strip::<S, $sums, 3>,
                            )*
                            _ => unreachable!("no group is larger"),
                        }
                    };
                }
                // SAFETY: the caller's promise.
                unsafe { strip!(1, 2, 3, 4)(self, simd, group.start, &own, first, len) }
            }
        }
    }

    /// Some sums, over `len` reals of the rows.
    unsafe fn strip<S: Isa, const SUMS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        first_sum: usize,
        targets: &[Targets<T>; MAX_SUMS],
        first: usize,
        len: usize,
    ) {
        let (&Self { terms, factors: (factors, [term_step, sum_step]), rows: (rows, stride), .. }, bytes) =
            (self, size_of::<T::Vector<S>>());
        let (row_bytes, lead) = (self.width * size_of::<Complex<T>>(), first * size_of::<T>());
        let ahead = self.next.filter(|_| first_sum == 0).map(|next| match lead + Self::LEAD.min(row_bytes) {
            inside if inside < row_bytes => rows.wrapping_byte_add(inside),
            past => next.wrapping_byte_add(past - row_bytes),
        });
        let last_bytes = len * size_of::<T>() - (VECTORS - 1) * bytes;
        vectorized(
            simd,
            #[inline(always)]
            // SAFETY: the promise of `run`.
            || unsafe {
                let mut sums = [[[T::splat(simd, T::zero()); VECTORS]; 2]; SUMS];
                for term in 0..terms {
                    let row = rows.add(term * stride).cast::<T>().add(first).cast::<T::Vector<S>>();
                    if let Some(ahead) = ahead {
                        for line in 0..(VECTORS * bytes).div_ceil(CACHE_LINE) {
                            prefetch(ahead.wrapping_add(term * stride).cast::<u8>().wrapping_add(line * CACHE_LINE));
                        }
                    }
                    let mut values = [simd.load_first(row.add(VECTORS - 1), last_bytes); VECTORS];
                    for (vector, value) in values[..VECTORS - 1].iter_mut().enumerate() {
                        *value = row.add(vector).read_unaligned();
                    }
                    for (sum, parts) in sums.iter_mut().enumerate() {
                        let factor = factors.add(term * term_step + (first_sum + sum) * sum_step).cast::<T>();
                        for (part, vectors) in parts.iter_mut().enumerate() {
                            let factor = T::splat(simd, *factor.add(part));
                            for (own, value) in vectors.iter_mut().zip(values) {
                                *own = T::fused(simd, value, factor, *own);
                            }
                        }
                    }
                }
                // In a loop, an index that is not constant would keep the sums in memory throughout.
                macro_rules! store {
                    ($($sum:literal),*) => {$(
                        if $sum < SUMS {
                            let [plus, minus] = targets[$sum].map(|own| (!own.is_null()).then(|| own.cast::<T>().add(first)));
                            store::<S, T, VECTORS>(simd, sums[$sum % SUMS], false, self.adds, plus, last_bytes);
                            store::<S, T, VECTORS>(simd, sums[$sum % SUMS], true, self.adds, minus, last_bytes);
                        }
                    )*};
                }
                store!(0, 1, 2, 3);
            },
        )
    }
}

/// Stores `cosines + i sines`, or with `conjugates` their difference.
///
/// # Safety
/// The target has those vectors, the last of that many bytes.
#[inline(always)]
unsafe fn store<S: Isa, T: Real, const VECTORS: usize>(
    simd: S,
    [cosines, sines]: [[T::Vector<S>; VECTORS]; 2],
    conjugates: bool,
    adds: bool,
    target: Option<*mut T>,
    last_bytes: usize,
) {
    let Some(target) = target.map(<*mut T>::cast::<T::Vector<S>>) else { return };
    let (lanes, mut signs) = (size_of::<T::Vector<S>>() / size_of::<T>(), [T::one(); MAX_LANES + 2]);
    for (index, sign) in signs.iter_mut().enumerate() {
        *sign = if index % 2 == 0 { -T::one() } else { T::one() };
    }
    let signs = signs.as_ptr().wrapping_add(usize::from(conjugates));
    for vector in 0..VECTORS {
        let swapped = if lanes == 1 {
            sines[(vector ^ 1) % VECTORS]
        } else {
            let (evens, odds) = simd.exchange(size_of::<T>(), sines[vector], sines[vector]);
            simd.exchange(size_of::<T>(), odds, evens).0
        };
        let bytes = if vector + 1 == VECTORS { last_bytes } else { size_of::<T::Vector<S>>() };
        // SAFETY: the caller's promise, and there are signs for a vector from any of the first three.
        unsafe {
            let signs = signs.add(vector * lanes % 2).cast::<T::Vector<S>>().read_unaligned();
            let sum = T::fused(simd, swapped, signs, cosines[vector]);
            let sum = if adds { T::sum(simd, sum, simd.load_first(target.add(vector), bytes)) } else { sum };
            simd.store_first(target.add(vector), bytes, sum);
        }
    }
}
