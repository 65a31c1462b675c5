//! A backend written outside the crate gets vectors, validation and stacking from the layers above it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use approx::assert_relative_eq;
use sumfact::backend::{Backend, BasisKernel};
use sumfact::spec::{Batch, MapOp, ReduceOp};
use sumfact::{
    BasisShape, BasisSpec, BasisTask, Complex64, Context, Error, ErrorKind, Layout, Modes, Norm, Quadrature, Result,
    ScalarType,
};

/// Knows a few operations in double precision, and 1D interpolation.
struct Naive {
    prepared: Arc<AtomicUsize>,
}

struct Interpolation(BasisSpec, BasisTask);

fn supports(condition: bool) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::new(ErrorKind::Unsupported, "the naive backend cannot do this")) }
}

// SAFETY: each call touches only the entries that it is given, and there is no device.
unsafe impl Backend for Naive {
    fn name(&self) -> &str {
        "naive"
    }

    fn description(&self) -> String {
        "plain loops".to_owned()
    }

    unsafe fn map(&self, op: MapOp, scalar: ScalarType, len: usize, out: *mut u8, _: [*const u8; 2]) -> Result<()> {
        supports(scalar == ScalarType::F64 && matches!(op, MapOp::Fill(_)))?;
        // SAFETY: `out` holds `len` entries of this type.
        unsafe { std::slice::from_raw_parts_mut(out.cast(), len) }.fill(op.coefficients()[0].re);
        Ok(())
    }

    unsafe fn reduce(&self, op: ReduceOp, scalar: ScalarType, len: usize, [x, _]: [*const u8; 2]) -> Result<Complex64> {
        supports(scalar == ScalarType::F64 && op == ReduceOp::SumAbs)?;
        // SAFETY: `x` holds `len` entries of this type.
        Ok(unsafe { std::slice::from_raw_parts(x.cast::<f64>(), len) }.iter().map(|x| x.abs()).sum::<f64>().into())
    }

    fn basis_kernel(&self, spec: &BasisSpec, task: BasisTask) -> Result<Box<dyn BasisKernel>> {
        let is_plain = task == BasisTask::forward(Modes::INTERP).with_layout(task.layout);
        supports(is_plain && spec.scalar() == ScalarType::F64 && spec.shape().dim == 1)?;
        self.prepared.fetch_add(1, Ordering::Relaxed);
        Ok(Box::new(Interpolation(spec.clone(), task)))
    }
}

impl BasisKernel for Interpolation {
    fn description(&self) -> String {
        "a matrix product".to_owned()
    }

    unsafe fn apply(&self, elements: usize, input: *const u8, output: *mut u8) -> Result<()> {
        let batch = Batch::new(self.0.shape(), self.1, elements);
        for (component, element) in (0..batch.components).flat_map(|c| (0..batch.elements).map(move |e| (c, e))) {
            let [from, to] =
                [batch.input, batch.output].map(|strides| component * strides.component + element * strides.element);
            for (point, row) in self.0.interp().chunks(self.0.shape().p).enumerate() {
                // SAFETY: the strides stay within the batch.
                unsafe {
                    let term = |(node, entry): (usize, &f64)| {
                        entry * *input.cast::<f64>().add(from + node * batch.input.entry)
                    };
                    *output.cast::<f64>().add(to + point * batch.output.entry) = row.iter().enumerate().map(term).sum();
                }
            }
        }
        Ok(())
    }
}

const SHAPE: BasisShape = BasisShape { dim: 1, components: 2, p: 4, q: 6 };

#[test]
fn it_agrees_with_the_cpu_backend() -> Result<()> {
    let prepared = Arc::default();
    let contexts = [Context::from_backend(Naive { prepared: Arc::clone(&prepared) }), Context::new("cpu")?];
    let values: Vec<f64> = (0..40).map(|i| f64::from(i * i).sin()).collect();
    for layout in Layout::ALL {
        let mut results = Vec::new();
        for context in &contexts {
            let basis = context.lagrange_basis(ScalarType::F64, SHAPE, Quadrature::Gauss)?;
            let (input, output) = (context.vector_from(&values)?, context.vector_from(&[f64::NAN; 60])?);
            (0..2).try_for_each(|_| {
                basis.apply(BasisTask::forward(Modes::INTERP).with_layout(layout), 5, Some(&input), &output)
            })?;
            results.push(output.to_vec::<f64>()?);
        }
        assert_relative_eq!(results[0][..], results[1][..], epsilon = 1e-14);
    }
    assert_eq!(prepared.load(Ordering::Relaxed), Layout::ALL.len());
    Ok(())
}

#[test]
fn its_failures_and_the_callers_leave_the_vectors_usable() -> Result<()> {
    let context = Context::from_backend(Naive { prepared: Arc::default() });
    let basis = context.lagrange_basis(ScalarType::F64, SHAPE, Quadrature::Gauss)?;
    let (input, output) = (context.vector_from(&[1.0; 8])?, context.vector(ScalarType::F64, 12)?);
    let failure =
        |modes, elements| basis.apply(BasisTask::forward(modes), elements, Some(&input), &output).unwrap_err().kind();
    assert_eq!((failure(Modes::INTERP, 2), failure(Modes::GRAD, 1)), (ErrorKind::Length, ErrorKind::Unsupported));
    assert!(!output.is_written());
    output.fill(-2.0)?;
    assert_eq!((output.norm(Norm::One)?, context.description().as_str()), (24.0, "naive: plain loops"));
    Ok(())
}
