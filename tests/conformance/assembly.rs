//! An operator's matrix and its parts, against the reference applied to unit vectors.

use sumfact::ErrorKind::*;
use sumfact::Family::{H1, Hcurl, Hdiv};
use sumfact::FieldMode::{Curl, Div, Grad, Interp};
use sumfact::ScalarType::{F32, F64};
use sumfact::{Context, FieldMode, Operator, RestrictionShape, RestrictionSpec};

use crate::Subject;
use crate::data::{download, poisoned, refused, upload};
use crate::dense::both;
use crate::operator::helmholtz;
use crate::points::{BY_SLOT, SPARSE, uneven};
use crate::problem::Oriented::{Signs, Tridiagonal};
use crate::problem::{Case, Field, Nodes, Problem};

crate::suite!(&Subject:
    matrices,
    matrices_a_column_at_a_time,
    the_order_of_the_entries,
    diagonals_of_every_kind,
    blocks,
    linearisations,
    composites_and_empty_operators,
    mistakes,
);

/// The sum of the entries, by columns.
fn summed(operator: &Operator, context: &Context, problem: &Problem) -> Vec<f64> {
    let entries = operator.entries().unwrap();
    let (mut rows, mut columns) = (vec![usize::MAX; entries], vec![usize::MAX; entries]);
    let (values, mut matrix) = (poisoned(context, problem.case.scalar, entries + 2), vec![0.0; problem.len.pow(2)]);
    operator.sparsity(&mut rows, &mut columns).and_then(|()| operator.assemble(&values)).unwrap();
    let values = download(&values);
    assert_eq!(values[entries..], [0.0; 2]);
    (0..entries).for_each(|entry| matrix[columns[entry] * problem.len + rows[entry]] += values[entry]);
    matrix
}

fn check_matrix(context: &Context, case: &Case, is_fused: bool) {
    let problem = case.on(context);
    let (builder, before) = (problem.builder.clone(), problem.passive_outputs());
    let operator = if is_fused { builder } else { builder.unfused() }.build().unwrap();
    problem.assert_values_close(&summed(&operator, context, &problem), &problem.matrix().concat(), "the matrix");
    assert!(problem.passive_outputs() == before);
}

/// Two input spaces and three output spaces, none of them square, and a passive output.
fn rectangular() -> Case {
    let (u, p, own) =
        (Field::active(Grad, 2, 3), Field::active(Interp, 1, 2).oriented(Signs), Field::active(FieldMode::None, 1, 0));
    Case::new(
        2,
        3,
        3,
        &[u, Field::data(1), p],
        &[Field { components: 3, ..p }, Field::data(2), own, Field { p: 4, components: 1, ..u }],
    )
}

fn matrices(subject: &Subject) {
    let cases = [
        // Report 976 in libCEED's tracker.
        helmholtz(2, 1, [3, 4], subject.scaled(43, 9)),
        Case { scalar: F32, ..helmholtz(3, 2, [2, 3], 9) },
        rectangular(),
        both(Field::active(Curl, 1, 6).dense(Hcurl).oriented(Tridiagonal), 3, 2, 19),
        both(Field::active(Grad, 2, 3), 2, 3, 0).at_points(&uneven(6, 9)),
        helmholtz(1, 1, [3, 3], 0).at_points(&[4, 4]),
    ];
    cases.iter().for_each(|case| check_matrix(&subject.context, case, true));
}

fn matrices_a_column_at_a_time(subject: &Subject) {
    check_matrix(&subject.context, &rectangular(), false);
    check_matrix(
        &subject.deterministic(2),
        &both(Field::active(Div, 1, 3).dense(Hdiv).oriented(Tridiagonal), 2, 2, 5),
        true,
    );
    check_matrix(&subject.deterministic(2), &helmholtz(1, 1, [3, 3], 0).at_points(&SPARSE), true);
}

/// `[element][column's component][row's component][row][column]`
fn the_order_of_the_entries(subject: &Subject) {
    let own = |components, p| Field { nodes: Nodes::Own, ..Field::active(Interp, components, p) };
    let operator = Case::new(1, 2, 2, &[own(2, 2)], &[own(2, 1)]).on(&subject.context).builder.build().unwrap();
    let (mut rows, mut columns) = ([0u8; 16], [0; 16]);
    operator.sparsity(&mut rows, &mut columns).unwrap();
    assert_eq!(rows, [0, 0, 1, 1, 0, 0, 1, 1, 2, 2, 3, 3, 2, 2, 3, 3]);
    assert_eq!(columns, [0, 1, 0, 1, 2, 3, 2, 3, 4, 5, 4, 5, 6, 7, 6, 7]);
}

fn diagonals_of_every_kind(subject: &Subject) {
    let (repeated, at_points) =
        (Field { nodes: Nodes::Repeated, ..Field::active(Grad, 1, 2) }, Field { is_active: true, ..BY_SLOT });
    let cases = [
        both(Field::active(Grad, 2, 4).dense(H1), 3, 2, 17),
        both(Field::active(Div, 1, 5).dense(Hdiv).oriented(Signs), 2, 3, 5),
        both(Field::active(Curl, 1, 6).dense(Hcurl).oriented(Tridiagonal), 3, 2, 4),
        helmholtz(3, 1, [3, 3], 0).at_points(&uneven(5, 9)),
        both(repeated, 2, 2, 0).at_points(&SPARSE),
        Case::new(2, 2, 0, &[at_points, Field::data(1)], &[at_points]).at_points(&SPARSE),
    ];
    cases.iter().for_each(|case| crate::operator::check_diagonal(subject, case));
}

fn blocks(subject: &Subject) {
    let with_nodes = |nodes| Field { nodes, ..Field::active(Grad, 2, 2) };
    let cases = [
        helmholtz(3, 3, [2, 3], 3),
        both(with_nodes(Nodes::Blocked).dense(H1).oriented(Signs), 2, 2, 9),
        both(with_nodes(Nodes::Repeated), 2, 3, 4),
        both(with_nodes(Nodes::Blocked).oriented(Tridiagonal), 1, 3, 4),
        helmholtz(2, 2, [2, 2], 0).at_points(&SPARSE),
    ];
    for case in cases {
        let (problem, Field { components, nodes, .. }) = (case.on(&subject.context), case.inputs[0]);
        let index = |node: usize, component: usize| match nodes {
            Nodes::Blocked => node + component * problem.len / components,
            _ => node * components + component,
        };
        let (matrix, output) = (problem.matrix(), poisoned(&subject.context, F64, components * problem.len));
        let entry = |at: usize| {
            matrix[index(at / components / components, at % components)]
                [index(at / components / components, at / components % components)]
        };
        let operator = problem.builder.clone().build().unwrap();
        for times in [1.0, 2.0] {
            if times == 1.0 { operator.block_diagonal(&output) } else { operator.add_block_diagonal(&output) }.unwrap();
            problem.assert_close(
                &output,
                &(0..output.len()).map(|at| times * entry(at)).collect::<Vec<_>>(),
                "the blocks",
            );
        }
    }
}

fn linearisations(subject: &Subject) {
    let cases = [(rectangular(), [5, 6], [3, 9]), (helmholtz(2, 1, [3, 3], 0).at_points(&SPARSE), [3, 3], [4, 1])];
    for (case, shape, [elements, size]) in cases {
        let (problem, components) = (case.on(&subject.context), shape[0] * shape[1]);
        let own = RestrictionShape { elements, size, components, len: elements * size * components };
        let by_point = subject
            .context
            .restriction(RestrictionSpec::strided(own, [components, 1, size * components]).unwrap())
            .unwrap();
        let (operator, output) = (problem.builder.clone().build().unwrap(), poisoned(&subject.context, F64, own.len));
        assert_eq!(operator.linearisation_shape().unwrap(), shape);
        operator.linearise(&by_point, &output).unwrap();
        problem.assert_close(&output, &problem.linearisation(), "the linearisation");
    }
}

/// Reports 1291 and 1127 in libCEED's tracker.
fn composites_and_empty_operators(subject: &Subject) {
    let context = &subject.context;
    let (problem, empty) = (helmholtz(1, 2, [3, 3], 4).on(context), helmholtz(1, 2, [3, 3], 0).on(context));
    let (one, none) = (problem.builder.clone().build().unwrap(), empty.builder.clone().build().unwrap());
    let twice: Vec<f64> = problem.matrix().concat().iter().map(|value| 2.0 * value).collect();
    problem.assert_values_close(&summed(&Operator::composite([&one, &none, &one]), context, &problem), &twice, "a sum");
    for operator in [none, Operator::composite([])] {
        assert_eq!(operator.entries().unwrap(), 0);
        operator.assemble(&context.vector(F64, 0).unwrap()).unwrap();
        assert!(summed(&operator, context, &empty).iter().all(|&value| value == 0.0));
    }
}

fn mistakes(subject: &Subject) {
    let (context, problem) = (&subject.context, helmholtz(1, 2, [2, 2], 200).on(&subject.context));
    let (operator, short) = (problem.builder.build().unwrap(), upload(context, F64, &vec![7.0; problem.len]));
    refused(operator.assemble(&short), Length, "at least 3200");
    refused(operator.block_diagonal(&short), Length, "output has");
    refused(operator.sparsity(&mut [0; 3200], &mut [0; 5]), Length, "columns has 5");
    refused(operator.sparsity(&mut [0u8; 3200], &mut [0; 3200]), SizeOverflow, "does not fit");
    let table = |elements, components| {
        context.restriction(RestrictionSpec::contiguous(elements, 2, components).unwrap()).unwrap()
    };
    refused(operator.linearise(&table(200, 15), &short), Length, "its size is 16");
    refused(operator.linearise(&table(3, 16), &short), Length, "200 elements of 2 points");
    refused(Operator::composite([&operator; 2]).linearisation_shape(), InvalidArgument, "a sum of 2");
    assert!(download(&short).iter().all(|&value| value == 7.0));

    // No part of this diagonal factorises.
    let [source, result] = [2, 3].map(|p| Field::active(Interp, 1, p));
    let problem = Case::new(1, 3, 2, &[source, Field::data(1)], &[result]).on(context);
    let output = upload(context, F64, &vec![7.0; problem.len]);
    let lease = problem.passive_vector(1).write::<f64>().unwrap();
    refused(problem.builder.clone().build().unwrap().diagonal(&output), sumfact::ErrorKind::Leased, "field");
    assert_eq!((download(&output), drop(lease)).0, vec![7.0; problem.len]);

    let at_points = Field { is_active: true, ..BY_SLOT };
    let operator =
        Case::new(1, 2, 0, &[at_points], &[at_points]).at_points(&SPARSE).on(context).builder.build().unwrap();
    refused(operator.entries(), Unsupported, "no element matrix");
    // As many points as elements.
    let mixed = Case::new(1, 2, 0, &[Field { nodes: Nodes::Own, ..Field::active(Interp, 2, 1) }], &[at_points]);
    refused(
        mixed.at_points(&[3, 0, 0]).on(context).builder.build().unwrap().diagonal(&short),
        Unsupported,
        "no diagonal",
    );
}
