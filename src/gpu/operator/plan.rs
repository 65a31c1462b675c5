//! How a fused kernel divides its work, and where its cubes lie.
//!
//! Every stacked field of every port with a basis has a cube at the points, with its components side by side. The
//! function reads those of the inputs and writes those of the outputs, which reuse the same memory.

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
    /// The eight nodes are copied to a cube, and evaluated at each point.
    Corners { cube: usize },
    /// Contractions lead from the nodes to a cube for each stacked field, or back.
    Contracted { schedule: Schedule, fields: Vec<Place>, first_cube: usize },
}

/// Cubes of one layout.
#[derive(Clone, Copy, PartialEq)]
struct Class {
    components: usize,
    extents: Extents,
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

/// A port's schedule without the copies that stand for the function, and where each stacked field then is.
fn contractions(port: &Port, transposed: bool, holds_lines: bool) -> Option<(Schedule, Vec<Place>)> {
    let basis = port.basis.as_ref()?;
    // Lines along x would not meet the node vector coalesced, nor would held lines of several components.
    let on_points = basis.shape().dim;
    let is_apart = holds_lines && port.components() > 1 && basis.interp.structure == Structure::Identity;
    let on_nodes = if is_apart { on_points } else { usize::from(on_points > 1) };
    let ends_along_z = holds_lines || knob("SF_ORDER") == Some(1);
    let (staged_input_axes, staged_output_axes) =
        if transposed { (on_points, on_nodes) } else { (on_nodes, on_points) };
    let abilities = Abilities {
        in_place: true,
        staged_input_axes,
        staged_output_axes,
        holds_fields: true,
        ends_along_z,
        holds_lines,
    };
    let (mut schedule, mut fields) =
        (Schedule::new(basis, port.task(transposed), abilities), vec![Place::Input(0); port.stack().len()]);
    schedule.steps.retain(|step| {
        match (transposed, step.source, step.target) {
            (false, place, Place::Output(field)) | (true, Place::Input(field), place) => fields[field] = place,
            _ => return true,
        }
        false
    });
    Some((schedule, fields))
}

/// Whether an input is cheaper to evaluate at each point than to contract.
fn is_corners(port: &Port) -> bool {
    port.basis.as_ref().is_some_and(|basis| {
        let BasisShape { dim, p, q, .. } = basis.shape();
        dim == 3
            && p == 2
            && q > 2
            && (port.components() > 1 || knob("SF_CORNERS") != Some(0))
            && knob("SF_CORNERS") != Some(2)
    })
}

impl Plan {
    pub(super) fn new(spec: &OperatorSpec, device: &Capabilities, table: &LaunchTable) -> Result<Self, String> {
        let (dim, q) = spec.grid().ok_or("its bases have different grids of points")?;
        let has_contractions = spec.inputs.iter().chain(&spec.outputs).any(|port| port.basis.is_some());
        let side = spec.basis_shapes().map(|shape| shape.p).fold(q, usize::max);
        if has_contractions {
            check_lines(dim, side)?;
        }
        let held = |ports: &[Port], transposed| -> usize {
            let lines = |port: &Port| {
                let (_, fields) = contractions(port, transposed, true).filter(|_| transposed || !is_corners(port))?;
                Some(port.components() * fields.iter().filter(|field| matches!(field, Place::Line(_))).count())
            };
            q * ports.iter().filter_map(lines).sum::<usize>()
        };
        let holds_lines = dim == 3
            && is_unrollable(spec, q)
            && side * side <= table.max_threads(device)
            && (1..=knob("SF_HOLD").unwrap_or(MAX_HELD_VALUES))
                .contains(&held(&spec.inputs, false).max(held(&spec.outputs, true)));
        let cube_of = |side| std::array::from_fn(|axis| if axis < dim { side } else { 1 });

        // Each class's cubes are numbered together. Inputs and outputs both count from its first.
        let (mut classes, mut placed): (Vec<(Class, [usize; 2], Vec<Step>)>, Vec<(usize, usize)>) = Default::default();
        let mut ways = [(&spec.inputs, 0), (&spec.outputs, 1)].map(|(ports, direction)| -> Vec<Way> {
            let way = |port: &Port| {
                let Some((schedule, fields)) = contractions(port, direction == 1, holds_lines) else {
                    return Way::Direct;
                };
                let is_corners = direction == 0 && is_corners(port);
                let class =
                    Class { components: port.components(), extents: cube_of(if is_corners { 2 } else { side }) };
                let index = classes.iter().position(|(other, ..)| *other == class).unwrap_or_else(|| {
                    classes.push((class, [0; 2], Vec::new()));
                    classes.len() - 1
                });
                let (_, counts, steps) = &mut classes[index];
                placed.push((index, counts[direction]));
                counts[direction] += if is_corners { 1 } else { schedule.cubes };
                if is_corners {
                    return Way::Corners { cube: 0 };
                }
                steps.extend(&schedule.steps);
                Way::Contracted { schedule, fields, first_cube: 0 }
            };
            ports.iter().map(way).collect()
        });
        let count = |class: &(Class, [usize; 2], _)| class.1[0].max(class.1[1]);
        let firsts = ways.iter_mut().flatten().filter_map(|way| match way {
            Way::Direct => None,
            Way::Corners { cube } | Way::Contracted { first_cube: cube, .. } => Some(cube),
        });
        for (first, (class, within)) in firsts.zip(placed) {
            *first = classes[..class].iter().map(count).sum::<usize>() + within;
        }

        let value_bytes = spec.function.scalar.size();
        let element_len = |(class, ..): &(Class, _, _)| class.components * class.extents.iter().product::<usize>();
        let element_bytes = classes.iter().map(|class| count(class) * element_len(class)).sum::<usize>() * value_bytes;
        let components = classes
            .iter()
            .filter(|(.., steps)| !steps.is_empty())
            .map(|(class, ..)| if holds_lines { 1 } else { class.components })
            .max();
        // In 3D a thread keeps its line. Elsewhere, lines are too few or too far apart to read point data well.
        let split = knob("SF_SPLIT").unwrap_or(components.filter(|_| dim == 3).unwrap_or(q)).min(q);
        let lines = components.map_or(spec.points, |components| components * side.pow(dim as u32 - 1));
        let (elements, threads) = table.operator_shape(lines, element_bytes, device);
        let (elements, threads) = match knob("SF_E") {
            Some(elements) => {
                (elements, (elements * lines).div_ceil(knob("SF_ROUNDS").unwrap_or(1)).next_multiple_of(32).min(1024))
            }
            None => (elements, threads),
        };

        let fits_shared = elements * element_bytes <= device.max_shared_bytes;
        let (mut cubes, mut size) = (Vec::new(), 0);
        for class @ (Class { components, extents }, _, steps) in &classes {
            // Each class may grow in proportion.
            let room =
                if fits_shared { element_len(class) * device.max_shared_bytes / element_bytes.max(1) } else { 0 };
            let layout = Search::new(steps, *extents, *components, elements, false, value_bytes).best(room);
            for _ in 0..count(class) {
                cubes.push((layout, size));
                size += layout.size;
            }
        }
        Ok(Self { dim, q, elements, threads, split, ways, cubes, size, fits_shared })
    }
}
