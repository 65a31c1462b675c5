//! Visiting scattered elements in the order of their nodes, so that those which share nodes meet in the cache.

use crate::error::Result;
use crate::host_buffer::collected;
use crate::spec::{IndexSet, OperatorSpec, RestrictionSpec};

/// A node vector up to this size stays in a GPU's second-level cache, in any order of elements.
const CACHED_BYTES: usize = 16 << 20;
/// Orders are compared on runs of elements with about this many nodes.
const RUN_NODES: usize = 1 << 20;
/// What the memory fetches at once.
const FETCH_BYTES: usize = 64;

/// The fetches that two runs of elements need, if the cache holds each run's.
fn fetches(restriction: &RestrictionSpec, value_bytes: usize, element_at: impl Fn(usize) -> usize) -> Result<usize> {
    let shape = restriction.shape();
    let (run, values) = ((RUN_NODES / shape.size).min(shape.elements / 8), FETCH_BYTES / value_bytes);
    let of_run = |first: usize| {
        let mut seen = IndexSet::new(shape.len.div_ceil(values))?;
        let indices = (first..first + run).flat_map(|position| restriction.indices(element_at(position)));
        Ok(indices.filter(|index| seen.insert(index / values)).count())
    };
    [shape.elements / 4, 3 * shape.elements / 4].into_iter().map(of_run).sum()
}

/// The elements by their first node in the longest node vector, if that spares a good part of its fetches.
pub(super) fn better_order(spec: &OperatorSpec) -> Result<Option<Vec<u32>>> {
    let (ports, value_bytes) = (spec.ports(), spec.function.scalar.size());
    let indexed = ports.filter_map(|port| Some((&*port.restriction, port.restriction.node_offsets()?)));
    let longest = indexed.max_by_key(|(restriction, _)| restriction.shape().len);
    let Some((restriction, offsets)) = longest.filter(|(own, _)| own.shape().len * value_bytes > CACHED_BYTES) else {
        return Ok(None);
    };
    let first_nodes = offsets.chunks(restriction.shape().size).map(|nodes| nodes.iter().copied().min().unwrap_or(0));
    let mut keyed = collected(first_nodes.enumerate().map(|(element, node)| (node, element as u32)))?;
    if keyed.is_sorted() {
        return Ok(None);
    }
    keyed.sort_unstable();
    let sorted = fetches(restriction, value_bytes, |position| keyed[position].1 as usize)?;
    let is_better = 3 * sorted < 2 * fetches(restriction, value_bytes, |position| position)?;
    is_better.then(|| collected(keyed.into_iter().map(|(_, element)| element))).transpose()
}
