//! Times tetrahedra, H(curl), arbitrary points and assembly through each interface, beside libCEED's own backends.

mod in_ceed;
mod native;
mod problem;
#[path = "../support/mod.rs"]
mod support;

use clap::Parser;
use sumfact::{Context, Scalar};

use crate::in_ceed::{Gallery, InCeed, Shared};
use crate::native::{InC, InRust};
use crate::problem::{Kind, Problem};
use crate::support::Outcome;
use crate::support::ceed::{Ceed, own_resource};
use crate::support::harness::{self, Common, Harness, Interface, Job, Row};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Task {
    Apply,
    Diagonal,
    /// The values of the matrix in coordinate form
    Assemble,
    /// One Ceed, and then two on two threads, adding into one array
    Share,
}

impl Task {
    fn output_len<T>(self, problem: &Problem<T>) -> usize {
        if self == Self::Assemble { problem.shape.elements * problem.shape.size.pow(2) } else { problem.shape.len }
    }
}

/// Times operators with stored point data. Every result is checked before it is timed.
///
/// libCEED and C run the functions of libCEED's gallery, so both need --ceed.
#[derive(Parser)]
struct Options {
    #[command(flatten)]
    common: Common,
    #[arg(long, value_enum, default_value = "apply")]
    task: Task,
    #[arg(long, value_enum, value_delimiter = ',', default_value = "tet-mass,tet-diffusion,curl-curl")]
    problems: Vec<Kind>,
    /// curl-curl stops at 3
    #[arg(long, value_delimiter = ',', default_value = "1,2,3,4", value_parser = clap::value_parser!(u8).range(1..))]
    degrees: Vec<u8>,
    /// The points to aim for, or the entries of an assembly [default: 12e6 and 4e7 on a GPU, a quarter on the CPU]
    #[arg(long)]
    size: Option<f64>,
    /// Give each element from none to twice the usual number of arbitrary points
    #[arg(long)]
    uneven: bool,
}

fn run<T: Scalar>(options: &Options) -> Outcome {
    let &Options { ref common, task, uneven, .. } = options;
    let columns = [("problem", 16), ("scalar", 6), ("degree", 6), ("elements", 9)];
    let (harness, checker) = (Harness::new(common, "elements", &columns)?, Context::new("cpu")?);
    let open = |resource: &str| {
        Ceed::open(common.ceed.as_ref().ok_or("this needs --ceed")?, resource, T::TYPE, &harness.context)
    };
    let own = own_resource(&common.resource, &harness.context);
    let cases = options
        .problems
        .iter()
        .flat_map(|&kind| options.degrees.iter().map(move |&degree| (kind, usize::from(degree))));
    for (kind, degree) in cases.filter(|&(kind, degree)| kind != Kind::CurlCurl || degree <= 3) {
        let usual = if task == Task::Assemble { 4e7 } else { 12e6 }
            / if harness.context.backend_name() == "cpu" { 4.0 } else { 1.0 };
        let elements = |nodes: usize, points| {
            options.size.unwrap_or(usual) / if task == Task::Assemble { nodes * nodes } else { points } as f64
        };
        let problem = Problem::<T>::new(kind, degree, uneven, elements)?;
        let mut reference = InRust::new(&checker, &problem, task)?;
        reference.create().and_then(|()| reference.apply())?;

        let (group, mut baseline, expected) = (kind.to_string(), None, reference.vectors[1].read::<T>()?);
        let cells = vec![group.clone(), T::TYPE.to_string(), degree.to_string(), problem.shape.elements.to_string()];
        let coordinates = problem.particles.as_ref().map_or(0, |own| own.coordinates.len());
        let values = problem.data.len()
            + coordinates
            + expected.len()
            + if task == Task::Apply { problem.input.len() } else { 0 };
        let bytes =
            values * size_of::<T>() + if task == Task::Assemble { 0 } else { size_of_val(&problem.offsets[..]) };
        let row = Row { group: &group, cells, bytes, expected: &expected, tolerance: 1000.0 };
        if task == Task::Share {
            let ceeds = [open(&own)?, open(&own)?];
            for parts in [1, 2] {
                let shares: Vec<_> = (0..parts).map(|part| problem.share(part, parts)).collect();
                harness.measure(&row, &format!("ceed x {parts}"), &mut Shared::new(&ceeds, &shares), &mut baseline)?;
            }
            continue;
        }
        for (name, interface) in &harness.interfaces {
            let mut job: Box<dyn Job<T>> = match interface {
                Interface::Rust(context) => Box::new(InRust::new(context, &problem, task)?),
                Interface::C(_) if common.ceed.is_none() => continue,
                Interface::C(context) => {
                    Box::new(InC::new(*context, Gallery::new(&open(&own)?, problem.mode), &problem, task)?)
                }
                // libCEED defines this diagonal by an approximation, which the check would refuse.
                Interface::Ceed(_) if (task, kind) == (Task::Diagonal, Kind::CurlCurl) => continue,
                Interface::Ceed(ceed) => Box::new(InCeed::new(ceed, &problem, task)),
            };
            harness.measure(&row, name, &mut *job, &mut baseline)?;
        }
    }
    harness.summarise();
    Ok(())
}

fn main() -> Outcome {
    let options = Options::parse();
    harness::main(options.common.scalar, options, [run::<f32>, run::<f64>])
}
