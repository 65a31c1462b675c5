//! Dense bases, and oriented restrictions in operators.

use std::sync::Arc;

use rand::RngExt;
use rayon::prelude::*;
use sumfact::ErrorKind::*;
use sumfact::Family::{H1, Hcurl, Hdiv};
use sumfact::FieldMode::{Curl, Div, Grad, Interp};
use sumfact::ScalarType::{F32, F64};
use sumfact::{
    BasisSpec, BasisTask, DenseShape, FieldMode, Layout, Mesh, Model, Modes, Operator, RestrictionShape,
    RestrictionSpec, Space,
};

use crate::Subject;
use crate::basis::check;
use crate::data::{download, poisoned, refused, upload};
use crate::fuzz::each_seed;
use crate::operator::{check_fused, helmholtz};
use crate::problem::Oriented::{Signs, Tridiagonal};
use crate::problem::{Case, Field, Nodes};

crate::suite!(&Subject:
    every_family_alone,
    every_family_in_an_operator,
    large_elements,
    more_values_than_registers,
    random_sizes,
    tensor_and_dense_bases_in_one_operator,
    oriented_tensor_fields,
    unfused_and_deterministic,
    built_in_operators_on_tetrahedra,
    mistakes,
);

fn every_family_alone(subject: &Subject) {
    let cases =
        [(H1, 3, 2, [10, 2], F64), (Hdiv, 2, 1, [7, 3], F32), (Hcurl, 3, 3, [21, 3], F64), (Hcurl, 2, 1, [3, 2], F64)];
    for (index, (family, dim, components, [nodes, q], scalar)) in cases.into_iter().enumerate() {
        let case = Case { scalar, ..Case::new(dim, q, 0, &[], &[]) };
        let basis = subject.context.basis(case.basis(&Field::active(Interp, components, nodes).dense(family)));
        let (derivative, layout) = (family.derivative(), Layout::ALL[index % 3]);
        let tasks = [
            BasisTask::forward(derivative | Modes::WEIGHT),
            BasisTask::transposed(Modes::INTERP | derivative),
            BasisTask { transposed: index % 2 == 0, ..BasisTask::forward(Modes::INTERP).adding() },
        ];
        tasks.iter().for_each(|task| check(&basis, task.with_layout(layout), subject.scaled(1003, 67)));
        check(&basis, tasks[1].with_layout(layout), 1);
    }
}

/// Values and a derivative, in and out.
pub fn both(unknown: Field, dim: usize, q: usize, elements: usize) -> Case {
    let value = Field { mode: Interp, ..unknown };
    Case::new(dim, q, elements, &[value, unknown, Field::data(2)], &[unknown, value])
}

fn every_family_in_an_operator(subject: &Subject) {
    let (elements, [mass, diffusion]) =
        (subject.scaled(403, 67), [Interp, Grad].map(|mode| Field::active(mode, 1, 4).dense(H1)));
    let cases = [
        Case::new(1, 4, elements, &[mass, Field::data(1)], &[mass]),
        both(Field { components: 2, nodes: Nodes::Crowded, ..diffusion }, 2, 2, elements),
        Case::new(3, 3, 19, &[Field { p: 35, ..diffusion }, Field::data(6)], &[Field { p: 35, ..diffusion }]),
        both(Field::active(Div, 1, 8).dense(Hdiv).oriented(Signs), 2, 3, elements),
        both(Field::active(Curl, 1, 20).dense(Hcurl).oriented(Tridiagonal), 3, 2, 21),
        Case { scalar: F32, ..both(Field::active(Curl, 2, 3).dense(Hcurl).oriented(Signs), 2, 4, 17) },
        Case::new(
            2,
            3,
            9,
            &[Field::passive(Grad, 2, 6, Nodes::Blocked).dense(H1), Field::WEIGHT.dense(H1)],
            &[Field::data(11), mass],
        ),
    ];
    cases.iter().for_each(|case| _ = check_fused(&subject.context, case));
}

fn large_elements(subject: &Subject) {
    let cases = [
        Case { scalar: F32, ..both(Field::active(Grad, 3, 35).dense(H1), 3, 3, 17) },
        both(Field::active(Curl, 1, 144).dense(Hcurl).oriented(Signs), 3, subject.scaled(5, 3), 18),
        // A GPU's shared memory cannot hold this one.
        Case::new(1, 5, 3, &[Field::active(Interp, 1, 2000).dense(H1)], &[Field::active(Interp, 1, 9).dense(H1)]),
    ];
    cases.iter().for_each(|case| _ = check_fused(&subject.context, case));
}

/// NVIDIA's assembler gives these wrong code if it is left to choose few registers.
fn more_values_than_registers(subject: &Subject) {
    for (components, nodes) in [(9, 20), (16, 10), (12, 35)].into_iter().take(subject.scaled(3, 1)) {
        let unknown = Field::active(Grad, components, nodes).dense(H1);
        check_fused(&subject.context, &Case::new(3, 3, 17, &[unknown, Field::data(6)], &[unknown]));
    }
}

/// Mostly for a vendor's compiler, whose faults show in few shapes.
fn random_sizes(subject: &Subject) {
    let mut cases = Vec::new();
    each_seed(subject.scaled(32, 1) as u64, |rng| {
        let dim = rng.random_range(1..=3usize);
        let (family, mode) = [(H1, Interp), (H1, Grad), (Hdiv, Interp), (Hcurl, Curl)]
            [rng.random_range(0..if dim == 1 { 2 } else { 4 })];
        let [components, nodes, q, elements] =
            [48 / dim, 60, [70, 8, 4][dim - 1], 40].map(|most| rng.random_range(1..=subject.scaled(most, most.min(5))));
        let unknown = Field::active(mode, components, nodes).dense(family);
        let case = Case::new(dim, q, elements, &[unknown, Field::data(rng.random_range(1..=12))], &[unknown]);
        cases.push(Case { scalar: if rng.random_bool(0.2) { F32 } else { F64 }, ..case });
    });
    let context = &subject.context;
    cases.par_iter().for_each(|case| _ = check_fused(context, case));
}

/// Report 1882 in libCEED's tracker.
fn tensor_and_dense_bases_in_one_operator(subject: &Subject) {
    let (tensor, dense) = (Field::active(Grad, 2, 3), Field::active(Div, 1, 5).dense(Hdiv));
    check_fused(&subject.context, &Case::new(2, 4, 23, &[tensor, dense, Field::WEIGHT], &[dense, tensor]));
    // On a GPU, a tensor basis this large runs on its own.
    let problem = Case::new(3, 3, 3, &[Field::active(Interp, 1, 6), Field::data(1)], &[dense]).on(&subject.context);
    problem.check(&problem.builder.clone().build().unwrap());
}

fn oriented_tensor_fields(subject: &Subject) {
    let mut signed = helmholtz(3, 2, [3, 4], 11);
    signed.inputs[..2].iter_mut().chain(&mut signed.outputs).for_each(|field| field.oriented = Signs);
    let (at_points, mixed) = (Field::data(2).oriented(Tridiagonal), Field::active(Interp, 1, 4).oriented(Tridiagonal));
    let cases = [signed, Case::new(3, 6, 10, &[mixed, at_points], &[mixed, at_points, Field::data(1).oriented(Signs)])];
    cases.iter().for_each(|case| _ = check_fused(&subject.context, case));
}

fn unfused_and_deterministic(subject: &Subject) {
    let case = both(Field::active(Curl, 1, 6).dense(Hcurl).oriented(Tridiagonal), 3, 2, subject.scaled(9001, 70));
    let problem = case.on(&subject.context);
    problem.check(&problem.builder.clone().unfused().build().unwrap());
    let results = [1, 3].map(|threads| {
        let context = subject.deterministic(threads);
        let ((problem, operator), x) = (check_fused(&context, &case), crate::data::random(2, problem.len));
        let y = poisoned(&context, F64, problem.len);
        operator.apply(&upload(&context, F64, &x), &y).unwrap();
        download(&y)
    });
    assert!(results[0] == results[1]);
}

/// A box of 2 x 3 x 4, cut into six linear tetrahedra.
fn built_in_operators_on_tetrahedra(subject: &Subject) {
    let context = &subject.context;
    let corners = [[0, 1, 3, 7], [0, 2, 6, 7], [0, 4, 5, 7], [0, 5, 1, 7], [0, 3, 2, 7], [0, 6, 4, 7]];
    let space = |components: usize| {
        let slopes = [-1.0, 1.0, 0.0, 0.0, -1.0, 0.0, 1.0, 0.0, -1.0, 0.0, 0.0, 1.0];
        let shape = DenseShape { dim: 3, components, nodes: 4, points: 1 };
        let basis = context.basis(BasisSpec::dense(H1, shape, &[0.25; 4], &slopes, &[0.25; 3], &[1.0 / 6.0]).unwrap());
        let shape = RestrictionShape { elements: 6, size: 4, components, len: 8 * components };
        Space {
            restriction: context
                .restriction(RestrictionSpec::offsets(shape, 8, corners.as_flattened()).unwrap())
                .unwrap(),
            basis,
        }
    };
    let places: Vec<f64> =
        (0..24).map(|index| f64::from((index % 8) >> (index / 8) & 1) * f64::from(2 + index / 8)).collect();
    let mesh = Mesh { space: space(3), coordinates: Arc::new(upload(context, F64, &places)) };
    let energy = |model: Model, u: &[f64]| {
        let (u, product) = (upload(context, F64, u), poisoned(context, F64, 8));
        Operator::model(model, &mesh, &space(1)).unwrap().apply(&u, &product).unwrap();
        u.dot(&product).unwrap().re
    };
    let sloped: Vec<f64> = (0..8).map(|node| places[node] + 2.0 * places[16 + node]).collect();
    assert!((energy(Model::Mass { density: 1.0.into() }, &[1.0; 8]) - 24.0).abs() < 1e-13);
    assert!((energy(Model::Diffusion { conductivity: 1.0.into() }, &sloped) - 5.0 * 24.0).abs() < 1e-12);
}

fn mistakes(subject: &Subject) {
    let (shape, ones) = (DenseShape { dim: 2, components: 1, nodes: 3, points: 1 }, [1.0; 6]);
    refused(
        BasisSpec::dense(Hdiv, shape, &ones[..3], &ones[..3], &ones[..2], &[1.0]),
        Length,
        "interp has 3 entries; expected 6",
    );
    refused(
        BasisSpec::dense(Hdiv, shape, &ones, &[0.0, f64::NAN, 0.0], &ones[..2], &[1.0]),
        InvalidArgument,
        "derivative[1]",
    );
    refused(
        BasisSpec::dense::<f64>(H1, DenseShape { nodes: 5000, ..shape }, &[], &[], &[], &[]),
        SizeOverflow,
        "nodes is 5000",
    );

    let basis = subject.context.basis(BasisSpec::dense(Hdiv, shape, &ones, &ones[..3], &ones[..2], &[1.0]).unwrap());
    let (nodes, points) = (upload(&subject.context, F64, &[1.0; 3]), upload(&subject.context, F64, &[7.0; 2]));
    refused(
        basis.apply(BasisTask::forward(Modes::GRAD), 1, Some(&nodes), &points),
        Unsupported,
        "of an Hdiv basis is div",
    );
    assert_eq!(download(&points), [7.0; 2]);
    let curl_of_tensor = Case::new(2, 2, 1, &[Field::active(FieldMode::Curl, 1, 2)], &[Field::data(1)]);
    refused(curl_of_tensor.on(&subject.context).builder.build(), Unsupported, "field \"field 0\": the mode is curl");
}
