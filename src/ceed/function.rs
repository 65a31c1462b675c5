//! `CeedQFunction`.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null;
use std::sync::OnceLock;

use super::api::{Ceed, CeedQFunction, CeedVector, Handle, Object, api, check, count, destroy, items, query};
use super::operand::with_operand;
use super::{Plugin, context};
use crate::boundary::{path, text};
use crate::error::{Result, ensure, error};
use crate::once::OnceTry;
use crate::operator::PerField;
use crate::spec::Field;
use crate::{Access, CFunction, FieldMode, Function, Memory, Modes, Scalar, Signature, SourceFile, Vector};

/// Made at first use, when the fields are final.
#[derive(Default)]
struct Adapted(OnceLock<Function>);

pub(super) unsafe extern "C" fn create<T: Scalar>(handle: CeedQFunction) -> c_int {
    let callbacks = [(c"Destroy", destroy::<CeedQFunction, Adapted> as *const ()), (c"Apply", apply::<T> as _)];
    // SAFETY: see the module. These are the signatures in ceed-impl.h.
    handle.respond(c"CeedQFunctionCreate", || unsafe { handle.install(Adapted::default(), &callbacks) })
}

fn signature(handle: CeedQFunction) -> Result<Signature> {
    let (api, mut counts, mut lists) = (api(), [0; 2], [null(); 2]);
    // SAFETY: the handle is alive, and so are its fields.
    unsafe {
        let ([input_count, output_count], [inputs, outputs]) = (&mut counts, &mut lists);
        check((api.function_fields)(handle, input_count, inputs, output_count, outputs))?;
        let field = |&field: &*mut c_void| {
            let mode = query(0, |mode| (api.function_field_mode)(field, mode))?;
            let mode = FieldMode::of(Modes::from_bits_retain(mode as u32))
                .ok_or_else(|| error!(UnknownFlag, "a field has the mode {mode}"))?;
            let name = String::from_utf8_lossy(
                std::ffi::CStr::from_ptr(query(null(), |name| (api.function_field_name)(field, name))?).to_bytes(),
            );
            Ok(Field {
                name: name.into_owned(),
                size: count(query(0, |size| (api.function_field_size)(field, size))? as isize, "a field's size")?,
                mode,
            })
        };
        let [inputs, outputs] =
            [0, 1].map(|side| items(lists[side], counts[side]).iter().map(field).collect::<Result<_>>());
        Ok(Signature { inputs: inputs?, outputs: outputs? })
    }
}

/// # Safety
/// The handle is alive.
unsafe fn source(handle: CeedQFunction) -> Result<SourceFile> {
    let api = api();
    // SAFETY: the strings live as long as the handle.
    unsafe {
        let file: *const c_char = query(null(), |file| (api.function_source_path)(handle, file))?;
        ensure!(!file.is_null(), NullArgument, "a CeedQFunction needs a source file to run on a GPU");
        let name =
            text(query(null(), |name| (api.function_kernel_name)(handle, name))?, "the function's name")?.to_owned();
        let (include_folders, defines) = api.compiler_settings(handle.ceed())?;
        Ok(SourceFile { path: path(file, "the source")?, name, include_folders, defines })
    }
}

/// The function, with the context that it has now.
///
/// # Safety
/// The handle is one of ours, and the result does not outlive it.
pub(super) unsafe fn current<'a, T: Scalar>(handle: CeedQFunction) -> Result<&'a Function> {
    let api = api();
    // SAFETY: the caller's promise. The host promises libCEED what `c_function` requires.
    unsafe {
        let own = &handle.ceed().data::<Plugin>().context;
        let function = handle.data::<Adapted>().0.get_or_try(|| {
            let function = CFunction {
                pointer: query(None, |pointer| (api.function_pointer)(handle, pointer))?,
                source: (own.memory() == Memory::Device).then(|| source(handle)).transpose()?,
                vector_length: count(
                    query(0, |length| (api.function_vector_length)(handle, length))? as isize,
                    "the vector length",
                )?,
            };
            own.c_function(T::TYPE, signature(handle)?, &function)
        })?;
        // Fortran's functions are called through a stub, with a context around their own. A GPU has neither.
        let data = match own.memory() {
            Memory::Host => Object::borrow(|data| (api.function_context)(handle, data))?,
            Memory::Device => query(Handle::NULL, |data| (api.function_inner_context)(handle, data))?,
        };
        let buffer = match data {
            _ if data == Handle::NULL => None,
            _ if data.ceed() != handle.ceed() => {
                return Err(error!(ContextMismatch, "the function's context belongs to another Ceed"));
            }
            _ => Some(
                data.data::<context::Adapted>()
                    .buffer
                    .lock()
                    .clone()
                    .ok_or_else(|| error!(Uninitialized, "the function's context has no data"))?,
            ),
        };
        function.set_context(buffer.as_ref(), query(true, |answer| (api.function_writes_context)(handle, answer))?)?;
        Ok(function)
    }
}

/// Runs the body on all of the vectors, of which one more is taken at each level.
///
/// # Safety
/// The `Ceed` is one of ours, and the handles are alive.
unsafe fn with_operands<T: Scalar>(
    ceed: Ceed,
    handles: &[(CeedVector, Access)],
    taken: &[&Vector],
    body: &dyn Fn(&[&Vector]) -> Result<()>,
) -> Result<()> {
    let Some((&(handle, access), rest)) = handles.split_first() else { return body(taken) };
    // SAFETY: the caller's promise.
    unsafe {
        with_operand::<T>(ceed, handle, access, |vector| {
            with_operands::<T>(ceed, rest, &taken.iter().copied().chain([vector]).collect::<PerField<_>>(), body)
        })
    }
}

unsafe extern "C" fn apply<T: Scalar>(
    handle: CeedQFunction,
    points: i32,
    inputs: *const CeedVector,
    outputs: *const CeedVector,
) -> c_int {
    // SAFETY: see the module.
    handle.respond(c"CeedQFunctionApply", || unsafe {
        let (mut input_count, mut output_count) = (0, 0);
        check((api().function_counts)(handle, &mut input_count, &mut output_count))?;
        let (inputs, outputs) = (items(inputs, input_count), items(outputs, output_count));
        let handles =
            inputs.iter().map(|&own| (own, Access::Read)).chain(outputs.iter().map(|&own| (own, Access::Write)));
        let (function, points) = (current::<T>(handle)?, count(points as isize, "Q")?);
        with_operands::<T>(handle.ceed(), &handles.collect::<PerField<_>>(), &[], &|vectors| {
            function.apply(points, &vectors[..inputs.len()], &vectors[inputs.len()..])
        })
    })
}
