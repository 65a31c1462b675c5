//! Momentum projection on one rank.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use sumfact::ErrorKind::*;
use sumfact::ScalarType::{C32, C64, F64};
use sumfact::{Access, Complex64, Context, Lattice, Momenta, Ownership, Waves};

use crate::data::{assert_sums, download, download_complex, poisoned, refused, upload};
use crate::lattices::Onto::{PhasesOf, Random, Vectors};
use crate::lattices::{Case, ball};
use crate::{Processor, Subject};

crate::suite!(&Subject:
    random_lattices,
    long_rows_many_words_and_many_momenta,
    both_orders_and_both_kinds_agree,
    grids_order_is_that_of_the_table,
    a_plane_wave_has_one_momentum,
    results_are_repeatable,
    unaligned_arrays,
    mistakes,
);

fn random_lattices(subject: &Subject) {
    let mut rng = StdRng::seed_from_u64(3);
    for round in 0..[300, 6, 40][subject.processor as usize] {
        let (dim, sides) = (2 + round / 2 % 4, [1, 2, 3, 4, 5, 8, 11]);
        let lanes: Vec<usize> = (0..dim).map(|_| *[1, 1, 1, 1, 2, 2, 3].choose(&mut rng).unwrap()).collect();
        let extents: Vec<usize> =
            lanes.iter().map(|lanes| lanes * sides[..9 - dim].choose(&mut rng).unwrap()).collect();
        let words = (*[1, 2, 3, 7, 12, 17].choose(&mut rng).unwrap())
            .min(1 + subject.scaled(40_000, 4000) / extents.iter().product::<usize>());
        let waves = ball(dim - 1, rng.random_range(0..4), [0.0, 0.0, 0.3][round % 3]);
        let onto = if round % 2 == 0 {
            Vectors(Waves { sign: [1, -1][round / 8 % 2], ..waves })
        } else {
            Random(rng.random_range(1..subject.scaled(50, 12)))
        };
        Case::new([C64, C32][round / 3 % 2], &extents, words, onto).in_lanes(&lanes).check(&subject.context, None);
    }
}

fn long_rows_many_words_and_many_momenta(subject: &Subject) {
    let scattered = Waves { vectors: crate::data::random(5, 60).iter().map(|p| 30.0 * p).collect(), ..ball(2, 0, 0.5) };
    let cases = [
        // Grid's report 372.
        Case::new(C64, &[5, 6, 2], 144, Vectors(ball(2, 4, 0.0))),
        Case::new(C64, &[1031, 2], 3, Vectors(ball(1, 9, 0.0))),
        Case::new(C64, &[23, 23, 3], 7, Random(70)),
        Case::new(C32, &[85, 33, 1], 9, Vectors(ball(2, 1, 0.25))),
        Case::new(C64, &[4, 4, 4, 4], 144, Random(7)).in_lanes(&[1, 2, 2, 2]),
        Case::new(C64, &[12, 12, 4, 3], 12, Vectors(ball(3, 9, 0.0))),
        Case::new(C64, &[16, 16, 2, 8], 12, PhasesOf(ball(3, 9, 0.0))),
        Case::new(C32, &[16, 16, 4, 8], 12, Random(33)),
        Case::new(C64, &[700, 50, 2], 1, Vectors(scattered)),
        Case::new(C64, &[40, 40, 2], 300, Vectors(ball(2, 2, 0.0))),
        Case::new(C64, &[30_011, 1], 1, Random(2)),
    ];
    cases[..subject.scaled(cases.len(), 4)].iter().for_each(|case| _ = case.check(&subject.context, None));
}

/// Each is compared with the same sums.
fn both_orders_and_both_kinds_agree(subject: &Subject) {
    for (lanes, kind) in [[1; 4], [2, 1, 2, 2]].iter().flat_map(|lanes| [Vectors, PhasesOf].map(|kind| (lanes, kind))) {
        Case::new(C64, &[6, 5, 4, 4], 3, kind(ball(3, 2, 0.0))).in_lanes(lanes).check(&subject.context, None);
    }
}

/// A 4 x 2 x 4 lattice with two lanes in the first dimension and in time. Each number has the digits t, y and x.
fn grids_order_is_that_of_the_table(subject: &Subject) {
    #[rustfmt::skip]
    const SITES: [[usize; 4]; 8] = [
        [  0,   2, 200, 202], [  1,   3, 201, 203], [ 10,  12, 210, 212], [ 11,  13, 211, 213],
        [100, 102, 300, 302], [101, 103, 301, 303], [110, 112, 310, 312], [111, 113, 311, 313],
    ];
    let (context, lattice) = (&subject.context, Lattice { lanes: vec![2, 1, 2], ..Lattice::new(&[4, 2, 4], 2) });
    let values = SITES.iter().flat_map(|lanes| [0, 1000].map(|word| lanes.map(|site| (site + word) as f64))).flatten();
    let (field, places) = (upload(context, C64, &values.collect::<Vec<_>>()), [0, 1, 2, 3, 10, 11, 12, 13]);
    // Each phase field picks one site of every slice.
    let picks = places.map(|place| {
        upload(context, C64, &SITES.as_flattened().iter().map(|&site| f64::from(site == place)).collect::<Vec<_>>())
    });
    let result = poisoned(context, C64, 8 * 4 * 2);
    context.projection(C64, &lattice, Momenta::Phases(&picks.each_ref())).unwrap().apply(&field, &result).unwrap();
    let entry = |index: usize| (places[index / 8] + 100 * (index / 2 % 4) + 1000 * (index % 2)) as f64;
    assert_eq!(download(&result), (0..64).map(entry).collect::<Vec<_>>());

    // Over a slice, 1 sums to 8, x to 12 and y to 4. With i^x the first vanishes and x gives -4 - 4i; with (-1)^y, y gives -4.
    let (waves, result) = (
        Waves { vectors: vec![0.0, 0.0, 1.0, 0.0, 0.0, 1.0], sign: 1, source: vec![0.0; 2] },
        poisoned(context, C64, 24),
    );
    context.projection(C64, &lattice, Momenta::Vectors(&waves)).unwrap().apply(&field, &result).unwrap();
    let sum =
        |index: usize| [(52.0 + 8.0 * entry(index % 8)).into(), Complex64::new(-4.0, -4.0), (-40.0).into()][index / 8];
    assert_sums(&result, &(0..24).map(sum).collect::<Vec<_>>(), 10_000, &"momentum vectors");
}

fn a_plane_wave_has_one_momentum(subject: &Subject) {
    let (context, waves) = (&subject.context, ball(3, 4, 0.0));
    let case = Case::new(C64, &[6, 5, 8, 2], 1, Vectors(waves)).in_lanes(&[1, 1, 2, 1]);
    let (plan, phases) = (case.plan(context, None).unwrap(), case.phases());
    for own in [0, 11, 16, 25] {
        let (field, result) =
            (case.laid_out(4, 1, |site, _| phases[own][site % 240].conj()), poisoned(context, C64, 2 * 33));
        plan.apply(&upload(context, C64, &field), &result).unwrap();
        assert_sums(
            &result,
            &(0..66).map(|index| if index / 2 == own { 240.0 } else { 0.0 }.into()).collect::<Vec<_>>(),
            240,
            &own,
        );
    }
}

fn results_are_repeatable(subject: &Subject) {
    let other = if subject.processor == Processor::Cpu { subject.deterministic(1) } else { subject.context.clone() };
    for onto in [Vectors(ball(3, 2, 0.0)), Random(9)] {
        let case = Case::new(C64, &[subject.scaled(24, 4), 16, subject.scaled(16, 1), 3], subject.scaled(12, 2), onto);
        assert_eq!(download_complex(&case.check(&subject.context, None)), download_complex(&case.check(&other, None)));
    }
}

fn unaligned_arrays(subject: &Subject) {
    let context = &subject.context;
    let (home, field) = (upload(context, F64, &[9.0, 1.0, 2.0, 3.0, 5.0, 9.0]), context.vector(C64, 2).unwrap());
    let array = home.get::<f64>(context.memory(), Access::ReadWrite).unwrap();
    // SAFETY: the array stays leased while the vector lives.
    unsafe { field.set_pointer(context.memory(), Ownership::Borrow, array.wrapping_add(1).cast::<Complex64>()) }
        .unwrap();
    for kind in [Vectors, PhasesOf] {
        let (plan, result) =
            (Case::new(C64, &[2, 1], 1, kind(ball(1, 0, 0.0))).plan(context, None).unwrap(), poisoned(context, C64, 1));
        plan.apply_timed(&field, &result).unwrap();
        assert_eq!(download_complex(&result), [Complex64::new(4.0, 7.0)]);
    }
}

fn mistakes(subject: &Subject) {
    let (context, good, waves) = (&subject.context, Lattice::new(&[2, 1], 1), ball(1, 0, 0.0));
    let on = |lattice: Lattice| context.projection(C64, &lattice, Momenta::Vectors(&waves));
    refused(context.projection(F64, &good, Momenta::Vectors(&waves)), ScalarType, "the type is f64");
    refused(on(Lattice::new(&[2], 1)), InvalidArgument, "1 dimensions");
    refused(on(Lattice::new(&[2; 6], 1)), InvalidArgument, "6 dimensions");
    refused(on(Lattice::new(&[2, 0], 1)), InvalidArgument, "extent of dimension 1 is 0");
    refused(on(Lattice::new(&[2, 1], 0)), InvalidArgument, "words is 0");
    refused(on(Lattice::new(&[1 << 40, 1 << 40], 1)), SizeOverflow, "the field's size");
    refused(on(Lattice { lanes: vec![1], ..good.clone() }), Length, "lanes for 1 dimensions");
    refused(on(Lattice { lanes: vec![1, 2], ..good.clone() }), InvalidArgument, "dimension 1 has 2 lanes");
    refused(on(Lattice { lanes: vec![0, 1], ..good.clone() }), InvalidArgument, "dimension 0 has 0 lanes");
    let onto = |waves: Waves| context.projection(C64, &Lattice::new(&[2, 2, 1], 1), Momenta::Vectors(&waves));
    refused(onto(waves.clone()), Length, "the source has 1 coordinates");
    refused(onto(Waves { sign: 0, ..ball(2, 0, 0.0) }), InvalidArgument, "the sign is 0");
    refused(onto(Waves { vectors: vec![0.0; 3], ..ball(2, 0, 0.0) }), Length, "3 components");
    refused(onto(Waves { vectors: vec![0.0, f64::NAN], ..ball(2, 0, 0.0) }), InvalidArgument, "vectors[1] is NaN");

    let [one, two, three] = &[1, 2, 3].map(|len| upload(context, C64, &vec![7.0; len]));
    refused(context.projection(C64, &good, Momenta::Phases(&[two, three])), Length, "phase field 1 has 3 entries");
    refused(context.projection(C32, &good, Momenta::Phases(&[two])), ScalarType, "phase field 0");
    let plan = on(good.clone()).unwrap();
    refused(plan.apply(three, one), Length, "the field has 3 entries; the plan is for 2");
    refused(plan.apply(two, three), Length, "the result has 3 entries; the plan is for 1");
    refused(plan.apply(&upload(context, C32, &[0.0; 2]), one), ScalarType, "the field");
    refused(plan.apply(&upload(&Context::new("cpu").unwrap(), C64, &[0.0; 2]), one), ContextMismatch, "the field");
    refused(plan.apply(&context.vector(C64, 2).unwrap(), one), Uninitialized, "the field");
    refused(
        context.projection(C64, &good, Momenta::Phases(&[two, two])).unwrap().apply(two, two),
        Overlap,
        "same vector",
    );
    assert_eq!((download(one), download(two)), (vec![7.0], vec![7.0; 2]));
    context.projection(C64, &good, Momenta::Phases(&[])).unwrap().apply(two, &context.vector(C64, 0).unwrap()).unwrap();
}

pub mod on_gpus {
    use super::*;

    crate::suite!(&Subject: projections_replay_in_a_graph);

    fn projections_replay_in_a_graph(subject: &Subject) {
        let (context, stream, case) =
            (&subject.context, subject.host().stream(), Case::new(C64, &[2, 1], 1, Vectors(ball(1, 0, 0.0))));
        // SAFETY: the stream lives as long as the process.
        unsafe { context.set_stream(stream) }.unwrap();
        let (plan, field, result) =
            (case.plan(context, None).unwrap(), upload(context, C64, &[3.0, 4.0]), poisoned(context, C64, 1));
        field.sync(context.memory()).and_then(|()| context.synchronize()).unwrap();
        subject.host().capture(stream, &mut || {
            refused(case.plan(context, None), Capturing, "planning");
            plan.apply(&field, &result).unwrap();
        })();
        assert_eq!(download(&result), [7.0]);
    }
}
