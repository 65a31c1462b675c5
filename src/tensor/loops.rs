//! A contraction of three strided arrays, as batches of products.

use num_complex::Complex64;

use super::expression::Role;
use crate::backend::Backend;
use crate::error::Result;
use crate::scalar::ScalarType;
use crate::spec::{Axes, Axis, MatrixView, Products};

/// Each role's indices are merged as far as their strides allow. What one batch cannot span is looped over.
pub(super) struct Loops {
    /// The axes m, n and k of a product, and that of its batch.
    pub(super) product: [Axis<3>; 4],
    /// The other axes of C, and the other sums.
    outer: [Axes<3>; 2],
}

impl Loops {
    pub(super) fn new(axes: impl Iterator<Item = (Role, Axis<3>)> + Clone) -> Self {
        let [mut rest, mut rows, mut columns, mut terms] = Role::ALL.map(|role| {
            Axis::merged(axes.clone().filter(|&(own, _)| own == role).map(|(_, axis)| axis), role.tensors()[0])
        });
        let take = |axes: &mut Axes<3>, favours_runs: bool| {
            let merit = |axis: &Axis<3>| (favours_runs && axis.strides.contains(&1), axis.extent);
            (0..axes.len()).max_by_key(|&axis| merit(&axes[axis])).map_or(Axis::UNIT, |best| axes.remove(best))
        };
        let [m, n, k] = [&mut rows, &mut columns, &mut terms].map(|axes| take(axes, true));
        rest.extend(rows.into_iter().chain(columns));
        Self { product: [m, n, k, take(&mut rest, false)], outer: [rest, terms] }
    }

    pub(super) fn calls(&self) -> usize {
        self.outer.iter().map(|axes| Axis::volume(axes)).product()
    }

    /// The rows and the columns of A, B or C.
    pub(super) fn sides(&self, matrix: usize) -> [Axis<3>; 2] {
        [[0, 2], [2, 1], [0, 1]][matrix].map(|axis| self.product[axis])
    }

    /// # Safety
    /// The arrays hold what the axes reach, in the backend's memory, and C's is disjoint from the others.
    pub(super) unsafe fn run(
        &self,
        backend: &dyn Backend,
        scalar: ScalarType,
        arrays: [*mut u8; 3],
        [alpha, beta]: [Complex64; 2],
    ) -> Result<()> {
        let ([m, n, k, batch], [outputs, sums]) = (self.product, &self.outer);
        for (output, sum) in
            (0..Axis::volume(outputs)).flat_map(|output| (0..Axis::volume(sums)).map(move |sum| (output, sum)))
        {
            let offsets = [Axis::offsets(outputs, output), Axis::offsets(sums, sum)];
            let views = [0, 1, 2].map(|matrix| {
                let start = arrays[matrix].wrapping_add((offsets[0][matrix] + offsets[1][matrix]) * scalar.size());
                MatrixView::new(
                    start,
                    self.sides(matrix).map(|side| side.strides[matrix].max(1)),
                    batch.strides[matrix],
                )
            });
            let coefficients = [alpha, if sum == 0 { beta } else { Complex64::ONE }];
            // SAFETY: the caller's promise.
            unsafe {
                backend.multiply(&Products::new(
                    scalar,
                    [m.extent, n.extent, k.extent],
                    batch.extent,
                    views,
                    coefficients,
                    0,
                ))?
            };
        }
        Ok(())
    }
}
