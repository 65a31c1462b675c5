//! Times each job on the first rank alone, and then on all: `mpirun -n RANKS BINARY`.

#[path = "../examples/support/halo.rs"]
mod halo;
#[path = "support/mod.rs"]
mod measuring;
#[path = "../examples/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use clap::Parser;
use mpi::topology::SimpleCommunicator;
use mpi::traits::CommunicatorCollectives;
use sumfact::{
    Complex64, Context, ContractionOptions, Lattice, Model, Momenta, Norm, Operator, Ranks, ScalarType, Tiling, Waves,
};

use crate::halo::Halo;
use crate::measuring::{Outcome, lowest_momenta};
use crate::support::{Cube, System, exact};

/// The result on all ranks is checked against that on one before they are timed.
#[derive(Parser)]
struct Options {
    /// What each rank opens
    #[arg(long, default_value = "cpu:threads=1")]
    resource: String,
    /// The lattice's side, with twice as many times and 12 words
    #[arg(long, default_value_t = 32)]
    lattice: usize,
    /// The virtual orbitals of the ABCD contraction, with a quarter as many occupied ones
    #[arg(long, default_value_t = 80)]
    virtuals: usize,
    /// The elements along each axis, of degree 4
    #[arg(long, default_value_t = 32)]
    elements: usize,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

/// One application, which if asked returns this rank's share of a sum over the result.
type Job<'a> = Box<dyn Fn(bool) -> Outcome<f64> + 'a>;
type Maker = for<'a> fn(&Options, &Context, &'a SimpleCommunicator) -> Outcome<Job<'a>>;

/// A number that looks random, the same for any split.
fn entry(index: usize) -> f64 {
    ((index as u64).wrapping_mul(0x9e3779b97f4a7c15).rotate_left(29).wrapping_mul(0x9e3779b97f4a7c15) as i64) as f64
        / 2f64.powi(63)
}

fn projection<'a>(options: &Options, context: &Context, world: &'a SimpleCommunicator) -> Outcome<Job<'a>> {
    let (ranks, side) = (Ranks::from_mpi(world)?, options.lattice);
    let (waves, times) =
        (Waves { vectors: lowest_momenta(3, 33), sign: -1, source: vec![0.0; 3] }, ranks.share(2 * side));
    let entries = times.start * side.pow(3) * 12..times.end * side.pow(3) * 12;
    let (lattice, part) = (Lattice::new(&[side, side, side, 2 * side], 12), [0..side, 0..side, 0..side, times]);
    let plan = context.projection_across(&ranks, ScalarType::C64, &lattice, &part, Momenta::Vectors(&waves))?;
    let field =
        context.vector_from(&entries.map(|index| Complex64::new(entry(index), entry(!index))).collect::<Vec<_>>())?;
    let result = context.vector(ScalarType::C64, plan.result_len())?;
    Ok(Box::new(move |sums| {
        plan.apply(&field, &result)?;
        Ok(if sums { result.norm(Norm::One)? / ranks.size() as f64 } else { 0.0 })
    }))
}

fn contraction<'a>(options: &Options, context: &Context, world: &'a SimpleCommunicator) -> Outcome<Job<'a>> {
    let (ranks, virtuals) = (Ranks::from_mpi(world)?, options.virtuals);
    let (o, u) = (&Tiling::even(virtuals / 4, 1)?, &Tiling::even(virtuals, virtuals)?);
    let tensor = |tilings: [&Tiling; 4], shared: usize| -> Outcome<_> {
        let (mut tiles, own) = (tilings.map(|tiling| 0..tiling.tiles()), ranks.share(virtuals));
        tiles[shared] = own.clone();
        let tensor = context.tensor_across(&ranks, None, ScalarType::F64, &tilings, &tiles)?;
        let inner = virtuals.pow(3 - shared as u32);
        let place = |index: usize| {
            index / (own.len() * inner) * virtuals * inner + own.start * inner + index % (own.len() * inner)
        };
        tensor.vector().write::<f64>()?.iter_mut().enumerate().for_each(|(index, value)| *value = entry(place(index)));
        Ok(tensor)
    };
    let (t, v, r) = (tensor([o, o, u, u], 2)?, tensor([u; 4], 0)?, tensor([o, o, u, u], 2)?);
    let plan = context.contraction("ijcd,abcd->ijab", &t, &v, &r, ContractionOptions::default())?;
    Ok(Box::new(move |sums| {
        plan.apply(1.0, &t, &v, 0.0, &r)?;
        Ok(if sums { r.vector().norm(Norm::One)? } else { 0.0 })
    }))
}

fn operator<'a>(options: &Options, context: &Context, world: &'a SimpleCommunicator) -> Outcome<Job<'a>> {
    let (ranks, side) = (Ranks::from_mpi(world)?, options.elements);
    let cube = Cube::new(context.clone(), side, 4, ranks.share(side))?;
    let stiffness = Operator::model(Model::Diffusion { conductivity: 1.0.into() }, &cube.mesh, &cube.space)?;
    let (halo, u, result) =
        (Halo::new(world, &cube, &stiffness, side, 4)?, cube.field(|at| exact(at).0)?, cube.field(|_| 0.0)?);
    Ok(Box::new(move |sums| {
        halo.apply(&u, &result)?;
        Ok(if sums { halo.dot(&u, &result)? / ranks.size() as f64 } else { 0.0 })
    }))
}

/// A barrier at which the waiting ranks leave the processors and the memory to the working one.
fn rest(world: &SimpleCommunicator) {
    let mut request = world.immediate_barrier();
    while let Err(pending) = request.test() {
        std::thread::sleep(Duration::from_millis(1));
        request = pending;
    }
}

fn main() -> Outcome {
    let (options, (universe, _)) =
        (Options::parse(), mpi::initialize_with_threading(mpi::Threading::Funneled).ok_or("MPI starts once")?);
    let (context, world, alone) = (Context::new(&options.resource)?, universe.world(), SimpleCommunicator::self_comm());
    let ranks = Ranks::from_mpi(&world)?;
    for (name, make) in [("projection", projection as Maker), ("contraction", contraction), ("operator", operator)] {
        let (one, all) = (
            (ranks.rank() == 0).then(|| make(&options, &context, &alone)).transpose()?,
            make(&options, &context, &world)?,
        );
        let mut sums = [one.as_ref().map_or(Ok(0.0), |job| job(true))?, all(true)?];
        ranks.all_reduce(&mut sums)?;
        if (sums[1] / sums[0] - 1.0).abs().total_cmp(&1e-10).is_gt() {
            return Err(format!("the {name} sums to {sums:?} on one rank and on all").into());
        }
        let seconds = |job: Option<&Job>| -> Outcome<f64> {
            let start = Instant::now();
            job.map_or(Ok(()), |job| (0..3).try_for_each(|_| job(false).map(drop)))?;
            Ok(context.synchronize().map(|()| start.elapsed().as_secs_f64() / 3.0)?)
        };
        let mut rounds = [Vec::new(), Vec::new()];
        for _ in 0..9 {
            rounds[0].push(seconds(one.as_ref())?);
            rest(&world);
            world.barrier();
            rounds[1].push(seconds(Some(&all))?);
            world.barrier();
        }
        let [one, all] = rounds.map(|mut own| *own.select_nth_unstable_by(4, f64::total_cmp).1);
        if ranks.rank() == 0 {
            println!(
                "{name}: {:.2} ms on one rank, {:.2} ms on {}: {:.2} times as fast",
                1e3 * one,
                1e3 * all,
                ranks.size(),
                one / all
            );
        }
    }
    Ok(())
}
