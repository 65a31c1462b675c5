//! A small job for each feature, from creating its objects to dropping them.

use std::cell::RefCell;
use std::sync::Arc;

use sumfact::ScalarType::{C64, F64};
use sumfact::{
    BasisSpec, BasisTask, Complex64, Context, ContractionOptions, DenseShape, Error, Family, FftKind, FftShape,
    FieldMode, GemmShape, Lattice, Layout, Memory, Mesh, Model, Modes, Momenta, Norm, Number, Operand, Operator, Order,
    Physics, Point, Points, Quadrature, Ranks, RestrictionShape, RestrictionSpec, Result, ScalarType, Signature, Space,
    Tensor, Tiling, Transpose, Triangle, UpdateShape, Vector,
};

use crate::data::{random, shape};
use crate::lattices::ball;

pub type Feature = (&'static str, fn(&Job));

macro_rules! features {
    ($($name:ident),*) => { &[$((stringify!($name), $name)),*] };
}

pub const FEATURES: &[Feature] = features![
    vectors,
    bases,
    restrictions,
    operators,
    models,
    at_points,
    products,
    contractions,
    transforms,
    projections
];

/// One run of a feature.
pub struct Job<'a> {
    context: &'a Context,
    ranks: Option<&'a Ranks>,
    results: RefCell<Vec<f64>>,
    errors: RefCell<Vec<Error>>,
}

/// A feature's results, and the errors of the steps that had to be repeated.
pub fn run(context: &Context, ranks: Option<&Ranks>, feature: fn(&Job)) -> (Vec<f64>, Vec<Error>) {
    let job = Job { context, ranks, results: RefCell::default(), errors: RefCell::default() };
    feature(&job);
    (job.results.into_inner(), job.errors.into_inner())
}

#[track_caller]
pub fn assert_same(results: &[f64], expected: &[f64], case: &dyn std::fmt::Debug) {
    assert!(!expected.is_empty() && results.len() == expected.len(), "{case:?}");
    let wrong = results.iter().zip(expected).position(|(a, b)| !approx::relative_eq!(a, b, epsilon = 1e-11));
    assert_eq!(wrong.map(|index| (index, results[index], expected[index])), None, "{case:?}");
}

impl Job<'_> {
    /// A step that fails is repeated once, on the same objects.
    #[track_caller]
    fn step<T>(&self, mut step: impl FnMut() -> Result<T>) -> T {
        step().or_else(|error| (self.errors.borrow_mut().push(error), step()).1).unwrap()
    }

    fn random(&self, scalar: ScalarType, len: usize) -> Vector {
        let parts = random(len as u64, if scalar == C64 { 2 * len } else { len });
        self.step(|| match scalar {
            C64 => self.context.vector_from::<Complex64>(bytemuck::cast_slice(&parts)),
            _ => self.context.vector_from(&parts),
        })
    }

    fn keep(&self, vector: &Vector) {
        self.results.borrow_mut().extend(self.step(|| match vector.scalar() {
            C64 => Ok(bytemuck::cast_slice(&vector.read::<Complex64>()?).to_vec()),
            _ => vector.to_vec::<f64>(),
        }));
    }

    /// Keeps what a step writes over random values.
    #[track_caller]
    fn output(&self, scalar: ScalarType, len: usize, write: impl Fn(&Vector) -> Result<()>) {
        let output = self.random(scalar, len);
        self.step(|| write(&output));
        self.keep(&output);
    }

    /// Three quadratic elements on a line.
    fn line(&self) -> Space {
        let nodes = RestrictionShape { elements: 3, size: 3, components: 1, len: 7 };
        Space {
            restriction: self
                .step(|| self.context.restriction(RestrictionSpec::offsets(nodes, 1, [0, 1, 2, 2, 3, 4, 4, 5, 6])?)),
            basis: self.step(|| self.context.lagrange_basis(F64, shape(1, 1, 3, 4), Quadrature::Gauss)),
        }
    }

    fn at_each_point(&self, elements: usize, size: usize) -> Operand {
        let restriction = self.step(|| self.context.restriction(RestrictionSpec::contiguous(elements, size, 1)?));
        Operand::passive(&restriction, &Arc::new(self.random(F64, elements * size)))
    }

    fn scaling(&self, data: Operand) -> (sumfact::Function, sumfact::OperatorBuilder) {
        let signature = Signature::default().input("u", 1, FieldMode::Interp).input("data", 1, FieldMode::None);
        let signature = signature.output("v", 1, FieldMode::Grad);
        let (function, line) = (self.step(|| self.context.physics(F64, signature.clone(), Scaling)), self.line());
        self.step(|| function.set_parameters(&[0.7]));
        let unknown = Operand::active(&line.restriction).with_basis(&line.basis);
        let builder = Operator::builder(&function).field("u", unknown.clone()).field("v", unknown).field("data", data);
        (function, builder)
    }

    fn tensor(&self, memory: Option<Memory>, tilings: &[&Tiling]) -> Tensor {
        let (context, memory) = (self.context, memory.unwrap_or(self.context.memory()));
        let tensor = self.step(|| match self.ranks {
            None => context.tensor_in(memory, F64, tilings),
            Some(ranks) => {
                let mut tiles: Vec<_> = tilings.iter().map(|tiling| 0..tiling.tiles()).collect();
                tiles[0] = ranks.share(tiles[0].end);
                context.tensor_across(ranks, Some(memory), F64, tilings, &tiles)
            }
        });
        let values = random(1, tensor.vector().len());
        self.step(|| tensor.vector().copy_from_slice(&values));
        tensor
    }
}

struct Scaling;

impl Physics for Scaling {
    fn evaluate<R: Number>(&self, point: &mut impl Point<R>) {
        point.set_output(0, 0, point.parameter(0) * point.input(0, 0) * point.input(1, 0));
    }
}

pub fn vectors(job: &Job) {
    let x = job.random(F64, 50);
    job.output(F64, 50, |y| y.axpby(2.0, &x, 3.0));
    let sums = [job.step(|| x.dot(&x)).re, job.step(|| x.norm(Norm::Two))];
    job.results.borrow_mut().extend(sums);
}

fn bases(job: &Job) {
    let (context, sizes) = (job.context, DenseShape { dim: 1, components: 2, nodes: 3, points: 2 });
    let dense = job.step(|| BasisSpec::dense(Family::H1, sizes, &random(1, 6), &random(2, 6), &[0.2, 0.7], &[0.5; 2]));
    // The second takes a GPU's general path.
    let [tuned, general] = [shape(3, 1, 3, 4), shape(2, 1, 3, 64)]
        .map(|shape| job.step(|| context.lagrange_basis(F64, shape, Quadrature::Gauss)));
    let both = Modes::GRAD | Modes::WEIGHT;
    for (basis, modes) in [(tuned, both), (general, Modes::GRAD), (context.basis(dense), both)] {
        let (task, (nodes, points)) = (BasisTask::forward(modes), basis.lengths(BasisTask::forward(modes), 1).unwrap());
        let input = job.random(F64, nodes);
        job.output(F64, points, |output| basis.apply(task, 1, Some(&input), output));
    }
}

fn restrictions(job: &Job) {
    let (restriction, nodes, elements) = (job.line().restriction, job.random(F64, 7), job.random(F64, 9));
    job.output(F64, 9, |output| restriction.gather(Layout::ElementMajor, &nodes, output));
    job.output(F64, 7, |output| restriction.scatter(Layout::ElementMajor, &elements, output));
    job.output(F64, 7, |output| restriction.multiplicity(output));
}

fn operators(job: &Job) {
    let ((function, builder), x) = (job.scaling(job.at_each_point(3, 4)), job.random(F64, 7));
    let [fused, unfused] = [builder.clone(), builder.unfused()].map(|own| job.step(|| own.clone().build()));
    let (sum, subset) = (Operator::composite([&fused, &unfused]), job.step(|| fused.subset(&[0, 2])));
    let many = Operator::composite([&fused; 3]);
    [fused, sum, subset, many.clone(), many].iter().for_each(|operator| job.output(F64, 7, |y| operator.apply(&x, y)));
    job.output(F64, 7, |y| function.apply(7, &[&x, &x], &[y]));
}

fn models(job: &Job) {
    let (space, x) = (job.line(), job.random(F64, 7));
    let coordinates = Arc::new(job.step(|| job.context.vector_from(&[0.0, 0.9, 2.0, 3.1, 4.0, 5.0, 6.5])));
    let (mesh, model) = (Mesh { space: space.clone(), coordinates }, || Model::Diffusion { conductivity: 2.0.into() });
    let operator = job.step(|| Operator::model(model(), &mesh, &space));
    job.output(F64, 7, |y| operator.apply(&x, y));
    job.step(|| mesh.coordinates.scale(2.0));
    job.output(F64, 7, |y| operator.diagonal(y));
    job.output(F64, 27, |values| operator.assemble(values));
    let points = job.at_each_point(3, 4).restriction.unwrap();
    job.output(F64, 12, |matrices| operator.linearise(&points, matrices));
}

fn at_points(job: &Job) {
    let (points, x) = (Points::new(&[2, 0, 3]).unwrap(), job.random(F64, 7));
    let builder = job.scaling(job.at_each_point(5, 1)).1.at_points(&points, job.at_each_point(5, 1));
    let operator = job.step(|| builder.clone().build());
    job.output(F64, 7, |y| operator.apply(&x, y));
    let (basis, places, nodes) = (job.line().basis, job.random(F64, 5), job.random(F64, 9));
    job.output(F64, 5, |y| basis.apply_at_points(BasisTask::forward(Modes::INTERP), &points, &places, &nodes, y));
}

fn products(job: &Job) {
    let (context, a) = (job.context, job.random(C64, 2000));
    // A GPU cuts so long a sum among blocks.
    job.output(C64, 4, |c| {
        context.gemm(GemmShape::new(2, 2, 1000), 1.0, a.matrix(2), a.matrix(1000), 0.0, c.matrix(2))
    });
    let update =
        UpdateShape { order: Order::ColumnMajor, triangle: Triangle::Lower, transpose: Transpose::No, n: 3, k: 2 };
    job.output(C64, 9, |c| context.her2k(update, 2.0, a.matrix(3), a.matrix(3).at(7), 0.0, c.matrix(3)));
    let batch = job.step(|| context.gemm_batch(C64, GemmShape::new(2, 2, 2), [2; 3], [&[0, 3], &[5, 1], &[4, 0]]));
    job.output(C64, 8, |c| batch.apply(1.0, 0.0, Some([&a, &a, c])));
}

pub fn contractions(job: &Job) {
    let [o, u] = &[&[0, 1, 2][..], &[0, 1, 3]].map(|boundaries| Tiling::new(boundaries).unwrap());
    let cases = [
        ("icjd,abcd->iajb", None, false),
        ("icjd,abcd->iajb", Some(Memory::Host), false),
        ("icjd,abcd->iajb", None, true),
    ];
    for (expression, memory, pair_symmetry) in cases.into_iter().filter(|case| !case.2 || job.ranks.is_none()) {
        let [t, v, r] =
            [(None, [o, u, o, u]), (memory, [u; 4]), (None, [o, u, o, u])].map(|(at, own)| job.tensor(at, &own));
        if pair_symmetry {
            [&t, &v].iter().for_each(|tensor| job.step(|| tensor.vector().fill(0.5)));
        }
        let options = ContractionOptions { pair_symmetry, workspace: 1 << 16 };
        let plan = job.step(|| job.context.contraction(expression, &t, &v, &r, options));
        job.step(|| plan.apply(2.0, &t, &v, 0.0, &r));
        job.keep(r.vector());
    }
}

fn transforms(job: &Job) {
    let real = job.step(|| job.context.fft(F64, &FftShape::new(FftKind::RealToComplex, &[3, 4])));
    let prime = job.step(|| job.context.fft(C64, &FftShape::new(FftKind::Convolution, &[37])));
    let (reals, values) = (job.random(F64, 12), job.random(C64, 37));
    job.output(C64, 9, |spectrum| real.apply(&reals, spectrum));
    job.output(C64, 37, |output| prime.convolve(&values, &values, output));
}

pub fn projections(job: &Job) {
    let (context, lattice, waves, phase) =
        (job.context, Lattice::new(&[3, 2, 2], 2), ball(2, 1, 0.0), job.random(C64, 6));
    for momenta in [Momenta::Vectors(&waves), Momenta::Phases(&[&phase])] {
        let plan = job.step(|| match job.ranks {
            None => context.projection(C64, &lattice, momenta),
            Some(ranks) => context.projection_across(ranks, C64, &lattice, &[0..3, 0..2, ranks.share(2)], momenta),
        });
        let field = job.random(C64, plan.field_len());
        job.output(C64, plan.result_len(), |result| plan.apply(&field, result));
    }
}
