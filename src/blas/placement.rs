//! The entries that one matrix takes up.

use super::{Order, Transpose};
use crate::error::{Result, ensure, error};
use crate::scalar::ScalarType;
use crate::spec::overlap::Footprint;
use crate::spec::{Axis, MatrixView};

/// A matrix as a product sees it, after any transposition.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    pub(super) name: &'static str,
    /// Its rows and its columns.
    pub(super) axes: [Axis<1>; 2],
    is_conjugated: bool,
}

impl Placement {
    #[inline(always)]
    pub(super) fn matrix(
        name: &'static str,
        order: Order,
        transpose: Transpose,
        sizes: [usize; 2],
        leading: usize,
    ) -> Result<Self> {
        let fastest = usize::from((order == Order::ColumnMajor) != (transpose == Transpose::No));
        let least = sizes[fastest].max(1);
        ensure!(
            leading >= least,
            LeadingDimension,
            "the leading dimension of {name} is {leading}; expected at least {least}"
        );
        let axes =
            [0, 1].map(|axis| Axis { extent: sizes[axis], strides: [if axis == fastest { 1 } else { leading }] });
        Ok(Self { name, axes, is_conjugated: transpose == Transpose::Conjugate })
    }

    pub(super) fn column(name: &'static str, len: usize, increment: usize) -> Result<Self> {
        ensure!(increment > 0, LeadingDimension, "the increment of {name} is 0; expected at least 1");
        Ok(Self { name, axes: [Axis { extent: len, strides: [increment] }, Axis::UNIT], is_conjugated: false })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.axes.iter().any(|axis| axis.extent == 0)
    }

    /// The length of a vector that holds a batch of such matrices from an offset.
    pub(super) fn end(&self, offset: usize, batch: Axis<1>) -> Result<usize> {
        let end = Axis::end(&[self.axes[0], self.axes[1], batch], offset);
        end.ok_or_else(|| error!(SizeOverflow, "{} would end past the address space", self.name))
    }

    pub(super) fn footprint(&self, scalar: ScalarType, start: usize, batch: Axis<1>) -> Footprint {
        Footprint::new(start, &[self.axes[0], self.axes[1], batch], scalar.size())
    }

    pub(super) fn view(&self, scalar: ScalarType, start: *mut u8, batch_stride: usize) -> MatrixView {
        // A stride that is never taken may be any number.
        let strides = self.axes.map(|axis| if axis.extent > 1 { axis.strides[0] } else { 1 });
        MatrixView {
            is_conjugated: self.is_conjugated && scalar.is_complex(),
            ..MatrixView::new(start, strides, batch_stride)
        }
    }
}
