//! Preparing something on first use, where that may fail.

use std::sync::OnceLock;

use crate::error::Result;

pub(crate) trait OnceTry<T> {
    /// Threads that race may each make a value; one is kept. A failure is not kept.
    fn get_or_try(&self, make: impl FnOnce() -> Result<T>) -> Result<&T>;
}

impl<T> OnceTry<T> for OnceLock<T> {
    fn get_or_try(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        match self.get() {
            Some(value) => Ok(value),
            None => make().map(|value| self.get_or_init(|| value)),
        }
    }
}
