//! The emulator as a `Driver`, with a `Compiler` that also puts a sample of the kernels through the real NVRTC.

use std::collections::HashMap;
use std::ffi::{CStr, c_void};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use sumfact::backend::Memo;
use sumfact::gpu::cuda::{Cuda, Nvrtc};
use sumfact::gpu::{Capabilities, Compiler, Driver, Gpu, KernelCache, Launch, LaunchTable, Queued};
use sumfact::spec::Runs;
use sumfact::{Context, Error, ErrorKind, Memory, Result, Stream};

use crate::emulator::{self, Kernel, Limits, Machine, Refusal, sample};
use crate::host::Host;

const PRELUDE: &str = "#define SF_BEGIN_DEVICE_CODE
#define SF_END_DEVICE_CODE
#define SF_BOUNDS_WITH_REGISTERS(threads, registers)
#define SF_BOUNDS_OF_A_SMALL_BLOCK(threads)
namespace sumfact { template <class T> T reciprocal_of(T x) { return 1 / x; } }
template <class T> T load_constant(const T *source) { return *source; }
template <class T> T load_once(const T *source) { return *source; }
inline void await_predecessor() {}
template <class T> void start_copy(T *shared, const T *global) { emulated->start_copy(emulated, shared, global, sizeof(T)); }
inline void finish_copies() { emulated->finish_copies(emulated); }
template <bool NATIVE, class T> void add_atomically(T *target, T value) { *target += value; }
template <class T> T from_quad(T value, unsigned member) { return __shfl(value, member, 4); }
template <class T> void settle(T &) {}
#define SF_HAS_MATRIX_UNIT true
// The fragments of PTX's mma.m16n8k4.
template <class T> void multiply_tiles(T (&sums)[4], T upper, T lower, T right) {
  const auto wave = emulated_exchange(upper, lower, right) + threadIdx.x / 32 * 32;
  const unsigned group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  for (unsigned i = 0; i < 4; i++) {
    for (unsigned k = 0; k < 4; k++) sums[i] += wave[4 * group + k][i / 2] * wave[4 * (2 * member + i % 2) + k][2];
  }
}
";

/// An H100's limits, but for its memory.
pub const H100: Limits =
    Limits { blocks: i32::MAX as usize, threads: 1024, shared_bytes: 227 << 10, memory_bytes: 1 << 30 };

/// Is told the kind of each call that can fail, and may fail it.
pub type Hook = Arc<dyn Fn(&'static str) -> Result<()> + Send + Sync>;

pub struct Emulated {
    machine: Arc<Machine>,
    hook: Hook,
    capabilities: Capabilities,
}

impl Emulated {
    pub fn new(machine: Arc<Machine>) -> Self {
        let capabilities = Capabilities {
            name: "emulator".to_owned(),
            architecture: "sm_90".to_owned(),
            wave_width: 32,
            max_threads: machine.limits.threads,
            max_shared_bytes: machine.limits.shared_bytes,
            max_blocks: machine.limits.blocks,
            multiprocessors: 4,
        };
        Self { machine, hook: Arc::new(|_| Ok(())), capabilities }
    }

    pub fn before_each_call(self, hook: impl Fn(&'static str) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { hook: Arc::new(hook), ..self }
    }

    pub fn backend(self, compiler: impl Compiler + 'static, cache: Option<KernelCache>) -> Gpu<Self> {
        let shapes = LaunchTable::new::<Cuda>(&self.capabilities).unwrap();
        Gpu::new(self, Box::new(compiler), cache, shapes)
    }

    /// A backend whose kernels only g++ compiles, which is quicker.
    pub fn unchecked(self) -> Gpu<Self> {
        let compiler = Quick(self.hook.clone());
        self.backend(compiler, None)
    }

    pub fn context(machine: &Arc<Machine>, compiler: impl Compiler + 'static, cache: Option<KernelCache>) -> Context {
        Context::from_backend(Self::new(machine.clone()).backend(compiler, cache))
    }
}

fn error(refusal: Refusal) -> Error {
    let kind = if refusal == Refusal::OutOfMemory { ErrorKind::OutOfMemory } else { ErrorKind::Device };
    Error::new(kind, format!("the emulator refused: {refusal:?}"))
}

// SAFETY: the machine follows the vendors' rules.
unsafe impl Driver for Emulated {
    const NAME: &'static str = "emulated";
    type Function = Arc<Kernel>;

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn allocate(&self, bytes: usize) -> Result<*mut u8> {
        (self.hook)("allocation")?;
        self.machine.allocate(bytes).map_err(error)
    }

    unsafe fn free(&self, pointer: *mut u8) {
        self.machine.free(pointer).unwrap();
    }

    fn can_address(&self, memory: Memory, pointer: *const u8) -> bool {
        self.machine.is_device_pointer(pointer) == (memory == Memory::Device)
    }

    fn adds_natively(&self, _: *const u8) -> bool {
        true
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<*mut u8> {
        (self.hook)("allocation")?;
        self.machine.allocate_pinned(bytes).map_err(error)
    }

    unsafe fn free_pinned(&self, pointer: *mut u8) {
        self.machine.free_pinned(pointer).unwrap();
    }

    unsafe fn transfer(&self, stream: Stream, to: Memory, runs: Runs) -> Result<()> {
        (self.hook)("copy")?;
        let Runs { source, target, bytes, count, pitches } = runs;
        // SAFETY: the requirements are this method's.
        unsafe {
            self.machine.copy_rows(stream.0.addr(), to == Memory::Device, target, source, [bytes, count], pitches)
        }
        .map_err(error)
    }

    fn create_stream(&self) -> Result<Stream> {
        (self.hook)("stream").map(|()| self.stream())
    }

    unsafe fn destroy_stream(&self, _: Stream) {}

    unsafe fn synchronize(&self, stream: Stream) -> Result<()> {
        self.machine.drain(stream.0.addr(), true).map_err(error)
    }

    unsafe fn order(&self, earlier: Stream, _: Stream) -> Result<()> {
        self.machine.drain(earlier.0.addr(), false).map_err(error)
    }

    unsafe fn is_capturing(&self, stream: Stream) -> bool {
        self.machine.is_capturing(stream.0.addr())
    }

    unsafe fn load(&self, image: &[u8], _: &CStr, _: usize) -> Result<Arc<Kernel>> {
        (self.hook)("load")?;
        // SAFETY: the image came from g++.
        Ok(Arc::new(unsafe { Kernel::load(image) }))
    }

    unsafe fn launch(
        &self,
        stream: Stream,
        kernel: &Arc<Kernel>,
        launch: Launch,
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        assert_eq!(arguments.len(), kernel.parameters().len());
        (self.hook)("launch")?;
        let sizes = [launch.blocks, launch.threads, launch.shared_bytes];
        // SAFETY: the requirements are this method's.
        unsafe { self.machine.launch(stream.0.addr(), kernel, sizes, arguments.as_ptr()) }.map_err(error)
    }

    /// Runs the last one that is ready, as a graph may.
    unsafe fn launch_together(&self, stream: Stream, launches: &[Queued<Arc<Kernel>>], memo: &mut Memo) -> Result<()> {
        let shape: Vec<_> = launches.iter().map(|own| (Arc::as_ptr(own.function).addr(), own.after)).collect();
        let graph = match memo {
            Some(graph) => graph,
            None => (self.hook)("allocation").map(|()| memo.insert(Box::new(shape.clone())))?,
        };
        assert_eq!(graph.downcast_ref(), Some(&shape), "the graph is for other kernels");
        let mut ready: Vec<usize> = (0..launches.len()).filter(|&index| launches[index].after.is_none()).collect();
        while let Some(index) = ready.pop() {
            let own = &launches[index];
            // SAFETY: the requirements are this method's.
            unsafe { self.launch(stream, own.function, own.launch, &mut own.pointers())? };
            ready.extend((index..launches.len()).filter(|&later| launches[later].after == Some(index)));
        }
        Ok(())
    }
}

impl Host for Emulated {
    fn allocate(&self, bytes: usize) -> *mut u8 {
        self.machine.allocate(bytes).unwrap()
    }

    unsafe fn free(&self, pointer: *mut u8) {
        self.machine.free(pointer).unwrap();
    }

    unsafe fn copy(&self, stream: Stream, to: Memory, target: *mut u8, source: *const u8, bytes: usize) {
        // SAFETY: the requirements are this method's.
        unsafe { self.machine.copy(stream.0.addr(), to == Memory::Device, target, source, bytes) }.unwrap();
        self.machine.drain(stream.0.addr(), false).unwrap();
    }

    fn stream(&self) -> Stream {
        Stream(Box::into_raw(Box::new(0u8)).cast())
    }

    fn capture(&self, stream: Stream, record: &mut dyn FnMut()) -> Box<dyn Fn() + '_> {
        self.machine.begin_capture(stream.0.addr());
        record();
        let graph = self.machine.end_capture(stream.0.addr());
        Box::new(move || self.machine.replay(stream.0.addr(), &graph))
    }
}

/// A kernel's number in a cubin's `.nv.info`. An entry has its format, attribute and size, a symbol, and the value.
fn attribute_of(image: &[u8], attribute: u8) -> u32 {
    let entry = image.array_windows::<12>().find(|entry| entry.starts_with(&[4, attribute, 8, 0])).unwrap();
    u32::from_le_bytes(*entry.last_chunk().unwrap())
}

/// Compiles for the emulator, and fails if the kernel is in the sample and NVRTC refuses it, or starves it of registers.
pub struct Checking;

impl Checking {
    fn compile_everywhere(source: &str) -> Result<Vec<u8>> {
        let portable = source.strip_prefix(PRELUDE).expect("every source starts with the prelude");
        let (entry, code) = (sample::entry(source), compile(source));
        let targets = [("sm_90", entry.to_owned()), ("sm_80", sample::family(entry))];
        // An error must be in NVRTC's own words.
        for (architecture, _) in
            targets.iter().filter(|(target, kind)| code.is_err() || sample::is_picked(target, kind))
        {
            let nvrtc = Nvrtc::new(architecture, 13)?;
            let image = nvrtc.compile(&format!("{}{portable}", nvrtc.prelude()))?;
            assert!(image.starts_with(b"\x7fELF"), "NVRTC gave no machine code for {architecture}");
            let [registers, stack] = [0x2f, 0x11].map(|attribute| attribute_of(&image, attribute));
            assert!(registers > 32 || stack < 1024, "{entry} spills {stack} bytes from {registers} registers");
        }
        code
    }
}

type Images = LazyLock<Mutex<HashMap<String, Arc<OnceLock<Result<Vec<u8>>>>>>>;

/// The tests share many kernels.
fn once(images: &Images, source: &str, compile: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let image = images.lock().unwrap().entry(source.to_owned()).or_default().clone();
    image.get_or_init(compile).clone()
}

fn compile(source: &str) -> Result<Vec<u8>> {
    static IMAGES: Images = LazyLock::new(Mutex::default);
    once(&IMAGES, source, || emulator::compile(source, &[]).map_err(|log| Error::new(ErrorKind::Compilation, log)))
}

struct Quick(Hook);

// SAFETY: as for `Checking`.
unsafe impl Compiler for Quick {
    fn identity(&self) -> String {
        Checking.identity()
    }

    fn prelude(&self) -> &str {
        PRELUDE
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        self.0("compilation").and_then(|()| compile(source))
    }
}

// SAFETY: the image is g++'s own, for the emulator.
unsafe impl Compiler for Checking {
    fn identity(&self) -> String {
        "g++".to_owned()
    }

    fn prelude(&self) -> &str {
        PRELUDE
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        static IMAGES: Images = LazyLock::new(Mutex::default);
        once(&IMAGES, source, || Self::compile_everywhere(source))
    }
}
