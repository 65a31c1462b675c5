//! Pointwise functions.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;

use super::buffer::sumfact_buffer;
use super::context::sumfact_context;
use super::handles::{self, Handle, get, get_optional};
use super::vector::sumfact_vector;
use super::{call, sumfact_status};
use crate::boundary::{array, choice, path, result_slot, text};
use crate::error::{Result, ensure};
use crate::operator::PerField;
use crate::spec::{Field, MAX_FIELDS};
use crate::{CFunction, FieldMode, Function, ScalarType, Signature, SourceFile};

/// A pointwise function.
pub struct sumfact_function;

impl Handle for sumfact_function {
    type Object = Function;
    const KIND: &'static str = "function";
}

/// A pointwise function as the CPU calls it, in libCEED's form. There is an array [value][point] for each input and
/// output. It returns zero for success. Cast one whose arrays are of float or double.
pub type sumfact_function_pointer = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        points: i32,
        inputs: *const *const c_void,
        outputs: *const *mut c_void,
    ) -> c_int,
>;

/// An input or output of a function.
#[repr(C)]
pub struct sumfact_field {
    /// The name by which an operator sets it.
    pub name: *const c_char,
    /// Its values at one point.
    pub size: usize,
    /// How it gets to the points, or from them.
    pub mode: MaybeUninit<FieldMode>,
}

/// Describes a function. Members that are not needed may be zero.
#[repr(C)]
pub struct sumfact_function_info {
    /// The inputs, in the function's order.
    pub inputs: *const sumfact_field,
    /// Their number.
    pub input_count: usize,
    /// The outputs, in the function's order.
    pub outputs: *const sumfact_field,
    /// Their number.
    pub output_count: usize,
    /// The number of points in a call is a multiple of this. Zero counts as one.
    pub vector_length: usize,
    /// What the CPU calls.
    pub pointer: sumfact_function_pointer,
    /// The C or C++ file that a GPU compiles.
    pub source_path: *const c_char,
    /// The function's name in it.
    pub source_name: *const c_char,
    /// Where includes are looked for, after the including file's own folder.
    pub include_folders: *const *const c_char,
    /// Their number.
    pub include_folder_count: usize,
    /// Macros, each as NAME or NAME=VALUE.
    pub defines: *const *const c_char,
    /// Their number.
    pub define_count: usize,
}

/// # Safety
/// See the module.
unsafe fn fields(list: *const sumfact_field, count: usize, name: &str) -> Result<Vec<Field>> {
    ensure!(count <= MAX_FIELDS, SizeOverflow, "there are {count} {name}; the limit is {MAX_FIELDS}");
    // SAFETY: see the module.
    unsafe {
        let field = |field: &sumfact_field| {
            Ok(Field {
                name: text(field.name, "a field's name")?.to_owned(),
                size: field.size,
                mode: choice(field.mode, "a field's mode")?,
            })
        };
        array(list, count, name)?.iter().map(field).collect()
    }
}

/// Creates a function on F32 or F64 values. On a GPU its source is read here, and compiled at its first use.
/// Unless its context is writable, several threads, the library's own among them, may call it at once.
/// Ownership: new handle; `info->pointer` must stay callable while the function lives. Threads: any.
/// Errors: INVALID_ARGUMENT, SCALAR_TYPE, SIZE_OVERFLOW, SYSTEM if a source file cannot be read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_function_create(
    context: *mut sumfact_context,
    scalar: MaybeUninit<ScalarType>,
    info: *const sumfact_function_info,
    function: *mut *mut sumfact_function,
) -> sumfact_status {
    // SAFETY: see the module.
    call(|| unsafe {
        let (opened, slot, info) =
            (get(context, "context")?, result_slot(function, "function")?, &array(info, 1, "info")?[0]);
        let signature = Signature {
            inputs: fields(info.inputs, info.input_count, "inputs")?,
            outputs: fields(info.outputs, info.output_count, "outputs")?,
        };
        let source = || -> Result<SourceFile> {
            let folders = array(info.include_folders, info.include_folder_count, "include_folders")?
                .iter()
                .map(|&folder| path(folder, "an include folder"));
            let defines = array(info.defines, info.define_count, "defines")?
                .iter()
                .map(|&define| text(define, "a define").map(str::to_owned));
            let (path, name) =
                (path(info.source_path, "source_path")?, text(info.source_name, "source_name")?.to_owned());
            Ok(SourceFile {
                path,
                name,
                include_folders: folders.collect::<Result<_>>()?,
                defines: defines.collect::<Result<_>>()?,
            })
        };
        let given = CFunction {
            pointer: info.pointer,
            source: (!info.source_path.is_null()).then(source).transpose()?,
            vector_length: info.vector_length,
        };
        slot.write(handles::create(opened.context.c_function(choice(scalar, "scalar")?, signature, &given)?));
        Ok(())
    })
}

/// Releases the function.
/// Ownership: ends the handle. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_function_destroy(function: *mut sumfact_function) -> sumfact_status {
    call(|| handles::destroy(function, |_| Ok(())))
}

/// Gives the function the context that it gets from now on, in every operator, or none. Its contents may change
/// between calls. If `is_writable` is not zero, the buffer shows the function's writes afterwards, and the CPU calls
/// the function from one thread.
/// Ownership: the function keeps the buffer until it is replaced.
/// Threads: any; a call that is running may use either buffer. Errors: CONTEXT_MISMATCH.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_function_set_context(
    function: *mut sumfact_function,
    buffer: *mut sumfact_buffer,
    is_writable: c_int,
) -> sumfact_status {
    call(|| get(function, "function")?.set_context(get_optional(buffer, "buffer")?.as_deref(), is_writable != 0))
}

/// Evaluates the function alone, with a vector [value][point] for each input and each output.
/// Ownership: borrows. Threads: any. Errors: UNSUPPORTED, SIZE_OVERFLOW, FUNCTION, vector errors, backend errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_function_apply(
    function: *const sumfact_function,
    points: usize,
    inputs: *const *mut sumfact_vector,
    outputs: *const *mut sumfact_vector,
) -> sumfact_status {
    call(|| {
        let function = get(function, "function")?;
        let vectors = |list, fields: &[Field], name| {
            // SAFETY: see the module.
            unsafe { array(list, fields.len(), name)? }
                .iter()
                .map(|&vector: &*mut sumfact_vector| get(vector, name))
                .collect::<Result<PerField<_>>>()
        };
        let held = [
            vectors(inputs, &function.signature().inputs, "inputs")?,
            vectors(outputs, &function.signature().outputs, "outputs")?,
        ];
        let [inputs, outputs] =
            held.each_ref().map(|vectors| vectors.iter().map(|vector| &**vector).collect::<PerField<_>>());
        function.apply(points, &inputs, &outputs)
    })
}
