//! The thin layer that each GPU vendor provides.

use std::ffi::{CStr, c_void};

use super::BlasLibrary;
use crate::backend::{Memo, Stream};
use crate::error::{Result, error};
use crate::spec::{Memory, Runs};

/// What the portable code needs to know about a GPU.
#[derive(Clone, Debug)]
pub struct Capabilities {
    /// The product's name.
    pub name: String,
    /// The compiler's name for the target, such as `sm_90` or `gfx90a:xnack-`.
    pub architecture: String,
    /// The threads that run in lockstep.
    pub wave_width: usize,
    /// The most threads in a block.
    pub max_threads: usize,
    /// The most shared memory that a block can have, in bytes.
    pub max_shared_bytes: usize,
    /// The most blocks in a launch with the most threads each: at least 1024.
    pub max_blocks: usize,
    /// The multiprocessors or compute units.
    pub multiprocessors: usize,
}

impl Capabilities {
    /// The architecture without its feature settings.
    pub fn processor(&self) -> &str {
        self.architecture.split(':').next().unwrap_or_default()
    }

    /// The devices with much shared memory are those with the registers for the larger crews.
    pub(super) fn has_many_registers(&self) -> bool {
        self.max_shared_bytes >= 96 << 10
    }
}

/// The size of a one-dimensional launch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Launch {
    /// The blocks.
    pub blocks: u32,
    /// The threads in each.
    pub threads: u32,
    /// The dynamic shared memory of each, in bytes.
    pub shared_bytes: u32,
}

/// One of several launches that are queued together.
pub struct Queued<'a, F> {
    /// The kernel.
    pub function: &'a F,
    /// Its size.
    pub launch: Launch,
    /// The value of each parameter.
    pub arguments: &'a [usize],
    /// The number of an earlier one that it must wait for.
    pub after: Option<usize>,
}

impl<F> Queued<'_, F> {
    /// The arguments as [`Driver::launch`] takes them.
    pub fn pointers(&self) -> Vec<*mut c_void> {
        self.arguments.iter().map(|word| (&raw const *word).cast_mut().cast()).collect()
    }
}

/// One GPU. No method changes the calling thread's current device, and all may be called during a graph capture.
///
/// # Safety
/// Allocations, copies and launches behave as the vendors' runtimes do.
pub unsafe trait Driver: Send + Sync + 'static {
    /// The backend's name.
    const NAME: &'static str;

    /// A loaded kernel. Dropping it unloads it, so its launches are awaited first.
    type Function: Send + Sync;

    /// The device's limits.
    fn capabilities(&self) -> &Capabilities;

    /// See [`Device::allocate`](crate::backend::Device::allocate).
    fn allocate(&self, bytes: usize) -> Result<*mut u8>;

    /// # Safety
    /// See [`Device::free`](crate::backend::Device::free).
    unsafe fn free(&self, pointer: *mut u8);

    /// See [`Link::allocate_pinned`](crate::backend::Link::allocate_pinned).
    fn allocate_pinned(&self, bytes: usize) -> Result<*mut u8>;

    /// # Safety
    /// See [`Link::free_pinned`](crate::backend::Link::free_pinned).
    unsafe fn free_pinned(&self, pointer: *mut u8);

    /// See [`Device::can_address`](crate::backend::Device::can_address).
    fn can_address(&self, memory: Memory, pointer: *const u8) -> bool;

    /// Whether the hardware's own floating-point atomic addition is right for that memory. The answer is the
    /// `NATIVE` of the prelude's `add_atomically`.
    fn adds_natively(&self, pointer: *const u8) -> bool;

    /// # Safety
    /// See [`Link::copy`](crate::backend::Link::copy). The stream is alive.
    unsafe fn transfer(&self, stream: Stream, to: Memory, runs: Runs) -> Result<()>;

    /// Creates a stream that never waits for the default one.
    fn create_stream(&self) -> Result<Stream>;

    /// # Safety
    /// The stream came from [`Driver::create_stream`], and is not used again.
    unsafe fn destroy_stream(&self, stream: Stream);

    /// Waits for a stream.
    ///
    /// # Safety
    /// The stream is alive.
    unsafe fn synchronize(&self, stream: Stream) -> Result<()>;

    /// Makes work queued on `later` from now on wait for the work queued on `earlier` so far.
    ///
    /// # Safety
    /// Both streams are alive.
    unsafe fn order(&self, earlier: Stream, later: Stream) -> Result<()>;

    /// Whether a stream is recording a graph.
    ///
    /// # Safety
    /// The stream is alive.
    unsafe fn is_capturing(&self, stream: Stream) -> bool;

    /// Loads a kernel that will be launched with that much shared memory.
    ///
    /// # Safety
    /// The image came from the matching [`Compiler`].
    unsafe fn load(&self, image: &[u8], entry: &CStr, shared_bytes: usize) -> Result<Self::Function>;

    /// Queues a kernel.
    ///
    /// # Safety
    /// There is a pointer to a valid value for each of the kernel's parameters, and the stream is alive.
    unsafe fn launch(
        &self,
        stream: Stream,
        function: &Self::Function,
        launch: Launch,
        arguments: &mut [*mut c_void],
    ) -> Result<()>;

    /// Queues kernels, each of which may also wait for any earlier one.
    ///
    /// # Safety
    /// As for [`Driver::launch`]. The stream is not capturing. The memo is empty, or from a call with the same
    /// functions and waits, and is dropped before those functions.
    unsafe fn launch_together(
        &self,
        stream: Stream,
        launches: &[Queued<Self::Function>],
        memo: &mut Memo,
    ) -> Result<()> {
        let _ = memo;
        // SAFETY: the requirements are this method's.
        launches
            .iter()
            .try_for_each(|own| unsafe { self.launch(stream, own.function, own.launch, &mut own.pointers()) })
    }

    /// Finds the vendor's BLAS.
    fn blas_library(&self) -> Result<&'static BlasLibrary> {
        Err(error!(Unavailable, "the {} backend has no library of its vendor's", Self::NAME))
    }

    /// Runs calls to the vendor's libraries, with the device current and set-up allowed during a capture.
    fn enter<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        body()
    }
}

/// Compiles kernels for one architecture. It needs no device.
///
/// # Safety
/// An image is the source's own code, for the driver that the compiler is used with, and the identity changes
/// whenever images would.
pub unsafe trait Compiler: Send + Sync {
    /// The compiler, its version, the architecture and the options: all that decides the result but the source.
    fn identity(&self) -> String;

    /// The vendor's definitions, which start every source.
    fn prelude(&self) -> &str;

    /// Compiles a whole source into an image that the [`Driver`] loads.
    fn compile(&self, source: &str) -> Result<Vec<u8>>;
}

/// A driver that finds its own devices and compiler.
pub trait Vendor: Driver + Sized {
    /// The rule for each wave width, as [`LaunchTable`](super::LaunchTable) reads it.
    const LAUNCH_RULES: &'static str;

    /// The launch shapes measured on this vendor's GPUs, as [`LaunchTable`](super::LaunchTable) reads them.
    const LAUNCH_SHAPES: &'static str;

    /// Every device, by index. There is at least one, or an error says why not.
    fn devices() -> Result<Vec<Capabilities>>;

    /// Whether the host has chosen the calling thread's current device, or has worked on it.
    fn is_in_use() -> Result<bool>;

    /// Opens a device by index, or the calling thread's current one.
    fn open(index: Option<usize>) -> Result<Self>;

    /// Finds the compiler for a device.
    fn compiler(device: &Capabilities) -> Result<Box<dyn Compiler>>;
}
