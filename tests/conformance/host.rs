//! What a host program does with the GPU itself, past sumfact.

use std::ptr::null_mut;

use cudarc::driver::{result, sys};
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
