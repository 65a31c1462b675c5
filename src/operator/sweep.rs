//! An operator run once for each of several columns, on windows that move along their arrays.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Operand;
use super::part::Part;
use crate::error::Result;
use crate::restriction::Restriction;
use crate::scalar::ScalarType;
use crate::vector::Vector;

/// A vector that is pointed into an array for each run, and the entries by which it moves from column to column.
#[derive(Clone)]
pub(super) struct Window {
    pub(super) vector: Arc<Vector>,
    pub(super) step: isize,
    restriction: Restriction,
}

impl Window {
    pub(super) fn new(restriction: Restriction, scalar: ScalarType, step: isize) -> Result<Self> {
        let vector = Arc::new(restriction.context().vector(scalar, restriction.spec().shape().len)?);
        Ok(Self { vector, step, restriction })
    }

    pub(super) fn operand(&self) -> Operand {
        Operand::passive(&self.restriction, &self.vector)
    }
}

pub(super) struct Sweep {
    pub(super) part: Part,
    columns: usize,
    windows: Mutex<Vec<Window>>,
}

impl Sweep {
    /// Every output of the part is one of the windows, and no field is active.
    pub(super) fn new(part: Part, columns: usize, windows: Vec<Window>) -> Self {
        Self { part: part.swept(columns, &windows), columns, windows: Mutex::new(windows) }
    }

    /// Readies `len` entries for runs that together overwrite them, and says whether those runs must add.
    ///
    /// # Safety
    /// The entries are leased for writing in the backend's memory.
    pub(super) unsafe fn ready(&self, output: *mut u8, len: usize) -> Result<bool> {
        let (function, adds) = (&self.part.function, !self.part.stores_every_column()?);
        if adds {
            // SAFETY: the caller's promise.
            unsafe { function.context.zero(function.spec.scalar, len, output)? };
        }
        Ok(adds)
    }

    /// # Safety
    /// From its start, each window finds what its restriction indexes in every column, leased in the backend's
    /// memory. No entry that is written belongs to two columns, two windows, or an input.
    pub(super) unsafe fn run(&self, starts: &[*mut u8], adds: bool) -> Result<()> {
        let (windows, bytes) = (self.windows.lock(), self.part.function.spec.scalar.size() as isize);
        let one_by_one = if self.part.is_one_kernel()? { 1 } else { self.columns };
        (0..one_by_one as isize).try_for_each(|column| {
            for (Window { vector, step, .. }, start) in windows.iter().zip(starts) {
                // SAFETY: the caller's promise. The window is used only below.
                unsafe { vector.point_at(start.wrapping_offset(column * step * bytes))? };
            }
            self.part.apply(None, None, &|_| !adds)
        })
    }
}
