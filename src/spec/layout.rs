//! Where each value of a batch of elements lies.

use super::{BasisShape, BasisTask};

/// The order of values in the input and output of a basis. The last index varies fastest.
///
/// Within an element, x varies fastest. Weights are laid out as points with one component.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, strum::Display, strum::EnumString, strum::FromRepr)]
#[strum(serialize_all = "kebab-case")]
#[repr(i32)]
pub enum Layout {
    /// Nodes `[element][component][node]`, points `[dimension][component][element][point]`.
    #[default]
    ElementMajor = 0,
    /// Nodes `[component][element][node]`, points `[dimension][component][element][point]`, as on libCEED's GPU backends.
    ComponentMajor = 1,
    /// Nodes `[component][node][element]`, points `[dimension][component][point][element]`, as on libCEED's CPU backends.
    ElementFastest = 2,
}

/// cbindgen:ignore
impl Layout {
    /// Every layout.
    pub const ALL: [Self; 3] = [Self::ElementMajor, Self::ComponentMajor, Self::ElementFastest];

    /// The layout whose node values are ordered as this one's point values.
    pub(crate) fn of_points(self) -> Self {
        if self == Self::ElementMajor { Self::ComponentMajor } else { self }
    }

    /// The strides of node values, `size` for each component of each element.
    pub fn node_strides(self, elements: usize, components: usize, size: usize) -> Strides {
        let (component, element, entry) = match self {
            Self::ElementMajor => (size, components * size, 1),
            Self::ComponentMajor => (elements * size, size, 1),
            Self::ElementFastest => (elements * size, 1, elements),
        };
        Strides { field: components * elements * size, component, element, entry }
    }
}

/// The distances, in entries, between neighbours in one array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strides {
    /// Between fields: the values, and each derivative.
    pub field: usize,
    /// Between components.
    pub component: usize,
    /// Between elements.
    pub element: usize,
    /// Between the nodes or points of an element.
    pub entry: usize,
}

/// One application's work, as strides that hide the layout and the direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch {
    /// The elements. In the component-major layout, each component of an element counts as one.
    pub elements: usize,
    /// The components of each of those elements.
    pub components: usize,
    /// The input's strides.
    pub input: Strides,
    /// The output's strides.
    pub output: Strides,
}

impl Batch {
    /// Describes an application whose sizes are known not to overflow.
    pub fn new(shape: BasisShape, task: BasisTask, elements: usize) -> Self {
        let (elements, components) = match task.layout {
            Layout::ComponentMajor => (elements * shape.components, 1),
            _ => (elements, shape.components),
        };
        let nodes = task.layout.node_strides(elements, components, shape.nodes());
        let points = task.layout.of_points().node_strides(elements, components, shape.points());
        let (input, output) = if task.transposed { (points, nodes) } else { (nodes, points) };
        Self { elements, components, input, output }
    }
}
