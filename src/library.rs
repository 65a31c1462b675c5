//! Libraries that are found at run time: the GPU vendors', and the host's libCEED.

use std::error::Error as _;
use std::ffi::{CStr, OsStr, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use libloading::os::unix::{self, RTLD_LAZY};

use crate::error::{Error, Result, ensure, error};

/// A library that stays loaded for the life of the process: the vendors' libraries do not survive unloading.
#[derive(Clone, Copy)]
pub(crate) struct Library(*mut std::ffi::c_void);

// SAFETY: the loader's handles may be used from any thread.
unsafe impl Send for Library {}
// SAFETY: as for `Send`.
unsafe impl Sync for Library {}

fn unavailable(cause: &libloading::Error) -> Error {
    // The loader's own words, which name the file or the symbol, are the source.
    error!(Unavailable, "{}", cause.source().unwrap_or(cause))
}

/// The first candidate that opens, or why each did not.
pub(crate) fn first_usable<C, T>(
    what: &str,
    candidates: impl IntoIterator<Item = C>,
    mut open: impl FnMut(C) -> Result<T>,
) -> Result<T> {
    let mut failures = Vec::new();
    for candidate in candidates {
        match open(candidate) {
            Ok(opened) => return Ok(opened),
            Err(failure) => failures.push(failure.to_string()),
        }
    }
    Err(error!(Unavailable, "found no usable {what}: {}", failures.join("; ")))
}

impl Library {
    pub(crate) fn open(path: impl AsRef<OsStr>) -> Result<Self> {
        Self::open_with(path.as_ref(), RTLD_LAZY)
    }

    /// A library that the host has loaded already, with any scope.
    pub(crate) fn loaded(name: impl AsRef<OsStr>) -> Result<Self> {
        Self::open_with(name.as_ref(), RTLD_LAZY | libc::RTLD_NOLOAD)
    }

    /// The program, with every library of global scope.
    pub(crate) fn global() -> Self {
        Self(unix::Library::this().into_raw())
    }

    fn open_with(path: &OsStr, flags: c_int) -> Result<Self> {
        // SAFETY: the path names a GPU vendor's library, whose initialisers are sound to run, or one that is loaded.
        let library = unsafe { unix::Library::open(Some(path), flags) };
        Ok(Self(library.map_err(|cause| unavailable(&cause))?.into_raw()))
    }

    /// # Safety
    /// `P` is the type of a pointer to that symbol.
    pub(crate) unsafe fn symbol<P: Copy>(self, name: &str) -> Result<P> {
        // SAFETY: the caller's promise; the handle is never closed.
        let symbol = unsafe { std::mem::ManuallyDrop::new(unix::Library::from_raw(self.0)).get::<P>(name) };
        symbol.map(|symbol| *symbol).map_err(|cause| unavailable(&cause))
    }

    pub(crate) fn address(self, name: &str) -> Result<*const ()> {
        // SAFETY: any symbol has an address.
        unsafe { self.symbol(name) }
    }

    /// The file that defines a symbol.
    pub(crate) fn file_of(self, name: &str) -> Result<PathBuf> {
        // SAFETY: zeros are a valid `Dl_info`, and on success its name is a string that the loader keeps.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            ensure!(libc::dladdr(self.address(name)?.cast(), &mut info) != 0, Unavailable, "{name} is in no file");
            Ok(OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
        }
    }
}

/// Declares a table of C functions, each named without the prefix that `bind` is given.
macro_rules! functions {
    ($(#[$comment:meta])* $visibility:vis struct $table:ident {
        $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty;)*
    }) => {
        $(#[$comment])*
        #[allow(non_snake_case)]
        #[derive(Clone, Copy)]
        $visibility struct $table {
            $($visibility $name: unsafe extern "C" fn($($argument: $type),*) -> $result,)*
        }

        impl $table {
            /// # Safety
            /// The library's functions of these names have these signatures.
            #[allow(dead_code)]
            $visibility unsafe fn bind(library: $crate::library::Library, prefix: &str) -> $crate::error::Result<Self> {
                // SAFETY: the caller's promise.
                unsafe { Self::bind_as(library, |name| format!("{prefix}{name}")) }
            }

            /// # Safety
            /// As for `bind`, with the names that the closure makes.
            unsafe fn bind_as(library: $crate::library::Library, name: impl Fn(&str) -> String) -> $crate::error::Result<Self> {
                // SAFETY: the caller's promise.
                unsafe { Ok(Self { $($name: library.symbol(&name(stringify!($name)))?,)* }) }
            }
        }
    };
}

pub(crate) use functions;
