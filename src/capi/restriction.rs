//! Restrictions.

use std::mem::MaybeUninit;

use super::basis::{SUMFACT_ADD, SUMFACT_TRANSPOSE};
use super::context::sumfact_context;
use super::handles::{self, Handle, get};
use super::vector::sumfact_vector;
use super::{call, sumfact_status};
use crate::boundary::{array, choice, result_slot};
use crate::error::{Result, error};
use crate::host_buffer::{collected, copied};
use crate::{Layout, Restriction, RestrictionShape, RestrictionSpec};

/// Maps a node vector to the values of each element.
pub struct sumfact_restriction;

impl Handle for sumfact_restriction {
    type Object = Restriction;
    const KIND: &'static str = "restriction";
}

/// # Safety
/// See the module.
unsafe fn create(
    context: *mut sumfact_context,
    restriction: *mut *mut sumfact_restriction,
    spec: impl FnOnce() -> Result<RestrictionSpec>,
) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        let (opened, slot) = (get(context, "context")?, unsafe { result_slot(restriction, "restriction")? });
        slot.write(handles::create(opened.context.restriction(spec()?)?));
        Ok(())
    })
}

/// Creates a restriction from a copy of its offsets, which are on the host. Component c of node n of element e is at
/// offsets[e * size + n] + c * component_stride. Nodes may be repeated, or unused.
/// Ownership: new handle. Threads: any. Errors: INVALID_ARGUMENT, SIZE_OVERFLOW.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_restriction_create(
    context: *mut sumfact_context,
    shape: RestrictionShape,
    component_stride: usize,
    offsets: *const u32,
    restriction: *mut *mut sumfact_restriction,
) -> sumfact_status {
    // SAFETY: see the module. The sizes are validated before the array is touched.
    unsafe {
        create(context, restriction, || {
            RestrictionSpec::offsets(
                shape,
                component_stride,
                copied(array(offsets, shape.offset_count()?, "offsets")?)?,
            )
        })
    }
}

/// Creates a restriction with component c of node n of element e at n * node_stride + c * component_stride +
/// e * element_stride. Point data is read fastest with the strides 1, size and size * components.
/// Ownership: new handle. Threads: any. Errors: INVALID_ARGUMENT, SIZE_OVERFLOW.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_restriction_create_strided(
    context: *mut sumfact_context,
    shape: RestrictionShape,
    node_stride: usize,
    component_stride: usize,
    element_stride: usize,
    restriction: *mut *mut sumfact_restriction,
) -> sumfact_status {
    // SAFETY: see the module.
    unsafe {
        create(context, restriction, || {
            RestrictionSpec::strided(shape, [node_stride, component_stride, element_stride])
        })
    }
}

/// # Safety
/// See the module.
unsafe fn derive(
    base: *const sumfact_restriction,
    result: *mut *mut sumfact_restriction,
    change: impl FnOnce(&Restriction) -> Result<Restriction>,
) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        unsafe { result_slot(result, "result")? }.write(handles::create(change(&*get(base, "base")?)?));
        Ok(())
    })
}

/// Creates a restriction with the nodes of another, negated where `flips`, which is [element][node], is not 0.
/// Ownership: new handle, which does not need `base`. Threads: any. Errors: SIZE_OVERFLOW.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_restriction_create_oriented(
    base: *const sumfact_restriction,
    flips: *const u8,
    result: *mut *mut sumfact_restriction,
) -> sumfact_status {
    // SAFETY: see the module.
    unsafe {
        derive(base, result, |base| {
            let flips =
                collected(array(flips, base.spec().shape().offset_count()?, "flips")?.iter().map(|&flip| flip != 0))?;
            base.context().restriction(RestrictionSpec::clone(base.spec()).oriented(&flips)?)
        })
    }
}

/// Creates a restriction with the nodes of another, times a tridiagonal matrix for each element. `rows` is
/// [element][node][below, on, above the diagonal]; the two entries outside each matrix are ignored.
/// Ownership: new handle, which does not need `base`. Threads: any. Errors: SIZE_OVERFLOW.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_restriction_create_curl_oriented(
    base: *const sumfact_restriction,
    rows: *const i8,
    result: *mut *mut sumfact_restriction,
) -> sumfact_status {
    // SAFETY: see the module.
    unsafe {
        derive(base, result, |base| {
            let rows = array(rows, 3 * base.spec().shape().offset_count()?, "rows")?;
            base.context().restriction(RestrictionSpec::clone(base.spec()).curl_oriented(rows)?)
        })
    }
}

/// Creates a restriction like another, with the absolute value of each entry of its orientation.
/// Ownership: new handle, which does not need `base`. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_restriction_create_unsigned(
    base: *const sumfact_restriction,
    result: *mut *mut sumfact_restriction,
) -> sumfact_status {
    // SAFETY: see the module.
    unsafe { derive(base, result, Restriction::unsigned) }
}

/// Creates a restriction like another, with no orientation.
/// Ownership: new handle, which does not need `base`. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_restriction_create_unoriented(
    base: *const sumfact_restriction,
    result: *mut *mut sumfact_restriction,
) -> sumfact_status {
    // SAFETY: see the module.
    unsafe { derive(base, result, Restriction::unoriented) }
}

/// Releases the restriction.
/// Ownership: ends the handle. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_restriction_destroy(restriction: *mut sumfact_restriction) -> sumfact_status {
    call(|| handles::destroy(restriction, |_| Ok(())))
}

/// With no flags, copies each element's values out of a node vector, in the layout's order for nodes. With
/// SUMFACT_TRANSPOSE, sums them into a node vector, which is overwritten unless SUMFACT_ADD is given too.
/// Ownership: borrows. Threads: any. Errors: SIZE_OVERFLOW, vector errors, backend errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_restriction_apply(
    restriction: *const sumfact_restriction,
    flags: u32,
    layout: MaybeUninit<Layout>,
    input: *const sumfact_vector,
    output: *mut sumfact_vector,
) -> sumfact_status {
    call(|| {
        let apply = match flags {
            0 => Restriction::gather,
            SUMFACT_TRANSPOSE => Restriction::scatter,
            _ if flags == SUMFACT_TRANSPOSE | SUMFACT_ADD => Restriction::scatter_add,
            _ => {
                return Err(error!(
                    UnknownFlag,
                    "flags is {flags:#x}; expected 0, or SUMFACT_TRANSPOSE with or without SUMFACT_ADD"
                ));
            }
        };
        // SAFETY: see the module.
        apply(
            &*get(restriction, "restriction")?,
            unsafe { choice(layout, "layout")? },
            &*get(input, "input")?,
            &*get(output, "output")?,
        )
    })
}

/// Writes how many times the elements use each entry of a node vector.
/// Ownership: borrows. Threads: any.
/// Errors: CONTEXT_MISMATCH, SCALAR_TYPE, LENGTH, LEASED, SIZE_OVERFLOW, backend errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_restriction_multiplicity(
    restriction: *const sumfact_restriction,
    output: *mut sumfact_vector,
) -> sumfact_status {
    call(|| get(restriction, "restriction")?.multiplicity(&*get(output, "output")?))
}
