//! What every routine does around its products: checks, quick returns and leases.

use std::ptr::{null, null_mut};

use num_complex::Complex64;

use super::Matrix;
use super::placement::Placement;
use crate::context::Context;
use crate::error::{Result, ensure};
use crate::scalar::ScalarType;
use crate::spec::{Axis, MatrixView, Products, RankUpdate};
use crate::vector::{Access, Lease, Vector};

pub(super) struct Call<'a> {
    pub(super) placements: [Placement; 3],
    pub(super) count: usize,
    pub(super) coefficients: [Complex64; 2],
    /// In place of the coefficients, each product's alpha and each one's beta.
    pub(super) each: Option<[&'a Vector; 2]>,
    pub(super) update: Option<RankUpdate>,
    /// In place of strides, the lists of A, B and C in the backend's memory, and the bits that their offsets have.
    pub(super) lists: Option<([*const usize; 3], usize)>,
}

impl Call<'_> {
    pub(super) fn new(placements: [Placement; 3], count: usize, coefficients: [Complex64; 2]) -> Self {
        Self { placements, count, coefficients, each: None, update: None, lists: None }
    }

    /// Runs products whose matrices are at regular distances.
    pub(super) fn run(&self, context: &Context, matrices: [Matrix; 3]) -> Result<()> {
        let (scalar, c) = (matrices[2].vector.scalar(), self.placements[2].name);
        let batches = matrices.map(|matrix| Axis { extent: self.count, strides: [matrix.stride] });
        for ((placement, matrix), batch) in self.placements.iter().zip(matrices).zip(batches) {
            matrix.vector.check_operand(context, scalar, placement.end(matrix.offset, batch)?, placement.name)?;
        }
        if self.is_quick(scalar)? {
            return Ok(());
        }
        let footprint = |index: usize, array: usize, first: usize, extent| {
            let start = array + (matrices[index].offset + first * matrices[index].stride) * scalar.size();
            self.placements[index].footprint(scalar, start, Axis { extent, ..batches[index] })
        };
        ensure!(
            self.count == 1 || !footprint(2, 0, 0, 1).meets(&footprint(2, 0, 1, self.count - 1)),
            Overlap,
            "the stride of C is {}, with which its {} matrices overlap",
            matrices[2].stride,
            self.count
        );
        for input in (0..2).filter(|_| self.reads_inputs(scalar)) {
            let bytes = |index: usize| matrices[index].vector.len() * scalar.size();
            let meets = |[ours, theirs]: [usize; 2]| {
                ours < theirs + bytes(input)
                    && theirs < ours + bytes(2)
                    && footprint(2, ours, 0, self.count).meets(&footprint(input, theirs, 0, self.count))
            };
            let is_shared = matrices[2].vector.array_pairs(matrices[input].vector).any(meets);
            ensure!(!is_shared, Overlap, "{c} overlaps {}", self.placements[input].name);
        }
        // SAFETY: the vectors hold the matrices, and C's entries are its own.
        unsafe { self.run_checked(context, matrices) }
    }

    fn rounded(&self, scalar: ScalarType) -> [Complex64; 2] {
        self.coefficients.map(|value| scalar.round_complex(value))
    }

    pub(super) fn reads_inputs(&self, scalar: ScalarType) -> bool {
        !self.placements[0].is_empty() && self.rounded(scalar)[0] != Complex64::ZERO
    }

    /// Checks the coefficients, and says whether the reference BLAS would return at once.
    pub(super) fn is_quick(&self, scalar: ScalarType) -> Result<bool> {
        scalar.check_coefficients(self.coefficients)?;
        let keeps_c = self.each.is_none() && !self.reads_inputs(scalar) && self.rounded(scalar)[1] == Complex64::ONE;
        Ok(self.count == 0 || self.placements[2].is_empty() || keeps_c)
    }

    /// # Safety
    /// The call is not quick. The vectors have one type and hold the matrices, and no entry of C is another's.
    pub(super) unsafe fn run_checked(&self, context: &Context, matrices: [Matrix; 3]) -> Result<()> {
        let (output, name) = (matrices[2].vector, self.placements[2].name);
        let (scalar, mut leases) = (output.scalar(), [None, None]);
        let mut reads_output = self.each.is_some() || self.rounded(scalar)[1] != Complex64::ZERO;
        for input in (0..2).filter(|_| self.reads_inputs(scalar)) {
            match std::ptr::eq(matrices[input].vector, output) {
                true => reads_output = true,
                false => {
                    leases[input] = Some(matrices[input].vector.operand(Access::Read, self.placements[input].name)?)
                }
            }
        }
        let entries = self.count * Axis::volume(&self.placements[2].axes);
        let is_partial = entries < output.len() || self.update.is_some();
        let target = output.output(reads_output, is_partial, name)?;
        let starts = [0, 1, 2].map(|index| {
            let lease = leases.get(index).and_then(Option::as_ref).unwrap_or(&target);
            lease.pointer().wrapping_add(matrices[index].offset.wrapping_mul(scalar.size()))
        });
        // SAFETY: the caller's promise, and everything is leased in the backend's memory.
        unsafe { self.multiply(context, scalar, starts, matrices.map(|matrix| matrix.stride))? };
        target.finish()
    }

    fn lease_each(&self) -> Result<Option<[Lease<'_>; 2]>> {
        let Some([alphas, betas]) = self.each else { return Ok(None) };
        Ok(Some([alphas.operand(Access::Read, "alphas")?, betas.operand(Access::Read, "betas")?]))
    }

    /// # Safety
    /// As for [`Backend::multiply`](crate::backend::Backend::multiply), with a call that is not quick.
    pub(super) unsafe fn multiply(
        &self,
        context: &Context,
        scalar: ScalarType,
        starts: [*mut u8; 3],
        strides: [usize; 3],
    ) -> Result<()> {
        let (lists, bits) = self.lists.unwrap_or(([null(); 3], 0));
        let view = |index: usize| MatrixView {
            offsets: lists[index],
            ..self.placements[index].view(scalar, starts[index], if self.count > 1 { strides[index] } else { 0 })
        };
        let mut views = [view(0), view(1), view(2)];
        let ([m, k], n) = (self.placements[0].axes.map(|axis| axis.extent), self.placements[2].axes[1].extent);
        let leases = self.lease_each()?;
        let mut each = leases.as_ref().map_or([null(); 2], |own| own.each_ref().map(|own| own.pointer().cast_const()));
        let (mut sizes, mut coefficients) = ([m, n, k], self.rounded(scalar));
        if !self.reads_inputs(scalar) {
            (sizes[2], coefficients[0], each[0]) = (0, Complex64::ZERO, null());
            views[..2].fill(MatrixView::new(null_mut(), [0; 2], 0));
        }
        // The coefficients are entries too.
        let mut products =
            Products::new(scalar, sizes, self.count, views, coefficients, bits | each[0].addr() | each[1].addr());
        (products.each, products.update) = (each, self.update);
        // SAFETY: the caller's promise.
        unsafe { context.backend().multiply(&products) }
    }
}
