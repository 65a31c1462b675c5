//! Calls to the BLAS that are refused, and leave C as it was.

use std::collections::HashSet;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sumfact::ErrorKind::*;
use sumfact::ScalarType::{C64, F32, F64};
use sumfact::{Access, Complex64, Context, GemmShape, GemvShape, Order, Transpose, Triangle, UpdateShape, Vector};

use crate::data::{download, random, refused, upload};
use crate::{Processor, Subject};

crate::suite!(&Subject: each_fault_names_its_matrix, bad_batches_are_refused, overlap_is_judged_by_the_entries);

fn vectors(context: &Context) -> [Vector; 3] {
    [1, 2, 3].map(|seed| upload(context, F64, &random(seed, 24)))
}

fn each_fault_names_its_matrix(subject: &Subject) {
    let (context, shape) = (&subject.context, GemmShape::new(3, 2, 4));
    let [a, b, c] = &vectors(context);
    let (single, foreign, unwritten) =
        (upload(context, F32, &[0.0; 24]), vectors(&Context::new("cpu").unwrap()), context.vector(F64, 24).unwrap());
    for (index, name) in ["A", "B", "C"].into_iter().enumerate() {
        let good = [a.matrix(3), b.matrix(4), c.matrix(3)];
        let with = |bad| {
            let mut matrices = good;
            matrices[index] = bad;
            context.gemm(shape, 1.0, matrices[0], matrices[1], 1.0, matrices[2])
        };
        let (own, leading) = (good[index].vector, good[index].leading);
        refused(
            with(own.matrix(leading - 1)),
            LeadingDimension,
            &format!("of {name} is {}; expected at least {leading}", leading - 1),
        );
        refused(with(own.matrix(leading).at(19)), Length, &format!("{name} has 24 entries"));
        refused(with(own.matrix(usize::MAX / 2)), SizeOverflow, name);
        refused(with(own.matrix(leading).at(usize::MAX)), SizeOverflow, name);
        refused(with(foreign[0].matrix(leading)), ContextMismatch, name);
        refused(with(unwritten.matrix(leading)), Uninitialized, name);
        refused(with(single.matrix(leading)), ScalarType, if index < 2 { name } else { "A" });
        let guard = own.read_write::<f64>().unwrap();
        refused(with(good[index]), Leased, name);
        drop(guard);
        if index < 2 {
            refused(with(c.matrix(leading).at(5)), Overlap, &format!("C overlaps {name}"));
        }
    }
    let by_rows = GemmShape { order: Order::RowMajor, ..shape };
    refused(
        context.gemm(by_rows, 1.0, a.matrix(3), b.matrix(2), 0.0, c.matrix(2)),
        LeadingDimension,
        "of A is 3; expected at least 4",
    );
    refused(
        context.gemm(GemmShape::new(0, 0, 0), 1.0, a.matrix(1), b.matrix(0), 0.0, c.matrix(1)),
        LeadingDimension,
        "of B is 0",
    );
    refused(context.gemm(shape, Complex64::I, a.matrix(3), b.matrix(4), 0.0, c.matrix(3)), ScalarType, "complex");

    let gemv = |x, y| {
        context.gemv(
            GemvShape { order: Order::ColumnMajor, transpose: Transpose::Yes, m: 3, n: 4 },
            1.0,
            a.matrix(3),
            x,
            0.0,
            y,
        )
    };
    refused(gemv(b.matrix(0), c.matrix(1)), LeadingDimension, "increment of x");
    refused(gemv(b.matrix(1), c.matrix(8)), Length, "y has 24 entries; at least 25");
    refused(gemv(c.matrix(3), c.matrix(2)), Overlap, "y overlaps x");

    let update =
        UpdateShape { order: Order::ColumnMajor, triangle: Triangle::Lower, transpose: Transpose::Yes, n: 2, k: 3 };
    refused(context.syr2k(update, 1.0, a.matrix(3), b.matrix(2), 0.0, c.matrix(2)), LeadingDimension, "of B is 2");
    refused(context.syrk(update, 1.0, c.matrix(3), 0.0, c.matrix(2)), Overlap, "C overlaps A");
    let z = upload(context, C64, &[0.0; 24]);
    refused(context.herk(update, 1.0, z.matrix(3), 0.0, z.matrix(2).at(9)), InvalidArgument, "takes No or Conjugate");
    let conjugating = UpdateShape { transpose: Transpose::Conjugate, ..update };
    refused(context.syrk(conjugating, 1.0, z.matrix(3), 0.0, z.matrix(2).at(9)), InvalidArgument, "takes No or Yes");
    assert_eq!(download(c), random(3, 24));
    assert!(![a, b, c].iter().any(|vector| vector.is_leased()));
}

fn bad_batches_are_refused(subject: &Subject) {
    let (context, shape) = (&subject.context, GemmShape::new(2, 2, 2));
    let [a, b, c] = &vectors(context);
    let strided = |count, stride| {
        context.gemm_strided(shape, count, 1.0, a.matrix(2), b.matrix(2), 0.0, c.matrix(2).every(stride))
    };
    // The first is CLBlast's report 346.
    refused(strided(2, 0), Overlap, "the stride of C is 0, with which its 2 matrices overlap");
    refused(strided(usize::MAX, 0), Overlap, "the stride of C is 0");
    refused(strided(3, 3), Overlap, "the stride of C is 3");
    refused(strided(7, 4), Length, "C has 24 entries; at least 28");
    refused(strided(usize::MAX, 4), SizeOverflow, "C");

    let listed = |outputs: &[usize]| context.gemm_batch(F64, shape, [2; 3], [&[0, 4], &[8, 0], outputs]);
    refused(listed(&[0]), Length, "[2, 2, 1]");
    refused(listed(&[7, 4]), Overlap, "C of product 1 overlaps C of product 0");
    refused(listed(&[0, usize::MAX - 1]), SizeOverflow, "C");
    refused(listed(&[0, 21]).unwrap().apply(1.0, 0.0, Some([a, b, c])), Length, "C has 24 entries; at least 25");
    let batch = listed(&[11, 20]).unwrap();
    refused(batch.apply(1.0, 0.0, Some([c, c, c])), Overlap, "C of product 0 overlaps B of product 0");
    refused(batch.apply(1.0, 0.0, None), InvalidArgument, "takes the vectors");
    refused(batch.apply_each(a, &upload(context, F64, &[1.0]), Some([a, b, c])), Length, "betas has 1 entries");
    refused(batch.apply_each(c, b, Some([a, b, c])), Overlap, "alphas");

    let (start, mut on_host) = (c.get::<f64>(context.memory(), Access::ReadWrite).unwrap(), [0.0; 4]);
    // SAFETY: no batch is applied.
    let pointed = |output| unsafe {
        context.gemm_batch_of_pointers(shape, [2; 3], [&[start], &[start.wrapping_add(4)], &[output]])
    };
    refused(pointed(std::ptr::null_mut()), NullArgument, "C of product 0 is null");
    refused(pointed(start.wrapping_byte_add(68)), InvalidArgument, "C of product 0");
    refused(pointed(start.wrapping_add(7)), Overlap, "overlaps B of product 0");
    refused(
        pointed(start.wrapping_add(8)).unwrap().apply(1.0, 0.0, Some([a, b, a])),
        InvalidArgument,
        "takes no vectors",
    );
    if subject.processor == Processor::EmulatedGpu {
        refused(pointed(on_host.as_mut_ptr()), InvalidArgument, "in device memory");
    }
    c.restore().unwrap();
    assert_eq!(download(c), random(3, 24));
}

/// Random batches in one vector, against the sets of their entries.
fn overlap_is_judged_by_the_entries(subject: &Subject) {
    let (context, mut rng, mut verdicts) = (&subject.context, StdRng::seed_from_u64(3), [0; 2]);
    let (whole, apart) = (upload(context, F64, &[0.0; 200]), upload(context, F64, &[0.0; 16]));
    for _ in 0..subject.scaled(4000, 150) {
        let ([m, n, k], count) = ([(); 3].map(|()| rng.random_range(1..4)), rng.random_range(1..4));
        let [a, c] = [(); 2].map(|()| {
            whole.matrix(m + rng.random_range(0..9)).at(rng.random_range(0..30)).every(rng.random_range(0..25))
        });
        let starts =
            [a, c].map(|matrix| (0..count).map(|product| matrix.offset + product * matrix.stride).collect::<Vec<_>>());
        let [read, written] = [(0, a.leading, k), (1, c.leading, n)].map(|(index, leading, columns)| {
            let inside = move |start: &usize| {
                let start = *start;
                (0..m * columns).map(move |entry| start + entry % m + entry / m * leading)
            };
            starts[index].iter().flat_map(inside).collect::<HashSet<usize>>()
        });
        let is_apart = written.len() == count * m * n && written.is_disjoint(&read);
        let shape = GemmShape::new(m, n, k);
        let listed =
            context.gemm_batch(F64, shape, [a.leading, k, c.leading], [&starts[0], &vec![0; count], &starts[1]]);
        let listed = listed.and_then(|batch| batch.apply(1.0, 0.0, Some([&whole, &apart, &whole])));
        for result in [context.gemm_strided(shape, count, 1.0, a, apart.matrix(k), 0.0, c), listed] {
            assert_eq!(
                result.map_err(|error| error.kind()),
                if is_apart { Ok(()) } else { Err(Overlap) },
                "{shape:?} {count} {a:?} {c:?}"
            );
        }
        verdicts[usize::from(is_apart)] += 1;
    }
    // Searching these, on the even and the odd entries, would take hours.
    let (wide, count) = (context.vector(F64, 1 << 40).unwrap(), 1 << 18);
    let [a, c] = [wide.matrix(2 * count + 6).every(2 * count + 10), wide.matrix(2 * count + 2).every(2 * count).at(1)];
    let shape = GemmShape::new(1, count, count);
    refused(
        context.gemm_strided(shape, count, 1.0, a, context.vector(F64, 1 << 40).unwrap().matrix(count), 0.0, c),
        Uninitialized,
        "B",
    );
    assert!(verdicts.iter().all(|&count| count > 20), "{verdicts:?}");
}
