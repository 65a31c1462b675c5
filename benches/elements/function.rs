//! The pointwise function, in Rust and in libCEED's form.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use libloading::Library;
use sumfact::{Context, Function, Number, Physics, Point, Scalar, ScalarType, Signature};
use tempfile::TempDir;

use crate::problem::Problem;
use crate::support::Outcome;
use crate::support::c::Handle;

/// As `function.h`, for that many components. The compiler knows their number only if it is one.
struct Stored<const SIZE: usize, const IS_ONE: bool, const IS_HEAVY: bool>(usize);

impl<const SIZE: usize, const IS_ONE: bool, const IS_HEAVY: bool> Physics for Stored<SIZE, IS_ONE, IS_HEAVY> {
    #[inline(always)]
    fn evaluate<R: Number>(&self, point: &mut impl Point<R>) {
        let (components, mut scale, mut t) = (if IS_ONE { 1 } else { self.0 }, R::from(1.0), R::from(1.0));
        if IS_HEAVY {
            (0..SIZE * components).for_each(|k| t += point.input(0, k) * point.input(0, k));
            scale = t.powf(R::from(-0.2)) + t.ln() * (-t.recip()).exp() / t.sqrt() + t.recip().tanh();
        }
        if SIZE == 1 {
            let factor = scale * point.input(1, 0);
            return (0..components).for_each(|c| point.set_output(0, c, factor * point.input(0, c)));
        }
        let [xx, yy, zz, yz, xz, xy] = point.inputs(1);
        for c in 0..components {
            let x = scale * point.input(0, c);
            let (y, z) = (scale * point.input(0, components + c), scale * point.input(0, 2 * components + c));
            point.set_output(0, c, xx * x + xy * y + xz * z);
            point.set_output(0, components + c, xy * x + yy * y + yz * z);
            point.set_output(0, 2 * components + c, xz * x + yz * y + zz * z);
        }
    }
}

pub fn in_rust<T: Scalar>(context: &Context, signature: Signature, problem: &Problem<T>) -> sumfact::Result<Function> {
    let components = problem.shape.components;
    match (problem.size(), problem.is_heavy) {
        (1, false) if components == 1 => context.physics(T::TYPE, signature, Stored::<1, true, false>(1)),
        (_, false) if components == 1 => context.physics(T::TYPE, signature, Stored::<3, true, false>(1)),
        (1, false) => context.physics(T::TYPE, signature, Stored::<1, false, false>(components)),
        (1, true) => context.physics(T::TYPE, signature, Stored::<1, false, true>(components)),
        (_, false) => context.physics(T::TYPE, signature, Stored::<3, false, false>(components)),
        (_, true) => context.physics(T::TYPE, signature, Stored::<3, false, true>(components)),
    }
}

/// `function.h` for one problem: a source for GPUs, and compiled for the host.
pub struct Compiled {
    pub pointer: Handle,
    pub path: CString,
    _owners: (Library, TempDir),
}

impl Compiled {
    pub const NAME: &CStr = c"Stored";

    /// `compiler` is a command with its flags.
    pub fn new<T: Scalar>(problem: &Problem<T>, compiler: &str) -> Outcome<Self> {
        let (folder, mut words) = (tempfile::tempdir()?, compiler.split_whitespace());
        let [source, built] = ["function.h", "function.so"].map(|name| folder.path().join(name));
        let (size, components, is_heavy) = (problem.size(), problem.shape.components, u8::from(problem.is_heavy));
        let sizes = format!("#define SIZE {size}\n#define COMPONENTS {components}\n#define IS_HEAVY {is_heavy}\n");
        std::fs::write(&source, sizes + include_str!("function.h"))?;
        let status = Command::new(words.next().ok_or("the compiler is empty")?)
            .args(words)
            .arg(if T::TYPE == ScalarType::F32 { "-DCeedScalar=float" } else { "-DCeedScalar=double" })
            .args(["-DCeedInt=int", "-DCEED_QFUNCTION(name)=int name", "-DCeedPragmaSIMD=_Pragma(\"omp simd\")"])
            .args(["-fopenmp-simd", "-include", "tgmath.h", "-shared", "-fPIC", "-xc"])
            .args([source.as_os_str(), "-lm".as_ref(), "-o".as_ref(), built.as_os_str()])
            .status()?;
        if !status.success() {
            return Err(format!("{compiler} failed on the function").into());
        }
        // SAFETY: the library holds only the function, and lives as long as the pointer.
        let (pointer, library) = unsafe {
            let library = Library::new(&built)?;
            (*library.get(Self::NAME)?, library)
        };
        Ok(Self { pointer, path: CString::new(source.as_os_str().as_bytes())?, _owners: (library, folder) })
    }
}
