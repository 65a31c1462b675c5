//! Projections as direct sums over the sites of a whole lattice.

use std::f64::consts::TAU;
use std::ops::Range;

use rayon::prelude::*;
use sumfact::{Complex64, Context, Lattice, Momenta, Projection, Ranks, Result, ScalarType, Vector, Waves};

use crate::data::{assert_sums, poisoned, random_entries, upload};

/// The coordinates of a lexicographic number.
fn coordinates(number: usize, extents: &[usize]) -> Vec<usize> {
    (0..extents.len()).map(|own| number / extents[..own].iter().product::<usize>() % extents[own]).collect()
}

fn number(coordinates: impl DoubleEndedIterator<Item = usize> + ExactSizeIterator, extents: &[usize]) -> usize {
    coordinates.zip(extents).rev().fold(0, |number, (own, extent)| number * extent + own)
}

/// Every integer vector up to that square, in that many dimensions, each moved by the twist.
pub fn ball(dim: usize, square: usize, twist: f64) -> Waves {
    let (radius, sides) = (square.isqrt(), vec![2 * square.isqrt() + 1; dim]);
    let all = (0..sides.iter().product())
        .map(|own| coordinates(own, &sides).iter().map(|&p| p as f64 - radius as f64).collect::<Vec<_>>());
    let vectors = all.filter(|p| p.iter().map(|p| p * p).sum::<f64>() <= square as f64).flatten().map(|p| p + twist);
    Waves { vectors: vectors.collect(), sign: -1, source: (0..dim).map(|own| own as f64 + twist).collect() }
}

#[derive(Clone, Debug)]
pub enum Onto {
    Vectors(Waves),
    /// The phase fields of those.
    PhasesOf(Waves),
    /// That many random fields. Every other one covers all times.
    Random(usize),
}

#[derive(Clone, Debug)]
pub struct Case {
    pub scalar: ScalarType,
    pub lattice: Lattice,
    pub part: Vec<Range<usize>>,
    pub onto: Onto,
}

impl Case {
    pub fn new(scalar: ScalarType, extents: &[usize], words: usize, onto: Onto) -> Self {
        Self { scalar, lattice: Lattice::new(extents, words), part: extents.iter().map(|&own| 0..own).collect(), onto }
    }

    pub fn in_lanes(mut self, lanes: &[usize]) -> Self {
        self.lattice.lanes = lanes.to_vec();
        self
    }

    fn space(&self) -> &[usize] {
        self.lattice.extents.split_last().unwrap().1
    }

    /// `[momentum][site of the whole slice]`
    pub fn phases(&self) -> Vec<Vec<Complex64>> {
        let (space, sites) = (self.space(), self.space().iter().product());
        let wave = |waves: &Waves, p: &[f64], site| {
            let turns = coordinates(site, space)
                .into_iter()
                .enumerate()
                .map(|(d, x)| (p[d] * (x as f64 - waves.source[d]) % space[d] as f64) / space[d] as f64);
            Complex64::cis(f64::from(waves.sign) * TAU * turns.sum::<f64>())
        };
        match &self.onto {
            Onto::Random(count) => {
                (0..*count).map(|seed| random_entries(self.scalar, 9 + seed as u64, sites)).collect()
            }
            Onto::Vectors(waves) | Onto::PhasesOf(waves) => waves
                .vectors
                .chunks(space.len())
                .map(|p| (0..sites).map(|site| wave(waves, p, site)).collect())
                .collect(),
        }
    }

    /// This part's first dimensions in its own order, from a function of the whole lattice's site and the word.
    pub fn laid_out(&self, dim: usize, words: usize, value: impl Fn(usize, usize) -> Complex64) -> Vec<Complex64> {
        let (part, lanes) = (&self.part[..dim], &self.lattice.lanes[..dim]);
        let outer: Vec<usize> = part.iter().zip(lanes).map(|(own, lanes)| own.len() / lanes).collect();
        let width: usize = lanes.iter().product();
        let entry = |index: usize| {
            let (site, lane) = (coordinates(index / width / words, &outer), coordinates(index % width, lanes));
            let whole = (0..dim).map(|d| part[d].start + lane[d] * outer[d] + site[d]);
            value(number(whole, &self.lattice.extents[..dim]), index / width % words)
        };
        (0..part.iter().map(Range::len).product::<usize>() * words).map(entry).collect()
    }

    pub fn plan(&self, context: &Context, ranks: Option<&Ranks>) -> Result<Projection> {
        let (dim, mut fields) = (self.part.len(), Vec::new());
        for (number, phases) in self.phases().iter().enumerate().filter(|_| !matches!(self.onto, Onto::Vectors(_))) {
            let first = self.part[dim - 1].start * phases.len();
            let values = match number % 2 {
                0 => self.laid_out(dim - 1, 1, |site, _| phases[site]),
                _ => self.laid_out(dim, 1, |site, _| phases.get(site - first).copied().unwrap_or(f64::NAN.into())),
            };
            fields.push(upload(context, self.scalar, &values));
        }
        let fields: Vec<&Vector> = fields.iter().collect();
        let momenta =
            if let Onto::Vectors(waves) = &self.onto { Momenta::Vectors(waves) } else { Momenta::Phases(&fields) };
        match ranks {
            Some(ranks) => context.projection_across(ranks, self.scalar, &self.lattice, &self.part, momenta),
            None => context.projection(self.scalar, &self.lattice, momenta),
        }
    }

    /// Projects a random field into a poisoned result, compares, and returns that.
    #[track_caller]
    pub fn check(&self, context: &Context, ranks: Option<&Ranks>) -> Vector {
        let (Lattice { extents, words, .. }, phases) = (&self.lattice, self.phases());
        let (sites, times) = (self.space().iter().product::<usize>(), extents[extents.len() - 1]);
        let whole = random_entries(self.scalar, 1, sites * times * words);
        let sum = |index: usize| {
            let (phases, first) =
                (&phases[index / words / times], index / words % times * sites * words + index % words);
            phases.iter().enumerate().map(|(site, phase)| phase * whole[first + site * words]).sum()
        };
        let expected: Vec<Complex64> = (0..phases.len() * times * words).into_par_iter().map(sum).collect();
        let field = upload(
            context,
            self.scalar,
            &self.laid_out(extents.len(), *words, |site, word| whole[site * words + word]),
        );
        let (plan, result) = (self.plan(context, ranks).unwrap(), poisoned(context, self.scalar, expected.len()));
        plan.apply(&field, &result).unwrap();
        assert_sums(&result, &expected, sites + 8, &(self, plan.description()));
        let outer = self
            .part
            .iter()
            .zip(&self.lattice.lanes)
            .rev()
            .skip(1)
            .map(|(own, lanes)| own.len() / lanes)
            .product::<usize>();
        assert!(
            outer <= 4 || field.is_empty() || 4 * plan.workspace_len() < field.len(),
            "{self:?} takes {}",
            plan.workspace_len()
        );
        result
    }
}
