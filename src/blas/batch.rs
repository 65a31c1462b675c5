//! Batches whose matrices lie anywhere. Their lists are checked and put on the device once.

use std::ops::Range;
use std::ptr::null_mut;

use num_complex::Complex64;
use parking_lot::Mutex;

use super::GemmShape;
use super::call::Call;
use super::placement::Placement;
use crate::context::Context;
use crate::error::{Result, ensure, error};
use crate::host_buffer::{collected, copied, reserved};
use crate::scalar::{Scalar, ScalarType};
use crate::spec::overlap::{Footprint, Listed};
use crate::spec::{Axis, Memory};
use crate::vector::{Buffer, Vector};

/// Products of one shape, with the matrices at listed offsets or addresses.
///
/// ```
/// use sumfact::{Context, GemmShape, ScalarType};
///
/// let context = Context::new("auto")?;
/// let (a, b) = (context.vector_from(&[1.0, 2.0, 3.0, 4.0])?, context.vector_from(&[10.0, 1.0])?);
/// let c = context.vector(ScalarType::F64, 2)?;
///
/// // Two products of a 1 x 2 row and a 2 x 1 column. The rows start at a[2] and a[0], and the column is shared.
/// let batch = context.gemm_batch(ScalarType::F64, GemmShape::new(1, 1, 2), [1, 2, 1], [&[2, 0], &[0, 0], &[0, 1]])?;
/// batch.apply(1.0, 0.0, Some([&a, &b, &c]))?;
/// assert_eq!(c.to_vec::<f64>()?, [34.0, 12.0]);
/// # Ok::<(), sumfact::Error>(())
/// ```
pub struct GemmBatch {
    context: Context,
    scalar: ScalarType,
    placements: [Placement; 3],
    /// For A, B and C, each matrix's offset in bytes, or its address.
    lists: [Vec<usize>; 3],
    /// The three lists, where the backend computes.
    table: Buffer,
    /// The bits that any of their numbers has.
    bits: usize,
    /// The bytes that each list's matrices lie within.
    spans: [Range<usize>; 3],
    has_addresses: bool,
    /// For A and B, a distance from C's array at which they are known to share no entry with C.
    cleared: Mutex<[Option<usize>; 2]>,
}

impl Context {
    /// Prepares products whose matrices start at those entries of three vectors. Each list is for A, B and C in turn.
    pub fn gemm_batch(
        &self,
        scalar: ScalarType,
        shape: GemmShape,
        leading: [usize; 3],
        offsets: [&[usize]; 3],
    ) -> Result<GemmBatch> {
        let placements = shape.placements(leading)?;
        for (placement, list) in placements.iter().zip(offsets) {
            placement.end(list.iter().copied().max().unwrap_or(0), Axis::UNIT)?;
        }
        let lists = offsets.map(|list| collected(list.iter().map(|offset| offset.wrapping_mul(scalar.size()))));
        GemmBatch::new(self, scalar, placements, lists, false)
    }

    /// Prepares products whose matrices start at those addresses, in the memory that the backend computes in.
    ///
    /// # Safety
    /// Whenever the batch is applied, the matrices are there until its work has run, and nothing else writes them or
    /// reads those of C meanwhile.
    pub unsafe fn gemm_batch_of_pointers<T: Scalar>(
        &self,
        shape: GemmShape,
        leading: [usize; 3],
        pointers: [&[*mut T]; 3],
    ) -> Result<GemmBatch> {
        let (placements, device) = (shape.placements(leading)?, self.backend().device());
        for (placement, list) in placements.iter().zip(pointers).filter(|(placement, _)| !placement.is_empty()) {
            let (name, last) = (placement.name, placement.end(0, Axis::UNIT)? * size_of::<T>() - 1);
            for (index, &pointer) in list.iter().enumerate() {
                ensure!(!pointer.is_null(), NullArgument, "{name} of product {index} is null");
                let ends = [pointer.cast::<u8>(), pointer.cast::<u8>().wrapping_add(last)];
                let is_there =
                    device.is_none_or(|device| ends.iter().all(|&end| device.can_address(Memory::Device, end)));
                ensure!(
                    pointer.is_aligned() && is_there && pointer.addr() < isize::MAX as usize - last,
                    InvalidArgument,
                    "{name} of product {index} is {pointer:p}; expected an aligned matrix in {} memory",
                    self.memory()
                );
            }
        }
        let lists = pointers.map(|list| collected(list.iter().map(|pointer| pointer.expose_provenance())));
        let batch = GemmBatch::new(self, T::TYPE, placements, lists, true)?;
        (0..2).try_for_each(|input| batch.check_apart(input, [0, 0])).map(|()| batch)
    }
}

impl GemmBatch {
    fn new(
        context: &Context,
        scalar: ScalarType,
        placements: [Placement; 3],
        [a, b, c]: [Result<Vec<usize>>; 3],
        has_addresses: bool,
    ) -> Result<Self> {
        let lists = [a?, b?, c?];
        let counts = lists.each_ref().map(Vec::len);
        ensure!(counts == [counts[2]; 3], Length, "A, B and C are listed {counts:?} times; expected one count");
        let mut joined = reserved::<usize>(3 * counts[0])?;
        joined.extend(lists.iter().flatten());
        let table = context.buffer_from(&joined)?;
        table.constant::<usize>(context.memory())?;
        let spans = [0, 1, 2].map(|index| {
            let bytes = placements[index].end(0, Axis::UNIT).expect("it was checked") * scalar.size();
            let ends = lists[index].iter().min().zip(lists[index].iter().max()).filter(|_| bytes > 0);
            ends.map_or(0..0, |(&first, &last)| first..last + bytes)
        });
        let (context, bits) = (context.clone(), lists.iter().flatten().fold(0, |bits, offset| bits | offset));
        let batch =
            Self { context, scalar, placements, lists, table, bits, spans, has_addresses, cleared: Mutex::default() };
        let mut starts = copied(&batch.lists[2])?;
        starts.sort_unstable();
        // Only matrices that interleave need their columns compared.
        let span = placements[2].end(0, Axis::UNIT)? * scalar.size();
        if starts.array_windows().all(|[start, next]| next - start >= span) {
            return Ok(batch);
        }
        match Listed::new(batch.footprints(2, 0))?.clash() {
            Some([first, second]) => Err(error!(Overlap, "C of product {first} overlaps C of product {second}")),
            None => Ok(batch),
        }
    }

    /// The number of products.
    pub fn len(&self) -> usize {
        self.lists[2].len()
    }

    /// Whether there are no products.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// `C = alpha op(A) op(B) + beta C` for each product. A batch of offsets takes the vectors of A, B and C, and a
    /// batch of pointers takes none.
    pub fn apply(&self, alpha: impl Scalar, beta: impl Scalar, vectors: Option<[&Vector; 3]>) -> Result<()> {
        self.run(Call::new(self.placements, self.len(), [alpha.widen(), beta.widen()]), vectors)
    }

    /// As [`GemmBatch::apply`], with an alpha and a beta for each product.
    pub fn apply_each(&self, alphas: &Vector, betas: &Vector, vectors: Option<[&Vector; 3]>) -> Result<()> {
        for (each, name) in [(alphas, "alphas"), (betas, "betas")] {
            each.check_operand(&self.context, self.scalar, self.len(), name)?;
            if let Some([.., c]) = vectors {
                c.check_disjoint(c.len(), each, self.len()).map_err(|error| error.about(name))?;
            }
        }
        self.run(
            Call { each: Some([alphas, betas]), ..Call::new(self.placements, self.len(), [Complex64::ONE; 2]) },
            vectors,
        )
    }

    fn run(&self, call: Call, vectors: Option<[&Vector; 3]>) -> Result<()> {
        let (context, scalar) = (&self.context, self.scalar);
        let expected =
            if self.has_addresses { "pointers takes no vectors" } else { "offsets takes the vectors of A, B and C" };
        ensure!(vectors.is_none() == self.has_addresses, InvalidArgument, "a batch of {expected}");
        for (index, vector) in vectors.into_iter().flatten().enumerate() {
            vector.check_operand(
                context,
                scalar,
                self.spans[index].end / scalar.size(),
                self.placements[index].name,
            )?;
        }
        if call.is_quick(scalar)? {
            return Ok(());
        }
        let table = self.table.constant::<usize>(context.memory())?;
        let call =
            Call { lists: Some(([0, 1, 2].map(|list| table.wrapping_add(list * self.len())), self.bits)), ..call };
        let Some(vectors) = vectors else {
            // SAFETY: the batch's creator promised the matrices, and they were found to be apart.
            return unsafe { call.multiply(context, scalar, [null_mut(); 3], [0; 3]) };
        };
        for input in (0..2).filter(|_| call.reads_inputs(scalar)) {
            vectors[2].array_pairs(vectors[input]).try_for_each(|arrays| self.check_apart(input, arrays))?;
        }
        // SAFETY: the vectors hold the matrices, and C's entries are its own.
        unsafe { call.run_checked(context, vectors.map(|vector| vector.matrix(0))) }
    }

    fn footprints(&self, index: usize, array: usize) -> impl ExactSizeIterator<Item = Footprint> + Clone {
        let list = if self.spans[index].is_empty() { &[] } else { &self.lists[index][..] };
        list.iter().map(move |offset| self.placements[index].footprint(self.scalar, array + offset, Axis::UNIT))
    }

    /// Refuses an input that shares an entry with C, given where the arrays of C and of the input start.
    fn check_apart(&self, input: usize, [ours, theirs]: [usize; 2]) -> Result<()> {
        let (output, other, distance) = (&self.spans[2], &self.spans[input], Some(theirs.wrapping_sub(ours)));
        if ours + output.end <= theirs + other.start
            || theirs + other.end <= ours + output.start
            || self.cleared.lock()[input] == distance
        {
            return Ok(());
        }
        let outputs = Listed::new(self.footprints(2, ours))?;
        if let Some((index, own)) = self
            .footprints(input, theirs)
            .enumerate()
            .find_map(|(index, matrix)| Some((index, outputs.meets(&matrix)?)))
        {
            return Err(error!(
                Overlap,
                "C of product {own} overlaps {} of product {index}", self.placements[input].name
            ));
        }
        self.cleared.lock()[input] = distance;
        Ok(())
    }
}
