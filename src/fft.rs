//! Plans of Fourier transforms and convolutions.

use std::ptr::{eq, null_mut};

use parking_lot::Mutex;

use crate::backend::FftKernel;
use crate::context::Context;
use crate::error::{Result, ensure};
use crate::log::log;
use crate::scalar::ScalarType;
use crate::spec::overlap::Footprint;
use crate::spec::{Axis, FftKind, FftShape, FftSpec};
use crate::vector::{Access, Vector};

/// A batch of transforms, ready to run on any vectors that hold it. It never changes.
///
/// ```
/// # use sumfact::{Complex64, Context, FftKind, FftShape, ScalarType};
/// let context = Context::new("auto")?;
/// let plan = context.fft(ScalarType::F64, &FftShape::new(FftKind::RealToComplex, &[4]))?;
/// let (signal, spectrum) = (context.vector_from(&[2.0, 3.0, -1.0, 4.0])?, context.vector(ScalarType::C64, 3)?);
/// plan.apply(&signal, &spectrum)?;
/// assert_eq!(spectrum.to_vec::<Complex64>()?, [8.0.into(), Complex64::new(3.0, 1.0), (-6.0).into()]);
/// # Ok::<(), sumfact::Error>(())
/// ```
pub struct Fft {
    context: Context,
    spec: FftSpec,
    in_place: bool,
    convolves: bool,
    kernel: Box<dyn FftKernel>,
    /// It gets its memory from the first call that brings no other, and serves one call at a time.
    workspace: Mutex<Vector>,
}

impl Context {
    /// Plans transforms in the precision of that scalar type, which may be the real or the complex one.
    pub fn fft(&self, scalar: ScalarType, shape: &FftShape) -> Result<Fft> {
        let spec = FftSpec::new(scalar, shape)?;
        let kernel = self.backend().fft_kernel(&spec)?;
        log!(
            Info,
            "{:?} of {} x {:?} {}: {}",
            shape.kind,
            shape.batch,
            shape.lengths,
            spec.scalar,
            kernel.description()
        );
        let workspace = self.vector(spec.scalar, kernel.workspace())?.into();
        let convolves = matches!(shape.kind, FftKind::Convolution | FftKind::RealConvolution);
        Ok(Fft { context: self.clone(), spec, in_place: shape.in_place, convolves, kernel, workspace })
    }
}

impl Fft {
    /// The complex entries of workspace that a call takes.
    pub fn workspace_len(&self) -> usize {
        self.kernel.workspace()
    }

    /// The plan's passes, for people to read.
    pub fn description(&self) -> String {
        self.kernel.description()
    }

    /// Transforms. In place, the two are one vector, which for a real transform may be of either type.
    pub fn apply(&self, input: &Vector, output: &Vector) -> Result<()> {
        self.apply_with(input, None, output, None)
    }

    /// Convolves. The multiplier is one dense complex spectrum, with the last axis fastest, for the whole batch.
    ///
    /// ```
    /// use sumfact::{Context, FftKind, FftShape, ScalarType};
    ///
    /// // The spectrum of a filter that shifts by one place.
    /// let context = Context::new("cpu")?;
    /// let (filter, multiplier) = (context.vector_from(&[0.0, 1.0, 0.0, 0.0])?, context.vector(ScalarType::C64, 3)?);
    /// context.fft(ScalarType::F64, &FftShape::new(FftKind::RealToComplex, &[4]))?.apply(&filter, &multiplier)?;
    ///
    /// // The convolution is cyclic, and only the scale divides by the length.
    /// let shape = FftShape { scale: 1.0 / 4.0, ..FftShape::new(FftKind::RealConvolution, &[4]) };
    /// let (signal, shifted) = (context.vector_from(&[1.0, 2.0, 3.0, 4.0])?, context.vector(ScalarType::F64, 4)?);
    /// context.fft(ScalarType::F64, &shape)?.convolve(&signal, &multiplier, &shifted)?;
    /// assert_eq!(shifted.to_vec::<f64>()?, [4.0, 1.0, 2.0, 3.0]);
    /// # Ok::<(), sumfact::Error>(())
    /// ```
    pub fn convolve(&self, input: &Vector, multiplier: &Vector, output: &Vector) -> Result<()> {
        self.apply_with(input, Some(multiplier), output, None)
    }

    /// Transforms or convolves, in the caller's complex workspace if one is given. Calls with different workspaces may
    /// run at once.
    pub fn apply_with(
        &self,
        input: &Vector,
        multiplier: Option<&Vector>,
        output: &Vector,
        workspace: Option<&Vector>,
    ) -> Result<()> {
        let own = (workspace.is_none() && self.workspace_len() > 0).then(|| self.workspace.lock());
        let workspace = workspace.or(own.as_deref());
        self.check(input, multiplier, output, workspace)?;
        if self.spec.sweeps.is_empty() {
            return Ok(());
        }
        let source = (!self.in_place).then(|| input.operand(Access::Read, "the input")).transpose()?;
        let factors = multiplier.map(|own| own.operand(Access::Read, "the multiplier")).transpose()?;
        let workspace = workspace.filter(|_| self.workspace_len() > 0);
        let scratch = workspace.map(|own| own.operand(Access::Write, "the workspace")).transpose()?;
        let is_partial = Axis::volume(&self.spec.operands[1].axes) < output.len();
        let target = output.output(self.in_place, is_partial, "the output")?;
        let arrays = [source.as_ref(), Some(&target), scratch.as_ref(), factors.as_ref()];
        // SAFETY: the vectors are leased in the backend's memory and long enough, and what is written is apart.
        unsafe { self.kernel.apply(arrays.map(|lease| lease.map_or(null_mut(), |lease| lease.pointer())))? };
        target.finish().and(scratch.map_or(Ok(()), |scratch| scratch.finish()))
    }

    fn check(
        &self,
        input: &Vector,
        multiplier: Option<&Vector>,
        output: &Vector,
        workspace: Option<&Vector>,
    ) -> Result<()> {
        let expected =
            if self.convolves { "a convolution needs a multiplier" } else { "a transform takes no multiplier" };
        ensure!(multiplier.is_some() == self.convolves, InvalidArgument, "{expected}");
        ensure!(
            !self.in_place || eq(input, output),
            InvalidArgument,
            "the plan is in place, but input and output are two vectors"
        );
        ensure!(
            self.in_place || !eq(input, output),
            Overlap,
            "the plan is out of place, but input and output are one vector"
        );

        let ([read, written, factors], scalar) = (&self.spec.operands, self.spec.scalar);
        let is_either = self.in_place && read.scalar != written.scalar && output.scalar().real() == scalar.real();
        for (vector, operand, name) in [
            (Some(input), read, "the input"),
            (Some(output), written, "the output"),
            (multiplier, factors, "the multiplier"),
        ] {
            let own = if is_either { output.scalar() } else { operand.scalar };
            let needed = (operand.len * operand.scalar.size()).div_ceil(own.size());
            vector.map_or(Ok(()), |vector| vector.check_operand(&self.context, own, needed, name))?;
        }
        workspace
            .map_or(Ok(()), |own| own.check_operand(&self.context, scalar, self.workspace_len(), "the workspace"))?;

        let scratch =
            |start| Footprint::new(start, &[Axis { extent: self.workspace_len(), strides: [1] }], scalar.size());
        let parts: [(_, &dyn Fn(usize) -> Footprint, _); 4] = [
            (Some(output), &|start| written.footprint(start), "the output"),
            (workspace.filter(|_| self.workspace_len() > 0), &scratch, "the workspace"),
            (Some(input), &|start| read.footprint(start), "the input"),
            (multiplier, &|start| factors.footprint(start), "the multiplier"),
        ];
        let pairs = [[0, 1], [0, 3], [1, 2], [1, 3], if self.in_place { [2, 3] } else { [0, 2] }];
        for pair in pairs.into_iter().filter(|_| !self.spec.sweeps.is_empty()) {
            if let [(Some(a), ours, name), (Some(b), theirs, other)] = pair.map(|index| parts[index]) {
                ensure!(!a.array_pairs(b).any(|[a, b]| ours(a).meets(&theirs(b))), Overlap, "{name} overlaps {other}");
            }
        }
        Ok(())
    }
}
