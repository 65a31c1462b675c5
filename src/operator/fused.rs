//! Handing a whole operator to the backend, and leasing what its kernel touches.

use std::ptr::null_mut;
use std::sync::Arc;

use super::per_field::{PerField, try_extend};
use crate::Basis;
use crate::backend::{Fusion, OperatorKernel};
use crate::error::Result;
use crate::function::Function;
use crate::restriction::Restriction;
use crate::spec::matrix::Structure;
use crate::spec::{Binding, Bindings, FieldMode, OperatorSpec, Port};
use crate::vector::{Access, Vector};

/// One field's way to the points. `vector` is an index into the call's inputs or outputs.
#[derive(Clone)]
pub(super) struct Route {
    pub(super) mode: FieldMode,
    pub(super) restriction: Option<Restriction>,
    pub(super) basis: Option<Basis>,
    pub(super) vector: usize,
    /// As [`Port::step`].
    pub(super) step: isize,
}

/// A vector that a call writes, and whether its old values are of no use.
pub(super) type Target<'a> = (&'a Vector, bool);

pub(crate) struct Fused {
    kernel: Box<dyn OperatorKernel>,
    /// For the inputs and for the outputs, the ports and their restrictions.
    ports: [Vec<(Port, Restriction)>; 2],
    /// Whether its outputs are windows, whose entries between the restrictions' are not its own.
    is_swept: bool,
}

/// Gives fields with the same vector, restriction and basis one port.
fn merge(routes: &[Route]) -> Vec<(Port, Restriction)> {
    let mut ports: Vec<(Port, Restriction)> = Vec::new();
    for (field, route) in routes.iter().enumerate() {
        let Some(restriction) = &route.restriction else { continue };
        let (basis, is_grad) = (route.basis.as_ref().map(Basis::shared_spec), route.mode.is_derivative());
        let fits = |(port, _): &(Port, Restriction)| {
            let same_basis = port.basis.as_ref().zip(basis).is_some_and(|(a, b)| Arc::ptr_eq(a, b));
            let is_free = if is_grad { port.derivatives } else { port.values }.is_none();
            is_free && same_basis && port.vector == route.vector && Arc::ptr_eq(&port.restriction, restriction.spec())
        };
        let index = ports.iter().position(fits).unwrap_or_else(|| {
            let (spec, basis) = (restriction.spec().clone(), basis.cloned());
            let port = Port {
                restriction: spec,
                basis,
                values: None,
                derivatives: None,
                vector: route.vector,
                is_exclusive: false,
                step: route.step,
            };
            ports.push((port, restriction.clone()));
            ports.len() - 1
        });
        *(if is_grad { &mut ports[index].0.derivatives } else { &mut ports[index].0.values }) = Some(field);
    }
    for (port, _) in &mut ports {
        port.basis.take_if(|basis| port.derivatives.is_none() && basis.interp.structure == Structure::Identity);
    }
    ports
}

/// The ports of the outputs, each knowing whether it has its entries to itself.
pub(super) fn output_ports(routes: &[Route]) -> Vec<(Port, Restriction)> {
    let mut ports = merge(routes);
    let vectors: Vec<usize> = ports.iter().map(|(port, _)| port.vector).collect();
    for (port, _) in &mut ports {
        port.is_exclusive =
            vectors.iter().filter(|&&vector| vector == port.vector).count() == 1 && port.restriction.stores_once();
    }
    ports
}

impl Fused {
    /// The fused operator, or why the backend has none.
    pub(super) fn new(
        function: &Function,
        [elements, points]: [usize; 2],
        inputs: &[Route],
        outputs: Vec<(Port, Restriction)>,
        columns: Option<usize>,
        is_at_points: bool,
    ) -> Result<std::result::Result<Self, String>> {
        let weights = inputs.iter().enumerate().filter(|(_, route)| route.mode == FieldMode::Weight);
        let weights =
            weights.filter_map(|(field, route)| Some((field, route.basis.as_ref()?.shared_spec().clone()))).collect();
        let ports = [merge(inputs), outputs];
        let [inputs, outputs] = ports.each_ref().map(|ports| ports.iter().map(|(port, _)| port.clone()).collect());
        let spec = OperatorSpec {
            function: function.spec.clone(),
            elements,
            points,
            inputs,
            weights,
            outputs,
            columns: columns.unwrap_or(1),
            is_at_points,
        };
        Ok(match function.context.backend().operator_kernel(&spec)? {
            Fusion::Fused(kernel) => Ok(Self { kernel, ports, is_swept: columns.is_some() }),
            Fusion::Impossible(reason) => Err(reason),
        })
    }

    pub(super) fn description(&self) -> String {
        self.kernel.description()
    }

    pub(super) fn is_exclusive(&self) -> bool {
        self.ports[1].iter().all(|(port, _)| port.is_exclusive)
    }

    /// Moves the restrictions' arrays to where the backend computes.
    pub(super) fn upload(&self) -> Result<()> {
        self.ports.iter().flatten().try_for_each(|(_, own)| {
            own.offsets(own.context().memory()).and_then(|_| own.orientation(own.context().memory())).map(drop)
        })
    }

    pub(super) fn kernel(&self) -> &dyn OperatorKernel {
        &*self.kernel
    }

    /// Appends the ports' bindings, given each input's array, and each output's with whether it is overwritten.
    #[inline(always)]
    pub(super) fn bind(
        &self,
        function: &Function,
        bound: &mut [PerField<Binding>; 2],
        input: impl Fn(usize) -> *mut u8,
        output: impl Fn(usize) -> (*mut u8, bool),
    ) -> Result<()> {
        let memory = function.context.memory();
        for (ports, is_output) in self.ports.iter().zip([false, true]) {
            for (Port { vector, .. }, restriction) in ports {
                let (array, overwrites) = if is_output { output(*vector) } else { (input(*vector), false) };
                bound[usize::from(is_output)].push(Binding {
                    values: restriction.first_entry(array, function.spec.scalar),
                    offsets: restriction.offsets(memory)?,
                    orientation: restriction.orientation(memory)?,
                    overwrites,
                });
            }
        }
        Ok(())
    }

    /// The vectors have been checked against their restrictions and each other.
    pub(super) fn apply(&self, function: &Function, inputs: &[&Vector], outputs: &[Target]) -> Result<()> {
        let data = function.sufficient_data()?;
        let writes_context = data.as_ref().is_some_and(|(_, is_writable)| *is_writable);
        let access = if writes_context { Access::ReadWrite } else { Access::Read };
        let context = data.as_ref().map(|(buffer, _)| buffer.operand(access, "the function's context")).transpose()?;
        let bytes = data.as_ref().map_or(0, |(buffer, _)| buffer.bytes());

        let (mut sources, mut targets, mut bound) =
            (PerField::new(), PerField::new(), [PerField::new(), PerField::new()]);
        try_extend(&mut sources, inputs.iter().map(|vector| vector.operand(Access::Read, "an input")))?;
        for (index, &(vector, overwrites)) in outputs.iter().enumerate() {
            let covers = |(port, _): &(Port, _)| {
                port.vector == index && port.is_exclusive && port.restriction.values() == vector.len()
            };
            let lease = vector.operand(Access::of_output(!overwrites), "an output")?;
            targets.push((lease, overwrites && !self.is_swept && !self.ports[1].iter().any(covers)));
        }
        let target = |index: usize| (targets[index].0.pointer(), outputs[index].1);
        self.bind(function, &mut bound, |index| sources[index].pointer(), target)?;
        let bindings = Bindings {
            context: context.as_ref().filter(|_| bytes > 0).map_or(null_mut(), |lease| lease.pointer()),
            writes_context,
            inputs: &bound[0],
            outputs: &bound[1],
        };
        // SAFETY: every array is leased in the backend's memory and long enough, and no output meets another array.
        unsafe {
            for ((lease, _), (vector, _)) in targets.iter().zip(outputs).filter(|((_, needs_zeros), _)| *needs_zeros) {
                function.context.zero(vector.scalar(), vector.len(), lease.pointer())?;
            }
            self.kernel.apply(&bindings)?;
        }
        while let Some((lease, _)) = targets.pop() {
            lease.finish()?;
        }
        context.map_or(Ok(()), |lease| lease.finish())
    }
}
