//! A dense basis alone, or a basis at arbitrary points: an operator whose function copies, swept over the components.

use super::recent::Recent;
use super::sweep::{Sweep, Window};
use super::{Operand, Operator, Points};
use crate::backend::BasisKernel;
use crate::basis::Basis;
use crate::error::{Result, ensure};
use crate::function::{Number, Physics, Point};
use crate::spec::{
    BasisSpec, BasisTask, FieldMode, Layout, Modes, RestrictionShape, RestrictionSpec, Signature, Strides,
};

const FEW_POINTS: usize = 1024;

/// Copies the inputs' values to the outputs, in order. It holds the sizes of the fields on each side.
pub(super) struct Restack(pub(super) [Vec<usize>; 2]);

impl Physics for Restack {
    #[inline(always)]
    fn evaluate<R: Number>(&self, point: &mut impl Point<R>) {
        let (mut output, mut place) = (0, 0);
        for (input, &size) in self.0[0].iter().enumerate() {
            for index in 0..size {
                point.set_output(output, place, point.input(input, index));
                (output, place) = if place + 1 == self.0[1][output] { (output + 1, 0) } else { (output, place + 1) };
            }
        }
    }
}

/// What a task is applied to.
#[derive(Clone, PartialEq)]
pub(crate) enum Extent {
    Elements(usize),
    Points(Points),
}

pub(crate) struct Standalone {
    /// With one component.
    basis: Basis,
    components: usize,
    task: BasisTask,
    sweeps: Recent<Extent, Sweep>,
    /// A host that visits its elements one by one has many numbers of points, each with a small sweep.
    small_sweeps: Recent<Extent, Sweep, 128>,
}

impl Standalone {
    pub(crate) fn new(basis: &Basis, task: BasisTask) -> Self {
        let (spec, context) = (basis.spec(), basis.context());
        let basis = context.basis(BasisSpec::with_components(spec.clone(), 1));
        Self {
            basis,
            components: spec.shape().components,
            task,
            sweeps: Recent::default(),
            small_sweeps: Recent::default(),
        }
    }

    fn build(&self, extent: &Extent) -> Result<Sweep> {
        let (Self { basis, components, task, .. }, spec) = (self, self.basis.spec());
        let (context, scalar, shape, fields) = (basis.context(), spec.scalar(), spec.shape(), spec.fields(task.modes));
        let window = |[elements, size, components]: [usize; 3], strides: Strides, step: usize| {
            let shape = RestrictionShape { elements, size, components, len: 0 };
            let own = RestrictionSpec::tightly_strided(shape, [strides.entry, strides.field, strides.element])?;
            Window::new(context.restriction(own)?, scalar, step as isize)
        };
        let (elements, [groups, size], layout) = match extent {
            &Extent::Elements(elements) => (elements, [elements, shape.points()], task.layout.of_points()),
            Extent::Points(points) => (points.elements(), [points.slots(), 1], Layout::ComponentMajor),
        };
        let of_points = |components: usize, fields: usize| match extent {
            Extent::Points(points) if points.is_interlaced => {
                Strides { field: 1, component: fields, element: components * fields, entry: 0 }
            }
            _ => layout.node_strides(groups, components, size),
        };
        let (at_nodes, at_points) =
            (task.layout.node_strides(elements, *components, shape.nodes()), of_points(*components, fields));
        let mut windows = vec![
            window([elements, shape.nodes(), 1], at_nodes, at_nodes.component)?,
            window([groups, size, fields], at_points, at_points.component)?,
        ];

        let field = |modes: Modes| (modes.to_string(), spec.fields(modes), FieldMode::of(modes).expect("one mode"));
        let mut sides = [task.modes.iter().map(field).collect(), vec![("points".to_owned(), fields, FieldMode::None)]];
        sides.rotate_left(task.transposed.into());
        let signature =
            sides[0].iter().fold(Signature::default(), |all, (name, size, mode)| all.input(name, *size, *mode));
        let signature = sides[1].iter().fold(signature, |all, (name, size, mode)| all.output(name, *size, *mode));
        let copy = Restack(sides.each_ref().map(|side| side.iter().map(|&(_, size, _)| size).collect()));
        let mut builder =
            Operator::builder(&context.physics(scalar, signature, copy)?).field("points", windows[1].operand());
        for modes in task.modes {
            builder = builder.field(&modes.to_string(), Operand::with_basis(windows[0].operand(), basis));
        }
        if let Extent::Points(points) = extent {
            windows.push(window([groups, 1, shape.dim], of_points(1, shape.dim), 0)?);
            builder = builder.at_points(points, windows[2].operand());
        }
        let sweep = Sweep::new(builder.part()?, *components, windows);
        // An unfused operator would apply the basis alone again.
        ensure!(sweep.part.is_fused()?, Unsupported, "the {} backend cannot apply this basis", context.backend_name());
        Ok(sweep)
    }

    /// # Safety
    /// The arrays are leased in the backend's memory and hold the task's data, of which the output has `output_len`
    /// entries. It meets neither of the others.
    pub(crate) unsafe fn run(
        &self,
        extent: Extent,
        [input, coordinates]: [*const u8; 2],
        output: *mut u8,
        output_len: usize,
    ) -> Result<()> {
        let (context, build) = (self.basis.context(), |extent: &Extent| self.build(extent));
        let sweep = match &extent {
            Extent::Points(points) if points.elements() == 1 && points.slots() <= FEW_POINTS => {
                self.small_sweeps.get(context, extent, build)
            }
            _ => self.sweeps.get(context, extent, build),
        }?;
        let [nodes, points] =
            if self.task.transposed { [output, input.cast_mut()] } else { [input.cast_mut(), output] };
        // SAFETY: the caller's promise, and the components' entries are disjoint.
        unsafe {
            sweep.run(&[nodes, points, coordinates.cast_mut()], self.task.add || sweep.ready(output, output_len)?)
        }
    }
}

impl BasisKernel for Standalone {
    fn description(&self) -> String {
        "an operator that copies".to_owned()
    }

    unsafe fn apply(&self, elements: usize, input: *const u8, output: *mut u8) -> Result<()> {
        let output_len = self.basis.lengths(self.task, elements)?.1 * self.components;
        // SAFETY: the requirements are this method's.
        unsafe { self.run(Extent::Elements(elements), [input, std::ptr::null()], output, output_len) }
    }
}
