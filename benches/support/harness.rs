//! Running one case through each interface: checking it, timing it, and summing up.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hint::black_box;
use std::path::PathBuf;
use std::time::Instant;

use cudarc::driver::CudaContext;
use rayon::prelude::*;
use sumfact::{Context, Scalar, ScalarType};

use super::c::{self, Handle};
use super::ceed::{Ceed, own_resource};
use super::{Outcome, Report, geometric_mean, random, time, time_in_turns};

/// libCEED's CPU bases keep their scratch on the stack.
const STACK_BYTES: usize = 8 << 30;
/// The jobs of a larger case are not held in memory together.
const SHARED_BYTES: usize = 400 << 20;

#[derive(clap::Args)]
pub struct Common {
    /// The resource to time, such as cuda or cpu:threads=1
    #[arg(long, default_value = "auto")]
    pub resource: String,
    /// Which of rust, c and ceed to time it through [default: all that are at hand]
    #[arg(long, value_delimiter = ',', value_parser = ["rust", "c", "ceed", "none"])]
    interfaces: Option<Vec<String>>,
    /// The path of a libceed.so, for the ceed interface and the peers
    #[arg(long)]
    pub ceed: Option<PathBuf>,
    /// A libCEED resource to compare with; gains are over the fastest
    #[arg(long, requires = "ceed")]
    peer: Vec<String>,
    /// f32 or f64; libCEED must be built for the same
    #[arg(long, default_value = "f64")]
    pub scalar: ScalarType,
    #[arg(long, default_value_t = 3)]
    pub dim: usize,
    /// Where to write the table [default: the benchmark's name, with .csv]
    #[arg(long)]
    csv: Option<PathBuf>,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

pub enum Interface {
    Ceed(Ceed),
    C(Handle),
    Rust(Context),
}

/// One case on one interface, with its input where the backend computes.
pub trait Job<T> {
    /// Creates what is applied, which counts towards the first call's time.
    fn create(&mut self) -> Outcome;
    fn apply(&self) -> Outcome;
    fn poison(&self) -> Outcome;
    fn with_output(&self, inspect: &dyn Fn(&[T]) -> Outcome<f64>) -> Outcome<f64>;
}

pub struct Harness {
    pub context: Context,
    pub interfaces: Vec<(String, Interface)>,
    copy_bandwidth: f64,
    report: RefCell<Report>,
    /// Each row's share of the copy's bandwidth and its gain, by group and interface.
    results: RefCell<BTreeMap<String, Vec<[f64; 2]>>>,
}

/// What one row of the table is about.
pub struct Row<'a, T> {
    pub group: &'a str,
    pub cells: Vec<String>,
    pub bytes: usize,
    pub expected: &'a [T],
    /// In units of the scalar type's epsilon.
    pub tolerance: f64,
}

/// The bytes a second, read plus written, of CUDA's own copy, or elsewhere of ours.
pub fn copy_bandwidth(context: &Context) -> Outcome<f64> {
    const BYTES: usize = 512 << 20;
    let seconds = if context.backend_name() == "cuda" {
        let stream = CudaContext::new(0)?.default_stream();
        let (source, target) =
            (stream.clone_htod(&random::<f64>(BYTES / 8))?, RefCell::new(stream.alloc_zeros::<f64>(BYTES / 8)?));
        time(7, 0.01, &|| Ok(stream.memcpy_dtod(&source, &mut *target.borrow_mut())?), &|| Ok(stream.synchronize()?))?
    } else {
        let (source, target) =
            (context.vector_from(&random::<f64>(BYTES / 8))?, context.vector(ScalarType::F64, BYTES / 8)?);
        target.fill(0.0)?;
        time(7, 0.01, &|| Ok(black_box(&target).copy_from(&source)?), &|| Ok(context.synchronize()?))?
    };
    Ok(2.0 * BYTES as f64 / seconds)
}

fn relative_distance<T: Scalar>(values: &[T], expected: &[T]) -> f64 {
    let squares = |(value, expected): (&T, &T)| ((*value - *expected).widen().norm_sqr(), expected.widen().norm_sqr());
    let (error, norm) =
        values.par_iter().zip(expected).map(squares).reduce(|| (0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1));
    // The gradient of a constant basis is zero.
    (error / norm.max(f64::MIN_POSITIVE)).sqrt()
}

/// Runs the benchmark for the scalar type that was asked for, with a stack that suits libCEED.
pub fn main<O: Send + 'static>(scalar: ScalarType, options: O, [single, double]: [fn(&O) -> Outcome; 2]) -> Outcome {
    let run = move || match scalar {
        ScalarType::F32 => single(&options),
        ScalarType::F64 => double(&options),
        other => Err(format!("the scalar type is {other}; expected f32 or f64").into()),
    };
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(run)?.join().expect("the panic was reported")
}

impl Harness {
    pub fn new(options: &Common, name: &str, columns: &[(&str, usize)]) -> Outcome<Self> {
        let context = Context::new(&options.resource)?;
        let ceed = |resource: &str| -> Outcome<Interface> {
            Ok(Interface::Ceed(Ceed::open(
                options.ceed.as_ref().ok_or("the ceed interface needs --ceed")?,
                resource,
                options.scalar,
                &context,
            )?))
        };
        let mut interfaces =
            options.peer.iter().map(|peer| Ok((peer.clone(), ceed(peer)?))).collect::<Outcome<Vec<_>>>()?;
        let at_hand =
            ["ceed", "c", "rust"][usize::from(options.ceed.is_none())..].iter().map(|&name| name.to_owned()).collect();
        for name in options.interfaces.clone().unwrap_or(at_hand) {
            let interface = match name.as_str() {
                "ceed" => ceed(&own_resource(&options.resource, &context))?,
                "c" => Interface::C(c::open(&options.resource)?),
                "rust" => Interface::Rust(context.clone()),
                _ => continue,
            };
            interfaces.push((name, interface));
        }
        let copy_bandwidth = copy_bandwidth(&context)?;
        println!("{}\na copy moves {:.1} GB/s", context.description(), 1e-9 * copy_bandwidth);
        let figures = [("interface", 24), ("first_ms", 8), ("us", 9), ("gb_s", 7), ("of_copy", 7), ("gain", 6)];
        let report =
            Report::new(&options.csv.clone().unwrap_or(format!("{name}.csv").into()), &[columns, &figures].concat())?;
        Ok(Self { context, interfaces, copy_bandwidth, report: report.into(), results: RefCell::default() })
    }

    pub fn contest<T>(&self) -> Contest<'_, T> {
        Contest { harness: self, entries: Vec::new(), baseline: None }
    }

    pub fn summarise(&self) {
        for (name, rows) in &*self.results.borrow() {
            let column = |index: usize| rows.iter().map(move |row| row[index]);
            let [(share, least_share), (gain, least_gain)] =
                [0, 1].map(|index| (geometric_mean(column(index)), column(index).fold(f64::MAX, f64::min)));
            println!(
                "{name}: mean {share:.2} of copy (least {least_share:.2}), mean gain {gain:.2} (least {least_gain:.2})"
            );
        }
    }
}

/// A job that gave the right result.
struct Entry<'a, T> {
    job: Box<dyn Job<T> + 'a>,
    name: String,
    group: String,
    cells: Vec<String>,
    bytes: usize,
    first_seconds: f64,
}

/// One case on several interfaces, which are timed in turns. The peers enter first.
pub struct Contest<'a, T> {
    harness: &'a Harness,
    entries: Vec<Entry<'a, T>>,
    /// The fastest peer's time, or with no peer the first interface's.
    baseline: Option<f64>,
}

impl<'a, T: Scalar> Contest<'a, T> {
    pub fn enter(&mut self, row: &Row<T>, name: &str, mut job: Box<dyn Job<T> + 'a>) -> Outcome {
        // Every interface queues its work on the same stream.
        let wait = || Ok(self.harness.context.synchronize()?);
        wait()?;
        let start = Instant::now();
        job.create().and_then(|()| job.apply()).and_then(|()| wait())?;
        let first_seconds = start.elapsed().as_secs_f64();
        job.poison().and_then(|()| job.apply())?;
        let distance = job.with_output(&|output| Ok(relative_distance(output, row.expected)))?;
        if distance.is_nan() || distance > row.tolerance * T::TYPE.epsilon() {
            return Err(format!("{name} is wrong by {distance:e} on {:?}", row.cells).into());
        }
        let (name, group, cells) = (name.to_owned(), row.group.to_owned(), row.cells.clone());
        self.entries.push(Entry { job, name, group, cells, bytes: row.bytes, first_seconds });
        if row.bytes > SHARED_BYTES && self.harness.context.backend_name() == "cpu" { self.time() } else { Ok(()) }
    }

    /// Times and reports the jobs that have entered since the last call.
    pub fn time(&mut self) -> Outcome {
        let (Harness { context, copy_bandwidth, report, results, .. }, entries) =
            (self.harness, std::mem::take(&mut self.entries));
        let calls: Vec<_> = entries.iter().map(|entry| || entry.job.apply()).collect();
        let times = time_in_turns(context, &calls.iter().map(|call| call as _).collect::<Vec<_>>())?;
        for (Entry { name, group, cells, bytes, first_seconds, .. }, seconds) in entries.iter().zip(times) {
            let (bandwidth, baseline) = (*bytes as f64 / seconds, self.baseline.get_or_insert(seconds));
            let [share, gain] = [bandwidth / copy_bandwidth, *baseline / seconds];
            if name.starts_with('/') {
                *baseline = baseline.min(seconds);
            }
            for key in [format!("{name}, {group}"), format!("{name}, all")] {
                results.borrow_mut().entry(key).or_default().push([share, gain]);
            }
            let figures = [(1e3 * first_seconds, 1), (1e6 * seconds, 2), (1e-9 * bandwidth, 1), (share, 2), (gain, 2)]
                .map(|(value, digits)| format!("{value:.digits$}"));
            report.borrow_mut().row(&[&cells[..], std::slice::from_ref(name), &figures].concat())?;
        }
        Ok(())
    }
}
