//! Tensor-product `CeedBasis`. Our bits for the modes are libCEED's.

use std::ffi::c_int;
use std::sync::OnceLock;

use super::Plugin;
use super::api::{CeedBasis, CeedVector, Object, api, count, destroy, query};
use super::operand::{announce_write, exists, native, with_host_array};
use crate::boundary::array;
use crate::error::{ensure, error};
use crate::{Access, Basis, BasisShape, BasisSpec, BasisTask, Memory, Modes, Scalar, Vector};

pub(super) struct Adapted {
    pub(super) basis: Basis,
    /// The same basis on the CPU, for the single elements that a delegate's operator passes.
    on_host: OnceLock<Basis>,
}

pub(super) unsafe extern "C" fn create<T: Scalar>(
    dim: i32,
    p: i32,
    q: i32,
    interp: *const T,
    grad: *const T,
    points: *const T,
    weights: *const T,
    handle: CeedBasis,
) -> c_int {
    let callbacks = [
        (c"Destroy", destroy::<CeedBasis, Adapted> as *const ()),
        (c"Apply", apply::<T, false> as _),
        (c"ApplyAdd", apply::<T, true> as _),
    ];
    // SAFETY: see the module. These are the signatures in ceed-impl.h.
    handle.respond(c"CeedBasisCreateTensorH1", || unsafe {
        let components = count(query(0, |count| (api().basis_components)(handle, count))? as isize, "num_comp")?;
        let shape = BasisShape {
            dim: count(dim as isize, "dim")?,
            components,
            p: count(p as isize, "P_1d")?,
            q: count(q as isize, "Q_1d")?,
        };
        shape.validate(T::TYPE)?;
        // libCEED takes a missing array for zeros.
        let zeros = vec![T::zero(); shape.q * shape.p];
        let given =
            |pointer: *const T, len, name| array(if pointer.is_null() { zeros.as_ptr() } else { pointer }, len, name);
        let spec = BasisSpec::new(
            shape,
            given(interp, zeros.len(), "interp_1d")?,
            given(grad, zeros.len(), "grad_1d")?,
            given(points, shape.q, "q_ref_1d")?,
            given(weights, shape.q, "q_weight_1d")?,
        )?;
        let basis = handle.ceed().data::<Plugin>().context.basis(spec);
        handle.install(Adapted { basis, on_host: OnceLock::new() }, &callbacks[..2 + usize::from(api().is_version_1)])
    })
}

/// In 1.0, the delegate's operator lends host arrays to our vectors an element at a time, and then reads those
/// arrays with no word to us.
fn is_delegates_element(elements: usize, input: Option<&Vector>, output: &Vector) -> bool {
    let is_lent = |vector: &Vector| vector.is_borrowing(Memory::Host);
    elements == 1 && output.context().memory() == Memory::Device && (is_lent(output) || input.is_some_and(is_lent))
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
        let (ceed, adapted, elements) =
            (handle.ceed(), handle.data::<Adapted>(), count(elements as isize, "num_elem")?);
        let plugin = ceed.data::<Plugin>();
        let modes = Modes::from_bits(mode).filter(|_| mode.is_power_of_two()).ok_or_else(|| {
            error!(
                Unsupported,
                "the evaluation mode is {mode}; a tensor basis has INTERP (1), GRAD (2) and WEIGHT (16)"
            )
        })?;
        let task = BasisTask { modes, transposed: transposed != 0, add: ADD, layout: plugin.layout };
        let input = Some(input).filter(|input| modes != Modes::WEIGHT && exists(*input));
        ensure!(exists(output), NullArgument, "an output vector is required");
        ensure!(
            input.is_some() || modes == Modes::WEIGHT,
            NullArgument,
            "An input vector is required for this CeedEvalMode"
        );
        ensure!(input != Some(output) || elements == 0, Overlap, "input and output are the same vector");

        let native_input = input.map_or(Some(None), |input| native(ceed, input).map(|input| Some(&**input)));
        if let (Some(input), Some(target)) = (native_input, native(ceed, output))
            && !is_delegates_element(elements, input, target)
        {
            adapted.basis.apply(task, elements, input, target)?;
            return if target.is_written() { announce_write(output) } else { Ok(()) };
        }
        let (host, basis) =
            (&plugin.host, adapted.on_host.get_or_init(|| plugin.host.basis(adapted.basis.spec().clone())));
        with_host_array::<T>(host, output, if ADD { Access::ReadWrite } else { Access::Write }, |output| match input {
            Some(input) => with_host_array::<T>(host, input, Access::Read, |input| {
                basis.apply(task, elements, Some(input), output)
            }),
            None => basis.apply(task, elements, None, output),
        })
    })
}
