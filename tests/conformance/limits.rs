//! Sizes past the limits in docs/limits.md, and sizes within them that memory cannot hold.
//!
//! Each case has a process with a cap on memory and time, so that an abort or a long loop fails the test.

use std::sync::Arc;

use sumfact::ErrorKind::{InvalidArgument, OutOfMemory, SizeOverflow};
use sumfact::ScalarType::{C64, F64};
use sumfact::{
    BasisSpec, BasisTask, Context, DenseShape, ErrorKind, Family, FftKind, FftShape, FieldMode, GemmShape, Lattice,
    Mesh, Model, Modes, Momenta, Number, Operand, Operator, Physics, Point, Points, Quadrature, RestrictionShape,
    RestrictionSpec, Result, Signature, Space, Tiling, Vector, Waves,
};

use crate::child;
use crate::data::shape;
use crate::emulated::{Emulated, H100};
use crate::emulator::Machine;

crate::suite!(&Arc<Machine>: each_refusal_is_immediate);

const CAP_BYTES: u64 = 1 << 30;
const CAP_SECONDS: u64 = 5;
const HUGE: usize = 1 << 40;

struct Ones;

impl Physics for Ones {
    fn evaluate<R: Number>(&self, point: &mut impl Point<R>) {
        point.set_output(0, 0, 1.0.into());
    }
}

fn basis(context: &Context, [dim, components, p, q]: [usize; 4]) -> Result<sumfact::Basis> {
    context.lagrange_basis(F64, shape(dim, components, p, q), Quadrature::Gauss)
}

fn function(context: &Context, inputs: usize, size: usize) -> Result<()> {
    let signature =
        (0..inputs).fold(Signature::default(), |all, input| all.input(&input.to_string(), size, FieldMode::None));
    context.physics(F64, signature.output("v", 1, FieldMode::None), Ones).map(drop)
}

fn one(context: &Context) -> Result<Vector> {
    context.vector_from(&[1.0])
}

/// That many elements, which all have the same nodes.
fn repeated(context: &Context, elements: usize, size: usize) -> Result<sumfact::Restriction> {
    context.restriction(RestrictionSpec::strided(
        RestrictionShape { elements, size, components: 1, len: size },
        [1, 0, 0],
    )?)
}

/// Integrates the weights of one element with that many points a side.
fn weighing(context: &Context, q: usize) -> Result<()> {
    let signature = Signature::default().input("weights", 1, FieldMode::Weight).output("v", 1, FieldMode::Interp);
    let (function, basis) = (context.physics(F64, signature, Ones)?, basis(context, [3, 1, 1, q])?);
    let unknown = Operand::active(&repeated(context, 1, 1)?).with_basis(&basis);
    let operator =
        Operator::builder(&function).field("weights", Operand::weights(&basis)).field("v", unknown).build()?;
    operator.apply(None, &one(context)?)
}

fn mass(context: &Context, elements: usize) -> Result<Operator> {
    let space = Space { restriction: repeated(context, elements, 3)?, basis: basis(context, [1, 1, 3, 3])? };
    let mesh = Mesh { space: space.clone(), coordinates: Arc::new(context.vector_from(&[0.0, 1.0, 2.0])?) };
    Operator::model(Model::Mass { density: 1.0.into() }, &mesh, &space)
}

/// The plan may be what fails, or else its vectors.
fn transform(context: &Context, kind: FftKind, lengths: &[usize]) -> Result<()> {
    let plan = context.fft(C64, &FftShape::new(kind, lengths))?;
    let [input, output] = [(); 2].map(|()| context.vector(C64, lengths.iter().product()));
    let input = input?;
    input.fill(1.0).and_then(|()| plan.apply(&input, &output?))
}

fn project(context: &Context, extents: &[usize], words: usize) -> Result<()> {
    let waves = Waves { vectors: vec![1.0; extents.len() - 1], sign: 1, source: vec![0.0; extents.len() - 1] };
    let plan = context.projection(C64, &Lattice::new(extents, words), Momenta::Vectors(&waves))?;
    context.vector(C64, plan.field_len())?.fill(1.0)
}

type Case = (ErrorKind, fn(&Context) -> Result<()>);

const CASES: &[Case] = &[
    (InvalidArgument, |_| Context::new("cpu:threads=1025").map(drop)),
    (SizeOverflow, |context| context.vector(F64, 1 << 60).map(drop)),
    (SizeOverflow, |context| basis(context, [3, 1, 513, 2]).map(drop)),
    (SizeOverflow, |context| basis(context, [3, 1, 2, HUGE]).map(drop)),
    (SizeOverflow, |context| basis(context, [1, (1 << 20) + 1, 2, 2]).map(drop)),
    (SizeOverflow, |_| {
        let sizes = DenseShape { dim: 1, components: 1, nodes: 4097, points: 1 };
        BasisSpec::dense::<f64>(Family::H1, sizes, &[], &[], &[], &[]).map(drop)
    }),
    (SizeOverflow, |context| {
        let (task, nodes) = (BasisTask::forward(Modes::INTERP), context.vector_from(&[1.0; 65])?);
        basis(context, [1, 1, 65, 65])?.apply_at_points(
            task,
            &Points::new(&[1])?,
            &one(context)?,
            &nodes,
            &one(context)?,
        )
    }),
    (SizeOverflow, |_| Points::new(&[1 << 31]).map(drop)),
    (SizeOverflow, |_| Points::new(&[1, 1])?.padded(1 << 30).map(drop)),
    (SizeOverflow, |_| {
        RestrictionSpec::offsets(RestrictionShape { elements: 1 << 32, size: 1, components: 1, len: 1 }, 1, [0])
            .map(drop)
    }),
    (SizeOverflow, |context| repeated(context, 1 << 32, 1)?.multiplicity(&one(context)?)),
    (SizeOverflow, |context| function(context, 96, 1)),
    (SizeOverflow, |context| function(context, 1, 4096)),
    (SizeOverflow, |context| context.tensor(F64, &[&Tiling::even(2, 1)?; 9]).map(drop)),
    (SizeOverflow, |context| context.tensor(F64, &[&Tiling::even(HUGE, 1)?; 2]).map(drop)),
    (SizeOverflow, |context| transform(context, FftKind::Forward, &[(1 << 30) + 1])),
    (SizeOverflow, |context| transform(context, FftKind::Forward, &[1 << 30; 3])),
    (SizeOverflow, |context| project(context, &[HUGE, HUGE], 1)),
    (InvalidArgument, |context| project(context, &[2; 6], 1)),
    (ErrorKind::Length, |context| {
        let (a, c) = (one(context)?, one(context)?);
        context.gemm(GemmShape::new(HUGE, HUGE, 1), 1.0, a.matrix(HUGE), a.matrix(1), 0.0, c.matrix(HUGE))
    }),
    (OutOfMemory, |context| context.vector(F64, HUGE)?.fill(1.0)),
    (OutOfMemory, |context| context.buffer(HUGE)?.get(context.memory(), sumfact::Access::Write).map(drop)),
    (OutOfMemory, |context| {
        let (basis, weights) = (basis(context, [3, 1, 512, 512])?, context.vector(F64, 1 << 27)?);
        basis.apply(BasisTask::forward(Modes::WEIGHT), 1, None, &weights)
    }),
    (OutOfMemory, |context| weighing(context, 512)),
    (OutOfMemory, |context| repeated(context, 1 << 31, 1)?.multiplicity(&one(context)?)),
    (OutOfMemory, |context| mass(context, HUGE)?.diagonal(&context.vector(F64, 3)?)),
    (OutOfMemory, |context| {
        let (task, points, places) =
            (BasisTask::forward(Modes::INTERP), Points::new(&[1 << 30])?, context.vector(F64, 1 << 30)?);
        places.fill(0.0)?;
        basis(context, [1, 1, 1, 1])?.apply_at_points(
            task,
            &points,
            &places,
            &one(context)?,
            &context.vector(F64, 1 << 30)?,
        )
    }),
    // The caller's own array takes more than half of the cap, so that no copy of it fits.
    (OutOfMemory, |_| Points::new(&vec![0; 75 << 20]).map(drop)),
    (OutOfMemory, |context| {
        let flips = vec![false; 300 << 20];
        RestrictionSpec::clone(repeated(context, flips.len(), 1)?.spec()).oriented(&flips).map(drop)
    }),
    (OutOfMemory, |context| {
        let offsets = vec![0; 75 << 20];
        context.gemm_batch(F64, GemmShape::new(0, 0, 0), [1; 3], [&offsets; 3]).map(drop)
    }),
    (OutOfMemory, |_| Tiling::even(HUGE, HUGE).map(drop)),
    (OutOfMemory, |context| context.tensor(F64, &[&Tiling::even(1 << 20, 9)?; 2]).map(drop)),
    (OutOfMemory, |context| transform(context, FftKind::Forward, &[1 << 30])),
    (OutOfMemory, |context| transform(context, FftKind::Forward, &[(1 << 30) - 35])),
    (OutOfMemory, |context| transform(context, FftKind::Forward, &[16_777_259])),
    (OutOfMemory, |context| transform(context, FftKind::Forward, &[1 << 15; 3])),
    (OutOfMemory, |context| transform(context, FftKind::ComplexToReal, &[1 << 30])),
    (OutOfMemory, |context| project(context, &[1 << 12; 4], 12)),
    (OutOfMemory, |context| project(context, &[HUGE, 2], 1)),
    (OutOfMemory, |context| project(context, &[2, HUGE], 1)),
    (OutOfMemory, |context| project(context, &[2, 2, HUGE, 2], 1)),
    (OutOfMemory, |context| project(context, &[2, 2], HUGE)),
];

fn each_refusal_is_immediate(_: &Arc<Machine>) {
    let cases = ["cpu:threads=1", "emulated"].into_iter().flat_map(|on| (0..CASES.len()).map(move |case| (on, case)));
    let fails =
        |&(on, case): &(&str, usize)| !child::command("limits", &[on, &case.to_string()]).status().unwrap().success();
    assert_eq!(cases.filter(fails).collect::<Vec<_>>(), []);
}

pub fn in_child(arguments: &[String]) {
    let driver = Emulated::new(Arc::new(Machine::new(crate::emulator::Limits { memory_bytes: 1 << 28, ..H100 })));
    let (kind, case) = CASES[arguments[1].parse::<usize>().unwrap()];
    let context = match arguments[0].as_str() {
        "emulated" => Context::from_backend(driver.unchecked()),
        resource => Context::new(resource).unwrap(),
    };
    child::limit(libc::RLIMIT_CORE, 0);
    child::limit(libc::RLIMIT_AS, CAP_BYTES);
    child::limit(libc::RLIMIT_CPU, CAP_SECONDS);
    let error = case(&context).expect_err(&format!("{arguments:?}"));
    assert_eq!(error.kind(), kind, "{arguments:?}: {error}");
}
