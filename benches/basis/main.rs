//! Times bases through the Rust, C and libCEED interfaces, beside libCEED's own backends.

mod interfaces;
#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::hint::black_box;
use std::path::PathBuf;
use std::time::Instant;

use clap::Parser;
use cudarc::driver::CudaContext;
use rayon::prelude::*;
use sumfact::{BasisShape, BasisTask, Context, Layout, Quadrature, Scalar, ScalarType};

use crate::interfaces::{C, Ceed, Interface, Rust};
use crate::support::{Outcome, Report, TASKS, geometric_mean, random, time};

/// libCEED's CPU bases keep their scratch on the stack.
const STACK_BYTES: usize = 8 << 30;

/// Times tensor-product bases. Every result is checked before it is timed.
#[derive(Parser)]
struct Options {
    /// The resource to time, such as cuda or cpu:threads=1
    #[arg(long, default_value = "auto")]
    resource: String,
    /// Which of rust, c and ceed to time it through [default: all that are at hand]
    #[arg(long, value_delimiter = ',', value_parser = ["rust", "c", "ceed", "none"])]
    interfaces: Option<Vec<String>>,
    /// The path of a libceed.so, for the ceed interface and the peers
    #[arg(long)]
    ceed: Option<PathBuf>,
    /// A libCEED resource to compare with; gains are over the first
    #[arg(long, requires = "ceed")]
    peer: Vec<String>,
    #[arg(long, default_value_t = 3)]
    dim: usize,
    #[arg(long, value_delimiter = ',', default_value = "1,2,3,4,6,8,12")]
    degrees: Vec<usize>,
    /// Q - P
    #[arg(long, default_value_t = 1, allow_hyphen_values = true)]
    extra_points: isize,
    #[arg(long, default_value_t = 1)]
    components: usize,
    /// f32 or f64; libCEED must be built for the same
    #[arg(long, default_value = "f64")]
    scalar: ScalarType,
    /// For rust and c; libCEED has its own
    #[arg(long, default_value = "element-major")]
    layout: Layout,
    /// The quadrature points to aim for [default: 16e6 on a GPU, 4e6 on the CPU]
    #[arg(long)]
    points: Option<f64>,
    #[arg(long, default_value = "basis.csv")]
    csv: PathBuf,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

type Named<T> = (String, Box<dyn Interface<T>>);

/// One application, on any interface.
#[derive(Clone, Copy)]
struct Case {
    shape: BasisShape,
    task: BasisTask,
    elements: usize,
    output_len: usize,
}

/// The bytes a second, read plus written, of CUDA's own copy, or elsewhere of ours.
fn copy_bandwidth(context: &Context) -> Outcome<f64> {
    const BYTES: usize = 512 << 20;
    let source = random::<f64>(BYTES / 8);
    let seconds = if context.backend_name() == "cuda" {
        let stream = CudaContext::new(0)?.default_stream();
        let (source, target) =
            (stream.clone_htod(&source)?, std::cell::RefCell::new(stream.alloc_zeros::<f64>(BYTES / 8)?));
        time(7, 0.01, &|| Ok(stream.memcpy_dtod(&source, &mut *target.borrow_mut())?), &|| Ok(stream.synchronize()?))?
    } else {
        let [source, target] = [(); 2].map(|()| context.vector_from(&source));
        let (source, target) = (source?, target?);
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

fn open_interfaces<T: Scalar>(options: &Options, context: &Context) -> Outcome<Vec<Named<T>>> {
    let mut interfaces: Vec<Named<T>> = Vec::new();
    let ceed = |resource: &str| {
        Ceed::open(options.ceed.as_ref().ok_or("the ceed interface needs --ceed")?, resource, T::TYPE, context)
    };
    let wants = |name: &str, by_default| {
        options.interfaces.as_ref().map_or(by_default, |names| names.iter().any(|other| other == name))
    };
    for peer in &options.peer {
        interfaces.push((peer.clone(), Box::new(ceed(peer)?)));
    }
    if wants("ceed", options.ceed.is_some()) {
        let family = if context.backend_name() == "cpu" {
            "cpu/self".to_owned()
        } else {
            format!("gpu/{}", context.backend_name())
        };
        let settings = options.resource.find(':').map_or("", |colon| &options.resource[colon..]);
        interfaces.push(("ceed".to_owned(), Box::new(ceed(&format!("/{family}/sumfact{settings}"))?)));
    }
    if wants("c", true) {
        interfaces.push(("c".to_owned(), Box::new(C::open(&options.resource, options.layout)?)));
    }
    if wants("rust", true) {
        interfaces.push(("rust".to_owned(), Box::new(Rust(context.clone(), options.layout))));
    }
    Ok(interfaces)
}

fn run<T: Scalar>(options: &Options) -> Outcome {
    let (context, checker) = (Context::new(&options.resource)?, Context::new("cpu:simd=scalar")?);
    let copy = copy_bandwidth(&context)?;
    println!("{}\na copy moves {:.1} GB/s", context.description(), 1e-9 * copy);
    let interfaces = open_interfaces::<T>(options, &context)?;
    let columns = [
        ("task", 7),
        ("scalar", 6),
        ("dim", 3),
        ("p", 3),
        ("q", 3),
        ("components", 10),
        ("elements", 9),
        ("interface", 24),
    ];
    let figures = [("first_ms", 8), ("us", 9), ("gb_s", 7), ("of_copy", 7), ("gain", 6)];
    let mut report = Report::new(&options.csv, &[&columns[..], &figures].concat())?;
    let mut results: BTreeMap<&str, Vec<(f64, f64)>> = BTreeMap::new();

    for &degree in &options.degrees {
        let q = (degree + 1).saturating_add_signed(options.extra_points).max(1);
        let shape = BasisShape { dim: options.dim, components: options.components, p: degree + 1, q };
        let reference = checker.lagrange_basis(T::TYPE, shape, Quadrature::Gauss)?;
        let points = options.points.unwrap_or(if context.backend_name() == "cpu" { 4e6 } else { 16e6 });
        let elements = (points / shape.points() as f64).ceil() as usize;
        // libCEED's CPU backends are fastest on whole blocks.
        let elements = if elements > 8 { elements.next_multiple_of(8) } else { elements };
        for (task_name, task) in TASKS {
            let (input_len, output_len) = reference.lengths(task, elements)?;
            let (mut input, expected) = (random::<T>(input_len), checker.vector(T::TYPE, output_len)?);
            let (mut checked_layout, mut peer_seconds) = (None, None);
            for (name, interface) in &interfaces {
                let case = Case { shape, task: task.with_layout(interface.layout()), elements, output_len };
                if checked_layout.replace(case.task.layout) != Some(case.task.layout) {
                    checker.with_borrowed(&mut input, |input| {
                        reference.apply(case.task, elements, Some(input), &expected)
                    })?;
                }
                let mut job = interface.prepare(case, &input)?;
                job.wait()?;
                let start = Instant::now();
                job.create_basis().and_then(|()| job.apply()).and_then(|()| job.wait())?;
                let first = start.elapsed().as_secs_f64();
                job.poison().and_then(|()| job.apply())?;
                let distance = job.with_output(&|output| Ok(relative_distance(output, &expected.read()?)))?;
                if distance.is_nan() || distance > 1000.0 * T::TYPE.epsilon() {
                    return Err(format!("{name} is wrong by {distance:e} on {task} {shape}").into());
                }

                let seconds = time(7, 0.01, &|| job.apply(), &|| job.wait())?;
                let bandwidth = ((input_len + output_len) * size_of::<T>()) as f64 / seconds;
                let gain = *peer_seconds.get_or_insert(seconds) / seconds;
                results.entry(name).or_default().push((bandwidth / copy, gain));
                let sizes = [shape.dim, shape.p, q, shape.components, elements].map(|size| size.to_string());
                let figures =
                    [(1e3 * first, 1), (1e6 * seconds, 2), (1e-9 * bandwidth, 1), (bandwidth / copy, 2), (gain, 2)];
                let figures = figures.map(|(value, digits)| format!("{value:.digits$}"));
                report.row(
                    &[&[task_name.to_owned(), T::TYPE.to_string()][..], &sizes, std::slice::from_ref(name), &figures]
                        .concat(),
                )?;
            }
        }
    }
    for (name, rows) in results {
        let summary = |pick: fn(&(f64, f64)) -> f64| {
            (geometric_mean(rows.iter().map(pick)), rows.iter().map(pick).fold(f64::MAX, f64::min))
        };
        let ((share, least_share), (gain, least_gain)) = (summary(|row| row.0), summary(|row| row.1));
        println!(
            "{name}: mean {share:.2} of copy (least {least_share:.2}), mean gain {gain:.2} (least {least_gain:.2})"
        );
    }
    Ok(())
}

fn main() -> Outcome {
    let options = Options::parse();
    let run = move || match options.scalar {
        ScalarType::F32 => run::<f32>(&options),
        ScalarType::F64 => run::<f64>(&options),
        other => Err(format!("a basis cannot be {other}").into()),
    };
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(run)?.join().expect("the panic was reported")
}
