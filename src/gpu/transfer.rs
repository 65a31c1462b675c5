//! Restrictions on their own.

use std::ptr::null;
use std::sync::Arc;

use super::Driver;
use super::runtime::{Family, Runtime};
use super::source::arguments;
use crate::error::Result;
use crate::scalar::ScalarType;
use crate::spec::{Motion, OrientationRow, Transfer};

const THREADS: usize = 256;

arguments! {
    struct TransferArguments {
        count: usize = "size_type",
        size: usize = "size_type",
        components: usize = "size_type",
        add: u32 = "unsigned",
        offsets: *const u32 = "const unsigned *",
        orientation: *const OrientationRow = "const unsigned *",
        starts: *const u32 = "const unsigned *",
        places: *const u32 = "const unsigned *",
        nodes: *mut u8 = "real *",
        node_entry: usize = "size_type",
        node_component: usize = "size_type",
        node_element: usize = "size_type",
        elements: *mut u8 = "real *",
        entry: usize = "size_type",
        component: usize = "size_type",
        element: usize = "size_type",
    }
}

pub(super) struct Transfers<D: Driver>(Family<D, TransferArguments>);

impl<D: Driver> Transfers<D> {
    pub(super) fn new(runtime: Arc<Runtime<D>>) -> Self {
        Self(Family::new(runtime, THREADS, include_str!("kernels/transfer.cuh")))
    }

    /// # Safety
    /// As for [`Backend::transfer`](crate::backend::Backend::transfer).
    pub(super) unsafe fn run(
        &self,
        scalar: ScalarType,
        transfer: &Transfer,
        nodes: *mut u8,
        elements: *mut u8,
    ) -> Result<()> {
        let Transfer { motion, add, shape, offsets, orientation, node_strides, element_strides } = *transfer;
        let all = (shape.elements * shape.size, offsets, null(), null());
        let (name, call, rows, (count, offsets, starts, places)) = match motion {
            Motion::Gather => ("gather", "move<true>", "", all),
            Motion::Scatter => ("scatter", "move<false>", "", all),
            Motion::AddInOrder => unreachable!("a GPU does not ask for it"),
            Motion::Sum(rows) => ("sum", "sum", "starts, places, ", (rows.count, rows.nodes, rows.starts, rows.places)),
        };
        let kernel = self.0.kernel(name, scalar, |source| {
            source.statement(format!(
                "{call}(block * THREADS + threadIdx.x, count, size, components, add, offsets, orientation, {rows}nodes, \
                 {{node_entry, node_component, node_element}}, elements, {{entry, component, element}})"
            ));
        })?;
        let arguments = TransferArguments {
            count,
            size: shape.size,
            components: shape.components,
            add: add.into(),
            offsets,
            orientation,
            starts,
            places,
            nodes,
            node_entry: node_strides.entry,
            node_component: node_strides.component,
            node_element: node_strides.element,
            elements,
            entry: element_strides.entry,
            component: element_strides.component,
            element: element_strides.element,
        };
        // SAFETY: the kernel touches only the entries that the transfer describes.
        unsafe { kernel.launch(count.div_ceil(THREADS), arguments) }
    }
}
