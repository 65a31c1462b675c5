//! Whether strided arrays share an entry. Blocks of one larger array interleave, so their ranges of addresses do not tell.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Axes, Axis};
use crate::error::Result;
use crate::host_buffer::reserved;

/// Arrays whose strides are so entangled that this many trials do not part them are taken to overlap.
const MAX_TRIALS: usize = 1 << 26;

/// The bytes of a strided array.
#[derive(Clone)]
pub(crate) struct Footprint {
    start: usize,
    /// With strides in bytes, from those of one entry on.
    axes: Axes<1>,
}

impl Footprint {
    /// The array is not empty, and ends within the address space.
    pub(crate) fn new(start: usize, axes: &[Axis<1>], size: usize) -> Self {
        let moving = axes.iter().filter(|axis| axis.extent > 1 && axis.strides[0] > 0);
        let axes = moving.map(|axis| Axis { strides: [axis.strides[0] * size], ..*axis });
        Self { start, axes: [Axis { extent: size, strides: [1] }].into_iter().chain(axes).collect() }
    }

    fn addresses(&self) -> Range<usize> {
        self.start..self.start + reach(&self.axes) + 1
    }

    /// Counting from the other's last byte backwards, a shared byte is a way to make up the distance from strides.
    pub(crate) fn meets(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.addresses(), other.addresses());
        if ours.end <= theirs.start || theirs.end <= ours.start {
            return false;
        }
        let mut steps: SmallVec<Axis<1>, 12> =
            self.axes.iter().chain(&other.axes).copied().filter(|axis| axis.extent > 1).collect();
        steps.sort_unstable_by_key(|axis| axis.strides);
        steps.dedup_by(|next, last| {
            // Steps of a multiple that the smaller ones can bridge just extend those.
            let ([large], [small]) = (next.strides, last.strides);
            let extends = large % small == 0 && large / small <= last.extent;
            last.extent += if extends { (next.extent - 1) * (large / small) } else { 0 };
            extends
        });
        let distance = theirs.end - 1 - ours.start;
        // Matrices on alternate entries would otherwise be searched in full.
        let is_missed = (0..steps.len()).any(|split| {
            let divisor = steps[split..].iter().fold(0, |divisor, axis| num_integer::gcd(divisor, axis.strides[0]));
            distance % divisor > reach(&steps[..split])
        });
        !is_missed && can_cover(&steps, distance, &mut { MAX_TRIALS })
    }

    /// Its contiguous ranges.
    fn runs(&self) -> impl ExactSizeIterator<Item = Range<usize>> + use<> {
        let (start, axes) = (self.start, Axis::merged(self.axes.iter().copied(), 0));
        (0..Axis::volume(&axes[1..])).map(move |position| {
            let first = start + Axis::offsets(&axes[1..], position)[0];
            first..first + axes[0].extent
        })
    }
}

fn reach(axes: &[Axis<1>]) -> usize {
    axes.iter().map(|axis| (axis.extent - 1) * axis.strides[0]).sum()
}

fn can_cover(steps: &[Axis<1>], distance: usize, trials: &mut usize) -> bool {
    *trials -= 1;
    let Some((&Axis { extent, strides: [stride] }, smaller)) = steps.split_last() else { return distance == 0 };
    let counts = distance.saturating_sub(reach(smaller)).div_ceil(stride)..extent.min(distance / stride + 1);
    counts.into_iter().any(|count| *trials == 0 || can_cover(smaller, distance - count * stride, trials))
}

/// The bytes of a list of matrices, as sorted ranges, each with its product's number.
pub(crate) struct Listed(Vec<(Range<usize>, usize)>);

impl Listed {
    pub(crate) fn new(footprints: impl ExactSizeIterator<Item = Footprint> + Clone) -> Result<Self> {
        let each = footprints.clone().next().map_or(0, |first| first.runs().len());
        let mut runs = reserved(footprints.len().saturating_mul(each))?;
        runs.extend(footprints.enumerate().flat_map(|(product, own)| own.runs().map(move |run| (run, product))));
        runs.sort_unstable_by_key(|(run, _)| run.start);
        Ok(Self(runs))
    }

    /// Two products that share a byte.
    pub(crate) fn clash(&self) -> Option<[usize; 2]> {
        self.0.array_windows().find(|[low, high]| high.0.start < low.0.end).map(|[low, high]| [low.1, high.1])
    }

    /// A product that shares a byte with the matrix. There is no clash.
    pub(crate) fn meets(&self, other: &Footprint) -> Option<usize> {
        other.runs().find_map(|run| {
            let (next, product) = self.0.get(self.0.partition_point(|(own, _)| own.end <= run.start))?;
            (next.start < run.end).then_some(*product)
        })
    }
}
