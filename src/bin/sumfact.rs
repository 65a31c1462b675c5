//! The `sumfact` tool: what this machine offers, and the kernel cache.

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use sumfact::gpu::KernelCache;
use sumfact::{BackendKind, devices};

/// Inspects sumfact's backends and its cache of compiled kernels.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// List the backends and their devices, and say why any is unavailable.
    Info,
    /// Show the cache of compiled GPU kernels.
    Cache {
        #[command(subcommand)]
        action: Option<CacheAction>,
    },
}

#[derive(Subcommand)]
enum CacheAction {
    /// Remove every kernel. Other files in the folder are kept.
    Clear,
}

fn info(out: &mut impl Write) -> Result<(), Box<dyn Error>> {
    writeln!(out, "sumfact {}", env!("CARGO_PKG_VERSION"))?;
    let mut chosen = None;
    for kind in BackendKind::ALL {
        match devices(kind) {
            Ok(devices) => {
                chosen.get_or_insert(kind);
                writeln!(out, "{kind}: available")?;
                for (index, device) in devices.iter().enumerate() {
                    writeln!(out, "  device {index}: {device}")?;
                }
            }
            Err(reason) => writeln!(out, "{kind}: unavailable\n  {reason}")?,
        }
    }
    Ok(writeln!(out, "auto: {}", chosen.ok_or("no backend is available")?)?)
}

fn cache(out: &mut impl Write, action: Option<CacheAction>) -> Result<(), Box<dyn Error>> {
    let cache = KernelCache::from_environment()?.ok_or("there is no cache: set HOME or SUMFACT_CACHE_DIR")?;
    if let Some(CacheAction::Clear) = action {
        cache.clear()?;
    }
    let (usage, megabytes) = (cache.usage()?, |bytes: u64| bytes as f64 / f64::from(1 << 20));
    writeln!(out, "folder: {}\nkernels: {}", cache.folder().display(), usage.entries)?;
    if cache.is_exposed() {
        writeln!(out, "not used: another user owns the folder or can write to it")?;
    }
    Ok(writeln!(out, "size: {:.1} of {:.0} MiB", megabytes(usage.bytes), megabytes(cache.max_bytes()))?)
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Info => info(&mut io::stdout()),
        Command::Cache { action } => cache(&mut io::stdout(), action),
    };
    match result {
        Err(error)
            if error.downcast_ref::<io::Error>().is_none_or(|cause| cause.kind() != io::ErrorKind::BrokenPipe) =>
        {
            eprintln!("sumfact: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
