//! The terms of a diagonal that do not factorise: where a row and a column of an element's matrix share an entry of
//! the vector, although they are not the same node of the same space.
//!
//! That takes a node repeated within an element, or active fields with different bases or interlocking
//! restrictions. Each such column costs one application, to all elements at once.

use std::sync::Arc;

use parking_lot::Mutex;

use super::part::Part;
use super::{Operand, run};
use crate::error::{Result, error};
use crate::log::log;
use crate::restriction::Restriction;
use crate::spec::{IndexSet, Layout, RestrictionShape, RestrictionSpec};
use crate::vector::Vector;

const LAYOUT: Layout = Layout::ElementMajor;

/// Active fields on one side with the same restriction and basis.
struct Group<'a> {
    operand: &'a Operand,
    restriction: &'a RestrictionSpec,
    fields: Vec<usize>,
}

/// One application: a column of some elements, and the rows that are wanted of it.
struct Probe {
    source: usize,
    columns: Restriction,
    /// For each output group: its rows among the element values, and their entries in the diagonal.
    rows: Vec<[Restriction; 2]>,
}

pub(super) struct Probing {
    /// The operator with each group's element values as a passive vector, and with its passive outputs set aside.
    local: Arc<Part>,
    /// Those of the input groups, and of the output groups.
    values: Mutex<[Vec<Arc<Vector>>; 2]>,
    probes: Vec<Probe>,
}

/// Whether no row and column of any element share an entry, apart from a node with itself if `is_same`.
fn is_clear(columns: &RestrictionSpec, rows: &RestrictionSpec, is_same: bool) -> Result<bool> {
    let (mut seen, mut indices) = (IndexSet::new(columns.shape().len)?, Vec::new());
    Ok((0..columns.shape().elements).all(|element| {
        indices.clear();
        indices.extend(columns.indices(element));
        let distinct = indices.iter().filter(|&&index| seen.insert(index)).count();
        let is_clear =
            if is_same { distinct == indices.len() } else { rows.indices(element).all(|index| !seen.contains(index)) };
        indices.iter().for_each(|&index| seen.remove(index));
        is_clear
    }))
}

fn groups(operands: &[Operand], first_field: usize) -> Vec<Group<'_>> {
    let mut groups: Vec<Group> = Vec::new();
    for (field, operand) in (first_field..).zip(operands).filter(|(_, operand)| operand.is_active()) {
        match (groups.iter_mut().find(|group| group.operand.has_space_of(operand)), &operand.restriction) {
            (Some(group), _) => group.fields.push(field),
            (None, Some(own)) => groups.push(Group { operand, restriction: own.spec(), fields: vec![field] }),
            (None, None) => {}
        }
    }
    groups
}

/// A probe's lists: its columns, and for each output group its rows and their entries.
type Lists = (Vec<usize>, Vec<[Vec<usize>; 2]>);

/// An element's k-th column that is wanted goes to the k-th probe.
fn list_probes(source: &Group, results: &[Group]) -> Vec<Lists> {
    let (mut probes, mut rows): (Vec<Lists>, Vec<[usize; 3]>) = Default::default();
    let per_element = |group: &Group| group.restriction.shape().size * group.restriction.shape().components;
    let is_same: Vec<bool> = results.iter().map(|result| result.operand.has_space_of(source.operand)).collect();
    for element in 0..source.restriction.shape().elements {
        rows.clear();
        for (result, group) in results.iter().enumerate() {
            rows.extend(group.restriction.indices(element).enumerate().map(|(row, entry)| [entry, result, row]));
        }
        rows.sort_unstable();
        let mut count = 0;
        for (column, entry) in source.restriction.indices(element).enumerate() {
            let meeting = rows[rows.partition_point(|row| row[0] < entry)..].iter().take_while(|row| row[0] == entry);
            let mut wanted = meeting.filter(|&&[_, result, row]| !is_same[result] || row != column).peekable();
            if wanted.peek().is_some() {
                count += 1;
                probes.resize_with(probes.len().max(count), || (Vec::new(), vec![Default::default(); results.len()]));
                let (columns, lists) = &mut probes[count - 1];
                columns.push(element * per_element(source) + column);
                for &[_, result, row] in wanted {
                    lists[result][0].push(element * per_element(&results[result]) + row);
                    lists[result][1].push(entry);
                }
            }
        }
    }
    probes
}

impl Probing {
    /// `None` if the whole diagonal factorises. The active vectors have `len` entries.
    pub(super) fn new(part: &Part, len: usize) -> Result<Option<Self>> {
        let (context, inputs) = (&part.function.context, part.function.signature().inputs.len());
        let sides @ [sources, results] =
            &[groups(&part.operands[..inputs], 0), groups(&part.operands[inputs..], inputs)];
        let points = |indices: Vec<usize>, len: usize| {
            let offsets: Vec<u32> = (indices.into_iter().map(u32::try_from).collect::<std::result::Result<_, _>>())
                .map_err(|_| {
                    error!(SizeOverflow, "a diagonal that does not factorise is limited to 2³² element values")
                })?;
            let shape = RestrictionShape { elements: offsets.len(), size: 1, components: 1, len };
            context.restriction(RestrictionSpec::offsets(shape, 0, offsets)?)
        };
        let mut probes = Vec::new();
        for (index, source) in sources.iter().enumerate() {
            let is_clear = |result: &Group| {
                is_clear(source.restriction, result.restriction, source.operand.has_space_of(result.operand))
            };
            if results.iter().try_fold(true, |all, result| Ok::<_, crate::Error>(all && is_clear(result)?))? {
                continue;
            }
            for (columns, lists) in list_probes(source, results) {
                let pair = |([rows, entries], result): ([Vec<usize>; 2], &Group)| {
                    Ok([points(rows, result.restriction.values())?, points(entries, len)?])
                };
                let rows = lists.into_iter().zip(results).map(pair).collect::<Result<_>>()?;
                probes.push(Probe { source: index, columns: points(columns, source.restriction.values())?, rows });
            }
        }
        if probes.is_empty() {
            return Ok(None);
        }
        log!(
            Info,
            "a diagonal takes {} more applications, as its element matrices meet it off their own",
            probes.len()
        );

        let (mut operands, mut values) = (part.operands.clone(), [Vec::new(), Vec::new()]);
        let mut localise = |fields: &[usize], shape: RestrictionShape| {
            let own =
                context.restriction(RestrictionSpec::contiguous(shape.elements, shape.size, shape.components)?)?;
            let vector = Arc::new(context.vector(part.function.spec.scalar, own.spec().values())?);
            let basis = part.operands[fields[0]].basis.clone();
            fields.iter().for_each(|&field| {
                operands[field] = Operand { basis: basis.clone(), ..Operand::passive(&own, &vector) }
            });
            vector.fill(0.0).map(|()| vector)
        };
        for (groups, values) in sides.iter().zip(&mut values) {
            *values =
                groups.iter().map(|group| localise(&group.fields, group.restriction.shape())).collect::<Result<_>>()?;
        }
        for (field, operand) in part.operands.iter().enumerate().skip(inputs) {
            if let Some(restriction) = operand.restriction.as_ref().filter(|_| !operand.is_active()) {
                localise(&[field], restriction.spec().shape())?;
            }
        }
        let local = Arc::new(Part::new(part.function.clone(), operands, part.elements, part.points, part.may_fuse));
        Ok(Some(Self { local, values: Mutex::new(values), probes }))
    }

    /// The terms, in a new vector of that length.
    pub(super) fn terms(&self, len: usize) -> Result<Vector> {
        let (function, values) = (&self.local.function, self.values.lock());
        let filled = |len: usize, value: f64| {
            let vector = function.context.vector(function.spec.scalar, len)?;
            vector.fill(value).map(|()| vector)
        };
        let most = self.probes.iter().flat_map(|probe| &probe.rows).map(|[rows, _]| rows.spec().values()).max();
        let (sum, ones, picked) =
            (filled(len, 0.0)?, filled(self.local.elements, 1.0)?, filled(most.unwrap_or(0), 0.0)?);
        for Probe { source, columns, rows } in &self.probes {
            let source = &values[0][*source];
            columns.scatter(LAYOUT, &ones, source)?;
            // The source must be zero again even if the function fails.
            run(std::slice::from_ref(&self.local), None, None, false).and(source.fill(0.0))?;
            for ([rows, entries], result) in rows.iter().zip(&values[1]) {
                rows.gather(LAYOUT, result, &picked)?;
                entries.scatter_add(LAYOUT, &picked, &sum)?;
            }
        }
        Ok(sum)
    }
}
