//! The order of a transform's sweeps, and where values wait between them.

use super::{Dimensions, FFT_DIMENSIONS, FftArray, FftKind, FftSpec, LAST, Place, Sweep, SweepTask, dense};

/// A long sweep beside a staged spectrum runs in this many pieces, which take turns in the workspace.
const PIECES: usize = 4;

#[derive(Clone, Debug)]
pub(super) struct Route {
    pub(super) kind: FftKind,
    /// Of the signal and of the spectrum.
    pub(super) extents: [Dimensions; 2],
    pub(super) input: Place,
    pub(super) output: Place,
    pub(super) multiplier: Place,
    pub(super) scale: f64,
}

/// Some of a sweep's lines.
pub(crate) struct Piece {
    pub(crate) sweep: Sweep,
    /// The bytes by which each [`FftArray`] is advanced.
    pub(crate) offsets: [usize; 4],
}

impl Route {
    fn is_real(&self) -> bool {
        self.input.is_real || self.output.is_real
    }

    /// The dimensions to transform, in the order of a forward transform.
    pub(super) fn axes(&self) -> Vec<usize> {
        (2..=LAST).rev().filter(|&axis| self.extents[0][axis] > 1 || (axis == LAST && self.is_real())).collect()
    }

    /// The sweeps and the entries that they stage. `is_direct` lets one sweep go from the input to the output.
    pub(super) fn sweeps(&self, mut axes: Vec<usize>, is_direct: bool) -> (Vec<Sweep>, usize) {
        use FftKind::*;
        let &Self { kind, extents: [signal, spectrum], input, output, multiplier, scale } = self;
        let workspace = Place { array: FftArray::Workspace, is_real: false, strides: dense(spectrum) };
        let between = match kind {
            ComplexToReal if input.array == output.array && is_direct => input,
            ComplexToReal | RealConvolution => workspace,
            _ if is_direct => output,
            _ => workspace,
        };
        // Along the first dimension, a sweep only copies.
        axes.resize(axes.len().max(if is_direct { 1 } else { 2 }), 0);
        let along = |task| move |&axis: &usize| (task, axis);
        let (innermost, outer) = axes.split_last().expect("there is an axis");
        let tasks: Vec<(SweepTask, usize)> = match kind {
            _ if signal[1] == 0 => Vec::new(),
            Forward | RealToComplex => axes.iter().map(along(SweepTask::Forward)).collect(),
            Inverse => axes.iter().map(along(SweepTask::Inverse)).collect(),
            ComplexToReal => axes.iter().rev().map(along(SweepTask::Inverse)).collect(),
            Convolution | RealConvolution => (outer.iter().map(along(SweepTask::Forward)))
                .chain([(SweepTask::Convolve(multiplier), *innermost)])
                .chain(outer.iter().rev().map(along(SweepTask::Inverse)))
                .collect(),
        };
        let sweeps = tasks.iter().enumerate().map(|(index, &(task, axis))| {
            let from = if index == 0 { input } else { between };
            let (to, scale) = if index + 1 == tasks.len() { (output, scale) } else { (between, 1.0) };
            Sweep { task, axis, extents: if axis == LAST { signal } else { spectrum }, from, to, scale }
        });
        let is_staged = tasks.len() > 1 && between.array == FftArray::Workspace;
        (sweeps.collect(), if is_staged { spectrum.iter().product() } else { 0 })
    }
}

impl Sweep {
    pub(crate) fn multiplier(&self) -> Option<Place> {
        if let SweepTask::Convolve(multiplier) = self.task { Some(multiplier) } else { None }
    }

    /// The other dimensions that are faster in the source than the axis, and those that are slower, the fastest first.
    pub(crate) fn dimensions_around_axis(&self) -> [Vec<usize>; 2] {
        let mut others: Vec<usize> = (0..FFT_DIMENSIONS).filter(|&other| other != self.axis).collect();
        others.sort_by_key(|&other| self.from.strides[other]);
        let inner = others.partition_point(|&other| self.from.strides[other] < self.from.strides[self.axis]);
        let outer = others.split_off(inner);
        [others, outer]
    }
}

impl FftSpec {
    /// The sweeps for a backend that takes the long ones through the workspace, and the entries staged before that part
    /// of it. Together the two stay within the size of the data, unless half of a real axis is nearly all of it.
    pub(crate) fn pieces(&self, mut is_long: impl FnMut(&Sweep) -> bool) -> (Vec<Piece>, usize) {
        let (route, whole) = (&self.route, |sweep| Piece { sweep, offsets: [0; 4] });
        // A long sweep reads all of its input before it writes, so as the first it stands in for the staging.
        let firsts = if route.is_real() { 1 } else { route.axes().len() };
        let unstaged = (0..firsts).filter(|_| self.staged > 0).find_map(|first| {
            let mut axes = route.axes();
            axes.rotate_left(first);
            let (sweeps, _) = route.sweeps(axes, true);
            let reaches_output = sweeps[0].to.array == FftArray::Output && sweeps[0].to.is_real == route.output.is_real;
            (reaches_output && is_long(&sweeps[0])).then_some(sweeps)
        });
        if let Some(sweeps) = unstaged {
            return (sweeps.into_iter().map(whole).collect(), 0);
        }
        let mut pieces = Vec::new();
        for &sweep in &self.sweeps {
            match self.staged > 0 && is_long(&sweep) {
                true => pieces.extend(self.cut(sweep)),
                false => pieces.push(whole(sweep)),
            }
        }
        (pieces, self.staged)
    }

    fn cut(&self, mut sweep: Sweep) -> impl Iterator<Item = Piece> {
        let others = (0..FFT_DIMENSIONS).filter(|&other| other != sweep.axis);
        let widest = others.max_by_key(|&other| sweep.extents[other]).expect("there are several");
        let (extent, each) = (sweep.extents[widest], sweep.extents[widest].div_ceil(PIECES));
        (0..extent).step_by(each).map(move |first| {
            let mut offsets = [0; 4];
            for place in [sweep.from, sweep.to].into_iter().chain(sweep.multiplier()) {
                let scalar = if place.is_real { self.scalar.real() } else { self.scalar };
                offsets[place.array as usize] = first * place.strides[widest] * scalar.size();
            }
            sweep.extents[widest] = each.min(extent - first);
            Piece { sweep, offsets }
        })
    }
}

impl Piece {
    pub(crate) fn arrays(&self, arrays: [*mut u8; 4]) -> [*mut u8; 4] {
        std::array::from_fn(|index| arrays[index].wrapping_add(self.offsets[index]))
    }
}
