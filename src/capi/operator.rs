//! Operators.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::sync::Arc;

use super::basis::{SUMFACT_ADD, sumfact_basis};
use super::function::sumfact_function;
use super::handles::{self, Handle, get, get_optional};
use super::points::sumfact_points;
use super::restriction::sumfact_restriction;
use super::vector::sumfact_vector;
use super::{call, sumfact_status};
use crate::boundary::{Numbered, array, choice, result_slot, text};
use crate::error::{Result, ensure};
use crate::{Coefficient, Mesh, Model, Operand, Operator, OperatorBuilder, Space};

/// A matrix-free operator, or a sum of them. It keeps all that it was made from alive.
pub struct sumfact_operator;

impl Handle for sumfact_operator {
    type Object = Operator;
    const KIND: &'static str = "operator";
}

/// What one of a function's fields is in an operator.
#[repr(C)]
pub struct sumfact_operand {
    /// The field's name.
    pub name: *const c_char,
    /// Null for the weights.
    pub restriction: *const sumfact_restriction,
    /// Null for the mode none.
    pub basis: *const sumfact_basis,
    /// A passive field's own vector. Null for the weights, and for a field of the vector that the operator is applied to.
    pub vector: *mut sumfact_vector,
}

/// A finite-element space.
#[repr(C)]
pub struct sumfact_space {
    /// From the node vector to each element's nodes.
    pub restriction: *const sumfact_restriction,
    /// From those to the points.
    pub basis: *const sumfact_basis,
}

/// A material property.
#[repr(C)]
pub struct sumfact_coefficient {
    /// Its value everywhere, unless there is a vector.
    pub constant: f64,
    /// Null, or its value at each point, as [element][point], read at every application.
    pub per_point: *mut sumfact_vector,
}

/// A built-in weak form, with the coefficients a and b. All but elasticity act on each component alike.
#[derive(Clone, Copy, strum::FromRepr)]
#[repr(i32)]
pub enum sumfact_model {
    /// The integral of a u v.
    Mass = 0,
    /// The integral of a grad u . grad v.
    Diffusion = 1,
    /// The integral of a grad u . grad v + b u v.
    Helmholtz = 2,
    /// Linear elasticity, with lambda = a and mu = b.
    Elasticity = 3,
}

impl Numbered for sumfact_model {
    const LAST: i32 = Self::Elasticity as i32;

    fn from_number(number: i32) -> Option<Self> {
        Self::from_repr(number)
    }
}

/// # Safety
/// See the module.
unsafe fn create(result: *mut *mut sumfact_operator, make: impl FnOnce() -> Result<Operator>) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        unsafe { result_slot(result, "result")? }.write(handles::create(make()?));
        Ok(())
    })
}

pub(super) fn adds(flags: u32) -> Result<bool> {
    ensure!(flags & !SUMFACT_ADD == 0, UnknownFlag, "flags is {flags:#x}; expected 0 or SUMFACT_ADD");
    Ok(flags != 0)
}

/// # Safety
/// See the module.
unsafe fn builder(
    function: *const sumfact_function,
    operands: *const sumfact_operand,
    count: usize,
) -> Result<OperatorBuilder> {
    let mut builder = Operator::builder(&*get(function, "function")?);
    // SAFETY: see the module.
    for given in unsafe { array(operands, count, "operands")? } {
        // SAFETY: see the module.
        let name = unsafe { text(given.name, "an operand's name")? };
        let operand = || -> Result<Operand> {
            let (restriction, basis) =
                (get_optional(given.restriction, "restriction")?, get_optional(given.basis, "basis")?);
            Ok(Operand {
                restriction: restriction.map(Arc::unwrap_or_clone),
                basis: basis.map(Arc::unwrap_or_clone),
                vector: get_optional(given.vector, "vector")?,
            })
        };
        builder = builder.field(name, operand().map_err(|cause| cause.about(&format!("field {name:?}")))?);
    }
    Ok(builder)
}

/// Creates an operator from a function and an operand for each of its fields.
/// Ownership: new handle, which keeps the function and the operands' restrictions, bases and vectors. Threads: any.
/// Errors: INVALID_ARGUMENT, CONTEXT_MISMATCH, SCALAR_TYPE, LENGTH, UNSUPPORTED, SIZE_OVERFLOW.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_operator_create(
    function: *const sumfact_function,
    operands: *const sumfact_operand,
    count: usize,
    result: *mut *mut sumfact_operator,
) -> sumfact_status {
    // SAFETY: see the module.
    unsafe { create(result, || builder(function, operands, count)?.build()) }
}

/// Creates an operator whose function is evaluated at each element's own points. The reference coordinates have a
/// component for each axis, and may change between applications. Their restriction, and that of each field with no
/// basis, has either an element of size 1 for each slot, or the operator's elements with room for their points. The
/// bases are tensor products, and the weights are 1.
/// Ownership: new handle, which keeps every object that it is given. Threads: any.
/// Errors: INVALID_ARGUMENT, CONTEXT_MISMATCH, SCALAR_TYPE, LENGTH, UNSUPPORTED, SIZE_OVERFLOW.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_operator_create_at_points(
    function: *const sumfact_function,
    operands: *const sumfact_operand,
    count: usize,
    points: *const sumfact_points,
    restriction: *const sumfact_restriction,
    coordinates: *mut sumfact_vector,
    result: *mut *mut sumfact_operator,
) -> sumfact_status {
    // SAFETY: see the module.
    unsafe {
        create(result, || {
            let coordinates = Operand::passive(&*get(restriction, "restriction")?, &get(coordinates, "coordinates")?);
            builder(function, operands, count)?.at_points(&*get(points, "points")?, coordinates).build()
        })
    }
}

/// Creates a built-in operator on a space. The mesh is a space at the same points, with a component for each
/// dimension; the operator follows any change to its coordinates. `coefficients` holds a, and b if the model has it.
/// Ownership: new handle, which keeps every object that it is given. Threads: any.
/// Errors: INVALID_ARGUMENT, CONTEXT_MISMATCH, SCALAR_TYPE, LENGTH, UNSUPPORTED, SIZE_OVERFLOW, mesh errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_operator_create_model(
    model: MaybeUninit<sumfact_model>,
    coefficients: *const sumfact_coefficient,
    mesh: sumfact_space,
    coordinates: *mut sumfact_vector,
    space: sumfact_space,
    result: *mut *mut sumfact_operator,
) -> sumfact_status {
    let space_of = |given: &sumfact_space, name: &str| -> Result<Space> {
        let (restriction, basis) =
            (get(given.restriction, &format!("{name}.restriction"))?, get(given.basis, &format!("{name}.basis"))?);
        Ok(Space { restriction: Arc::unwrap_or_clone(restriction), basis: Arc::unwrap_or_clone(basis) })
    };
    // SAFETY: see the module.
    unsafe {
        let coefficient = |index: usize| -> Result<Coefficient> {
            let given = &array(coefficients, index + 1, "coefficients")?[index];
            Ok(get_optional(given.per_point, "per_point")?
                .map_or(Coefficient::Constant(given.constant), Coefficient::PerPoint))
        };
        create(result, || {
            let model = match choice(model, "model")? {
                sumfact_model::Mass => Model::Mass { density: coefficient(0)? },
                sumfact_model::Diffusion => Model::Diffusion { conductivity: coefficient(0)? },
                sumfact_model::Helmholtz => {
                    Model::Helmholtz { conductivity: coefficient(0)?, density: coefficient(1)? }
                }
                sumfact_model::Elasticity => Model::Elasticity { lambda: coefficient(0)?, mu: coefficient(1)? },
            };
            let mesh = Mesh { space: space_of(&mesh, "mesh")?, coordinates: get(coordinates, "coordinates")? };
            Operator::model(model, &mesh, &space_of(&space, "space")?)
        })
    }
}

/// Creates the sum of operators. With none, it is zero.
/// Ownership: new handle, which keeps the parts. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_operator_create_composite(
    parts: *const *mut sumfact_operator,
    count: usize,
    result: *mut *mut sumfact_operator,
) -> sumfact_status {
    // SAFETY: see the module.
    unsafe {
        create(result, || {
            let parts =
                array(parts, count, "parts")?.iter().map(|&part| get(part, "a part")).collect::<Result<Vec<_>>>()?;
            Ok(Operator::composite(parts.iter().map(|part| &**part)))
        })
    }
}

/// Creates the same operator on the listed elements alone, with the same vectors. A host that adds the results of a few
/// subsets can exchange its halo while one of them runs. Each part of a sum must have as many elements.
/// Ownership: new handle, which keeps the function, bases and vectors of `op`. Threads: any.
/// Errors: INVALID_ARGUMENT, LENGTH, SIZE_OVERFLOW, mesh errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_operator_create_subset(
    op: *const sumfact_operator,
    elements: *const usize,
    count: usize,
    result: *mut *mut sumfact_operator,
) -> sumfact_status {
    // SAFETY: see the module.
    unsafe { create(result, || get(op, "op")?.subset(array(elements, count, "elements")?)) }
}

/// Releases the operator.
/// Ownership: ends the handle. Threads: any. Errors: common.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_operator_destroy(op: *mut sumfact_operator) -> sumfact_status {
    call(|| handles::destroy(op, |_| Ok(())))
}

/// Overwrites the output and each passive output, or with SUMFACT_ADD adds to them. The input or the output may be
/// null if no field of that kind is active.
/// Ownership: borrows. Threads: any; an unfused operator takes turns. On the CPU, threads may add into one borrowed
/// array, each through a vector of its own. Errors: operator errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_operator_apply(
    op: *const sumfact_operator,
    flags: u32,
    input: *const sumfact_vector,
    output: *mut sumfact_vector,
) -> sumfact_status {
    call(|| {
        let (operator, input, output) =
            (get(op, "op")?, get_optional(input, "input")?, get_optional(output, "output")?);
        let (input, output) = (input.as_deref(), output.as_deref());
        if adds(flags)? { operator.apply_add(input, output) } else { operator.apply(input, output) }
    })
}

/// Prepares the kernels, and gives 1 if every part is fused and 0 if not. SUMFACT_LOG=info says why one is not.
/// Ownership: borrows. Threads: any. Errors: UNSUPPORTED, SIZE_OVERFLOW, mesh errors, backend errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_operator_is_fused(op: *const sumfact_operator, answer: *mut c_int) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        unsafe { result_slot(answer, "answer")? }.write(get(op, "op")?.is_fused()?.into());
        Ok(())
    })
}
