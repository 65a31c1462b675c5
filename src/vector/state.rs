//! The vector's state machine: which side is valid, who owns it, and who holds a lease.

use super::storage::Storage;
use crate::context::Context;
use crate::error::{Result, ensure};
use crate::spec::Memory;

/// What a lease allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(i32)]
pub enum Access {
    /// Reading, alongside any other readers.
    Read = 0,
    /// Writing every entry. The old values are not brought over, and need not exist.
    Write = 1,
    /// Reading and writing.
    ReadWrite = 2,
}

impl Access {
    /// The access to an output, given whether its old values are needed.
    pub(crate) fn of_output(keeps_old: bool) -> Self {
        if keeps_old { Self::ReadWrite } else { Self::Write }
    }
}

#[derive(Default)]
struct Side {
    storage: Option<Storage>,
    valid: bool,
}

pub(super) struct State {
    bytes: usize,
    /// Indexed by [`Memory`].
    sides: [Side; 2],
    readers: usize,
    writer: Option<Memory>,
    /// The leases that the caller ends with `restore`; guards and operations end their own.
    pub(super) lent: usize,
    pub(super) version: u64,
    /// A queued copy may still be reading the host array.
    uploading: bool,
    /// A captured graph uses the device array, and can run again without our knowing.
    pub(super) in_graph: bool,
    /// Such a graph writes it, so the version does not tell of every change.
    pub(super) graph_writes: bool,
}

fn other(memory: Memory) -> Memory {
    if memory == Memory::Host { Memory::Device } else { Memory::Host }
}

impl State {
    pub(super) fn new(bytes: usize) -> Self {
        let sides = Default::default();
        Self {
            bytes,
            sides,
            readers: 0,
            writer: None,
            lent: 0,
            version: 0,
            uploading: false,
            in_graph: false,
            graph_writes: false,
        }
    }

    pub(super) fn storage(&self, memory: Memory) -> Option<&Storage> {
        self.sides[memory as usize].storage.as_ref()
    }

    fn is_valid(&self, memory: Memory) -> bool {
        self.sides[memory as usize].valid
    }

    pub(super) fn is_written(&self) -> bool {
        self.bytes == 0 || self.sides.iter().any(|side| side.valid)
    }

    pub(super) fn is_leased(&self) -> bool {
        self.readers > 0 || self.writer.is_some()
    }

    pub(super) fn check_available(&self, access: Access) -> Result<()> {
        ensure!(self.writer.is_none(), Leased, "the vector is leased for writing; restore it first");
        ensure!(
            access == Access::Read || self.readers == 0,
            Leased,
            "the vector is leased for reading; restore it first"
        );
        Ok(())
    }

    pub(super) fn check_access(&self, access: Access) -> Result<()> {
        self.check_available(access)?;
        self.check_written(access)
    }

    fn check_written(&self, access: Access) -> Result<()> {
        ensure!(access == Access::Write || self.is_written(), Uninitialized, "the vector has never been written");
        Ok(())
    }

    pub(super) fn acquire(&mut self, context: &Context, memory: Memory, access: Access) -> Result<*mut u8> {
        self.check_available(access)?;
        let pointer = self.prepare(context, memory, access)?;
        match access {
            Access::Read => self.readers += 1,
            _ => self.writer = Some(memory),
        }
        Ok(pointer)
    }

    /// Ends a lease. A writer that failed passes `false`, so that its side does not become valid.
    pub(super) fn release(&mut self, context: &Context, wrote: bool) -> Result<()> {
        match self.writer.take() {
            Some(memory) if wrote => self.mark_written(context, memory)?,
            // It may have changed some values, and then the two sides would differ.
            Some(memory) if self.is_valid(memory) && !self.in_graph => self.sides[other(memory) as usize].valid = false,
            Some(_) => {}
            None => self.readers -= 1,
        }
        self.distrust_host_copy();
        Ok(())
    }

    /// Makes one side exist, and hold the values unless they are about to be overwritten.
    fn prepare(&mut self, context: &Context, memory: Memory, access: Access) -> Result<*mut u8> {
        if memory == Memory::Device {
            context.device("device memory")?;
        }
        if self.bytes == 0 {
            return Ok(std::ptr::dangling_mut::<u128>().cast());
        }
        self.check_written(access)?;
        if memory == Memory::Host && access != Access::Read {
            self.free_host_side(context)?;
        }
        let pointer = match &mut self.sides[memory as usize].storage {
            Some(storage) => storage.pointer,
            empty => empty.insert(Storage::allocate(context, memory, self.bytes)?).pointer,
        };
        if access != Access::Write && !self.is_valid(memory) {
            let device = context.device("device memory")?;
            ensure!(
                !device.is_capturing(),
                Capturing,
                "the vector's values are not on the {memory}, and cannot be moved there during a graph capture"
            );
            let source = self.storage(other(memory)).expect("a valid side has storage").pointer;
            // SAFETY: both sides hold `bytes`. A download is awaited here, and an upload before the host side changes.
            unsafe { device.transfer(memory, pointer, source, self.bytes)? };
            self.uploading = true;
            if memory == Memory::Host {
                self.finish_upload(context)?;
            }
            self.sides[memory as usize].valid = true;
        }
        Ok(pointer)
    }

    /// Makes it safe for the host array to change.
    fn free_host_side(&mut self, context: &Context) -> Result<()> {
        let is_recording = self.in_graph && context.is_capturing();
        ensure!(!is_recording, Capturing, "a vector in a graph cannot be written on the host during a capture");
        self.finish_upload(context)
    }

    /// Lets go of one side's array without bringing the values into it. They stay only if the other side has them.
    pub(super) fn forget(&mut self, context: &Context, memory: Memory) -> Result<()> {
        self.check_available(Access::Write)?;
        self.finish_upload(context)?;
        self.in_graph &= memory == Memory::Host;
        self.sides[memory as usize] = Side::default();
        Ok(())
    }

    pub(super) fn finish_upload(&mut self, context: &Context) -> Result<()> {
        if self.uploading {
            context.synchronize()?;
            self.uploading = false;
        }
        Ok(())
    }

    fn mark_written(&mut self, context: &Context, memory: Memory) -> Result<()> {
        self.sides[memory as usize].valid = true;
        self.sides[other(memory) as usize].valid = false;
        self.version += 1;
        if self.in_graph {
            // The next replay must see these values, and will not tell us when it runs.
            self.prepare(context, Memory::Device, Access::Read)?;
        }
        Ok(())
    }

    fn distrust_host_copy(&mut self) {
        if self.in_graph && self.readers == 0 && self.is_valid(Memory::Device) {
            self.sides[Memory::Host as usize].valid = false;
        }
    }

    /// Makes the caller's array the vector's values. `storage` is called only if nothing can fail any more.
    pub(super) fn replace(
        &mut self,
        context: &Context,
        memory: Memory,
        storage: impl FnOnce() -> Storage,
    ) -> Result<()> {
        self.check_available(Access::Write)?;
        match memory {
            Memory::Host => self.free_host_side(context)?,
            Memory::Device => self.in_graph = false,
        }
        self.sides[memory as usize].storage = Some(storage());
        // If the early upload for a graph fails, the host side stays valid, and the next use reports the failure.
        let _ = self.mark_written(context, memory);
        self.distrust_host_copy();
        Ok(())
    }

    /// Brings the values into the caller's array, and lets go of it.
    pub(super) fn take(&mut self, context: &Context, memory: Memory) -> Result<Storage> {
        self.check_available(Access::Write)?;
        self.prepare(context, memory, Access::ReadWrite)?;
        self.in_graph &= memory == Memory::Host;
        Ok(std::mem::take(&mut self.sides[memory as usize]).storage.expect("the caller checked that there is an array"))
    }
}
