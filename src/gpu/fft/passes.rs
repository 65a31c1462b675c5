//! A sweep as passes over memory, each of which is one kernel.
//!
//! A long axis is written in digits, one for each of its factors. The first pass transforms the slowest digit and
//! leaves the digits in reverse order, so the others work in place and the result comes out sorted. An inverse is the
//! adjoint of those passes. A convolution, the user's or Bluestein's, joins a transform to an adjoint in one pass.

use super::radices::{Block, Chooser};
use super::tables::Table;
use crate::spec::tensor::dense_strides;
use crate::spec::{FFT_DIMENSIONS, FftArray, Place, Sweep, SweepTask};

/// A sweep's dimensions, and then the digits of its axis.
const DIGITS: usize = FFT_DIMENSIONS + 5;

/// A number for each digit: its extent, or its weight in a sum.
pub(super) type Digits = [usize; DIGITS];

#[derive(Clone, Copy)]
pub(super) enum Home {
    Array(FftArray),
    /// The part of the workspace that holds values between a sweep's passes.
    Between,
    Table(Table),
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub(super) enum Kind {
    Complex,
    Real,
    Half,
}

/// `Line` in fft.cuh, for all lines.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub(super) home: Home,
    pub(super) kind: Kind,
    /// An entry is at `base` plus `stride` times `index`.
    pub(super) base: Digits,
    pub(super) index: Digits,
    pub(super) stride: usize,
    pub(super) length: usize,
    pub(super) period: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    Transform,
    /// By roots of that order, with the line's weight.
    Twiddle(usize, Digits),
    Multiply(Access),
    Scale(f64),
}

#[derive(Clone)]
pub(super) struct Pass {
    pub(super) extents: Digits,
    /// The digit that lines run along.
    pub(super) digit: usize,
    pub(super) block: Block,
    pub(super) load: Access,
    /// Each with whether it is its own adjoint instead.
    pub(super) actions: Vec<(Action, bool)>,
    pub(super) store: Access,
}

fn unit(digit: usize) -> Digits {
    std::array::from_fn(|other| usize::from(other == digit))
}

/// The weights that make a dense array of these digits, the fastest first.
fn weights(extents: &Digits, order: impl Iterator<Item = usize>) -> Digits {
    dense_strides(order.map(|digit| (digit, extents[digit])))
}

impl Access {
    fn table(table: Table, index: Digits, length: usize) -> Self {
        Self { home: Home::Table(table), kind: Kind::Complex, base: [0; DIGITS], index, stride: 1, length, period: 1 }
    }

    pub(super) fn step(&self, digit: usize) -> usize {
        self.base[digit] + self.stride * self.index[digit]
    }

    /// The digit whose entries are the nearest to each other.
    pub(super) fn fastest(&self, extents: &Digits) -> Option<usize> {
        (0..DIGITS).filter(|&digit| extents[digit] > 1 && self.step(digit) > 0).min_by_key(|&digit| self.step(digit))
    }

    pub(super) fn has_columns(&self, extents: &Digits, digit: usize) -> bool {
        self.fastest(extents).is_some_and(|fastest| fastest != digit)
    }
}

impl Pass {
    fn adjoint(self) -> Self {
        let actions = self.actions.into_iter().rev().map(|(action, is_adjoint)| (action, !is_adjoint)).collect();
        Self { load: self.store, store: self.load, actions, ..self }
    }

    pub(super) fn lines(&self) -> usize {
        self.extents.iter().product::<usize>() / self.extents[self.digit]
    }
}

fn adjoint(passes: Vec<Pass>) -> Vec<Pass> {
    passes.into_iter().rev().map(Pass::adjoint).collect()
}

/// Multiplies by what two transforms would store to, between the first and the adjoint of the second.
fn convolved(mut first: Vec<Pass>, second: Vec<Pass>) -> Vec<Pass> {
    let (mut rest, middle) = (adjoint(second), first.last_mut().expect("there is a pass"));
    let joined = rest.remove(0);
    middle.actions.extend([(Action::Multiply(middle.store), false)].into_iter().chain(joined.actions));
    middle.store = joined.store;
    first.into_iter().chain(rest).collect()
}

pub(super) struct Planner {
    pub(super) chooser: Chooser,
    /// The most entries that a sweep keeps between its passes.
    pub(super) extra: usize,
}

/// One sweep's axis in digits.
struct Cut {
    sweep: Sweep,
    extents: Digits,
    digits: std::ops::Range<usize>,
    /// The axis's index in the signal, and in the spectrum.
    indices: [Digits; 2],
    is_real: bool,
    has_columns: bool,
}

impl Cut {
    fn access(&self, place: Place, side: usize) -> Access {
        let (axis, mut base) = (self.sweep.axis, [0; DIGITS]);
        base[..FFT_DIMENSIONS].copy_from_slice(&place.strides);
        let kind = if place.is_real {
            Kind::Real
        } else if self.is_real {
            Kind::Half
        } else {
            Kind::Complex
        };
        let (index, stride, length) = (self.indices[side], place.strides[axis], self.sweep.extents[axis]);
        Access { home: Home::Array(place.array), kind, base, index, stride, length, period: 1 }
    }
}

fn has_columns(sweep: &Sweep) -> bool {
    [sweep.from, sweep.to]
        .iter()
        .any(|Place { strides, .. }| strides.iter().any(|stride| (1..strides[sweep.axis]).contains(stride)))
}

impl Planner {
    /// The length of each of a sweep's passes.
    pub(super) fn factors(&mut self, sweep: &Sweep) -> Vec<usize> {
        self.chooser.split(sweep.extents[sweep.axis], has_columns(sweep)).factors
    }

    pub(super) fn passes(&mut self, sweep: &Sweep) -> Vec<Pass> {
        let &Sweep { task, axis, extents: own, from, to, scale } = sweep;
        let (factors, mut extents) = (self.factors(sweep), [1; DIGITS]);
        let digits = FFT_DIMENSIONS..FFT_DIMENSIONS + factors.len();
        extents[..digits.end].copy_from_slice(&[&own[..], &factors].concat());
        extents[axis] = 1;
        let indices = [weights(&extents, digits.clone().rev()), weights(&extents, digits.clone())];
        let has_columns = has_columns(sweep) || factors.len() > 1;
        let cut = &Cut { sweep: *sweep, extents, digits, indices, is_real: from.is_real || to.is_real, has_columns };
        let mut passes = match task {
            SweepTask::Forward => self.forward(cut, from, to),
            SweepTask::Inverse => adjoint(self.forward(cut, to, from)),
            SweepTask::Convolve(multiplier) => {
                convolved(self.forward(cut, from, multiplier), self.forward(cut, to, multiplier))
            }
        };
        passes
            .last_mut()
            .expect("there is a pass")
            .actions
            .extend((scale != 1.0).then_some((Action::Scale(scale), false)));
        passes
    }

    fn forward(&mut self, cut: &Cut, signal: Place, spectrum: Place) -> Vec<Pass> {
        let (len, size) = (cut.sweep.extents[cut.sweep.axis], cut.extents[cut.digits.clone()].iter().product());
        if size == len {
            return self.chain(cut, cut.access(signal, 0), cut.access(spectrum, 1), cut.is_real);
        }
        let chirp = Action::Multiply(Access::table(Table::Chirp { len }, cut.indices[0], len));
        let [first, second] = [(signal, false), (spectrum, true)].map(|(place, is_adjoint)| {
            let mut passes = self.chain(
                cut,
                cut.access(place, 0),
                Access::table(Table::Filter { len, size }, cut.indices[1], size),
                false,
            );
            passes[0].actions.insert(0, (chirp, is_adjoint));
            passes
        });
        convolved(first, second)
    }

    /// A pass for each digit. Of a real signal, only the lower half of the first digit's frequencies goes on.
    fn chain(&mut self, cut: &Cut, load: Access, store: Access, is_halved: bool) -> Vec<Pass> {
        let (Cut { sweep, digits, .. }, first, mut kept) = (cut, cut.digits.start, cut.extents);
        let is_halved = is_halved && digits.len() > 1;
        kept[first] = if is_halved { kept[first] / 2 + 1 } else { kept[first] };
        // Between passes, the dimensions keep the order that they have in the source.
        let [inner, outer] = sweep.dimensions_around_axis();
        let strides = weights(&kept, inner.into_iter().chain(digits.clone()).chain(outer));
        self.extra = self.extra.max(if digits.len() > 1 { kept.iter().product() } else { 0 });

        let mut passes = Vec::new();
        for digit in digits.clone() {
            let (len, extents, mut base) =
                (cut.extents[digit], if digit == first { cut.extents } else { kept }, strides);
            let (home, stride) = (Home::Between, std::mem::take(&mut base[digit]));
            let kind = if is_halved && digit == first { Kind::Half } else { Kind::Complex };
            let between = Access { home, kind, base, index: unit(digit), stride, length: len, period: 1 };
            let store = Access { period: if is_halved { cut.extents[first] } else { 1 }, ..store };

            let block = self.chooser.block(len, cut.has_columns).expect("the factor was chosen for its block");
            let twiddle =
                Action::Twiddle(cut.extents[first..=digit].iter().product(), weights(&cut.extents, first..digit));
            let mut actions: Vec<(Action, bool)> = Vec::from_iter((digit > first).then_some((twiddle, false)));
            let [chirp, filter] = [(Table::Chirp { len }, len), (Table::Filter { len, size: block.size }, block.size)]
                .map(|(table, length)| (Action::Multiply(Access::table(table, unit(digit), length)), false));
            match block.size == len {
                true => actions.push((Action::Transform, false)),
                false => actions.extend([chirp, (Action::Transform, false), filter, (Action::Transform, true), chirp]),
            }
            let (load, store) =
                (if digit == first { load } else { between }, if digit + 1 == digits.end { store } else { between });
            passes.push(Pass { extents, digit, block, load, actions, store });
        }
        passes
    }
}
