//! Sum factorisation: a basis application as a list of 1D contractions, for every backend to run.
//!
//! The forward application is a tree, with the nodes at its root and one field at each leaf, so fields share
//! their common contractions. The transposed application walks the same tree from the leaves.

use super::matrix::{Factor, Structure};
use super::{BasisSpec, BasisTask, Modes};

/// The sizes of an element's data along x, y and z. Unused axes have size 1.
pub(crate) type Extents = [usize; 3];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// A field of the input.
    Input(usize),
    /// A field of the output. Exactly one step writes each, and none reads it.
    Output(usize),
    /// A scratch cube, with the larger of P and Q entries a side.
    Cube(usize),
    /// Lines of points along z, each in the registers of its thread.
    Line(usize),
}

/// `target = factor along axis (source) + addend`, or a copy if there is no factor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    /// An index into [`Schedule::factors`].
    pub(crate) factor: Option<usize>,
    pub(crate) axis: usize,
    pub(crate) source: Place,
    pub(crate) target: Place,
    /// A line, or a cube which the target may share. A copy has none.
    pub(crate) addend: Option<Place>,
    pub(crate) source_extents: Extents,
    pub(crate) target_extents: Extents,
}

impl Step {
    /// The two axes that number the lines, the faster first.
    pub(crate) fn cross_axes(&self) -> [usize; 2] {
        [[1, 2], [0, 2], [0, 1]][self.axis]
    }

    pub(crate) fn lines(&self) -> usize {
        self.cross_axes().iter().map(|&axis| self.source_extents[axis]).product()
    }

    /// The values that it loads and stores for one element.
    pub(crate) fn accesses(&self) -> usize {
        self.lines() * (self.source_extents[self.axis] + self.target_extents[self.axis])
    }

    pub(crate) fn touches_lines(&self) -> bool {
        [self.source, self.target].into_iter().chain(self.addend).any(|place| matches!(place, Place::Line(_)))
    }

    pub(crate) fn copy(source: Place, target: Place, extents: Extents) -> Self {
        Self { factor: None, axis: 0, source, target, addend: None, source_extents: extents, target_extents: extents }
    }
}

/// What a backend's contractions can do.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Abilities {
    /// A line is read whole before it is written, so a step may overwrite its source.
    pub(crate) in_place: bool,
    /// Contractions along the first this many axes cannot read the input; it is copied to a cube at the start.
    pub(crate) staged_input_axes: usize,
    /// Contractions along the first this many axes cannot write the output; it is copied from a cube.
    pub(crate) staged_output_axes: usize,
    /// Every copy of the input comes first, and every copy to the output last, so that all fields are in cubes at once.
    pub(crate) holds_fields: bool,
    /// In 3D, z is the axis contracted next to the points, where it is otherwise the one next to the nodes.
    pub(crate) ends_along_z: bool,
    /// A value is a [`Place::Line`] if only contractions along z touch it, and copies at the points.
    pub(crate) holds_lines: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Schedule {
    pub(crate) factors: Vec<Factor>,
    pub(crate) steps: Vec<Step>,
    pub(crate) cubes: usize,
    pub(crate) lines: usize,
    pub(crate) cube_extents: Extents,
}

/// Indices into [`Schedule::factors`].
pub(crate) const INTERP: usize = 0;
const GRAD: usize = 1;

/// A vertex of the forward tree, with the edge that leads to it.
struct Vertex {
    factor: Option<usize>,
    axis: usize,
    extents: Extents,
    field: Option<usize>,
    children: Vec<Vertex>,
}

impl Vertex {
    fn insert(&mut self, path: &[(usize, usize)], field: usize, points_1d: usize) {
        let Some((&(axis, factor), rest)) = path.split_first() else {
            self.field = Some(field);
            return;
        };
        let existing = self.children.iter().position(|child| (child.axis, child.factor) == (axis, Some(factor)));
        let index = existing.unwrap_or_else(|| {
            let mut extents = self.extents;
            extents[axis] = points_1d;
            self.children.push(Self { factor: Some(factor), axis, extents, field: None, children: Vec::new() });
            self.children.len() - 1
        });
        self.children[index].insert(rest, field, points_1d);
    }

    /// A vertex's first child is the step next to its own, in either direction.
    fn put_z_first(&mut self) {
        self.children.sort_by_key(|child| child.axis != 2);
        self.children.iter_mut().for_each(Self::put_z_first);
    }
}

impl Schedule {
    /// The cheapest schedule for the task's interp and grad modes.
    pub(crate) fn new(spec: &BasisSpec, task: BasisTask, abilities: Abilities) -> Self {
        let walk = |derivative| Self::walk(spec, task, derivative, abilities.ends_along_z && spec.shape().dim == 3);
        let mut schedule = walk(None);
        if let Some(derivative) = &spec.collocated_derivative {
            schedule = std::cmp::min_by_key(schedule, walk(Some(derivative)), Self::cost);
        }
        schedule.stage(abilities);
        if abilities.holds_lines {
            schedule.hold_lines(task.transposed, spec.shape().q);
        }
        schedule.share_cubes(abilities.in_place);
        schedule
    }

    /// Builds the steps with a fresh cube for each intermediate result.
    fn walk(spec: &BasisSpec, task: BasisTask, collocated_derivative: Option<&Factor>, ends_along_z: bool) -> Self {
        let shape = spec.shape();
        let extents = |size| std::array::from_fn(|axis| if axis < shape.dim { size } else { 1 });
        let factors = [&spec.interp, collocated_derivative.unwrap_or(&spec.grad)];

        let mut root = Vertex { factor: None, axis: 0, extents: extents(shape.p), field: None, children: Vec::new() };
        let values = task.modes.contains(Modes::INTERP).then_some(None);
        let derivatives = (0..shape.dim).filter(|_| task.modes.contains(Modes::GRAD)).map(Some);
        for (field, derivative) in values.into_iter().chain(derivatives).enumerate() {
            let (replaced, appended) =
                if collocated_derivative.is_some() { (None, derivative) } else { (derivative, None) };
            let path: Vec<(usize, usize)> = (if ends_along_z { &[1, 0, 2] } else { &[2, 1, 0][3 - shape.dim..] })
                .iter()
                .map(|&axis| (axis, if replaced == Some(axis) { GRAD } else { INTERP }))
                .chain(appended.map(|axis| (axis, GRAD)))
                // A derivative stays even if it is the identity, so that no two fields have the same path.
                .filter(|&(_, factor)| factor == GRAD || factors[factor].structure != Structure::Identity)
                .collect();
            root.insert(&path, field, shape.q);
        }
        if ends_along_z {
            root.put_z_first();
        }

        let mut schedule = Self {
            factors: factors.map(|factor| if task.transposed { factor.transposed() } else { factor.clone() }).into(),
            steps: Vec::new(),
            cubes: 0,
            lines: 0,
            cube_extents: extents(shape.p.max(shape.q)),
        };
        if task.transposed {
            schedule.ascend(&root, Some(Place::Output(0)));
        } else {
            schedule.descend(&root, Place::Input(0));
        }
        schedule
    }

    fn fresh_cube(&mut self) -> Place {
        self.cubes += 1;
        Place::Cube(self.cubes - 1)
    }

    /// Produces the fields below a vertex whose value is at `place`.
    fn descend(&mut self, vertex: &Vertex, place: Place) {
        if let Some(field) = vertex.field.filter(|&field| place != Place::Output(field)) {
            self.steps.push(Step::copy(place, Place::Output(field), vertex.extents));
        }
        for child in &vertex.children {
            let target = match child.field {
                Some(field) if child.children.is_empty() => Place::Output(field),
                _ => self.fresh_cube(),
            };
            let step = Step::copy(place, target, vertex.extents);
            self.steps.push(Step { factor: child.factor, axis: child.axis, target_extents: child.extents, ..step });
            self.descend(child, target);
        }
    }

    /// Sums the transposed fields below a vertex, into `result` if given, and says where the sum is.
    fn ascend(&mut self, vertex: &Vertex, result: Option<Place>) -> Place {
        let mut sum = vertex.field.map(Place::Input);
        if let Some(input) = sum.filter(|_| result.is_some() || !vertex.children.is_empty()) {
            let target = result.filter(|_| vertex.children.is_empty()).unwrap_or_else(|| self.fresh_cube());
            self.steps.push(Step::copy(input, target, vertex.extents));
            sum = Some(target);
        }
        for (index, child) in vertex.children.iter().enumerate().rev() {
            let source = self.ascend(child, None);
            let target = result.filter(|_| index == 0).unwrap_or_else(|| self.fresh_cube());
            let step = Step::copy(source, target, vertex.extents);
            self.steps.push(Step {
                factor: child.factor,
                axis: child.axis,
                addend: sum,
                source_extents: child.extents,
                ..step
            });
            sum = Some(target);
        }
        sum.expect("a vertex has a field or children")
    }

    /// Multiplications, loads and stores for one element.
    fn cost(&self) -> usize {
        let step_cost = |step: &Step| {
            let (from, to) = (step.source_extents[step.axis], step.target_extents[step.axis]);
            let products =
                step.factor.map_or(0, |factor| from * to / (1 + usize::from(self.factors[factor].is_mirrored())));
            step.lines() * products + 2 * step.accesses()
        };
        self.steps.iter().map(step_cost).sum()
    }

    /// Inserts the copies that keep contractions away from the input and output.
    fn stage(&mut self, abilities: Abilities) {
        let mut body = std::mem::take(&mut self.steps);
        for index in 0..body.len() {
            let Step { factor, axis, source, source_extents, .. } = body[index];
            if matches!(source, Place::Input(_)) && factor.is_some() && axis < abilities.staged_input_axes {
                let cube = self.fresh_cube();
                self.steps.push(Step::copy(source, cube, source_extents));
                body.iter_mut().filter(|step| step.source == source).for_each(|step| step.source = cube);
            }
        }
        for step in body {
            if matches!(step.target, Place::Output(_))
                && step.factor.is_some()
                && step.axis < abilities.staged_output_axes
            {
                let cube = self.fresh_cube();
                self.steps.extend([Step { target: cube, ..step }, Step::copy(cube, step.target, step.target_extents)]);
            } else {
                self.steps.push(step);
            }
        }
        if abilities.holds_fields {
            self.steps.sort_by_key(|step| match (step.factor, step.source, step.target) {
                (None, Place::Input(_), Place::Cube(_)) => 0,
                (None, Place::Cube(_), Place::Output(_)) => 2,
                _ => 1,
            });
        }
    }

    fn hold_lines(&mut self, transposed: bool, q: usize) {
        let is_along_z = |step: &Step| match (step.factor, step.source, step.target) {
            (Some(_), ..) => step.axis == 2 && step.source_extents[..2] == [q; 2],
            (None, Place::Input(_), _) => transposed,
            (None, _, target) => matches!(target, Place::Output(_)) && !transposed,
        };
        for value in (0..self.cubes).map(Place::Cube) {
            let touches = |step: &&Step| [Some(step.source), Some(step.target), step.addend].contains(&Some(value));
            if self.steps.iter().filter(touches).all(is_along_z) {
                for step in &mut self.steps {
                    let places = [&mut step.source, &mut step.target].into_iter().chain(&mut step.addend);
                    places.filter(|place| **place == value).for_each(|place| *place = Place::Line(self.lines));
                }
                self.lines += 1;
            }
        }
    }

    /// Renumbers the cubes so that each is used again once its value is dead.
    fn share_cubes(&mut self, in_place: bool) {
        let steps = self.steps.clone();
        // The value that each shared cube holds.
        let mut held: Vec<Place> = Vec::new();
        for (index, step) in self.steps.iter_mut().enumerate() {
            let is_dead_from = |value: Place, first: usize| {
                steps[first..].iter().all(|step| step.source != value && step.addend != Some(value))
            };
            let cube_of = |value: Place| held.iter().position(|&other| other == value);
            let source = Some(step.source).filter(|&source| in_place && is_dead_from(source, index + 1));
            let reused = (step.addend.into_iter().chain(source).find_map(cube_of))
                .or_else(|| held.iter().position(|&value| is_dead_from(value, index)));

            step.source = cube_of(step.source).map_or(step.source, Place::Cube);
            step.addend = step.addend.map(|addend| cube_of(addend).map_or(addend, Place::Cube));
            if let Place::Cube(_) = step.target {
                let cube = reused.unwrap_or(held.len());
                held.resize(held.len().max(cube + 1), step.target);
                held[cube] = std::mem::replace(&mut step.target, Place::Cube(cube));
            }
        }
        self.cubes = held.len();
    }

    /// A few words for the log.
    pub(crate) fn summary(&self) -> String {
        let used: Vec<&Factor> = self.steps.iter().filter_map(|step| Some(&self.factors[step.factor?])).collect();
        let mirrored = used.iter().filter(|factor| factor.is_mirrored()).count();
        format!("{mirrored} even-odd and {} dense contractions", used.len() - mirrored)
    }
}
