//! Projects a lattice field of known plane waves onto the low momenta, by vectors and by phase fields.
//!
//!     cargo run --release --example momentum_projection -- [RESOURCE] [--side SITES] [--times SITES] [--words WORDS]
//!
//! Built with the feature `mpi`, it also runs under `mpirun`. The ranks then share the lattice along z.

#[path = "support/world.rs"]
mod world;

use std::f64::consts::TAU;
use std::time::Instant;

use clap::Parser;
use rayon::prelude::*;
use sumfact::{Complex64, Context, Lattice, Momenta, Ranks, Result, ScalarType, Waves};

#[derive(Parser)]
struct Options {
    /// The backend, such as cuda or cpu:threads=4
    #[arg(default_value = "auto")]
    resource: String,
    /// The sites along each spatial dimension
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u8).range(5..))]
    side: u8,
    #[arg(long, default_value_t = 32)]
    times: u16,
    /// The complex values at each site
    #[arg(long, default_value_t = 12)]
    words: u16,
}

fn is_right(options: &Options, ranks: Option<&Ranks>) -> Result<bool> {
    let (side, times, words) = (usize::from(options.side), usize::from(options.times), usize::from(options.words));
    let (context, lattice) = (Context::new(&options.resource)?, Lattice::new(&[side, side, side, times], words));
    say!(ranks, "{}", context.description());
    let part = [0..side, 0..side, ranks.map_or(0..side, |ranks| ranks.share(side)), 0..times];
    let sites = side * side * part[2].len();

    let cube = (0..125).map(|number| [number % 5, number / 5 % 5, number / 25].map(|own| f64::from(own - 2)));
    let momenta: Vec<[f64; 3]> = cube.filter(|p| p.iter().map(|p| p * p).sum::<f64>() <= 4.0).collect();
    let phase = |p: &[f64; 3], site: usize| {
        let x = [site % side, site / side % side, site / side / side + part[2].start];
        Complex64::cis(-TAU * (0..3).map(|d| p[d] * x[d] as f64).sum::<f64>() / side as f64)
    };
    // Each word of each time is one plane wave, which decays with time.
    let wave = |time: usize, word: usize| ((time + 7 * word) % momenta.len(), (-0.1 * time as f64).exp());
    let value = |index: usize| {
        let (momentum, amplitude) = wave(index / words / sites, index % words);
        amplitude * phase(&momenta[momentum], index / words % sites).conj()
    };
    let field = context.vector_from(&(0..times * sites * words).into_par_iter().map(value).collect::<Vec<_>>())?;

    let waves = Waves { vectors: momenta.as_flattened().to_vec(), sign: -1, source: vec![0.0; 3] };
    let phases =
        momenta.iter().map(|p| context.vector_from(&(0..sites).map(|site| phase(p, site)).collect::<Vec<_>>()));
    let phases = phases.collect::<Result<Vec<_>>>()?;
    let mut is_right = true;
    for (name, onto) in
        [("momentum vectors", Momenta::Vectors(&waves)), ("phase fields", Momenta::Phases(&Vec::from_iter(&phases)))]
    {
        let plan = match ranks {
            Some(ranks) => context.projection_across(ranks, ScalarType::C64, &lattice, &part, onto),
            None => context.projection(ScalarType::C64, &lattice, onto),
        }?;
        let result = context.vector(ScalarType::C64, plan.result_len())?;
        plan.apply_timed(&field, &result)?;
        result.fill(f64::NAN)?;
        let (start, repeats) = (Instant::now(), 10);
        (0..repeats).try_for_each(|_| plan.apply(&field, &result))?;
        context.synchronize()?;
        let each = start.elapsed() / repeats;

        let errors = result.to_vec::<Complex64>()?.into_iter().enumerate().map(|(index, sum)| {
            let (momentum, amplitude) = wave(index / words % times, index % words);
            (sum / side.pow(3) as f64 - if momentum == index / words / times { amplitude } else { 0.0 }).norm().abs()
        });
        // With its sign cleared, a NaN is the largest.
        let error = errors.max_by(f64::total_cmp).unwrap_or(0.0);
        is_right &= error < 1e-12;
        let speed = 16e-9 * (side.pow(3) * times * words) as f64 / each.as_secs_f64();
        say!(ranks, "{} {name}: {each:.2?}, {speed:.1} GB/s, error {error:.1e}", momenta.len());
    }
    Ok(is_right)
}

fn main() -> std::process::ExitCode {
    let options = Options::parse();
    world::run(|ranks| is_right(&options, ranks))
}
