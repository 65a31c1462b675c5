//! One BLAS routine on every interface, all on the same arrays.

use sumfact::{
    Complex32, Complex64, Context, GemmShape, GemvShape, Norm, Order, Ownership, Scalar, ScalarType, Transpose,
    Triangle, UpdateShape, Vector,
};

use crate::in_c::*;
use crate::peer::{Pointer, Routine};
use crate::support::c::{borrow, check, sumfact_vector_destroy};
use crate::support::{Outcome, array_of, random, time_in_turns};
use crate::{Bench, Timing};

pub fn run(bench: &Bench, scalar: ScalarType, name: &str, flags: &str, sizes: &[usize]) -> Outcome<Timing> {
    let flags = flags
        .chars()
        .map(|flag| "NTC".find(flag).ok_or("expected the flags N, T or C"))
        .collect::<Result<Vec<_>, _>>()?;
    let mirror = if name.starts_with("her") { 2 } else { 1 };
    let (operations, sizes, count) = match (name, &flags[..], sizes) {
        ("gemm", &[a, b], &[m, n, k]) => ([a, b], [m, n, k], 1),
        ("gemm", &[a, b], &[m, n, k, 0]) => ([a, b], [m, n, k], (768 << 20) / scalar.size() / (m * k + k * n + m * n)),
        ("gemm", &[a, b], &[m, n, k, count]) => ([a, b], [m, n, k], count),
        ("gemv", &[a], &[m, n]) => ([a, 0], if a == 0 { [m, 1, n] } else { [n, 1, m] }, 1),
        ("her2k" | "herk" | "syr2k" | "syrk", &[a], &[n, k]) => ([a, if a == 0 { mirror } else { 0 }], [n, n, k], 1),
        _ => return Err("the routine is unknown, or takes other flags or sizes".into()),
    };
    let routine = Routine { scalar, name, operations, sizes, count };
    [measure::<f32, f32>, measure::<f64, f64>, measure::<Complex32, f32>, measure::<Complex64, f64>][scalar as usize](
        bench, &routine,
    )
}

fn in_rust(context: &Context, routine: &Routine, vectors: &[Vector]) -> Outcome {
    let [a, b, c] =
        [0, 1, 2].map(|index| vectors[index].matrix(routine.leading()[index]).every(routine.lengths()[index]));
    let ([m, n, k], [transpose, transpose_b]) =
        (routine.sizes, routine.operations.map(|op| [Transpose::No, Transpose::Yes, Transpose::Conjugate][op]));
    let (order, [rows, columns]) = (Order::ColumnMajor, if transpose == Transpose::No { [m, k] } else { [k, m] });
    let update = UpdateShape { order, triangle: Triangle::Lower, transpose, n, k };
    Ok(match routine.name {
        "gemm" => context.gemm_strided(
            GemmShape { order, transpose_a: transpose, transpose_b, m, n, k },
            routine.count,
            1.0,
            a,
            b,
            0.0,
            c,
        ),
        "gemv" => context.gemv(
            GemvShape { order, transpose, m: rows, n: columns },
            1.0,
            a,
            b.vector.matrix(1),
            0.0,
            c.vector.matrix(1),
        ),
        "her2k" => context.her2k(update, 1.0, a, b, 0.0, c),
        "herk" => context.herk(update, 1.0, a, 0.0, c),
        "syr2k" => context.syr2k(update, 1.0, a, b, 0.0, c),
        _ => context.syrk(update, 1.0, a, 0.0, c),
    }?)
}

fn in_c(context: Pointer, routine: &Routine, vectors: &[Pointer]) -> Outcome {
    let [a, b, c] =
        [0, 1, 2].map(|index| Matrix(vectors[index], [0, routine.leading()[index], routine.lengths()[index]]));
    let ([m, n, k], [op_a, op_b], one, zero) =
        (routine.sizes, routine.operations.map(|op| op as i32), Complex64::ONE, Complex64::ZERO);
    let (update, stored, dense) = (Shape([0, 0, op_a], [n, k]), if op_a == 0 { [m, k] } else { [k, m] }, [0, 1, 0]);
    check(match routine.name {
        "gemm" => sumfact_gemm_strided(context, Shape([0, op_a, op_b], [m, n, k]), routine.count, one, a, b, zero, c),
        "gemv" => sumfact_gemv(context, Shape([0, op_a], stored), one, a, Matrix(b.0, dense), zero, Matrix(c.0, dense)),
        "her2k" => sumfact_her2k(context, update, one, a, b, 0.0, c),
        "herk" => sumfact_herk(context, update, 1.0, a, 0.0, c),
        "syr2k" => sumfact_syr2k(context, update, one, a, b, zero, c),
        _ => sumfact_syrk(context, update, one, a, zero, c),
    })
}

fn measure<T: Scalar, Real: Scalar>(bench: &Bench, routine: &Routine) -> Outcome<Timing> {
    let (context, memory, lengths) =
        (&bench.context, bench.context.memory(), routine.lengths().map(|len| len * routine.count));
    let reals = random::<Real>((lengths.iter().max().unwrap_or(&0) + 2) * size_of::<T>() / size_of::<Real>());
    let values: &[T] = bytemuck::cast_slice(&reals);
    let vectors =
        (0..3).map(|index| context.vector_from(&values[index..][..lengths[index]])).collect::<Result<Vec<_>, _>>()?;
    let arrays = vectors.iter().map(|vector| array_of::<T>(vector, memory)).collect::<Outcome<Vec<_>>>()?;
    let mut shadows = Vec::new();
    // SAFETY: the arrays outlive all who borrow them, and are used by one at a time, on one stream.
    let (peer, handles) = unsafe {
        for (own, index) in bench.own.iter().flat_map(|own| (0..3).map(move |index| (own, index))) {
            shadows.push(own.vector(T::TYPE, lengths[index])?);
            shadows[index].set_pointer(memory, Ownership::Borrow, arrays[index].cast::<T>())?;
        }
        let handles = (0..3)
            .map(|index| borrow(bench.in_c, None, &vectors[index], memory, arrays[index]))
            .collect::<Outcome<Vec<_>>>()?;
        (bench.peer.prepare(routine, [arrays[0], arrays[1], arrays[2]])?, handles)
    };
    let (rust, c) = (|| in_rust(context, routine, &vectors), || in_c(bench.in_c, routine, &handles));
    let own = || bench.own.as_ref().map_or(Ok(()), |own| in_rust(own, routine, &shadows));
    let calls: &[&dyn Fn() -> Outcome] =
        &[&peer as &dyn Fn() -> Outcome, &rust, &c, &own][..3 + usize::from(bench.own.is_some())];

    let (output, expected) = (&vectors[2], context.vector(T::TYPE, lengths[2])?);
    for (index, call) in calls.iter().enumerate() {
        output.fill(7.0)?;
        call()?;
        if index == 0 {
            expected.copy_from(output)?;
        }
        output.axpy(-1.0, &expected)?;
        let error = output.norm(Norm::Max)? / expected.norm(Norm::Max)?;
        if error.is_nan() || error > 1000.0 * T::TYPE.epsilon() {
            return Err(format!("interface {index} differs from the peer by {error:e}").into());
        }
    }
    let seconds = time_in_turns(context, calls)?;
    handles.into_iter().try_for_each(|handle| check(sumfact_vector_destroy(handle)))?;
    Ok(Timing {
        seconds,
        operations: routine.operations(),
        bytes: (lengths.iter().sum::<usize>() * size_of::<T>()) as f64,
    })
}
