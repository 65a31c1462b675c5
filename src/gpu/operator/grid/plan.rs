//! How a fused kernel divides its work, and where its cubes lie.
//!
//! Every stacked field of every port with a basis is at the points in a cube, with all of its components, or in
//! lines that the threads hold. The function reads those of the inputs and writes those of the outputs, which reuse the
//! same memory.

use crate::gpu::operator::frame::Block;
use crate::gpu::padding::{CubeLayout, Cubes, NO_LINE, Nesting, Order, Search, Walk};
use crate::gpu::steps::check_lines;
use crate::gpu::{Capabilities, LaunchTable};
use crate::spec::matrix::Structure;
use crate::spec::schedule::{Abilities, Extents, INTERP, Place, Schedule, Step};
use crate::spec::{BasisShape, OperatorSpec, Port};

/// A function with more values than this at a point is not unrolled along a line.
const MAX_UNROLLED_VALUES: usize = 32;
/// Nor is one with more points than this for each thread.
pub(super) const MAX_UNROLLED_POINTS: usize = 17;
/// The most values at the points that a thread holds in registers, for the inputs or for the outputs.
const MAX_HELD_VALUES: usize = 15;
/// A thread loads its point data ahead of the contractions if that is no more values than this.
const FEW_EARLY_VALUES: usize = 12;
/// The same, where point data is most of the work.
const MANY_EARLY_VALUES: usize = 36;

/// How a port's values get to the points, or from them.
pub(super) enum Way {
    /// The restriction is read or written at each point.
    Direct,
    /// The eight nodes are copied to a cube, and evaluated at each point. The rest is from `BasisSpec::as_linear`.
    Trilinear { cube: usize, slope: f64, places: Vec<f64> },
    /// Contractions lead from the nodes to a place for each stacked field, or back.
    Contracted { schedule: Schedule, fields: Vec<Place>, class: usize, first_cube: usize },
}

/// Cubes of one layout. They are numbered together, and inputs and outputs both count from the first.
struct Class {
    components: usize,
    extents: Extents,
    /// How many the inputs need, and the outputs.
    counts: [usize; 2],
    steps: Vec<Step>,
    /// The stacked fields that the function finds or leaves in them.
    fields: usize,
}

pub(in crate::gpu::operator) struct Plan {
    pub(super) dim: usize,
    pub(super) q: usize,
    pub(super) block: Block,
    /// The threads that share a line of points.
    pub(super) split: usize,
    /// Whether the function is repeated in the code for each of a thread's points.
    pub(super) is_unrolled: bool,
    pub(super) loads_early: bool,
    /// Each thread's budget, unless the compiler is to choose.
    pub(super) registers: Option<usize>,
    /// For the inputs, and for the outputs.
    pub(super) ways: [Vec<Way>; 2],
    /// For each class, its kind and layout.
    pub(super) classes: Vec<(Cubes, CubeLayout)>,
    /// Each cube's layout and offset.
    pub(super) cubes: Vec<(CubeLayout, usize)>,
}

impl Way {
    fn new(port: &Port, transposed: bool, holds_lines: bool) -> Self {
        let Some(basis) = &port.basis else { return Self::Direct };
        let BasisShape { dim, q, .. } = basis.shape();
        let is_cheaper_at_points = !transposed && dim == 3 && q > 2 && port.derivatives.is_some();
        if let Some((slope, places)) = basis.as_linear().filter(|_| is_cheaper_at_points) {
            return Self::Trilinear { cube: 0, slope, places };
        }
        // Lines along x would not meet the node vector coalesced.
        let on_nodes = usize::from(dim > 1);
        let (staged_input_axes, staged_output_axes) = if transposed { (dim, on_nodes) } else { (on_nodes, dim) };
        let abilities = Abilities {
            in_place: true,
            staged_input_axes,
            staged_output_axes,
            holds_fields: true,
            ends_along_z: true,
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
        // The nodes are copied only where they are the points. Lines take less index arithmetic than single values.
        for step in schedule.steps.iter_mut().filter(|step| step.factor.is_none()) {
            (step.factor, step.axis) = (Some(INTERP), dim - 1);
        }
        Self::Contracted { schedule, fields, class: 0, first_cube: 0 }
    }

    fn all(spec: &OperatorSpec, holds_lines: bool) -> [Vec<Self>; 2] {
        [(&spec.inputs, false), (&spec.outputs, true)]
            .map(|(ports, transposed)| ports.iter().map(|port| Self::new(port, transposed, holds_lines)).collect())
    }

    fn fields(&self) -> &[Place] {
        if let Self::Contracted { fields, .. } = self { fields } else { &[] }
    }

    /// The stacked fields that are in registers.
    fn held_fields(&self) -> usize {
        self.fields().iter().filter(|field| matches!(field, Place::Line(_))).count()
    }
}

impl Class {
    /// Groups the ways' cubes, and gives each way the number of its first.
    fn assign(spec: &OperatorSpec, ways: &mut [Vec<Way>; 2], cube: Extents) -> Vec<Self> {
        let (mut classes, mut firsts) = (Vec::<Self>::new(), Vec::new());
        for (direction, (ways, ports)) in ways.iter_mut().zip([&spec.inputs, &spec.outputs]).enumerate() {
            for (way, components) in ways.iter_mut().zip(ports.iter().map(Port::components)) {
                let in_cubes = way.fields().iter().filter(|field| matches!(field, Place::Cube(_))).count();
                let (first, own, extents, count, steps) = match way {
                    Way::Direct => continue,
                    Way::Trilinear { cube, .. } => (cube, None, [2; 3], 1, &[][..]),
                    Way::Contracted { schedule, class, first_cube, .. } => {
                        (first_cube, Some(class), cube, schedule.cubes, &schedule.steps[..])
                    }
                };
                let found = classes.iter().position(|class| (class.components, class.extents) == (components, extents));
                let index = found.unwrap_or_else(|| {
                    classes.push(Self { components, extents, counts: [0; 2], steps: Vec::new(), fields: 0 });
                    classes.len() - 1
                });
                own.into_iter().for_each(|own| *own = index);
                *first = classes[index].counts[direction];
                classes[index].counts[direction] += count;
                classes[index].steps.extend(steps);
                classes[index].fields += in_cubes;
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
    pub(in crate::gpu::operator) fn new(
        spec: &OperatorSpec,
        (dim, q): (usize, usize),
        device: &Capabilities,
        table: &LaunchTable,
    ) -> Result<Self, String> {
        let side = spec.basis_shapes().map(|shape| shape.p).fold(q, usize::max);
        if spec.ports().any(|port| port.basis.is_some()) {
            check_lines(dim, side)?;
        }
        let is_worth_holding = |ways: &[Vec<Way>; 2]| {
            let lines = |(ways, ports): (&Vec<Way>, &Vec<Port>)| -> usize {
                ways.iter().zip(ports).map(|(way, port)| way.held_fields() * port.components()).sum()
            };
            let most = ways.iter().zip([&spec.inputs, &spec.outputs]).map(lines).max().unwrap_or(0);
            (1..=MAX_HELD_VALUES).contains(&(most * q))
        };
        let is_small = spec.function.signature.values() * spec.function.vector_length <= MAX_UNROLLED_VALUES;
        // Held lines of several components would not meet the node vector coalesced.
        let is_apart = |port: &Port| {
            port.components() > 1
                && port.basis.as_ref().is_some_and(|basis| basis.interp.structure == Structure::Identity)
        };
        let can_hold = dim == 3 && is_small && !spec.ports().any(is_apart) && side * side <= table.max_threads(device);
        let held = can_hold.then(|| Way::all(spec, true)).filter(is_worth_holding);
        let (holds_lines, mut ways) = (held.is_some(), held.unwrap_or_else(|| Way::all(spec, false)));
        let classes = Class::assign(spec, &mut ways, std::array::from_fn(|axis| if axis < dim { side } else { 1 }));

        let value_bytes = spec.function.scalar.size();
        let element_bytes = classes.iter().map(|class| class.count() * class.len()).sum::<usize>() * value_bytes;
        let contracted = classes.iter().filter(|class| !class.steps.is_empty());
        let side_by_side = contracted.map(|class| if holds_lines { 1 } else { class.components }).max();
        // In 3D a thread keeps its line. Elsewhere, lines are too few or too far apart to read point data well.
        let split = side_by_side.filter(|_| dim == 3).unwrap_or(q).min(q);
        let lines = side_by_side.map_or(spec.points, |components| components * side.pow(dim as u32 - 1));
        let (elements, threads) = table.operator_shape(lines, side_by_side > Some(1), element_bytes, device);

        let fits_shared = elements * element_bytes <= device.max_shared_bytes;
        let (mut kinds, mut cubes, mut size) = (Vec::new(), Vec::new(), 0);
        let visited =
            Walk(Order::Whole, std::array::from_fn(|axis| [q, split, 1][(axis + 2).saturating_sub(dim).min(2)]));
        for class @ &Class { components, extents, ref steps, fields, .. } in &classes {
            let kind = Cubes { extents, components, elements, nesting: Nesting::Planes, value_bytes };
            // Each class may grow in proportion, as far as a list can tell its lines.
            let room = (class.len() * device.max_shared_bytes / element_bytes.max(1)).min(NO_LINE.into());
            let (kind, layout) = match fits_shared && kind.unpadded().size <= room {
                true => (kind, Search::new(kind, steps, &[(visited, fields * q.div_ceil(split))]).best(room)),
                // Only the nesting of planes has lists.
                false => (Cubes { nesting: Nesting::ElementMajor, ..kind }, kind.unpadded()),
            };
            kinds.push((kind, layout));
            for _ in 0..class.count() {
                cubes.push((layout, size));
                size += layout.size;
            }
        }
        let points_each = (elements * spec.points / q * split).div_ceil(threads) * q.div_ceil(split);
        let is_unrolled = is_small && points_each <= MAX_UNROLLED_POINTS;
        let (loads_early, registers) =
            if is_unrolled { spend_registers(spec, &ways[0], points_each) } else { (false, None) };
        Ok(Self {
            dim,
            q,
            block: Block { elements, threads, size, fits_shared },
            split,
            is_unrolled,
            loads_early,
            registers,
            ways,
            classes: kinds,
            cubes,
        })
    }
}

/// Whether a thread with that many points loads their data early, and its budget of registers.
///
/// Left alone, the compiler keeps too few loads in flight where point data is most of the work, and too few blocks
/// where arithmetic is. The budgets were measured on an H100.
fn spend_registers(spec: &OperatorSpec, ways: &[Way], points: usize) -> (bool, Option<usize>) {
    let components = |is_wanted: fn(&Way) -> bool| -> usize {
        spec.inputs.iter().zip(ways).filter(|(_, way)| is_wanted(way)).map(|(port, _)| port.components()).sum()
    };
    let (direct, all) = (components(|way| matches!(way, Way::Direct)), components(|_| true));
    let early_values = direct * points * spec.function.vector_length;
    let is_few = early_values <= FEW_EARLY_VALUES;
    if direct >= 3 && all == direct + 1 {
        let loads_many = !is_few && early_values <= MANY_EARLY_VALUES;
        return (is_few || loads_many, Some(if loads_many || points >= 10 { 128 } else { 80 }));
    }
    let is_geometric = direct == 0 && components(|way| matches!(way, Way::Trilinear { .. })) >= 3 && all <= 4;
    let registers = match points {
        ..4 => 80,
        4..10 => 96,
        _ => 128,
    };
    (is_few, is_geometric.then_some(registers))
}
