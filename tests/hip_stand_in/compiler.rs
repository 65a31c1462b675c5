//! `libhiprtc` and `libamd_comgr`. Every kernel goes through g++, and a sample through the real hipRTC too.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use libloading::Library;

use crate::emulator::{self, sample};

const COMPILATION_FAILED: c_uint = 6;

fn real(names: [&str; 2]) -> Library {
    let folder = PathBuf::from(std::env::var_os("STAND_IN_ROCM").expect("STAND_IN_ROCM names a real ROCm")).join("lib");
    let path = names.map(|name| folder.join(name)).into_iter().find(|path| path.exists()).expect("ROCm has hipRTC");
    // SAFETY: this is AMD's library.
    unsafe { Library::new(path) }.unwrap()
}

static HIPRTC: LazyLock<Library> = LazyLock::new(|| real(["libhiprtc.so.7", "libhiprtc.so.6"]));
static COMGR: LazyLock<Library> = LazyLock::new(|| real(["libamd_comgr.so.3", "libamd_comgr.so.2"]));

/// Calls a real library with arguments of the types that its header declares.
macro_rules! forward {
    ($library:ident, $function:ident($($argument:expr => $type:ty),*)) => {
        $library.get::<unsafe extern "C" fn($($type),*) -> c_uint>(stringify!($function)).unwrap()($($argument),*)
    };
}

/// What the stand-in's compiler hands to its runtime.
pub struct Image {
    pub architecture: String,
    pub entry: String,
    pub code: Vec<u8>,
}

impl Image {
    fn encode(&self) -> Vec<u8> {
        [format!("{} {} {}\0", self.architecture, self.entry, self.code.len()).as_bytes(), &self.code].concat()
    }

    /// # Safety
    /// The bytes came from `encode`.
    pub unsafe fn decode(bytes: *const u8) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let header = CStr::from_ptr(bytes.cast()).to_str().unwrap();
            let [architecture, entry, len] = header.split(' ').collect::<Vec<_>>().try_into().unwrap();
            let code = std::slice::from_raw_parts(bytes.add(header.len() + 1), len.parse().unwrap()).to_vec();
            Self { architecture: architecture.to_owned(), entry: entry.to_owned(), code }
        }
    }
}

/// The bytes of scratch memory that a thread takes, as the real hipRTC reports them, or its errors.
fn scratch_bytes(source: &str, options: &[String]) -> Result<usize, String> {
    let options = options.iter().map(String::as_str).chain(["-Rpass-analysis=kernel-resource-usage"]);
    let (source, options) =
        (CString::new(source).unwrap(), options.map(|text| CString::new(text).unwrap()).collect::<Vec<_>>());
    let options: Vec<*const c_char> = options.iter().map(|option| option.as_ptr()).collect();
    let (mut program, mut size): (*mut c_void, usize) = (null_mut(), 0);
    // SAFETY: the strings outlive the program, and the log has the size that hipRTC asks for.
    let (status, log) = unsafe {
        forward!(HIPRTC, hiprtcCreateProgram(&mut program => &mut *mut c_void, source.as_ptr() => *const c_char,
            c"sumfact.cu".as_ptr() => *const c_char, 0 => c_int, null() => *const c_void, null() => *const c_void));
        let status = forward!(HIPRTC, hiprtcCompileProgram(program => *mut c_void, options.len() as c_int => c_int,
            options.as_ptr() => *const *const c_char));
        forward!(HIPRTC, hiprtcGetProgramLogSize(program => *mut c_void, &mut size => &mut usize));
        let mut log = vec![0u8; size + 1];
        forward!(HIPRTC, hiprtcGetProgramLog(program => *mut c_void, log.as_mut_ptr() => *mut u8));
        forward!(HIPRTC, hiprtcDestroyProgram(&mut program => &mut *mut c_void));
        (status, String::from_utf8_lossy(&log).replace('\0', ""))
    };
    let reported =
        log.split("ScratchSize [bytes/lane]: ").nth(1).and_then(|rest| rest.split_whitespace().next()?.parse().ok());
    reported.filter(|_| status == 0).ok_or(log)
}

/// Kernels carry their sizes in their names. Those for more than 9 nodes or 10 points a side may spill.
/// So may libCEED's own `Scale`, which indexes its arrays up to a size that it reads at run time.
fn may_spill(entry: &str, source: &str) -> bool {
    let exceeds = |letter, limit| {
        entry.split('_').any(|word| word.strip_prefix(letter).and_then(|size| size.parse().ok()) > Some(limit))
    };
    exceeds('p', 9usize) || exceeds('q', 10) || source.contains("CEED_QFUNCTION(Scale")
}

/// Many kernels are the same for both widths of wave, so their processes share g++'s output in the stand-in's folder.
fn emulated_code(source: &str) -> Result<Vec<u8>, String> {
    let name = format!("{:x}.so", BuildHasherDefault::<DefaultHasher>::new().hash_one(source));
    let path = Path::new(&std::env::var_os("ROCM_PATH").expect("ROCM_PATH names the stand-in")).join(name);
    let mut file = File::options().create(true).append(true).open(&path).unwrap();
    file.lock().unwrap();
    if file.metadata().unwrap().len() == 0 {
        file.write_all(&emulator::compile(source, &[])?).unwrap();
    }
    Ok(std::fs::read(path).unwrap())
}

fn compile(source: &str, options: &[String]) -> Result<Vec<u8>, String> {
    let (targets, others): (Vec<String>, Vec<String>) =
        options.iter().cloned().partition(|option| option.starts_with("--offload-arch="));
    let architecture = targets.first().ok_or("no architecture was given")?.split_once('=').unwrap().1;
    let (entry, code) = (sample::entry(source), emulated_code(source));
    // A kernel for one processor with waves of 64 serves to check the other too.
    let sibling = architecture.starts_with("gfx90a").then(|| ("gfx942", sample::family(entry)));
    // The two widths of wave share the names between them, and each takes every family.
    let is_own = entry.bytes().fold(sibling.is_some(), |parity, letter| parity ^ (letter % 2 == 1));
    let kind = if is_own { entry.to_owned() } else { sample::family(entry) };
    let targets = [(architecture, kind)].into_iter().chain(sibling);
    // An error must be in hipRTC's own words.
    for (target, _) in targets.filter(|(target, kind)| code.is_err() || sample::is_picked(target, kind)) {
        let scratch = scratch_bytes(source, &[&others[..], &[format!("--offload-arch={target}")]].concat())?;
        if scratch > 0 && !may_spill(entry, source) {
            return Err(format!("{entry} takes {scratch} bytes of scratch memory on {target}"));
        }
    }
    Ok(Image { architecture: architecture.to_owned(), entry: entry.to_owned(), code: code? }.encode())
}

struct Program {
    source: String,
    outcome: Result<Vec<u8>, String>,
}

impl Program {
    fn code(&self) -> &[u8] {
        self.outcome.as_deref().unwrap_or_default()
    }

    fn log(&self) -> &[u8] {
        self.outcome.as_ref().err().map_or(&[], String::as_bytes)
    }
}

macro_rules! api {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_uint {
            // SAFETY: see the crate.
            unsafe { $body }
        }
    )*};
}

#[unsafe(no_mangle)]
extern "C" fn hiprtcGetErrorString(_: c_uint) -> *const c_char {
    c"HIPRTC_ERROR_COMPILATION".as_ptr()
}

api! {
    fn amd_comgr_get_isa_metadata(name: *const c_char, metadata: *mut u64) {
        forward!(COMGR, amd_comgr_get_isa_metadata(name => *const c_char, metadata => *mut u64))
    }
    fn amd_comgr_destroy_metadata(metadata: u64) { forward!(COMGR, amd_comgr_destroy_metadata(metadata => u64)) }

    fn hiprtcVersion(major: *mut c_int, minor: *mut c_int) { forward!(HIPRTC, hiprtcVersion(major => *mut c_int, minor => *mut c_int)) }
    fn hiprtcCreateProgram(program: *mut *mut Program, source: *const c_char, _name: usize, headers: c_int, _contents: usize, _names: usize) {
        let source = CStr::from_ptr(source).to_str().unwrap().to_owned();
        *program = Box::into_raw(Box::new(Program { source, outcome: Err(String::new()) }));
        c_uint::from(headers != 0)
    }
    fn hiprtcCompileProgram(program: &mut Program, count: c_int, options: *const *const c_char) {
        let options = (0..count as usize).map(|index| CStr::from_ptr(*options.add(index)).to_str().unwrap().to_owned());
        program.outcome = compile(&program.source, &options.collect::<Vec<_>>());
        if program.outcome.is_ok() { 0 } else { COMPILATION_FAILED }
    }
    fn hiprtcGetCodeSize(program: &Program, size: *mut usize) { *size = program.code().len(); 0 }
    fn hiprtcGetCode(program: &Program, code: *mut u8) { code.copy_from(program.code().as_ptr(), program.code().len()); 0 }
    fn hiprtcGetProgramLogSize(program: &Program, size: *mut usize) { *size = program.log().len(); 0 }
    fn hiprtcGetProgramLog(program: &Program, log: *mut u8) { log.copy_from(program.log().as_ptr(), program.log().len()); 0 }
    fn hiprtcDestroyProgram(program: *mut *mut Program) { drop(Box::from_raw(*program)); 0 }
}
