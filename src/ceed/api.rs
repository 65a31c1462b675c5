//! The host's libCEED, found at run time. All that differs between 0.12 and 1.x is in this file.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::OnceLock;

use crate::CFunctionPointer;
use crate::boundary::{c_text, path};
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::guard::guard;
use crate::library::Library;

macro_rules! handles {
    ($($name:ident),*) => {$(
        /// One of libCEED's objects. A value exists only while the object does.
        #[derive(Clone, Copy, PartialEq)]
        #[repr(transparent)]
        pub(super) struct $name(*mut c_void);

        impl Handle for $name {
            const NULL: Self = Self(null_mut());
        }
    )*};
}

pub(super) trait Handle {
    const NULL: Self;
}

handles!(Ceed, CeedVector, CeedBasis, CeedElemRestriction, CeedQFunction, CeedQFunctionContext, CeedOperator);

type Pointer = *mut c_void;
pub(super) type Request = *mut Pointer;
type GetList = unsafe extern "C" fn(Ceed, *mut i32, *mut *const *const c_char) -> c_int;
type RestoreList = unsafe extern "C" fn(Ceed, *mut *const *const c_char) -> c_int;

pub(super) type Init = unsafe extern "C" fn(*const c_char, Ceed) -> c_int;
/// A backend function, cast from the signature that libCEED has for its name.
pub(super) type Callback = (&'static CStr, *const ());

type SetFunction = unsafe extern "C" fn(Ceed, *const c_char, *mut c_void, *const c_char, *const ()) -> c_int;
type Accessor<H> = unsafe extern "C" fn(H, *mut c_void) -> c_int;

/// How to reach the `Ceed` and the backend's data of one kind of object.
pub(super) struct Accessors<H> {
    get_data: Accessor<H>,
    set_data: Accessor<H>,
    destroy: unsafe extern "C" fn(*mut H) -> c_int,
    owner: Owner<H>,
}

enum Owner<H> {
    Itself,
    /// 1.0, where the getter would take a reference.
    Returned(unsafe extern "C" fn(H) -> Ceed),
    Got(Accessor<H>),
}

macro_rules! api {
    ($($field:ident = $symbol:literal $(| $older:literal)? ($($argument:ty),*);)*) => {
        pub(super) struct Api {
            $(pub(super) $field: unsafe extern "C" fn($($argument),*) -> c_int,)*
            /// The main branch reported 0.12 until 1.0 was released, so this goes by its symbols.
            pub(super) is_version_1: bool,
            /// The first `CeedRestrictionType`. It went from 1 to 0 as the types got a table of names, before 1.0.0.
            first_restriction_type: i32,
            /// Whether `CeedContextFieldType` has the numbers of 1.0.0, which are those that a GPU's functions are given.
            has_new_field_types: bool,
            pub(super) no_vector: CeedVector,
            pub(super) active_vector: CeedVector,
            pub(super) restriction_set_node_layout: Option<unsafe extern "C" fn(CeedElemRestriction, *const [i32; 3]) -> c_int>,
            pub(super) operator_points: Option<unsafe extern "C" fn(CeedOperator, *mut CeedElemRestriction, *mut CeedVector) -> c_int>,
            /// An operator's `CeedQFunctionAssemblyData`, which 0.12 keeps from backends.
            operator_assembly_data: Option<unsafe extern "C" fn(CeedOperator, *mut Pointer) -> c_int>,
            /// The requests that are no place for a result.
            plain_requests: [Request; 2],
            /// The source roots and the defines, which 0.12 does not tell.
            lists: Option<[(GetList, RestoreList); 2]>,
            /// Where a packaged libCEED has its headers, when its built-in source root is on the machine that built it.
            include_folder: Option<PathBuf>,
            raise: unsafe extern "C" fn(Ceed, *const c_char, c_int, *const c_char, c_int, *const c_char, ...) -> c_int,
            set_function: SetFunction,
            ceed: Accessors<Ceed>,
            vector: Accessors<CeedVector>,
            basis: Accessors<CeedBasis>,
            restriction: Accessors<CeedElemRestriction>,
            function: Accessors<CeedQFunction>,
            context: Accessors<CeedQFunctionContext>,
            operator: Accessors<CeedOperator>,
        }

        impl Api {
            fn bind(library: Library) -> Result<Self> {
                // SAFETY: each type is that of the declaration in ceed.h or ceed/backend.h.
                unsafe {
                    let newer = library.symbol::<SetFunction>("CeedSetBackendFunctionImpl");
                    let request = |name| library.symbol::<*const Request>(name).map(|request| *request);
                    let list = |name: &str| library.symbol(&format!("CeedGetJit{name}")).ok().zip(library.symbol(&format!("CeedRestoreJit{name}")).ok());
                    Ok(Self {
                        $($field: library.symbol($symbol)$(.or_else(|_| library.symbol($older)))??,)*
                        is_version_1: newer.is_ok(),
                        first_restriction_type: library.address("CeedRestrictionTypes").map_or(1, |_| 0),
                        has_new_field_types: library.address("CeedQFunctionContextRegisterByte").is_ok(),
                        no_vector: *library.symbol::<*const CeedVector>("CEED_VECTOR_NONE")?,
                        active_vector: *library.symbol::<*const CeedVector>("CEED_VECTOR_ACTIVE")?,
                        restriction_set_node_layout: library.symbol("CeedElemRestrictionSetLLayout").ok(),
                        operator_points: library.symbol("CeedOperatorAtPointsGetPoints").ok(),
                        operator_assembly_data: library.symbol("CeedOperatorGetQFunctionAssemblyData").ok(),
                        plain_requests: [request("CEED_REQUEST_IMMEDIATE")?, request("CEED_REQUEST_ORDERED")?],
                        lists: list("SourceRoots").zip(list("Defines")).map(Into::into),
                        include_folder: (library.file_of("CeedInit")?.ancestors().nth(2))
                            .map(|prefix| prefix.join("include/"))
                            .filter(|folder| folder.join("ceed/jit-source").is_dir()),
                        raise: library.symbol("CeedErrorImpl")?,
                        set_function: newer.or_else(|_| library.symbol("CeedSetBackendFunction"))?,
                        ceed: Accessors::bind(library, "")?,
                        vector: Accessors::bind(library, "Vector")?,
                        basis: Accessors::bind(library, "Basis")?,
                        restriction: Accessors::bind(library, "ElemRestriction")?,
                        function: Accessors::bind(library, "QFunction")?,
                        context: Accessors::bind(library, "QFunctionContext")?,
                        operator: Accessors::bind(library, "Operator")?,
                    })
                }
            }
        }
    };
}

api! {
    register = "CeedRegister"(*const c_char, Init, c_uint);
    add_source_root = "CeedAddJitSourceRoot"(Ceed, *const c_char);
    set_deterministic = "CeedSetDeterministic"(Ceed, bool);
    scalar_type = "CeedGetScalarType"(*mut c_int);
    vector_create = "CeedVectorCreate"(Ceed, isize, *mut CeedVector);
    vector_length = "CeedVectorGetLength"(CeedVector, *mut isize);
    vector_has_values = "CeedVectorHasValidArray"(CeedVector, *mut bool);
    vector_set_array = "CeedVectorSetArray"(CeedVector, c_int, c_int, *mut c_void);
    vector_get = "CeedVectorGetArray"(CeedVector, c_int, *mut *mut c_void);
    vector_get_read = "CeedVectorGetArrayRead"(CeedVector, c_int, *mut *mut c_void);
    vector_get_write = "CeedVectorGetArrayWrite"(CeedVector, c_int, *mut *mut c_void);
    vector_restore = "CeedVectorRestoreArray"(CeedVector, *mut *mut c_void);
    vector_restore_read = "CeedVectorRestoreArrayRead"(CeedVector, *mut *mut c_void);
    basis_components = "CeedBasisGetNumComponents"(CeedBasis, *mut i32);
    restriction_type = "CeedElemRestrictionGetType"(CeedElemRestriction, *mut i32);
    restriction_elements = "CeedElemRestrictionGetNumElements"(CeedElemRestriction, *mut i32);
    restriction_size = "CeedElemRestrictionGetElementSize"(CeedElemRestriction, *mut i32);
    restriction_components = "CeedElemRestrictionGetNumComponents"(CeedElemRestriction, *mut i32);
    restriction_stride = "CeedElemRestrictionGetCompStride"(CeedElemRestriction, *mut i32);
    restriction_len = "CeedElemRestrictionGetLVectorSize"(CeedElemRestriction, *mut isize);
    restriction_strides = "CeedElemRestrictionGetStrides"(CeedElemRestriction, *mut [i32; 3]);
    restriction_has_backend_strides = "CeedElemRestrictionHasBackendStrides"(CeedElemRestriction, *mut bool);
    restriction_set_element_layout = "CeedElemRestrictionSetELayout"(CeedElemRestriction, *const [i32; 3]);
    restriction_apply = "CeedElemRestrictionApply"(CeedElemRestriction, c_int, CeedVector, CeedVector, Request);
    restriction_block_size = "CeedElemRestrictionGetBlockSize"(CeedElemRestriction, *mut i32);
    restriction_points = "CeedElemRestrictionGetNumPoints"(CeedElemRestriction, *mut i32);
    restriction_create_strided = "CeedElemRestrictionCreateStrided"(Ceed, i32, i32, i32, isize, *const [i32; 3], *mut CeedElemRestriction);
    restriction_create_at_points = "CeedElemRestrictionCreateAtPoints"(Ceed, i32, i32, i32, isize, c_int, c_int, Pointer, *mut CeedElemRestriction);
    restriction_offsets = "CeedElemRestrictionGetOffsets"(CeedElemRestriction, c_int, *mut Pointer);
    restriction_restore_offsets = "CeedElemRestrictionRestoreOffsets"(CeedElemRestriction, *mut Pointer);
    context_size = "CeedQFunctionContextGetContextSize"(CeedQFunctionContext, *mut usize);
    function_counts = "CeedQFunctionGetNumArgs"(CeedQFunction, *mut i32, *mut i32);
    function_fields = "CeedQFunctionGetFields"(CeedQFunction, *mut i32, *mut *const Pointer, *mut i32, *mut *const Pointer);
    function_field_name = "CeedQFunctionFieldGetName"(Pointer, *mut *const c_char);
    function_field_size = "CeedQFunctionFieldGetSize"(Pointer, *mut i32);
    function_field_mode = "CeedQFunctionFieldGetEvalMode"(Pointer, *mut c_int);
    function_pointer = "CeedQFunctionGetUserFunction"(CeedQFunction, *mut Option<CFunctionPointer>);
    function_source_path = "CeedQFunctionGetSourcePath"(CeedQFunction, *mut *const c_char);
    function_kernel_name = "CeedQFunctionGetKernelName"(CeedQFunction, *mut *const c_char);
    function_vector_length = "CeedQFunctionGetVectorLength"(CeedQFunction, *mut i32);
    function_context = "CeedQFunctionGetContext"(CeedQFunction, *mut CeedQFunctionContext);
    function_inner_context = "CeedQFunctionGetInnerContext"(CeedQFunction, *mut CeedQFunctionContext);
    function_writes_context = "CeedQFunctionIsContextWritable"(CeedQFunction, *mut bool);
    operator_function = "CeedOperatorGetQFunction"(CeedOperator, *mut CeedQFunction);
    operator_fields = "CeedOperatorGetFields"(CeedOperator, *mut i32, *mut *const Pointer, *mut i32, *mut *const Pointer);
    operator_field_vector = "CeedOperatorFieldGetVector"(Pointer, *mut CeedVector);
    operator_field_basis = "CeedOperatorFieldGetBasis"(Pointer, *mut CeedBasis);
    operator_field_restriction = "CeedOperatorFieldGetElemRestriction"(Pointer, *mut CeedElemRestriction);
    operator_linearisation = "CeedOperatorLinearAssembleQFunctionBuildOrUpdate"(CeedOperator, *mut CeedVector, *mut CeedElemRestriction, Request);
    assembly_data_is_set_up = "CeedQFunctionAssemblyDataIsSetup"(Pointer, *mut bool);
    assembly_data_objects = "CeedQFunctionAssemblyDataGetObjects"(Pointer, *mut CeedVector, *mut CeedElemRestriction);
    assembly_data_is_stale = "CeedQFunctionAssemblyDataIsUpdateNeeded"(Pointer, *mut bool);
    assembly_data_set_stale = "CeedQFunctionAssemblyDataSetUpdateNeeded"(Pointer, bool);
    composite_count = "CeedOperatorCompositeGetNumSub" | "CeedCompositeOperatorGetNumSub"(CeedOperator, *mut i32);
    composite_parts = "CeedOperatorCompositeGetSubList" | "CeedCompositeOperatorGetSubList"(CeedOperator, *mut *const CeedOperator);
    operator_elements = "CeedOperatorGetNumElements"(CeedOperator, *mut i32);
    operator_quadrature_points = "CeedOperatorGetNumQuadraturePoints"(CeedOperator, *mut i32);
}

impl<H> Accessors<H> {
    /// # Safety
    /// `H` is the handle of that kind.
    unsafe fn bind(library: Library, kind: &str) -> Result<Self> {
        let data = if kind == "QFunctionContext" { "BackendData" } else { "Data" };
        let name = |function: &str| format!("Ceed{kind}{function}");
        // SAFETY: every kind has these signatures.
        unsafe {
            let owner = match library.symbol(&name("ReturnCeed")) {
                _ if kind.is_empty() => Owner::Itself,
                Ok(function) => Owner::Returned(function),
                Err(_) => Owner::Got(library.symbol(&name("GetCeed"))?),
            };
            Ok(Self {
                get_data: library.symbol(&name(&format!("Get{data}")))?,
                set_data: library.symbol(&name(&format!("Set{data}")))?,
                destroy: library.symbol(&name("Destroy"))?,
                owner,
            })
        }
    }
}

// SAFETY: the table holds function pointers and the address of a sentinel, none of which change.
unsafe impl Send for Api {}
// SAFETY: as for `Send`.
unsafe impl Sync for Api {}

static API: OnceLock<Api> = OnceLock::new();

/// Finds the libCEED that is already in the process. This never loads one.
pub(super) fn find() -> Result<&'static Api> {
    // Python and other plugin hosts load it with local scope, where only its name finds it.
    let mut libraries = [Library::global()].into_iter().chain(Library::loaded("libceed.so"));
    let library = libraries.find(|library| library.address("CeedRegister").is_ok()).ok_or_else(|| {
        error!(
            Unavailable,
            "this process has no libCEED: load libceed.so first, or link a static libCEED with -rdynamic so that \
             its symbols are exported"
        )
    })?;
    let api =
        Api::bind(library).map_err(|cause| cause.about("libCEED 0.12 or later must export all of its symbols"))?;
    Ok(API.get_or_init(|| api))
}

pub(super) fn api() -> &'static Api {
    API.get().expect("libCEED calls back only after it was found")
}

/// The status of a call into libCEED, whose error handler has already seen any failure.
pub(super) fn check(status: c_int) -> Result<()> {
    ensure!(status == 0, InvalidArgument, "libCEED refused a call with error {status}");
    Ok(())
}

/// Makes a call whose last argument receives the result.
pub(super) fn query<T>(mut result: T, call: impl FnOnce(*mut T) -> c_int) -> Result<T> {
    check(call(&mut result)).map(|()| result)
}

pub(super) fn count(value: isize, name: &str) -> Result<usize> {
    value.try_into().map_err(|_| error!(InvalidArgument, "{name} is {value}; expected at least 0"))
}

/// # Safety
/// The list has that many items, and outlives the result. An empty one may be null.
pub(super) unsafe fn items<'a, T>(list: *const T, count: i32) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count > 0 { unsafe { std::slice::from_raw_parts(list, count as usize) } } else { &[] }
}

/// `CeedRestrictionType`, in its order.
#[derive(Clone, Copy, PartialEq, strum::FromRepr)]
#[repr(i32)]
pub(super) enum RestrictionType {
    Standard,
    Oriented,
    CurlOriented,
    Strided,
    AtPoints,
}

impl Api {
    pub(super) fn type_of(&self, restriction: CeedElemRestriction) -> Result<RestrictionType> {
        // SAFETY: the restriction is alive.
        let number = query(0, |number| unsafe { (self.restriction_type)(restriction, number) })?;
        RestrictionType::from_repr(number - self.first_restriction_type)
            .ok_or_else(|| error!(Unsupported, "the restriction's type is {number}, which this plugin does not know"))
    }

    /// The operator's assembly data, if the host has set `CeedOperatorSetQFunctionAssemblyReuse`.
    pub(super) fn reused_assembly_data(&self, operator: CeedOperator) -> Result<Option<Pointer>> {
        let Some(get) = self.operator_assembly_data else { return Ok(None) };
        // SAFETY: the operator is alive, and owns the data.
        unsafe {
            let data = query(null_mut(), |data| get(operator, data))?;
            let is_stale = || query(true, |is_stale| (self.assembly_data_is_stale)(data, is_stale));
            // The flag has no getter. Without it, the data counts as stale however it is marked.
            let was_stale = is_stale()?;
            check((self.assembly_data_set_stale)(data, false))?;
            let reuses = !is_stale()?;
            check((self.assembly_data_set_stale)(data, was_stale)).map(|()| reuses.then_some(data))
        }
    }

    /// The request for a call that returns when it is done.
    pub(super) fn immediately(&self) -> Request {
        self.plain_requests[0]
    }

    /// Marks a request as done: our work is ordered by the stream.
    ///
    /// # Safety
    /// The request is a callback's argument.
    pub(super) unsafe fn complete(&self, request: Request) {
        if !request.is_null() && !self.plain_requests.contains(&request) {
            // SAFETY: any other request is the host's variable.
            unsafe { request.write(null_mut()) };
        }
    }

    /// The folders of includes, and the defines, for a function's source.
    pub(super) fn compiler_settings(&self, ceed: Ceed) -> Result<(Vec<PathBuf>, Vec<String>)> {
        let mut texts = [Vec::new(), Vec::new()];
        for ((get, restore), texts) in self.lists.into_iter().flatten().zip(&mut texts) {
            let (mut count, mut list) = (0, std::ptr::null());
            // SAFETY: the `Ceed` is alive, and the list is copied before it is restored.
            unsafe {
                check(get(ceed, &mut count, &mut list))?;
                *texts = items(list, count).iter().map(|&text| path(text, "a setting")).collect::<Result<_>>()?;
                check(restore(ceed, &mut list))?;
            }
        }
        let [mut folders, defines] = texts;
        folders.extend(self.include_folder.clone());
        let older = ["DOUBLE", "INT32", "BOOL"].into_iter().zip(1..).filter(|_| !self.has_new_field_types);
        let older = older.map(|(name, number)| format!("CEED_CONTEXT_FIELD_{name}=CeedContextFieldType({number})"));
        Ok((folders, older.chain(defines.iter().map(|define| define.to_string_lossy().into_owned())).collect()))
    }
}

/// The `CeedErrorType` that is nearest to ours.
fn error_code(error: &Error) -> c_int {
    match error.kind() {
        ErrorKind::Length | ErrorKind::SizeOverflow => 2,
        ErrorKind::NullArgument | ErrorKind::Uninitialized => 3,
        ErrorKind::InvalidArgument | ErrorKind::UnknownFlag | ErrorKind::Overlap => 4,
        ErrorKind::Leased | ErrorKind::NotLeased | ErrorKind::DestroyLeased => 5,
        ErrorKind::OutOfMemory | ErrorKind::Internal => -1,
        ErrorKind::Unsupported => -3,
        _ => -2,
    }
}

/// A libCEED object that can carry a backend's data and functions.
pub(super) trait Object: Handle + Copy + 'static {
    const KIND: &'static CStr;

    fn accessors() -> &'static Accessors<Self>;

    fn address(self) -> *mut c_void;

    fn ceed(self) -> Ceed {
        let mut ceed = Ceed(self.address());
        // SAFETY: the object is alive, and the getter cannot fail.
        unsafe {
            match Self::accessors().owner {
                Owner::Itself => {}
                Owner::Returned(function) => ceed = function(self),
                Owner::Got(function) => _ = function(self, (&raw mut ceed).cast()),
            }
        }
        ceed
    }

    /// Gives up a reference.
    fn release(mut self) {
        // SAFETY: the object is alive, or null, or one of libCEED's sentinels.
        unsafe { (Self::accessors().destroy)(&mut self) };
    }

    /// Calls a getter of an object that keeps the result alive. In 1.0 it gives a reference too, which is not needed.
    fn borrow(getter: impl FnOnce(*mut Self) -> c_int) -> Result<Self> {
        query(Self::NULL, getter).inspect(|found| {
            if api().is_version_1 {
                found.release();
            }
        })
    }

    /// Runs a callback's body, and hands any failure to the host's error handler.
    fn respond(self, function: &'static CStr, body: impl FnOnce() -> Result<()>) -> c_int {
        let Err(error) = guard(body) else { return 0 };
        let (code, message) = (error_code(&error), c_text(&error));
        // SAFETY: the format takes one string.
        unsafe {
            (api().raise)(
                self.ceed(),
                c"sumfact".as_ptr(),
                0,
                function.as_ptr(),
                code,
                c"%s".as_ptr(),
                message.as_ptr(),
            )
        };
        code
    }

    /// Makes the object one of ours.
    ///
    /// # Safety
    /// Each callback has the signature that libCEED has for its name, and expects this type of data.
    unsafe fn install<D>(self, data: D, callbacks: &[Callback]) -> Result<()> {
        // SAFETY: the object is alive, and the caller promises the signatures.
        unsafe {
            check((Self::accessors().set_data)(self, Box::into_raw(Box::new(data)).cast()))?;
            callbacks.iter().try_for_each(|(name, function)| {
                check((api().set_function)(self.ceed(), Self::KIND.as_ptr(), self.address(), name.as_ptr(), *function))
            })
        }
    }

    /// # Safety
    /// [`Object::install`] was given this type, and the result does not outlive the object.
    unsafe fn data<'a, D>(self) -> &'a D {
        // SAFETY: the caller's promise.
        unsafe { &*self.raw_data().cast() }
    }

    fn raw_data(self) -> *mut c_void {
        let mut data: *mut c_void = null_mut();
        // SAFETY: the object is alive, and the getter cannot fail.
        unsafe { (Self::accessors().get_data)(self, (&raw mut data).cast()) };
        data
    }
}

/// The `Destroy` callback of an object whose data is a `D`.
pub(super) unsafe extern "C" fn destroy<H: Object, D>(object: H) -> c_int {
    object.respond(c"Destroy", || {
        // SAFETY: `install` boxed this type, and libCEED destroys an object once.
        drop(unsafe { Box::from_raw(object.raw_data().cast::<D>()) });
        Ok(())
    })
}

macro_rules! objects {
    ($($handle:ident: $kind:literal, $field:ident;)*) => {$(
        impl Object for $handle {
            const KIND: &'static CStr = $kind;

            fn accessors() -> &'static Accessors<Self> {
                &api().$field
            }

            fn address(self) -> *mut c_void {
                self.0
            }
        }
    )*};
}

objects! {
    Ceed: c"Ceed", ceed;
    CeedVector: c"Vector", vector;
    CeedBasis: c"Basis", basis;
    CeedElemRestriction: c"ElemRestriction", restriction;
    CeedQFunction: c"QFunction", function;
    CeedQFunctionContext: c"QFunctionContext", context;
    CeedOperator: c"Operator", operator;
}

impl Ceed {
    /// Lets a packaged libCEED find its gallery's sources.
    pub(super) fn add_own_source_root(self) -> Result<()> {
        let root =
            api().include_folder.as_ref().and_then(|folder| CString::new(folder.as_os_str().as_encoded_bytes()).ok());
        // SAFETY: the `Ceed` is alive, and copies the string.
        root.map_or(Ok(()), |root| check(unsafe { (api().add_source_root)(self, root.as_ptr()) }))
    }
}
