//! Searches for the fastest launch shapes on this GPU, and writes them as rows for `launch-shapes.csv`.

mod support;

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use clap::Parser;
use rayon::prelude::*;
use sumfact::gpu::cuda::Cuda;
use sumfact::gpu::hip::Hip;
use sumfact::gpu::{Capabilities, Gpu, LaunchCase, LaunchShape, LaunchTable, Vendor};
use sumfact::{
    Access, Basis, BasisShape, BasisSpec, BasisTask, Context, Layout, Memory, Ownership, Quadrature, Scalar,
    ScalarType, Vector,
};

use crate::support::{Outcome, TASKS, geometric_mean, random, time};

/// A shape must beat the rule by more than the noise to earn a row.
const WORTHWHILE: f64 = 1.015;

/// Tunes the basis kernels. Each candidate's result is checked before it is timed.
#[derive(Parser)]
struct Options {
    #[arg(long, value_delimiter = ',', default_value = "f64,f32")]
    scalars: Vec<ScalarType>,
    #[arg(long, value_delimiter = ',', default_value = "3,2,1")]
    dims: Vec<usize>,
    #[arg(long, value_delimiter = ',', default_value = "1,2,3,4,5,6,7,8,9,10,11,12,13,14,15")]
    degrees: Vec<usize>,
    /// Q - P
    #[arg(long, value_delimiter = ',', default_value = "1,0", allow_hyphen_values = true)]
    extra_points: Vec<isize>,
    #[arg(long, value_delimiter = ',', default_value = "component-major")]
    layouts: Vec<Layout>,
    /// The quadrature points to time with
    #[arg(long, default_value_t = 12_000_000)]
    points: usize,
    /// A case whose rule moves this many GB/s is left alone
    #[arg(long, default_value_t = f64::INFINITY)]
    good_enough: f64,
    #[arg(long, default_value = "launch-shapes.csv")]
    csv: PathBuf,
    /// Where to write every candidate, with its GB/s
    #[arg(long, default_value = "/dev/null")]
    trace: PathBuf,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

/// The search for one case.
struct Search {
    spec: BasisSpec,
    task: BasisTask,
    elements: usize,
    rule: LaunchShape,
    best: LaunchShape,
    /// A checksum of the rule's output.
    checksum: Option<f64>,
    bandwidths: HashMap<LaunchShape, f64>,
}

impl Search {
    fn case(&self) -> LaunchCase {
        LaunchCase::new(&self.spec, self.task)
    }

    /// The unmeasured shapes that differ from the best in its sizes, or in its staging.
    fn neighbours(&self, device: &Capabilities, restage: bool) -> Vec<LaunchShape> {
        let (BasisShape { dim, p, q, .. }, best) = (self.spec.shape(), self.best);
        let mut shapes = Vec::new();
        if restage {
            for (on_nodes, on_points) in
                [0, dim].into_iter().flat_map(|nodes| (0..=dim).map(move |points| (nodes, points)))
            {
                let (staged_input_axes, staged_output_axes) =
                    if self.task.transposed { (on_points, on_nodes) } else { (on_nodes, on_points) };
                shapes.push(LaunchShape { staged_input_axes, staged_output_axes, ..best });
            }
        } else {
            for elements in [1, 2, 3, 4, 6, 8].map(|quarters| (best.elements * quarters).div_ceil(4)) {
                let lines = elements * p.max(q).pow(dim as u32 - 1);
                let threads = [1, 2, 4]
                    .map(|rounds| lines.div_ceil(rounds).next_multiple_of(device.wave_width))
                    .into_iter()
                    .chain([128, 256]);
                shapes.extend(threads.filter(|&threads| threads <= 512).map(|threads| LaunchShape {
                    elements,
                    threads,
                    ..best
                }));
            }
        }
        shapes.sort_by_key(|shape| shape.to_string());
        shapes.dedup();
        shapes.retain(|shape| !self.bandwidths.contains_key(shape));
        shapes
    }
}

/// Arrays on the device that every candidate borrows.
struct Arrays<T> {
    input: Vector,
    output: Vector,
    addresses: [usize; 2],
    scalar: std::marker::PhantomData<T>,
}

struct Candidate {
    basis: Basis,
    vectors: [Vector; 2],
}

impl<T: Scalar> Arrays<T> {
    fn new(context: &Context, len: usize) -> Outcome<Self> {
        let (input, output) = (context.vector_from(&random::<T>(len))?, context.vector(T::TYPE, len)?);
        output.fill(0.0)?;
        let address = |vector: &Vector| {
            vector
                .get::<T>(Memory::Device, Access::Read)
                .and_then(|pointer| vector.restore().map(|()| pointer as usize))
        };
        Ok(Self { addresses: [address(&input)?, address(&output)?], input, output, scalar: std::marker::PhantomData })
    }

    fn view(&self, context: &Context, which: usize, len: usize) -> Outcome<Vector> {
        assert!(len <= self.output.len());
        let vector = context.vector(T::TYPE, len)?;
        // SAFETY: the arrays outlive the views, and all contexts queue their work on the default stream.
        unsafe { vector.set_pointer(Memory::Device, Ownership::Borrow, self.addresses[which] as *mut T)? };
        Ok(vector)
    }

    /// Builds a shape's kernel, which takes most of the time and runs on every core.
    fn candidate<V: Vendor>(&self, search: &Search, shape: LaunchShape) -> Outcome<Candidate> {
        let driver = V::open(None)?;
        let (compiler, mut table) =
            (V::compiler(driver.capabilities())?, LaunchTable::new::<V>(driver.capabilities())?);
        table.insert(search.case(), shape);
        let context = Context::from_backend(Gpu::new(driver, compiler, None, table));
        let basis = context.basis(search.spec.clone());
        let (input_len, output_len) = basis.lengths(search.task, search.elements)?;
        let vectors = [self.view(&context, 0, input_len)?, self.view(&context, 1, output_len)?];
        basis.apply(search.task, search.elements, Some(&vectors[0]), &vectors[1])?;
        Ok(Candidate { basis, vectors })
    }

    fn measure(&self, search: &mut Search, Candidate { basis, vectors: [input, output] }: &Candidate) -> Outcome<f64> {
        let (context, apply) =
            (self.input.context(), || Ok(basis.apply(search.task, search.elements, Some(input), output)?));
        let written = self.view(context, 1, output.len())?;
        written.fill(f64::NAN)?;
        apply()?;
        let checksum = written.dot(&self.view(context, 0, output.len())?)?.re;
        let expected = *search.checksum.get_or_insert(checksum);
        if (checksum - expected).abs().partial_cmp(&(1e5 * T::TYPE.epsilon() * (1.0 + expected.abs()).sqrt()))
            != Some(std::cmp::Ordering::Less)
        {
            return Err(format!("{}: the checksum is {checksum}, not {expected}", search.case()).into());
        }
        Ok(1e-9 * ((input.len() + output.len()) * size_of::<T>()) as f64
            / time(3, 8e-4, &apply, &|| Ok(context.synchronize()?))?)
    }
}

fn searches(options: &Options, scalar: ScalarType, table: &LaunchTable) -> Outcome<Vec<Search>> {
    let mut searches = Vec::new();
    for (&dim, &degree) in options.dims.iter().flat_map(|dim| options.degrees.iter().map(move |degree| (dim, degree))) {
        for q in
            options.extra_points.iter().filter_map(|&extra| (degree + 1).checked_add_signed(extra)).filter(|&q| q > 0)
        {
            let spec =
                BasisSpec::lagrange(scalar, BasisShape { dim, components: 1, p: degree + 1, q }, Quadrature::Gauss)?;
            let elements = options.points / spec.shape().points().max(spec.shape().nodes()) / scalar.size() * 8;
            for task in options.layouts.iter().flat_map(|&layout| TASKS.map(|(_, task)| task.with_layout(layout))) {
                let rule = table.rule(LaunchCase::new(&spec, task));
                searches.push(Search {
                    spec: spec.clone(),
                    task,
                    elements,
                    rule,
                    best: rule,
                    checksum: None,
                    bandwidths: HashMap::new(),
                });
            }
        }
    }
    Ok(searches)
}

fn tune<V: Vendor, T: Scalar>(options: &Options, table: &mut File, trace: &mut File) -> Outcome {
    let (context, device) = (Context::new(V::NAME)?, V::open(None)?.capabilities().clone());
    let arrays = Arrays::<T>::new(&context, 3 * options.points * 8 / size_of::<T>())?;
    let mut searches = searches(options, T::TYPE, &LaunchTable::new::<V>(&device)?)?;
    for round in 0..5 {
        let shapes_of = |search: &Search| match search.bandwidths.get(&search.best) {
            None => vec![search.rule],
            Some(&bandwidth) if bandwidth >= options.good_enough => Vec::new(),
            Some(_) => search.neighbours(&device, round % 2 == 1),
        };
        let work: Vec<(usize, LaunchShape)> = searches
            .iter()
            .enumerate()
            .flat_map(|(index, search)| shapes_of(search).into_iter().map(move |shape| (index, shape)))
            .collect();
        for chunk in work.chunks(256) {
            let built = chunk.par_iter().map(|&(index, shape)| arrays.candidate::<V>(&searches[index], shape));
            for (&(index, shape), candidate) in chunk.iter().zip(built.collect::<Outcome<Vec<_>>>()?) {
                let search = &mut searches[index];
                let bandwidth = arrays.measure(search, &candidate)?;
                writeln!(trace, "{},{shape},{bandwidth:.0}", search.case())?;
                search.bandwidths.insert(shape, bandwidth);
                if bandwidth > search.bandwidths[&search.best] {
                    search.best = shape;
                }
            }
        }
        let best = || searches.iter().map(|search| search.bandwidths[&search.best]);
        let least = best().fold(f64::MAX, f64::min);
        println!(
            "{} round {round}: {} shapes, mean {:.0} GB/s, least {least:.0}",
            T::TYPE,
            work.len(),
            geometric_mean(best())
        );
    }
    for search in
        searches.iter().filter(|search| search.bandwidths[&search.best] > WORTHWHILE * search.bandwidths[&search.rule])
    {
        writeln!(table, "{},{},{}", device.processor(), search.case(), search.best)?;
    }
    Ok(())
}

fn main() -> Outcome {
    let options = Options::parse();
    let (mut table, mut trace) = (File::create(&options.csv)?, File::create(&options.trace)?);
    writeln!(table, "{}", LaunchTable::HEADER)?;
    let context = Context::new("auto")?;
    options.scalars.iter().try_for_each(|scalar| match (context.backend_name(), scalar) {
        ("cuda", ScalarType::F32) => tune::<Cuda, f32>(&options, &mut table, &mut trace),
        ("cuda", ScalarType::F64) => tune::<Cuda, f64>(&options, &mut table, &mut trace),
        ("hip", ScalarType::F32) => tune::<Hip, f32>(&options, &mut table, &mut trace),
        ("hip", ScalarType::F64) => tune::<Hip, f64>(&options, &mut table, &mut trace),
        _ => Err(format!("there are no {scalar} kernels to tune on {}", context.description()).into()),
    })
}
