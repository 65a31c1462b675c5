//! The libCEED plugin.
//!
//! # Safety
//! libCEED calls each callback with live objects, with the data that `install` put on them, and with pointers as
//! its documentation describes. This is the invariant behind each `unsafe` block in a callback.

mod api;
mod assembly;
mod basis;
mod context;
mod function;
mod operand;
mod operator;
mod restriction;
mod vector;

use std::ffi::{CStr, c_char, c_int};

use parking_lot::Mutex;

use self::api::{Ceed, Init, Object, api, check, query};
use crate::boundary::text;
use crate::error::Result;
use crate::guard::guard;
use crate::library::Library;
use crate::log::log;
use crate::{BackendKind, Context, Family, Layout, Memory, Resource, Scalar, Stream};

/// Above the number of every built-in backend, so that `/cpu/self` and `/gpu/cuda` keep their defaults.
const PRIORITY: u32 = 500;

/// What a `Ceed` of ours holds.
struct Plugin {
    context: Context,
    /// For what libCEED asks of the host alone: the blocks of a restriction.
    host: Context,
    /// The order in which libCEED's own backends for this processor lay out several elements.
    layout: Layout,
}

/// Adds `/cpu/self/sumfact`, `/gpu/cuda/sumfact` and `/gpu/hip/sumfact` to the libCEED in this process.
///
/// Call it before `CeedInit`. A second call does nothing.
pub fn register_ceed_backends() -> Result<()> {
    static IS_REGISTERED: Mutex<bool> = Mutex::new(false);
    macro_rules! resource {
        ($name:literal, $kind:ident) => {{
            unsafe extern "C" fn init(resource: *const c_char, ceed: Ceed) -> c_int {
                // SAFETY: see the module.
                ceed.respond($name, || unsafe { open(BackendKind::$kind, text(resource, "the resource")?, ceed) })
            }
            ($name, init as Init)
        }};
    }
    let resources: [(&CStr, Init); 3] = [
        resource!(c"/cpu/self/sumfact", Cpu),
        resource!(c"/gpu/cuda/sumfact", Cuda),
        resource!(c"/gpu/hip/sumfact", Hip),
    ];

    // The table of libCEED 0.12 and 1.0 has room for three more names, and no more.
    let mut is_registered = IS_REGISTERED.lock();
    if !*is_registered {
        let api = api::find()?;
        *is_registered = true;
        for (name, init) in resources {
            // SAFETY: libCEED copies the name, and this library is never unloaded.
            check(unsafe { (api.register)(name.as_ptr(), init, PRIORITY) })?;
        }
        log!(Info, "registered with libCEED {}", if api.is_version_1 { "1.x" } else { "0.12" });
    }
    Ok(())
}

/// # Safety
/// `ceed` is being initialised.
unsafe fn open(kind: BackendKind, resource: &str, ceed: Ceed) -> Result<()> {
    let mut resource = Resource::with_options(Some(kind), resource.split_once(':').map_or("", |(_, options)| options))?;
    // libCEED's hosts already fill the cores with ranks or threads.
    resource.threads.get_or_insert(1);
    // They also take the backend to be on the current device, where they put their own arrays.
    resource.rank_on_node = None;
    let context = Context::open(&resource)?;
    let (host, layout) = match context.memory() {
        Memory::Host => (context.clone(), Layout::ElementFastest),
        Memory::Device => (
            Context::open(&Resource { backend: Some(BackendKind::Cpu), simd: None, ..resource.clone() })?,
            Layout::ComponentMajor,
        ),
    };
    ceed.add_own_source_root()?;
    let is_deterministic = context.memory() == Memory::Host || resource.deterministic;
    let plugin = Plugin { context, host, layout };
    // SAFETY: the `Ceed` is alive, and the callbacks are those for its scalar type.
    unsafe {
        check((api().set_deterministic)(ceed, is_deterministic))?;
        match query(0, |scalar| (api().scalar_type)(scalar))? {
            0 => install::<f32>(plugin, ceed),
            _ => install::<f64>(plugin, ceed),
        }
    }
}

/// # Safety
/// `T` is libCEED's scalar type.
unsafe fn install<T: Scalar>(plugin: Plugin, ceed: Ceed) -> Result<()> {
    unsafe extern "C" fn prefer<const MEMORY: c_int>(memory: *mut c_int) -> c_int {
        // SAFETY: see the module.
        unsafe { memory.write(MEMORY) };
        0
    }
    let prefer = match plugin.context.memory() {
        Memory::Host => prefer::<{ Memory::Host as c_int }>,
        Memory::Device => prefer::<{ Memory::Device as c_int }>,
    };
    let mut callbacks = vec![
        (c"Destroy", api::destroy::<Ceed, Plugin> as *const ()),
        (c"GetPreferredMemType", prefer as _),
        (c"VectorCreate", vector::create::<T> as _),
        (c"BasisCreateTensorH1", basis::create_tensor::<T> as _),
        (c"BasisCreateH1", basis::create_dense::<T, { Family::H1 as i32 }> as _),
        (c"BasisCreateHdiv", basis::create_dense::<T, { Family::Hdiv as i32 }> as _),
        (c"BasisCreateHcurl", basis::create_dense::<T, { Family::Hcurl as i32 }> as _),
        (c"ElemRestrictionCreateBlocked", restriction::create::<T> as _),
        (c"ElemRestrictionCreateAtPoints", restriction::create::<T> as _),
        (c"ElemRestrictionCreate", restriction::create::<T> as _),
        (c"QFunctionCreate", function::create::<T> as _),
        (c"QFunctionContextCreate", context::create as _),
        (c"OperatorCreate", operator::create::<T, { operator::SINGLE }> as _),
        (c"CompositeOperatorCreate", operator::create::<T, { operator::COMPOSITE }> as _),
    ];
    callbacks.extend(
        api().operator_points.map(|_| (c"OperatorCreateAtPoints", operator::create::<T, { operator::AT_POINTS }> as _)),
    );
    callbacks.extend((plugin.context.memory() == Memory::Device).then_some((c"SetStream", set_stream as _)));
    // SAFETY: these are the signatures in ceed-impl.h.
    unsafe { ceed.install(plugin, &callbacks) }
}

/// The handle points to the stream, as it points to the queue on libCEED's SYCL backends.
unsafe extern "C" fn set_stream(ceed: Ceed, handle: *const Stream) -> c_int {
    // SAFETY: see the module. The host keeps the stream alive.
    ceed.respond(c"CeedSetStream", || unsafe { ceed.data::<Plugin>().context.set_stream(handle.read_unaligned()) })
}

/// Registers when the library is preloaded or linked. A host that opens it privately has not asked for that.
extern "C" fn register_on_load() {
    if Library::global().address("sumfact_ceed_register").is_ok()
        && let Err(error) = guard(register_ceed_backends)
    {
        log!(Info, "not registered on loading: {error}");
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = register_on_load;
