//! The CEED bake-off problems, on a box whose vertices are moved at random so that no two elements are alike.

use std::sync::Arc;

use sumfact::{BasisShape, Context, Mesh, Model, Operator, Quadrature, RestrictionSpec, Scalar, Space};

use crate::support::nodes::Nodes;
use crate::support::{Outcome, random};

pub struct Problem<T> {
    pub is_mass: bool,
    pub quadrature: Quadrature,
    pub unknown: Nodes,
    pub vertices: Nodes,
    pub coordinates: Vec<T>,
    pub input: Vec<T>,
}

impl<T: Scalar> Problem<T> {
    /// BP1 and BP2 are mass, BP3 and BP4 diffusion, and BP5 and BP6 collocated diffusion. The even ones have three components.
    pub fn new(number: u8, dim: usize, degree: usize, points: f64, is_scattered: bool) -> Self {
        let (quadrature, q) =
            if number >= 5 { (Quadrature::GaussLobatto, degree + 1) } else { (Quadrature::Gauss, degree + 2) };
        let side = (points.powf(1.0 / dim as f64) / q as f64).round().max(1.0) as usize;
        let unknown = Nodes::new(
            BasisShape { dim, components: if number % 2 == 1 { 1 } else { 3 }, p: degree + 1, q },
            side,
            is_scattered,
        );
        let vertices = Nodes::new(BasisShape { dim, components: dim, p: 2, q }, side, is_scattered);
        let coordinate = |(index, jitter): (usize, f64)| {
            let vertex = index / dim / (side + 1).pow((index % dim) as u32) % (side + 1);
            T::narrow(((vertex as f64 + 0.3 * jitter) / side as f64).into())
        };
        let coordinates = random::<f64>(vertices.shape.len).into_iter().enumerate().map(coordinate).collect();
        Self { is_mass: number <= 2, quadrature, input: random(unknown.shape.len), unknown, vertices, coordinates }
    }

    /// The stored values at each point.
    pub fn data_size(&self) -> usize {
        if self.is_mass { 1 } else { self.unknown.basis.dim * (self.unknown.basis.dim + 1) / 2 }
    }

    pub fn data_len(&self) -> usize {
        self.unknown.shape.elements * self.unknown.basis.points() * self.data_size()
    }

    pub fn built_in(&self, context: &Context) -> Outcome<Operator> {
        let space = |nodes: &Nodes| -> Outcome<Space> {
            let restriction = context.restriction(RestrictionSpec::offsets(nodes.shape, 1, &nodes.offsets[..])?)?;
            Ok(Space { restriction, basis: context.lagrange_basis(T::TYPE, nodes.basis, self.quadrature)? })
        };
        let mesh =
            Mesh { space: space(&self.vertices)?, coordinates: Arc::new(context.vector_from(&self.coordinates)?) };
        let model = if self.is_mass {
            Model::Mass { density: 1.0.into() }
        } else {
            Model::Diffusion { conductivity: 1.0.into() }
        };
        Ok(Operator::model(model, &mesh, &space(&self.unknown)?)?)
    }
}
