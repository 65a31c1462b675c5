//! Several `Ceed`s on different threads may add into one borrowed array. They take turns, so that no update is lost.

use std::ops::Range;

use parking_lot::{Condvar, Mutex};

use crate::{Memory, Vector};

static CLAIMED: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());
static RELEASED: Condvar = Condvar::new();

/// The sole right to add into a range of addresses.
pub(super) struct Claim(Range<usize>);

impl Claim {
    /// Waits for the vector's array, if it is the host's own and the CPU adds into it.
    pub(super) fn on(vector: &Vector) -> Option<Self> {
        let is_shared = vector.context().memory() == Memory::Host && vector.is_borrowing(Memory::Host);
        let own = is_shared.then(|| vector.extents(vector.len()))?.next()?;
        let mut claimed = CLAIMED.lock();
        RELEASED.wait_while(&mut claimed, |claimed| {
            claimed.iter().any(|other| other.start < own.end && own.start < other.end)
        });
        claimed.push(own.clone());
        Some(Self(own))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        CLAIMED.lock().retain(|other| *other != self.0);
        RELEASED.notify_all();
    }
}
