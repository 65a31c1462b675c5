//! Work across ranks that are threads, on any backend. `tests/mpi.rs` runs the same scenarios over MPI.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use parking_lot::Mutex;
use sumfact::ScalarType::{C64, F64};
use sumfact::backend::{Backend, BasisKernel};
use sumfact::cpu::Cpu;
use sumfact::spec::{MapOp, Permutation, Products, ReduceOp};
use sumfact::{BasisSpec, BasisTask, Communicator, Complex64, Context, Ranks, Resource, Result, ScalarType};

use crate::data::{poisoned, upload};
use crate::lattices::{Onto, ball};
use crate::{Subject, lattices, tensors, together};

crate::suite!(&Subject: each_scenario, a_projection_takes_one_all_reduce);

/// What a rank's communicator has been asked.
#[derive(Default)]
pub struct Watch {
    all_reduces: AtomicUsize,
    /// An exchange then lasts until a product has seen it.
    awaits_products: AtomicBool,
    is_exchanging: AtomicBool,
    overlaps: AtomicUsize,
}

/// A channel to and from each rank. One that panics closes its own, so that the others do not wait.
struct Channels {
    rank: usize,
    to: Vec<Sender<Vec<u8>>>,
    from: Mutex<Vec<Receiver<Vec<u8>>>>,
    watch: Arc<Watch>,
}

fn wait_a_while_for(condition: impl Fn() -> bool) -> bool {
    (0..200).any(|_| condition() || (std::thread::sleep(Duration::from_millis(1)), false).1)
}

impl Communicator for Channels {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.to.len()
    }

    fn all_reduce(&self, values: &mut [f64]) -> Result<()> {
        self.watch.all_reduces.fetch_add(1, SeqCst);
        self.to.iter().for_each(|other| other.send(bytemuck::cast_slice(values).to_vec()).unwrap());
        values.fill(0.0);
        for other in self.from.lock().iter() {
            let theirs: Vec<f64> = bytemuck::pod_collect_to_vec(&other.recv().unwrap());
            assert_eq!(theirs.len(), values.len());
            values.iter_mut().zip(theirs).for_each(|(sum, value)| *sum += value);
        }
        Ok(())
    }

    fn exchange(&self, sends: &[(usize, &[u8])], receives: &mut [(usize, &mut [u8])]) -> Result<()> {
        assert!(
            sends.is_sorted_by(|a, b| a.0 < b.0)
                && sends.iter().all(|(rank, own)| *rank != self.rank && !own.is_empty())
        );
        self.watch.is_exchanging.store(true, SeqCst);
        wait_a_while_for(|| !self.watch.awaits_products.load(SeqCst) || self.watch.overlaps.load(SeqCst) > 0);
        sends.iter().for_each(|(rank, bytes)| self.to[*rank].send(bytes.to_vec()).unwrap());
        receives.iter_mut().for_each(|(rank, bytes)| bytes.copy_from_slice(&self.from.lock()[*rank].recv().unwrap()));
        self.watch.is_exchanging.store(false, SeqCst);
        Ok(())
    }
}

pub fn on_ranks(size: usize, work: impl Fn(&Ranks, &Arc<Watch>) + Sync) {
    let mut to: Vec<Vec<_>> = vec![Vec::new(); size];
    let mut inbox = || {
        to.iter_mut()
            .map(|own| (own, channel()))
            .map(|(own, (sender, receiver))| (own.push(sender), receiver).1)
            .collect()
    };
    let from: Vec<Vec<_>> = (0..size).map(|_| inbox()).collect();
    std::thread::scope(|scope| {
        for (rank, (to, from)) in to.into_iter().zip(from).enumerate() {
            let (watch, work) = (Arc::<Watch>::default(), &work);
            scope.spawn(move || {
                work(&Ranks::new(Channels { rank, to, from: from.into(), watch: watch.clone() }).unwrap(), &watch)
            });
        }
    });
}

fn each_scenario(subject: &Subject) {
    let context = &subject.context;
    let (sizes, effort) = [(1..=5, 42), (3..=3, 2), (2..=3, 14)][subject.processor as usize].clone();
    for (size, scenario) in sizes.flat_map(|size| together::SCENARIOS.map(|scenario| (size, scenario))) {
        on_ranks(size, |ranks, _| scenario(context, ranks, effort));
    }
}

fn a_projection_takes_one_all_reduce(subject: &Subject) {
    let context = &subject.context;
    on_ranks(2, |ranks, watch| {
        let whole = lattices::Case::new(C64, &[4, 2], 1, Onto::Vectors(ball(1, 0, 0.0)));
        let plan = lattices::Case { part: vec![0..4, ranks.share(2)], ..whole }.plan(context, Some(ranks)).unwrap();
        watch.all_reduces.store(0, SeqCst);
        plan.apply(&upload(context, C64, &[1.0; 4]), &poisoned(context, C64, 2)).unwrap();
        assert_eq!(watch.all_reduces.load(SeqCst), 1);
    });
}

/// The CPU, with products that look out for an exchange.
struct Watchful(Cpu, Arc<Watch>);

// SAFETY: it only passes each call on, with the caller's promise.
unsafe impl Backend for Watchful {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn description(&self) -> String {
        self.0.description()
    }

    unsafe fn map(
        &self,
        op: MapOp,
        scalar: ScalarType,
        len: usize,
        out: *mut u8,
        inputs: [*const u8; 2],
    ) -> Result<()> {
        // SAFETY: see the impl.
        unsafe { self.0.map(op, scalar, len, out, inputs) }
    }

    unsafe fn reduce(&self, _: ReduceOp, _: ScalarType, _: usize, _: [*const u8; 2]) -> Result<Complex64> {
        unreachable!("a contraction reduces no vector")
    }

    fn basis_kernel(&self, _: &BasisSpec, _: BasisTask) -> Result<Box<dyn BasisKernel>> {
        unreachable!("a contraction has no basis")
    }

    unsafe fn multiply(&self, products: &Products) -> Result<()> {
        let has_overlapped = wait_a_while_for(|| self.1.overlaps.load(SeqCst) > 0 || self.1.is_exchanging.load(SeqCst));
        self.1.overlaps.fetch_add(has_overlapped.into(), SeqCst);
        // SAFETY: see the impl.
        unsafe { self.0.multiply(products) }
    }

    unsafe fn permute(&self, permutation: &Permutation) -> Result<()> {
        // SAFETY: see the impl.
        unsafe { self.0.permute(permutation) }
    }
}

pub mod on_the_cpu {
    use super::*;

    crate::suite!(&Subject: products_run_while_messages_travel);

    fn products_run_while_messages_travel(_: &Subject) {
        on_ranks(2, |ranks, watch| {
            let context = &Context::from_backend(Watchful(Cpu::new(&Resource::default()).unwrap(), watch.clone()));
            let mut case = tensors::Case::new(F64, "ik,kj->ij", &[("ijk", &[0, 20, 40])]);
            case.options.workspace = 16_000;
            let tensors = [0, 1, 2].map(|own| {
                context.tensor_across(ranks, None, F64, &case.tilings_of(own), &[ranks.share(2), 0..2]).unwrap()
            });
            watch.awaits_products.store(true, SeqCst);
            case.verify(&case.plan(context, &tensors), &tensors, 1, 0);
            assert!(watch.overlaps.load(SeqCst) > 0);
        });
    }
}
