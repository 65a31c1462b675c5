//! Any size: one launch for each contraction, on a bounded chunk of elements, through global memory.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::{BasisKernel, Device};
use crate::error::Result;
use crate::gpu::Driver;
use crate::gpu::runtime::{Kernel, Runtime, Scratch};
use crate::gpu::source::{Source, arguments};
use crate::scalar::ScalarType;
use crate::spec::schedule::{Abilities, Place, Schedule, Step};
use crate::spec::{BasisShape, BasisSpec, BasisTask, Batch, Layout, Memory, Strides};

const THREADS: usize = 256;
/// The size of a chunk's cube, unless one element is larger. Several of them fit the second-level cache.
const CUBE_BYTES: usize = 8 << 20;

arguments! {
    struct GeneralArguments {
        matrix: *const u8 = "const real *",
        rows: u32 = "unsigned",
        cols: u32 = "unsigned",
        inner: u32 = "unsigned",
        entries: u32 = "unsigned",
        elements: u32 = "unsigned",
        add: u32 = "unsigned",
        source: *const u8 = "real *",
        source_element: usize = "size_type",
        source_entry: usize = "size_type",
        target: *const u8 = "real *",
        target_element: usize = "size_type",
        target_entry: usize = "size_type",
        addend: *const u8 = "real *",
        addend_element: usize = "size_type",
        addend_entry: usize = "size_type",
    }
}

pub(super) struct General<D: Driver> {
    kernel: Kernel<D, GeneralArguments>,
    /// The matrices, then the cubes. Its size is fixed, so captured graphs stay valid.
    scratch: Mutex<Scratch<D>>,
    schedule: Schedule,
    scalar: ScalarType,
    shape: BasisShape,
    task: BasisTask,
    /// Where each matrix starts, and then where the cubes do, in values.
    offsets: Vec<usize>,
    chunk_elements: usize,
    reason: String,
}

/// A run of elements of one component.
#[derive(Clone, Copy)]
struct Chunk {
    component: usize,
    first: usize,
    elements: usize,
}

impl<D: Driver> General<D> {
    pub(super) fn new(runtime: &Arc<Runtime<D>>, spec: &BasisSpec, task: BasisTask, reason: String) -> Result<Self> {
        runtime.refuse_capture("the first application of a basis this large")?;
        let (scalar, schedule) = (spec.scalar(), Schedule::new(spec, task, Abilities::default()));
        let mut source = Source::new("basis_general", scalar, THREADS, include_str!("../kernels/general.cuh"));
        source.constant("bool ELEMENT_FASTEST", task.layout == Layout::ElementFastest);
        let views = ["source", "target", "addend"].map(|name| format!("{{{name}, {name}_element, {name}_entry}}"));
        source.statement(format!(
            "contract_any(block, matrix, rows, cols, inner, entries, elements, {}, add)",
            views.join(", ")
        ));
        let kernel = runtime.build(&source)?;

        let (mut matrices, mut offsets) = (Vec::new(), vec![0]);
        for factor in &schedule.factors {
            matrices.extend(scalar.encode(factor.matrix.transposed().values));
            offsets.push(matrices.len() / scalar.size());
        }
        let element_bytes = schedule.cube_extents.iter().product::<usize>() * scalar.size();
        let chunk_elements = (CUBE_BYTES / element_bytes).max(1);
        let scratch = runtime.scratch(matrices.len() + schedule.cubes * chunk_elements * element_bytes)?;
        // SAFETY: the scratch starts with room for the matrices, which outlive the wait below.
        unsafe { runtime.transfer(Memory::Device, scratch.pointer, matrices.as_ptr(), matrices.len())? };
        runtime.synchronize()?;
        Ok(Self {
            kernel,
            scratch: Mutex::new(scratch),
            schedule,
            scalar,
            shape: spec.shape(),
            task,
            offsets,
            chunk_elements,
            reason,
        })
    }

    fn arguments(
        &self,
        step: &Step,
        batch: Batch,
        chunk: Chunk,
        [input, output, scratch]: [*const u8; 3],
    ) -> GeneralArguments {
        let at = |array: *const u8, offset: usize| array.wrapping_add(offset * self.scalar.size());
        let field = |array, strides: Strides, index: usize| {
            let offset = index * strides.field + chunk.component * strides.component + chunk.first * strides.element;
            (at(array, offset), strides.element, strides.entry)
        };
        let cube_size: usize = self.schedule.cube_extents.iter().product();
        let view = |place| match place {
            Place::Line(_) => unreachable!("the general path holds no lines"),
            Place::Input(index) => field(input, batch.input, index),
            Place::Output(index) => field(output, batch.output, index),
            Place::Cube(index) => {
                let start =
                    at(scratch, self.offsets[self.schedule.factors.len()] + index * self.chunk_elements * cube_size);
                if self.task.layout == Layout::ElementFastest {
                    (start, 1, chunk.elements)
                } else {
                    (start, cube_size, 1)
                }
            }
        };
        let (source, source_element, source_entry) = view(step.source);
        let (target, target_element, target_entry) = view(step.target);
        let (addend, addend_element, addend_entry) = step.addend.map_or((std::ptr::null(), 0, 0), view);
        // A chunk has at most 512³ values, so these counts fit.
        GeneralArguments {
            matrix: step.factor.map_or(std::ptr::null(), |index| at(scratch, self.offsets[index])),
            rows: step.target_extents[step.axis] as u32,
            cols: step.source_extents[step.axis] as u32,
            inner: step.source_extents[..step.axis].iter().product::<usize>() as u32,
            entries: step.target_extents.iter().product::<usize>() as u32,
            elements: chunk.elements as u32,
            add: u32::from(self.task.add && matches!(step.target, Place::Output(_))),
            source,
            source_element,
            source_entry,
            target,
            target_element,
            target_entry,
            addend,
            addend_element,
            addend_entry,
        }
    }
}

impl<D: Driver> BasisKernel for General<D> {
    fn description(&self) -> String {
        format!("general path, as {}", self.reason)
    }

    unsafe fn apply(&self, elements: usize, input: *const u8, output: *mut u8) -> Result<()> {
        let batch = Batch::new(self.shape, self.task, elements);
        // Holding the lock keeps another thread's launches out from between ours.
        let scratch = self.scratch.lock();
        for component in 0..batch.components {
            for first in (0..batch.elements).step_by(self.chunk_elements) {
                let chunk = Chunk { component, first, elements: self.chunk_elements.min(batch.elements - first) };
                for step in &self.schedule.steps {
                    let arguments = self.arguments(step, batch, chunk, [input, output, scratch.pointer]);
                    let blocks = (chunk.elements * arguments.entries as usize).div_ceil(THREADS);
                    // SAFETY: the views cover the chunk's elements, within the batch and the scratch.
                    unsafe { self.kernel.launch(blocks, arguments)? };
                }
            }
        }
        Ok(())
    }
}
