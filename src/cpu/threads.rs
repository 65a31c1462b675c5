//! A private thread pool, started by the first call that is large enough to use it.

use std::ops::Range;
use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::error::{Result, error};
use crate::host_buffer::HostBuffer;
use crate::once::OnceTry;
use crate::spec::share;

/// The least memory traffic that repays waking a thread.
pub(super) const BYTES_PER_THREAD: usize = 512 << 10;

pub(super) struct Threads {
    count: usize,
    /// With the process that has its threads: a forked child has none of them.
    pool: OnceLock<(rayon::ThreadPool, u32)>,
    /// One for each call that has run beside others.
    spare: Mutex<Vec<HostBuffer>>,
}

/// A pointer that threads share, each touching its own entries.
pub(super) struct Shared<T>(*mut T);

// SAFETY: the users of the pointer divide its entries among their threads.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    pub(super) fn new(pointer: *const u8) -> Self {
        Self(pointer.cast_mut().cast())
    }

    pub(super) fn at(&self, offset: usize) -> *mut T {
        self.0.wrapping_add(offset)
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // In a child, a lock of the pool's may be held by a thread that does not exist.
        std::mem::forget(self.pool.take().filter(|(_, process)| *process != std::process::id()));
    }
}

impl Threads {
    pub(super) fn new(count: usize) -> Self {
        Self { count, pool: OnceLock::new(), spare: Mutex::default() }
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// How many threads to use on `items` that together move `bytes`.
    pub(super) fn parts(&self, items: usize, bytes: usize) -> usize {
        self.count.min(items).min(bytes / BYTES_PER_THREAD).max(1)
    }

    /// Lends memory for what threads keep in their caches. All kernels of the context share it, and it is kept.
    pub(super) fn with_scratch<R>(&self, bytes: usize, work: impl FnOnce(*mut u8) -> Result<R>) -> Result<R> {
        let kept = self.spare.lock().pop().filter(|own| own.len() >= bytes);
        let scratch = kept.map_or_else(|| HostBuffer::new(bytes), Ok)?;
        let result = work(scratch.as_ptr());
        self.spare.lock().push(scratch);
        result
    }

    /// Calls `work` with the index and the items of each part.
    pub(super) fn split(&self, items: usize, parts: usize, work: impl Fn(usize, Range<usize>) + Sync) -> Result<()> {
        self.split_dyn(items, parts, &work)
    }

    // Not generic, so that rayon's machinery is compiled once.
    fn split_dyn(&self, items: usize, parts: usize, work: &(dyn Fn(usize, Range<usize>) + Sync)) -> Result<()> {
        if parts == 1 {
            work(0, 0..items);
            return Ok(());
        }
        let run = |part| work(part, share(items, parts, part));
        let (pool, process) = self.pool.get_or_try(|| {
            let builder =
                rayon::ThreadPoolBuilder::new().num_threads(self.count - 1).thread_name(|i| format!("sumfact-{i}"));
            let pool =
                builder.build().map_err(|cause| error!(System, "cannot start {} threads: {cause}", self.count))?;
            Ok((pool, std::process::id()))
        })?;
        // The caller takes a part, which spares two wake-ups.
        let share_out = || {
            pool.in_place_scope(|scope| {
                (1..parts).for_each(|part| scope.spawn(move |_| run(part)));
                run(0)
            })
        };
        if *process != std::process::id() {
            (0..parts).for_each(run);
        } else if rayon::current_thread_index().is_none() {
            share_out();
        } else {
            // A worker of the host's own pool would take up its other jobs while it waits, with our locks still held.
            std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, share_out).map(drop))
                .map_err(|cause| error!(System, "cannot start a thread: {cause}"))?;
        }
        Ok(())
    }
}
