//! Tiled tensors and their contractions.

use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;

use super::context::sumfact_context;
use super::handles::{self, Handle, get};
use super::ranks::{or_fail_together, sumfact_part};
use super::vector::{sumfact_number, sumfact_vector};
use super::{call, sumfact_status};
use crate::boundary::{array, array_mut, c_text, choice, result_slot, text};
use crate::error::{Result, ensure};
use crate::scalar::with_scalar;
use crate::{Contraction, ContractionOptions, Memory, ScalarType, Tensor, Tiling};

/// An array of up to 8 indices, each cut into tiles of any sizes. A tile is given by its number along each index.
pub struct sumfact_tensor;

impl Handle for sumfact_tensor {
    type Object = Tensor;
    const KIND: &'static str = "tensor";
}

/// A planned contraction, with its workspace.
pub struct sumfact_contraction;

impl Handle for sumfact_contraction {
    type Object = (Contraction, CString);
    const KIND: &'static str = "contraction";
}

/// How one index is cut into tiles.
#[repr(C)]
pub struct sumfact_tiling {
    /// The number of tiles.
    pub tiles: usize,
    /// Each tile's start and then the extent, such as {0, 2, 10, 18} for 3 tiles.
    pub boundaries: *const usize,
}

/// Flag: a tensor stays on the host, and a GPU streams it through its workspace.
pub const SUMFACT_ON_HOST: u32 = 2048;

/// Flag: a contraction's inputs have t(ijcd) = t(jidc) and v(abcd) = v(badc). Only half of each is read. The plan
/// keeps a packed copy of the larger, which has about half of its size and is not workspace, and renews it after a change.
pub const SUMFACT_PAIR_SYMMETRY: u32 = 4096;

/// A budget for a contraction's workspace that suits most.
pub const SUMFACT_DEFAULT_WORKSPACE: usize = 1073741824;
const _: () = assert!(SUMFACT_DEFAULT_WORKSPACE == ContractionOptions::DEFAULT_WORKSPACE);

/// Creates a tensor of zeros where the backend computes, or on the host if the device has no room for it.
/// `flags` is 0 or SUMFACT_ON_HOST.
/// Ownership: new handle. Threads: any. Errors: INVALID_ARGUMENT, SIZE_OVERFLOW, backend errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_tensor_create(
    context: *mut sumfact_context,
    scalar: MaybeUninit<ScalarType>,
    rank: usize,
    tilings: *const sumfact_tiling,
    flags: u32,
    tensor: *mut *mut sumfact_tensor,
) -> sumfact_status {
    // SAFETY: see the module.
    unsafe { sumfact_tensor_create_across(context, scalar, rank, tilings, std::ptr::null(), flags, tensor) }
}

/// As sumfact_tensor_create, for a tensor of which each rank owns a box of tiles, unless `part` is null. Every tile has
/// one owner.
/// Ownership: new handle, which keeps the ranks. Threads: any; collective with a part.
/// Errors: INVALID_ARGUMENT, SIZE_OVERFLOW, backend errors, rank errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_tensor_create_across(
    context: *mut sumfact_context,
    scalar: MaybeUninit<ScalarType>,
    rank: usize,
    tilings: *const sumfact_tiling,
    part: *const sumfact_part,
    flags: u32,
    tensor: *mut *mut sumfact_tensor,
) -> sumfact_status {
    // SAFETY: see the module.
    call(|| unsafe {
        let (part, ranks) = sumfact_part::read(part)?.unzip();
        let arguments = || {
            ensure!(flags & !SUMFACT_ON_HOST == 0, UnknownFlag, "flags is {flags:#x}; expected 0 or SUMFACT_ON_HOST");
            let (opened, slot, scalar) =
                (get(context, "context")?, result_slot(tensor, "tensor")?, choice(scalar, "scalar")?);
            Tensor::check_rank(rank)?;
            let tilings = array(tilings, rank, "tilings")?.iter().enumerate().map(|(index, tiling)| {
                array(tiling.boundaries, tiling.tiles.saturating_add(1), "boundaries")
                    .and_then(Tiling::new)
                    .map_err(|error| error.about(&format!("index {index}")))
            });
            Ok((
                opened,
                slot,
                scalar,
                tilings.collect::<Result<Vec<_>>>()?,
                part.map(|own| own.ranges(rank)).transpose()?,
            ))
        };
        let (opened, slot, scalar, tilings, tiles) = or_fail_together(ranks.as_ref(), arguments())?;
        let (tilings, memory) = (Vec::from_iter(&tilings), (flags != 0).then_some(Memory::Host));
        slot.write(handles::create(match (ranks.zip(tiles), memory) {
            (Some((ranks, tiles)), _) => opened.context.tensor_across(&ranks, memory, scalar, &tilings, &tiles),
            (None, Some(memory)) => opened.context.tensor_in(memory, scalar, &tilings),
            (None, None) => opened.context.tensor(scalar, &tilings),
        }?));
        Ok(())
    })
}

/// Releases the tensor.
/// Ownership: ends the handle. Threads: any, but see sumfact_ranks_create_mpi. Errors: common.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_tensor_destroy(tensor: *mut sumfact_tensor) -> sumfact_status {
    call(|| handles::destroy(tensor, |_| Ok(())))
}

/// Where the tiles are kept.
/// Ownership: borrows. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_tensor_memory(tensor: *const sumfact_tensor, memory: *mut Memory) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        unsafe { result_slot(memory, "memory")? }.write(get(tensor, "tensor")?.memory());
        Ok(())
    })
}

/// A vector of all of the tensor's entries that this rank has, with the last index fastest.
/// Ownership: new handle, which shares the tensor's entries and leases, and may outlive it. Threads: any.
/// Errors: common.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_tensor_vector(
    tensor: *mut sumfact_tensor,
    vector: *mut *mut sumfact_vector,
) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        unsafe { result_slot(vector, "vector")? }.write(handles::share(get(tensor, "tensor")?.vector().clone()));
        Ok(())
    })
}

/// # Safety
/// `tile` is null, or has a number for each of the tensor's indices.
unsafe fn with_tile(
    tensor: *const sumfact_tensor,
    tile: *const usize,
    body: impl FnOnce(&Tensor, &[usize]) -> Result<()>,
) -> sumfact_status {
    call(|| {
        let tensor = get(tensor, "tensor")?;
        // SAFETY: the caller's promise.
        body(&tensor, unsafe { array(tile, tensor.tilings().len(), "tile")? })
    })
}

/// Sets every entry of a tile.
/// Ownership: borrows. Threads: takes turns. Errors: INVALID_ARGUMENT, SCALAR_TYPE, lease errors, backend errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_tensor_fill_tile(
    tensor: *mut sumfact_tensor,
    tile: *const usize,
    value: sumfact_number,
) -> sumfact_status {
    // SAFETY: see the module.
    unsafe { with_tile(tensor, tile, |tensor, tile| tensor.fill_tile(tile, value.value())) }
}

/// Copies a tile's `length` entries in from the host, with its last index fastest.
/// Ownership: borrows. Threads: takes turns.
/// Errors: INVALID_ARGUMENT, SCALAR_TYPE, LENGTH, OVERLAP, lease errors, backend errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_tensor_write_tile(
    tensor: *mut sumfact_tensor,
    tile: *const usize,
    scalar: MaybeUninit<ScalarType>,
    values: *const c_void,
    length: usize,
) -> sumfact_status {
    // SAFETY: see the module.
    unsafe {
        with_tile(
            tensor,
            tile,
            |tensor, tile| with_scalar!(choice(scalar, "scalar")?, T => tensor.write_tile(tile, array(values.cast::<T>(), length, "values")?)),
        )
    }
}

/// Copies a tile's `length` entries out to the host, with its last index fastest. It waits for the device.
/// Ownership: borrows. Threads: takes turns.
/// Errors: INVALID_ARGUMENT, SCALAR_TYPE, LENGTH, OVERLAP, lease errors, backend errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_tensor_read_tile(
    tensor: *const sumfact_tensor,
    tile: *const usize,
    scalar: MaybeUninit<ScalarType>,
    values: *mut c_void,
    length: usize,
) -> sumfact_status {
    // SAFETY: see the module.
    unsafe {
        with_tile(
            tensor,
            tile,
            |tensor, tile| with_scalar!(choice(scalar, "scalar")?, T => tensor.read_tile(tile, array_mut(values.cast::<T>(), length, "values")?)),
        )
    }
}

/// Plans a contraction such as "ijcd,abcd->ijab" for tensors like these, and allocates at most `workspace` bytes for
/// it. `flags` is 0 or SUMFACT_PAIR_SYMMETRY.
/// Ownership: new handle, which keeps the tensors' ranks but not the tensors. Threads: any; collective if ranks share a
/// tensor. Errors: INVALID_ARGUMENT, CONTEXT_MISMATCH, SCALAR_TYPE, UNSUPPORTED, backend errors, rank errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_contraction_create(
    expression: *const c_char,
    a: *const sumfact_tensor,
    b: *const sumfact_tensor,
    c: *const sumfact_tensor,
    workspace: usize,
    flags: u32,
    contraction: *mut *mut sumfact_contraction,
) -> sumfact_status {
    call(|| {
        let (a, b, c) = (get(a, "A"), get(b, "B"), get(c, "C"));
        let ranks = [&a, &b, &c].into_iter().flatten().find_map(|tensor| tensor.ranks().cloned());
        let arguments = || {
            ensure!(
                flags & !SUMFACT_PAIR_SYMMETRY == 0,
                UnknownFlag,
                "flags is {flags:#x}; expected 0 or SUMFACT_PAIR_SYMMETRY"
            );
            // SAFETY: see the module.
            unsafe { Ok((text(expression, "expression")?, result_slot(contraction, "contraction")?, a?, b?, c?)) }
        };
        let (expression, slot, a, b, c) = or_fail_together(ranks.as_ref(), arguments())?;
        let options = ContractionOptions { workspace, pair_symmetry: flags != 0 };
        let plan = c.vector().context().contraction(expression, &a, &b, &c, options)?;
        let description = c_text(plan.description());
        slot.write(handles::create((plan, description)));
        Ok(())
    })
}

/// C = alpha A B + beta C, summed over the indices that C lacks. If a GPU streams a tensor, or ranks share one, it waits for its work.
/// Ownership: borrows. Threads: takes turns; collective across ranks.
/// Errors: INVALID_ARGUMENT, CONTEXT_MISMATCH, SCALAR_TYPE, OVERLAP, lease errors, backend errors, rank errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_contraction_apply(
    contraction: *const sumfact_contraction,
    alpha: sumfact_number,
    a: *const sumfact_tensor,
    b: *const sumfact_tensor,
    beta: sumfact_number,
    c: *mut sumfact_tensor,
) -> sumfact_status {
    call(|| {
        let (plan, tensors) = (get(contraction, "contraction")?, || Ok([get(a, "A")?, get(b, "B")?, get(c, "C")?]));
        let [a, b, c] = tensors().or_else(|error| or_fail_together(plan.0.ranks().as_ref(), Err(error)))?;
        plan.0.apply(alpha.value(), &a, &b, beta.value(), &c)
    })
}

/// The plan, for people to read.
/// Ownership: the text is the library's, and lives as long as the handle. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_contraction_description(
    contraction: *const sumfact_contraction,
    description: *mut *const c_char,
) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        unsafe { result_slot(description, "description")? }.write(get(contraction, "contraction")?.1.as_ptr());
        Ok(())
    })
}

/// The bytes of workspace that the plan holds.
/// Ownership: borrows. Threads: takes turns. Errors: common.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_contraction_workspace(
    contraction: *const sumfact_contraction,
    bytes: *mut usize,
) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        unsafe { result_slot(bytes, "bytes")? }.write(get(contraction, "contraction")?.0.workspace_bytes());
        Ok(())
    })
}

/// Releases the plan.
/// Ownership: ends the handle. Threads: any, but see sumfact_ranks_create_mpi. Errors: common.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_contraction_destroy(contraction: *mut sumfact_contraction) -> sumfact_status {
    call(|| handles::destroy(contraction, |_| Ok(())))
}
