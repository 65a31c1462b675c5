//! Times the BLAS and contractions beside cuBLAS or OpenBLAS.

mod contraction;
mod in_c;
mod peer;
mod products;
#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Parser;
use sumfact::Context;

use crate::peer::Peer;
use crate::support::c::{self, Handle};
use crate::support::harness::copy_bandwidth;
use crate::support::{Outcome, Report, geometric_mean};

/// Every result is checked before it is timed.
#[derive(Parser)]
struct Options {
    /// The resource to time, such as cuda or cpu:threads=1
    #[arg(long, default_value = "auto")]
    resource: String,
    /// The peer's library: libcublas.so for cuda, and OpenBLAS for cpu
    #[arg(long)]
    peer: PathBuf,
    /// Also time a GPU without its vendor's library
    #[arg(long)]
    own: bool,
    /// Suites (gemm, her2k, updates, batched, gemv, abcd, streamed, permuted) or cases, which are written as in the
    /// table [default: every suite]
    cases: Vec<String>,
    /// Where to write the table
    #[arg(long, default_value = "algebra.csv")]
    csv: PathBuf,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

/// Each suite's cases on a GPU, and on the CPU. A case that starts with `*` stands for f64 and c64.
const SUITES: [(&str, [&str; 2]); 8] = [
    (
        "gemm",
        [
            "*:gemm:NN:256x256x256 *:gemm:NN:1024x1024x1024 *:gemm:NT:4096x4096x4096 *:gemm:TN:1531x777x2049 \
         *:gemm:NT:8192x8192x64 *:gemm:TN:128x128x262144 *:gemm:NN:100000x24x24 *:gemm:NN:200x200x200x500",
            "*:gemm:NN:256x256x256 *:gemm:NN:1024x1024x1024 *:gemm:NT:2000x2000x2000 *:gemm:TN:1531x777x2049 \
         *:gemm:NT:4000x4000x64 *:gemm:TN:128x128x32768 *:gemm:NN:100000x24x24",
        ],
    ),
    (
        "her2k",
        [
            "c64:her2k:N:256x256 c64:her2k:N:1024x1024 c64:her2k:N:4096x4096 c64:her2k:N:8192x64 c64:her2k:N:128x262144",
            "c64:her2k:N:256x256 c64:her2k:N:1024x1024 c64:her2k:N:2048x2048 c64:her2k:N:4096x64 c64:her2k:N:128x32768",
        ],
    ),
    (
        "updates",
        [
            "c64:her2k:C:1700x900 c64:her2k:C:50x100000 c64:herk:N:1000x3000 f64:syr2k:N:3000x500 f64:syrk:T:300x50000",
            "c64:her2k:C:1700x900 c64:her2k:C:50x100000 c64:herk:N:1000x3000 f64:syr2k:N:3000x500 f64:syrk:T:300x50000",
        ],
    ),
    ("batched", [BATCHED, BATCHED]),
    (
        "gemv",
        [
            "*:gemv:N:10000x10000 *:gemv:C:10000x10000 f64:gemv:T:4000000x20",
            "*:gemv:N:4000x4000 *:gemv:C:4000x4000 f64:gemv:T:1000000x20",
        ],
    ),
    (
        "abcd",
        [
            "f64:plain:ijcd,abcd->ijab:30x200 f64:paired:ijcd,abcd->ijab:30x200 c64:plain:ijcd,abcd->ijab:30x200 c64:paired:ijcd,abcd->ijab:30x200",
            "f64:plain:ijcd,abcd->ijab:20x70 f64:paired:ijcd,abcd->ijab:20x70",
        ],
    ),
    (
        "streamed",
        [
            "f64:streamed:ijcd,abcd->ijab:30x200 f64:streamed:ijcd,abcd->ijab:64x150 c64:streamed:ijcd,abcd->ijab:60x120",
            "",
        ],
    ),
    (
        "permuted",
        [
            "f64:plain:icjd,acbd->iajb:30x150 f64:plain:ikac,kbcj->ijab:40x200 f64:plain:ijad,dkbc->ijkabc:16x60",
            "f64:plain:icjd,acbd->iajb:20x60 f64:plain:ikac,kbcj->ijab:20x80 f64:plain:ijad,dkbc->ijkabc:10x30",
        ],
    ),
];

/// A count of 0 is as many as fill 768 MB.
const BATCHED: &str = "*:gemm:NN:2x2x2x0 *:gemm:NN:3x3x3x0 *:gemm:NN:4x4x4x0 *:gemm:NN:5x5x5x0 *:gemm:NN:6x6x6x0 \
    *:gemm:NN:8x8x8x0 *:gemm:NN:10x10x10x0 *:gemm:NN:13x13x13x0 *:gemm:NN:16x16x16x0";

/// What is timed side by side.
pub struct Bench {
    context: Context,
    /// The same device without the vendor's library.
    own: Option<Context>,
    in_c: Handle,
    peer: Peer,
}

/// Seconds for the peer, Rust, C, and perhaps our own kernels alone.
pub struct Timing {
    seconds: Vec<f64>,
    operations: f64,
    bytes: f64,
}

impl Bench {
    fn run(&self, case: &str) -> Outcome<Timing> {
        let [scalar, kind, flags, sizes] =
            case.split(':').collect::<Vec<_>>().try_into().map_err(|_| "expected four fields")?;
        let (scalar, sizes) = (scalar.parse()?, sizes.split('x').map(str::parse).collect::<Result<Vec<usize>, _>>()?);
        if flags.contains("->") {
            contraction::run(self, scalar, kind, flags, &sizes)
        } else {
            products::run(self, scalar, kind, flags, &sizes)
        }
    }
}

fn main() -> Outcome {
    let options = Options::parse();
    let context = Context::new(&options.resource)?;
    let separator = if options.resource.contains(':') { ',' } else { ':' };
    let own = options.own.then(|| Context::new(&format!("{}{separator}own_blas", options.resource))).transpose()?;
    let (copy, is_cpu) = (copy_bandwidth(&context)?, context.backend_name() == "cpu");
    println!("{}\na copy moves {:.1} GB/s", context.description(), 1e-9 * copy);
    let bench = Bench { own, in_c: c::open(&options.resource)?, peer: Peer::open(&options.peer, is_cpu)?, context };

    let columns = [
        ("case", 36),
        ("peer_us", 10),
        ("rust_us", 10),
        ("c_us", 10),
        ("own_us", 10),
        ("gflop_s", 7),
        ("of_copy", 7),
        ("gain", 6),
    ];
    let (mut report, mut results) = (Report::new(&options.csv, &columns)?, BTreeMap::<_, Vec<[f64; 2]>>::new());
    let wanted =
        if options.cases.is_empty() { SUITES.map(|(name, _)| name.to_owned()).to_vec() } else { options.cases };
    for name in &wanted {
        let suite = SUITES.iter().find(|(own, _)| own == name);
        for case in suite.map_or(&name[..], |(_, cases)| cases[usize::from(is_cpu)]).split_whitespace() {
            for case in case
                .strip_prefix('*')
                .map_or(vec![case.to_owned()], |rest| vec![format!("f64{rest}"), format!("c64{rest}")])
            {
                let Timing { seconds, operations, bytes } =
                    bench.run(&case).map_err(|cause| format!("{case}: {cause}"))?;
                let [share, gain] = [bytes / seconds[1] / copy, seconds[0] / seconds[1]];
                results
                    .entry((suite.map_or("others", |(name, _)| name), case[..3].to_owned()))
                    .or_default()
                    .push([share, gain]);
                let times = [0, 1, 2, 3]
                    .map(|index| seconds.get(index).map_or(String::new(), |own| format!("{:.2}", 1e6 * own)));
                report.row(
                    &[
                        &[case][..],
                        &times,
                        &[
                            format!("{:.0}", 1e-9 * operations / seconds[1]),
                            format!("{share:.2}"),
                            format!("{gain:.2}"),
                        ],
                    ]
                    .concat(),
                )?;
            }
        }
    }
    for ((suite, scalar), rows) in results {
        let [share, gain] = [0, 1].map(|column| geometric_mean(rows.iter().map(|row| row[column])));
        let least = rows.iter().map(|row| row[1]).fold(f64::MAX, f64::min);
        println!("{suite} {scalar}: mean {share:.2} of copy, mean gain {gain:.2} (least {least:.2})");
    }
    Ok(())
}
