//! Long runs, many threads, and a full device.

use std::sync::{Arc, Barrier};

use sumfact::ScalarType::F64;
use sumfact::{Context, ErrorKind, Memory};

use crate::emulated::Emulated;
use crate::emulator::Machine;
use crate::features::{self, FEATURES, assert_same};
use crate::{Subject, child};

const CYCLES: usize = 100_000;

pub mod on_the_emulator {
    use super::*;

    crate::suite!(&Arc<Machine>: eight_threads_share_a_context, cycles_leave_the_device_as_it_was);

    fn context(machine: &Arc<Machine>) -> Context {
        Context::from_backend(Emulated::new(machine.clone()).unchecked())
    }

    fn eight_threads_share_a_context(machine: &Arc<Machine>) {
        share(&context(machine));
    }

    /// The machine counts every byte, so a few cycles tell.
    fn cycles_leave_the_device_as_it_was(machine: &Arc<Machine>) {
        let context = context(machine);
        let held = [(); 3].map(|()| {
            FEATURES.iter().for_each(|&(_, feature)| _ = features::run(&context, None, feature));
            (machine.bytes_in_use(), machine.pinned_arrays())
        });
        assert_eq!(held, [held[0]; 3]);
    }
}

crate::suite!(&Subject: eight_threads_share_a_context);

/// All start together on a context that has compiled nothing.
fn share(context: &Context) {
    let (cpu, start) = (Context::new("cpu:threads=1").unwrap(), Barrier::new(8));
    let expected: Vec<_> = FEATURES.iter().map(|&(_, feature)| features::run(&cpu, None, feature).0).collect();
    let work = |thread: usize| {
        start.wait();
        for ((name, feature), expected) in
            FEATURES.iter().zip(&expected).cycle().skip(thread / 2).take(2 * FEATURES.len())
        {
            let (results, errors) = features::run(context, None, *feature);
            assert!(errors.is_empty(), "{name}: {errors:?}");
            assert_same(&results, expected, name);
        }
    };
    std::thread::scope(|scope| (0..8).for_each(|thread| _ = scope.spawn(move || work(thread))));
}

fn eight_threads_share_a_context(subject: &Subject) {
    share(&subject.context);
}

/// No other test may use the device meanwhile.
pub mod alone {
    use super::*;

    crate::suite!(&Subject: cycles_leave_memory_flat, exhausted_memory_is_an_error);

    fn cycles_leave_memory_flat(subject: &Subject) {
        child::run("cycles", &[subject.resource.as_ref().unwrap()]);
    }

    fn exhausted_memory_is_an_error(subject: &Subject) {
        let (context, mut held) = (&subject.context, Vec::new());
        let before = features::run(context, None, features::vectors).0;
        let x = context.vector_from(&vec![3.0; 1 << 22]).unwrap();
        for len in [1 << 30, 1 << 26, 1 << 22] {
            let error = loop {
                let vector = context.vector(F64, len).unwrap();
                match vector.fill(1.0) {
                    Ok(()) => held.push(vector),
                    Err(error) => break error,
                }
            };
            assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
        }
        assert_eq!(x.sync(Memory::Device).unwrap_err().kind(), ErrorKind::OutOfMemory);
        assert_eq!(held[0].dot(&held[0]).unwrap().re, held[0].len() as f64);
        drop(held);
        assert_eq!(x.dot(&x).unwrap().re, 9.0 * x.len() as f64);
        assert_eq!(features::run(context, None, features::vectors).0, before);
    }
}

/// The bytes that the heap has handed out, those that are resident, and those in use on a CUDA device.
fn memory(context: &Context) -> [usize; 3] {
    // SAFETY: neither call has requirements.
    let (heap, page) = unsafe { (libc::mallinfo2(), libc::sysconf(libc::_SC_PAGESIZE) as usize) };
    let pages =
        std::fs::read_to_string("/proc/self/statm").unwrap().split(' ').nth(1).unwrap().parse::<usize>().unwrap();
    let (free, total) = match context.backend_name() {
        "cuda" => (crate::host::CudaHost::new(), cudarc::driver::result::mem_get_info().unwrap()).1,
        _ => (0, 0),
    };
    [heap.uordblks + heap.hblkhd, pages * page, total - free]
}

pub fn in_child(arguments: &[String]) {
    let context = Context::new(&arguments[0]).unwrap();
    // On a GPU, most features load a module in each cycle, which takes a millisecond.
    let rarity = if context.memory() == Memory::Host { 1 } else { 50 };
    let cycles = |count: usize| {
        for cycle in 0..count {
            let (name, feature) = FEATURES[if cycle % rarity == 0 { cycle / rarity % FEATURES.len() } else { 0 }];
            let (results, errors) = features::run(&context, None, feature);
            assert!(errors.is_empty() && results.iter().all(|value| value.is_finite()), "{name}: {errors:?}");
        }
        memory(&context)
    };
    let (before, after) = (cycles(CYCLES / 20), cycles(CYCLES));
    eprintln!("heap, resident and device bytes before and after {CYCLES} cycles: {before:?}, {after:?}");
    assert!((0..3).all(|kind| after[kind] <= before[kind] + [64 << 10, 4 << 20, 0][kind]));
}
