//! A long axis as two digits, each of whose lines fit a cache.
//!
//! With n = slow x fast, the signal's index is j1 x fast + j2 and the spectrum's is k1 + slow x k2. The first pass
//! turns j1 into k1 and multiplies by the root of unity numbered k1 x j2. The second turns j2 into k2.

use std::sync::Arc;

use num_complex::{Complex, Complex64};
use rustfft::FftNum;

use crate::scalar::Scalar;
use crate::spec::fft::{largest_prime_factor, root};
use crate::spec::tensor::dense_strides;
use crate::spec::{FftArray, Place, Sweep, SweepTask};

/// The longest line that is always transformed whole.
pub(super) const SHORT: usize = 1 << 15;
/// With this many lines, those that are contiguous stay whole: that is faster, and a thread's room is within the size
/// of the data. The second number is for a prime factor over 11, with which `rustfft` takes more scratch.
const MANY_LINES: [usize; 2] = [4, 8];
/// No length with small primes alone has digits further apart than this factor.
const MAX_IMBALANCE: usize = 32;
/// Twiddles are made in runs of this many.
const RUN: usize = 16;

/// Which digit a pass transforms. The sweep's first dimension is the other one.
#[derive(Clone)]
pub(super) enum Digit {
    Slow(Arc<Roots>),
    /// For the source, the target and the multiplier, where that is half of a real signal's spectrum.
    Fast([Option<Mirror>; 3]),
}

impl Digit {
    pub(super) fn mirror(&self, side: usize) -> Option<Mirror> {
        if let Self::Fast(mirrors) = self { mirrors[side] } else { None }
    }
}

/// The roots of unity of one order, as products of two from short tables.
pub(super) struct Roots {
    bits: u32,
    tables: [Vec<Complex64>; 2],
}

impl Roots {
    fn new(order: usize) -> Self {
        let bits = order.next_power_of_two().ilog2().div_ceil(2);
        Self { bits, tables: [0, bits].map(|shift| (0..1 << bits).map(|k| root(k << shift, order)).collect()) }
    }

    /// Multiplies each value by the root whose number is its position times the weight.
    pub(super) fn twiddle<T: FftNum + Scalar>(&self, values: &mut [Complex<T>], weight: usize, conjugates: bool) {
        let root = |position: usize| {
            let number = position * weight;
            let own = self.tables[0][number & ((1 << self.bits) - 1)] * self.tables[1][number >> self.bits];
            Complex::new(T::narrow(own.re.into()), T::narrow(if conjugates { -own.im } else { own.im }.into()))
        };
        let near: [Complex<T>; RUN] = std::array::from_fn(root);
        for (run, values) in values.chunks_mut(RUN).enumerate() {
            let first = root(run * RUN);
            values.iter_mut().zip(near).for_each(|(value, near)| *value = *value * (first * near));
        }
    }
}

/// A spectrum whose upper half is not stored, being the conjugate of the lower. Only k1 up to slow / 2 is computed.
#[derive(Clone, Copy)]
pub(super) struct Mirror {
    len: usize,
    slow: usize,
    stride: usize,
}

impl Mirror {
    /// # Safety
    /// The pointer is where the whole spectrum would have that frequency.
    #[inline(always)]
    pub(super) unsafe fn get<T: FftNum>(self, own: *mut Complex<T>, k1: usize, k2: usize) -> Complex<T> {
        let k = k1 + self.slow * k2;
        // SAFETY: the lower half is stored.
        let value = unsafe { *own.wrapping_sub((2 * k).saturating_sub(self.len) * self.stride) };
        if k == 0 || 2 * k == self.len {
            value.re.into()
        } else if 2 * k > self.len {
            value.conj()
        } else {
            value
        }
    }

    /// # Safety
    /// As for [`Mirror::get`], and the line is this thread's.
    #[inline(always)]
    pub(super) unsafe fn put<T: FftNum>(self, own: *mut Complex<T>, k1: usize, k2: usize, value: Complex<T>) {
        let k = k1 + self.slow * k2;
        // SAFETY: the lower half is stored, and no other line has the twin of this entry.
        unsafe {
            if 2 * k <= self.len {
                *own = if k == 0 || 2 * k == self.len { value.re.into() } else { value };
            } else if k1 > 0 && 2 * k1 < self.slow {
                *own.wrapping_sub((2 * k - self.len) * self.stride) = value.conj();
            }
        }
    }
}

/// The extent of the slow digit, if the sweep is better taken in two. The threads play no part, lest results depend on them.
pub(super) fn slow_digit(sweep: &Sweep, is_staged: bool) -> Option<usize> {
    let (&Sweep { axis, extents, from, to, .. }, len) = (sweep, sweep.extents[sweep.axis]);
    let has_many_rows = extents.iter().product::<usize>() / len
        >= MANY_LINES[usize::from(largest_prime_factor(len) > 11)]
        && from.strides[axis].max(to.strides[axis]) == 1;
    if len <= SHORT || (has_many_rows && !is_staged) {
        return None;
    }
    ((len / MAX_IMBALANCE).isqrt()..=len.isqrt()).rfind(|&slow| len.is_multiple_of(slow))
}

/// The passes of a sweep, and the entries that they keep in between. That array takes the place of one that the pass
/// does not use otherwise, which is given too.
pub(super) fn passes(sweep: &Sweep, slow: usize) -> (Vec<(Sweep, Digit, FftArray)>, usize) {
    let &Sweep { task, axis, extents, from, to, scale } = sweep;
    let (len, is_real) = (extents[axis], from.is_real || to.is_real);
    let (fast, kept) = (len / slow, if is_real { slow / 2 + 1 } else { slow });
    let with = |mut numbers: [usize; 5], [along, across]: [usize; 2]| {
        (numbers[axis], numbers[0]) = (along, across);
        numbers
    };
    let ([inner, outer], sizes) = (sweep.dimensions_around_axis(), with(extents, [kept, fast]));
    let [inner, outer] = [inner, outer].map(|own| own.into_iter().filter(|&other| other != 0));
    let strides = dense_strides(inner.chain([axis, 0]).chain(outer).map(|index| (index, sizes[index])));
    let spread = |place: Place, weight| Place {
        strides: with(place.strides, [weight, 1].map(|own| own * place.strides[axis])),
        ..place
    };

    let roots = Digit::Slow(Arc::new(Roots::new(len)));
    let slow_pass = |task, signal: Place, scale| {
        let (between, signal) = (Place { array: FftArray::Multiplier, is_real: false, strides }, spread(signal, fast));
        let (from, to) = if matches!(task, SweepTask::Forward) { (signal, between) } else { (between, signal) };
        (Sweep { task, axis, extents: with(extents, [slow, fast]), from, to, scale }, roots.clone(), between.array)
    };
    let fast_pass = |from: Option<Place>, to: Option<Place>, scale| {
        let array = if sweep.multiplier().is_some() { FftArray::Input } else { FftArray::Multiplier };
        let between = Place { array, is_real: false, strides: with(strides, [strides[0], strides[axis]]) };
        let mirror = |place: Place| is_real.then_some(Mirror { len, slow, stride: place.strides[axis] });
        let digit = Digit::Fast([from, to, sweep.multiplier()].map(|place| place.and_then(mirror)));
        let task = sweep.multiplier().map_or(task, |factors| SweepTask::Convolve(spread(factors, slow)));
        let [from, to] = [from, to].map(|place| place.map_or(between, |place| spread(place, slow)));
        (Sweep { task, axis, extents: with(extents, [fast, kept]), from, to, scale }, digit, array)
    };
    let passes = match task {
        SweepTask::Forward => vec![slow_pass(task, from, 1.0), fast_pass(None, Some(to), scale)],
        SweepTask::Inverse => vec![fast_pass(Some(from), None, 1.0), slow_pass(task, to, scale)],
        SweepTask::Convolve(_) => vec![
            slow_pass(SweepTask::Forward, from, 1.0),
            fast_pass(None, None, 1.0),
            slow_pass(SweepTask::Inverse, to, scale),
        ],
    };
    (passes, sizes.iter().product())
}
