//! Solves -Δu = f on a periodic box by one fused convolution, and checks it against the exact solution.
//!
//!     cargo run --release --example fft_poisson -- [RESOURCE] [--lengths Z Y X]

use std::f64::consts::TAU;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use sumfact::{Complex64, Context, FftKind, FftShape, Norm, Result, ScalarType};

/// Solves a Poisson problem on [0, 2 pi)^3, whose solution is exp(sin x + cos y + sin z) less its mean.
#[derive(Parser)]
struct Options {
    /// auto, cpu, cuda or hip, with any options
    #[arg(default_value = "auto")]
    resource: String,
    /// The points along each axis, of which 32 resolve the solution
    #[arg(long, num_args = 3, default_values_t = [48, 61, 100], value_parser = clap::value_parser!(u16).range(32..))]
    lengths: Vec<u16>,
}

/// The values at every triple of indices below the extents, with the last fastest.
fn tabulate<T>([nz, ny, nx]: [usize; 3], value: impl Fn([usize; 3]) -> T) -> Vec<T> {
    (0..nz * ny * nx).map(|place| value([place / nx / ny, place / nx % ny, place % nx])).collect()
}

fn relative_error(options: &Options) -> Result<f64> {
    let (context, lengths @ [nz, ny, nx]) =
        (Context::new(&options.resource)?, [0, 1, 2].map(|axis| usize::from(options.lengths[axis])));
    println!("{}", context.description());
    // Each term of the exponent is a sine, which is its own second derivative but for the sign.
    let terms = |point: [usize; 3]| {
        [0, 1, 2].map(|axis| (TAU * (point[axis] as f64 / lengths[axis] as f64 + [0.0, 0.25, 0.0][axis])).sin())
    };
    let solution = |point| terms(point).iter().sum::<f64>().exp();
    let source = tabulate(lengths, |point| {
        solution(point) * terms(point).iter().map(|sine| sine + sine * sine - 1.0).sum::<f64>()
    });
    let green = tabulate([nz, ny, nx / 2 + 1], |wave| {
        match (0..3).map(|axis| wave[axis].min(lengths[axis] - wave[axis]).pow(2)).sum() {
            0usize => Complex64::ZERO,
            square => (1.0 / square as f64).into(),
        }
    });

    let shape = FftShape { scale: 1.0 / source.len() as f64, ..FftShape::new(FftKind::RealConvolution, &lengths) };
    let plan = context.fft(ScalarType::F64, &shape)?;
    println!("{}", plan.description());
    let (f, green, u) =
        (context.vector_from(&source)?, context.vector_from(&green)?, context.vector(ScalarType::F64, source.len())?);
    plan.convolve(&f, &green, &u)?;
    context.synchronize()?;
    let (start, repeats) = (Instant::now(), 10);
    (0..repeats).try_for_each(|_| plan.convolve(&f, &green, &u))?;
    context.synchronize()?;
    println!("a solve takes {:.1?}", start.elapsed() / repeats);

    let mean = tabulate(lengths, solution).iter().sum::<f64>() / source.len() as f64;
    let exact = context.vector_from(&tabulate(lengths, |point| solution(point) - mean))?;
    u.axpy(-1.0, &exact)?;
    Ok(u.norm(Norm::Max)? / exact.norm(Norm::Max)?)
}

fn main() -> ExitCode {
    match relative_error(&Options::parse()).inspect(|error| println!("the relative error is {error:.1e}")) {
        Ok(error) if error < 1e-10 => return ExitCode::SUCCESS,
        Ok(_) => eprintln!("the result is wrong"),
        Err(error) => eprintln!("{error}"),
    }
    ExitCode::FAILURE
}
