//! The peer's first step: from `[time][site][word]` to `[site][time][word]`, which one GEMM then takes.

use std::ffi::c_void;

use cudarc::driver::result::launch_kernel;
use cudarc::driver::sys::CUfunction;

use crate::support::{Outcome, cuda_kernel};

/// Each thread has four loads in flight, and the stores are contiguous.
const KERNEL: &str = r#"extern "C" __global__ void repack(const pair *field, pair *matrix) {
  pair values[4];
  for (unsigned k = 0, i = blockIdx.x * 1024 + threadIdx.x; k < 4; k++, i += 256)
    if (i < LEN) values[k] = field[(i / WORDS % TIMES * SITES + i / WORDS / TIMES) * WORDS + i % WORDS];
  for (unsigned k = 0, i = blockIdx.x * 1024 + threadIdx.x; k < 4; k++, i += 256)
    if (i < LEN) matrix[i] = values[k];
}"#;

/// The sites that the CPU takes from each time in turn, so that it reads in long runs and writes within its cache.
const BLOCK: usize = 16;

pub struct Repack {
    /// The times, the sites of a slice, and the words.
    sizes: [usize; 3],
    entry_bytes: usize,
    kernel: Option<CUfunction>,
}

impl Repack {
    pub fn new(sizes @ [times, sites, words]: [usize; 3], entry_bytes: usize, is_cpu: bool) -> Outcome<Self> {
        let (pair, len) = (if entry_bytes == 8 { "float2" } else { "double2" }, u32::try_from(times * sites * words)?);
        let constants = format!("constexpr unsigned TIMES = {times}, SITES = {sites}, WORDS = {words}, LEN = {len};");
        let kernel = (!is_cpu).then(|| cuda_kernel(c"repack", &format!("typedef {pair} pair;\n{constants}\n{KERNEL}")));
        Ok(Self { sizes, entry_bytes, kernel: kernel.transpose()? })
    }

    /// # Safety
    /// Both arrays have the field's length, where the peer computes.
    pub unsafe fn run(&self, mut field: *mut c_void, mut matrix: *mut c_void) -> Outcome {
        let ([times, sites, words], bytes) = (self.sizes, self.sizes[2] * self.entry_bytes);
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(kernel) = self.kernel {
                let (blocks, mut arguments) = (
                    (times * sites * words).div_ceil(1024) as u32,
                    [(&raw mut field).cast(), (&raw mut matrix).cast()],
                );
                return Ok(launch_kernel(
                    kernel,
                    (blocks, 1, 1),
                    (256, 1, 1),
                    0,
                    std::ptr::null_mut(),
                    &mut arguments,
                )?);
            }
            for (first, time) in (0..sites).step_by(BLOCK).flat_map(|first| (0..times).map(move |time| (first, time))) {
                for site in first..sites.min(first + BLOCK) {
                    matrix
                        .byte_add((site * times + time) * bytes)
                        .copy_from_nonoverlapping(field.byte_add((time * sites + site) * bytes), bytes);
                }
            }
        }
        Ok(())
    }
}
