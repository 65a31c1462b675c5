//! One function with its fields: the unit that is fused.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::Operand;
use super::assembly::Assembly;
use super::diagonal::Diagonal;
use super::fused::{Fused, Route, Target, output_ports};
use super::per_field::{PerField, try_extend};
use super::points::Batches;
use super::private_sum::PrivateSum;
use super::recent::Recent;
use super::sweep::Window;
use super::unfused::{Unfused, sum_into};
use crate::error::{Result, ensure, error};
use crate::function::Function;
use crate::log::log;
use crate::once::OnceTry;
use crate::restriction::Restriction;
use crate::spec::{Field, RestrictionShape, RestrictionSpec};
use crate::vector::{Access, Vector};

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

/// Where a part's function is evaluated.
#[derive(Clone)]
pub(super) struct Domain {
    pub(super) elements: usize,
    /// Those of an element, or of a batch.
    pub(super) points: usize,
    pub(super) may_fuse: bool,
    /// For arbitrary points.
    pub(super) batches: Option<Arc<Batches>>,
}

/// Active fields on one side with the same restriction and basis.
pub(super) struct Group<'a> {
    pub(super) operand: &'a Operand,
    pub(super) restriction: &'a Restriction,
    /// The outputs are numbered after the inputs.
    pub(super) fields: Vec<usize>,
}

pub(super) struct Part {
    pub(super) function: Function,
    /// For the inputs, then the outputs. An output with no restriction is dropped.
    pub(super) operands: Vec<Operand>,
    pub(super) domain: Domain,
    pub(super) slots: [Vec<Slot>; 2],
    routes: [Vec<Route>; 2],
    plan: OnceLock<Plan>,
    /// If it is swept. Its outputs are then windows, which it never fills with zeros.
    columns: Option<usize>,
    /// By the flags of `Wanted`.
    pub(super) diagonals: [[OnceLock<Diagonal>; 2]; 2],
    pub(super) assembly: OnceLock<Assembly>,
    pub(super) linearisations: Recent<Restriction, Part>,
    pub(super) private_sum: PrivateSum,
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
        Route { mode: field.mode, restriction: restriction.clone(), basis: basis.clone(), vector: slot, step: 0 }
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
    pub(super) fn new(function: Function, operands: Vec<Operand>, domain: Domain) -> Self {
        let signature = function.signature();
        let (inputs, outputs) = operands.split_at(signature.inputs.len());
        let ((input_slots, inputs), (output_slots, outputs)) =
            (route(&signature.inputs, inputs), route(&signature.outputs, outputs));
        let (slots, routes) = ([input_slots, output_slots], [inputs, outputs]);
        Self {
            function,
            operands,
            domain,
            slots,
            routes,
            plan: OnceLock::new(),
            columns: None,
            diagonals: Default::default(),
            assembly: OnceLock::new(),
            linearisations: Recent::default(),
            private_sum: PrivateSum::default(),
        }
    }

    pub(super) fn swept(mut self, columns: usize, windows: &[Window]) -> Self {
        for (route, operand) in self.routes.iter_mut().flatten().zip(&self.operands) {
            let is_own = |window: &&Window| operand.vector.as_ref().is_some_and(|own| Arc::ptr_eq(own, &window.vector));
            route.step = windows.iter().find(is_own).map_or(0, |window| window.step);
        }
        Self { columns: Some(columns), ..self }
    }

    /// The active inputs, or on side 1 the active outputs, grouped by a test of sameness.
    pub(super) fn spaces(&self, side: usize, is_same: fn(&Operand, &Operand) -> bool) -> Vec<Group<'_>> {
        let (mut groups, inputs) = (Vec::<Group>::new(), self.routes[0].len());
        let own = self.operands.iter().enumerate().filter(|(field, _)| usize::from(*field >= inputs) == side);
        for (field, operand) in own.filter(|(_, operand)| operand.is_active()) {
            match (groups.iter_mut().find(|group| is_same(group.operand, operand)), &operand.restriction) {
                (Some(group), _) => group.fields.push(field),
                (None, restriction) => groups.extend(restriction.iter().map(|own| Group {
                    operand,
                    restriction: own,
                    fields: vec![field],
                })),
            }
        }
        groups
    }

    /// Whether the group is no field of values at arbitrary points.
    pub(super) fn is_nodal(&self, group: &Group) -> bool {
        self.domain.batches.is_none() || group.operand.basis.is_some()
    }

    /// The operands, with the passive outputs dropped.
    pub(super) fn without_passive_outputs(&self) -> Vec<Operand> {
        let keep = |(field, own): (usize, &Operand)| {
            if field < self.routes[0].len() || own.is_active() { own.clone() } else { Operand::default() }
        };
        self.operands.iter().enumerate().map(keep).collect()
    }

    /// Refuses passive inputs or a context that could not be read while the output is written.
    pub(super) fn check_passive_inputs(&self, output: &Vector) -> Result<()> {
        for Slot { passive, len, name } in &self.slots[0] {
            let check = |own: &Vector| {
                own.check_access(Access::Read).and_then(|()| output.check_disjoint(output.len(), own, *len))
            };
            passive.as_deref().map_or(Ok(()), check).map_err(|cause| cause.about(&format!("field {name:?}")))?;
        }
        self.function.check_context()
    }

    /// The routes as a kernel takes them: at arbitrary points, over the batches.
    fn kernel_routes(&self) -> Result<[Vec<Route>; 2]> {
        let mut routes = self.routes.clone();
        if let (Some(batches), [inputs, outputs]) = (&self.domain.batches, &mut routes) {
            let (_counts, inputs) = inputs.split_last_mut().expect("the last input is the counts");
            for Route { restriction, basis, .. } in inputs.iter_mut().chain(outputs) {
                *restriction = restriction.as_ref().map(|own| batches.restriction(own, basis.is_none())).transpose()?;
            }
        }
        Ok(routes)
    }

    fn plan(&self) -> Result<&Plan> {
        let report = |plan: &Plan| {
            log!(Info, "prepared an operator on {} elements: {}", self.domain.elements, plan.description())
        };
        self.plan.get_or_try(|| self.make_plan().inspect(report))
    }

    fn make_plan(&self) -> Result<Plan> {
        let Self { function, domain: Domain { elements, points, may_fuse, batches }, .. } = self;
        let sizes = [batches.as_ref().map_or(*elements, |batches| batches.len()), *points];
        if sizes.contains(&0) || *elements == 0 {
            return Ok(Plan::Empty);
        }
        let [inputs, outputs] = &self.kernel_routes()?;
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
        let fused = if *may_fuse {
            // The buffers of ordered sums hold one column.
            let columns = self.columns.map(|columns| if is_ordered { 1 } else { columns });
            Fused::new(function, sizes, inputs, ports, columns, batches.is_some())?
        } else {
            Err("that was asked for".to_owned())
        };
        Ok(match fused {
            Ok(kernel) if is_ordered => Plan::Ordered { kernel, direct, buffers: Mutex::new(buffers) },
            Ok(kernel) => Plan::Fused(kernel),
            Err(reason) => {
                ensure!(batches.is_none(), Unsupported, "an operator at points must be fused, but {reason}");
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

    /// Its one kernel, if it has been prepared as such.
    pub(super) fn fused(&self) -> Option<&Fused> {
        if let Plan::Fused(kernel) = self.plan.get()? { Some(kernel) } else { None }
    }

    /// Whether one application runs all of the columns.
    pub(super) fn is_one_kernel(&self) -> Result<bool> {
        Ok(matches!(self.plan()?, Plan::Fused(_) | Plan::Empty))
    }

    /// Whether overwriting needs no zeros first, as each entry that the outputs' restrictions index is stored.
    pub(super) fn stores_every_column(&self) -> Result<bool> {
        let is_whole = self.domain.batches.as_ref().is_none_or(|batches| batches.reach_everything);
        Ok(is_whole && matches!(self.plan()?, Plan::Fused(kernel) if kernel.is_exclusive()))
    }

    /// `overwrites` says, for each output vector, whether this is its first write.
    pub(super) fn apply<'a>(
        &'a self,
        input: Option<&'a Vector>,
        output: Option<&'a Vector>,
        overwrites: &dyn Fn(&Vector) -> bool,
    ) -> Result<()> {
        let (mut inputs, mut outputs) = (PerField::new(), PerField::new());
        let target = |slot: &'a Slot| slot.vector(output).map(|vector| (vector, overwrites(vector)));
        try_extend(&mut inputs, self.slots[0].iter().map(|slot| slot.vector(input)))?;
        try_extend(&mut outputs, self.slots[1].iter().map(target))?;
        self.apply_to(&inputs, &outputs)
    }

    /// Takes a vector for each slot.
    pub(super) fn apply_to(&self, inputs: &[&Vector], outputs: &[Target]) -> Result<()> {
        let plan = self.plan()?;
        log!(Debug, "an operator on {} elements: {}", self.domain.elements, plan.description());
        match plan {
            Plan::Empty => {
                outputs.iter().filter(|(_, overwrites)| *overwrites).try_for_each(|(vector, _)| vector.fill(0.0))
            }
            Plan::Fused(kernel) => kernel.apply(&self.function, inputs, outputs),
            Plan::Ordered { kernel, direct, buffers } => {
                let buffers = buffers.lock();
                let targets =
                    direct.iter().map(|&slot| outputs[slot]).chain(buffers.iter().map(|buffer| (&buffer.values, true)));
                kernel.apply(&self.function, inputs, &targets.collect::<PerField<_>>())?;
                sum_into(buffers.iter().map(|buffer| (&buffer.restriction, &buffer.values, buffer.slot)), outputs)
            }
            Plan::Unfused { stages, .. } => stages.lock().apply(&self.function, inputs, outputs),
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
