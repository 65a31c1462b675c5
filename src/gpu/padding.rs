//! Padding the cubes in shared memory against bank conflicts, by search.

use crate::spec::schedule::{Extents, Place, Step};

/// All banks together serve this many bytes a cycle.
const BANK_ROW_BYTES: usize = 128;
/// The groups of threads that stand for the whole block.
const SAMPLED_GROUPS: usize = 6;

/// The strides of a cube along x, y and z and between elements, and its whole size, in values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct CubeLayout {
    pub(super) strides: [usize; 4],
    pub(super) size: usize,
}

/// The extents, whether it is a flat copy, and the components that go to neighbouring threads.
type Walk = (Extents, bool, usize);

/// One way in which the threads walk a cube.
struct Pattern {
    /// x, y, z, element and component of each thread, for some groups of threads that access the banks together.
    groups: Vec<Vec<[usize; 5]>>,
    /// How many accesses of the kernel one sampled group stands for.
    weight: f64,
    /// The extents, if this is a flat copy, which pays a division for each padded level.
    flat: Option<Extents>,
}

pub(super) struct Search {
    extents: Extents,
    components: usize,
    elements: usize,
    element_fastest: bool,
    banks: usize,
    patterns: Vec<Pattern>,
}

impl Search {
    pub(super) fn new(
        steps: &[Step],
        extents: Extents,
        components: usize,
        elements: usize,
        element_fastest: bool,
        value_bytes: usize,
    ) -> Self {
        // Each distinct walk, with the accesses that a thread makes on it. A line's own axis has extent 1.
        let mut walks: Vec<(Walk, usize)> = Vec::new();
        for step in steps {
            let touched = [
                (Some(step.source), step.source_extents),
                (Some(step.target), step.target_extents),
                (step.addend, step.target_extents),
            ];
            for (_, mut extents) in touched.into_iter().filter(|(place, _)| matches!(place, Some(Place::Cube(_)))) {
                let accesses = step.factor.map_or(1, |_| std::mem::replace(&mut extents[step.axis], 1));
                let walk = (extents, step.factor.is_none(), if step.touches_lines() { 1 } else { components });
                match walks.iter_mut().find(|(other, _)| *other == walk) {
                    Some((_, total)) => *total += accesses,
                    None => walks.push((walk, accesses)),
                }
            }
        }

        let banks = BANK_ROW_BYTES / value_bytes;
        let pattern = |(([x, y, z], is_flat, side_by_side), accesses): (Walk, usize)| {
            // The order of `locate` and `flat` in contraction.cuh.
            let position = |thread: usize| {
                let (thread, component) = (thread / side_by_side, thread % side_by_side);
                let (element, i) = if element_fastest {
                    (thread % elements, thread / elements)
                } else {
                    (thread / (x * y * z), thread % (x * y * z))
                };
                [i % x, i / x % y, i / (x * y), element, component]
            };
            let threads = elements * x * y * z * side_by_side;
            let all = threads.div_ceil(banks);
            // An odd step does not lock onto a period of the pattern.
            let sampled = (0..all).step_by((all / SAMPLED_GROUPS).max(1) | 1).take(SAMPLED_GROUPS);
            let groups: Vec<Vec<_>> = sampled
                .map(|group| (group * banks..threads.min((group + 1) * banks)).map(position).collect())
                .collect();
            Pattern {
                weight: (accesses * all * components / side_by_side) as f64 / groups.len() as f64,
                groups,
                flat: is_flat.then_some([x, y, z]),
            }
        };
        Self {
            extents,
            components,
            elements,
            element_fastest,
            banks,
            patterns: walks.into_iter().map(pattern).collect(),
        }
    }

    fn layout(&self, [row_padding, plane_padding, element_padding]: [usize; 3]) -> CubeLayout {
        let [x, y, z] = self.extents;
        let along_x = if self.element_fastest { self.elements } else { self.components };
        let along_y = along_x * x + row_padding;
        let along_z = along_y * y + plane_padding;
        let element = along_z * z + element_padding;
        let (between_elements, size) =
            if self.element_fastest { (1, element) } else { (element, element * self.elements) };
        CubeLayout { strides: [along_x, along_y, along_z, between_elements], size }
    }

    pub(super) fn unpadded(&self) -> CubeLayout {
        self.layout([0; 3])
    }

    /// The cycles spent on the banks, if they are fewer than `limit`.
    fn cost(&self, layout: CubeLayout, limit: f64) -> Option<f64> {
        // A larger cube leaves room for fewer blocks.
        let growth = 0.5 + 0.5 * layout.size as f64 / self.unpadded().size as f64;
        let [sx, sy, sz, se] = layout.strides;
        let mut total = 0.0;
        for pattern in &self.patterns {
            let padded_levels = pattern.flat.map_or(0, |[x, y, z]| {
                usize::from(sy != x * sx)
                    + usize::from(sz != y * sy)
                    + usize::from(se != z * sz && !self.element_fastest)
            });
            for group in &pattern.groups {
                let mut hits = [0u8; BANK_ROW_BYTES / size_of::<f32>()];
                for [x, y, z, element, component] in group {
                    hits[(x * sx + y * sy + z * sz + element * se + component) & (self.banks - 1)] += 1;
                }
                let cycles = f64::from(hits.into_iter().max().unwrap_or(0)) + 0.2 * padded_levels as f64;
                total += cycles * pattern.weight * growth;
                if total >= limit {
                    return None;
                }
            }
        }
        Some(total)
    }

    /// The layout with the fewest conflicts among those of at most `max_size` values.
    pub(super) fn best(&self, max_size: usize) -> CubeLayout {
        // A level that has a single entry needs no padding after it.
        let choices = |count: usize, limit: usize| if count > 1 { 0..limit } else { 0..1 };
        let [_, y, z] = self.extents;
        let rows = choices(y, if self.element_fastest || self.components > 1 { self.banks } else { 4 });
        let elements = choices(if self.element_fastest { 1 } else { self.elements }, self.banks);

        let mut best = (self.unpadded(), f64::INFINITY);
        for row in rows {
            for plane in choices(z, self.banks) {
                for layout in elements.clone().map(|element| self.layout([row, plane, element])) {
                    if layout.size <= max_size
                        && let Some(cost) = self.cost(layout, best.1)
                    {
                        best = (layout, cost);
                    }
                }
            }
        }
        best.0
    }
}
