//! Filling, writing and reading a tensor's tiles.

use smallvec::SmallVec;

use super::Tensor;
use super::schedule::{View, view};
use crate::error::{Result, ensure};
use crate::scalar::Scalar;
use crate::spec::{Axes, Axis, MAX_RANK, Memory, Permutation};
use crate::vector::Access;

/// The most device memory that a tile passes through at once.
const STAGING_BYTES: usize = 4 << 20;

/// Cuts a box, whose slowest axis is first, into boxes of at most that many entries, and gives each one's offsets.
fn in_pieces(
    axes: &Axes<2>,
    offsets: [usize; 2],
    most: usize,
    visit: &mut dyn FnMut(&Axes<2>, [usize; 2]) -> Result<()>,
) -> Result<()> {
    let Some(slowest) = axes.iter().position(|axis| axis.extent > 1).filter(|_| Axis::volume(axes) > most) else {
        return visit(axes, offsets);
    };
    let (Axis { extent, strides }, mut half) = (axes[slowest], axes.clone());
    [0..extent / 2, extent / 2..extent].into_iter().try_for_each(|range| {
        half[slowest].extent = range.len();
        in_pieces(&half, [0, 1].map(|side| offsets[side] + range.start * strides[side]), most, visit)
    })
}

impl Tensor {
    /// The entries of a tile, which is given by its number along each index.
    pub fn tile_len(&self, tile: &[usize]) -> Result<usize> {
        Ok(self.tile_box(tile)?.1.iter().map(|axis| axis.extent).product())
    }

    /// Sets every entry of a tile.
    pub fn fill_tile(&self, tile: &[usize], value: impl Scalar) -> Result<()> {
        let (scalar, (offset, axes)) = (self.values.scalar(), self.tile_box(tile)?);
        scalar.check_coefficients([value.widen()])?;
        let _turn = self.staging.lock();
        let lease = self.lease(Access::ReadWrite, "the tensor")?;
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
            let is_own = self.part[index].contains(&tiling.range(number).start);
            ensure!(is_own, InvalidArgument, "tile {tile:?} is another rank's; this one has {:?}", self.own_tiles());
        }
        let ranges = tile.iter().zip(&self.tilings).map(|(&number, tiling)| tiling.range(number));
        let View { offset, axes, .. } = view(&ranges.collect::<SmallVec<_, MAX_RANK>>(), &self.part, None);
        Ok((offset * self.values.scalar().size(), axes))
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
        let lease = self.lease(access, "the tensor")?;
        let (start, array) = (lease.pointer().wrapping_add(offset), array.cast::<u8>());
        let copy = |axes: &Axes<2>, dense: *mut u8, inside: *mut u8| {
            let reversed = axes.iter().map(|axis| axis.reversed());
            let copy = match access {
                Access::Read => Permutation::copy(T::TYPE, reversed, inside, dense),
                _ => Permutation::copy(T::TYPE, axes.iter().copied(), dense, inside),
            };
            // SAFETY: the box lies in the leased array, and the dense one has its length.
            unsafe { context.backend_in(self.memory)?.permute(&copy) }
        };
        if self.memory == Memory::Host {
            return copy(&axes, array, start).and_then(|()| lease.finish());
        }
        let (device, most) = (context.device("device memory")?, len.min(STAGING_BYTES / size_of::<T>()));
        ensure!(!device.is_capturing(), Capturing, "a tile cannot be read or written during a graph capture");
        let dense = match staging.take().filter(|dense| dense.len() >= most) {
            Some(dense) => staging.insert(dense),
            None => staging.insert(context.vector(T::TYPE, most)?),
        };
        let dense = dense.operand(Access::Write, "a tile")?.pointer();
        let queued = in_pieces(&axes, [0; 2], most, &mut |piece, offsets| {
            let [host, inside] =
                [(array, 0), (start, 1)].map(|(own, side)| own.wrapping_add(offsets[side] * size_of::<T>()));
            let bytes = Axis::volume(piece) * size_of::<T>();
            // SAFETY: both arrays have these bytes, and the copy is awaited.
            unsafe {
                match access {
                    Access::Read => {
                        copy(piece, dense, inside).and_then(|()| device.transfer(Memory::Host, host, dense, bytes))
                    }
                    _ => device.transfer(Memory::Device, dense, host, bytes).and_then(|()| copy(piece, dense, inside)),
                }
            }
        });
        queued.and(device.synchronize()).and_then(|()| lease.finish())
    }
}
