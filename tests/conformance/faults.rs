//! Failing each allocation, compilation, load, copy and launch of each feature in turn.

use std::sync::Arc;

use parking_lot::Mutex;
use sumfact::ScalarType::F64;
use sumfact::{Context, Error, ErrorKind, FieldMode, Memory, Operator, Ranks};

use crate::data::{download, random, refused, upload};
use crate::emulated::{Emulated, H100};
use crate::emulator::Machine;
use crate::features::{self, Job, assert_same};
use crate::problem::{Case, Field};
use crate::ranks::on_ranks;

crate::suite!(&Arc<Machine>: each_feature_survives_each, host_and_device_agree_after_each, ranks_survive_each_together);

const MESSAGE: &str = "an injected fault";

/// Runs a job on a new device that fails one call. It gives that call's kind, or none if the job made fewer.
fn with_fault(
    number: usize,
    is_deterministic: bool,
    job: impl FnOnce(&Context, &Mutex<Option<&str>>),
) -> Option<&'static str> {
    let (machine, struck, calls) = (Arc::new(Machine::new(H100)), Arc::new(Mutex::new(None)), Mutex::new(0..));
    let record = struck.clone();
    let driver = Emulated::new(machine.clone()).before_each_call(move |call| {
        if calls.lock().next() != Some(number) {
            return Ok(());
        }
        *record.lock() = Some(call);
        Err(Error::new(if call == "allocation" { ErrorKind::OutOfMemory } else { ErrorKind::Device }, MESSAGE))
    });
    job(&Context::from_backend(driver.unchecked().deterministic(is_deterministic)), &struck);
    // Each kernel and stream keeps the driver, and so the machine, alive.
    assert_eq!(
        (machine.bytes_in_use(), machine.pinned_arrays(), Arc::strong_count(&machine)),
        (0, 0, 1),
        "fault {number}"
    );
    *struck.lock()
}

#[track_caller]
fn assert_reported(errors: &[Error], call: Option<&str>, feature: &str) {
    // The algebra makes do with less workspace.
    let makes_do = call == Some("allocation") && ["products", "contractions"].contains(&feature);
    match errors {
        [] => assert!(call.is_none() || makes_do, "{feature} hid a failed {call:?}"),
        [error] => assert!(call.is_some() && error.to_string().contains(MESSAGE), "{feature}: {error}"),
        _ => panic!("{feature}: {errors:?}"),
    }
}

fn each_feature_survives_each(_: &Arc<Machine>) {
    let cpu = Context::new("cpu").unwrap();
    for &(name, feature) in features::FEATURES {
        let expected = features::run(&cpu, None, feature).0;
        for &is_deterministic in &[false, true][..if ["operators", "models"].contains(&name) { 2 } else { 1 }] {
            let strike = |number| {
                with_fault(number, is_deterministic, |context, struck| {
                    let (results, errors) = features::run(context, None, feature);
                    assert_reported(&errors, *struck.lock(), name);
                    assert_same(&results, &expected, &(name, number, struck));
                })
            };
            let calls: Vec<&str> = (0..).map_while(strike).collect();
            assert!(["allocation", "compilation", "load", "copy", "launch"].iter().all(|call| calls.contains(call)));
        }
    }
}

/// A launch may fail once the output has been zeroed.
fn host_and_device_agree_after_each(_: &Arc<Machine>) {
    let u = Field::active(FieldMode::Interp, 1, 2);
    for (parts, launches) in [(1, 0), (1, 1), (3, 1), (3, 3)] {
        let left = Arc::new(Mutex::new(usize::MAX));
        let count = left.clone();
        let driver = Emulated::new(Arc::new(Machine::new(H100))).before_each_call(move |call| {
            let mut left = count.lock();
            *left = left.wrapping_sub(usize::from(call == "launch"));
            if call == "launch" && *left == usize::MAX { Err(Error::new(ErrorKind::Device, MESSAGE)) } else { Ok(()) }
        });
        let context = Context::from_backend(driver.unchecked());
        let problem = Case::new(1, 2, 5, &[u], &[u]).on(&context);
        let operator = Operator::composite(vec![&problem.builder.clone().build().unwrap(); parts]);
        let [x, y, on_device] = [0, 1, 2].map(|seed| upload(&context, F64, &random(seed, problem.len)));
        operator.apply(&x, &y).and_then(|()| y.sync(Memory::Host)).unwrap();
        *left.lock() = launches;
        refused(operator.apply(&x, &y), ErrorKind::Device, MESSAGE);
        on_device.copy_from(&y).unwrap();
        assert_eq!(download(&y), download(&on_device), "launch {launches} of {parts} parts");
    }
}

fn ranks_survive_each_together(_: &Arc<Machine>) {
    let scenario = |ranks: &Ranks, name: &str, feature: fn(&Job)| {
        let cpu = Context::new("cpu").unwrap();
        let expected = features::run(&cpu, Some(ranks), feature).0;
        for number in 0.. {
            let struck = with_fault(if ranks.rank() == 1 { number } else { usize::MAX }, false, |context, struck| {
                let (results, errors) = features::run(context, Some(ranks), feature);
                if ranks.rank() == 1 {
                    assert_reported(&errors, *struck.lock(), name);
                }
                assert_same(&results, &expected, &(name, number, struck));
            });
            let mut faults = [f64::from(struck.is_some())];
            ranks.all_reduce(&mut faults).unwrap();
            if faults == [0.0] {
                return assert!(number > 0);
            }
        }
    };
    on_ranks(2, |ranks, _| scenario(ranks, "projections", features::projections));
    on_ranks(2, |ranks, _| scenario(ranks, "contractions", features::contractions));
}
