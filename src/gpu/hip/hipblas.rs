//! Finding hipBLAS.

use std::ffi::c_uint;
use std::path::Path;
use std::sync::OnceLock;

use crate::error::Result;
use crate::gpu::blas::{BlasLibrary, Dialect};
use crate::library::{Library, first_usable};
use crate::once::OnceTry;

// A test compares these with the published bindings.
const HIPBLAS_OP_N: c_uint = 111;
const HIPBLAS_OP_T: c_uint = 112;
const HIPBLAS_OP_C: c_uint = 113;
const HIPBLAS_FILL_MODE_UPPER: c_uint = 121;
const HIPBLAS_FILL_MODE_LOWER: c_uint = 122;
const HIPBLAS_STATUS_ALLOC_FAILED: c_uint = 2;

const HIPBLAS: Dialect = Dialect {
    prefix: "hipblas",
    suffix: "",
    operations: [HIPBLAS_OP_N, HIPBLAS_OP_T, HIPBLAS_OP_C],
    triangles: [HIPBLAS_FILL_MODE_LOWER, HIPBLAS_FILL_MODE_UPPER],
    out_of_memory: HIPBLAS_STATUS_ALLOC_FAILED,
    // Releases of rocBLAS have left an imaginary part there.
    keeps_diagonal_real: false,
};

/// The hipBLAS beside the runtime, since that of another ROCm would bring its own runtime along.
pub(super) fn library(folder: &Path) -> Result<&'static BlasLibrary> {
    static FOUND: OnceLock<BlasLibrary> = OnceLock::new();
    FOUND.get_or_try(|| {
        let paths = ["libhipblas.so.3", "libhipblas.so.2"].map(|name| folder.join(name));
        // SAFETY: the file is hipBLAS, by its name.
        first_usable("hipBLAS", paths, |path| unsafe { BlasLibrary::bind(Library::open(path)?, &HIPBLAS) })
    })
}
