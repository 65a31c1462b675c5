//! Pointwise functions: physics written in Rust, or a C function with its source.

mod directives;
mod include;
mod lanes;
mod physics;
mod trace;

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::include::SourceFile;
pub use self::physics::{Number, Physics, Point};
use crate::context::Context;
use crate::error::{Result, ensure, error};
use crate::operator::Pointwise;
use crate::scalar::ScalarType;
use crate::spec::{Call, DeviceFunction, FunctionSpec, HostFunction, MAX_VECTOR_LENGTH, Memory, Signature};
use crate::vector::{Access, Buffer, Vector};

/// libCEED's form of a pointwise function: the context, the number of points, and an array `[value][point]` for
/// each input and output. It returns zero for success.
pub type CFunctionPointer = unsafe extern "C" fn(
    context: *mut c_void,
    points: i32,
    inputs: *const *const c_void,
    outputs: *const *mut c_void,
) -> c_int;

/// A pointwise function in libCEED's form.
#[derive(Clone, Debug, Default)]
pub struct CFunction {
    /// What the CPU calls.
    pub pointer: Option<CFunctionPointer>,
    /// What a GPU compiles.
    pub source: Option<SourceFile>,
    /// The number of points in a call is a multiple of this. Zero counts as one.
    pub vector_length: usize,
}

struct Foreign {
    pointer: CFunctionPointer,
    /// The size of each output at one point.
    output_bytes: Vec<usize>,
}

impl HostFunction for Foreign {
    unsafe fn call(&self, call: &Call) -> Result<()> {
        let points = call
            .points
            .try_into()
            .map_err(|_| error!(SizeOverflow, "an element has too many points for a C function"))?;
        // SAFETY: `Context::c_function` requires that the function suits these arrays.
        let status = unsafe {
            // A function may leave an output unset, or add to it.
            (call.outputs.iter().zip(&self.output_bytes))
                .for_each(|(array, bytes)| array.write_bytes(0, bytes * call.points));
            (self.pointer)(call.context.cast(), points, call.inputs.as_ptr().cast(), call.outputs.as_ptr().cast())
        };
        ensure!(status == 0, Function, "the pointwise function returned {status}");
        Ok(())
    }
}

/// A pointwise function on a context. Clones share it, and its context.
///
/// ```
/// use sumfact::{Context, FieldMode, Number, Physics, Point, ScalarType, Signature};
///
/// /// v = k u
/// struct Scale;
///
/// impl Physics for Scale {
///     #[inline(always)]
///     fn evaluate<R: Number>(&self, point: &mut impl Point<R>) {
///         point.set_output(0, 0, point.parameter(0) * point.input(0, 0));
///     }
/// }
///
/// let context = Context::new("auto")?;
/// let signature = Signature::default().input("u", 1, FieldMode::None).output("v", 1, FieldMode::None);
/// let function = context.physics(ScalarType::F64, signature, Scale)?;
/// function.set_parameters(&[10.0])?;
///
/// let (u, v) = (context.vector_from(&[1.0, 2.0, 3.0])?, context.vector(ScalarType::F64, 3)?);
/// function.apply(3, &[&u], &[&v])?;
/// assert_eq!(v.to_vec::<f64>()?, [10.0, 20.0, 30.0]);
/// # Ok::<(), sumfact::Error>(())
/// ```
#[derive(Clone)]
pub struct Function {
    pub(crate) spec: Arc<FunctionSpec>,
    pub(crate) context: Context,
    /// The function's own context, and whether it may write it.
    data: Arc<Mutex<Option<(Buffer, bool)>>>,
    pointwise: Arc<Pointwise>,
}

fn validate(scalar: ScalarType, signature: &Signature) -> Result<()> {
    ensure!(!scalar.is_complex(), ScalarType, "the scalar type is {scalar}; a function is f32 or f64");
    signature.validate()
}

impl Context {
    /// Makes a function of physics written in Rust. It is run once here, to check it against the signature.
    pub fn physics(&self, scalar: ScalarType, signature: Signature, physics: impl Physics) -> Result<Function> {
        validate(scalar, &signature)?;
        let (device, parameters) = trace::trace(&physics, &signature)?;
        let (host, lanes) = lanes::host_function(physics, scalar, &signature, parameters);
        let vector_length = if self.memory() == Memory::Host { lanes } else { 1 };
        Ok(self.function(FunctionSpec {
            scalar,
            signature,
            vector_length,
            context_bytes: parameters * scalar.size(),
            host: Some(host),
            device: Some(device),
        }))
    }

    /// Makes a function of libCEED's form. The CPU needs its pointer. A GPU needs its source, which is read here.
    ///
    /// # Safety
    /// The function touches only the arrays that the signature describes, of that type, and a context that suits
    /// it. Unless the context is writable, several threads may call it at once.
    pub unsafe fn c_function(
        &self,
        scalar: ScalarType,
        signature: Signature,
        function: &CFunction,
    ) -> Result<Function> {
        validate(scalar, &signature)?;
        let vector_length = function.vector_length.max(1);
        ensure!(
            vector_length <= MAX_VECTOR_LENGTH,
            SizeOverflow,
            "the vector length is {vector_length}; the limit is {MAX_VECTOR_LENGTH}"
        );
        let missing = |what| error!(NullArgument, "the {} backend needs the function's {what}", self.backend_name());
        let (host, device): (Option<Arc<dyn HostFunction>>, Option<DeviceFunction>) = match self.memory() {
            Memory::Host => {
                let output_bytes = signature.outputs.iter().map(|field| field.size * scalar.size()).collect();
                (
                    Some(Arc::new(Foreign {
                        pointer: function.pointer.ok_or_else(|| missing("pointer"))?,
                        output_bytes,
                    })),
                    None,
                )
            }
            Memory::Device => (None, Some(function.source.as_ref().ok_or_else(|| missing("source file"))?.load()?)),
        };
        Ok(self.function(FunctionSpec { scalar, signature, vector_length, context_bytes: 0, host, device }))
    }

    fn function(&self, spec: FunctionSpec) -> Function {
        Function { spec: Arc::new(spec), context: self.clone(), data: Arc::default(), pointwise: Arc::default() }
    }
}

impl Function {
    /// The fields.
    pub fn signature(&self) -> &Signature {
        &self.spec.signature
    }

    /// Gives the function the context that it gets from now on, in every operator. Its contents may change between calls.
    ///
    /// If it is writable, the buffer shows the function's writes afterwards, and the CPU calls it from one thread.
    pub fn set_context(&self, buffer: Option<&Buffer>, is_writable: bool) -> Result<()> {
        buffer.map_or(Ok(()), |buffer| self.context.check_same(buffer.context(), "the buffer"))?;
        *self.data.lock() = buffer.map(|buffer| (buffer.clone(), is_writable));
        Ok(())
    }

    /// Sets the values that [`Point::parameter`] reads. Changing them compiles nothing.
    pub fn set_parameters(&self, values: &[f64]) -> Result<()> {
        let bytes = self.spec.scalar.encode(values.iter().copied());
        // A captured graph keeps using the same buffer.
        match self.data().filter(|(buffer, _)| buffer.bytes() == bytes.len()) {
            Some((buffer, _)) => buffer.copy_from_slice(&bytes),
            None => self.set_context(Some(&self.context.buffer_from(&bytes)?), false),
        }
    }

    /// Evaluates the function alone. Each vector is `[value][point]`, whatever its field's mode.
    pub fn apply(&self, points: usize, inputs: &[&Vector], outputs: &[&Vector]) -> Result<()> {
        self.pointwise.apply(self, points, inputs, outputs)
    }

    /// Refuses a context that a call could not use.
    pub(crate) fn check_context(&self) -> Result<()> {
        let (data, needed) = (self.data.lock(), self.spec.context_bytes);
        let bytes = data.as_ref().map_or(0, |(buffer, _)| buffer.bytes());
        ensure!(
            bytes >= needed,
            Length,
            "the physics reads {} parameters; set them first",
            needed / self.spec.scalar.size()
        );
        let check = |(buffer, is_writable): &(Buffer, bool)| {
            buffer.check_access(if *is_writable { Access::ReadWrite } else { Access::Read })
        };
        data.as_ref().map_or(Ok(()), check).map_err(|cause| cause.about("the function's context"))
    }

    pub(crate) fn data(&self) -> Option<(Buffer, bool)> {
        self.data.lock().clone()
    }

    /// The context of a call that has been checked.
    pub(crate) fn sufficient_data(&self) -> Result<Option<(Buffer, bool)>> {
        let data = self.data();
        let is_enough = data.as_ref().map_or(0, |(buffer, _)| buffer.bytes()) >= self.spec.context_bytes;
        ensure!(is_enough, Length, "the function's context was replaced by a shorter one during the call");
        Ok(data)
    }

    /// Another function with the same context, now and later.
    pub(crate) fn derive(&self, spec: FunctionSpec) -> Self {
        Self { data: self.data.clone(), ..self.context.function(spec) }
    }
}
