//! An operator as a backend fuses it: gather, bases, pointwise function, transposed bases, scatter.

use std::sync::Arc;

use super::{BasisShape, BasisSpec, BasisTask, FunctionSpec, Modes, RestrictionSpec};

/// One passage between a vector and the points. Fields that share a vector, restriction and basis share a port.
#[derive(Clone, Debug)]
pub struct Port {
    /// The restriction.
    pub restriction: Arc<RestrictionSpec>,
    /// The basis, unless the restriction gives the values at the points.
    pub basis: Option<Arc<BasisSpec>>,
    /// The function's field that takes the values.
    pub values: Option<usize>,
    /// The function's field that takes the derivatives.
    pub derivatives: Option<usize>,
    /// Ports with the same number have the same vector.
    pub vector: usize,
    /// For an output: nothing else writes the entries that it writes, each once.
    pub is_exclusive: bool,
}

impl Port {
    /// The components.
    pub fn components(&self) -> usize {
        self.restriction.shape().components
    }

    /// The basis's part of the work.
    pub fn task(&self, transposed: bool) -> BasisTask {
        let mode = |field: Option<usize>, mode| field.map_or(Modes::empty(), |_| mode);
        let modes = mode(self.values, Modes::INTERP) | mode(self.derivatives, Modes::GRAD);
        BasisTask { transposed, ..BasisTask::forward(modes) }
    }

    /// For each field that the task stacks: the function's field, and the index there of its first component.
    pub fn stack(&self) -> Vec<(usize, usize)> {
        let dim = self.basis.as_ref().map_or(0, |basis| basis.shape().dim);
        let derivatives =
            self.derivatives.into_iter().flat_map(|field| (0..dim).map(move |axis| (field, axis * self.components())));
        self.values.map(|field| (field, 0)).into_iter().chain(derivatives).collect()
    }
}

/// A validated operator with at least one element and one point.
#[derive(Clone)]
pub struct OperatorSpec {
    /// The pointwise function.
    pub function: Arc<FunctionSpec>,
    /// The elements.
    pub elements: usize,
    /// The points of each.
    pub points: usize,
    /// What the function reads.
    pub inputs: Vec<Port>,
    /// The inputs that are quadrature weights, with their bases.
    pub weights: Vec<(usize, Arc<BasisSpec>)>,
    /// What it writes.
    pub outputs: Vec<Port>,
}

impl OperatorSpec {
    /// A port, with the outputs numbered after the inputs.
    pub fn port(&self, index: usize) -> &Port {
        self.inputs.get(index).unwrap_or_else(|| &self.outputs[index - self.inputs.len()])
    }

    /// The shape of every basis.
    pub fn basis_shapes(&self) -> impl Iterator<Item = BasisShape> {
        let of_ports = self.inputs.iter().chain(&self.outputs).filter_map(|port| port.basis.as_ref());
        of_ports.chain(self.weights.iter().map(|(_, basis)| basis)).map(|basis| basis.shape())
    }

    /// The dimension, and the points along an axis, if all bases agree on them. With no basis, the points are a line.
    pub fn grid(&self) -> Option<(usize, usize)> {
        let mut grids = self.basis_shapes().map(|shape| (shape.dim, shape.q));
        let first = grids.next().unwrap_or((1, self.points));
        grids.all(|grid| grid == first).then_some(first)
    }
}

/// A port's arrays for one application, in the backend's memory.
#[derive(Clone, Copy, Debug)]
pub struct Binding {
    /// The node vector.
    pub values: *mut u8,
    /// The restriction's offsets, or null.
    pub offsets: *const u32,
    /// Whether an exclusive output overwrites its entries. Otherwise an output adds to them.
    pub overwrites: bool,
}

/// The arrays of one application.
#[derive(Clone, Copy, Debug)]
pub struct Bindings<'a> {
    /// The function's context, or null.
    pub context: *mut u8,
    /// Whether the function may write it.
    pub writes_context: bool,
    /// One for each of [`OperatorSpec::inputs`].
    pub inputs: &'a [Binding],
    /// One for each of [`OperatorSpec::outputs`].
    pub outputs: &'a [Binding],
}

impl Bindings<'_> {
    /// A port's arrays, with the outputs numbered after the inputs.
    pub fn port(&self, index: usize) -> &Binding {
        self.inputs.get(index).unwrap_or_else(|| &self.outputs[index - self.inputs.len()])
    }
}
