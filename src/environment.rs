//! Environment variables.

use std::ffi::OsString;
use std::path::PathBuf;

/// An empty variable counts as unset.
pub(crate) fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

pub(crate) fn path_variable(name: &str) -> Option<PathBuf> {
    variable(name).map(PathBuf::from)
}
