//! `CeedElemRestriction`. Element values are `[element][component][node]` on every resource, as libCEED's own
//! assembly code takes for granted.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use super::Plugin;
use super::api::{CeedElemRestriction, CeedVector, Handle, Object, api, check, count, destroy, query};
use super::operand::{with_host_array, with_operand};
use super::vector::memory;
use crate::boundary::Numbered;
use crate::error::{Result, ensure};
use crate::{Access, Buffer, Layout, Ownership, Restriction, RestrictionShape, RestrictionSpec, Scalar};

const ORIENTED: c_int = 2;
const CURL_ORIENTED: c_int = 3;
const STRIDED: c_int = 4;

pub(super) enum Adapted {
    /// With the array of offsets that it was given to own, which the host may go on reading.
    Native { restriction: Restriction, _given: Option<Buffer> },
    /// The delegate's oriented restriction, and its unsigned and unoriented forms.
    Oriented([CeedElemRestriction; 3]),
}

impl Drop for Adapted {
    fn drop(&mut self) {
        if let Self::Oriented(forms) = self {
            forms.iter().rev().for_each(|form| form.release());
        }
    }
}

pub(super) unsafe extern "C" fn create<T: Scalar>(
    number: c_int,
    mode: c_int,
    offsets: *mut u8,
    orientations: *const c_void,
    curl_orientations: *const c_void,
    handle: CeedElemRestriction,
) -> c_int {
    let callbacks = [
        (c"Destroy", destroy::<CeedElemRestriction, Adapted> as *const ()),
        (c"Apply", apply::<T, 0> as _),
        (c"ApplyUnsigned", apply::<T, 1> as _),
        (c"ApplyUnoriented", apply::<T, 2> as _),
        (c"ApplyBlock", apply_to_element::<T> as _),
        (c"GetOffsets", get_array::<0> as _),
        (c"GetOrientations", get_array::<1> as _),
        (c"GetCurlOrientations", get_array::<2> as _),
    ];
    // SAFETY: see the module. These are the signatures in ceed-impl.h.
    handle.respond(c"CeedElemRestrictionCreate", || unsafe {
        let (api, context) = (api(), &handle.ceed().data::<Plugin>().context);
        let get = |getter: unsafe extern "C" fn(CeedElemRestriction, *mut i32) -> c_int| {
            query(0, |value| getter(handle, value))
        };
        let sizes @ [elements, size, components] =
            [get(api.restriction_elements)?, get(api.restriction_size)?, get(api.restriction_components)?];
        let (kind, len, stride) = (
            get(api.restriction_type)?,
            query(0, |len| (api.restriction_len)(handle, len))?,
            get(api.restriction_stride)?,
        );
        let own_order = [1, size, size.wrapping_mul(components)];
        check((api.restriction_set_element_layout)(handle, &own_order))?;
        if let ORIENTED | CURL_ORIENTED = kind {
            let (create, signs) = if kind == ORIENTED {
                (api.restriction_create_oriented, orientations)
            } else {
                (api.restriction_create_curl_oriented, curl_orientations)
            };
            let delegate = handle.ceed().data::<Plugin>().delegate;
            let own = query(Handle::NULL, |own| {
                create(delegate, elements, size, components, stride, len, number, mode, offsets, signs, own)
            })?;
            let [unsigned, unoriented] = [api.restriction_unsigned, api.restriction_unoriented]
                .map(|copy| query(Handle::NULL, |form| copy(own, form)));
            return handle.install(Adapted::Oriented([own, unsigned?, unoriented?]), &callbacks);
        }

        let [elements, size, components] = sizes.map(|value| count(value as isize, "a size"));
        let shape =
            RestrictionShape { elements: elements?, size: size?, components: components?, len: count(len, "l_size")? };
        let mut owned = None;
        let spec = if kind != STRIDED {
            // The buffer frees an array that was given to us, and fetches one from the device.
            let (given, memory) = (context.buffer(shape.offset_count()? * size_of::<u32>())?, memory(context, number)?);
            let is_owned = Ownership::checked(mode, "the copy mode")? == Ownership::Own;
            given.set_pointer(memory, if is_owned { Ownership::Own } else { Ownership::Borrow }, offsets)?;
            let offsets = given.to_vec::<u32>()?;
            if let Some(index) = offsets.iter().position(|offset| offset.cast_signed() < 0) {
                count(offsets[index].cast_signed() as isize, &format!("offsets[{index}]"))?;
            }
            owned = is_owned.then_some(given);
            RestrictionSpec::offsets(
                shape,
                if shape.components > 1 { count(stride as isize, "comp_stride")? } else { 0 },
                offsets,
            )?
        } else if query(false, |answer| (api.restriction_has_backend_strides)(handle, answer))? {
            api.restriction_set_node_layout.map_or(Ok(()), |set| check(set(handle, &own_order)))?;
            RestrictionSpec::strided(shape, [1, shape.size, shape.size * shape.components])?
        } else {
            let [node, component, element] = query([0; 3], |strides| (api.restriction_strides)(handle, strides))?
                .map(|stride| count(stride as isize, "a stride"));
            RestrictionSpec::strided(shape, [node?, component?, element?])?
        };
        handle.install(Adapted::Native { restriction: context.restriction(spec)?, _given: owned }, &callbacks[..6])
    })
}

unsafe extern "C" fn apply<T: Scalar, const FORM: usize>(
    handle: CeedElemRestriction,
    transposed: c_int,
    input: CeedVector,
    output: CeedVector,
    request: *mut *mut c_void,
) -> c_int {
    // SAFETY: see the module.
    handle.respond(c"CeedElemRestrictionApply", || unsafe {
        let restriction = match handle.data::<Adapted>() {
            Adapted::Native { restriction, .. } => restriction,
            Adapted::Oriented(forms) => {
                return check((api().restriction_apply)(forms[FORM], transposed, input, output, request));
            }
        };
        api().complete(request);
        with_operand::<T>(
            handle.ceed(),
            output,
            if transposed == 0 { Access::Write } else { Access::ReadWrite },
            |output| {
                with_operand::<T>(handle.ceed(), input, Access::Read, |input| match transposed {
                    0 => restriction.gather(Layout::ElementMajor, input, output),
                    _ => restriction.scatter_add(Layout::ElementMajor, input, output),
                })
            },
        )
    })
}

/// For the delegate's operators at points, which work on the host. A block of ours is one element.
unsafe extern "C" fn apply_to_element<T: Scalar>(
    handle: CeedElemRestriction,
    element: i32,
    transposed: c_int,
    input: CeedVector,
    output: CeedVector,
    request: *mut *mut c_void,
) -> c_int {
    // SAFETY: see the module.
    handle.respond(c"CeedElemRestrictionApplyBlock", || unsafe {
        let spec = match handle.data::<Adapted>() {
            Adapted::Native { restriction, .. } => restriction.spec(),
            Adapted::Oriented([own, ..]) => {
                return check((api().restriction_apply_block)(*own, element, transposed, input, output, request));
            }
        };
        api().complete(request);
        let (host, element) = (&handle.ceed().data::<Plugin>().host, count(element as isize, "the block")?);
        ensure!(
            element < spec.shape().elements,
            InvalidArgument,
            "the block is {element}; expected less than {}",
            spec.shape().elements
        );
        with_host_array::<T>(host, output, if transposed == 0 { Access::Write } else { Access::ReadWrite }, |output| {
            with_host_array::<T>(host, input, Access::Read, |input| {
                let (input, mut output) = (input.read::<T>()?, output.read_write::<T>()?);
                for (own, shared) in spec.indices(element).enumerate() {
                    if transposed == 0 {
                        output[own] = input[shared]
                    } else {
                        output[shared] = output[shared] + input[own]
                    }
                }
                Ok(())
            })
        })
    })
}

/// `ARRAY` is 0 for the offsets, 1 for the orientations and 2 for the curl orientations.
unsafe extern "C" fn get_array<const ARRAY: usize>(
    handle: CeedElemRestriction,
    number: c_int,
    array: *mut *const c_void,
) -> c_int {
    // SAFETY: see the module. The delegate's arrays last as long as its restriction.
    handle.respond(c"CeedElemRestrictionGetOffsets", || unsafe {
        let found: Result<*const c_void> = match handle.data::<Adapted>() {
            Adapted::Native { restriction, .. } => {
                Ok(restriction.offsets(memory(restriction.context(), number)?)?.cast())
            }
            Adapted::Oriented([own, ..]) => {
                let api = api();
                let (get, restore) = [
                    (api.restriction_offsets, api.restriction_restore_offsets),
                    (api.restriction_orientations, api.restriction_restore_orientations),
                    (api.restriction_curl_orientations, api.restriction_restore_curl_orientations),
                ][ARRAY];
                let found = query(null_mut(), |found| get(*own, number, found))?;
                check(restore(*own, &mut { found })).map(|()| found.cast_const())
            }
        };
        array.write(found?);
        Ok(())
    })
}
