//! One kernel for a whole schedule, with the matrices as literals and the intermediate results in shared memory.

use std::sync::Arc;

use crate::backend::BasisKernel;
use crate::error::Result;
use crate::gpu::barriers::Barriers;
use crate::gpu::padding::{CubeLayout, Cubes, Nesting, Search};
use crate::gpu::runtime::{Kernel, Runtime};
use crate::gpu::source::{Source, arguments};
use crate::gpu::steps::{Steps, TEMPLATES, check_lines, declare_cube};
use crate::gpu::{Capabilities, Driver, LaunchShape};
use crate::spec::schedule::{Abilities, Place, Schedule};
use crate::spec::{BasisShape, BasisSpec, BasisTask, Batch, Layout, Strides};

arguments! {
    struct TunedArguments {
        input: *const u8 = "const real *",
        output: *mut u8 = "real *",
        elements: usize = "size_type",
        input_field: usize = "size_type",
        input_component: usize = "size_type",
        output_field: usize = "size_type",
        output_component: usize = "size_type",
    }
}

/// A schedule with a launch shape that fits the device.
pub(super) struct Plan<'a> {
    spec: &'a BasisSpec,
    task: BasisTask,
    shape: LaunchShape,
    schedule: Schedule,
    cubes: Cubes,
    cube: CubeLayout,
}

pub(super) struct Tuned<D: Driver> {
    kernel: Kernel<D, TunedArguments>,
    shape: BasisShape,
    task: BasisTask,
    tile_elements: usize,
    description: String,
}

impl<'a> Plan<'a> {
    /// Shrinks the shape until it fits, or says why no tuned kernel can.
    pub(super) fn new(
        device: &Capabilities,
        spec: &'a BasisSpec,
        task: BasisTask,
        mut shape: LaunchShape,
    ) -> std::result::Result<Self, String> {
        let BasisShape { dim, p, q, .. } = spec.shape();
        check_lines(dim, p.max(q))?;
        let value_bytes = spec.scalar().size();
        shape.threads = shape.threads.clamp(1, device.max_threads);
        shape.elements = shape.elements.clamp(1, device.max_shared_bytes);
        loop {
            let LaunchShape { staged_input_axes, staged_output_axes, .. } = shape;
            let schedule = Schedule::new(
                spec,
                task,
                Abilities { in_place: true, staged_input_axes, staged_output_axes, ..Abilities::default() },
            );
            let cubes = Cubes {
                extents: schedule.cube_extents,
                components: 1,
                elements: shape.elements,
                nesting: if task.layout == Layout::ElementFastest {
                    Nesting::ElementFastest
                } else {
                    Nesting::ElementMajor
                },
                value_bytes,
            };
            let max_size = (device.max_shared_bytes / value_bytes).checked_div(schedule.cubes).unwrap_or(usize::MAX);
            if cubes.unpadded().size <= max_size {
                let cube = Search::new(cubes, &schedule.steps, &[]).best(max_size);
                return Ok(Self { spec, task, shape, cubes, cube, schedule });
            } else if shape.elements > 1 {
                shape.elements /= 2;
            } else if staged_input_axes + staged_output_axes > 0 {
                // Each staged field holds a cube.
                shape.staged_input_axes = staged_input_axes.saturating_sub(1);
                shape.staged_output_axes = staged_output_axes.saturating_sub(1);
            } else {
                return Err(format!("an element does not fit {} bytes of shared memory", device.max_shared_bytes));
            }
        }
    }

    pub(super) fn build<D: Driver>(&self, runtime: &Arc<Runtime<D>>) -> Result<Tuned<D>> {
        let (source, LaunchShape { elements, threads, .. }) = (self.source(), self.shape);
        let description = format!(
            "tuned kernel, blocks of {elements} elements, {threads} threads and {} shared bytes, {}",
            source.shared_bytes,
            self.schedule.summary()
        );
        Ok(Tuned {
            kernel: runtime.build(&source)?,
            shape: self.spec.shape(),
            task: self.task,
            tile_elements: elements,
            description,
        })
    }

    fn source(&self) -> Source<TunedArguments> {
        let (BasisShape { dim, p, q, .. }, Self { schedule, cube, .. }) = (self.spec.shape(), self);
        let name = format!("basis_{dim}d_p{p}_q{q}_{}", self.task).replace([' ', '-', '+'], "_");
        let mut source = Source::new(&name, self.spec.scalar(), self.shape.threads, TEMPLATES);
        source.shared_bytes = schedule.cubes * cube.size * self.spec.scalar().size();
        source.constant("unsigned ELEMENTS", self.shape.elements);
        source.constant("bool ELEMENT_FASTEST", self.task.layout == Layout::ElementFastest);
        for index in 0..schedule.cubes {
            declare_cube(&mut source, index, *cube, "reinterpret_cast<real *>(shared_memory)", index * cube.size);
        }
        // The components and the strides between elements are the same for any number of elements.
        let batch = Batch::new(self.spec.shape(), self.task, 1);
        source.statement(format!("const Tile<{}> tile(block, elements)", batch.components));

        let view = |array: &str, strides: Strides, index: usize| {
            format!("tile.field<{}>({array}, {index} * {array}_field, {array}_component, elements)", strides.element)
        };
        let field = |place| match place {
            Place::Input(index) => view("input", batch.input, index),
            Place::Output(index) | Place::Cube(index) | Place::Line(index) => view("output", batch.output, index),
        };
        let steps = Steps {
            schedule,
            name: "basis",
            cubes: self.cubes,
            layout: *cube,
            first_cube: 0,
            adds: self.task.add,
            field: &field,
        };
        steps.write(&mut source, &mut Barriers::default());
        source
    }
}

impl<D: Driver> BasisKernel for Tuned<D> {
    fn description(&self) -> String {
        self.description.clone()
    }

    unsafe fn apply(&self, elements: usize, input: *const u8, output: *mut u8) -> Result<()> {
        let batch = Batch::new(self.shape, self.task, elements);
        let arguments = TunedArguments {
            input,
            output,
            elements: batch.elements,
            input_field: batch.input.field,
            input_component: batch.input.component,
            output_field: batch.output.field,
            output_component: batch.output.component,
        };
        // SAFETY: each block touches one component of its own elements, within the batch.
        unsafe { self.kernel.launch(batch.elements.div_ceil(self.tile_elements) * batch.components, arguments) }
    }
}
