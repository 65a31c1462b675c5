//! hipRTC.

use std::ffi::{CString, c_char, c_uint};
use std::path::{Path, PathBuf};

use crate::environment::path_variable;
use crate::error::{Result, ensure};
use crate::gpu::Compiler;
use crate::gpu::rtc::{Getter, Rtc};
use crate::library::{Library, first_usable, functions};

/// `amd_comgr_metadata_node_t`
#[repr(C)]
struct Metadata {
    handle: u64,
}

functions! {
    /// The compiler library behind hipRTC.
    struct Comgr {
        fn amd_comgr_get_isa_metadata(name: *const c_char, metadata: *mut Metadata) -> c_uint;
        fn amd_comgr_destroy_metadata(metadata: Metadata) -> c_uint;
    }
}

/// AMD's run-time compiler, set up for one architecture.
pub struct Hiprtc {
    rtc: Rtc,
    /// hipRTC reports version 9.0 in every release, but its file's name has the real one.
    file_name: String,
    options: [String; 3],
    image: Getter,
}

/// Looks beside the runtime first. Some distributions give each of ROCm's libraries a folder of its own.
fn find(what: &str, folder: &Path, names: [&str; 3]) -> Result<Library> {
    let folders = [folder.to_owned()]
        .into_iter()
        .chain(path_variable("ROCM_PATH").map(|root| root.join("lib")))
        .chain([PathBuf::new()]);
    first_usable(what, folders.flat_map(|folder| names.map(|name| folder.join(name))), Library::open)
}

/// hipRTC crashes on an architecture that it does not know, so its compiler is asked first.
fn knows(comgr: Library, architecture: &str) -> Result<bool> {
    let Ok(name) = CString::new(format!("amdgcn-amd-amdhsa--{architecture}")) else { return Ok(false) };
    let mut metadata = Metadata { handle: 0 };
    // SAFETY: these are the signatures in amd_comgr.h, and only metadata that was made is destroyed.
    unsafe {
        let comgr = Comgr::bind(comgr, "")?;
        Ok((comgr.amd_comgr_get_isa_metadata)(name.as_ptr(), &mut metadata) == 0
            && (comgr.amd_comgr_destroy_metadata)(metadata) == 0)
    }
}

impl Hiprtc {
    /// Opens the hipRTC in ROCm's library folder, for an architecture such as `gfx90a:sramecc+:xnack-`.
    pub fn new(folder: &Path, architecture: &str) -> Result<Self> {
        let library = find("hipRTC", folder, ["libhiprtc.so.7", "libhiprtc.so.6", "libhiprtc.so"])?;
        let comgr =
            find("compiler behind hipRTC", folder, ["libamd_comgr.so.3", "libamd_comgr.so.2", "libamd_comgr.so"])?;
        let (rtc, file) = (Rtc::new(library, "hiprtc")?, library.file_of("hiprtcVersion")?);
        let file_name = file.canonicalize().unwrap_or(file).file_name().unwrap_or_default().display().to_string();
        ensure!(
            knows(comgr, architecture)?,
            Unavailable,
            "{file_name} does not compile for {architecture:?}; a newer ROCm may"
        );
        let options = [format!("--offload-arch={architecture}"), "-std=c++17".to_owned(), "-O3".to_owned()];
        Ok(Self { rtc, file_name, options, image: rtc.getter("Code")? })
    }
}

// SAFETY: the image is hipRTC's own, and the identity has its version and options.
unsafe impl Compiler for Hiprtc {
    fn identity(&self) -> String {
        format!("{} {}", self.file_name, self.options.join(" "))
    }

    fn prelude(&self) -> &str {
        include_str!("../../../kernels-hip/prelude.cuh")
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        self.rtc.compile(source, &self.options, self.image)
    }
}
