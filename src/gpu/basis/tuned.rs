//! One kernel for a whole schedule, with the matrices as literals and the intermediate results in shared memory.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::barriers::{is_asynchronous, waits};
use super::padding::{CubeLayout, Search};
use crate::backend::BasisKernel;
use crate::error::Result;
use crate::gpu::runtime::{Kernel, Runtime};
use crate::gpu::source::{Source, arguments};
use crate::gpu::{Capabilities, Driver, LaunchShape};
use crate::spec::matrix::Structure;
use crate::spec::schedule::{Abilities, Extents, Place, Schedule, Step};
use crate::spec::{BasisShape, BasisSpec, BasisTask, Batch, Layout, Strides};

/// The longest line, by dimension. Past it, a line outgrows the registers or its literals take too long to compile.
const MAX_LINE: [usize; 3] = [64, 32, 32];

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
        if p.max(q) > MAX_LINE[dim - 1] {
            return Err(format!("lines are longer than {}", MAX_LINE[dim - 1]));
        }
        let value_bytes = spec.scalar().size();
        shape.threads = shape.threads.clamp(1, device.max_threads);
        shape.elements = shape.elements.clamp(1, device.max_shared_bytes);
        loop {
            let LaunchShape { staged_input_axes, staged_output_axes, .. } = shape;
            let schedule =
                Schedule::new(spec, task, Abilities { in_place: true, staged_input_axes, staged_output_axes });
            let search = Search::new(&schedule, shape, task.layout == Layout::ElementFastest, value_bytes);
            let max_size = (device.max_shared_bytes / value_bytes).checked_div(schedule.cubes).unwrap_or(usize::MAX);
            if search.unpadded().size <= max_size {
                return Ok(Self { spec, task, shape, cube: search.best(max_size), schedule });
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
        let mut source =
            Source::new(&name, self.spec.scalar(), self.shape.threads, include_str!("../kernels/contraction.cuh"));
        source.shared_bytes = schedule.cubes * cube.size * self.spec.scalar().size();
        source.constant("unsigned ELEMENTS", self.shape.elements);
        source.constant("bool ELEMENT_FASTEST", self.task.layout == Layout::ElementFastest);

        for index in schedule.steps.iter().filter_map(|step| step.factor).collect::<BTreeSet<_>>() {
            let factor = &schedule.factors[index];
            let structure = match factor.structure {
                Structure::Even => "EVEN",
                Structure::Odd => "ODD",
                Structure::Dense | Structure::Identity => "DENSE",
            };
            let (rows, cols) = (factor.matrix.rows, factor.matrix.cols);
            source.table(&format!("table{index}"), &factor.coefficients());
            source.statement(format!("const Matrix<{rows}, {cols}, {structure}> matrix{index}{{table{index}}}"));
        }
        for index in 0..schedule.cubes {
            let ([x, y, z, element], offset) = (cube.strides, index * cube.size);
            source.statement(format!(
                "const Cube<{x}, {y}, {z}, {element}> cube{index}{{reinterpret_cast<real *>(shared_memory) + {offset}}}"
            ));
        }
        // The components and the strides between elements are the same for any number of elements.
        let batch = Batch::new(self.spec.shape(), self.task, 1);
        source.statement(format!("const Tile<{}> tile(block, elements)", batch.components));

        for (step, wait) in schedule.steps.iter().zip(waits(&schedule.steps)) {
            if wait.for_copies {
                source.statement("finish_copies()");
            }
            if wait.barrier {
                source.statement("__syncthreads()");
            }
            source.statement(self.call(step, batch));
        }
        source
    }

    fn call(&self, step: &Step, batch: Batch) -> String {
        let field = |array: &str, strides: Strides, index: usize| {
            format!("tile.field<{}>({array}, {index} * {array}_field, {array}_component, elements)", strides.element)
        };
        let view = |place| match place {
            Place::Input(index) => field("input", batch.input, index),
            Place::Output(index) => field("output", batch.output, index),
            Place::Cube(index) => format!("cube{index}"),
        };
        let extents = |[x, y, z]: Extents| format!("Extents<{x}, {y}, {z}>");
        let (from, to) = (extents(step.source_extents), extents(step.target_extents));
        let (source, target) = (view(step.source), view(step.target));
        let add = self.task.add && matches!(step.target, Place::Output(_));
        match step.factor {
            Some(index) => {
                let (axis, addend) = (step.axis, step.addend.map_or_else(|| "NoAddend{}".to_owned(), view));
                format!(
                    "contract<{axis}, {from}, {to}, {add}>(tile.elements, matrix{index}, {source}, {target}, {addend})"
                )
            }
            None if is_asynchronous(step) => format!("load<{from}>(tile.elements, {source}, {target})"),
            None => format!("store<{to}, {add}>(tile.elements, {source}, {target})"),
        }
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
