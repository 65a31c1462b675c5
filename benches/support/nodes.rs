//! The nodes of a box of hexahedra.

use rayon::prelude::*;
use sumfact::{BasisShape, RestrictionShape};

/// Continuous nodes, with their components side by side.
pub struct Nodes {
    pub basis: BasisShape,
    pub shape: RestrictionShape,
    pub offsets: Vec<u32>,
}

impl Nodes {
    pub fn new(basis: BasisShape, side: usize, is_scattered: bool) -> Self {
        let (BasisShape { dim, components, p, .. }, size) = (basis, basis.nodes());
        let (elements, row) = (side.pow(dim as u32), side * (p - 1) + 1);
        let place = |index: usize, base: usize| {
            (0..dim as u32).map(|axis| index / base.pow(axis) % base * row.pow(axis)).sum::<usize>()
        };
        let (within, mut offsets): (Vec<usize>, _) =
            ((0..size).map(|node| place(node, p)).collect(), vec![0; elements * size]);
        offsets.par_chunks_mut(size).enumerate().for_each(|(element, offsets)| {
            // A prime stride visits each element once.
            let corner = (p - 1) * place(if is_scattered { element * 2_147_483_647 % elements } else { element }, side);
            offsets.iter_mut().zip(&within).for_each(|(offset, node)| *offset = ((corner + node) * components) as u32);
        });
        Self {
            basis,
            shape: RestrictionShape { elements, size, components, len: row.pow(dim as u32) * components },
            offsets,
        }
    }
}
