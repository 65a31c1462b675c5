//! Times operators through the Rust, C and libCEED interfaces, beside libCEED's own backends.

mod jobs;
mod problem;
#[path = "../support/mod.rs"]
mod support;

use clap::Parser;
use sumfact::{Context, Scalar};

use crate::problem::Problem;
use crate::support::Outcome;
use crate::support::harness::{self, Common, Harness, Row};

/// Times the CEED bake-off problems. Every result is checked before it is timed.
///
/// libCEED runs its gallery's functions on stored geometry. Rust and C run the built-in operators.
#[derive(Parser)]
struct Options {
    #[command(flatten)]
    common: Common,
    /// 1 to 6, for BP1 to BP6
    #[arg(long, value_delimiter = ',', default_value = "1,2,3,4,5,6", value_parser = clap::value_parser!(u8).range(1..=6))]
    problems: Vec<u8>,
    #[arg(long, value_delimiter = ',', default_value = "1,2,3,4,6,8", value_parser = clap::value_parser!(u8).range(1..))]
    degrees: Vec<u8>,
    /// The quadrature points to aim for [default: 24e6 on a GPU, half that with three components, 4e6 on the CPU]
    #[arg(long)]
    points: Option<f64>,
    /// Visit the elements in a scattered order
    #[arg(long)]
    scattered: bool,
    /// Time the diagonal, rather than an application
    #[arg(long)]
    diagonal: bool,
}

fn run<T: Scalar>(options: &Options) -> Outcome {
    let columns = [("problem", 7), ("scalar", 6), ("dim", 3), ("degree", 6), ("unknowns", 9)];
    let (harness, checker) = (Harness::new(&options.common, "operator", &columns)?, Context::new("cpu")?);
    for (&number, &degree) in
        options.problems.iter().flat_map(|number| options.degrees.iter().map(move |degree| (number, degree)))
    {
        let usual = if harness.context.backend_name() == "cpu" { 4e6 } else { 12e6 * f64::from(1 + number % 2) };
        let problem = Problem::<T>::new(
            number,
            options.common.dim,
            degree.into(),
            options.points.unwrap_or(usual),
            options.scattered,
        );
        let (reference, len) = (problem.built_in(&checker)?, problem.input.len());
        let expected = checker.vector(T::TYPE, len)?;
        if options.diagonal {
            reference.diagonal(&expected)?
        } else {
            reference.apply(&checker.vector_from(&problem.input)?, &expected)?
        }
        drop(reference);

        let (group, mut contest) = (format!("BP{number}"), harness.contest());
        let cells = vec![
            group.clone(),
            T::TYPE.to_string(),
            options.common.dim.to_string(),
            degree.to_string(),
            len.to_string(),
        ];
        let bytes = (problem.data_len() + len * if options.diagonal { 1 } else { 2 }) * size_of::<T>()
            + size_of_val(&problem.unknown.offsets[..]);
        // A Jacobian loses as many digits as there are elements along an axis.
        let tolerance = 100.0 * (10.0 + (problem.unknown.shape.elements as f64).powf(1.0 / options.common.dim as f64));
        let row = Row { group: &group, cells, bytes, expected: &expected.read()?, tolerance };
        for (name, interface) in &harness.interfaces {
            contest.enter(&row, name, jobs::job(interface, &problem, options.diagonal)?)?;
        }
        contest.time()?;
    }
    harness.summarise();
    Ok(())
}

fn main() -> Outcome {
    let options = Options::parse();
    harness::main(options.common.scalar, options, [run::<f32>, run::<f64>])
}
