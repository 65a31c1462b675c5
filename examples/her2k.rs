//! A Hermitian rank-2k update of a block of a larger matrix, checked against its definition.
//!
//!     cargo run --release --example her2k -- [RESOURCE] [-n SIDE] [-k TERMS]

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use sumfact::{Complex64, Context, Order, Result, Transpose, Triangle, UpdateShape};

/// Computes C = alpha A B^H + conj(alpha) B A^H + beta C on the lower triangle, and verifies it.
#[derive(Parser)]
struct Options {
    /// auto, cpu, cuda or hip, with any options
    #[arg(default_value = "auto")]
    resource: String,
    /// The side of C
    #[arg(short, default_value_t = 400, value_parser = clap::value_parser!(u16).range(1..))]
    n: u16,
    /// The columns of A and B
    #[arg(short, default_value_t = 300, value_parser = clap::value_parser!(u16).range(1..))]
    k: u16,
}

fn is_right(options: &Options) -> Result<bool> {
    let (context, n, k) = (Context::new(&options.resource)?, usize::from(options.n), usize::from(options.k));
    println!("{}", context.description());
    // C starts at the second row of a matrix with three rows more.
    let (offset, leading, alpha, beta) = (1, n + 3, Complex64::new(0.5, -1.5), 0.25);
    let wavy = |len: usize, rate: f64| {
        (0..len).map(|index| Complex64::cis(rate * (index * index % 10007) as f64)).collect::<Vec<_>>()
    };
    let (a, b, old) = (wavy(n * k, 0.3), wavy(n * k, 0.7), wavy(leading * n, 1.1));

    let (in_a, in_b, c) = (context.vector_from(&a)?, context.vector_from(&b)?, context.vector_from(&old)?);
    let shape = UpdateShape { order: Order::ColumnMajor, triangle: Triangle::Lower, transpose: Transpose::No, n, k };
    let update = || context.her2k(shape, alpha, in_a.matrix(n), in_b.matrix(n), beta, c.matrix(leading).at(offset));
    update()?;
    let result = c.to_vec::<Complex64>()?;

    let (start, repeats) = (Instant::now(), 10);
    (0..repeats).try_for_each(|_| update())?;
    context.synchronize()?;
    let each = start.elapsed() / repeats;
    println!("an update takes {each:.1?}: {:.1} GFLOP/s", 8e-9 * (n * n * k) as f64 / each.as_secs_f64());

    let mut expected = old;
    for (i, j) in (0..n).flat_map(|j| (j..n).map(move |i| (i, j))) {
        let product =
            |i: usize, j: usize| alpha * (0..k).map(|l| a[i + n * l] * b[j + n * l].conj()).sum::<Complex64>();
        let entry = &mut expected[offset + i + leading * j];
        *entry = product(i, j) + product(j, i).conj() + beta * if i == j { entry.re.into() } else { *entry };
    }
    // With its sign cleared, a NaN is the largest.
    let error = result
        .iter()
        .zip(&expected)
        .map(|(value, expected)| (value - expected).norm().abs())
        .max_by(f64::total_cmp)
        .unwrap_or(0.0);
    println!("the largest error, the other triangle and the padding included, is {error:.1e}");
    Ok(error < 1e-13 * k as f64)
}

fn main() -> ExitCode {
    match is_right(&Options::parse()) {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => eprintln!("the result is wrong"),
        Err(error) => eprintln!("{error}"),
    }
    ExitCode::FAILURE
}
