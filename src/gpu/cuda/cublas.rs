//! Finding cuBLAS.

use std::sync::OnceLock;

use super::candidates;
use crate::error::Result;
use crate::gpu::blas::{BlasLibrary, Dialect};
use crate::library::{Library, first_usable};
use crate::once::OnceTry;

const CUBLAS: Dialect = Dialect {
    prefix: "cublas",
    suffix: "_v2",
    operations: [0, 1, 2],
    triangles: [0, 1],
    out_of_memory: 3,
    keeps_diagonal_real: true,
};

/// The cuBLAS of at most that major version.
pub(super) fn library(newest: u32) -> Result<&'static BlasLibrary> {
    static FOUND: [OnceLock<BlasLibrary>; 2] = [const { OnceLock::new() }; 2];
    FOUND[usize::from(newest > 12)].get_or_try(|| {
        let paths = candidates("SUMFACT_CUBLAS", "cublas", newest);
        // SAFETY: the file is cuBLAS, by its name or by the user's word.
        first_usable("cuBLAS (set SUMFACT_CUBLAS to its path)", paths, |path| unsafe {
            BlasLibrary::bind(Library::open(path)?, &CUBLAS)
        })
    })
}
