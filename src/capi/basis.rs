//! Bases.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use super::context::sumfact_context;
use super::handles::{self, Handle, get, get_optional};
use super::points::sumfact_points;
use super::vector::sumfact_vector;
use super::{call, sumfact_status};
use crate::boundary::{array, choice, result_slot};
use crate::error::{Result, ensure};
use crate::scalar::with_scalar;
use crate::{
    Basis, BasisShape, BasisSpec, BasisTask, DenseShape, Family, Layout, Modes, Quadrature, Scalar, ScalarType,
};

/// A basis. Each way of applying it is prepared when it is first used.
pub struct sumfact_basis;

impl Handle for sumfact_basis {
    type Object = Basis;
    const KIND: &'static str = "basis";
}

/// Mode: the values at the points. Combined modes stack their point data in the order of their bits.
pub const SUMFACT_INTERP: u32 = 1;
/// Mode: the derivatives at the points, along each reference axis.
pub const SUMFACT_GRAD: u32 = 2;
/// Mode: the divergence of an H(div) basis.
pub const SUMFACT_DIV: u32 = 4;
/// Mode: the curl of an H(curl) basis.
pub const SUMFACT_CURL: u32 = 8;
/// Mode: the quadrature weights. They take no input and have no transpose.
pub const SUMFACT_WEIGHT: u32 = 16;
/// Flag: from points to nodes, summing over the stacked fields.
pub const SUMFACT_TRANSPOSE: u32 = 256;
/// Flag: add to the output rather than overwrite it.
pub const SUMFACT_ADD: u32 = 512;

const _: () = assert!(
    SUMFACT_INTERP == Modes::INTERP.bits()
        && SUMFACT_GRAD == Modes::GRAD.bits()
        && SUMFACT_DIV == Modes::DIV.bits()
        && SUMFACT_CURL == Modes::CURL.bits()
        && SUMFACT_WEIGHT == Modes::WEIGHT.bits()
);

fn task(flags: u32, layout: Layout) -> Result<BasisTask> {
    let modes = Modes::from_bits_retain(flags & !(SUMFACT_TRANSPOSE | SUMFACT_ADD));
    ensure!(
        Modes::all().contains(modes),
        UnknownFlag,
        "flags is {flags:#x}; expected a combination of SUMFACT_INTERP, _GRAD, _DIV, _CURL, _WEIGHT, _TRANSPOSE and _ADD"
    );
    Ok(BasisTask { modes, transposed: flags & SUMFACT_TRANSPOSE != 0, add: flags & SUMFACT_ADD != 0, layout })
}

/// Creates a basis from copies of its 1D arrays, whose entries are of the type `scalar`: F32 or F64.
/// `interp` and `grad` have q rows of p entries; `points` and `weights` have q entries.
/// Ownership: new handle. Threads: any. Errors: INVALID_ARGUMENT, SCALAR_TYPE, SIZE_OVERFLOW.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_basis_create(
    context: *mut sumfact_context,
    scalar: MaybeUninit<ScalarType>,
    shape: BasisShape,
    interp: *const c_void,
    grad: *const c_void,
    points: *const c_void,
    weights: *const c_void,
    basis: *mut *mut sumfact_basis,
) -> sumfact_status {
    // SAFETY: see the module. The sizes are validated before the arrays are touched.
    call(|| unsafe {
        let (opened, slot, scalar) =
            (get(context, "context")?, result_slot(basis, "basis")?, choice(scalar, "scalar")?);
        shape.validate(scalar)?;
        let (entries, q) = (shape.q * shape.p, shape.q);
        let spec = with_scalar!(scalar, T => BasisSpec::new::<T>(
            shape,
            array(interp.cast(), entries, "interp")?,
            array(grad.cast(), entries, "grad")?,
            array(points.cast(), q, "points")?,
            array(weights.cast(), q, "weights")?,
        )?);
        slot.write(handles::create(opened.context.basis(spec)));
        Ok(())
    })
}

/// Creates a basis from copies of any element's matrices. `interp` and `derivative` are [field][point][node], and
/// `points` is [dimension][point]. H1 has one field of values and `dim` of derivatives. The others have `dim` of
/// values, and one of derivatives, or three for a curl in 3D.
/// Ownership: new handle. Threads: any. Errors: INVALID_ARGUMENT, SCALAR_TYPE, SIZE_OVERFLOW.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_basis_create_dense(
    context: *mut sumfact_context,
    scalar: MaybeUninit<ScalarType>,
    family: MaybeUninit<Family>,
    shape: DenseShape,
    interp: *const c_void,
    derivative: *const c_void,
    points: *const c_void,
    weights: *const c_void,
    basis: *mut *mut sumfact_basis,
) -> sumfact_status {
    // SAFETY: see the module. The sizes are validated before the arrays are touched.
    call(|| unsafe {
        let (opened, slot) = (get(context, "context")?, result_slot(basis, "basis")?);
        let (scalar, family) = (choice(scalar, "scalar")?, choice(family, "family")?);
        let lengths = shape.lengths(scalar, family)?;
        let spec = with_scalar!(scalar, T => BasisSpec::dense::<T>(
            family,
            shape,
            array(interp.cast(), lengths[0], "interp")?,
            array(derivative.cast(), lengths[1], "derivative")?,
            array(points.cast(), lengths[2], "points")?,
            array(weights.cast(), lengths[3], "weights")?,
        )?);
        slot.write(handles::create(opened.context.basis(spec)));
        Ok(())
    })
}

/// Creates the Lagrange basis on p Gauss-Lobatto nodes, evaluated at the q points of a rule on [-1, 1].
/// Ownership: new handle. Threads: any. Errors: INVALID_ARGUMENT, SCALAR_TYPE, SIZE_OVERFLOW.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_basis_create_lagrange(
    context: *mut sumfact_context,
    scalar: MaybeUninit<ScalarType>,
    shape: BasisShape,
    quadrature: MaybeUninit<Quadrature>,
    basis: *mut *mut sumfact_basis,
) -> sumfact_status {
    // SAFETY: see the module.
    call(|| unsafe {
        let (opened, slot) = (get(context, "context")?, result_slot(basis, "basis")?);
        let (scalar, quadrature) = (choice(scalar, "scalar")?, choice(quadrature, "quadrature")?);
        slot.write(handles::create(opened.context.lagrange_basis(scalar, shape, quadrature)?));
        Ok(())
    })
}

/// Releases the basis. A captured graph that uses it must not run afterwards.
/// Ownership: ends the handle. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_basis_destroy(basis: *mut sumfact_basis) -> sumfact_status {
    call(|| handles::destroy(basis, |_| Ok(())))
}

/// The sizes. A dense basis has one axis, with all of its nodes and points.
/// Ownership: borrows. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_basis_shape(basis: *const sumfact_basis, shape: *mut BasisShape) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        unsafe { result_slot(shape, "shape")? }.write(get(basis, "basis")?.spec().shape());
        Ok(())
    })
}

/// Copies out the arrays, laid out as for creating the basis, as F32 or F64. A null array is left out.
/// Ownership: borrows. Threads: any. Errors: SCALAR_TYPE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_basis_arrays(
    basis: *const sumfact_basis,
    scalar: MaybeUninit<ScalarType>,
    interp: *mut c_void,
    grad: *mut c_void,
    points: *mut c_void,
    weights: *mut c_void,
) -> sumfact_status {
    // SAFETY: see the module.
    call(|| unsafe {
        let (basis, scalar) = (get(basis, "basis")?, choice(scalar, "scalar")?);
        let spec = basis.spec();
        ensure!(!scalar.is_complex(), ScalarType, "the scalar type is {scalar}; a basis is f32 or f64");
        let arrays = [(interp, spec.interp()), (grad, spec.grad()), (points, spec.points()), (weights, spec.weights())];
        for (target, values) in arrays.into_iter().filter(|(target, _)| !target.is_null()) {
            for (index, &value) in values.iter().enumerate() {
                with_scalar!(scalar, T => target.cast::<T>().add(index).write_unaligned(T::narrow(value.into())));
            }
        }
        Ok(())
    })
}

/// The entries that sumfact_basis_apply reads from its input and writes to its output.
/// Ownership: borrows. Threads: any. Errors: INVALID_ARGUMENT, UNSUPPORTED, SIZE_OVERFLOW.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_basis_lengths(
    basis: *const sumfact_basis,
    flags: u32,
    elements: usize,
    input_length: *mut usize,
    output_length: *mut usize,
) -> sumfact_status {
    // SAFETY: see the module.
    call(|| unsafe {
        let (input, output) = get(basis, "basis")?.lengths(task(flags, Layout::default())?, elements)?;
        result_slot(output_length, "output_length")?;
        result_slot(input_length, "input_length")?.write(input);
        output_length.write(output);
        Ok(())
    })
}

/// Applies the basis to a batch of elements. `flags` holds at least one mode. `input` is null for the weights alone.
/// Either vector may be longer than needed: an overwriting transposed application zeroes the output's tail, and
/// every other keeps it.
/// Ownership: borrows. Threads: any; a dense basis takes turns.
/// Errors: INVALID_ARGUMENT, UNSUPPORTED, SIZE_OVERFLOW, vector errors, backend errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_basis_apply(
    basis: *const sumfact_basis,
    flags: u32,
    layout: MaybeUninit<Layout>,
    elements: usize,
    input: *const sumfact_vector,
    output: *mut sumfact_vector,
) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        let (basis, task) = (get(basis, "basis")?, task(flags, unsafe { choice(layout, "layout")? })?);
        let input = get_optional(input, "input")?;
        basis.apply(task, elements, input.as_deref(), &*get(output, "output")?)
    })
}

/// Evaluates a tensor-product basis at each element's own points, or sums from them into the nodes. The reference
/// coordinates are [dimension][slot], and the point values [field][component][slot]. The layout orders the nodes alone.
/// Ownership: borrows. Threads: takes turns.
/// Errors: INVALID_ARGUMENT, UNSUPPORTED, SIZE_OVERFLOW, vector errors, backend errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_basis_apply_at_points(
    basis: *const sumfact_basis,
    flags: u32,
    layout: MaybeUninit<Layout>,
    points: *const sumfact_points,
    coordinates: *const sumfact_vector,
    input: *const sumfact_vector,
    output: *mut sumfact_vector,
) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        let (basis, task) = (get(basis, "basis")?, task(flags, unsafe { choice(layout, "layout")? })?);
        let (points, coordinates) = (get(points, "points")?, get(coordinates, "coordinates")?);
        basis.apply_at_points(task, &points, &coordinates, &*get(input, "input")?, &*get(output, "output")?)
    })
}
