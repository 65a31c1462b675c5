//! One basis application, set up through each interface.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use sumfact::{Basis, BasisShape, Complex64, Context, Layout, Memory, Quadrature, Scalar, ScalarType, Vector};

use crate::Case;
use crate::support::Outcome;

pub trait Interface<T> {
    fn layout(&self) -> Layout;

    /// Puts the input where the backend computes.
    fn prepare(&self, case: Case, input: &[T]) -> Outcome<Box<dyn Job<T> + '_>>;
}

pub trait Job<T> {
    fn create_basis(&mut self) -> Outcome;
    fn poison(&self) -> Outcome;
    fn apply(&self) -> Outcome;
    fn wait(&self) -> Outcome;
    fn with_output(&self, inspect: &dyn Fn(&[T]) -> Outcome<f64>) -> Outcome<f64>;
}

pub struct Rust(pub Context, pub Layout);

struct RustJob(Case, Option<Basis>, Vector, Vector);

impl<T: Scalar> Interface<T> for Rust {
    fn layout(&self) -> Layout {
        self.1
    }

    fn prepare(&self, case: Case, input: &[T]) -> Outcome<Box<dyn Job<T> + '_>> {
        let (input, output) = (self.0.vector_from(input)?, self.0.vector(T::TYPE, case.output_len)?);
        input.sync(self.0.memory())?;
        Ok(Box::new(RustJob(case, None, input, output)))
    }
}

impl<T: Scalar> Job<T> for RustJob {
    fn create_basis(&mut self) -> Outcome {
        self.1 = Some(self.2.context().lagrange_basis(T::TYPE, self.0.shape, Quadrature::Gauss)?);
        Ok(())
    }

    fn poison(&self) -> Outcome {
        Ok(self.3.fill(f64::NAN)?)
    }

    fn apply(&self) -> Outcome {
        let Self(case, basis, input, output) = self;
        Ok(basis.as_ref().ok_or("no basis")?.apply(case.task, case.elements, Some(input), output)?)
    }

    fn wait(&self) -> Outcome {
        Ok(self.2.context().synchronize()?)
    }

    fn with_output(&self, inspect: &dyn Fn(&[T]) -> Outcome<f64>) -> Outcome<f64> {
        inspect(&self.3.read()?)
    }
}

type Handle = *mut c_void;

unsafe extern "C" {
    safe fn sumfact_last_error() -> *const c_char;
    fn sumfact_context_create(resource: *const c_char, context: &mut Handle) -> c_int;
    safe fn sumfact_context_memory(context: Handle, memory: &mut c_int) -> c_int;
    safe fn sumfact_context_synchronize(context: Handle) -> c_int;
    safe fn sumfact_vector_create(context: Handle, scalar: ScalarType, len: usize, vector: &mut Handle) -> c_int;
    fn sumfact_vector_set(
        vector: Handle,
        scalar: ScalarType,
        memory: Memory,
        ownership: c_int,
        array: *const c_void,
    ) -> c_int;
    safe fn sumfact_vector_get(
        vector: Handle,
        scalar: ScalarType,
        memory: Memory,
        access: c_int,
        array: &mut Handle,
    ) -> c_int;
    safe fn sumfact_vector_restore(vector: Handle) -> c_int;
    safe fn sumfact_vector_sync(vector: Handle, memory: c_int) -> c_int;
    safe fn sumfact_vector_fill(vector: Handle, value: Complex64) -> c_int;
    safe fn sumfact_vector_destroy(vector: Handle) -> c_int;
    safe fn sumfact_basis_create_lagrange(
        context: Handle,
        scalar: ScalarType,
        shape: BasisShape,
        rule: Quadrature,
        basis: &mut Handle,
    ) -> c_int;
    safe fn sumfact_basis_apply(
        basis: Handle,
        flags: u32,
        layout: Layout,
        elements: usize,
        input: Handle,
        output: Handle,
    ) -> c_int;
    safe fn sumfact_basis_destroy(basis: Handle) -> c_int;
}

fn check(status: c_int) -> Outcome {
    // SAFETY: the message is never null, and is copied at once.
    if status == 0 { Ok(()) } else { Err(unsafe { CStr::from_ptr(sumfact_last_error()) }.to_string_lossy().into()) }
}

pub struct C(Handle, Layout);

/// The handles of a job on the C ABI or on libCEED.
struct Handles<'a, I: Release> {
    owner: &'a I,
    case: Case,
    basis: Handle,
    input: Handle,
    output: Handle,
}

trait Release {
    fn release(&self, basis: Handle, vectors: [Handle; 2]);
}

impl<'a, I: Release> Handles<'a, I> {
    fn new(owner: &'a I, case: Case) -> Box<Self> {
        Box::new(Self { owner, case, basis: null_mut(), input: null_mut(), output: null_mut() })
    }
}

impl<I: Release> Drop for Handles<'_, I> {
    fn drop(&mut self) {
        self.owner.release(self.basis, [self.input, self.output]);
    }
}

impl C {
    pub fn open(resource: &str, layout: Layout) -> Outcome<Self> {
        let mut context = null_mut();
        // SAFETY: the string outlives the call.
        check(unsafe { sumfact_context_create(CString::new(resource)?.as_ptr(), &mut context) })?;
        Ok(Self(context, layout))
    }
}

impl Release for C {
    fn release(&self, basis: Handle, vectors: [Handle; 2]) {
        assert_eq!((sumfact_basis_destroy(basis), vectors.map(|vector| sumfact_vector_destroy(vector))), (0, [0; 2]));
    }
}

impl<T: Scalar> Interface<T> for C {
    fn layout(&self) -> Layout {
        self.1
    }

    fn prepare(&self, case: Case, input: &[T]) -> Outcome<Box<dyn Job<T> + '_>> {
        let (mut job, mut memory) = (Handles::new(self, case), 0);
        check(sumfact_vector_create(self.0, T::TYPE, input.len(), &mut job.input))?;
        check(sumfact_vector_create(self.0, T::TYPE, case.output_len, &mut job.output))?;
        // SAFETY: the array has the vector's length, and is copied.
        check(unsafe { sumfact_vector_set(job.input, T::TYPE, Memory::Host, 0, input.as_ptr().cast()) })?;
        check(sumfact_context_memory(self.0, &mut memory))?;
        check(sumfact_vector_sync(job.input, memory))?;
        Ok(job)
    }
}

impl<T: Scalar> Job<T> for Handles<'_, C> {
    fn create_basis(&mut self) -> Outcome {
        check(sumfact_basis_create_lagrange(self.owner.0, T::TYPE, self.case.shape, Quadrature::Gauss, &mut self.basis))
    }

    fn poison(&self) -> Outcome {
        check(sumfact_vector_fill(self.output, f64::NAN.into()))
    }

    fn apply(&self) -> Outcome {
        let Case { task, elements, .. } = self.case;
        let flags = task.modes.bits() | u32::from(task.transposed) << 8;
        check(sumfact_basis_apply(self.basis, flags, task.layout, elements, self.input, self.output))
    }

    fn wait(&self) -> Outcome {
        check(sumfact_context_synchronize(self.owner.0))
    }

    fn with_output(&self, inspect: &dyn Fn(&[T]) -> Outcome<f64>) -> Outcome<f64> {
        let mut array = null_mut();
        check(sumfact_vector_get(self.output, T::TYPE, Memory::Host, 0, &mut array))?;
        // SAFETY: the lease covers this many entries.
        let result = inspect(unsafe { std::slice::from_raw_parts(array.cast(), self.case.output_len) });
        check(sumfact_vector_restore(self.output)).and(result)
    }
}

/// A libCEED resource. Its default handler ends the process on any error.
pub struct Ceed {
    library: Library,
    ceed: Handle,
    memory: c_int,
    apply: unsafe extern "C" fn(Handle, c_int, c_int, u32, Handle, Handle) -> c_int,
    /// On the same device and stream, and so able to wait for the resource's work.
    waiter: Context,
}

/// Calls libCEED with arguments of the types that ceed.h declares.
macro_rules! ceed {
    ($library:expr, $function:ident($($argument:expr => $type:ty),*)) => {
        $library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($function)).unwrap()($($argument),*)
    };
}

impl Ceed {
    pub fn open(path: &Path, resource: &str, scalar: ScalarType, waiter: &Context) -> Outcome<Self> {
        let (mut ceed, mut memory, mut its_scalar) = (null_mut(), 0, ScalarType::F64);
        // SAFETY: the user names a libCEED, which has these functions.
        unsafe {
            let library = Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL)?;
            sumfact::register_ceed_backends()?;
            ceed!(library, CeedGetScalarType(&mut its_scalar => &mut ScalarType));
            ceed!(library, CeedInit(CString::new(resource)?.as_ptr() => *const c_char, &mut ceed => &mut Handle));
            ceed!(library, CeedGetPreferredMemType(ceed => Handle, &mut memory => &mut c_int));
            if its_scalar != scalar || memory != waiter.memory() as c_int {
                return Err(format!("{resource} does not compute in {scalar} in {} memory", waiter.memory()).into());
            }
            Ok(Self { apply: *library.get("CeedBasisApply")?, library, ceed, memory, waiter: waiter.clone() })
        }
    }
}

impl Release for Ceed {
    fn release(&self, mut basis: Handle, vectors: [Handle; 2]) {
        // SAFETY: each handle is null or alive.
        unsafe {
            ceed!(self.library, CeedBasisDestroy(&mut basis => &mut Handle));
            for mut vector in vectors {
                ceed!(self.library, CeedVectorDestroy(&mut vector => &mut Handle));
            }
        }
    }
}

impl<T: Scalar> Interface<T> for Ceed {
    fn layout(&self) -> Layout {
        if self.memory == 0 { Layout::ElementFastest } else { Layout::ComponentMajor }
    }

    fn prepare(&self, case: Case, input: &[T]) -> Outcome<Box<dyn Job<T> + '_>> {
        let mut job = Handles::new(self, case);
        // SAFETY: the array has the vector's length, and is copied.
        unsafe {
            for (vector, len) in [(&mut job.input, input.len()), (&mut job.output, case.output_len)] {
                ceed!(self.library, CeedVectorCreate(self.ceed => Handle, len => usize, vector => &mut Handle));
            }
            ceed!(self.library, CeedVectorSetArray(job.input => Handle, 0 => c_int, 0 => c_int, input.as_ptr() => *const T));
            ceed!(self.library, CeedVectorSyncArray(job.input => Handle, self.memory => c_int));
        }
        Ok(job)
    }
}

impl<T: Scalar> Job<T> for Handles<'_, Ceed> {
    fn create_basis(&mut self) -> Outcome {
        let BasisShape { dim, components, p, q } = self.case.shape;
        let [dim, components, p, q] = [dim, components, p, q].map(|size| size as c_int);
        // SAFETY: the `Ceed` is alive.
        unsafe {
            ceed!(self.owner.library, CeedBasisCreateTensorH1Lagrange(
                self.owner.ceed => Handle, dim => c_int, components => c_int, p => c_int, q => c_int, 0 => c_int,
                &mut self.basis => &mut Handle
            ))
        };
        Ok(())
    }

    fn poison(&self) -> Outcome {
        // SAFETY: the vector is alive.
        unsafe {
            ceed!(self.owner.library, CeedVectorSetValue(self.output => Handle, T::narrow(f64::NAN.into()) => T))
        };
        Ok(())
    }

    fn apply(&self) -> Outcome {
        let Case { task, elements, .. } = self.case;
        // SAFETY: the handles are alive.
        unsafe {
            (self.owner.apply)(
                self.basis,
                elements.try_into()?,
                task.transposed.into(),
                task.modes.bits(),
                self.input,
                self.output,
            )
        };
        Ok(())
    }

    fn wait(&self) -> Outcome {
        Ok(self.owner.waiter.synchronize()?)
    }

    fn with_output(&self, inspect: &dyn Fn(&[T]) -> Outcome<f64>) -> Outcome<f64> {
        let (library, mut array) = (&self.owner.library, null_mut());
        // SAFETY: the lease covers this many entries.
        unsafe {
            ceed!(library, CeedVectorGetArrayRead(self.output => Handle, 0 => c_int, &mut array => &mut Handle));
            let result = inspect(std::slice::from_raw_parts(array.cast(), self.case.output_len));
            ceed!(library, CeedVectorRestoreArrayRead(self.output => Handle, &mut array => &mut Handle));
            result
        }
    }
}
