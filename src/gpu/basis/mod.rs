//! Basis kernels: tuned ones that work in shared memory, and a general path for any size.

mod general;
mod tuned;
mod weights;

use std::sync::Arc;

use super::runtime::Runtime;
use super::{Driver, LaunchCase, LaunchTable};
use crate::backend::BasisKernel;
use crate::error::Result;
use crate::spec::{BasisSpec, BasisTask, Modes};

pub(super) fn kernel<D: Driver>(
    runtime: &Arc<Runtime<D>>,
    shapes: &LaunchTable,
    spec: &BasisSpec,
    task: BasisTask,
) -> Result<Box<dyn BasisKernel>> {
    if task.modes == Modes::WEIGHT {
        return Ok(Box::new(weights::Weights::new(runtime, spec, task)?));
    }
    let device = runtime.driver.capabilities();
    Ok(match tuned::Plan::new(device, spec, task, shapes.shape(LaunchCase::new(spec, task))) {
        Ok(plan) => Box::new(plan.build(runtime)?),
        Err(reason) => Box::new(general::General::new(runtime, spec, task, reason)?),
    })
}
