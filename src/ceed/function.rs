//! `CeedQFunction`.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use smallvec::SmallVec;

use super::api::{CeedQFunction, CeedVector, Handle, Object, api, check, count, destroy, items, query};
use super::operand::{announce_write, native, with_host_array};
use super::{Plugin, context};
use crate::boundary::{path, text};
use crate::error::{Result, ensure, error};
use crate::once::OnceTry;
use crate::spec::Field;
use crate::{Access, CFunction, FieldMode, Function, Memory, Scalar, Signature, SourceFile, Vector};

/// Made at first use, when the fields are final.
#[derive(Default)]
struct Adapted(OnceLock<Function>);

pub(super) unsafe extern "C" fn create<T: Scalar>(handle: CeedQFunction) -> c_int {
    let callbacks = [(c"Destroy", destroy::<CeedQFunction, Adapted> as *const ()), (c"Apply", apply::<T> as _)];
    // SAFETY: see the module. These are the signatures in ceed-impl.h.
    handle.respond(c"CeedQFunctionCreate", || unsafe { handle.install(Adapted::default(), &callbacks) })
}

/// The fields, and whether each has a mode that we know. The others count as having none.
pub(super) fn signature(handle: CeedQFunction) -> Result<(Signature, bool)> {
    let (api, mut counts, mut lists, mut is_known) = (api(), [0; 2], [null(); 2], true);
    // SAFETY: the handle is alive, and so are its fields.
    unsafe {
        let ([input_count, output_count], [inputs, outputs]) = (&mut counts, &mut lists);
        check((api.function_fields)(handle, input_count, inputs, output_count, outputs))?;
        let mut field = |&field: &*mut c_void| {
            let mode = match query(0, |mode| (api.function_field_mode)(field, mode))? {
                1 => FieldMode::Interp,
                2 => FieldMode::Grad,
                16 => FieldMode::Weight,
                other => {
                    is_known &= other == 0;
                    FieldMode::None
                }
            };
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
            [0, 1].map(|side| items(lists[side], counts[side]).iter().map(&mut field).collect::<Result<_>>());
        Ok((Signature { inputs: inputs?, outputs: outputs? }, is_known))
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

/// The function, with the context that it has now; `None` if another backend made that context.
///
/// # Safety
/// The handle is one of ours, and the result does not outlive it.
pub(super) unsafe fn current<'a, T: Scalar>(handle: CeedQFunction) -> Result<Option<&'a Function>> {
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
            own.c_function(T::TYPE, signature(handle)?.0, &function)
        })?;
        // Fortran's functions are called through a stub, with a context around their own. A GPU has neither.
        let data = match own.memory() {
            Memory::Host => Object::borrow(|data| (api.function_context)(handle, data))?,
            Memory::Device => query(Handle::NULL, |data| (api.function_inner_context)(handle, data))?,
        };
        let buffer = match data {
            _ if data == Handle::NULL => None,
            _ if data.ceed() != handle.ceed() => return Ok(None),
            _ => Some(
                data.data::<context::Adapted>()
                    .buffer
                    .lock()
                    .clone()
                    .ok_or_else(|| error!(Uninitialized, "the function's context has no data"))?,
            ),
        };
        function.set_context(buffer.as_ref(), query(true, |answer| (api.function_writes_context)(handle, answer))?)?;
        Ok(Some(function))
    }
}

/// Calls the function's pointer on host arrays, one more of which is leased at each level.
///
/// # Safety
/// The handles are alive, and the vectors are the function's inputs and then its outputs.
unsafe fn call_on_host<T: Scalar>(
    handle: CeedQFunction,
    points: i32,
    vectors: &[CeedVector],
    inputs: usize,
    arrays: &mut SmallVec<[*mut c_void; 32]>,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        let (api, host, access) = (
            api(),
            &handle.ceed().data::<Plugin>().host,
            if arrays.len() < inputs { Access::Read } else { Access::Write },
        );
        if let Some(&vector) = vectors.get(arrays.len()) {
            return with_host_array::<T>(host, vector, access, |vector| {
                arrays.push(vector.get::<T>(Memory::Host, Access::Read)?.cast());
                vector.restore().and_then(|()| call_on_host::<T>(handle, points, vectors, inputs, arrays))
            });
        }
        let pointer = query(None, |pointer| (api.function_pointer)(handle, pointer))?
            .ok_or_else(|| error!(NullArgument, "the function has no pointer"))?;
        let mut data = query(null_mut(), |data| (api.function_context_data)(handle, Memory::Host as c_int, data))?;
        let status = pointer(data, points, arrays.as_ptr().cast(), arrays.as_ptr().add(inputs));
        check((api.function_restore_context_data)(handle, &mut data))?;
        ensure!(status == 0, Function, "the pointwise function returned {status}");
        Ok(())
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
        let ours = |vectors: &[CeedVector]| {
            vectors
                .iter()
                .map(|&vector| Some(&**native(handle.ceed(), vector)?))
                .collect::<Option<SmallVec<[&Vector; 16]>>>()
        };
        // The delegate's operator lends host arrays, and reads them afterwards with no word to us.
        let results = ours(outputs).filter(|results| results.iter().all(|result| !result.is_borrowing(Memory::Host)));
        if let Some((sources, results)) = ours(inputs).zip(results)
            && let Some(function) = current::<T>(handle)?
        {
            function.apply(count(points as isize, "Q")?, &sources, &results)?;
            return outputs.iter().try_for_each(|&output| announce_write(output));
        }
        call_on_host::<T>(
            handle,
            points,
            &inputs.iter().chain(outputs).copied().collect::<SmallVec<[_; 32]>>(),
            inputs.len(),
            &mut SmallVec::new(),
        )
    })
}
