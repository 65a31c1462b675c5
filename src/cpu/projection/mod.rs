//! Momentum projection, which reads the field where it lies.

mod product;

use std::ops::Range;
use std::ptr::null_mut;
use std::slice::from_raw_parts;
use std::sync::Arc;

use num_complex::{Complex, Complex64};

use self::product::Product;
use super::simd::{Isa, Real};
use super::threads::{Shared, Threads};
use crate::backend::{Lap, ProjectionKernel};
use crate::error::Result;
use crate::host_buffer::{CACHE_LINE, collected};
use crate::spec::ProjectionSpec;
use crate::spec::projection::{Limits, Planes, WavePass};

/// The pieces that work is cut into, whatever the threads, so that results do not depend on them.
const PARTS: usize = 256;
/// What the sums down a tile's rows may take with each sign of each frequency, to stay in the second-level cache.
const SLOT_BYTES: usize = 64 << 10;
const LEAST_TILE: usize = 16;
/// The sites whose phases serve all times in turn.
const BLOCK: usize = 128;

struct WaveTables<T> {
    pass: WavePass,
    /// Down, across, and for the parts.
    tables: [Vec<Complex<T>>; 3],
}

enum Passes<T> {
    Waves(Planes, Vec<WaveTables<T>>),
    /// The momenta and the parts of each. The partial sums are `[part][outer time][column][momentum]`.
    Phases(Vec<(Range<usize>, usize)>),
}

pub(super) struct Projector<S, T> {
    simd: S,
    spec: ProjectionSpec,
    passes: Passes<T>,
    threads: Arc<Threads>,
}

fn narrow<T: Real>(value: &Complex64) -> Complex<T> {
    Complex::new(T::narrow(value.re.into()), T::narrow(value.im.into()))
}

impl<S: Isa, T: Real> Projector<S, T> {
    pub(super) fn new(simd: S, spec: &ProjectionSpec, threads: Arc<Threads>) -> Result<Self> {
        let passes = if spec.waves.is_some() {
            let tile = (SLOT_BYTES / (spec.columns() * spec.slice()[1] * spec.scalar.size())).max(LEAST_TILE);
            let (planes, passes) = spec.wave_passes(&Limits { tile, frequencies: [16, 16], parts: PARTS })?;
            let narrowed = |mut pass: WavePass| {
                let tables = [&mut pass.down, &mut pass.across, &mut pass.finish.factors[0]];
                let [down, across, parts] = tables.map(|own| collected(std::mem::take(own).iter().map(narrow)));
                Ok(WaveTables { tables: [down?, across?, parts?], pass })
            };
            Passes::Waves(planes, passes.into_iter().map(narrowed).collect::<Result<_>>()?)
        } else {
            let wanted = PARTS.div_ceil(spec.times()[0]).min(spec.slice()[0].div_ceil(BLOCK));
            Passes::Phases(spec.phase_passes().map(|(momenta, most)| (momenta, wanted.min(most))).collect())
        };
        Ok(Self { simd, spec: spec.clone(), passes, threads })
    }

    /// The entries of an outer site.
    fn site(&self) -> usize {
        self.spec.columns() * self.spec.slice()[1]
    }

    /// Shares items among the threads, each of which gets room for that many entries.
    fn split(
        &self,
        items: usize,
        entries: usize,
        room: usize,
        work: impl Fn(Range<usize>, *mut Complex<T>) + Sync,
    ) -> Result<()> {
        let size = size_of::<Complex<T>>();
        let (parts, room) = (self.threads.parts(items, entries * size), room.next_multiple_of(CACHE_LINE));
        self.threads.with_scratch(parts * room * size, |scratch| {
            let scratch = Shared::new(scratch);
            self.threads.split(items, parts, |part, items| work(items, scratch.at(part * room)))
        })
    }

    /// # Safety
    /// These methods need what [`ProjectionKernel::apply`] does.
    unsafe fn sum_planes(
        &self,
        cut: &Planes,
        own: &WaveTables<T>,
        [field, .., workspace]: &[Shared<Complex<T>>; 4],
    ) -> Result<()> {
        let (WaveTables { pass, tables: [down, across, _] }, site, [chunks, tiles]) = (own, self.site(), cut.cuts());
        let (frequencies, classes) = (pass.frequencies.len(), pass.slots.len());
        // An odd number of cache lines spreads the slots over the sets.
        let pitch = ((cut.tile * site * size_of::<Complex<T>>()).div_ceil(CACHE_LINE) | 1) * CACHE_LINE
            / size_of::<Complex<T>>();
        let corner = |item: usize| [item / tiles % chunks * cut.chunk, item % tiles * cut.tile];
        let start = |item: usize| {
            let [row, first] = corner(item);
            field.at((item / tiles / chunks * cut.sites + row * cut.row + first) * site).cast_const()
        };
        let items = self.spec.times()[0] * pass.finish.parts;
        self.split(items, self.spec.field_len(), pass.slot_count() * pitch, |items, slots| {
            for item in items {
                let [row, first] = corner(item);
                let (rows, sites) = (row..(row + cut.chunk).min(cut.rows()), cut.tile.min(cut.row - first));
                let whole = rows.end.min(cut.sites / cut.row) - row;
                let targets = |frequency: usize| {
                    pass.frequencies[frequency]
                        .map(|slot| slot.map_or(null_mut(), |slot| slots.wrapping_add(slot * pitch)))
                };
                let product = |skipped: usize, terms, sites: usize| Product {
                    terms,
                    factors: (down[(row + skipped) * frequencies..].as_ptr(), [frequencies, 1]),
                    rows: (start(item).wrapping_add(skipped * cut.row * site), cut.row * site),
                    width: sites * site,
                    sums: frequencies,
                    adds: true,
                    next: Some(start(item + 1)),
                };
                // SAFETY: the part lies in the field, and its sums in this thread's room and its own place in the workspace.
                unsafe {
                    Product { adds: false, ..product(0, whole, sites) }.run(self.simd, targets);
                    if whole < rows.len() {
                        product(whole, 1, sites.min((cut.sites % cut.row).saturating_sub(first)))
                            .run(self.simd, targets);
                    }
                    let mut class = 0;
                    for group in pass.slots.chunk_by(|a, b| a == b) {
                        let sums = workspace.at((item * classes + class) * site);
                        let product = Product {
                            terms: sites,
                            factors: (across[first * classes + class..].as_ptr(), [classes, 1]),
                            rows: (slots.add(group[0] * pitch), site),
                            width: site,
                            sums: group.len(),
                            adds: false,
                            next: None,
                        };
                        product.run(self.simd, |own| [sums.wrapping_add(own * site), null_mut()]);
                        class += group.len();
                    }
                }
            }
        })
    }

    unsafe fn finish_waves(
        &self,
        own: &WaveTables<T>,
        [.., result, workspace]: &[Shared<Complex<T>>; 4],
    ) -> Result<()> {
        let (finish, site) = (&own.pass.finish, self.site());
        let (count, times) = (finish.momenta.len(), self.spec.times()[0]);
        self.split(times * count, times * count * finish.parts * site, site, |items, sums| {
            for (time, index) in items.map(|item| (item / count, item % count)) {
                let [momentum, class] = finish.momenta[index];
                let product = Product {
                    terms: finish.parts,
                    factors: (own.tables[2][index * finish.parts..].as_ptr(), [1, 0]),
                    rows: (workspace.at((time * finish.parts * finish.classes + class) * site), finish.classes * site),
                    width: site,
                    sums: 1,
                    adds: false,
                    next: None,
                };
                let factors = &finish.factors[1][index * finish.lanes..];
                // SAFETY: the pass has written these sums, and each item has its own entries of the result.
                unsafe {
                    product.run(self.simd, |_| [sums, null_mut()]);
                    for (column, lanes) in from_raw_parts(sums, site).chunks(finish.lanes).enumerate() {
                        *result.at(self.spec.place(momentum, time, column)) =
                            lanes.iter().zip(factors).map(|(sum, factor)| sum * narrow::<T>(factor)).sum();
                    }
                }
            }
        })
    }

    unsafe fn sum_phases(
        &self,
        momenta: &Range<usize>,
        parts: usize,
        [field, phases, _, workspace]: &[Shared<Complex<T>>; 4],
    ) -> Result<()> {
        let ([sites, lanes], times, site) = (self.spec.slice(), self.spec.times()[0], self.site());
        let (count, columns, width) = (self.spec.count, self.spec.columns(), momenta.len());
        let block = BLOCK.div_ceil(lanes);
        self.split(parts * times, self.spec.field_len() * width.div_ceil(8), 0, |items, _| {
            for part in items.start / times..items.end.div_ceil(times) {
                let own = crate::spec::share(sites, parts, part);
                for first in own.clone().step_by(block) {
                    for (item, lane) in (items.start.max(part * times)..items.end.min((part + 1) * times))
                        .flat_map(|item| (0..lanes).map(move |lane| (item, lane)))
                    {
                        let product = Product {
                            terms: block.min(own.end - first),
                            factors: (field.at((item % times * sites + first) * site + lane), [site, lanes]),
                            rows: (phases.at((first * lanes + lane) * count + momenta.start), lanes * count),
                            width,
                            sums: columns,
                            adds: first > own.start || lane > 0,
                            next: None,
                        };
                        // SAFETY: the block lies in the field and the phases, and the item has its own sums.
                        unsafe {
                            product
                                .run(self.simd, |column| [workspace.at((item * columns + column) * width), null_mut()])
                        }
                    }
                }
            }
        })
    }

    unsafe fn finish_phases(
        &self,
        momenta: &Range<usize>,
        parts: usize,
        [.., result, workspace]: &[Shared<Complex<T>>; 4],
    ) -> Result<()> {
        let (columns, width) = (self.spec.columns(), momenta.len());
        let (each, step) = (self.spec.times()[0] * columns, self.spec.place(1, 0, 0));
        self.split(each, parts * each * width, 0, |items, _| {
            for item in items {
                let first = self.spec.place(momenta.start, item / columns, item % columns);
                for own in 0..width {
                    // SAFETY: the pass has written these sums, and each item has its own entries of the result.
                    unsafe {
                        *result.at(first + own * step) =
                            (0..parts).map(|part| *workspace.at((part * each + item) * width + own)).sum()
                    }
                }
            }
        })
    }
}

impl<S: Isa, T: Real> ProjectionKernel for Projector<S, T> {
    fn description(&self) -> String {
        let each: Vec<String> = match &self.passes {
            Passes::Waves(cut, passes) => passes.iter().map(|own| own.pass.description(cut)).collect(),
            Passes::Phases(passes) => {
                passes.iter().map(|(own, parts)| format!("{} phases in {parts} parts", own.len())).collect()
            }
        };
        each.join("; ")
    }

    fn workspace(&self) -> usize {
        let each = self.spec.times()[0] * self.spec.columns();
        let most = match &self.passes {
            Passes::Waves(_, passes) => passes.iter().map(|own| own.pass.finish.workspace(&self.spec)).max(),
            Passes::Phases(passes) => passes.iter().map(|(momenta, parts)| parts * each * momenta.len()).max(),
        };
        most.unwrap_or(0)
    }

    unsafe fn apply(&self, arrays: [*mut u8; 4], lap: Lap) -> Result<()> {
        let arrays = &arrays.map(|array| Shared::new(array));
        // SAFETY: the requirements are this method's.
        unsafe {
            match &self.passes {
                Passes::Waves(cut, passes) => passes.iter().try_for_each(|own| {
                    self.sum_planes(cut, own, arrays).and_then(|()| lap("pass over the field"))?;
                    self.finish_waves(own, arrays).and_then(|()| lap("finish"))
                }),
                Passes::Phases(passes) => passes.iter().try_for_each(|(momenta, parts)| {
                    self.sum_phases(momenta, *parts, arrays).and_then(|()| lap("pass over the field"))?;
                    self.finish_phases(momenta, *parts, arrays).and_then(|()| lap("finish"))
                }),
            }
        }
    }
}
