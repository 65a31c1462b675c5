//! Operators and their diagonals against the reference.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use sumfact::ErrorKind::*;
use sumfact::FieldMode::{self, Grad, Interp};
use sumfact::ScalarType::{F32, F64};
use sumfact::{
    Context, Memory, Number, Operand, Operator, Ownership, Physics, Point, Quadrature, RestrictionShape,
    RestrictionSpec, Signature,
};

use crate::basis::lagrange;
use crate::data::{REALS, download, poisoned, random, refused, shape, upload};
use crate::problem::{Case, Field, Nodes, Problem};
use crate::{Processor, Subject};

crate::suite!(&Subject:
    mass_and_diffusion_at_each_degree,
    operators_that_broke_other_libraries,
    the_largest_promised_sizes_are_fused,
    many_kinds_of_field,
    collocated_points,
    many_elements,
    few_elements_and_many_components,
    scattered_elements_in_a_long_vector,
    fused_agrees_with_unfused,
    what_cannot_be_fused_still_runs,
    random_operators,
    no_elements,
    composites,
    composites_of_many_parts,
    later_calls_wait_for_the_longest_part,
    diagonals,
    diagonals_that_do_not_factorise,
    results_are_repeatable,
    scattered_elements_sum_alike_on_any_threads,
    passive_vectors_are_read_anew,
    an_output_that_no_field_has,
    borrowed_arrays_may_not_overlap,
    threads_add_into_one_host_array,
    mistakes_name_the_field,
);

/// One field in and out, with point data.
fn simple(mode: FieldMode, dim: usize, components: usize, [p, q]: [usize; 2], elements: usize) -> Case {
    let (u, data) = (Field::active(mode, components, p), if mode == Grad { dim * (dim + 1) / 2 } else { 1 });
    Case::new(dim, q, elements, &[u, Field::data(data)], &[u])
}

/// Values and gradients, in and out.
pub fn helmholtz(dim: usize, components: usize, [p, q]: [usize; 2], elements: usize) -> Case {
    let [u, du] = [Interp, Grad].map(|mode| Field::active(mode, components, p));
    Case::new(dim, q, elements, &[u, du, Field::data(2)], &[du, u])
}

pub fn check_fused(context: &Context, case: &Case) -> (Problem, Operator) {
    let problem = case.on(context);
    let operator = problem.builder.clone().build().unwrap();
    problem.check(&operator);
    assert!(operator.is_fused().unwrap(), "{case:?}");
    (problem, operator)
}

fn mass_and_diffusion_at_each_degree(subject: &Subject) {
    for (degree, mode) in (1..=8).flat_map(|degree| [(degree, Interp), (degree, Grad)]) {
        check_fused(&subject.context, &simple(mode, 3, 1, [degree + 1, degree + 2], 2 + 1500 / (degree + 2).pow(3)));
    }
    for (dim, components, p) in [(1, 1, 5), (1, 2, 9), (2, 1, 4), (2, 3, 7), (3, 3, 3), (3, 2, 5)] {
        check_fused(&subject.context, &Case { scalar: REALS[p % 4 / 3], ..helmholtz(dim, components, [p, p + 1], 19) });
    }
}

fn operators_that_broke_other_libraries(subject: &Subject) {
    let at_points = Field::active(FieldMode::None, 2, 0);
    let no_basis = Case::new(1, 300, 5, &[at_points, Field::data(1)], &[at_points]);
    for case in
        [simple(Interp, 3, 1, [6, 7], 8), simple(Interp, 3, 3, [6, 11], 2), helmholtz(3, 1, [4, 2], 9), no_basis]
    {
        check_fused(&subject.context, &case);
    }
}

fn the_largest_promised_sizes_are_fused(subject: &Subject) {
    let [u, du] = [Interp, Grad].map(|mode| Field::active(mode, 5, 10));
    let state = Field::passive(Grad, 5, 10, Nodes::Blocked);
    for case in [
        helmholtz(3, 5, [10, 10], 2),
        Case::new(3, 10, 2, &[u, du, state, Field::WEIGHT], &[u, du]),
        helmholtz(2, 5, [10, 1], 3),
    ] {
        check_fused(&subject.context, &case);
    }
}

fn many_kinds_of_field(subject: &Subject) {
    for dim in 1..=3 {
        let (velocity, pressure) =
            (Field::active(Grad, dim, 3), Field { nodes: Nodes::Blocked, ..Field::active(Interp, 1, 2) });
        let inputs = [
            velocity,
            pressure,
            Field::passive(Grad, dim, 2, Nodes::Blocked),
            Field::passive(Interp, 1, 5, Nodes::Own),
            Field::passive(FieldMode::None, 2, 0, Nodes::Constant),
            Field::passive(FieldMode::None, 1, 0, Nodes::Interlaced),
            Field::passive(FieldMode::None, 1, 0, Nodes::OwnInterleaved),
            Field::WEIGHT,
        ];
        let stored = [
            Field::data(2),
            Field::passive(Interp, 1, 2, Nodes::Repeated),
            Field::passive(FieldMode::None, 1, 0, Nodes::Constant),
        ];
        check_fused(&subject.context, &Case::new(dim, 4, 21, &inputs, &[&[velocity, pressure][..], &stored].concat()));
    }
    // Nothing is active, as when geometry is stored.
    check_fused(
        &subject.context,
        &Case::new(3, 3, 30, &[Field::passive(Grad, 3, 2, Nodes::Interlaced), Field::WEIGHT], &[Field::data(6)]),
    );
}

fn collocated_points(subject: &Subject) {
    for case in [
        simple(Interp, 3, 2, [3, 3], 20),
        simple(Grad, 3, 1, [5, 5], 9),
        simple(Grad, 3, 3, [2, 2], 40),
        helmholtz(2, 2, [4, 4], 30),
        helmholtz(1, 1, [4, 4], 70),
    ] {
        check_fused(&subject.context, &Case { quadrature: Quadrature::GaussLobatto, ..case });
    }
}

/// On the CPU, these run singly, in a partial pack, or both, and the components move in groups of each size.
fn few_elements_and_many_components(subject: &Subject) {
    let counts = if subject.processor == Processor::Cpu { &[1, 3, 5, 9, 19][..] } else { &[] };
    for (index, components) in [1, 2, 3, 5, 9, 17].into_iter().enumerate() {
        for (&elements, scalar) in counts.iter().flat_map(|count| [(count, F32), (count, F64)]) {
            let (dim, sizes) =
                [(3, [10, 11]), (3, [4, 3]), (2, [15, 18]), (3, [3, 5]), (1, [7, 7]), (2, [2, 3])][index];
            check_fused(&subject.context, &Case { scalar, ..helmholtz(dim, components, sizes, elements) });
        }
    }
    check_fused(&subject.context, &simple(Interp, 3, 9, [2, 3], 3));
}

fn many_elements(subject: &Subject) {
    let elements = if subject.processor == Processor::Gpu { 300_000 } else { 3000 };
    let at_points = Field::active(FieldMode::None, 1, 0);
    let blocked = Field { nodes: Nodes::Blocked, ..Field::active(Interp, 2, 2) };
    for case in [
        simple(Interp, 2, 1, [2, 2], elements),
        Case::new(2, 2, elements, &[blocked, Field::data(1)], &[blocked, at_points]),
    ] {
        let (problem, operator) = check_fused(&subject.context, &case);
        let (x, longer) = (random(1, problem.len), poisoned(&subject.context, F64, problem.len + 300));
        operator.apply(&upload(&subject.context, F64, &x), &longer).unwrap();
        problem.assert_close(&longer, &[problem.result(&x), vec![0.0; 300]].concat(), "a longer output");
    }
}

fn scattered_elements_in_a_long_vector(subject: &Subject) {
    let (mesh, by_node) = (Field::passive(Grad, 3, 2, Nodes::Blocked), Field::passive(Interp, 1, 2, Nodes::Own));
    for (dim, components) in [(3, 1), (2, 3)] {
        let u = Field { nodes: Nodes::Scattered, ..Field::active(Grad, components, 3) };
        check_fused(
            &subject.context,
            &Case::new(dim, 3, 401, &[u, Field::data(2), mesh], &[u, Field::data(1), by_node]),
        );
    }
}

fn fused_agrees_with_unfused(subject: &Subject) {
    let u = Field::active(Interp, 2, 3);
    let stores = Case::new(2, 4, 11, &[u, Field::WEIGHT], &[u, Field::data(3)]);
    for case in [helmholtz(3, 3, [3, 4], 19), stores] {
        let problem = case.on(&subject.context);
        let (fused, unfused) =
            (problem.builder.clone().build().unwrap(), problem.builder.clone().unfused().build().unwrap());
        problem.check(&unfused);
        assert!(!unfused.is_fused().unwrap());
        let (x, [y, z]) = (
            upload(&subject.context, F64, &random(3, problem.len)),
            [(); 2].map(|()| poisoned(&subject.context, F64, problem.len)),
        );
        fused.apply(&x, &y).and_then(|()| unfused.apply(&x, &z)).unwrap();
        problem.assert_close(&y, &download(&z), "fused");
    }
}

fn what_cannot_be_fused_still_runs(subject: &Subject) {
    let problem = helmholtz(2, 1, [3, 40], 3).on(&subject.context);
    let operator = problem.builder.clone().build().unwrap();
    problem.check(&operator);
    assert_eq!(operator.is_fused().unwrap(), subject.processor == Processor::Cpu);
}

fn random_operators(subject: &Subject) {
    let cases = match subject.processor {
        Processor::Cpu => 100,
        Processor::EmulatedGpu => 10,
        Processor::Gpu => 40,
    };
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        max_shrink_iters: 30,
        ..Config::default()
    };
    let kinds =
        [Nodes::Interlaced, Nodes::Blocked, Nodes::Repeated, Nodes::Own, Nodes::OwnInterleaved, Nodes::Constant];
    let field = (0..3usize, 1..=3usize, 1..=5usize, 0..kinds.len(), any::<bool>()).prop_map(
        move |(mode, components, p, nodes, is_active)| Field {
            family: None,
            oriented: crate::problem::Oriented::No,
            mode: [FieldMode::None, Interp, Grad][mode],
            components,
            p,
            nodes: kinds[nodes],
            is_active,
        },
    );
    let fields = || proptest::collection::vec(field.clone(), 1..=3);
    let strategy = (1..=3usize, 1..=5usize, 1..40usize, fields(), fields(), any::<[bool; 3]>());
    let outcome = TestRunner::new(config).run(
        &strategy,
        |(dim, q, elements, mut inputs, outputs, [has_weights, is_single, is_lobatto])| {
            inputs.extend(has_weights.then_some(Field::WEIGHT));
            let quadrature = if is_lobatto { Quadrature::GaussLobatto } else { Quadrature::Gauss };
            check_fused(
                &subject.context,
                &Case {
                    scalar: if is_single { F32 } else { F64 },
                    quadrature,
                    ..Case::new(dim, q, elements, &inputs, &outputs)
                },
            );
            Ok(())
        },
    );
    outcome.unwrap();
}

fn no_elements(subject: &Subject) {
    let problem = simple(Interp, 3, 1, [2, 3], 0).on(&subject.context);
    let (x, y) = (upload(&subject.context, F64, &[1.0; 8]), upload(&subject.context, F64, &[7.0; 8]));
    for operator in [problem.builder.build().unwrap(), Operator::composite([])] {
        y.fill(7.0).unwrap();
        operator.apply_add(&x, &y).and_then(|()| operator.add_diagonal(&y)).unwrap();
        assert_eq!(download(&y), [7.0; 8]);
        operator.apply(&x, &y).unwrap();
        assert_eq!(download(&y), [0.0; 8]);
        y.fill(7.0).and_then(|()| operator.diagonal(&y)).unwrap();
        assert_eq!(download(&y), [0.0; 8]);
    }
}

fn composites(subject: &Subject) {
    let problems = [Interp, Grad].map(|mode| simple(mode, 3, 1, [3, 4], 4).on(&subject.context));
    let parts = problems.each_ref().map(|problem| problem.builder.clone().build().unwrap());
    let (sum, len) = (Operator::composite([&parts[0], &Operator::composite(&parts[1..])]), problems[0].len);
    let total = |each: &dyn Fn(&Problem) -> Vec<f64>, old: f64| {
        each(&problems[0]).iter().zip(each(&problems[1])).map(|(a, b)| old + a + b).collect::<Vec<_>>()
    };

    let (x, y) = (random(1, len), poisoned(&subject.context, F64, len));
    sum.apply(&upload(&subject.context, F64, &x), &y).unwrap();
    problems[0].assert_close(&y, &total(&|problem| problem.result(&x), 0.0), "a composite");
    y.fill(7.0).and_then(|()| sum.add_diagonal(&y)).unwrap();
    problems[0].assert_close(&y, &total(&Problem::diagonal, 7.0), "a composite's diagonal");
}

/// A GPU starts these and their zeroing in one go once they come again, and lets those with atomic additions overlap.
fn composites_of_many_parts(subject: &Subject) {
    let (context, elements) = (&subject.context, subject.scaled(2001, 6));
    let own = Field { nodes: Nodes::Own, ..Field::active(Interp, 1, 3) };
    let cases = [
        simple(Interp, 2, 1, [3, 4], elements),
        simple(Grad, 2, 2, [3, 4], elements / 3),
        simple(Interp, 2, 1, [3, 4], 0),
        Case::new(2, 4, elements / 3, &[own, Field::data(1)], &[own]),
        Case::new(2, 4, elements / 3, &[own], &[own, Field::data(1)]),
    ];
    let problems = cases.map(|case| case.on(context));
    let operators = problems.each_ref().map(|problem| problem.builder.clone().build().unwrap());
    let len = problems.iter().map(|problem| problem.len).max().unwrap();
    let values = [1, 2].map(|seed| random(seed, len));
    let (inputs, results) = (
        values.each_ref().map(|x| upload(context, F64, x)),
        values.each_ref().map(|x| problems.each_ref().map(|problem| problem.result(x))),
    );
    for parts in [&[0, 1, 2, 0, 0, 1, 0][..], &[3, 0, 3, 3, 1], &[0, 4, 1, 0], &[1], &[2, 0], &[3]] {
        let sum = Operator::composite(parts.iter().map(|&part| &operators[part]));
        let outputs = [(); 6].map(|()| poisoned(context, F64, len));
        outputs.iter().for_each(|y| y.sync(context.memory()).unwrap());
        // Nothing waits between the calls, so each must keep its own vectors and its place in the stream.
        for (round, y) in outputs.iter().enumerate() {
            for _ in 0..=round / 2 {
                sum.apply(&inputs[round % 2], y).and_then(|()| y.scale(2.0)).unwrap();
            }
            sum.apply_add(&inputs[1 - round % 2], y).and_then(|()| y.scale(0.5)).unwrap();
        }
        drop(sum);
        for (round, y) in outputs.iter().enumerate() {
            let term = |input: usize, index: usize| -> f64 {
                parts.iter().filter_map(|&part| results[input][part].get(index)).sum()
            };
            let expected: Vec<f64> =
                (0..len).map(|index| term(round % 2, index) + 0.5 * term(1 - round % 2, index)).collect();
            problems[0].assert_close(y, &expected, &format!("round {round} of {parts:?}"));
        }
    }
}

/// On a real GPU the long part is still running when the next calls are queued, in each of a graph's chains in turn.
fn later_calls_wait_for_the_longest_part(subject: &Subject) {
    let (context, len) = (&subject.context, 64);
    let basis = context.lagrange_basis(F64, shape(1, 1, 2, 2), Quadrature::Gauss).unwrap();
    let signature = Signature::default().input("u", 1, Interp).output("v", 1, Interp);
    let function = context.physics(F64, signature, Same).unwrap();
    // An element gives each of its nodes a constant input's value, and atomic additions to few nodes are slow.
    let part = |rounds: usize| {
        let shape = RestrictionShape { elements: rounds * len / 2, size: 2, components: 1, len };
        let offsets: Vec<u32> = (0..rounds).flat_map(|_| 0..len as u32).collect();
        let field =
            Operand::active(&context.restriction(RestrictionSpec::offsets(shape, 1, offsets).unwrap()).unwrap());
        let field = field.with_basis(&basis);
        Operator::builder(&function).field("u", field.clone()).field("v", field).build().unwrap()
    };
    let rounds = if subject.processor == Processor::Gpu { 200_000 } else { 3 };
    let (short, long) = (part(2), part(rounds));
    let inputs = [1.0, 2.0, 3.0, 4.0].map(|value| upload(context, F64, &vec![value; len]));
    for place in 0..4 {
        let sum = Operator::composite((0..4).map(|index| if index == place { &long } else { &short }));
        let outputs = inputs.each_ref().map(|_| poisoned(context, F64, len));
        inputs.iter().zip(&outputs).for_each(|(x, y)| sum.apply(x, y).and_then(|()| y.scale(0.5)).unwrap());
        for (y, value) in outputs.iter().zip(1..) {
            let expected = 0.5 * f64::from(value) * (rounds + 6) as f64;
            assert!(download(y).iter().all(|found| (found / expected - 1.0).abs() < 1e-9), "{place}, {value}");
        }
    }
}

struct Same;

impl Physics for Same {
    fn evaluate<R: Number>(&self, point: &mut impl Point<R>) {
        point.set_output(0, 0, point.input(0, 0));
    }
}

pub fn check_diagonal(subject: &Subject, case: &Case) {
    let problem = case.on(&subject.context);
    let diagonal = poisoned(&subject.context, case.scalar, problem.len);
    problem.builder.clone().build().unwrap().diagonal(&diagonal).unwrap();
    problem.assert_close(&diagonal, &problem.diagonal(), "the diagonal");
}

fn diagonals(subject: &Subject) {
    let at_points = Field::active(FieldMode::None, 2, 0);
    let cases = [
        helmholtz(3, 1, [3, 4], 3),
        helmholtz(3, 2, [2, 3], 9),
        Case { scalar: F32, ..helmholtz(2, 3, [3, 2], 5) },
        helmholtz(1, 1, [5, 6], 9),
        Case { quadrature: Quadrature::GaussLobatto, ..helmholtz(3, 1, [3, 3], 3) },
        Case::new(2, 2, 5, &[at_points, Field::data(1)], &[at_points, Field::data(1)]),
    ];
    cases.iter().for_each(|case| check_diagonal(subject, case));
}

fn diagonals_that_do_not_factorise(subject: &Subject) {
    let (repeated, other) =
        (Field { nodes: Nodes::Repeated, ..Field::active(Grad, 1, 2) }, Field::active(Interp, 1, 3));
    check_diagonal(subject, &Case::new(2, 3, 4, &[repeated, Field::data(3)], &[repeated, Field::data(1)]));
    check_diagonal(subject, &Case::new(2, 3, 4, &[Field::active(Interp, 1, 2), Field::WEIGHT], &[other]));
    let [pairs, values] = [Grad, Interp].map(|mode| Field { mode, components: 2, ..repeated });
    check_diagonal(subject, &Case::new(2, 2, 3, &[pairs, values, other], &[values, other, pairs]));
}

fn results_are_repeatable(subject: &Subject) {
    let (u, shared) = (Field::active(Grad, subject.scaled(5, 2), 3), Field::passive(Interp, 1, 2, Nodes::Blocked));
    let case = Case::new(
        3,
        4,
        subject.scaled(3001, 21),
        &[u, Field::data(1)],
        &[u, shared, Field::data(1), Field::active(Interp, 1, 2)],
    );
    let results = [1, 2, 7].map(|threads| {
        let context = subject.deterministic(threads);
        let (problem, operator) = check_fused(&context, &case);
        let y = poisoned(&context, F64, problem.len);
        operator.apply(&upload(&context, F64, &random(2, problem.len)), &y).unwrap();
        download(&y)
    });
    assert!(results[0] == results[1] && results[0] == results[2]);
}

fn scattered_elements_sum_alike_on_any_threads(subject: &Subject) {
    let elements = subject.scaled(100_000, 100);
    let offsets: Vec<u32> =
        random(5, 8 * elements).iter().map(|value| (value.abs() * 1e9) as u32 % elements as u32).collect();
    let (x, mut expected) = (random(6, elements), vec![0.0; elements]);
    offsets.iter().for_each(|&node| expected[node as usize] += x[node as usize].powi(2));
    let results = [1, 3].map(|threads| {
        let (context, shape) =
            (subject.deterministic(threads), RestrictionShape { elements, size: 8, components: 1, len: elements });
        let nodes =
            Operand::active(&context.restriction(RestrictionSpec::offsets(shape, 1, &offsets[..]).unwrap()).unwrap());
        let weights: Vec<f64> = offsets
            .iter()
            .zip(0..)
            .map(|(&node, index)| x[node as usize] * (1.0 + 1e-15 * f64::from(index % 7)))
            .collect();
        let points = context.restriction(RestrictionSpec::contiguous(elements, 8, 1).unwrap()).unwrap();
        let w = Operand::passive(&points, &std::sync::Arc::new(upload(&context, F64, &weights)));
        let operator = Operator::builder(&crate::function::product(&context))
            .field("u", nodes.clone())
            .field("w", w)
            .field("v", nodes);
        let y = poisoned(&context, F64, elements);
        operator.build().unwrap().apply(&upload(&context, F64, &x), &y).unwrap();
        download(&y)
    });
    assert!(
        results[0] == results[1]
            && results[0].iter().zip(expected).all(|(value, expected)| (value - expected).abs() < 1e-12)
    );
}

/// y = w u, with a passive w, on 2 elements of 3 points.
fn weighting(subject: &Subject) -> (sumfact::Function, Operand, Operand) {
    let context = &subject.context;
    let points = context.restriction(RestrictionSpec::contiguous(2, 3, 1).unwrap()).unwrap();
    let w = std::sync::Arc::new(upload(context, F64, &[2.0; 6]));
    (crate::function::product(context), Operand::active(&points), Operand::passive(&points, &w))
}

fn passive_vectors_are_read_anew(subject: &Subject) {
    let (function, u, w) = weighting(subject);
    let operator =
        Operator::builder(&function).field("u", u.clone()).field("w", w.clone()).field("v", u).build().unwrap();
    let (x, y) = (upload(&subject.context, F64, &[3.0; 6]), poisoned(&subject.context, F64, 7));
    for weight in [2.0, 4.0] {
        operator.apply(&x, &y).unwrap();
        assert_eq!(download(&y), [&[3.0 * weight; 6][..], &[0.0]].concat());
        operator.diagonal(&y).unwrap();
        assert_eq!(download(&y)[..6], [weight; 6]);
        w.vector.as_ref().unwrap().scale(2.0).unwrap();
    }
}

fn an_output_that_no_field_has(subject: &Subject) {
    let (function, u, w) = weighting(subject);
    let operator =
        Operator::builder(&function).field("u", u.clone()).field("w", u).field("v", w.clone()).build().unwrap();
    let (x, y) = (upload(&subject.context, F64, &[3.0; 6]), poisoned(&subject.context, F64, 2));
    refused(operator.apply(&x, &x), Overlap, "\"u\" and \"output\"");
    operator.apply(&x, &y).unwrap();
    assert_eq!((download(w.vector.as_ref().unwrap()), download(&y)), (vec![9.0; 6], vec![0.0; 2]));
}

fn borrowed_arrays_may_not_overlap(subject: &Subject) {
    let ((function, u, _), mut array) = (weighting(subject), [2.0; 18]);
    let (start, context) = (array.as_mut_ptr(), &subject.context);
    let borrowed = |first: usize| {
        let vector = context.vector(F64, 6).unwrap();
        // SAFETY: the array has these entries, and outlives the vector.
        unsafe { vector.set_pointer(Memory::Host, Ownership::Borrow, start.add(first)) }.unwrap();
        vector
    };
    let with_weights_at = |first| {
        let w = Operand { vector: Some(borrowed(first).into()), ..u.clone() };
        Operator::builder(&function).field("u", u.clone()).field("w", w).field("v", u.clone()).build().unwrap()
    };
    for (weights, input, output) in [(0, 1, 6), (7, 12, 2), (12, 0, 7)] {
        refused(with_weights_at(weights).apply(&borrowed(input), &borrowed(output)), Overlap, "overlap");
    }
    let y = borrowed(7);
    with_weights_at(0).apply(&borrowed(1), &y).unwrap();
    assert_eq!(download(&y), [4.0; 6]);
}

/// A GPU keeps a copy of a host array for each vector, so it makes no such promise.
fn threads_add_into_one_host_array(subject: &Subject) {
    const THREADS: usize = 3;
    const CALLS: usize = 40;
    let threads = if subject.context.memory() == Memory::Host { THREADS } else { 1 };
    let problem = helmholtz(2, 2, [3, 4], 400).on(&subject.context);
    let (operator, x) = (problem.builder.clone().build().unwrap(), random(5, problem.len));
    let (input, once) = (upload(&subject.context, F64, &x), poisoned(&subject.context, F64, problem.len));
    operator.apply(&input, &once).unwrap();
    let mut array = vec![0.0f64; problem.len];
    let start = array.as_mut_ptr();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            let own = subject.context.vector(F64, problem.len).unwrap();
            // SAFETY: the array outlives the scope, and only these vectors touch it.
            unsafe { own.set_pointer(Memory::Host, Ownership::Borrow, start) }.unwrap();
            let (operator, input) = (&operator, &input);
            scope.spawn(move || {
                (0..CALLS).for_each(|_| operator.apply_add(input, &own).unwrap());
                own.sync(Memory::Host).unwrap();
            });
        }
    });
    let mean: Vec<f64> = array.iter().map(|sum| sum / (threads * CALLS) as f64).collect();
    problem.assert_values_close(&mean, &download(&once), "the mean of the additions");
}

fn mistakes_name_the_field(subject: &Subject) {
    let (context, (function, u, w)) = (&subject.context, weighting(subject));
    let start = || Operator::builder(&function).field("u", u.clone()).field("v", u.clone());
    let with_w = |elements, size, components| {
        let restriction =
            context.restriction(RestrictionSpec::contiguous(elements, size, components).unwrap()).unwrap();
        start().field("w", Operand::active(&restriction)).build()
    };
    refused(start().build(), NullArgument, "field \"w\" is not set");
    refused(start().field("%s", w.clone()).build(), InvalidArgument, "no field \"%s\"");
    refused(start().field("u", u.clone()).build(), InvalidArgument, "\"u\" is set twice");
    refused(with_w(2, 3, 2), Length, "field \"w\": its size is 1");
    refused(with_w(3, 3, 1), Length, "field \"w\" has 3 elements, but field \"u\" has 2");
    refused(with_w(2, 4, 1), Length, "field \"w\" has 4 points");
    refused(
        start().field("w", w.clone().with_basis(&lagrange(subject, F64, shape(1, 1, 3, 3)))).build(),
        InvalidArgument,
        "\"w\": the mode none takes no basis",
    );
    let with_vector =
        |vector| start().field("w", Operand { vector: Some(std::sync::Arc::new(vector)), ..w.clone() }).build();
    refused(with_vector(upload(context, F64, &[1.0; 5])), Length, "field \"w\": the vector has 5 entries");
    refused(with_vector(upload(context, F32, &[1.0; 6])), ScalarType, "field \"w\"");

    let (operator, x, y) = (
        start().field("w", w.clone()).build().unwrap(),
        upload(context, F64, &[1.0; 6]),
        upload(context, F64, &[7.0; 6]),
    );
    let unwritten = Operator::composite([&operator, &with_vector(context.vector(F64, 6).unwrap()).unwrap()]);
    refused(unwritten.apply(&x, &y), Uninitialized, "field \"w\"");
    refused(operator.apply(None, &y), NullArgument, "field \"u\"");
    refused(operator.apply(&upload(context, F64, &[1.0; 5]), &y), Length, "field \"u\"");
    refused(operator.apply(&y, &y), Overlap, "\"u\" and \"v\"");
    refused(operator.apply(&x, w.vector.as_deref()), Overlap, "\"w\" and \"v\"");
    assert_eq!(download(&y), [7.0; 6]);
    operator.apply(&x, &y).unwrap();
    assert_eq!(download(&y), [2.0; 6]);
}
