//! A contraction in blocks that fit its workspace, each streamed, permuted or used in place.

use std::ptr::null_mut;

use num_complex::Complex64;
use smallvec::SmallVec;

use super::expression::{Index, Role};
use super::loops::Loops;
use crate::backend::Link;
use crate::context::Context;
use crate::error::{Result, error};
use crate::scalar::ScalarType;
use crate::spec::{Axis, MAX_RANK, Memory, Permutation, Runs};

/// A number for each index, of which a contraction has half as many as its tensors together.
pub(super) type Sizes = SmallVec<usize, { 3 * MAX_RANK / 2 }>;

/// Buffers start at multiples of this, which the vendors' fastest kernels ask for.
pub(super) const ALIGNMENT: usize = 256;

/// The forms that a block of a tensor takes on its way to the products.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    /// In the tensor itself.
    Stored,
    /// On the device: dense in the tensor's order if it is streamed, and else as stored.
    Arrived,
    /// As the products take it: dense in their order if it is permuted, and else as it arrived.
    Ready,
}

#[derive(Clone)]
pub(super) struct Blocks {
    pub(super) scalar: ScalarType,
    /// By role, and then the slowest first. The blocks are visited in this order too.
    pub(super) indices: Vec<Index>,
    /// Each index's extent in a whole block.
    pub(super) sizes: Sizes,
    pub(super) is_streamed: [bool; 3],
    pub(super) is_permuted: [bool; 3],
}

/// One block.
struct Block {
    origin: Sizes,
    sizes: Sizes,
}

impl Blocks {
    fn places(&self, tensor: usize) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (0..self.indices.len()).filter(move |&place| self.indices[place].role.is_in(tensor))
    }

    pub(super) fn bytes(&self, tensor: usize) -> usize {
        self.places(tensor).map(|place| self.sizes[place]).product::<usize>() * self.scalar.size()
    }

    /// The buffers that a tensor has.
    pub(super) fn copies(&self, tensor: usize) -> usize {
        2 * usize::from(self.is_streamed[tensor]) + usize::from(self.is_permuted[tensor])
    }

    /// For each tensor, where its two buffers for arrivals and its one for permuting start; and where all end.
    pub(super) fn buffers(&self) -> ([[usize; 3]; 3], usize) {
        let mut end = 0usize;
        let starts = [0, 1, 2].map(|tensor| {
            [self.is_streamed[tensor], self.is_streamed[tensor], self.is_permuted[tensor]].map(|is_used| {
                let bytes = if is_used { self.bytes(tensor).next_multiple_of(ALIGNMENT) } else { 0 };
                let start = end;
                end = end.saturating_add(bytes);
                start
            })
        });
        (starts, end)
    }

    fn strides(&self, tensor: usize, form: Form, sizes: &[usize]) -> Sizes {
        let mut strides: Sizes = self.indices.iter().map(|index| index.strides[tensor]).collect();
        let mut places: Sizes = self.places(tensor).rev().collect();
        if form == Form::Ready && self.is_permuted[tensor] {
            // The role of the fastest index stays the fastest, which spares a transposition where it can.
            let fastest = places.iter().min_by_key(|&&place| (self.indices[place].role == Role::Batch, strides[place]));
            let fastest = fastest.map(|&place| self.indices[place].role).filter(|&role| role != Role::Batch);
            places.sort_by_key(|&place| Some(self.indices[place].role) != fastest);
        } else if form != Form::Stored && self.is_streamed[tensor] {
            places.sort_by_key(|&place| strides[place]);
        } else {
            return strides;
        }
        places.into_iter().fold(1, |stride, place| {
            strides[place] = stride;
            stride * sizes[place]
        });
        strides
    }

    /// What takes a block of those sizes from one form and address to another.
    pub(super) fn copy(&self, tensor: usize, sizes: &[usize], [from, to]: [(Form, *mut u8); 2]) -> Permutation {
        let strides = [from, to].map(|(form, _)| self.strides(tensor, form, sizes));
        let axes = self
            .places(tensor)
            .map(|place| Axis { extent: sizes[place], strides: [strides[0][place], strides[1][place]] });
        Permutation::copy(self.scalar, axes, from.1, to.1)
    }

    pub(super) fn loops(&self, sizes: &[usize]) -> Loops {
        let strides = [0, 1, 2].map(|tensor| self.strides(tensor, Form::Ready, sizes));
        Loops::new(self.indices.iter().enumerate().map(|(place, index)| {
            (index.role, Axis { extent: sizes[place], strides: strides.each_ref().map(|own| own[place]) })
        }))
    }

    /// The next block, with the last index fastest.
    fn after(&self, block: Option<&Block>, extents: &[usize]) -> Option<Block> {
        let mut origin: Sizes = block.map_or_else(|| extents.iter().map(|_| 0).collect(), |block| block.origin.clone());
        if block.is_some() {
            let place = (0..origin.len()).rfind(|&place| origin[place] + self.sizes[place] < extents[place])?;
            origin[place] += self.sizes[place];
            origin[place + 1..].fill(0);
        }
        Some(Block {
            sizes: (0..origin.len()).map(|place| self.sizes[place].min(extents[place] - origin[place])).collect(),
            origin,
        })
    }

    /// `C = alpha A B + beta C`, over those extents, none of them zero or larger than its index's.
    ///
    /// # Safety
    /// The arrays hold what the indices reach: on the host if they are streamed, and else in the backend's memory,
    /// as the workspace is. C's is disjoint from the others.
    pub(super) unsafe fn run(
        &self,
        context: &Context,
        extents: &[usize],
        arrays: [*mut u8; 3],
        workspace: *mut u8,
        coefficients: [Complex64; 2],
    ) -> Result<()> {
        let mut walk = Walk { blocks: self, context, link: None, arrays, buffers: [[null_mut(); 3]; 3], coefficients };
        walk.buffers = self.buffers().0.map(|starts| starts.map(|start| workspace.wrapping_add(start)));
        if !self.is_streamed.contains(&true) {
            // SAFETY: the caller's promise.
            return unsafe { walk.run(extents) };
        }
        let device = context.device("device memory")?;
        let link =
            device.link().ok_or_else(|| error!(Unsupported, "the {} backend cannot stream", context.backend_name()))?;
        walk.link = Some(link);
        // SAFETY: the caller's promise. Even after a failure, no copy outlives the leases on the host's arrays.
        let queued = link.meet().and_then(|()| unsafe { walk.run(extents) });
        queued.and(link.meet()).and(device.synchronize())
    }
}

/// While the products take one block, the link sends back the last one's result and fetches the next one's operands.
struct Walk<'a> {
    blocks: &'a Blocks,
    context: &'a Context,
    link: Option<&'a dyn Link>,
    arrays: [*mut u8; 3],
    /// The first of a tensor's buffers for arrivals is the one that the products use.
    buffers: [[*mut u8; 3]; 3],
    coefficients: [Complex64; 2],
}

/// # Safety
/// Each method needs what [`Blocks::run`] does.
impl Walk<'_> {
    fn stored(&self, tensor: usize, block: &Block) -> *mut u8 {
        let offset: usize =
            self.blocks.indices.iter().zip(&block.origin).map(|(index, start)| start * index.strides[tensor]).sum();
        self.arrays[tensor].wrapping_add(offset * self.blocks.scalar.size())
    }

    fn differ(&self, tensor: usize, block: &Block, other: Option<&Block>) -> bool {
        other.is_none_or(|other| self.blocks.places(tensor).any(|place| block.origin[place] != other.origin[place]))
    }

    unsafe fn stream(&self, to: Memory, tensor: usize, block: &Block, buffer: usize) -> Result<()> {
        let is_needed = self.blocks.is_streamed[tensor]
            && (tensor < 2 || to == Memory::Host || self.coefficients[1] != Complex64::ZERO);
        let Some(link) = self.link.filter(|_| is_needed) else { return Ok(()) };
        let (host, device) =
            ((Form::Stored, self.stored(tensor, block)), (Form::Arrived, self.buffers[tensor][buffer]));
        let copy =
            self.blocks.copy(tensor, &block.sizes, if to == Memory::Host { [device, host] } else { [host, device] });
        // SAFETY: the block lies in its tensor and fits its buffer.
        Runs::of(&copy).try_for_each(|runs| unsafe { link.copy(to, runs) })
    }

    unsafe fn run(&mut self, extents: &[usize]) -> Result<()> {
        let (mut last, mut block) = (None, self.blocks.after(None, extents).expect("there is a first block"));
        let meet = |link: Option<&dyn Link>| link.map_or(Ok(()), Link::meet);
        // SAFETY: the caller's promise. After each meeting, the link and the products use different buffers.
        unsafe {
            (0..3).try_for_each(|tensor| self.stream(Memory::Device, tensor, &block, 1))?;
            loop {
                let next = self.blocks.after(Some(&block), extents);
                let is_new = [0, 1, 2].map(|tensor| self.differ(tensor, &block, last.as_ref()));
                (0..3).filter(|&tensor| is_new[tensor]).for_each(|tensor| self.buffers[tensor].swap(0, 1));
                meet(self.link)?;
                self.multiply(&block, is_new, self.differ(2, &block, next.as_ref()))?;
                last.as_ref().filter(|_| is_new[2]).map_or(Ok(()), |last| self.stream(Memory::Host, 2, last, 1))?;
                let Some(next) = next else { break };
                (0..3)
                    .filter(|&tensor| self.differ(tensor, &next, Some(&block)))
                    .try_for_each(|tensor| self.stream(Memory::Device, tensor, &next, 1))?;
                last = Some(std::mem::replace(&mut block, next));
            }
            meet(self.link).and_then(|()| self.stream(Memory::Host, 2, &block, 0))
        }
    }

    unsafe fn multiply(&self, block: &Block, is_new: [bool; 3], completes_c: bool) -> Result<()> {
        let (Blocks { scalar, is_streamed, is_permuted, .. }, backend, [alpha, beta]) =
            (self.blocks, self.context.backend(), self.coefficients);
        let arrived = [0, 1, 2]
            .map(|tensor| if is_streamed[tensor] { self.buffers[tensor][0] } else { self.stored(tensor, block) });
        let ready = [0, 1, 2].map(|tensor| if is_permuted[tensor] { self.buffers[tensor][2] } else { arrived[tensor] });
        let forms = |tensor: usize| [(Form::Arrived, arrived[tensor]), (Form::Ready, ready[tensor])];
        let first_beta = if is_permuted[2] { Complex64::ZERO } else { beta };
        // SAFETY: the block lies in its tensors and fits their buffers.
        unsafe {
            for input in (0..2).filter(|&input| is_permuted[input] && is_new[input]) {
                backend.permute(&self.blocks.copy(input, &block.sizes, forms(input)))?;
            }
            self.blocks.loops(&block.sizes).run(
                backend,
                *scalar,
                ready,
                [alpha, if is_new[2] { first_beta } else { Complex64::ONE }],
            )?;
            if is_permuted[2] && completes_c {
                backend
                    .permute(&Permutation { beta, ..self.blocks.copy(2, &block.sizes, [forms(2)[1], forms(2)[0]]) })?;
            }
        }
        Ok(())
    }
}
