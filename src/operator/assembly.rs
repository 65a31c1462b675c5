//! The whole matrix, as the entries of every element's own.
//!
//! A column of all the element matrices is the fused operator, applied to a unit vector in each element. That keeps
//! sum factorisation, and needs no scratch: a kernel runs an element's columns together, while its data is in the cache.

use std::sync::Arc;

use super::Operand;
use super::part::{Group, Part};
use super::sweep::{Sweep, Window};
use crate::error::{Result, checked_size, ensure, error};
use crate::once::OnceTry;
use crate::spec::{RestrictionShape, RestrictionSpec};
use crate::vector::{Access, Vector};

/// The columns that belong to one active input space.
struct Columns {
    sweep: Sweep,
    shape: RestrictionShape,
    /// For each output space, its entries in all, and those for one input component of one element.
    blocks: Vec<[usize; 2]>,
}

pub(super) struct Assembly {
    spaces: Vec<Columns>,
    /// Zeros around a single 1, so that a window which slides over it shows each unit vector.
    unit: Vector,
}

/// The active input spaces, and the active output spaces. As in libCEED, bases count by identity.
fn spaces(part: &Part) -> Result<[Vec<Group<'_>>; 2]> {
    let sides = [0, 1].map(|side| part.spaces(side, Operand::has_basis_object_of));
    ensure!(
        sides.iter().flatten().all(|group| part.is_nodal(group)),
        Unsupported,
        "an active field of values at arbitrary points has no element matrix"
    );
    Ok(sides)
}

fn block_entries(columns: &Group, rows: &Group) -> Result<usize> {
    let [a, b] = [columns, rows].map(|group| group.restriction.spec().shape());
    checked_size("the number of entries", &[a.elements, a.components, a.size, b.components, b.size])
}

pub(super) fn entries(parts: &[Arc<Part>]) -> Result<usize> {
    let mut total = 0usize;
    for part in parts {
        let [inputs, outputs] = spaces(part)?;
        for (columns, rows) in inputs.iter().flat_map(|input| outputs.iter().map(move |output| (input, output))) {
            total = checked_size("the number of entries", &[total + block_entries(columns, rows)?])?;
        }
    }
    Ok(total)
}

pub(super) fn sparsity<I: TryFrom<usize> + Copy>(parts: &[Arc<Part>], rows: &mut [I], columns: &mut [I]) -> Result<()> {
    let needed = entries(parts)?;
    for (name, len) in [("rows", rows.len()), ("columns", columns.len())] {
        ensure!(len == needed, Length, "{name} has {len} entries; expected {needed}");
    }
    let narrow = |index: usize| {
        I::try_from(index).map_err(|_| error!(SizeOverflow, "index {index} does not fit the type of the indices"))
    };
    let mut lengths = parts.iter().flat_map(|part| part.slots.iter().flatten()).filter(|slot| slot.passive.is_none());
    lengths.try_for_each(|slot| narrow(slot.len.saturating_sub(1)).map(drop))?;

    let (mut done, mut own) = (0, [Vec::new(), Vec::new()]);
    for part in parts {
        let [inputs, outputs] = spaces(part)?;
        for pair in inputs.iter().flat_map(|input| outputs.iter().map(move |output| [input, output])) {
            let [width, height] = pair.map(|group| group.restriction.spec().shape().size.max(1));
            for element in 0..part.domain.elements {
                for (indices, group) in own.iter_mut().zip(pair) {
                    indices.clear();
                    group
                        .restriction
                        .spec()
                        .indices(element)
                        .try_for_each(|index| narrow(index).map(|index| indices.push(index)))?;
                }
                for across in own[0].chunks(width) {
                    for &row in own[1].chunks(height).flatten() {
                        rows[done..done + width].fill(row);
                        columns[done..done + width].copy_from_slice(across);
                        done += width;
                    }
                }
            }
        }
    }
    Ok(())
}

impl Columns {
    fn new(part: &Part, source: &Group, [inputs, outputs]: &[Vec<Group>; 2], zero: &Arc<Vector>) -> Result<Self> {
        let (context, scalar, shape) =
            (&part.function.context, part.function.spec.scalar, source.restriction.spec().shape());
        let strided = |group: &Group, strides| {
            let own = group.restriction.spec();
            context.restriction(RestrictionSpec::tightly_strided(own.shape(), strides)?.oriented_as(own))
        };
        let mut operands = part.without_passive_outputs();
        let mut bind = |group: &Group, operand: Operand| {
            group
                .fields
                .iter()
                .for_each(|&field| operands[field] = Operand { basis: group.operand.basis.clone(), ..operand.clone() })
        };
        for other in inputs {
            bind(other, Operand::passive(&strided(other, [0; 3])?, zero));
        }
        let (mut windows, mut blocks) =
            (vec![Window::new(strided(source, [1, shape.size, 0])?, scalar, -1)?], Vec::new());
        bind(source, windows[0].operand());
        for result in outputs {
            let own = result.restriction.spec().shape();
            let (matrix, column_of_matrices) = (own.size * shape.size, own.components * own.size * shape.size);
            let window =
                Window::new(strided(result, [shape.size, matrix, shape.components * column_of_matrices])?, scalar, 1)?;
            bind(result, window.operand());
            windows.push(window);
            blocks.push([block_entries(source, result)?, column_of_matrices]);
        }
        let sweep = Sweep::new(Part::new(part.function.clone(), operands, part.domain.clone()), shape.size, windows);
        sweep.part.prepare().map(|()| Self { sweep, shape, blocks })
    }
}

impl Assembly {
    fn new(part: &Part) -> Result<Self> {
        let (context, scalar, sides) = (&part.function.context, part.function.spec.scalar, spaces(part)?);
        let values =
            |group: &Group| group.restriction.spec().shape().size * group.restriction.spec().shape().components;
        let longest = sides[0].iter().map(values).max().unwrap_or(0);
        let unit = context.vector_of_reals(scalar, (0..2 * longest + 1).map(|index| f64::from(index == longest)))?;
        let zero = Arc::new(context.vector(scalar, 1)?);
        zero.fill(0.0)?;
        let sources = sides[0].iter().filter(|group| values(group) > 0 && !sides[1].is_empty());
        Ok(Self {
            spaces: sources.map(|source| Columns::new(part, source, &sides, &zero)).collect::<Result<_>>()?,
            unit,
        })
    }

    /// Writes the entries, and says where they end.
    ///
    /// # Safety
    /// They have room in the backend's memory, which is leased and meets no input.
    unsafe fn write(&self, mut start: *mut u8) -> Result<*mut u8> {
        let (unit, bytes) = (self.unit.operand(Access::Read, "the unit vectors")?, self.unit.scalar().size());
        for Columns { sweep, shape, blocks } in &self.spaces {
            let len: usize = blocks.iter().map(|[entries, _]| entries).sum();
            // SAFETY: the caller's promise. Each entry belongs to one block, component and column.
            unsafe {
                let adds = sweep.ready(start, len)?;
                for component in 0..shape.components {
                    let mut starts = super::PerField::new();
                    starts.push(unit.pointer().add((self.unit.len() / 2 - component * shape.size) * bytes));
                    blocks.iter().fold(start, |block, [entries, each]| {
                        starts.push(block.wrapping_add(component * each * bytes));
                        block.add(entries * bytes)
                    });
                    sweep.run(&starts, adds)?;
                }
                start = start.add(len * bytes);
            }
        }
        Ok(start)
    }
}

pub(super) fn assemble(parts: &[Arc<Part>], values: &Vector) -> Result<()> {
    let (mut assemblies, mut needed) = (super::PerField::new(), 0);
    for part in parts.iter().filter(|part| part.domain.elements > 0) {
        part.check_passive_inputs(values)?;
        let assembly = part.assembly.get_or_try(|| Assembly::new(part))?;
        needed += assembly.spaces.iter().flat_map(|space| &space.blocks).map(|[entries, _]| entries).sum::<usize>();
        assemblies.push((assembly, &part.function));
    }
    assemblies.iter().try_for_each(|(_, own)| values.check_operand(&own.context, own.spec.scalar, needed, "values"))?;
    let target = values.operand(Access::Write, "values")?;
    // SAFETY: the vector is leased in the backend's memory, has room for every part, and meets no input.
    unsafe {
        let end = assemblies.iter().try_fold(target.pointer(), |start, (assembly, _)| assembly.write(start))?;
        values.context().zero(values.scalar(), values.len() - needed, end)?;
    }
    target.finish()
}
