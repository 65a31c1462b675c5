//! Ranks, over MPI or the host's callbacks.

use std::ffi::{c_int, c_void};

use super::handles::{self, Handle};
use super::{call, sumfact_status};
use crate::boundary::{array, result_slot};
use crate::error::{Result, ensure, error};
use crate::{Communicator, Ranks};

/// The processes that share a lattice or a tensor. All make the calls that involve it in the same order, one at a time.
/// If the other arguments of such a call are bad on one rank, or differ where they should not, it fails on all.
pub struct sumfact_ranks;

impl Handle for sumfact_ranks {
    type Object = Ranks;
    const KIND: &'static str = "set of ranks";
}

/// Bytes in host memory, for or from another rank.
#[repr(C)]
pub struct sumfact_message {
    /// The other rank.
    pub rank: usize,
    /// The first byte.
    pub data: *mut c_void,
    /// At least 1.
    pub bytes: usize,
}

/// How ranks reach each other. The functions are called on the thread that called sumfact, and return 0 if they worked.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct sumfact_communicator {
    /// This process's number, from 0.
    pub rank: usize,
    /// The processes.
    pub size: usize,
    /// The first argument of each function.
    pub user: *mut c_void,
    /// Replaces each value by its sum over the ranks.
    pub all_reduce: Option<unsafe extern "C" fn(user: *mut c_void, values: *mut f64, count: usize) -> c_int>,
    /// Sends and receives the messages all at once, and returns when they are done. There is at most one each way for a rank.
    pub exchange: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            sends: *const sumfact_message,
            send_count: usize,
            receives: *const sumfact_message,
            receive_count: usize,
        ) -> c_int,
    >,
}

// SAFETY: the host's functions serve whichever threads it calls sumfact from.
unsafe impl Send for sumfact_communicator {}
// SAFETY: as for `Send`.
unsafe impl Sync for sumfact_communicator {}

fn check(name: &str, status: Option<c_int>) -> Result<()> {
    let status = status.expect("both functions were checked");
    ensure!(status == 0, Communication, "the host's {name} returned {status}");
    Ok(())
}

impl Communicator for sumfact_communicator {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn all_reduce(&self, values: &mut [f64]) -> Result<()> {
        // SAFETY: the array has that length.
        check("all_reduce", self.all_reduce.map(|own| unsafe { own(self.user, values.as_mut_ptr(), values.len()) }))
    }

    fn exchange(&self, sends: &[(usize, &[u8])], receives: &mut [(usize, &mut [u8])]) -> Result<()> {
        let message = |rank, data: *mut u8, bytes| sumfact_message { rank, data: data.cast(), bytes };
        let sends: Vec<_> =
            sends.iter().map(|(rank, own)| message(*rank, own.as_ptr().cast_mut(), own.len())).collect();
        let receives: Vec<_> =
            receives.iter_mut().map(|(rank, own)| message(*rank, own.as_mut_ptr(), own.len())).collect();
        // SAFETY: the arrays and the messages have those lengths.
        let status = self
            .exchange
            .map(|own| unsafe { own(self.user, sends.as_ptr(), sends.len(), receives.as_ptr(), receives.len()) });
        check("exchange", status)
    }
}

/// Creates ranks over the host's functions.
/// Ownership: new handle; the functions and `user` must outlive it and all that is made on it. Threads: any.
/// Errors: INVALID_ARGUMENT, SIZE_OVERFLOW.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_ranks_create(
    communicator: *const sumfact_communicator,
    ranks: *mut *mut sumfact_ranks,
) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        let (given, slot) = unsafe { (array(communicator, 1, "communicator")?[0], result_slot(ranks, "ranks")?) };
        given.all_reduce.ok_or_else(|| error!(NullArgument, "all_reduce is null"))?;
        given.exchange.ok_or_else(|| error!(NullArgument, "exchange is null"))?;
        slot.write(handles::create(Ranks::new(given)?));
        Ok(())
    })
}

/// Creates ranks over a duplicate of the MPI_Comm that `communicator` points to. It is SUMFACT_ERROR_UNSUPPORTED unless
/// the library was built with the feature `mpi`, which must be for the host's MPI. Destroying the last of the ranks and
/// the objects that keep them calls MPI_Comm_free if MPI is running, so all ranks do that, on a thread fit for MPI.
/// Ownership: new handle; the communicator stays the caller's. Threads: collective.
/// Errors: UNSUPPORTED, INVALID_ARGUMENT, rank errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_ranks_create_mpi(
    communicator: *const c_void,
    ranks: *mut *mut sumfact_ranks,
) -> sumfact_status {
    #[cfg(feature = "mpi")]
    // SAFETY: see the module.
    return call(|| unsafe {
        let created = Ranks::from_raw_mpi(array(communicator.cast(), 1, "communicator")?[0])?;
        created.agree(result_slot(ranks, "ranks"), &[])?.write(handles::create(created));
        Ok(())
    });
    #[cfg(not(feature = "mpi"))]
    call(|| {
        let _ = (communicator, ranks);
        Err(error!(Unsupported, "this library was built without MPI; use sumfact_ranks_create, or the feature mpi"))
    })
}

/// Releases the ranks.
/// Ownership: ends the handle. Threads: any, but see sumfact_ranks_create_mpi. Errors: common.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_ranks_destroy(ranks: *mut sumfact_ranks) -> sumfact_status {
    call(|| handles::destroy(ranks, |_| Ok(())))
}

/// If a call's arguments could not be read, the other ranks are told so at the agreement that starts their call.
pub(super) fn or_fail_together<T>(ranks: Option<&Ranks>, arguments: Result<T>) -> Result<T> {
    crate::ranks::agree(ranks.filter(|_| arguments.is_err()), arguments, &[])
}

/// A rank's part of a lattice, or of a tensor's tiles.
#[repr(C)]
pub struct sumfact_part {
    /// The ranks that have the other parts.
    pub ranks: *mut sumfact_ranks,
    /// Its first coordinate or tile along each dimension.
    pub origin: *const usize,
    /// How many it has along each, which may be none.
    pub extents: *const usize,
}

impl sumfact_part {
    /// # Safety
    /// The pointer is null, or to a part.
    pub(super) unsafe fn read<'a>(part: *const Self) -> Result<Option<(&'a Self, Ranks)>> {
        // SAFETY: the caller's promise.
        let part = unsafe { array(part, usize::from(!part.is_null()), "part")? }.first();
        part.map(|own| Ok((own, Ranks::clone(&*handles::get(own.ranks, "part.ranks")?)))).transpose()
    }

    /// # Safety
    /// The arrays are null, or have that many numbers.
    pub(super) unsafe fn ranges(&self, dim: usize) -> Result<Vec<std::ops::Range<usize>>> {
        // SAFETY: the caller's promise.
        let (origin, extents) =
            unsafe { (array(self.origin, dim, "part.origin")?, array(self.extents, dim, "part.extents")?) };
        Ok(origin.iter().zip(extents).map(|(&first, &len)| first..first.saturating_add(len)).collect())
    }
}
