//! Times operators on any element, and their assembly, through each interface, beside libCEED's own backends.

mod case;
mod function;
mod in_ceed;
mod native;
mod problem;
#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;

use clap::Parser;
use sumfact::{Context, Scalar};

use crate::case::{Cases, Task};
use crate::function::Compiled;
use crate::in_ceed::{InCeed, Shared};
use crate::native::{InC, InRust};
use crate::problem::{Kind, Problem};
use crate::support::ceed::{Ceed, own_resource};
use crate::support::harness::{self, Common, Harness, Interface, Job, Row};
use crate::support::{Outcome, random};

/// Times operators with stored point data. Every result is checked before it is timed.
#[derive(Parser)]
#[command(no_binary_name = false)]
struct Options {
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    cases: Cases,
    /// Take the cases from the lines of a file, such as benches/elements/survey.txt
    #[arg(long)]
    file: Option<PathBuf>,
    /// What compiles the function for libCEED and C on the CPU
    #[arg(long, default_value = "cc -O3 -march=native")]
    cc: String,
}

fn measure<T: Scalar>(options: &Options, harness: &Harness, cases: &Cases, problem: &Problem<T>) -> Outcome {
    let (Options { common, .. }, &Cases { task, variant, .. }) = (options, cases);
    let (checker, function) = (Context::new("cpu")?, Compiled::new(problem, &options.cc)?);
    let mut reference = InRust::new(&checker, problem, std::slice::from_ref(problem), task)?;
    reference.create().and_then(|()| reference.apply())?;
    let output = reference.into_output();

    let (group, expected) = (problem.kind.to_string(), output.read::<T>()?);
    let sizes = [problem.degree, problem.shape.elements, problem.shape.len].map(|size| size.to_string());
    let cells = [&[group.clone(), variant.name(task), T::TYPE.to_string()], &sizes[..]].concat();
    let coordinates = problem.particles.as_ref().map_or(0, |own| own.coordinates.len());
    let data = if task.only_restricts() { 0 } else { problem.data.len() + coordinates };
    let values =
        data + expected.len() + if task == Task::Apply || task.only_restricts() { problem.input.len() } else { 0 };
    let bytes = values * size_of::<T>() + if task == Task::Assemble { 0 } else { size_of_val(&problem.offsets[..]) };
    let row = Row { group: &group, cells, bytes, expected: &expected, tolerance: 1000.0 };
    if task == Task::Share {
        let (path, own) =
            (common.ceed.as_ref().ok_or("this needs --ceed")?, own_resource(&common.resource, &harness.context));
        let open = || Ceed::open(path, &own, T::TYPE, &harness.context);
        let (ceeds, splits) = ([open()?, open()?], [1, 2].map(|parts| problem.shares(parts)));
        let mut contest = harness.contest();
        for shares in &splits {
            let job = Shared::new(&ceeds, &function, problem, shares);
            contest.enter(&row, &format!("ceed x {}", shares.len()), Box::new(job))?;
        }
        return contest.time();
    }
    let shares = (variant.parts > 1).then(|| problem.shares(variant.parts));
    let parts = shares.as_deref().unwrap_or(std::slice::from_ref(problem));
    let mut contest = harness.contest();
    for (name, interface) in &harness.interfaces {
        let job: Box<dyn Job<T>> = match interface {
            Interface::Rust(context) => Box::new(InRust::new(context, problem, parts, task)?),
            Interface::C(context) => Box::new(InC::new(*context, &function, problem, parts, task)?),
            // libCEED defines this diagonal by an approximation, which the check would refuse.
            Interface::Ceed(_) if (task, problem.kind) == (Task::Diagonal, Kind::CurlCurl) => continue,
            Interface::Ceed(ceed) => Box::new(InCeed::new(ceed, &function, problem, parts, task)),
        };
        contest.enter(&row, name, job)?;
    }
    contest.time()
}

fn run<T: Scalar>(options: &Options) -> Outcome {
    let columns = [("problem", 16), ("variant", 14), ("scalar", 6), ("degree", 6), ("elements", 9), ("unknowns", 9)];
    let text = options.file.as_ref().map(std::fs::read_to_string).transpose()?.unwrap_or_default();
    let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let listed = lines.map(|line| Cases::try_parse_from(line.split_whitespace())).collect::<Result<Vec<_>, _>>()?;
    let harness = Harness::new(&options.common, "elements", &columns)?;
    for cases in if options.file.is_some() { &listed } else { std::slice::from_ref(&options.cases) } {
        let (is_assembly, components) = (cases.task == Task::Assemble, usize::from(cases.variant.components));
        let usual =
            [if is_assembly { 4e7 } else { 12e6 } / if harness.context.backend_name() == "cpu" { 4.0 } else { 1.0 }];
        for &kind in &cases.problems {
            for &degree in cases.degrees.iter().filter(|&&degree| kind != Kind::CurlCurl || degree <= 3) {
                for size in if cases.size.is_empty() { &usual[..] } else { &cases.size } {
                    let elements = |nodes: usize, points| {
                        size * cases.times
                            / if is_assembly { (nodes * components).pow(2) } else { points * components } as f64
                    };
                    let mut problem = Problem::<T>::new(kind, degree.into(), cases.variant, elements)?;
                    if cases.task == Task::Scatter {
                        problem.input = random(Task::Gather.output_len(&problem));
                    }
                    measure(options, &harness, cases, &problem)?;
                }
            }
        }
    }
    harness.summarise();
    Ok(())
}

fn main() -> Outcome {
    let options = Options::parse();
    harness::main(options.common.scalar, options, [run::<f32>, run::<f64>])
}
