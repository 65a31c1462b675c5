//! Fourier transforms, as Stockham kernels that are generated for each plan.

mod emit;
mod passes;
mod radices;
mod tables;

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use self::emit::Arguments;
use self::passes::{Pass, Planner};
use self::radices::Chooser;
use self::tables::Tables;
use super::Driver;
use super::runtime::{Kernel, Runtime, Scratch};
use crate::backend::FftKernel;
use crate::error::Result;
use crate::once::OnceTry;
use crate::scalar::ScalarType;
use crate::spec::fft::Piece;
use crate::spec::{FftArray, FftSpec};

pub(super) struct Passes<D: Driver> {
    scalar: ScalarType,
    pieces: Vec<Piece>,
    /// Each with the number of its piece.
    passes: Vec<(usize, Pass)>,
    staged: usize,
    workspace: usize,
    /// For arrays that are aligned as a complex number is, and for the others, which are built if any comes.
    kernels: [OnceLock<Vec<Kernel<D, Arguments>>>; 2],
    starts: Mutex<Tables>,
    tables: OnceLock<Scratch<D>>,
    runtime: Arc<Runtime<D>>,
}

impl<D: Driver> Passes<D> {
    pub(super) fn new(runtime: &Arc<Runtime<D>>, spec: &FftSpec) -> Result<Self> {
        runtime.refuse_capture("planning a transform")?;
        let chooser = Chooser::new(spec.scalar.size(), runtime.driver.capabilities());
        let mut planner = Planner { chooser, extra: 0 };
        let (pieces, staged) = spec.pieces(|sweep| planner.factors(sweep).len() > 1);
        let passes = (pieces.iter().enumerate())
            .flat_map(|(number, piece)| planner.passes(&piece.sweep).into_iter().map(move |pass| (number, pass)))
            .collect();
        let (kernels, starts, tables) = Default::default();
        let plan = Self {
            scalar: spec.scalar,
            pieces,
            passes,
            staged,
            workspace: staged + planner.extra,
            kernels,
            starts,
            tables,
            runtime: runtime.clone(),
        };
        plan.kernels(true)?;
        let values = plan.starts.lock().values()?;
        plan.tables.get_or_try(|| {
            runtime.upload(&spec.scalar.encode(values.into_iter().flat_map(|value| [value.re, value.im])))
        })?;
        Ok(plan)
    }

    fn kernels(&self, is_aligned: bool) -> Result<&Vec<Kernel<D, Arguments>>> {
        let (alignment, device) =
            (if is_aligned { self.scalar } else { self.scalar.real() }.size(), self.runtime.driver.capabilities());
        let build = |(_, pass): &(usize, Pass)| {
            self.runtime.build(&emit::source(pass, self.scalar, alignment, device, &mut self.starts.lock()))
        };
        self.kernels[usize::from(!is_aligned)].get_or_try(|| self.passes.iter().map(build).collect())
    }
}

impl<D: Driver> FftKernel for Passes<D> {
    fn description(&self) -> String {
        let each = |(_, Pass { extents, digit, block, .. }): &(usize, Pass)| {
            format!("{} as {:?}, {} lines x {} threads", extents[*digit], block.radices, block.lines, block.crew)
        };
        self.passes.iter().map(each).collect::<Vec<_>>().join("; ")
    }

    fn workspace(&self) -> usize {
        self.workspace
    }

    unsafe fn apply(&self, arrays: [*mut u8; 4]) -> Result<()> {
        let kernels = self.kernels(arrays.iter().all(|array| array.addr().is_multiple_of(self.scalar.size())))?;
        let tables = self.tables.get().expect("they are made with the plan").pointer;
        let between = arrays[FftArray::Workspace as usize].wrapping_add(self.staged * self.scalar.size());
        let between = if self.workspace > self.staged { between } else { std::ptr::null_mut() };
        self.passes.iter().zip(kernels).try_for_each(|((piece, pass), kernel)| {
            let arguments = Arguments::new(self.pieces[*piece].arrays(arrays), between, tables, pass.lines());
            // SAFETY: the caller's promise. A pass touches the entries of its sweep, and the workspace that was counted.
            unsafe { kernel.launch(pass.lines().div_ceil(pass.block.lines), arguments) }
        })
    }
}
