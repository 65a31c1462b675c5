//! An operator as separate restrictions, bases and a function, through vectors of element and point values.

use super::Pointwise;
use super::fused::{Route, Target};
use super::per_field::PerField;
use crate::error::Result;
use crate::function::Function;
use crate::spec::{BasisTask, Field, Layout};
use crate::vector::Vector;

/// In this layout, a field's point values are the `[value][point]` that a function takes.
const LAYOUT: Layout = Layout::ComponentMajor;

struct Stage {
    route: Route,
    at_nodes: Option<Vector>,
    at_points: Vector,
}

pub(super) struct Unfused {
    inputs: Vec<Stage>,
    outputs: Vec<Stage>,
    elements: usize,
    points: usize,
    pointwise: Pointwise,
}

impl Stage {
    /// The element values that the restriction reads or writes.
    fn restricted(&self) -> &Vector {
        self.at_nodes.as_ref().unwrap_or(&self.at_points)
    }

    fn task(&self, transposed: bool) -> BasisTask {
        BasisTask { modes: self.route.mode.modes(), transposed, add: false, layout: LAYOUT }
    }
}

impl Unfused {
    pub(super) fn new(
        function: &Function,
        [elements, points]: [usize; 2],
        inputs: &[Route],
        outputs: &[Route],
    ) -> Result<Self> {
        let vector = |len| function.context.vector(function.spec.scalar, len);
        let stages = |routes: &[Route], fields: &[Field]| -> Result<Vec<Stage>> {
            let stage = |(route, field): (&Route, &Field)| {
                let nodes = route.restriction.as_ref().filter(|_| route.basis.is_some());
                let at_nodes = nodes.map(|restriction| vector(restriction.spec().values())).transpose()?;
                Ok(Stage { route: route.clone(), at_nodes, at_points: vector(field.size * elements * points)? })
            };
            routes.iter().zip(fields).map(stage).collect()
        };
        let signature = function.signature();
        Ok(Self {
            inputs: stages(inputs, &signature.inputs)?,
            outputs: stages(outputs, &signature.outputs)?,
            elements,
            points,
            pointwise: Pointwise::default(),
        })
    }

    /// Compiles the function.
    pub(super) fn prepare(&self, function: &Function) -> Result<()> {
        self.pointwise.kernel(function, self.elements * self.points).map(drop)
    }

    pub(super) fn apply(&self, function: &Function, inputs: &[&Vector], outputs: &[Target]) -> Result<()> {
        for stage @ Stage { route, at_nodes, at_points } in &self.inputs {
            if let Some(restriction) = &route.restriction {
                restriction.gather(LAYOUT, inputs[route.vector], stage.restricted())?;
            }
            if let Some(basis) = &route.basis {
                basis.apply(stage.task(false), self.elements, at_nodes.as_ref(), at_points)?;
            }
        }
        let [sources, results] = [&self.inputs, &self.outputs]
            .map(|stages| stages.iter().map(|stage| &stage.at_points).collect::<PerField<_>>());
        self.pointwise.apply(function, self.elements * self.points, &sources, &results)?;
        for stage @ Stage { route, at_points, .. } in &self.outputs {
            if let Some(basis) = &route.basis {
                basis.apply(stage.task(true), self.elements, Some(at_points), stage.restricted())?;
            }
        }
        sum_into(
            self.outputs
                .iter()
                .filter_map(|stage| Some((stage.route.restriction.as_ref()?, stage.restricted(), stage.route.vector))),
            outputs,
        )
    }
}

/// Scatters element values, in order, each into the output of that index.
pub(super) fn sum_into<'a>(
    parts: impl Iterator<Item = (&'a crate::Restriction, &'a Vector, usize)>,
    outputs: &[Target],
) -> Result<()> {
    let mut overwrites: PerField<bool> = outputs.iter().map(|&(_, overwrites)| overwrites).collect();
    for (restriction, values, index) in parts {
        match std::mem::take(&mut overwrites[index]) {
            true => restriction.scatter(LAYOUT, values, outputs[index].0)?,
            false => restriction.scatter_add(LAYOUT, values, outputs[index].0)?,
        }
    }
    Ok(())
}
