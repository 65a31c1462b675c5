//! A composite `CeedOperator`. libCEED itself sums its diagonal, from the callbacks of its parts.

use std::ffi::{c_int, c_void};
use std::ptr::null;
use std::sync::OnceLock;

use super::api::{CeedOperator, CeedVector, Object, api, check, destroy, items, query};
use super::operand::{exists, with_operand};
use super::operator::{Native, current, output_vectors};
use crate::error::Result;
use crate::operator::PerField;
use crate::{Access, ErrorKind, Operator, Scalar};

/// Made at first use, when the parts are final.
#[derive(Default)]
struct Adapted(OnceLock<Native>);

pub(super) unsafe extern "C" fn create<T: Scalar>(handle: CeedOperator) -> c_int {
    let callbacks = [
        (c"Destroy", destroy::<CeedOperator, Adapted> as *const ()),
        (c"ApplyComposite", apply::<T, false> as _),
        (c"ApplyAddComposite", apply::<T, true> as _),
    ];
    // SAFETY: see the module. These are the signatures in ceed-impl.h.
    handle.respond(c"CeedOperatorCreateComposite", || unsafe { handle.install(Adapted::default(), &callbacks) })
}

unsafe extern "C" fn apply<T: Scalar, const ADD: bool>(
    handle: CeedOperator,
    input: CeedVector,
    output: CeedVector,
    request: *mut *mut c_void,
) -> c_int {
    // SAFETY: see the module. A part that our `Ceed` made is no composite, and lives as long as this one.
    handle.respond(c"CeedOperatorApply", || unsafe {
        let (api, ceed) = (api(), handle.ceed());
        let count = query(0, |count| (api.composite_count)(handle, count))?;
        let parts = items(query(null(), |list| (api.composite_parts)(handle, list))?, count);
        let part_by_part = || {
            if !ADD {
                let own = parts.iter().map(|&part| output_vectors(part)).collect::<Result<Vec<_>>>()?;
                let mut outputs = own.into_iter().flatten().chain([output]).filter(|&vector| exists(vector));
                outputs
                    .try_for_each(|vector| with_operand::<T>(ceed, vector, Access::Write, |vector| vector.fill(0.0)))?;
            }
            parts.iter().try_for_each(|&part| check((api.operator_apply_add)(part, input, output, request)))
        };
        let natives = parts.iter().map(|&part| if part.ceed() == ceed { current::<T>(part) } else { Ok(None) });
        let Some(natives) = natives.collect::<Result<Option<PerField<&Native>>>>()? else { return part_by_part() };
        let sum = handle.data::<Adapted>().0.get_or_init(|| Native {
            operator: Operator::composite(natives.iter().map(|native| &native.operator)),
            passive_outputs: natives.iter().flat_map(|native| native.passive_outputs.clone()).collect(),
            is_single: false,
        });
        match sum.apply::<T, ADD>(ceed, input, output, request) {
            // One part may read what an earlier one wrote.
            Err(error) if error.kind() == ErrorKind::Overlap && (ADD || input != output) => part_by_part(),
            outcome => outcome,
        }
    })
}
