//! Solves -Δu = f on a curved mesh, by Jacobi-preconditioned conjugate gradients on the best backend present.
//!
//!     cargo run --release --example poisson -- [RESOURCE] [--side ELEMENTS] [--degree DEGREE]

mod support;

use std::time::Instant;

use sumfact::{Model, Operator, Result};
use support::{Cube, exact};

fn poisson(cube: &Cube) -> Result<f64> {
    let stiffness = Operator::model(Model::Diffusion { conductivity: 1.0.into() }, &cube.mesh, &cube.space)?;
    let (u, residual) = (cube.field(|_| 0.0)?, cube.field(|_| 0.0)?);
    cube.mass.apply(&cube.field(|at| exact(at).1)?, &residual)?;

    let start = Instant::now();
    let iterations = cube.solve(&stiffness, &residual, &u, 1e-10, |iteration, residual| {
        if iteration % 50 == 0 {
            println!("iteration {iteration:5}: residual {residual:.2e}");
        }
    })?;
    println!("{iterations} iterations in {:.2?}, with any compiling", start.elapsed());

    let (start, repeats) = (Instant::now(), 50);
    (0..repeats).try_for_each(|_| stiffness.apply(&u, &residual))?;
    cube.context.synchronize()?;
    let each = start.elapsed() / repeats;
    println!(
        "the operator takes {each:.1?}: {:.0} million unknowns a second",
        1e-6 * u.len() as f64 / each.as_secs_f64()
    );
    cube.error(&cube.mass, &u)
}

fn main() -> std::process::ExitCode {
    support::main(poisson)
}
