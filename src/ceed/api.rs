//! The host's libCEED, found at run time. All that differs between 0.12 and 1.0 is in this file.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use crate::boundary::{c_text, guard};
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::library::Library;

macro_rules! handles {
    ($($name:ident),*) => {$(
        /// One of libCEED's objects. A value exists only while the object does.
        #[derive(Clone, Copy, PartialEq)]
        #[repr(transparent)]
        pub(super) struct $name(*mut c_void);
    )*};
}

handles!(Ceed, CeedVector, CeedBasis);

pub(super) type Init = unsafe extern "C" fn(*const c_char, Ceed) -> c_int;
/// A backend function, cast from the signature that libCEED has for its name.
pub(super) type Callback = (&'static CStr, *const ());

type SetFunction = unsafe extern "C" fn(Ceed, *const c_char, *mut c_void, *const c_char, *const ()) -> c_int;
type Accessor<H> = unsafe extern "C" fn(H, *mut c_void) -> c_int;

/// How to reach the `Ceed` and the backend's data of one kind of object.
pub(super) struct Accessors<H> {
    get_data: Accessor<H>,
    set_data: Accessor<H>,
    owner: Owner<H>,
}

enum Owner<H> {
    Itself,
    /// 1.0, where the getter would take a reference.
    Returned(unsafe extern "C" fn(H) -> Ceed),
    Got(Accessor<H>),
}

macro_rules! api {
    ($($field:ident = $symbol:literal ($($argument:ty),*);)*) => {
        pub(super) struct Api {
            $(pub(super) $field: unsafe extern "C" fn($($argument),*) -> c_int,)*
            /// Main still reports 0.12, so this goes by its symbols.
            pub(super) is_version_1: bool,
            pub(super) no_vector: CeedVector,
            raise: unsafe extern "C" fn(Ceed, *const c_char, c_int, *const c_char, c_int, *const c_char, ...) -> c_int,
            set_function: SetFunction,
            ceed: Accessors<Ceed>,
            vector: Accessors<CeedVector>,
            basis: Accessors<CeedBasis>,
        }

        impl Api {
            fn bind(library: Library) -> Result<Self> {
                // SAFETY: each type is that of the declaration in ceed.h or ceed/backend.h.
                unsafe {
                    let newer = library.symbol::<SetFunction>("CeedSetBackendFunctionImpl");
                    Ok(Self {
                        $($field: library.symbol($symbol)?,)*
                        is_version_1: newer.is_ok(),
                        no_vector: *library.symbol::<*const CeedVector>("CEED_VECTOR_NONE")?,
                        raise: library.symbol("CeedErrorImpl")?,
                        set_function: newer.or_else(|_| library.symbol("CeedSetBackendFunction"))?,
                        ceed: Accessors::bind(library, "")?,
                        vector: Accessors::bind(library, "Vector")?,
                        basis: Accessors::bind(library, "Basis")?,
                    })
                }
            }
        }
    };
}

api! {
    register = "CeedRegister"(*const c_char, Init, c_uint);
    init = "CeedInit"(*const c_char, *mut Ceed);
    destroy = "CeedDestroy"(*mut Ceed);
    set_delegate = "CeedSetDelegate"(Ceed, Ceed);
    set_deterministic = "CeedSetDeterministic"(Ceed, bool);
    scalar_type = "CeedGetScalarType"(*mut c_int);
    vector_length = "CeedVectorGetLength"(CeedVector, *mut isize);
    vector_has_values = "CeedVectorHasValidArray"(CeedVector, *mut bool);
    vector_set_array = "CeedVectorSetArray"(CeedVector, c_int, c_int, *mut c_void);
    vector_get = "CeedVectorGetArray"(CeedVector, c_int, *mut *mut c_void);
    vector_get_read = "CeedVectorGetArrayRead"(CeedVector, c_int, *mut *mut c_void);
    vector_get_write = "CeedVectorGetArrayWrite"(CeedVector, c_int, *mut *mut c_void);
    vector_restore = "CeedVectorRestoreArray"(CeedVector, *mut *mut c_void);
    vector_restore_read = "CeedVectorRestoreArrayRead"(CeedVector, *mut *mut c_void);
    basis_components = "CeedBasisGetNumComponents"(CeedBasis, *mut i32);
}

impl<H> Accessors<H> {
    /// # Safety
    /// `H` is the handle of that kind.
    unsafe fn bind(library: Library, kind: &str) -> Result<Self> {
        let name = |function: &str| format!("Ceed{kind}{function}");
        // SAFETY: every kind has these signatures.
        unsafe {
            let owner = match library.symbol(&name("ReturnCeed")) {
                _ if kind.is_empty() => Owner::Itself,
                Ok(function) => Owner::Returned(function),
                Err(_) => Owner::Got(library.symbol(&name("GetCeed"))?),
            };
            Ok(Self { get_data: library.symbol(&name("GetData"))?, set_data: library.symbol(&name("SetData"))?, owner })
        }
    }
}

// SAFETY: the table holds function pointers and the address of a sentinel, none of which change.
unsafe impl Send for Api {}
// SAFETY: as for `Send`.
unsafe impl Sync for Api {}

static API: OnceLock<Api> = OnceLock::new();

/// Finds the libCEED that is already in the process. This never loads one.
pub(super) fn find() -> Result<&'static Api> {
    // Python and other plugin hosts load it with local scope, where only its name finds it.
    let mut libraries = [Library::global()].into_iter().chain(Library::loaded("libceed.so"));
    let library = libraries.find(|library| library.address("CeedRegister").is_ok()).ok_or_else(|| {
        error!(
            Unavailable,
            "this process has no libCEED: load libceed.so first, or link a static libCEED with -rdynamic so that \
             its symbols are exported"
        )
    })?;
    let api =
        Api::bind(library).map_err(|cause| cause.about("libCEED 0.12 or later must export all of its symbols"))?;
    Ok(API.get_or_init(|| api))
}

pub(super) fn api() -> &'static Api {
    API.get().expect("libCEED calls back only after it was found")
}

/// The status of a call into libCEED, whose error handler has already seen any failure.
pub(super) fn check(status: c_int) -> Result<()> {
    ensure!(status == 0, InvalidArgument, "libCEED refused a call with error {status}");
    Ok(())
}

/// Makes a call whose last argument receives the result.
pub(super) fn query<T>(mut result: T, call: impl FnOnce(*mut T) -> c_int) -> Result<T> {
    check(call(&mut result)).map(|()| result)
}

/// The `CeedErrorType` that is nearest to ours.
fn error_code(error: &Error) -> c_int {
    match error.kind() {
        ErrorKind::Length | ErrorKind::SizeOverflow => 2,
        ErrorKind::NullArgument | ErrorKind::Uninitialized => 3,
        ErrorKind::InvalidArgument | ErrorKind::UnknownFlag | ErrorKind::Overlap => 4,
        ErrorKind::Leased | ErrorKind::NotLeased | ErrorKind::DestroyLeased => 5,
        ErrorKind::OutOfMemory | ErrorKind::Internal => -1,
        ErrorKind::Unsupported => -3,
        _ => -2,
    }
}

/// A libCEED object that can carry a backend's data and functions.
pub(super) trait Object: Copy + 'static {
    const KIND: &'static CStr;

    fn accessors() -> &'static Accessors<Self>;

    fn address(self) -> *mut c_void;

    fn ceed(self) -> Ceed {
        let mut ceed = Ceed(self.address());
        // SAFETY: the object is alive, and the getter cannot fail.
        unsafe {
            match Self::accessors().owner {
                Owner::Itself => {}
                Owner::Returned(function) => ceed = function(self),
                Owner::Got(function) => _ = function(self, (&raw mut ceed).cast()),
            }
        }
        ceed
    }

    /// Runs a callback's body, and hands any failure to the host's error handler.
    fn respond(self, function: &'static CStr, body: impl FnOnce() -> Result<()>) -> c_int {
        let Err(error) = guard(body) else { return 0 };
        let (code, message) = (error_code(&error), c_text(&error));
        // SAFETY: the format takes one string.
        unsafe {
            (api().raise)(
                self.ceed(),
                c"sumfact".as_ptr(),
                0,
                function.as_ptr(),
                code,
                c"%s".as_ptr(),
                message.as_ptr(),
            )
        };
        code
    }

    /// Makes the object one of ours.
    ///
    /// # Safety
    /// Each callback has the signature that libCEED has for its name, and expects this type of data.
    unsafe fn install<D>(self, data: D, callbacks: &[Callback]) -> Result<()> {
        // SAFETY: the object is alive, and the caller promises the signatures.
        unsafe {
            check((Self::accessors().set_data)(self, Box::into_raw(Box::new(data)).cast()))?;
            callbacks.iter().try_for_each(|(name, function)| {
                check((api().set_function)(self.ceed(), Self::KIND.as_ptr(), self.address(), name.as_ptr(), *function))
            })
        }
    }

    /// # Safety
    /// [`Object::install`] was given this type, and the result does not outlive the object.
    unsafe fn data<'a, D>(self) -> &'a D {
        // SAFETY: the caller's promise.
        unsafe { &*self.raw_data().cast() }
    }

    fn raw_data(self) -> *mut c_void {
        let mut data: *mut c_void = null_mut();
        // SAFETY: the object is alive, and the getter cannot fail.
        unsafe { (Self::accessors().get_data)(self, (&raw mut data).cast()) };
        data
    }
}

/// The `Destroy` callback of an object whose data is a `D`.
pub(super) unsafe extern "C" fn destroy<H: Object, D>(object: H) -> c_int {
    object.respond(c"Destroy", || {
        // SAFETY: `install` boxed this type, and libCEED destroys an object once.
        drop(unsafe { Box::from_raw(object.raw_data().cast::<D>()) });
        Ok(())
    })
}

macro_rules! objects {
    ($($handle:ident: $kind:literal, $field:ident;)*) => {$(
        impl Object for $handle {
            const KIND: &'static CStr = $kind;

            fn accessors() -> &'static Accessors<Self> {
                &api().$field
            }

            fn address(self) -> *mut c_void {
                self.0
            }
        }
    )*};
}

objects! {
    Ceed: c"Ceed", ceed;
    CeedVector: c"Vector", vector;
    CeedBasis: c"Basis", basis;
}

impl Ceed {
    /// Leaves all that we do not implement to another resource.
    pub(super) fn delegate_to(self, resource: &CStr) -> Result<()> {
        let api = api();
        // SAFETY: both are alive. 0.12 takes over our reference, and 1.0 takes one of its own.
        unsafe {
            let mut delegate = query(Self(null_mut()), |delegate| (api.init)(resource.as_ptr(), delegate))?;
            check((api.set_delegate)(self, delegate))?;
            if api.is_version_1 { check((api.destroy)(&mut delegate)) } else { Ok(()) }
        }
    }
}
