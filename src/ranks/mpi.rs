//! Ranks over MPI. The crate's safe calls drop MPI's statuses, so this uses its raw ones.

use std::ffi::c_int;

use mpi::ffi::{self, MPI_Comm};

use super::{Communicator, Ranks};
use crate::error::{Result, ensure};

/// MPI counts in an `int`.
const PIECE: usize = 1 << 30;

/// A duplicate, so that no message can be taken for one of the host's.
struct Mpi {
    raw: MPI_Comm,
    rank: c_int,
    size: c_int,
}

// SAFETY: a communicator is a handle, which serves whichever threads the host has told MPI about.
unsafe impl Send for Mpi {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mpi {}

macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        check(stringify!($function), ffi::$function($($argument),*))
    };
}

fn check(function: &str, status: c_int) -> Result<()> {
    ensure!(status == 0, Communication, "{function} failed with status {status}");
    Ok(())
}

fn check_running() -> Result<()> {
    ensure!(mpi::is_initialized() && !mpi::is_finalized(), Communication, "MPI is not running");
    Ok(())
}

impl Ranks {
    /// Duplicates an MPI communicator. All of its ranks make this call.
    pub fn from_mpi(communicator: &impl mpi::traits::Communicator) -> Result<Self> {
        // SAFETY: the wrapper's handle is alive.
        unsafe { Self::from_raw_mpi(communicator.as_raw()) }
    }

    /// # Safety
    /// The handle is a live communicator, or the null one.
    pub(crate) unsafe fn from_raw_mpi(given: MPI_Comm) -> Result<Self> {
        check_running()?;
        // SAFETY: the caller's promise, and MPI is running.
        unsafe {
            ensure!(given != ffi::RSMPI_COMM_NULL, NullArgument, "the communicator is MPI_COMM_NULL");
            let (mut is_inter, mut raw) = (0, ffi::RSMPI_COMM_NULL);
            call!(MPI_Comm_test_inter(given, &mut is_inter))?;
            ensure!(is_inter == 0, InvalidArgument, "the communicator joins two groups; expected one");
            call!(MPI_Comm_dup(given, &mut raw))?;
            let mut own = Mpi { raw, rank: 0, size: 0 };
            call!(MPI_Comm_set_errhandler(raw, ffi::RSMPI_ERRORS_RETURN))?;
            call!(MPI_Comm_rank(raw, &mut own.rank))?;
            call!(MPI_Comm_size(raw, &mut own.size))?;
            Self::new(own)
        }
    }
}

impl Communicator for Mpi {
    fn rank(&self) -> usize {
        self.rank as usize
    }

    fn size(&self) -> usize {
        self.size as usize
    }

    fn all_reduce(&self, values: &mut [f64]) -> Result<()> {
        check_running()?;
        values.chunks_mut(PIECE).try_for_each(|sums| {
            // The bindings have no MPI_IN_PLACE.
            let own = crate::host_buffer::copied(sums)?;
            let (own, count, sums) = (own.as_ptr().cast(), sums.len() as c_int, sums.as_mut_ptr().cast());
            // SAFETY: both arrays have that many values.
            unsafe { call!(MPI_Allreduce(own, sums, count, ffi::RSMPI_DOUBLE, ffi::RSMPI_SUM, self.raw)) }
        })
    }

    fn exchange(&self, sends: &[(usize, &[u8])], receives: &mut [(usize, &mut [u8])]) -> Result<()> {
        check_running()?;
        let mut requests = Vec::new();
        // SAFETY: each message has that many bytes, and whatever has been started is awaited before they are given back.
        unsafe {
            let mut start = |post: &mut dyn FnMut(&mut ffi::MPI_Request) -> Result<()>| {
                let mut request = ffi::RSMPI_REQUEST_NULL;
                post(&mut request).map(|()| requests.push(request))
            };
            let byte = ffi::RSMPI_UINT8_T;
            let receiving = receives.iter_mut().try_for_each(|(rank, bytes)| {
                bytes.chunks_mut(PIECE).try_for_each(|piece| {
                    let (count, piece) = (piece.len() as c_int, piece.as_mut_ptr().cast());
                    start(&mut |request| call!(MPI_Irecv(piece, count, byte, *rank as c_int, 0, self.raw, request)))
                })
            });
            let sending = sends.iter().try_for_each(|(rank, bytes)| {
                bytes.chunks(PIECE).try_for_each(|piece| {
                    let (count, piece) = (piece.len() as c_int, piece.as_ptr().cast());
                    start(&mut |request| call!(MPI_Isend(piece, count, byte, *rank as c_int, 0, self.raw, request)))
                })
            });
            let waiting =
                call!(MPI_Waitall(requests.len() as c_int, requests.as_mut_ptr(), ffi::RSMPI_STATUSES_IGNORE));
            receiving.and(sending).and(waiting)
        }
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        if check_running().is_ok() {
            // SAFETY: the duplicate is ours, and MPI is running.
            unsafe { ffi::MPI_Comm_free(&mut self.raw) };
        }
    }
}
