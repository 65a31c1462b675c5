//! Bases and operators at arbitrary points.

use std::sync::Arc;

use sumfact::ErrorKind::*;
use sumfact::FieldMode::{Grad, Interp};
use sumfact::ScalarType::{F32, F64};
use sumfact::{BasisSpec, BasisTask, Family, FieldMode, Layout, Modes, Operand, Points, RestrictionSpec};

use crate::Subject;
use crate::basis::lagrange;
use crate::data::{download, poisoned, random, refused, shape, upload};
use crate::operator::{check_fused, helmholtz};
use crate::problem::{Case, Field, Nodes, Oriented};
use crate::reference::lagrange_at;

crate::suite!(&Subject: a_basis_alone, operators, empty_elements_add_nothing, the_points_may_move, mistakes);

/// Reports 1800 and 1886 in libCEED's tracker.
pub const SPARSE: [usize; 5] = [0, 3, 0, 1, 0];
pub const BY_SLOT: Field = Field::passive(FieldMode::None, 2, 0, Nodes::BySlot);

pub fn uneven(elements: usize, most: usize) -> Vec<usize> {
    random(3, elements).iter().map(|draw| (draw.abs() * (most + 1) as f64) as usize).collect()
}

fn a_basis_alone(subject: &Subject) {
    let (context, both) = (&subject.context, Modes::INTERP | Modes::GRAD);
    let cases = [
        (shape(3, 2, 3, 4), F64, both, uneven(subject.scaled(300, 9), 40), None, false),
        (shape(2, 3, 5, 3), F64, Modes::GRAD, SPARSE.to_vec(), Some(4), true),
        (shape(1, 1, 9, 12), F32, Modes::INTERP, vec![150], None, false),
        // The CPU has kernels of their own for trilinear elements.
        (shape(3, 2, 2, 3), F64, both, uneven(subject.scaled(37, 3), 9), None, false),
        (shape(3, 1, 2, 2), F32, Modes::INTERP, uneven(subject.scaled(37, 3), 9), None, true),
    ];
    for (index, (shape, scalar, modes, counts, pitch, is_interlaced)) in cases.into_iter().enumerate() {
        let (basis, layout, fields) = (lagrange(subject, scalar, shape), Layout::ALL[index % 3], shape.fields(modes));
        let points = pitch.iter().fold(Points::new(&counts).unwrap(), |points, &pitch| points.padded(pitch).unwrap());
        let (points, slots) =
            (if is_interlaced { points.clone().interlaced() } else { points.clone() }, points.slots());
        let place = |slot: usize, field: usize, component: usize, [fields, components]: [usize; 2]| match is_interlaced
        {
            true => (slot * components + component) * fields + field,
            false => (field * components + component) * slots + slot,
        };
        let (node_len, point_len) = basis.lengths_at_points(BasisTask::forward(modes), &points).unwrap();
        let (x, inputs) = (random(1, shape.dim * slots), [random(2, node_len), random(3, point_len)]);
        let (mut expected, mut slot, strides) = (
            [vec![0.0; point_len], vec![0.0; node_len]],
            0,
            layout.node_strides(counts.len(), shape.components, shape.nodes()),
        );
        for (element, &count) in counts.iter().enumerate() {
            for (own, field) in (slot..slot + count).flat_map(|own| (0..fields).map(move |field| (own, field))) {
                let slope = (field + usize::from(!modes.contains(Modes::INTERP))).checked_sub(1);
                let along: Vec<_> = (0..shape.dim)
                    .map(|axis| lagrange_at(shape.p, x[place(own, axis, 0, [shape.dim, 1])], slope == Some(axis)))
                    .collect();
                for (component, node) in
                    (0..shape.components).flat_map(|component| (0..shape.nodes()).map(move |node| (component, node)))
                {
                    let entry: f64 =
                        (0..shape.dim).map(|axis| along[axis][node / shape.p.pow(axis as u32) % shape.p]).product();
                    let at_node = element * strides.element + component * strides.component + node * strides.entry;
                    let at_point = place(own, field, component, [fields, shape.components]);
                    expected[0][at_point] += entry * inputs[0][at_node];
                    expected[1][at_node] += entry * inputs[1][at_point];
                }
            }
            slot += pitch.unwrap_or(count);
        }
        for (transposed, (input, expected)) in [false, true].into_iter().zip(inputs.iter().zip(&expected)) {
            let (task, output) =
                (BasisTask { modes, transposed, add: false, layout }, poisoned(context, scalar, expected.len()));
            for (times, task) in [(1.0, task), (2.0, task.adding())] {
                basis
                    .apply_at_points(
                        task,
                        &points,
                        &upload(context, scalar, &x),
                        &upload(context, scalar, input),
                        &output,
                    )
                    .unwrap();
                let is_close =
                    |(value, expected): (&f64, &f64)| (value - times * expected).abs() < 2000.0 * scalar.epsilon();
                assert!(download(&output).iter().zip(expected).all(is_close), "{basis:?}: {task}");
            }
        }
    }
}

fn operators(subject: &Subject) {
    let (u, geometry) =
        (Field::active(Interp, 1, 4).oriented(Oriented::Signs), Field::passive(Grad, 3, 2, Nodes::Blocked));
    let cases = [
        helmholtz(3, 1, [3, 4], 0).at_points(&uneven(subject.scaled(500, 7), 70)),
        Case { scalar: F32, ..helmholtz(2, 2, [4, 4], 0).at_points(&[8; 19]) },
        helmholtz(1, 1, [6, 7], 0).at_points(&uneven(21, 2)),
        Case::new(3, 5, 0, &[u, geometry, BY_SLOT, Field::WEIGHT], &[BY_SLOT, u, Field::data(1)])
            .at_points(&uneven(11, 9)),
    ];
    cases.iter().for_each(|case| _ = check_fused(&subject.context, case));
    [0, 3].into_iter().for_each(|index| _ = check_fused(&subject.deterministic(3), &cases[index]));
}

fn empty_elements_add_nothing(subject: &Subject) {
    let u = Field::active(Grad, 1, 3);
    for counts in [&SPARSE[..], &[0, 0], &[]] {
        check_fused(&subject.context, &Case::new(2, 3, 0, &[u, BY_SLOT], &[u, BY_SLOT]).at_points(counts));
    }
}

/// On one linear element, with the function 1 + x.
fn the_points_may_move(subject: &Subject) {
    let (context, u) = (&subject.context, Field::passive(Interp, 1, 2, Nodes::Own));
    let basis = lagrange(subject, F64, shape(1, 1, 2, 2));
    let (nodes, x, values) =
        (upload(context, F64, &[0.0, 2.0]), upload(context, F64, &[-0.5, 0.25]), poisoned(context, F64, 2));
    for expected in [[0.5, 1.25], [0.0, 1.5]] {
        basis
            .apply_at_points(BasisTask::forward(Modes::INTERP), &Points::new(&[2]).unwrap(), &x, &nodes, &values)
            .unwrap();
        assert!(download(&values).iter().zip(expected).all(|(value, expected)| (value - expected).abs() < 1e-14));
        x.scale(2.0).unwrap();
    }

    let problem = Case::new(1, 2, 0, &[u], &[Field { is_active: true, ..Field::data(1) }]).at_points(&[2]).on(context);
    let (x, own) = (Arc::new(x), context.restriction(RestrictionSpec::contiguous(1, 2, 1).unwrap()).unwrap());
    let operator = problem.builder.at_points(&Points::new(&[2]).unwrap(), Operand::passive(&own, &x)).build().unwrap();
    let results = [[-0.5, 0.25], [0.25, -0.5]].map(|places| {
        let output = poisoned(context, F64, problem.len);
        x.copy_from_slice(&places).and_then(|()| operator.apply(None, &output)).unwrap();
        download(&output)
    });
    assert!(results[0][0] != results[0][1] && [results[0][0], results[0][1]] == [results[1][1], results[1][0]]);
}

fn mistakes(subject: &Subject) {
    let (context, points, task) = (&subject.context, Points::new(&[1, 2]).unwrap(), BasisTask::forward(Modes::INTERP));
    refused(points.clone().padded(1), InvalidArgument, "an element has 2 points");
    refused(Points::new(&[usize::MAX, 2]), SizeOverflow, "the limit is");

    let [x, nodes, values] = [3, 4, 3].map(|len| upload(context, F64, &vec![0.5; len]));
    let apply = |basis: sumfact::Basis, task, x| basis.apply_at_points(task, &points, x, &nodes, &values);
    let (linear, short) = (lagrange(subject, F64, shape(1, 1, 2, 2)), upload(context, F64, &[0.0; 2]));
    refused(apply(linear.clone(), task, &short), Length, "coordinates has 2");
    refused(apply(linear.clone(), task, &values), Overlap, "same vector");
    refused(apply(linear, BasisTask::forward(Modes::WEIGHT), &x), InvalidArgument, "no weights");
    refused(apply(lagrange(subject, F64, shape(1, 1, 2, 65)), task, &x), SizeOverflow, "the limit is 64");
    refused(
        apply(
            context.basis(BasisSpec::new(shape(1, 1, 2, 2), &[1.0; 4], &[1.0; 4], &[0.0; 2], &[1.0; 2]).unwrap()),
            task,
            &x,
        ),
        InvalidArgument,
        "twice",
    );
    assert_eq!(download(&values), [0.5; 3]);

    let u = Field::active(Interp, 1, 2);
    let build = |u: Field| Case::new(2, 2, 0, &[u, Field::data(1)], &[u]).at_points(&[1, 2]).on(context).builder;
    refused(build(u.dense(Family::H1)).build(), Unsupported, "only a tensor-product basis");
    let coordinates = |elements, size, dim| {
        let own = context.restriction(RestrictionSpec::contiguous(elements, size, dim).unwrap()).unwrap();
        Operand::passive(&own, &Arc::new(upload(context, F64, &[0.0; 12])))
    };
    refused(build(u).at_points(&points, coordinates(3, 1, 3)).build(), Length, "the coordinates have 3 components");
    refused(
        build(u).at_points(&points, coordinates(2, 1, 2)).build(),
        Length,
        "expected 3 of size 1, or 2 of size 2 or more",
    );
    refused(
        build(u).at_points(&Points::new(&[3]).unwrap(), coordinates(3, 1, 2)).build(),
        Length,
        "the points are in 1",
    );
}
