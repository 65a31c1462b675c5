//! How a fused kernel divides its work, and where its cubes lie.
//!
//! Every stacked field of every port with a basis is at the points in a cube, with its components side by side, or in
//! lines that the threads hold. The function reads those of the inputs and writes those of the outputs, which reuse the
//! same memory.

use crate::gpu::padding::{CubeLayout, Search};
use crate::gpu::steps::check_lines;
use crate::gpu::{Capabilities, LaunchTable};
use crate::spec::matrix::Structure;
use crate::spec::schedule::{Abilities, Extents, Place, Schedule, Step};
use crate::spec::{BasisShape, OperatorSpec, Port};

/// A function with more values than this at a point is not unrolled along a line.
const MAX_UNROLLED_VALUES: usize = 24;
/// Nor is one with more points than this for each thread.
pub(super) const MAX_UNROLLED_POINTS: usize = 17;
/// The most values at the points that a thread holds in registers, for the inputs or for the outputs.
const MAX_HELD_VALUES: usize = 32;

pub(super) fn is_unrollable(spec: &OperatorSpec, points: usize) -> bool {
    let values = spec.function.signature.values() * spec.function.vector_length;
    values <= knob("SF_UNROLLED").unwrap_or(MAX_UNROLLED_VALUES) && points <= MAX_UNROLLED_POINTS
}

/// How a port's values get to the points, or from them.
pub(super) enum Way {
    /// The restriction is read or written at each point.
    Direct,
    /// The eight nodes are copied to a cube, and evaluated at each point. The rest is from `BasisSpec::as_linear`.
    Trilinear { cube: usize, slope: f64, places: Vec<f64> },
    /// Contractions lead from the nodes to a place for each stacked field, or back.
    Contracted { schedule: Schedule, fields: Vec<Place>, first_cube: usize },
}

/// Cubes of one layout. They are numbered together, and inputs and outputs both count from the first.
struct Class {
    components: usize,
    extents: Extents,
    /// How many the inputs need, and the outputs.
    counts: [usize; 2],
    steps: Vec<Step>,
}

pub(super) struct Plan {
    pub(super) dim: usize,
    pub(super) q: usize,
    pub(super) elements: usize,
    pub(super) threads: usize,
    /// The threads that share a line of points.
    pub(super) split: usize,
    /// For the inputs, and for the outputs.
    pub(super) ways: [Vec<Way>; 2],
    /// Each cube's layout and offset.
    pub(super) cubes: Vec<(CubeLayout, usize)>,
    /// The values in a block's cubes.
    pub(super) size: usize,
    /// If not, the cubes are in global memory, where the second-level cache holds them.
    pub(super) fits_shared: bool,
}

pub(crate) fn knob(name: &str) -> Option<usize> {
    std::thread::current()
        .name()?
        .split(' ')
        .find_map(|pair| pair.strip_prefix(&name[3..])?.strip_prefix('=')?.parse().ok())
}

impl Way {
    fn new(port: &Port, transposed: bool, holds_lines: bool) -> Self {
        let Some(basis) = &port.basis else { return Self::Direct };
        let BasisShape { dim, q, components, .. } = basis.shape();
        let tri = knob("SF_TRI").unwrap_or(1);
        if let Some((slope, places)) = basis.as_linear().filter(|_| {
            !transposed && dim == 3 && (q > 2 || tri == 3) && (tri == 1 || tri == 3 || tri == 2 && components > 1)
        }) {
            return Self::Trilinear { cube: 0, slope, places };
        }
        // Lines along x would not meet the node vector coalesced, nor would held lines of several components.
        let is_apart = holds_lines && components > 1 && basis.interp.structure == Structure::Identity;
        let on_nodes = if is_apart { dim } else { usize::from(dim > 1) };
        let (staged_input_axes, staged_output_axes) = if transposed { (dim, on_nodes) } else { (on_nodes, dim) };
        let ends_along_z = holds_lines || knob("SF_ORDER") != Some(0);
        let abilities = Abilities {
            in_place: knob("SF_INPLACE") != Some(0),
            staged_input_axes,
            staged_output_axes,
            holds_fields: true,
            ends_along_z,
            holds_lines,
        };
        let (mut schedule, mut fields) =
            (Schedule::new(basis, port.task(transposed), abilities), vec![Place::Input(0); port.stack().len()]);
        // The function takes the place of the copies at the points.
        schedule.steps.retain(|step| {
            match (transposed, step.source, step.target) {
                (false, place, Place::Output(field)) | (true, Place::Input(field), place) => fields[field] = place,
                _ => return true,
            }
            false
        });
        Self::Contracted { schedule, fields, first_cube: 0 }
    }

    fn all(spec: &OperatorSpec, holds_lines: bool) -> [Vec<Self>; 2] {
        [(&spec.inputs, false), (&spec.outputs, true)]
            .map(|(ports, transposed)| ports.iter().map(|port| Self::new(port, transposed, holds_lines)).collect())
    }

    /// The stacked fields that are in registers.
    fn held_fields(&self) -> usize {
        let Self::Contracted { fields, .. } = self else { return 0 };
        fields.iter().filter(|field| matches!(field, Place::Line(_))).count()
    }
}

impl Class {
    /// Groups the ways' cubes, and gives each way the number of its first.
    fn assign(spec: &OperatorSpec, ways: &mut [Vec<Way>; 2], cube: Extents) -> Vec<Self> {
        let (mut classes, mut firsts) = (Vec::<Self>::new(), Vec::new());
        for (direction, (ways, ports)) in ways.iter_mut().zip([&spec.inputs, &spec.outputs]).enumerate() {
            for (way, components) in ways.iter_mut().zip(ports.iter().map(Port::components)) {
                let (first, extents, count, steps) = match way {
                    Way::Direct => continue,
                    Way::Trilinear { cube, .. } => (cube, [2; 3], 1, &[][..]),
                    Way::Contracted { schedule, first_cube, .. } => {
                        (first_cube, cube, schedule.cubes, &schedule.steps[..])
                    }
                };
                let found = classes.iter().position(|class| (class.components, class.extents) == (components, extents));
                let index = found.unwrap_or_else(|| {
                    classes.push(Self { components, extents, counts: [0; 2], steps: Vec::new() });
                    classes.len() - 1
                });
                *first = classes[index].counts[direction];
                classes[index].counts[direction] += count;
                classes[index].steps.extend(steps);
                firsts.push((first, index));
            }
        }
        firsts.into_iter().for_each(|(first, index)| *first += classes[..index].iter().map(Self::count).sum::<usize>());
        classes
    }

    fn count(&self) -> usize {
        self.counts[0].max(self.counts[1])
    }

    /// The values of one element in one cube.
    fn len(&self) -> usize {
        self.components * self.extents.iter().product::<usize>()
    }
}

impl Plan {
    pub(super) fn new(spec: &OperatorSpec, device: &Capabilities, table: &LaunchTable) -> Result<Self, String> {
        let (dim, q) = spec.grid().ok_or("its bases have different grids of points")?;
        let side = spec.basis_shapes().map(|shape| shape.p).fold(q, usize::max);
        if spec.inputs.iter().chain(&spec.outputs).any(|port| port.basis.is_some()) {
            check_lines(dim, side)?;
        }
        let is_worth_holding = |ways: &[Vec<Way>; 2]| {
            let lines = |(ways, ports): (&Vec<Way>, &Vec<Port>)| -> usize {
                ways.iter().zip(ports).map(|(way, port)| way.held_fields() * port.components()).sum()
            };
            let most = ways.iter().zip([&spec.inputs, &spec.outputs]).map(lines).max().unwrap_or(0);
            (1..=knob("SF_HOLD").unwrap_or(MAX_HELD_VALUES)).contains(&(most * q))
        };
        let can_hold = dim == 3 && is_unrollable(spec, q) && side * side <= table.max_threads(device);
        let held = can_hold.then(|| Way::all(spec, true)).filter(is_worth_holding);
        let (holds_lines, mut ways) = (held.is_some(), held.unwrap_or_else(|| Way::all(spec, false)));
        let classes = Class::assign(spec, &mut ways, std::array::from_fn(|axis| if axis < dim { side } else { 1 }));

        let value_bytes = spec.function.scalar.size();
        let element_bytes = classes.iter().map(|class| class.count() * class.len()).sum::<usize>() * value_bytes;
        let contracted = classes.iter().filter(|class| !class.steps.is_empty());
        let side_by_side = contracted.map(|class| if holds_lines { 1 } else { class.components }).max();
        // In 3D a thread keeps its line. Elsewhere, lines are too few or too far apart to read point data well.
        let split = knob("SF_SPLIT").unwrap_or(side_by_side.filter(|_| dim == 3).unwrap_or(q)).min(q);
        let lines = side_by_side.map_or(spec.points, |components| components * side.pow(dim as u32 - 1));
        let (elements, threads) = table.operator_shape(lines, element_bytes, device);
        let (elements, threads) = match knob("SF_E") {
            Some(elements) => {
                (elements, (elements * lines).div_ceil(knob("SF_ROUNDS").unwrap_or(1)).next_multiple_of(32).min(1024))
            }
            None => (elements, threads),
        };

        let fits_shared = elements * element_bytes <= device.max_shared_bytes;
        let (mut cubes, mut size) = (Vec::new(), 0);
        for class @ Class { components, extents, steps, .. } in &classes {
            // Each class may grow in proportion.
            let room = if fits_shared { class.len() * device.max_shared_bytes / element_bytes.max(1) } else { 0 };
            let layout = Search::new(steps, *extents, *components, elements, false, value_bytes).best(room);
            for _ in 0..class.count() {
                cubes.push((layout, size));
                size += layout.size;
            }
        }
        Ok(Self { dim, q, elements, threads, split, ways, cubes, size, fits_shared })
    }
}
