//! Assembling a `CeedOperator`. libCEED builds multigrid levels and element inverses from these itself.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;

use super::api::{Callback, CeedElemRestriction, CeedOperator, CeedVector, Handle, Object, Request, api, check, query};
use super::operand::with_operand;
use super::operator::{current, parts, restricted};
use super::restriction;
use crate::error::{Result, checked_size, ensure, error};
use crate::operator::Wanted;
use crate::spec::MAX_POINT_VALUES;
use crate::{Access, Memory, Operator, Ownership, Scalar};

/// The most entries of a linearisation that is reused. With its inputs and outputs it then fits one function.
const MAX_REUSED_ENTRIES: usize = (MAX_POINT_VALUES - 1) / 2;

pub(super) fn callbacks<T: Scalar>() -> [Callback; 8] {
    [
        (c"LinearAssembleDiagonal", diagonal::<T, false, false> as _),
        (c"LinearAssembleAddDiagonal", diagonal::<T, false, true> as _),
        (c"LinearAssemblePointBlockDiagonal", diagonal::<T, true, false> as _),
        (c"LinearAssembleAddPointBlockDiagonal", diagonal::<T, true, true> as _),
        (c"LinearAssembleSymbolic", sparsity::<T> as _),
        (c"LinearAssemble", values::<T> as _),
        (c"LinearAssembleQFunction", create_linearisation::<T> as _),
        (c"LinearAssembleQFunctionUpdate", linearise::<T> as _),
    ]
}

/// Whether the host asks for reuse, and the linearisation that libCEED keeps suits the operator.
///
/// # Safety
/// The handle is one of ours, and no composite.
unsafe fn can_reuse(handle: CeedOperator, operator: &Operator) -> Result<bool> {
    let api = api();
    let Some(data) = api.reused_assembly_data(handle)? else { return Ok(false) };
    // SAFETY: the caller's promise. The operator keeps the data alive, and that its objects.
    unsafe {
        let entries: usize = operator.linearisation_shape()?.iter().product();
        if !(1..=MAX_REUSED_ENTRIES).contains(&entries)
            || query(0, |count| (api.operator_elements)(handle, count))? == 0
        {
            return Ok(false);
        }
        if !query(false, |is_set_up| (api.assembly_data_is_set_up)(data, is_set_up))? {
            return Ok(true);
        }
        // Its layout stays when a field is reset, and a coarse level has that of the fine one.
        let (mut vector, mut layout) = (CeedVector::NULL, CeedElemRestriction::NULL);
        check((api.assembly_data_objects)(data, &mut vector, &mut layout))?;
        vector.release();
        layout.release();
        let kept = restriction::native(layout)?.spec().shape();
        let points = query(0, |count| (api.operator_quadrature_points)(handle, count))?;
        Ok((kept.components, kept.size) == (entries, points as usize))
    }
}

/// The operator whose entries are wanted. Where the host reuses a linearisation, that stands for the function.
///
/// # Safety
/// The handle is one of ours, and the result does not outlive it.
unsafe fn assembled<T: Scalar>(handle: CeedOperator) -> Result<Operator> {
    // SAFETY: the caller's promise. The operator keeps its linearisation alive.
    unsafe {
        let (api, native) = (api(), current::<T>(handle)?);
        if let Some(parts) = parts(handle)? {
            return Ok(Operator::composite(
                &parts.iter().map(|&part| assembled::<T>(part)).collect::<Result<Vec<_>>>()?,
            ));
        }
        // libCEED's own backends reuse nothing at points.
        if native.points().is_some() || !can_reuse(handle, &native.operator)? {
            return Ok(native.operator.clone());
        }
        let (mut vector, mut layout) = (CeedVector::NULL, CeedElemRestriction::NULL);
        check((api.operator_linearisation)(handle, &mut vector, &mut layout, api.immediately()))?;
        let matrices = restricted(handle, layout, vector);
        vector.release();
        layout.release();
        let (matrices, mut reused) = (matrices?, native.reused.lock());
        let values = matrices.vector.clone().expect("the vector is one of ours");
        reused.take_if(|(known, _)| !Arc::ptr_eq(known, &values));
        Ok(match &*reused {
            Some((_, operator)) => operator.clone(),
            None => reused.insert((values, native.operator.with_linearisation(matrices)?)).1.clone(),
        })
    }
}

unsafe extern "C" fn diagonal<T: Scalar, const BLOCKS: bool, const ADD: bool>(
    handle: CeedOperator,
    output: CeedVector,
    request: Request,
) -> c_int {
    let name = match (BLOCKS, ADD) {
        (false, false) => c"CeedOperatorLinearAssembleDiagonal",
        (false, true) => c"CeedOperatorLinearAssembleAddDiagonal",
        (true, false) => c"CeedOperatorLinearAssemblePointBlockDiagonal",
        (true, true) => c"CeedOperatorLinearAssembleAddPointBlockDiagonal",
    };
    // SAFETY: see the module.
    handle.respond(name, || unsafe {
        let (operator, wanted) = (assembled::<T>(handle)?, Wanted { blocks: BLOCKS, as_libceed: true });
        api().complete(request);
        let access = Access::of_output(ADD);
        with_operand::<T>(handle.ceed(), output, access, |output| operator.assemble_diagonal(wanted, output, ADD))
    })
}

unsafe extern "C" fn sparsity<T: Scalar>(
    handle: CeedOperator,
    count: *mut isize,
    rows: *mut *mut i32,
    columns: *mut *mut i32,
) -> c_int {
    // SAFETY: see the module. The host frees the arrays with `free`.
    handle.respond(c"CeedOperatorLinearAssembleSymbolic", || unsafe {
        let operator = &current::<T>(handle)?.operator;
        let entries = operator.entries()?;
        let arrays = [(); 2].map(|()| libc::calloc(entries.max(1), size_of::<i32>()).cast::<i32>());
        let fill = || {
            ensure!(!arrays.contains(&null_mut()), OutOfMemory, "cannot allocate the indices of {entries} entries");
            let [rows, columns] = arrays.map(|array| std::slice::from_raw_parts_mut(array, entries));
            operator.sparsity(rows, columns)
        };
        fill().inspect_err(|_| arrays.iter().for_each(|array| libc::free(array.cast())))?;
        (*count, *rows, *columns) = (entries as isize, arrays[0], arrays[1]);
        Ok(())
    })
}

unsafe extern "C" fn values<T: Scalar>(handle: CeedOperator, values: CeedVector) -> c_int {
    // SAFETY: see the module.
    handle.respond(c"CeedOperatorLinearAssemble", || unsafe {
        let operator = assembled::<T>(handle)?;
        with_operand::<T>(handle.ceed(), values, Access::Write, |values| operator.assemble(values))
    })
}

unsafe extern "C" fn linearise<T: Scalar>(
    handle: CeedOperator,
    output: CeedVector,
    layout: CeedElemRestriction,
    request: Request,
) -> c_int {
    // SAFETY: see the module. libCEED passes the restriction that `create_linearisation` made.
    handle.respond(c"CeedOperatorLinearAssembleQFunctionUpdate", || unsafe {
        let (operator, restriction) = (&current::<T>(handle)?.operator, restriction::native(layout)?);
        api().complete(request);
        with_operand::<T>(handle.ceed(), output, Access::Write, |output| operator.linearise(&restriction, output))
    })
}

/// The restriction of an operator's linearisation, and the length of its vector.
///
/// # Safety
/// The handle is one of ours.
unsafe fn layout<T: Scalar>(handle: CeedOperator) -> Result<(CeedElemRestriction, isize)> {
    // SAFETY: the caller's promise. The offsets are copied before they are restored.
    unsafe {
        let (api, ceed, native) = (api(), handle.ceed(), current::<T>(handle)?);
        let values: usize = native.operator.linearisation_shape()?.iter().product();
        ensure!(values > 0, InvalidArgument, "Cannot assemble QFunction without active inputs and outputs");
        let (elements, components) = (query(0, |count| (api.operator_elements)(handle, count))?, values as i32);
        let Some(points) = native.points() else {
            let points = query(0, |count| (api.operator_quadrature_points)(handle, count))?;
            let each = points
                .checked_mul(components)
                .ok_or_else(|| error!(SizeOverflow, "an element's linearisation is too large"))?;
            let len = checked_size("the size of the linearisation", &[elements as usize, each as usize])? as isize;
            let create = |own| {
                (api.restriction_create_strided)(ceed, elements, points, components, len, &[1, points, each], own)
            };
            return Ok((query(Handle::NULL, create)?, len));
        };
        let count = query(0, |count| (api.restriction_points)(points, count))?;
        // The offsets may index more points than they list.
        let indexed = restriction::native(points)?.spec().shape();
        let len = checked_size("the size of the linearisation", &[indexed.len / indexed.components, values])? as isize;
        let (host, copy) = (Memory::Host as c_int, Ownership::Copy as c_int);
        let mut offsets = query(null_mut(), |offsets| (api.restriction_offsets)(points, host, offsets))?;
        let own = query(Handle::NULL, |own| {
            (api.restriction_create_at_points)(ceed, elements, count, components, len, host, copy, offsets, own)
        });
        check((api.restriction_restore_offsets)(points, &mut offsets))?;
        Ok((own?, len))
    }
}

unsafe extern "C" fn create_linearisation<T: Scalar>(
    handle: CeedOperator,
    output: *mut CeedVector,
    restriction: *mut CeedElemRestriction,
    request: Request,
) -> c_int {
    // SAFETY: see the module.
    unsafe {
        let status = handle.respond(c"CeedOperatorLinearAssembleQFunction", || {
            let (own, len) = layout::<T>(handle)?;
            restriction.write(own);
            check((api().vector_create)(handle.ceed(), len, output))
        });
        if status == 0 { linearise::<T>(handle, *output, *restriction, request) } else { status }
    }
}
