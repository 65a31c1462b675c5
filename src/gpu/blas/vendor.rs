//! cuBLAS and hipBLAS, which differ only in their names and in the numbers of their flags.

use std::ffi::{c_int, c_longlong, c_uint, c_void};
use std::path::PathBuf;

use crate::backend::Stream;
use crate::error::{Error, ErrorKind, Result};
use crate::library::{Library, functions};
use crate::scalar::{Scalar, ScalarType, with_scalar};
use crate::spec::{MatrixView, Products, Triangle};

type Handle = *mut c_void;
type In = *const c_void;
type Out = *mut c_void;

functions! {
    struct Session {
        fn Create(handle: *mut Handle) -> c_uint;
        fn Destroy(handle: Handle) -> c_uint;
        fn SetStream(handle: Handle, stream: Handle) -> c_uint;
        fn SetAtomicsMode(handle: Handle, mode: c_uint) -> c_uint;
    }
}

functions! {
    /// For each scalar type.
    struct General {
        fn gemm(
            handle: Handle, op_a: c_uint, op_b: c_uint, m: c_int, n: c_int, k: c_int, alpha: In,
            a: In, lda: c_int, b: In, ldb: c_int, beta: In, c: Out, ldc: c_int,
        ) -> c_uint;
        fn gemmBatched(
            handle: Handle, op_a: c_uint, op_b: c_uint, m: c_int, n: c_int, k: c_int, alpha: In,
            a: *const In, lda: c_int, b: *const In, ldb: c_int, beta: In, c: *const Out, ldc: c_int, count: c_int,
        ) -> c_uint;
        fn gemmStridedBatched(
            handle: Handle, op_a: c_uint, op_b: c_uint, m: c_int, n: c_int, k: c_int, alpha: In,
            a: In, lda: c_int, a_stride: c_longlong, b: In, ldb: c_int, b_stride: c_longlong,
            beta: In, c: Out, ldc: c_int, c_stride: c_longlong, count: c_int,
        ) -> c_uint;
    }
}

functions! {
    /// After `sy` or `he`.
    struct Updates {
        fn rk(
            handle: Handle, triangle: c_uint, op: c_uint, n: c_int, k: c_int, alpha: In,
            a: In, lda: c_int, beta: In, c: Out, ldc: c_int,
        ) -> c_uint;
        fn r2k(
            handle: Handle, triangle: c_uint, op: c_uint, n: c_int, k: c_int, alpha: In,
            a: In, lda: c_int, b: In, ldb: c_int, beta: In, c: Out, ldc: c_int,
        ) -> c_uint;
    }
}

/// What sets a vendor's library apart.
pub(in crate::gpu) struct Dialect {
    pub(in crate::gpu) prefix: &'static str,
    /// Some functions have their current form only under a name with this ending.
    pub(in crate::gpu) suffix: &'static str,
    /// No transposition, a transposition and a conjugate one.
    pub(in crate::gpu) operations: [c_uint; 3],
    /// The lower and the upper triangle.
    pub(in crate::gpu) triangles: [c_uint; 2],
    /// The status of a failed allocation.
    pub(in crate::gpu) out_of_memory: c_uint,
    /// Whether its Hermitian updates can be trusted to leave a real diagonal real.
    pub(in crate::gpu) keeps_diagonal_real: bool,
}

/// A vendor's BLAS, loaded.
pub struct BlasLibrary {
    dialect: &'static Dialect,
    pub(super) path: PathBuf,
    session: Session,
    /// By scalar type, with its symmetric and its Hermitian updates.
    routines: Vec<(General, [Updates; 2])>,
}

impl BlasLibrary {
    /// # Safety
    /// The library is the one that the dialect describes.
    pub(in crate::gpu) unsafe fn bind(library: Library, dialect: &'static Dialect) -> Result<Self> {
        let named = |start: String| {
            move |end: &str| {
                let is_revised = !end.ends_with("Batched") && end != "SetAtomicsMode";
                format!("{}{start}{end}{}", dialect.prefix, if is_revised { dialect.suffix } else { "" })
            }
        };
        // SAFETY: the caller's promise. A test checks the signatures against hipBLAS's.
        unsafe {
            let routines = ["S", "D", "C", "Z"].into_iter().zip(["sy", "sy", "he", "he"]).map(|(letter, hermitian)| {
                let updates = |kind| Updates::bind_as(library, named(format!("{letter}{kind}")));
                Ok((General::bind_as(library, named(letter.to_owned()))?, [updates("sy")?, updates(hermitian)?]))
            });
            let (session, routines) =
                (Session::bind_as(library, named(String::new()))?, routines.collect::<Result<_>>()?);
            Ok(Self { dialect, path: library.file_of(&named(String::new())("Create"))?, session, routines })
        }
    }

    fn check(&self, routine: &str, status: c_uint) -> Result<()> {
        let kind = if status == self.dialect.out_of_memory { ErrorKind::OutOfMemory } else { ErrorKind::Device };
        if status == 0 {
            Ok(())
        } else {
            Err(Error::new(kind, format!("{}'s {routine} failed with status {status}", self.dialect.prefix)))
        }
    }
}

/// Products as a column-major BLAS with 32-bit sizes takes them.
pub(super) struct Call {
    sizes: [c_int; 4],
    /// Indices into [`Dialect::operations`].
    operations: [usize; 2],
    leading: [c_int; 3],
}

impl Call {
    /// None if the vendor's interface cannot say it.
    pub(super) fn new(products: &Products) -> Option<Self> {
        let &Products { m, n, k, count, matrices: [a, b, c], .. } = products;
        let leading = |matrix: MatrixView, rows: usize, columns: usize| {
            let leading = if columns == 1 { rows } else { matrix.strides[1] };
            c_int::try_from(leading).ok().filter(|_| (rows == 1 || matrix.strides[0] == 1) && leading >= rows)
        };
        let operand = |matrix: MatrixView, rows, columns| match leading(matrix, rows, columns)
            .filter(|_| !matrix.is_conjugated)
        {
            Some(leading) => Some((0, leading)),
            None => Some((1 + usize::from(matrix.is_conjugated), leading(matrix.transposed(), columns, rows)?)),
        };
        let ((op_a, lda), (op_b, ldb)) = (operand(a, m, k)?, operand(b, k, n)?);
        let is_plain = products.each[1].is_null() && products.alignment == products.scalar.size();
        let is_update = products.update.is_none() || (op_a == 0) != (op_b == 0);
        let [m, n, k, count] = [m, n, k, count].map(|size| c_int::try_from(size).ok());
        let call = Self {
            sizes: [m?, n?, k?, count?],
            operations: [op_a, op_b],
            leading: [lda, ldb, leading(c, products.m, products.n)?],
        };
        (is_plain && is_update).then_some(call)
    }
}

/// A handle of the library. Every method needs its device to be current.
pub(super) struct VendorBlas {
    library: &'static BlasLibrary,
    handle: Handle,
    stream: Stream,
}

// SAFETY: a handle may be used from any one thread at a time.
unsafe impl Send for VendorBlas {}

impl VendorBlas {
    pub(super) fn new(library: &'static BlasLibrary) -> Result<Self> {
        let mut blas = Self { library, handle: std::ptr::null_mut(), stream: Stream::DEFAULT };
        // SAFETY: these take only the handle. Mode 0 forbids atomics, which would make results vary.
        unsafe {
            library.check("Create", (library.session.Create)(&mut blas.handle))?;
            match library.check("SetAtomicsMode", (library.session.SetAtomicsMode)(blas.handle, 0)) {
                Ok(()) => Ok(blas),
                Err(cause) => Err(cause).inspect_err(|_| blas.destroy()),
            }
        }
    }

    pub(super) fn keeps_diagonal_real(&self) -> bool {
        self.library.dialect.keeps_diagonal_real
    }

    pub(super) fn destroy(self) {
        // SAFETY: this is the handle's only owner.
        unsafe { (self.library.session.Destroy)(self.handle) };
    }

    /// `addresses` lists those of A, then B, then C, for products that are given by offsets.
    ///
    /// # Safety
    /// As for [`Backend::multiply`](crate::backend::Backend::multiply), with the call of these products and a live stream.
    pub(super) unsafe fn multiply(
        &mut self,
        stream: Stream,
        products: &Products,
        call: &Call,
        addresses: *const In,
    ) -> Result<()> {
        let (library, handle) = (self.library, self.handle);
        let (general, updates) = &library.routines[products.scalar as usize];
        let ([m, n, k, count], [lda, ldb, ldc]) = (call.sizes, call.leading);
        let [op_a, op_b] = call.operations.map(|operation| library.dialect.operations[operation]);
        let [a, b, c] = products.matrices.map(|matrix| matrix.start.cast::<c_void>());
        let [a_stride, b_stride, c_stride] = products.matrices.map(|matrix| matrix.batch_stride as c_longlong);
        // A routine that takes a real coefficient reads the first half of a complex one.
        let coefficients = products.coefficients.map(|value| narrowed(products.scalar, value));
        let [alpha, beta] = coefficients.each_ref().map(|value| (&raw const *value).cast());
        // SAFETY: the caller's promise. The coefficients are read before the routine returns.
        unsafe {
            if stream != self.stream {
                library.check("SetStream", (library.session.SetStream)(handle, stream.0))?;
                self.stream = stream;
            }
            let Some(update) = products.update else {
                let list = |matrix: usize| addresses.wrapping_add(matrix * products.count);
                let status = match (addresses.is_null(), count) {
                    // A batch of one would forgo the library's cuts along k.
                    (true, 1) => (general.gemm)(handle, op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc),
                    (true, _) => (general.gemmStridedBatched)(
                        handle, op_a, op_b, m, n, k, alpha, a, lda, a_stride, b, ldb, b_stride, beta, c, ldc, c_stride,
                        count,
                    ),
                    (false, _) => (general.gemmBatched)(
                        handle,
                        op_a,
                        op_b,
                        m,
                        n,
                        k,
                        alpha,
                        list(0),
                        lda,
                        list(1),
                        ldb,
                        beta,
                        list(2).cast(),
                        ldc,
                        count,
                    ),
                };
                return library.check("GEMM", status);
            };
            let routines = &updates[usize::from(update.is_hermitian)];
            let triangle = library.dialect.triangles[usize::from(update.triangle == Triangle::Upper)];
            let status = match update.adds_mirror {
                true => (routines.r2k)(handle, triangle, op_a, n, k, alpha, a, lda, b, ldb, beta, c, ldc),
                false => (routines.rk)(handle, triangle, op_a, n, k, alpha, a, lda, beta, c, ldc),
            };
            library.check("rank update", status)
        }
    }
}

/// The bytes of a coefficient in that type, aligned for any.
fn narrowed(scalar: ScalarType, value: num_complex::Complex64) -> u128 {
    let mut bytes = 0;
    with_scalar!(scalar, T => bytemuck::cast_slice_mut::<u128, T>(std::slice::from_mut(&mut bytes))[0] = T::narrow(value));
    bytes
}
