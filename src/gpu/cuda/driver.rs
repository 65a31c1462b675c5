//! The CUDA driver API, through cudarc's raw layer: its owning wrappers change the thread's context, and panic.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock};

use cudarc::driver::sys::{self, CUdevice_attribute::*, CUresult};

use super::graph::Graph;
use super::{Nvrtc, cublas};
use crate::backend::{Memo, Stream};
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::gpu::{BlasLibrary, Capabilities, Compiler, Driver, Launch, Queued, Vendor};
use crate::spec::{Memory, Runs};

/// Calls a driver function, and names it in the error.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        check(stringify!($function), sys::$function($($argument),*))
    };
}

pub(super) use call;

pub(super) fn check(function: &str, status: CUresult) -> Result<()> {
    let kind = match status {
        CUresult::CUDA_SUCCESS => return Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        _ => ErrorKind::Device,
    };
    let cause = cudarc::driver::DriverError(status);
    let text = cause.error_string().map_or("unknown error".into(), CStr::to_string_lossy);
    Err(Error::new(kind, format!("{function} failed: {text} (CUDA error {})", status as u32)))
}

/// The driver's version, such as 13000, once it is initialised.
static VERSION: LazyLock<Result<u32>> = LazyLock::new(|| {
    // SAFETY: cudarc panics on a missing library or symbol, so the library is checked first and its version next.
    // Nothing in this file is newer than CUDA 12.0.
    unsafe {
        ensure!(sys::is_culib_present(), Unavailable, "libcuda.so.1, the NVIDIA driver's library, was not found");
        let version = query!(cuDriverGetVersion()).and_then(|version| call!(cuInit(0)).map(|()| version as u32));
        let version = version.map_err(|cause| error!(Unavailable, "{cause}"))?;
        ensure!(version >= 12000, Unavailable, "the driver is for CUDA {}; 12 or later is needed", version / 1000);
        Ok(version)
    }
});

fn device_count() -> Result<usize> {
    VERSION.clone()?;
    // SAFETY: the driver is initialised.
    let count = unsafe { query!(cuDeviceGetCount())? };
    ensure!(count > 0, Unavailable, "the NVIDIA driver sees no device");
    Ok(count as usize)
}

fn attribute(device: sys::CUdevice, attribute: sys::CUdevice_attribute) -> Result<usize> {
    // SAFETY: a device exists only once the driver is initialised.
    unsafe { query!(cuDeviceGetAttribute(attribute, device)).map(|value| value as usize) }
}

fn capabilities(device: sys::CUdevice) -> Result<Capabilities> {
    let mut name = [0u8; 256];
    // SAFETY: the buffer is longer than the length given.
    unsafe { call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int - 1, device))? };
    let get = |which| attribute(device, which);
    Ok(Capabilities {
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
        architecture: format!(
            "sm_{}{}",
            get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?
        ),
        wave_width: get(CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
        max_threads: get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        max_shared_bytes: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        max_blocks: get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
        multiprocessors: get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
    })
}

/// A reference to a device's primary context, which the host's CUDA runtime uses too.
pub(super) struct Primary {
    device: sys::CUdevice,
    context: sys::CUcontext,
}

// SAFETY: the driver API is thread-safe.
unsafe impl Send for Primary {}
// SAFETY: as for `Send`.
unsafe impl Sync for Primary {}

impl Primary {
    /// Runs the body with this context current, and leaves the thread's own as it was.
    fn enter<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is retained, and each push has its pop.
        unsafe {
            if query!(cuCtxGetCurrent())? == self.context {
                return body();
            }
            call!(cuCtxPushCurrent_v2(self.context))?;
            let result = body();
            query!(cuCtxPopCurrent_v2()).and(result)
        }
    }

    /// As [`Primary::enter`], for set-up calls that would otherwise invalidate a graph capture in progress.
    pub(super) fn enter_beside_capture<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the second exchange puts the thread's own mode back.
        self.enter(|| unsafe {
            call!(cuThreadExchangeStreamCaptureMode(&mut mode))?;
            let result = body();
            call!(cuThreadExchangeStreamCaptureMode(&mut mode)).and(result)
        })
    }
}

impl Drop for Primary {
    fn drop(&mut self) {
        // SAFETY: this balances the retain. It fails harmlessly once the driver has shut down.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

/// One NVIDIA GPU.
pub struct Cuda {
    primary: Arc<Primary>,
    capabilities: Capabilities,
    /// Whether kernels can use ordinary host pointers, as on Grace Hopper.
    addresses_host_memory: bool,
    /// Whether graphs can record a launch that overlaps its predecessor.
    can_overlap_launches: bool,
}

/// A kernel loaded on an NVIDIA GPU.
pub struct CudaFunction {
    module: sys::CUmodule,
    pub(super) function: sys::CUfunction,
    /// Whether it was compiled with the wait in `await_predecessor`, and so may start early.
    starts_early: bool,
    primary: Arc<Primary>,
}

// SAFETY: the driver API is thread-safe.
unsafe impl Send for CudaFunction {}
// SAFETY: as for `Send`.
unsafe impl Sync for CudaFunction {}

impl Drop for CudaFunction {
    fn drop(&mut self) {
        // SAFETY: this is the module's only owner, and the driver waits for its launches.
        let _ = self.primary.enter_beside_capture(|| unsafe { call!(cuModuleUnload(self.module)) });
    }
}

impl Vendor for Cuda {
    const LAUNCH_RULES: &'static str = include_str!("../../../kernels-cuda/launch-rules.csv");
    const LAUNCH_SHAPES: &'static str = include_str!("../../../kernels-cuda/launch-shapes.csv");

    fn devices() -> Result<Vec<Capabilities>> {
        // SAFETY: the driver is initialised, and the index is in range.
        (0..device_count()?).map(|index| capabilities(unsafe { query!(cuDeviceGet(index as c_int))? })).collect()
    }

    fn is_in_use() -> Result<bool> {
        device_count()?;
        // SAFETY: the driver is initialised.
        Ok(unsafe { query!(cuCtxGetDevice()) }.is_ok())
    }

    fn open(index: Option<usize>) -> Result<Self> {
        let count = device_count()?;
        // SAFETY: the driver is initialised.
        let primary = unsafe {
            let device = match index {
                Some(index) => {
                    ensure!(index < count, InvalidArgument, "device is {index}; expected less than {count}");
                    query!(cuDeviceGet(index as c_int))?
                }
                None => query!(cuCtxGetDevice()).or_else(|_| query!(cuDeviceGet(0)))?,
            };
            Primary { device, context: query!(cuDevicePrimaryCtxRetain(device))? }
        };
        Ok(Self {
            capabilities: capabilities(primary.device)?,
            addresses_host_memory: attribute(primary.device, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)? != 0,
            can_overlap_launches: VERSION.clone()? >= 12030,
            primary: Arc::new(primary),
        })
    }

    fn compiler(device: &Capabilities) -> Result<Box<dyn Compiler>> {
        Ok(Box::new(Nvrtc::new(&device.architecture, VERSION.clone()? / 1000)?))
    }
}

// SAFETY: each method is the driver's own call, made in the device's primary context.
unsafe impl Driver for Cuda {
    const NAME: &'static str = "cuda";
    type Function = CudaFunction;

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn allocate(&self, bytes: usize) -> Result<*mut u8> {
        // SAFETY: the context is current.
        Ok(self.primary.enter_beside_capture(|| unsafe { query!(cuMemAlloc_v2(bytes)) })? as *mut u8)
    }

    unsafe fn free(&self, pointer: *mut u8) {
        // SAFETY: the caller gives up an allocation, and the driver waits for the work that uses it.
        let _ = self.primary.enter_beside_capture(|| unsafe { call!(cuMemFree_v2(pointer as u64)) });
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<*mut u8> {
        // SAFETY: the context is current.
        Ok(self.primary.enter_beside_capture(|| unsafe { query!(cuMemHostAlloc(bytes, 0)) })?.cast())
    }

    unsafe fn free_pinned(&self, pointer: *mut u8) {
        // SAFETY: the caller gives up an allocation.
        let _ = self.primary.enter_beside_capture(|| unsafe { call!(cuMemFreeHost(pointer.cast())) });
    }

    fn can_address(&self, memory: Memory, pointer: *const u8) -> bool {
        use sys::CUpointer_attribute::*;
        let mut attributes =
            [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL];
        let (mut kind, mut is_managed, mut owner) = (0u32, 0u32, 0 as c_int);
        let mut results = [(&raw mut kind).cast(), (&raw mut is_managed).cast(), (&raw mut owner).cast()];
        // SAFETY: there is a result for each attribute. An unknown pointer gives zeros.
        let asked = self.primary.enter(|| unsafe {
            call!(cuPointerGetAttributes(3, attributes.as_mut_ptr(), results.as_mut_ptr(), pointer as u64))
        });
        let is_on_a_device = kind == sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as u32 && is_managed == 0;
        asked.is_err()
            || match memory {
                Memory::Host => !is_on_a_device,
                Memory::Device if is_on_a_device => owner == self.primary.device,
                Memory::Device => kind != 0 || self.addresses_host_memory,
            }
    }

    fn adds_natively(&self, _: *const u8) -> bool {
        true
    }

    unsafe fn transfer(&self, stream: Stream, to: Memory, runs: Runs) -> Result<()> {
        use sys::CUmemorytype::*;
        let (Runs { source, target, bytes, count, pitches }, stream) = (runs, stream.0.cast());
        let (from, into) = match to {
            Memory::Host => (CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST),
            Memory::Device => (CU_MEMORYTYPE_HOST, CU_MEMORYTYPE_DEVICE),
        };
        // Of each side's two pointers, its type says which one counts.
        let rows = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: from,
            srcHost: source.cast(),
            srcDevice: source as u64,
            srcArray: null_mut(),
            srcPitch: pitches[0],
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: into,
            dstHost: target.cast(),
            dstDevice: target as u64,
            dstArray: null_mut(),
            dstPitch: pitches[1],
            WidthInBytes: bytes,
            Height: count,
        };
        // SAFETY: the requirements are this method's.
        self.primary.enter(|| unsafe {
            match (count, to) {
                (1, Memory::Host) => call!(cuMemcpyDtoHAsync_v2(target.cast(), source as u64, bytes, stream)),
                (1, Memory::Device) => call!(cuMemcpyHtoDAsync_v2(target as u64, source.cast(), bytes, stream)),
                _ => call!(cuMemcpy2DAsync_v2(&rows, stream)),
            }
        })
    }

    fn create_stream(&self) -> Result<Stream> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the context is current.
        Ok(Stream(self.primary.enter_beside_capture(|| unsafe { query!(cuStreamCreate(flags)) })?.cast()))
    }

    unsafe fn destroy_stream(&self, stream: Stream) {
        // SAFETY: the caller gives up the stream.
        let _ = self.primary.enter_beside_capture(|| unsafe { call!(cuStreamDestroy_v2(stream.0.cast())) });
    }

    unsafe fn synchronize(&self, stream: Stream) -> Result<()> {
        // SAFETY: the stream is alive.
        self.primary.enter_beside_capture(|| unsafe { call!(cuStreamSynchronize(stream.0.cast())) })
    }

    unsafe fn order(&self, earlier: Stream, later: Stream) -> Result<()> {
        // SAFETY: the streams are alive, and an event may be destroyed while a wait for it is queued.
        self.primary.enter(|| unsafe {
            let event = query!(cuEventCreate(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))?;
            let queued = call!(cuEventRecord(event, earlier.0.cast()))
                .and_then(|()| call!(cuStreamWaitEvent(later.0.cast(), event, 0)));
            queued.and(call!(cuEventDestroy_v2(event)))
        })
    }

    unsafe fn is_capturing(&self, stream: Stream) -> bool {
        let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream is alive.
        let _ = self.primary.enter(|| unsafe { call!(cuStreamIsCapturing(stream.0.cast(), &mut status)) });
        status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE
    }

    unsafe fn load(&self, image: &[u8], entry: &CStr, shared_bytes: usize) -> Result<CudaFunction> {
        use sys::CUfunction_attribute::*;
        // SAFETY: the image is whole, and the module is unloaded by its owner if a later call fails.
        self.primary.enter_beside_capture(|| unsafe {
            let module = query!(cuModuleLoadData(image.as_ptr().cast()))?;
            let mut loaded =
                CudaFunction { module, function: null_mut(), starts_early: false, primary: self.primary.clone() };
            loaded.function = query!(cuModuleGetFunction(module, entry.as_ptr()))?;
            call!(cuFuncSetAttribute(
                loaded.function,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                shared_bytes as c_int
            ))?;
            loaded.starts_early = self.can_overlap_launches
                && query!(cuFuncGetAttribute(CU_FUNC_ATTRIBUTE_PTX_VERSION, loaded.function))? >= 90;
            Ok(loaded)
        })
    }

    unsafe fn launch(
        &self,
        stream: Stream,
        function: &CudaFunction,
        launch: Launch,
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        // SAFETY: zeros are a valid attribute. The other requirements are this method's.
        self.primary.enter(|| unsafe {
            let mut early: sys::CUlaunchAttribute = std::mem::zeroed();
            early.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
            early.value.programmaticStreamSerializationAllowed = 1;
            let config = sys::CUlaunchConfig {
                gridDimX: launch.blocks,
                gridDimY: 1,
                gridDimZ: 1,
                blockDimX: launch.threads,
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: launch.shared_bytes,
                hStream: stream.0.cast(),
                attrs: &mut early,
                numAttrs: u32::from(function.starts_early),
            };
            call!(cuLaunchKernelEx(&config, function.function, arguments.as_mut_ptr(), null_mut()))
        })
    }

    unsafe fn launch_together(&self, stream: Stream, launches: &[Queued<CudaFunction>], memo: &mut Memo) -> Result<()> {
        // SAFETY: the requirements are this method's.
        self.primary.enter_beside_capture(|| unsafe {
            let graph = match memo {
                Some(graph) => graph,
                None => memo.insert(Box::new(Graph::new(self.primary.clone(), launches)?)),
            };
            graph.downcast_mut::<Graph>().expect("the memo is this driver's").launch(stream, launches)
        })
    }

    fn blas_library(&self) -> Result<&'static BlasLibrary> {
        // CUDA 13 has no code for GPUs before sm_75.
        let is_old = self.capabilities.architecture["sm_".len()..].parse().is_ok_and(|number: u32| number < 75);
        cublas::library(if is_old { 12 } else { VERSION.clone()? / 1000 })
    }

    fn enter<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        self.primary.enter_beside_capture(body)
    }
}
