//! Handles are numbers that are never used twice, so a stale or foreign one is detected without being followed.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::error::{Result, ensure, error};

/// An opaque C type, and the object behind its handles.
pub(super) trait Handle {
    type Object: Any + Send + Sync;
    const KIND: &'static str;
}

struct Registry {
    objects: BTreeMap<usize, (&'static str, Arc<dyn Any + Send + Sync>)>,
    next: usize,
}

/// The numbers look like aligned pointers, but are in no range that a process can map.
static REGISTRY: RwLock<Registry> = RwLock::new(Registry { objects: BTreeMap::new(), next: 0x5f << (usize::BITS - 8) });

pub(super) fn create<H: Handle>(object: H::Object) -> *mut H {
    share(Arc::new(object))
}

/// Another handle to an object that lives elsewhere too.
pub(super) fn share<H: Handle>(object: Arc<H::Object>) -> *mut H {
    let mut registry = REGISTRY.write();
    registry.next += 16;
    let number = registry.next;
    registry.objects.insert(number, (H::KIND, object));
    std::ptr::without_provenance_mut(number)
}

pub(super) fn get<H: Handle>(handle: *const H, name: &str) -> Result<Arc<H::Object>> {
    ensure!(!handle.is_null(), NullArgument, "{name} is null; expected a {}", H::KIND);
    let entry = REGISTRY.read().objects.get(&handle.addr()).cloned();
    let (kind, object) = entry
        .ok_or_else(|| error!(InvalidHandle, "{name} is {handle:p}, which was destroyed or never was a {}", H::KIND))?;
    object.downcast().map_err(|_| error!(InvalidHandle, "{name} is a {kind}; expected a {}", H::KIND))
}

pub(super) fn get_optional<H: Handle>(handle: *const H, name: &str) -> Result<Option<Arc<H::Object>>> {
    (!handle.is_null()).then(|| get(handle, name)).transpose()
}

/// Like `free`, this accepts null. The object lives on while a call on another thread uses it.
pub(super) fn destroy<H: Handle>(handle: *mut H, check: impl FnOnce(&H::Object) -> Result<()>) -> Result<()> {
    if !handle.is_null() {
        // Holding the object here lets it be dropped after the registry is unlocked.
        let object = get(handle, H::KIND)?;
        check(&object)?;
        REGISTRY.write().objects.remove(&handle.addr());
    }
    Ok(())
}
