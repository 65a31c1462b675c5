//! Compiling a kernel with g++, and running it with one coroutine for each thread.
//!
//! A thread runs from one barrier to the next with no other in between, and the order of the threads alternates
//! from block to block, so a missing barrier gives a wrong result. Races between blocks do not show.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::process::Command;
use std::sync::Mutex;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use libloading::Library;

use super::memory::Guarded;

const STACK_BYTES: usize = 256 << 10;

/// Compiles a source whose kernel is named by the macro `SF_ENTRY`, or returns the compiler's messages.
pub fn compile(source: &str, options: &[String]) -> Result<Vec<u8>, String> {
    let folder = tempfile::tempdir().unwrap();
    let text = format!("{}\n{source}\nEMULATED_ENTRY(sumfact::SF_ENTRY)\n", include_str!("dialect.hpp"));
    std::fs::write(folder.path().join("kernel.cpp"), text).unwrap();
    // Without these two flags, modules would share their statics.
    let private = ["-fno-gnu-unique", "-fvisibility=hidden"];
    let output = Command::new("g++")
        .args([
            "-std=c++17",
            "-O0",
            "-pipe",
            "-shared",
            "-fPIC",
            "-fno-exceptions",
            "-nostdlib",
            "kernel.cpp",
            "-lm",
            "-o",
            "kernel.so",
        ])
        .args(private)
        .args(options)
        .current_dir(&folder)
        .output()
        .map_err(|cause| format!("the emulator needs g++: {cause}"))?;
    std::fs::read(folder.path().join("kernel.so")).map_err(|_| String::from_utf8_lossy(&output.stderr).into_owned())
}

/// `Emulated` in dialect.hpp, followed by what only this side sees.
#[repr(C)]
struct Thread {
    index: u32,
    block: u32,
    blocks: u32,
    barrier: unsafe extern "C" fn(*mut Self, u32),
    start_copy: unsafe extern "C" fn(*mut Self, *mut u8, *const u8, usize),
    finish_copies: unsafe extern "C" fn(*mut Self),
    yielder: *const Yielder<(), u32>,
    copies: Vec<(*mut u8, *const u8, usize)>,
}

unsafe extern "C" fn barrier(thread: *mut Thread, line: u32) {
    // SAFETY: the kernel passes the running thread, whose coroutine has set the yielder.
    unsafe { (*(*thread).yielder).suspend(line) }
}

/// The target is poisoned until the thread waits for its copies.
unsafe extern "C" fn start_copy(thread: *mut Thread, target: *mut u8, source: *const u8, bytes: usize) {
    // SAFETY: the kernel passes the running thread, and a target in shared memory.
    unsafe {
        target.write_bytes(0xff, bytes);
        (*thread).copies.push((target, source, bytes));
    }
}

unsafe extern "C" fn finish_copies(thread: *mut Thread) {
    // SAFETY: the kernel passes the running thread. A copy out of bounds meets a guard page.
    unsafe { (*thread).copies.drain(..).for_each(|(target, source, bytes)| target.copy_from(source, bytes)) }
}

/// A loaded kernel.
pub struct Kernel {
    /// The module's globals serve one launch at a time.
    library: Mutex<Library>,
    parameters: Vec<c_int>,
    /// While the file exists, no other has its name or inode, by which the loader would mistake it for this one.
    _file: tempfile::NamedTempFile,
}

impl Kernel {
    /// # Safety
    /// The image came from [`compile`].
    pub unsafe fn load(image: &[u8]) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, image).unwrap();
        // SAFETY: dialect.hpp defines this function, whose list ends with a zero.
        unsafe {
            let library = Library::new(file.path()).unwrap();
            let sizes = library.get::<extern "C" fn() -> *const c_int>("emulated_parameters").unwrap()();
            let parameters = (0..).map(|index| *sizes.add(index)).take_while(|&size| size != 0).collect();
            Self { library: Mutex::new(library), parameters, _file: file }
        }
    }

    /// Each parameter's size, negated for a pointer.
    pub fn parameters(&self) -> &[c_int] {
        &self.parameters
    }

    /// # Safety
    /// The arguments suit the kernel.
    pub unsafe fn run(
        &self,
        blocks: u32,
        threads: u32,
        shared_bytes: usize,
        arguments: &[Vec<u64>],
    ) -> Result<(), String> {
        thread_local!(static STACKS: RefCell<Vec<DefaultStack>> = RefCell::default());
        let library = self.library.lock().unwrap();
        let (pointers, shared) = (arguments.iter().map(Vec::as_ptr).collect::<Vec<_>>(), Guarded::new(shared_bytes));
        // SAFETY: dialect.hpp defines these, and the lock keeps other launches away from its globals.
        let (entry, current) = unsafe {
            **library.get::<*mut *mut u8>("emulated_shared_memory").unwrap() = shared.pointer();
            let entry = *library.get::<unsafe extern "C" fn(*const c_void)>("emulated_run").unwrap();
            (entry, *library.get::<*mut *mut Thread>("emulated").unwrap())
        };

        for block in (0..blocks).rev() {
            shared.poison();
            let (yielder, arguments) = (std::ptr::null(), pointers.as_ptr().cast());
            let mut states: Vec<Thread> = (0..threads)
                .map(|index| Thread {
                    index,
                    block,
                    blocks,
                    barrier,
                    start_copy,
                    finish_copies,
                    yielder,
                    copies: Vec::new(),
                })
                .collect();
            let start = |thread: &mut Thread| {
                let stack = STACKS.with_borrow_mut(Vec::pop).unwrap_or_else(|| DefaultStack::new(STACK_BYTES).unwrap());
                let thread = &raw mut *thread;
                // SAFETY: the thread's state and the arguments outlive the coroutine.
                let body = move |yielder: &Yielder<(), u32>, ()| unsafe {
                    (*thread).yielder = yielder;
                    entry(arguments);
                };
                (thread, Coroutine::with_stack(stack, body))
            };
            let mut running: Vec<_> = states.iter_mut().map(start).collect();
            if block % 2 == 1 {
                running.reverse();
            }
            let outcome = loop {
                let stops: Vec<Option<u32>> = (running.iter_mut())
                    .map(|(thread, coroutine)| {
                        // SAFETY: as for the other globals.
                        unsafe { *current = *thread };
                        if let CoroutineResult::Yield(line) = coroutine.resume(()) { Some(line) } else { None }
                    })
                    .collect();
                if let Some(other) = stops.iter().find(|&&stop| stop != stops[0]) {
                    break Err(format!(
                        "threads diverge: some stop at the barrier on line {:?}, some at {other:?}",
                        stops[0]
                    ));
                } else if stops[0].is_none() {
                    break Ok(());
                }
            };
            for (_, mut coroutine) in running {
                // SAFETY: a kernel's frames own nothing.
                unsafe { coroutine.force_reset() };
                STACKS.with_borrow_mut(|stacks| stacks.push(coroutine.into_stack()));
            }
            outcome?;
        }
        Ok(())
    }
}
