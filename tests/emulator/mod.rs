//! A GPU on the CPU, as strict and as lazy as a real one may be: queued work runs only once something waits for it.
//!
//! It uses nothing of sumfact, so that it can also stand behind a vendor's library.

mod kernel;
mod memory;
pub mod sample;

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex, MutexGuard};

pub use kernel::{Kernel, compile};
use memory::Guarded;

/// The largest allocation of pinned memory.
const PINNED_BYTES: usize = 4 << 30;

/// Why the device refused a call.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    OutOfMemory,
    /// A size or a kind of pointer is wrong.
    Invalid(String),
    /// The call is not allowed on a stream that is capturing.
    Capturing,
    /// A kernel went wrong, now or earlier.
    Fault(String),
}

#[derive(Clone)]
enum Work {
    Copy {
        target: usize,
        source: usize,
        bytes: usize,
    },
    Launch {
        kernel: Arc<Kernel>,
        sizes: [u32; 3],
        arguments: Vec<Vec<u64>>,
    },
    /// What a vendor's library would launch.
    Library(Arc<dyn Fn() + Send + Sync>),
}

impl Work {
    fn run(&self) -> Result<(), String> {
        // SAFETY: whoever queued the work promised its arrays and arguments.
        unsafe {
            match *self {
                Self::Copy { target, source, bytes } => {
                    (target as *mut u8).copy_from_nonoverlapping(source as *const u8, bytes)
                }
                Self::Launch { ref kernel, sizes: [blocks, threads, shared_bytes], ref arguments } => {
                    kernel.run(blocks, threads, shared_bytes as usize, arguments)?;
                }
                Self::Library(ref work) => work(),
            }
        }
        Ok(())
    }
}

/// Recorded work.
pub struct Graph(Vec<Work>);

#[derive(Clone, Copy)]
pub struct Limits {
    pub blocks: usize,
    pub threads: usize,
    pub shared_bytes: usize,
    pub memory_bytes: usize,
}

#[derive(Default)]
struct State {
    allocations: Vec<Guarded>,
    pinned: Vec<Guarded>,
    /// By stream, which is any number.
    queues: HashMap<usize, Vec<Work>>,
    captures: HashMap<usize, Vec<Work>>,
    fault: Option<String>,
    counts: Counts,
}

/// What has been asked of the device so far.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub allocations: usize,
    pub copies: usize,
    pub waits: usize,
}

pub struct Machine {
    pub limits: Limits,
    state: Mutex<State>,
}

impl State {
    fn holds(&self, address: usize) -> bool {
        self.allocations.iter().any(|memory| memory.addresses().contains(&address))
    }

    fn queue(&mut self, stream: usize, work: Work) {
        self.captures.get_mut(&stream).unwrap_or(self.queues.entry(stream).or_default()).push(work);
    }

    fn run(&mut self, stream: usize) -> Result<(), Refusal> {
        for work in self.queues.remove(&stream).unwrap_or_default() {
            self.fault = self.fault.take().or_else(|| work.run().err());
        }
        self.fault.clone().map_or(Ok(()), |fault| Err(Refusal::Fault(fault)))
    }
}

fn require(condition: bool, message: &str) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(Refusal::Invalid(message.to_owned())) }
}

impl Machine {
    pub fn new(limits: Limits) -> Self {
        Self { limits, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn counts(&self) -> Counts {
        self.state().counts
    }

    pub fn bytes_in_use(&self) -> usize {
        self.state().allocations.iter().map(|memory| memory.addresses().len()).sum()
    }

    pub fn pinned_arrays(&self) -> usize {
        self.state().pinned.len()
    }

    pub fn is_device_pointer(&self, pointer: *const u8) -> bool {
        self.state().holds(pointer.addr())
    }

    pub fn allocate(&self, bytes: usize) -> Result<*mut u8, Refusal> {
        require(bytes > 0, "an allocation of no bytes")?;
        if bytes > self.limits.memory_bytes - self.bytes_in_use() {
            return Err(Refusal::OutOfMemory);
        }
        let (memory, mut state) = (Guarded::new(bytes), self.state());
        let pointer = memory.pointer();
        state.allocations.push(memory);
        state.counts.allocations += 1;
        Ok(pointer)
    }

    /// Waits for every stream first, as the vendors' runtimes do.
    pub fn free(&self, pointer: *mut u8) -> Result<(), Refusal> {
        // A fault is kept for the next wait.
        let _ = self.drain_all();
        let mut state = self.state();
        let count = state.allocations.len();
        state.allocations.retain(|memory| memory.pointer() != pointer);
        require(state.allocations.len() < count, "freeing what is not a device allocation")
    }

    pub fn allocate_pinned(&self, bytes: usize) -> Result<*mut u8, Refusal> {
        require(bytes > 0, "an allocation of no bytes")?;
        if bytes > PINNED_BYTES {
            return Err(Refusal::OutOfMemory);
        }
        let (memory, mut state) = (Guarded::new(bytes), self.state());
        let pointer = memory.pointer();
        state.pinned.push(memory);
        Ok(pointer)
    }

    /// It does not wait, so a queued copy would meet unmapped memory.
    pub fn free_pinned(&self, pointer: *mut u8) -> Result<(), Refusal> {
        let mut state = self.state();
        let index = state.pinned.iter().position(|memory| memory.pointer() == pointer);
        require(index.map(|index| state.pinned.swap_remove(index)).is_some(), "freeing what is not pinned")
    }

    #[allow(dead_code, reason = "only the stand-in has libraries")]
    pub fn queue(&self, stream: usize, work: impl Fn() + Send + Sync + 'static) {
        self.state().queue(stream, Work::Library(Arc::new(work)));
    }

    /// Copies rows, with the pitches of the source and of the target.
    ///
    /// # Safety
    /// As for [`Machine::copy`], for each row.
    pub unsafe fn copy_rows(
        &self,
        stream: usize,
        to_device: bool,
        target: *mut u8,
        source: *const u8,
        [bytes, rows]: [usize; 2],
        pitches: [usize; 2],
    ) -> Result<(), Refusal> {
        require(rows == 1 || pitches.iter().all(|pitch| (bytes..1 << 31).contains(pitch)), "a pitch is out of range")?;
        // SAFETY: the caller's promise.
        (0..rows).try_for_each(|row| unsafe {
            self.copy(stream, to_device, target.add(row * pitches[1]), source.add(row * pitches[0]), bytes)
        })
    }

    /// # Safety
    /// The host array holds that many bytes until the copy has run.
    pub unsafe fn copy(
        &self,
        stream: usize,
        to_device: bool,
        target: *mut u8,
        source: *const u8,
        bytes: usize,
    ) -> Result<(), Refusal> {
        let (target, source) = (target as usize, source as usize);
        let (device, host) = if to_device { (target, source) } else { (source, target) };
        let mut state = self.state();
        require(
            state.holds(device) && state.holds(device + bytes - 1),
            "the device side of a copy is not device memory",
        )?;
        require(!state.holds(host), "the host side of a copy is device memory")?;
        state.counts.copies += 1;
        state.queue(stream, Work::Copy { target, source, bytes });
        Ok(())
    }

    /// # Safety
    /// There is a pointer to a valid value for each of the kernel's parameters.
    pub unsafe fn launch(
        &self,
        stream: usize,
        kernel: &Arc<Kernel>,
        [blocks, threads, shared_bytes]: [u32; 3],
        arguments: *const *mut c_void,
    ) -> Result<(), Refusal> {
        require((1..=self.limits.blocks).contains(&(blocks as usize)), "too many blocks, or none")?;
        require((1..=self.limits.threads).contains(&(threads as usize)), "too many threads, or none")?;
        require(shared_bytes as usize <= self.limits.shared_bytes, "too much shared memory")?;
        let mut state = self.state();
        let mut values = Vec::new();
        for (index, &size) in kernel.parameters().iter().enumerate() {
            let bytes = size.unsigned_abs() as usize;
            let mut value = vec![0u64; bytes.div_ceil(8)];
            // SAFETY: the caller's promise.
            unsafe { value.as_mut_ptr().cast::<u8>().copy_from((*arguments.add(index)).cast(), bytes) };
            require(
                size > 0 || value[0] == 0 || state.holds(value[0] as usize),
                "a kernel's pointer is not device memory",
            )?;
            values.push(value);
        }
        state.queue(
            stream,
            Work::Launch { kernel: kernel.clone(), sizes: [blocks, threads, shared_bytes], arguments: values },
        );
        Ok(())
    }

    /// Runs a stream's work so far. Only a wait by the host is counted.
    pub fn drain(&self, stream: usize, is_hosts_wait: bool) -> Result<(), Refusal> {
        let mut state = self.state();
        if state.captures.contains_key(&stream) {
            return Err(Refusal::Capturing);
        }
        state.counts.waits += usize::from(is_hosts_wait);
        state.run(stream)
    }

    fn drain_all(&self) -> Result<(), Refusal> {
        let mut state = self.state();
        state.queues.keys().copied().collect::<Vec<_>>().into_iter().try_for_each(|stream| state.run(stream))
    }

    #[allow(dead_code, reason = "only the stand-in asks")]
    pub fn is_queued(&self, wanted: &Arc<Kernel>) -> bool {
        self.state()
            .queues
            .values()
            .flatten()
            .any(|work| matches!(work, Work::Launch { kernel, .. } if Arc::ptr_eq(kernel, wanted)))
    }

    pub fn is_capturing(&self, stream: usize) -> bool {
        self.state().captures.contains_key(&stream)
    }

    pub fn begin_capture(&self, stream: usize) {
        self.state().captures.insert(stream, Vec::new());
    }

    pub fn end_capture(&self, stream: usize) -> Graph {
        Graph(self.state().captures.remove(&stream).expect("the stream is capturing"))
    }

    pub fn replay(&self, stream: usize, graph: &Graph) {
        graph.0.iter().for_each(|work| self.state().queue(stream, work.clone()));
    }
}
