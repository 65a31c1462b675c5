//! A projection as passes over the field. Each leaves partial sums `[outer time][part][class][column][lane]` in the
//! workspace, and then finishes its momenta from those. Nearly always one pass takes all.
//!
//! The phase of a momentum vector is a product over the digits of a site's number. So the outer sites of a slice are
//! taken as planes of rows. Summing down the rows needs only the cosine and the sine of each frequency in that one
//! dimension, which opposite momenta share. Summing across needs one sum for each class of momenta that are equal within
//! the plane. What is left is small. A lane's factor is the same for all outer sites, and comes last.

use std::ops::Range;

use num_complex::Complex64;

use super::ProjectionSpec;
use crate::error::Result;
use crate::host_buffer::collected;

/// The partial sums take less than this share of the field, unless a slice has no more sites than this.
const WORKSPACE_SHARE: usize = 4;
/// A plane that is smaller than the first leaves too much to finish, and takes in another dimension. So does one up to
/// the second that would need several passes. Past that, its rows would need long tables.
const SMALL_PLANES: [usize; 2] = [64, 256];
/// A plane is cut no finer than this many rows, or than leaves this many sites for each partial sum.
const LEAST_ROWS: usize = 16;

/// What suits a backend.
pub(crate) struct Limits {
    /// The most sites of a row in one part.
    pub(crate) tile: usize,
    /// The most frequencies in a pass, without and with their signs.
    pub(crate) frequencies: [usize; 2],
    /// The parts of all outer times together that keep it busy.
    pub(crate) parts: usize,
}

/// How a slice is cut into parts: `[plane][chunk of rows][tile of a row]`.
#[derive(Clone, Copy)]
pub(crate) struct Planes {
    /// The sites of a plane and of a row. The last row may be short.
    pub(crate) sites: usize,
    pub(crate) row: usize,
    /// The rows of a chunk and the sites of a tile.
    pub(crate) chunk: usize,
    pub(crate) tile: usize,
}

impl Planes {
    pub(crate) fn rows(&self) -> usize {
        self.sites.div_ceil(self.row)
    }

    /// The chunks of a plane and the tiles of a row.
    pub(crate) fn cuts(&self) -> [usize; 2] {
        [self.rows().div_ceil(self.chunk), self.row.div_ceil(self.tile)]
    }
}

/// From a pass's partial sums to its momenta.
pub(crate) struct Finish {
    /// Each one's number and class.
    pub(crate) momenta: Vec<[usize; 2]>,
    pub(crate) classes: usize,
    pub(crate) parts: usize,
    pub(crate) lanes: usize,
    /// `[momentum][part]` and `[momentum][lane]`. Both are empty if all are 1.
    pub(crate) factors: [Vec<Complex64>; 2],
}

impl Finish {
    pub(crate) fn workspace(&self, spec: &ProjectionSpec) -> usize {
        spec.times()[0] * self.parts * self.classes * spec.columns() * self.lanes
    }
}

pub(crate) struct WavePass {
    /// For each frequency, the slot that its sums go to with either sign, if a momentum has that sign.
    pub(crate) frequencies: Vec<[Option<usize>; 2]>,
    /// Each class's, in order.
    pub(crate) slots: Vec<usize>,
    /// `[row][frequency]` and `[site of a row][class]`.
    pub(crate) down: Vec<Complex64>,
    pub(crate) across: Vec<Complex64>,
    pub(crate) finish: Finish,
}

impl WavePass {
    pub(crate) fn slot_count(&self) -> usize {
        self.slots.last().map_or(0, |last| last + 1)
    }

    pub(crate) fn description(&self, cut: &Planes) -> String {
        let (Finish { momenta, classes, parts, .. }, frequencies) = (&self.finish, self.frequencies.len());
        let (count, Planes { chunk, tile, .. }) = (momenta.len(), cut);
        format!(
            "{count} momenta from {classes} sums and {frequencies} frequencies, in {parts} parts of {chunk} x {tile} sites"
        )
    }
}

/// How many partial sums may stand for that many sites.
fn most_sums(sites: usize) -> usize {
    ((sites - 1) / WORKSPACE_SHARE).max(1)
}

/// A momentum, after what orders it: its frequency down the rows, whether that is negative, and its class.
type Keyed = ((u64, bool, [u64; 4]), usize);

impl ProjectionSpec {
    /// For phase fields: the momenta of each pass, and the most parts that its sum over a slice may be cut into.
    pub(crate) fn phase_passes(&self) -> impl Iterator<Item = (Range<usize>, usize)> + use<> {
        let (count, most) = (self.count, most_sums(self.slice().iter().product()));
        let passes = count.div_ceil(most);
        (0..passes)
            .map(move |pass| crate::spec::share(count, passes, pass))
            .map(move |own| (own.clone(), most / own.len()))
    }

    /// The momenta in order, for planes of those dimensions, whose rows follow each other along the last.
    fn keyed(&self, dimensions: &[usize]) -> Result<Vec<Keyed>> {
        let key = |momentum| {
            let mut class = [0; 4];
            dimensions.iter().for_each(|&own| class[own] = self.component(momentum, own).to_bits());
            let down = self.component(momentum, dimensions[dimensions.len() - 1]);
            ((down.abs().to_bits(), down < 0.0, class), momentum)
        };
        let mut keyed = collected((0..self.count).map(key))?;
        keyed.sort_unstable();
        Ok(keyed)
    }

    pub(crate) fn wave_passes(&self, limits: &Limits) -> Result<(Planes, Vec<WavePass>)> {
        let mut dimensions: Vec<usize> = self.space().filter(|&own| self.outer(own) > 1).collect();
        dimensions.resize(dimensions.len().max(1), 0);
        let sites_of = |own: &[usize]| own.iter().map(|&own| self.outer(own)).product::<usize>();
        let mut taken = dimensions.len().min(2);
        let (keyed, classes, sites) = loop {
            let (keyed, sites) = (self.keyed(&dimensions[..taken])?, sites_of(&dimensions[..taken]));
            let classes = keyed.chunk_by(|a, b| a.0 == b.0).count();
            if taken == dimensions.len()
                || sites > SMALL_PLANES[1]
                || (sites >= SMALL_PLANES[0] && classes <= most_sums(sites))
            {
                break (keyed, classes, sites);
            }
            taken += 1;
        };
        // A lone dimension is folded into rows.
        let row =
            if taken > 1 { sites_of(&dimensions[..taken - 1]) } else { (sites / LEAST_ROWS).clamp(1, limits.tile) };
        let (rows, tiles, planes) = (sites.div_ceil(row), row.div_ceil(limits.tile), self.slice()[0] / sites);
        let chunks =
            limits.parts.div_ceil(self.times()[0] * planes * tiles).min(rows.min(sites / tiles / classes) / LEAST_ROWS);
        let cut = Planes { sites, row, chunk: rows.div_ceil(chunks.max(1)), tile: row.div_ceil(tiles) };

        let each = cut.cuts().iter().product::<usize>();
        let most = [limits.frequencies[0], limits.frequencies[1], (most_sums(sites) / each).max(1)];
        let (mut passes, mut first, mut counts) = (Vec::new(), 0, [1; 3]);
        for next in 1..keyed.len() {
            let (a, b) = (keyed[next - 1].0, keyed[next].0);
            let is_new = [a.0 != b.0, (a.0, a.1) != (b.0, b.1), a != b];
            counts = std::array::from_fn(|kind| counts[kind] + usize::from(is_new[kind]));
            if counts.iter().zip(most).any(|(&count, most)| count > most) {
                passes.push(self.wave_pass(&cut, planes * each, &keyed[first..next])?);
                (first, counts) = (next, [1; 3]);
            }
        }
        passes.push(self.wave_pass(&cut, planes * each, &keyed[first..])?);
        Ok((cut, passes))
    }

    fn wave_pass(&self, cut: &Planes, parts: usize, keyed: &[Keyed]) -> Result<WavePass> {
        let (mut frequencies, mut slots, mut momenta) = (Vec::new(), Vec::new(), Vec::new());
        // The first momentum of each frequency, and of each class.
        let (mut of_frequencies, mut of_classes) = (Vec::new(), Vec::new());
        for frequency in keyed.chunk_by(|a, b| a.0.0 == b.0.0) {
            let mut signs = [None; 2];
            for class in frequency.chunk_by(|a, b| a.0 == b.0) {
                let next = slots.last().map_or(0, |last| last + 1);
                slots.push(*signs[usize::from(class[0].0.1)].get_or_insert(next));
                momenta.extend(class.iter().map(|&(_, momentum)| [momentum, of_classes.len()]));
                of_classes.push(class[0].1);
            }
            frequencies.push(signs);
            of_frequencies.push(frequency[0]);
        }
        let table = |[rows, columns]: [usize; 2], entry: &dyn Fn(usize, usize) -> Complex64| {
            collected((0..rows * columns).map(|index| entry(index / columns, index % columns)))
        };
        let down = table([cut.rows(), frequencies.len()], &|row, frequency| {
            let ((_, is_negative, _), momentum) = of_frequencies[frequency];
            let phase = self.outer_phase(momentum, row * cut.row);
            if is_negative { phase.conj() } else { phase }
        })?;
        let across = table([cut.row, slots.len()], &|site, class| self.outer_phase(of_classes[class], site))?;
        let (each, lanes) = (cut.cuts().iter().product::<usize>(), self.slice()[1]);
        let factors = [
            table([momenta.len(), parts], &|own, part| self.outer_phase(momenta[own][0], part / each * cut.sites))?,
            table([momenta.len(), lanes], &|own, lane| self.lane_phase(momenta[own][0], lane))?,
        ];
        let finish = Finish { momenta, classes: slots.len(), parts, lanes, factors };
        Ok(WavePass { frequencies, slots, down, across, finish })
    }
}
