//! The built-in operators, and their choice between storing the geometry and recomputing it.

mod physics;

use std::sync::Arc;

use parking_lot::Mutex;

use self::physics::*;
use super::part::Part;
use super::{Operand, Operator, Term};
use crate::basis::Basis;
use crate::context::Context;
use crate::error::{Result, ensure, error};
use crate::function::Function;
use crate::log::log;
use crate::restriction::Restriction;
use crate::scalar::{Scalar, ScalarType, with_scalar};
use crate::spec::{
    BasisShape, BasisSpec, BasisTask, FieldMode, Layout, Modes, RestrictionShape, RestrictionSpec, Signature,
};
use crate::vector::Vector;

/// A finite-element space: how a node vector becomes functions on the elements.
#[derive(Clone)]
pub struct Space {
    /// From the node vector to each element's nodes.
    pub restriction: Restriction,
    /// From those to the points.
    pub basis: Basis,
}

/// The elements' shapes.
#[derive(Clone)]
pub struct Mesh {
    /// A space with a component for each dimension, at the same points as the unknown's.
    pub space: Space,
    /// The nodes' coordinates. An operator follows any change to them.
    pub coordinates: Arc<Vector>,
}

/// A material property.
#[derive(Clone)]
pub enum Coefficient {
    /// The same everywhere.
    Constant(f64),
    /// A value at each point, as `[element][point]`, read at every application.
    PerPoint(Arc<Vector>),
}

impl From<f64> for Coefficient {
    fn from(value: f64) -> Self {
        Self::Constant(value)
    }
}

/// A built-in weak form. All but elasticity act on each of any number of components alike.
#[derive(Clone)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the formulas name the fields")]
pub enum Model {
    /// ∫ density u v
    Mass { density: Coefficient },
    /// ∫ conductivity ∇u · ∇v
    Diffusion { conductivity: Coefficient },
    /// ∫ conductivity ∇u · ∇v + density u v. The density may be negative, as −k² is.
    Helmholtz { conductivity: Coefficient, density: Coefficient },
    /// ∫ lambda div u div v + 2 mu ε(u) : ε(v), with a component for each dimension.
    Elasticity { lambda: Coefficient, mu: Coefficient },
}

/// A model on a mesh, with the part that it has for the coordinates' latest version.
pub(super) struct Built {
    model: Model,
    mesh: Mesh,
    space: Space,
    latest: Mutex<Option<(u64, Arc<Part>)>>,
}

impl Operator {
    /// A built-in operator. An inverted element is an error that names it.
    pub fn model(model: Model, mesh: &Mesh, space: &Space) -> Result<Self> {
        let [geometry, unknown] = [&mesh.space, space].map(|space| space.basis.spec());
        let (BasisShape { dim, components, .. }, coordinates) = (unknown.shape(), geometry.shape().components);
        ensure!(
            geometry.shape().dim == dim && coordinates == dim,
            Length,
            "the mesh's basis is {}; expected {dim}D with {dim} components",
            geometry.shape()
        );
        let is_near = |(a, b): (&f64, &f64)| (a - b).abs() <= 16.0 * unknown.scalar().epsilon();
        let same_points = geometry.points().len() == unknown.points().len()
            && geometry.points().iter().zip(unknown.points()).all(is_near);
        ensure!(same_points, InvalidArgument, "the mesh's basis and the unknown's have different quadrature points");
        let is_elastic = matches!(model, Model::Elasticity { .. });
        ensure!(
            !is_elastic || components == dim,
            Length,
            "the unknown has {components} components; elasticity in {dim}D has {dim}"
        );
        let built = Built { model, mesh: mesh.clone(), space: space.clone(), latest: Mutex::default() };
        built.current()?;
        Ok(Self { terms: vec![Term::Built(Arc::new(built))] })
    }
}

impl Built {
    pub(super) fn current(&self) -> Result<Arc<Part>> {
        let (mut latest, version) = (self.latest.lock(), self.mesh.coordinates.version());
        if let Some((_, part)) = latest.as_ref().filter(|(built, _)| *built == version) {
            return Ok(part.clone());
        }
        let part = match self.space.basis.spec().shape().dim {
            1 => self.build::<1>(),
            2 => self.build::<2>(),
            _ => self.build::<3>(),
        };
        Ok(latest.insert((version, Arc::new(part?))).1.clone())
    }

    fn context(&self) -> &Context {
        self.space.basis.context()
    }

    fn scalar(&self) -> ScalarType {
        self.space.basis.spec().scalar()
    }

    fn elements(&self) -> usize {
        self.mesh.space.restriction.spec().shape().elements
    }

    fn points(&self) -> usize {
        self.space.basis.spec().shape().points()
    }

    fn coordinates(&self) -> Operand {
        Operand::passive(&self.mesh.space.restriction, &self.mesh.coordinates).with_basis(&self.mesh.space.basis)
    }

    /// A new vector with that many values for each element, or for each point, and the restriction that it has.
    fn table(&self, size: usize, values: usize) -> Result<Operand> {
        let restriction = self.context().restriction(RestrictionSpec::contiguous(self.elements(), size, values)?)?;
        Ok(Operand::passive(
            &restriction,
            &Arc::new(self.context().vector(self.scalar(), restriction.spec().values())?),
        ))
    }

    /// Repeats a table of each element's values at all of its points.
    fn at_every_point(&self, table: &Vector, values: usize) -> Result<Restriction> {
        let shape =
            RestrictionShape { elements: self.elements(), size: self.points(), components: values, len: table.len() };
        self.context().restriction(RestrictionSpec::strided(shape, [0, 1, values])?)
    }

    /// Checks that no element is inverted, and says whether all are affine.
    fn inspect<const D: usize>(&self, at_first_point: &Basis) -> Result<bool> {
        let (context, spec, elements) = (self.context(), self.mesh.space.basis.spec(), self.elements());
        // With one point, the gradient is `[value][element]`.
        let (nodes, first) = (
            context.vector(self.scalar(), self.mesh.space.restriction.spec().values())?,
            Arc::new(context.vector(self.scalar(), D * D * elements)?),
        );
        let about = |cause: crate::Error| cause.about("the mesh's coordinates");
        self.mesh.space.restriction.gather(Layout::ComponentMajor, &self.mesh.coordinates, &nodes).map_err(about)?;
        at_first_point
            .apply(BasisTask::forward(Modes::GRAD).with_layout(Layout::ComponentMajor), elements, Some(&nodes), &first)
            .map_err(about)?;
        let shape = RestrictionShape { elements, size: self.points(), components: D * D, len: first.len() };
        let repeated = context.restriction(RestrictionSpec::strided(shape, [0, elements, 1])?)?;

        let signature =
            (Signature::default().input("jacobian", D * D, FieldMode::Grad).input("coordinates", D, FieldMode::Interp))
                .input("first", D * D, FieldMode::None)
                .output("flags", 2, FieldMode::Interp);
        let function = context.physics(self.scalar(), signature, Inspection::<D>)?;
        let largest_row =
            spec.grad().chunks(spec.shape().p).map(|row| row.iter().map(|entry| entry.abs()).sum()).fold(0.0, f64::max);
        function.set_parameters(&[4.0 * self.scalar().epsilon() * largest_row])?;
        // The transpose of the constant basis sums over an element's points.
        let constant = BasisSpec::lagrange(
            self.scalar(),
            BasisShape { components: 2, p: 1, ..spec.shape() },
            crate::Quadrature::Gauss,
        )?;
        let flags = self.table(1, 2)?.with_basis(&context.basis(constant));
        (Operator::builder(&function).field("jacobian", self.coordinates()).field("coordinates", self.coordinates()))
            .field("first", Operand::passive(&repeated, &first))
            .field("flags", flags.clone())
            .build()?
            .apply(None, None)?;

        let flags = flags.vector.expect("a table has a vector");
        let counts: Vec<f64> =
            with_scalar!(self.scalar(), T => flags.read::<T>()?.iter().map(|count| count.widen().re).collect());
        match counts.chunks(2).position(|counts| counts[0] != 0.0) {
            Some(element) => Err(error!(
                InvertedElement,
                "element {element} is inverted: its Jacobian is not positive at {:.0} of its points",
                counts[2 * element]
            )),
            None => Ok(counts.chunks(2).all(|counts| counts[1] == 0.0)),
        }
    }

    /// The geometry that a model needs, at the points of a basis for the coordinates.
    fn store<const D: usize>(&self, needs: Needs, basis: &Basis, weights: &Basis) -> Result<Operand> {
        let signature =
            Signature::default().input("jacobian", D * D, FieldMode::Grad).input("weight", 1, FieldMode::Weight);
        let function = self.context().physics(
            self.scalar(),
            signature.output("geometry", needs.size(D), FieldMode::None),
            Setup::<D>(needs),
        )?;
        let table = self.table(basis.spec().shape().points(), needs.size(D))?;
        (Operator::builder(&function).field("jacobian", self.coordinates().with_basis(basis)))
            .field("weight", Operand::weights(weights))
            .field("geometry", table.clone())
            .build()?
            .apply(None, None)?;
        Ok(table)
    }

    fn build<const D: usize>(&self) -> Result<Part> {
        match &self.model {
            Model::Mass { density } => self.assemble::<D, MASS>([density; 2]),
            Model::Diffusion { conductivity } => self.assemble::<D, DIFFUSION>([conductivity; 2]),
            Model::Helmholtz { conductivity, density } => self.assemble::<D, HELMHOLTZ>([density, conductivity]),
            Model::Elasticity { lambda, mu } => self.assemble::<D, ELASTICITY>([lambda, mu]),
        }
    }

    fn assemble<const D: usize, const KIND: u8>(&self, coefficients: [&Coefficient; 2]) -> Result<Part> {
        let (needs, Space { restriction, basis }, mesh_basis) = (needs(KIND), &self.space, &self.mesh.space.basis);
        let at_first_point = self.context().basis(mesh_basis.spec().at_first_point());
        // One stored value is cheaper to read than any Jacobian is to compute.
        let geometry = match self.inspect::<D>(&at_first_point)? {
            true => Geometry::Affine,
            false if D == 3 && mesh_basis.spec().shape().p == 2 && needs.size(D) > 1 => Geometry::Recomputed,
            false => Geometry::Stored,
        };
        log!(Info, "a built-in operator's geometry is {geometry:?}");

        let mut inputs = vec![match geometry {
            Geometry::Recomputed => ("geometry", D * D, FieldMode::Grad, self.coordinates()),
            Geometry::Stored => {
                ("geometry", needs.size(D), FieldMode::None, self.store::<D>(needs, mesh_basis, basis)?)
            }
            Geometry::Affine => {
                let table =
                    self.store::<D>(needs, &at_first_point, &at_first_point)?.vector.expect("a table has a vector");
                (
                    "geometry",
                    needs.size(D),
                    FieldMode::None,
                    Operand::passive(&self.at_every_point(&table, needs.size(D))?, &table),
                )
            }
        }];
        if geometry != Geometry::Stored {
            inputs.push(("weight", 1, FieldMode::Weight, Operand::weights(basis)));
        }
        let (unknown, components, mut outputs) =
            (Operand::active(restriction).with_basis(basis), basis.spec().shape().components, Vec::new());
        let forms = [
            (needs.volume, ["u", "v"], components, FieldMode::Interp),
            (KIND != MASS, ["grad u", "grad v"], D * components, FieldMode::Grad),
        ];
        for (_, [input, output], size, mode) in forms.into_iter().filter(|form| form.0) {
            inputs.push((input, size, mode, unknown.clone()));
            outputs.push((output, size, mode, unknown.clone()));
        }
        let (mut parameters, mut sources) = ([0.0; 2], [Source::Parameter(0), Source::Parameter(1)]);
        let names = if KIND == ELASTICITY { ["lambda", "mu"] } else { ["density", "conductivity"] };
        for which in (0..2).filter(|&which| KIND != [DIFFUSION, MASS][which]) {
            match coefficients[which] {
                Coefficient::Constant(value) => parameters[which] = *value,
                Coefficient::PerPoint(vector) => {
                    let points =
                        self.context().restriction(RestrictionSpec::contiguous(self.elements(), self.points(), 1)?)?;
                    sources[which] = Source::Input(inputs.len());
                    inputs.push((names[which], 1, FieldMode::None, Operand::passive(&points, vector)));
                }
            }
        }

        let signature =
            inputs.iter().fold(Signature::default(), |signature, field| signature.input(field.0, field.1, field.2));
        let signature = outputs.iter().fold(signature, |signature, field| signature.output(field.0, field.1, field.2));
        let function: Function = self.context().physics(
            self.scalar(),
            signature,
            Weak::<D, KIND> { geometry, components, coefficients: sources },
        )?;
        function.set_parameters(&parameters)?;
        inputs
            .into_iter()
            .chain(outputs)
            .fold(Operator::builder(&function), |builder, field| builder.field(field.0, field.3))
            .part()
    }
}
