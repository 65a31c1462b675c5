//! Integrates over a curved high-order mesh of a hollow torus, on the best backend present.
//!
//!     cargo run --release --example integrate [RESOURCE]

use std::f64::consts::{PI, TAU};
use std::process::ExitCode;
use std::time::Instant;

use sumfact::{BasisShape, BasisSpec, BasisTask, Context, Modes, Quadrature, ScalarType};

const DEGREE: usize = 6;
const ELEMENTS_A_SIDE: usize = 14;
/// The radius of the ring, and the inner and outer radii of its tube.
const RADII: [f64; 3] = [3.0, 0.5, 1.0];

/// Maps the unit cube onto the torus.
fn torus([u, v, w]: [f64; 3]) -> [f64; 3] {
    let [ring, inner, outer] = RADII;
    let tube = inner + (outer - inner) * u;
    let from_axis = ring + tube * (TAU * w).cos();
    [from_axis * (TAU * v).cos(), from_axis * (TAU * v).sin(), tube * (TAU * w).sin()]
}

/// The nodes' coordinates, as `[element][component][node]`.
fn mesh(nodes_1d: &[f64]) -> Vec<f64> {
    let digits = |index: usize, base: usize| [index % base, index / base % base, index / base / base];
    let mut coordinates = Vec::new();
    for cell in (0..ELEMENTS_A_SIDE.pow(3)).map(|element| digits(element, ELEMENTS_A_SIDE)) {
        let position = |node: [usize; 3]| {
            torus(
                [0, 1, 2].map(|axis| (cell[axis] as f64 + (1.0 + nodes_1d[node[axis]]) / 2.0) / ELEMENTS_A_SIDE as f64),
            )
        };
        let positions: Vec<_> = (0..nodes_1d.len().pow(3)).map(|node| position(digits(node, nodes_1d.len()))).collect();
        for component in 0..3 {
            coordinates.extend(positions.iter().map(|position| position[component]));
        }
    }
    coordinates
}

fn integrate(resource: &str) -> sumfact::Result<f64> {
    let context = Context::new(resource)?;
    println!("{}", context.description());

    let shape = BasisShape { dim: 3, components: 3, p: DEGREE + 1, q: DEGREE + 2 };
    let basis = context.lagrange_basis(ScalarType::F64, shape, Quadrature::Gauss)?;
    let at_nodes = BasisSpec::lagrange(ScalarType::F64, BasisShape { q: shape.p, ..shape }, Quadrature::GaussLobatto)?;
    let coordinates = context.vector_from(&mesh(at_nodes.points()))?;

    // One call gives the positions, the Jacobians and the weights.
    let (task, elements) = (BasisTask::forward(Modes::INTERP | Modes::GRAD | Modes::WEIGHT), ELEMENTS_A_SIDE.pow(3));
    let geometry = context.vector(ScalarType::F64, basis.lengths(task, elements)?.1)?;
    let seconds_each = |repeats: u32| -> sumfact::Result<f64> {
        let start = Instant::now();
        (0..repeats).try_for_each(|_| basis.apply(task, elements, Some(&coordinates), &geometry))?;
        context.synchronize()?;
        Ok((start.elapsed() / repeats).as_secs_f64())
    };
    let (first, seconds) = (seconds_each(1)?, seconds_each(20)?);

    let (values, points) = (geometry.read::<f64>()?, elements * shape.points());
    let integrand = |point: usize| {
        let block = |index: usize| values[index * points + point];
        let jacobian = |axis: usize, component: usize| block(3 + 3 * axis + component % 3);
        let minor = |i: usize| jacobian(1, i + 1) * jacobian(2, i + 2) - jacobian(1, i + 2) * jacobian(2, i + 1);
        let determinant: f64 = (0..3).map(|i| jacobian(0, i) * minor(i)).sum();
        block(2).powi(2) * determinant * block(12)
    };
    let (integral, [ring, inner, outer]) = ((0..points).map(integrand).sum::<f64>(), RADII);
    let error = (integral / (PI * PI * ring * (outer.powi(4) - inner.powi(4)) / 2.0) - 1.0).abs();

    let gigabytes = 8e-9 * (coordinates.len() + geometry.len()) as f64;
    println!("{elements} elements of degree {DEGREE}, {points} points");
    println!("integral of z²: {integral:.12}, relative error {error:.1e}");
    println!("first call {:.1} ms, then {:.3} ms: {:.1} GB/s", 1e3 * first, 1e3 * seconds, gigabytes / seconds);
    Ok(error)
}

fn main() -> ExitCode {
    match integrate(std::env::args().nth(1).as_deref().unwrap_or("auto")) {
        Ok(error) if error < 1e-10 => return ExitCode::SUCCESS,
        Ok(_) => eprintln!("the error is larger than the mesh explains"),
        Err(cause) => eprintln!("{cause}"),
    }
    ExitCode::FAILURE
}
