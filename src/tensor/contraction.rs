//! A planned contraction: its checks, its leases and its workspace.

use num_complex::Complex64;
use parking_lot::Mutex;

use super::across::Across;
use super::blocks::{Blocks, Sizes};
use super::expression::{Index, NAMES, indices, places};
use super::planner::plan;
use super::symmetric::{self, Symmetric};
use super::{Region, Tensor, Tiling};
use crate::context::Context;
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::log::log;
use crate::ranks::{Ranks, agree};
use crate::scalar::{Scalar, ScalarType};
use crate::spec::Memory;
use crate::vector::{Access, Vector};

/// A smaller workspace than this is too slow to settle for unasked.
const LEAST_RETRIED: usize = 1 << 20;

/// How a contraction is planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContractionOptions {
    /// The most bytes that the plan may take for blocks that are streamed, permuted or packed: 1 GiB by default.
    pub workspace: usize,
    /// Declares t(ijcd) = t(jidc) and v(abcd) = v(badc) for the two inputs, whatever the order of their indices.
    ///
    /// Only half of each is read. The plan keeps a packed copy of the larger, which has about half of its size and is not
    /// workspace, and renews it when that tensor has changed.
    pub pair_symmetry: bool,
}

impl ContractionOptions {
    pub(crate) const DEFAULT_WORKSPACE: usize = 1 << 30;
}

impl Default for ContractionOptions {
    fn default() -> Self {
        Self { workspace: Self::DEFAULT_WORKSPACE, pair_symmetry: false }
    }
}

enum Method {
    /// An extent is zero.
    Empty,
    General(Blocks),
    Symmetric(Box<Symmetric>),
    Across(Box<Across>),
}

/// `C = alpha A B + beta C`, summed over the indices that C lacks, for any tensors like those that it was planned for.
///
/// ```
/// # use sumfact::{Context, ContractionOptions, ScalarType, Tiling};
/// let (context, i, k) = (Context::new("auto")?, Tiling::new(&[0, 1, 3])?, Tiling::new(&[0, 4, 5])?);
/// let (a, c) = (context.tensor(ScalarType::F64, &[&i, &k])?, context.tensor(ScalarType::F64, &[&i, &i])?);
/// a.fill_tile(&[1, 0], 2.0)?;
/// context.contraction("ik,jk->ij", &a, &a, &c, ContractionOptions::default())?.apply(1.0, &a, &a, 0.0, &c)?;
/// let mut tile = [0.0; 4];
/// c.read_tile(&[1, 1], &mut tile)?;
/// assert_eq!(tile, [16.0; 4]);
/// # Ok::<(), sumfact::Error>(())
/// ```
pub struct Contraction {
    context: Context,
    scalar: ScalarType,
    /// What A, B and C must be like.
    models: [(Vec<Tiling>, Region, Memory); 3],
    /// Locked for a call, which the workspace serves alone.
    method: Mutex<Method>,
    workspace: Vector,
}

impl Context {
    /// Plans a contraction such as `ijcd,abcd->ijab`, and allocates its workspace. The tensors' values play no part.
    ///
    /// If ranks share any of the tensors, all of them make this call and each application. A tensor that they do not
    /// share is then whole on each, with the same values.
    pub fn contraction(
        &self,
        expression: &str,
        a: &Tensor,
        b: &Tensor,
        c: &Tensor,
        options: ContractionOptions,
    ) -> Result<Contraction> {
        let (tensors, scalar) = ([a, b, c], c.values.scalar());
        let ranks = tensors.iter().find_map(|tensor| tensor.ranks());
        let check = || {
            for (tensor, name) in tensors.iter().zip(NAMES) {
                tensor.values.check_operand(self, scalar, 0, name)?;
                ensure!(
                    tensor.ranks().is_none_or(|own| Some(own) == ranks),
                    InvalidArgument,
                    "{name} is shared by other ranks"
                );
            }
            ensure!(
                ranks.is_none() || !options.pair_symmetry,
                Unsupported,
                "pair symmetry needs tensors that ranks do not share"
            );
            let checked = indices(expression, tensors).and_then(|indices| {
                if options.pair_symmetry { symmetric::check(&indices).map(|()| indices) } else { Ok(indices) }
            });
            checked.map_err(|error| error.about(&format!("{expression:?}")))
        };
        let (tilings, parts) =
            (tensors.map(|own| &own.tilings), tensors.map(|own| own.spread.as_ref().map(|own| &own.parts)));
        let facts: [(&str, &dyn std::fmt::Debug); 5] = [
            ("the expression", &expression),
            ("the type", &scalar),
            ("the tilings", &tilings),
            ("the tiles' owners", &parts),
            ("the options", &options),
        ];
        let mut indices = agree(ranks, check(), &facts)?;
        let (method, workspace) = match ranks {
            Some(ranks) => {
                let across = Across::new(ranks, &indices, places(expression, &indices)?, tensors, options)?;
                (Method::Across(Box::new(across)), self.vector(scalar, 0)?)
            }
            None => {
                indices.retain(|index| index.extent != 1 || options.pair_symmetry);
                Method::within(self, &indices, tensors, options)?
            }
        };
        let models = tensors.map(|tensor| (tensor.tilings.clone(), tensor.part.clone(), tensor.memory));
        let contraction = Contraction { context: self.clone(), scalar, models, method: method.into(), workspace };
        log!(Info, "{expression:?}: {}", contraction.description());
        Ok(contraction)
    }
}

impl Method {
    /// The method and its workspace. Where memory is short, less than the budget will do.
    fn within(
        context: &Context,
        indices: &[Index],
        tensors: [&Tensor; 3],
        options: ContractionOptions,
    ) -> Result<(Self, Vector)> {
        let scalar = tensors[2].values.scalar();
        let attempt = || {
            let method = if indices.iter().any(|index| index.extent == 0) {
                Self::Empty
            } else if options.pair_symmetry {
                Self::Symmetric(Box::new(Symmetric::new(context, indices, tensors, options.workspace)?))
            } else {
                let is_streamed = tensors.map(|tensor| tensor.memory != context.memory());
                Self::General(plan(scalar, indices, is_streamed, context.memory(), options.workspace)?)
            };
            let workspace =
                context.vector(scalar, method.blocks().map_or(0, |blocks| blocks.buffers().1) / scalar.size())?;
            workspace.operand(Access::Write, "the workspace")?;
            Ok((method, workspace))
        };
        attempt().or_else(|error: Error| {
            let workspace = options.workspace.min(4 * ContractionOptions::DEFAULT_WORKSPACE) / 4;
            match error.kind() == ErrorKind::OutOfMemory && workspace >= LEAST_RETRIED {
                true => Self::within(context, indices, tensors, ContractionOptions { workspace, ..options })
                    .map_err(|_| error),
                false => Err(error),
            }
        })
    }

    fn blocks(&self) -> Option<&Blocks> {
        match self {
            Self::Empty | Self::Across(_) => None,
            Self::General(blocks) => Some(blocks),
            Self::Symmetric(symmetric) => Some(&symmetric.blocks),
        }
    }

    /// The workspace that it keeps for itself.
    fn own_bytes(&self) -> usize {
        match self {
            Self::Symmetric(symmetric) => symmetric.bytes()[0],
            Self::Across(across) => across.workspace_bytes(),
            _ => 0,
        }
    }
}

impl Contraction {
    /// The bytes of workspace that the plan holds, which are within its budget.
    pub fn workspace_bytes(&self) -> usize {
        self.workspace.len() * self.scalar.size() + self.method.lock().own_bytes()
    }

    /// The plan, for people to read: its products, and what it streams, permutes and packs.
    pub fn description(&self) -> String {
        let (workspace, method) = (self.workspace_bytes(), self.method.lock());
        if let Method::Across(across) = &*method {
            return across.description();
        }
        let Some(blocks) = method.blocks() else { return "no products".to_owned() };
        let (loops, cuts) = (blocks.loops(&blocks.sizes), blocks.indices.iter().zip(&blocks.sizes));
        let calls =
            cuts.map(|(index, &size)| index.extent.div_ceil(size) as u128).product::<u128>() * loops.calls() as u128;
        let [m, n, k, count] = loops.product.map(|axis| axis.extent);
        let (order, packing) = match &*method {
            Method::Symmetric(own) => (
                own.inputs,
                format!(
                    "; twice for each set of packed pairs, keeping {} bytes of {}",
                    own.bytes()[1],
                    NAMES[own.inputs[1]]
                ),
            ),
            _ => ([0, 1], String::new()),
        };
        let [streams, permutes] = [blocks.is_streamed, blocks.is_permuted].map(|flags| {
            let names: Vec<&str> =
                [order[0], order[1], 2].into_iter().zip(flags).filter(|own| own.1).map(|own| NAMES[own.0]).collect();
            if names.is_empty() { "nothing".to_owned() } else { names.join(" and ") }
        });
        format!(
            "{calls} x {count} products of {m} x {n} x {k}{packing}; streams {streams}; permutes {permutes}; {workspace} bytes of workspace"
        )
    }

    /// Runs the contraction. If a GPU streams a tensor from the host, or ranks share one, the call waits for its work.
    pub fn apply(&self, alpha: impl Scalar, a: &Tensor, b: &Tensor, beta: impl Scalar, c: &Tensor) -> Result<()> {
        self.run([a, b, c], [alpha.widen(), beta.widen()])
    }

    pub(crate) fn ranks(&self) -> Option<Ranks> {
        if let Method::Across(across) = &*self.method.lock() { Some(across.ranks.clone()) } else { None }
    }

    fn check(&self, tensors: [&Tensor; 3]) -> Result<()> {
        let c = &tensors[2].values;
        for ((tensor, (tilings, part, memory)), name) in tensors.into_iter().zip(&self.models).zip(NAMES) {
            tensor.values.check_operand(&self.context, self.scalar, 0, name)?;
            let rank = tensor.tilings.len();
            ensure!(
                rank == tilings.len(),
                InvalidArgument,
                "{name} has rank {rank}; the plan is for rank {}",
                tilings.len()
            );
            for (index, (ours, theirs)) in tilings.iter().zip(&tensor.tilings).enumerate() {
                ensure!(
                    ours == theirs,
                    InvalidArgument,
                    "index {index} of {name} is tiled {:?}; the plan is for {:?}",
                    theirs.boundaries(),
                    ours.boundaries()
                );
            }
            ensure!(
                tensor.part == *part,
                InvalidArgument,
                "{name} has the entries {:?} here; the plan is for {part:?}",
                tensor.part
            );
            ensure!(
                tensor.memory == *memory,
                InvalidArgument,
                "{name} is in {} memory; the plan is for {memory} memory",
                tensor.memory
            );
            if name != "C" {
                c.check_disjoint(c.len(), &tensor.values, tensor.values.len())
                    .map_err(|error| error.about(&format!("C overlaps {name}")))?;
            }
        }
        Ok(())
    }

    fn run(&self, tensors: [&Tensor; 3], coefficients: [Complex64; 2]) -> Result<()> {
        let checked = self.check(tensors).and_then(|()| self.scalar.check_coefficients(coefficients));
        let (coefficients @ [alpha, beta], c) =
            (coefficients.map(|value| self.scalar.round_complex(value)), tensors[2]);
        let mut method = self.method.lock();
        if let Method::Across(across) = &*method {
            return across.run(checked.map(|()| tensors), coefficients);
        }
        checked?;
        let lease = |index: usize, access| tensors[index].lease(access, NAMES[index]);
        let has_products = alpha != Complex64::ZERO && method.blocks().is_some();
        if c.values.is_empty() || (!has_products && beta == Complex64::ONE) {
            return Ok(());
        }
        let inputs = if has_products { Some([lease(0, Access::Read)?, lease(1, Access::Read)?]) } else { None };
        let (output, workspace) = (
            lease(2, Access::of_output(beta != Complex64::ZERO))?,
            self.workspace.operand(Access::Write, "the workspace")?,
        );
        let arrays = inputs.as_ref().map(|[a, b]| [a.pointer(), b.pointer(), output.pointer()]);
        // SAFETY: the tensors are like those of the plan, and leased where it expects them. C is apart from the others.
        unsafe {
            match (&mut *method, arrays) {
                (Method::General(blocks), Some(arrays)) => {
                    let extents: Sizes = blocks.indices.iter().map(|index| index.extent).collect();
                    blocks.run(&self.context, &extents, arrays, workspace.pointer(), coefficients)?;
                }
                (Method::Symmetric(symmetric), Some(arrays)) => {
                    symmetric.run(tensors, arrays, workspace.pointer(), coefficients)?
                }
                _ => c.scale(c.memory, output.pointer(), beta)?,
            }
        }
        output.finish()
    }
}
