//! Writing a schedule's matrices, cubes and steps as calls of the templates in `contraction.cuh`.

use std::collections::BTreeSet;

use super::barriers::{Barriers, Touch};
use super::padding::{CubeLayout, Cubes, Order, Walk};
use super::source::Source;
use crate::spec::matrix::Structure;
use crate::spec::schedule::{Extents, Place, Schedule, Step};

pub(super) const TEMPLATES: &str = include_str!("kernels/contraction.cuh");

/// The longest line, by dimension. Past it, a line outgrows the registers or its literals take too long to compile.
const MAX_LINE: [usize; 3] = [64, 32, 32];

/// Refuses lines that a thread cannot hold.
pub(super) fn check_lines(dim: usize, longest: usize) -> Result<(), String> {
    if longest > MAX_LINE[dim - 1] { Err(format!("lines are longer than {}", MAX_LINE[dim - 1])) } else { Ok(()) }
}

pub(super) fn extents([x, y, z]: Extents, components: usize) -> String {
    format!("Extents<{x}, {y}, {z}, {components}>")
}

/// Declares `cube{index}`, `offset` values into `memory`.
pub(super) fn declare_cube<A>(source: &mut Source<A>, index: usize, layout: CubeLayout, memory: &str, offset: usize) {
    let [x, y, z, element, component] = layout.strides;
    source.statement(format!("const Cube<{x}, {y}, {z}, {element}, {component}> cube{index}{{{memory} + {offset}}}"));
}

/// A schedule's place in a kernel.
pub(super) struct Steps<'a> {
    pub(super) schedule: &'a Schedule,
    /// Sets its matrices apart from those of the kernel's other schedules.
    pub(super) name: &'a str,
    pub(super) cubes: Cubes,
    pub(super) layout: CubeLayout,
    /// The kernel's number for its cube 0.
    pub(super) first_cube: usize,
    /// Whether it adds to its output.
    pub(super) adds: bool,
    /// The view of a field of its input or output.
    pub(super) field: &'a dyn Fn(Place) -> String,
}

impl Steps<'_> {
    pub(super) fn write<A>(&self, source: &mut Source<A>, barriers: &mut Barriers) {
        let (name, steps) = (self.name, &self.schedule.steps);
        for index in steps.iter().filter_map(|step| step.factor).collect::<BTreeSet<_>>() {
            let factor = &self.schedule.factors[index];
            let structure = match factor.structure {
                Structure::Even => "EVEN",
                Structure::Odd => "ODD",
                Structure::Dense => "DENSE",
                Structure::Identity => "IDENTITY",
            };
            let (rows, cols) = (factor.matrix.rows, factor.matrix.cols);
            source.matrix(&format!("{name}_table{index}"), &factor.coefficients());
            source.statement(format!(
                "const Matrix<{rows}, {cols}, {structure}> {name}_matrix{index}{{{name}_table{index}}}"
            ));
        }
        for step in steps {
            let order = Order::of(step, self.cubes.components, self.cubes.nesting);
            let lines = match order {
                Order::Listed => {
                    let starts =
                        self.cubes.deal(Walk::of(step, step.source_extents, order), self.layout, source.threads);
                    source.list(&starts)
                }
                _ => format!("{order:?}{{}}"),
            };
            let touch = Touch::of(step, self.first_cube, order);
            let call = self.call(step, &lines, touch.is_asynchronous);
            barriers.before(touch).iter().for_each(|wait| source.statement(wait));
            source.statement(call);
        }
    }

    pub(super) fn view(&self, place: Place) -> String {
        match place {
            Place::Cube(index) => format!("cube{}", self.first_cube + index),
            Place::Line(index) => format!("{}_line{index}.view()", self.name),
            Place::Input(_) | Place::Output(_) => (self.field)(place),
        }
    }

    fn call(&self, step: &Step, lines: &str, is_asynchronous: bool) -> String {
        let [from, to] = [step.source_extents, step.target_extents].map(|sizes| extents(sizes, self.cubes.components));
        let (source, target) = (self.view(step.source), self.view(step.target));
        let add = self.adds && matches!(step.target, Place::Output(_));
        match step.factor {
            Some(index) => {
                let (name, axis) = (self.name, step.axis);
                let addend = step.addend.map_or_else(|| "NoAddend{}".to_owned(), |place| self.view(place));
                format!(
                    "contract<{axis}, {from}, {to}, {add}>({lines}, tile.elements, {name}_matrix{index}, {source}, {target}, {addend})"
                )
            }
            None if is_asynchronous => format!("load<{from}>(tile.elements, {source}, {target})"),
            None => format!("store<{to}, {add}>(tile.elements, {source}, {target})"),
        }
    }
}
