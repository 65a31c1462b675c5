//! Keeping the cubes in shared memory free of bank conflicts: padding found by search, and lists that deal out lines.

use crate::spec::schedule::{Extents, Place, Step};

/// All banks together serve this many bytes a cycle.
const BANK_ROW_BYTES: usize = 128;
/// The groups of threads that stand for the whole block.
const SAMPLED_GROUPS: usize = 6;
/// In a list of lines, a thread that has none.
pub(super) const NO_LINE: u16 = u16::MAX;

/// The strides of a cube along x, y and z, between elements and between components, and its whole size, in values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct CubeLayout {
    pub(super) strides: [usize; 5],
    pub(super) size: usize,
}

/// How the levels of a cube are nested.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Nesting {
    /// As a basis's data is in memory, so that a flat copy is cheap.
    ElementMajor,
    ElementFastest,
    /// With z outermost, the lines along z are neighbours whatever the padding. The others are dealt out by lists.
    Planes,
}

/// Which thread takes which line of a step, as contraction.cuh has it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Order {
    /// A copy, with a thread for each value.
    Flat,
    /// Components, then lines, then elements.
    InTurn,
    /// Lines, then elements. A thread takes all components.
    Whole,
    /// From a list, which gives neighbouring threads different banks.
    Listed,
}

impl Order {
    pub(super) fn of(step: &Step, components: usize, nesting: Nesting) -> Self {
        let is_inner = matches!((step.source, step.target), (Place::Cube(_), Place::Cube(_)));
        match step.factor {
            None => Self::Flat,
            // These are the lines that the function visits.
            Some(_) if step.touches_lines() || step.axis == 2 && components == 1 => Self::Whole,
            Some(_) if nesting != Nesting::Planes => Self::InTurn,
            Some(_) if is_inner => Self::Listed,
            Some(_) => Self::InTurn,
        }
    }
}

/// One way in which the threads walk a cube. A line's own axis has extent 1.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Walk(pub(super) Order, pub(super) Extents);

impl Walk {
    pub(super) fn of(step: &Step, mut extents: Extents, order: Order) -> Self {
        if order != Order::Flat {
            extents[step.axis] = 1;
        }
        Self(order, extents)
    }
}

/// The cubes of one layout, in one block.
#[derive(Clone, Copy)]
pub(super) struct Cubes {
    pub(super) extents: Extents,
    pub(super) components: usize,
    pub(super) elements: usize,
    pub(super) nesting: Nesting,
    pub(super) value_bytes: usize,
}

/// x, y, z, element and component.
type Position = [usize; 5];

struct Pattern {
    walk: Walk,
    /// Some groups of threads that access the banks together, or all lines if they are listed.
    groups: Vec<Vec<Position>>,
    /// How many accesses of the kernel one group stands for.
    weight: f64,
}

pub(super) struct Search {
    cubes: Cubes,
    patterns: Vec<Pattern>,
}

fn address(position: &Position, layout: CubeLayout) -> usize {
    position.iter().zip(layout.strides).map(|(index, stride)| index * stride).sum()
}

impl Cubes {
    fn banks(&self) -> usize {
        BANK_ROW_BYTES / self.value_bytes
    }

    /// Each thread's position on a walk.
    fn positions(&self, Walk(order, [x, y, z]): Walk) -> Vec<Position> {
        let counts = [x, y, z, self.elements, if order == Order::Whole { 1 } else { self.components }];
        let fastest_first = if self.nesting == Nesting::ElementFastest { [4, 3, 0, 1, 2] } else { [4, 0, 1, 2, 3] };
        let position = |mut thread: usize| {
            let mut position = [0; 5];
            for level in fastest_first {
                (thread, position[level]) = (thread / counts[level], thread % counts[level]);
            }
            position
        };
        (0..counts.iter().product()).map(position).collect()
    }

    /// Each level, the innermost first, with its count and the paddings worth trying after it.
    fn levels(&self) -> [(usize, usize, usize); 5] {
        let ([x, y, z], Self { elements, components, .. }, all) = (self.extents, *self, self.banks());
        match self.nesting {
            Nesting::ElementMajor => [(4, 1, 1), (0, x, 4), (1, y, all), (2, z, all), (3, elements, 1)],
            Nesting::ElementFastest => [(4, 1, 1), (3, elements, 1), (0, x, all), (1, y, all), (2, z, 1)],
            Nesting::Planes => [(0, x, 2), (1, y, all), (3, elements, all), (4, components, all), (2, z, 1)],
        }
    }

    fn layout(&self, paddings: [usize; 5]) -> CubeLayout {
        let mut layout = CubeLayout { strides: [0; 5], size: 1 };
        for ((level, count, _), padding) in self.levels().into_iter().zip(paddings) {
            layout.strides[level] = layout.size;
            layout.size = layout.size * count + padding;
        }
        layout
    }

    pub(super) fn unpadded(&self) -> CubeLayout {
        self.layout([0; 5])
    }

    /// The start of each thread's line on a listed walk, for as many rounds of the threads as it needs.
    pub(super) fn deal(&self, walk: Walk, layout: CubeLayout, threads: usize) -> Vec<u16> {
        let (banks, positions) = (self.banks(), self.positions(walk));
        let mut by_bank = vec![Vec::new(); banks];
        positions
            .iter()
            .map(|position| address(position, layout))
            .for_each(|start| by_bank[start % banks].push(start as u16));
        by_bank.sort_by_key(|starts| std::cmp::Reverse(starts.len()));
        let mut list = vec![NO_LINE; positions.len().next_multiple_of(threads)];
        let groups = by_bank[0].len().min(list.len() / banks);
        for (index, start) in by_bank.into_iter().flatten().enumerate() {
            list[index % groups * banks + index / groups] = start;
        }
        list
    }
}

impl Search {
    /// `others` are more walks, each with the accesses that a thread makes on it for each component.
    pub(super) fn new(cubes: Cubes, steps: &[Step], others: &[(Walk, usize)]) -> Self {
        let mut walks = others.to_vec();
        for step in steps {
            let touched = [
                (Some(step.source), step.source_extents),
                (Some(step.target), step.target_extents),
                (step.addend, step.target_extents),
            ];
            for (_, extents) in touched.into_iter().filter(|(place, _)| matches!(place, Some(Place::Cube(_)))) {
                let walk = Walk::of(step, extents, Order::of(step, cubes.components, cubes.nesting));
                let accesses = step.factor.map_or(1, |_| extents[step.axis]);
                match walks.iter_mut().find(|(other, _)| *other == walk) {
                    Some((_, total)) => *total += accesses,
                    None => walks.push((walk, accesses)),
                }
            }
        }

        let pattern = |(walk, accesses): (Walk, usize)| {
            let positions = cubes.positions(walk);
            if walk.0 == Order::Listed {
                return Pattern { walk, groups: vec![positions], weight: accesses as f64 };
            }
            let all = positions.len().div_ceil(cubes.banks());
            let samples = if cubes.nesting == Nesting::Planes { 3 * SAMPLED_GROUPS } else { SAMPLED_GROUPS };
            // An odd step does not lock onto a period of the pattern.
            let sampled = positions.chunks(cubes.banks()).step_by((all / samples).max(1) | 1).take(samples);
            let groups: Vec<Vec<Position>> = sampled.map(<[_]>::to_vec).collect();
            let repeats = if walk.0 == Order::Whole { cubes.components } else { 1 };
            Pattern { walk, weight: (accesses * all * repeats) as f64 / groups.len() as f64, groups }
        };
        let mut patterns: Vec<Pattern> = walks.into_iter().map(pattern).collect();
        // Most layouts are ruled out before the lists, which are the slowest to judge.
        patterns.sort_by_key(|pattern| pattern.walk.0 == Order::Listed);
        Self { cubes, patterns }
    }

    /// The cycles spent on the banks, if they are fewer than `limit`.
    fn cost(&self, layout: CubeLayout, limit: f64) -> Option<f64> {
        // A larger cube leaves room for fewer blocks.
        let share = if self.cubes.nesting == Nesting::Planes { 0.25 } else { 0.5 };
        let growth = 1.0 - share + share * layout.size as f64 / self.cubes.unpadded().size as f64;
        let ([sx, sy, sz, se, _], banks) = (layout.strides, self.cubes.banks());
        let mut total = 0.0;
        for Pattern { walk: Walk(order, [x, y, z]), groups, weight } in &self.patterns {
            // A flat copy pays a division for each padded level.
            let levels = [sy != x * sx, sz != y * sy, se != z * sz && self.cubes.nesting != Nesting::ElementFastest];
            let divisions = levels.iter().filter(|&&is_padded| is_padded && *order == Order::Flat).count();
            for group in groups {
                let mut hits = [0u16; BANK_ROW_BYTES / size_of::<f32>()];
                group.iter().for_each(|position| hits[address(position, layout) & (banks - 1)] += 1);
                total += (f64::from(hits.into_iter().max().unwrap_or(0)) + 0.2 * divisions as f64) * weight * growth;
                if total >= limit {
                    return None;
                }
            }
        }
        Some(total)
    }

    /// The layout with the fewest conflicts among those of at most `max_size` values.
    pub(super) fn best(&self, max_size: usize) -> CubeLayout {
        // Padding moves the next level's entries, so one that has a single entry needs none before it.
        let levels = self.cubes.levels();
        let choices: [usize; 5] = std::array::from_fn(|index| match levels.get(index + 1) {
            Some((_, count, _)) if *count > 1 => levels[index].2,
            _ => 1,
        });
        let mut best = (self.cubes.unpadded(), f64::INFINITY);
        for mut candidate in 0..choices.iter().product() {
            let mut paddings = [0; 5];
            for (padding, count) in paddings.iter_mut().zip(choices).rev() {
                (candidate, *padding) = (candidate / count, candidate % count);
            }
            let layout = self.cubes.layout(paddings);
            if layout.size <= max_size
                && let Some(cost) = self.cost(layout, best.1)
            {
                best = (layout, cost);
            }
        }
        best.0
    }
}
