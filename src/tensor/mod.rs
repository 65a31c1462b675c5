//! Tiled tensors and their contractions.
//!
//! A tensor's entries, or those that a rank has of it, are stored as one row-major array, of which a tile is a box. Its contractions are then a few
//! large products whatever the tiles' sizes.

mod across;
mod blocks;
mod contraction;
mod expression;
mod loops;
mod planner;
mod schedule;
mod symmetric;
mod tiles;
mod tiling;

use std::ops::Range;
use std::ptr::null;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use num_complex::Complex64;
use parking_lot::Mutex;

pub use self::contraction::{Contraction, ContractionOptions};
pub use self::tiling::Tiling;
use crate::context::Context;
use crate::error::{ErrorKind, Result, checked_size, ensure};
use crate::log::log;
use crate::ranks::Ranks;
use crate::scalar::ScalarType;
use crate::spec::tensor::dense_strides;
use crate::spec::{Axis, MAX_RANK, Memory, Permutation};
use crate::vector::{Access, Lease, Vector};

/// A range for each index.
type Region = Vec<Range<usize>>;

/// How ranks share a tensor.
struct Spread {
    ranks: Ranks,
    /// The entries of each.
    parts: Vec<Region>,
}

/// An array of up to [`MAX_RANK`] indices, each cut into tiles of any sizes.
///
/// ```
/// use sumfact::{Context, ScalarType, Tiling};
///
/// // A 2 x 3 matrix: one tile of rows, and tiles of one and two columns.
/// let context = Context::new("auto")?;
/// let (rows, columns) = (Tiling::new(&[0, 2])?, Tiling::new(&[0, 1, 3])?);
/// let tensor = context.tensor(ScalarType::F64, &[&rows, &columns])?;
/// tensor.write_tile(&[0, 1], &[1.0, 2.0, 3.0, 4.0])?;
/// assert_eq!(tensor.vector().to_vec::<f64>()?, [0.0, 1.0, 2.0, 0.0, 3.0, 4.0]);
/// # Ok::<(), sumfact::Error>(())
/// ```
pub struct Tensor {
    values: Arc<Vector>,
    tilings: Vec<Tiling>,
    /// The entries that are here: all, unless ranks share them.
    part: Region,
    spread: Option<Spread>,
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
        Tensor::new(self, None, scalar, tilings, None)
    }

    /// Creates a tensor of zeros in that memory. A GPU streams one on the host through its workspace.
    pub fn tensor_in(&self, memory: Memory, scalar: ScalarType, tilings: &[&Tiling]) -> Result<Tensor> {
        Tensor::new(self, Some(memory), scalar, tilings, None)
    }

    /// Creates a tensor of zeros of which each rank owns a box of tiles: a range of them along each index, which may be
    /// empty. Every tile has one owner. With no memory named, the tiles are kept as by [`Context::tensor`].
    pub fn tensor_across(
        &self,
        ranks: &Ranks,
        memory: Option<Memory>,
        scalar: ScalarType,
        tilings: &[&Tiling],
        tiles: &[Range<usize>],
    ) -> Result<Tensor> {
        let tensor = ranks.agree(
            Tensor::new(self, memory, scalar, tilings, Some(tiles)),
            &[("the type", &scalar), ("the tilings", &tilings)],
        )?;
        let boxes = ranks.partition(tiles, &tilings.iter().map(|own| own.tiles()).collect::<Vec<_>>(), "tiles")?;
        let parts = boxes.iter().map(|own| entries(tilings, own)).collect();
        Ok(Tensor { spread: Some(Spread { ranks: ranks.clone(), parts }), ..tensor })
    }
}

/// Those of a box of tiles.
fn entries(tilings: &[&Tiling], tiles: &[Range<usize>]) -> Region {
    tilings
        .iter()
        .zip(tiles)
        .map(|(tiling, own)| tiling.boundaries()[own.start]..tiling.boundaries()[own.end])
        .collect()
}

impl Tensor {
    fn new(
        context: &Context,
        memory: Option<Memory>,
        scalar: ScalarType,
        tilings: &[&Tiling],
        tiles: Option<&[Range<usize>]>,
    ) -> Result<Self> {
        static CREATED: AtomicU64 = AtomicU64::new(0);
        let (rank, all) = (tilings.len(), tilings.iter().map(|own| 0..own.tiles()).collect::<Region>());
        let tiles = Self::check_rank(rank).map(|()| tiles.unwrap_or(&all))?;
        ensure!(
            tiles.len() == rank,
            Length,
            "there are {} ranges of tiles; expected one for each of {rank} indices",
            tiles.len()
        );
        for (index, (own, all)) in tiles.iter().zip(&all).enumerate() {
            ensure!(
                own.start <= own.end && own.end <= all.end,
                InvalidArgument,
                "the tiles along index {index} are {own:?}; expected some of {all:?}"
            );
        }
        let part = entries(tilings, tiles);
        let len = checked_size("the tensor's length", &part.iter().map(Range::len).collect::<Vec<_>>())?;
        let zeros = |memory| context.zeros_in(memory, scalar, len).map(|values| (Arc::new(values), memory));
        let (values, memory) = match zeros(memory.unwrap_or(context.memory())) {
            Err(error)
                if error.kind() == ErrorKind::OutOfMemory && memory.is_none() && context.memory() == Memory::Device =>
            {
                log!(Info, "a tensor stays on the host: {error}");
                zeros(Memory::Host)
            }
            result => result,
        }?;
        let (tilings, serial) = (tilings.iter().copied().cloned().collect(), CREATED.fetch_add(1, Ordering::Relaxed));
        Ok(Self { values, tilings, part, spread: None, memory, serial, staging: Mutex::default() })
    }

    /// The ranks that share it, if any do.
    pub(crate) fn ranks(&self) -> Option<&Ranks> {
        self.spread.as_ref().map(|spread| &spread.ranks)
    }

    /// The tiles that this rank owns along each index.
    pub fn own_tiles(&self) -> Vec<Range<usize>> {
        let number = |tiling: &Tiling, entry| tiling.boundaries().partition_point(|&start| start < entry);
        self.tilings
            .iter()
            .zip(&self.part)
            .map(|(tiling, own)| number(tiling, own.start)..number(tiling, own.end))
            .collect()
    }

    /// Multiplies the entries by beta, without reading them if that is zero.
    ///
    /// # Safety
    /// The array is the tensor's, leased in that memory.
    unsafe fn scale(&self, memory: Memory, array: *mut u8, beta: Complex64) -> Result<()> {
        if self.values.is_empty() || beta == Complex64::ONE {
            return Ok(());
        }
        let zeros = Permutation::copy(
            self.values.scalar(),
            [Axis { extent: self.values.len(), strides: [0, 1] }],
            null(),
            array,
        );
        // SAFETY: the caller's promise.
        unsafe { self.values.context().backend_in(memory)?.permute(&Permutation { beta, ..zeros }) }
    }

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

    /// All entries that this rank has, with the last index fastest. Arithmetic on this vector brings it whole to where the backend computes.
    pub fn vector(&self) -> &Arc<Vector> {
        &self.values
    }

    fn strides(&self) -> [usize; MAX_RANK] {
        strides(self.part.iter().map(Range::len))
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
