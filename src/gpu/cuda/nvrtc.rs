//! NVRTC. It is loaded here rather than by cudarc, which cannot choose the version that suits the driver.

use std::collections::HashMap;
use std::ffi::c_int;
use std::path::PathBuf;
use std::sync::LazyLock;

use parking_lot::Mutex;

use super::candidates;
use crate::error::{Result, ensure, error};
use crate::gpu::Compiler;
use crate::gpu::rtc::{Getter, Rtc};
use crate::library::{Library, first_usable};

/// NVIDIA's run-time compiler, set up for one architecture.
pub struct Nvrtc {
    rtc: Rtc,
    options: Vec<String>,
    image: Getter,
}

fn load(path: PathBuf) -> Result<Rtc> {
    static LOADED: LazyLock<Mutex<HashMap<PathBuf, Rtc>>> = LazyLock::new(Mutex::default);
    let mut loaded = LOADED.lock();
    if let Some(&rtc) = loaded.get(&path) {
        return Ok(rtc);
    }
    let rtc = Rtc::new(Library::open(&path)?, "nvrtc")?;
    // NVRTC opens this by name, which finds it outside the search path only if it is already loaded. If it is
    // nowhere, the first compilation says so.
    let (major, minor) = rtc.version;
    let _ = Library::open(path.with_file_name(format!("libnvrtc-builtins.so.{major}.{minor}")));
    loaded.insert(path, rtc);
    Ok(rtc)
}

impl Nvrtc {
    /// Finds an NVRTC that compiles for an architecture such as `sm_90`, and for a driver of that major version.
    pub fn new(architecture: &str, driver_major: u32) -> Result<Self> {
        let wanted: c_int =
            (architecture.strip_prefix("sm_").and_then(|number| number.parse().ok())).ok_or_else(|| {
                error!(InvalidArgument, "the architecture is {architecture:?}; expected a name such as sm_90")
            })?;
        let open = |path| Self::configure(load(path)?, wanted, driver_major);
        first_usable("NVRTC (set SUMFACT_NVRTC to its path)", candidates("SUMFACT_NVRTC", "nvrtc", driver_major), open)
    }

    fn configure(rtc: Rtc, wanted: c_int, driver_major: u32) -> Result<Self> {
        let (major, minor) = rtc.version;
        ensure!(
            major <= driver_major as c_int,
            Unavailable,
            "NVRTC {major}.{minor} is newer than the CUDA {driver_major} driver"
        );
        type ListFn = unsafe extern "C" fn(*mut c_int) -> c_int;
        let mut count = 0;
        // SAFETY: both functions have this signature, and the list has room for the count that the first gives.
        let supported = unsafe {
            rtc.library.symbol::<ListFn>("nvrtcGetNumSupportedArchs")?(&mut count);
            let mut supported = vec![0; count as usize];
            rtc.library.symbol::<ListFn>("nvrtcGetSupportedArchs")?(supported.as_mut_ptr());
            supported
        };
        let nearest = (supported.into_iter().filter(|&architecture| architecture <= wanted).max())
            .ok_or_else(|| error!(Unavailable, "NVRTC {major}.{minor} does not compile for sm_{wanted}"))?;
        // For a GPU newer than the compiler, the driver finishes the job from PTX.
        let (target, image) = if nearest == wanted { ("sm", "CUBIN") } else { ("compute", "PTX") };
        let options = vec![
            format!("--gpu-architecture={target}_{nearest}"),
            "--std=c++17".to_owned(),
            "-default-device".to_owned(),
        ];
        Ok(Self { rtc, options, image: rtc.getter(image)? })
    }
}

// SAFETY: the image is NVRTC's own, and the identity has its version and options.
unsafe impl Compiler for Nvrtc {
    fn identity(&self) -> String {
        format!("NVRTC {}.{} {}", self.rtc.version.0, self.rtc.version.1, self.options.join(" "))
    }

    fn prelude(&self) -> &str {
        include_str!("../../../kernels-cuda/prelude.cuh")
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        self.rtc.compile(source, &self.options, self.image)
    }
}
