//! An operator as a backend fuses it: gather, bases, pointwise function, transposed bases, scatter.

use std::sync::Arc;

use super::{BasisKind, BasisShape, BasisSpec, BasisTask, FunctionSpec, Modes, OrientationRow, RestrictionSpec};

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
    /// The entries by which its array moves from one of [`OperatorSpec::columns`] to the next.
    pub step: isize,
}

impl Port {
    /// The components.
    pub fn components(&self) -> usize {
        self.restriction.shape().components
    }

    /// The basis's part of the work.
    pub fn task(&self, transposed: bool) -> BasisTask {
        let mode = |field: Option<usize>, mode| field.map_or(Modes::empty(), |_| mode);
        let derivative = self.basis.as_ref().map_or(Modes::GRAD, |basis| basis.family().derivative());
        let modes = mode(self.values, Modes::INTERP) | mode(self.derivatives, derivative);
        BasisTask { transposed, ..BasisTask::forward(modes) }
    }

    /// For each field that the task stacks: the function's field, and the index there of its first component.
    pub fn stack(&self) -> Vec<(usize, usize)> {
        let count = |modes: Modes| self.basis.as_ref().map_or(1, |basis| basis.fields(modes));
        let own = [(self.values, Modes::INTERP), (self.derivatives, self.task(false).modes - Modes::INTERP)];
        (own.into_iter().filter_map(|(field, modes)| Some((field?, count(modes)))))
            .flat_map(|(field, count)| (0..count).map(move |stacked| (field, stacked * self.components())))
            .collect()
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
    /// One application runs the operator this many times, with each array moved by its port's step. No two columns
    /// write the same entry.
    pub columns: usize,
    /// Whether the points are arbitrary, and the bases [`BasisKind::Polynomials`]. The function's last two inputs
    /// then have no basis. They are the reference coordinates, and how many of the element's points count: the
    /// function's outputs at the others are taken for zero.
    pub is_at_points: bool,
}

impl OperatorSpec {
    /// A port, with the outputs numbered after the inputs.
    pub fn port(&self, index: usize) -> &Port {
        self.inputs.get(index).unwrap_or_else(|| &self.outputs[index - self.inputs.len()])
    }

    /// The inputs, then the outputs.
    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.inputs.iter().chain(&self.outputs)
    }

    fn bases(&self) -> impl Iterator<Item = &Arc<BasisSpec>> {
        self.ports().filter_map(|port| port.basis.as_ref()).chain(self.weights.iter().map(|(_, basis)| basis))
    }

    /// The shape of every basis.
    pub(crate) fn basis_shapes(&self) -> impl Iterator<Item = BasisShape> {
        self.bases().map(|basis| basis.shape())
    }

    /// At arbitrary points, the function's inputs that hold the coordinates and the count.
    pub fn site_fields(&self) -> Option<[usize; 2]> {
        self.is_at_points.then(|| [2, 1].map(|from_end| self.function.signature.inputs.len() - from_end))
    }

    /// The dimension, and the points along an axis, if all bases are tensor products that agree on them. With no
    /// basis, the points are a line.
    pub(crate) fn grid(&self) -> Option<(usize, usize)> {
        if self.is_at_points || self.bases().any(|basis| basis.kind() != BasisKind::Tensor) {
            return None;
        }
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
    /// The rows of the restriction's orientation, or null.
    pub orientation: *const OrientationRow,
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
