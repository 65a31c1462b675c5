//! Running a contraction across ranks. The caller's thread communicates while a second one multiplies.

use std::collections::HashMap;
use std::slice::from_raw_parts_mut;
use std::sync::mpsc::channel;

use num_complex::Complex64;

use super::blocks::{Blocks, Sizes};
use super::expression::{Index, NAMES};
use super::planner::plan;
use super::schedule::{Piece, Round, Scheduler, Step, View};
use super::{ContractionOptions, Tensor};
use crate::context::Context;
use crate::error::{Result, ensure, error};
use crate::ranks::Ranks;
use crate::scalar::ScalarType;
use crate::spec::{Axis, Memory, Permutation};
use crate::vector::{Access, Vector};

/// What moves is cut into this many steps, so that little of it is held at once or waited for, if they are this large.
const STEPS: u128 = 16;
const LEAST_STEP_BYTES: u128 = 64 << 10;
const MAX_STEPS: usize = 1 << 16;

pub(super) struct Across {
    pub(super) ranks: Ranks,
    /// The plan's number among theirs.
    mark: u64,
    stationary: usize,
    rounds: Vec<Round>,
    /// For each round, which of the plans its step has.
    choices: Vec<usize>,
    plans: Vec<Blocks>,
    /// Where the products find each tensor's own part. One that others add to is on the host for the call.
    memories: [Memory; 3],
    /// On the host: each tensor's two buffers, and then what is sent and what is received.
    staging: Vector,
    starts: [usize; 8],
    workspace: Vector,
}

/// The leased arrays of a call.
struct Arrays {
    /// Each tensor's own part, for the products and on the host.
    parts: [[*mut u8; 2]; 3],
    staging: *mut u8,
    workspace: *mut u8,
}

// SAFETY: within a round, the products write only what the messages leave alone, and the other way round.
unsafe impl Sync for Arrays {}

fn volume(pieces: &[Piece]) -> usize {
    pieces.iter().map(Piece::len).sum()
}

impl Across {
    /// `places` has the number of each index of each tensor. The ranks have agreed on all that is given.
    pub(super) fn new(
        ranks: &Ranks,
        indices: &[Index],
        places: [Vec<usize>; 3],
        tensors: [&Tensor; 3],
        options: ContractionOptions,
    ) -> Result<Self> {
        let (context, scalar) = (tensors[2].values.context(), tensors[2].values.scalar());
        let whole =
            |tensor: &Tensor| tensor.tilings.iter().fold(1u128, |all, own| all.saturating_mul(own.extent() as u128));
        let stationary =
            (0..3).filter(|&own| tensors[own].spread.is_some()).max_by_key(|&own| whole(tensors[own])).expect("one is");
        let parts = tensors.map(|own| {
            own.spread.as_ref().map_or_else(|| vec![own.part.clone(); ranks.size()], |own| own.parts.clone())
        });
        let scheduler = Scheduler { indices, places, parts, stationary, is_c_shared: tensors[2].spread.is_none() };

        // Half of the budget is for messages. An entry that moves is in a buffer, or its twin, or on its way in or out.
        let (room, mut cuts) = (options.workspace / 2 / scalar.size(), scheduler.cuts().peekable());
        let all = cuts.peek().expect("there is a first").1;
        let most = (all / STEPS).max(LEAST_STEP_BYTES / scalar.size() as u128).min(room as u128 / 4);
        let mut cuts = cuts
            .take_while(|(counts, _)| counts.iter().product::<usize>() <= MAX_STEPS)
            .filter(|(_, moved)| *moved <= most);
        let (rounds, lengths) = loop {
            let too_small = || {
                error!(
                    InvalidArgument,
                    "the workspace has {} bytes, too few to do this in {MAX_STEPS} steps", options.workspace
                )
            };
            let (rounds, buffers) = scheduler.rounds(ranks.rank(), &cuts.next().ok_or_else(too_small)?.0);
            let areas = rounds
                .iter()
                .fold([0; 2], |[sent, got], own| [sent.max(volume(&own.sends)), got.max(volume(&own.receives))]);
            let lengths = [buffers.as_flattened(), &areas].concat();
            // An owner whom many ask at once needs more than the others.
            let mut overdrawn = [f64::from(lengths.iter().sum::<usize>() > room)];
            ranks.all_reduce(&mut overdrawn)?;
            if overdrawn[0] == 0.0 {
                break (rounds, lengths);
            }
        };

        let mut memories = tensors.map(|tensor| tensor.memory);
        if rounds.iter().flat_map(|round| &round.receives).any(|piece| piece.tensor == 2) {
            memories[2] = Memory::Host;
        }
        let starts = std::array::from_fn(|area| lengths[..area].iter().sum());
        let staged: usize = lengths.iter().sum();
        let mark = ranks.number_plan(None);
        let local = || {
            let budget = options.workspace - staged * scalar.size();
            let (choices, plans) = plan_steps(context, scalar, &scheduler, &rounds, memories, budget)?;
            let workspace =
                context.vector(scalar, plans.iter().map(|own| own.buffers().1).max().unwrap_or(0) / scalar.size())?;
            workspace.operand(Access::Write, "the workspace")?;
            let staging = context.zeros_in(Memory::Host, scalar, staged)?;
            Ok(Self {
                ranks: ranks.clone(),
                mark,
                stationary,
                rounds,
                choices,
                plans,
                memories,
                staging,
                starts,
                workspace,
            })
        };
        ranks.agree(local(), &[])
    }

    pub(super) fn workspace_bytes(&self) -> usize {
        (self.staging.len() + self.workspace.len()) * self.staging.scalar().size()
    }

    pub(super) fn description(&self) -> String {
        let bytes = |pieces: fn(&Round) -> &Vec<Piece>| {
            let far = self.rounds.iter().flat_map(pieces).filter(|piece| piece.peer != self.ranks.rank());
            far.map(Piece::len).sum::<usize>() * self.staging.scalar().size()
        };
        format!(
            "{} stays in place; {:?} has {} steps, sends {} bytes and receives {}; {} bytes of workspace",
            NAMES[self.stationary],
            self.ranks,
            self.rounds.iter().filter(|round| round.step.is_some()).count(),
            bytes(|round| &round.sends),
            bytes(|round| &round.receives),
            self.workspace_bytes()
        )
    }

    /// The tensors are like those of the plan, unless they are an error.
    pub(super) fn run(
        &self,
        tensors: Result<[&Tensor; 3]>,
        coefficients @ [alpha, beta]: [Complex64; 2],
    ) -> Result<()> {
        let leased = tensors.and_then(|tensors| {
            ensure!(
                !self.staging.context().is_capturing(),
                Capturing,
                "a contraction across ranks cannot be part of a graph capture"
            );
            let input = |own: usize, memory| tensors[own].values.operand_in(memory, Access::Read, NAMES[own]);
            // What is sent is packed from a copy on the host, which stays valid until the tensor changes.
            let is_sent = |own| self.rounds.iter().flat_map(|round| &round.sends).any(|piece| piece.tensor == own);
            let [a, b] = [0, 1].map(|own| -> Result<_> {
                Ok([
                    input(own, self.memories[own])?,
                    input(own, if is_sent(own) { Memory::Host } else { self.memories[own] })?,
                ])
            });
            // Reading too keeps C whole if another rank refuses.
            let c = tensors[2].values.operand_in(self.memories[2], Access::ReadWrite, "C");
            let staging = self.staging.operand_in(Memory::Host, Access::Write, "the workspace");
            Ok((tensors[2], a?, b?, c?, staging?, self.workspace.operand(Access::Write, "the workspace")?))
        });
        let (result, a, b, c, staging, workspace) = self.ranks.agree(
            leased,
            &[("the plan", &self.mark), ("alpha and beta", &coefficients.map(|own| own + Complex64::ZERO))],
        )?;
        let parts = [a.each_ref().map(|own| own.pointer()), b.each_ref().map(|own| own.pointer()), [c.pointer(); 2]];
        let arrays = Arrays { parts, staging: staging.pointer(), workspace: workspace.pointer() };
        // SAFETY: the tensors are like those of the plan, and leased where it expects them. C is apart from the others.
        let outcome = unsafe {
            let scaled = result.scale(self.memories[2], c.pointer(), beta);
            if alpha == Complex64::ZERO { scaled } else { self.run_rounds(&arrays, alpha, scaled)? }
        };
        self.ranks.agree(outcome.and(c.finish()), &[])
    }

    /// A rank that fails goes on with its messages, lest the others wait for ever. The outer error is the communicator's.
    ///
    /// # Safety
    /// This and the methods below need the arrays of the plan.
    unsafe fn run_rounds(&self, arrays: &Arrays, alpha: Complex64, mut outcome: Result<()>) -> Result<Result<()>> {
        std::thread::scope(|scope| {
            let ((order, orders), (report, reports)) = (channel::<(&Step, usize)>(), channel());
            let multiplier =
                std::thread::Builder::new().name("sumfact-steps".to_owned()).spawn_scoped(scope, move || {
                    // SAFETY: the caller's promise.
                    orders
                        .into_iter()
                        .try_for_each(|(step, plan)| report.send(unsafe { self.multiply(arrays, step, plan, alpha) }))
                });
            outcome =
                outcome.and(multiplier.map(drop).map_err(|cause| error!(System, "cannot start a thread: {cause}")));
            for (round, &plan) in self.rounds.iter().zip(&self.choices) {
                let step = round.step.as_ref().filter(|step| outcome.is_ok() && order.send((step, plan)).is_ok());
                // SAFETY: the caller's promise. Only the products touch C until they have reported.
                unsafe {
                    outcome = outcome.and(self.copy(arrays, round, false, |_| true));
                    self.exchange(arrays, round)?;
                    outcome = outcome.and(self.copy(arrays, round, true, |tensor| tensor < 2));
                    // If that thread has panicked, so will the scope.
                    outcome = outcome.and(step.and_then(|_| reports.recv().ok()).unwrap_or(Ok(())));
                    outcome = outcome.and(self.copy(arrays, round, true, |tensor| tensor == 2));
                }
            }
            Ok(outcome)
        })
    }

    fn area(&self, arrays: &Arrays, area: usize) -> *mut u8 {
        arrays.staging.wrapping_add(self.starts[area] * self.staging.scalar().size())
    }

    fn address(&self, arrays: &Arrays, tensor: usize, view: &View, is_on_host: bool) -> *mut u8 {
        let start = view
            .buffer
            .map_or(arrays.parts[tensor][usize::from(is_on_host)], |own| self.area(arrays, 2 * tensor + own));
        start.wrapping_add(view.offset * self.staging.scalar().size())
    }

    unsafe fn multiply(&self, arrays: &Arrays, step: &Step, plan: usize, alpha: Complex64) -> Result<()> {
        let (blocks, starts) =
            (&self.plans[plan], [0, 1, 2].map(|own| self.address(arrays, own, &step.views[own], false)));
        let extents: Sizes = blocks.indices.iter().map(|index| index.extent).collect();
        // SAFETY: the views lie in their arrays. The call waits for its work if it streams a buffer.
        unsafe {
            blocks.run(
                self.staging.context(),
                &extents,
                starts,
                arrays.workspace,
                [alpha, f64::from(!step.is_first).into()],
            )
        }
    }

    /// Packs what is to be sent, or unpacks what has arrived, which in C's case is added.
    unsafe fn copy(
        &self,
        arrays: &Arrays,
        round: &Round,
        has_arrived: bool,
        is_wanted: fn(usize) -> bool,
    ) -> Result<()> {
        let (scalar, host) = (self.staging.scalar(), self.staging.context().backend_in(Memory::Host)?);
        let mut packed = self.area(arrays, 6 + usize::from(has_arrived));
        for piece @ Piece { tensor, view, .. } in if has_arrived { &round.receives } else { &round.sends } {
            let own = self.address(arrays, *tensor, view, true);
            let copy = match has_arrived {
                true => Permutation {
                    beta: f64::from(*tensor == 2).into(),
                    ..Permutation::copy(scalar, view.axes.clone(), packed, own)
                },
                false => Permutation::copy(scalar, view.axes.iter().map(|axis| axis.reversed()), own, packed),
            };
            if is_wanted(*tensor) {
                // SAFETY: the view lies in its array, and the area has room for the round's pieces.
                unsafe { host.permute(&copy)? };
            }
            packed = packed.wrapping_add(piece.len() * scalar.size());
        }
        Ok(())
    }

    unsafe fn exchange(&self, arrays: &Arrays, round: &Round) -> Result<()> {
        let [(sends, to_us), (mut receives, from_us)] =
            [(6, &round.sends), (7, &round.receives)].map(|(area, pieces)| {
                let (mut start, mut far, mut own) = (self.area(arrays, area), Vec::new(), <&mut [u8]>::default());
                for message in pieces.chunk_by(|a, b| a.peer == b.peer) {
                    // SAFETY: the area has room for the round's pieces, and only this thread touches it.
                    let bytes = unsafe { from_raw_parts_mut(start, volume(message) * self.staging.scalar().size()) };
                    start = start.wrapping_add(bytes.len());
                    if message[0].peer == self.ranks.rank() { own = bytes } else { far.push((message[0].peer, bytes)) }
                }
                (far, own)
            });
        from_us.copy_from_slice(to_us);
        if sends.is_empty() && receives.is_empty() {
            return Ok(());
        }
        let sends: Vec<(usize, &[u8])> = sends.iter().map(|(peer, bytes)| (*peer, &**bytes)).collect();
        self.ranks.communicator.exchange(&sends, &mut receives)
    }
}

/// For each round its step's plan, and the plans, which most steps share.
fn plan_steps(
    context: &Context,
    scalar: ScalarType,
    scheduler: &Scheduler,
    rounds: &[Round],
    memories: [Memory; 3],
    budget: usize,
) -> Result<(Vec<usize>, Vec<Blocks>)> {
    let (mut known, mut plans) = (HashMap::new(), Vec::new());
    let choose = |round: &Round| {
        let Some(Step { views, .. }) = &round.step else { return Ok(0) };
        let mut indices: Vec<Index> =
            scheduler.indices.iter().map(|index| Index { strides: [0; 3], ..*index }).collect();
        for (tensor, view) in views.iter().enumerate() {
            for (&index, &Axis { extent, strides }) in scheduler.places[tensor].iter().zip(&view.axes) {
                (indices[index].extent, indices[index].strides[tensor]) = (extent, strides[1]);
            }
        }
        let is_streamed =
            [0, 1, 2].map(|own| context.memory() != views[own].buffer.map_or(memories[own], |_| Memory::Host));
        let key = (indices.iter().map(|index| (index.extent, index.strides)).collect::<Vec<_>>(), is_streamed);
        let choice = *known.entry(key).or_insert(plans.len());
        if choice == plans.len() {
            indices.retain(|index| index.extent != 1);
            plans.push(plan(scalar, &indices, is_streamed, context.memory(), budget)?);
        }
        Ok(choice)
    };
    Ok((rounds.iter().map(choose).collect::<Result<_>>()?, plans))
}
