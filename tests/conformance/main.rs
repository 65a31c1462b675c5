//! One suite for every backend. A test's name starts with its backend, so `-- cuda::` runs the suite on the GPU.

mod assembly;
mod bad_input;
mod basis;
mod blas;
mod blas_errors;
mod cache;
mod child;
mod contraction;
mod data;
mod dense;
mod device;
mod emulated;
#[path = "../emulator/mod.rs"]
mod emulator;
mod endurance;
mod faults;
mod features;
mod fft;
mod fourier;
mod function;
mod fuzz;
mod hip_driver;
mod host;
mod lattices;
mod limits;
mod matrices;
mod model;
mod operator;
mod points;
mod problem;
mod projection;
mod ranks;
mod reference;
mod restriction;
mod runtime;
mod subsets;
mod tensors;
mod together;
mod vector;

use std::sync::Arc;

use libtest_mimic::{Arguments, Completion, Trial};
use parking_lot::RwLock;
use sumfact::gpu::Vendor;
use sumfact::gpu::hip::Hip;
use sumfact::spec::InstructionSet;
use sumfact::{Context, ErrorKind};

use crate::emulated::{Checking, Emulated, H100};
use crate::emulator::Machine;
use crate::host::{CudaHost, HipHost, Host};

/// Lists a module's tests by name.
#[macro_export]
macro_rules! suite {
    ($argument:ty: $($test:ident),* $(,)?) => {
        pub const TESTS: &[(&str, fn($argument))] = &[$((concat!(module_path!(), "::", stringify!($test)), $test)),*];
    };
}

#[derive(Clone, Copy, PartialEq)]
enum Processor {
    Cpu,
    /// Slow, so it gets small inputs.
    EmulatedGpu,
    Gpu,
}

/// A backend under test.
struct Subject {
    context: Context,
    processor: Processor,
    host: Option<Box<dyn Host>>,
    /// None for the emulator.
    resource: Option<String>,
}

impl Subject {
    fn open(
        resource: &str,
        processor: Processor,
        host: impl FnOnce() -> Option<Box<dyn Host>>,
    ) -> sumfact::Result<Self> {
        Ok(Self { context: Context::new(resource)?, processor, host: host(), resource: Some(resource.to_owned()) })
    }

    /// A deterministic context on the same backend, with that many threads if it has any.
    fn deterministic(&self, threads: usize) -> Context {
        match &self.resource {
            Some(resource) => Context::new(&format!("{resource},deterministic,threads={threads}")).unwrap(),
            None => Context::from_backend(
                Emulated::new(Arc::new(Machine::new(H100))).backend(Checking, None).deterministic(true),
            ),
        }
    }

    /// The context, and then another that does without the vendor's BLAS, if there is one to do without.
    fn with_each_blas(&self) -> Vec<Context> {
        let resource = self.resource.as_ref().filter(|_| self.processor != Processor::Cpu);
        let own = resource.map(|resource| Context::new(&format!("{resource},own_blas")).unwrap());
        [self.context.clone()].into_iter().chain(own).collect()
    }

    fn host(&self) -> &dyn Host {
        self.host.as_deref().expect("only GPUs run the device tests")
    }

    /// The first size on real hardware, and the second in the emulator.
    fn scaled(&self, real: usize, emulated: usize) -> usize {
        if self.processor == Processor::EmulatedGpu { emulated } else { real }
    }
}

type Opener = Arc<dyn Fn() -> sumfact::Result<Subject> + Send + Sync>;

/// `tests/run` sets this, and points ROCM_PATH at the stand-in.
fn has_stand_in() -> bool {
    std::env::var_os("STAND_IN_ROCM").is_some()
}

fn backends() -> Vec<(String, Processor, Opener)> {
    let mut backends: Vec<(String, Processor, Opener)> = Vec::new();
    for simd in InstructionSet::ALL {
        let resource = format!("cpu:simd={simd},threads=3");
        if Context::new(&resource).is_ok() {
            let open = move || Subject::open(&resource, Processor::Cpu, || None);
            backends.push((format!("cpu-{simd}"), Processor::Cpu, Arc::new(open)));
        }
    }
    let emulated = || {
        let machine = Arc::new(Machine::new(H100));
        let context = Emulated::context(&machine, Checking, None);
        Ok(Subject {
            context,
            processor: Processor::EmulatedGpu,
            host: Some(Box::new(Emulated::new(machine))),
            resource: None,
        })
    };
    backends.push(("emulated".to_owned(), Processor::EmulatedGpu, Arc::new(emulated)));
    let cuda = || Subject::open("cuda:device=0", Processor::Gpu, || Some(Box::new(CudaHost::new())));
    backends.push(("cuda".to_owned(), Processor::Gpu, Arc::new(cuda)));
    let hip = match has_stand_in() {
        true => vec![("hip-wave64", 0, Processor::EmulatedGpu), ("hip-wave32", 1, Processor::EmulatedGpu)],
        false => vec![("hip", 0, Processor::Gpu)],
    };
    for (name, device, processor) in hip {
        let open =
            move || Subject::open(&format!("hip:device={device}"), processor, || Some(Box::new(HipHost::new(device))));
        backends.push((name.to_owned(), processor, Arc::new(open)));
    }
    backends
}

/// Some tests need the GPU to themselves.
static TURNS: RwLock<()> = RwLock::new(());

fn main() {
    child::take_over();
    let short = |name: &'static str| name.strip_prefix("conformance::").unwrap();
    let mut trials = Vec::new();
    for (index, (backend, processor, open)) in backends().into_iter().enumerate() {
        // What takes no notice of the instruction set runs on the widest alone.
        let is_distinct = index == 0 || processor != Processor::Cpu;
        let suites = [
            (basis::TESTS, true),
            (vector::TESTS, true),
            (bad_input::TESTS, true),
            (restriction::TESTS, true),
            (function::TESTS, true),
            (operator::TESTS, true),
            (model::TESTS, true),
            (dense::TESTS, true),
            (points::TESTS, true),
            (assembly::TESTS, true),
            (blas::TESTS, true),
            (blas::long::TESTS, is_distinct),
            (blas_errors::TESTS, true),
            (contraction::TESTS, is_distinct),
            (contraction::on_gpus::TESTS, processor != Processor::Cpu),
            (blas::on_gpus::TESTS, processor != Processor::Cpu),
            (fft::TESTS, is_distinct),
            (fft::on_gpus::TESTS, processor != Processor::Cpu),
            (projection::TESTS, true),
            (projection::on_gpus::TESTS, processor != Processor::Cpu),
            (ranks::TESTS, true),
            (blas::on_the_cpu::TESTS, processor == Processor::Cpu),
            (ranks::on_the_cpu::TESTS, processor == Processor::Cpu),
            (subsets::TESTS, true),
            (device::TESTS, processor != Processor::Cpu),
            (device::large::TESTS, processor == Processor::Gpu),
            (endurance::TESTS, processor != Processor::EmulatedGpu),
            (endurance::alone::TESTS, processor == Processor::Gpu),
        ];
        for &(name, test) in suites.iter().filter(|(_, applies)| *applies).flat_map(|(tests, _)| *tests) {
            let open = open.clone();
            trials.push(Trial::ignorable_test(format!("{backend}::{}", short(name)), move || match open() {
                Err(cause) if processor == Processor::Gpu && cause.kind() == ErrorKind::Unavailable => {
                    Ok(Completion::ignored_with(format!("needs a real GPU ({cause})")))
                }
                subject => {
                    let _turn = if name.contains("::alone::") { Ok(TURNS.write()) } else { Err(TURNS.read()) };
                    test(&subject?);
                    Ok(Completion::Completed)
                }
            }));
        }
    }
    trials.push(Trial::test("cpu::endurance::cycles_leave_memory_flat", || {
        child::run("cycles", &["cpu"]);
        Ok(())
    }));
    let on_the_emulator =
        [runtime::TESTS, cache::TESTS, faults::TESTS, endurance::on_the_emulator::TESTS, limits::TESTS, fuzz::TESTS];
    for (name, test) in on_the_emulator.concat() {
        trials.push(Trial::test(format!("emulated::{}", short(name)), move || {
            test(&Arc::new(Machine::new(H100)));
            Ok(())
        }));
    }
    for &(name, test) in hip_driver::TESTS.iter().filter(|_| has_stand_in()) {
        trials.push(Trial::test(format!("hip-wave64::{}", short(name)), move || {
            test(&Hip::open(Some(0))?);
            Ok(())
        }));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
