//! A device with its compiler and stream: building kernels, launching them, and scratch memory.

use std::collections::HashMap;
use std::ffi::CString;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::{Mutex, RwLock};

use super::cache::{KernelCache, Key};
use super::source::{Arguments, Source, Words};
use super::together::Call;
use super::{Compiler, Driver, Launch};
use crate::backend::{Device, Link, Stream};
use crate::error::{Error, Result, ensure};
use crate::log::log;
use crate::scalar::ScalarType;
use crate::spec::{Memory, Runs};

pub(super) struct Runtime<D: Driver> {
    pub(super) driver: D,
    pub(super) compiler: Box<dyn Compiler>,
    cache: Option<KernelCache>,
    /// Alive, by the contract of `set_stream`.
    stream: RwLock<Stream>,
    /// The link's own stream, from its first use.
    side_stream: Mutex<Option<Stream>>,
    /// Equal kernels are shared while any user lives.
    loaded: Mutex<HashMap<Key, Weak<Loaded<D>>>>,
    /// Kernels that no one uses, but that queued work may.
    retired: Mutex<Vec<D::Function>>,
}

/// Present until it is dropped.
pub(super) struct Loaded<D: Driver>(Option<D::Function>, Arc<Runtime<D>>);

impl<D: Driver> Loaded<D> {
    pub(super) fn get(&self) -> &D::Function {
        self.0.as_ref().expect("present until dropped")
    }
}

impl<D: Driver> Drop for Loaded<D> {
    fn drop(&mut self) {
        // A capture cannot be waited for, so the kernel stays until a later one goes.
        let mut retired = self.1.retired.lock();
        retired.extend(self.0.take());
        if self.1.synchronize().is_ok() {
            retired.clear();
        }
    }
}

/// A loaded kernel that takes the arguments `A`.
pub(super) struct Kernel<D: Driver, A> {
    function: Arc<Loaded<D>>,
    threads: u32,
    shared_bytes: u32,
    arguments: PhantomData<fn(A)>,
}

type Member = (&'static str, ScalarType);

/// Kernels from the same templates, by operation and type, each built when it is first used.
pub(super) struct Family<D: Driver, A> {
    built: Mutex<HashMap<Member, Arc<Kernel<D, A>>>>,
    threads: usize,
    templates: &'static str,
    runtime: Arc<Runtime<D>>,
}

impl<D: Driver, A: Arguments> Family<D, A> {
    pub(super) fn new(runtime: Arc<Runtime<D>>, threads: usize, templates: &'static str) -> Self {
        Self { built: Mutex::default(), threads, templates, runtime }
    }

    pub(super) fn kernel(
        &self,
        op: &'static str,
        scalar: ScalarType,
        finish: impl FnOnce(&mut Source<A>),
    ) -> Result<Arc<Kernel<D, A>>> {
        if let Some(kernel) = self.built.lock().get(&(op, scalar)) {
            return Ok(kernel.clone());
        }
        let mut source = Source::new(&op.to_ascii_lowercase(), scalar, self.threads, self.templates);
        finish(&mut source);
        let kernel = Arc::new(self.runtime.build(&source)?);
        Ok(self.built.lock().entry((op, scalar)).or_insert(kernel).clone())
    }
}

/// Device memory that a kernel keeps for itself.
pub(super) struct Scratch<D: Driver> {
    pub(super) pointer: *mut u8,
    runtime: Arc<Runtime<D>>,
}

// SAFETY: the host never dereferences the pointer, and the driver frees from any thread.
unsafe impl<D: Driver> Send for Scratch<D> {}
// SAFETY: as for `Send`.
unsafe impl<D: Driver> Sync for Scratch<D> {}

impl<D: Driver> Runtime<D> {
    pub(super) fn new(driver: D, compiler: Box<dyn Compiler>, cache: Option<KernelCache>) -> Arc<Self> {
        Arc::new(Self {
            driver,
            compiler,
            cache,
            stream: RwLock::new(Stream::DEFAULT),
            side_stream: Mutex::default(),
            loaded: Mutex::default(),
            retired: Mutex::default(),
        })
    }

    pub(super) fn stream(&self) -> Stream {
        *self.stream.read()
    }

    /// Takes a result of [`Runtime::stream`].
    pub(super) fn is_recording(&self, stream: Stream) -> bool {
        // SAFETY: the stream is alive.
        stream != Stream::DEFAULT && unsafe { self.driver.is_capturing(stream) }
    }

    fn side_stream(&self) -> Result<Stream> {
        Ok(*match &mut *self.side_stream.lock() {
            Some(stream) => stream,
            empty => empty.insert(self.driver.create_stream()?),
        })
    }

    pub(super) fn build<A: Arguments>(self: &Arc<Self>, source: &Source<A>) -> Result<Kernel<D, A>> {
        let text = source.text(self.compiler.prelude());
        let key = Key::new(&[&self.compiler.identity(), &text]);
        let shared = self.loaded.lock().get(&key).and_then(Weak::upgrade);
        let function = match shared {
            Some(function) => function,
            None => {
                let image = self.image(&key, &source.entry, &text)?;
                let entry = CString::new(source.entry.as_str()).expect("entry names are identifiers");
                // SAFETY: the image came from this compiler, now or through the checksummed cache.
                let function = unsafe { self.driver.load(&image, &entry, source.shared_bytes)? };
                let function = Arc::new(Loaded(Some(function), self.clone()));
                let mut loaded = self.loaded.lock();
                loaded.retain(|_, function| function.strong_count() > 0);
                loaded.insert(key, Arc::downgrade(&function));
                function
            }
        };
        let (threads, shared_bytes) = (source.threads as u32, source.shared_bytes as u32);
        Ok(Kernel { function, threads, shared_bytes, arguments: PhantomData })
    }

    fn image(&self, key: &Key, entry: &str, text: &str) -> Result<Vec<u8>> {
        if let Some(image) = self.cache.as_ref().and_then(|cache| cache.load(key)) {
            log!(Info, "found {entry} in the cache");
            return Ok(image);
        }
        let start = Instant::now();
        let image = self.compiler.compile(text).map_err(|error| error.about(entry))?;
        log!(Info, "compiled {entry} in {:.0?} with {}", start.elapsed(), self.compiler.identity());
        if let Some(cache) = &self.cache {
            cache.store(key, &image);
        }
        Ok(image)
    }

    pub(super) fn scratch(self: &Arc<Self>, bytes: usize) -> Result<Scratch<D>> {
        Ok(Scratch { pointer: self.allocate(bytes)?, runtime: self.clone() })
    }

    /// Scratch that holds a copy of the bytes.
    pub(super) fn upload(self: &Arc<Self>, bytes: &[u8]) -> Result<Scratch<D>> {
        self.refuse_capture("the first application of a dense basis")?;
        let copy = self.scratch(bytes.len())?;
        // SAFETY: both arrays have this size, and the host's outlives the wait.
        unsafe { self.transfer(Memory::Device, copy.pointer, bytes.as_ptr(), bytes.len())? };
        self.synchronize().map(|()| copy)
    }

    pub(super) fn refuse_capture(&self, what: &str) -> Result<()> {
        ensure!(!self.is_capturing(), Capturing, "{what} cannot be part of a graph capture");
        Ok(())
    }
}

impl<D: Driver, A: Arguments> Kernel<D, A> {
    /// The launch with the words of these arguments, if one can have that many blocks.
    pub(super) fn call(&self, blocks: usize, words: Words, after: Option<usize>) -> Option<Call<D>> {
        let launch = Launch { blocks: blocks as u32, threads: self.threads, shared_bytes: self.shared_bytes };
        let fits = blocks <= self.function.1.driver.capabilities().max_blocks;
        fits.then(|| Call { function: self.function.clone(), launch, words, after })
    }

    /// # Safety
    /// The kernel stays within valid memory, given these arguments and blocks.
    pub(super) unsafe fn launch(&self, blocks: usize, arguments: A) -> Result<()> {
        // SAFETY: the requirements are this method's.
        unsafe { self.launch_in_parts(blocks, usize::MAX, arguments) }
    }

    /// # Safety
    /// As for [`Kernel::launch`], where no launch has more blocks than `at_once`.
    pub(super) unsafe fn launch_in_parts(&self, blocks: usize, at_once: usize, mut arguments: A) -> Result<()> {
        let (function, runtime) = (self.function.get(), &self.function.1);
        let driver = &runtime.driver;
        let limit = driver.capabilities().max_blocks.min(at_once);
        (0..blocks).step_by(limit).try_for_each(|first_block| {
            let blocks = limit.min(blocks - first_block) as u32;
            let launch = Launch { blocks, threads: self.threads, shared_bytes: self.shared_bytes };
            // SAFETY: the kernel's signature was written from `A`, and the stream is alive.
            arguments.with_pointers(first_block, |pointers| unsafe {
                driver.launch(runtime.stream(), function, launch, pointers)
            })
        })
    }
}

impl<D: Driver> Drop for Scratch<D> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from this driver, and this is its only owner.
        unsafe { self.runtime.driver.free(self.pointer) }
    }
}

// SAFETY: `Driver` promises the same.
unsafe impl<D: Driver> Device for Runtime<D> {
    fn allocate(&self, bytes: usize) -> Result<*mut u8> {
        let described = |cause: Error| cause.about(&format!("cannot allocate {bytes} bytes of device memory"));
        self.driver.allocate(bytes).map_err(described)
    }

    unsafe fn free(&self, pointer: *mut u8) {
        // SAFETY: the requirements are this method's.
        unsafe { self.driver.free(pointer) }
    }

    unsafe fn transfer(&self, to: Memory, target: *mut u8, source: *const u8, bytes: usize) -> Result<()> {
        log!(Debug, "copying {bytes} bytes to the {to}");
        // SAFETY: the requirements are this method's, and the stream is alive.
        unsafe { self.driver.transfer(self.stream(), to, Runs::one(source, target, bytes)) }
    }

    fn can_address(&self, memory: Memory, pointer: *const u8) -> bool {
        self.driver.can_address(memory, pointer)
    }

    fn synchronize(&self) -> Result<()> {
        self.refuse_capture("waiting for the device")?;
        // SAFETY: the stream is alive.
        unsafe { self.driver.synchronize(self.stream()) }
    }

    unsafe fn set_stream(&self, stream: Stream) -> Result<()> {
        let mut current = self.stream.write();
        // SAFETY: the caller keeps both streams alive.
        unsafe {
            // A capture cannot wait for work outside it; whoever launches the graph orders it.
            if *current != stream && !self.driver.is_capturing(*current) && !self.driver.is_capturing(stream) {
                self.driver.order(*current, stream)?;
            }
        }
        *current = stream;
        Ok(())
    }

    fn is_capturing(&self) -> bool {
        self.is_recording(self.stream())
    }

    fn link(&self) -> Option<&dyn Link> {
        Some(self)
    }
}

// SAFETY: `Driver` promises the same.
unsafe impl<D: Driver> Link for Runtime<D> {
    fn allocate_pinned(&self, bytes: usize) -> Result<*mut u8> {
        let described = |cause: Error| cause.about(&format!("cannot allocate {bytes} bytes of pinned host memory"));
        self.driver.allocate_pinned(bytes).map_err(described)
    }

    unsafe fn free_pinned(&self, pointer: *mut u8) {
        // SAFETY: the requirements are this method's.
        unsafe { self.driver.free_pinned(pointer) }
    }

    unsafe fn copy(&self, to: Memory, runs: Runs) -> Result<()> {
        log!(Debug, "copying {} x {} bytes to the {to}, beside the stream", runs.count, runs.bytes);
        // SAFETY: the requirements are this method's, and the stream is ours.
        unsafe { self.driver.transfer(self.side_stream()?, to, runs) }
    }

    fn meet(&self) -> Result<()> {
        let (main, side) = (self.stream(), self.side_stream()?);
        // SAFETY: both streams are alive.
        unsafe { self.driver.order(side, main).and_then(|()| self.driver.order(main, side)) }
    }
}

impl<D: Driver> Drop for Runtime<D> {
    fn drop(&mut self) {
        if let Some(stream) = self.side_stream.get_mut().take() {
            // SAFETY: the stream is ours.
            unsafe { self.driver.destroy_stream(stream) }
        }
    }
}
