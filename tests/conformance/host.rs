//! What a host program does with the GPU itself, past sumfact.

use std::ffi::{c_int, c_uint, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;

use cudarc::driver::{result, sys};
use libloading::os::unix::{Library, RTLD_LAZY};
use sumfact::{Memory, Stream};

pub trait Host {
    fn allocate(&self, bytes: usize) -> *mut u8;

    /// # Safety
    /// The pointer came from `allocate`.
    unsafe fn free(&self, pointer: *mut u8);

    /// Copies behind the stream's work, and waits for that stream only.
    ///
    /// # Safety
    /// Both arrays hold that many bytes.
    unsafe fn copy(&self, stream: Stream, to: Memory, target: *mut u8, source: *const u8, bytes: usize);

    /// A stream that never waits for the default one, and lives as long as the process.
    fn stream(&self) -> Stream;

    /// Records a graph, and returns what launches it on the same stream.
    fn capture(&self, stream: Stream, record: &mut dyn FnMut()) -> Box<dyn Fn() + '_>;
}

pub struct CudaHost(());

impl CudaHost {
    /// Makes the first device's primary context current, as the CUDA runtime would.
    pub fn new() -> Self {
        // SAFETY: the caller has opened a CUDA context, so the driver is initialised.
        unsafe {
            result::ctx::set_current(result::primary_ctx::retain(result::device::get(0).unwrap()).unwrap()).unwrap()
        };
        Self(())
    }
}

impl Host for CudaHost {
    fn allocate(&self, bytes: usize) -> *mut u8 {
        // SAFETY: a context is current.
        unsafe { result::malloc_sync(bytes) }.unwrap() as *mut u8
    }

    unsafe fn free(&self, pointer: *mut u8) {
        // SAFETY: the requirements are this method's.
        unsafe { result::free_sync(pointer as u64) }.unwrap();
    }

    unsafe fn copy(&self, stream: Stream, _: Memory, target: *mut u8, source: *const u8, bytes: usize) {
        // SAFETY: the requirements are this method's.
        unsafe {
            sys::cuMemcpyAsync(target as u64, source as u64, bytes, stream.0.cast()).result().unwrap();
            result::stream::synchronize(stream.0.cast()).unwrap();
        }
    }

    fn stream(&self) -> Stream {
        Stream(result::stream::create(result::stream::StreamKind::NonBlocking).unwrap().cast())
    }

    fn capture(&self, stream: Stream, record: &mut dyn FnMut()) -> Box<dyn Fn() + '_> {
        let (stream, mut executable) = (stream.0.cast(), null_mut());
        // SAFETY: the stream is alive. The mode is as strict as the global one, but spares the other tests' threads.
        unsafe {
            result::stream::begin_capture(stream, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
                .unwrap();
            record();
            let graph = result::stream::end_capture(stream).unwrap();
            sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0).result().unwrap();
        }
        // SAFETY: the graph and the stream are never destroyed.
        Box::new(move || unsafe { result::graph::launch(executable, stream) }.unwrap())
    }
}

pub struct HipHost(Library);

type Handle = *mut c_void;

/// Calls HIP with arguments of the types that hip_runtime_api.h declares.
macro_rules! hip {
    ($host:expr, $function:ident($($argument:expr => $type:ty),*)) => {
        assert_eq!($host.0.get::<unsafe extern "C" fn($($type),*) -> c_uint>(stringify!($function)).unwrap()($($argument),*), 0)
    };
}

impl HipHost {
    /// Finds the runtime that sumfact has loaded, and makes a device current.
    pub fn new(device: c_int) -> Self {
        let folders = [PathBuf::new(), PathBuf::from(std::env::var_os("ROCM_PATH").unwrap_or_default()).join("lib")];
        let mut paths =
            folders.iter().flat_map(|folder| [7, 6].map(|major| folder.join(format!("libamdhip64.so.{major}"))));
        // SAFETY: nothing new is loaded, and the call takes a number.
        unsafe {
            let host =
                Self(paths.find_map(|path| Library::open(Some(path), RTLD_LAZY | libc::RTLD_NOLOAD).ok()).unwrap());
            hip!(host, hipSetDevice(device => c_int));
            host
        }
    }
}

impl Host for HipHost {
    fn allocate(&self, bytes: usize) -> *mut u8 {
        let mut pointer = null_mut();
        // SAFETY: the result has the parameter's type.
        unsafe { hip!(self, hipMalloc(&mut pointer => &mut *mut u8, bytes => usize)) };
        pointer
    }

    unsafe fn free(&self, pointer: *mut u8) {
        // SAFETY: the requirements are this method's.
        unsafe { hip!(self, hipFree(pointer => *mut u8)) };
    }

    unsafe fn copy(&self, stream: Stream, to: Memory, target: *mut u8, source: *const u8, bytes: usize) {
        let kind = if to == Memory::Device { 1 } else { 2 };
        // SAFETY: the requirements are this method's.
        unsafe {
            hip!(self, hipMemcpyAsync(target => *mut u8, source => *const u8, bytes => usize, kind => c_uint, stream.0 => Handle));
            hip!(self, hipStreamSynchronize(stream.0 => Handle));
        }
    }

    fn stream(&self) -> Stream {
        let (mut stream, non_blocking) = (null_mut(), 1);
        // SAFETY: the result has the parameter's type.
        unsafe { hip!(self, hipStreamCreateWithFlags(&mut stream => &mut Handle, non_blocking => c_uint)) };
        Stream(stream)
    }

    fn capture(&self, stream: Stream, record: &mut dyn FnMut()) -> Box<dyn Fn() + '_> {
        let (mut graph, mut executable, thread_local) = (null_mut(), null_mut(), 1);
        // SAFETY: the stream is alive.
        unsafe {
            hip!(self, hipStreamBeginCapture(stream.0 => Handle, thread_local => c_uint));
            record();
            hip!(self, hipStreamEndCapture(stream.0 => Handle, &mut graph => &mut Handle));
            hip!(self, hipGraphInstantiateWithFlags(&mut executable => &mut Handle, graph => Handle, 0 => u64));
        }
        // SAFETY: the graph and the stream are never destroyed.
        Box::new(move || unsafe { hip!(self, hipGraphLaunch(executable => Handle, stream.0 => Handle)) })
    }
}
