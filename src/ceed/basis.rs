//! `CeedBasis`. Our bits for the modes are libCEED's.

use std::borrow::Cow;
use std::ffi::c_int;

use parking_lot::Mutex;

use super::Plugin;
use super::api::{CeedBasis, CeedVector, Object, api, count, destroy, items, query};
use super::operand::{exists, with_operand, with_optional_operand};
use crate::boundary::array;
use crate::error::{Result, ensure, error};
use crate::{Access, Basis, BasisShape, BasisSpec, BasisTask, DenseShape, Family, Layout, Modes, Points, Scalar};

pub(super) struct Adapted {
    basis: Basis,
    /// Whether the host gave finite points, and finite weights. It may leave unset what it does not use.
    has_rule: [bool; 2],
    /// Those of the latest evaluation at points, as libCEED gave them and in our form.
    points: Mutex<Option<(Vec<i32>, Points)>>,
}

impl Adapted {
    /// The basis, for a use at arbitrary points, or one that reads the weights, or neither.
    pub(super) fn basis(&self, is_at_points: bool, reads_weights: bool) -> Result<&Basis> {
        let [has_points, has_weights] = self.has_rule;
        ensure!(has_points || !is_at_points, InvalidArgument, "the basis has points that are not finite");
        // Arbitrary points all weigh one.
        ensure!(
            has_weights || !reads_weights || is_at_points,
            InvalidArgument,
            "the basis has weights that are not finite"
        );
        Ok(&self.basis)
    }
}

/// The two matrices, the points and the weights.
type Arrays<'a, T> = Vec<Cow<'a, [T]>>;

/// Also gives [`Adapted::has_rule`].
///
/// # Safety
/// Each pointer is null, which libCEED takes for zeros, or has its length.
unsafe fn arrays<'a, T: Scalar>(pointers: [*const T; 4], lengths: [usize; 4]) -> Result<(Arrays<'a, T>, [bool; 2])> {
    let given = |(pointer, len): (*const T, usize)| match pointer.is_null() {
        true => Ok(vec![T::zero(); len].into()),
        // SAFETY: the caller's promise.
        false => unsafe { array(pointer, len, "an array of the basis") }.map(Cow::from),
    };
    let mut arrays: Arrays<T> = pointers.into_iter().zip(lengths).map(given).collect::<Result<_>>()?;
    let has_rule = [2, 3].map(|index| arrays[index].iter().all(|value| value.widen().is_finite()));
    for (own, _) in arrays[2..].iter_mut().zip(has_rule).filter(|(_, is_finite)| !is_finite) {
        own.to_mut().fill(T::zero());
    }
    Ok((arrays, has_rule))
}

/// # Safety
/// The handle is being created.
unsafe fn install<T: Scalar>(
    handle: CeedBasis,
    sizes: [i32; 3],
    spec: impl FnOnce([usize; 4]) -> Result<(BasisSpec, [bool; 2])>,
) -> c_int {
    let older = [(c"ApplyAtPoints", apply_to_one_element::<T> as *const ())];
    let newer = [
        (c"ApplyAdd", apply::<T, true> as *const ()),
        (c"ApplyAtPoints", apply_at_points::<T, false> as _),
        (c"ApplyAddAtPoints", apply_at_points::<T, true> as _),
    ];
    let common = [(c"Destroy", destroy::<CeedBasis, Adapted> as *const ()), (c"Apply", apply::<T, false> as _)];
    // SAFETY: the caller's promise. These are the signatures in ceed-impl.h.
    handle.respond(c"CeedBasisCreate", || unsafe {
        let components = query(0, |count| (api().basis_components)(handle, count))?;
        let [dim, components, p, q] =
            [sizes[0], components, sizes[1], sizes[2]].map(|size| count(size as isize, "a size"));
        let (spec, has_rule) = spec([dim?, components?, p?, q?])?;
        let basis = handle.ceed().data::<Plugin>().context.basis(spec);
        let own: &[_] = if api().is_version_1 { &newer } else { &older };
        handle.install(Adapted { basis, has_rule, points: Mutex::default() }, &[&common, own].concat())
    })
}

pub(super) unsafe extern "C" fn create_tensor<T: Scalar>(
    dim: i32,
    p: i32,
    q: i32,
    interp: *const T,
    grad: *const T,
    points: *const T,
    weights: *const T,
    handle: CeedBasis,
) -> c_int {
    // SAFETY: see the module. The sizes are validated before the arrays are touched.
    unsafe {
        install::<T>(handle, [dim, p, q], |[dim, components, p, q]| {
            let shape = BasisShape { dim, components, p, q };
            shape.validate(T::TYPE)?;
            let (own, has_rule) = arrays([interp, grad, points, weights], [q * p, q * p, q, q])?;
            Ok((BasisSpec::new(shape, &own[0], &own[1], &own[2], &own[3])?, has_rule))
        })
    }
}

pub(super) unsafe extern "C" fn create_dense<T: Scalar, const FAMILY: i32>(
    _topology: c_int,
    dim: i32,
    nodes: i32,
    count: i32,
    interp: *const T,
    derivative: *const T,
    points: *const T,
    weights: *const T,
    handle: CeedBasis,
) -> c_int {
    // SAFETY: see the module. The sizes are validated before the arrays are touched.
    unsafe {
        install::<T>(handle, [dim, nodes, count], |[dim, components, nodes, count]| {
            let (family, shape) =
                (Family::from_repr(FAMILY).expect("a family"), DenseShape { dim, components, nodes, points: count });
            let (own, has_rule) = arrays([interp, derivative, points, weights], shape.lengths(T::TYPE, family)?)?;
            Ok((BasisSpec::dense(family, shape, &own[0], &own[1], &own[2], &own[3])?, has_rule))
        })
    }
}

fn task(mode: u32, transposed: c_int, add: bool, layout: Layout) -> Result<BasisTask> {
    let modes = Modes::from_bits(mode).filter(|_| mode.is_power_of_two());
    let modes =
        modes.ok_or_else(|| error!(Unsupported, "the evaluation mode is {mode}; expected one that a basis has"))?;
    Ok(BasisTask { modes, transposed: transposed != 0, add, layout })
}

unsafe extern "C" fn apply<T: Scalar, const ADD: bool>(
    handle: CeedBasis,
    elements: i32,
    transposed: c_int,
    mode: u32,
    input: CeedVector,
    output: CeedVector,
) -> c_int {
    // SAFETY: see the module.
    handle.respond(c"CeedBasisApply", || unsafe {
        let (ceed, elements) = (handle.ceed(), count(elements as isize, "num_elem")?);
        let task = task(mode, transposed, ADD, ceed.data::<Plugin>().layout)?;
        let input = if task.modes == Modes::WEIGHT { api().no_vector } else { input };
        ensure!(
            exists(input) || task.modes == Modes::WEIGHT,
            NullArgument,
            "An input vector is required for this CeedEvalMode"
        );
        ensure!(input != output || elements == 0, Overlap, "input and output are the same vector");
        with_operand::<T>(ceed, output, Access::of_output(task.add), |output| {
            with_optional_operand::<T>(ceed, input, Access::Read, |input| {
                handle.data::<Adapted>().basis(false, task.modes == Modes::WEIGHT)?.apply(task, elements, input, output)
            })
        })
    })
}

/// As on libCEED's GPU backends, every element has as many slots as the fullest. 0.12 interlaces a point's values.
unsafe extern "C" fn apply_at_points<T: Scalar, const ADD: bool>(
    handle: CeedBasis,
    elements: i32,
    counts: *const i32,
    transposed: c_int,
    mode: u32,
    coordinates: CeedVector,
    input: CeedVector,
    output: CeedVector,
) -> c_int {
    // SAFETY: see the module.
    handle.respond(c"CeedBasisApplyAtPoints", || unsafe {
        let (ceed, adapted, counts) = (handle.ceed(), handle.data::<Adapted>(), items(counts, elements));
        let (task, mut latest) = (task(mode, transposed, ADD, Layout::ComponentMajor)?, adapted.points.lock());
        if task.modes == Modes::WEIGHT {
            return with_operand::<T>(ceed, output, Access::Write, |output| output.fill(1.0));
        }
        if latest.as_ref().is_none_or(|(known, _)| known != counts) {
            let own = counts.iter().map(|&own| count(own as isize, "num_points")).collect::<Result<Vec<_>>>()?;
            let points = Points::new(&own)?.padded(own.iter().copied().max().unwrap_or(0))?;
            *latest = Some((counts.to_vec(), if api().is_version_1 { points } else { points.interlaced() }));
        }
        let (_, points) = latest.as_ref().expect("just set");
        with_operand::<T>(ceed, output, Access::of_output(task.add), |output| {
            with_operand::<T>(ceed, input, Access::Read, |input| {
                with_operand::<T>(ceed, coordinates, Access::Read, |places| {
                    adapted.basis(true, false)?.apply_at_points(task, points, places, input, output)
                })
            })
        })
    })
}

unsafe extern "C" fn apply_to_one_element<T: Scalar>(
    handle: CeedBasis,
    points: i32,
    transposed: c_int,
    mode: u32,
    coordinates: CeedVector,
    input: CeedVector,
    output: CeedVector,
) -> c_int {
    // SAFETY: see the module.
    unsafe { apply_at_points::<T, false>(handle, 1, &points, transposed, mode, coordinates, input, output) }
}
