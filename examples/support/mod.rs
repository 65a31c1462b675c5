//! What the solver examples share: a curved mesh of the unit cube, an exact solution, and conjugate gradients.
#![allow(dead_code, reason = "no example uses all of it")]

use std::f64::consts::PI;
use std::ops::Range;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use sumfact::{
    BasisShape, BasisSpec, Context, Error, ErrorKind, Mesh, Model, Operator, Quadrature, RestrictionShape,
    RestrictionSpec, Result, ScalarType, Space, Vector,
};

#[derive(Parser)]
pub struct Options {
    /// The backend, such as cuda or cpu:threads=4
    #[arg(default_value = "auto")]
    pub resource: String,
    /// The elements along each axis
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u8).range(2..=100))]
    pub side: u8,
    /// The polynomial degree
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=10))]
    pub degree: u8,
}

impl Options {
    /// Whether the mesh explains that error.
    pub fn explains(&self, error: f64) -> bool {
        error < 1e-9 + 8.0 * f64::from(self.side).powi(-1 - i32::from(self.degree))
    }
}

/// What conjugate gradients need of an operator.
pub trait System {
    fn apply(&self, input: &Vector, output: &Vector) -> Result<()>;
    fn diagonal(&self, output: &Vector) -> Result<()>;
    fn dot(&self, a: &Vector, b: &Vector) -> Result<f64>;
}

impl System for Operator {
    fn apply(&self, input: &Vector, output: &Vector) -> Result<()> {
        Operator::apply(self, input, output)
    }

    fn diagonal(&self, output: &Vector) -> Result<()> {
        Operator::diagonal(self, output)
    }

    fn dot(&self, a: &Vector, b: &Vector) -> Result<f64> {
        Ok(a.dot(b)?.re)
    }
}

/// The exact solution, which is zero on the boundary, and minus its Laplacian.
pub fn exact([x, y, z]: [f64; 3]) -> (f64, f64) {
    let across = x.exp() * (PI * y).sin() * (PI * z).sin();
    let u = across * (PI * x).sin();
    (u, (3.0 * PI * PI - 1.0) * u - 2.0 * PI * across * (PI * x).cos())
}

/// Bends the inside of the cube, and keeps its faces.
fn bend(at: [f64; 3]) -> [f64; 3] {
    let bump: f64 = at.iter().map(|x| (PI * x).sin()).product();
    [at[0] + 0.1 * bump, at[1] - 0.08 * bump, at[2] + 0.05 * bump]
}

/// Continuous elements, on a mesh of the same degree.
pub struct Cube {
    pub context: Context,
    pub mesh: Mesh,
    pub space: Space,
    pub mass: Operator,
    positions: Vec<[f64; 3]>,
    /// 0 on the boundary, and 1 elsewhere.
    inside: Vector,
}

impl Cube {
    /// Those layers of elements along z.
    pub fn new(context: Context, side: usize, degree: usize, layers: Range<usize>) -> Result<Self> {
        let (p, row) = (degree + 1, side * degree + 1);
        let shape = BasisShape { dim: 3, components: 1, p, q: p + 1 };
        let digits = |index: usize, base: usize| [index % base, index / base % base, index / base / base];
        let nodes = BasisSpec::lagrange(ScalarType::F64, BasisShape { q: p, ..shape }, Quadrature::GaussLobatto)?;
        let along = |i: usize| ((i / degree) as f64 + (1.0 + nodes.points()[i % degree]) / 2.0) / side as f64;
        let count = row * row * (layers.len() * degree + usize::from(!layers.is_empty()));
        let place = |node: usize| digits(node + row * row * degree * layers.start, row);
        let positions: Vec<[f64; 3]> = (0..count).map(|node| bend(place(node).map(along))).collect();
        let is_inside = |node| f64::from(place(node).iter().all(|&i| i > 0 && i + 1 < row));
        let inside = context.vector_from(&(0..count).map(is_inside).collect::<Vec<_>>())?;

        let space = |components: usize| -> Result<Space> {
            let number = |[x, y, z]: [usize; 3]| x + row * (y + row * z);
            let offset = |index: usize| {
                let (element, node) = (digits(index / p.pow(3), side), digits(index % p.pow(3), p));
                (components * (degree * number(element) + number(node))) as u32
            };
            let sizes = RestrictionShape {
                elements: side * side * layers.len(),
                size: p.pow(3),
                components,
                len: components * count,
            };
            let offsets: Vec<u32> = (0..sizes.elements * sizes.size).map(offset).collect();
            Ok(Space {
                restriction: context.restriction(RestrictionSpec::offsets(sizes, 1, offsets)?)?,
                basis: context.lagrange_basis(
                    ScalarType::F64,
                    BasisShape { components, ..shape },
                    Quadrature::Gauss,
                )?,
            })
        };
        let (mesh, space) = (
            Mesh { space: space(3)?, coordinates: Arc::new(context.vector_from(positions.as_flattened())?) },
            space(1)?,
        );
        let mass = Operator::model(Model::Mass { density: 1.0.into() }, &mesh, &space)?;
        Ok(Self { context, mesh, space, mass, positions, inside })
    }

    /// A function's values at the nodes.
    pub fn field(&self, function: impl Fn([f64; 3]) -> f64) -> Result<Vector> {
        self.context.vector_from(&self.positions.iter().map(|&at| function(at)).collect::<Vec<_>>())
    }

    /// Makes a vector zero on the boundary.
    pub fn constrain(&self, vector: &Vector) -> Result<()> {
        vector.pointwise_product(vector, &self.inside)
    }

    /// The L² norm of the difference from the exact solution's interpolant.
    pub fn error(&self, mass: &impl System, u: &Vector) -> Result<f64> {
        let (difference, weighted) = (self.field(|at| exact(at).0)?, self.field(|_| 0.0)?);
        difference.axpy(-1.0, u)?;
        mass.apply(&difference, &weighted)?;
        Ok(mass.dot(&difference, &weighted)?.sqrt())
    }

    /// Adds the solution of `operator x = residual` to `u`, by conjugate gradients with a Jacobi preconditioner.
    ///
    /// `progress` gets each iteration's number and relative residual. The result is the number of iterations.
    pub fn solve(
        &self,
        operator: &impl System,
        residual: &Vector,
        u: &Vector,
        tolerance: f64,
        progress: impl Fn(usize, f64),
    ) -> Result<usize> {
        let zeros = || self.field(|_| 0.0);
        let (jacobi, direction, work) = (zeros()?, zeros()?, zeros()?);
        operator.diagonal(&jacobi)?;
        jacobi.reciprocal()?;
        // A zero in the preconditioner keeps each direction zero on the boundary.
        self.constrain(&jacobi)?;
        let (mut first, mut previous) = (None, f64::INFINITY);
        for iteration in 0..100_000 {
            work.pointwise_product(&jacobi, residual)?;
            let square = operator.dot(&work, residual)?;
            let relative = (square / *first.get_or_insert(square)).sqrt();
            progress(iteration, relative);
            if relative < tolerance {
                return Ok(iteration);
            }
            direction.axpby(1.0, &work, square / previous)?;
            operator.apply(&direction, &work)?;
            let step = square / operator.dot(&direction, &work)?;
            u.axpy(step, &direction)?;
            residual.axpy(-step, &work)?;
            previous = square;
        }
        Err(Error::new(ErrorKind::InvalidArgument, "conjugate gradients did not converge"))
    }
}

/// Runs a solver on the mesh that the arguments describe. It fails if the solver's error is more than the mesh explains.
pub fn main(solver: fn(&Cube) -> Result<f64>) -> ExitCode {
    let options @ Options { side, degree, .. } = &Options::parse();
    let outcome = Context::new(&options.resource).and_then(|context| {
        println!("{}", context.description());
        let cube = Cube::new(context, (*side).into(), (*degree).into(), 0..(*side).into())?;
        println!("{side}³ curved elements of degree {degree}, {} unknowns", cube.positions.len());
        solver(&cube).inspect(|error| println!("L² error against the exact solution: {error:.2e}"))
    });
    match outcome {
        Ok(error) if options.explains(error) => return ExitCode::SUCCESS,
        Ok(_) => eprintln!("the error is larger than the mesh explains"),
        Err(cause) => eprintln!("{cause}"),
    }
    ExitCode::FAILURE
}
