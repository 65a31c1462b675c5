//! The HIP runtime.

use std::ffi::{CStr, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::LazyLock;

use super::api::*;
use super::{Hiprtc, hipblas};
use crate::backend::Stream;
use crate::environment::path_variable;
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::gpu::{BlasLibrary, Capabilities, Compiler, Driver, Launch, Vendor};
use crate::library::{Library, first_usable};
use crate::spec::{Memory, Runs};

/// The runtimes of the supported ROCm versions, the newest first.
const NAMES: [&str; 2] = ["libamdhip64.so.7", "libamdhip64.so.6"];

struct Runtime {
    functions: Functions,
    /// Where the compiler and the BLAS of the same ROCm are.
    folder: PathBuf,
}

static RUNTIME: LazyLock<Result<Runtime>> = LazyLock::new(|| {
    // The host's streams and pointers mean something only to the runtime that the host uses.
    let library = NAMES.into_iter().find_map(|name| Library::loaded(name).ok()).map_or_else(load, Ok)?;
    let folder = library.file_of("hipMalloc")?.parent().map(Path::to_owned).unwrap_or_default();
    // SAFETY: a test checks these signatures against ROCm 6 and 7.
    Ok(Runtime { functions: unsafe { Functions::bind(library, "")? }, folder })
});

fn load() -> Result<Library> {
    let folders = match path_variable("ROCM_PATH") {
        Some(root) => vec![root.join("lib"), root.join("lib64")],
        None => vec![PathBuf::new(), "/opt/rocm/lib".into()],
    };
    let candidates = folders.iter().flat_map(|folder| NAMES.map(|name| folder.join(name)));
    first_usable("ROCm 6 or 7 (set ROCM_PATH to its root)", candidates, Library::open)
}

fn runtime() -> Result<&'static Runtime> {
    RUNTIME.as_ref().map_err(Error::clone)
}

/// Calls a runtime function, and names it in the error.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        runtime().and_then(|runtime| runtime.check(stringify!($function), (runtime.functions.$function)($($argument),*)))
    };
}

impl Runtime {
    fn check(&self, function: &str, status: Status) -> Result<()> {
        if status == hipSuccess {
            return Ok(());
        }
        let kind = if status == hipErrorOutOfMemory { ErrorKind::OutOfMemory } else { ErrorKind::Device };
        // SAFETY: neither call has requirements, and any status has a static string.
        let text = unsafe {
            // Otherwise the host would find our failure at its next check, and take it for its own.
            (self.functions.hipGetLastError)();
            CStr::from_ptr((self.functions.hipGetErrorString)(status))
        };
        Err(Error::new(kind, format!("{function} failed: {} (HIP error {status})", text.to_string_lossy())))
    }
}

fn device_count() -> Result<usize> {
    runtime()?;
    // SAFETY: the result has the parameter's type.
    let count = unsafe { query!(hipGetDeviceCount()) }.map_err(|cause| error!(Unavailable, "{cause}"))?;
    ensure!(count > 0, Unavailable, "ROCm sees no device");
    Ok(count as usize)
}

/// A device's index.
#[derive(Clone, Copy)]
struct Ordinal(c_int);

impl Ordinal {
    fn properties(self) -> Result<hipDeviceProp_tR0600> {
        // SAFETY: the result has the parameter's type.
        unsafe { query!(hipGetDevicePropertiesR0600(self.0)) }
    }

    /// Runs the body with this device current, and leaves the thread's own as it was.
    fn enter<T>(self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: these calls take only numbers.
        unsafe {
            let hosts = query!(hipGetDevice())?;
            if hosts == self.0 {
                return body();
            }
            call!(hipSetDevice(self.0))?;
            let result = body();
            call!(hipSetDevice(hosts)).and(result)
        }
    }

    /// As [`Ordinal::enter`], for set-up calls that would otherwise invalidate a graph capture in progress.
    fn enter_beside_capture<T>(self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut mode = hipStreamCaptureModeRelaxed;
        // SAFETY: the second exchange puts the thread's own mode back.
        self.enter(|| unsafe {
            call!(hipThreadExchangeStreamCaptureMode(&mut mode))?;
            let result = body();
            call!(hipThreadExchangeStreamCaptureMode(&mut mode)).and(result)
        })
    }
}

fn capabilities(properties: &hipDeviceProp_tR0600) -> Capabilities {
    let text = |bytes| CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned();
    let max_threads = properties.maxThreadsPerBlock.max(1) as usize;
    Capabilities {
        name: text(&properties.name),
        architecture: text(&properties.gcnArchName),
        wave_width: properties.warpSize as usize,
        max_threads,
        max_shared_bytes: properties.sharedMemPerBlock,
        // The hardware counts a launch in threads, with 32 bits.
        max_blocks: u32::MAX as usize / max_threads,
        multiprocessors: properties.multiProcessorCount as usize,
    }
}

/// One AMD GPU.
pub struct Hip {
    device: Ordinal,
    capabilities: Capabilities,
    /// Whether kernels can use ordinary host pointers, as on an MI300A.
    addresses_host_memory: bool,
}

/// A kernel loaded on an AMD GPU.
pub struct HipFunction {
    module: Handle,
    function: Handle,
    device: Ordinal,
}

// SAFETY: the runtime is thread-safe.
unsafe impl Send for HipFunction {}
// SAFETY: as for `Send`.
unsafe impl Sync for HipFunction {}

impl Drop for HipFunction {
    fn drop(&mut self) {
        // SAFETY: this is the module's only owner, and its launches are done.
        let _ = self.device.enter_beside_capture(|| unsafe { call!(hipModuleUnload(self.module)) });
    }
}

impl Hip {
    fn attributes(&self, pointer: *const u8) -> Result<hipPointerAttribute_t> {
        // SAFETY: the pointer is only looked up. One that HIP does not know is `hipMemoryTypeUnregistered`.
        self.device.enter(|| unsafe { query!(hipPointerGetAttributes(pointer.cast())) })
    }
}

impl Vendor for Hip {
    const LAUNCH_RULES: &'static str = include_str!("../../../kernels-hip/launch-rules.csv");
    const LAUNCH_SHAPES: &'static str = include_str!("../../../kernels-hip/launch-shapes.csv");

    fn devices() -> Result<Vec<Capabilities>> {
        (0..device_count()?).map(|index| Ok(capabilities(&Ordinal(index as c_int).properties()?))).collect()
    }

    fn is_in_use() -> Result<bool> {
        device_count()?;
        let (mut flags, mut is_active) = (0, 0);
        // SAFETY: the results have the parameters' types. Device 0 is current until the host chooses another.
        unsafe {
            call!(hipDevicePrimaryCtxGetState(0, &mut flags, &mut is_active))?;
            Ok(query!(hipGetDevice())? != 0 || is_active != 0)
        }
    }

    fn open(index: Option<usize>) -> Result<Self> {
        let count = device_count()?;
        let device = Ordinal(match index {
            Some(index) => {
                ensure!(index < count, InvalidArgument, "device is {index}; expected less than {count}");
                index as c_int
            }
            // SAFETY: the result has the parameter's type.
            None => unsafe { query!(hipGetDevice())? },
        });
        let properties = device.properties()?;
        Ok(Self {
            device,
            capabilities: capabilities(&properties),
            addresses_host_memory: properties.pageableMemoryAccess != 0,
        })
    }

    fn compiler(device: &Capabilities) -> Result<Box<dyn Compiler>> {
        Ok(Box::new(Hiprtc::new(&runtime()?.folder, &device.architecture)?))
    }
}

// SAFETY: each method is the runtime's own call, made with the device current.
unsafe impl Driver for Hip {
    const NAME: &'static str = "hip";
    type Function = HipFunction;

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn allocate(&self, bytes: usize) -> Result<*mut u8> {
        // SAFETY: the result has the parameter's type.
        Ok(self.device.enter_beside_capture(|| unsafe { query!(hipMalloc(bytes)) })?.cast())
    }

    unsafe fn free(&self, pointer: *mut u8) {
        // SAFETY: the caller gives up an allocation, and the runtime waits for the work that uses it.
        let _ = self.device.enter_beside_capture(|| unsafe { call!(hipFree(pointer.cast())) });
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<*mut u8> {
        // SAFETY: the result has the parameter's type.
        Ok(self.device.enter_beside_capture(|| unsafe { query!(hipHostMalloc(bytes, 0)) })?.cast())
    }

    unsafe fn free_pinned(&self, pointer: *mut u8) {
        // SAFETY: the caller gives up an allocation.
        let _ = self.device.enter_beside_capture(|| unsafe { call!(hipHostFree(pointer.cast())) });
    }

    fn can_address(&self, memory: Memory, pointer: *const u8) -> bool {
        self.attributes(pointer).ok().is_none_or(|attributes| match memory {
            Memory::Host => attributes.type_ != hipMemoryTypeDevice || attributes.isManaged != 0,
            Memory::Device if attributes.type_ == hipMemoryTypeDevice => {
                attributes.device == self.device.0 || attributes.isManaged != 0
            }
            Memory::Device => attributes.type_ != hipMemoryTypeUnregistered || self.addresses_host_memory,
        })
    }

    /// The instruction does nothing on fine-grained memory: managed, pinned, or reached across a link.
    fn adds_natively(&self, pointer: *const u8) -> bool {
        self.attributes(pointer).is_ok_and(|found| {
            (found.type_, found.device, found.isManaged, found.allocationFlags)
                == (hipMemoryTypeDevice, self.device.0, 0, hipDeviceMallocDefault)
        })
    }

    unsafe fn transfer(&self, stream: Stream, to: Memory, runs: Runs) -> Result<()> {
        let kind = if to == Memory::Host { hipMemcpyDeviceToHost } else { hipMemcpyHostToDevice };
        let (Runs { bytes, count, pitches, .. }, source, target) = (runs, runs.source.cast(), runs.target.cast());
        // SAFETY: the requirements are this method's.
        self.device.enter(|| unsafe {
            match count {
                1 => call!(hipMemcpyAsync(target, source, bytes, kind, stream.0)),
                _ => call!(hipMemcpy2DAsync(target, pitches[1], source, pitches[0], bytes, count, kind, stream.0)),
            }
        })
    }

    fn create_stream(&self) -> Result<Stream> {
        // SAFETY: the result has the parameter's type.
        self.device
            .enter_beside_capture(|| unsafe { query!(hipStreamCreateWithFlags(hipStreamNonBlocking)).map(Stream) })
    }

    unsafe fn destroy_stream(&self, stream: Stream) {
        // SAFETY: the caller gives up the stream.
        let _ = self.device.enter_beside_capture(|| unsafe { call!(hipStreamDestroy(stream.0)) });
    }

    unsafe fn synchronize(&self, stream: Stream) -> Result<()> {
        // SAFETY: the stream is alive.
        self.device.enter_beside_capture(|| unsafe { call!(hipStreamSynchronize(stream.0)) })
    }

    unsafe fn order(&self, earlier: Stream, later: Stream) -> Result<()> {
        // SAFETY: the streams are alive, and an event may be destroyed while a wait for it is queued.
        self.device.enter(|| unsafe {
            let event = query!(hipEventCreateWithFlags(hipEventDisableTiming))?;
            let queued =
                call!(hipEventRecord(event, earlier.0)).and_then(|()| call!(hipStreamWaitEvent(later.0, event, 0)));
            queued.and(call!(hipEventDestroy(event)))
        })
    }

    unsafe fn is_capturing(&self, stream: Stream) -> bool {
        let mut status = hipStreamCaptureStatusNone;
        // SAFETY: the stream is alive.
        let _ = self.device.enter(|| unsafe { call!(hipStreamIsCapturing(stream.0, &mut status)) });
        status != hipStreamCaptureStatusNone
    }

    unsafe fn load(&self, image: &[u8], entry: &CStr, _: usize) -> Result<HipFunction> {
        // SAFETY: the image is whole, and the module is unloaded by its owner if the second call fails.
        self.device.enter_beside_capture(|| unsafe {
            let module = query!(hipModuleLoadData(image.as_ptr().cast()))?;
            let mut loaded = HipFunction { module, function: null_mut(), device: self.device };
            loaded.function = query!(hipModuleGetFunction(module, entry.as_ptr()))?;
            Ok(loaded)
        })
    }

    unsafe fn launch(
        &self,
        stream: Stream,
        function: &HipFunction,
        launch: Launch,
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        let (Launch { blocks, threads, shared_bytes }, arguments) = (launch, arguments.as_mut_ptr());
        // SAFETY: the requirements are this method's.
        self.device.enter(|| unsafe {
            call!(hipModuleLaunchKernel(
                function.function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared_bytes,
                stream.0,
                arguments,
                null_mut()
            ))
        })
    }

    fn blas_library(&self) -> Result<&'static BlasLibrary> {
        hipblas::library(&runtime()?.folder)
    }

    fn enter<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        self.device.enter_beside_capture(body)
    }
}
