//! The costliest term of coupled-cluster theory with doubles, r(ijab) = sum over c and d of t(ijcd) v(abcd).
//!
//!     cargo run --release --example ccsd_abcd -- [OCCUPIED OCCUPIED_BLOCKS VIRTUAL VIRTUAL_BLOCKS REPETITIONS PRECISION]
//!
//! Built with the feature `mpi`, it also runs under `mpirun`. The ranks then share v and r by a, and t by c.

#[path = "support/world.rs"]
mod world;

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use rayon::prelude::*;
use sumfact::{
    Complex32, Complex64, Context, ContractionOptions, Memory, Ranks, Result, Scalar, ScalarType, Tensor, Tiling,
};

/// Times the contraction with and without the pair symmetry, and verifies both results.
#[derive(Parser)]
struct Options {
    #[arg(default_value_t = 10)]
    occupied: usize,
    #[arg(default_value_t = 3)]
    occupied_blocks: usize,
    #[arg(default_value_t = 50)]
    virtuals: usize,
    #[arg(default_value_t = 4)]
    virtual_blocks: usize,
    #[arg(default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    repetitions: u32,
    /// f32, f64, c32 or c64
    #[arg(default_value = "f64")]
    precision: ScalarType,
    /// auto, cpu, cuda or hip, with any options
    #[arg(long, default_value = "auto")]
    resource: String,
    /// Keep v on the host even if the device has room for it
    #[arg(long)]
    stream: bool,
    /// The budget for the workspace, in bytes
    #[arg(long, default_value_t = ContractionOptions::default().workspace)]
    workspace: usize,
}

/// A number that looks random, and is the same when both pairs of indices are swapped.
fn entry<T: Scalar>(seed: u64, [p, q, r, s]: [usize; 4]) -> T {
    let mix = |bits: u64, index: usize| (bits.rotate_left(23) ^ index as u64).wrapping_mul(0x9e3779b97f4a7c15);
    let bits = [p, q, r, s].min([q, p, s, r]).into_iter().fold(seed, mix);
    T::narrow(Complex64::new(mix(bits, 0) as i64 as f64, mix(bits, 1) as i64 as f64) / 2f64.powi(63))
}

/// The numbers of each tile that this rank has, with the indices of its entries.
fn tiles(tensor: &Tensor) -> impl ParallelIterator<Item = ([usize; 4], Vec<[usize; 4]>)> {
    fn tuples([p, q, r, s]: [std::ops::Range<usize>; 4]) -> Vec<[usize; 4]> {
        let rows = p.flat_map(|p| q.clone().map(move |q| [p, q]));
        let columns: Vec<_> = r.flat_map(|r| s.clone().map(move |s| [r, s])).collect();
        rows.flat_map(|[p, q]| columns.iter().map(move |&[r, s]| [p, q, r, s])).collect()
    }
    let tilings = tensor.tilings();
    let all = tuples(tensor.own_tiles().try_into().expect("there are four indices"));
    all.into_par_iter().map(|tile| (tile, tuples([0, 1, 2, 3].map(|index| tilings[index].range(tile[index])))))
}

fn is_right<T: Scalar>(options: &Options, ranks: Option<&Ranks>) -> Result<bool> {
    let &Options { occupied, virtuals, repetitions, workspace, .. } = options;
    let (o, u) = (&Tiling::even(occupied, options.occupied_blocks)?, &Tiling::even(virtuals, options.virtual_blocks)?);
    let context = Context::new(&options.resource)?;
    say!(ranks, "{}", context.description());
    let tensor = |memory, tilings: [&Tiling; 4], shared: usize| match (ranks, memory) {
        (Some(ranks), _) => {
            let mut tiles = tilings.map(|tiling| 0..tiling.tiles());
            tiles[shared] = ranks.share(u.tiles());
            context.tensor_across(ranks, memory, T::TYPE, &tilings, &tiles)
        }
        (None, Some(memory)) => context.tensor_in(memory, T::TYPE, &tilings),
        (None, None) => context.tensor(T::TYPE, &tilings),
    };
    let (t, r) = (tensor(None, [o, o, u, u], 2)?, tensor(None, [o, o, u, u], 2)?);
    let v = tensor(options.stream.then_some(Memory::Host), [u; 4], 0)?;
    for (seed, tensor) in [(1, &t), (2, &v)] {
        tiles(tensor).try_for_each(|(tile, indices)| {
            tensor.write_tile(&tile, &indices.iter().map(|&own| entry::<T>(seed, own)).collect::<Vec<T>>())
        })?;
    }

    // Summing r against random weights x(ab) checks every entry, for the cost of one pass over v.
    let pairs = |extent: usize| (0..extent * extent).into_par_iter().map(move |pair| [pair / extent, pair % extent]);
    let sum = |term: &dyn Fn(usize, usize) -> Complex64| {
        (0..virtuals * virtuals).map(|pair| term(pair / virtuals, pair % virtuals)).sum::<Complex64>()
    };
    let x: Vec<Complex64> = pairs(virtuals).map(|[a, b]| entry(3, [a, b, 0, 1])).collect();
    let vx: Vec<Complex64> =
        pairs(virtuals).map(|[c, d]| sum(&|a, b| entry::<T>(2, [a, b, c, d]).widen() * x[a * virtuals + b])).collect();
    let expected: Vec<Complex64> =
        pairs(occupied).map(|[i, j]| sum(&|c, d| entry::<T>(1, [i, j, c, d]).widen() * vx[c * virtuals + d])).collect();

    let mut is_right = true;
    for pair_symmetry in [false, true].into_iter().take(if ranks.is_some() { 1 } else { 2 }) {
        let plan =
            context.contraction("ijcd,abcd->ijab", &t, &v, &r, ContractionOptions { workspace, pair_symmetry })?;
        say!(ranks, "{}", plan.description());
        // The warm-up compiles kernels, loads the vendor's library and packs v.
        plan.apply(1.0, &t, &v, 0.0, &r)?;
        tiles(&r).try_for_each(|(tile, _)| r.fill_tile(&tile, f64::NAN))?;
        context.synchronize()?;
        let start = Instant::now();
        (0..repetitions).try_for_each(|_| plan.apply(1.0, &t, &v, 0.0, &r))?;
        context.synchronize()?;
        let each = start.elapsed() / repetitions;

        let mut sums = vec![Complex64::ZERO; expected.len()];
        for (tile, indices) in tiles(&r).collect::<Vec<_>>() {
            let mut values = vec![T::zero(); indices.len()];
            r.read_tile(&tile, &mut values)?;
            indices
                .iter()
                .zip(values)
                .for_each(|([i, j, a, b], value)| sums[i * occupied + j] += value.widen() * x[a * virtuals + b]);
        }
        ranks.map_or(Ok(()), |ranks| ranks.all_reduce(bytemuck::cast_slice_mut(&mut sums)))?;
        // With its sign cleared, a NaN is the largest. Each sum has the fourth power of the virtuals in terms, of random signs.
        let error = sums
            .iter()
            .zip(&expected)
            .map(|(sum, right)| (sum - right).norm().abs())
            .max_by(f64::total_cmp)
            .unwrap_or(0.0)
            / virtuals.max(1).pow(2) as f64;
        is_right &= error < 8.0 * T::TYPE.epsilon() * (virtuals + 1) as f64;
        let operations =
            if T::TYPE.is_complex() { 8.0 } else { 2.0 } * (occupied as f64).powi(2) * (virtuals as f64).powi(4);
        let name = if pair_symmetry { "with the symmetry, counted as without" } else { "without the symmetry" };
        say!(
            ranks,
            "{name}: {each:.2?}, {:.1} GFLOP/s, relative error {error:.1e}",
            1e-9 * operations / each.as_secs_f64()
        );
    }
    Ok(is_right)
}

fn main() -> ExitCode {
    let options = Options::parse();
    let is_right = [is_right::<f32>, is_right::<f64>, is_right::<Complex32>, is_right::<Complex64>];
    world::run(|ranks| is_right[options.precision as usize](&options, ranks))
}
