//! Arbitrary points.

use super::handles::{self, Handle};
use super::{call, sumfact_status};
use crate::Points;
use crate::boundary::{array, result_slot};
use crate::error::ensure;

/// How many points each element has. An array of point values has a slot for each, an element after another.
pub struct sumfact_points;

impl Handle for sumfact_points {
    type Object = Points;
    const KIND: &'static str = "set of points";
}

/// Flag: a basis alone takes coordinates as [slot][dimension], and values as [slot][component][field].
pub const SUMFACT_INTERLACED: u32 = 1024;

/// Creates a set of points from a copy of each element's count, which may be 0. A pitch other than 0 gives every
/// element that many slots, of which its points take the first. `flags` is 0 or SUMFACT_INTERLACED.
/// Ownership: new handle. Threads: any. Errors: INVALID_ARGUMENT, SIZE_OVERFLOW.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_points_create(
    counts: *const usize,
    elements: usize,
    pitch: usize,
    flags: u32,
    points: *mut *mut sumfact_points,
) -> sumfact_status {
    // SAFETY: see the module.
    call(|| unsafe {
        ensure!(flags & !SUMFACT_INTERLACED == 0, UnknownFlag, "flags is {flags:#x}; expected 0 or SUMFACT_INTERLACED");
        let (slot, packed) = (result_slot(points, "points")?, Points::new(array(counts, elements, "counts")?)?);
        let own = if pitch > 0 { packed.padded(pitch)? } else { packed };
        slot.write(handles::create(if flags == 0 { own } else { own.interlaced() }));
        Ok(())
    })
}

/// Releases the set of points.
/// Ownership: ends the handle. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_points_destroy(points: *mut sumfact_points) -> sumfact_status {
    call(|| handles::destroy(points, |_| Ok(())))
}
