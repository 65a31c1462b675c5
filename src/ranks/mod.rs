//! Processes that work together, and how they come to fail together.

#[cfg(feature = "mpi")]
mod mpi;

use std::collections::HashSet;
use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::error::{Error, ErrorKind, Result, ensure, error};

/// The most facts that ranks compare at once.
const FACTS: usize = 8;
/// A failure's message reaches the other ranks up to this length, and a fact is quoted up to it.
const MESSAGE_BYTES: usize = 400;

/// How ranks reach each other. All data is in host memory, and calls come from the thread that called sumfact.
///
/// The example of [`Ranks`] implements it for one process.
pub trait Communicator: Send + Sync {
    /// This process's number, from 0.
    fn rank(&self) -> usize;

    /// The processes.
    fn size(&self) -> usize;

    /// Replaces each value by its sum over the ranks, all of which call this with as many values.
    fn all_reduce(&self, values: &mut [f64]) -> Result<()>;

    /// Sends and receives messages all at once, and returns when they are done. Each comes with the other rank, which
    /// makes the matching call. There is at most one each way for a rank, and none is empty.
    fn exchange(&self, sends: &[(usize, &[u8])], receives: &mut [(usize, &mut [u8])]) -> Result<()>;
}

/// The processes that share a lattice or a tensor. Clones share the communicator.
///
/// Every rank makes the calls that involve it in the same order, one at a time. If the arguments of such a call are bad
/// on one rank, or differ where they should not, it fails on all.
///
/// ```
/// use sumfact::{Communicator, Context, Ranks, Result, ScalarType, Tiling};
///
/// /// One process, which has every sum already and no one to send to.
/// struct Alone;
///
/// impl Communicator for Alone {
///     fn rank(&self) -> usize {
///         0
///     }
///     fn size(&self) -> usize {
///         1
///     }
///     fn all_reduce(&self, _values: &mut [f64]) -> Result<()> {
///         Ok(())
///     }
///     fn exchange(&self, _sends: &[(usize, &[u8])], _receives: &mut [(usize, &mut [u8])]) -> Result<()> {
///         Ok(())
///     }
/// }
///
/// let (context, ranks, tiling) = (Context::new("auto")?, Ranks::new(Alone)?, Tiling::even(6, 3)?);
/// let tensor = context.tensor_across(&ranks, None, ScalarType::F64, &[&tiling], &[ranks.share(tiling.tiles())])?;
/// assert_eq!(tensor.own_tiles()[0], 0..3);
/// # Ok::<(), sumfact::Error>(())
/// ```
#[derive(Clone)]
pub struct Ranks {
    pub(crate) communicator: Arc<dyn Communicator>,
    rank: usize,
    size: usize,
    plans: Arc<Mutex<Plans>>,
}

/// What has been planned on some ranks. They plan together, so it is the same on each.
#[derive(Default)]
struct Plans {
    count: u64,
    /// Those of the all-reduces that plans start with.
    lengths: HashSet<usize>,
}

/// Of 48 bits, which a sum of `f64` carries exactly.
fn fingerprint(value: &dyn Debug) -> u64 {
    Sha256::digest(format!("{value:?}"))[..6].iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

impl Ranks {
    /// Wraps a communicator of your own.
    pub fn new(communicator: impl Communicator + 'static) -> Result<Self> {
        let (rank, size) = (communicator.rank(), communicator.size());
        ensure!(size <= i32::MAX as usize, SizeOverflow, "there are {size} ranks; the limit is {}", i32::MAX);
        ensure!(rank < size, InvalidArgument, "the rank is {rank}; expected less than the size, {size}");
        Ok(Self { communicator: Arc::new(communicator), rank, size, plans: Arc::default() })
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The processes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// This rank's part of that many items, in an even split. With too few, the last ranks have none.
    pub fn share(&self, items: usize) -> Range<usize> {
        crate::spec::share(items, self.size, self.rank)
    }

    /// Replaces each value by its sum over the ranks.
    pub fn all_reduce(&self, values: &mut [f64]) -> Result<()> {
        self.communicator.all_reduce(values)
    }

    /// Numbers a plan that all have made, which may start its calls with an all-reduce of its own length.
    pub(crate) fn number_plan(&self, length: Option<usize>) -> u64 {
        let mut plans = self.plans.lock();
        plans.lengths.extend(length);
        plans.count += 1;
        plans.count
    }

    /// Whether ranks that mix up their plans could start all-reduces that do not match.
    pub(crate) fn has_several_lengths(&self) -> bool {
        self.plans.lock().lengths.len() > 1
    }

    /// Every rank's numbers, of which all give as many.
    pub(crate) fn gather(&self, own: &[usize]) -> Result<Vec<Vec<usize>>> {
        let mut halves = vec![[0.0; 2]; self.size * own.len()];
        for (slot, &number) in halves[self.rank * own.len()..].iter_mut().zip(own) {
            *slot = [(number >> 32) as f64, f64::from(number as u32)];
        }
        self.all_reduce(halves.as_flattened_mut())?;
        let numbers = halves.iter().map(|&[high, low]| (high as usize) << 32 | low as usize).collect::<Vec<_>>();
        Ok((0..self.size).map(|rank| numbers[rank * own.len()..][..own.len()].to_vec()).collect())
    }

    /// Fails on every rank if the outcome is a failure on one, or if a named fact is not the same on all.
    pub(crate) fn agree<T>(&self, outcome: Result<T>, facts: &[(&str, &dyn Debug)]) -> Result<T> {
        let mut own = [0; FACTS + 1];
        own[FACTS] = outcome.as_ref().err().map_or(0, |error| error.kind() as usize);
        own[..facts.len()].iter_mut().zip(facts).for_each(|(slot, fact)| *slot = fingerprint(fact) as usize);
        let all = self.gather(&own)?;
        if let Some(first) = all.iter().position(|other| other[FACTS] != 0) {
            let mut bytes = [0.0; MESSAGE_BYTES];
            if let (Err(error), true) = (&outcome, first == self.rank) {
                bytes.iter_mut().zip(error.to_string().bytes()).for_each(|(slot, byte)| *slot = byte.into());
            }
            self.all_reduce(&mut bytes)?;
            let message = String::from_utf8_lossy(&bytes.map(|byte| byte as u8)).replace('\0', "");
            let kind = ErrorKind::from_repr(all[first][FACTS] as i32).unwrap_or(ErrorKind::Communication);
            return outcome.and(Err(Error::new(kind, format!("on rank {first}: {message}"))));
        }
        let Some((rank, other)) = all.iter().enumerate().find(|(_, other)| other[..] != own) else { return outcome };
        Err(match facts.iter().enumerate().find(|&(index, _)| own[index] != other[index]) {
            Some((_, (name, value))) => {
                let value: String = format!("{value:?}").chars().take(MESSAGE_BYTES).collect();
                error!(RanksDisagree, "rank {rank} disagrees about {name}, which here is {value}")
            }
            None => error!(RanksDisagree, "rank {rank} is making another call"),
        })
    }

    /// Every rank's box, if together they cover those extents once. Each lies within them.
    pub(crate) fn partition(
        &self,
        own: &[Range<usize>],
        extents: &[usize],
        what: &str,
    ) -> Result<Vec<Vec<Range<usize>>>> {
        let ends = self.gather(&own.iter().flat_map(|range| [range.start, range.end]).collect::<Vec<_>>())?;
        let boxes: Vec<Vec<_>> =
            ends.iter().map(|ends| ends.chunks(2).map(|pair| pair[0]..pair[1]).collect()).collect();
        let check = || {
            for (rank, other) in boxes.iter().enumerate().filter(|(rank, _)| *rank != self.rank) {
                let meets = own.iter().zip(other).all(|(a, b)| a.start.max(b.start) < a.end.min(b.end));
                ensure!(!meets, RanksDisagree, "the {what} {own:?} overlap those of rank {rank}, {other:?}");
            }
            let volume = |sides: &mut dyn Iterator<Item = usize>| {
                sides.fold(1u128, |all, side| all.saturating_mul(side as u128))
            };
            let whole = volume(&mut extents.iter().copied());
            let held = boxes.iter().map(|own| volume(&mut own.iter().map(Range::len))).fold(0, u128::saturating_add);
            // Too many means an overlap, which the ranks concerned describe.
            ensure!(held >= whole, RanksDisagree, "the ranks have {held} of the {whole} {what}");
            Ok(())
        };
        self.agree(check(), &[]).map(|()| boxes)
    }
}

/// Clones are equal.
impl PartialEq for Ranks {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.communicator, &other.communicator)
    }
}

impl Debug for Ranks {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "rank {} of {}", self.rank, self.size)
    }
}

/// As [`Ranks::agree`], where there may be just this process.
pub(crate) fn agree<T>(ranks: Option<&Ranks>, outcome: Result<T>, facts: &[(&str, &dyn Debug)]) -> Result<T> {
    match ranks {
        Some(ranks) => ranks.agree(outcome, facts),
        None => outcome,
    }
}
