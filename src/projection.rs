//! Plans of momentum projection, on one rank or across several.

use std::fmt::Debug;
use std::ops::Range;
use std::ptr::null_mut;
use std::time::Instant;

use num_complex::Complex64;
use parking_lot::Mutex;

use crate::backend::{Lap, ProjectionKernel};
use crate::context::Context;
use crate::error::{Result, checked_size, ensure};
use crate::host_buffer::zeroed;
use crate::log::log;
use crate::ranks::{Ranks, agree};
use crate::scalar::{Scalar, ScalarType, with_scalar};
use crate::spec::{Axis, Lattice, Permutation, ProjectionSpec, Waves};
use crate::vector::{Access, Vector};

/// What a field is projected onto.
#[derive(Clone, Copy, Debug)]
pub enum Momenta<'a> {
    /// Plane waves, whose phase fields are never built.
    Vectors(&'a Waves),
    /// A field of one word for each, in the lattice's order, which the plan copies. It has either the sites of one time
    /// slice, or all sites, of which the first slice is used. Phases are not conjugated.
    Phases(&'a [&'a Vector]),
}

/// What serves one call at a time.
struct Buffers {
    workspace: Vector,
    /// Across ranks: this rank's result, and everyone's, followed by what tells whether all is well.
    local: Vector,
    sums: Vec<Complex64>,
}

/// `P[m][t][w]`, the sum over the spatial sites x of `phase[m][x] field[t][x][w]`, for any fields of one lattice.
///
/// ```
/// # use sumfact::{Complex64, Context, Lattice, Momenta, ScalarType, Waves};
/// let (context, waves) = (Context::new("auto")?, Waves { vectors: vec![0.0, 1.0], sign: -1, source: vec![0.0] });
/// let plan = context.projection(ScalarType::C64, &Lattice::new(&[2, 1], 1), Momenta::Vectors(&waves))?;
/// let (field, result) = (context.vector_from(&[5.0, 3.0].map(Complex64::from))?, context.vector(ScalarType::C64, 2)?);
/// plan.apply(&field, &result)?;
/// assert_eq!(result.to_vec::<Complex64>()?.iter().map(|sum| sum.re).collect::<Vec<_>>(), [8.0, 2.0]);
/// # Ok::<(), sumfact::Error>(())
/// ```
pub struct Projection {
    context: Context,
    spec: ProjectionSpec,
    /// There is none if this rank has no sites, or there are no momenta.
    kernel: Option<Box<dyn ProjectionKernel>>,
    phases: Option<Vector>,
    /// With the plan's number among theirs.
    ranks: Option<(Ranks, u16)>,
    buffers: Mutex<Buffers>,
}

impl Context {
    /// Plans a projection in a complex type, and allocates its workspace.
    pub fn projection(&self, scalar: ScalarType, lattice: &Lattice, momenta: Momenta) -> Result<Projection> {
        Projection::new(
            self,
            scalar,
            lattice,
            &lattice.extents.iter().map(|&extent| 0..extent).collect::<Vec<_>>(),
            momenta,
        )
    }

    /// Plans a projection of which each rank has a part: a range of coordinates in each dimension, which may be empty.
    ///
    /// The lattice's extents are global. Its lanes, the fields and any phases are those of the part. Every rank gets the
    /// whole result.
    pub fn projection_across(
        &self,
        ranks: &Ranks,
        scalar: ScalarType,
        lattice: &Lattice,
        part: &[Range<usize>],
        momenta: Momenta,
    ) -> Result<Projection> {
        Projection::join(ranks, Projection::new(self, scalar, lattice, part, momenta))
    }
}

impl Projection {
    fn new(
        context: &Context,
        scalar: ScalarType,
        lattice: &Lattice,
        part: &[Range<usize>],
        momenta: Momenta,
    ) -> Result<Self> {
        ensure!(!context.is_capturing(), Capturing, "planning a projection cannot be part of a graph capture");
        let (spec, phases) = match momenta {
            Momenta::Vectors(waves) => (ProjectionSpec::new(scalar, lattice, part, Ok(waves))?, None),
            Momenta::Phases(fields) => {
                let spec = ProjectionSpec::new(scalar, lattice, part, Err(fields.len()))?;
                let phases = interleave(context, &spec, fields)?;
                (spec, Some(phases))
            }
        };
        let has_work = spec.field_len() > 0 && spec.count > 0;
        let kernel = has_work.then(|| context.backend().projection_kernel(&spec)).transpose()?;
        let workspace = context.vector(scalar, kernel.as_ref().map_or(0, |kernel| kernel.workspace()))?;
        workspace.operand(Access::Write, "the workspace")?;
        let buffers = Buffers { workspace, local: context.vector(scalar, spec.result_len())?, sums: Vec::new() }.into();
        let plan = Self { context: context.clone(), spec, kernel, phases, ranks: None, buffers };
        log!(Info, "a projection of {:?} x {} {scalar}: {}", plan.spec.part, lattice.words, plan.description());
        Ok(plan)
    }

    /// Makes each rank's plan a part of one.
    fn join(ranks: &Ranks, own: Result<Self>) -> Result<Self> {
        let own = own.and_then(|mut plan| {
            plan.buffers.get_mut().sums = zeroed(plan.result_len() + 2)?;
            Ok(plan)
        });
        let mut plan = ranks.agree(own, &[])?;
        let ProjectionSpec { scalar, lattice, part, count, waves } = &plan.spec;
        let facts: [(&str, &dyn Debug); 5] = [
            ("the type", scalar),
            ("the lattice's extents", &lattice.extents),
            ("the words", &lattice.words),
            ("the number of momenta", count),
            ("the momentum vectors", waves),
        ];
        ranks.agree(Ok(()), &facts)?;
        ranks.partition(part, &lattice.extents, "sites")?;
        plan.ranks = Some((ranks.clone(), ranks.number_plan(Some(plan.result_len())) as u16));
        Ok(plan)
    }

    /// The entries of a field, or of this rank's part of one.
    pub fn field_len(&self) -> usize {
        self.spec.field_len()
    }

    /// The entries of the result: the momenta, times the whole extent in time, times the words.
    pub fn result_len(&self) -> usize {
        let Lattice { extents, words, .. } = &self.spec.lattice;
        self.spec.count * extents[extents.len() - 1] * words
    }

    /// The entries of workspace that the plan holds, beside its copy of any phases.
    pub fn workspace_len(&self) -> usize {
        self.kernel.as_ref().map_or(0, |kernel| kernel.workspace())
    }

    /// The plan's passes, for people to read.
    pub fn description(&self) -> String {
        self.kernel.as_ref().map_or("nothing to sum".to_owned(), |kernel| kernel.description())
    }

    /// Overwrites the result, whose bits are the same in every run. Across ranks, the call waits for its work.
    pub fn apply(&self, field: &Vector, result: &Vector) -> Result<()> {
        self.run(Ok([field, result]), false)
    }

    /// As [`Projection::apply`], waiting after each stage to write its time to the log at the level `info`.
    pub fn apply_timed(&self, field: &Vector, result: &Vector) -> Result<()> {
        self.run(Ok([field, result]), true)
    }

    /// A rank that has no vectors to give still takes its part in failing.
    pub(crate) fn run(&self, vectors: Result<[&Vector; 2]>, is_timed: bool) -> Result<()> {
        let Buffers { workspace, local, sums } = &mut *self.buffers.lock();
        let mut since = None;
        let mut lap = |stage: &str| {
            if is_timed {
                self.context.synchronize()?;
                if let Some(start) = since.replace(Instant::now()) {
                    log!(Info, "a projection's {stage} took {:.1?}", start.elapsed());
                }
            }
            Ok(())
        };
        let checked = vectors.and_then(|vectors| self.check(vectors).and_then(|()| lap("")).map(|()| vectors));
        let Some((ranks, mark)) = &self.ranks else {
            return checked.and_then(|[field, result]| self.sum(field, result, workspace, &mut lap));
        };

        let checked =
            if ranks.has_several_lengths() { Ok(ranks.agree(checked, &[("the plan", mark)])?) } else { checked };
        sums.fill(Complex64::ZERO);
        let (len, mark) = (self.result_len(), f64::from(*mark));
        let outcome = checked.and_then(|[field, result]| {
            ensure!(
                !self.context.is_capturing(),
                Capturing,
                "a projection across ranks cannot be part of a graph capture"
            );
            self.sum(field, local, workspace, &mut lap)?;
            with_scalar!(self.spec.scalar, T => self.place::<T>(local, &mut sums[..len]))?;
            lap("copy to the host").map(|()| result)
        });
        // The verdict travels with the sums. Only equal marks have no variance.
        sums[len..].copy_from_slice(&[Complex64::new(mark, mark * mark), f64::from(outcome.is_err()).into()]);
        ranks.all_reduce(bytemuck::cast_slice_mut(sums))?;
        let is_alike = (sums[len].re as u128).pow(2) == sums[len].im as u128 * ranks.size() as u128;
        let ranks = (sums[len + 1].re > 0.0 || !is_alike).then_some(ranks);
        let result = agree(ranks, outcome, &[("the plan", &mark)])?;
        with_scalar!(self.spec.scalar, T => {
            result.write::<T>()?.iter_mut().zip(&*sums).for_each(|(entry, &sum)| *entry = T::narrow(sum))
        });
        lap("all-reduce")
    }

    fn check(&self, [field, result]: [&Vector; 2]) -> Result<()> {
        for (vector, len, name) in [(field, self.field_len(), "the field"), (result, self.result_len(), "the result")] {
            vector.check_operand(&self.context, self.spec.scalar, 0, name)?;
            ensure!(vector.len() == len, Length, "{name} has {} entries; the plan is for {len}", vector.len());
        }
        result.check_access(Access::Write).map_err(|error| error.about("the result"))?;
        result.check_disjoint(result.len(), field, field.len())
    }

    fn sum(&self, field: &Vector, result: &Vector, workspace: &Vector, lap: Lap) -> Result<()> {
        let Some(kernel) = &self.kernel else { return result.fill(0.0) };
        let (field, workspace) =
            (field.operand(Access::Read, "the field")?, workspace.operand(Access::Write, "the workspace")?);
        let phases = self.phases.as_ref().map(|phases| phases.operand(Access::Read, "the phases")).transpose()?;
        let result = result.operand(Access::Write, "the result")?;
        let phases = phases.as_ref().map_or(null_mut(), |phases| phases.pointer());
        // SAFETY: the vectors are leased in the backend's memory, have the plan's lengths, and are apart.
        unsafe { kernel.apply([field.pointer(), phases, result.pointer(), workspace.pointer()], lap)? };
        result.finish()
    }

    /// Puts this rank's times among all.
    fn place<T: Scalar>(&self, local: &Vector, sums: &mut [Complex64]) -> Result<()> {
        if local.is_empty() {
            return Ok(());
        }
        let (ProjectionSpec { lattice, part, count, .. }, local) = (&self.spec, local.read::<T>()?);
        for (own, all) in local.chunks(local.len() / count).zip(sums.chunks_mut(sums.len() / count)) {
            let first = part[part.len() - 1].start * lattice.words;
            all[first..].iter_mut().zip(own).for_each(|(sum, value)| *sum = value.widen());
        }
        Ok(())
    }
}

/// The first slice of each phase field, with the momentum fastest.
fn interleave(context: &Context, spec: &ProjectionSpec, fields: &[&Vector]) -> Result<Vector> {
    let ([sites, lanes], count, all) = (spec.slice(), fields.len(), spec.field_len() / spec.lattice.words);
    let slice = spec.part[..spec.part.len() - 1].iter().map(Range::len).product::<usize>();
    for (number, field) in fields.iter().enumerate() {
        let (name, len) = (format!("phase field {number}"), field.len());
        field.check_operand(context, spec.scalar, 0, &name)?;
        ensure!(
            len == slice || len == all,
            Length,
            "{name} has {len} entries; expected {slice} for a time slice, or {all}"
        );
    }
    let phases = context.vector(spec.scalar, checked_size("the phases' length", &[slice.min(all), count])?)?;
    let target = phases.operand(Access::Write, "the phases")?;
    for (number, field) in fields.iter().enumerate().filter(|_| all > 0) {
        // Time is the slowest in both indices, so its first slice has the first lanes of the first outer sites.
        let pitch = if field.len() == all { lanes * spec.times()[1] } else { lanes };
        let axes =
            [Axis { extent: lanes, strides: [1, count] }, Axis { extent: sites, strides: [pitch, lanes * count] }];
        let source = field.operand(Access::Read, &format!("phase field {number}"))?;
        let target = target.pointer().wrapping_add(number * spec.scalar.size());
        // SAFETY: both vectors are leased in the backend's memory, and hold what the axes reach.
        unsafe { context.backend().permute(&Permutation::copy(spec.scalar, axes, source.pointer(), target))? };
    }
    // The caller may then change or free arrays that it lent.
    target.finish().and_then(|()| context.synchronize()).map(|()| phases)
}
