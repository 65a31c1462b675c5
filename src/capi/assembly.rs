//! An operator's matrix, or parts of it. The operator must be linear in its active input.

use super::handles::get;
use super::operator::{adds, sumfact_operator};
use super::restriction::sumfact_restriction;
use super::vector::sumfact_vector;
use super::{call, sumfact_status};
use crate::boundary::{array_mut, result_slot};
use crate::operator::Wanted;

fn diagonal(op: *const sumfact_operator, blocks: bool, flags: u32, output: *mut sumfact_vector) -> sumfact_status {
    call(|| {
        let adds = adds(flags)?;
        get(op, "op")?.assemble_diagonal(Wanted { blocks, ..Wanted::default() }, &*get(output, "output")?, adds)
    })
}

/// Writes the diagonal of an operator that is linear in its active input, or with SUMFACT_ADD adds it.
/// Ownership: borrows. Threads: any. Errors: operator errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_operator_diagonal(
    op: *const sumfact_operator,
    flags: u32,
    output: *mut sumfact_vector,
) -> sumfact_status {
    diagonal(op, false, flags, output)
}

/// As sumfact_operator_diagonal, with the block that couples each node's components, as [node][row][column].
/// Ownership: borrows. Threads: any. Errors: INVALID_ARGUMENT, operator errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_operator_block_diagonal(
    op: *const sumfact_operator,
    flags: u32,
    output: *mut sumfact_vector,
) -> sumfact_status {
    diagonal(op, true, flags, output)
}

/// The entries of the matrix in coordinate form: those of every element's own matrix, to be summed.
/// Ownership: borrows. Threads: any. Errors: UNSUPPORTED, SIZE_OVERFLOW, mesh errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_operator_entries(op: *const sumfact_operator, entries: *mut usize) -> sumfact_status {
    call(|| {
        // SAFETY: see the module.
        unsafe { result_slot(entries, "entries")? }.write(get(op, "op")?.entries()?);
        Ok(())
    })
}

/// Writes the row and the column of each entry into two arrays on the host, which have room for exactly `entries`.
/// Ownership: borrows. Threads: any. Errors: LENGTH, OVERLAP, UNSUPPORTED, SIZE_OVERFLOW, mesh errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_operator_sparsity(
    op: *const sumfact_operator,
    entries: usize,
    rows: *mut usize,
    columns: *mut usize,
) -> sumfact_status {
    call(|| {
        let is_apart = rows.addr().abs_diff(columns.addr()) / size_of::<usize>() >= entries;
        crate::error::ensure!(is_apart || rows.is_null(), Overlap, "rows and columns overlap");
        // SAFETY: see the module.
        unsafe { get(op, "op")?.sparsity(array_mut(rows, entries, "rows")?, array_mut(columns, entries, "columns")?) }
    })
}

/// Overwrites the vector with the value of each entry. The operator is linear in its active input, and need not be square.
/// Ownership: borrows. Threads: takes turns. Errors: operator errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_operator_assemble(
    op: *const sumfact_operator,
    values: *mut sumfact_vector,
) -> sumfact_status {
    call(|| get(op, "op")?.assemble(&*get(values, "values")?))
}

/// The values at a point of the active inputs together, and of the active outputs. The operator is no composite.
/// Ownership: borrows. Threads: any. Errors: INVALID_ARGUMENT, mesh errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sumfact_operator_linearisation_shape(
    op: *const sumfact_operator,
    inputs: *mut usize,
    outputs: *mut usize,
) -> sumfact_status {
    // SAFETY: see the module.
    call(|| unsafe {
        let shape = get(op, "op")?.linearisation_shape()?;
        result_slot(outputs, "outputs")?;
        result_slot(inputs, "inputs")?.write(shape[0]);
        outputs.write(shape[1]);
        Ok(())
    })
}

/// Overwrites the vector with the matrix of a linear function at each point, as [input value][output value]. The
/// restriction is that of a field with no basis, with a component for each entry of the matrix.
/// Ownership: borrows, but the operator may keep the restriction for later calls. Threads: any.
/// Errors: INVALID_ARGUMENT, operator errors.
#[unsafe(no_mangle)]
pub extern "C" fn sumfact_operator_linearise(
    op: *const sumfact_operator,
    restriction: *const sumfact_restriction,
    output: *mut sumfact_vector,
) -> sumfact_status {
    call(|| get(op, "op")?.linearise(&*get(restriction, "restriction")?, &*get(output, "output")?))
}
