//! Restrictions.

use std::mem::MaybeUninit;

use super::basis::{SUMFACT_ADD, SUMFACT_TRANSPOSE};
use super::context::sumfact_context;
use super::handles::{self, Handle, get};
use super::vector::sumfact_vector;
use super::{call, sumfact_status};
use crate::boundary::{array, choice, result_slot};
use crate::error::{Result, error};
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
            RestrictionSpec::offsets(shape, component_stride, array(offsets, shape.offset_count()?, "offsets")?)
        })
    }
}

/// Creates a restriction with component c of node n of element e at n * node_stride + c * component_stride +
/// e * element_stride. Point data is read fastest with the strides 1, size and size * components.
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

/// Ends the handle. Null is accepted.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_restriction_destroy(restriction: *mut sumfact_restriction) -> sumfact_status {
    call(|| handles::destroy(restriction, |_| Ok(())))
}

/// With no flags, copies each element's values out of a node vector, in the layout's order for nodes. With
/// SUMFACT_TRANSPOSE, sums them into a node vector, which is overwritten unless SUMFACT_ADD is given too.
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
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_restriction_multiplicity(
    restriction: *const sumfact_restriction,
    output: *mut sumfact_vector,
) -> sumfact_status {
    call(|| get(restriction, "restriction")?.multiplicity(&*get(output, "output")?))
}
