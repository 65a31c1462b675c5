//! What the GPU backend asks of its driver and compiler, which only the emulator can watch.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use sumfact::ScalarType::F64;
use sumfact::gpu::Compiler;
use sumfact::{
    Access, BasisTask, Context, ErrorKind, FieldMode, Layout, Memory, Mesh, Model, Modes, Operator, Ownership,
    Quadrature, RestrictionSpec, Result, Space,
};

use crate::basis::{GRAD, INTERP, check};
use crate::data::{download, refused, shape};
use crate::dense::both;
use crate::emulated::{Checking, Emulated, H100};
use crate::emulator::{Counts, Limits, Machine};
use crate::matrices::{Gemm, coefficients};
use crate::operator::helmholtz;
use crate::problem::{Case, Field, Oriented};
use crate::tensors;

crate::suite!(&Arc<Machine>:
    values_move_only_when_needed,
    a_warm_call_only_launches,
    a_fused_operator_keeps_no_element_values,
    warm_assembly_copies_nothing_and_needs_no_scratch,
    a_moving_mesh_compiles_nothing,
    similar_numbers_of_points_share_a_kernel,
    warm_algebra_only_launches,
    a_tensor_too_large_for_the_device_is_streamed,
    algebra_makes_do_with_the_memory_that_is_left,
    nothing_is_left_on_the_device,
    exhausted_memory_loses_nothing,
    host_pointers_never_reach_a_kernel,
    a_small_device_still_launches,
    too_many_blocks_take_several_launches,
    the_emulator_notices_a_missing_barrier,
);

/// Counts compilations, and edits the source on its way.
pub struct Watched(pub Arc<AtomicUsize>, pub fn(&str) -> String);

// SAFETY: the edits keep a kernel within its arrays.
unsafe impl Compiler for Watched {
    fn identity(&self) -> String {
        Checking.identity()
    }

    fn prelude(&self) -> &str {
        Checking.prelude()
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Checking.compile(&self.1(source))
    }
}

pub fn basis(context: &Context) -> sumfact::Basis {
    context.lagrange_basis(F64, shape(3, 1, 3, 4), Quadrature::Gauss).unwrap()
}

fn values_move_only_when_needed(machine: &Arc<Machine>) {
    let x = Emulated::context(machine, Checking, None).vector_from(&[1.0, 2.0]).unwrap();
    assert_eq!(machine.counts(), Counts::default());
    x.scale(2.0).and_then(|()| x.scale(2.0)).unwrap();
    assert_eq!(machine.counts().copies, 1);
    assert_eq!([download(&x), download(&x)], [[4.0, 8.0]; 2]);
    assert_eq!(machine.counts().copies, 2);
    x.scale(2.0).unwrap();
    x.write().unwrap().copy_from_slice(&[5.0, 6.0]);
    x.get::<f64>(Memory::Device, Access::Write).and_then(|_| x.restore()).unwrap();
    assert_eq!(machine.counts().copies, 2);
}

fn a_warm_call_only_launches(machine: &Arc<Machine>) {
    let count = Arc::default();
    let context = Emulated::context(machine, Watched(Arc::clone(&count), str::to_owned), None);
    let (input, output) = (context.vector_from(&[1.0; 27 * 50]).unwrap(), context.vector(F64, 192 * 50).unwrap());
    let first = basis(&context);
    first.apply(GRAD, 50, Some(&input), &output).unwrap();
    let before = machine.counts();
    first.apply(GRAD, 49, Some(&input), &output).unwrap();
    basis(&context).apply(GRAD, 50, Some(&input), &output).unwrap();
    assert_eq!((machine.counts(), count.load(Ordering::Relaxed)), (before, 1));
    assert_eq!(machine.bytes_in_use(), 8 * (input.len() + output.len()));
}

fn a_fused_operator_keeps_no_element_values(machine: &Arc<Machine>) {
    let (count, u) = (Arc::default(), Field::active(FieldMode::Grad, 1, 2));
    let context = Emulated::context(machine, Watched(Arc::clone(&count), str::to_owned), None);
    let problem = Case::new(2, 3, 3000, &[u, Field::data(1)], &[u]).on(&context);
    let (operator, x) = (problem.builder.build().unwrap(), context.vector_from(&vec![1.0; problem.len]).unwrap());
    let y = context.vector(F64, problem.len).unwrap();
    let run = || operator.apply(&x, &y).and_then(|()| operator.diagonal(&y)).unwrap();
    run();
    let (before, compiled) = (machine.counts(), count.load(Ordering::Relaxed));
    run();
    assert_eq!((machine.counts(), count.load(Ordering::Relaxed)), (before, compiled));
    let (vectors, offsets) = (8 * (2 * problem.len + 3000 * 9), 4 * 3000 * 4);
    assert_eq!(machine.bytes_in_use(), vectors + offsets);
}

fn warm_assembly_copies_nothing_and_needs_no_scratch(machine: &Arc<Machine>) {
    let context = Emulated::context(machine, Checking, None);
    let edges = Field::active(FieldMode::Curl, 1, 6).dense(sumfact::Family::Hcurl).oriented(Oriented::Tridiagonal);
    let cases = [helmholtz(2, 1, [3, 4], 70), both(edges, 3, 2, 70), helmholtz(1, 1, [3, 3], 0).at_points(&[4; 70])];
    for problem in cases.map(|case| case.on(&context)) {
        let (operator, x) = (problem.builder.build().unwrap(), context.vector_from(&vec![1.0; problem.len]).unwrap());
        let [y, values] = [problem.len, operator.entries().unwrap()].map(|len| context.vector(F64, len).unwrap());
        values.fill(0.0).and_then(|()| operator.apply(&x, &y)).unwrap();
        let held = machine.bytes_in_use();
        operator.assemble(&values).unwrap();
        assert!(machine.bytes_in_use() - held <= 8 * values.len(), "{:?}", problem.case);

        let run = || {
            operator
                .apply(&x, &y)
                .and_then(|()| operator.diagonal(&y))
                .and_then(|()| operator.assemble(&values))
                .unwrap()
        };
        run();
        let before = machine.counts();
        run();
        assert_eq!(machine.counts(), before, "{:?}", problem.case);
    }
}

fn a_moving_mesh_compiles_nothing(machine: &Arc<Machine>) {
    let count = Arc::default();
    let context = Emulated::context(machine, Watched(Arc::clone(&count), str::to_owned), None);
    let restriction = context.restriction(RestrictionSpec::contiguous(1, 2, 1).unwrap()).unwrap();
    let space =
        Space { restriction, basis: context.lagrange_basis(F64, shape(1, 1, 2, 2), Quadrature::Gauss).unwrap() };
    let mesh = Mesh { space: space.clone(), coordinates: Arc::new(context.vector_from(&[0.0, 3.0]).unwrap()) };
    let (mass, y) =
        (Operator::model(Model::Mass { density: 1.0.into() }, &mesh, &space).unwrap(), context.vector(F64, 2).unwrap());
    let compiled = [2.0, 4.0, 8.0].map(|expected| {
        mesh.coordinates.scale(2.0).and_then(|()| mass.diagonal(&y)).unwrap();
        assert!((download(&y)[0] - expected).abs() < 1e-14);
        count.load(Ordering::Relaxed)
    });
    assert_eq!(compiled, [compiled[0]; 3]);
}

fn similar_numbers_of_points_share_a_kernel(machine: &Arc<Machine>) {
    let count = Arc::default();
    let context = Emulated::context(machine, Watched(Arc::clone(&count), str::to_owned), None);
    let basis = context.lagrange_basis(F64, shape(2, 2, 2, 2), Quadrature::Gauss).unwrap();
    let [x, nodes, values] = [30, 8, 60].map(|len| context.vector_from(&vec![0.5; len]).unwrap());
    let compiled = [13, 14, 15].map(|points| {
        basis.apply_at_points(GRAD, &sumfact::Points::new(&[points]).unwrap(), &x, &nodes, &values).unwrap();
        count.load(Ordering::Relaxed)
    });
    assert_eq!(compiled, [compiled[0]; 3]);
}

fn warm_algebra_only_launches(machine: &Arc<Machine>) {
    let context = Emulated::context(machine, Checking, None);
    let mut case = tensors::Case::new(F64, "icjd,abcd->iajb", &[("ij", &[0, 2]), ("abcd", &[0, 1, 4])]);
    let all @ [t, v, r] = &case.tensors(&context);
    let plain = case.plan(&context, all);
    case.options.pair_symmetry = true;
    let (paired, shape) = (case.plan(&context, all), sumfact::GemmShape::new(2, 2, 120));
    let batch = context.gemm_batch(F64, shape, [2, 120, 2], [&[0, 3], &[5, 1], &[4, 0]]).unwrap();
    let calls = || {
        [&plain, &paired].into_iter().for_each(|plan| plan.apply(1.0, t, v, 1.0, r).unwrap());
        batch.apply(1.0, 0.0, Some([v.vector(), v.vector(), r.vector()])).unwrap();
        machine.counts()
    };
    assert_eq!(calls(), calls());
}

fn a_tensor_too_large_for_the_device_is_streamed(_: &Arc<Machine>) {
    let machine = Arc::new(Machine::new(Limits { memory_bytes: 60_000, ..H100 }));
    let context = Emulated::context(&machine, Checking, None);
    let mut case = tensors::Case::new(F64, "ijcd,abcd->ijab", &[("ij", &[0, 2]), ("abcd", &[0, 3, 10])]);
    case.options.workspace = 30_000;
    let [o, u] = ['i', 'a'].map(|letter| &case.tilings[&letter]);
    let all = [[o, o, u, u], [u; 4], [o, o, u, u]].map(|tilings| context.tensor(F64, &tilings).unwrap());
    assert_eq!(all.each_ref().map(|tensor| tensor.memory()), [Memory::Device, Memory::Host, Memory::Device]);
    let plan = case.plan(&context, &all);
    case.verify(&plan, &all, 1, 0);
    assert_eq!(machine.bytes_in_use(), 2 * 3200 + 2 * 4 * 49 * 8 + plan.workspace_bytes());
    drop((plan, all));
    assert_eq!(machine.bytes_in_use(), 0);
}

fn algebra_makes_do_with_the_memory_that_is_left(_: &Arc<Machine>) {
    let machine = Arc::new(Machine::new(Limits { memory_bytes: 6 << 20, ..H100 }));
    let context = Emulated::context(&machine, Checking, None);
    Gemm::new(F64, sumfact::GemmShape::new(4, 4, 1000), vec![coefficients(F64, 0)]).check_strided(&context);
    let mut case = tensors::Case::new(F64, "ik,k->i", &[("ik", &[0, 4000])]);
    case.on_host[0] = true;
    assert!(case.plan(&context, &case.tensors(&context)).workspace_bytes() < 6 << 20);
}

fn nothing_is_left_on_the_device(machine: &Arc<Machine>) {
    let context = Emulated::context(machine, Checking, None);
    let (x, general) =
        (context.vector(F64, 4).unwrap(), context.lagrange_basis(F64, shape(2, 1, 3, 64), Quadrature::Gauss).unwrap());
    // The objects keep the backend alive.
    drop(context);
    for _ in 0..2 {
        // SAFETY: the array has the vector's length, and came from the device's allocator.
        unsafe { x.set_pointer::<f64>(Memory::Device, Ownership::Own, machine.allocate(32).unwrap().cast()) }.unwrap();
    }
    x.fill(2.0).unwrap();
    assert_eq!(x.dot(&x).unwrap(), 16.0.into());
    check(&general, GRAD, 1);
    drop((x, general));
    assert_eq!(machine.bytes_in_use(), 0);
}

fn exhausted_memory_loses_nothing(machine: &Arc<Machine>) {
    let small = Arc::new(Machine::new(Limits { memory_bytes: 8 * (27 + 64), ..machine.limits }));
    let context = Emulated::context(&small, Checking, None);
    let [input, output, other] = [27, 64, 1].map(|len| context.vector_from(&vec![7.0; len]).unwrap());
    other.sync(Memory::Device).unwrap();
    refused(basis(&context).apply(INTERP.adding(), 1, Some(&input), &output), ErrorKind::OutOfMemory, "output");
    assert_eq!(download(&output), [7.0; 64]);
    drop(other);
    basis(&context).apply(INTERP.adding(), 1, Some(&input), &output).unwrap();
    assert!(download(&output).iter().all(|value| (value - 14.0).abs() < 1e-13));
}

fn host_pointers_never_reach_a_kernel(machine: &Arc<Machine>) {
    let (x, mut array) = (Emulated::context(machine, Checking, None).vector(F64, 2).unwrap(), [0.0; 2]);
    for pointer in [array.as_mut_ptr(), machine.allocate(8).unwrap().cast()] {
        // SAFETY: the call is refused before the array is used.
        let result = unsafe { x.set_pointer(Memory::Device, Ownership::Borrow, pointer) };
        refused(result, ErrorKind::InvalidArgument, "16 bytes of device memory");
    }
}

fn a_small_device_still_launches(_: &Arc<Machine>) {
    for shared_bytes in [4 << 10, 12 << 10] {
        let small = Arc::new(Machine::new(Limits { threads: 256, shared_bytes, ..H100 }));
        let basis = Emulated::context(&small, Checking, None)
            .lagrange_basis(F64, shape(3, 1, 8, 9), Quadrature::Gauss)
            .unwrap();
        check(&basis, BasisTask::transposed(Modes::GRAD), 3);
        check(&basis, INTERP.with_layout(Layout::ElementFastest), 3);
    }
}

fn too_many_blocks_take_several_launches(_: &Arc<Machine>) {
    let context = Emulated::context(&Arc::new(Machine::new(Limits { blocks: 3, ..H100 })), Checking, None);
    check(&basis(&context), BasisTask::forward(Modes::INTERP | Modes::GRAD | Modes::WEIGHT), 120);
    check(&context.lagrange_basis(F64, shape(2, 1, 3, 64), Quadrature::Gauss).unwrap(), GRAD, 2);
    let x = context.vector(F64, 9000).unwrap();
    x.fill(2.0).unwrap();
    assert_eq!(download(&x), [2.0; 9000]);
}

fn the_emulator_notices_a_missing_barrier(machine: &Arc<Machine>) {
    let run = |edit| {
        let context = Emulated::context(machine, Watched(Arc::default(), edit), None);
        let output = context.vector(F64, 64 * 40)?;
        basis(&context).apply(INTERP, 40, Some(&context.vector_from(&[1.0; 27 * 40])?), &output)?;
        Ok(output.read::<f64>()?.iter().all(|value| (value - 1.0).abs() < 1e-14))
    };
    assert!(run(str::to_owned).unwrap());
    assert!(!run(|source| source.replacen("  __syncthreads();\n", "", 1)).unwrap());
    let divergent: Result<bool> =
        run(|source| source.replacen("  __syncthreads();\n", "  if (threadIdx.x) __syncthreads();\n", 1));
    refused(divergent, ErrorKind::Device, "diverge");
}
