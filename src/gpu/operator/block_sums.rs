//! Summing what a block's elements give each node before adding it to the vector.
//!
//! The second-level cache makes one atomic addition a sector at a time, and that limits an operator on linear
//! tetrahedra, whose nodes have many elements each. After the sums there are few, and they come in the order of memory.

use crate::error::{Result, error};
use crate::host_buffer::{copied, zeroed};
use crate::spec::RestrictionSpec;

/// With fewer elements at a node on average, the sums took more time on an H100 than they spared.
const MIN_MULTIPLICITY: usize = 10;

/// The distance between a block's elements among its values. Being odd, it spreads them over the banks.
pub(super) fn pitch(restriction: &RestrictionSpec) -> usize {
    restriction.shape().size | 1
}

pub(super) fn pays(restriction: &RestrictionSpec) -> bool {
    let is_plain = restriction.node_offsets().is_some() && restriction.orientation().is_none();
    is_plain && restriction.values() / MIN_MULTIPLICITY >= restriction.shape().len
}

/// The arrays of `Sums` in `dense.cuh`: where each block's nodes start; each node's offset and where its terms start;
/// and the terms, which are places among a block's fewer than 2¹⁶ values.
pub(super) fn tables(
    restriction: &RestrictionSpec,
    block_elements: usize,
    order: Option<&[u32]>,
) -> Result<[Vec<u8>; 3]> {
    let (shape, offsets) = (restriction.shape(), restriction.node_offsets().expect("it pays"));
    let (mut blocks, mut nodes, mut terms) = (vec![0u32], Vec::<[u32; 2]>::new(), Vec::<u16>::new());
    let (mut cursors, mut own, mut distinct) = (zeroed::<u32>(shape.len)?, Vec::<(u32, u16)>::new(), Vec::new());
    for first in (0..shape.elements).step_by(block_elements) {
        own.clear();
        for (row, position) in (first..shape.elements.min(first + block_elements)).enumerate() {
            let start = order.map_or(position, |order| order[position] as usize) * shape.size;
            own.extend(offsets[start..][..shape.size].iter().copied().zip((row * pitch(restriction)) as u16..));
        }
        // A counting sort by node, after which the cursors are zero again.
        for &(offset, _) in &own {
            distinct.extend((cursors[offset as usize] == 0).then_some(offset));
            cursors[offset as usize] += 1;
        }
        distinct.sort_unstable();
        (terms.try_reserve(own.len()).and(nodes.try_reserve(distinct.len() + 1)))
            .map_err(|_| error!(OutOfMemory, "cannot allocate the tables of an operator's sums"))?;
        let mut end = terms.len() as u32;
        for &offset in &distinct {
            nodes.push([offset, end]);
            end += std::mem::replace(&mut cursors[offset as usize], end);
        }
        terms.resize(end as usize, 0);
        for &(offset, term) in &own {
            terms[cursors[offset as usize] as usize] = term;
            cursors[offset as usize] += 1;
        }
        distinct.drain(..).for_each(|offset| cursors[offset as usize] = 0);
        blocks.push(nodes.len() as u32);
    }
    nodes.push([0, terms.len() as u32]);
    Ok([
        copied(bytemuck::cast_slice(&blocks))?,
        copied(bytemuck::cast_slice(&nodes))?,
        copied(bytemuck::cast_slice(&terms))?,
    ])
}
