//! Setting an operator's fields, and checking that they agree.

use std::sync::Arc;

use super::part::{Domain, Part};
use super::points::Batches;
use super::{Operator, Points};
use crate::basis::Basis;
use crate::error::{Result, ensure, error};
use crate::function::Function;
use crate::restriction::Restriction;
use crate::spec::{Field, FieldMode, FunctionSpec};
use crate::vector::Vector;

/// What one of a function's fields is in an operator.
#[derive(Clone, Default)]
pub struct Operand {
    /// Needed for every mode but the weights.
    pub restriction: Option<Restriction>,
    /// Needed for every mode but none.
    pub basis: Option<Basis>,
    /// A passive field's own vector. An active field has the vector that the operator is applied to.
    pub vector: Option<Arc<Vector>>,
}

impl Operand {
    /// A field of the vector that the operator is applied to, or writes.
    pub fn active(restriction: &Restriction) -> Self {
        Self { restriction: Some(restriction.clone()), ..Self::default() }
    }

    /// A field with a vector of its own, which is read or written at each application.
    pub fn passive(restriction: &Restriction, vector: &Arc<Vector>) -> Self {
        Self { vector: Some(vector.clone()), ..Self::active(restriction) }
    }

    /// The quadrature weights of a basis.
    pub fn weights(basis: &Basis) -> Self {
        Self::default().with_basis(basis)
    }

    /// The same field, taken to the points by a basis.
    pub fn with_basis(self, basis: &Basis) -> Self {
        Self { basis: Some(basis.clone()), ..self }
    }

    pub(super) fn is_active(&self) -> bool {
        self.restriction.is_some() && self.vector.is_none()
    }

    /// Whether the two have equal restrictions and equal bases.
    pub(super) fn has_space_of(&self, other: &Self) -> bool {
        self.restriction.as_ref().map(Restriction::spec) == other.restriction.as_ref().map(Restriction::spec)
            && self.basis.as_ref().map(Basis::spec) == other.basis.as_ref().map(Basis::spec)
    }

    /// Whether the two have equal restrictions and the very same basis.
    pub(super) fn has_basis_object_of(&self, other: &Self) -> bool {
        let basis = |own: &Self| own.basis.as_ref().map(|own| Arc::as_ptr(own.shared_spec()));
        basis(self) == basis(other) && self.has_space_of(other)
    }

    /// Checks the operand against its field, and gives its elements, if it has any, and its points.
    pub(super) fn check(
        &self,
        function: &Function,
        Field { size, mode, .. }: &Field,
    ) -> Result<(Option<usize>, usize)> {
        let parts = [
            ("restriction", self.restriction.is_some(), *mode != FieldMode::Weight),
            ("basis", self.basis.is_some(), *mode != FieldMode::None),
        ];
        for (part, is_given, is_needed) in parts {
            ensure!(is_given || !is_needed, NullArgument, "the mode {mode} needs a {part}");
            ensure!(is_needed || !is_given, InvalidArgument, "the mode {mode} takes no {part}");
        }
        let (context, scalar) = (&function.context, function.spec.scalar);
        if let Some(basis) = &self.basis {
            context.check_same(basis.context(), "the basis")?;
            ensure!(
                basis.spec().scalar() == scalar,
                ScalarType,
                "the basis is {}; the function is {scalar}",
                basis.spec().scalar()
            );
            basis.spec().check_modes(mode.modes())?;
        }
        let basis = self.basis.as_ref().map(|basis| basis.spec().shape());
        let Some(restriction) = &self.restriction else {
            ensure!(self.vector.is_none(), InvalidArgument, "the mode {mode} takes no vector");
            return Ok((None, basis.map_or(0, |basis| basis.points())));
        };
        context.check_same(restriction.context(), "the restriction")?;
        let shape = restriction.spec().shape();
        self.vector.as_ref().map_or(Ok(()), |vector| vector.check_operand(context, scalar, shape.len, "the vector"))?;
        if let Some(basis) = basis {
            let (nodes, components) = (basis.nodes(), basis.components);
            ensure!(
                (nodes, components) == (shape.size, shape.components),
                Length,
                "the basis has {nodes} nodes and {components} components; the restriction has {} and {}",
                shape.size,
                shape.components
            );
        }
        let given = shape.components * self.basis.as_ref().map_or(1, |basis| basis.spec().fields(mode.modes()));
        ensure!(
            given == *size,
            Length,
            "its size is {size}, but {} components in the mode {mode} give {given}",
            shape.components
        );
        Ok((Some(shape.elements), basis.map_or(shape.size, |basis| basis.points())))
    }
}

/// An operator whose fields are being set.
#[derive(Clone)]
pub struct OperatorBuilder {
    function: Function,
    operands: Vec<(String, Operand)>,
    may_fuse: bool,
    points: Option<(Points, Operand)>,
}

impl Operator {
    /// Starts an operator around a pointwise function.
    ///
    /// ```
    /// use sumfact::{BasisShape, Context, FieldMode, Number, Operand, Operator, Physics, Point, Quadrature};
    /// use sumfact::{RestrictionShape, RestrictionSpec, ScalarType, Signature};
    ///
    /// /// v = u²
    /// struct Square;
    ///
    /// impl Physics for Square {
    ///     #[inline(always)]
    ///     fn evaluate<R: Number>(&self, point: &mut impl Point<R>) {
    ///         point.set_output(0, 0, point.input(0, 0) * point.input(0, 0));
    ///     }
    /// }
    ///
    /// // Two linear elements that share node 1, each with one point at its middle.
    /// let context = Context::new("auto")?;
    /// let shape = RestrictionShape { elements: 2, size: 2, components: 1, len: 3 };
    /// let restriction = context.restriction(RestrictionSpec::offsets(shape, 1, [0, 1, 1, 2])?)?;
    /// let shape = BasisShape { dim: 1, components: 1, p: 2, q: 1 };
    /// let basis = context.lagrange_basis(ScalarType::F64, shape, Quadrature::Gauss)?;
    ///
    /// let signature = Signature::default().input("u", 1, FieldMode::Interp).output("v", 1, FieldMode::Interp);
    /// let function = context.physics(ScalarType::F64, signature, Square)?;
    /// let unknown = Operand::active(&restriction).with_basis(&basis);
    /// let operator = Operator::builder(&function).field("u", unknown.clone()).field("v", unknown).build()?;
    ///
    /// // u is 2 and 4 at the points. Each node of an element gets half of the square.
    /// let (x, y) = (context.vector_from(&[1.0, 3.0, 5.0])?, context.vector(ScalarType::F64, 3)?);
    /// operator.apply(&x, &y)?;
    /// assert_eq!(y.to_vec::<f64>()?, [2.0, 2.0 + 8.0, 8.0]);
    /// # Ok::<(), sumfact::Error>(())
    /// ```
    pub fn builder(function: &Function) -> OperatorBuilder {
        OperatorBuilder { function: function.clone(), operands: Vec::new(), may_fuse: true, points: None }
    }
}

impl OperatorBuilder {
    /// Sets the field of that name.
    pub fn field(mut self, name: &str, operand: Operand) -> Self {
        self.operands.push((name.to_owned(), operand));
        self
    }

    /// Runs each stage on its own, through vectors of element and point values. It is slower, and serves to compare with.
    pub fn unfused(self) -> Self {
        Self { may_fuse: false, ..self }
    }

    /// Evaluates the function at each element's own points, rather than at the quadrature points.
    ///
    /// `coordinates` is a passive field with a component for each reference axis; it may change between applications.
    /// Its restriction, and that of each field with no basis, has either an element of size 1 for each slot, or the
    /// operator's elements with room for their points. The bases are tensor products, and the weights are 1.
    pub fn at_points(self, points: &Points, coordinates: Operand) -> Self {
        Self { points: Some((points.clone(), coordinates)), ..self }
    }

    /// Checks the fields. Kernels are prepared when the operator is first applied.
    pub fn build(self) -> Result<Operator> {
        Ok(Operator::of(self.part()?))
    }

    pub(super) fn part(self) -> Result<Part> {
        let signature = self.function.signature();
        for (index, (name, _)) in self.operands.iter().enumerate() {
            ensure!(
                signature.fields().any(|field| field.name == *name),
                InvalidArgument,
                "the function has no field {name:?}"
            );
            ensure!(
                self.operands[..index].iter().all(|(other, _)| other != name),
                InvalidArgument,
                "field {name:?} is set twice"
            );
        }
        let (mut operands, mut counts) = (Vec::new(), [None; 2]);
        for field @ Field { name, .. } in signature.fields() {
            let (_, operand) = self
                .operands
                .iter()
                .find(|(other, _)| other == name)
                .ok_or_else(|| error!(NullArgument, "field {name:?} is not set"))?;
            let (elements, points) =
                operand.check(&self.function, field).map_err(|cause| cause.about(&format!("field {name:?}")))?;
            operands.push(operand.clone());
            if self.points.is_some() {
                continue;
            }
            for ((what, count), agreed) in
                [("elements", elements), ("points an element", Some(points))].into_iter().zip(&mut counts)
            {
                let Some(count) = count else { continue };
                let (expected, other) = *agreed.get_or_insert((count, name));
                ensure!(
                    count == expected,
                    Length,
                    "field {name:?} has {count} {what}, but field {other:?} has {expected}"
                );
            }
        }
        if let Some((points, coordinates)) = &self.points {
            return at_points(&self.function, operands, points, coordinates);
        }
        let [Some((elements, _)), Some((points, _))] = counts else {
            return Err(error!(InvalidArgument, "no field has a restriction, so the operator has no elements"));
        };
        crate::error::checked_size("the number of point values", &[elements, points, signature.values()])?;
        Ok(Part::new(
            self.function.clone(),
            operands,
            Domain { elements, points, may_fuse: self.may_fuse, batches: None },
        ))
    }
}

/// The part whose function also takes the inputs of [`OperatorSpec::is_at_points`](crate::spec::OperatorSpec).
fn at_points(function: &Function, mut operands: Vec<Operand>, points: &Points, coordinates: &Operand) -> Result<Part> {
    let dim = coordinates.restriction.as_ref().map_or(0, |restriction| restriction.spec().shape().components);
    let signature = function.signature().clone().input("coordinates", dim, FieldMode::None);
    let inputs = signature.inputs.len();
    coordinates.check(function, &signature.inputs[inputs - 1]).map_err(|cause| cause.about("the coordinates"))?;
    ensure!(coordinates.vector.is_some(), NullArgument, "the coordinates need a vector");
    operands.insert(inputs - 1, coordinates.clone());
    for (operand, Field { name, .. }) in operands.iter_mut().zip(signature.fields()) {
        let mut adapt = || match (&mut operand.basis, &operand.restriction) {
            (Some(basis), restriction) => {
                *basis = basis.polynomials()?.clone();
                ensure!(
                    basis.spec().dim() == dim,
                    Length,
                    "the basis is {}D; the coordinates have {dim} components",
                    basis.spec().dim()
                );
                let elements = restriction.as_ref().map_or(points.elements(), |own| own.spec().shape().elements);
                ensure!(
                    elements == points.elements(),
                    Length,
                    "it has {elements} elements; the points are in {}",
                    points.elements()
                );
                Ok(())
            }
            (None, restriction) => restriction.iter().try_for_each(|own| points.check_values(own.spec())),
        };
        adapt().map_err(|cause| cause.about(&format!("field {name:?}")))?;
    }
    let batches = Arc::new(Batches::new(points)?);
    operands.insert(inputs, batches.counts(&function.context, function.spec.scalar)?);
    let signature = signature.input("counts", 1, FieldMode::None);
    let domain = Domain { elements: points.elements(), points: batches.size, may_fuse: true, batches: Some(batches) };
    Ok(Part::new(function.derive(FunctionSpec { signature, ..FunctionSpec::clone(&function.spec) }), operands, domain))
}
