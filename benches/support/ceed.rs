//! A libCEED that the user points to. Its default handler ends the process on any error.

use std::ffi::{CString, c_char, c_int};
use std::path::Path;
use std::ptr::null_mut;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use sumfact::{BasisShape, Context, Quadrature, Scalar, ScalarType};

use super::Outcome;
use super::c::Handle;

/// Calls libCEED with arguments of the types that ceed.h declares. A process has one libCEED, so each call looks its function up once.
#[macro_export]
macro_rules! ceed {
    ($library:expr, $function:ident($($argument:expr => $type:ty),*)) => {{
        static ADDRESS: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
        let address = *ADDRESS.get_or_init(|| *$library.get::<usize>(stringify!($function)).unwrap());
        std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> std::ffi::c_int>(address)($($argument),*)
    }};
}

pub struct Ceed {
    pub library: Library,
    pub handle: Handle,
    pub memory: c_int,
    /// `CEED_REQUEST_IMMEDIATE`
    pub immediate: Handle,
}

/// libCEED's name for one of sumfact's resources.
pub fn own_resource(resource: &str, context: &Context) -> String {
    let family =
        if context.backend_name() == "cpu" { "cpu/self".to_owned() } else { format!("gpu/{}", context.backend_name()) };
    format!("/{family}/sumfact{}", resource.find(':').map_or("", |colon| &resource[colon..]))
}

impl Ceed {
    pub fn open(path: &Path, resource: &str, scalar: ScalarType, context: &Context) -> Outcome<Self> {
        let (mut handle, mut memory, mut its_scalar) = (null_mut(), 0, ScalarType::F64);
        // SAFETY: the user names a libCEED, which has these functions.
        unsafe {
            let library = Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL | libc::RTLD_NODELETE)?;
            sumfact::register_ceed_backends()?;
            ceed!(library, CeedGetScalarType(&mut its_scalar => &mut ScalarType));
            ceed!(library, CeedInit(CString::new(resource)?.as_ptr() => *const c_char, &mut handle => &mut Handle));
            ceed!(library, CeedGetPreferredMemType(handle => Handle, &mut memory => &mut c_int));
            if its_scalar != scalar || memory != context.memory() as c_int {
                return Err(format!("{resource} does not compute in {scalar} in {} memory", context.memory()).into());
            }
            let immediate = **library.get::<*const Handle>("CEED_REQUEST_IMMEDIATE")?;
            Ok(Self { library, handle, memory, immediate })
        }
    }

    /// One of libCEED's constant pointers, such as `CEED_VECTOR_ACTIVE`.
    ///
    /// # Safety
    /// libCEED has a pointer of that name.
    pub unsafe fn sentinel(&self, name: &str) -> Outcome<Handle> {
        // SAFETY: the caller's promise.
        Ok(unsafe { **self.library.get::<*const Handle>(name)? })
    }

    /// A vector of that length, with any values given put where the backend computes.
    pub fn vector<T: Scalar>(&self, len: usize, values: Option<&[T]>) -> Handle {
        let mut vector = null_mut();
        // SAFETY: the array has the vector's length, and is copied.
        unsafe {
            ceed!(self.library, CeedVectorCreate(self.handle => Handle, len => usize, &mut vector => &mut Handle));
            if let Some(values) = values {
                ceed!(self.library, CeedVectorSetArray(vector => Handle, 0 => c_int, 0 => c_int, values[..len].as_ptr() => *const T));
                ceed!(self.library, CeedVectorSyncArray(vector => Handle, self.memory => c_int));
            }
        }
        vector
    }

    pub fn basis(&self, BasisShape { dim, components, p, q }: BasisShape, quadrature: Quadrature) -> Handle {
        let ([dim, components, p, q], mut basis) = ([dim, components, p, q].map(|size| size as c_int), null_mut());
        // SAFETY: the `Ceed` is alive.
        unsafe {
            ceed!(self.library, CeedBasisCreateTensorH1Lagrange(
                self.handle => Handle, dim => c_int, components => c_int, p => c_int, q => c_int, quadrature => Quadrature,
                &mut basis => &mut Handle
            ))
        };
        basis
    }

    /// # Safety
    /// The vector is alive.
    pub unsafe fn poison<T: Scalar>(&self, vector: Handle) {
        // SAFETY: the caller's promise.
        unsafe { ceed!(self.library, CeedVectorSetValue(vector => Handle, T::narrow(f64::NAN.into()) => T)) };
    }

    /// # Safety
    /// The vector is alive, and has that length.
    pub unsafe fn inspect<T>(
        &self,
        vector: Handle,
        len: usize,
        inspect: &dyn Fn(&[T]) -> Outcome<f64>,
    ) -> Outcome<f64> {
        let mut array = null_mut();
        // SAFETY: the lease covers this many entries.
        unsafe {
            ceed!(self.library, CeedVectorGetArrayRead(vector => Handle, 0 => c_int, &mut array => &mut Handle));
            let result = inspect(std::slice::from_raw_parts(array.cast(), len));
            ceed!(self.library, CeedVectorRestoreArrayRead(vector => Handle, &mut array => &mut Handle));
            result
        }
    }

    /// # Safety
    /// The handle is null, or a live object of that kind.
    pub unsafe fn destroy(&self, kind: &str, mut handle: Handle) {
        // SAFETY: every kind has this function.
        unsafe {
            self.library
                .get::<unsafe extern "C" fn(&mut Handle) -> c_int>(format!("Ceed{kind}Destroy").as_str())
                .unwrap()(&mut handle)
        };
    }
}
