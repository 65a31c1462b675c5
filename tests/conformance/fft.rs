//! Fourier transforms and convolutions.

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use sumfact::ErrorKind::*;
use sumfact::FftKind::{self, *};
use sumfact::ScalarType::{C32, C64, F32, F64};
use sumfact::{Access, Complex64, Context, FftLayout, FftShape, Ownership};

use crate::data::{download, download_complex, poisoned, random_entries, refused, upload};
use crate::fourier::{assert_close, assert_workspace, check, columns, dense};
use crate::{Processor, Subject};

crate::suite!(&Subject:
    every_length_to_300,
    a_sample_of_longer_lengths,
    long_transforms_of_every_kind,
    long_axes_in_any_layout,
    a_mean_costs_no_accuracy,
    columns_with_a_partial_tile,
    random_layouts,
    in_place_with_two_layouts,
    the_reports_of_other_libraries,
    the_callers_workspace_and_unaligned_arrays,
    bad_plans_and_calls_are_refused,
);

const KINDS: [FftKind; 6] = [Forward, Inverse, RealToComplex, ComplexToReal, Convolution, RealConvolution];

/// Most of a case's time on a GPU is its compilation, which threads can share.
fn check_all(subject: &Subject, cases: impl IntoIterator<Item = (sumfact::ScalarType, FftShape)>) {
    let (cases, context) = (std::sync::Mutex::new(Vec::from_iter(cases)), &subject.context);
    let next = || cases.lock().unwrap().pop();
    std::thread::scope(|scope| {
        for _ in 0..if subject.processor == Processor::Gpu { rayon::current_num_threads() } else { 1 } {
            scope.spawn(|| std::iter::from_fn(next).for_each(|(scalar, shape)| check(context, scalar, &shape)));
        }
    });
}

fn batched(kind: FftKind, lengths: &[usize], batch: usize) -> FftShape {
    FftShape { batch, ..FftShape::new(kind, lengths) }
}

fn every_length_to_300(subject: &Subject) {
    let lengths: Vec<usize> = if subject.processor == Processor::EmulatedGpu {
        vec![1, 2, 13, 26, 37, 60, 143, 256, 290]
    } else {
        (1..=300).collect()
    };
    // On a GPU, the other kinds and single precision take turns.
    let kinds = |len: usize| {
        (0..12).filter(move |&which| which == 0 || which == 1 + len % 11 || subject.processor == Processor::Cpu)
    };
    let cases = lengths
        .into_iter()
        .flat_map(|len| kinds(len).map(move |which| ([C64, C32][which / 6], batched(KINDS[which % 6], &[len], 3))));
    check_all(subject, cases);
}

fn a_sample_of_longer_lengths(subject: &Subject) {
    let mut rng = StdRng::seed_from_u64(7);
    let drawn = (0..subject.scaled(30, 1)).map(|_| 2f64.powf(rng.random_range(8.3..12.5)) as usize);
    // On AMD, its two transforms come near the limit of registers.
    check(&subject.context, C64, &batched(Convolution, &[29 * 31], 2));
    let lengths = drawn.chain([1000, 4096, 606, 1009, 4099, 8192, 2187, 3125][..subject.scaled(8, 2)].iter().copied());
    check_all(
        subject,
        lengths
            .enumerate()
            .map(|(index, len)| ([C64, C32, C64, C64, C32][index % 5], batched(KINDS[index % 6], &[len], 2))),
    );
}

/// Even and odd, in two passes and in three, with a large prime among the factors, and a prime too long for a block.
fn long_transforms_of_every_kind(subject: &Subject) {
    let (context, lengths) =
        (&subject.context, [12_000, 11_025, 96 * 127, 4603, 1 << 16, 35_721, 34_398, 33_810, 3 << 18]);
    let cases = lengths[..subject.scaled(8, 4)]
        .iter()
        .enumerate()
        .flat_map(|(place, &len)| (0..6).map(move |kind| (place, len, kind)));
    let cases = cases.filter(|&(place, _, kind)| {
        subject.processor != Processor::EmulatedGpu || [[0, 5], [2, 3], [1, 1], [3, 4]][place].contains(&kind)
    });
    let cases = cases.map(|(place, len, kind)| {
        (
            [C64, C32, C64][(place + kind) % 3],
            FftShape { in_place: kind % 2 == 1, ..batched(KINDS[kind], &[len], subject.scaled(2, 1)) },
        )
    });
    check_all(subject, cases);
    assert_eq!(context.fft(F32, &batched(Forward, &[6], 1000)).unwrap().workspace_len(), 0);
    for kind in KINDS.into_iter().filter(|_| subject.processor != Processor::EmulatedGpu) {
        for shape in
            [(lengths[8], 1), (lengths[8], 4), (17usize.pow(4), 4)].map(|(len, batch)| batched(kind, &[len], batch))
        {
            assert_workspace(&context.fft(C64, &shape).unwrap(), &shape);
        }
    }
}

/// Beside a staged spectrum they run in pieces, and in place between two layouts they do the staging.
fn long_axes_in_any_layout(subject: &Subject) {
    let (mut rng, long) = (StdRng::seed_from_u64(5), [33_750, 4800, 20_000][subject.processor as usize]);
    let lengths = [vec![2, long], vec![long, 6], vec![long], vec![2, long, 2]];
    let cases = (0..[48, 4, 24][subject.processor as usize]).map(|round: usize| {
        let (kind, lengths) = (KINDS[(round + round / 12 + 3) % 6], &lengths[round % 4]);
        let batch = if lengths.len() == 1 { 1 + round % 3 } else { 1 };
        let [input, output] = random_layouts_of(&mut rng, kind, lengths, batch);
        (C64, FftShape { input, output, in_place: round % 24 < 16 && round != 0, ..batched(kind, lengths, batch) })
    });
    check_all(subject, cases.collect::<Vec<_>>());
    if subject.processor == Processor::Cpu {
        check(&subject.context, C32, &batched(RealConvolution, &[long], 4));
    }
}

/// Sums of random values cancel, which hides what a running sum loses.
fn a_mean_costs_no_accuracy(subject: &Subject) {
    let context = &subject.context;
    for &len in &[11_251, 2 * 49_393, 786_433, 1 << 20][..subject.scaled(4, 0)] {
        for (kind, scalar) in [(Forward, C64), (RealToComplex, F64)] {
            let (input, output) = (upload(context, scalar, &vec![1.1; len]), context.vector(C64, len).unwrap());
            context.fft(C64, &FftShape::new(kind, &[len])).unwrap().apply(&input, &output).unwrap();
            let expected: Vec<Complex64> =
                (0..len).map(|k| if k == 0 { 1.1 * len as f64 } else { 0.0 }.into()).collect();
            assert_close(&download_complex(&output), &expected, 4.0 * f64::EPSILON * (len as f64).log2(), &(len, kind));
        }
    }
    check_all(
        subject,
        KINDS[..subject.scaled(6, 1)]
            .iter()
            .flat_map(|&kind| [2161, 2 * 2161].map(|len| (C64, batched(kind, &[len], 2)))),
    );
}

fn columns_with_a_partial_tile(subject: &Subject) {
    let cases = [
        (64, 19, Forward),
        (101, 5, Inverse),
        (1000, 7, RealToComplex),
        (3000, 5, Convolution),
        (4096, 9, Forward),
        (20_000, 6, ComplexToReal),
        (4099, 3, Inverse),
    ];
    check_all(
        subject,
        cases[..subject.scaled(7, 4)].iter().map(|&(len, batch, kind)| (C64, columns(kind, len, batch))),
    );
}

/// The batch and the axes in any order, with gaps.
fn random_layout(rng: &mut StdRng, lengths: &[usize], batch: usize) -> FftLayout {
    let (mut order, mut layout, mut stride) =
        (Vec::from_iter(0..=lengths.len()), dense(lengths), rng.random_range(1..3));
    order.shuffle(rng);
    for axis in order {
        *layout.strides.get_mut(axis).unwrap_or(&mut layout.distance) = stride;
        stride = stride * lengths.get(axis).unwrap_or(&batch) + rng.random_range(0..3);
    }
    layout
}

fn random_layouts_of(rng: &mut StdRng, kind: FftKind, lengths: &[usize], batch: usize) -> [Option<FftLayout>; 2] {
    [ComplexToReal, RealToComplex].map(|halved| {
        let (mut own, last) = (lengths.to_vec(), lengths.len() - 1);
        own[last] = if kind == halved { own[last] / 2 + 1 } else { own[last] };
        rng.random_ratio(2, 3).then(|| random_layout(rng, &own, batch))
    })
}

fn random_layouts(subject: &Subject) {
    let mut rng = StdRng::seed_from_u64(11);
    let cases = (0..[300, 6, 72][subject.processor as usize]).map(|round| {
        let (kind, rank, batch) = (KINDS[round % 6], 1 + (round + round / 6) % 3, rng.random_range(1..5));
        let lengths: Vec<usize> =
            (0..rank).map(|_| *[1, 2, 3, 4, 6, 9, 16, 21, 37].choose(&mut rng).unwrap()).collect();
        let [input, output] = random_layouts_of(&mut rng, kind, &lengths, batch);
        (
            [C64, C32][round / 18 % 2],
            FftShape {
                input,
                output,
                in_place: rng.random(),
                scale: [1.0, -0.25][round / 3 % 2],
                ..batched(kind, &lengths, batch)
            },
        )
    });
    check_all(subject, cases.collect::<Vec<_>>());
}

/// A transposition, in which lines land on each other.
fn in_place_with_two_layouts(subject: &Subject) {
    let kinds = if subject.processor == Processor::EmulatedGpu { &KINDS[3..5] } else { &KINDS };
    check_all(
        subject,
        kinds.iter().map(|&kind| (C64, FftShape { input: None, in_place: true, ..columns(kind, 12, 300) })),
    );
}

fn the_reports_of_other_libraries(subject: &Subject) {
    let context = &subject.context;
    // rocFFT's 219.
    for in_place in [false, true] {
        let input = upload(context, C64, &(0..11).map(|k| Complex64::new(0.0, f64::from(k))).collect::<Vec<_>>());
        let (other, plan) = (
            poisoned(context, C64, 11),
            context.fft(C64, &FftShape { in_place, ..FftShape::new(Forward, &[1, 11]) }).unwrap(),
        );
        let output = if in_place { &input } else { &other };
        plan.apply(&input, output).unwrap();
        assert_close(
            &download_complex(output),
            &[Complex64::new(0.0, 55.0), Complex64::new(-18.7313, -5.5)],
            1e-6,
            &in_place,
        );
    }
    // rocFFT's 273.
    let (layout, values) = (Some(FftLayout { strides: vec![4, 16], distance: 1 }), random_entries(C64, 1, 64));
    let vector = upload(context, C64, &values);
    for kind in [Forward, Inverse] {
        let shape =
            FftShape { input: layout.clone(), output: layout.clone(), in_place: true, ..batched(kind, &[4, 4], 4) };
        context.fft(C64, &shape).unwrap().apply(&vector, &vector).unwrap();
    }
    assert_close(
        &download_complex(&vector),
        &values.iter().map(|value| 16.0 * value).collect::<Vec<_>>(),
        1e-15,
        &"a round trip",
    );
    // hipFFT's 8.
    let (signal, spectrum) = (upload(context, F32, &[2.0, 9.0, 3.0, 9.0, -1.0, 9.0, 4.0]), poisoned(context, C32, 3));
    let shape =
        FftShape { input: Some(FftLayout { strides: vec![2], distance: 0 }), ..FftShape::new(RealToComplex, &[4]) };
    context.fft(F32, &shape).unwrap().apply(&signal, &spectrum).unwrap();
    assert_eq!(download_complex(&spectrum), [8.0.into(), Complex64::new(3.0, 1.0), (-6.0).into()]);
    // VkFFT's 57.
    check(context, C64, &FftShape::new(Forward, &[606, subject.scaled(606, 2)]));
}

fn the_callers_workspace_and_unaligned_arrays(subject: &Subject) {
    let (context, signal) = (&subject.context, [1.0, 2.0, 3.0, 4.0]);
    let plan = context.fft(F64, &FftShape { scale: 0.25, ..FftShape::new(ComplexToReal, &[2, 2]) }).unwrap();
    // The imaginary parts at these frequencies play no part.
    let home = upload(context, F64, &[0.0, 10.0, 7.0, -2.0, 7.0, -4.0, 7.0, 0.0, 7.0, 0.0]);
    let (spectrum, output, workspace) =
        (context.vector(C64, 4).unwrap(), poisoned(context, F64, 4), poisoned(context, C64, plan.workspace_len()));
    let array = home.get::<f64>(context.memory(), Access::ReadWrite).unwrap();
    // SAFETY: the array stays leased while the vector lives.
    unsafe { spectrum.set_pointer(context.memory(), Ownership::Borrow, array.wrapping_add(1).cast::<Complex64>()) }
        .unwrap();
    plan.apply_with(&spectrum, None, &output, Some(&workspace)).unwrap();
    assert_eq!(download(&output), signal);
    assert!(!download_complex(&workspace)[0].is_nan());
    let short = context.vector(C64, plan.workspace_len() - 1).unwrap();
    refused(plan.apply_with(&spectrum, None, &output, Some(&short)), Length, "the workspace has");
}

fn bad_plans_and_calls_are_refused(subject: &Subject) {
    let (context, good) = (&subject.context, batched(Convolution, &[2], 2));
    let plan = |shape: FftShape| context.fft(C64, &shape);
    let layout = |strides: &[usize], distance| Some(FftLayout { strides: strides.to_vec(), distance });
    refused(plan(FftShape::new(Forward, &[])), InvalidArgument, "0 lengths");
    refused(plan(FftShape::new(Forward, &[2; 4])), InvalidArgument, "4 lengths");
    refused(plan(FftShape::new(Forward, &[3, 0])), InvalidArgument, "length of axis 1 is 0");
    refused(plan(FftShape::new(Forward, &[usize::MAX])), SizeOverflow, "at most 1073741824");
    refused(plan(FftShape::new(Forward, &[1 << 30; 3])), SizeOverflow, "size");
    refused(plan(FftShape { scale: f64::NAN, ..good.clone() }), InvalidArgument, "scale is NaN");
    refused(plan(FftShape { input: layout(&[1, 1], 2), ..good.clone() }), Length, "input has 2 strides");
    refused(plan(FftShape { input: layout(&[usize::MAX], 2), ..good.clone() }), SizeOverflow, "the input");
    refused(plan(FftShape { output: layout(&[0], 2), ..good.clone() }), Overlap, "stride along axis 0 is 0");
    refused(plan(FftShape { output: layout(&[3], 3), ..good.clone() }), Overlap, "distance is 3");
    refused(
        plan(FftShape { output: layout(&[4, 6], 0), ..FftShape::new(Forward, &[4, 3]) }),
        Overlap,
        "along axis 0 is 4",
    );

    let [x, h, y, short] = &[4, 2, 4, 1].map(|len| upload(context, C64, &vec![7.0; len]));
    let (convolution, in_place) =
        (plan(good.clone()).unwrap(), plan(FftShape { in_place: true, ..good.clone() }).unwrap());
    refused(convolution.convolve(h, h, y), Length, "the input has 2 entries; at least 4");
    refused(convolution.convolve(x, short, y), Length, "the multiplier has 1");
    refused(convolution.convolve(x, x, h), Length, "the output has 2");
    refused(convolution.convolve(&upload(context, F64, &[0.0; 8]), h, y), ScalarType, "the input");
    refused(
        convolution.convolve(x, &upload(&Context::new("cpu").unwrap(), C64, &[0.0; 2]), y),
        ContextMismatch,
        "the multiplier",
    );
    refused(convolution.convolve(&context.vector(C64, 4).unwrap(), h, y), Uninitialized, "the input");
    refused(convolution.apply(x, y), InvalidArgument, "needs a multiplier");
    refused(convolution.convolve(y, h, y), Overlap, "out of place");
    refused(convolution.convolve(x, y, y), Overlap, "the output overlaps the multiplier");
    refused(in_place.convolve(x, h, y), InvalidArgument, "in place");
    plan(FftShape { batch: 0, ..good }).unwrap().convolve(x, h, y).unwrap();
    assert_eq!(download(y), [7.0; 4]);
}

pub mod on_gpus {
    use super::*;

    crate::suite!(&Subject: the_longest_agree_with_the_cpu, transforms_replay_in_a_graph);

    fn the_longest_agree_with_the_cpu(subject: &Subject) {
        let lengths = [
            (1 << 24, Forward),
            (1 << 20, Convolution),
            (5_000_011, Inverse),
            (3usize.pow(14), RealToComplex),
            (1000 * 1009, Forward),
            (7 << 21, ComplexToReal),
        ];
        let (contexts, lengths) =
            ([&subject.context.clone(), &Context::new("cpu").unwrap()], &lengths[..subject.scaled(6, 0)]);
        std::thread::scope(|scope| {
            for (index, &(len, kind)) in lengths.iter().enumerate() {
                scope.spawn(move || {
                    let scalar = if index == 4 { C32 } else { C64 };
                    let [from, to] =
                        [RealToComplex, ComplexToReal].map(|real| if kind == real { scalar.real() } else { scalar });
                    let [ours, theirs] = contexts.map(|context| {
                        let (input, output) =
                            (upload(context, from, &random_entries(from, 1, len)), context.vector(to, len).unwrap());
                        let plan = context.fft(scalar, &FftShape::new(kind, &[len])).unwrap();
                        plan.apply_with(&input, (kind == Convolution).then_some(&input), &output, None).unwrap();
                        download_complex(&output)
                    });
                    assert_close(&ours, &theirs, 4.0 * scalar.epsilon() * (len as f64).log2(), &(len, kind));
                });
            }
        });
    }

    fn transforms_replay_in_a_graph(subject: &Subject) {
        let (context, stream, shape) = (
            &subject.context,
            subject.host().stream(),
            FftShape { scale: 0.25, ..FftShape::new(ComplexToReal, &[2, 2]) },
        );
        // SAFETY: the stream lives as long as the process.
        unsafe { context.set_stream(stream) }.unwrap();
        let (plan, input, output) = (
            context.fft(F64, &shape).unwrap(),
            upload(context, C64, &[10.0, -2.0, -4.0, 0.0]),
            poisoned(context, F64, 4),
        );
        input.sync(context.memory()).and_then(|()| context.synchronize()).unwrap();
        subject.host().capture(stream, &mut || {
            refused(context.fft(F64, &shape), Capturing, "planning");
            plan.apply(&input, &output).unwrap();
        })();
        assert_eq!(download(&output), [1.0, 2.0, 3.0, 4.0]);
    }
}
