//! Restrictions on their own.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sumfact::ErrorKind::*;
use sumfact::ScalarType::{C64, F64};
use sumfact::{Layout, Restriction, RestrictionShape, RestrictionSpec};

use crate::Subject;
use crate::data::{REALS, download, poisoned, random, refused, upload};

crate::suite!(&Subject:
    every_kind_in_every_layout, orientations_in_every_form, a_zero_beside_the_diagonal_passes_no_nan,
    sums_are_alike_on_any_threads, mistakes,
);

fn every_kind_in_every_layout(subject: &Subject) {
    let (context, elements, size, components) = (&subject.context, subject.scaled(30_011, 61), 5, 3);
    let shape = RestrictionShape { elements, size, components, len: 16 * elements };
    let mut rng = StdRng::seed_from_u64(1);
    let mut scattered = |spacing: u32| {
        (0..elements * size).map(|_| spacing * rng.random_range(0..2 * elements as u32)).collect::<Vec<_>>()
    };
    let distinct = (0..(elements * size) as u32).rev().collect();
    // Interlaced, blocked, with components that share entries, and with no entry used twice.
    let by_offsets = [(scattered(3), 1), (scattered(1), 4 * elements), (scattered(1), 2), (distinct, elements * size)];
    let by_strides = [[1, size, 16], [elements, size * elements, 1], [0, 1, 3], [1, 5, 4]];
    let all = || (0..elements * components * size).map(|i| (i / size / components, i / size % components, i % size));
    let offset_cases = by_offsets.map(|(offsets, stride)| {
        let indices: Vec<usize> = all().map(|(e, c, n)| offsets[e * size + n] as usize + c * stride).collect();
        (RestrictionSpec::offsets(shape, stride, offsets), indices)
    });
    let strided_cases = by_strides.map(|strides| {
        (
            RestrictionSpec::strided(shape, strides),
            all().map(|(e, c, n)| n * strides[0] + c * strides[1] + e * strides[2]).collect(),
        )
    });

    for (number, (spec, indices)) in offset_cases.into_iter().chain(strided_cases).enumerate() {
        let (restriction, scalar) = (context.restriction(spec.unwrap()).unwrap(), REALS[number % 2]);
        wear_in(subject, &restriction);
        // Eighths add up with no rounding.
        let [x, own] = [shape.len, indices.len()]
            .map(|len| random(len as u64, len).iter().map(|value| (8.0 * value).round() / 8.0).collect::<Vec<_>>());
        for layout in Layout::ALL {
            let place = |(e, c, n)| match layout {
                Layout::ElementMajor => (e * components + c) * size + n,
                Layout::ComponentMajor => (c * elements + e) * size + n,
                Layout::ElementFastest => (c * size + n) * elements + e,
            };
            let (mut gathered, mut sums) = (vec![7.0; own.len() + 2], vec![0.0; shape.len + 2]);
            for (place, &index) in all().map(place).zip(&indices) {
                gathered[place] = x[index];
                sums[index] += own[place];
            }
            let (values, nodes) =
                (upload(context, scalar, &vec![7.0; gathered.len()]), poisoned(context, scalar, sums.len()));
            restriction.gather(layout, &upload(context, scalar, &x), &values).unwrap();
            assert!(download(&values) == gathered, "gather {number} {layout}");
            restriction.scatter(layout, &upload(context, scalar, &own), &nodes).unwrap();
            assert!(download(&nodes) == sums, "scatter {number} {layout}");
            restriction.scatter_add(layout, &upload(context, scalar, &own), &nodes).unwrap();
            assert!(
                download(&nodes).iter().zip(&sums).all(|(twice, once)| *twice == 2.0 * once),
                "scatter_add {number} {layout}"
            );
        }
        let (mut counts, multiplicity) = (vec![0.0; shape.len], poisoned(context, scalar, shape.len));
        indices.iter().for_each(|&index| counts[index] += 1.0);
        restriction.multiplicity(&multiplicity).unwrap();
        assert!(download(&multiplicity) == counts, "multiplicity {number}");
    }
}

/// On the CPU, threads share a restriction's scatters only after the first sixteen.
fn wear_in(subject: &Subject, restriction: &Restriction) {
    let counts = poisoned(restriction.context(), F64, restriction.spec().shape().len);
    (0..subject.scaled(16, 0)).for_each(|_| restriction.multiplicity(&counts).unwrap());
}

fn orientations_in_every_form(subject: &Subject) {
    let (context, elements, size) = (&subject.context, subject.scaled(20_011, 61), 4);
    let shape = RestrictionShape { elements, size, components: 2, len: 2 * elements * size };
    let mut rng = StdRng::seed_from_u64(2);
    let rows: Vec<i8> = (0..3 * elements * size).map(|_| rng.random_range(-2..=2)).collect();
    let signs: Vec<i8> = rows.chunks(3).flat_map(|row| [0, if row[1] < 0 { -1 } else { 1 }, 0]).collect();
    let shared: Vec<u32> = (0..elements * size).map(|_| 2 * rng.random_range(0..elements as u32)).collect();
    let distinct: Vec<u32> = (0..(elements * size) as u32).rev().map(|node| 2 * node).collect();
    for (number, (offsets, rows)) in [(&shared, &rows), (&distinct, &rows), (&shared, &signs)].into_iter().enumerate() {
        let (plain, layout) = (RestrictionSpec::offsets(shape, 1, &offsets[..]).unwrap(), Layout::ALL[number]);
        let flips: Vec<bool> = rows.chunks(3).map(|row| row[1] < 0).collect();
        let given = context
            .restriction(if number == 2 { plain.oriented(&flips) } else { plain.curl_oriented(rows) }.unwrap())
            .unwrap();
        wear_in(subject, &given);
        // Small integers add up with no rounding.
        let values: Vec<f64> = random(3, shape.len).iter().map(|value| (8.0 * value).round()).collect();
        let strides = layout.node_strides(elements, 2, size);
        for (form, restriction) in
            [given.clone(), given.unsigned().unwrap(), given.unoriented().unwrap()].iter().enumerate()
        {
            let (mut gathered, mut sums) = (vec![0.0; shape.len], vec![0.0; shape.len]);
            for (place, other) in (0..elements * size).flat_map(|place| (0..size).map(move |other| (place, other))) {
                let Some(side) = (other + 1).checked_sub(place % size).filter(|&side| side < 3) else { continue };
                let factor =
                    f64::from([rows[3 * place + side], rows[3 * place + side].abs(), i8::from(side == 1)][form]);
                for component in 0..2 {
                    let own =
                        place / size * strides.element + component * strides.component + place % size * strides.entry;
                    let index = offsets[place / size * size + other] as usize + component;
                    (gathered[own], sums[index]) =
                        (gathered[own] + factor * values[index], sums[index] + factor * values[own]);
                }
            }
            let (input, output) =
                (upload(context, REALS[number % 2], &values), poisoned(context, REALS[number % 2], shape.len));
            restriction.gather(layout, &input, &output).unwrap();
            assert!(download(&output) == gathered, "gather {number} in form {form}");
            restriction.scatter(layout, &input, &output).unwrap();
            assert!(download(&output) == sums, "scatter {number} in form {form}");
        }
    }
}

fn a_zero_beside_the_diagonal_passes_no_nan(subject: &Subject) {
    let (context, shape) = (&subject.context, RestrictionShape { elements: 1, size: 4, components: 1, len: 4 });
    let rows = [0, 1, 0, 0, 2, 1, -1, 3, 0, 0, -1, 0];
    let spec = RestrictionSpec::offsets(shape, 1, [0, 1, 2, 3]).unwrap().curl_oriented(&rows).unwrap();
    let (restriction, output) = (context.restriction(spec).unwrap(), poisoned(context, F64, 4));
    let input = upload(context, F64, &[f64::NAN, 5.0, 7.0, f64::INFINITY]);
    restriction.gather(Layout::ElementMajor, &input, &output).unwrap();
    assert_eq!(download(&output)[1..], [17.0, 16.0, f64::NEG_INFINITY]);
    assert!(download(&output)[0].is_nan());
    restriction.scatter(Layout::ElementMajor, &input, &output).unwrap();
    assert_eq!(download(&output)[1..], [3.0, 26.0, f64::NEG_INFINITY]);
}

fn sums_are_alike_on_any_threads(subject: &Subject) {
    let (elements, mut rng) = (subject.scaled(40_003, 61), StdRng::seed_from_u64(3));
    let shape = RestrictionShape { elements, size: 4, components: 2, len: 2 * elements + 1 };
    let offsets: Vec<u32> = (0..4 * elements).map(|_| 2 * rng.random_range(0..elements as u32)).collect();
    let rows: Vec<i8> = (0..12 * elements).map(|_| rng.random_range(-2..=2)).collect();
    // With a stride of 2, the components of different nodes share entries.
    let [plain, aliased] = [1, 2].map(|stride| RestrictionSpec::offsets(shape, stride, &offsets[..]).unwrap());
    for (number, spec) in [plain.clone().curl_oriented(&rows).unwrap(), plain, aliased].iter().enumerate() {
        let sums = [1, 2, 7].map(|threads| {
            let context = subject.deterministic(threads);
            let restriction = context.restriction(spec.clone()).unwrap();
            let [values, nodes] = [8 * elements, shape.len].map(|len| upload(&context, REALS[1], &random(1, len)));
            wear_in(subject, &restriction);
            restriction.scatter_add(Layout::ElementMajor, &values, &nodes).unwrap();
            let added = download(&nodes);
            restriction.scatter(Layout::ElementMajor, &values, &nodes).unwrap();
            [added, download(&nodes)]
        });
        assert!(sums[0] == sums[1] && sums[0] == sums[2], "case {number}");
    }
}

fn mistakes(subject: &Subject) {
    let (context, shape) = (&subject.context, RestrictionShape { elements: 2, size: 2, components: 2, len: 6 });
    refused(
        RestrictionSpec::offsets(shape, 3, [0, 1, 3, 2]),
        InvalidArgument,
        "offsets[2], node 0 of element 1, is 3; expected less than 3",
    );
    refused(RestrictionSpec::offsets(shape, usize::MAX, [0; 4]), InvalidArgument, "offsets[0]");
    refused(RestrictionSpec::offsets(shape, 1, [0; 3]), Length, "expected 4");
    refused(RestrictionSpec::strided(shape, [1, 2, 3]), InvalidArgument, "reach entry 6");
    refused(
        RestrictionSpec::strided(RestrictionShape { components: 0, ..shape }, [0; 3]),
        InvalidArgument,
        "components is 0",
    );
    refused(
        RestrictionSpec::contiguous(2, 2, 1).unwrap().oriented(&[true; 3]),
        Length,
        "flips has 3 entries; expected 4",
    );
    refused(RestrictionSpec::contiguous(2, 2, 1).unwrap().curl_oriented(&[1; 4]), Length, "expected 12");
    refused(RestrictionSpec::contiguous(usize::MAX / 4, 2, 2), SizeOverflow, "exceeds");

    let restriction = context.restriction(RestrictionSpec::offsets(shape, 3, [0, 1, 1, 2]).unwrap()).unwrap();
    let (nodes, values, layout) = (upload(context, F64, &[7.0; 6]), upload(context, F64, &[1.0; 8]), Layout::default());
    refused(restriction.scatter(layout, &upload(context, F64, &[1.0; 7]), &nodes), Length, "input has 7");
    refused(restriction.scatter(layout, &context.vector(F64, 8).unwrap(), &nodes), Uninitialized, "input");
    refused(restriction.gather(layout, &values, &values), Overlap, "same vector");
    refused(restriction.gather(layout, &nodes, &upload(context, C64, &[1.0; 8])), ScalarType, "c64");
    assert_eq!(download(&nodes), [7.0; 6]);

    let empty = context
        .restriction(RestrictionSpec::offsets(RestrictionShape { elements: 0, ..shape }, 3, []).unwrap())
        .unwrap();
    empty.scatter_add(layout, &context.vector(F64, 0).unwrap(), &nodes).unwrap();
    assert_eq!(download(&nodes), [7.0; 6]);
    empty.multiplicity(&nodes).unwrap();
    assert_eq!(download(&nodes), [0.0; 6]);
}
