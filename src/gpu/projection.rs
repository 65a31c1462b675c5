//! Momentum projection: for each pass, a kernel that reads the field and one that finishes its sums.

use std::ptr::null;
use std::sync::{Arc, OnceLock};

use num_complex::Complex64;

use super::runtime::{Kernel, Runtime, Scratch};
use super::source::{Source, arguments};
use super::{Capabilities, Driver};
use crate::backend::{Lap, ProjectionKernel};
use crate::error::Result;
use crate::once::OnceTry;
use crate::scalar::ScalarType;
use crate::spec::ProjectionSpec;
use crate::spec::projection::{Finish, Limits, Planes, WavePass};

/// A thread keeps four sums for each frequency, and a block keeps a line for each that has a sign.
const FREQUENCIES: [usize; 2] = [8, 10];
/// The most entries of a row that a block takes, and the fewest of a site, which make a run in memory.
const MAX_ENTRIES: usize = 640;
const RUN_BYTES: usize = 128;
/// A site that is cut is cut finer, so that more blocks are resident.
const CUT_ENTRIES: usize = 256;
const FINISH_THREADS: usize = 128;
const MAX_UNIT: usize = 4;
/// The threads that a block of the first stage aims for, and the most loads that each has in flight.
const PLANE_THREADS: usize = 288;
const LOADS: usize = 8;
/// The sites that a block of a product takes in one step.
const DEPTH: usize = 16;

arguments! {
    struct Arguments {
        source: *const u8 = "const scalar *",
        first_factors: *const u8 = "const scalar *",
        second_factors: *const u8 = "const scalar *",
        numbers: *const u8 = "const unsigned *",
        count: usize = "size_type",
        classes: usize = "size_type",
        parts: usize = "size_type",
        target: *mut u8 = "scalar *",
    }
}

/// A kernel, but for the alignment of its arrays.
struct Stage<D: Driver> {
    name: &'static str,
    templates: &'static str,
    call: &'static str,
    constants: Vec<(&'static str, usize)>,
    threads: usize,
    registers: Option<usize>,
    shared_bytes: usize,
    blocks: usize,
    /// The momenta that the phases have, or the units that finish.
    count: usize,
    /// The factors and the numbers among its arguments.
    tables: [Option<Scratch<D>>; 3],
}

struct Pass<D: Driver> {
    description: String,
    stages: [Stage<D>; 2],
    /// Without tables, they are a range.
    finish: Finish,
}

pub(super) struct Projector<D: Driver> {
    spec: ProjectionSpec,
    passes: Vec<Pass<D>>,
    /// For arrays that are aligned as a complex number is, and for the others, which are built if any comes.
    kernels: [OnceLock<Vec<Kernel<D, Arguments>>>; 2],
    runtime: Arc<Runtime<D>>,
}

/// Makes the stages of a projection.
struct Planner<'a, D: Driver> {
    runtime: &'a Arc<Runtime<D>>,
    device: &'a Capabilities,
    spec: &'a ProjectionSpec,
}

impl<D: Driver> Planner<'_, D> {
    fn tables(&self, factors: [&[Complex64]; 2], numbers: &[usize]) -> Result<[Option<Scratch<D>>; 3]> {
        let [first, second] = factors.map(|own| self.spec.scalar.encode(own.iter().flat_map(|own| [own.re, own.im])));
        let numbers = numbers.iter().flat_map(|&number| (number as u32).to_ne_bytes()).collect();
        let [first, second, numbers] =
            [first, second, numbers].map(|bytes| (!bytes.is_empty()).then(|| self.runtime.upload(&bytes)).transpose());
        Ok([first?, second?, numbers?])
    }

    fn waves(&self) -> Result<Vec<Pass<D>>> {
        let (size, site) = (self.spec.scalar.size(), self.spec.columns() * self.spec.slice()[1]);
        let entries = (self.device.max_shared_bytes / size / FREQUENCIES[1] - 1).min(MAX_ENTRIES);
        let tile = entries / site.min(RUN_BYTES / size);
        let parts = (8 * self.device.multiprocessors).div_ceil(site.div_ceil(entries / 16));
        let (cut, passes) = self.spec.wave_passes(&Limits { tile, frequencies: FREQUENCIES, parts })?;
        // Whole runs, shared evenly.
        let (most, run) = (entries / cut.tile, RUN_BYTES / size);
        let runs = (CUT_ENTRIES / cut.tile / run).max(1);
        let group = if site <= most { site } else { site.div_ceil(site.div_ceil(runs * run)).next_multiple_of(run) };
        let each = |pass: WavePass| {
            let (description, stage) = (pass.description(&cut), self.planes(&cut, group, &pass)?);
            Ok(Pass { description, stages: [stage, self.finish(&pass.finish)?], finish: pass.finish })
        };
        passes.into_iter().map(each).collect()
    }

    fn planes(&self, cut: &Planes, group: usize, pass: &WavePass) -> Result<Stage<D>> {
        let (site, entries) = (self.spec.columns() * self.spec.slice()[1], cut.tile * group);
        let signs =
            pass.frequencies.iter().flatten().rev().fold(0, |bits, slot| bits << 1 | usize::from(slot.is_some()));
        let has_zero = pass.down.iter().step_by(pass.frequencies.len()).all(|&factor| factor == Complex64::ONE);
        Ok(Stage {
            name: "project_waves",
            templates: include_str!("kernels/waves.cuh"),
            call: "sum_planes(block, source, first_factors, second_factors, numbers, classes, target)",
            constants: vec![
                ("unsigned long long PLANE", cut.sites),
                ("unsigned long long ROW", cut.row),
                ("unsigned long long SITE", site),
                ("unsigned CHUNK", cut.chunk),
                ("unsigned TILE", cut.tile),
                ("unsigned GROUP", group),
                ("unsigned FREQUENCIES", pass.frequencies.len()),
                ("unsigned SIGNS", signs),
                ("bool HAS_ZERO", has_zero.into()),
                // With one batch, the compiler loads every row's factors ahead of the sites' loop, and spills them.
                ("unsigned BATCH", (cut.chunk / cut.chunk.div_ceil(LOADS).max(2)).max(1)),
            ],
            threads: entries.div_ceil(entries.div_ceil(PLANE_THREADS)).next_multiple_of(32),
            registers: Some(if pass.frequencies.len() > 4 { 128 } else { 80 }),
            shared_bytes: pass.slot_count() * (entries | 1) * self.spec.scalar.size(),
            blocks: self.spec.times()[0] * pass.finish.parts * site.div_ceil(group),
            count: 0,
            tables: self.tables([&pass.down, &pass.across], &pass.slots)?,
        })
    }

    fn phases(&self, momenta: std::ops::Range<usize>, most_parts: usize) -> Result<Pass<D>> {
        let ([sites, lanes], times, columns) = (self.spec.slice(), self.spec.times()[0], self.spec.columns());
        let (size, rows, tiles) = (self.spec.scalar.size(), times * columns, momenta.len().div_ceil(8));
        let is_large = self.device.has_many_registers();
        let tiles = tiles.div_ceil(tiles.div_ceil(if is_large { 8 } else { 4 }));
        let crew_columns = if tiles > if is_large { 5 } else { 2 } { 2 } else { 1 };
        let (wide, tall) = (tiles.div_ceil(crew_columns), if rows > 16 && crew_columns > 1 { 2 } else { 1 });
        let most_crews = if is_large && crew_columns == 1 { 8 } else { 4 / crew_columns };
        let crew_rows = most_crews.min(rows.div_ceil(16 * tall).next_power_of_two());
        let (height, width, threads, depth) =
            (16 * tall * crew_rows, 8 * wide * crew_columns, 32 * crew_rows * crew_columns, DEPTH);
        let pitches = [height, width].map(|side| side.next_multiple_of(128 / size) + 32 / size);
        let shared_bytes = 2 * depth * (pitches[0] + pitches[1] + 2) * size;
        let registers = match tall * wide {
            sums if sums * size > 5 * 16 => 255,
            3.. => 168,
            _ => 96,
        };

        // Blocks run in waves, and each part pays for its sums as for this many steps.
        let (each, steps) = (rows.div_ceil(height) * momenta.len().div_ceil(width), (sites * lanes).div_ceil(depth));
        let resident = ((64 << 10) / registers / threads).min(self.device.max_shared_bytes / shared_bytes).max(1);
        let (wave, overhead) = (resident * self.device.multiprocessors, 2 + width.min(32) * 2 / depth);
        let time = |&parts: &usize| (each * parts).div_ceil(wave) * (steps.div_ceil(parts) + overhead);
        let parts = (1..=most_parts.min(steps).min(wave)).min_by_key(time).expect("one part fits");
        let run = if lanes > 1 {
            lanes.next_power_of_two().min(depth)
        } else if columns * size < 64 {
            depth
        } else {
            1
        };
        let stage = Stage {
            name: "project_phases",
            templates: concat!(include_str!("kernels/tiles.cuh"), include_str!("kernels/phases.cuh")),
            call: "sum_phases(block, source, first_factors, count, classes, parts, target)",
            constants: vec![
                ("unsigned long long SITES", sites),
                ("unsigned long long LANES", lanes),
                ("unsigned long long TIMES", times),
                ("unsigned long long COLUMNS", columns),
                ("unsigned TALL", tall),
                ("unsigned WIDE", wide),
                ("unsigned CREW_ROWS", crew_rows),
                ("unsigned DEPTH", depth),
                ("unsigned RUN", run),
                ("unsigned LEFT_PITCH", pitches[0]),
                ("unsigned RIGHT_PITCH", pitches[1]),
            ],
            threads,
            registers: Some(registers),
            shared_bytes,
            blocks: each * parts,
            count: self.spec.count,
            tables: Default::default(),
        };
        let (classes, momenta) = (momenta.len(), momenta.enumerate().map(|(class, number)| [number, class]).collect());
        let finish = Finish { momenta, classes, parts, lanes: 1, factors: Default::default() };
        let description = format!("{classes} phases in {parts} parts, as blocks of {height} x {width}");
        Ok(Pass { description, stages: [stage, self.finish(&finish)?], finish })
    }

    fn finish(&self, finish: &Finish) -> Result<Stage<D>> {
        let ([times, time_lanes], columns) = (self.spec.times(), self.spec.columns());
        // A thread takes a few momenta of one class, which read the same sums.
        let classes = || finish.momenta.chunk_by(|a, b| a[1] == b[1]);
        let most = classes().map(<[_]>::len).max().expect("there is a momentum").min(MAX_UNIT);
        let (mut numbers, mut first) = (Vec::new(), 0);
        for unit in classes().flat_map(|class| class.chunks(most)) {
            numbers.extend([unit[0][1], first, unit.len()]);
            first += unit.len();
        }
        let (units, outputs) = (numbers.len() / 3, times * columns * numbers.len() / 3);
        numbers.extend(finish.momenta.iter().map(|&[number, _]| number));
        // Enough threads to fill the device, each with a few loads.
        let wanted = (512 * self.device.multiprocessors).div_ceil(outputs).min(finish.parts.div_ceil(8));
        let team = wanted.next_power_of_two().min(FINISH_THREADS / 4);
        Ok(Stage {
            name: "project_finish",
            templates: include_str!("kernels/finish.cuh"),
            call: "finish(block, source, first_factors, second_factors, numbers, count, classes, parts, target)",
            constants: vec![
                ("unsigned long long TIMES", times),
                ("unsigned long long TIME_LANES", time_lanes),
                ("unsigned long long COLUMNS", columns),
                ("unsigned long long LANES", finish.lanes),
                ("unsigned UNIT", most),
                ("unsigned TEAM", team),
                ("bool HAS_FACTORS", usize::from(!finish.factors[0].is_empty())),
            ],
            threads: FINISH_THREADS,
            registers: None,
            shared_bytes: FINISH_THREADS * most * self.spec.scalar.size(),
            blocks: outputs.div_ceil(FINISH_THREADS / team),
            count: units,
            tables: self.tables([&finish.factors[0], &finish.factors[1]], &numbers)?,
        })
    }
}

impl<D: Driver> Stage<D> {
    fn source(&self, scalar: ScalarType, alignment: usize) -> Source<Arguments> {
        let templates = [include_str!("kernels/number.cuh"), self.templates].concat();
        let mut source = Source::new(self.name, scalar, self.threads, &templates);
        source.numbers(scalar, alignment);
        self.constants.iter().for_each(|(declaration, value)| source.constant(declaration, value));
        (source.registers, source.shared_bytes) = (self.registers, self.shared_bytes);
        source.statement(self.call);
        source
    }
}

impl<D: Driver> Projector<D> {
    pub(super) fn new(runtime: &Arc<Runtime<D>>, spec: &ProjectionSpec) -> Result<Self> {
        let planner = Planner { runtime, device: runtime.driver.capabilities(), spec };
        let passes = match spec.waves {
            Some(_) => planner.waves()?,
            None => spec.phase_passes().map(|(momenta, most)| planner.phases(momenta, most)).collect::<Result<_>>()?,
        };
        let plan = Self { spec: spec.clone(), passes, kernels: Default::default(), runtime: runtime.clone() };
        plan.kernels(true)?;
        Ok(plan)
    }

    fn kernels(&self, is_aligned: bool) -> Result<&Vec<Kernel<D, Arguments>>> {
        let scalar = self.spec.scalar;
        let build = |stage: &Stage<D>| {
            self.runtime.build(&stage.source(scalar, if is_aligned { scalar } else { scalar.real() }.size()))
        };
        self.kernels[usize::from(!is_aligned)]
            .get_or_try(|| self.passes.iter().flat_map(|pass| &pass.stages).map(build).collect())
    }
}

impl<D: Driver> ProjectionKernel for Projector<D> {
    fn description(&self) -> String {
        self.passes.iter().map(|pass| &pass.description[..]).collect::<Vec<_>>().join("; ")
    }

    fn workspace(&self) -> usize {
        self.passes.iter().map(|pass| pass.finish.workspace(&self.spec)).max().unwrap_or(0)
    }

    unsafe fn apply(&self, arrays @ [field, phases, result, workspace]: [*mut u8; 4], lap: Lap) -> Result<()> {
        let size = self.spec.scalar.size();
        let kernels = self.kernels(arrays.iter().all(|array| array.addr().is_multiple_of(size)))?;
        for (Pass { stages, finish, .. }, kernels) in self.passes.iter().zip(kernels.chunks(2)) {
            let (classes, parts) = (finish.classes, finish.parts);
            let [first, second] = [(0, field, workspace), (1, workspace, result)].map(|(stage, source, target)| {
                let tables = stages[stage].tables.each_ref();
                let [first_factors, second_factors, numbers] =
                    tables.map(|own| own.as_ref().map_or(null(), |own| own.pointer));
                Arguments {
                    source,
                    first_factors,
                    second_factors,
                    numbers,
                    count: stages[stage].count,
                    classes,
                    parts,
                    target,
                }
            });
            let first = match self.spec.waves {
                Some(_) => first,
                None => Arguments { first_factors: phases.wrapping_add(finish.momenta[0][0] * size), ..first },
            };
            // SAFETY: the caller's promise. The kernels touch the field, their tables, and the sums that were counted.
            unsafe {
                kernels[0].launch(stages[0].blocks, first).and_then(|()| lap("pass over the field"))?;
                kernels[1].launch(stages[1].blocks, second).and_then(|()| lap("finish"))?;
            }
        }
        Ok(())
    }
}
