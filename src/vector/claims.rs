//! Several threads may add into one borrowed host array, each through a vector of its own, with no update lost.
//!
//! A caller that is alone adds in place. One that is not sums into a private vector meanwhile, and then merges it.

use std::ops::Range;

use parking_lot::{Condvar, Mutex};
use smallvec::SmallVec;

use super::{Access, Vector};
use crate::error::Result;
use crate::scalar::{Scalar, with_scalar};
use crate::spec::Memory;

/// Threads that merge at once take turns on pages of this size.
const PAGE_BYTES: usize = 4096;

type Few<T> = SmallVec<T, 4>;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    InPlace,
    Private,
    Merging,
}

static CLAIMS: Mutex<Vec<(Range<usize>, Role)>> = Mutex::new(Vec::new());
static RELEASED: Condvar = Condvar::new();

#[repr(align(128))]
struct PageLock(Mutex<()>);

static PAGE_LOCKS: [PageLock; 251] = [const { PageLock(Mutex::new(())) }; 251];

/// A caller's part in adding into a range of addresses.
pub(crate) struct Claim(Range<usize>, Role);

fn rivals<'a>(claims: &'a [(Range<usize>, Role)], own: &'a Range<usize>) -> impl Iterator<Item = Role> + 'a {
    claims.iter().filter(|(other, _)| other.start < own.end && own.start < other.end).map(|&(_, role)| role)
}

impl Vector {
    /// Whether the CPU would add into an array that is the host's own.
    pub(crate) fn may_be_shared(&self) -> bool {
        self.context.memory() == Memory::Host && self.is_borrowing(Memory::Host)
    }

    fn shared_addresses(&self) -> Option<Range<usize>> {
        self.may_be_shared().then(|| self.extents(self.len))?.next()
    }

    /// Waits for the sole right to add into the array, if other threads could.
    pub(crate) fn claim(&self) -> Option<Claim> {
        Claim::all([self]).pop()
    }

    /// As [`Vector::claim`], but where that would wait, the claim is private.
    pub(crate) fn claim_at_once(&self) -> Option<Claim> {
        let (own, mut claims) = (self.shared_addresses()?, CLAIMS.lock());
        let role = if rivals(&claims, &own).next().is_none() { Role::InPlace } else { Role::Private };
        claims.push((own.clone(), role));
        Some(Claim(own, role))
    }
}

impl Claim {
    /// As [`Vector::claim`] for each, in one step so that no two callers wait for each other.
    pub(crate) fn all<'a>(vectors: impl IntoIterator<Item = &'a Vector>) -> Few<Self> {
        let ranges: Few<_> = vectors.into_iter().filter_map(Vector::shared_addresses).collect();
        if ranges.is_empty() { Few::new() } else { Self::when_free(ranges, Role::InPlace) }
    }

    fn when_free(ranges: Few<Range<usize>>, role: Role) -> Few<Self> {
        let (mut claims, excludes) =
            (CLAIMS.lock(), |other| other == Role::InPlace || (other, role) == (Role::Merging, Role::InPlace));
        RELEASED.wait_while(&mut claims, |claims| ranges.iter().any(|own| rivals(claims, own).any(excludes)));
        claims.extend(ranges.iter().map(|own| (own.clone(), role)));
        ranges.into_iter().map(|own| Self(own, role)).collect()
    }

    pub(crate) fn is_private(&self) -> bool {
        self.1 == Role::Private
    }

    /// Moves those entries of a private sum into the claimed vector, which leaves zeros in their place.
    pub(crate) fn merge(self, target: &Vector, sum: &Vector, runs: impl Iterator<Item = Range<usize>>) -> Result<()> {
        let _merging = Self::when_free([self.0.clone()].into(), Role::Merging);
        let (into, from) = (target.operand(Access::ReadWrite, "the output")?, sum.operand(Access::ReadWrite, "a sum")?);
        for run in runs {
            let run = run.start..run.end.min(target.len).min(sum.len);
            // SAFETY: both vectors are leased on the host and have these entries, and no one adds in place.
            with_scalar!(target.scalar, T => unsafe { merge_run::<T>(into.pointer().cast(), from.pointer().cast(), run) });
        }
        into.finish().and(from.finish())
    }
}

/// # Safety
/// Both arrays have the entries. Other threads touch the target only under its pages' locks.
unsafe fn merge_run<T: Scalar>(target: *mut T, sum: *mut T, mut run: Range<usize>) {
    while !run.is_empty() {
        let address = target.wrapping_add(run.start).addr();
        let end = run.end.min(run.start + (PAGE_BYTES - address % PAGE_BYTES).div_ceil(size_of::<T>()));
        let _turn = PAGE_LOCKS[address / PAGE_BYTES % PAGE_LOCKS.len()].0.lock();
        for index in run.start..end {
            // SAFETY: the caller's promise. An entry that the sum left alone may be another thread's, and is skipped.
            unsafe {
                if !(*sum.add(index)).is_zero() {
                    *target.add(index) = *target.add(index) + sum.add(index).replace(T::zero());
                }
            }
        }
        run.start = end;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut claims = CLAIMS.lock();
        let own = claims.iter().position(|(range, role)| (range, *role) == (&self.0, self.1));
        claims.swap_remove(own.expect("a claim is listed while it lives"));
        RELEASED.notify_all();
    }
}
