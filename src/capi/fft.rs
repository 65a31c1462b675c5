//! Fourier transforms.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;

use super::context::sumfact_context;
use super::handles::{self, Handle, get, get_optional};
use super::vector::sumfact_vector;
use super::{call, sumfact_status};
use crate::boundary::{array, c_text, choice, result_slot};
use crate::error::{Result, ensure};
use crate::{Fft, FftKind, FftLayout, FftShape, ScalarType};

/// A batch of transforms, ready to run on any vectors that hold it. It never changes.
pub struct sumfact_fft;

impl Handle for sumfact_fft {
    type Object = (Fft, CString);
    const KIND: &'static str = "FFT plan";
}

/// Where the entries of the input or the output are. The numbers count that side's own entries, real or complex.
#[repr(C)]
pub struct sumfact_fft_layout {
    /// One for each axis.
    pub strides: [usize; 3],
    /// From a transform of the batch to the next.
    pub distance: usize,
}

/// Flag: the input and the output of a transform are one vector.
pub const SUMFACT_IN_PLACE: u32 = 8192;

/// Plans `batch` transforms of 1 to 3 axes in the precision of `scalar`, whose results are multiplied by `scale`.
/// A null layout is dense with the last axis fastest, and in place between real and complex, its real rows are padded
/// to the length of the complex ones. `flags` is 0 or SUMFACT_IN_PLACE.
/// Ownership: new handle. Threads: any. Errors: INVALID_ARGUMENT, SIZE_OVERFLOW, OVERLAP, backend errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_fft_create(
    context: *mut sumfact_context,
    scalar: MaybeUninit<ScalarType>,
    kind: MaybeUninit<FftKind>,
    rank: usize,
    lengths: *const usize,
    batch: usize,
    input: *const sumfact_fft_layout,
    output: *const sumfact_fft_layout,
    scale: f64,
    flags: u32,
    fft: *mut *mut sumfact_fft,
) -> sumfact_status {
    // SAFETY: see the module.
    call(|| unsafe {
        ensure!(flags & !SUMFACT_IN_PLACE == 0, UnknownFlag, "flags is {flags:#x}; expected 0 or SUMFACT_IN_PLACE");
        ensure!((1..=3).contains(&rank), InvalidArgument, "rank is {rank}; expected 1 to 3");
        let (context, slot) = (get(context, "context")?, result_slot(fft, "fft")?);
        let layout = |own: *const sumfact_fft_layout, name| -> Result<_> {
            let own = array(own, usize::from(!own.is_null()), name)?.first();
            Ok(own.map(|own| FftLayout { strides: own.strides[..rank].to_vec(), distance: own.distance }))
        };
        let (input, output, dense) = (
            layout(input, "input")?,
            layout(output, "output")?,
            FftShape::new(choice(kind, "kind")?, array(lengths, rank, "lengths")?),
        );
        let plan = context
            .context
            .fft(choice(scalar, "scalar")?, &FftShape { batch, input, output, in_place: flags != 0, scale, ..dense })?;
        let description = c_text(plan.description());
        slot.write(handles::create((plan, description)));
        Ok(())
    })
}

/// Runs the plan. In place, `input` and `output` are one vector, which for a real transform may be of either type.
/// `multiplier` is null, or for a convolution one dense complex spectrum. `workspace` is a complex vector, or null for
/// the plan's own.
/// Ownership: borrows. Threads: any; calls that use the plan's own workspace take turns.
/// Errors: INVALID_ARGUMENT, vector errors, backend errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_fft_apply(
    fft: *const sumfact_fft,
    input: *mut sumfact_vector,
    multiplier: *mut sumfact_vector,
    output: *mut sumfact_vector,
    workspace: *mut sumfact_vector,
) -> sumfact_status {
    call(|| {
        let (multiplier, workspace) = (get_optional(multiplier, "multiplier")?, get_optional(workspace, "workspace")?);
        get(fft, "fft")?.0.apply_with(
            &*get(input, "input")?,
            multiplier.as_deref(),
            &*get(output, "output")?,
            workspace.as_deref(),
        )
    })
}

/// The complex entries of workspace that a call takes.
/// Ownership: borrows. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_fft_workspace(fft: *const sumfact_fft, length: *mut usize) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        unsafe { result_slot(length, "length")? }.write(get(fft, "fft")?.0.workspace_len());
        Ok(())
    })
}

/// The plan's passes, for people to read.
/// Ownership: the text is the library's, and lives as long as the handle. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_fft_description(
    fft: *const sumfact_fft,
    description: *mut *const c_char,
) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        unsafe { result_slot(description, "description")? }.write(get(fft, "fft")?.1.as_ptr());
        Ok(())
    })
}

/// Releases the plan.
/// Ownership: ends the handle. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_fft_destroy(fft: *mut sumfact_fft) -> sumfact_status {
    call(|| handles::destroy(fft, |_| Ok(())))
}
