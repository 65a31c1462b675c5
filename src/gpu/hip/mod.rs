//! AMD's runtime and compiler, from ROCm 6 or 7, found at run time.

mod api;
mod driver;
mod hipblas;
mod hiprtc;

pub use driver::Hip;
pub use hiprtc::Hiprtc;
