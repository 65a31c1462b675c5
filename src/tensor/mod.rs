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
mod tiling;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

pub use self::contraction::{Contraction, ContractionOptions};
pub use self::tiling::Tiling;
use crate::context::Context;
use crate::error::{ErrorKind, Result, checked_size, ensure};
use crate::log::log;
use crate::scalar::{Scalar, ScalarType};
use crate::spec::{Axes, Axis, MAX_RANK, Memory, Permutation};
use crate::vector::{Access, Vector};

/// An array of up to [`MAX_RANK`] indices, each cut into tiles of any sizes.
pub struct Tensor {
    values: Arc<Vector>,
    tilings: Vec<Tiling>,
    memory: Memory,
    /// With the vector's version, this identifies the values.
    serial: u64,
    /// Device memory for a tile on its way from or to the host. Threads take turns on tiles under its lock.
    staging: Mutex<Option<Vector>>,
}

/// The strides of a row-major array.
fn strides(extents: impl DoubleEndedIterator<Item = usize> + ExactSizeIterator) -> [usize; MAX_RANK] {
    let (mut strides, mut stride) = ([0; MAX_RANK], 1usize);
    for (index, extent) in extents.enumerate().rev() {
        (strides[index], stride) = (stride, stride.saturating_mul(extent));
    }
    strides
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

    /// The entries of a tile, which is given by its number along each index.
    pub fn tile_len(&self, tile: &[usize]) -> Result<usize> {
        Ok(self.tile_box(tile)?.1.iter().map(|axis| axis.extent).product())
    }

    /// Sets every entry of a tile.
    pub fn fill_tile(&self, tile: &[usize], value: impl Scalar) -> Result<()> {
        let (scalar, (offset, axes)) = (self.values.scalar(), self.tile_box(tile)?);
        scalar.check_coefficients([value.widen()])?;
        let _turn = self.staging.lock();
        let lease = self.values.operand_in(self.memory, Access::ReadWrite, "the tensor")?;
        let fill = Permutation::copy(scalar, axes, std::ptr::null(), lease.pointer().wrapping_add(offset));
        // SAFETY: the tile lies in the leased array.
        unsafe {
            self.values.context().backend_in(self.memory)?.permute(&Permutation { constant: value.widen(), ..fill })?
        };
        lease.finish()
    }

    /// Copies a tile in from the host, with its last index fastest.
    pub fn write_tile<T: Scalar>(&self, tile: &[usize], values: &[T]) -> Result<()> {
        // SAFETY: the slice has that length, and is only read.
        unsafe { self.move_tile(tile, values.as_ptr().cast_mut(), values.len(), Access::ReadWrite) }
    }

    /// Copies a tile out to the host, with its last index fastest. It waits for the device.
    pub fn read_tile<T: Scalar>(&self, tile: &[usize], values: &mut [T]) -> Result<()> {
        // SAFETY: the slice has that length.
        unsafe { self.move_tile(tile, values.as_mut_ptr(), values.len(), Access::Read) }
    }

    /// A tile's first byte, and its axes with their strides in a dense copy and in the tensor.
    fn tile_box(&self, tile: &[usize]) -> Result<(usize, Axes<2>)> {
        let rank = self.tilings.len();
        ensure!(tile.len() == rank, Length, "the tile has {} numbers; expected the tensor's rank, {rank}", tile.len());
        for (index, (&number, tiling)) in tile.iter().zip(&self.tilings).enumerate() {
            let tiles = tiling.tiles();
            ensure!(
                number < tiles,
                InvalidArgument,
                "the tile's number along index {index} is {number}; expected less than {tiles}"
            );
        }
        let ranges = tile.iter().zip(&self.tilings).map(|(&number, tiling)| tiling.range(number));
        let (dense, own) = (strides(ranges.clone().map(|range| range.len())), self.strides());
        let offset: usize = ranges.clone().zip(own).map(|(range, stride)| range.start * stride).sum();
        let axes =
            ranges.enumerate().map(|(index, range)| Axis { extent: range.len(), strides: [dense[index], own[index]] });
        Ok((offset * self.values.scalar().size(), axes.collect()))
    }

    fn strides(&self) -> [usize; MAX_RANK] {
        strides(self.tilings.iter().map(Tiling::extent))
    }

    /// # Safety
    /// The host array has `len` entries, and is writable if the tensor is to be read.
    unsafe fn move_tile<T: Scalar>(&self, tile: &[usize], array: *mut T, len: usize, access: Access) -> Result<()> {
        self.values.check_scalar(T::TYPE, "the tensor")?;
        let ((offset, axes), context) = (self.tile_box(tile)?, self.values.context());
        ensure!(
            len == Axis::volume(&axes),
            Length,
            "the array has {len} entries; the tile has {}",
            Axis::volume(&axes)
        );
        let is_inside = self
            .values
            .extents(self.values.len())
            .any(|own| own.start < array.wrapping_add(len).addr() && array.addr() < own.end);
        ensure!(!is_inside, Overlap, "the array overlaps the tensor's own");
        let mut staging = self.staging.lock();
        let lease = self.values.operand_in(self.memory, access, "the tensor")?;
        let (inside, array, bytes) = (lease.pointer().wrapping_add(offset), array.cast::<u8>(), len * size_of::<T>());
        let copy = |dense: *mut u8| {
            let reversed = axes.iter().map(|axis| Axis { strides: [axis.strides[1], axis.strides[0]], ..*axis });
            let copy = match access {
                Access::Read => Permutation::copy(T::TYPE, reversed, inside, dense),
                _ => Permutation::copy(T::TYPE, axes.iter().copied(), dense, inside),
            };
            // SAFETY: the tile lies in the leased array, and the dense one has its length.
            unsafe { context.backend_in(self.memory)?.permute(&copy) }
        };
        if self.memory == Memory::Host {
            copy(array)?;
        } else {
            let device = context.device("device memory")?;
            ensure!(!device.is_capturing(), Capturing, "a tile cannot be read or written during a graph capture");
            let dense = match staging.take().filter(|dense| dense.len() >= len) {
                Some(dense) => staging.insert(dense),
                None => staging.insert(context.vector(T::TYPE, len)?),
            };
            let dense = dense.operand(Access::Write, "a tile")?;
            // SAFETY: both arrays have these bytes, and the copy is awaited.
            let queued = unsafe {
                match access {
                    Access::Read => copy(dense.pointer())
                        .and_then(|()| device.transfer(Memory::Host, array, dense.pointer(), bytes)),
                    _ => device
                        .transfer(Memory::Device, dense.pointer(), array, bytes)
                        .and_then(|()| copy(dense.pointer())),
                }
            };
            queued.and(device.synchronize())?;
        }
        lease.finish()
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let extents: Vec<usize> = self.tilings.iter().map(Tiling::extent).collect();
        write!(f, "tensor of {extents:?} {} in {} memory", self.values.scalar(), self.memory)
    }
}
