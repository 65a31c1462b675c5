//! Times Fourier transforms beside cuFFT or FFTW.

mod peer;
#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use clap::Parser;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use sumfact::{
    Complex32, Complex64, Context, FftKind, FftLayout, FftShape, Norm, Ownership, Scalar, ScalarType, Vector,
};

use crate::peer::Peer;
use crate::support::c::{self, Handle, borrow, check, sumfact_vector_destroy};
use crate::support::harness::copy_bandwidth;
use crate::support::{Outcome, Report, array_of, geometric_mean, random, time_in_turns};

/// Every result is checked against the peer's before it is timed.
#[derive(Parser)]
struct Options {
    /// The resource to time, such as cuda or cpu:threads=1
    #[arg(long, default_value = "auto")]
    resource: String,
    /// The peer's library: libcufft.so for cuda, and FFTW of the same precision for cpu
    #[arg(long)]
    peer: PathBuf,
    /// FFTW's threads
    #[arg(long, default_value_t = 1)]
    peer_threads: c_int,
    /// f32 or f64
    #[arg(long, default_value = "f64")]
    scalar: ScalarType,
    /// The values in a batch [default: 2^25 on a GPU, 2^22 on the CPU]
    #[arg(long)]
    values: Option<usize>,
    /// Suites (smooth, columns, awkward, convolution, real, variants, random) or cases, which are written as in the table
    /// [default: every suite]
    cases: Vec<String>,
    /// Where to write the table
    #[arg(long, default_value = "fft.csv")]
    csv: PathBuf,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

const SUITES: [(&str, &str); 7] = [
    (
        "smooth",
        "rows:8 rows:32 rows:100 rows:256 rows:1000 rows:1024 rows:2187 rows:4096 rows:8192 rows:20000 rows:65536 \
        rows:262144 rows:1000000 rows:1048576 rows:256x256x256",
    ),
    ("columns", "columns:1000 columns:4096 columns:8192 columns:65536 columns:1048576"),
    (
        "awkward",
        "rows:127 rows:251 rows:606 rows:1009 rows:4099 columns:127 columns:251 columns:606 columns:1009 \
        columns:4099 rows:254x254x254",
    ),
    ("convolution", "convolve:64 convolve:256 convolve:1000 convolve:1024 convolve:4096"),
    ("real", "real:256 real:1000 real:4096 real:65536 real:1009 real:256x256x256"),
    ("variants", "inverse:1000 inverse:65536 inverse:1009 in-place:1000 in-place:65536 in-place:256x256x256"),
    ("random", ""),
];

const IN_PLACE: u32 = 8192;

unsafe extern "C" {
    fn sumfact_fft_create(
        context: Handle,
        scalar: ScalarType,
        kind: FftKind,
        rank: usize,
        lengths: *const usize,
        batch: usize,
        input: *const [usize; 4],
        output: *const [usize; 4],
        scale: f64,
        flags: u32,
        plan: &mut Handle,
    ) -> c_int;
    safe fn sumfact_fft_apply(
        plan: Handle,
        input: Handle,
        multiplier: Handle,
        output: Handle,
        workspace: Handle,
    ) -> c_int;
    safe fn sumfact_fft_destroy(plan: Handle) -> c_int;
}

fn shape(case: &str, values: usize) -> Outcome<FftShape> {
    let (form, lengths) = case.split_once(':').ok_or("expected a form, a colon and lengths")?;
    let lengths = lengths.split('x').map(str::parse).collect::<Result<Vec<usize>, _>>()?;
    let batch = (values / lengths.iter().product::<usize>().max(1)).max(1);
    let (kind, layout) = match (form, lengths.len()) {
        ("rows" | "in-place", _) => (FftKind::Forward, None),
        ("columns", 1) => (FftKind::Forward, Some(FftLayout { strides: vec![batch], distance: 1 })),
        ("inverse", _) => (FftKind::Inverse, None),
        ("convolve", _) => (FftKind::Convolution, None),
        ("real", _) => (FftKind::RealToComplex, None),
        _ => return Err("expected rows, inverse, in-place, convolve, real, or columns with one length".into()),
    };
    Ok(FftShape {
        batch,
        input: layout.clone(),
        output: layout,
        in_place: form == "in-place",
        ..FftShape::new(kind, &lengths)
    })
}

/// The seconds of the peer, Rust and C, the bytes of input and output, and the plan.
fn measure<T: Scalar, Real: Scalar>(
    context: &Context,
    in_c: Handle,
    peer: &Peer,
    shape: &FftShape,
    reals: &Vector,
) -> Outcome<(Vec<f64>, usize, String)> {
    let (volume, last, memory) =
        (shape.lengths.iter().product::<usize>(), shape.lengths[shape.lengths.len() - 1], context.memory());
    let (is_real, convolves, len) =
        (shape.kind == FftKind::RealToComplex, shape.kind == FftKind::Convolution, shape.batch * volume);
    let (input, multiplier) = (
        context.vector(if is_real { Real::TYPE } else { T::TYPE }, len)?,
        context.vector(T::TYPE, if convolves { volume } else { 1 })?,
    );
    let values = if 2 * len <= reals.len() {
        array_of::<Real>(reals, memory)?
    } else {
        return Err("the case has more than --values".into());
    };
    // SAFETY: the array is long enough for each, and never changes.
    let refill = || unsafe {
        multiplier.set_pointer(memory, Ownership::Copy, values.cast::<T>())?;
        if is_real {
            input.set_pointer(memory, Ownership::Copy, values.cast::<Real>())
        } else {
            input.set_pointer(memory, Ownership::Copy, values.cast::<T>())
        }
    };
    refill()?;
    let [output, expected] =
        [(); 2].map(|()| context.vector(T::TYPE, if is_real { len / last * (last / 2 + 1) } else { len }));
    let (output, expected) = (output?, expected?);
    output.fill(0.0)?;
    let (original, input) = (&input, if shape.in_place { &output } else { &input });
    let source = if is_real { array_of::<Real>(input, memory) } else { array_of::<T>(input, memory) }?;
    let arrays = [source, array_of::<T>(&multiplier, memory)?, array_of::<T>(&output, memory)?];

    let (plan, mut planned) = (context.fft(T::TYPE, shape)?, null_mut());
    let layout = shape.input.as_ref().map(|own| [own.strides[0], 0, 0, own.distance]);
    let layout = layout.as_ref().map_or(null(), std::ptr::from_ref);
    // SAFETY: the arrays outlive all who borrow them, and are used by one at a time, on one stream.
    let (theirs, handles) = unsafe {
        check(sumfact_fft_create(
            in_c,
            T::TYPE,
            shape.kind,
            shape.lengths.len(),
            shape.lengths.as_ptr(),
            shape.batch,
            layout,
            layout,
            1.0,
            if shape.in_place { IN_PLACE } else { 0 },
            &mut planned,
        ))?;
        let handles = [input, &multiplier, &output]
            .into_iter()
            .zip(arrays)
            .map(|(vector, array)| borrow(in_c, None, vector, memory, array));
        (peer.plan::<T>(shape, arrays)?, handles.collect::<Outcome<Vec<_>>>()?)
    };
    // FFTW measures on the arrays themselves.
    refill()?;
    let rust = || Ok(plan.apply_with(input, convolves.then_some(&multiplier), &output, None)?);
    let c = || {
        check(sumfact_fft_apply(
            planned,
            handles[if shape.in_place { 2 } else { 0 }],
            if convolves { handles[1] } else { null_mut() },
            handles[2],
            null_mut(),
        ))
    };
    let calls: [&dyn Fn() -> Outcome; 3] = [&|| theirs.run(), &rust, &c];
    for (index, call) in calls.iter().enumerate() {
        if shape.in_place { output.copy_from(original) } else { output.fill(f64::NAN) }?;
        call()?;
        if index == 0 {
            expected.copy_from(&output)?;
        }
        output.axpy(-1.0, &expected)?;
        let error = output.norm(Norm::Two)? / expected.norm(Norm::Two)?;
        if error.is_nan() || error > 8.0 * T::TYPE.epsilon() * (volume as f64).log2().max(1.0) {
            return Err(format!("interface {index} differs from the peer by {error:e}").into());
        }
    }
    let seconds = time_in_turns(context, &calls)?;
    handles
        .iter()
        .try_for_each(|&handle| check(sumfact_vector_destroy(handle)))
        .and(check(sumfact_fft_destroy(planned)))?;
    Ok((seconds, len * input.scalar().size() + output.len() * size_of::<T>(), plan.description()))
}

fn run<T: Scalar, Real: Scalar>(options: &Options) -> Outcome {
    let (context, in_c) = (Context::new(&options.resource)?, c::open(&options.resource)?);
    let (copy, is_cpu) = (copy_bandwidth(&context)?, context.backend_name() == "cpu");
    println!("{}\na copy moves {:.1} GB/s", context.description(), 1e-9 * copy);
    let peer = Peer::open(&options.peer, T::TYPE, is_cpu.then_some(options.peer_threads))?;
    let values = options.values.unwrap_or(if is_cpu { 1 << 22 } else { 1 << 25 });
    let (reals, mut rng) = (context.vector_from(&random::<Real>(2 * values.max(1 << 24)))?, SmallRng::seed_from_u64(1));
    let drawn: String = (0..20).map(|_| format!("rows:{} ", 2f64.powf(rng.random_range(3.0..20.0)) as usize)).collect();

    let columns = [("case", 21), ("peer_us", 10), ("rust_us", 10), ("c_us", 10), ("gb_s", 7), ("gain", 6), ("plan", 0)];
    let (mut report, mut gains) = (Report::new(&options.csv, &columns)?, BTreeMap::<_, Vec<f64>>::new());
    for name in
        &if options.cases.is_empty() { SUITES.map(|(name, _)| name.to_owned()).to_vec() } else { options.cases.clone() }
    {
        let suite = SUITES.iter().find(|(own, _)| own == name);
        for case in
            suite.map_or(&name[..], |(_, cases)| if cases.is_empty() { &drawn } else { cases }).split_whitespace()
        {
            let measured =
                shape(case, values).and_then(|shape| measure::<T, Real>(&context, in_c, &peer, &shape, &reals));
            let (seconds, bytes, plan) = measured.map_err(|cause| format!("{case}: {cause}"))?;
            gains.entry(suite.map_or("others", |(name, _)| name)).or_default().push(seconds[0] / seconds[1]);
            let times: Vec<String> = seconds.iter().map(|own| format!("{:.1}", 1e6 * own)).collect();
            let figures =
                [format!("{:.1}", 1e-9 * bytes as f64 / seconds[1]), format!("{:.2}", seconds[0] / seconds[1]), plan];
            report.row(&[&[case.to_owned()][..], &times, &figures].concat())?;
        }
    }
    for (suite, gains) in gains {
        println!(
            "{suite}: mean gain {:.2} (least {:.2})",
            geometric_mean(gains.clone()),
            gains.iter().copied().fold(f64::MAX, f64::min)
        );
    }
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
