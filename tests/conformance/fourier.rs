//! Transforms as plain sums, on arrays among guards.

use std::f64::consts::TAU;

use rayon::prelude::*;
use sumfact::FftKind::*;
use sumfact::{Complex64, Context, FftLayout, FftShape, ScalarType};

use crate::data::{download_complex, random_entries, upload};

const GUARD: f64 = 777.0;

/// Sums in pairs, so that the reference's own error stays under an epsilon or two.
fn sum(range: std::ops::Range<usize>, term: &impl Fn(usize) -> Complex64) -> Complex64 {
    let middle = range.start + range.len() / 2;
    if range.len() <= 4 { range.map(term).sum() } else { sum(range.start..middle, term) + sum(middle..range.end, term) }
}

/// A line that is long and composite is summed from the transforms of its interleaved parts. The roots are those of a
/// multiple of its length.
fn transformed_line(line: &[Complex64], roots: &[Complex64]) -> Vec<Complex64> {
    let (len, step) = (line.len(), roots.len() / line.len());
    let root = |j: usize, k: usize| roots[j * k % len * step];
    let Some(count) = (2..=len.isqrt()).find(|factor| len > 32 && len % factor == 0) else {
        return (0..len).map(|k| sum(0..len, &|j| line[j] * root(j, k))).collect();
    };
    let part = |j: usize| transformed_line(&line[j..].iter().step_by(count).copied().collect::<Vec<_>>(), roots);
    let parts: Vec<_> = (0..count).into_par_iter().map(part).collect();
    (0..len).map(|k| sum(0..count, &|j| parts[j][k % (len / count)] * root(j, k))).collect()
}

/// Along the last axes of a dense array.
fn transformed(mut values: Vec<Complex64>, lengths: &[usize], sign: f64) -> Vec<Complex64> {
    for (axis, &len) in lengths.iter().enumerate() {
        let stride: usize = lengths[axis + 1..].iter().product();
        let root = |k: usize| {
            Complex64::cis(sign * TAU * (if 2 * k > len { k as f64 - len as f64 } else { k as f64 }) / len as f64)
        };
        let roots: Vec<Complex64> = (0..len).map(root).collect();
        let place = |line: usize, j: usize| (line / stride * len + j) * stride + line % stride;
        let lines: Vec<_> = (0..values.len() / len)
            .into_par_iter()
            .map(|line| transformed_line(&(0..len).map(|j| values[place(line, j)]).collect::<Vec<_>>(), &roots))
            .collect();
        for (line, results) in lines.into_iter().enumerate() {
            results.into_iter().enumerate().for_each(|(k, result)| values[place(line, k)] = result);
        }
    }
    values
}

/// Every entry's place in a layout, with the last axis fastest.
pub fn places(layout: &FftLayout, batch: usize, lengths: &[usize]) -> Vec<usize> {
    let starts = (0..batch).map(|index| index * layout.distance).collect();
    lengths.iter().zip(&layout.strides).fold(starts, |starts: Vec<usize>, (&len, stride)| {
        starts.iter().flat_map(|start| (0..len).map(move |index| start + index * stride)).collect()
    })
}

pub fn dense(lengths: &[usize]) -> FftLayout {
    FftLayout {
        strides: (1..=lengths.len()).map(|axis| lengths[axis..].iter().product()).collect(),
        distance: lengths.iter().product(),
    }
}

/// Side by side, with the batch fastest.
pub fn columns(kind: sumfact::FftKind, len: usize, batch: usize) -> FftShape {
    let layout = Some(FftLayout { strides: vec![batch], distance: 1 });
    FftShape { batch, input: layout.clone(), output: layout, ..FftShape::new(kind, &[len]) }
}

#[track_caller]
pub fn assert_close(values: &[Complex64], expected: &[Complex64], bound: f64, case: &dyn std::fmt::Debug) {
    let squares = |(value, expected): (&Complex64, &Complex64)| [(value - expected).norm_sqr(), expected.norm_sqr()];
    let [error, norm] =
        values.iter().zip(expected).map(squares).fold([0.0; 2], |sums, own| [sums[0] + own[0], sums[1] + own[1]]);
    assert!(
        error.sqrt() <= bound * norm.sqrt(),
        "the error is {:e}; expected at most {bound:e} in {case:?}",
        (error / norm).sqrt()
    );
}

#[track_caller]
pub fn assert_workspace(plan: &sumfact::Fft, shape: &FftShape) {
    let FftShape { kind, lengths, batch, .. } = shape;
    let is_smooth = |&len: &usize| {
        (2..=31)
            .fold(len, |rest, prime| (0..30).fold(rest, |rest, _| if rest % prime == 0 { rest / prime } else { rest }))
            == 1
    };
    let is_narrow = matches!(kind, RealToComplex | ComplexToReal | RealConvolution) && lengths[lengths.len() - 1] < 6;
    let factor = if !lengths.iter().all(is_smooth) {
        12.0
    } else if is_narrow && lengths.len() > 1 {
        2.0
    } else {
        1.0
    };
    let (taken, data) = (plan.workspace_len(), batch * lengths.iter().product::<usize>());
    assert!(taken as f64 <= factor * data as f64, "{shape:?} takes {taken} entries of workspace");
}

/// Compares with the plain sums.
#[track_caller]
pub fn check(context: &Context, scalar: ScalarType, shape: &FftShape) {
    let (&FftShape { kind, ref lengths, batch, in_place, scale, .. }, real) = (shape, scalar.real());
    let is_real = [matches!(kind, RealToComplex | RealConvolution), matches!(kind, ComplexToReal | RealConvolution)];
    let (volume, last, mut half) = (lengths.iter().product::<usize>(), lengths.len() - 1, lengths.clone());
    half[last] = if is_real.contains(&true) { lengths[last] / 2 + 1 } else { lengths[last] };
    let halved = |all: &[Complex64]| {
        places(&dense(lengths), all.len() / volume, &half).iter().map(|&place| all[place]).collect::<Vec<_>>()
    };
    let rounded = |all: Vec<Complex64>| download_complex(&upload(&Context::new("cpu").unwrap(), scalar, &all));
    let random = |seed, len| random_entries(if is_real.contains(&true) { real } else { scalar }, seed, len);

    let signal = random(1, batch * volume);
    let factors = matches!(kind, Convolution | RealConvolution)
        .then(|| transformed(random(2, volume), lengths, -1.0))
        .map(rounded);
    let forward = || transformed(signal.clone(), lengths, -1.0);
    let (input, expected) = match (kind, &factors) {
        (Forward | RealToComplex, _) => (signal.clone(), halved(&forward())),
        (Inverse, _) => (signal.clone(), transformed(signal.clone(), lengths, 1.0)),
        (_, None) => (halved(&forward()), signal.iter().map(|value| value * volume as f64).collect()),
        (_, Some(factors)) => (
            signal.clone(),
            transformed(forward().iter().zip(factors.iter().cycle()).map(|(a, b)| a * b).collect(), lengths, 1.0),
        ),
    };

    // Places count real numbers, so that a vector used in place has both sides'.
    let [from, to] = [(0, &shape.input), (1, &shape.output)].map(|(side, layout)| {
        let (own, mut padded) = (if is_real[side] { lengths } else { &half }, half.clone());
        padded[last] = if is_real[side] && in_place && kind != RealConvolution { 2 * half[last] } else { own[last] };
        let starts = places(layout.as_ref().unwrap_or(&dense(&padded)), batch, own);
        starts
            .into_iter()
            .map(|start| if is_real[side] { [start, usize::MAX] } else { [2 * start, 2 * start + 1] })
            .collect::<Vec<_>>()
    });
    let parts = |places: &[[usize; 2]]| {
        places.iter().flatten().copied().filter(|&place| place != usize::MAX).collect::<Vec<_>>()
    };
    let [read, written] = [&from, &to].map(|places| parts(places).into_iter().max().map_or(0, |last| last + 1));
    let mut source = vec![
        if in_place { GUARD } else { f64::NAN };
        if in_place { read.max(written).next_multiple_of(2) } else { read }
    ];
    for (places, value) in from.iter().zip(&input) {
        places
            .iter()
            .zip([value.re, value.im])
            .filter(|own| *own.0 != usize::MAX)
            .for_each(|(&place, part)| source[place] = part);
    }
    let mut target = vec![GUARD; written];
    parts(&to).into_iter().for_each(|place| target[place] = f64::NAN);
    let vector = |reals: &[f64], is_real: bool| {
        if is_real {
            upload(context, real, reals)
        } else {
            upload(context, scalar, bytemuck::cast_slice::<_, Complex64>(reals))
        }
    };
    let reals = |vector: &sumfact::Vector| {
        download_complex(vector)
            .iter()
            .flat_map(|z| [z.re, z.im].into_iter().take(vector.scalar().size() / real.size()))
            .collect::<Vec<f64>>()
    };

    let (plan, source, target) =
        (context.fft(scalar, shape).unwrap(), vector(&source, is_real[0]), vector(&target, is_real[1]));
    let (output, before, case) =
        (if in_place { &source } else { &target }, reals(&source), (scalar, shape, plan.description()));
    plan.apply_with(&source, factors.map(|own| upload(context, scalar, &halved(&own))).as_ref(), output, None).unwrap();
    let mut result = reals(output);
    let values: Vec<Complex64> =
        to.iter().map(|&[re, im]| Complex64::new(result[re], result.get(im).copied().unwrap_or(0.0)) / scale).collect();
    let transforms = if matches!(kind, Convolution | RealConvolution) { 2.0 } else { 1.0 };
    assert_close(&values, &expected, 4.0 * transforms * scalar.epsilon() * (volume.max(2) as f64).log2(), &case);

    parts(&to).into_iter().chain(parts(if in_place { &from } else { &[] })).for_each(|place| result[place] = GUARD);
    assert!(result.iter().all(|&value| value == GUARD), "a guard was written in {case:?}");
    assert!(
        in_place || reals(&source).iter().zip(before).all(|(now, then)| now.to_bits() == then.to_bits()),
        "the input changed in {case:?}"
    );
    assert_workspace(&plan, shape);
}
