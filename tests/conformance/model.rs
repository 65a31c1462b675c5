//! The built-in operators, against integrals that are known and against a manufactured solution.

use std::f64::consts::PI;
use std::sync::Arc;

use approx::assert_relative_eq;
use sumfact::ErrorKind::*;
use sumfact::ScalarType::{F32, F64};
use sumfact::{
    BasisShape, BasisSpec, BasisTask, Coefficient, Context, Layout, Mesh, Model, Modes, Norm, Operator, Quadrature,
    RestrictionShape, RestrictionSpec, ScalarType, Space, Vector,
};

use crate::Subject;
use crate::data::{download, poisoned, refused, upload};

crate::suite!(&Subject:
    energies_of_linear_fields,
    coefficients_at_each_point,
    a_subset_has_its_own_elements,
    the_mass_of_a_thousand_elements,
    the_diagonal_matches_unit_vectors,
    the_operator_follows_its_mesh,
    a_thin_mesh_is_not_taken_for_affine,
    an_inverted_element_is_named,
    poisson_converges_at_the_order_of_its_elements,
);

type Map = fn([f64; 3]) -> [f64; 3];

/// Its determinant is 2 in each dimension.
const SHEAR: Map = |[x, y, z]| [2.0 * x + 0.5 * y + 0.25 * z, y + 0.5 * z, z];
/// Moves the inside of the unit cube, and keeps its volume.
const BULGE: Map = |[x, y, z]| {
    let bump = |t: f64| 0.1 * (PI * t).sin();
    [x + bump(x) * (1.0 + y), y + bump(y) * (x - z), z + bump(z) * x * y]
};

/// A mesh of `side` elements along each axis.
struct Grid<'a> {
    context: &'a Context,
    scalar: ScalarType,
    dim: usize,
    side: usize,
    q: usize,
}

impl Grid<'_> {
    fn elements(&self) -> usize {
        self.side.pow(self.dim as u32)
    }

    fn digits(&self, index: usize, base: usize) -> [usize; 3] {
        std::array::from_fn(|axis| if axis < self.dim { index / base.pow(axis as u32) % base } else { 0 })
    }

    /// A continuous space, with the position of each node in the unit cube.
    fn space(&self, degree: usize, components: usize) -> (Space, Vec<[f64; 3]>) {
        let (shape, row) = (BasisShape { dim: self.dim, components, p: degree + 1, q: self.q }, self.side * degree + 1);
        let node = |index: usize| {
            let (cell, within) =
                (self.digits(index / shape.nodes(), self.side), self.digits(index % shape.nodes(), shape.p));
            (components
                * (0..self.dim).map(|axis| (cell[axis] * degree + within[axis]) * row.pow(axis as u32)).sum::<usize>())
                as u32
        };
        let (offsets, count): (Vec<u32>, _) =
            ((0..self.elements() * shape.nodes()).map(node).collect(), row.pow(self.dim as u32));
        let sizes =
            RestrictionShape { elements: self.elements(), size: shape.nodes(), components, len: components * count };
        let restriction = self.context.restriction(RestrictionSpec::offsets(sizes, 1, offsets).unwrap()).unwrap();
        let lobatto = BasisSpec::lagrange(F64, BasisShape { q: shape.p, ..shape }, Quadrature::GaussLobatto).unwrap();
        let coordinate =
            |i: usize| ((i / degree) as f64 + (1.0 + lobatto.points()[i % degree]) / 2.0) / self.side as f64;
        let positions = (0..count).map(|index| self.digits(index, row).map(coordinate)).collect();
        (
            Space { restriction, basis: self.context.lagrange_basis(self.scalar, shape, Quadrature::Gauss).unwrap() },
            positions,
        )
    }

    fn field(&self, positions: &[[f64; 3]], components: usize, value: impl Fn([f64; 3]) -> [f64; 3]) -> Vector {
        upload(
            self.context,
            self.scalar,
            &positions.iter().flat_map(|&position| value(position).into_iter().take(components)).collect::<Vec<_>>(),
        )
    }

    fn mesh(&self, degree: usize, map: Map) -> Mesh {
        let (space, positions) = self.space(degree, self.dim);
        Mesh { space, coordinates: Arc::new(self.field(&positions, self.dim, map)) }
    }
}

fn energy(operator: &Operator, u: &Vector) -> f64 {
    let product = poisoned(u.context(), u.scalar(), u.len());
    operator.apply(u, &product).unwrap();
    u.dot(&product).unwrap().re
}

/// The unknown has the mesh's own space, so it holds any linear field exactly.
fn energies_of_linear_fields(subject: &Subject) {
    let gradient = [[0.5, -1.0, 2.0], [3.0, 0.25, -0.5], [1.0, 1.5, -2.0]];
    // Affine, recomputed and stored geometry, then the other dimensions.
    for (scalar, dim, degree, map, volume) in [
        (F64, 3, 2, SHEAR, 2.0),
        (F64, 3, 1, BULGE, 1.0),
        (F64, 3, 2, BULGE, 1.0),
        (F32, 2, 2, BULGE, 1.0),
        (F64, 1, 3, BULGE, 1.0),
    ] {
        let grid = Grid { context: &subject.context, scalar, dim, side: 2, q: 4 };
        let (mesh, (space, positions)) = (grid.mesh(degree, map), grid.space(degree, dim));
        let linear =
            grid.field(&positions, dim, |at| gradient.map(|row| (0..dim).map(|axis| row[axis] * map(at)[axis]).sum()));
        let entries = || (0..dim * dim).map(|index| (index / dim, index % dim));
        let squares: f64 = entries().map(|(i, j)| gradient[i][j].powi(2)).sum();
        let strain: f64 = entries().map(|(i, j)| ((gradient[i][j] + gradient[j][i]) / 2.0).powi(2)).sum();
        let divergence: f64 = (0..dim).map(|i| gradient[i][i]).sum();

        let of = |model, u: &Vector| energy(&Operator::model(model, &mesh, &space).unwrap(), u);
        let (mass, helmholtz) = (
            Model::Mass { density: 3.0.into() },
            Model::Helmholtz { conductivity: 2.0.into(), density: (-6.0).into() },
        );
        let pairs = [
            (of(mass.clone(), &grid.field(&positions, dim, |_| [1.0; 3])), 3.0 * volume * dim as f64),
            (of(Model::Diffusion { conductivity: 2.0.into() }, &linear), 2.0 * volume * squares),
            (of(helmholtz, &linear) + 2.0 * of(mass, &linear), 2.0 * volume * squares),
            (
                of(Model::Elasticity { lambda: 1.5.into(), mu: 0.75.into() }, &linear),
                volume * (1.5 * divergence.powi(2) + 1.5 * strain),
            ),
        ];
        pairs.into_iter().for_each(|(energy, expected)| {
            assert_relative_eq!(energy, expected, max_relative = 2000.0 * scalar.epsilon())
        });
    }
}

fn coefficients_at_each_point(subject: &Subject) {
    let grid = Grid { context: &subject.context, scalar: F64, dim: 3, side: 2, q: 4 };
    let (mesh, (space, positions)) = (grid.mesh(1, BULGE), grid.space(1, 1));
    // The coefficient is the coordinate x, whose integral over the unit cube is a half.
    let (x, at_nodes, at_points) = (
        grid.field(&positions, 1, BULGE),
        poisoned(grid.context, F64, 8 * 8),
        Arc::new(poisoned(grid.context, F64, 8 * 64)),
    );
    space.restriction.gather(Layout::default(), &x, &at_nodes).unwrap();
    space.basis.apply(BasisTask::forward(Modes::INTERP), 8, Some(&at_nodes), &at_points).unwrap();
    let model = Model::Helmholtz {
        conductivity: Coefficient::PerPoint(at_points.clone()),
        density: Coefficient::PerPoint(at_points.clone()),
    };
    let operator = Operator::model(model, &mesh, &space).unwrap();
    assert_relative_eq!(energy(&operator, &x), 0.5 + 0.25, max_relative = 1e-13);
    at_points.scale(4.0).unwrap();
    assert_relative_eq!(energy(&operator, &x), 3.0, max_relative = 1e-13);
    let short = Coefficient::PerPoint(Arc::new(poisoned(grid.context, F64, 511)));
    refused(Operator::model(Model::Mass { density: short }, &mesh, &space), Length, "field \"density\"");
}

/// Each element has a quarter of the area 2, and its own density.
fn a_subset_has_its_own_elements(subject: &Subject) {
    let grid = Grid { context: &subject.context, scalar: F64, dim: 2, side: 2, q: 2 };
    let (mesh, (space, positions)) = (grid.mesh(1, SHEAR), grid.space(1, 1));
    let density = Arc::new(upload(grid.context, F64, [1.0, 10.0, 100.0, 1000.0].map(|own| [own; 4]).as_flattened()));
    let whole = Operator::model(Model::Mass { density: Coefficient::PerPoint(density) }, &mesh, &space).unwrap();
    let (one, scattered) = (grid.field(&positions, 1, |_| [1.0; 3]), whole.subset(&[3, 0, 2]).unwrap());
    for (subset, mass) in [(whole.subset(&[1, 2]), 55.0), (scattered.subset(&[2, 0]), 550.0), (whole.subset(&[]), 0.0)]
    {
        assert_relative_eq!(energy(&subset.unwrap(), &one), mass, max_relative = 1e-13);
    }
    mesh.coordinates.scale(2.0).unwrap();
    assert_relative_eq!(energy(&scattered, &one), 2202.0, max_relative = 1e-13);
    mesh.coordinates.read_write::<f64>().unwrap()[2 * 8] = f64::NAN;
    refused(scattered.apply(&one, &poisoned(grid.context, F64, 9)), InvertedElement, "element 3");
}

fn the_mass_of_a_thousand_elements(subject: &Subject) {
    let grid = Grid { context: &subject.context, scalar: F64, dim: 3, side: 10, q: 3 };
    let (space, positions) = grid.space(1, 1);
    let mass = Operator::model(Model::Mass { density: 1.0.into() }, &grid.mesh(1, BULGE), &space).unwrap();
    assert_relative_eq!(energy(&mass, &grid.field(&positions, 1, |_| [1.0; 3])), 1.0, max_relative = 1e-13);
}

fn the_diagonal_matches_unit_vectors(subject: &Subject) {
    let grid = Grid { context: &subject.context, scalar: F64, dim: 3, side: 2, q: 4 };
    let (mesh, (space, positions)) = (grid.mesh(1, BULGE), grid.space(1, 3));
    let (operator, len) = (
        Operator::model(Model::Elasticity { lambda: 2.0.into(), mu: 0.5.into() }, &mesh, &space).unwrap(),
        3 * positions.len(),
    );
    let diagonal = poisoned(grid.context, F64, len);
    operator.diagonal(&diagonal).unwrap();
    for (row, value) in download(&diagonal).into_iter().enumerate().step_by(4) {
        let unit: Vec<f64> = (0..len).map(|index| f64::from(index == row)).collect();
        assert_relative_eq!(value, energy(&operator, &upload(grid.context, F64, &unit)), max_relative = 1e-13);
    }
}

fn the_operator_follows_its_mesh(subject: &Subject) {
    let grid = Grid { context: &subject.context, scalar: F64, dim: 3, side: 2, q: 4 };
    let (mesh, (space, positions)) = (grid.mesh(2, SHEAR), grid.space(2, 3));
    let (mass, ones) = (
        Operator::model(Model::Mass { density: 1.0.into() }, &mesh, &space).unwrap(),
        grid.field(&positions, 3, |_| [1.0, 0.0, 0.0]),
    );
    // The kernel changes with the kind of geometry, after a GPU has made a graph of the one before.
    (0..3).for_each(|_| assert_relative_eq!(energy(&mass, &ones), 2.0, max_relative = 1e-13));
    mesh.coordinates.copy_from(&grid.field(&positions, 3, BULGE)).unwrap();
    (0..3).for_each(|_| assert_relative_eq!(energy(&mass, &ones), 1.0, max_relative = 1e-13));

    // A mesh that is only just curved is not taken for affine: lifting a corner node adds a 144th of the lift.
    mesh.coordinates
        .copy_from(&grid.field(&positions, 3, |[x, y, z]| [x, y, z + if x + y + z == 3.0 { 1e-9 } else { 0.0 }]))
        .unwrap();
    assert_relative_eq!((energy(&mass, &ones) - 1.0) * 144.0, 1e-9, max_relative = 1e-3);
}

fn a_thin_mesh_is_not_taken_for_affine(subject: &Subject) {
    let grid = Grid { context: &subject.context, scalar: F32, dim: 2, side: 2, q: 2 };
    let (mesh, (space, positions)) = (grid.mesh(1, |[x, y, _]| [x, 1e-6 * y * (1.0 + x / 4.0), 0.0]), grid.space(1, 1));
    let mass = Operator::model(Model::Mass { density: 1.0.into() }, &mesh, &space).unwrap();
    assert_relative_eq!(energy(&mass, &grid.field(&positions, 1, |_| [1.0; 3])), 1.125e-6, max_relative = 1e-5);
}

fn an_inverted_element_is_named(subject: &Subject) {
    let grid = Grid { context: &subject.context, scalar: F64, dim: 3, side: 2, q: 4 };
    let (mesh, (space, positions)) = (grid.mesh(1, BULGE), grid.space(1, 3));
    let create = || Operator::model(Model::Diffusion { conductivity: 1.0.into() }, &mesh, &space);
    let (operator, x, y) =
        (create().unwrap(), grid.field(&positions, 3, SHEAR), grid.field(&positions, 3, |_| [7.0; 3]));
    for corner in [-1.0, f64::NAN] {
        mesh.coordinates.read_write::<f64>().unwrap()[3 * 20] = corner;
        refused(create(), InvertedElement, "element 5 is inverted");
        refused(operator.apply(&x, &y), InvertedElement, "element 5");
    }
    assert_eq!(download(&y), [7.0; 81]);
    let other = Grid { q: 3, ..grid }.space(1, 3).0;
    refused(
        Operator::model(Model::Mass { density: 1.0.into() }, &mesh, &other),
        InvalidArgument,
        "different quadrature points",
    );
}

/// The L² error at the nodes of -Δu = f with u = sin πx sin πy, on a curved mesh of the unit square.
fn poisson_error(context: &Context, degree: usize, side: usize) -> f64 {
    let grid = Grid { context, scalar: F64, dim: 2, side, q: degree + 2 };
    let (mesh, (space, positions)) = (grid.mesh(degree, BULGE), grid.space(degree, 1));
    let [mass, stiffness] = [Model::Mass { density: 1.0.into() }, Model::Diffusion { conductivity: 1.0.into() }]
        .map(|model| Operator::model(model, &mesh, &space).unwrap());
    let exact = grid.field(&positions, 1, |at| [(PI * BULGE(at)[0]).sin() * (PI * BULGE(at)[1]).sin(); 3]);
    let inside = grid.field(&positions, 1, |[x, y, _]| [f64::from(x.min(y) > 0.0 && x.max(y) < 1.0); 3]);
    let [u, residual, direction, product] = [(); 4].map(|()| upload(context, F64, &vec![0.0; positions.len()]));
    let solve = || {
        mass.apply(&exact, &residual)?;
        residual.pointwise_product(&residual, &inside).and_then(|()| residual.scale(2.0 * PI * PI))?;
        let mut previous = f64::INFINITY;
        while residual.norm(Norm::Two)? > 1e-10 {
            let square = residual.dot(&residual)?.re;
            direction.axpby(1.0, &residual, square / std::mem::replace(&mut previous, square))?;
            stiffness.apply(&direction, &product).and_then(|()| product.pointwise_product(&product, &inside))?;
            let step = square / direction.dot(&product)?.re;
            u.axpy(step, &direction).and_then(|()| residual.axpy(-step, &product))?;
        }
        u.axpy(-1.0, &exact)
    };
    solve().unwrap();
    energy(&mass, &u).sqrt()
}

fn poisson_converges_at_the_order_of_its_elements(subject: &Subject) {
    for degree in 1..=subject.scaled(4, 2) {
        let order = (poisson_error(&subject.context, degree, 4) / poisson_error(&subject.context, degree, 8)).log2();
        assert!(order > degree as f64 + 0.7, "degree {degree} converges at order {order}");
    }
}
