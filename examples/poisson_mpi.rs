//! Solves -Δu = f across ranks, each of which applies its interior elements while its halo is exchanged.
//!
//!     cargo build --release --features mpi --example poisson_mpi
//!     mpirun -n 2 target/release/examples/poisson_mpi [RESOURCE] [--side ELEMENTS] [--degree DEGREE]

#[path = "support/halo.rs"]
mod halo;
mod support;
#[path = "support/world.rs"]
mod world;

use std::time::Instant;

use clap::Parser;
use halo::Halo;
use mpi::topology::SimpleCommunicator;
use sumfact::{Context, Model, Operator, Ranks, Result};
use support::{Cube, Options, System, exact};

fn is_right(options: &Options, ranks: Option<&Ranks>) -> Result<bool> {
    let (side, degree, world) = (options.side.into(), options.degree.into(), SimpleCommunicator::world());
    let (context, layers) = (Context::new(&options.resource)?, ranks.map_or(0..side, |ranks| ranks.share(side)));
    println!("layers {layers:?} on {}", context.description());
    let cube = Cube::new(context, side, degree, layers)?;
    let stiffness = Operator::model(Model::Diffusion { conductivity: 1.0.into() }, &cube.mesh, &cube.space)?;
    let (stiffness, mass) =
        (Halo::new(&world, &cube, &stiffness, side, degree)?, Halo::new(&world, &cube, &cube.mass, side, degree)?);
    let (u, residual) = (cube.field(|_| 0.0)?, cube.field(|_| 0.0)?);
    mass.apply(&cube.field(|at| exact(at).1)?, &residual)?;

    let start = Instant::now();
    let iterations = cube.solve(&stiffness, &residual, &u, 1e-10, |_, _| ())?;
    say!(ranks, "{iterations} iterations in {:.2?}, with any compiling", start.elapsed());
    let error = cube.error(&mass, &u)?;
    say!(ranks, "L² error against the exact solution: {error:.4e}");
    Ok(options.explains(error))
}

fn main() -> std::process::ExitCode {
    let options = Options::parse();
    world::run(|ranks| is_right(&options, ranks))
}
