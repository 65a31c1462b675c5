//! Matrix-free operators: y = Eᵀ Bᵀ D B E x.

mod assembly;
mod builder;
mod call;
mod diagonal;
mod fused;
mod linearised;
mod models;
mod part;
mod per_field;
mod points;
mod pointwise;
mod private_sum;
mod probing;
mod recent;
mod standalone;
mod stored;
mod subset;
mod sweep;
mod together;
mod unfused;

use std::sync::Arc;

use parking_lot::Mutex;

pub use self::builder::{Operand, OperatorBuilder};
use self::call::{run, run_with_memo};
pub(crate) use self::diagonal::Wanted;
use self::models::Built;
pub use self::models::{Coefficient, Mesh, Model, Space};
use self::part::Part;
pub(crate) use self::per_field::PerField;
pub use self::points::Points;
pub(crate) use self::pointwise::Pointwise;
pub(crate) use self::standalone::{Extent, Standalone};
use crate::backend::Memo;
use crate::error::{Result, error};
use crate::restriction::Restriction;
use crate::vector::Vector;

#[derive(Clone)]
enum Term {
    Fixed(Arc<Part>),
    /// Brought up to date when its mesh moves.
    Built(Arc<Built>),
}

/// An operator, or a sum of operators. Clones share their kernels.
///
/// [`Operator::model`] and [`Operator::builder`] make one, and each has an example.
#[derive(Clone)]
pub struct Operator {
    terms: Vec<Term>,
    /// The backend's, for running the steps together: where they overwrite, and where they add.
    memos: Arc<[Mutex<Memo>; 2]>,
}

impl Operator {
    fn new(terms: Vec<Term>) -> Self {
        Self { terms, memos: Arc::default() }
    }

    fn of(part: Part) -> Self {
        Self::new(vec![Term::Fixed(Arc::new(part))])
    }

    /// The sum of operators. With none, it is zero.
    pub fn composite<'a>(operators: impl IntoIterator<Item = &'a Self>) -> Self {
        Self::new(operators.into_iter().flat_map(|operator| operator.terms.iter().cloned()).collect())
    }

    /// Overwrites the output, and each passive output, with the operator's result.
    ///
    /// The input or the output may be `None` if no field of that kind is active. A refused call changes nothing.
    pub fn apply<'a>(&self, input: impl Into<Option<&'a Vector>>, output: impl Into<Option<&'a Vector>>) -> Result<()> {
        run_with_memo(&self.parts()?, Some(&self.memos[0]), input.into(), output.into(), false)
    }

    /// Adds the operator's result to the output, and to each passive output.
    pub fn apply_add<'a>(
        &self,
        input: impl Into<Option<&'a Vector>>,
        output: impl Into<Option<&'a Vector>>,
    ) -> Result<()> {
        run_with_memo(&self.parts()?, Some(&self.memos[1]), input.into(), output.into(), true)
    }

    /// Overwrites the vector with the diagonal of an operator that is linear in its active input.
    pub fn diagonal(&self, output: &Vector) -> Result<()> {
        self.assemble_diagonal(Wanted::default(), output, false)
    }

    /// Adds the diagonal to the vector.
    pub fn add_diagonal(&self, output: &Vector) -> Result<()> {
        self.assemble_diagonal(Wanted::default(), output, true)
    }

    /// Overwrites the vector with the block that couples the components of each node, as `[node][row][column]`.
    ///
    /// The components are interlaced, or follow each other in equal blocks.
    pub fn block_diagonal(&self, output: &Vector) -> Result<()> {
        self.assemble_diagonal(Wanted { blocks: true, ..Wanted::default() }, output, false)
    }

    /// Adds the blocks to the vector.
    pub fn add_block_diagonal(&self, output: &Vector) -> Result<()> {
        self.assemble_diagonal(Wanted { blocks: true, ..Wanted::default() }, output, true)
    }

    pub(crate) fn assemble_diagonal(&self, wanted: Wanted, output: &Vector, adds: bool) -> Result<()> {
        diagonal::assemble(&self.parts()?, wanted, output, adds)
    }

    /// The entries of the matrix in coordinate form: those of every element's own matrix, to be summed.
    pub fn entries(&self) -> Result<usize> {
        assembly::entries(&self.parts()?)
    }

    /// Writes the row and the column of each of the [`Operator::entries`].
    pub fn sparsity<I: TryFrom<usize> + Copy>(&self, rows: &mut [I], columns: &mut [I]) -> Result<()> {
        assembly::sparsity(&self.parts()?, rows, columns)
    }

    /// Overwrites the vector with the value of each of the [`Operator::entries`]. The operator is linear in its active
    /// input, and need not be square.
    pub fn assemble(&self, values: &Vector) -> Result<()> {
        assembly::assemble(&self.parts()?, values)
    }

    /// The values at a point of the active inputs together, and of the active outputs.
    pub fn linearisation_shape(&self) -> Result<[usize; 2]> {
        Ok(linearised::active_entries(&*self.only_part()?).map(|entries| entries.len()))
    }

    /// Overwrites the vector with the matrix of a linear function at each point, as `[input value][output value]`.
    ///
    /// The restriction is that of a field with no basis, with a component for each entry of the matrix.
    pub fn linearise(&self, restriction: &Restriction, output: &Vector) -> Result<()> {
        linearised::linearise(&*self.only_part()?, restriction, output)
    }

    /// The same operator, with its function replaced by what [`Operator::linearise`] wrote for the passive operand.
    pub(crate) fn with_linearisation(&self, matrices: Operand) -> Result<Self> {
        stored::operator(&*self.only_part()?, matrices)
    }

    /// As [`Operator::apply_add`], with each part reading all of its inputs before it adds to any output.
    pub(crate) fn add_after_reading(&self, input: Option<&Vector>, output: Option<&Vector>) -> Result<()> {
        call::add_after_reading(&self.parts()?, input, output)
    }

    fn only_part(&self) -> Result<Arc<Part>> {
        let mut parts = self.parts()?;
        let count = parts.len();
        parts
            .pop()
            .filter(|_| count == 1)
            .ok_or_else(|| error!(InvalidArgument, "the operator is a sum of {count}; expected one"))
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
