//! The short lists that a call makes on its stack.

use smallvec::SmallVec;

use crate::error::Result;

/// A warm call with this many vectors or fewer allocates nothing.
pub(crate) type PerField<T> = SmallVec<T, 16>;

/// Appends the values up to the first error. Collecting them would move the list about, which takes longer than filling it.
#[inline(always)]
pub(super) fn try_extend<T>(list: &mut PerField<T>, results: impl IntoIterator<Item = Result<T>>) -> Result<()> {
    for result in results {
        list.push(result?);
    }
    Ok(())
}
