//! cuFFT or FFTW, called directly. A convolution is two transforms with a multiplication in between.

use std::ffi::{c_int, c_void};
use std::path::Path;
use std::ptr::null;

use cudarc::driver::result::launch_kernel;
use cudarc::driver::sys::CUfunction;
use libloading::Library;
use sumfact::{FftKind, FftShape, Scalar, ScalarType};

use crate::call;
use crate::support::{Outcome, cuda_kernel};

type Pointer = *mut c_void;

const MULTIPLY: &str = r#"extern "C" __global__ void multiply(pair *x, const pair *factors, unsigned len, unsigned period) {
  const unsigned i = blockIdx.x * 256 + threadIdx.x;
  if (i >= len) return;
  const pair a = x[i], b = factors[i % period];
  x[i] = {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};
}"#;

pub struct Peer {
    library: Library,
    is_single: bool,
    /// cuFFT's companion. FFTW has none.
    multiply: Option<CUfunction>,
}

/// A plan, and what frees it.
pub struct Planned<'a>(Box<dyn Fn() -> Outcome + 'a>, Box<dyn Fn() + 'a>);

impl Planned<'_> {
    pub fn run(&self) -> Outcome {
        self.0()
    }
}

impl Drop for Planned<'_> {
    fn drop(&mut self) {
        self.1()
    }
}

fn check(status: c_int) -> Outcome {
    if status == 0 { Ok(()) } else { Err(format!("cuFFT failed with status {status}").into()) }
}

impl Peer {
    /// With threads, it is FFTW. Otherwise a CUDA context is current.
    pub fn open(path: &Path, scalar: ScalarType, threads: Option<c_int>) -> Outcome<Self> {
        // SAFETY: the user names the library, and these are its functions' signatures.
        unsafe {
            let mut peer = Self { library: Library::new(path)?, is_single: scalar == ScalarType::C32, multiply: None };
            match threads {
                Some(1) => {}
                Some(threads) => {
                    _ = (call!(peer.fftw("init_threads")?,), call!(peer.fftw("plan_with_nthreads")? => (), threads))
                }
                None => {
                    let pair = if peer.is_single { "float2" } else { "double2" };
                    peer.multiply = Some(cuda_kernel(c"multiply", &format!("typedef {pair} pair;\n{MULTIPLY}"))?);
                }
            }
            Ok(peer)
        }
    }

    fn symbol(&self, name: &str) -> Outcome<*const ()> {
        // SAFETY: any symbol has an address.
        Ok(*unsafe { self.library.get(name) }?)
    }

    fn fftw(&self, name: &str) -> Outcome<*const ()> {
        self.symbol(&format!("fftw{}_{name}", if self.is_single { "f" } else { "" }))
    }

    /// # Safety
    /// The arrays are the input, the multiplier and the output of the shape, where the peer computes, while the plan lives.
    pub unsafe fn plan<T: Scalar>(
        &self,
        shape: &FftShape,
        [input, factors, output]: [Pointer; 3],
    ) -> Outcome<Planned<'_>> {
        let (lengths, batch): (Vec<c_int>, _) =
            (shape.lengths.iter().map(|&len| len as c_int).collect(), shape.batch as c_int);
        let (rank, volume, is_real) =
            (lengths.len() as c_int, lengths.iter().product::<c_int>(), shape.kind == FftKind::RealToComplex);
        let (last, convolves, len) = (lengths[lengths.len() - 1], shape.kind == FftKind::Convolution, volume * batch);
        let (embedding, stride, from) =
            if shape.input.is_some() { (lengths.as_ptr(), batch, 1) } else { (null(), 1, volume) };
        let sign: c_int = if shape.kind == FftKind::Inverse { 1 } else { -1 };
        let (to, lengths) = (if is_real { volume / last * (last / 2 + 1) } else { from }, lengths.as_ptr());
        // SAFETY: the caller's promise, and these are the functions' signatures.
        unsafe {
            let Some(multiply) = self.multiply else {
                // Flags of 0 ask for a measured plan.
                let (complex, execute, destroy) =
                    (self.fftw("plan_many_dft")?, self.fftw("execute")?, self.fftw("destroy_plan")?);
                let plan = |input: Pointer, sign: c_int| call!(complex => Pointer, rank, lengths, batch, input, embedding, stride, from, output, embedding, stride, to, sign, 0);
                let forward = match is_real {
                    true => {
                        call!(self.fftw("plan_many_dft_r2c")? => Pointer, rank, lengths, batch, input, embedding, stride, from, output, embedding, stride, to, 0)
                    }
                    false => plan(input, sign),
                };
                let inverse = convolves.then(|| plan(output, 1));
                let run = move || {
                    call!(execute => (), forward);
                    if let Some(inverse) = inverse {
                        let factors = std::slice::from_raw_parts(factors.cast::<T>(), volume as usize);
                        for line in
                            std::slice::from_raw_parts_mut(output.cast::<T>(), len as usize).chunks_mut(factors.len())
                        {
                            line.iter_mut().zip(factors).for_each(|(value, &factor)| *value = *value * factor);
                        }
                        call!(execute => (), inverse);
                    }
                    Ok(())
                };
                return Ok(Planned(
                    Box::new(run),
                    Box::new(move || inverse.into_iter().chain([forward]).for_each(|plan| call!(destroy => (), plan))),
                ));
            };
            let (kind, name) = [[(0x69, "Z2Z"), (0x6a, "D2Z")], [(0x29, "C2C"), (0x2a, "R2C")]]
                [usize::from(self.is_single)][usize::from(is_real)];
            let (execute, destroy, mut plan): (_, _, c_int) =
                (self.symbol(&format!("cufftExec{name}"))?, self.symbol("cufftDestroy")?, 0);
            check(call!(
                self.symbol("cufftPlanMany")?,
                &mut plan,
                rank,
                lengths,
                embedding,
                stride,
                from,
                embedding,
                stride,
                to,
                kind as c_int,
                batch
            ))?;
            let run = move || {
                check(if is_real {
                    call!(execute, plan, input, output)
                } else {
                    call!(execute, plan, input, output, sign)
                })?;
                if convolves {
                    let mut arguments = [
                        (&raw const output).cast(),
                        (&raw const factors).cast(),
                        (&raw const len).cast(),
                        (&raw const volume).cast(),
                    ]
                    .map(<*const c_void>::cast_mut);
                    launch_kernel(
                        multiply,
                        ((len as u32).div_ceil(256), 1, 1),
                        (256, 1, 1),
                        0,
                        std::ptr::null_mut(),
                        &mut arguments,
                    )?;
                    check(call!(execute, plan, output, output, 1))?;
                }
                Ok(())
            };
            Ok(Planned(Box::new(run), Box::new(move || _ = call!(destroy, plan))))
        }
    }
}
