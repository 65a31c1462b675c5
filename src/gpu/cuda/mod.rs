//! NVIDIA's driver and compiler, from CUDA 12 or 13, found at run time.

mod driver;
mod nvrtc;

pub use driver::{Cuda, CudaFunction};
pub use nvrtc::Nvrtc;
