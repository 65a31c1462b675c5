//! Moving a tensor's entries about: permutations, the packing of pairs, and copies of a box.

use std::ops::Range;

use num_complex::Complex64;
use smallvec::SmallVec;

use crate::scalar::ScalarType;

/// The most indices that a tensor has.
pub const MAX_RANK: usize = 8;

/// An index that runs through several arrays at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Axis<const ARRAYS: usize> {
    /// The values that it takes.
    pub extent: usize,
    /// Its stride in each array, in entries.
    pub strides: [usize; ARRAYS],
}

/// Axes, the fastest first.
pub type Axes<const ARRAYS: usize> = SmallVec<Axis<ARRAYS>, MAX_RANK>;

impl<const ARRAYS: usize> Axis<ARRAYS> {
    pub(crate) const UNIT: Self = Self { extent: 1, strides: [0; ARRAYS] };

    /// The fewest axes that visit the same entries, in the order of their strides in the array `leader`.
    pub(crate) fn merged(axes: impl IntoIterator<Item = Self>, leader: usize) -> Axes<ARRAYS> {
        let mut axes: Axes<ARRAYS> = axes.into_iter().filter(|axis| axis.extent != 1).collect();
        axes.sort_unstable_by_key(|axis| axis.strides[leader]);
        axes.dedup_by(|next, last| {
            let continues = next.strides == last.strides.map(|stride| stride * last.extent);
            last.extent *= if continues { next.extent } else { 1 };
            continues
        });
        axes
    }

    pub(crate) fn volume(axes: &[Self]) -> usize {
        axes.iter().map(|axis| axis.extent).product()
    }

    /// Where that position of the axes is in each array.
    pub(crate) fn offsets(axes: &[Self], mut position: usize) -> [usize; ARRAYS] {
        let mut offsets = [0; ARRAYS];
        for axis in axes {
            (0..ARRAYS).for_each(|array| offsets[array] += position % axis.extent * axis.strides[array]);
            position /= axis.extent;
        }
        offsets
    }
}

impl Axis<2> {
    /// For a copy the other way.
    pub(crate) fn reversed(self) -> Self {
        Self { strides: [self.strides[1], self.strides[0]], ..self }
    }
}

impl Axis<1> {
    /// The length of a vector that holds what the axes reach from an offset, unless no vector of every type is so long.
    pub(crate) fn end(axes: &[Self], offset: usize) -> Option<usize> {
        if axes.iter().any(|axis| axis.extent == 0) {
            return Some(0);
        }
        let last = axes
            .iter()
            .try_fold(offset, |last, axis| last.checked_add((axis.extent - 1).checked_mul(axis.strides[0])?));
        last.filter(|&last| last < isize::MAX as usize / size_of::<Complex64>()).map(|last| last + 1)
    }
}

/// The strides of a dense array, from the number and the extent of each index, the fastest first.
pub(crate) fn dense_strides<const N: usize>(indices: impl Iterator<Item = (usize, usize)>) -> [usize; N] {
    let (mut strides, mut stride) = ([0; N], 1usize);
    for (index, extent) in indices {
        (strides[index], stride) = (stride, stride.saturating_mul(extent));
    }
    strides
}

/// `target = source + beta target`, over a box of entries. The target is not read where beta is zero.
#[derive(Clone, Debug)]
pub struct Permutation {
    /// The type of every entry.
    pub scalar: ScalarType,
    /// With strides in the source and the target. They follow the target's order, and there is at least one.
    pub axes: Axes<2>,
    /// Null stands for `constant`.
    pub source: *const u8,
    /// Disjoint from the source.
    pub target: *mut u8,
    /// Every entry of a null source.
    pub constant: Complex64,
    /// The factor of the target's old values.
    pub beta: Complex64,
}

// SAFETY: this is only numbers, and whoever follows its pointers promises them.
unsafe impl Sync for Permutation {}

impl Permutation {
    pub(crate) fn copy(
        scalar: ScalarType,
        axes: impl IntoIterator<Item = Axis<2>>,
        source: *const u8,
        target: *mut u8,
    ) -> Self {
        let mut axes = Axis::merged(axes, 1);
        axes.resize(axes.len().max(1), Axis::UNIT);
        Self { scalar, axes, source, target, constant: Complex64::ZERO, beta: Complex64::ZERO }
    }

    /// Which axis is the source's fastest.
    pub(crate) fn leading_source_axis(&self) -> usize {
        let axes = 0..if self.source.is_null() { 1 } else { self.axes.len() };
        axes.min_by_key(|&axis| self.axes[axis].strides[0]).unwrap_or(0)
    }
}

/// What is done with a tensor x(pqrs) = x(qpsr) and its two packed matrices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PairTask {
    /// plus = x(pqrs) + x(pqsr) and minus = x(pqrs) - x(pqsr).
    Pack,
    /// The same, halved, and halved again where r = s.
    PackWeighted,
    /// x(pqrs) = x(qpsr) = plus + minus and x(pqsr) = x(qprs) = plus - minus, each added to beta times the old value.
    Unpack(Complex64),
}

/// Some rows of the symmetric and antisymmetric parts of a tensor with pair symmetry.
///
/// A pair p >= q has the number p (p + 1) / 2 + q in `plus`. In `minus`, which has no pairs p = q, it has p less.
#[derive(Clone, Debug)]
pub struct PairPacking {
    /// The type of every entry.
    pub scalar: ScalarType,
    /// Which way the values go.
    pub task: PairTask,
    /// The whole tensor.
    pub tensor: *mut u8,
    /// The strides of p, q, r and s in it.
    pub strides: [usize; 4],
    /// The extent of r and s, whose pairs are the packed columns.
    pub extent: usize,
    /// The pairs of p and q to take, numbered as in `plus`.
    pub rows: Range<usize>,
    /// `plus` and `minus`, each from its first row that is taken.
    pub parts: [*mut u8; 2],
    /// The entries from one of their rows to the next.
    pub pitch: usize,
}

// SAFETY: as for `Permutation`.
unsafe impl Sync for PairPacking {}

/// The pairs p >= q with p below the extent.
pub(crate) const fn pairs(extent: usize) -> usize {
    extent * (extent + 1) / 2
}

/// The pair that has a number in `plus`.
pub(crate) const fn pair(number: usize) -> [usize; 2] {
    let p = ((8 * number + 1).isqrt() - 1) / 2;
    [p, number - pairs(p)]
}

/// The pairs of `minus` that come before a pair of `plus`.
pub(crate) const fn strict_pairs_before(number: usize) -> usize {
    number - pair(number)[0]
}

/// Equal runs of bytes at regular distances, to copy between host and device.
#[derive(Clone, Copy, Debug)]
pub struct Runs {
    /// The first run's first byte.
    pub source: *const u8,
    /// Where that goes.
    pub target: *mut u8,
    /// The bytes in a run.
    pub bytes: usize,
    /// The runs.
    pub count: usize,
    /// From a run to the next in the source and in the target: at least `bytes`, and below 2 GiB if there are several.
    pub pitches: [usize; 2],
}

impl Runs {
    pub(crate) const fn one(source: *const u8, target: *mut u8, bytes: usize) -> Self {
        Self { source, target, bytes, count: 1, pitches: [bytes; 2] }
    }

    /// The copies that make up a permutation which keeps the order of the entries.
    pub(crate) fn of(copy: &Permutation) -> impl ExactSizeIterator<Item = Self> {
        let size = copy.scalar.size();
        let (run, rest) = match copy.axes.split_first() {
            Some((first, rest)) if first.strides == [1, 1] => (first.extent, rest),
            _ => (1, &copy.axes[..]),
        };
        let fits = |axis: &Axis<2>| axis.strides.iter().all(|&stride| stride >= run && stride * size < 1 << 31);
        let (rows, outer) =
            rest.split_first().filter(|(rows, _)| fits(rows)).unwrap_or((&Axis { extent: 1, strides: [0; 2] }, rest));
        (0..Axis::volume(outer)).map(move |position| {
            let [from, to] = Axis::offsets(outer, position).map(|offset| offset * size);
            let first = Self::one(copy.source.wrapping_add(from), copy.target.wrapping_add(to), run * size);
            Self { count: rows.extent, pitches: rows.strides.map(|stride| stride.max(run) * size), ..first }
        })
    }
}
