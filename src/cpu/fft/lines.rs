//! One pass over memory, which transforms a few neighbouring lines at a time.

use std::ops::Range;
use std::slice::from_raw_parts_mut;
use std::sync::Arc;

use num_complex::Complex;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::algorithm::BluesteinsAlgorithm;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

use super::long::{Digit, Mirror, SHORT};
use crate::cpu::simd::prefetch;
use crate::cpu::threads::Threads;
use crate::error::Result;
use crate::host_buffer::{CACHE_LINE, HostBuffer};
use crate::scalar::Scalar;
use crate::spec::fft::largest_prime_factor;
use crate::spec::{Axes, Axis, Place, Sweep, SweepTask};

/// The lines of a tile fill this much, so that short ones share a call.
const TILE_BYTES: usize = 16 << 10;
/// Lines that interleave are taken this many bytes across, as far as the tile stays in the second-level cache.
const ACROSS_BYTES: usize = 512;
const CACHE_BYTES: usize = 512 << 10;
/// The rows ahead of a gather or a scatter that are being fetched.
const LEAD: usize = 12;

enum Transform<T> {
    Complex(Arc<dyn Fft<T>>),
    /// A complex transform that stands in for a real one.
    Widened(Arc<dyn Fft<T>>),
    FromReal(Arc<dyn RealToComplex<T>>),
    ToReal(Arc<dyn ComplexToReal<T>>),
}

pub(super) struct Lines<T> {
    sweep: Sweep,
    digit: Option<Digit>,
    /// The forward transform and the inverse, as far as the task has them.
    transforms: [Option<Transform<T>>; 2],
    /// With strides in the source, the target and the multiplier, and the weight in the other digit of a long axis.
    /// Tiles run along the first.
    axes: Axes<4>,
    pub(super) len: usize,
    /// The complex entries of a line, and from one line of a tile to the next.
    entries: usize,
    pitch: usize,
    pub(super) tile: usize,
    pub(super) parts: usize,
    /// What the transforms need beside the tile.
    scratch: usize,
}

/// Some lines of entries.
#[derive(Clone, Copy)]
struct Strided<E> {
    start: *mut E,
    /// From a line to the next, and from an entry to the next.
    strides: [usize; 2],
}

impl<E: Copy> Strided<E> {
    fn cast<Other>(self, strides: [usize; 2]) -> Strided<Other> {
        Strided { start: self.start.cast(), strides }
    }

    /// Visits this and the same entry of a tile, with its line and position, in the order that suits this one's memory.
    #[inline(always)]
    fn zip(self, tile: Self, [lines, len]: [usize; 2], visit: impl Fn(*mut E, *mut E, [usize; 2])) {
        let [across, along] = self.strides;
        if along == 1 {
            for line in 0..lines {
                let (own, other) =
                    (self.start.wrapping_add(line * across), tile.start.wrapping_add(line * tile.strides[0]));
                (0..len).for_each(|entry| visit(own.wrapping_add(entry), other.wrapping_add(entry), [line, entry]));
            }
            return;
        }
        let fetched = if across == 1 { (lines * size_of::<E>()).div_ceil(CACHE_LINE) } else { 1 };
        for entry in 0..len {
            let (own, other) = (self.start.wrapping_add(entry * along), tile.start.wrapping_add(entry));
            (0..fetched)
                .for_each(|line| prefetch(own.wrapping_add(LEAD * along).cast::<u8>().wrapping_add(line * CACHE_LINE)));
            (0..lines).for_each(|line| {
                visit(own.wrapping_add(line * across), other.wrapping_add(line * tile.strides[0]), [line, entry])
            });
        }
    }
}

impl<T: FftNum + Scalar> Lines<T> {
    pub(super) fn new(
        sweep: &Sweep,
        digit: Option<Digit>,
        (complex, real): &mut (FftPlanner<T>, RealFftPlanner<T>),
        threads: &Threads,
    ) -> Result<Self> {
        let (&Sweep { task, axis, extents, from, to, .. }, size) = (sweep, size_of::<Complex<T>>());
        let (len, is_real) = (extents[axis], from.is_real || to.is_real);
        let prime = largest_prime_factor(len);
        // The planners abort where memory runs out, so as much as they could take is asked for first.
        HostBuffer::new(if prime > 11 { 8 } else { 1 } * len * size)?;
        // For such a prime, `rustfft` takes Rader's method, whose running sum of all values loses digits.
        let would_drift = prime > 2048 && largest_prime_factor(prime - 1) <= 23;
        let mut plan = |direction| match (would_drift, is_real, direction) {
            (true, ..) => {
                let inner = complex.plan_fft((2 * len - 1).next_power_of_two(), direction);
                let own = Arc::new(BluesteinsAlgorithm::new(len, inner));
                if is_real { Transform::Widened(own) } else { Transform::Complex(own) }
            }
            (_, false, _) => Transform::Complex(complex.plan_fft(len, direction)),
            (.., FftDirection::Forward) => Transform::FromReal(real.plan_fft_forward(len)),
            (.., FftDirection::Inverse) => Transform::ToReal(real.plan_fft_inverse(len)),
        };
        let transforms = [
            (!matches!(task, SweepTask::Inverse)).then(|| plan(FftDirection::Forward)),
            (!matches!(task, SweepTask::Forward)).then(|| plan(FftDirection::Inverse)),
        ];
        let scratch = transforms.iter().flatten().map(|transform| match transform {
            Transform::Complex(own) => own.get_inplace_scratch_len().max(own.get_immutable_scratch_len()),
            Transform::Widened(own) => len + own.get_inplace_scratch_len(),
            Transform::FromReal(own) => len.div_ceil(2) + own.get_scratch_len(),
            Transform::ToReal(own) => len.div_ceil(2) + own.get_scratch_len(),
        });

        let factors = sweep.multiplier().map(|own| own.strides).unwrap_or_default();
        let others = (0..extents.len()).filter(|&other| other != axis);
        let axes = others.map(|other| Axis {
            extent: extents[other],
            strides: [from.strides[other], to.strides[other], factors[other], usize::from(other == 0)],
        });
        let mut axes = Axis::merged(axes, usize::from(from.strides[axis] <= 1));
        axes.resize(axes.len().max(1), Axis::UNIT);
        let (entries, lines) = (if is_real { len / 2 + 1 } else { len }, Axis::volume(&axes));
        let interleaves = from.strides[axis].max(to.strides[axis]) > 1;
        let across = if interleaves { (CACHE_BYTES / entries).clamp(CACHE_LINE, ACROSS_BYTES) / size } else { 1 };
        let scratch = scratch.max().unwrap_or(0);
        // The room for long lines is workspace, which with small primes is to stay within the size of the data.
        let roomy = if len > SHORT && prime <= 31 { lines * len / (scratch + entries) } else { lines };
        let parts = threads.parts(roomy.min(lines), 4 * lines * entries * size);
        let tile = (TILE_BYTES / (entries * size)).max(across).min(axes[0].extent).min(lines / parts);
        // Lines a power of two apart would share their sets of the cache.
        let pitch = if interleaves && entries % 32 == 0 { entries + CACHE_LINE / size } else { entries };
        Ok(Self { sweep: *sweep, digit, scratch, transforms, axes, len, entries, pitch, tile, parts })
    }

    pub(super) fn tiles(&self) -> usize {
        self.axes[0].extent.div_ceil(self.tile) * Axis::volume(&self.axes[1..])
    }

    /// Whether a lone transform reads and writes the lines where they are.
    fn is_direct(&self) -> bool {
        let Sweep { axis, from, to, .. } = self.sweep;
        let is_lone =
            matches!(self.transforms, [Some(Transform::Complex(_)), None] | [None, Some(Transform::Complex(_))]);
        is_lone && self.digit.is_none() && [from.strides[axis], to.strides[axis]] == [1, 1]
    }

    /// The entries that a thread needs.
    pub(super) fn room(&self) -> usize {
        self.scratch + if self.is_direct() { 0 } else { self.tile * self.pitch }
    }

    /// # Safety
    /// The arrays hold the sweep's lines, and the room and the tiles are this thread's.
    pub(super) unsafe fn run(&self, arrays: [*mut u8; 4], tiles: Range<usize>, room: *mut Complex<T>) {
        let (Sweep { task, axis, from, to, scale, .. }, first) = (self.sweep, self.axes[0]);
        let (scale, along) = (T::narrow(scale.into()), first.extent.div_ceil(self.tile));
        // SAFETY: the caller's promise.
        unsafe {
            let scratch = if self.scratch == 0 { &mut [] } else { from_raw_parts_mut(room, self.scratch) };
            let tile = Strided { start: room.wrapping_add(self.scratch), strides: [self.pitch, 1] };
            for number in tiles {
                let (line, outer) = (number % along * self.tile, Axis::offsets(&self.axes[1..], number / along));
                let lines = self.tile.min(first.extent - line);
                let of = |place: Place, side: usize| {
                    let bytes =
                        (outer[side] + line * first.strides[side]) * size_of::<T>() * if place.is_real { 1 } else { 2 };
                    Strided {
                        start: arrays[place.array as usize].add(bytes).cast::<Complex<T>>(),
                        strides: [first.strides[side], place.strides[axis]],
                    }
                };
                let (source, target, reals) = (of(from, 0), of(to, 1), tile.cast::<T>([2 * self.pitch, 1]));
                if self.is_direct() {
                    self.run_directly(source, target, lines, scratch, scale);
                    continue;
                }
                let other_digit = |own: usize| outer[3] + (line + own) * first.strides[3];
                let (shape, mirror) =
                    ([lines, self.entries], |side| self.digit.as_ref().and_then(|own| own.mirror(side)));
                let mirrored =
                    |mirror: Mirror, own, [line, entry]: [usize; 2]| mirror.get(own, other_digit(line), entry);
                let twiddle = |conjugates| {
                    if let Some(Digit::Slow(roots)) = &self.digit {
                        let values = |own| from_raw_parts_mut(tile.start.add(own * self.pitch), self.entries);
                        (0..lines).for_each(|own| roots.twiddle(values(own), other_digit(own), conjugates));
                    }
                };
                match (from.is_real, mirror(0)) {
                    (true, _) => source.cast(source.strides).zip(reals, [lines, self.len], |own, tile, _| *tile = *own),
                    (_, Some(mirror)) => source.zip(tile, shape, |own, tile, at| *tile = mirrored(mirror, own, at)),
                    _ => source.zip(tile, shape, |own, tile, _| *tile = *own),
                }
                self.transform(0, tile.start, lines, scratch);
                match (task, mirror(2)) {
                    (SweepTask::Convolve(factors), Some(mirror)) => {
                        of(factors, 2).zip(tile, shape, |own, tile, at| *tile = *tile * mirrored(mirror, own, at))
                    }
                    (SweepTask::Convolve(factors), _) => {
                        of(factors, 2).zip(tile, shape, |own, tile, _| *tile = *tile * *own)
                    }
                    _ => twiddle(matches!(task, SweepTask::Inverse)),
                }
                self.transform(1, tile.start, lines, scratch);
                match (to.is_real, mirror(1)) {
                    (true, _) => {
                        target.cast(target.strides).zip(reals, [lines, self.len], |own, tile, _| *own = *tile * scale)
                    }
                    (_, Some(mirror)) => target.zip(tile, shape, |own, tile, [line, entry]| {
                        mirror.put(own, other_digit(line), entry, *tile * scale)
                    }),
                    _ => target.zip(tile, shape, |own, tile, _| *own = *tile * scale),
                }
            }
        }
    }

    unsafe fn run_directly(
        &self,
        source: Strided<Complex<T>>,
        target: Strided<Complex<T>>,
        lines: usize,
        scratch: &mut [Complex<T>],
        scale: T,
    ) {
        let Some(Transform::Complex(transform)) = self.transforms.iter().flatten().next() else {
            unreachable!("it is direct")
        };
        let together = if self.axes[0].strides[..2] == [self.len; 2] { lines } else { 1 };
        for line in (0..lines).step_by(together) {
            // SAFETY: the lines are contiguous, and either the same or disjoint.
            unsafe {
                let [input, output] = [source, target].map(|own| own.start.add(line * own.strides[0]));
                let values = from_raw_parts_mut(output, together * self.len);
                match input == output {
                    true => transform.process_with_scratch(values, scratch),
                    false => transform.process_immutable_with_scratch(
                        std::slice::from_raw_parts(input, values.len()),
                        values,
                        scratch,
                    ),
                }
                if !scale.is_one() {
                    values.iter_mut().for_each(|value| *value = *value * scale);
                }
            }
        }
    }

    /// Transforms a tile's lines where they are, if the task has that direction.
    unsafe fn transform(&self, direction: usize, tile: *mut Complex<T>, lines: usize, scratch: &mut [Complex<T>]) {
        let Some(transform) = &self.transforms[direction] else { return };
        // SAFETY: the tile has these lines, and a complex number is two real ones.
        let reals =
            |values: &mut [Complex<T>]| unsafe { from_raw_parts_mut(values.as_mut_ptr().cast::<T>(), self.len) };
        // SAFETY: as above.
        let tile = unsafe { from_raw_parts_mut(tile, lines * self.pitch) };
        if let (Transform::Complex(own), true) = (transform, self.pitch == self.entries) {
            return own.process_with_scratch(tile, scratch);
        }
        for line in tile.chunks_mut(self.pitch).map(|line| &mut line[..self.entries]) {
            if direction == 1 && self.sweep.to.is_real {
                // A real signal has no imaginary part at these frequencies.
                [0, if self.len.is_multiple_of(2) { self.len / 2 } else { 0 }]
                    .into_iter()
                    .for_each(|index| line[index].im = T::zero());
            }
            match transform {
                Transform::Complex(own) => own.process_with_scratch(line, scratch),
                Transform::Widened(own) if direction == 0 => {
                    let (wide, scratch) = scratch.split_at_mut(self.len);
                    wide.iter_mut().zip(reals(line)).for_each(|(wide, value)| *wide = Complex::from(*value));
                    own.process_with_scratch(wide, scratch);
                    line.copy_from_slice(&wide[..self.entries]);
                }
                Transform::Widened(own) => {
                    let (wide, scratch) = scratch.split_at_mut(self.len);
                    wide.iter_mut().enumerate().for_each(|(k, wide)| {
                        *wide = line.get(k).copied().unwrap_or_else(|| line[self.len - k].conj())
                    });
                    own.process_with_scratch(wide, scratch);
                    reals(line).iter_mut().zip(wide).for_each(|(value, wide)| *value = wide.re);
                }
                Transform::FromReal(own) => {
                    let (signal, scratch) = scratch.split_at_mut(self.len.div_ceil(2));
                    reals(signal).copy_from_slice(reals(line));
                    own.process_with_scratch(reals(signal), line, scratch).expect("the lengths are the plan's");
                }
                Transform::ToReal(own) => {
                    let (signal, scratch) = scratch.split_at_mut(self.len.div_ceil(2));
                    own.process_with_scratch(line, reals(signal), scratch).expect("the lengths are the plan's");
                    reals(line).copy_from_slice(reals(signal));
                }
            }
        }
    }
}
