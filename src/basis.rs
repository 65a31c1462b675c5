//! Applying bases.

use std::fmt;
use std::sync::{Arc, OnceLock};

use num_complex::Complex64;

use crate::backend::BasisKernel;
use crate::context::Context;
use crate::error::{Result, checked_size, ensure, error};
use crate::log::log;
use crate::once::OnceTry;
use crate::operator::{Extent, Points, Standalone};
use crate::scalar::ScalarType;
use crate::spec::matrix::Structure;
use crate::spec::{BasisShape, BasisSpec, BasisTask, Layout, MapOp, Modes, Quadrature};
use crate::vector::{Access, Vector};

/// Weights, values, derivatives or both; two directions; overwriting or adding; each layout.
const KERNEL_SLOTS: usize = 4 * 2 * 2 * Layout::ALL.len();

/// A basis on a context. Each task's kernel is prepared when it is first applied, and
/// shared by clones.
///
/// ```
/// use sumfact::{BasisShape, BasisTask, Context, Modes, Quadrature, ScalarType};
///
/// let context = Context::new("auto")?;
/// let shape = BasisShape { dim: 2, components: 1, p: 2, q: 1 };
/// let basis = context.lagrange_basis(ScalarType::F64, shape, Quadrature::Gauss)?;
///
/// // u = 10 + x + 2 y at the corners of [-1, 1]², with x fastest. The one point is the centre.
/// let nodes = context.vector_from(&[7.0, 9.0, 11.0, 13.0])?;
/// let point = context.vector(ScalarType::F64, 3)?;
/// basis.apply(BasisTask::forward(Modes::INTERP | Modes::GRAD), 1, Some(&nodes), &point)?;
/// assert_eq!(point.to_vec::<f64>()?, [10.0, 1.0, 2.0]);
/// # Ok::<(), sumfact::Error>(())
/// ```
#[derive(Clone)]
pub struct Basis {
    kernels: Arc<[OnceLock<Box<dyn BasisKernel>>]>,
    at_points: Arc<OnceLock<AtPoints>>,
    spec: Arc<BasisSpec>,
    context: Context,
}

/// A basis's form for arbitrary points.
struct AtPoints {
    polynomials: Basis,
    kernels: Box<[OnceLock<Standalone>]>,
}

fn slot(task: BasisTask) -> usize {
    let [values, derivatives] =
        [task.modes & Modes::INTERP, task.modes - Modes::INTERP - Modes::WEIGHT].map(|modes| !modes.is_empty());
    [values, derivatives, task.transposed, task.add]
        .iter()
        .fold(task.layout as usize, |slot, &bit| 2 * slot + usize::from(bit))
}

fn zeroes_tail(task: BasisTask) -> bool {
    task.transposed && !task.add
}

impl Context {
    /// Creates a basis from its arrays.
    pub fn basis(&self, spec: BasisSpec) -> Basis {
        Basis {
            kernels: (0..KERNEL_SLOTS).map(|_| OnceLock::new()).collect(),
            at_points: Arc::default(),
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
    /// The sizes and arrays.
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
        self.lengths_with(task, elements, [elements, self.spec.shape().points()])
    }

    /// The same for [`Basis::apply_at_points`].
    pub fn lengths_at_points(&self, task: BasisTask, points: &Points) -> Result<(usize, usize)> {
        ensure!(!task.modes.contains(Modes::WEIGHT), InvalidArgument, "arbitrary points have no weights");
        self.lengths_with(task, points.elements(), [points.slots(), 1])
    }

    fn lengths_with(&self, task: BasisTask, elements: usize, [groups, size]: [usize; 2]) -> Result<(usize, usize)> {
        task.validate().and_then(|()| self.spec.check_modes(task.modes))?;
        let (shape, fields) = (self.spec.shape(), self.spec.fields(task.modes));
        let blocks = fields * shape.components + usize::from(task.modes.contains(Modes::WEIGHT));
        let nodes =
            checked_size("the number of node values", &[elements, fields.min(1) * shape.components, shape.nodes()])?;
        let points = checked_size("the number of point values", &[groups, blocks, size])?;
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
        output.check_operand(&self.context, self.spec.scalar(), output_len, "output")?;
        match input {
            Some(input) if has_fields => self.check_input(task, (input, input_len, "input"), output, output_len)?,
            Some(_) => return Err(error!(InvalidArgument, "an input was given, but the weight mode takes none")),
            None => ensure!(!has_fields, NullArgument, "no input was given, but {task} needs one"),
        }
        if elements == 0 {
            return if zeroes_tail(task) { output.fill(0.0).map_err(|error| error.about("output")) } else { Ok(()) };
        }

        let source = input.map(|input| input.operand(Access::Read, "input")).transpose()?;
        output.check_access(Access::of_output(task.add)).map_err(|error| error.about("output"))?;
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
        // SAFETY: both vectors are leased in the backend's memory, long enough, and disjoint where touched.
        self.write(task, output, output_len, |target| unsafe {
            let to = |offset: usize| target.wrapping_add(offset * scalar.size());
            if let Some(op) = copy {
                backend.map(op, scalar, input_len, to(0), [from; 2])?;
            }
            if let Some(kernel) = fields {
                kernel.apply(elements, from, to(0))?;
            }
            if let Some(kernel) = weights {
                kernel.apply(elements, std::ptr::null(), to(output_len - elements * self.spec.shape().points()))?;
            }
            Ok(())
        })
    }

    /// Evaluates a tensor-product basis at each element's own points, or sums from them into the nodes.
    ///
    /// The reference coordinates are `[dimension][slot]`, and the point values `[field][component][slot]`, unless
    /// the points are [`Points::interlaced`]. The layout orders the nodes alone. An overwriting task zeroes the slots
    /// that only pad. The rest is as for [`Basis::apply`].
    ///
    /// ```
    /// use sumfact::{BasisShape, BasisTask, Context, Modes, Points, Quadrature, ScalarType};
    ///
    /// let context = Context::new("cpu")?;
    /// let shape = BasisShape { dim: 1, components: 1, p: 2, q: 2 };
    /// let basis = context.lagrange_basis(ScalarType::F64, shape, Quadrature::GaussLobatto)?;
    /// let nodes = context.vector_from(&[0.0, 4.0, 10.0, 20.0])?;
    ///
    /// // Two points in the first element and one in the second, each within [-1, 1].
    /// let (points, coordinates) = (Points::new(&[2, 1])?, context.vector_from(&[-0.5, 0.5, 0.0])?);
    /// let values = context.vector(ScalarType::F64, points.slots())?;
    /// basis.apply_at_points(BasisTask::forward(Modes::INTERP), &points, &coordinates, &nodes, &values)?;
    /// assert_eq!(values.to_vec::<f64>()?, [1.0, 3.0, 15.0]);
    /// # Ok::<(), sumfact::Error>(())
    /// ```
    pub fn apply_at_points(
        &self,
        task: BasisTask,
        points: &Points,
        coordinates: &Vector,
        input: &Vector,
        output: &Vector,
    ) -> Result<()> {
        let ((input_len, output_len), at_points) = (self.lengths_at_points(task, points)?, self.at_points()?);
        output.check_operand(&self.context, self.spec.scalar(), output_len, "output")?;
        self.check_input(task, (input, input_len, "input"), output, output_len)?;
        self.check_input(task, (coordinates, self.spec.dim() * points.slots(), "coordinates"), output, output_len)?;
        let sources = [input.operand(Access::Read, "input")?, coordinates.operand(Access::Read, "coordinates")?];
        let kernel = at_points.kernels[slot(task)].get_or_init(|| Standalone::new(self, task));
        log!(Debug, "{self:?}: {task}, at {} points", points.slots());
        // SAFETY: the vectors are leased in the backend's memory, long enough, and disjoint where touched.
        self.write(task, output, output_len, |target| unsafe {
            kernel.run(
                Extent::Points(points.clone()),
                sources.each_ref().map(|own| own.pointer().cast_const()),
                target,
                output_len,
            )
        })
    }

    /// The same functions as [`BasisKind::Polynomials`](crate::BasisKind::Polynomials).
    pub(crate) fn polynomials(&self) -> Result<&Self> {
        Ok(&self.at_points()?.polynomials)
    }

    fn at_points(&self) -> Result<&AtPoints> {
        let kernels = || (0..KERNEL_SLOTS).map(|_| OnceLock::new()).collect();
        self.at_points.get_or_try(|| {
            Ok(AtPoints { polynomials: self.context.basis(self.spec.polynomials()?), kernels: kernels() })
        })
    }

    fn check_input(
        &self,
        task: BasisTask,
        (input, len, name): (&Vector, usize, &str),
        output: &Vector,
        output_len: usize,
    ) -> Result<()> {
        input.check_operand(&self.context, self.spec.scalar(), len, name)?;
        output.check_disjoint(if zeroes_tail(task) { output.len() } else { output_len }, input, len)
    }

    /// Leases the output for a body that writes its first `len` entries, and sees to the rest.
    fn write(
        &self,
        task: BasisTask,
        output: &Vector,
        len: usize,
        body: impl FnOnce(*mut u8) -> Result<()>,
    ) -> Result<()> {
        let keeps_old = task.add || (!zeroes_tail(task) && len < output.len() && output.is_written());
        let (target, scalar) = (output.operand(Access::of_output(keeps_old), "output")?, output.scalar());
        body(target.pointer())?;
        if !keeps_old {
            // SAFETY: the tail is leased in the backend's memory.
            unsafe { self.context.zero(scalar, output.len() - len, target.pointer().add(len * scalar.size()))? };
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
        let prepare = || match self.spec.is_dense() && task.modes != Modes::WEIGHT {
            true => Ok(Box::new(Standalone::new(self, task)) as Box<dyn BasisKernel>),
            false => self.context.backend().basis_kernel(&self.spec, task),
        };
        let report = |kernel: &dyn BasisKernel| log!(Info, "{self:?}: prepared {task}: {}", kernel.description());
        Ok(&**self.kernels[slot(task)].get_or_try(|| prepare().inspect(|kernel| report(&**kernel)))?)
    }
}

impl fmt::Debug for Basis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} basis {} {}", self.context.backend_name(), self.spec.scalar(), self.spec.shape())
    }
}
