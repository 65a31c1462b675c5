//! Fourier transforms: what is asked for, and the sweeps along one axis at a time that make it up.

mod route;

use std::f64::consts::FRAC_PI_2;

use num_complex::Complex64;

pub(crate) use self::route::Piece;
use self::route::Route;
use super::Axis;
use super::overlap::Footprint;
use super::tensor::dense_strides;
use crate::error::{Result, checked_size, ensure, error};
use crate::scalar::ScalarType;

/// The longest axis of a transform.
const MAX_FFT_LENGTH: usize = 1 << 30;

/// A sweep's dimensions: one of extent 1, the batch, and three axes.
pub const FFT_DIMENSIONS: usize = 5;
const LAST: usize = FFT_DIMENSIONS - 1;

type Dimensions = [usize; FFT_DIMENSIONS];

/// What a plan computes. Signs and normalisation are FFTW's: forward has the exponent -2 pi i j k / n, and neither
/// direction divides by n.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(i32)]
pub enum FftKind {
    /// Complex to complex.
    Forward = 0,
    /// Complex to complex, with the opposite sign.
    Inverse = 1,
    /// Forward, giving the first n / 2 + 1 entries along the last axis.
    RealToComplex = 2,
    /// Inverse, from those entries.
    ComplexToReal = 3,
    /// Forward, times a multiplier, and inverse.
    Convolution = 4,
    /// Real to complex, times a multiplier, and complex to real.
    RealConvolution = 5,
}

/// Where the entries of the input or the output are. The numbers count that side's own entries, real or complex.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FftLayout {
    /// One for each axis.
    pub strides: Vec<usize>,
    /// From a transform of the batch to the next.
    pub distance: usize,
}

/// A batch of transforms.
#[derive(Clone, Debug, PartialEq)]
pub struct FftShape {
    /// What is computed.
    pub kind: FftKind,
    /// Of 1 to 3 axes.
    pub lengths: Vec<usize>,
    /// The transforms.
    pub batch: usize,
    /// None is dense, with the last axis fastest. In place between real and complex, real rows are padded to the
    /// length of the complex ones.
    pub input: Option<FftLayout>,
    /// As for the input.
    pub output: Option<FftLayout>,
    /// Whether input and output are one vector.
    pub in_place: bool,
    /// A factor of the result.
    pub scale: f64,
}

impl FftShape {
    /// One dense transform, out of place and not scaled.
    pub fn new(kind: FftKind, lengths: &[usize]) -> Self {
        Self { kind, lengths: lengths.to_vec(), batch: 1, input: None, output: None, in_place: false, scale: 1.0 }
    }
}

/// The arrays of a call, in the order in which a kernel gets them. In place, the output stands for the input too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FftArray {
    /// What is transformed.
    Input,
    /// The result.
    Output,
    /// It starts with [`FftSpec::staged`] entries that sweeps pass on.
    Workspace,
    /// A convolution's.
    Multiplier,
}

/// Where values are before or after a sweep.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// What holds them.
    pub array: FftArray,
    /// Whether they are real. The complex side of that sweep then has half of the axis.
    pub is_real: bool,
    /// In its own entries.
    pub strides: Dimensions,
}

/// What a sweep does to each line.
#[derive(Clone, Copy, Debug)]
pub enum SweepTask {
    /// The forward transform.
    Forward,
    /// The inverse.
    Inverse,
    /// Both, with the spectrum multiplied in between.
    Convolve(Place),
}

/// The transforms of all lines along one axis. Within one array, each line is written only over itself.
#[derive(Clone, Copy, Debug)]
pub struct Sweep {
    /// What is done.
    pub task: SweepTask,
    /// Which dimension the lines run along.
    pub axis: usize,
    /// That of the axis is the transform's length.
    pub extents: Dimensions,
    /// Where the lines are read.
    pub from: Place,
    /// Where they are written.
    pub to: Place,
    /// A factor of what is written.
    pub scale: f64,
}

/// A checked batch of transforms.
#[derive(Clone, Debug)]
pub struct FftSpec {
    /// The complex type of the precision.
    pub scalar: ScalarType,
    /// In order. An empty batch has none.
    pub sweeps: Vec<Sweep>,
    /// The complex entries that the sweeps keep in the workspace.
    pub staged: usize,
    /// The input, the output and the multiplier.
    pub(crate) operands: [FftOperand; 3],
    route: Route,
}

/// The entries that a call takes of one vector.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FftOperand {
    pub(crate) scalar: ScalarType,
    pub(crate) axes: [Axis<1>; FFT_DIMENSIONS],
    /// The length of a vector that holds them.
    pub(crate) len: usize,
}

impl FftOperand {
    fn new(name: &str, scalar: ScalarType, extents: Dimensions, strides: Dimensions) -> Result<Self> {
        let axes = std::array::from_fn(|index| Axis { extent: extents[index], strides: [strides[index]] });
        Ok(Self {
            scalar,
            axes,
            len: Axis::end(&axes, 0)
                .ok_or_else(|| error!(SizeOverflow, "the {name} would end past the address space"))?,
        })
    }

    pub(crate) fn footprint(&self, start: usize) -> Footprint {
        Footprint::new(start, &self.axes, self.scalar.size())
    }

    /// A dimension along which entries coincide with others.
    fn clash(&self) -> Option<usize> {
        (0..FFT_DIMENSIONS).rev().filter(|&index| self.len > 0 && self.axes[index].extent > 1).find(|&index| {
            let mut rest = self.axes[index..].to_vec();
            rest[0].extent -= 1;
            Footprint::new(0, &rest[1..], 1).meets(&Footprint::new(rest[0].strides[0], &rest, 1))
        })
    }
}

pub(crate) fn least_factor(number: usize) -> usize {
    (2..=number.isqrt()).find(|&factor| number.is_multiple_of(factor)).unwrap_or(number)
}

/// That of 1 is 1.
pub(crate) fn largest_prime_factor(number: usize) -> usize {
    match least_factor(number) {
        prime if prime == number => prime,
        least => largest_prime_factor(number / least),
    }
}

fn dense(extents: Dimensions) -> Dimensions {
    dense_strides(extents.into_iter().enumerate().rev())
}

/// exp(-2 pi i k / n), reduced exactly to a small angle first.
pub(crate) fn root(k: usize, n: usize) -> Complex64 {
    let quarters = (4 * (k % n) + n / 2) / n;
    let angle = FRAC_PI_2 * (4.0 * (k % n) as f64 - (quarters * n) as f64) / n as f64;
    (Complex64::cis(angle) * Complex64::I.powu(quarters as u32)).conj()
}

impl FftSpec {
    /// Checks a shape. The scalar type gives the precision alone.
    pub fn new(scalar: ScalarType, shape: &FftShape) -> Result<Self> {
        use FftKind::*;
        let (&FftShape { kind, ref lengths, batch, in_place, scale, .. }, rank) = (shape, shape.lengths.len());
        ensure!((1..=3).contains(&rank), InvalidArgument, "there are {rank} lengths; expected 1 to 3");
        for (axis, &len) in lengths.iter().enumerate() {
            ensure!(len > 0, InvalidArgument, "the length of axis {axis} is 0; expected at least 1");
            ensure!(
                len <= MAX_FFT_LENGTH,
                SizeOverflow,
                "the length of axis {axis} is {len}; expected at most {MAX_FFT_LENGTH}"
            );
        }
        let (real, first) = (scalar.real(), FFT_DIMENSIONS - rank);
        ensure!(real.round(scale).is_finite(), InvalidArgument, "scale is {scale:e}; expected a finite {real}");
        // With room for the padding of a workspace.
        checked_size("the transforms' size in bytes", &[&[256, batch.max(1)], &lengths[..]].concat())?;

        let scalar = if real == ScalarType::F32 { ScalarType::C32 } else { ScalarType::C64 };
        let is_real =
            [matches!(kind, RealToComplex | RealConvolution), matches!(kind, ComplexToReal | RealConvolution)];
        let mut extents = [1, batch, 1, 1, 1];
        extents[first..].copy_from_slice(lengths);
        let mut spectrum = extents;
        spectrum[LAST] = if is_real.contains(&true) { extents[LAST] / 2 + 1 } else { extents[LAST] };

        let side = |index: usize, layout: &Option<FftLayout>, name: &str| {
            let (own, mut padded) = (if is_real[index] { extents } else { spectrum }, spectrum);
            padded[LAST] =
                if is_real[index] && in_place && kind != RealConvolution { 2 * spectrum[LAST] } else { own[LAST] };
            let mut strides = dense(padded);
            if let Some(FftLayout { strides: given, distance }) = layout {
                ensure!(given.len() == rank, Length, "the {name} has {} strides; expected {rank}", given.len());
                strides[1] = *distance;
                strides[first..].copy_from_slice(given);
            }
            // A stride that is never taken may be any number.
            let strides = std::array::from_fn(|index| if own[index] > 1 { strides[index] } else { 0 });
            let array = if index == 0 && !in_place { FftArray::Input } else { FftArray::Output };
            let operand = FftOperand::new(name, if is_real[index] { real } else { scalar }, own, strides)?;
            Ok((Place { array, is_real: is_real[index], strides }, operand))
        };
        let ((input, read), (output, written)) = (side(0, &shape.input, "input")?, side(1, &shape.output, "output")?);
        if let Some(index) = written.clash() {
            let what = if index == 1 { "distance".to_owned() } else { format!("stride along axis {}", index - first) };
            return Err(error!(Overlap, "the output's entries overlap: its {what} is {}", output.strides[index]));
        }
        let mut factors = spectrum;
        factors[1] = batch.min(1);
        let mut multiplier = Place { array: FftArray::Multiplier, is_real: false, strides: dense(factors) };
        multiplier.strides[1] = 0;

        // In place, a sweep may go straight from input to output only if each line lands on itself.
        let stays = |index: usize| match (is_real[0] != is_real[1], index) {
            (true, LAST) => input.strides[LAST].max(output.strides[LAST]) <= 1,
            _ => input.strides[index] * read.scalar.size() == output.strides[index] * written.scalar.size(),
        };
        let is_direct = !in_place || ((0..FFT_DIMENSIONS).all(stays) && read.clash().is_none());
        let route = Route { kind, extents: [extents, spectrum], input, output, multiplier, scale };
        let (sweeps, staged) = route.sweeps(route.axes(), is_direct);
        let operands = [read, written, FftOperand::new("multiplier", scalar, factors, multiplier.strides)?];
        Ok(Self { scalar, sweeps, staged, operands, route })
    }
}
