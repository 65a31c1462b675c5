//! Contractions of two tensors with pair symmetry, as two products of a quarter of the size each way round.
//!
//! With t(ijcd) = t(jidc) and v(abcd) = v(badc), the sum over c and d splits into a part that is symmetric in every
//! pair and one that is antisymmetric in every pair. Each needs only i >= j, a >= b and c >= d.

use num_complex::Complex64;

use super::Tensor;
use super::blocks::{ALIGNMENT, Blocks};
use super::expression::{Index, NAMES, Role};
use super::planner::{plan, spare_bytes};
use crate::context::Context;
use crate::error::{Result, ensure};
use crate::spec::tensor::{pairs, strict_pairs_before};
use crate::spec::{Memory, PairPacking, PairTask};
use crate::vector::{Access, Vector};

/// The plus and minus parts of some rows of a tensor, in the memory that the tensor is in.
struct Packed {
    /// Both parts, one after the other.
    values: Vector,
    memory: Memory,
    strides: [usize; 4],
    extent: usize,
    pitch: usize,
}

impl Packed {
    /// # Safety
    /// The tensor's array is leased in this memory, and has no more of those rows than there is room for.
    unsafe fn run(&self, task: PairTask, tensor: *mut u8, rows: std::ops::Range<usize>) -> Result<()> {
        let (&Self { strides, extent, pitch, .. }, scalar) = (self, self.values.scalar());
        let packing = PairPacking { scalar, task, tensor, strides, extent, rows, parts: self.parts()?, pitch };
        // SAFETY: the caller's promise.
        unsafe { self.values.context().backend_in(self.memory)?.pack_pairs(&packing) }
    }

    /// The vector is private to a plan that runs one call at a time, so its array needs no lease.
    fn parts(&self) -> Result<[*mut u8; 2]> {
        let start = self.values.operand_in(self.memory, Access::Write, "a packed tensor")?.pointer();
        Ok([start, start.wrapping_add(self.bytes() / 2)])
    }

    fn bytes(&self) -> usize {
        self.values.len() * self.values.scalar().size()
    }
}

pub(super) struct Symmetric {
    /// The inputs in the order t, v. The larger is v.
    pub(super) inputs: [usize; 2],
    /// Of t, v and the result. The first and the last take some pairs i, j at a time.
    packed: [Packed; 3],
    /// The extents of i, a and c.
    extents: [usize; 3],
    rows_at_once: usize,
    pub(super) blocks: Blocks,
    /// The serial number and version of the v that is packed.
    kept: Option<(u64, u64)>,
    /// A graph packs its own v whenever it is replayed.
    is_recorded: bool,
}

/// Refuses an expression that is not of pairs.
pub(super) fn check(indices: &[Index]) -> Result<()> {
    for role in Role::ALL {
        let own: Vec<&Index> = indices.iter().filter(|index| index.role == role).collect();
        let (letters, expected) =
            (own.iter().map(|index| index.letter).collect::<String>(), if role == Role::Batch { 0 } else { 2 });
        let tensors = ["all three tensors", "A and C alone", "B and C alone", "A and B alone"][role as usize];
        ensure!(
            own.len() == expected,
            InvalidArgument,
            "pair symmetry needs {expected} indices in {tensors}, but those are {letters:?}"
        );
        if let [first, second] = own[..] {
            ensure!(
                first.extent == second.extent,
                InvalidArgument,
                "pair symmetry swaps index {:?}, of extent {}, with index {:?}, of extent {}",
                first.letter,
                first.extent,
                second.letter,
                second.extent
            );
        }
    }
    Ok(())
}

impl Symmetric {
    /// The indices have passed [`check`], and no extent is zero.
    pub(super) fn new(context: &Context, indices: &[Index], tensors: [&Tensor; 3], budget: usize) -> Result<Self> {
        let (scalar, is_swapped) = (tensors[2].values.scalar(), tensors[0].values.len() > tensors[1].values.len());
        let (order, [ij, ab]) =
            if is_swapped { ([1, 0, 2], [Role::Column, Role::Row]) } else { ([0, 1, 2], [Role::Row, Role::Column]) };
        let pair = |role| {
            let mut own = indices.iter().filter(move |index| index.role == role);
            [(); 2].map(|()| *own.next().expect("it was checked"))
        };
        let [ij, ab, cd] = [ij, ab, Role::Term].map(pair);
        let extents = [ij, ab, cd].map(|pair| pair[0].extent);
        let pitches = [cd, cd, ab].map(|pair| match pairs(pair[0].extent) {
            short @ ..ALIGNMENT => short,
            long => long.next_multiple_of(ALIGNMENT / 2 / scalar.size()),
        });
        let is_streamed = order.map(|tensor| tensors[tensor].memory != context.memory());

        let row_bytes = 2 * (pitches[0] + pitches[2]) * scalar.size();
        let spare = spare_bytes(budget, row_bytes, is_streamed)?;
        // What is streamed needs its share too.
        let for_rows = row_bytes + if is_streamed.contains(&true) { spare / 2 } else { spare };
        let rows_at_once = pairs(extents[0]).div_ceil(pairs(extents[0]).div_ceil(for_rows / row_bytes));
        let matrices = [
            Index { letter: 'i', role: Role::Row, extent: rows_at_once, strides: [pitches[0], 0, pitches[2]] },
            Index { letter: 'a', role: Role::Column, extent: pairs(extents[1]), strides: [0, pitches[1], 1] },
            Index { letter: 'c', role: Role::Term, extent: pairs(extents[2]), strides: [1, 1, 0] },
        ];
        let blocks = plan(scalar, &matrices, is_streamed, context.memory(), budget - rows_at_once * row_bytes)?;

        let packed = |place: usize, rows: usize, [[p, q], [r, s]]: [[Index; 2]; 2]| {
            let (tensor, pitch) = (order[place], pitches[place]);
            let values = context.zeros_in(tensors[tensor].memory, scalar, 2 * rows * pitch);
            let values = values.map_err(|error| error.about(&format!("the packed copy of {}", NAMES[tensor])))?;
            let strides = [p, q, r, s].map(|index| index.strides[tensor]);
            Ok::<_, crate::Error>(Packed { values, memory: tensors[tensor].memory, strides, extent: r.extent, pitch })
        };
        let packed = [
            packed(0, rows_at_once, [ij, cd])?,
            packed(1, pairs(extents[1]), [ab, cd])?,
            packed(2, rows_at_once, [ij, ab])?,
        ];
        Ok(Self { inputs: [order[0], order[1]], packed, extents, rows_at_once, blocks, kept: None, is_recorded: false })
    }

    /// The bytes of the rows of t and of the result, and those of v.
    pub(super) fn bytes(&self) -> [usize; 2] {
        [self.packed[0].bytes() + self.packed[2].bytes(), self.packed[1].bytes()]
    }

    /// # Safety
    /// As for [`Blocks::run`], with the arrays of tensors like those that the plan was made for.
    pub(super) unsafe fn run(
        &mut self,
        tensors: [&Tensor; 3],
        arrays: [*mut u8; 3],
        workspace: *mut u8,
        [alpha, beta]: [Complex64; 2],
    ) -> Result<()> {
        let ([t, v], context) = (self.inputs, tensors[2].values.context());
        self.is_recorded |= context.is_capturing();
        let version = tensors[v].values.sure_version().filter(|_| !self.is_recorded);
        let (identity, all_rows) = (version.map(|version| (tensors[v].serial, version)), pairs(self.extents[0]));
        // SAFETY: the caller's promise, and the packed arrays have room for these rows.
        unsafe {
            if identity.is_none() || self.kept != identity {
                self.kept = None;
                self.packed[1].run(PairTask::Pack, arrays[v], 0..pairs(self.extents[1]))?;
                self.kept = identity;
            }
            let parts = [self.packed[0].parts()?, self.packed[1].parts()?, self.packed[2].parts()?];
            for rows in
                (0..all_rows).step_by(self.rows_at_once).map(|first| first..all_rows.min(first + self.rows_at_once))
            {
                self.packed[0].run(PairTask::PackWeighted, arrays[t], rows.clone())?;
                let [a, c] = [self.extents[1], self.extents[2]];
                let plus = [rows.len(), pairs(a), pairs(c)];
                let minus =
                    [strict_pairs_before(rows.end) - strict_pairs_before(rows.start), pairs(a - 1), pairs(c - 1)];
                // With no terms, the minus part keeps the zeros that it was made with.
                for (part, extents) in [plus, minus].iter().enumerate().filter(|(_, extents)| !extents.contains(&0)) {
                    self.blocks.run(
                        context,
                        extents,
                        parts.map(|own| own[part]),
                        workspace,
                        [alpha, Complex64::ZERO],
                    )?;
                }
                self.packed[2].run(PairTask::Unpack(beta), arrays[2], rows)?;
            }
        }
        Ok(())
    }
}
