//! cuBLAS or OpenBLAS, called directly on column-major matrices.

use std::ffi::{c_int, c_void};
use std::path::Path;

use libloading::Library;
use sumfact::{Complex32, Complex64, ScalarType};

use crate::call;
use crate::support::Outcome;

pub type Pointer = *mut c_void;

pub struct Peer {
    library: Library,
    /// cuBLAS's handle. OpenBLAS has none.
    handle: Option<Pointer>,
}

/// One routine with alpha 1 and beta 0, on dense matrices.
pub struct Routine<'a> {
    pub scalar: ScalarType,
    pub name: &'a str,
    /// 0, 1 or 2 for N, T or C.
    pub operations: [usize; 2],
    pub sizes: [usize; 3],
    pub count: usize,
}

impl Routine<'_> {
    pub fn leading(&self) -> [usize; 3] {
        let [m, n, k] = self.sizes;
        [if self.operations[0] == 0 { m } else { k }, if self.operations[1] == 0 { k } else { n }, m]
    }

    pub fn lengths(&self) -> [usize; 3] {
        let [m, n, k] = self.sizes;
        [m * k, k * n, m * n]
    }

    pub fn operations(&self) -> f64 {
        let factor =
            if self.name.ends_with("rk") { 1.0 } else { 2.0 } * if self.scalar.is_complex() { 4.0 } else { 1.0 };
        factor * self.count as f64 * self.sizes.iter().product::<usize>() as f64
    }
}

impl Peer {
    pub fn open(path: &Path, is_cpu: bool) -> Outcome<Self> {
        // SAFETY: the user names a BLAS, and this is the function's signature.
        unsafe {
            let (library, mut handle) = (Library::new(path)?, std::ptr::null_mut());
            if !is_cpu
                && library.get::<unsafe extern "C" fn(&mut Pointer) -> c_int>("cublasCreate_v2")?(&mut handle) != 0
            {
                return Err("cublasCreate failed".into());
            }
            Ok(Self { library, handle: (!is_cpu).then_some(handle) })
        }
    }

    /// # Safety
    /// The arrays hold the routine's matrices, where the peer computes, whenever the result is called.
    pub unsafe fn prepare<'a>(
        &'a self,
        routine: &'a Routine,
        [a, b, c]: [Pointer; 3],
    ) -> Outcome<impl Fn() -> Outcome + 'a> {
        let &Routine { scalar, name, count, operations, .. } = routine;
        let letter = ["s", "d", "c", "z"][scalar as usize];
        let symbol = match self.handle {
            Some(_) => {
                format!("cublas{}{name}{}", letter.to_uppercase(), if count > 1 { "StridedBatched" } else { "_v2" })
            }
            None => format!("{letter}{name}_"),
        };
        // SAFETY: any symbol has an address. The wheel of OpenBLAS on PyPI has a prefix.
        let function: *const () =
            unsafe { *self.library.get(&symbol).or_else(|_| self.library.get(format!("scipy_{symbol}")))? };
        let ([m, n, k], [lda, ldb, ldc]) =
            (routine.sizes.map(|size| size as c_int), routine.leading().map(|size| size as c_int));
        let ([rows, columns], lengths) = (if operations[0] == 0 { [m, k] } else { [k, m] }, routine.lengths());
        Ok(move || {
            let (single, double) = (Complex32::ONE, Complex64::ONE);
            let one: *const c_void =
                if scalar.real() == ScalarType::F32 { (&raw const single).cast() } else { (&raw const double).cast() };
            let (zero, [op_a, op_b], [t_a, t_b]) =
                (&Complex64::ZERO, operations.map(|op| op as c_int), operations.map(|op| &b"NTC"[op]));
            // SAFETY: the caller's promise, and these are the routines' signatures.
            unsafe {
                let Some(handle) = self.handle else {
                    match name {
                        "gemm" => (0..count).for_each(|product| {
                            let [a, b, c] = [(a, 0), (b, 1), (c, 2)]
                                .map(|(own, index)| own.byte_add(product * lengths[index] * scalar.size()));
                            call!(function, t_a, t_b, &m, &n, &k, one, a, &lda, b, &ldb, zero, c, &ldc);
                        }),
                        "gemv" => _ = call!(function, t_a, &rows, &columns, one, a, &lda, b, &1, zero, c, &1),
                        "her2k" | "syr2k" => {
                            _ = call!(function, &b'L', t_a, &n, &k, one, a, &lda, b, &ldb, zero, c, &ldc)
                        }
                        _ => _ = call!(function, &b'L', t_a, &n, &k, one, a, &lda, zero, c, &ldc),
                    }
                    return Ok(());
                };
                let [s_a, s_b, s_c] = lengths;
                let status = match name {
                    "gemm" if count > 1 => call!(
                        function,
                        handle,
                        op_a,
                        op_b,
                        m,
                        n,
                        k,
                        one,
                        a,
                        lda,
                        s_a,
                        b,
                        ldb,
                        s_b,
                        zero,
                        c,
                        ldc,
                        s_c,
                        count as c_int
                    ),
                    "gemm" => call!(function, handle, op_a, op_b, m, n, k, one, a, lda, b, ldb, zero, c, ldc),
                    "gemv" => call!(function, handle, op_a, rows, columns, one, a, lda, b, 1, zero, c, 1),
                    "her2k" | "syr2k" => call!(function, handle, 0, op_a, n, k, one, a, lda, b, ldb, zero, c, ldc),
                    _ => call!(function, handle, 0, op_a, n, k, one, a, lda, zero, c, ldc),
                };
                if status == 0 { Ok(()) } else { Err(format!("{symbol} failed with status {status}").into()) }
            }
        })
    }
}
