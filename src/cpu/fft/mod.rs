//! Fourier transforms through `rustfft` and `realfft`.

mod lines;
mod long;

use std::sync::Arc;

use num_complex::Complex;
use realfft::RealFftPlanner;
use rustfft::{FftNum, FftPlanner};

use self::lines::Lines;
use super::threads::{Shared, Threads};
use crate::backend::FftKernel;
use crate::error::Result;
use crate::scalar::Scalar;
use crate::spec::fft::Piece;
use crate::spec::{FftArray, FftSpec};

struct Pass<T> {
    piece: usize,
    lines: Lines<T>,
    /// The array that stands for the values between the passes of a long sweep.
    between: Option<FftArray>,
}

impl<T: FftNum + Scalar> Pass<T> {
    /// The entries that its threads need, of the workspace and of the context's scratch.
    fn rooms(&self) -> [usize; 2] {
        let entries = self.lines.parts * self.lines.room();
        if self.between.is_none() && self.lines.len > long::SHORT { [entries, 0] } else { [0, entries] }
    }
}

pub(super) struct Sweeps<T> {
    pieces: Vec<Piece>,
    passes: Vec<Pass<T>>,
    staged: usize,
    workspace: usize,
    scratch_bytes: usize,
    threads: Arc<Threads>,
}

impl<T: FftNum + Scalar> Sweeps<T> {
    pub(super) fn new(spec: &FftSpec, threads: Arc<Threads>) -> Result<Self> {
        let (pieces, staged) = spec.pieces(|sweep| long::slow_digit(sweep, true).is_some());
        let (mut planners, mut passes, mut extra) = ((FftPlanner::new(), RealFftPlanner::new()), Vec::new(), 0);
        for (piece, Piece { sweep, .. }) in pieces.iter().enumerate() {
            let Some(slow) = long::slow_digit(sweep, spec.staged > 0) else {
                passes.push(Pass { piece, lines: Lines::new(sweep, None, &mut planners, &threads)?, between: None });
                continue;
            };
            let (own, entries) = long::passes(sweep, slow);
            extra = extra.max(entries);
            for (sweep, digit, between) in own {
                let lines = Lines::new(&sweep, Some(digit), &mut planners, &threads)?;
                passes.push(Pass { piece, lines, between: Some(between) });
            }
        }
        let [whole, cached] = [0, 1].map(|kind| passes.iter().map(|own| own.rooms()[kind]).max().unwrap_or(0));
        let (workspace, scratch_bytes) = (staged + extra.max(whole), cached * size_of::<Complex<T>>());
        Ok(Self { pieces, passes, staged, workspace, scratch_bytes, threads })
    }
}

impl<T: FftNum + Scalar> FftKernel for Sweeps<T> {
    fn description(&self) -> String {
        let each = |Pass { lines, .. }: &Pass<T>| {
            format!("{} in tiles of {} on {} threads", lines.len, lines.tile, lines.parts)
        };
        self.passes.iter().map(each).collect::<Vec<_>>().join("; ")
    }

    fn workspace(&self) -> usize {
        self.workspace
    }

    unsafe fn apply(&self, arrays: [*mut u8; 4]) -> Result<()> {
        let extra = arrays[FftArray::Workspace as usize].wrapping_add(self.staged * size_of::<Complex<T>>());
        self.threads.with_scratch(self.scratch_bytes, |scratch| {
            self.passes.iter().try_for_each(|pass| {
                let (mut arrays, lines) = (self.pieces[pass.piece].arrays(arrays), &pass.lines);
                pass.between.into_iter().for_each(|array| arrays[array as usize] = extra);
                let arrays = arrays.map(|array| Shared::<u8>::new(array));
                let rooms = Shared::<Complex<T>>::new(if pass.rooms()[0] > 0 { extra } else { scratch });
                self.threads.split(lines.tiles(), lines.parts, |part, tiles| {
                    // SAFETY: the caller's promise. Each thread has its own lines, and its own room.
                    unsafe {
                        lines.run(arrays.each_ref().map(|array| array.at(0)), tiles, rooms.at(part * lines.room()))
                    }
                })
            })
        })
    }
}
