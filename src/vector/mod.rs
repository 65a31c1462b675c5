//! Vectors, whose values move between host and device only when needed.

mod algebra;
mod arrays;
mod buffer;
mod claims;
mod lease;
mod state;
mod storage;

use std::fmt;
use std::marker::PhantomData;

use parking_lot::Mutex;

pub use algebra::Norm;
pub use arrays::Ownership;
pub use buffer::Buffer;
pub(crate) use claims::Claim;
pub(crate) use lease::Lease;
pub use lease::{ReadGuard, WriteGuard};
pub use state::Access;
use state::State;
use storage::Storage;

use crate::context::Context;
use crate::error::{Result, checked_size, ensure, error};
use crate::host_buffer::{collected, copied};
use crate::scalar::{Scalar, ScalarType};
use crate::spec::Memory;

/// An array of one scalar type, on the host, on the device, or on both.
///
/// Access is checked at run time, as in a `RefCell`: there are any number of readers or one writer, and a call
/// that would break this rule fails with [`ErrorKind::Leased`](crate::ErrorKind::Leased).
///
/// ```
/// use sumfact::{Context, ErrorKind, ScalarType};
///
/// let context = Context::new("auto")?;
/// let vector = context.vector(ScalarType::F64, 3)?;
/// vector.write::<f64>()?.copy_from_slice(&[1.0, 2.0, 3.0]);
///
/// // A lease lasts until its guard is dropped.
/// let values = vector.read::<f64>()?;
/// assert_eq!(vector.fill(0.0).unwrap_err().kind(), ErrorKind::Leased);
/// drop(values);
///
/// vector.read_write::<f64>()?[0] += 10.0;
/// assert_eq!(vector.to_vec::<f64>()?, [11.0, 2.0, 3.0]);
/// # Ok::<(), sumfact::Error>(())
/// ```
pub struct Vector {
    state: Mutex<State>,
    context: Context,
    scalar: ScalarType,
    len: usize,
    bytes: usize,
}

impl Context {
    /// Creates a vector with no values yet. Memory is allocated on each side when that side is first used.
    pub fn vector(&self, scalar: ScalarType, len: usize) -> Result<Vector> {
        let bytes = checked_size("the vector's size in bytes", &[len, scalar.size()])?;
        Ok(Vector::new(self, scalar, len, bytes))
    }

    /// Zeroes entries of an array.
    ///
    /// # Safety
    /// They are leased for writing in the backend's memory.
    pub(crate) unsafe fn zero(&self, scalar: ScalarType, len: usize, start: *mut u8) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise, and a fill has no inputs.
        unsafe { self.backend().map(crate::spec::MapOp::Fill(0.0.into()), scalar, len, start, [std::ptr::null(); 2]) }
    }

    /// A vector of any type with those real values.
    pub(crate) fn vector_of_reals(
        &self,
        scalar: ScalarType,
        values: impl ExactSizeIterator<Item = f64>,
    ) -> Result<Vector> {
        crate::scalar::with_scalar!(scalar, T => self.vector_from(&collected(values.map(|value| T::narrow(value.into())))?))
    }

    /// Zeros on the host, whose pages are untouched until they are used.
    pub(crate) fn host_zeros(&self, scalar: ScalarType, len: usize) -> Result<Vector> {
        let vector = self.vector(scalar, len)?;
        // Fresh host storage is zeroed.
        vector.lease(Memory::Host, Access::Write)?.finish()?;
        Ok(vector)
    }

    /// Zeros that stay in one memory. On the host of a device, they are pinned.
    pub(crate) fn zeros_in(&self, memory: Memory, scalar: ScalarType, len: usize) -> Result<Vector> {
        let vector = self.vector(scalar, len)?;
        if memory == Memory::Device {
            let lease = vector.lease(memory, Access::Write)?;
            // SAFETY: the vector is leased on the device.
            unsafe { self.zero(scalar, len, lease.pointer())? };
            return lease.finish().map(|()| vector);
        }
        let Some(link) = self.backend().device().and_then(|device| device.link()).filter(|_| len > 0) else {
            return self.host_zeros(scalar, len);
        };
        let pointer = link.allocate_pinned(vector.bytes)?;
        // SAFETY: the allocation has that size, and nothing else owns it.
        let storage = unsafe {
            pointer.write_bytes(0, vector.bytes);
            Storage::pinned(self, pointer)
        };
        vector.state.lock().replace(self, Memory::Host, || storage)?;
        Ok(vector)
    }

    /// Creates a vector with a copy of the values.
    pub fn vector_from<T: Scalar>(&self, values: &[T]) -> Result<Vector> {
        let vector = self.vector(T::TYPE, values.len())?;
        vector.copy_from_slice(values)?;
        Ok(vector)
    }
}

impl Vector {
    fn new(context: &Context, scalar: ScalarType, len: usize, bytes: usize) -> Self {
        Self { state: Mutex::new(State::new(bytes)), context: context.clone(), scalar, len, bytes }
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The type of the entries.
    pub fn scalar(&self) -> ScalarType {
        self.scalar
    }

    /// The context that the vector belongs to.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Whether the vector has values.
    pub fn is_written(&self) -> bool {
        self.state.lock().is_written()
    }

    /// Whether anyone holds a lease.
    pub fn is_leased(&self) -> bool {
        self.state.lock().is_leased()
    }

    /// A counter that grows with every write.
    pub fn version(&self) -> u64 {
        self.state.lock().version
    }

    /// The version, unless a graph may change the values behind it.
    pub(crate) fn sure_version(&self) -> Option<u64> {
        let state = self.state.lock();
        (!(state.in_graph && state.graph_writes)).then_some(state.version)
    }

    /// Leases the values on the host for reading.
    pub fn read<T: Scalar>(&self) -> Result<ReadGuard<'_, T>> {
        self.guard(Access::Read)
    }

    /// Leases the host array so that every entry can be written. The old values are not brought over.
    pub fn write<T: Scalar>(&self) -> Result<WriteGuard<'_, T>> {
        self.guard(Access::Write).map(WriteGuard)
    }

    /// Leases the values on the host for reading and writing.
    pub fn read_write<T: Scalar>(&self) -> Result<WriteGuard<'_, T>> {
        self.guard(Access::ReadWrite).map(WriteGuard)
    }

    /// Copies the values out.
    pub fn to_vec<T: Scalar>(&self) -> Result<Vec<T>> {
        copied(&self.read()?)
    }

    /// Leases the array in either memory until [`Vector::restore`].
    ///
    /// A device array is ready for work queued on the context's stream; the call does not wait for it.
    pub fn get<T: Scalar>(&self, memory: Memory, access: Access) -> Result<*mut T> {
        self.check_scalar(T::TYPE, "the vector")?;
        Ok(self.lend(memory, access)?.cast())
    }

    fn lend(&self, memory: Memory, access: Access) -> Result<*mut u8> {
        let mut state = self.state.lock();
        let pointer = self.acquire(&mut state, memory, access)?;
        state.lent += 1;
        Ok(pointer)
    }

    /// Ends one lease from [`Vector::get`].
    pub fn restore(&self) -> Result<()> {
        let mut state = self.state.lock();
        state.lent = state.lent.checked_sub(1).ok_or_else(|| error!(NotLeased, "restore has no matching get"))?;
        state.release(&self.context, true)
    }

    /// Brings the values into one memory now, rather than at their next use there.
    pub fn sync(&self, memory: Memory) -> Result<()> {
        self.lease(memory, Access::Read).map(drop)
    }

    fn guard<T: Scalar>(&self, access: Access) -> Result<ReadGuard<'_, T>> {
        self.check_scalar(T::TYPE, "the vector")?;
        let mut lease = self.lease(Memory::Host, access)?;
        lease.counts_as_written = true;
        Ok(ReadGuard(lease, PhantomData))
    }

    fn acquire(&self, state: &mut State, memory: Memory, access: Access) -> Result<*mut u8> {
        let pointer = state.acquire(&self.context, memory, access)?;
        if memory == Memory::Device && self.context.is_capturing() {
            state.graph_writes = (state.in_graph && state.graph_writes) || access != Access::Read;
            state.in_graph = true;
        }
        Ok(pointer)
    }

    fn lease(&self, memory: Memory, access: Access) -> Result<Lease<'_>> {
        let pointer = self.acquire(&mut self.state.lock(), memory, access)?;
        Ok(Lease { vector: self, pointer, counts_as_written: false })
    }

    /// Leases the vector where the backend computes, as the argument of that name.
    pub(crate) fn operand(&self, access: Access, name: &str) -> Result<Lease<'_>> {
        self.operand_in(self.context.memory(), access, name)
    }

    /// Leases an output of which only a part may be written. If the vector has no values yet, the rest is zeroed.
    pub(crate) fn output(&self, is_read: bool, is_partial: bool, name: &str) -> Result<Lease<'_>> {
        let is_fresh = is_partial && !is_read && !self.is_written();
        let lease = self.operand(Access::of_output(is_read || (is_partial && !is_fresh)), name)?;
        if is_fresh {
            // SAFETY: the vector is leased in the backend's memory.
            unsafe { self.context.zero(self.scalar, self.len, lease.pointer())? };
        }
        Ok(lease)
    }

    pub(crate) fn operand_in(&self, memory: Memory, access: Access, name: &str) -> Result<Lease<'_>> {
        self.lease(memory, access).map_err(|error| error.about(name))
    }

    /// Refuses a vector of another context or type, or with fewer entries than are needed.
    pub(crate) fn check_operand(&self, context: &Context, scalar: ScalarType, needed: usize, name: &str) -> Result<()> {
        context.check_same(&self.context, name)?;
        self.check_scalar(scalar, name)?;
        ensure!(self.len >= needed, Length, "{name} has {} entries; at least {needed} are needed", self.len);
        Ok(())
    }

    /// Refuses now an access that would be refused later.
    pub(crate) fn check_access(&self, access: Access) -> Result<()> {
        self.state.lock().check_access(access)
    }

    pub(crate) fn check_scalar(&self, expected: ScalarType, name: &str) -> Result<()> {
        ensure!(self.scalar == expected, ScalarType, "{name} holds {}; expected {expected}", self.scalar);
        Ok(())
    }

    fn addresses(&self) -> [Option<usize>; 2] {
        let state = self.state.lock();
        [Memory::Host, Memory::Device].map(|memory| Some(state.storage(memory)?.pointer.addr()))
    }

    /// The addresses of the first `len` entries, in each memory that has an array.
    pub(crate) fn extents(&self, len: usize) -> impl Iterator<Item = std::ops::Range<usize>> + use<> {
        let bytes = len * self.scalar.size();
        self.addresses()
            .into_iter()
            .flatten()
            .filter(move |_| bytes > 0)
            .map(move |start| start..start.saturating_add(bytes))
    }

    /// Each pair of addresses at which the two vectors have arrays. A vector and itself have one pair, arrays or not.
    pub(crate) fn array_pairs(&self, other: &Self) -> impl Iterator<Item = [usize; 2]> + use<> {
        let [ours, theirs] =
            [self, other].map(|own| if std::ptr::eq(self, other) { [Some(0), None] } else { own.addresses() });
        (0..4).filter_map(move |pair| Some([ours[pair / 2]?, theirs[pair % 2]?]))
    }

    /// The start of each pair of arrays in which the first `len` entries meet the first `other_len` of `other`.
    fn overlaps(&self, len: usize, other: &Self, other_len: usize) -> impl Iterator<Item = (usize, usize)> {
        let (bytes, other_bytes) = (len * self.scalar.size(), other_len * other.scalar.size());
        let pairs = self.array_pairs(other).map(<(usize, usize)>::from);
        pairs.filter(move |&(a, b)| a.max(b) < a.saturating_add(bytes).min(b.saturating_add(other_bytes)))
    }

    /// Refuses an output whose first `len` entries meet the first `input_len` of the input.
    pub(crate) fn check_disjoint(&self, len: usize, input: &Self, input_len: usize) -> Result<()> {
        ensure!(
            !std::ptr::eq(self, input) || len == 0 || input_len == 0,
            Overlap,
            "input and output are the same vector"
        );
        ensure!(
            self.overlaps(len, input, input_len).next().is_none(),
            Overlap,
            "the {input_len} entries read from the input overlap the {len} written to the output"
        );
        Ok(())
    }
}

impl Drop for Vector {
    fn drop(&mut self) {
        // The host array is about to be freed, by us or by its lender. A failed device copies nothing more.
        let _ = self.state.get_mut().finish_upload(&self.context);
    }
}

impl fmt::Debug for Vector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} vector of {} {}", self.context.backend_name(), self.len, self.scalar)
    }
}
