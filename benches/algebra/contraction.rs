//! A contraction from its tensors as they are stored, beside one GEMM with as many operations.

use std::ffi::CString;
use std::ptr::null_mut;

use rayon::prelude::*;
use sumfact::{Complex32, Complex64, ContractionOptions, Memory, Scalar, ScalarType, Tensor, Tiling};

use crate::in_c::{self, *};
use crate::peer::Routine;
use crate::support::c::{borrow, check, sumfact_vector_destroy};
use crate::support::{Outcome, array_of, time, time_in_turns};
use crate::{Bench, Timing};

/// Letters from i on are occupied and come in 4 blocks, and those before it are virtual and come in 10.
pub fn run(bench: &Bench, scalar: ScalarType, kind: &str, expression: &str, sizes: &[usize]) -> Outcome<Timing> {
    let (&[occupied, virtuals], "plain" | "paired" | "streamed") = (sizes, kind) else {
        return Err("expected plain, paired or streamed, and two sizes".into());
    };
    let uneven = |extent: usize, blocks: usize| {
        let mut boundaries: Vec<usize> =
            (0..=blocks).map(|block| extent * block * (block + 2 * blocks) / (3 * blocks * blocks)).collect();
        boundaries.dedup();
        Tiling::new(&boundaries)
    };
    let tilings = [uneven(virtuals, 10)?, uneven(occupied, 4)?];
    [measure::<f32>, measure::<f64>, measure::<Complex32>, measure::<Complex64>][scalar as usize](
        bench, kind, expression, &tilings,
    )
}

/// A number that looks random, and has the pair symmetry if the tensor's shape allows it.
fn entry<T: Scalar>(tensor: &Tensor, place: usize) -> T {
    let mut key = place;
    if let [p, _, r, _] = tensor.tilings() {
        let (p, r) = (p.extent(), r.extent());
        let (row, column) = (place / (r * r), place % (r * r));
        key = key.min((row % p * p + row / p) * r * r + column % r * r + column / r);
    }
    let bits = (key as u64 + 1).wrapping_mul(0x9e3779b97f4a7c15);
    let bits = (bits ^ bits >> 29).wrapping_mul(0xbf58476d1ce4e5b9);
    T::narrow(Complex64::new(bits as i64 as f64, bits.rotate_left(29) as i64 as f64) / 2f64.powi(64))
}

fn measure<T: Scalar>(bench: &Bench, kind: &str, expression: &str, tilings: &[Tiling; 2]) -> Outcome<Timing> {
    let (context, memory) = (&bench.context, bench.context.memory());
    let words: Vec<&str> = expression.split([',', '-']).map(|word| word.trim_start_matches('>')).collect();
    let tiling = |letter: char| &tilings[usize::from(letter >= 'i')];
    let homes = [memory, if kind == "streamed" { Memory::Host } else { memory }, memory];
    let tensor =
        |index: usize| context.tensor_in(homes[index], T::TYPE, &words[index].chars().map(tiling).collect::<Vec<_>>());
    let tensors @ [a, b, c] = &[tensor(0)?, tensor(1)?, tensor(2)?];
    for input in [a, b] {
        input.vector().write::<T>()?.par_iter_mut().enumerate().for_each(|(place, value)| *value = entry(input, place));
    }

    let volume = |letters: &str| letters.chars().map(|letter| tiling(letter).extent()).product::<usize>();
    let summed: String = words[0].chars().filter(|&letter| !words[2].contains(letter)).collect();
    let k = volume(&summed);
    let routine = Routine {
        scalar: T::TYPE,
        name: "gemm",
        operations: [1, 0],
        sizes: [volume(words[1]) / k, volume(words[0]) / k, k],
        count: 1,
    };
    let upload = || array_of::<T>(b.vector(), Memory::Host).and_then(|_| Ok(b.vector().sync(memory)?));
    let link = if kind == "streamed" { time(3, 0.0, &upload, &|| Ok(context.synchronize()?))? } else { 0.0 };
    b.vector().sync(memory)?;
    let on_device =
        b.vector().get::<T>(memory, sumfact::Access::Read).and_then(|array| b.vector().restore().map(|()| array))?;
    let arrays =
        [array_of::<T>(a.vector(), memory)?, array_of::<T>(b.vector(), homes[1])?, array_of::<T>(c.vector(), memory)?];

    let (options, mut handles, mut planned) =
        (ContractionOptions { pair_symmetry: kind == "paired", ..Default::default() }, [null_mut(); 3], null_mut());
    // SAFETY: the arrays outlive all who borrow them, and are used by one at a time, on one stream.
    let peer = unsafe {
        for (index, tensor) in tensors.iter().enumerate() {
            let own: Vec<_> =
                tensor.tilings().iter().map(|own| in_c::Tiling(own.tiles(), own.boundaries().as_ptr())).collect();
            let (flags, mut vector) = (if homes[index] == memory { 0 } else { 2048 }, null_mut());
            check(sumfact_tensor_create(bench.in_c, T::TYPE, own.len(), own.as_ptr(), flags, &mut handles[index]))?;
            check(sumfact_tensor_vector(handles[index], &mut vector))?;
            check(sumfact_vector_destroy(borrow(
                bench.in_c,
                Some(vector),
                tensor.vector(),
                homes[index],
                arrays[index],
            )?))?;
        }
        let flags = if options.pair_symmetry { 4096 } else { 0 };
        check(sumfact_contraction_create(
            CString::new(expression)?.as_ptr(),
            handles[0],
            handles[1],
            handles[2],
            options.workspace,
            flags,
            &mut planned,
        ))?;
        bench.peer.prepare(&routine, [on_device.cast(), arrays[0], arrays[2]])?
    };
    let plan = context.contraction(expression, a, b, c, options)?;
    println!("{}", plan.description());
    let rust = || Ok(plan.apply(1.0, a, b, 0.0, c)?);
    let in_c = || {
        check(sumfact_contraction_apply(planned, Complex64::ONE, handles[0], handles[1], Complex64::ZERO, handles[2]))
    };

    let letters = format!("{}{summed}", words[2]);
    let place = |word: &str, number: usize| {
        let digit = |letter: char| {
            number / volume(letters.split_once(letter).map_or("", |parts| parts.1)) % tiling(letter).extent()
        };
        word.chars().fold(0, |place, letter| place * tiling(letter).extent() + digit(letter))
    };
    for call in [&rust as &dyn Fn() -> Outcome, &in_c] {
        c.vector().fill(f64::NAN)?;
        call()?;
        let result = &*c.vector().read::<T>()?;
        let is_right = |output: usize| {
            let terms = (output * k..output * k + k).map(|number| {
                entry::<T>(a, place(words[0], number)).widen() * entry::<T>(b, place(words[1], number)).widen()
            });
            (terms.sum::<Complex64>() - result[output].widen()).norm() < k as f64 * T::TYPE.epsilon()
        };
        if result.par_iter().any(|value| value.widen().is_nan())
            || !(1..=64).into_par_iter().all(|sample| is_right(sample * 2654435761 % result.len()))
        {
            return Err("the result is wrong".into());
        }
    }
    let mut seconds = time_in_turns(context, &[&peer, &rust, &in_c])?;
    if link > 0.0 {
        println!("the link takes {:.0} us and the GEMM {:.0} us", 1e6 * link, 1e6 * seconds[0]);
        seconds[0] = seconds[0].max(link);
    }
    check(sumfact_contraction_destroy(planned))?;
    handles.into_iter().try_for_each(|handle| check(sumfact_tensor_destroy(handle)))?;
    Ok(Timing {
        seconds,
        operations: routine.operations(),
        bytes: (routine.lengths().iter().sum::<usize>() * size_of::<T>()) as f64,
    })
}
