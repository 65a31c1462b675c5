//! The built-in operators.

mod built;
mod physics;

use std::sync::Arc;

pub(super) use self::built::Built;
use super::{Operator, Term};
use crate::basis::Basis;
use crate::error::{Result, ensure};
use crate::restriction::Restriction;
use crate::spec::Modes;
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

impl Operator {
    /// A built-in operator. An inverted element is an error that names it.
    ///
    /// ```
    /// use sumfact::{BasisShape, Context, Mesh, Model, Operator, Quadrature, RestrictionShape, RestrictionSpec};
    /// use sumfact::{ScalarType, Space};
    ///
    /// // Two linear elements of length 1.
    /// let context = Context::new("cpu")?;
    /// let shape = RestrictionShape { elements: 2, size: 2, components: 1, len: 3 };
    /// let restriction = context.restriction(RestrictionSpec::offsets(shape, 1, [0, 1, 1, 2])?)?;
    /// let shape = BasisShape { dim: 1, components: 1, p: 2, q: 2 };
    /// let basis = context.lagrange_basis(ScalarType::F64, shape, Quadrature::GaussLobatto)?;
    /// let space = Space { restriction, basis };
    /// let mesh = Mesh { space: space.clone(), coordinates: context.vector_from(&[0.0, 1.0, 2.0])?.into() };
    /// let stiffness = Operator::model(Model::Diffusion { conductivity: 1.0.into() }, &mesh, &space)?;
    ///
    /// let (x, y) = (context.vector_from(&[0.0, 1.0, 4.0])?, context.vector(ScalarType::F64, 3)?);
    /// stiffness.apply(&x, &y)?;
    /// assert_eq!(y.to_vec::<f64>()?, [-1.0, -2.0, 3.0]);
    /// stiffness.diagonal(&y)?;
    /// assert_eq!(y.to_vec::<f64>()?, [1.0, 2.0, 1.0]);
    ///
    /// // Each element's own 2 x 2 matrix.
    /// let values = context.vector(ScalarType::F64, stiffness.entries()?)?;
    /// stiffness.assemble(&values)?;
    /// assert_eq!(values.to_vec::<f64>()?, [1.0, -1.0, -1.0, 1.0, 1.0, -1.0, -1.0, 1.0]);
    /// # Ok::<(), sumfact::Error>(())
    /// ```
    pub fn model(model: Model, mesh: &Mesh, space: &Space) -> Result<Self> {
        let [geometry, unknown] = [&mesh.space, space].map(|space| space.basis.spec());
        let (dim, components, coordinates) = (unknown.dim(), unknown.shape().components, geometry.shape().components);
        [geometry, unknown].iter().try_for_each(|basis| basis.check_modes(Modes::GRAD))?;
        ensure!(
            geometry.dim() == dim && coordinates == dim,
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
        let built = Built::new(model, mesh, space);
        built.current()?;
        Ok(Self::new(vec![Term::Built(Arc::new(built))]))
    }
}
