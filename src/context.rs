//! Choosing a backend.

use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::backend::{Backend, Device, Stream};
use crate::cpu::Cpu;
use crate::error::{ErrorKind, Result, ensure, error};
use crate::gpu::Gpu;
use crate::gpu::cuda::Cuda;
use crate::gpu::hip::Hip;
use crate::log::log;
use crate::once::OnceTry;
use crate::spec::{BackendKind, Memory, Resource};

/// A backend on one device, from which vectors and bases are made.
///
/// Clones share the backend. Every object keeps its context alive, and may be used from any thread.
///
/// ```
/// use sumfact::{Context, Memory};
///
/// let context = Context::new("cpu:threads=2")?;
/// assert_eq!((context.backend_name(), context.memory()), ("cpu", Memory::Host));
///
/// // Objects work together only if they come from one context, or from its clones.
/// let vector = context.clone().vector_from(&[1.0, 2.0])?;
/// assert_eq!(vector.context(), &context);
/// assert_ne!(vector.context(), &Context::new("cpu:threads=2")?);
/// # Ok::<(), sumfact::Error>(())
/// ```
#[derive(Clone)]
pub struct Context(Arc<Shared>);

struct Shared {
    backend: Box<dyn Backend>,
    passed_over: Vec<String>,
    /// What works on tensors that a device leaves on the host.
    host: OnceLock<Cpu>,
    resource: Resource,
}

impl Context {
    /// Opens `auto`, `cpu`, `cuda` or `hip`, with options after a colon, as in `cuda:device=1`.
    ///
    /// A named backend that is missing is an error. Only `auto` moves on, and [`Context::description`] says why.
    pub fn new(resource: &str) -> Result<Self> {
        Self::open(&resource.parse()?)
    }

    /// Opens a resource that is already parsed.
    pub fn open(resource: &Resource) -> Result<Self> {
        let mut passed_over = Vec::new();
        let mut candidates =
            BackendKind::ALL.into_iter().filter(|&kind| resource.backend.is_none_or(|named| named == kind)).peekable();
        let backend = loop {
            let kind = candidates.next().expect("the last candidate ends the loop");
            match open_backend(kind, resource).map_err(|error| error.about(&kind.to_string())) {
                Err(error) if error.kind() == ErrorKind::Unavailable && candidates.peek().is_some() => {
                    passed_over.push(error.to_string());
                }
                result => break result?,
            }
        };
        let context =
            Self(Arc::new(Shared { backend, passed_over, host: OnceLock::new(), resource: resource.clone() }));
        log!(Info, "opened {}", context.description());
        Ok(context)
    }

    /// Wraps a backend of your own.
    pub fn from_backend(backend: impl Backend + 'static) -> Self {
        Self(Arc::new(Shared {
            backend: Box::new(backend),
            passed_over: Vec::new(),
            host: OnceLock::new(),
            resource: Resource::default(),
        }))
    }

    /// The backend's short name, such as `cuda`.
    pub fn backend_name(&self) -> &str {
        self.0.backend.name()
    }

    /// The backend and its device, then a line for each backend that `auto` passed over.
    pub fn description(&self) -> String {
        let passed_over: String = self.0.passed_over.iter().map(|reason| format!("\n  passed over {reason}")).collect();
        format!("{}: {}{passed_over}", self.backend_name(), self.0.backend.description())
    }

    /// The memory that the backend computes in.
    pub fn memory(&self) -> Memory {
        if self.0.backend.device().is_some() { Memory::Device } else { Memory::Host }
    }

    /// Queues later calls on the host's stream, behind the calls made so far.
    ///
    /// # Safety
    /// The stream belongs to this context's device. It lives until it is replaced, or until the context and all
    /// of its objects are gone.
    pub unsafe fn set_stream(&self, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise is the device's requirement.
        unsafe { self.device("streams")?.set_stream(stream) }
    }

    /// Waits for all calls made so far.
    pub fn synchronize(&self) -> Result<()> {
        self.0.backend.device().map_or(Ok(()), Device::synchronize)
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.0.backend
    }

    pub(crate) fn is_capturing(&self) -> bool {
        self.0.backend.device().is_some_and(Device::is_capturing)
    }

    /// What moves entries about within that memory.
    pub(crate) fn backend_in(&self, memory: Memory) -> Result<&dyn Backend> {
        Ok(if memory == self.memory() {
            self.backend()
        } else {
            self.0.host.get_or_try(|| Cpu::new(&Resource { simd: None, ..self.0.resource.clone() }))?
        })
    }

    pub(crate) fn device(&self, wanted: &str) -> Result<&dyn Device> {
        self.0
            .backend
            .device()
            .ok_or_else(|| error!(Unsupported, "the {} backend has no {wanted}", self.backend_name()))
    }

    pub(crate) fn check_same(&self, other: &Self, name: &str) -> Result<()> {
        ensure!(self == other, ContextMismatch, "{name} belongs to another context");
        Ok(())
    }
}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Context").field(&self.backend_name()).finish()
    }
}

fn open_backend(kind: BackendKind, resource: &Resource) -> Result<Box<dyn Backend>> {
    Ok(match kind {
        BackendKind::Cpu => Box::new(Cpu::new(resource)?),
        BackendKind::Cuda => Box::new(Gpu::<Cuda>::open(resource)?),
        BackendKind::Hip => Box::new(Gpu::<Hip>::open(resource)?),
    })
}

/// Describes each device of a backend, by index, or says why the backend is unavailable.
pub fn devices(kind: BackendKind) -> Result<Vec<String>> {
    match kind {
        BackendKind::Cpu => Ok(vec![Cpu::new(&Resource::with_options(Some(kind), "")?)?.description()]),
        BackendKind::Cuda => Gpu::<Cuda>::survey(),
        BackendKind::Hip => Gpu::<Hip>::survey(),
    }
}
