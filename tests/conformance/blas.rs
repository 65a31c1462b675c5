//! The BLAS routines against their definitions.

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use sumfact::ScalarType::{C64, F64};
use sumfact::{Access, Complex64, GemmShape, GemvShape, Order, Ownership, Transpose, Triangle, UpdateShape};

use crate::Subject;
use crate::data::{SCALARS, assert_sums, download, download_complex, poisoned, random, random_entries, upload};
use crate::matrices::{Gemm, Laid, NAN, ORDERS, OUTPUT, TRANSPOSES, check_update, coefficients, gemm_shapes, updates};

crate::suite!(&Subject:
    gemm_with_every_flag,
    gemm_of_every_proportion,
    small_batches,
    large_batches,
    listed_batches,
    pointers_need_only_the_alignment_of_a_real_number,
    gemv_with_every_flag,
    updates_with_every_flag,
    zero_sizes_follow_the_quick_returns,
    blocks_of_one_matrix_may_be_input_and_output,
    a_batch_of_dot_products_into_neighbouring_entries,
    a_hermitian_diagonal_comes_out_real,
    results_repeat_bit_for_bit,
);

fn gemm_with_every_flag(subject: &Subject) {
    for scalar in SCALARS {
        for (shape, kind) in [[5, 7, 3], [35, 6, 18]]
            .into_iter()
            .flat_map(gemm_shapes)
            .flat_map(|shape| (0..5).map(move |kind| (shape, kind)))
        {
            Gemm::new(scalar, shape, vec![coefficients(scalar, kind)]).check_strided(&subject.context);
        }
    }
}

/// These reach each kernel, the vendor's library, cuts along k, and several threads.
fn gemm_of_every_proportion(subject: &Subject) {
    let large = [[250, 251, 50], [9, 11, 700], [1, 1, 5000], [301, 1, 79], [1, 90, 3], [70, 90, 1], [170, 120, 220]];
    let larger = [[700, 650, 130], [40, 50, 20000], [3, 20000, 33], [2100, 1900, 9]];
    for context in subject.with_each_blas() {
        for (index, scalar) in SCALARS.into_iter().enumerate() {
            for (place, &sizes) in large.iter().chain(&larger[..subject.scaled(4, 0)]).enumerate() {
                let step = if sizes.iter().product::<usize>() > 1_000_000 {
                    subject.scaled(7, 18)
                } else {
                    subject.scaled(1, 5)
                };
                for (kind, shape) in gemm_shapes(sizes).enumerate().skip((5 * index + 7 * place) % step).step_by(step) {
                    Gemm::new(scalar, shape, vec![coefficients(scalar, kind % 3)]).check_strided(&context);
                }
            }
        }
    }
}

fn small_batches(subject: &Subject) {
    for (scalar, sizes) in SCALARS.into_iter().zip([[3, 5, 2], [16, 16, 16], [7, 9, 5], [17, 2, 3]]) {
        for (kind, shape) in gemm_shapes(sizes).enumerate() {
            Gemm::new(scalar, shape, vec![coefficients(scalar, kind); 67]).check_strided(&subject.context);
        }
    }
    // Each shape has its own kernel on a GPU.
    let mut rng = StdRng::seed_from_u64(1);
    for round in 0..[400, 2, 40][subject.processor as usize] {
        let (scalar, sizes) = (SCALARS[round % 4], [(); 3].map(|()| rng.random_range(1..[9, 35][round / 4 % 2])));
        let shape = gemm_shapes(sizes).nth(rng.random_range(0..18)).unwrap();
        Gemm::new(scalar, shape, vec![coefficients(scalar, round % 3); rng.random_range(64..300)])
            .check_strided(&subject.context);
    }
    let count = subject.scaled(100_000, 2000);
    Gemm::new(F64, GemmShape::new(3, 5, 2), vec![coefficients(F64, 0); count]).check_strided(&subject.context);
}

fn large_batches(subject: &Subject) {
    for context in subject.with_each_blas() {
        for (index, scalar) in SCALARS.into_iter().enumerate() {
            for (sizes, count) in [([40, 33, 20], 3), ([6, 5, 900], 2), ([50, 1, 40], 5), ([64, 60, 70], 17)] {
                let shape = gemm_shapes(sizes).nth((7 * index + count) % 18).unwrap();
                Gemm::new(scalar, shape, vec![coefficients(scalar, index); count]).check_strided(&context);
            }
        }
    }
}

fn listed_batches(subject: &Subject) {
    let context = &subject.context;
    for (scalar, sizes, count) in
        [(C64, [7, 9, 5], 70), (F64, [3, 5, 2], 3), (F64, [45, 1, 9], 4), (C64, [35, 34, 100], 9)]
    {
        for has_own_coefficients in [false, true] {
            let each = (0..count).map(|product| coefficients(scalar, if has_own_coefficients { product } else { 0 }));
            let mut gemm = Gemm::new(scalar, gemm_shapes(sizes).nth(count % 9).unwrap(), each.collect());
            let mut order: Vec<usize> = (0..count).collect();
            order.shuffle(&mut StdRng::seed_from_u64(2));
            gemm.coefficients = order.iter().map(|&product| gemm.coefficients[product]).collect();
            gemm.matrices
                .iter_mut()
                .for_each(|laid| laid.offsets = order.iter().map(|&product| laid.offsets[product]).collect());

            let (vectors, offsets) = (gemm.vectors(context), gemm.matrices.each_ref().map(|laid| &laid.offsets[..]));
            let batch = context.gemm_batch(scalar, gemm.shape, gemm.leading(), offsets).unwrap();
            let [alphas, betas] = [0, 1].map(|which| {
                upload(context, scalar, &gemm.coefficients.iter().map(|own| own[which]).collect::<Vec<_>>())
            });
            match has_own_coefficients {
                true => batch.apply_each(&alphas, &betas, Some(vectors.each_ref())).unwrap(),
                false => {
                    batch.apply(gemm.coefficients[0][0], gemm.coefficients[0][1], Some(vectors.each_ref())).unwrap()
                }
            }
            gemm.verify(&vectors[2]);
        }
    }
}

/// The vendors' libraries would fault on these.
fn pointers_need_only_the_alignment_of_a_real_number(subject: &Subject) {
    let context = &subject.context;
    for (sizes, count, shift) in [([7, 9, 5], 70, 1), ([35, 34, 100], 9, 1), ([35, 34, 100], 9, 0), ([45, 1, 9], 4, 1)]
    {
        let gemm = Gemm::new(C64, GemmShape::new(sizes[0], sizes[1], sizes[2]), vec![coefficients(C64, 0); count]);
        let homes = gemm.matrices.each_ref().map(|laid| {
            let parts = [&[0.0; 2][..shift], bytemuck::cast_slice(&laid.values), &[0.0; 2][shift..]].concat();
            upload(context, F64, &parts)
        });
        let starts = homes.each_ref().map(|home| {
            home.get::<f64>(context.memory(), Access::ReadWrite).unwrap().wrapping_add(shift).cast::<Complex64>()
        });
        let lists = [0, 1, 2].map(|index| {
            gemm.matrices[index].offsets.iter().map(|&offset| starts[index].wrapping_add(offset)).collect::<Vec<_>>()
        });
        let output = context.vector(C64, gemm.matrices[2].values.len()).unwrap();
        // SAFETY: the arrays stay leased until the results have been read.
        unsafe {
            let batch = context
                .gemm_batch_of_pointers(gemm.shape, gemm.leading(), lists.each_ref().map(Vec::as_slice))
                .unwrap();
            batch.apply(gemm.coefficients[0][0], gemm.coefficients[0][1], None).unwrap();
            output.set_pointer(context.memory(), Ownership::Borrow, starts[2]).unwrap();
        }
        gemm.verify(&output);
    }
}

fn gemv_with_every_flag(subject: &Subject) {
    let sizes = [[7, 5], [300, 2], [3, 2100], [2, 2105], [21, 20_000], [2000, 1500]];
    for (index, scalar) in SCALARS.into_iter().enumerate() {
        for (&[m, n], flags) in
            sizes[..subject.scaled(6, 3)].iter().flat_map(|sizes| (0..12).map(move |flags| (sizes, flags)))
        {
            // The scalar types share out the flags of the largest sizes.
            if m * n > 1 << 18 && (flags + flags / 4) % SCALARS.len() != index {
                continue;
            }
            let (order, transpose, is_dense) = (ORDERS[flags % 2], TRANSPOSES[flags / 2 % 3], flags < 6);
            let ([rows, columns], [alpha, beta]) =
                (if transpose == Transpose::No { [m, n] } else { [n, m] }, coefficients(scalar, index + flags));
            let mut gemm = Gemm::new(
                scalar,
                GemmShape { order, transpose_a: transpose, ..GemmShape::new(rows, 1, columns) },
                vec![[alpha, beta]],
            );
            for (place, seed, len, factor) in [(1, 3, columns, alpha), (2, OUTPUT, rows, beta)] {
                let laid = &mut gemm.matrices[place];
                *laid = Laid::new(scalar, seed, ORDERS[usize::from(!is_dense)], Transpose::No, [len, 1], 1);
                (0..len).filter(|_| factor == Complex64::ZERO).for_each(|i| *laid.entry(0, i, 0) = NAN);
                laid.leading = if is_dense { 1 } else { laid.leading };
            }
            let vectors = gemm.vectors(&subject.context);
            let [a, x, y] = [0, 1, 2].map(|index| gemm.matrices[index].matrix(&vectors[index]));
            subject.context.gemv(GemvShape { order, transpose, m, n }, alpha, a, x, beta, y).unwrap();
            gemm.verify(&vectors[2]);
        }
    }
}

fn updates_with_every_flag(subject: &Subject) {
    for scalar in SCALARS {
        for ((shape, routine), kind) in
            [[1, 3], [6, 5]].into_iter().flat_map(updates).flat_map(|case| (0..5).map(move |kind| (case, kind)))
        {
            check_update(&subject.context, scalar, shape, routine, kind);
        }
    }
}

fn updates_of_every_proportion(subject: &Subject) {
    let sizes = [[35, 19], [9, 600], [381, 33], [130, 260], [40, 9000], [700, 90], [2200, 3]];
    for context in subject.with_each_blas() {
        for (index, scalar) in SCALARS.into_iter().enumerate() {
            for (place, &sizes) in sizes[..subject.scaled(7, 4)].iter().enumerate() {
                let step = if place < 2 {
                    subject.scaled(1, 5)
                } else if place < 4 {
                    subject.scaled(1, 15)
                } else {
                    7
                };
                for (kind, (shape, routine)) in
                    updates(sizes).enumerate().skip((3 * index + place) % step).step_by(step)
                {
                    check_update(&context, scalar, shape, routine, kind % 3);
                }
            }
        }
    }
}

fn zero_sizes_follow_the_quick_returns(subject: &Subject) {
    let context = &subject.context;
    for kind in 0..5 {
        for shape in [[0, 3, 2], [3, 0, 2], [3, 2, 0]].into_iter().flat_map(gemm_shapes) {
            Gemm::new(C64, shape, vec![coefficients(C64, kind); 2]).check_strided(context);
        }
        [[0, 2], [3, 0]]
            .into_iter()
            .flat_map(updates)
            .for_each(|(shape, routine)| check_update(context, C64, shape, routine, kind));
    }
    let (unwritten, start) = (context.vector(C64, 4).unwrap(), [Complex64::new(1.0, 2.0); 4]);
    let (a, c) = (unwritten.matrix(2), upload(context, C64, &start));
    let version = c.version();
    context.gemm_strided(GemmShape::new(2, 2, 2), 0, 1.0, a, a, 0.0, c.matrix(2)).unwrap();
    context
        .gemv(
            GemvShape { order: Order::ColumnMajor, transpose: Transpose::No, m: 2, n: 0 },
            1.0,
            a,
            a,
            0.0,
            c.matrix(1),
        )
        .unwrap();
    // This return comes before the diagonal is made real.
    context.her2k(updates([2, 2]).next().unwrap().0, 0.0, a, a, 1.0, c.matrix(2)).unwrap();
    assert_eq!((download_complex(&c), c.version()), (start.to_vec(), version));
    context.gemm(GemmShape::new(2, 2, 2), 0.0, a, a, 2.0, c.matrix(2)).unwrap();
    assert_eq!(download_complex(&c), [Complex64::new(2.0, 4.0); 4]);

    // What a product leaves of a vector that had no values is zero.
    let fresh = context.vector(F64, 4).unwrap();
    let two = upload(context, F64, &[2.0]);
    context.gemm(GemmShape::new(1, 1, 1), 1.0, two.matrix(1), two.matrix(1), 0.0, fresh.matrix(1).at(1)).unwrap();
    assert_eq!(download(&fresh), [0.0, 4.0, 0.0, 0.0]);
}

/// The trailing update of an LU factorisation.
fn blocks_of_one_matrix_may_be_input_and_output(subject: &Subject) {
    let (n, k, values) = (12, 4, random_entries(F64, 1, 144));
    let (whole, mut expected) = (upload(&subject.context, F64, &values), values.clone());
    let block = |i, j| whole.matrix(n).at(i + n * j);
    subject.context.gemm(GemmShape::new(n - k, n - k, k), -1.0, block(k, 0), block(0, k), 1.0, block(k, k)).unwrap();
    for (i, j) in (k..n).flat_map(|i| (k..n).map(move |j| (i, j))) {
        expected[i + n * j] -= (0..k).map(|l| values[i + n * l] * values[l + n * j]).sum::<Complex64>();
    }
    assert_sums(&whole, &expected, k, &"the trailing update");
}

/// CLBlast's report 167.
fn a_batch_of_dot_products_into_neighbouring_entries(subject: &Subject) {
    let (context, count, k) = (&subject.context, 261, 40);
    let shape = GemmShape { order: Order::RowMajor, transpose_b: Transpose::Yes, ..GemmShape::new(1, 1, k) };
    let values = [(1, 2560 * 5), (2, 160 * 66), (3, count)].map(|(seed, len)| random(seed, len));
    let offsets = [k, k, 1].map(|step| (0..count).map(|product| product * step).collect::<Vec<_>>());
    let vectors = values.each_ref().map(|values| upload(context, F64, values));
    let batch = context.gemm_batch(F64, shape, [2560, 160, 1], offsets.each_ref().map(Vec::as_slice)).unwrap();
    batch.apply(1.0, 1.0, Some(vectors.each_ref())).unwrap();
    let dot = |product: usize| (product * k..product * k + k).map(|l| values[0][l] * values[1][l]).sum::<f64>();
    assert_sums(
        &vectors[2],
        &(0..count).map(|product| (values[2][product] + dot(product)).into()).collect::<Vec<_>>(),
        k,
        &shape,
    );
}

/// rocBLAS's report 1648, and with beta zero, clBLAS's report 201.
fn a_hermitian_diagonal_comes_out_real(subject: &Subject) {
    let (context, z) = (&subject.context, Complex64::new);
    let shape =
        UpdateShape { order: Order::ColumnMajor, triangle: Triangle::Lower, transpose: Transpose::No, n: 2, k: 2 };
    let a = upload(context, C64, &[z(1.0, 1.0), z(2.0, 0.0), z(0.0, 1.0), z(1.0, -1.0)]);
    let b = upload(context, C64, &[z(1.0, 0.0), z(0.0, 0.0), z(0.0, 0.0), z(1.0, 0.0)]);
    let c = upload(context, C64, &[z(1.0, 5.0), z(1.0, 1.0), z(9.0, 9.0), z(2.0, -3.0)]);
    context.her2k(shape, 1.0, a.matrix(2), b.matrix(2), 1.0, c.matrix(2)).unwrap();
    assert_eq!(download_complex(&c), [z(3.0, 0.0), z(3.0, 0.0), z(9.0, 9.0), z(4.0, 0.0)]);

    let c = poisoned(context, C64, 4);
    context.gemm(GemmShape::new(2, 2, 2), z(0.0, 1.0), a.matrix(2), b.matrix(2), 0.0, c.matrix(2)).unwrap();
    assert_eq!(download_complex(&c), [z(-1.0, 1.0), z(0.0, 2.0), z(-1.0, 0.0), z(1.0, 1.0)]);
}

fn results_repeat_bit_for_bit(subject: &Subject) {
    let (long, side, short) = (subject.scaled(50_000, 500), subject.scaled(500, 5), subject.scaled(300, 3));
    for [m, n, k] in [[20, 30, long], [side, 400, short], [21, 1, long], [4 * side, 1, short]] {
        let results = [1, 3].map(|threads| {
            let context = subject.deterministic(threads);
            let [a, b] = [(1, m * k), (2, k * n)].map(|(seed, len)| {
                upload(&context, F64, &random(seed, len).iter().map(|x| x / 3.0).collect::<Vec<_>>())
            });
            let c = poisoned(&context, F64, m * n);
            context.gemm(GemmShape::new(m, n, k), 0.3, a.matrix(m), b.matrix(k), 0.0, c.matrix(m)).unwrap();
            download(&c)
        });
        assert!(results[0] == results[1]);
    }
}

pub mod long {
    use super::*;

    crate::suite!(&Subject: updates_of_every_proportion);
}

pub mod on_the_cpu {
    use super::*;

    crate::suite!(&Subject: adding_to_an_infinity_keeps_it);

    fn adding_to_an_infinity_keeps_it(subject: &Subject) {
        let (context, [m, n]) = (&subject.context, [41, 9]);
        for order in ORDERS {
            let [a, x, y] = [(m * n, 1.0), (n, 1.0), (m, f64::INFINITY)]
                .map(|(len, value)| upload(context, C64, &vec![value; len]));
            let (shape, leading) =
                (GemvShape { order, transpose: Transpose::No, m, n }, if order == Order::ColumnMajor { m } else { n });
            context.gemv(shape, 1.0, a.matrix(leading), x.matrix(1), 1.0, y.matrix(1)).unwrap();
            assert_eq!(download_complex(&y), vec![Complex64::from(f64::INFINITY); m]);
        }
    }
}

pub mod on_gpus {
    use super::*;

    crate::suite!(&Subject: products_replay_in_a_graph, the_vendors_library_takes_every_update);

    /// The first use of each kernel, of the workspace and of the vendor's library is inside the capture.
    fn products_replay_in_a_graph(subject: &Subject) {
        let (context, stream) = (&subject.context, subject.host().stream());
        // SAFETY: the stream lives as long as the process.
        unsafe { context.set_stream(stream) }.unwrap();
        for sizes in [[9, 11, 700], [subject.scaled(600, 170), 120, 220]] {
            let gemm = Gemm::new(F64, GemmShape::new(sizes[0], sizes[1], sizes[2]), vec![coefficients(F64, 0)]);
            let (vectors, [alpha, beta]) = (gemm.vectors(context), gemm.coefficients[0]);
            vectors.iter().for_each(|vector| vector.sync(context.memory()).unwrap());
            context.synchronize().unwrap();
            let [a, b, c] = [0, 1, 2].map(|index| gemm.matrices[index].matrix(&vectors[index]));
            subject.host().capture(stream, &mut || context.gemm(gemm.shape, alpha, a, b, beta, c).unwrap())();
            gemm.verify(&vectors[2]);
        }
    }

    fn the_vendors_library_takes_every_update(subject: &Subject) {
        // The emulator alone has no library, and would take long.
        for scalar in SCALARS.into_iter().filter(|_| subject.resource.is_some()) {
            for (kind, (shape, routine)) in updates([subject.scaled(200, 120), 300]).enumerate() {
                check_update(&subject.context, scalar, shape, routine, kind % 3);
            }
        }
    }
}
