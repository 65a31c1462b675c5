//! The problems: a real mesh's connectivity, with random matrices and point data, on which no time depends.

use std::collections::HashMap;

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use sumfact::{BasisKind, BasisShape, BasisSpec, DenseShape, Family, FieldMode, Quadrature, RestrictionShape, Scalar};

use crate::case::Variant;
use crate::support::nodes::Nodes;
use crate::support::{Outcome, random};

/// The points of the rules of degree 2, 4, 6 and 8 on a tetrahedron, by Witherden and Vincent.
const TETRAHEDRON_POINTS: [usize; 4] = [4, 14, 24, 46];

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Kind {
    TetMass,
    TetDiffusion,
    CurlCurl,
    HexMass,
    HexDiffusion,
    PointsMass,
    PointsDiffusion,
}

/// The points of each element, and their reference coordinates as `[point][dimension]`.
pub struct Particles<T> {
    pub counts: Vec<usize>,
    pub coordinates: Vec<T>,
}

pub struct Problem<T> {
    pub kind: Kind,
    pub degree: usize,
    pub is_heavy: bool,
    pub mode: FieldMode,
    pub basis: BasisSpec,
    pub shape: RestrictionShape,
    pub offsets: Vec<u32>,
    /// The tridiagonal rows of an H(curl) space.
    pub orientation: Option<Vec<i8>>,
    pub particles: Option<Particles<T>>,
    /// `[element][value][point]`, or `[point][value]` at arbitrary points.
    pub data: Vec<T>,
    /// A share has none.
    pub input: Vec<T>,
}

/// Cuts each cube of a box into six tetrahedra, with that many nodes on each vertex, edge, face and interior.
fn tetrahedra(side: usize, nodes: [usize; 4]) -> (RestrictionShape, Vec<u32>) {
    let row = side + 1;
    let vertex = |corner: usize| (corner & 1) + row * (corner >> 1 & 1) + row * row * (corner >> 2);
    let mut subsets: Vec<u32> = (1..16).collect();
    subsets.sort_by_key(|subset| subset.count_ones());
    // An entity belongs to its lowest vertex, among whose nodes its other corners decide its place.
    let (mut places, mut each_vertex, mut within) = (HashMap::new(), 0, Vec::new());
    for [first, second] in [[1, 2], [1, 4], [2, 1], [2, 4], [4, 1], [4, 2]] {
        for subset in &subsets {
            let corners: Vec<usize> =
                (0..4).filter(|bit| subset >> bit & 1 == 1).map(|bit| [0, first, first | second, 7][bit]).collect();
            let (count, key) =
                (nodes[corners.len() - 1], corners.iter().map(|corner| corner - corners[0]).collect::<Vec<_>>());
            let place = *places.entry(key).or_insert_with(|| (each_vertex, each_vertex += count).0);
            within.extend((0..count).map(|node| (vertex(corners[0]), place + node)));
        }
    }
    let mut offsets = vec![0; side.pow(3) * within.len()];
    offsets.par_chunks_mut(within.len()).enumerate().for_each(|(cube, offsets)| {
        let lowest = cube % side + row * (cube / side % side + row * (cube / side / side));
        offsets
            .iter_mut()
            .zip(&within)
            .for_each(|(offset, (vertex, place))| *offset = ((lowest + vertex) * each_vertex + place) as u32);
    });
    (
        RestrictionShape {
            elements: 6 * side.pow(3),
            size: within.len() / 6,
            components: 1,
            len: row.pow(3) * each_vertex,
        },
        offsets,
    )
}

/// Signs on the edges, and on each face one of the six matrices by which a triangle's symmetries mix pairs of nodes.
fn nedelec_rows(elements: usize, [_, on_edge, on_face, inside]: [usize; 4]) -> Vec<i8> {
    const PAIRS: [[i8; 4]; 6] =
        [[1, 0, 0, 1], [-1, -1, 0, 1], [0, 1, -1, -1], [1, 0, -1, -1], [-1, -1, 1, 0], [0, 1, 1, 0]];
    let mut rows = Vec::new();
    for draws in random::<f64>(10 * elements).chunks(10) {
        draws[..6].iter().for_each(|&draw| rows.extend([0, if draw < 0.0 { -1 } else { 1 }, 0].repeat(on_edge)));
        for [a, b, c, d] in draws[6..].iter().map(|draw| PAIRS[(6.0 * (draw + 0.5)) as usize]) {
            rows.extend([0, a, b, c, d, 0].repeat(on_face / 2));
        }
        rows.extend([0, 1, 0].repeat(inside));
    }
    rows
}

/// Puts the elements in a random order. A hexahedron with that many nodes a side also gets one of its 24 rotations.
fn shuffled(offsets: &[u32], size: usize, side: Option<usize>) -> Vec<u32> {
    let (mut rng, mut elements) = (SmallRng::seed_from_u64(1), offsets.chunks(size).collect::<Vec<_>>());
    elements.shuffle(&mut rng);
    let mut all = Vec::with_capacity(offsets.len());
    for nodes in elements {
        let Some(side) = side else {
            all.extend(nodes);
            continue;
        };
        let (mut axes, [first, second]) = ([0, 1, 2], rng.random::<[bool; 2]>());
        axes.shuffle(&mut rng);
        let flips = [first, second, first ^ second ^ ((axes[0] + 1) % 3 != axes[1])];
        let along = |node: usize, axis: usize| {
            let place = node / side.pow(axis as u32) % side;
            side.pow(axes[axis]) * if flips[axis] { side - 1 - place } else { place }
        };
        all.extend((0..size).map(|node| nodes[along(node, 0) + along(node, 1) + along(node, 2)]));
    }
    all
}

impl<T: Scalar> Problem<T> {
    /// `size` says how many elements to aim for, given the nodes and the points of one.
    pub fn new(kind: Kind, degree: usize, variant: Variant, size: impl Fn(usize, usize) -> f64) -> Outcome<Self> {
        let (components, is_uneven) = (usize::from(variant.components), variant.uneven);
        let mode = match kind {
            Kind::TetMass | Kind::HexMass | Kind::PointsMass => FieldMode::Interp,
            Kind::CurlCurl => FieldMode::Curl,
            _ => FieldMode::Grad,
        };
        let (mut orientation, mut particles, p) = (None, None, degree);
        let (basis, shape, mut offsets) = if let Kind::TetMass | Kind::TetDiffusion | Kind::CurlCurl = kind {
            let (below, points) =
                (|count: usize| p.saturating_sub(count), *TETRAHEDRON_POINTS.get(p - 1).ok_or("the degree is over 4")?);
            let (family, on_entities) = match kind {
                Kind::CurlCurl => (Family::Hcurl, [0, p, p * below(1), p * below(1) * below(2) / 2]),
                _ => (Family::H1, [1, below(1), below(1) * below(2) / 2, below(1) * below(2) * below(3) / 6]),
            };
            let nodes = on_entities.iter().zip([4, 6, 4, 1]).map(|(each, entities)| each * entities).sum();
            let (shape, offsets) =
                tetrahedra((size(nodes, points) / 6.0).cbrt().round().max(1.0) as usize, on_entities);
            let offsets = offsets.into_iter().map(|offset| offset * components as u32).collect();
            let shape = RestrictionShape { components, len: shape.len * components, ..shape };
            orientation = (family == Family::Hcurl).then(|| nedelec_rows(shape.elements, on_entities));
            let [interp, derivative] = family.fields(3).map(|fields| random::<T>(fields * points * nodes));
            let own = DenseShape { dim: 3, components, nodes, points };
            (BasisSpec::dense(family, own, &interp, &derivative, &random(3 * points), &random(points))?, shape, offsets)
        } else {
            let is_at_points = matches!(kind, Kind::PointsMass | Kind::PointsDiffusion);
            let own = BasisShape { dim: 3, components, p: p + 1, q: if is_at_points { p + 1 } else { p + 2 } };
            let Nodes { shape, offsets, .. } =
                Nodes::new(own, size(own.nodes(), own.points()).cbrt().round().max(1.0) as usize, false);
            particles = is_at_points.then(|| {
                let count =
                    |draw: f64| (own.points() as f64 * if is_uneven { 1.0 + 2.0 * draw } else { 1.0 }).round() as usize;
                let counts: Vec<usize> = random(shape.elements).into_iter().map(count).collect();
                let coordinates =
                    random::<T>(3 * counts.iter().sum::<usize>()).into_iter().map(|half| half + half).collect();
                Particles { counts, coordinates }
            });
            (BasisSpec::lagrange(T::TYPE, own, Quadrature::Gauss)?, shape, offsets)
        };
        if variant.shuffled {
            offsets = shuffled(&offsets, shape.size, (basis.kind() == BasisKind::Tensor).then_some(p + 1));
        }
        let (is_heavy, data, input) = (variant.heavy, Vec::new(), random(shape.len));
        let mut problem =
            Self { kind, degree, is_heavy, mode, basis, shape, offsets, orientation, particles, data, input };
        problem.data = random(problem.points() * problem.data_size());
        Ok(problem)
    }

    /// Those of all elements.
    pub fn points(&self) -> usize {
        self.particles
            .as_ref()
            .map_or(self.shape.elements * self.basis.shape().points(), |own| own.coordinates.len() / 3)
    }

    /// One component's values at a point.
    pub fn size(&self) -> usize {
        if self.mode == FieldMode::Interp { 1 } else { 3 }
    }

    /// The unknown's values at a point.
    pub fn field_size(&self) -> usize {
        self.size() * self.shape.components
    }

    /// The stored values at each point.
    pub fn data_size(&self) -> usize {
        self.size() * (self.size() + 1) / 2
    }

    /// The shape and the strides of a field with that many values at each point.
    pub fn at_points(&self, components: usize) -> (RestrictionShape, [usize; 3]) {
        let size = if self.particles.is_some() { 1 } else { self.basis.shape().points() };
        (
            RestrictionShape { elements: self.points() / size, size, components, len: self.points() * components },
            [1, size, size * components],
        )
    }

    /// Equal runs of the elements, at most one for each.
    pub fn shares(&self, parts: usize) -> Vec<Self> {
        assert!(self.particles.is_none(), "only quadrature points are shared out");
        let parts = parts.min(self.shape.elements);
        let share = |part: usize| {
            let [first, end] = [part, part + 1].map(|part| self.shape.elements * part / parts);
            let cut = |len: usize| len / self.shape.elements * first..len / self.shape.elements * end;
            Self {
                basis: self.basis.clone(),
                shape: RestrictionShape { elements: end - first, ..self.shape },
                offsets: self.offsets[cut(self.offsets.len())].to_vec(),
                orientation: self.orientation.as_ref().map(|rows| rows[cut(rows.len())].to_vec()),
                particles: None,
                data: self.data[cut(self.data.len())].to_vec(),
                input: Vec::new(),
                ..*self
            }
        };
        (0..parts).map(share).collect()
    }
}
