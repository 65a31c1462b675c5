//! Tiled tensors and their contractions.
//!
//! A tensor's entries are stored as one row-major array, of which a tile is a box. Its contractions are then a few
//! large products whatever the tiles' sizes.

mod blocks;
mod contraction;
mod expression;
mod loops;
mod planner;
mod symmetric;
mod tiles;
mod tiling;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

pub use self::contraction::{Contraction, ContractionOptions};
pub use self::tiling::Tiling;
use crate::context::Context;
use crate::error::{ErrorKind, Result, checked_size, ensure};
use crate::log::log;
use crate::scalar::ScalarType;
use crate::spec::tensor::dense_strides;
use crate::spec::{MAX_RANK, Memory};
use crate::vector::{Access, Lease, Vector};

/// An array of up to [`MAX_RANK`] indices, each cut into tiles of any sizes.
pub struct Tensor {
    values: Arc<Vector>,
    tilings: Vec<Tiling>,
    memory: Memory,
    /// With the vector's version, this identifies the values.
    serial: u64,
    /// Device memory for a piece of a tile on its way from or to the host. Threads take turns on tiles under its lock.
    staging: Mutex<Option<Vector>>,
}

/// The strides of a row-major array.
fn strides(extents: impl DoubleEndedIterator<Item = usize> + ExactSizeIterator) -> [usize; MAX_RANK] {
    dense_strides(extents.enumerate().rev())
}

impl Context {
    /// Creates a tensor of zeros where the backend computes, or on the host if the device has no room for it.
    pub fn tensor(&self, scalar: ScalarType, tilings: &[&Tiling]) -> Result<Tensor> {
        match self.tensor_in(self.memory(), scalar, tilings) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && self.memory() == Memory::Device => {
                log!(Info, "a tensor stays on the host: {error}");
                self.tensor_in(Memory::Host, scalar, tilings)
            }
            result => result,
        }
    }

    /// Creates a tensor of zeros in that memory. A GPU streams one on the host through its workspace.
    pub fn tensor_in(&self, memory: Memory, scalar: ScalarType, tilings: &[&Tiling]) -> Result<Tensor> {
        static CREATED: AtomicU64 = AtomicU64::new(0);
        Tensor::check_rank(tilings.len())?;
        let extents: Vec<usize> = tilings.iter().map(|tiling| tiling.extent()).collect();
        let values = Arc::new(self.zeros_in(memory, scalar, checked_size("the tensor's length", &extents)?)?);
        let (tilings, serial) = (tilings.iter().copied().cloned().collect(), CREATED.fetch_add(1, Ordering::Relaxed));
        Ok(Tensor { values, tilings, memory, serial, staging: Mutex::default() })
    }
}

impl Tensor {
    pub(crate) fn check_rank(rank: usize) -> Result<()> {
        ensure!(rank <= MAX_RANK, SizeOverflow, "the rank is {rank}; expected at most {MAX_RANK}");
        Ok(())
    }

    /// The tiling of each index.
    pub fn tilings(&self) -> &[Tiling] {
        &self.tilings
    }

    /// Where the tiles are kept.
    pub fn memory(&self) -> Memory {
        self.memory
    }

    /// All entries, with the last index fastest. Arithmetic on this vector brings it whole to where the backend computes.
    pub fn vector(&self) -> &Arc<Vector> {
        &self.values
    }

    fn strides(&self) -> [usize; MAX_RANK] {
        strides(self.tilings.iter().map(Tiling::extent))
    }

    /// Leases the entries where they are kept.
    fn lease(&self, access: Access, name: &str) -> Result<Lease<'_>> {
        let context = self.values.context();
        let is_missed = self.memory != context.memory() && context.is_capturing();
        ensure!(!is_missed, Capturing, "{name} is on the host, where a graph capture cannot follow");
        self.values.operand_in(self.memory, access, name)
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let extents: Vec<usize> = self.tilings.iter().map(Tiling::extent).collect();
        write!(f, "tensor of {extents:?} {} in {} memory", self.values.scalar(), self.memory)
    }
}
