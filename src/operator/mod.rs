//! Matrix-free operators: y = Eᵀ Bᵀ D B E x.

mod builder;
mod call;
mod diagonal;
mod fused;
mod linearised;
mod models;
mod part;
mod pointwise;
mod probing;
mod unfused;

use std::sync::Arc;

pub use self::builder::{Operand, OperatorBuilder};
use self::call::run;
pub(crate) use self::fused::PerField;
use self::models::Built;
pub use self::models::{Coefficient, Mesh, Model, Space};
use self::part::Part;
pub(crate) use self::pointwise::Pointwise;
use crate::error::Result;
use crate::vector::Vector;

#[derive(Clone)]
enum Term {
    Fixed(Arc<Part>),
    /// Brought up to date when its mesh moves.
    Built(Arc<Built>),
}

/// An operator, or a sum of operators. Clones share their kernels.
#[derive(Clone)]
pub struct Operator {
    terms: Vec<Term>,
}

impl Operator {
    fn of(part: Part) -> Self {
        Self { terms: vec![Term::Fixed(Arc::new(part))] }
    }

    /// The sum of operators. With none, it is zero.
    pub fn composite<'a>(operators: impl IntoIterator<Item = &'a Self>) -> Self {
        Self { terms: operators.into_iter().flat_map(|operator| operator.terms.iter().cloned()).collect() }
    }

    /// Overwrites the output, and each passive output, with the operator's result.
    ///
    /// The input or the output may be `None` if no field of that kind is active. A refused call changes nothing.
    pub fn apply<'a>(&self, input: impl Into<Option<&'a Vector>>, output: impl Into<Option<&'a Vector>>) -> Result<()> {
        run(&self.parts()?, input.into(), output.into(), false)
    }

    /// Adds the operator's result to the output, and to each passive output.
    pub fn apply_add<'a>(
        &self,
        input: impl Into<Option<&'a Vector>>,
        output: impl Into<Option<&'a Vector>>,
    ) -> Result<()> {
        run(&self.parts()?, input.into(), output.into(), true)
    }

    /// Overwrites the vector with the diagonal of an operator that is linear in its active input.
    pub fn diagonal(&self, output: &Vector) -> Result<()> {
        diagonal::assemble(&self.parts()?, output, false)
    }

    /// Adds the diagonal to the vector.
    pub fn add_diagonal(&self, output: &Vector) -> Result<()> {
        diagonal::assemble(&self.parts()?, output, true)
    }

    /// Prepares the kernels, and says whether every part is fused. `SUMFACT_LOG=info` says why one is not.
    pub fn is_fused(&self) -> Result<bool> {
        self.parts()?.iter().try_fold(true, |all, part| Ok(part.is_fused()? && all))
    }

    fn parts(&self) -> Result<PerField<Arc<Part>>> {
        let part = |term: &Term| match term {
            Term::Fixed(part) => Ok(part.clone()),
            Term::Built(built) => built.current(),
        };
        self.terms.iter().map(part).collect()
    }
}
