//! Solves the Poisson-Boltzmann equation -Δu + κ² sinh u = f by Newton's method, with its physics written once in Rust.
//!
//!     cargo run --release --example nonlinear -- [RESOURCE] [--side ELEMENTS] [--degree DEGREE]

mod support;

use std::sync::Arc;

use sumfact::{
    FieldMode, Model, Norm, Number, Operand, Operator, Physics, Point, Result, ScalarType, Signature, Vector,
};
use support::{Cube, exact};

const KAPPA_SQUARED: f64 = 30.0;

/// The term κ² sinh u, or its derivative at a state. It runs as SIMD on the CPU, and becomes a kernel on a GPU.
struct Screening {
    is_linearised: bool,
}

impl Physics for Screening {
    #[inline(always)]
    fn evaluate<R: Number>(&self, point: &mut impl Point<R>) {
        let ([a, b, c, d, e, f, g, h, i], [weight], [u]) = (point.inputs(0), point.inputs(1), point.inputs(2));
        let volume = weight * (a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g));
        let term = if self.is_linearised { point.input(3, 0).cosh() * u } else { u.sinh() };
        point.set_outputs(0, [point.parameter(0) * volume * term]);
    }
}

/// With a state, the operator is linearised there.
fn screening(cube: &Cube, state: Option<&Arc<Vector>>) -> Result<Operator> {
    let (mesh, space) = (&cube.mesh, &cube.space);
    let mut signature = Signature::default()
        .input("jacobian", 9, FieldMode::Grad)
        .input("weight", 1, FieldMode::Weight)
        .input("u", 1, FieldMode::Interp)
        .output("v", 1, FieldMode::Interp);
    if state.is_some() {
        signature = signature.input("state", 1, FieldMode::Interp);
    }
    let function = cube.context.physics(ScalarType::F64, signature, Screening { is_linearised: state.is_some() })?;
    function.set_parameters(&[KAPPA_SQUARED])?;

    let unknown = Operand::active(&space.restriction).with_basis(&space.basis);
    let mut builder = Operator::builder(&function)
        .field("jacobian", Operand::passive(&mesh.space.restriction, &mesh.coordinates).with_basis(&mesh.space.basis))
        .field("weight", Operand::weights(&space.basis))
        .field("u", unknown.clone())
        .field("v", unknown);
    if let Some(state) = state {
        builder = builder.field("state", Operand::passive(&space.restriction, state).with_basis(&space.basis));
    }
    builder.build()
}

fn newton(cube: &Cube) -> Result<f64> {
    let zeros = || cube.field(|_| 0.0);
    let (u, load, residual, update) = (Arc::new(zeros()?), zeros()?, zeros()?, zeros()?);
    cube.mass.apply(&cube.field(|at| exact(at).1 + KAPPA_SQUARED * exact(at).0.sinh())?, &load)?;

    let diffusion = Operator::model(Model::Diffusion { conductivity: 1.0.into() }, &cube.mesh, &cube.space)?;
    let equation = Operator::composite([&diffusion, &screening(cube, None)?]);
    // It reads `u` anew at every application.
    let jacobian = Operator::composite([&diffusion, &screening(cube, Some(&u))?]);
    for step in 0..20 {
        equation.apply(&*u, &residual)?;
        residual.axpby(1.0, &load, -1.0)?;
        cube.constrain(&residual)?;
        let relative = residual.norm(Norm::Two)? / load.norm(Norm::Two)?;
        println!("Newton step {step}: residual {relative:.2e}");
        if relative < 1e-9 {
            break;
        }
        update.fill(0.0)?;
        cube.solve(&jacobian, &residual, &update, (0.1 * relative).clamp(1e-4, 0.01), |_, _| {})?;
        u.axpy(1.0, &update)?;
    }
    cube.error(&cube.mass, &u)
}

fn main() -> std::process::ExitCode {
    support::main(newton)
}
