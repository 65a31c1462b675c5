//! Who multiplies and sends what, and when, in a contraction across ranks.
//!
//! The largest distributed tensor stays where it is: each rank does the products that involve its part of that one. It
//! takes them in steps. In round r it computes step r - 1, receives the inputs of step r, and sends what step r - 2 has
//! completed to C's owners. Every rank works out all others' steps too, so no message needs to be asked for.

use std::ops::Range;

use super::expression::{Index, Role};
use super::{Region, strides};
use crate::spec::{Axes, Axis, share};

/// A side of a product that is cut below this loses speed.
const WIDE: usize = 512;

/// Where entries of a tensor are on this rank.
#[derive(Clone)]
pub(super) struct View {
    /// One of the tensor's two buffers, or else its own part.
    pub(super) buffer: Option<usize>,
    pub(super) offset: usize,
    /// With strides in a dense copy and here, in the order of the tensor's indices.
    pub(super) axes: Axes<2>,
}

/// A box that one rank sends to another, or to itself.
pub(super) struct Piece {
    pub(super) peer: usize,
    pub(super) tensor: usize,
    pub(super) view: View,
}

impl Piece {
    pub(super) fn len(&self) -> usize {
        Axis::volume(&self.view.axes)
    }
}

pub(super) struct Step {
    pub(super) views: [View; 3],
    /// Whether C's buffer holds nothing yet.
    pub(super) is_first: bool,
}

#[derive(Default)]
pub(super) struct Round {
    /// In the order of the peers, and then of the tensors.
    pub(super) sends: Vec<Piece>,
    pub(super) receives: Vec<Piece>,
    pub(super) step: Option<Step>,
}

pub(super) struct Scheduler<'a> {
    pub(super) indices: &'a [Index],
    /// For each tensor, the number of each of its indices.
    pub(super) places: [Vec<usize>; 3],
    /// For each tensor, every rank's part.
    pub(super) parts: [Vec<Region>; 3],
    pub(super) stationary: usize,
    /// Whether every rank has all of C, so that all get every contribution.
    pub(super) is_c_shared: bool,
}

/// Steps of one rank that follow each other and take the same box of a tensor.
struct Visit {
    steps: Range<usize>,
    region: Region,
    buffer: Option<usize>,
}

pub(super) fn view(region: &[Range<usize>], within: &[Range<usize>], buffer: Option<usize>) -> View {
    let [dense, own] = [region, within].map(|own| strides(own.iter().map(Range::len)));
    let offset = region.iter().zip(within).zip(own).map(|((own, all), stride)| (own.start - all.start) * stride).sum();
    let axes = region
        .iter()
        .enumerate()
        .map(|(index, range)| Axis { extent: range.len(), strides: [dense[index], own[index]] });
    View { buffer, offset, axes: axes.collect() }
}

fn if_any(region: Region) -> Option<Region> {
    (!region.iter().any(Range::is_empty)).then_some(region)
}

impl Scheduler<'_> {
    /// The range of each index in a rank's products.
    fn work(&self, rank: usize) -> Option<Region> {
        let mut work: Region = self.indices.iter().map(|index| 0..index.extent).collect();
        for (&index, range) in self.places[self.stationary].iter().zip(&self.parts[self.stationary][rank]) {
            work[index] = range.clone();
        }
        if_any(work)
    }

    fn region(&self, tensor: usize, work: &Region) -> Region {
        self.places[tensor].iter().map(|&index| work[index].clone()).collect()
    }

    fn is_in_place(&self, tensor: usize, rank: usize, region: &Region) -> bool {
        let is_held =
            region.iter().zip(&self.parts[tensor][rank]).all(|(own, all)| all.start <= own.start && own.end <= all.end);
        is_held && !(tensor == 2 && self.is_c_shared)
    }

    /// Ways to cut each index, from none to the finest, each with the most entries that a step then moves.
    pub(super) fn cuts(&self) -> impl Iterator<Item = (Vec<usize>, u128)> {
        let works: Vec<(usize, Region)> =
            (0..self.parts[0].len()).filter_map(|rank| Some((rank, self.work(rank)?))).collect();
        let moves = |&tensor: &usize| {
            works.iter().any(|(rank, work)| !self.is_in_place(tensor, *rank, &self.region(tensor, work)))
        };
        let moving: Vec<usize> = (0..3).filter(moves).collect();
        let longest: Vec<usize> = (0..self.indices.len())
            .map(|index| works.iter().map(|(_, work)| work[index].len()).max().unwrap_or(0))
            .collect();
        let whole = longest.clone();
        let volume = move |counts: &[usize], indices: &mut dyn Iterator<Item = usize>| {
            indices.fold(1u128, |all, index| all.saturating_mul(whole[index].div_ceil(counts[index]) as u128))
        };
        let (side, places) = (volume.clone(), &self.places);
        let with_moved = move |counts: Vec<usize>| {
            let moved = moving
                .iter()
                .map(|&tensor| volume(&counts, &mut places[tensor].iter().copied()))
                .fold(0, u128::saturating_add);
            (counts, moved)
        };
        std::iter::successors(Some(with_moved(vec![1; self.indices.len()])), move |(counts, moved)| {
            let halves = Role::ALL.into_iter().filter_map(|role| {
                let own = (0..counts.len()).filter(move |&index| self.indices[index].role == role);
                let (index, mut finer) = (own.clone().find(|&index| counts[index] < longest[index])?, counts.clone());
                finer[index] = (2 * counts[index]).min(longest[index]);
                let (side, finer) =
                    (if role == Role::Batch { u128::MAX } else { side(&finer, &mut own.clone()) }, with_moved(finer));
                (finer.1 < *moved).then_some((side.min(WIDE as u128), finer))
            });
            halves.max_by_key(|(side, (_, left))| (*side, moved - left)).map(|(_, finer)| finer)
        })
    }

    fn visits(&self, rank: usize, counts: &[usize]) -> [Vec<Visit>; 3] {
        let (mut visits, steps): ([Vec<Visit>; 3], usize) = (Default::default(), counts.iter().product());
        let Some(work) = self.work(rank) else { return visits };
        // The sums run fastest, which completes one box of C at a time.
        let mut order: Vec<usize> = (0..counts.len()).rev().collect();
        order.sort_by_key(|&index| std::cmp::Reverse(self.indices[index].role));
        let mut buffers = [0; 3];
        for step in 0..steps {
            // Ranks start at different blocks, so that they do not all ask the same owner at once.
            let (mut block, mut number) = (work.clone(), step + rank * steps / self.parts[0].len());
            for &index in &order {
                let own = share(work[index].len(), counts[index], number % counts[index]);
                (block[index], number) =
                    (work[index].start + own.start..work[index].start + own.end, number / counts[index]);
            }
            let Some(block) = if_any(block) else { continue };
            for (tensor, visits) in visits.iter_mut().enumerate() {
                let region = self.region(tensor, &block);
                if let Some(last) = visits.last_mut().filter(|last| last.region == region && last.steps.end == step) {
                    last.steps.end += 1;
                    continue;
                }
                let buffer = (!self.is_in_place(tensor, rank, &region)).then(|| {
                    buffers[tensor] ^= 1;
                    buffers[tensor] ^ 1
                });
                visits.push(Visit { steps: step..step + 1, region, buffer });
            }
        }
        visits
    }

    /// One rank's rounds, and the entries of each of its tensors' buffers.
    pub(super) fn rounds(&self, us: usize, counts: &[usize]) -> (Vec<Round>, [[usize; 2]; 3]) {
        let mut rounds: Vec<Round> = (0..counts.iter().product::<usize>() + 2).map(|_| Round::default()).collect();
        let (ranks, mut lengths) = (self.parts[0].len(), [[0; 2]; 3]);
        for worker in 0..ranks {
            let visits = self.visits(worker, counts);
            for (tensor, Visit { steps, region, buffer }) in
                (0..3).flat_map(|tensor| visits[tensor].iter().map(move |visit| (tensor, visit)))
            {
                let Some(slot) = *buffer else { continue };
                if worker == us {
                    lengths[tensor][slot] = lengths[tensor][slot].max(region.iter().map(Range::len).product());
                }
                let Round { sends, receives, .. } = &mut rounds[if tensor == 2 { steps.end + 1 } else { steps.start }];
                let (of_owner, of_worker) = if tensor == 2 { (receives, sends) } else { (sends, receives) };
                for owner in if worker == us { 0..ranks } else { us..us + 1 } {
                    let part = &self.parts[tensor][owner];
                    let Some(shared) =
                        if_any(region.iter().zip(part).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)).collect())
                    else {
                        continue;
                    };
                    of_owner.extend((owner == us).then(|| Piece {
                        peer: worker,
                        tensor,
                        view: view(&shared, part, None),
                    }));
                    of_worker.extend((worker == us).then(|| Piece {
                        peer: owner,
                        tensor,
                        view: view(&shared, region, *buffer),
                    }));
                }
            }
            if worker == us {
                let [a, b, c] = [0, 1, 2].map(|tensor| {
                    visits[tensor].iter().flat_map(move |Visit { steps, region, buffer }| {
                        let own =
                            view(region, if buffer.is_some() { region } else { &self.parts[tensor][us] }, *buffer);
                        steps.clone().map(move |step| (step, own.clone(), buffer.is_some() && step == steps.start))
                    })
                });
                for (((step, a, _), (_, b, _)), (_, c, is_first)) in a.zip(b).zip(c) {
                    rounds[step + 1].step = Some(Step { views: [a, b, c], is_first });
                }
            }
        }
        for pieces in rounds.iter_mut().flat_map(|round| [&mut round.sends, &mut round.receives]) {
            pieces.sort_by_key(|piece| (piece.peer, piece.tensor));
        }
        (rounds, lengths)
    }
}
