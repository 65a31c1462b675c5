//! Momentum projection.

use std::ffi::{CString, c_char, c_int};
use std::mem::MaybeUninit;

use super::context::sumfact_context;
use super::handles::{self, Handle, get};
use super::ranks::{or_fail_together, sumfact_part};
use super::vector::sumfact_vector;
use super::{call, sumfact_status};
use crate::boundary::{array, c_text, choice, result_slot};
use crate::error::{Error, Result, ensure};
use crate::host_buffer::copied;
use crate::{Lattice, Momenta, Projection, ScalarType, Vector, Waves};

/// A planned momentum projection, with its workspace.
pub struct sumfact_projection;

impl Handle for sumfact_projection {
    type Object = (Projection, CString);
    const KIND: &'static str = "projection";
}

/// The sites of a field, and the order in which it stores them.
#[repr(C)]
pub struct sumfact_lattice {
    /// 2 to 5. The first is the fastest, and the last is time.
    pub dimensions: usize,
    /// Those of the whole lattice.
    pub extents: *const usize,
    /// The complex values at each site.
    pub words: usize,
    /// Null for the order `[site][word]`, or the lanes of each dimension in Grid's order `[outer site][word][lane]`.
    pub lanes: *const usize,
}

/// Either momentum vectors p, with the phases `exp(sign 2 pi i sum of p[d] (x[d] - source[d]) / extents[d])`, or phase fields.
#[repr(C)]
pub struct sumfact_momenta {
    /// The momenta.
    pub count: usize,
    /// One after another, with a component for each spatial dimension. Null if there are phases.
    pub vectors: *const f64,
    /// 1 or -1, for vectors.
    pub sign: c_int,
    /// For vectors: a coordinate for each spatial dimension, or null for the origin.
    pub source: *const f64,
    /// Null, or for each momentum a field of one word in the lattice's order, which is copied and not conjugated. It has
    /// the sites of one time slice, or all sites, of which the first slice is used.
    pub phases: *const *mut sumfact_vector,
}

/// Flag: a projection waits after each stage, and writes its time to the log at the level `info`.
pub const SUMFACT_TIMED: u32 = 16384;

/// Plans a projection in a complex type. `part` is null, or this rank's sites, to which the lanes, the fields and any
/// phases then belong.
/// Ownership: new handle, which keeps the ranks. Threads: any; collective with a part. Errors: INVALID_ARGUMENT,
/// CONTEXT_MISMATCH, SCALAR_TYPE, LENGTH, SIZE_OVERFLOW, lease errors, backend errors, rank errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_projection_create(
    context: *mut sumfact_context,
    scalar: MaybeUninit<ScalarType>,
    lattice: *const sumfact_lattice,
    part: *const sumfact_part,
    momenta: *const sumfact_momenta,
    projection: *mut *mut sumfact_projection,
) -> sumfact_status {
    // SAFETY: see the module.
    call(|| unsafe {
        let (part, ranks) = sumfact_part::read(part)?.unzip();
        let arguments = || {
            let (lattice, momenta) = (&array(lattice, 1, "lattice")?[0], &array(momenta, 1, "momenta")?[0]);
            let (dim, count) = (lattice.dimensions, momenta.count);
            ensure!((2..=5).contains(&dim), InvalidArgument, "the lattice has {dim} dimensions; expected 2 to 5");
            let mut own = Lattice::new(array(lattice.extents, dim, "lattice.extents")?, lattice.words);
            if !lattice.lanes.is_null() {
                own.lanes = array(lattice.lanes, dim, "lattice.lanes")?.to_vec();
            }
            let (mut waves, mut phases) = (None, Vec::new());
            if momenta.phases.is_null() {
                let vectors = copied(array(momenta.vectors, count.saturating_mul(dim - 1), "momenta.vectors")?)?;
                let source = if momenta.source.is_null() {
                    vec![0.0; dim - 1]
                } else {
                    array(momenta.source, dim - 1, "momenta.source")?.to_vec()
                };
                waves = Some(Waves { vectors, sign: momenta.sign, source });
            } else {
                ensure!(
                    momenta.vectors.is_null(),
                    InvalidArgument,
                    "the momenta have vectors and phases; expected one of them"
                );
                phases = array(momenta.phases, count, "momenta.phases")?
                    .iter()
                    .map(|&own| get(own, "a phase field"))
                    .collect::<Result<_>>()?;
            }
            let (part, slot) = (part.map(|own| own.ranges(dim)).transpose()?, result_slot(projection, "projection")?);
            Ok((get(context, "context")?, choice(scalar, "scalar")?, own, part, waves, phases, slot))
        };
        let (opened, scalar, lattice, part, waves, phases, slot) = or_fail_together(ranks.as_ref(), arguments())?;
        let phases: Vec<&Vector> = phases.iter().map(|own| &**own).collect();
        let momenta = waves.as_ref().map_or(Momenta::Phases(&phases), Momenta::Vectors);
        let plan = match ranks.zip(part) {
            Some((ranks, part)) => opened.context.projection_across(&ranks, scalar, &lattice, &part, momenta),
            None => opened.context.projection(scalar, &lattice, momenta),
        }?;
        let description = c_text(plan.description());
        slot.write(handles::create((plan, description)));
        Ok(())
    })
}

/// Overwrites the result, `[momentum][time][word]` for the whole lattice, with the sums over space of phase times field.
/// Both vectors have exactly the plan's lengths. `flags` is 0 or SUMFACT_TIMED. Across ranks, it waits for its work.
/// Ownership: borrows. Threads: takes turns; collective across ranks.
/// Errors: vector errors, backend errors, rank errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_projection_apply(
    projection: *const sumfact_projection,
    flags: u32,
    field: *const sumfact_vector,
    result: *mut sumfact_vector,
) -> sumfact_status {
    call(|| {
        let vectors = || {
            ensure!(flags & !SUMFACT_TIMED == 0, UnknownFlag, "flags is {flags:#x}; expected 0 or SUMFACT_TIMED");
            Ok([get(field, "field")?, get(result, "result")?])
        };
        let vectors = vectors();
        get(projection, "projection")?
            .0
            .run(vectors.as_ref().map(|[field, result]| [&**field, result]).map_err(Error::clone), flags != 0)
    })
}

/// The entries of workspace that the plan holds, beside its copy of any phases.
/// Ownership: borrows. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_projection_workspace(
    projection: *const sumfact_projection,
    length: *mut usize,
) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        unsafe { result_slot(length, "length")? }.write(get(projection, "projection")?.0.workspace_len());
        Ok(())
    })
}

/// The plan's passes, for people to read.
/// Ownership: the text is the library's, and lives as long as the handle. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_projection_description(
    projection: *const sumfact_projection,
    description: *mut *const c_char,
) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        unsafe { result_slot(description, "description")? }.write(get(projection, "projection")?.1.as_ptr());
        Ok(())
    })
}

/// Releases the plan.
/// Ownership: ends the handle. Threads: any, but see sumfact_ranks_create_mpi. Errors: common.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_projection_destroy(projection: *mut sumfact_projection) -> sumfact_status {
    call(|| handles::destroy(projection, |_| Ok(())))
}
