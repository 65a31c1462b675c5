//! An operator on slabs of the cube, one for each rank. Neighbours both keep the plane of nodes between them.

use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Destination, Source};
use sumfact::{Layout, Operator, Ranks, Restriction, RestrictionShape, RestrictionSpec, Result, ScalarType, Vector};

use crate::support::{Cube, System};

/// A plane of nodes that another rank has too.
struct Face {
    neighbour: usize,
    nodes: Restriction,
    /// What is sent, and what is received.
    values: [Vector; 2],
}

pub struct Halo<'a> {
    world: &'a SimpleCommunicator,
    ranks: Ranks,
    faces: Vec<Face>,
    /// The elements that touch a face, and the others.
    border: Operator,
    interior: Operator,
}

impl<'a> Halo<'a> {
    /// The operator is on this rank's share of the `side` layers.
    pub fn new(
        world: &'a SimpleCommunicator,
        cube: &Cube,
        operator: &Operator,
        side: usize,
        degree: usize,
    ) -> Result<Self> {
        let (ranks, context, size) = (Ranks::from_mpi(world)?, &cube.context, (side * degree + 1).pow(2));
        let (layers, len) = (ranks.share(side), cube.space.restriction.spec().shape().len);
        let [has_lower, has_upper] = [layers.start > 0, layers.end < side].map(|has| has && !layers.is_empty());
        let face = |(neighbour, first): (usize, usize)| {
            let offsets: Vec<u32> = (first..first + size).map(|node| node as u32).collect();
            let spec =
                RestrictionSpec::offsets(RestrictionShape { elements: 1, size, components: 1, len }, 1, offsets)?;
            let values = [context.vector(ScalarType::F64, size)?, context.vector(ScalarType::F64, size)?];
            Ok(Face { neighbour, nodes: context.restriction(spec)?, values })
        };
        let faces = [has_lower.then(|| (ranks.rank() - 1, 0)), has_upper.then(|| (ranks.rank() + 1, len - size))];
        let faces = faces.into_iter().flatten().map(face).collect::<Result<_>>()?;
        let touches = |element: &usize| {
            (has_lower && *element < side * side) || (has_upper && element / side / side + 1 == layers.len())
        };
        let (border, interior): (Vec<usize>, Vec<usize>) = (0..side * side * layers.len()).partition(touches);
        Ok(Self { world, ranks, faces, border: operator.subset(&border)?, interior: operator.subset(&interior)? })
    }

    /// Adds the neighbours' values on each face to the vector. The work runs while those are on their way.
    fn exchange(&self, vector: &Vector, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.faces.iter().try_for_each(|face| face.nodes.gather(Layout::default(), vector, &face.values[0]))?;
        let leases = self
            .faces
            .iter()
            .map(|Face { values: [sent, received], .. }| Ok((sent.read::<f64>()?, received.write::<f64>()?)));
        let mut leases = leases.collect::<Result<Vec<_>>>()?;
        mpi::request::scope(|scope| {
            let mut requests = Vec::new();
            for (face, (sent, received)) in self.faces.iter().zip(&mut leases) {
                let neighbour = self.world.process_at_rank(face.neighbour as i32);
                requests.extend([
                    neighbour.immediate_receive_into(scope, &mut **received),
                    neighbour.immediate_send(scope, &**sent),
                ]);
            }
            let outcome = work();
            requests.into_iter().for_each(|request| _ = request.wait());
            outcome
        })?;
        drop(leases);
        self.faces.iter().try_for_each(|face| face.nodes.scatter_add(Layout::default(), &face.values[1], vector))
    }
}

impl System for Halo<'_> {
    fn apply(&self, input: &Vector, output: &Vector) -> Result<()> {
        self.border.apply(input, output)?;
        self.exchange(output, || self.interior.apply_add(input, output))
    }

    fn diagonal(&self, output: &Vector) -> Result<()> {
        self.border.diagonal(output)?;
        self.exchange(output, || self.interior.add_diagonal(output))
    }

    /// A face counts for the lower of its ranks.
    fn dot(&self, a: &Vector, b: &Vector) -> Result<f64> {
        let mut sum = [a.dot(b)?.re];
        if let Some(Face { nodes, values, .. }) = self.faces.first().filter(|face| face.neighbour < self.ranks.rank()) {
            [a, b].into_iter().zip(values).try_for_each(|(own, face)| nodes.gather(Layout::default(), own, face))?;
            sum[0] -= values[0].dot(&values[1])?.re;
        }
        self.ranks.all_reduce(&mut sum).map(|()| sum[0])
    }
}
