//! Applying restrictions.

use std::fmt;
use std::ptr::null;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use crate::context::Context;
use crate::error::{Result, ensure};
use crate::host_buffer::{reserved, zeroed};
use crate::log::log;
use crate::once::OnceTry;
use crate::scalar::ScalarType;
use crate::spec::{
    IndexSet, Layout, Memory, Motion, OrientationRow, RestrictionShape, RestrictionSpec, Rows, Transfer,
};
use crate::vector::{Access, Buffer, Ownership, Vector};

/// The table by which threads share a scatter takes about as long to build as this many scatters on one thread.
const SCATTERS_BEFORE_TABLE: usize = 16;

/// Maps a node vector to the values of each element. Clones share the offsets.
///
/// ```
/// use sumfact::{Context, Layout, RestrictionShape, RestrictionSpec, ScalarType};
///
/// // Two elements that share node 1.
/// let context = Context::new("auto")?;
/// let shape = RestrictionShape { elements: 2, size: 2, components: 1, len: 3 };
/// let restriction = context.restriction(RestrictionSpec::offsets(shape, 1, [0, 1, 1, 2])?)?;
///
/// let (nodes, elements) = (context.vector_from(&[1.0, 2.0, 3.0])?, context.vector(ScalarType::F64, 4)?);
/// restriction.gather(Layout::ElementMajor, &nodes, &elements)?;
/// assert_eq!(elements.to_vec::<f64>()?, [1.0, 2.0, 2.0, 3.0]);
/// restriction.scatter(Layout::ElementMajor, &elements, &nodes)?;
/// assert_eq!(nodes.to_vec::<f64>()?, [1.0, 4.0, 3.0]);
/// # Ok::<(), sumfact::Error>(())
/// ```
#[derive(Clone)]
pub struct Restriction(Arc<Shared>);

struct Shared {
    /// These borrow the spec's arrays, so they are dropped first.
    offsets: Option<Buffer>,
    orientation: Option<Buffer>,
    transpose: Arc<LazyTranspose>,
    spec: Arc<RestrictionSpec>,
    /// The entries of a vector that come before those that the spec indexes. It ends within its length all the same.
    start: usize,
    context: Context,
}

#[derive(Default)]
struct LazyTranspose {
    /// `None` once it has proved to be of no use.
    table: OnceLock<Option<Transpose>>,
    /// The scatters that it would have served.
    requests: AtomicUsize,
}

/// The arrays of [`Rows`].
struct Transpose {
    count: usize,
    nodes: Option<Buffer>,
    starts: Buffer,
    places: Buffer,
    /// Whether components of different nodes share entries, so that each component needs a pass of its own.
    is_aliased: bool,
}

/// How a scatter sums the values that share an entry.
enum Summation<'a> {
    Needless,
    InOrder,
    ByRows(&'a Transpose),
}

impl Context {
    /// Creates a restriction. It serves `f32` and `f64` vectors alike.
    pub fn restriction(&self, spec: RestrictionSpec) -> Result<Restriction> {
        let offsets = spec.node_offsets().map(|offsets| lend(self, offsets)).transpose()?;
        Restriction::new(self, spec, 0, offsets, Arc::default())
    }
}

/// A buffer that borrows one of a spec's arrays.
fn lend<T>(context: &Context, array: &[T]) -> Result<Buffer> {
    let buffer = context.buffer(size_of_val(array))?;
    // SAFETY: the array is boxed, outlives the buffer, and is only read.
    unsafe { buffer.set_pointer(Memory::Host, Ownership::Borrow, array.as_ptr().cast_mut().cast()) }.map(|()| buffer)
}

impl Restriction {
    /// The sizes and indices.
    pub fn spec(&self) -> &Arc<RestrictionSpec> {
        &self.0.spec
    }

    /// The context that the restriction computes on.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The offsets in either memory, valid while the restriction lives. Null if it is strided.
    pub(crate) fn offsets(&self, memory: Memory) -> Result<*const u32> {
        self.0.offsets.as_ref().map_or(Ok(null()), |offsets| offsets.constant(memory))
    }

    /// The rows of the orientation in either memory, valid while the restriction lives. Null if it has none.
    pub(crate) fn orientation(&self, memory: Memory) -> Result<*const OrientationRow> {
        self.0.orientation.as_ref().map_or(Ok(null()), |rows| rows.constant(memory))
    }

    /// The restriction of [`RestrictionSpec::unsigned`], which shares the offsets.
    pub fn unsigned(&self) -> Result<Self> {
        self.reoriented(RestrictionSpec::unsigned)
    }

    /// The restriction of [`RestrictionSpec::unoriented`], which shares the offsets.
    pub fn unoriented(&self) -> Result<Self> {
        self.reoriented(|spec| Ok(spec.unoriented()))
    }

    /// The listed elements, in that order. For a passive input, whose indices nothing asks for, a range stays strided.
    pub(crate) fn select(&self, elements: &[usize], is_passive_input: bool) -> Result<Self> {
        let (Shared { spec, start, context, .. }, first) = (&*self.0, elements.first().copied().unwrap_or(0));
        let is_range = elements.iter().copied().eq(first..first + elements.len());
        let is_plain = spec.node_offsets().is_none() && spec.orientation().is_none();
        if !(is_range && is_plain && (is_passive_input || first == 0)) {
            let spec = spec.select(elements)?;
            let offsets = spec.node_offsets().map(|offsets| lend(context, offsets)).transpose()?;
            return Self::new(context, spec, *start, offsets, Arc::default());
        }
        let (shape, strides) = (RestrictionShape { elements: elements.len(), ..spec.shape() }, spec.strides());
        let own = RestrictionSpec::strided(shape, [strides.entry, strides.component, strides.element])?;
        Self::new(context, own, start + first * strides.element, None, Arc::default())
    }

    /// Where the spec's indices count from in a vector's array.
    pub(crate) fn first_entry(&self, array: *mut u8, scalar: ScalarType) -> *mut u8 {
        array.wrapping_add(self.0.start * scalar.size())
    }

    fn reoriented(&self, change: fn(&RestrictionSpec) -> Result<RestrictionSpec>) -> Result<Self> {
        let Shared { offsets, transpose, spec, context, start, orientation: Some(_) } = &*self.0 else {
            return Ok(self.clone());
        };
        Self::new(context, change(spec)?, *start, offsets.clone(), transpose.clone())
    }

    fn new(
        context: &Context,
        spec: RestrictionSpec,
        start: usize,
        offsets: Option<Buffer>,
        transpose: Arc<LazyTranspose>,
    ) -> Result<Self> {
        let orientation = spec.orientation().map(|orientation| lend(context, orientation.rows())).transpose()?;
        Ok(Self(Arc::new(Shared {
            offsets,
            orientation,
            transpose,
            spec: Arc::new(spec),
            start,
            context: context.clone(),
        })))
    }

    /// Copies each element's values out of a node vector, in the layout's order for nodes. A longer output keeps its tail.
    pub fn gather(&self, layout: Layout, nodes: &Vector, elements: &Vector) -> Result<()> {
        self.apply(layout, None, nodes, elements)
    }

    /// The transpose: overwrites the node vector with the sums of the elements' values, always in the same order.
    pub fn scatter(&self, layout: Layout, elements: &Vector, nodes: &Vector) -> Result<()> {
        self.apply(layout, Some(false), elements, nodes)
    }

    /// As [`Restriction::scatter`], adding to the node vector.
    pub fn scatter_add(&self, layout: Layout, elements: &Vector, nodes: &Vector) -> Result<()> {
        let _claim = nodes.claim();
        self.apply(layout, Some(true), elements, nodes)
    }

    /// Writes how many times the elements use each entry of a node vector.
    pub fn multiplicity(&self, nodes: &Vector) -> Result<()> {
        // Past the limit on sums, this refuses before the ones are made.
        self.summation(nodes.scalar())?;
        let ones = self.context().vector(nodes.scalar(), self.spec().values())?;
        ones.fill(1.0)?;
        self.unoriented()?.scatter(Layout::ComponentMajor, &ones, nodes)
    }

    /// `adds` is `None` for a gather.
    fn apply(&self, layout: Layout, adds: Option<bool>, input: &Vector, output: &Vector) -> Result<()> {
        let (Shared { spec, context, .. }, scalar) = (&*self.0, output.scalar());
        let shape = spec.shape();
        let (input_len, output_len) =
            if adds.is_some() { (spec.values(), shape.len) } else { (shape.len, spec.values()) };
        ensure!(!scalar.is_complex(), ScalarType, "output holds {scalar}; a restriction takes f32 or f64");
        output.check_operand(context, scalar, output_len, "output")?;
        input.check_operand(context, scalar, input_len, "input")?;
        output.check_disjoint(if adds == Some(false) { output.len() } else { output_len }, input, input_len)?;

        let (motion, written, is_aliased) = match adds.map(|_| self.summation(scalar)).transpose()? {
            None => (Motion::Gather, spec.values(), false),
            Some(Summation::Needless) => (Motion::Scatter, spec.values(), false),
            Some(Summation::InOrder) => (Motion::AddInOrder, 0, false),
            Some(Summation::ByRows(transpose)) => (
                Motion::Sum(transpose.rows(context.memory())?),
                transpose.count * shape.components,
                transpose.is_aliased,
            ),
        };
        let (offsets, orientation) = (self.offsets(context.memory())?, self.orientation(context.memory())?);
        let is_partial = written < output.len() || is_aliased;
        let keeps_old = adds.unwrap_or(is_partial && output.is_written());
        let source = input.operand(Access::Read, "input")?;
        let target = output.operand(Access::of_output(keeps_old), "output")?;
        log!(Debug, "{self:?}: {}", if adds.is_some() { "scatter" } else { "gather" });

        let (nodes, elements) = if adds.is_some() { (&target, &source) } else { (&source, &target) };
        let (node_strides, element_strides) =
            (spec.strides(), layout.node_strides(shape.elements, shape.components, shape.size));
        let passes = if is_aliased { shape.components } else { usize::from(spec.values() > 0) };
        let shape = RestrictionShape { components: shape.components / passes.max(1), ..shape };
        let transfer = Transfer {
            motion,
            add: adds == Some(true) || is_aliased || matches!(motion, Motion::AddInOrder),
            shape,
            offsets,
            orientation,
            node_strides,
            element_strides,
        };
        // SAFETY: both vectors are leased in the backend's memory, long enough and disjoint, and every index was checked.
        unsafe {
            if is_partial && !keeps_old {
                context.zero(scalar, output.len(), target.pointer())?;
            }
            for component in 0..passes {
                let at = |array: *mut u8, stride: usize| array.add(component * stride * scalar.size());
                let (nodes, elements) = (
                    at(self.first_entry(nodes.pointer(), scalar), node_strides.component),
                    at(elements.pointer(), element_strides.component),
                );
                context.backend().transfer(scalar, &transfer, nodes, elements)?;
            }
        }
        target.finish()
    }

    fn summation(&self, scalar: ScalarType) -> Result<Summation<'_>> {
        let Shared { spec, context, transpose, .. } = &*self.0;
        let RestrictionShape { elements, size, .. } = spec.shape();
        if spec.is_injective() {
            return Ok(Summation::Needless);
        }
        // The table sets this limit. It holds with no table too, so that it does not depend on the threads.
        ensure!(
            u32::try_from((elements * size).max(spec.index(elements - 1, 0, size - 1))).is_ok(),
            SizeOverflow,
            "a strided restriction that repeats entries is transposed only below 2³² of them"
        );
        let in_order = context.backend().in_order_bytes();
        let is_early = || transpose.requests.fetch_add(1, Ordering::Relaxed) < SCATTERS_BEFORE_TABLE;
        if in_order.is_some_and(|bytes| spec.values() <= bytes / scalar.size() || is_early()) {
            return Ok(Summation::InOrder);
        }
        // A pass for each component would sum in another order than fewer threads do.
        let is_usable = |own: &Transpose| !own.is_aliased || in_order.is_none();
        let transpose = transpose.table.get_or_try(|| Ok(Some(Transpose::new(context, spec)?).filter(is_usable)))?;
        Ok(transpose.as_ref().map_or(Summation::InOrder, Summation::ByRows))
    }
}

impl Transpose {
    /// A counting sort of the places by node.
    fn new(context: &Context, spec: &RestrictionSpec) -> Result<Self> {
        let RestrictionShape { elements, size, components, len } = spec.shape();
        let offsets = || (0..elements).flat_map(|element| (0..size).map(move |node| spec.index(element, 0, node)));
        let (mut places, bound) = (zeroed::<u32>(elements * size)?, offsets().max().map_or(0, |last| last + 1));
        let mut cursors = zeroed::<u32>(bound)?;
        offsets().for_each(|offset| cursors[offset] += 1);
        let used = cursors.iter().filter(|&&uses| uses > 0).count();
        let (mut nodes, mut starts) = (reserved(used)?, reserved(used + 1)?);
        starts.push(0u32);
        for (node, cursor) in cursors.iter_mut().enumerate().filter(|(_, uses)| **uses > 0) {
            let start = starts[nodes.len()];
            starts.push(start + std::mem::replace(cursor, start));
            nodes.push(node as u32);
        }
        for (place, offset) in offsets().enumerate() {
            places[cursors[offset] as usize] = place as u32;
            cursors[offset] += 1;
        }
        let (mut seen, stride) = (IndexSet::new(len)?, spec.strides().component);
        let is_aliased =
            !nodes.iter().all(|&node| (0..components).all(|component| seen.insert(node as usize + component * stride)));
        Ok(Self {
            count: nodes.len(),
            nodes: (nodes.len() < bound).then(|| context.buffer_from(&nodes)).transpose()?,
            starts: context.buffer_from(&starts)?,
            places: context.buffer_from(&places)?,
            is_aliased,
        })
    }

    fn rows(&self, memory: Memory) -> Result<Rows> {
        let nodes = self.nodes.as_ref().map_or(Ok(null()), |nodes| nodes.constant(memory))?;
        Ok(Rows {
            count: self.count,
            nodes,
            starts: self.starts.constant(memory)?,
            places: self.places.constant(memory)?,
        })
    }
}

/// Clones are equal.
impl PartialEq for Restriction {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Restriction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let RestrictionShape { elements, size, components, len } = self.spec().shape();
        write!(f, "{} restriction of {len} to {elements} x {components} x {size}", self.context().backend_name())
    }
}
