//! Resource strings, such as `cuda:device=1`, and the environment variables behind their options.

use std::str::FromStr;

use crate::environment;
use crate::error::{Error, Result, ensure, error};

/// The most threads that a CPU context takes.
const MAX_THREADS: usize = 1024;

/// A built-in backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum BackendKind {
    /// NVIDIA GPUs.
    Cuda,
    /// AMD GPUs.
    Hip,
    /// The host's cores.
    Cpu,
}

impl BackendKind {
    /// Every backend, in the order that `auto` tries them.
    pub const ALL: [Self; 3] = [Self::Cuda, Self::Hip, Self::Cpu];
}

/// The SIMD instructions that the CPU backend uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum InstructionSet {
    /// x86-64-v4.
    Avx512,
    /// x86-64-v3.
    Avx2,
    /// 64-bit Arm.
    Neon,
    /// No SIMD.
    Scalar,
}

impl InstructionSet {
    /// Every instruction set, the widest first.
    pub const ALL: [Self; 4] = [Self::Avx512, Self::Avx2, Self::Neon, Self::Scalar];
}

/// A choice of backend, with its options. A backend ignores the options of the others.
///
/// ```
/// use sumfact::{BackendKind, Context, Resource};
///
/// let mut resource: Resource = "auto:threads=2,deterministic".parse()?;
/// assert_eq!((resource.backend, resource.threads, resource.deterministic), (None, Some(2), true));
///
/// resource.backend = Some(BackendKind::Cpu);
/// assert_eq!(Context::open(&resource)?.backend_name(), "cpu");
/// # Ok::<(), sumfact::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resource {
    /// The backend, or `None` for the best one present.
    pub backend: Option<BackendKind>,
    /// The GPU's index, or `None` for the calling thread's current device.
    pub device: Option<usize>,
    /// This process's number among those of its job on this node, as its launcher tells. It picks the GPU if neither
    /// `device` nor the host has.
    pub rank_on_node: Option<usize>,
    /// The CPU threads, or `None` for all that the process may use.
    pub threads: Option<usize>,
    /// The instruction set, or `None` for the widest one present.
    pub simd: Option<InstructionSet>,
    /// Whether results must be bitwise repeatable.
    pub deterministic: bool,
    /// Whether a GPU does without cuBLAS or hipBLAS, even where that is installed.
    pub own_blas: bool,
}

const OPTIONS: [&str; 5] = ["device", "threads", "simd", "deterministic", "own_blas"];

/// Those of Open MPI, MVAPICH, MPICH and Intel MPI, Cray's launcher, Flux, and Slurm, within which the others may run.
const LAUNCHER_VARIABLES: [&str; 6] = [
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "PALS_LOCAL_RANKID",
    "FLUX_TASK_LOCAL_ID",
    "SLURM_LOCALID",
];

impl Resource {
    /// Reads the environment, then a list such as `device=1,deterministic`, which takes precedence.
    pub(crate) fn with_options(backend: Option<BackendKind>, options: &str) -> Result<Self> {
        let rank_on_node =
            LAUNCHER_VARIABLES.iter().find_map(|name| environment::variable(name)?.to_str()?.parse().ok());
        let mut resource = Self { backend, rank_on_node, ..Self::default() };
        for option in OPTIONS {
            let variable = format!("SUMFACT_{}", option.to_ascii_uppercase());
            if let Some(value) = environment::variable(&variable) {
                resource.set(option, value.to_string_lossy().trim()).map_err(|error| error.about(&variable))?;
            }
        }
        // libCEED separates options with colons.
        for option in options.split([',', ':']).map(str::trim).filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, "true"));
            resource.set(name.trim(), value.trim())?;
        }
        Ok(resource)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let invalid = |expected: &str| error!(InvalidArgument, "option {name} is {value:?}; expected {expected}");
        let switch = || match value {
            "1" | "true" => Ok(true),
            "0" | "false" => Ok(false),
            _ => Err(invalid("0, 1, true or false")),
        };
        match name {
            "device" | "device_id" => self.device = Some(value.parse().map_err(|_| invalid("an index from 0"))?),
            "threads" => {
                let threads = value.parse().ok().filter(|threads| (1..=MAX_THREADS).contains(threads));
                self.threads = Some(threads.ok_or_else(|| invalid(&format!("a count from 1 to {MAX_THREADS}")))?);
            }
            "simd" => self.simd = Some(value.parse().map_err(|_| invalid("avx512, avx2, neon or scalar"))?),
            "deterministic" => self.deterministic = switch()?,
            "own_blas" => self.own_blas = switch()?,
            _ => return Err(error!(InvalidArgument, "unknown option {name:?}; expected {}", OPTIONS.join(", "))),
        }
        Ok(())
    }
}

impl FromStr for Resource {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, options) = text.split_once(':').unwrap_or((text, ""));
        let (name, backend) = (name.trim(), name.trim().parse().ok());
        ensure!(
            backend.is_some() || name == "auto",
            InvalidArgument,
            "unknown backend {name:?}; expected auto, cpu, cuda or hip"
        );
        Self::with_options(backend, options)
    }
}
