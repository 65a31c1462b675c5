//! Operators on some of their elements.

use std::sync::Arc;

use sumfact::ErrorKind::*;
use sumfact::FieldMode::{self, Grad, Interp};
use sumfact::ScalarType::F64;
use sumfact::{Number, Operand, Operator, Physics, Point, RestrictionSpec, Signature};

use crate::Subject;
use crate::data::{download, poisoned, refused, upload};
use crate::operator::helmholtz;
use crate::points::uneven;
use crate::problem::{Case, Field, Nodes, Oriented};

crate::suite!(&Subject: subsets_add_up_to_the_whole, outputs_that_share_a_vector_lose_nothing, mistakes);

/// One is a range, taken in two steps, and one is scattered.
fn in_three(operator: &Operator) -> Operator {
    let range = operator.subset(&Vec::from_iter(2..17)).unwrap().subset(&Vec::from_iter(1..15)).unwrap();
    Operator::composite([&range, &operator.subset(&[18, 2, 0, 17, 1]).unwrap(), &operator.subset(&[]).unwrap()])
}

fn subsets_add_up_to_the_whole(subject: &Subject) {
    let (u, own) = (
        Field::active(Interp, 2, 3).oriented(Oriented::Signs),
        Field { nodes: Nodes::Own, ..Field::active(Grad, 1, 2) },
    );
    let [across, constant] =
        [Nodes::OwnInterleaved, Nodes::Constant].map(|nodes| Field::passive(FieldMode::None, 2, 0, nodes));
    let cases = [
        helmholtz(3, 1, [3, 4], 19),
        Case::new(2, 3, 19, &[u, own, across, constant], &[u, Field::data(2), across, own]),
    ];
    for (index, case) in cases.iter().enumerate().skip(subject.scaled(0, 1)) {
        for (context, is_fused) in
            [(subject.context.clone(), true), (subject.deterministic(2), true), (subject.context.clone(), false)]
                .into_iter()
                .take(subject.scaled(3, 1))
        {
            let (problem, builder) =
                (case.on(&context), |own: sumfact::OperatorBuilder| if is_fused { own } else { own.unfused() });
            let sum = in_three(&builder(problem.builder.clone()).build().unwrap());
            problem.check(&sum);
            if index == 0 {
                let diagonal = poisoned(&context, case.scalar, problem.len);
                sum.diagonal(&diagonal).unwrap();
                problem.assert_close(&diagonal, &problem.diagonal(), "the diagonal");
            }
        }
    }
    let problem = helmholtz(1, 1, [3, 4], 0).at_points(&uneven(19, 5)).on(&subject.context);
    let operator = problem.builder.clone().build().unwrap();
    problem.check(&in_three(&operator));
}

/// Threads must see that the strided output meets the other, which is scattered within the subset.
fn outputs_that_share_a_vector_lose_nothing(subject: &Subject) {
    struct Twice;
    impl Physics for Twice {
        fn evaluate<R: Number>(&self, point: &mut impl Point<R>) {
            (0..2).for_each(|field| point.set_output(field, 0, point.input(0, 0)));
        }
    }
    let (context, half) = (&subject.context, subject.scaled(20_000, 5));
    let strided = RestrictionSpec::contiguous(2 * half, 8, 1).unwrap();
    let offsets: Vec<u32> = (0..8 * half)
        .chain((0..8 * half).map(|own| 8 * half + own * 7919 % (8 * half)))
        .map(|own| own as u32)
        .collect();
    let [scattered, strided] = [RestrictionSpec::offsets(strided.shape(), 1, offsets).unwrap(), strided]
        .map(|own| context.restriction(own).unwrap());
    let signature = Signature::default().input("u", 1, FieldMode::None).output("a", 1, FieldMode::None).output(
        "b",
        1,
        FieldMode::None,
    );
    let (ones, sums) = (upload(context, F64, &vec![1.0; 16 * half]), Arc::new(poisoned(context, F64, 16 * half)));
    let builder =
        Operator::builder(&context.physics(F64, signature, Twice).unwrap()).field("u", Operand::active(&strided));
    let whole = builder.field("a", Operand::passive(&strided, &sums)).field("b", Operand::passive(&scattered, &sums));
    let upper = whole.build().unwrap().subset(&Vec::from_iter(half..2 * half)).unwrap();
    let runs = subject.scaled(200, 2);
    upper.apply(&ones, None).and_then(|()| (1..runs).try_for_each(|_| upper.apply_add(&ones, None))).unwrap();
    assert!(download(&sums) == [0.0, 2.0 * runs as f64].map(|own| vec![own; 8 * half]).concat());
}

fn mistakes(subject: &Subject) {
    let [three, four] =
        [3, 4].map(|elements| helmholtz(1, 1, [2, 3], elements).on(&subject.context).builder.build().unwrap());
    refused(three.subset(&[0, 3]), InvalidArgument, "elements[1] is 3; expected less than 3");
    refused(three.subset(&[1, 2, 1]), InvalidArgument, "elements[2] is 1, which is listed twice");
    refused(Operator::composite([&three, &four]).subset(&[0]), Length, "3 and 4 elements");
}
