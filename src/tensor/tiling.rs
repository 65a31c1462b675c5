//! How one index is cut into tiles.

use std::ops::Range;
use std::sync::Arc;

use crate::error::{Result, ensure};
use crate::host_buffer::{copied, zeroed};
use crate::spec::share;

/// The boundaries of an index's tiles. Clones share them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tiling(Arc<Vec<usize>>);

impl Tiling {
    /// Takes each tile's start and then the extent, such as `[0, 2, 10, 18]`.
    pub fn new(boundaries: &[usize]) -> Result<Self> {
        ensure!(
            boundaries.first() == Some(&0),
            InvalidArgument,
            "a tiling's boundaries start with {:?}; expected 0",
            &boundaries[..boundaries.len().min(1)]
        );
        for (index, [start, end]) in boundaries.array_windows().enumerate() {
            ensure!(
                start < end,
                InvalidArgument,
                "boundary {} of a tiling is {end}; expected more than {start}",
                index + 1
            );
        }
        Ok(Self(Arc::new(copied(boundaries)?)))
    }

    /// Cuts an extent into tiles whose sizes differ by one at most.
    pub fn even(extent: usize, tiles: usize) -> Result<Self> {
        ensure!(
            (extent.min(1)..=extent).contains(&tiles),
            InvalidArgument,
            "tiles is {tiles}; expected {} to the extent, {extent}",
            extent.min(1)
        );
        let mut boundaries = zeroed(tiles.saturating_add(1))?;
        (0..tiles).for_each(|tile| boundaries[tile + 1] = share(extent, tiles, tile).end);
        Self::new(&boundaries)
    }

    /// Each tile's start, and then the extent.
    pub fn boundaries(&self) -> &[usize] {
        &self.0
    }

    /// The values that the index takes.
    pub fn extent(&self) -> usize {
        self.0[self.tiles()]
    }

    /// The number of tiles.
    pub fn tiles(&self) -> usize {
        self.0.len() - 1
    }

    /// The index's values in one tile.
    ///
    /// # Panics
    /// If there is no such tile.
    pub fn range(&self, tile: usize) -> Range<usize> {
        self.0[tile]..self.0[tile + 1]
    }
}
