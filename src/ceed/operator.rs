//! `CeedOperator`: translating one, single or composite, and applying it.

use std::ffi::{c_int, c_void};
use std::ptr::null;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::api::{
    CeedBasis, CeedElemRestriction, CeedOperator, CeedQFunction, CeedVector, Handle, Object, Request, api, check,
    destroy, items, query,
};
use super::operand::{announce_write, exists, native, with_operand, with_optional_operand};
use super::{assembly, basis, function, restriction};
use crate::error::{ErrorKind, Result, ensure, error};
use crate::{Access, FieldMode, Function, Operand, Operator, Scalar, Vector};

pub(super) const SINGLE: u8 = 0;
pub(super) const AT_POINTS: u8 = 1;
pub(super) const COMPOSITE: u8 = 2;

pub(super) struct Native {
    pub(super) operator: Operator,
    passive_outputs: Vec<CeedVector>,
    /// How many operators it sums.
    terms: usize,
    origin: Origin,
    /// The operator on the linearisation that libCEED keeps, after that one's vector.
    pub(super) reused: Mutex<Option<(Arc<Vector>, Operator)>>,
}

/// What an operator is made from. libCEED lets a host change that even after the first use.
#[derive(Default)]
struct Origin {
    /// Setting a field allocates it anew.
    fields: SmallVec<*mut c_void, 32>,
    /// The restriction of the coordinates, and their operand, for an operator at points.
    points: Option<(CeedElemRestriction, Operand)>,
    parts: SmallVec<Arc<Native>, 16>,
}

/// By the addresses of what it holds, which cannot be reused as those of libCEED's handles can.
impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        let points = |origin: &Self| {
            let (_, Operand { restriction, vector, .. }) = origin.points.as_ref()?;
            Some((restriction.as_ref().map(|own| Arc::as_ptr(own.spec())), vector.as_ref().map(Arc::as_ptr)))
        };
        self.fields == other.fields
            && points(self) == points(other)
            && self.parts.iter().map(Arc::as_ptr).eq(other.parts.iter().map(Arc::as_ptr))
    }
}

impl Native {
    pub(super) fn points(&self) -> Option<CeedElemRestriction> {
        self.origin.points.as_ref().map(|(restriction, _)| *restriction)
    }
}

struct Adapted {
    kind: u8,
    native: Mutex<Option<Arc<Native>>>,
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
        handle.install(
            Adapted { kind: KIND, native: Mutex::default() },
            &[&own[..], &assembly::callbacks::<T>()].concat(),
        )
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
pub(super) unsafe fn restricted(
    handle: CeedOperator,
    restriction: CeedElemRestriction,
    vector: CeedVector,
) -> Result<Operand> {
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
unsafe fn operand(
    handle: CeedOperator,
    field: *mut c_void,
    mode: FieldMode,
    is_at_points: bool,
) -> Result<(Operand, CeedVector)> {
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
            operand.basis = Some(
                own(handle, basis)?.data::<basis::Adapted>().basis(is_at_points, mode == FieldMode::Weight)?.clone(),
            );
        }
        Ok((operand, vector))
    }
}

/// The parts of a composite.
///
/// # Safety
/// The handle is one of ours, and outlives the result.
pub(super) unsafe fn parts<'a>(handle: CeedOperator) -> Result<Option<&'a [CeedOperator]>> {
    // SAFETY: the caller's promise.
    unsafe {
        if handle.data::<Adapted>().kind != COMPOSITE {
            return Ok(None);
        }
        let count = query(0, |count| (api().composite_count)(handle, count))?;
        Ok(Some(items(query(null(), |list| (api().composite_parts)(handle, list))?, count)))
    }
}

/// # Safety
/// The handle is one of ours, of that kind.
unsafe fn find_origin<T: Scalar>(origin: &mut Origin, handle: CeedOperator, kind: u8) -> Result<()> {
    let (api, mut counts, mut lists) = (api(), [0; 2], [null(); 2]);
    // SAFETY: the caller's promise. An operator keeps its objects alive.
    unsafe {
        if let Some(parts) = parts(handle)? {
            origin.parts = parts.iter().map(|&part| current::<T>(own(handle, part)?)).collect::<Result<_>>()?;
            return Ok(());
        }
        let ([input_count, output_count], [inputs, outputs]) = (&mut counts, &mut lists);
        check((api.operator_fields)(handle, input_count, inputs, output_count, outputs))?;
        (0..2).for_each(|side| origin.fields.extend(items(lists[side], counts[side])));
        if let Some(get) = api.operator_points.filter(|_| kind == AT_POINTS) {
            let mut coordinates = CeedVector::NULL;
            let restriction = CeedElemRestriction::borrow(|restriction| get(handle, restriction, &mut coordinates))?;
            coordinates.release();
            if restriction == Handle::NULL {
                return Err(error!(NullArgument, "the operator has no points; call CeedOperatorAtPointsSetPoints"));
            }
            let operand = restricted(handle, restriction, coordinates).map_err(|cause| cause.about("the points"))?;
            origin.points = Some((restriction, operand));
        }
    }
    Ok(())
}

/// # Safety
/// The handle is one of ours, with that function and origin.
unsafe fn translate(handle: CeedOperator, function: &Function, origin: Origin) -> Result<Native> {
    let (mut builder, mut passive_outputs) = (Operator::builder(function), Vec::new());
    // SAFETY: the caller's promise. An operator's fields are in its function's order.
    unsafe {
        for (index, (&field, own)) in origin.fields.iter().zip(function.signature().fields()).enumerate() {
            let (operand, vector) = operand(handle, field, own.mode, origin.points.is_some())
                .map_err(|cause| cause.about(&format!("field {:?}", own.name)))?;
            let is_output = index >= function.signature().inputs.len();
            passive_outputs.extend((is_output && operand.vector.is_some()).then_some(vector));
            builder = builder.field(&own.name, operand);
        }
        if let Some((restriction, operand)) = &origin.points {
            builder = builder.at_points(&restriction.data::<restriction::Adapted>().points()?, operand.clone());
        }
    }
    Ok(Native { operator: builder.build()?, passive_outputs, terms: 1, origin, reused: Mutex::default() })
}

fn sum(origin: Origin) -> Native {
    Native {
        operator: Operator::composite(origin.parts.iter().map(|part| &part.operator)),
        passive_outputs: origin.parts.iter().flat_map(|part| part.passive_outputs.clone()).collect(),
        terms: origin.parts.iter().map(|part| part.terms).sum(),
        origin,
        reused: Mutex::default(),
    }
}

/// The operator as the host has it now, with its functions' contexts brought up to date.
///
/// # Safety
/// The handle is one of ours, and the result does not outlive it.
pub(super) unsafe fn current<T: Scalar>(handle: CeedOperator) -> Result<Arc<Native>> {
    // SAFETY: the caller's promise.
    unsafe {
        let Adapted { kind, native } = handle.data();
        let pointwise = || {
            let pointwise = CeedQFunction::borrow(|function| (api().operator_function)(handle, function))?;
            function::current::<T>(own(handle, pointwise)?)
        };
        let (function, mut origin) = ((*kind != COMPOSITE).then(pointwise).transpose()?, Origin::default());
        find_origin::<T>(&mut origin, handle, *kind)?;
        let mut latest = native.lock();
        if let Some(known) = latest.as_ref().filter(|known| known.origin == origin) {
            return Ok(known.clone());
        }
        let native = match function {
            Some(function) => translate(handle, function, origin)?,
            None => sum(origin),
        };
        // The lock orders its use, as it does that of the handles in it.
        #[allow(clippy::arc_with_non_send_sync)]
        Ok(latest.insert(Arc::new(native)).clone())
    }
}

unsafe extern "C" fn apply<T: Scalar, const ADD: bool>(
    handle: CeedOperator,
    input: CeedVector,
    output: CeedVector,
    request: Request,
) -> c_int {
    // SAFETY: see the module.
    handle.respond(c"CeedOperatorApply", || unsafe {
        let (ceed, native) = (handle.ceed(), current::<T>(handle)?);
        let Native { operator, passive_outputs, terms, .. } = &*native;
        api().complete(request);
        // libCEED reads a part's inputs before it adds to any output, so a later part may read what an earlier wrote.
        let may_overlap = ADD || *terms > 1 && input != output;
        with_optional_operand::<T>(ceed, output, Access::of_output(ADD), |output| {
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
