//! `CeedOperator`.

use std::ffi::{c_int, c_void};
use std::ptr::null;
use std::sync::OnceLock;

use super::api::{
    Ceed, CeedBasis, CeedElemRestriction, CeedOperator, CeedQFunction, CeedVector, Handle, Object, api, check, destroy,
    items, query,
};
use super::operand::{announce_write, native, with_optional_operand};
use super::{basis, function, restriction};
use crate::error::{ErrorKind, Result};
use crate::log::log;
use crate::once::OnceTry;
use crate::{Access, FieldMode, Operand, Operator, Scalar, Vector};

pub(super) struct Native {
    pub(super) operator: Operator,
    pub(super) passive_outputs: Vec<CeedVector>,
    /// Whether it is no composite.
    pub(super) is_single: bool,
}

impl Native {
    /// # Safety
    /// The `Ceed` is the operator's, and the other arguments are a callback's.
    pub(super) unsafe fn apply<T: Scalar, const ADD: bool>(
        &self,
        ceed: Ceed,
        input: CeedVector,
        output: CeedVector,
        request: *mut *mut c_void,
    ) -> Result<()> {
        let apply = |input: Option<&Vector>, output: Option<&Vector>| match (input, output) {
            _ if !ADD => self.operator.apply(input, output),
            // libCEED reads all inputs before it adds to any output.
            (Some(input), Some(output)) if std::ptr::eq(input, output) && self.is_single => {
                let copy = input.context().vector(T::TYPE, input.len())?;
                copy.copy_from(input).and_then(|()| self.operator.apply_add(&copy, output))
            }
            _ => self.operator.apply_add(input, output),
        };
        // SAFETY: the caller's promise.
        unsafe {
            api().complete(request);
            with_optional_operand::<T>(ceed, output, if ADD { Access::ReadWrite } else { Access::Write }, |output| {
                with_optional_operand::<T>(ceed, input, Access::Read, |input| apply(input, output))
            })?;
        }
        self.passive_outputs.iter().try_for_each(|&vector| announce_write(vector))
    }
}

/// Made at first use, when the fields are final. `None` if a part of the operator is another backend's.
#[derive(Default)]
struct Adapted(OnceLock<Option<Native>>);

pub(super) unsafe extern "C" fn create<T: Scalar>(handle: CeedOperator) -> c_int {
    let callbacks = [
        (c"Destroy", destroy::<CeedOperator, Adapted> as *const ()),
        (c"Apply", apply::<T, false> as _),
        (c"ApplyAdd", apply::<T, true> as _),
        (c"LinearAssembleDiagonal", diagonal::<T, false> as _),
        (c"LinearAssembleAddDiagonal", diagonal::<T, true> as _),
    ];
    // SAFETY: see the module. These are the signatures in ceed-impl.h.
    handle.respond(c"CeedOperatorCreate", || unsafe { handle.install(Adapted::default(), &callbacks) })
}

/// A field's operand and its vector's handle, if all of its parts are ours.
///
/// # Safety
/// The field is the operator's, and has that mode.
unsafe fn operand(handle: CeedOperator, field: *mut c_void, mode: FieldMode) -> Result<Option<(Operand, CeedVector)>> {
    let (api, ceed, mut operand) = (api(), handle.ceed(), Operand::default());
    // SAFETY: the operator keeps its fields' objects alive, and those of a `Ceed` of ours have our data.
    unsafe {
        let vector = CeedVector::borrow(|vector| (api.operator_field_vector)(field, vector))?;
        if mode != FieldMode::None {
            let basis = CeedBasis::borrow(|basis| (api.operator_field_basis)(field, basis))?;
            if basis.ceed() != ceed {
                return Ok(None);
            }
            operand.basis = Some(basis.data::<basis::Adapted>().basis.clone());
        }
        if mode != FieldMode::Weight {
            let restriction =
                CeedElemRestriction::borrow(|restriction| (api.operator_field_restriction)(field, restriction))?;
            let Some(restriction::Adapted::Native { restriction, .. }) =
                (restriction.ceed() == ceed).then(|| restriction.data())
            else {
                return Ok(None);
            };
            operand.restriction = Some(restriction.clone());
            if vector != api.active_vector {
                let Some(vector) = native(ceed, vector) else { return Ok(None) };
                operand.vector = Some(vector.clone());
            }
        }
        Ok(Some((operand, vector)))
    }
}

/// # Safety
/// The handles are ours, and the function is the operator's.
unsafe fn translate<T: Scalar>(handle: CeedOperator, pointwise: CeedQFunction) -> Result<Option<Native>> {
    let ((signature, is_known), mut counts, mut lists) = (function::signature(pointwise)?, [0; 2], [null(); 2]);
    // SAFETY: the caller's promise. An operator's fields are in its function's order.
    unsafe {
        let ([input_count, output_count], [inputs, outputs]) = (&mut counts, &mut lists);
        check((api().operator_fields)(handle, input_count, inputs, output_count, outputs))?;
        let fields = items(lists[0], counts[0]).iter().chain(items(lists[1], counts[1])).zip(signature.fields());
        let operands = fields.map(|(&field, own)| if is_known { operand(handle, field, own.mode) } else { Ok(None) });
        let Some(operands) = operands.collect::<Result<Option<Vec<_>>>>()? else { return Ok(None) };
        let Some(function) = function::current::<T>(pointwise)? else { return Ok(None) };
        let outputs = operands[signature.inputs.len()..].iter();
        let passive_outputs =
            outputs.filter(|(operand, _)| operand.vector.is_some()).map(|&(_, vector)| vector).collect();
        let builder = signature
            .fields()
            .zip(operands)
            .fold(Operator::builder(function), |builder, (field, (operand, _))| builder.field(&field.name, operand));
        Ok(Some(Native { operator: builder.build()?, passive_outputs, is_single: true }))
    }
}

/// The operator, with its function's context brought up to date, unless a part of it is another backend's.
///
/// # Safety
/// The handle is one of ours, and the result does not outlive it.
pub(super) unsafe fn current<'a, T: Scalar>(handle: CeedOperator) -> Result<Option<&'a Native>> {
    // SAFETY: the caller's promise.
    unsafe {
        let pointwise = CeedQFunction::borrow(|function| (api().operator_function)(handle, function))?;
        let make = || {
            let native = if pointwise.ceed() == handle.ceed() { translate::<T>(handle, pointwise)? } else { None };
            if native.is_none() {
                log!(
                    Info,
                    "an operator runs on libCEED's reference backend, as a basis is not a tensor product, a restriction is \
                     oriented, or a part is another backend's"
                );
            }
            Ok(native)
        };
        match handle.data::<Adapted>().0.get_or_try(make)? {
            Some(native) => Ok(function::current::<T>(pointwise)?.map(|_| native)),
            None => Ok(None),
        }
    }
}

/// The vectors of any backend's operator's outputs, with the sentinel for the active ones.
///
/// # Safety
/// The handle is alive, and is no composite.
pub(super) unsafe fn output_vectors(handle: CeedOperator) -> Result<Vec<CeedVector>> {
    let (api, mut count, mut fields) = (api(), 0, null());
    // SAFETY: the caller's promise. The operator keeps its fields' vectors alive.
    unsafe {
        check((api.operator_fields)(handle, &mut 0, &mut null(), &mut count, &mut fields))?;
        items(fields, count)
            .iter()
            .map(|&field| CeedVector::borrow(|vector| (api.operator_field_vector)(field, vector)))
            .collect()
    }
}

/// The same operator on libCEED's reference backend.
fn fallback(handle: CeedOperator) -> Result<CeedOperator> {
    // SAFETY: the handle is alive, and owns the result.
    query(Handle::NULL, |fallback| unsafe { (api().operator_fallback)(handle, fallback) })
}

unsafe extern "C" fn apply<T: Scalar, const ADD: bool>(
    handle: CeedOperator,
    input: CeedVector,
    output: CeedVector,
    request: *mut *mut c_void,
) -> c_int {
    // SAFETY: see the module.
    handle.respond(c"CeedOperatorApply", || unsafe {
        let delegate = || {
            check((if ADD { api().operator_apply_add } else { api().operator_apply })(
                fallback(handle)?,
                input,
                output,
                request,
            ))
        };
        match current::<T>(handle)?.map(|native| native.apply::<T, ADD>(handle.ceed(), input, output, request)) {
            Some(Err(error)) if ADD && error.kind() == ErrorKind::Overlap => {
                log!(Debug, "an operator runs on libCEED's reference backend, as it adds to one of its inputs");
                delegate()
            }
            outcome => outcome.unwrap_or_else(delegate),
        }
    })
}

unsafe extern "C" fn diagonal<T: Scalar, const ADD: bool>(
    handle: CeedOperator,
    output: CeedVector,
    request: *mut *mut c_void,
) -> c_int {
    // SAFETY: see the module.
    handle.respond(c"CeedOperatorLinearAssembleDiagonal", || unsafe {
        let Some(Native { operator, .. }) = current::<T>(handle)? else {
            return check((if ADD { api().operator_add_diagonal } else { api().operator_diagonal })(
                fallback(handle)?,
                output,
                request,
            ));
        };
        api().complete(request);
        super::operand::with_operand::<T>(
            handle.ceed(),
            output,
            if ADD { Access::ReadWrite } else { Access::Write },
            |output| {
                if ADD { operator.add_diagonal(output) } else { operator.diagonal(output) }
            },
        )
    })
}
