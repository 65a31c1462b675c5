//! Momentum projection: P\[m\]\[t\]\[w\] is the sum over the spatial sites x of phase\[m\]\[x\] field\[t\]\[x\]\[w\].

mod passes;

use std::f64::consts::TAU;
use std::ops::Range;

use num_complex::Complex64;

pub(crate) use self::passes::{Finish, Limits, Planes, WavePass};
use crate::error::{Result, checked_size, ensure};
use crate::scalar::ScalarType;

/// The sites of a field, and the order in which it stores them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lattice {
    /// Of 2 to 5 dimensions. The first is the fastest, and the last is time.
    pub extents: Vec<usize>,
    /// The complex values at each site.
    pub words: usize,
    /// For each dimension, the lanes of Grid's order `[outer site][word][lane]`, in which a coordinate is the lane's
    /// times extent / lanes, plus the outer site's. With 1 for each, the order is lexicographic: `[site][word]`.
    pub lanes: Vec<usize>,
}

impl Lattice {
    /// In lexicographic order.
    pub fn new(extents: &[usize], words: usize) -> Self {
        Self { extents: extents.to_vec(), words, lanes: vec![1; extents.len()] }
    }
}

/// Momentum vectors p, whose phases are exp(sign 2 pi i sum over d of p\[d\] (x\[d\] - source\[d\]) / extent\[d\]).
#[derive(Clone, Debug, PartialEq)]
pub struct Waves {
    /// One after another, with a component for each spatial dimension. A twisted one is not whole.
    pub vectors: Vec<f64>,
    /// 1 or -1.
    pub sign: i32,
    /// A coordinate for each spatial dimension.
    pub source: Vec<f64>,
}

/// A checked projection of the sites that one rank has.
#[derive(Clone, Debug)]
pub struct ProjectionSpec {
    /// A complex type.
    pub scalar: ScalarType,
    /// The whole lattice, with the lanes of this part.
    pub lattice: Lattice,
    /// The coordinates that this part has in each dimension.
    pub part: Vec<Range<usize>>,
    /// The momenta.
    pub count: usize,
    /// Without them, the phases are an array `[outer spatial site][spatial lane][momentum]`.
    pub waves: Option<Waves>,
}

impl ProjectionSpec {
    /// Checks a projection onto momentum vectors, or onto that many phase fields.
    pub fn new(
        scalar: ScalarType,
        lattice: &Lattice,
        part: &[Range<usize>],
        momenta: std::result::Result<&Waves, usize>,
    ) -> Result<Self> {
        let (Lattice { extents, words, lanes }, dim) = (lattice, lattice.extents.len());
        ensure!(scalar.is_complex(), ScalarType, "the type is {scalar}; a projection takes c32 or c64");
        ensure!((2..=5).contains(&dim), InvalidArgument, "the lattice has {dim} dimensions; expected 2 to 5");
        ensure!(*words > 0, InvalidArgument, "words is 0; expected at least 1");
        ensure!(lanes.len() == dim, Length, "there are lanes for {} dimensions; expected {dim}", lanes.len());
        ensure!(part.len() == dim, Length, "the part has {} dimensions; expected {dim}", part.len());
        for (index, ((&extent, &lanes), own)) in extents.iter().zip(lanes).zip(part).enumerate() {
            ensure!(extent > 0, InvalidArgument, "the extent of dimension {index} is 0; expected at least 1");
            ensure!(
                own.start <= own.end && own.end <= extent,
                InvalidArgument,
                "the part has {own:?} of dimension {index}, whose extent is {extent}"
            );
            ensure!(
                lanes > 0 && own.len().is_multiple_of(lanes),
                InvalidArgument,
                "dimension {index} has {lanes} lanes; expected a divisor of its {} sites here",
                own.len()
            );
        }
        let count = momenta.map_or_else(Ok, |waves| waves.checked_count(dim - 1))?;
        ensure!(u32::try_from(count).is_ok(), SizeOverflow, "there are {count} momenta; the limit is {}", u32::MAX);
        checked_size("the field's size in bytes", &[&extents[..], &[*words, scalar.size()]].concat())?;
        checked_size("the result's size in bytes", &[count, extents[dim - 1], *words, size_of::<Complex64>()])?;
        // Adding zero leaves no negative zero for ranks to disagree about.
        let plain = |numbers: &[f64]| numbers.iter().map(|number| number + 0.0).collect();
        let waves = momenta.ok().map(|own| Waves { vectors: plain(&own.vectors), source: plain(&own.source), ..*own });
        Ok(Self { scalar, lattice: lattice.clone(), part: part.to_vec(), count, waves })
    }

    fn space(&self) -> Range<usize> {
        0..self.part.len() - 1
    }

    /// The outer sites along a dimension.
    fn outer(&self, dimension: usize) -> usize {
        self.part[dimension].len() / self.lattice.lanes[dimension]
    }

    /// The outer sites of a time slice, and the lanes that lie in one.
    pub fn slice(&self) -> [usize; 2] {
        [self.space().map(|own| self.outer(own)).product(), self.lattice.lanes[self.space()].iter().product()]
    }

    /// The outer sites along time, and the lanes.
    pub fn times(&self) -> [usize; 2] {
        [self.outer(self.space().end), self.lattice.lanes[self.space().end]]
    }

    /// The words times the lanes along time. With it, a field is `[outer time][outer spatial site][column][spatial lane]`.
    pub fn columns(&self) -> usize {
        self.lattice.words * self.times()[1]
    }

    /// The entries of this part of a field.
    pub fn field_len(&self) -> usize {
        self.part.iter().map(Range::len).product::<usize>() * self.lattice.words
    }

    /// The entries of this part's result, `[momentum][time][word]`.
    pub fn result_len(&self) -> usize {
        self.count * self.part[self.space().end].len() * self.lattice.words
    }

    /// Where a momentum's sum over one column of an outer time is in the result.
    pub(crate) fn place(&self, momentum: usize, time: usize, column: usize) -> usize {
        let [times, lanes] = self.times();
        ((momentum * lanes + column % lanes) * times + time) * self.lattice.words + column / lanes
    }

    fn component(&self, momentum: usize, dimension: usize) -> f64 {
        let waves = self.waves.as_ref().expect("the momenta are vectors");
        f64::from(waves.sign) * waves.vectors[momentum * self.space().end + dimension]
    }

    /// A momentum's phase across a distance in each dimension. Whole turns are taken off exactly.
    fn phase(&self, momentum: usize, distances: impl Iterator<Item = f64>) -> Complex64 {
        let turns = distances.zip(&self.lattice.extents).enumerate().map(|(dimension, (distance, &extent))| {
            let (component, extent) = (self.component(momentum, dimension), extent as f64);
            let product = component * distance;
            (product % extent + component.mul_add(distance, -product)) / extent
        });
        let turns: f64 = turns.sum();
        Complex64::cis(TAU * (turns - turns.round()))
    }

    /// The factor that an outer site of a time slice gives to the phase.
    fn outer_phase(&self, momentum: usize, mut site: usize) -> Complex64 {
        let digit = |own| {
            let (digit, rest) = (site % self.outer(own), site / self.outer(own));
            site = rest;
            digit as f64
        };
        self.phase(momentum, self.space().map(digit))
    }

    /// The rest of the phase: that of the lane's first site.
    fn lane_phase(&self, momentum: usize, mut lane: usize) -> Complex64 {
        let source = &self.waves.as_ref().expect("the momenta are vectors").source;
        let distance = |own: usize| {
            let (digit, rest) = (lane % self.lattice.lanes[own], lane / self.lattice.lanes[own]);
            lane = rest;
            (self.part[own].start + digit * self.outer(own)) as f64 - source[own]
        };
        self.phase(momentum, self.space().map(distance))
    }
}

impl Waves {
    /// Past this, a double has no fraction left.
    const LARGEST: f64 = 1e15;

    fn checked_count(&self, dim: usize) -> Result<usize> {
        let Self { vectors, sign, source } = self;
        ensure!(sign.unsigned_abs() == 1, InvalidArgument, "the sign is {sign}; expected 1 or -1");
        ensure!(source.len() == dim, Length, "the source has {} coordinates; expected {dim}", source.len());
        let len = vectors.len();
        ensure!(len.is_multiple_of(dim), Length, "the vectors have {len} components; expected {dim} for each");
        for (name, values) in [("vectors", vectors), ("source", source)] {
            for (index, value) in values.iter().enumerate() {
                ensure!(
                    (-Self::LARGEST..=Self::LARGEST).contains(value),
                    InvalidArgument,
                    "{name}[{index}] is {value:e}; expected at most 1e15 in size"
                );
            }
        }
        Ok(len / dim)
    }
}
