//! How basis kernels divide their work: measured shapes where there are any, and a rule elsewhere.

use std::collections::HashMap;
use std::fmt;

use super::{Capabilities, Vendor};
use crate::error::{Result, error};
use crate::scalar::ScalarType;
use crate::spec::{BasisSpec, BasisTask, Layout, Modes};

/// What the best launch shape depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LaunchCase {
    scalar: ScalarType,
    dim: usize,
    p: usize,
    q: usize,
    grad: bool,
    transposed: bool,
    element_fastest: bool,
}

/// How a basis kernel divides its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LaunchShape {
    /// The elements of a block.
    pub elements: usize,
    /// The threads of a block.
    pub threads: usize,
    /// Contractions along the first this many axes read the input through shared memory rather than directly.
    pub staged_input_axes: usize,
    /// Contractions along the first this many axes write the output through shared memory rather than directly.
    pub staged_output_axes: usize,
}

/// A row of `launch-rules.csv`: what the shapes that were not measured aim for.
#[derive(Clone, Copy, Debug)]
struct Rule {
    wave_width: usize,
    /// The size of a block's cube, unless one element is larger.
    tile_bytes: usize,
    /// The largest cube that longer runs in the element-fastest layout are worth.
    scattered_tile_bytes: usize,
    min_threads: usize,
    max_threads: usize,
}

/// The launch shapes of one device.
#[derive(Clone, Debug)]
pub struct LaunchTable {
    rule: Rule,
    measured: HashMap<LaunchCase, LaunchShape>,
}

const MODES: [&str; 2] = ["interp", "grad"];
const DIRECTIONS: [&str; 2] = ["forward", "transposed"];
const ORDERS: [&str; 2] = ["contiguous", "element-fastest"];

impl LaunchCase {
    /// The case that a task falls under.
    pub fn new(spec: &BasisSpec, task: BasisTask) -> Self {
        let (shape, grad) = (spec.shape(), task.modes.contains(Modes::GRAD));
        let element_fastest = task.layout == Layout::ElementFastest;
        Self {
            scalar: spec.scalar(),
            dim: shape.dim,
            p: shape.p,
            q: shape.q,
            grad,
            transposed: task.transposed,
            element_fastest,
        }
    }

    fn by_rule(self, rule: Rule) -> LaunchShape {
        let side = self.p.max(self.q);
        let (lines, bytes) = (side.pow(self.dim as u32 - 1), side.pow(self.dim as u32) * self.scalar.size());
        let (elements, most_threads) = if self.element_fastest {
            // A block moves runs of its elements, which should fill a cache line, and must fill a sector.
            let run = |run_bytes: usize| run_bytes / self.scalar.size();
            let cube_bytes =
                rule.scattered_tile_bytes / if self.grad && self.transposed && self.dim == 3 { 4 } else { 1 };
            let wanted = (2 * rule.tile_bytes / bytes).next_power_of_two().max(run(128));
            (wanted.min(1 << (cube_bytes / bytes).max(1).ilog2()).max(run(32)), rule.max_threads)
        } else {
            let elements = (rule.tile_bytes / if self.grad && self.dim == 3 { 2 } else { 1 } / bytes).max(1);
            (elements, rule.max_threads / elements.min(2))
        };
        // The lines are shared evenly, so that no round is nearly empty.
        let rounds = (elements * lines).div_ceil(most_threads);
        let threads = (elements * lines).div_ceil(rounds).next_multiple_of(rule.wave_width).max(rule.min_threads);
        // Lines along the last axis, where the nodes are read or written, are coalesced as they lie.
        let on_nodes = usize::from(self.dim == 1);
        let (staged_input_axes, staged_output_axes) = match (self.element_fastest, self.transposed) {
            (true, true) => (0, 0),
            (true, false) => (0, 1),
            (false, false) => (on_nodes, self.dim),
            (false, true) => (usize::from(self.dim == 1 || self.scalar == ScalarType::F64), on_nodes),
        };
        LaunchShape { elements, threads, staged_input_axes, staged_output_axes }
    }
}

impl LaunchTable {
    /// The first line of a table. Each other line is an architecture, a [`LaunchCase`] and a [`LaunchShape`].
    pub const HEADER: &str =
        "architecture,scalar,dim,p,q,mode,direction,order,elements,threads,staged_input_axes,staged_output_axes";

    /// The vendor's rule for the device's wave width, and the shapes measured on its architecture.
    pub fn new<V: Vendor>(device: &Capabilities) -> Result<Self> {
        let rule = V::LAUNCH_RULES.lines().filter_map(parse_rule).find(|rule| rule.wave_width == device.wave_width);
        let rule =
            rule.ok_or_else(|| error!(Unavailable, "there is no launch rule for waves of {}", device.wave_width))?;
        let rows = V::LAUNCH_SHAPES.lines().filter_map(|line| line.strip_prefix(device.processor())?.strip_prefix(','));
        let parse = |row| parse_row(row).ok_or_else(|| error!(Internal, "{row:?} is not a launch shape"));
        Ok(Self { rule, measured: rows.map(parse).collect::<Result<_>>()? })
    }

    /// The shape for a case that has not been measured.
    pub fn rule(&self, case: LaunchCase) -> LaunchShape {
        case.by_rule(self.rule)
    }

    /// Sets the shape of one case.
    pub fn insert(&mut self, case: LaunchCase, shape: LaunchShape) {
        self.measured.insert(case, shape);
    }

    /// The elements and threads of an operator's block, given an element's lines and the bytes of its cubes.
    pub(super) fn operator_shape(
        &self,
        lines: usize,
        has_components: bool,
        bytes: usize,
        device: &Capabilities,
    ) -> (usize, usize) {
        let Rule { wave_width, min_threads, tile_bytes, .. } = self.rule;
        // Small blocks wait least at their barriers, so an element that fills several waves has its own.
        let fills_waves = lines > wave_width && lines.is_multiple_of(wave_width);
        let wanted = if fills_waves { 1 } else { (min_threads << usize::from(has_components)) / lines };
        let elements = wanted.min((4 * tile_bytes).min(device.max_shared_bytes) / bytes.max(1)).max(1);
        let rounds = (elements * lines).div_ceil(self.max_threads(device));
        (elements, (elements * lines).div_ceil(rounds).next_multiple_of(wave_width))
    }

    pub(super) fn max_threads(&self, device: &Capabilities) -> usize {
        self.rule.max_threads.min(device.max_threads)
    }

    pub(super) fn shape(&self, case: LaunchCase) -> LaunchShape {
        self.measured.get(&case).copied().unwrap_or_else(|| self.rule(case))
    }
}

fn parse_rule(row: &str) -> Option<Rule> {
    let numbers: Vec<usize> = row.split(',').map(|field| field.parse().ok()).collect::<Option<_>>()?;
    let [wave_width, tile_bytes, scattered_tile_bytes, min_threads, max_threads] = numbers.try_into().ok()?;
    Some(Rule { wave_width, tile_bytes, scattered_tile_bytes, min_threads, max_threads })
}

fn parse_row(row: &str) -> Option<(LaunchCase, LaunchShape)> {
    let fields: [&str; 11] = row.split(',').collect::<Vec<_>>().try_into().ok()?;
    let number = |index: usize| fields[index].parse().ok();
    let choice = |index: usize, names: [&str; 2]| Some(names.iter().position(|&name| name == fields[index])? == 1);
    let (grad, transposed, element_fastest) = (choice(4, MODES)?, choice(5, DIRECTIONS)?, choice(6, ORDERS)?);
    let case = LaunchCase {
        scalar: fields[0].parse().ok()?,
        dim: number(1)?,
        p: number(2)?,
        q: number(3)?,
        grad,
        transposed,
        element_fastest,
    };
    let shape = LaunchShape {
        elements: number(7)?,
        threads: number(8)?,
        staged_input_axes: number(9)?,
        staged_output_axes: number(10)?,
    };
    Some((case, shape))
}

impl fmt::Display for LaunchCase {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { scalar, dim, p, q, grad, transposed, element_fastest } = *self;
        let (mode, direction) = (MODES[usize::from(grad)], DIRECTIONS[usize::from(transposed)]);
        write!(f, "{scalar},{dim},{p},{q},{mode},{direction},{}", ORDERS[usize::from(element_fastest)])
    }
}

impl fmt::Display for LaunchShape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{},{},{},{}", self.elements, self.threads, self.staged_input_axes, self.staged_output_axes)
    }
}
