//! Tiled tensors and their contractions.

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use sumfact::ErrorKind::*;
use sumfact::ScalarType::{C64, F32, F64};
use sumfact::{Complex64, ContractionOptions, Memory, Tiling};

use crate::Subject;
use crate::data::{SCALARS, download, download_complex, random_entries, refused};
use crate::tensors::{Case, places, tuples, write_tiles};

crate::suite!(&Subject:
    tiles_are_filled_written_and_read_one_at_a_time,
    the_workers_of_a_pool_share_a_tensor,
    a_large_tile_moves_in_pieces,
    a_permuted_contraction_with_uneven_tiles,
    every_kind_of_expression,
    random_contractions_in_any_memory_and_workspace,
    only_what_a_product_cannot_use_is_permuted,
    pair_symmetry_gives_the_same_result,
    a_changed_or_other_v_is_packed_again,
    bad_tensors_and_expressions_are_refused,
);

const ABCD: &str = "ijcd,abcd->ijab";

fn tiles_are_filled_written_and_read_one_at_a_time(subject: &Subject) {
    let tilings =
        [&[0, 1, 3][..], &[0, 2], &[0, 1], &[0, 2, 3], &[0, 3, 4], &[0, 70, 73]].map(|own| Tiling::new(own).unwrap());
    for memory in [subject.context.memory(), Memory::Host] {
        let tensor = subject.context.tensor_in(memory, C64, &tilings.each_ref()).unwrap();
        let mut values = random_entries(C64, 1, tensor.vector().len());
        assert!(download_complex(tensor.vector()).iter().all(|&value| value == Complex64::ZERO));
        write_tiles(&tensor, &values);
        let (tile, constant) = ([1, 0, 0, 0, 1, 1], Complex64::new(2.0, -3.0));
        tensor.fill_tile(&tile, constant).unwrap();
        places(&tilings, &tile).into_iter().for_each(|place| values[place] = constant);
        for tile in tuples(tilings.iter().map(Tiling::tiles).collect()) {
            let mut read = vec![Complex64::from(f64::NAN); tensor.tile_len(&tile).unwrap()];
            tensor.read_tile(&tile, &mut read).unwrap();
            assert_eq!(read, places(&tilings, &tile).into_iter().map(|place| values[place]).collect::<Vec<_>>());
        }
        assert_eq!(download_complex(tensor.vector()), values);
    }
}

fn a_large_tile_moves_in_pieces(subject: &Subject) {
    let [rows, columns] = [[0, 1, 4], [0, 2, 90_001]].map(|own| Tiling::new(&own).unwrap());
    let (tensor, values) =
        (subject.context.tensor(C64, &[&rows, &columns]).unwrap(), random_entries(C64, 1, 4 * 90_001));
    write_tiles(&tensor, &values);
    let mut tile = vec![Complex64::from(f64::NAN); 3 * 89_999];
    tensor.read_tile(&[1, 1], &mut tile).unwrap();
    assert!(download_complex(tensor.vector()) == values);
    assert!(places(tensor.tilings(), &[1, 1]).into_iter().zip(tile).all(|(place, value)| values[place] == value));
}

fn the_workers_of_a_pool_share_a_tensor(subject: &Subject) {
    let (rows, len) = (Tiling::even(24, 24).unwrap(), subject.scaled(200_000, 5));
    let tensor = subject.context.tensor(F64, &[&rows, &Tiling::even(len, 1).unwrap()]).unwrap();
    (0..24).into_par_iter().with_max_len(1).for_each(|row| match row % 2 {
        0 => tensor.fill_tile(&[row, 0], row as f64).unwrap(),
        _ => tensor.write_tile(&[row, 0], &vec![row as f64; len]).unwrap(),
    });
    assert!(download(tensor.vector()).iter().enumerate().all(|(place, &value)| value == (place / len) as f64));
}

/// TiledArray's report 31.
fn a_permuted_contraction_with_uneven_tiles(subject: &Subject) {
    for scalar in SCALARS {
        Case::new(scalar, "aibk,kcb->cia", &[("ac", &[0, 2, 10, 18]), ("ibk", &[0, 3, 5])]).check(&subject.context, 0);
    }
}

fn every_kind_of_expression(subject: &Subject) {
    let tilings: [(&str, &[usize]); 5] =
        [("ijl", &[0, 1, 3]), ("abcd", &[0, 3, 5]), ("kμ", &[0, 2]), ("u", &[0, 1]), ("z", &[0])];
    let expressions = [
        ABCD,
        "ijab,ijab->",
        "ijab,jiba->",
        ",->",
        ",ia->ai",
        "i,a->ia",
        "ia,ai->ia",
        "kia,kaj->jki",
        "ijkabc,lkμcb->μaijl",
        "ijkμab,kμjiba->ab",
        "iu,ua->ai",
        "iz,za->ia",
        "zi,ia->za",
    ];
    for (index, expression) in expressions.into_iter().enumerate() {
        (0..5).for_each(|kind| {
            drop(Case::new(SCALARS[(index + kind) % 4], expression, &tilings).check(&subject.context, kind))
        });
    }
}

fn random_contractions_in_any_memory_and_workspace(subject: &Subject) {
    let (mut rng, mut seen) = (StdRng::seed_from_u64(5), String::new());
    for round in 0..subject.scaled(400, 60) {
        let (mut words, mut case) = ([Vec::new(), Vec::new(), Vec::new()], Case::new(SCALARS[round % 4], "", &[]));
        let count = rng.random_range(2..9);
        let longest = (subject.scaled(400_000, 6000) as f64).powf(1.0 / count as f64) as usize;
        for letter in ('a'..).take(count) {
            let (lacking, extent) = (rng.random_range(0..7) / 2, rng.random_range(longest / 2..=longest + 1).max(1));
            (0..3).filter(|&tensor| tensor != lacking).for_each(|tensor| words[tensor].push(letter));
            case.tilings.insert(letter, Tiling::even(extent, rng.random_range(1..=extent.min(2))).unwrap());
        }
        let [a, b, c] = words.map(|mut word| {
            word.shuffle(&mut rng);
            String::from_iter(word)
        });
        case.expression = format!("{a},{b}->{c}");
        case.on_host = [(); 3].map(|()| rng.random_ratio(1, 3));
        case.options.workspace = [1 << 30, subject.scaled(100_000, 6000), subject.scaled(20_000, 3000)][round % 3];
        seen += &case.check(&subject.context, round / 3 % 3);
    }
    for name in ["A", "B", "C"] {
        assert!(seen.contains(&format!("permutes {name}")), "no case permuted {name}");
    }
}

fn only_what_a_product_cannot_use_is_permuted(subject: &Subject) {
    let tilings: [(&str, &[usize]); 4] =
        [("ij", &[0, 7, 20]), ("abcd", &[0, 9, 40]), ("pqr", &[0, 2]), ("n", &[0, 20_000])];
    for (expression, permuted) in [
        (ABCD, "1 x 1 products of 400 x 1600 x 1600; streams nothing; permutes nothing; 0 bytes"),
        ("cdij,cdab->abij", "permutes nothing"),
        ("iab,ibc->iac", "1 x 20 products of 40 x 40 x 40; streams nothing; permutes nothing"),
        ("npq,nqr->npr", "permutes nothing"),
        ("nqp,nrq->nrp", "permutes nothing"),
        ("icab,cd->idab", "permutes nothing"),
        ("icjd,abcd->ijab", "permutes A;"),
        ("ijcd,abcd->iajb", "permutes C;"),
    ] {
        let case = Case::new(F32, expression, &tilings);
        let description = case.plan(&subject.context, &case.tensors(&subject.context)).description();
        assert!(description.contains(permuted), "{expression}: {description}");
    }
    // With no workspace, the products take what they find.
    let mut case = Case::new(F64, "icjd,acbd->iajb", &[("ij", &[0, 3]), ("abcd", &[0, 1, 4])]);
    case.options.workspace = 0;
    assert!(case.check(&subject.context, 0).contains("permutes nothing"));
}

fn symmetric(scalar: sumfact::ScalarType, expression: &str, [i, a, c]: [usize; 3]) -> Case {
    let mut case = Case::new(scalar, expression, &[("ij", &[0, i]), ("ab", &[0, a]), ("cd", &[0, c])]);
    case.options.pair_symmetry = true;
    case
}

fn pair_symmetry_gives_the_same_result(subject: &Subject) {
    let expressions = [ABCD, "abcd,cdij->abij", "icjd,badc->aibj"];
    for (index, extents) in
        [[3, 5, 5], [1, 4, 3], [2, 1, 3], [3, 2, 1], [2, 18, 3], [2, 3, 35], [6, 2, 2]].into_iter().enumerate()
    {
        for (kind, expression) in expressions.into_iter().enumerate() {
            symmetric(SCALARS[(index + kind) % 4], expression, extents).check(&subject.context, index + kind);
        }
    }
    for memories in 0..8 {
        let mut case = symmetric(F64, ABCD, [4, 7, 6]);
        (case.on_host, case.options.workspace) = ([0, 1, 2].map(|tensor| memories >> tensor & 1 == 1), 7000);
        case.check(&subject.context, memories % 2);
    }
}

fn a_changed_or_other_v_is_packed_again(subject: &Subject) {
    let (context, case) = (&subject.context, symmetric(F64, ABCD, [2, 4, 4]));
    let (tensors, others) = (case.tensors(context), case.tensors(context));
    let plan = case.plan(context, &tensors);
    // The other v has the version of the first.
    [(&tensors, 1), (&others, 4), (&others, 7)]
        .into_iter()
        .for_each(|(tensors, seed)| case.verify(&plan, tensors, seed, 1));
    let ([t, v, r], before) = (&others, download(others[2].vector()));
    v.vector().scale(2.0).and_then(|()| plan.apply(0.75, t, v, 0.0, r)).unwrap();
    assert_eq!(download(r.vector()), before.iter().map(|value| 2.0 * value).collect::<Vec<_>>());
}

fn bad_tensors_and_expressions_are_refused(subject: &Subject) {
    let (context, options) = (&subject.context, ContractionOptions::default());
    refused(Tiling::new(&[]), InvalidArgument, "expected 0");
    refused(Tiling::new(&[1, 2]), InvalidArgument, "[1]");
    refused(Tiling::new(&[0, 2, 2]), InvalidArgument, "boundary 2");
    refused(Tiling::even(3, 4), InvalidArgument, "tiles is 4");
    assert_eq!(Tiling::even(30, 4).unwrap().boundaries(), [0, 8, 16, 23, 30]);
    let [p, q, huge] = [&[0, 1, 3][..], &[0, 2, 3], &[0, 1 << 29]].map(|own| Tiling::new(own).unwrap());
    refused(context.tensor(F64, &[&p; 9]), SizeOverflow, "rank is 9");
    refused(context.tensor(F64, &[&huge; 3]), SizeOverflow, "length");
    refused(context.tensor(F64, &[&huge; 2]), OutOfMemory, "cannot allocate");

    let [a, b, c, other] =
        [[&p, &p], [&p, &p], [&p, &p], [&p, &q]].map(|tilings| context.tensor(F64, &tilings).unwrap());
    c.vector().fill(7.0).unwrap();
    refused(c.fill_tile(&[0], 1.0), Length, "rank, 2");
    refused(c.fill_tile(&[0, 2], 1.0), InvalidArgument, "along index 1 is 2");
    refused(c.fill_tile(&[0, 0], Complex64::I), ScalarType, "complex");
    refused(c.write_tile(&[1, 1], &[0.0; 3]), Length, "the tile has 4");
    refused(c.write_tile(&[0, 0], &[0f32]), ScalarType, "f64");
    for (expression, words) in [
        ("ik,kj", "expected the indices"),
        ("ik->ki", "expected the indices"),
        ("ik,k2->i2", "index '2' of B is not a letter"),
        ("ik,kj,jl->il", "index ',' of B"),
        ("ikl,kj->ij", "A has rank 2, but its indices are \"ikl\""),
        ("ii,ij->ij", "index 'i' is in A twice"),
        ("ik,kj->ii", "index 'i' is in C twice"),
        ("ik,lj->ij", "index 'k' is only in A"),
        ("ik,ki->ij", "index 'j' is only in C"),
    ] {
        refused(context.contraction(expression, &a, &b, &c, options), InvalidArgument, words);
    }
    refused(
        context.contraction("ik,kj->ij", &other, &b, &c, options),
        InvalidArgument,
        "index 'k' is tiled [0, 2, 3] in A, but [0, 1, 3] in B",
    );
    refused(
        context.contraction("ik,kj->ij", &a, &context.tensor(F32, &[&p, &p]).unwrap(), &c, options),
        ScalarType,
        "B",
    );
    let paired = ContractionOptions { pair_symmetry: true, ..options };
    refused(
        context.contraction("ik,kj->ij", &a, &b, &c, paired),
        InvalidArgument,
        "2 indices in A and C alone, but those are \"i\"",
    );
    let [t, v, r] = &Case::new(F64, ABCD, &[("i", &[0, 2]), ("jabcd", &[0, 3])]).tensors(context);
    refused(
        context.contraction(ABCD, t, v, r, paired),
        InvalidArgument,
        "index 'i', of extent 2, with index 'j', of extent 3",
    );
    let [t, v, r] = &symmetric(F64, ABCD, [2; 3]).tensors(context);
    refused(
        context.contraction(ABCD, t, v, r, ContractionOptions { workspace: 95, ..paired }),
        InvalidArgument,
        "needs 96",
    );

    let plan = context.contraction(" i k , k j -> i j ", &a, &b, &c, options).unwrap();
    refused(plan.apply(1.0, &a, &other, 0.0, &c), InvalidArgument, "index 1 of B is tiled [0, 2, 3]");
    refused(plan.apply(1.0, t, &b, 0.0, &c), InvalidArgument, "A has rank 4");
    refused(plan.apply(1.0, &c, &b, 0.0, &c), Overlap, "C overlaps A");
    refused(plan.apply(Complex64::I, &a, &b, 0.0, &c), ScalarType, "complex");
    let guard = b.vector().read_write::<f64>().unwrap();
    refused(plan.apply(1.0, &a, &b, 0.0, &c), Leased, "B");
    drop(guard);
    assert_eq!(download(c.vector()), [7.0; 9]);
}

pub mod on_gpus {
    use super::*;

    crate::suite!(&Subject: every_tensor_can_be_streamed, contractions_replay_in_a_graph);

    fn every_tensor_can_be_streamed(subject: &Subject) {
        let (context, extent) = (&subject.context, subject.scaled(14, 5));
        for (memories, expression) in
            (1..8).flat_map(|memories| [ABCD, "cidj,acbd->jaib"].map(|expression| (memories, expression)))
        {
            let mut case = Case::new(F64, expression, &[("ij", &[0, 1, 4]), ("abcd", &[0, 2, extent])]);
            (case.on_host, case.options.workspace) =
                ([0, 1, 2].map(|tensor| memories >> tensor & 1 == 1), subject.scaled(20_000, 3000));
            let description = case.check(context, memories % 2);
            assert!(!description.contains("streams nothing") && !description.starts_with("1 x"), "{description}");
        }
        // The least budget is the one that a refusal names.
        let plain = Case::new(F64, "ik,k->i", &[("i", &[0, 7]), ("k", &[0, 9])]);
        for (mut case, least) in [(plain, 1536), (symmetric(F64, ABCD, [2, 3, 3]), 1728)] {
            (case.on_host, case.options.workspace) = ([true; 3], 0);
            let [a, b, c] = &case.tensors(context);
            refused(
                context.contraction(&case.expression, a, b, c, case.options),
                InvalidArgument,
                &format!("needs {least}"),
            );
            case.options.workspace = least;
            case.check(context, 0);
        }
        let mut case = Case::new(F64, "i,i->", &[("i", &[0, 5])]);
        let resident = case.tensors(context);
        case.on_host[1] = true;
        let tensors @ [a, b, c] = &case.tensors(context);
        refused(
            case.plan(context, tensors).apply(1.0, a, &resident[1], 0.0, c),
            InvalidArgument,
            "B is in device memory",
        );
        let options = ContractionOptions { workspace: 100, ..case.options };
        refused(context.contraction("i,i->", a, b, c, options), InvalidArgument, "needs 512");
    }

    fn contractions_replay_in_a_graph(subject: &Subject) {
        let (context, stream) = (&subject.context, subject.host().stream());
        // SAFETY: the stream lives as long as the process.
        unsafe { context.set_stream(stream) }.unwrap();
        let mut case = symmetric(F64, "icjd,abcd->iajb", [3, 4, 4]);
        for is_symmetric in [false, true] {
            case.options.pair_symmetry = is_symmetric;
            let tensors @ [t, v, r] = &case.tensors(context);
            let plan = case.plan(context, tensors);
            case.verify(&plan, tensors, 1, 1);
            let once = download(r.vector());
            subject.host().capture(stream, &mut || plan.apply(1.5, t, v, 0.0, r).unwrap())();
            assert_eq!(download(r.vector()), once.iter().map(|value| 2.0 * value).collect::<Vec<_>>());
        }

        // A graph that writes v does not raise its version, and a graph of the plan packs its own v.
        let (tensors @ [t, v, r], others) = (&case.tensors(context), case.tensors(context));
        let plan = case.plan(context, tensors);
        case.verify(&plan, tensors, 1, 1);
        let (once, apply) = (download(r.vector()), || plan.apply(0.75, t, v, 0.0, r).unwrap());
        let has = |factor: f64| download(r.vector()).iter().zip(&once).all(|(&value, once)| value == factor * once);
        let double = subject.host().capture(stream, &mut || v.vector().scale(2.0).unwrap());
        for factor in [2.0, 4.0] {
            double();
            apply();
            assert!(has(factor));
        }
        let replay = subject.host().capture(stream, &mut || apply());
        case.verify(&plan, &others, 4, 1);
        let expected = download(others[2].vector());
        replay();
        plan.apply(0.75, &others[0], &others[1], 0.0, &others[2]).unwrap();
        assert!(has(4.0) && download(others[2].vector()) == expected);

        case.on_host[2] = true;
        let tensors @ [t, v, r] = &case.tensors(context);
        let plan = case.plan(context, tensors);
        drop(subject.host().capture(stream, &mut || {
            refused(plan.apply(1.0, t, v, 0.0, r), Capturing, "graph capture");
            refused(plan.apply(0.0, t, v, 2.0, r), Capturing, "C is on the host");
            refused(r.fill_tile(&[0; 4], 1.0), Capturing, "graph capture");
            refused(t.read_tile(&[0; 4], &mut [0.0; 144]), Capturing, "graph capture");
        }));
    }
}
