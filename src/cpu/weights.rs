//! Quadrature weights.

use std::sync::Arc;

use super::simd::Real;
use super::threads::{Shared, Threads};
use crate::backend::BasisKernel;
use crate::error::Result;
use crate::spec::{BasisSpec, BasisTask, Layout};

/// Tiny elements are repeated up to this length, so that the copies are long enough to vectorise.
const MIN_PATTERN: usize = 512;

pub(super) struct Weights<T> {
    /// The weights of a whole number of elements.
    pattern: Vec<T>,
    points: usize,
    task: BasisTask,
    threads: Arc<Threads>,
}

impl<T: Real> Weights<T> {
    pub(super) fn new(spec: &BasisSpec, task: BasisTask, threads: Arc<Threads>) -> Self {
        let (shape, weights) = (spec.shape(), spec.weights());
        let weight = |point: usize| {
            (0..shape.dim as u32).map(|axis| weights[point / shape.q.pow(axis) % shape.q]).product::<f64>()
        };
        let pattern = (0..MIN_PATTERN.next_multiple_of(shape.points())).map(|point| T::narrow(weight(point).into()));
        Self { pattern: pattern.collect(), points: shape.points(), task, threads }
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
        let runs = len.div_ceil(run_len);
        self.threads.split(runs, self.threads.parts(runs, len * size_of::<T>()), |_, range| {
            for run in range {
                let start = run * run_len;
                // SAFETY: the runs are disjoint parts of the output.
                let targets = unsafe { std::slice::from_raw_parts_mut(output.at(start), run_len.min(len - start)) };
                match by_point {
                    true => self.store(targets, (0..run_len).map(|_| self.pattern[run])),
                    false => self.store(targets, self.pattern.iter().copied()),
                }
            }
        })
    }
}
