//! `CeedOperator`: translating one, single or composite, and applying it.

use std::ffi::{c_int, c_void};
use std::ptr::null;
use std::sync::OnceLock;

use super::api::{
    CeedBasis, CeedElemRestriction, CeedOperator, CeedQFunction, CeedVector, Handle, Object, api, check, destroy,
    items, query,
};
use super::operand::{announce_write, exists, native, with_operand, with_optional_operand};
use super::{assembly, basis, function, restriction};
use crate::error::{ErrorKind, Result, ensure, error};
use crate::once::OnceTry;
use crate::{Access, FieldMode, Operand, Operator, Scalar};

pub(super) const SINGLE: u8 = 0;
pub(super) const AT_POINTS: u8 = 1;
pub(super) const COMPOSITE: u8 = 2;

pub(super) struct Native {
    pub(super) operator: Operator,
    passive_outputs: Vec<CeedVector>,
    /// The functions of its parts, whose contexts may change between calls.
    functions: Vec<CeedQFunction>,
    /// The restriction of the coordinates, for an operator at points.
    pub(super) points: Option<CeedElemRestriction>,
}

struct Adapted {
    kind: u8,
    /// Made at first use, when the fields are final.
    native: OnceLock<Native>,
}

pub(super) unsafe extern "C" fn create<T: Scalar, const KIND: u8>(handle: CeedOperator) -> c_int {
    let names = if KIND == COMPOSITE { [c"ApplyComposite", c"ApplyAddComposite"] } else { [c"Apply", c"ApplyAdd"] };
    let own = [
        (c"Destroy", destroy::<CeedOperator, Adapted> as *const ()),
        (names[0], apply::<T, false> as _),
        (names[1], apply::<T, true> as _),
    ];
    // SAFETY: see the module. These are the signatures in ceed-impl.h.
    handle.respond(c"CeedOperatorCreate", || unsafe {
        handle
            .install(Adapted { kind: KIND, native: OnceLock::new() }, &[&own[..], &assembly::callbacks::<T>()].concat())
    })
}

/// Refuses a part of an operator that another `Ceed` made.
fn own<H: Object>(operator: CeedOperator, part: H) -> Result<H> {
    ensure!(
        part.ceed() == operator.ceed(),
        ContextMismatch,
        "its Ceed{} belongs to another Ceed",
        H::KIND.to_string_lossy()
    );
    Ok(part)
}

/// # Safety
/// The handles are alive. The vector may be the sentinel for an active field.
unsafe fn restricted(handle: CeedOperator, restriction: CeedElemRestriction, vector: CeedVector) -> Result<Operand> {
    // SAFETY: the caller's promise, and the objects of a `Ceed` of ours have our data.
    unsafe {
        let mut operand = Operand::active(&restriction::native(own(handle, restriction)?)?);
        if vector != api().active_vector {
            ensure!(exists(vector), NullArgument, "it has no vector");
            operand.vector = native(handle.ceed(), own(handle, vector)?).cloned();
        }
        Ok(operand)
    }
}

/// A field's operand, and its vector's handle.
///
/// # Safety
/// The field is the operator's, and has that mode.
unsafe fn operand(handle: CeedOperator, field: *mut c_void, mode: FieldMode) -> Result<(Operand, CeedVector)> {
    let (api, mut operand) = (api(), Operand::default());
    // SAFETY: the operator keeps its fields' objects alive, and those of a `Ceed` of ours have our data.
    unsafe {
        let vector = CeedVector::borrow(|vector| (api.operator_field_vector)(field, vector))?;
        if mode != FieldMode::Weight {
            operand = restricted(
                handle,
                Object::borrow(|restriction| (api.operator_field_restriction)(field, restriction))?,
                vector,
            )?;
        }
        if mode != FieldMode::None {
            let basis = CeedBasis::borrow(|basis| (api.operator_field_basis)(field, basis))?;
            operand.basis = Some(own(handle, basis)?.data::<basis::Adapted>().basis.clone());
        }
        Ok((operand, vector))
    }
}

/// # Safety
/// The handle is one of ours, and is no composite.
unsafe fn translate<T: Scalar>(handle: CeedOperator, is_at_points: bool) -> Result<Native> {
    let (api, mut counts, mut lists) = (api(), [0; 2], [null(); 2]);
    // SAFETY: the caller's promise. An operator's fields are in its function's order, and it keeps its objects alive.
    unsafe {
        let pointwise = own(handle, CeedQFunction::borrow(|function| (api.operator_function)(handle, function))?)?;
        let function = function::current::<T>(pointwise)?;
        let ([input_count, output_count], [inputs, outputs]) = (&mut counts, &mut lists);
        check((api.operator_fields)(handle, input_count, inputs, output_count, outputs))?;
        let fields =
            items(lists[0], counts[0]).iter().chain(items(lists[1], counts[1])).zip(function.signature().fields());
        let (mut builder, mut passive_outputs, mut points) = (Operator::builder(function), Vec::new(), None);
        for (index, (&field, own)) in fields.enumerate() {
            let (operand, vector) =
                operand(handle, field, own.mode).map_err(|cause| cause.about(&format!("field {:?}", own.name)))?;
            passive_outputs.extend((index >= counts[0] as usize && operand.vector.is_some()).then_some(vector));
            builder = builder.field(&own.name, operand);
        }
        if let Some(get) = api.operator_points.filter(|_| is_at_points) {
            let mut coordinates = CeedVector::NULL;
            let restriction = CeedElemRestriction::borrow(|restriction| get(handle, restriction, &mut coordinates))?;
            coordinates.release();
            if restriction == Handle::NULL {
                return Err(error!(NullArgument, "the operator has no points; call CeedOperatorAtPointsSetPoints"));
            }
            let operand = restricted(handle, restriction, coordinates).map_err(|cause| cause.about("the points"))?;
            builder = builder.at_points(&restriction.data::<restriction::Adapted>().points()?, operand);
            points = Some(restriction);
        }
        Ok(Native { operator: builder.build()?, passive_outputs, functions: vec![pointwise], points })
    }
}

/// # Safety
/// The handle is a composite of ours.
unsafe fn sum<T: Scalar>(handle: CeedOperator) -> Result<Native> {
    // SAFETY: the caller's promise. The parts live as long as the composite.
    let parts = unsafe {
        let count = query(0, |count| (api().composite_count)(handle, count))?;
        let parts = items(query(null(), |list| (api().composite_parts)(handle, list))?, count);
        parts.iter().map(|&part| current::<T>(own(handle, part)?)).collect::<Result<Vec<_>>>()?
    };
    Ok(Native {
        operator: Operator::composite(parts.iter().map(|part| &part.operator)),
        passive_outputs: parts.iter().flat_map(|part| part.passive_outputs.clone()).collect(),
        functions: parts.iter().flat_map(|part| part.functions.clone()).collect(),
        points: None,
    })
}

/// The operator, with its functions' contexts brought up to date.
///
/// # Safety
/// The handle is one of ours, and the result does not outlive it.
pub(super) unsafe fn current<'a, T: Scalar>(handle: CeedOperator) -> Result<&'a Native> {
    // SAFETY: the caller's promise.
    unsafe {
        let Adapted { kind, native } = handle.data();
        let native = native.get_or_try(|| {
            if *kind == COMPOSITE { sum::<T>(handle) } else { translate::<T>(handle, *kind == AT_POINTS) }
        })?;
        native.functions.iter().try_for_each(|&own| function::current::<T>(own).map(drop)).map(|()| native)
    }
}

unsafe extern "C" fn apply<T: Scalar, const ADD: bool>(
    handle: CeedOperator,
    input: CeedVector,
    output: CeedVector,
    request: *mut *mut c_void,
) -> c_int {
    // SAFETY: see the module.
    handle.respond(c"CeedOperatorApply", || unsafe {
        let (ceed, Native { operator, passive_outputs, functions, .. }) = (handle.ceed(), current::<T>(handle)?);
        api().complete(request);
        // libCEED reads a part's inputs before it adds to any output, so a later part may read what an earlier wrote.
        let may_overlap = ADD || functions.len() > 1 && input != output;
        with_optional_operand::<T>(ceed, output, if ADD { Access::ReadWrite } else { Access::Write }, |output| {
            with_optional_operand::<T>(ceed, input, Access::Read, |input| {
                match if ADD { operator.apply_add(input, output) } else { operator.apply(input, output) } {
                    Err(error) if error.kind() == ErrorKind::Overlap && may_overlap => {
                        if !ADD {
                            output.map_or(Ok(()), |output| output.fill(0.0))?;
                            passive_outputs.iter().try_for_each(|&own| {
                                with_operand::<T>(ceed, own, Access::Write, |own| own.fill(0.0))
                            })?;
                        }
                        operator.add_after_reading(input, output)
                    }
                    outcome => outcome,
                }
            })
        })?;
        passive_outputs.iter().try_for_each(|&vector| announce_write(vector))
    })
}
