//! A run-time compiler library, loaded by name. NVRTC and hipRTC differ only in the names of these functions.

use std::error::Error as _;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use libloading::Library;

use crate::error::{Error, Result, error};

type Program = *mut c_void;
type SizeFn = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type ContentsFn = unsafe extern "C" fn(Program, *mut c_char) -> c_int;
type CreateFn = unsafe extern "C" fn(
    *mut Program,
    *const c_char,
    *const c_char,
    c_int,
    *const *const c_char,
    *const *const c_char,
) -> c_int;

/// A library that stays loaded for the life of the process: the vendors' libraries do not survive unloading.
#[derive(Clone, Copy)]
pub(super) struct VendorLibrary(&'static Library);

pub(crate) fn loader_error(cause: &libloading::Error) -> Error {
    // The loader's own words, which name the file or the symbol, are the source.
    error!(Unavailable, "{}", cause.source().unwrap_or(cause))
}

impl VendorLibrary {
    pub(super) fn open(path: impl AsRef<OsStr>) -> Result<Self> {
        // SAFETY: the path names a GPU vendor's library, whose initialisers are sound to run.
        let library = unsafe { Library::new(path.as_ref()) }.map_err(|cause| loader_error(&cause))?;
        Ok(Self(Box::leak(Box::new(library))))
    }

    /// # Safety
    /// `F` is the type of a pointer to that function.
    pub(super) unsafe fn function<F: Copy>(self, name: &str) -> Result<F> {
        // SAFETY: the caller's promise; the library is never unloaded.
        unsafe { self.0.get::<F>(name) }.map(|symbol| *symbol).map_err(|cause| loader_error(&cause))
    }
}

/// Reads one product of a compilation.
#[derive(Clone, Copy)]
pub(super) struct Getter(SizeFn, ContentsFn);

#[derive(Clone, Copy)]
pub(super) struct Rtc {
    pub(super) library: VendorLibrary,
    pub(super) version: (c_int, c_int),
    prefix: &'static str,
    create: CreateFn,
    compile: unsafe extern "C" fn(Program, c_int, *const *const c_char) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    describe: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Rtc {
    /// Binds the functions that start with `prefix`.
    pub(super) fn new(library: VendorLibrary, prefix: &'static str) -> Result<Self> {
        let mut version = (0, 0);
        // SAFETY: these are the signatures in nvrtc.h and hiprtc.h.
        unsafe {
            let get_version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int =
                library.function(&format!("{prefix}Version"))?;
            get_version(&mut version.0, &mut version.1);
            Ok(Self {
                library,
                version,
                prefix,
                create: library.function(&format!("{prefix}CreateProgram"))?,
                compile: library.function(&format!("{prefix}CompileProgram"))?,
                destroy: library.function(&format!("{prefix}DestroyProgram"))?,
                describe: library.function(&format!("{prefix}GetErrorString"))?,
            })
        }
    }

    /// Binds `Get{product}Size` and `Get{product}`.
    pub(super) fn getter(&self, product: &str) -> Result<Getter> {
        let name = format!("{}Get{product}", self.prefix);
        // SAFETY: every such pair has these signatures.
        unsafe { Ok(Getter(self.library.function(&format!("{name}Size"))?, self.library.function(&name)?)) }
    }

    /// The image, and what the compiler had to say.
    pub(super) fn compile(&self, source: &str, options: &[String], image: Getter) -> Result<(Vec<u8>, String)> {
        let text = |text: &str| {
            CString::new(text).map_err(|_| error!(Compilation, "the source or an option contains a NUL byte"))
        };
        let (source, options) = (text(source)?, options.iter().map(|option| text(option)).collect::<Result<Vec<_>>>()?);
        let options: Vec<*const c_char> = options.iter().map(|option| option.as_ptr()).collect();
        let log = self.getter("ProgramLog")?;
        let mut program = null_mut();
        // SAFETY: the strings outlive the calls, and the program is used only between its creation and destruction.
        unsafe {
            self.check((self.create)(&mut program, source.as_ptr(), c"sumfact.cu".as_ptr(), 0, null(), null()))?;
            let compiled = self.check((self.compile)(program, options.len() as c_int, options.as_ptr()));
            let (image, log) =
                (compiled.and_then(|()| self.get(program, image)), self.get(program, log).unwrap_or_default());
            (self.destroy)(&mut program);
            let log = String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']).to_owned();
            match image {
                Ok(image) => Ok((image, log)),
                Err(cause) => Err(error!(Compilation, "{cause}\n{log}")),
            }
        }
    }

    /// # Safety
    /// The program is alive.
    unsafe fn get(&self, program: Program, Getter(size_of, contents_of): Getter) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the buffer has the size that the library asks for, and a byte for a terminator.
        unsafe {
            self.check(size_of(program, &mut size))?;
            let mut contents = vec![0u8; size + 1];
            self.check(contents_of(program, contents.as_mut_ptr().cast()))?;
            contents.truncate(size);
            Ok(contents)
        }
    }

    fn check(&self, status: c_int) -> Result<()> {
        match status {
            0 => Ok(()),
            // SAFETY: the library describes any status with a static string.
            _ => Err(error!(Compilation, "{}", unsafe { CStr::from_ptr((self.describe)(status)) }.to_string_lossy())),
        }
    }
}
