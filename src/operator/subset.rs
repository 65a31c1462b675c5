//! An operator on some of its elements.

use std::sync::Arc;

use super::part::{Domain, Part};
use super::{Operand, Operator, Term};
use crate::error::{Result, ensure};
use crate::restriction::Restriction;
use crate::spec::IndexSet;

impl Operator {
    /// The same operator on the listed elements alone, with the same vectors. A host that adds the results of a few
    /// subsets can exchange its halo while one of them runs.
    ///
    /// Each part of a sum must have as many elements. A range of elements reads its point data the fastest.
    ///
    /// With the two elements of `stiffness` from the example of [`Operator::model`]:
    ///
    /// ```
    /// # use sumfact::{BasisShape, Context, Mesh, Model, Operator, Quadrature, RestrictionShape, RestrictionSpec};
    /// # use sumfact::{ScalarType, Space};
    /// # let context = Context::new("cpu")?;
    /// # let shape = RestrictionShape { elements: 2, size: 2, components: 1, len: 3 };
    /// # let restriction = context.restriction(RestrictionSpec::offsets(shape, 1, [0, 1, 1, 2])?)?;
    /// # let shape = BasisShape { dim: 1, components: 1, p: 2, q: 2 };
    /// # let basis = context.lagrange_basis(ScalarType::F64, shape, Quadrature::GaussLobatto)?;
    /// # let space = Space { restriction, basis };
    /// # let mesh = Mesh { space: space.clone(), coordinates: context.vector_from(&[0.0, 1.0, 2.0])?.into() };
    /// # let stiffness = Operator::model(Model::Diffusion { conductivity: 1.0.into() }, &mesh, &space)?;
    /// let (left, right) = (stiffness.subset(&[0])?, stiffness.subset(&[1])?);
    /// let (x, y) = (context.vector_from(&[0.0, 1.0, 4.0])?, context.vector(ScalarType::F64, 3)?);
    /// left.apply(&x, &y)?;
    /// assert_eq!(y.to_vec::<f64>()?, [-1.0, 1.0, 0.0]);
    ///
    /// // Their sum is the whole operator.
    /// Operator::composite([&left, &right]).apply(&x, &y)?;
    /// assert_eq!(y.to_vec::<f64>()?, [-1.0, -2.0, 3.0]);
    /// # Ok::<(), sumfact::Error>(())
    /// ```
    pub fn subset(&self, elements: &[usize]) -> Result<Self> {
        let count = |term: &Term| match term {
            Term::Fixed(part) => {
                part.domain.batches.as_ref().and_then(|own| own.subset.as_ref()).map_or(part.domain.elements, Vec::len)
            }
            Term::Built(built) => built.elements(),
        };
        let all = self.terms.first().map_or(0, count);
        for other in self.terms.iter().map(count) {
            ensure!(
                other == all,
                Length,
                "the parts of the sum have {all} and {other} elements; take a subset of each"
            );
        }
        let mut listed = IndexSet::new(all)?;
        for (index, &element) in elements.iter().enumerate() {
            ensure!(element < all, InvalidArgument, "elements[{index}] is {element}; expected less than {all}");
            ensure!(listed.insert(element), InvalidArgument, "elements[{index}] is {element}, which is listed twice");
        }
        let term = |term: &Term| {
            Ok(match term {
                Term::Fixed(part) => Term::Fixed(Arc::new(part.subset(elements)?)),
                Term::Built(built) => Term::Built(Arc::new(built.subset(elements)?)),
            })
        };
        Ok(Self::new(self.terms.iter().map(term).collect::<Result<_>>()?))
    }
}

impl Part {
    fn subset(&self, elements: &[usize]) -> Result<Self> {
        let (function, mut operands) = (self.function.clone(), self.operands.clone());
        if let Some(batches) = &self.domain.batches {
            // The other elements just have no batches. The last input counts each batch's points.
            let (batches, counts) = (Arc::new(batches.of_elements(elements)?), function.signature().inputs.len() - 1);
            operands[counts] = batches.counts(&function.context, function.spec.scalar)?;
            return Ok(Self::new(function, operands, Domain { batches: Some(batches), ..self.domain.clone() }));
        }
        // Fields that shared a restriction still do, and so share their gather.
        let (mut selected, inputs) =
            (Vec::<(Restriction, bool, Restriction)>::new(), function.signature().inputs.len());
        for (field, Operand { restriction, vector, .. }) in operands.iter_mut().enumerate() {
            let (Some(own), is_data) = (restriction, vector.is_some() && field < inputs) else { continue };
            let place =
                selected.iter().position(|(old, kind, _)| (old, *kind) == (own, is_data)).unwrap_or(selected.len());
            if place == selected.len() {
                selected.push((own.clone(), is_data, own.select(elements, is_data)?));
            }
            *own = selected[place].2.clone();
        }
        Ok(Self::new(function, operands, Domain { elements: elements.len(), ..self.domain.clone() }))
    }
}
