//! Times momentum projection beside a repacking of the field and one GEMM of cuBLAS or OpenBLAS.

#[allow(dead_code, reason = "the benchmark of the BLAS uses the rest")]
#[path = "../algebra/peer.rs"]
mod peer;
mod repack;
#[path = "../support/mod.rs"]
mod support;

use std::f64::consts::TAU;
use std::ffi::c_int;
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use clap::Parser;
use rayon::prelude::*;
use sumfact::{Complex32, Complex64, Context, Lattice, Momenta, Norm, Scalar, ScalarType, Vector, Waves};

use crate::peer::{Peer, Routine};
use crate::repack::Repack;
use crate::support::c::{self, Handle, borrow, check, sumfact_vector_destroy};
use crate::support::harness::copy_bandwidth;
use crate::support::{Outcome, Report, array_of, geometric_mean, lowest_momenta, random, time, time_in_turns};

/// Every result is checked against the peer's before it is timed.
#[derive(Parser)]
struct Options {
    /// The resource to time, such as cuda or cpu:threads=1
    #[arg(long, default_value = "auto")]
    resource: String,
    /// The peer's library: libcublas.so for cuda, and OpenBLAS for cpu
    #[arg(long)]
    peer: PathBuf,
    /// c32 or c64
    #[arg(long, default_value = "c64")]
    scalar: ScalarType,
    /// How many of the lowest momenta to take
    #[arg(long, value_delimiter = ',', default_value = "7,33,123")]
    momenta: Vec<usize>,
    /// Added to each of their components
    #[arg(long, default_value_t = 0.0)]
    twist: f64,
    /// EXTENTS:WORDS[:LANES]. The peer gets the lexicographic order in any case
    #[arg(default_values = ["32x32x32x64:12", "48x48x48x96:12", "24x24x24x48:144"])]
    lattices: Vec<String>,
    /// Where to write the table
    #[arg(long, default_value = "projection.csv")]
    csv: PathBuf,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

/// A `sumfact_lattice` and a `sumfact_momenta`.
#[repr(C)]
struct CLattice(usize, *const usize, usize, *const usize);
#[repr(C)]
struct CMomenta(usize, *const f64, c_int, *const f64, *const Handle);

unsafe extern "C" {
    fn sumfact_projection_create(
        context: Handle,
        scalar: ScalarType,
        lattice: &CLattice,
        part: Handle,
        momenta: &CMomenta,
        plan: &mut Handle,
    ) -> c_int;
    safe fn sumfact_projection_apply(plan: Handle, flags: u32, field: Handle, result: Handle) -> c_int;
    safe fn sumfact_projection_destroy(plan: Handle) -> c_int;
}

fn lattice(case: &str) -> Outcome<Lattice> {
    let numbers =
        case.split(':').map(|own| own.split('x').map(str::parse).collect()).collect::<Result<Vec<Vec<usize>>, _>>()?;
    match &numbers[..] {
        [extents, words] if extents.len() > 1 => Ok(Lattice::new(extents, words[0])),
        [extents, words, lanes] if extents.len() > 1 && lanes.len() == extents.len() => {
            Ok(Lattice { lanes: lanes.clone(), ..Lattice::new(extents, words[0]) })
        }
        _ => Err("expected EXTENTS:WORDS[:LANES]".into()),
    }
}

/// Lexicographic values on the lattice's first dimensions, in its own order.
fn in_lanes<T: Scalar>(lattice: &Lattice, dim: usize, values: &[T]) -> Vec<T> {
    let (extents, lanes) = (&lattice.extents[..dim], &lattice.lanes[..dim]);
    let (width, words) = (lanes.iter().product::<usize>(), values.len() / extents.iter().product::<usize>());
    let value = |index: usize| {
        let (mut outer, mut lane, mut site, mut stride) = (index / width / words, index % width, 0, 1);
        for (extent, lanes) in extents.iter().zip(lanes) {
            site += stride * (lane % lanes * (extent / lanes) + outer % (extent / lanes));
            (outer, lane, stride) = (outer / (extent / lanes), lane / lanes, stride * extent);
        }
        values[site * words + index / width % words]
    };
    if width == 1 { values.to_vec() } else { (0..values.len()).into_par_iter().map(value).collect() }
}

struct Bench<'a> {
    context: &'a Context,
    in_c: Handle,
    peer: &'a Peer,
    lattice: Lattice,
    /// For the peer, for us, and the peer's repacked one.
    fields: [Vector; 3],
    repack: Repack,
}

impl Bench<'_> {
    /// The seconds of the repacking, of that with the GEMM, and of vectors and phases through Rust and C.
    fn measure<T: Scalar>(&self, count: usize, twist: f64) -> Outcome<Vec<f64>> {
        let (Self { context, lattice, fields, .. }, memory) = (self, self.context.memory());
        let (&times, space) = lattice.extents.split_last().expect("it was checked");
        let (sites, dim) = (space.iter().product::<usize>(), space.len());
        let waves = Waves {
            vectors: lowest_momenta(dim, count).iter().map(|p| p + twist).collect(),
            sign: -1,
            source: vec![0.0; dim],
        };
        let phase = |index: usize| {
            let turn = |(site, turns): (usize, f64), (p, &extent): (&f64, &usize)| {
                (site / extent, turns + p * (site % extent) as f64 / extent as f64)
            };
            T::narrow(Complex64::cis(
                -TAU * waves.vectors[index / sites * dim..].iter().zip(space).fold((index % sites, 0.0), turn).1,
            ))
        };
        let matrix: Vec<T> = (0..count * sites).into_par_iter().map(phase).collect();
        let phases = matrix
            .chunks(sites)
            .map(|own| context.vector_from(&in_lanes(lattice, dim, own)))
            .collect::<Result<Vec<_>, _>>()?;
        let (matrix, rows) = (context.vector_from(&matrix)?, times * lattice.words);
        let (result, expected) =
            (context.vector_from(&vec![T::zero(); count * rows])?, context.vector(T::TYPE, count * rows)?);

        let plans = [Momenta::Vectors(&waves), Momenta::Phases(&Vec::from_iter(&phases))]
            .map(|own| context.projection(T::TYPE, lattice, own));
        let plans = plans.into_iter().collect::<Result<Vec<_>, _>>()?;
        let array = |vector| array_of::<T>(vector, memory);
        let routine =
            Routine { scalar: T::TYPE, name: "gemm", operations: [0, 0], sizes: [rows, count, sites], count: 1 };
        let ([field, repacked], mut planned) = ([array(&fields[0])?, array(&fields[2])?], [null_mut(); 2]);
        // SAFETY: the arrays outlive all who borrow them, and are used by one at a time, on one stream.
        let (gemm, handles) = unsafe {
            let lent = [&fields[1], &result]
                .into_iter()
                .chain(&phases)
                .map(|own| borrow(self.in_c, None, own, memory, array(own)?));
            let handles = lent.collect::<Outcome<Vec<_>>>()?;
            let own = CLattice(dim + 1, lattice.extents.as_ptr(), lattice.words, lattice.lanes.as_ptr());
            let momenta = [
                CMomenta(count, waves.vectors.as_ptr(), -1, null(), null()),
                CMomenta(count, null(), 0, null(), handles[2..].as_ptr()),
            ];
            for (momenta, plan) in momenta.iter().zip(&mut planned) {
                check(sumfact_projection_create(self.in_c, T::TYPE, &own, null_mut(), momenta, plan))?;
            }
            (self.peer.prepare(&routine, [repacked, array(&matrix)?, array(&result)?])?, handles)
        };
        // SAFETY: both have the field's length.
        let repack = || unsafe { self.repack.run(field, repacked) };
        let (rust, c) = (
            |kind: usize| Ok(plans[kind].apply(&fields[1], &result)?),
            |kind: usize| check(sumfact_projection_apply(planned[kind], 0, handles[0], handles[1])),
        );
        let calls: [&dyn Fn() -> Outcome; 6] =
            [&repack, &|| repack().and_then(|()| gemm()), &|| rust(0), &|| c(0), &|| rust(1), &|| c(1)];
        for (index, call) in calls.iter().enumerate().skip(1) {
            result.fill(f64::NAN).map_err(Into::into).and_then(|()| call())?;
            if index == 1 {
                expected.copy_from(&result)?;
            }
            result.axpy(-1.0, &expected)?;
            let error = result.norm(Norm::Two)? / expected.norm(Norm::Two)?;
            if error.is_nan() || error > T::TYPE.epsilon() * (100.0 + (sites as f64).sqrt()) {
                return Err(format!("interface {index} differs from the peer by {error:e}").into());
            }
        }
        let seconds = time_in_turns(context, &calls)?;
        handles
            .iter()
            .map(|&own| sumfact_vector_destroy(own))
            .chain(planned.map(|own| sumfact_projection_destroy(own)))
            .try_for_each(check)?;
        Ok(seconds)
    }
}

/// The bytes a second of a long read, or of a copy if that is more.
fn read_bandwidth(context: &Context) -> Outcome<f64> {
    let vector = context.vector(ScalarType::F64, if context.backend_name() == "cpu" { 1 << 27 } else { 1 << 30 })?;
    vector.fill(1.0)?;
    let seconds = time(5, 0.01, &|| Ok(vector.norm(Norm::One).map(drop)?), &|| Ok(()))?;
    Ok((8.0 * vector.len() as f64 / seconds).max(copy_bandwidth(context)?))
}

fn run<T: Scalar, Real: Scalar>(options: &Options) -> Outcome {
    let (context, in_c) = (&Context::new(&options.resource)?, c::open(&options.resource)?);
    let (read, is_cpu) = (read_bandwidth(context)?, context.backend_name() == "cpu");
    println!("{}\na read moves {:.1} GB/s", context.description(), 1e-9 * read);
    let (peer, mut figures) = (&Peer::open(&options.peer, is_cpu)?, Vec::new());
    let names = [
        "momenta",
        "repack_us",
        "peer_us",
        "vectors_us",
        "in_c_us",
        "phases_us",
        "in_c_us",
        "of_read",
        "vectors",
        "phases",
    ];
    let mut report = Report::new(
        &options.csv,
        &[("lattice", 24)].into_iter().chain(names.map(|name| (name, 10))).collect::<Vec<_>>(),
    )?;
    for case in &options.lattices {
        let lattice = lattice(case).map_err(|cause| format!("{case}: {cause}"))?;
        let (dim, len) = (lattice.extents.len(), lattice.extents.iter().product::<usize>() * lattice.words);
        let (reals, times) = (random::<Real>(2 * len), lattice.extents[dim - 1]);
        let values: &[T] = bytemuck::cast_slice(&reals);
        let fields = [
            context.vector_from(values)?,
            context.vector_from(&in_lanes(&lattice, dim, values))?,
            context.vector(T::TYPE, len)?,
        ];
        fields[2].fill(0.0)?;
        let repack = Repack::new([times, len / times / lattice.words, lattice.words], size_of::<T>(), is_cpu)?;
        let bench = Bench { context, in_c, peer, lattice, fields, repack };
        for &count in &options.momenta {
            let seconds = bench.measure::<T>(count, options.twist).map_err(|cause| format!("{case}: {cause}"))?;
            let own =
                [size_of_val(values) as f64 / read / seconds[2], seconds[1] / seconds[2], seconds[1] / seconds[4]];
            let cells = seconds.iter().map(|own| format!("{:.1}", 1e6 * own)).chain(own.map(|own| format!("{own:.2}")));
            report.row(&[case.clone(), count.to_string()].into_iter().chain(cells).collect::<Vec<_>>())?;
            figures.push(own);
        }
    }
    let [share, vectors, phases] = [0, 1, 2].map(|column| geometric_mean(figures.iter().map(|own| own[column])));
    println!("mean gains: vectors {vectors:.2}, at {:.0}% of a read; phases {phases:.2}", 100.0 * share);
    Ok(())
}

fn main() -> Outcome {
    let options = Options::parse();
    if options.scalar.real() == ScalarType::F32 {
        run::<Complex32, f32>(&options)
    } else {
        run::<Complex64, f64>(&options)
    }
}
