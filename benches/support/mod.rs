//! What the benchmarks share: inputs, the stopwatch and the report.
#![allow(dead_code)]

pub mod c;
pub mod ceed;
pub mod harness;
pub mod nodes;

use std::error::Error;
use std::ffi::{CStr, c_void};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Instant;

use cudarc::driver::result::module;
use cudarc::driver::sys::CUfunction;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use sumfact::gpu::Compiler;
use sumfact::gpu::cuda::Nvrtc;
use sumfact::{Access, BasisTask, Context, Memory, Modes, Scalar, Vector};

pub type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

pub const TASKS: [(&str, BasisTask); 4] = [
    ("interp", BasisTask::forward(Modes::INTERP)),
    ("interpT", BasisTask::transposed(Modes::INTERP)),
    ("grad", BasisTask::forward(Modes::GRAD)),
    ("gradT", BasisTask::transposed(Modes::GRAD)),
];

pub fn random<T: Scalar>(len: usize) -> Vec<T> {
    let mut values = vec![T::zero(); len];
    values.par_chunks_mut(1 << 16).enumerate().for_each(|(seed, chunk)| {
        let mut rng = SmallRng::seed_from_u64(seed as u64);
        chunk.fill_with(|| T::narrow((rng.random::<f64>() - 0.5).into()));
    });
    values
}

/// The median over batches of the seconds that one call takes. A batch lasts about `batch_seconds`.
pub fn time(
    batches: usize,
    batch_seconds: f64,
    call: &dyn Fn() -> Outcome,
    wait: &dyn Fn() -> Outcome,
) -> Outcome<f64> {
    let batch = |repeats: u32| -> Outcome<f64> {
        let start = Instant::now();
        (0..repeats).try_for_each(|_| call())?;
        wait()?;
        Ok(start.elapsed().as_secs_f64() / f64::from(repeats))
    };
    wait()?;
    let repeats = (batch_seconds / batch(1)?).clamp(1.0, 5000.0) as u32;
    let mut seconds = (0..batches).map(|_| batch(repeats)).collect::<Outcome<Vec<f64>>>()?;
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[batches / 2])
}

/// Each call's median seconds. They take turns, since a GPU's clock falls as it heats up, and a shared core's speed varies.
pub fn time_in_turns(context: &Context, calls: &[&dyn Fn() -> Outcome]) -> Outcome<Vec<f64>> {
    let mut rounds = vec![Vec::new(); calls.len()];
    for _ in 0..5 {
        for (call, seconds) in calls.iter().zip(&mut rounds) {
            seconds.push(time(1, 0.015, call, &|| Ok(context.synchronize()?))?);
        }
    }
    rounds.iter_mut().for_each(|seconds| seconds.sort_by(f64::total_cmp));
    Ok(rounds.iter().map(|seconds| seconds[2]).collect())
}

/// The vector's array, which stays where it is while nothing moves the values.
pub fn array_of<T: Scalar>(vector: &Vector, memory: Memory) -> Outcome<*mut c_void> {
    let array = vector.get::<T>(memory, Access::ReadWrite)?;
    Ok(vector.restore().map(|()| array.cast())?)
}

/// Calls a function whose parameters have the types of the arguments.
#[macro_export]
macro_rules! call {
    (@type $argument:expr) => { _ };
    ($function:expr, $($argument:expr),*) => { $crate::call!($function => std::ffi::c_int, $($argument),*) };
    ($function:expr => $result:ty, $($argument:expr),*) => {
        std::mem::transmute::<*const (), unsafe extern "C" fn($($crate::call!(@type $argument)),*) -> $result>($function)($($argument),*)
    };
}

/// Compiles and loads a peer's kernel, for the current CUDA context.
pub fn cuda_kernel(name: &CStr, source: &str) -> Outcome<CUfunction> {
    let (major, minor) = cudarc::driver::CudaContext::new(0)?.compute_capability()?;
    let image = Nvrtc::new(&format!("sm_{major}{minor}"), 13)?.compile(source)?;
    // SAFETY: the image is the compiler's, and the module is never unloaded.
    Ok(unsafe { module::get_function(module::load_data(image.as_ptr().cast())?, name.to_owned()) }?)
}

/// The components of that many integer vectors, the shortest first.
pub fn lowest_momenta(dim: usize, count: usize) -> Vec<f64> {
    let radius = (count as f64).powf(1.0 / dim as f64) as i64 + 1;
    let vector =
        |number: i64| (0..dim as u32).map(|d| number / (2 * radius + 1).pow(d) % (2 * radius + 1) - radius).collect();
    let mut all: Vec<Vec<i64>> = (0..(2 * radius + 1).pow(dim as u32)).map(vector).collect();
    all.sort_by_key(|p| p.iter().map(|p| p * p).sum::<i64>());
    all[..count].iter().flatten().map(|&p| p as f64).collect()
}

pub fn geometric_mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let logarithms: Vec<f64> = values.into_iter().map(f64::ln).collect();
    (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp()
}

/// A table on standard output, and the same rows as CSV.
pub struct Report {
    csv: File,
    widths: Vec<usize>,
}

impl Report {
    pub fn new(csv: &Path, columns: &[(&str, usize)]) -> Outcome<Self> {
        let csv = File::create(csv).map_err(|cause| format!("cannot write {csv:?}: {cause}"))?;
        let mut report = Self { csv, widths: columns.iter().map(|&(_, width)| width).collect() };
        report.row(&columns.iter().map(|&(name, _)| name.to_owned()).collect::<Vec<_>>())?;
        Ok(report)
    }

    pub fn row(&mut self, cells: &[String]) -> Outcome {
        let aligned: Vec<String> =
            cells.iter().zip(&self.widths).map(|(cell, &width)| format!("{cell:>width$}")).collect();
        println!("{}", aligned.join(" "));
        let quoted = |cell: &String| {
            if cell.contains([',', '"']) { format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell.clone() }
        };
        Ok(writeln!(self.csv, "{}", cells.iter().map(quoted).collect::<Vec<_>>().join(","))?)
    }
}
