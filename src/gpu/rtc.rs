//! A run-time compiler library. NVRTC and hipRTC differ only in the prefix of these functions.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use crate::error::{Result, error};
use crate::library::{Library, functions};

type Program = *mut c_void;

functions! {
    struct Functions {
        fn Version(major: *mut c_int, minor: *mut c_int) -> c_int;
        fn GetErrorString(status: c_int) -> *const c_char;
        fn CreateProgram(
            program: *mut Program,
            source: *const c_char,
            name: *const c_char,
            count: c_int,
            headers: *const *const c_char,
            names: *const *const c_char,
        ) -> c_int;
        fn CompileProgram(program: Program, count: c_int, options: *const *const c_char) -> c_int;
        fn DestroyProgram(program: *mut Program) -> c_int;
        fn GetProgramLogSize(program: Program, size: *mut usize) -> c_int;
        fn GetProgramLog(program: Program, contents: *mut c_char) -> c_int;
    }
}

/// Reads one product of a compilation. Every product is read as the log is.
#[derive(Clone, Copy)]
pub(super) struct Getter(
    unsafe extern "C" fn(Program, *mut usize) -> c_int,
    unsafe extern "C" fn(Program, *mut c_char) -> c_int,
);

#[derive(Clone, Copy)]
pub(super) struct Rtc {
    pub(super) library: Library,
    pub(super) version: (c_int, c_int),
    prefix: &'static str,
    functions: Functions,
}

impl Rtc {
    /// Binds the functions that start with `prefix`.
    pub(super) fn new(library: Library, prefix: &'static str) -> Result<Self> {
        let mut version = (0, 0);
        // SAFETY: these are the signatures in nvrtc.h and hiprtc.h.
        unsafe {
            let functions = Functions::bind(library, prefix)?;
            (functions.Version)(&mut version.0, &mut version.1);
            Ok(Self { library, version, prefix, functions })
        }
    }

    /// Binds `Get{product}Size` and `Get{product}`.
    pub(super) fn getter(&self, product: &str) -> Result<Getter> {
        let name = format!("{}Get{product}", self.prefix);
        // SAFETY: every such pair has these signatures.
        unsafe { Ok(Getter(self.library.symbol(&format!("{name}Size"))?, self.library.symbol(&name)?)) }
    }

    pub(super) fn compile(&self, source: &str, options: &[String], image: Getter) -> Result<Vec<u8>> {
        let text = |text: &str| {
            CString::new(text).map_err(|_| error!(Compilation, "the source or an option contains a NUL byte"))
        };
        let (source, options) = (text(source)?, options.iter().map(|option| text(option)).collect::<Result<Vec<_>>>()?);
        let options: Vec<*const c_char> = options.iter().map(|option| option.as_ptr()).collect();
        let (Self { functions, .. }, mut program) = (self, null_mut());
        // SAFETY: the strings outlive the calls, and the program is used only between its creation and destruction.
        unsafe {
            self.check((functions.CreateProgram)(
                &mut program,
                source.as_ptr(),
                c"sumfact.cu".as_ptr(),
                0,
                null(),
                null(),
            ))?;
            let compiled = self.check((functions.CompileProgram)(program, options.len() as c_int, options.as_ptr()));
            let image = compiled.and_then(|()| self.get(program, image));
            let log =
                self.get(program, Getter(functions.GetProgramLogSize, functions.GetProgramLog)).unwrap_or_default();
            (functions.DestroyProgram)(&mut program);
            let log = String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']).to_owned();
            image.map_err(|cause| error!(Compilation, "{cause}\n{log}"))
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
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the library describes any status with a static string.
        let text = unsafe { CStr::from_ptr((self.functions.GetErrorString)(status)) };
        Err(error!(Compilation, "{}", text.to_string_lossy()))
    }
}
