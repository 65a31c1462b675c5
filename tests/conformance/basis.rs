//! Bases against the dense reference, and against what the mathematics promises.

use approx::assert_relative_eq;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sumfact::ScalarType::{F32, F64};
use sumfact::{Basis, BasisShape, BasisSpec, BasisTask, Layout, Modes, Quadrature, ScalarType};

use crate::data::{REALS, download, poisoned, random, shape, upload};
use crate::reference::Dense;
use crate::{Processor, Subject};

crate::suite!(&Subject:
    every_task_in_every_layout,
    degrees_in_3d,
    degrees_in_1d_and_2d,
    sizes_that_broke_other_libraries,
    one_node_or_one_point,
    sizes_past_the_tuned_kernels,
    matrices_with_no_symmetry,
    a_tiny_perturbation_is_not_taken_for_symmetry,
    collocated_points,
    derivatives_that_are_the_identity_or_the_values,
    batches_of_many_sizes,
    random_cases,
    polynomials_are_exact,
    quadrature_is_exact,
    the_transpose_is_the_adjoint,
    weights_sum_to_the_volume,
    the_mass_matrix_sums_to_the_volume,
    tails_are_kept_forward_and_zeroed_transposed,
    no_elements,
    an_element_does_not_infect_its_neighbours,
    threads_share_a_basis,
);

pub const INTERP: BasisTask = BasisTask::forward(Modes::INTERP);
pub const GRAD: BasisTask = BasisTask::forward(Modes::GRAD);
const BOTH: Modes = Modes::INTERP.union(Modes::GRAD);
const EVERY_MODE: Modes = BOTH.union(Modes::WEIGHT);
const FOUR_TASKS: [BasisTask; 4] =
    [INTERP, BasisTask::transposed(Modes::INTERP), GRAD, BasisTask::transposed(Modes::GRAD)];
const STACKED_TASKS: [BasisTask; 2] = [BasisTask::forward(BOTH), BasisTask::transposed(BOTH)];
/// Past this many multiplications, the reference checks a sample of the output.
const REFERENCE_BUDGET: usize = 4_000_000;

pub fn lagrange(subject: &Subject, scalar: ScalarType, shape: BasisShape) -> Basis {
    subject.context.lagrange_basis(scalar, shape, Quadrature::Gauss).unwrap()
}

fn arbitrary(subject: &Subject, scalar: ScalarType, shape: BasisShape) -> Basis {
    let (entries, q) = (shape.p * shape.q, shape.q);
    let [a, b, c, d] = [(1, entries), (2, entries), (3, q), (4, q)].map(|(seed, len)| random(seed, len));
    let single = |values: &[f64]| values.iter().map(|&value| value as f32).collect::<Vec<_>>();
    let spec = match scalar {
        F32 => BasisSpec::new(shape, &single(&a), &single(&b), &single(&c), &single(&d)),
        _ => BasisSpec::new(shape, &a, &b, &c, &d),
    };
    subject.context.basis(spec.unwrap())
}

fn apply(basis: &Basis, task: BasisTask, elements: usize, input: &[f64], old: Option<&[f64]>) -> Vec<f64> {
    let (context, scalar) = (basis.context(), basis.spec().scalar());
    let input = (task.modes != Modes::WEIGHT).then(|| upload(context, scalar, input));
    let output = match old {
        Some(old) => upload(context, scalar, old),
        None => poisoned(context, scalar, basis.lengths(task, elements).unwrap().1),
    };
    basis.apply(task, elements, input.as_ref(), &output).unwrap();
    download(&output)
}

/// Compares one application, on random data and into a poisoned output, with the reference.
pub fn check(basis: &Basis, task: BasisTask, elements: usize) {
    let dense = Dense::new(basis.spec(), task, elements);
    let (input_len, output_len) = dense.lengths();
    assert_eq!(basis.lengths(task, elements).unwrap(), (input_len, output_len));
    let (input, old) = (random(elements as u64, input_len), task.add.then(|| random(7, output_len)));
    let output = apply(basis, task, elements, &input, old.as_deref());

    let case = format!("{basis:?}, {task}, {elements} elements");
    assert_eq!(output.iter().position(|value| !value.is_finite()), None, "{case}: an entry was not written");
    let row_len = (input_len / elements / basis.spec().shape().components).max(1);
    let (mut rng, affordable) = (StdRng::seed_from_u64(5), (REFERENCE_BUDGET / row_len).max(20));
    let indices: Vec<usize> = match affordable >= output_len {
        true => (0..output_len).collect(),
        false => (0..affordable).map(|_| rng.random_range(0..output_len)).chain([0, output_len - 1]).collect(),
    };
    for index in indices {
        let (expected, scale) = dense.output(&input, index);
        let expected = expected + old.as_ref().map_or(0.0, |old| old[index]);
        let tolerance = 16.0 * basis.spec().scalar().epsilon() * (scale + f64::from(task.add));
        assert!(
            (output[index] - expected).abs() <= tolerance,
            "{case}: entry {index} is {}, not {expected}",
            output[index]
        );
    }
}

fn every_task_in_every_layout(subject: &Subject) {
    let basis = lagrange(subject, F64, shape(3, 2, 3, 4));
    for layout in Layout::ALL {
        for modes in (1..32).filter_map(Modes::from_bits).filter(|modes| EVERY_MODE.contains(*modes)) {
            let transposed = (!modes.contains(Modes::WEIGHT)).then_some(BasisTask::transposed(modes));
            for task in transposed.into_iter().chain([BasisTask::forward(modes)]) {
                check(&basis, task.with_layout(layout), 37);
                check(&basis, task.with_layout(layout).adding(), 19);
            }
        }
    }
}

fn degrees_in_3d(subject: &Subject) {
    let degrees = if subject.processor == Processor::EmulatedGpu {
        (1..=8).chain([15]).collect::<Vec<_>>()
    } else {
        (1..=17).collect()
    };
    for degree in degrees {
        let basis = lagrange(subject, F64, shape(3, 1, degree + 1, degree + 2));
        FOUR_TASKS.into_iter().for_each(|task| check(&basis, task, 2 + 9000 / (degree + 2).pow(3)));
    }
}

fn degrees_in_1d_and_2d(subject: &Subject) {
    for (dim, scalar) in [(1, F64), (1, F32), (2, F64), (2, F32)] {
        for p in (2..=18).step_by(subject.scaled(1, 7)) {
            let basis = lagrange(subject, scalar, shape(dim, 1, p, p + 1 - p % 3));
            STACKED_TASKS.into_iter().for_each(|task| check(&basis, task, 301));
        }
    }
}

fn sizes_that_broke_other_libraries(subject: &Subject) {
    for shape in [shape(3, 1, 6, 7), shape(3, 3, 6, 11), shape(3, 1, 4, 2)] {
        let basis = lagrange(subject, F64, shape);
        STACKED_TASKS.into_iter().for_each(|task| check(&basis, task, 8));
    }
}

fn one_node_or_one_point(subject: &Subject) {
    for shape in [shape(3, 2, 1, 1), shape(2, 1, 1, 3), shape(3, 1, 3, 1), shape(1, 1, 1, 1)] {
        let basis = lagrange(subject, F64, shape);
        STACKED_TASKS.into_iter().for_each(|task| check(&basis, task, 21));
    }
}

fn sizes_past_the_tuned_kernels(subject: &Subject) {
    let side = subject.scaled(64, 33);
    let cases = [
        (F64, shape(1, 2, 64, 64), Layout::ElementMajor, 70),
        (F64, shape(1, 1, 200, 65), Layout::ComponentMajor, 9),
        (F32, shape(2, 2, 64, 33), Layout::ElementFastest, 9),
        (F64, shape(2, 1, 3, 64), Layout::ElementMajor, 9),
        (F64, shape(3, 1, side, subject.scaled(64, 5)), Layout::ElementMajor, subject.scaled(9, 2)),
        (F64, shape(3, 2, 2, side), Layout::ElementFastest, subject.scaled(5, 1)),
    ];
    for (scalar, shape, layout, elements) in cases {
        let basis = lagrange(subject, scalar, shape);
        check(&basis, BasisTask::forward(EVERY_MODE).with_layout(layout), elements);
        check(&basis, BasisTask::transposed(BOTH).with_layout(layout).adding(), elements);
    }
}

fn matrices_with_no_symmetry(subject: &Subject) {
    for (scalar, shape) in
        [(F64, shape(3, 1, 4, 5)), (F32, shape(3, 1, 5, 3)), (F64, shape(2, 3, 7, 7)), (F64, shape(1, 1, 20, 9))]
    {
        let basis = arbitrary(subject, scalar, shape);
        check(&basis, BasisTask::forward(EVERY_MODE), 18);
        check(&basis, BasisTask::transposed(BOTH), 18);
    }
}

fn a_tiny_perturbation_is_not_taken_for_symmetry(subject: &Subject) {
    for (quadrature, perturbed) in [(Quadrature::Gauss, 0), (Quadrature::Gauss, 1), (Quadrature::GaussLobatto, 0)] {
        let shape = shape(3, 1, 4, if quadrature == Quadrature::Gauss { 5 } else { 4 });
        let exact = BasisSpec::lagrange(F64, shape, quadrature).unwrap();
        let mut matrices = [exact.interp().to_vec(), exact.grad().to_vec()];
        matrices[perturbed][1] += 1e-10;
        let spec = BasisSpec::new(shape, &matrices[0], &matrices[1], exact.points(), exact.weights()).unwrap();
        check(&subject.context.basis(spec), BasisTask::forward(BOTH), 9);
    }
}

fn collocated_points(subject: &Subject) {
    let basis = subject.context.lagrange_basis(F64, shape(3, 2, 4, 4), Quadrature::GaussLobatto).unwrap();
    for task in FOUR_TASKS.into_iter().chain(STACKED_TASKS).chain([INTERP.adding()]) {
        check(&basis, task, 23);
    }
    check(&basis, INTERP.with_layout(Layout::ComponentMajor).adding(), 23);
    check(&basis, BasisTask::forward(Modes::INTERP | Modes::WEIGHT).with_layout(Layout::ElementFastest), 23);
}

fn derivatives_that_are_the_identity_or_the_values(subject: &Subject) {
    let (identity, mixing) = ([1.0, 0.0, 0.0, 1.0], [0.75, 0.25, 0.25, 0.75]);
    for (dim, interp, grad) in [
        (3, mixing, mixing),
        (3, identity, identity),
        (2, identity, identity),
        (1, identity, identity),
        (3, mixing, identity),
    ] {
        let basis = subject
            .context
            .basis(BasisSpec::new(shape(dim, 1, 2, 2), &interp, &grad, &[-0.5, 0.5], &[1.0; 2]).unwrap());
        STACKED_TASKS.into_iter().for_each(|task| check(&basis, task, 9));
    }
}

/// The largest batches are split among threads, and written past the caches.
fn batches_of_many_sizes(subject: &Subject) {
    for (scalar, layout) in REALS.into_iter().flat_map(|scalar| Layout::ALL.map(|layout| (scalar, layout))) {
        let basis = lagrange(subject, scalar, shape(3, 2, 3, 4));
        for elements in [1, 2, 7, 8, 9, 16, 17, 33, 64, 131, subject.scaled(16_000, 3), subject.scaled(16_003, 5)] {
            STACKED_TASKS.into_iter().for_each(|task| check(&basis, task.with_layout(layout), elements));
        }
    }
    // Longer lines leave the registers a vector at a time.
    let (basis, modes) = (lagrange(subject, ScalarType::F64, shape(1, 1, 13, 14)), Modes::INTERP | Modes::GRAD);
    for task in [BasisTask::forward(modes), BasisTask::transposed(modes)] {
        check(&basis, task.with_layout(Layout::ElementFastest), subject.scaled(80_000, 3));
    }
}

fn random_cases(subject: &Subject) {
    let cases = match subject.processor {
        Processor::Cpu => 300,
        Processor::EmulatedGpu => 30,
        Processor::Gpu => 100,
    };
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(2027),
        failure_persistence: None,
        max_shrink_iters: 50,
        ..Config::default()
    };
    let shapes = (1..=3usize, 1..=4usize, 1..=11usize, 1..=11usize)
        .prop_map(|(dim, components, p, q)| shape(dim, components, p, q));
    let tasks = (1..4u32, any::<[bool; 3]>(), 0..3usize).prop_map(|(bits, [weights, transposed, add], layout)| {
        let modes = Modes::from_bits_retain(bits) | if weights && !transposed { Modes::WEIGHT } else { Modes::empty() };
        BasisTask { modes, transposed, add, layout: Layout::ALL[layout] }
    });
    let strategy = (shapes, tasks, 0..2usize, any::<bool>(), 1..50usize);
    let outcome = TestRunner::new(config).run(&strategy, |(shape, task, scalar, is_lagrange, elements)| {
        check(&(if is_lagrange { lagrange } else { arbitrary })(subject, REALS[scalar], shape), task, elements);
        Ok(())
    });
    outcome.unwrap();
}

fn polynomials_are_exact(subject: &Subject) {
    for shape @ BasisShape { dim, p, q, .. } in
        [shape(1, 1, 9, 10), shape(2, 1, 9, 10), shape(3, 1, 6, 7), shape(3, 1, 4, 2)]
    {
        let basis = lagrange(subject, F64, shape);
        let nodes = BasisSpec::lagrange(F64, BasisShape { q: p, ..shape }, Quadrature::GaussLobatto).unwrap();
        // The product over the axes of (x + axis / 4)^(p - 1), or one of its derivatives.
        let polynomial = |coordinates: &[f64], index: usize, derivative: Option<usize>| -> f64 {
            let factor = |axis: usize| {
                let x = coordinates[index / coordinates.len().pow(axis as u32) % coordinates.len()] + axis as f64 / 4.0;
                if derivative == Some(axis) { (p - 1) as f64 * x.powi(p as i32 - 2) } else { x.powi(p as i32 - 1) }
            };
            (0..dim).map(factor).product()
        };
        let input: Vec<f64> = (0..shape.nodes()).map(|node| polynomial(nodes.points(), node, None)).collect();
        let points = q.pow(dim as u32);
        for (index, value) in apply(&basis, BasisTask::forward(BOTH), 1, &input, None).into_iter().enumerate() {
            let expected = polynomial(basis.spec().points(), index % points, (index / points).checked_sub(1));
            assert_relative_eq!(value, expected, epsilon = 1e-12, max_relative = 1e-12);
        }
    }
}

fn quadrature_is_exact(subject: &Subject) {
    for (quadrature, lost_degrees) in [(Quadrature::Gauss, 1), (Quadrature::GaussLobatto, 3)] {
        for q in (2..=64).chain([512]) {
            let basis = subject.context.lagrange_basis(F64, shape(1, 1, 2, q), quadrature).unwrap();
            let (points, weights) = (basis.spec().points(), basis.spec().weights());
            for degree in 0..=2 * q as i32 - lost_degrees {
                let integral: f64 = points.iter().zip(weights).map(|(x, weight)| weight * x.powi(degree)).sum();
                let expected = if degree % 2 == 0 { 2.0 / f64::from(degree + 1) } else { 0.0 };
                assert_relative_eq!(integral, expected, epsilon = 2e-14);
            }
        }
    }
}

fn the_transpose_is_the_adjoint(subject: &Subject) {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    for basis in [lagrange(subject, F64, shape(3, 3, 6, 11)), arbitrary(subject, F64, shape(2, 3, 7, 7))] {
        let (nodes, points) = basis.lengths(BasisTask::forward(BOTH), 5).unwrap();
        let (u, v) = (random(1, nodes), random(2, points));
        let forward = apply(&basis, BasisTask::forward(BOTH), 5, &u, None);
        let transposed = apply(&basis, BasisTask::transposed(BOTH), 5, &v, None);
        assert_relative_eq!(dot(&forward, &v), dot(&u, &transposed), max_relative = 1e-12);
    }
}

fn weights_sum_to_the_volume(subject: &Subject) {
    for dim in 1..=3 {
        let weights =
            apply(&lagrange(subject, F64, shape(dim, 1, 3, 2)), BasisTask::forward(Modes::WEIGHT), 1, &[], None);
        assert_relative_eq!(weights.iter().sum::<f64>(), 2f64.powi(dim as i32), max_relative = 1e-14);
    }
}

fn the_mass_matrix_sums_to_the_volume(subject: &Subject) {
    let (basis, elements) = (lagrange(subject, F64, shape(3, 1, 2, 3)), 1000);
    let stacked =
        apply(&basis, BasisTask::forward(Modes::INTERP | Modes::WEIGHT), elements, &vec![1.0; 8 * elements], None);
    let (values, weights) = stacked.split_at(27 * elements);
    // Each element is a cube of side 0.1, so its Jacobian is 0.05³.
    let weighted: Vec<f64> =
        values.iter().zip(weights).map(|(value, weight)| value * weight * 0.05f64.powi(3)).collect();
    let row_sums = apply(&basis, BasisTask::transposed(Modes::INTERP), elements, &weighted, None);
    assert_relative_eq!(row_sums.iter().sum::<f64>(), 1.0, max_relative = 1e-12);
}

fn tails_are_kept_forward_and_zeroed_transposed(subject: &Subject) {
    let (basis, transposed) = (lagrange(subject, F64, shape(3, 2, 3, 4)), BasisTask::transposed(Modes::INTERP));
    for (task, tail) in [(INTERP, 7.0), (INTERP.adding(), 7.0), (transposed, 0.0), (transposed.adding(), 7.0)] {
        let (input_len, output_len) = basis.lengths(task, 3).unwrap();
        let mut input = random(1, input_len);
        let head = apply(&basis, task, 3, &input, Some(&vec![7.0; output_len]));
        input.extend([f64::NAN; 300]);
        let whole = apply(&basis, task, 3, &input, Some(&vec![7.0; output_len + 300]));
        assert_eq!(whole, [head, vec![tail; 300]].concat(), "{task}");
    }
    // A tail that was never written comes out defined.
    let output = subject.context.vector(F64, 130).unwrap();
    basis.apply(INTERP, 1, Some(&upload(&subject.context, F64, &[1.0; 54])), &output).unwrap();
    assert_eq!(download(&output)[128..], [0.0; 2]);
}

fn no_elements(subject: &Subject) {
    let (basis, transposed) = (lagrange(subject, F64, shape(3, 2, 3, 4)), BasisTask::transposed(Modes::GRAD));
    for (task, expected) in
        [(transposed, 0.0), (transposed.adding(), 7.0), (GRAD, 7.0), (BasisTask::forward(Modes::WEIGHT), 7.0)]
    {
        assert_eq!(apply(&basis, task, 0, &[], Some(&[7.0; 5])), [expected; 5], "{task}");
        assert_eq!(apply(&basis, task, 0, &[], None), [0.0; 0]);
    }
}

fn an_element_does_not_infect_its_neighbours(subject: &Subject) {
    let basis = lagrange(subject, F64, shape(3, 1, 3, 4));
    let mut input = random(1, 20 * 27);
    input[11 * 27..12 * 27].fill(f64::NAN);
    let output = apply(&basis, INTERP, 20, &input, None);
    assert!(output.iter().enumerate().all(|(index, value)| value.is_nan() == (index / 64 == 11)));
}

fn threads_share_a_basis(subject: &Subject) {
    for basis in [lagrange(subject, F64, shape(3, 1, 3, 4)), lagrange(subject, F64, shape(2, 1, 3, 64))] {
        std::thread::scope(|scope| {
            for elements in 1..=4 {
                let basis = &basis;
                scope.spawn(move || (0..3).for_each(|round| check(basis, GRAD, elements + round)));
            }
        });
    }
}
