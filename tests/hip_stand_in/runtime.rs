//! `libamdhip64`. It refuses what the real runtime refuses, and aborts on what would corrupt a real process.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use crate::compiler::Image;
use crate::emulator::{Graph, Kernel, Limits, Machine, Refusal};

const INVALID_VALUE: c_uint = 1;
const INVALID_DEVICE: c_uint = 101;
const NO_BINARY_FOR_GPU: c_uint = 209;
const NOT_FOUND: c_uint = 500;
const CAPTURE_UNSUPPORTED: c_uint = 900;
const RELAXED: c_uint = 2;

/// The architecture and wave width of each device. No compiler knows the last.
const DEVICES: [(&str, c_int); 3] = [("gfx90a:sramecc+:xnack-", 64), ("gfx1100", 32), ("gfx9999", 64)];
const LIMITS: Limits =
    Limits { blocks: u32::MAX as usize / 1024, threads: 1024, shared_bytes: 64 << 10, memory_bytes: 1 << 30 };

static MACHINES: LazyLock<[Machine; 3]> = LazyLock::new(|| DEVICES.map(|_| Machine::new(LIMITS)));

static IS_ACTIVE: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

thread_local! {
    static DEVICE: Cell<usize> = const { Cell::new(0) };
    static LAST_ERROR: Cell<c_uint> = const { Cell::new(0) };
    static CAPTURE_MODE: Cell<c_uint> = const { Cell::new(0) };
    static IS_CAPTURING: Cell<bool> = const { Cell::new(false) };
}

pub fn machine() -> &'static Machine {
    &MACHINES[DEVICE.get()]
}

fn code(refusal: Refusal) -> c_uint {
    match refusal {
        Refusal::OutOfMemory => 2,
        Refusal::Capturing => CAPTURE_UNSUPPORTED,
        Refusal::Invalid(_) => INVALID_VALUE,
        Refusal::Fault(_) => 719,
    }
}

fn require(condition: bool, status: c_uint) -> Result<(), c_uint> {
    if condition { Ok(()) } else { Err(status) }
}

pub fn outside_capture() -> Result<(), c_uint> {
    require(!IS_CAPTURING.get() || CAPTURE_MODE.get() == RELAXED, CAPTURE_UNSUPPORTED)
}

/// A module is its own function.
struct Module {
    kernel: Arc<Kernel>,
    entry: String,
    device: usize,
}

macro_rules! api {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_uint {
            // SAFETY: see the crate.
            #[allow(unused_unsafe)]
            let body = move || -> Result<(), c_uint> { unsafe { $body }; Ok(()) };
            body().err().inspect(|&status| LAST_ERROR.set(status)).unwrap_or(0)
        }
    )*};
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(status: c_uint) -> *const c_char {
    if status == 2 { c"out of memory" } else { c"refused by the stand-in" }.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> c_uint {
    LAST_ERROR.take()
}

api! {
    fn hipGetDeviceCount(count: *mut c_int) { *count = DEVICES.len() as c_int }
    fn hipGetDevice(device: *mut c_int) { *device = DEVICE.get() as c_int }
    fn hipDevicePrimaryCtxGetState(device: c_uint, flags: *mut c_uint, active: *mut c_int) {
        (*flags, *active) = (0, IS_ACTIVE.get(device as usize).ok_or(INVALID_DEVICE)?.load(Ordering::Relaxed).into())
    }
    fn hipSetDevice(device: c_uint) {
        require((device as usize) < DEVICES.len(), INVALID_DEVICE)?;
        DEVICE.set(device as usize)
    }
    fn hipGetDevicePropertiesR0600(properties: *mut u8, device: c_uint) {
        let (architecture, wave_width) = *DEVICES.get(device as usize).ok_or(INVALID_DEVICE)?;
        properties.write_bytes(0, 1472);
        // The offsets of name, sharedMemPerBlock, warpSize, maxThreadsPerBlock, multiProcessorCount and gcnArchName.
        let fields: [(usize, &[u8]); 6] = [
            (0, b"stand-in"),
            (296, &LIMITS.shared_bytes.to_ne_bytes()),
            (308, &wave_width.to_ne_bytes()),
            (320, &(LIMITS.threads as c_int).to_ne_bytes()),
            (388, &4i32.to_ne_bytes()),
            (1160, architecture.as_bytes()),
        ];
        fields.iter().for_each(|(offset, bytes)| properties.add(*offset).copy_from(bytes.as_ptr(), bytes.len()))
    }

    fn hipMalloc(pointer: *mut *mut u8, bytes: usize) {
        outside_capture()?;
        IS_ACTIVE[DEVICE.get()].store(true, Ordering::Relaxed);
        *pointer = machine().allocate(bytes).map_err(code)?
    }
    fn hipFree(pointer: *mut u8) {
        outside_capture()?;
        MACHINES.iter().find(|machine| machine.is_device_pointer(pointer)).ok_or(INVALID_VALUE)?.free(pointer).map_err(code)?
    }
    fn hipHostMalloc(pointer: *mut *mut u8, bytes: usize, _flags: c_uint) {
        outside_capture()?;
        *pointer = machine().allocate_pinned(bytes).map_err(code)?
    }
    fn hipHostFree(pointer: *mut u8) {
        outside_capture()?;
        machine().free_pinned(pointer).map_err(code)?
    }
    fn hipPointerGetAttributes(attributes: *mut [c_int; 8], pointer: *const u8) {
        let device = MACHINES.iter().position(|machine| machine.is_device_pointer(pointer));
        *attributes = [2 * c_int::from(device.is_some()), device.map_or(-2, |device| device as c_int), 0, 0, 0, 0, 0, 0]
    }
    fn hipMemcpyAsync(target: *mut u8, source: *const u8, bytes: usize, kind: c_uint, stream: usize) {
        require(kind == 1 || kind == 2, INVALID_VALUE)?;
        machine().copy(stream, kind == 1, target, source, bytes).map_err(code)?
    }
    fn hipMemcpy2DAsync(
        target: *mut u8, target_pitch: usize, source: *const u8, source_pitch: usize, bytes: usize, rows: usize,
        kind: c_uint, stream: usize
    ) {
        require(kind == 1 || kind == 2, INVALID_VALUE)?;
        machine().copy_rows(stream, kind == 1, target, source, [bytes, rows], [source_pitch, target_pitch]).map_err(code)?
    }

    fn hipStreamDestroy(stream: *mut u8) { drop(Box::from_raw(stream)) }
    fn hipStreamCreateWithFlags(stream: *mut *mut u8, _flags: c_uint) { *stream = Box::into_raw(Box::new(0)) }
    fn hipStreamSynchronize(stream: usize) { machine().drain(stream, true).map_err(code)? }
    fn hipEventCreateWithFlags(event: *mut *mut usize, _flags: c_uint) { *event = Box::into_raw(Box::new(usize::MAX)) }
    fn hipEventRecord(event: *mut usize, stream: usize) { *event = stream }
    fn hipStreamWaitEvent(_stream: usize, event: *mut usize, _flags: c_uint) { machine().drain(*event, false).map_err(code)? }
    fn hipEventDestroy(event: *mut usize) { drop(Box::from_raw(event)) }

    fn hipThreadExchangeStreamCaptureMode(mode: *mut c_uint) { *mode = CAPTURE_MODE.replace(*mode) }
    fn hipStreamIsCapturing(stream: usize, status: *mut c_uint) { *status = machine().is_capturing(stream).into() }
    fn hipStreamBeginCapture(stream: usize, _mode: c_uint) {
        IS_CAPTURING.set(true);
        machine().begin_capture(stream)
    }
    fn hipStreamEndCapture(stream: usize, graph: *mut *mut Graph) {
        IS_CAPTURING.set(false);
        *graph = Box::into_raw(Box::new(machine().end_capture(stream)))
    }
    fn hipGraphInstantiateWithFlags(executable: *mut *mut Graph, graph: *mut Graph, _flags: u64) { *executable = graph }
    fn hipGraphLaunch(graph: *const Graph, stream: usize) { machine().replay(stream, &*graph) }

    fn hipModuleLoadData(module: *mut *mut Module, image: *const u8) {
        outside_capture()?;
        let (Image { architecture, entry, code }, device) = (Image::decode(image), DEVICE.get());
        require(architecture == DEVICES[device].0, NO_BINARY_FOR_GPU)?;
        *module = Box::into_raw(Box::new(Module { kernel: Arc::new(Kernel::load(&code)), entry, device }))
    }
    fn hipModuleGetFunction(function: *mut *mut Module, module: *mut Module, name: *const c_char) {
        require(CStr::from_ptr(name).to_str() == Ok(&(*module).entry), NOT_FOUND)?;
        *function = module
    }
    fn hipModuleUnload(module: *mut Module) {
        let module = Box::from_raw(module);
        assert!(!MACHINES[module.device].is_queued(&module.kernel), "a module was unloaded under a queued kernel")
    }
    fn hipModuleLaunchKernel(
        function: *const Module, blocks: c_uint, blocks_y: c_uint, blocks_z: c_uint, threads: c_uint, threads_y: c_uint,
        threads_z: c_uint, shared_bytes: c_uint, stream: usize, arguments: *const *mut c_void, extra: usize
    ) {
        require([blocks_y, blocks_z, threads_y, threads_z] == [1; 4] && extra == 0, INVALID_VALUE)?;
        require((*function).device == DEVICE.get(), INVALID_DEVICE)?;
        machine().launch(stream, &(*function).kernel, [blocks, threads, shared_bytes], arguments).map_err(code)?
    }
}
