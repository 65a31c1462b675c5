//! Quadrature weights.

use std::sync::Arc;

use super::simd::Real;
use super::threads::{Shared, Threads};
use crate::backend::BasisKernel;
use crate::error::Result;
use crate::spec::{BasisShape, BasisSpec, BasisTask, Layout};

/// Tiny elements are repeated up to this length, so that the copies are long enough to vectorise.
const MIN_PATTERN: usize = 512;

/// A 3D element with more points than this is kept as a plane.
const MAX_PATTERN: usize = 1 << 15;

pub(super) struct Weights<T> {
    /// The weights of a whole number of elements, or of one plane of a large element.
    pattern: Vec<T>,
    /// What each repetition of the pattern is multiplied by, in turn.
    factors: Vec<T>,
    points: usize,
    task: BasisTask,
    threads: Arc<Threads>,
}

impl<T: Real> Weights<T> {
    pub(super) fn new(spec: &BasisSpec, task: BasisTask, threads: Arc<Threads>) -> Self {
        let (shape @ BasisShape { dim, q, .. }, weights) = (spec.shape(), spec.weights());
        let narrow = |weight: f64| T::narrow(weight.into());
        let (pattern, factors) = match dim == 3 && shape.points() > MAX_PATTERN {
            true => ((0..q * q).map(|point| narrow(weights[point % q] * weights[point / q])).collect(), weights),
            false => (
                (0..MIN_PATTERN.next_multiple_of(shape.points())).map(|point| narrow(spec.weight(point))).collect(),
                &[1.0][..],
            ),
        };
        Self { pattern, factors: factors.iter().copied().map(narrow).collect(), points: shape.points(), task, threads }
    }

    fn store(&self, targets: &mut [T], weights: impl Iterator<Item = T>) {
        let pairs = targets.iter_mut().zip(weights);
        match self.task.add {
            true => pairs.for_each(|(target, weight)| *target = *target + weight),
            false => pairs.for_each(|(target, weight)| *target = weight),
        }
    }
}

impl<T: Real> BasisKernel for Weights<T> {
    fn description(&self) -> String {
        "a table of weights".to_owned()
    }

    unsafe fn apply(&self, elements: usize, _: *const u8, output: *mut u8) -> Result<()> {
        let (output, len) = (Shared::<T>::new(output), elements * self.points);
        let by_point = self.task.layout == Layout::ElementFastest;
        let run_len = if by_point { elements } else { self.pattern.len() };
        let factor = |repetition: usize| self.factors[repetition % self.factors.len()];
        let runs = len.div_ceil(run_len);
        self.threads.split(runs, self.threads.parts(runs, len * size_of::<T>()), |_, range| {
            for run in range {
                let start = run * run_len;
                // SAFETY: the runs are disjoint parts of the output.
                let targets = unsafe { std::slice::from_raw_parts_mut(output.at(start), run_len.min(len - start)) };
                match by_point {
                    true => self.store(
                        targets,
                        (0..run_len).map(|_| self.pattern[run % self.pattern.len()] * factor(run / self.pattern.len())),
                    ),
                    false => self.store(targets, {
                        let factor = factor(run);
                        self.pattern.iter().map(move |&weight| weight * factor)
                    }),
                }
            }
        })
    }
}
