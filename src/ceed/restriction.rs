//! `CeedElemRestriction`. Element values are `[element][component][node]` on every resource, as libCEED's own
//! assembly code takes for granted.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::OnceLock;

use super::Plugin;
use super::api::RestrictionType::{AtPoints, CurlOriented, Oriented, Strided};
use super::api::{CeedElemRestriction, CeedVector, Handle, Object, Request, api, check, count, destroy, query};
use super::operand::{with_host_array, with_operand};
use super::vector::memory;
use crate::boundary::Numbered;
use crate::error::{Result, ensure, error};
use crate::host_buffer::{collected, zeroed};
use crate::once::OnceTry;
use crate::{Access, Buffer, Layout, Ownership, Points, Restriction, RestrictionShape, RestrictionSpec, Scalar};

thread_local! {
    /// While it is set, `Apply` only notes its form here.
    static ASKED_FORM: Cell<Option<usize>> = const { Cell::new(None) };
}

/// How libCEED's element values relate to the restriction's.
enum Kind {
    Plain,
    /// `[block][component][node][element]`, in blocks of that many elements. The last is filled up with its last element.
    Blocked(usize),
    /// The restriction has an element for each point. These are where each of libCEED's elements starts among them.
    AtPoints(Vec<usize>),
}

/// Shared with the unsigned and unoriented copies, which differ only in their `Apply`.
pub(super) struct Adapted {
    /// As given, unsigned and unoriented.
    forms: [OnceLock<Restriction>; 3],
    kind: Kind,
    /// The offsets where they are not the restriction's or were given to own, and the orientations, as they came.
    arrays: [Option<Buffer>; 2],
    /// At points, with a one-value element for each of libCEED's element values.
    flattened: OnceLock<Restriction>,
}

impl Adapted {
    fn form(&self, form: usize) -> Result<&Restriction> {
        let given = self.forms[0].get().expect("set at creation");
        self.forms[form].get_or_try(|| if form == 1 { given.unsigned() } else { given.unoriented() })
    }

    /// The points of each element, if the restriction is at points.
    pub(super) fn points(&self) -> Result<Points> {
        let Kind::AtPoints(starts) = &self.kind else {
            return Err(error!(InvalidArgument, "the points' restriction is not at points"));
        };
        Points::new(&collected(starts.array_windows().map(|[start, end]| end - start))?)
    }

    /// libCEED's elements or blocks.
    fn blocks(&self, spec: &RestrictionSpec) -> usize {
        match &self.kind {
            Kind::Plain => spec.shape().elements,
            Kind::Blocked(size) => spec.shape().elements.div_ceil(*size),
            Kind::AtPoints(starts) => starts.len() - 1,
        }
    }

    /// Gives each term of some blocks: its place among their values, its index in the vector and its factor.
    /// The result is the number of those values.
    fn terms(
        &self,
        spec: &RestrictionSpec,
        blocks: Range<usize>,
        pads: bool,
        mut visit: impl FnMut(usize, usize, i8),
    ) -> usize {
        let (shape, mut first) = (spec.shape(), 0);
        for block in blocks {
            let elements = match &self.kind {
                Kind::Plain => block..block + 1,
                Kind::Blocked(size) => block * size..(block + 1) * size,
                Kind::AtPoints(starts) => starts[block]..starts[block + 1],
            };
            let is_interlaced = matches!(self.kind, Kind::AtPoints(_)) && !api().is_version_1;
            let [between_values, between_elements] =
                if is_interlaced { [1, shape.components] } else { [elements.len(), 1] };
            for (lane, element) in elements.clone().enumerate().filter(|&(_, element)| pads || element < shape.elements)
            {
                let place = |own: usize| first + own * between_values + lane * between_elements;
                spec.terms(element.min(shape.elements - 1))
                    .for_each(|(own, index, factor)| visit(place(own), index, factor));
            }
            first += elements.len() * shape.components * shape.size;
        }
        first
    }

    fn flatten(&self, own: &Restriction) -> Result<Restriction> {
        let (spec, mut indices) = (own.spec(), zeroed(own.spec().values())?);
        self.terms(spec, 0..self.blocks(spec), false, |place, index, _| indices[place] = index);
        let shape = RestrictionShape { elements: indices.len(), size: 1, components: 1, ..spec.shape() };
        own.context().restriction(RestrictionSpec::from_fn(shape, 0, |place, _| indices[place])?)
    }
}

/// The restriction that a handle stands for.
///
/// # Safety
/// The handle is one of ours.
pub(super) unsafe fn native(handle: CeedElemRestriction) -> Result<Restriction> {
    // SAFETY: the caller's promise. The vectors are never used, so they take no memory.
    unsafe {
        let (api, adapted) = (api(), handle.data::<Adapted>());
        let (given, spec) = (adapted.form(0)?, adapted.form(0)?.spec());
        ensure!(!matches!(adapted.kind, Kind::Blocked(_)), Unsupported, "an operator takes no blocked restriction");
        if spec.orientation().is_none() {
            return Ok(given.clone());
        }
        // libCEED has no getter for the form of a copy.
        let len = spec.values().max(spec.shape().len) as isize;
        let unused = query(CeedVector::NULL, |vector| (api.vector_create)(handle.ceed(), len, vector))?;
        ASKED_FORM.set(Some(0));
        let outcome = check((api.restriction_apply)(handle, 0, unused, unused, null_mut()));
        let form = ASKED_FORM.take().expect("just set");
        unused.release();
        outcome.and_then(|()| adapted.form(form).cloned())
    }
}

/// The entries of a blocked array, `[block][entry][element]`, as `[element][entry]`.
fn unblocked<V: Copy>(values: Vec<V>, elements: usize, block: usize) -> Result<Vec<V>> {
    if block == 1 {
        return Ok(values);
    }
    let each = values.len() / elements.next_multiple_of(block).max(1);
    let place = |element: usize, entry: usize| (element / block * each + entry) * block + element % block;
    collected((0..elements * each).map(|index| values[place(index / each, index % each)]))
}

/// The restriction with an element for each point, and where each of libCEED's elements starts among them.
fn at_points(list: &[u32], shape: RestrictionShape) -> Result<(RestrictionSpec, Kind)> {
    let (bounds, first) = (&list[..=shape.elements], list[0] as usize);
    let is_valid = bounds.is_sorted() && first > shape.elements && bounds[shape.elements] as usize <= list.len();
    ensure!(
        is_valid,
        InvalidArgument,
        "the first {} offsets must ascend, from above {} to {} at most",
        bounds.len(),
        shape.elements,
        list.len()
    );
    let starts = collected(bounds.iter().map(|&bound| bound as usize - first))?;
    let own = RestrictionShape { elements: starts[shape.elements], size: 1, ..shape };
    Ok((
        RestrictionSpec::from_fn(own, 1, |point, _| list[first + point] as usize * shape.components)?,
        Kind::AtPoints(starts),
    ))
}

pub(super) unsafe extern "C" fn create<T: Scalar>(
    number: c_int,
    mode: c_int,
    offsets: *mut u8,
    flips: *mut u8,
    rows: *mut u8,
    handle: CeedElemRestriction,
) -> c_int {
    let callbacks = [
        (c"Destroy", destroy::<CeedElemRestriction, Adapted> as *const ()),
        (c"Apply", apply::<T, 0> as _),
        (c"ApplyUnsigned", apply::<T, 1> as _),
        (c"ApplyUnoriented", apply::<T, 2> as _),
        (c"ApplyBlock", apply_to_block::<T> as _),
        (c"ApplyAtPointsInElement", apply_to_block::<T> as _),
        (c"GetOffsets", get_array::<0> as _),
        (c"GetOrientations", get_array::<1> as _),
        (c"GetCurlOrientations", get_array::<1> as _),
    ];
    // SAFETY: see the module. These are the signatures in ceed-impl.h.
    handle.respond(c"CeedElemRestrictionCreate", || unsafe {
        let (api, context) = (api(), &handle.ceed().data::<Plugin>().context);
        let get = |getter: unsafe extern "C" fn(CeedElemRestriction, *mut i32) -> c_int, name: &str| {
            count(query(0, |value| getter(handle, value))? as isize, name)
        };
        let shape @ RestrictionShape { elements, size, components, .. } = RestrictionShape {
            elements: get(api.restriction_elements, "num_elem")?,
            size: get(api.restriction_size, "elem_size")?,
            components: get(api.restriction_components, "num_comp")?,
            len: count(query(0, |len| (api.restriction_len)(handle, len))?, "l_size")?,
        };
        let (kind, block) = (api.type_of(handle)?, get(api.restriction_block_size, "block_size")?.max(1));
        let own_order = [1, size as i32, size.wrapping_mul(components) as i32];
        check((api.restriction_set_element_layout)(handle, &own_order))?;

        // A buffer frees an array that was given to us, and fetches one from the device.
        let is_owned = Ownership::checked(mode, "the copy mode")? == Ownership::Own;
        let receive = |array: *mut u8, bytes: usize, is_kept: bool| {
            let ownership = if is_owned {
                Ownership::Own
            } else if is_kept {
                Ownership::Copy
            } else {
                Ownership::Borrow
            };
            let given = context.buffer(bytes)?;
            given.set_pointer(memory(context, number)?, ownership, array).map(|()| given)
        };
        let (mut arrays, mut own_kind) = ([None, None], if block > 1 { Kind::Blocked(block) } else { Kind::Plain });
        let spec = if kind != Strided {
            let nodes = match kind {
                AtPoints => elements + 1 + get(api.restriction_points, "num_points")?,
                _ => RestrictionShape { elements: elements.next_multiple_of(block), ..shape }.offset_count()?,
            };
            let is_kept = is_owned || kind == AtPoints || block > 1;
            let given = receive(offsets, nodes * size_of::<u32>(), is_kept)?;
            let offsets = given.to_vec::<u32>()?;
            arrays[0] = is_kept.then_some(given);
            if let Some(index) = offsets.iter().position(|offset| offset.cast_signed() < 0) {
                count(offsets[index].cast_signed() as isize, &format!("offsets[{index}]"))?;
            }
            let mut orientations = |array: *mut u8, each: usize| -> Result<Vec<i8>> {
                unblocked(arrays[1].insert(receive(array, each * nodes, true)?).to_vec()?, elements, block)
            };
            let stride =
                if components > 1 && kind != AtPoints { get(api.restriction_stride, "comp_stride")? } else { 0 };
            let plain = |offsets| RestrictionSpec::offsets(shape, stride, unblocked(offsets, elements, block)?);
            match kind {
                AtPoints => at_points(&offsets, shape).map(|(spec, kind)| (own_kind = kind, spec).1)?,
                Oriented => {
                    plain(offsets)?.oriented(&collected(orientations(flips, 1)?.iter().map(|&flip| flip != 0))?)?
                }
                CurlOriented => plain(offsets)?.curl_oriented(&orientations(rows, 3)?)?,
                _ => plain(offsets)?,
            }
        } else if query(false, |answer| (api.restriction_has_backend_strides)(handle, answer))? {
            api.restriction_set_node_layout.map_or(Ok(()), |set| check(set(handle, &own_order)))?;
            RestrictionSpec::strided(shape, [1, size, size * components])?
        } else {
            let [node, component, element] = query([0; 3], |strides| (api.restriction_strides)(handle, strides))?
                .map(|stride| count(stride as isize, "a stride"));
            RestrictionSpec::strided(shape, [node?, component?, element?])?
        };
        let forms = [context.restriction(spec)?.into(), OnceLock::new(), OnceLock::new()];
        handle.install(Adapted { forms, kind: own_kind, arrays, flattened: OnceLock::new() }, &callbacks)
    })
}

unsafe extern "C" fn apply<T: Scalar, const FORM: usize>(
    handle: CeedElemRestriction,
    transposed: c_int,
    input: CeedVector,
    output: CeedVector,
    request: Request,
) -> c_int {
    if ASKED_FORM.replace(ASKED_FORM.get().map(|_| FORM)).is_some() {
        return 0;
    }
    // SAFETY: see the module.
    handle.respond(c"CeedElemRestrictionApply", || unsafe {
        let (ceed, adapted) = (handle.ceed(), handle.data::<Adapted>());
        let own = adapted.form(FORM)?;
        api().complete(request);
        let restriction = match adapted.kind {
            Kind::Plain => own,
            Kind::AtPoints(_) => adapted.flattened.get_or_try(|| adapted.flatten(own))?,
            Kind::Blocked(_) => {
                return on_host::<T>(handle, own.spec(), 0..adapted.blocks(own.spec()), transposed != 0, input, output);
            }
        };
        with_operand::<T>(ceed, output, Access::of_output(transposed != 0), |output| {
            with_operand::<T>(ceed, input, Access::Read, |input| match transposed {
                0 => restriction.gather(Layout::ElementMajor, input, output),
                _ => restriction.scatter_add(Layout::ElementMajor, input, output),
            })
        })
    })
}

unsafe extern "C" fn apply_to_block<T: Scalar>(
    handle: CeedElemRestriction,
    block: i32,
    transposed: c_int,
    input: CeedVector,
    output: CeedVector,
    request: Request,
) -> c_int {
    // SAFETY: see the module.
    handle.respond(c"CeedElemRestrictionApplyBlock", || unsafe {
        let (adapted, block) = (handle.data::<Adapted>(), count(block as isize, "the block")?);
        let spec = adapted.form(0)?.spec();
        api().complete(request);
        ensure!(
            block < adapted.blocks(spec),
            InvalidArgument,
            "the block is {block}; expected less than {}",
            adapted.blocks(spec)
        );
        on_host::<T>(handle, spec, block..block + 1, transposed != 0, input, output)
    })
}

/// Blocks and single elements serve loops on the host, so they are moved there.
///
/// # Safety
/// The handle is one of ours, and the vectors are a callback's.
unsafe fn on_host<T: Scalar>(
    handle: CeedElemRestriction,
    spec: &RestrictionSpec,
    blocks: Range<usize>,
    transposed: bool,
    input: CeedVector,
    output: CeedVector,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let (host, adapted) = unsafe { (&handle.ceed().data::<Plugin>().host, handle.data::<Adapted>()) };
    with_host_array::<T>(host, output, Access::of_output(transposed), |output| {
        with_host_array::<T>(host, input, Access::Read, |input| {
            let (_claim, input, mut output) =
                (transposed.then(|| output.claim()), input.read::<T>()?, output.read_write::<T>()?);
            let (needed, own) = (
                adapted.terms(spec, blocks.clone(), true, |_, _, _| {}),
                if transposed { input.len() } else { output.len() },
            );
            ensure!(own >= needed, Length, "the elements' vector has {own} entries; at least {needed} are needed");
            output[..if transposed { 0 } else { needed }].fill(T::zero());
            adapted.terms(spec, blocks, !transposed, |place, index, factor| {
                let (from, to) = if transposed { (place, index) } else { (index, place) };
                output[to] = output[to] + T::narrow(f64::from(factor).into()) * input[from];
            });
            Ok(())
        })
    })
}

/// `ARRAY` is 0 for the offsets, and 1 for either kind of orientation.
unsafe extern "C" fn get_array<const ARRAY: usize>(
    handle: CeedElemRestriction,
    number: c_int,
    array: *mut *const c_void,
) -> c_int {
    // SAFETY: see the module.
    handle.respond(c"CeedElemRestrictionGetOffsets", || unsafe {
        let adapted = handle.data::<Adapted>();
        let (own, memory) = (adapted.form(0)?, memory(adapted.form(0)?.context(), number)?);
        array.write(match &adapted.arrays[ARRAY] {
            Some(given) => given.constant(memory)?,
            None if ARRAY == 0 => own.offsets(memory)?.cast(),
            None => std::ptr::null(),
        });
        Ok(())
    })
}
