//! NVIDIA's driver and compiler, from CUDA 12 or 13, found at run time.

mod cublas;
mod driver;
mod graph;
mod nvrtc;

use std::path::PathBuf;

pub use driver::Cuda;
pub use nvrtc::Nvrtc;

use crate::environment::path_variable;

/// The major versions of CUDA that are looked for, the newest first.
const MAJOR_VERSIONS: [u32; 2] = [13, 12];

/// Where a library of the toolkit may be, unless the variable says. A driver cannot run that of a newer major version.
fn candidates(variable: &str, name: &str, newest: u32) -> Vec<PathBuf> {
    if let Some(path) = path_variable(variable) {
        return vec![path];
    }
    let toolkits = [path_variable("CUDA_HOME"), path_variable("CUDA_PATH"), Some("/usr/local/cuda".into())];
    let folders: Vec<PathBuf> =
        [PathBuf::new()].into_iter().chain(toolkits.into_iter().flatten().map(|root| root.join("lib64"))).collect();
    let majors = MAJOR_VERSIONS.into_iter().filter(|&major| major <= newest);
    majors.flat_map(|major| folders.iter().map(move |folder| folder.join(format!("lib{name}.so.{major}")))).collect()
}
