//! Applying tensor-product bases.

use std::fmt;
use std::sync::{Arc, OnceLock};

use num_complex::Complex64;

use crate::backend::BasisKernel;
use crate::context::Context;
use crate::error::{Result, checked_size, ensure, error};
use crate::log::log;
use crate::once::OnceTry;
use crate::scalar::ScalarType;
use crate::spec::matrix::Structure;
use crate::spec::{BasisShape, BasisSpec, BasisTask, Layout, MapOp, Modes, Quadrature};
use crate::vector::{Access, Vector};

/// Weights, interp, grad or both; two directions; overwriting or adding; each layout.
const KERNEL_SLOTS: usize = 4 * 2 * 2 * Layout::ALL.len();

/// A tensor-product basis on a context. Each task's kernel is prepared when it is first applied, and
/// shared by clones.
#[derive(Clone)]
pub struct Basis {
    kernels: Arc<[OnceLock<Box<dyn BasisKernel>>]>,
    spec: Arc<BasisSpec>,
    context: Context,
}

impl Context {
    /// Creates a basis from its 1D arrays.
    pub fn basis(&self, spec: BasisSpec) -> Basis {
        Basis {
            kernels: (0..KERNEL_SLOTS).map(|_| OnceLock::new()).collect(),
            spec: Arc::new(spec),
            context: self.clone(),
        }
    }

    /// Creates the Lagrange basis on Gauss-Lobatto nodes, evaluated at the points of a rule.
    pub fn lagrange_basis(&self, scalar: ScalarType, shape: BasisShape, quadrature: Quadrature) -> Result<Basis> {
        Ok(self.basis(BasisSpec::lagrange(scalar, shape, quadrature)?))
    }
}

impl Basis {
    /// The sizes and 1D arrays.
    pub fn spec(&self) -> &BasisSpec {
        &self.spec
    }

    pub(crate) fn shared_spec(&self) -> &Arc<BasisSpec> {
        &self.spec
    }

    /// The context that the basis computes on.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The entries that a task reads from its input and writes to its output.
    pub fn lengths(&self, task: BasisTask, elements: usize) -> Result<(usize, usize)> {
        task.validate()?;
        let shape = self.spec.shape();
        let fields = shape.fields(task.modes);
        let blocks = fields * shape.components + usize::from(task.modes.contains(Modes::WEIGHT));
        let nodes =
            checked_size("the number of node values", &[elements, fields.min(1) * shape.components, shape.nodes()])?;
        let points = checked_size("the number of point values", &[elements, blocks, shape.points()])?;
        Ok(if task.transposed { (points, nodes) } else { (nodes, points) })
    }

    /// Applies the basis to a batch of elements. The weights alone take no input; everything else needs one.
    ///
    /// Either vector may be longer than [`Basis::lengths`]. An overwriting transposed task zeroes the output's
    /// tail, and every other task keeps it. A refused call changes nothing.
    pub fn apply(&self, task: BasisTask, elements: usize, input: Option<&Vector>, output: &Vector) -> Result<()> {
        let (input_len, output_len) = self.lengths(task, elements)?;
        let field_task = BasisTask { modes: task.modes - Modes::WEIGHT, ..task };
        let has_fields = !field_task.modes.is_empty();
        let zeroes_tail = task.transposed && !task.add;
        let written_len = if zeroes_tail { output.len() } else { output_len };

        output.check_operand(&self.context, self.spec.scalar(), output_len, "output")?;
        match input {
            Some(input) if has_fields => {
                input.check_operand(&self.context, self.spec.scalar(), input_len, "input")?;
                output.check_disjoint(written_len, input, input_len)?;
            }
            Some(_) => return Err(error!(InvalidArgument, "an input was given, but the weight mode takes none")),
            None => ensure!(!has_fields, NullArgument, "no input was given, but {task} needs one"),
        }
        if elements == 0 {
            return if zeroes_tail { output.fill(0.0).map_err(|error| error.about("output")) } else { Ok(()) };
        }

        let source = input.map(|input| input.operand(Access::Read, "input")).transpose()?;
        let keeps_old = task.add || (written_len < output.len() && output.is_written());
        let target = output.operand(if keeps_old { Access::ReadWrite } else { Access::Write }, "output")?;

        let copy = self.as_copy(field_task);
        let fields = (has_fields && copy.is_none()).then(|| self.kernel(field_task)).transpose()?;
        let weight_task = BasisTask { modes: task.modes & Modes::WEIGHT, ..task };
        let weights = (!weight_task.modes.is_empty()).then(|| self.kernel(weight_task)).transpose()?;
        log!(Debug, "{self:?}: {task}, {elements} elements: {}", {
            let kernels = [fields, weights].into_iter().flatten().map(BasisKernel::description);
            copy.map(|_| "a vector copy".to_owned()).into_iter().chain(kernels).collect::<Vec<_>>().join("; ")
        });

        let (backend, scalar) = (self.context.backend(), self.spec.scalar());
        let from = source.as_ref().map_or(std::ptr::null(), |source| source.pointer().cast_const());
        let to = |offset: usize| target.pointer().wrapping_add(offset * scalar.size());
        // SAFETY: both vectors are leased in the backend's memory, long enough, and disjoint where touched.
        unsafe {
            if !keeps_old && output_len < output.len() {
                backend.map(
                    MapOp::Fill(Complex64::ZERO),
                    scalar,
                    output.len() - output_len,
                    to(output_len),
                    [from; 2],
                )?;
            }
            if let Some(op) = copy {
                backend.map(op, scalar, input_len, to(0), [from; 2])?;
            }
            if let Some(kernel) = fields {
                kernel.apply(elements, from, to(0))?;
            }
            if let Some(kernel) = weights {
                kernel.apply(elements, std::ptr::null(), to(output_len - elements * self.spec.shape().points()))?;
            }
        }
        target.finish()
    }

    /// Interpolation at collocated points is a copy, where nodes and points are in the same order.
    fn as_copy(&self, task: BasisTask) -> Option<MapOp> {
        let same_order = task.layout != Layout::ElementMajor || self.spec.shape().components == 1;
        let is_copy = task.modes == Modes::INTERP && self.spec.interp.structure == Structure::Identity && same_order;
        is_copy.then_some(if task.add { MapOp::Axpy(Complex64::ONE) } else { MapOp::Copy })
    }

    fn kernel(&self, task: BasisTask) -> Result<&dyn BasisKernel> {
        let modes = (task.modes - Modes::WEIGHT).bits() as usize;
        let slot = &self.kernels
            [modes + 4 * usize::from(task.transposed) + 8 * usize::from(task.add) + 16 * task.layout as usize];
        let report = |kernel: &dyn BasisKernel| log!(Info, "{self:?}: prepared {task}: {}", kernel.description());
        Ok(&**slot
            .get_or_try(|| self.context.backend().basis_kernel(&self.spec, task).inspect(|kernel| report(&**kernel)))?)
    }
}

impl fmt::Debug for Basis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} basis {} {}", self.context.backend_name(), self.spec.scalar(), self.spec.shape())
    }
}
