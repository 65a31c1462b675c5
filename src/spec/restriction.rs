//! Restrictions: which entries of a node vector belong to each element.

use std::sync::{Arc, OnceLock};

use super::{Orientation, OrientationRow, Strides};
use crate::error::{Result, checked_size, ensure, error};
use crate::host_buffer::zeroed;

/// The sizes of a restriction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct RestrictionShape {
    /// The elements.
    pub elements: usize,
    /// The nodes, or points, of each.
    pub size: usize,
    /// The components at each node.
    pub components: usize,
    /// The length of the node vector.
    pub len: usize,
}

/// A validated restriction.
#[derive(Clone, Debug)]
pub struct RestrictionSpec {
    shape: RestrictionShape,
    strides: Strides,
    offsets: Option<Arc<Box<[u32]>>>,
    pub(super) orientation: Option<Arc<Orientation>>,
    is_injective: OnceLock<bool>,
}

impl PartialEq for RestrictionSpec {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || (self.shape, self.strides, &self.offsets, &self.orientation)
                == (other.shape, other.strides, &other.offsets, &other.orientation)
    }
}

/// A set of indices below a bound. Pages that hold none are never touched.
pub(crate) struct IndexSet(Vec<u64>);

impl IndexSet {
    pub(crate) fn new(bound: usize) -> Result<Self> {
        zeroed(bound.div_ceil(64)).map(Self)
    }

    pub(crate) fn contains(&self, index: usize) -> bool {
        self.0.get(index / 64).is_some_and(|word| word >> (index % 64) & 1 == 1)
    }

    pub(crate) fn remove(&mut self, index: usize) {
        self.0[index / 64] &= !(1 << (index % 64));
    }

    /// Whether the index is new.
    pub(crate) fn insert(&mut self, index: usize) -> bool {
        let is_new = !self.contains(index);
        self.0[index / 64] |= 1 << (index % 64);
        is_new
    }
}

impl RestrictionShape {
    /// The values of all elements together.
    pub(crate) fn validate(self) -> Result<usize> {
        ensure!(self.components > 0, InvalidArgument, "components is 0; expected at least 1");
        checked_size("the node vector's size in bytes", &[self.len, size_of::<f64>()])?;
        checked_size("the size of the element values", &[self.elements, self.size, self.components, size_of::<f64>()])?;
        Ok(self.elements * self.size * self.components)
    }

    pub(crate) fn offset_count(self) -> Result<usize> {
        let count = self.validate()? / self.components;
        ensure!(u32::try_from(count).is_ok(), SizeOverflow, "there are {count} offsets; the limit is {}", u32::MAX);
        Ok(count)
    }
}

impl RestrictionSpec {
    /// Component `c` of node `n` of element `e` is at `offsets[e * size + n] + c * component_stride`.
    ///
    /// Nodes may be repeated, or unused.
    pub fn offsets(shape: RestrictionShape, component_stride: usize, offsets: impl Into<Box<[u32]>>) -> Result<Self> {
        let (count, offsets) = (shape.offset_count()?, offsets.into());
        ensure!(offsets.len() == count, Length, "offsets has {} entries; expected {count}", offsets.len());
        let bound = shape.len.saturating_sub(component_stride.saturating_mul(shape.components - 1));
        if let Some(index) = offsets.iter().position(|&offset| offset as usize >= bound) {
            return Err(error!(
                InvalidArgument,
                "offsets[{index}], node {} of element {}, is {}; expected less than {bound} in a vector of {}",
                index % shape.size,
                index / shape.size,
                offsets[index],
                shape.len
            ));
        }
        let strides = Strides { field: 0, component: component_stride, element: 0, entry: 0 };
        Ok(Self { shape, strides, offsets: Some(Arc::new(offsets)), orientation: None, is_injective: OnceLock::new() })
    }

    /// Component `c` of node `n` of element `e` is at `n * node + c * component + e * element`.
    ///
    /// A stride of zero repeats a value.
    pub fn strided(shape: RestrictionShape, [node, component, element]: [usize; 3]) -> Result<Self> {
        let steps = [(node, shape.size), (component, shape.components), (element, shape.elements)];
        if shape.validate()? > 0 {
            let last =
                steps.iter().fold(0usize, |sum, (stride, count)| sum.saturating_add(stride.saturating_mul(count - 1)));
            ensure!(last < shape.len, InvalidArgument, "the strides reach entry {last} of a vector of {}", shape.len);
        }
        // A stride that is never taken could be anything.
        let [entry, component, element] =
            steps.map(|(stride, count)| if count > 1 { stride } else { stride.min(shape.len) });
        Ok(Self {
            shape,
            strides: Strides { field: 0, component, element, entry },
            offsets: None,
            orientation: None,
            is_injective: OnceLock::new(),
        })
    }

    /// As [`RestrictionSpec::strided`], on a vector that ends with the last entry reached.
    pub(crate) fn tightly_strided(shape: RestrictionShape, strides: [usize; 3]) -> Result<Self> {
        let counts = [shape.size, shape.components, shape.elements];
        let reach = || strides.iter().zip(counts).map(|(stride, count)| stride * (count - 1)).sum::<usize>() + 1;
        Self::strided(RestrictionShape { len: if counts.contains(&0) { 0 } else { reach() }, ..shape }, strides)
    }

    /// Each element has its own values, as `[element][component][node]`: the best order for point data.
    pub fn contiguous(elements: usize, size: usize, components: usize) -> Result<Self> {
        let len = RestrictionShape { elements, size, components, len: 0 }.validate()?;
        Self::strided(RestrictionShape { elements, size, components, len }, [1, size, size.saturating_mul(components)])
    }

    /// An unoriented restriction of that shape, with each element's nodes where `offset` puts them.
    pub(crate) fn from_fn(
        shape: RestrictionShape,
        component_stride: usize,
        offset: impl Fn(usize, usize) -> usize,
    ) -> Result<Self> {
        let mut offsets = zeroed::<u32>(shape.offset_count()?)?;
        for (element, own) in offsets.chunks_mut(shape.size.max(1)).enumerate() {
            for (node, slot) in own.iter_mut().enumerate() {
                let index = offset(element, node);
                *slot = index.try_into().map_err(|_| {
                    error!(SizeOverflow, "entry {index} of a vector would need an offset; the limit is {}", u32::MAX)
                })?;
            }
        }
        Self::offsets(shape, component_stride, offsets)
    }

    /// The listed elements, in that order.
    pub(crate) fn select(&self, elements: &[usize]) -> Result<Self> {
        let shape = RestrictionShape { elements: elements.len(), ..self.shape };
        let offset = |element: usize, node| self.index(elements[element], 0, node);
        let orientation =
            self.orientation.as_ref().map(|all| all.select(elements, shape.size).map(Arc::new)).transpose()?;
        Ok(Self { orientation, ..Self::from_fn(shape, self.strides.component, offset)? })
    }

    /// The sizes.
    pub fn shape(&self) -> RestrictionShape {
        self.shape
    }

    /// The strides in the node vector. With offsets, only the one between components counts.
    pub fn strides(&self) -> Strides {
        self.strides
    }

    /// The offsets, unless the restriction is strided.
    pub fn node_offsets(&self) -> Option<&[u32]> {
        self.offsets.as_ref().map(|offsets| &offsets[..])
    }

    /// The values of all elements together.
    pub fn values(&self) -> usize {
        self.shape.elements * self.shape.size * self.shape.components
    }

    /// Where a value is in the node vector.
    #[inline(always)]
    pub fn index(&self, element: usize, component: usize, node: usize) -> usize {
        let first = match &self.offsets {
            Some(offsets) => offsets[element * self.shape.size + node] as usize,
            None => element * self.strides.element + node * self.strides.entry,
        };
        first + component * self.strides.component
    }

    /// The indices of one element, as `[component][node]`.
    pub(crate) fn indices(&self, element: usize) -> impl Iterator<Item = usize> {
        (0..self.shape.components)
            .flat_map(move |component| (0..self.shape.size).map(move |node| self.index(element, component, node)))
    }

    /// Whether a scatter gives each entry of the node vector one value at most.
    pub(crate) fn stores_once(&self) -> bool {
        !self.mixes_nodes() && self.is_injective()
    }

    /// Whether no entry of the node vector is used twice.
    pub(crate) fn is_injective(&self) -> bool {
        *self.is_injective.get_or_init(|| {
            let (Self { shape, strides, .. }, mut reach) = (self, 0);
            let mut steps =
                [(strides.entry, shape.size), (strides.component, shape.components), (strides.element, shape.elements)];
            steps.sort_unstable();
            let is_nested = self.offsets.is_none()
                && steps.iter().filter(|(_, count)| *count > 1).all(|&(stride, count)| {
                    let clears = stride > reach;
                    reach += stride * (count - 1);
                    clears
                });
            let is_distinct = |mut seen: IndexSet| {
                (0..shape.elements).all(|element| self.indices(element).all(|index| seen.insert(index)))
            };
            // If there is no memory to tell, "no" is always safe.
            is_nested
                || self.values() == 0
                || self.values() <= shape.len && IndexSet::new(shape.len).is_ok_and(is_distinct)
        })
    }
}

/// A restriction's nodes, each with the places where the elements use it, in order.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    /// The distinct nodes.
    pub count: usize,
    /// Each one's offset, or null if that is its own number.
    pub nodes: *const u32,
    /// Where each one's places start, and then where the last one's end.
    pub starts: *const u32,
    /// `element * size + node`
    pub places: *const u32,
}

/// What a [`Transfer`] does.
#[derive(Clone, Copy, Debug)]
pub enum Motion {
    /// Copies from the node vector to the elements.
    Gather,
    /// Copies from the elements to the node vector, no entry of which is used twice.
    Scatter,
    /// Adds to the node vector, by element, then component, then node. Entries may be used any number of times.
    /// Only a backend with [`in_order_bytes`](crate::backend::Backend::in_order_bytes) is given this.
    AddInOrder,
    /// Sums each node's places, in order. No two components of any nodes share an entry.
    Sum(Rows),
}

/// One pass between a node vector and the elements' values.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// Which way, and how.
    pub motion: Motion,
    /// Add to the target rather than overwrite it.
    pub add: bool,
    /// The sizes.
    pub shape: RestrictionShape,
    /// As [`RestrictionSpec::node_offsets`], or null.
    pub offsets: *const u32,
    /// As [`Orientation::rows`], or null. A gather applies it to each element, and the others its transpose.
    pub orientation: *const OrientationRow,
    /// As [`RestrictionSpec::strides`].
    pub node_strides: Strides,
    /// The strides of the elements' values.
    pub element_strides: Strides,
}
