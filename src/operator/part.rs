//! One function with its fields: the unit that is fused.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::Operand;
use super::diagonal::Diagonal;
use super::fused::{Fused, PerField, Route, Target, output_ports};
use super::unfused::{Unfused, sum_into};
use crate::error::{Result, error};
use crate::function::Function;
use crate::log::log;
use crate::once::OnceTry;
use crate::restriction::Restriction;
use crate::spec::{Field, RestrictionShape, RestrictionSpec};
use crate::vector::Vector;

/// A vector that a part reads or writes: a passive field's own, or the active one.
pub(super) struct Slot {
    pub(super) passive: Option<Arc<Vector>>,
    /// The entries that its restrictions cover.
    pub(super) len: usize,
    /// The first field that has it.
    pub(super) name: String,
}

/// The element values of an output, kept so that they can be summed in a fixed order.
struct Ordered {
    restriction: Restriction,
    values: Vector,
    slot: usize,
}

enum Plan {
    Empty,
    Fused(Fused),
    /// The kernel writes the direct slots, which it has to itself, and then the buffers.
    Ordered {
        kernel: Fused,
        direct: Vec<usize>,
        buffers: Mutex<Vec<Ordered>>,
    },
    Unfused {
        stages: Mutex<Unfused>,
        reason: String,
    },
}

pub(super) struct Part {
    pub(super) function: Function,
    /// For the inputs, then the outputs.
    pub(super) operands: Vec<Operand>,
    pub(super) elements: usize,
    pub(super) points: usize,
    pub(super) may_fuse: bool,
    pub(super) slots: [Vec<Slot>; 2],
    routes: [Vec<Route>; 2],
    plan: OnceLock<Plan>,
    pub(super) diagonal: OnceLock<Diagonal>,
}

fn route(fields: &[Field], operands: &[Operand]) -> (Vec<Slot>, Vec<Route>) {
    let mut slots: Vec<Slot> = Vec::new();
    let route = |(field, Operand { restriction, basis, vector }): (&Field, &Operand)| {
        let slot = restriction.as_ref().map_or(0, |restriction| {
            let is_same = |slot: &Slot| slot.passive.as_ref().map(Arc::as_ptr) == vector.as_ref().map(Arc::as_ptr);
            let index = slots.iter().position(is_same).unwrap_or_else(|| {
                slots.push(Slot { passive: vector.clone(), len: 0, name: field.name.clone() });
                slots.len() - 1
            });
            slots[index].len = slots[index].len.max(restriction.spec().shape().len);
            index
        });
        Route { mode: field.mode, restriction: restriction.clone(), basis: basis.clone(), vector: slot }
    };
    let routes = fields.iter().zip(operands).map(route).collect();
    (slots, routes)
}

impl Slot {
    pub(super) fn vector<'a>(&'a self, active: Option<&'a Vector>) -> Result<&'a Vector> {
        self.passive
            .as_deref()
            .or(active)
            .ok_or_else(|| error!(NullArgument, "field {:?} is active, but no vector was given for it", self.name))
    }
}

impl Part {
    /// The operands have been checked.
    pub(super) fn new(
        function: Function,
        operands: Vec<Operand>,
        elements: usize,
        points: usize,
        may_fuse: bool,
    ) -> Self {
        let signature = function.signature();
        let (inputs, outputs) = operands.split_at(signature.inputs.len());
        let ((input_slots, inputs), (output_slots, outputs)) =
            (route(&signature.inputs, inputs), route(&signature.outputs, outputs));
        let (slots, routes) = ([input_slots, output_slots], [inputs, outputs]);
        Self {
            function,
            operands,
            elements,
            points,
            may_fuse,
            slots,
            routes,
            plan: OnceLock::new(),
            diagonal: OnceLock::new(),
        }
    }

    fn plan(&self) -> Result<&Plan> {
        let report =
            |plan: &Plan| log!(Info, "prepared an operator on {} elements: {}", self.elements, plan.description());
        self.plan.get_or_try(|| self.make_plan().inspect(report))
    }

    fn make_plan(&self) -> Result<Plan> {
        let (Self { function, routes: [inputs, outputs], .. }, sizes) = (self, [self.elements, self.points]);
        if sizes.contains(&0) {
            return Ok(Plan::Empty);
        }
        let (context, mut ports) = (&function.context, output_ports(outputs));
        let is_ordered = context.backend().needs_ordered_sums() && ports.iter().any(|(port, _)| !port.is_exclusive);
        let (mut direct, mut buffers) = (Vec::new(), Vec::new());
        if is_ordered {
            direct = ports.iter().filter(|(port, _)| port.is_exclusive).map(|(port, _)| port.vector).collect();
            for (port, restriction) in &mut ports {
                if let Some(index) = direct.iter().position(|&slot| slot == port.vector) {
                    port.vector = index;
                    continue;
                }
                let shape = RestrictionShape { len: restriction.spec().values(), ..restriction.spec().shape() };
                let own = context
                    .restriction(RestrictionSpec::strided(shape, [1, shape.elements * shape.size, shape.size])?)?;
                let slot = std::mem::replace(&mut port.vector, direct.len() + buffers.len());
                (port.restriction, port.is_exclusive) = (own.spec().clone(), true);
                buffers.push(Ordered {
                    restriction: std::mem::replace(restriction, own),
                    values: context.vector(function.spec.scalar, shape.len)?,
                    slot,
                });
            }
        }
        let fused = if self.may_fuse {
            Fused::new(function, sizes, inputs, ports)?
        } else {
            Err("that was asked for".to_owned())
        };
        Ok(match fused {
            Ok(kernel) if is_ordered => Plan::Ordered { kernel, direct, buffers: Mutex::new(buffers) },
            Ok(kernel) => Plan::Fused(kernel),
            Err(reason) => {
                Plan::Unfused { stages: Mutex::new(Unfused::new(function, sizes, inputs, outputs)?), reason }
            }
        })
    }

    /// Does what can fail ahead of the first write: compiling, and moving the offsets.
    pub(super) fn prepare(&self) -> Result<()> {
        match self.plan()? {
            Plan::Fused(kernel) | Plan::Ordered { kernel, .. } => kernel.upload(),
            Plan::Unfused { stages, .. } => stages.lock().prepare(&self.function),
            Plan::Empty => Ok(()),
        }
    }

    pub(super) fn is_fused(&self) -> Result<bool> {
        Ok(!matches!(self.plan()?, Plan::Unfused { .. }))
    }

    /// `overwrites` says, for each output vector, whether this is its first write.
    pub(super) fn apply(
        &self,
        input: Option<&Vector>,
        output: Option<&Vector>,
        overwrites: &dyn Fn(&Vector) -> bool,
    ) -> Result<()> {
        let inputs: PerField<&Vector> = self.slots[0].iter().map(|slot| slot.vector(input)).collect::<Result<_>>()?;
        let outputs = self.slots[1].iter().map(|slot| slot.vector(output).map(|vector| (vector, overwrites(vector))));
        let (outputs, plan): (PerField<Target>, _) = (outputs.collect::<Result<_>>()?, self.plan()?);
        log!(Debug, "an operator on {} elements: {}", self.elements, plan.description());
        match plan {
            Plan::Empty => {
                outputs.iter().filter(|(_, overwrites)| *overwrites).try_for_each(|(vector, _)| vector.fill(0.0))
            }
            Plan::Fused(kernel) => kernel.apply(&self.function, &inputs, &outputs),
            Plan::Ordered { kernel, direct, buffers } => {
                let buffers = buffers.lock();
                let targets =
                    direct.iter().map(|&slot| outputs[slot]).chain(buffers.iter().map(|buffer| (&buffer.values, true)));
                kernel.apply(&self.function, &inputs, &targets.collect::<PerField<_>>())?;
                sum_into(buffers.iter().map(|buffer| (&buffer.restriction, &buffer.values, buffer.slot)), &outputs)
            }
            Plan::Unfused { stages, .. } => stages.lock().apply(&self.function, &inputs, &outputs),
        }
    }
}

impl Plan {
    fn description(&self) -> String {
        match self {
            Self::Empty => "nothing to do".to_owned(),
            Self::Fused(kernel) => format!("fused, {}", kernel.description()),
            Self::Ordered { kernel, .. } => format!("fused with ordered sums, {}", kernel.description()),
            Self::Unfused { reason, .. } => format!("unfused, as {reason}"),
        }
    }
}
