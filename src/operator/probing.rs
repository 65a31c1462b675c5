//! The terms of a diagonal that do not factorise: where a row and a column of an element's matrix share an entry of
//! the vector, although they are not the same node of the same space.
//!
//! That takes a node repeated within an element, an orientation that mixes nodes, or active fields with different
//! bases or interlocking restrictions. Each such column costs one application, to all elements at once.

use std::sync::Arc;

use parking_lot::Mutex;

use super::diagonal::{Wanted, block_start};
use super::part::{Group, Part};
use super::{Operand, run};
use crate::error::{Result, ensure, error};
use crate::log::log;
use crate::restriction::Restriction;
use crate::spec::{IndexSet, Layout, RestrictionShape, RestrictionSpec};
use crate::vector::Vector;

const LAYOUT: Layout = Layout::ElementMajor;

/// One application: a column of some elements, and the rows that are wanted of it.
struct Probe {
    source: usize,
    columns: Restriction,
    /// For each output group: its rows among the element values, and their entries in the diagonal.
    rows: Vec<[Restriction; 2]>,
}

struct Work {
    /// The element values of the input groups, and of the output groups.
    values: [Vec<Arc<Vector>>; 2],
    ones: Vector,
    picked: Vector,
}

pub(super) struct Probing {
    /// The operator with each group's element values as a passive vector, and with its passive outputs set aside.
    local: Arc<Part>,
    work: Mutex<Work>,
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

/// A probe's lists: its columns, and for each output group its rows and their entries.
type Lists = (Vec<usize>, Vec<[Vec<usize>; 2]>);

/// An element's k-th column that is wanted goes to the k-th probe.
fn list_probes(source: &Group, results: &[Group], wanted: Wanted) -> Vec<Lists> {
    let (mut probes, mut rows): (Vec<Lists>, Vec<[usize; 3]>) = Default::default();
    let (own, shape) = (source.restriction.spec(), source.restriction.spec().shape());
    let per_element =
        |group: &Group| group.restriction.spec().shape().size * group.restriction.spec().shape().components;
    let factorises: Vec<bool> = results.iter().map(|result| wanted.factorises(source, result)).collect();
    // A row and a column meet if they have the same entry, or for blocks the same node.
    let key = |spec: &RestrictionSpec, element: usize, value: usize| {
        spec.index(element, if wanted.blocks { 0 } else { value / spec.shape().size }, value % spec.shape().size)
    };
    let blocking = |spec: &RestrictionSpec| (spec.shape().components, block_start(spec, 1));
    let can_meet = |(_, group): &(usize, &Group)| !wanted.blocks || blocking(group.restriction.spec()) == blocking(own);
    for element in 0..shape.elements {
        rows.clear();
        for (result, group) in results.iter().enumerate().filter(can_meet) {
            rows.extend((0..per_element(group)).map(|row| [key(group.restriction.spec(), element, row), result, row]));
        }
        rows.sort_unstable();
        let mut count = 0;
        for column in 0..per_element(source) {
            let entry = key(own, element, column);
            let meeting = rows[rows.partition_point(|row| row[0] < entry)..].iter().take_while(|row| row[0] == entry);
            let is_known =
                |row: usize| if wanted.blocks { row % shape.size == column % shape.size } else { row == column };
            let mut unknown = meeting.filter(|&&[_, result, row]| !factorises[result] || !is_known(row)).peekable();
            if unknown.peek().is_some() {
                count += 1;
                probes.resize_with(probes.len().max(count), || (Vec::new(), vec![Default::default(); results.len()]));
                let (columns, lists) = &mut probes[count - 1];
                columns.push(element * per_element(source) + column);
                for &[_, result, row] in unknown {
                    let in_block =
                        row / results[result].restriction.spec().shape().size * shape.components + column / shape.size;
                    lists[result][0].push(element * per_element(&results[result]) + row);
                    lists[result][1].push(if wanted.blocks { block_start(own, entry) + in_block } else { entry });
                }
            }
        }
    }
    probes
}

impl Probing {
    /// `None` if the whole diagonal factorises. It has `len` entries.
    pub(super) fn new(part: &Part, wanted: Wanted, len: usize) -> Result<Option<Self>> {
        let context = &part.function.context;
        let sides @ [sources, results] = &[0, 1].map(|side| part.spaces(side, Operand::has_space_of));
        let kind = |group: &Group| (part.is_nodal(group), group.restriction.spec().shape().elements);
        ensure!(
            sources.iter().all(|source| results.iter().all(|result| kind(source) == kind(result))),
            Unsupported,
            "an operator whose active fields are both at nodes and at arbitrary points has no diagonal"
        );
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
                is_clear(source.restriction.spec(), result.restriction.spec(), wanted.factorises(source, result))
            };
            if results.iter().try_fold(true, |all, result| Ok::<_, crate::Error>(all && is_clear(result)?))? {
                continue;
            }
            for (columns, lists) in list_probes(source, results, wanted) {
                let pair = |([rows, entries], result): ([Vec<usize>; 2], &Group)| {
                    Ok([points(rows, result.restriction.spec().values())?, points(entries, len)?])
                };
                let rows = lists.into_iter().zip(results).map(pair).collect::<Result<_>>()?;
                probes.push(Probe {
                    source: index,
                    columns: points(columns, source.restriction.spec().values())?,
                    rows,
                });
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

        let (mut operands, mut values) = (part.without_passive_outputs(), [Vec::new(), Vec::new()]);
        let mut localise = |Group { operand, restriction, fields }: &Group| {
            let shape = restriction.spec().shape();
            let own = RestrictionSpec::contiguous(shape.elements, shape.size, shape.components)?;
            let own = context.restriction(own.oriented_as(restriction.spec()))?;
            let vector = Arc::new(context.vector(part.function.spec.scalar, own.spec().values())?);
            fields.iter().for_each(|&field| {
                operands[field] = Operand { basis: operand.basis.clone(), ..Operand::passive(&own, &vector) }
            });
            vector.fill(0.0).map(|()| vector)
        };
        for (groups, values) in sides.iter().zip(&mut values) {
            *values = groups.iter().map(&mut localise).collect::<Result<_>>()?;
        }
        let local = Arc::new(Part::new(part.function.clone(), operands, part.domain.clone()));
        let widest = probes.iter().map(|probe| probe.columns.spec().values()).max();
        let most = probes.iter().flat_map(|probe| &probe.rows).map(|[rows, _]| rows.spec().values()).max();
        let [ones, picked] = [widest, most].map(|len| context.vector(part.function.spec.scalar, len.unwrap_or(0)));
        let work = Work { values, ones: ones?, picked: picked? };
        work.ones.fill(1.0).map(|()| Some(Self { local, work: Mutex::new(work), probes }))
    }

    /// Adds the terms to the output.
    pub(super) fn add_to(&self, output: &Vector) -> Result<()> {
        let Work { values, ones, picked } = &*self.work.lock();
        for Probe { source, columns, rows } in &self.probes {
            let source = &values[0][*source];
            columns.scatter(LAYOUT, ones, source)?;
            // The source must be zero again even if the function fails.
            run(std::slice::from_ref(&self.local), None, None, false).and(source.fill(0.0))?;
            for ([rows, entries], result) in rows.iter().zip(&values[1]) {
                rows.gather(LAYOUT, result, picked)?;
                entries.scatter_add(LAYOUT, picked, output)?;
            }
        }
        Ok(())
    }
}
