//! Fused operators: dividing the elements into tiles, and the tiles among threads.

mod indexed;
mod orientation;
mod ownership;
mod pipeline;
mod product;
mod script;
mod series;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use self::ownership::{Deferred, Ownership};
use self::pipeline::{Pipeline, point_bytes};
use self::script::{Script, Tile};
use super::simd::{Pack, Real, with_isa};
use super::threads::Threads;
use super::tile::SMALL_SCRATCH;
use super::within::FEW_ELEMENTS;
use crate::backend::OperatorKernel;
use crate::error::{Result, checked_size};
use crate::host_buffer::HostBuffer;
use crate::once::OnceTry;
use crate::spec::{Bindings, InstructionSet, OperatorSpec};

/// What one thread keeps from call to call.
struct Workspace<T> {
    scratch: HostBuffer,
    /// By the lanes and the packs of a tile.
    scripts: Vec<([usize; 2], Script<T>)>,
    deferred: Deferred<T>,
    outcome: Result<()>,
}

/// Consecutive elements, in tiles of one pipeline.
struct Span<'a, T> {
    pipeline: &'a Pipeline<T>,
    elements: Range<usize>,
}

pub(super) struct Fused<T> {
    spec: OperatorSpec,
    /// SIMD across elements, unless they are too few.
    main: Pipeline<T>,
    /// The last elements, if they are quicker one at a time than in a pack.
    loose: usize,
    /// One element at a time.
    narrow: OnceLock<Pipeline<T>>,
    ownership: OnceLock<Ownership>,
    simd: InstructionSet,
    threads: Arc<Threads>,
    /// One set for each call that has ever run at the same time as another.
    workspaces: Mutex<Vec<Vec<Mutex<Workspace<T>>>>>,
}

struct SharedBindings<'a>(&'a Bindings<'a>);

// SAFETY: the threads only read the inputs, and `Ownership` divides the outputs' entries among them.
unsafe impl Sync for SharedBindings<'_> {}

impl<T: Real> Fused<T> {
    pub(super) fn new(spec: &OperatorSpec, simd: InstructionSet, threads: Arc<Threads>) -> Result<Self> {
        let lanes = with_isa!(simd, S => Pack::<S, T>::LANES).expect("detected at creation");
        let has_lines = spec.grid().is_some() && spec.ports().any(|port| port.basis.is_some());
        let rest = spec.elements % lanes;
        let loose = if has_lines && rest <= FEW_ELEMENTS { rest } else { 0 };
        let mut main = Self::pipeline(spec, if loose == spec.elements { InstructionSet::Scalar } else { simd }, simd)?;
        if main.lanes() > 2 * spec.elements && main.scratch_bytes() > SMALL_SCRATCH {
            main = Self::pipeline(spec, InstructionSet::Scalar, simd)?;
        }
        Ok(Self {
            spec: spec.clone(),
            loose: loose % main.lanes(),
            main,
            narrow: OnceLock::new(),
            ownership: OnceLock::new(),
            simd,
            threads,
            workspaces: Mutex::default(),
        })
    }

    fn pipeline(spec: &OperatorSpec, packs: InstructionSet, simd: InstructionSet) -> Result<Pipeline<T>> {
        with_isa!(packs, S => Pipeline::new::<S>(spec, simd)).expect("detected at creation")
    }

    /// # Safety
    /// As for [`OperatorKernel::apply`]. With an `ownership`, other threads may be running the other tiles.
    unsafe fn run(
        &self,
        Span { pipeline, elements }: Span<T>,
        bindings: &Bindings,
        ownership: Option<&Ownership>,
        workspace: &mut Workspace<T>,
    ) -> Result<()> {
        let step = pipeline.tile_elements();
        let Workspace { scratch, scripts, deferred, .. } = workspace;
        if scratch.len() < pipeline.scratch_bytes() {
            (*scratch, *scripts) = (HostBuffer::new(pipeline.scratch_bytes())?, Vec::new());
        }
        for first in elements.clone().step_by(step) {
            let end = elements.end.min(first + step);
            let key = [pipeline.lanes(), (end - first).div_ceil(pipeline.lanes())];
            let index = scripts.iter().position(|(other, _)| *other == key).unwrap_or_else(|| {
                scripts.push((key, pipeline.script(&self.spec, key[1], scratch.as_ptr())));
                scripts.len() - 1
            });
            let waiting = ownership.and_then(|ownership| ownership.waiting(first / step));
            for column in 0..self.spec.columns {
                let tile = Tile { spec: &self.spec, bindings, elements: first..end, column, waiting };
                // SAFETY: the caller's promise, and the scratch is this thread's own.
                unsafe { scripts[index].1.run(&tile, deferred)? };
            }
        }
        Ok(())
    }
}

impl<T: Real> OperatorKernel for Fused<T> {
    fn description(&self) -> String {
        format!("{} tiles of {} elements", self.simd, self.main.tile_elements())
    }

    unsafe fn apply(&self, bindings: &Bindings) -> Result<()> {
        let (elements, step) = (self.spec.elements, self.main.tile_elements());
        // Spare lanes repeat an element, which a function that writes its context would notice.
        let packed = elements - if bindings.writes_context { elements % self.main.lanes() } else { self.loose };
        let narrow = || self.narrow.get_or_try(|| Self::pipeline(&self.spec, InstructionSet::Scalar, self.simd));
        let narrow = (packed < elements).then(narrow).transpose()?;
        let tiles = packed.div_ceil(step);
        let parts = if bindings.writes_context { 1 } else { self.threads.parts(tiles, point_bytes(&self.spec)) };
        checked_size("the scratch size in bytes", &[parts, self.main.scratch_bytes()])?;
        let ownership = (parts > 1)
            .then(|| self.ownership.get_or_try(|| Ownership::new(&self.spec, packed, step, parts)))
            .transpose()?;

        let mut workspaces = self.workspaces.lock().pop().unwrap_or_default();
        while workspaces.len() < parts {
            workspaces.push(Mutex::new(Workspace {
                scratch: HostBuffer::new(self.main.scratch_bytes())?,
                scripts: Vec::new(),
                deferred: Deferred::new(),
                outcome: Ok(()),
            }));
        }
        for (workspace, &terms) in workspaces.iter_mut().zip(ownership.iter().flat_map(|own| &own.most_waiting)) {
            workspace.get_mut().deferred.prepare(terms * self.spec.columns)?;
        }
        let (shared, rounds) = (SharedBindings(bindings), ownership.map_or(1, |ownership| ownership.rounds));
        let mut outcome = (0..rounds).try_for_each(|round| {
            let mut outcome = self.threads.split(parts, parts, |part, _| {
                let (workspace, shared) = (&mut *workspaces[part].lock(), &shared);
                let tiles = Ownership::run(tiles, [round, rounds], [part, parts]);
                let span = Span { pipeline: &self.main, elements: tiles.start * step..packed.min(tiles.end * step) };
                // SAFETY: the requirements are this method's, and the parts' tiles are disjoint.
                workspace.outcome = unsafe { self.run(span, shared.0, ownership, workspace) };
            });
            for workspace in workspaces[..parts].iter_mut().map(Mutex::get_mut) {
                // SAFETY: the threads are done, and the entries are the outputs'.
                unsafe { workspace.deferred.add() };
                outcome = outcome.and(std::mem::replace(&mut workspace.outcome, Ok(())));
            }
            outcome
        });
        if let Some(pipeline) = narrow.filter(|_| outcome.is_ok()) {
            // SAFETY: the requirements are this method's.
            outcome = unsafe {
                self.run(Span { pipeline, elements: packed..elements }, bindings, None, workspaces[0].get_mut())
            };
        }
        self.workspaces.lock().push(workspaces);
        outcome
    }
}
