//! What each of several ranks checks, whether they are threads or MPI's processes. A larger `effort` takes more cases.

use std::ops::Range;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use sumfact::ErrorKind::*;
use sumfact::ScalarType::{C32, C64, F64};
use sumfact::{Context, ContractionOptions, Memory, Ranks, Tensor, Tiling};

use crate::data::{SCALARS, assert_sums, download, download_complex, poisoned, refused, upload};
use crate::lattices::Onto::{Random, Vectors};
use crate::lattices::ball;
use crate::{lattices, tensors};

pub type Scenario = fn(&Context, &Ranks, usize);

/// A rank's box, of as many as there are ranks, made by cutting at random. Some are empty. All ranks draw alike.
fn random_box(rng: &mut StdRng, extents: &[usize], ranks: &Ranks) -> Vec<Range<usize>> {
    let mut boxes = vec![extents.iter().map(|&extent| 0..extent).collect::<Vec<_>>()];
    for _ in 1..ranks.size() {
        let (which, along) = (rng.random_range(0..boxes.len()), rng.random_range(0..extents.len()));
        let (mut other, Range { start, end }) = (boxes[which].clone(), boxes[which][along].clone());
        let cut = rng.random_range((start + 1).min(end)..=end.saturating_sub(1).max((start + 1).min(end)));
        (boxes[which][along].end, other[along].start) = (cut, cut);
        boxes.push(other);
    }
    boxes.shuffle(rng);
    boxes.swap_remove(ranks.rank())
}

pub fn projections(context: &Context, ranks: &Ranks, effort: usize) {
    let mut rng = StdRng::seed_from_u64(ranks.size() as u64);
    for round in 0..effort {
        let extents = [&[6, 4, 5, 7][..], &[9, 2], &[1, 8, 1]][round % 3];
        let onto =
            if round % 2 == 0 { Vectors(ball(extents.len() - 1, 2, 0.25 * (round % 4) as f64)) } else { Random(5) };
        let whole = lattices::Case::new([C64, C64, C32][round / 2 % 3], extents, 1 + round % 4, onto);
        let part = random_box(&mut rng, extents, ranks);
        let lanes: Vec<usize> =
            part.iter().map(|own| if own.len() % 2 == 0 && round % 4 < 2 { 2 } else { 1 }).collect();
        let shared = lattices::Case { part, ..whole.clone() }.in_lanes(&lanes).check(context, Some(ranks));
        assert_sums(&shared, &download_complex(&whole.check(context, None)), 240, &whole);
    }
}

pub fn contractions(context: &Context, ranks: &Ranks, effort: usize) {
    let mut rng = StdRng::seed_from_u64(ranks.size() as u64);
    let tilings = [
        ("ij", &[0, 1, 3, 4][..]),
        ("ab", &[0, 2, 5, 6, 9]),
        ("cd", &[0, 3, 5]),
        ("k", &[0, 7, 30, 31, 50]),
        ("e", &[0]),
    ];
    let expressions =
        ["ijcd,abcd->ijab", "ak,kb->ba", "ic,ak->kaci", "kia,ick->aic", "ijab,abji->", "ka,a->k", "ae,eb->ab"];
    for round in 0..effort {
        let mut case = tensors::Case::new(SCALARS[round / 2 % 4], expressions[round % 7], &tilings);
        // A small budget forces many steps.
        case.options.workspace = [12_000, 1 << 30, 8000][round % 3];
        let tensors = [0, 1, 2].map(|index| {
            let (tilings, memory) =
                (case.tilings_of(index), if rng.random_ratio(1, 5) { Memory::Host } else { context.memory() });
            if tilings.is_empty() || (index != round % 2 && rng.random_ratio(1, 5)) {
                return context.tensor_in(memory, case.scalar, &tilings).unwrap();
            }
            let tiles = random_box(&mut rng, &tilings.iter().map(|own| own.tiles()).collect::<Vec<_>>(), ranks);
            context.tensor_across(ranks, Some(memory), case.scalar, &tilings, &tiles).unwrap()
        });
        let plan = case.plan(context, &tensors);
        (0..2).for_each(|again| case.verify(&plan, &tensors, again as u64, round + 3 * again));
    }
}

/// All three are as large, so two that move would add up to more than one if they were fetched whole.
pub fn no_rank_holds_a_whole_operand(context: &Context, ranks: &Ranks, _: usize) {
    let side = Tiling::even(400, 12).unwrap();
    let [a, b, c] =
        &[(); 3].map(|()| context.tensor_across(ranks, None, F64, &[&side; 2], &[ranks.share(12), 0..12]).unwrap());
    let plan = context.contraction("ik,kj->ij", a, b, c, ContractionOptions::default()).unwrap();
    let held = 8 * b.vector().len() + plan.workspace_bytes();
    assert!(ranks.size() == 1 || held < 8 * 400 * 400, "{}", plan.description());
}

/// One rank alone is at fault.
pub fn all_fail_together(context: &Context, ranks: &Ranks, _: usize) {
    let (is_last, size) = (ranks.rank() + 1 == ranks.size(), ranks.size());
    let good = lattices::Case {
        part: vec![0..4, ranks.share(2)],
        ..lattices::Case::new(C64, &[4, 2], 1, Vectors(ball(1, 0, 0.0)))
    };
    let plan = |change: &dyn Fn(&mut lattices::Case)| {
        let mut own = good.clone();
        if is_last {
            change(&mut own);
        }
        own.plan(context, Some(ranks))
    };
    let blame = if is_last { String::new() } else { format!("on rank {}: ", size - 1) };
    refused(plan(&|own| own.lattice.words = 0), InvalidArgument, &format!("{blame}words is 0"));
    refused(plan(&|own| own.part[0] = 0..5), InvalidArgument, "whose extent is 4");
    let (right, field) = (plan(&|_| ()).unwrap(), upload(context, C64, &vec![1.0; 4 * ranks.share(2).len()]));
    let (result, long) = (upload(context, C64, &[7.0; 2]), poisoned(context, C64, 9));
    refused(right.apply(if is_last { &long } else { &field }, &result), Length, &format!("{blame}the field has 9"));

    let (side, options) = (Tiling::even(6, 3).unwrap(), ContractionOptions::default());
    let tensor = |tiles: Range<usize>| context.tensor_across(ranks, None, F64, &[&side], &[tiles]);
    refused(tensor(if is_last { 0..4 } else { 0..0 }), InvalidArgument, "expected some of 0..3");
    refused(tensor(if is_last { 0..2 } else { 0..0 }), RanksDisagree, "have 2 of the 3 tiles");
    let [a, c]: &[Tensor; 2] = &[(); 2].map(|()| tensor(ranks.share(3)).unwrap());
    let create = |expression, options| context.contraction(expression, a, a, c, options);
    refused(create(if is_last { "i,i" } else { "i,i->i" }, options), InvalidArgument, "expected the indices");
    refused(create("i,i->i", ContractionOptions { pair_symmetry: true, ..options }), Unsupported, "pair symmetry");
    let product = create("i,i->i", options).unwrap();
    c.vector().fill(7.0).unwrap();
    refused(product.apply(1.0, a, a, 0.0, if ranks.rank() == 0 { a } else { c }), Overlap, "C overlaps A");

    if size > 1 {
        refused(plan(&|own| own.lattice.words = 2), RanksDisagree, "about the words");
        refused(plan(&|own| own.onto = Vectors(ball(1, 0, 0.5))), RanksDisagree, "about the momentum vectors");
        refused(plan(&|own| own.onto = Random(1)), RanksDisagree, "about the momentum vectors");
        refused(plan(&|own| own.part[1] = 0..2), RanksDisagree, "overlap");
        // The second has a longer result.
        for onto in [ball(1, 0, 0.0), ball(1, 1, 0.0)] {
            let other = lattices::Case { onto: Vectors(onto), ..good.clone() }.plan(context, Some(ranks)).unwrap();
            let (plan, own) =
                if is_last { (&other, &poisoned(context, C64, other.result_len())) } else { (&right, &result) };
            refused(plan.apply(&field, own), RanksDisagree, "about the plan");
        }
        let twin = create("i,i->i", options).unwrap();
        refused(if is_last { &twin } else { &product }.apply(1.0, a, a, 0.0, c), RanksDisagree, "about the plan");
        plan(&|own| own.onto = Vectors(sumfact::Waves { vectors: vec![-0.0], ..ball(1, 0, 0.0) })).unwrap();
        refused(create(if is_last { "j,j->j" } else { "i,i->i" }, options), RanksDisagree, "about the expression");
        refused(product.apply(if is_last { 2.0 } else { 1.0 }, a, a, 0.0, c), RanksDisagree, "about alpha and beta");
        refused(
            a.fill_tile(&[if is_last { 0 } else { 2 - 2 * usize::from(ranks.rank() == 2) }], 1.0),
            InvalidArgument,
            "another rank's",
        );
    }
    // Nothing was written, and the ranks are still in step.
    assert!(download(&result).into_iter().chain(download(c.vector())).all(|value| value == 7.0));
    right.apply(&field, &result).unwrap();
    assert_eq!(download(&result), [4.0; 2]);
}

pub const SCENARIOS: [Scenario; 4] = [projections, contractions, no_rank_holds_a_whole_operand, all_fail_together];
