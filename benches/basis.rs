//! Times bases through the Rust, C and libCEED interfaces, beside libCEED's own backends.

mod support;

use std::ffi::c_int;
use std::ptr::null_mut;

use clap::Parser;
use sumfact::{Basis, BasisShape, BasisTask, Context, Layout, Quadrature, Scalar, Vector};

use crate::support::c::{self, Handle, check};
use crate::support::ceed::Ceed;
use crate::support::harness::{self, Common, Harness, Interface, Job, Row};
use crate::support::{Outcome, TASKS, random};

/// Times tensor-product bases. Every result is checked before it is timed.
#[derive(Parser)]
struct Options {
    #[command(flatten)]
    common: Common,
    #[arg(long, value_delimiter = ',', default_value = "1,2,3,4,6,8,12")]
    degrees: Vec<usize>,
    /// Q - P
    #[arg(long, default_value_t = 1, allow_hyphen_values = true)]
    extra_points: isize,
    #[arg(long, default_value_t = 1)]
    components: usize,
    /// For rust and c; libCEED has its own
    #[arg(long, default_value = "element-major")]
    layout: Layout,
    /// The quadrature points to aim for [default: 16e6 on a GPU, 4e6 on the CPU]
    #[arg(long)]
    points: Option<f64>,
}

#[derive(Clone, Copy)]
struct Case {
    shape: BasisShape,
    task: BasisTask,
    elements: usize,
    output_len: usize,
}

struct InRust(Case, Option<Basis>, [Vector; 2]);

impl<T: Scalar> Job<T> for InRust {
    fn create(&mut self) -> Outcome {
        self.1 = Some(self.2[0].context().lagrange_basis(T::TYPE, self.0.shape, Quadrature::Gauss)?);
        Ok(())
    }

    fn apply(&self) -> Outcome {
        let Self(case, basis, [input, output]) = self;
        Ok(basis.as_ref().ok_or("no basis")?.apply(case.task, case.elements, Some(input), output)?)
    }

    fn poison(&self) -> Outcome {
        Ok(self.2[1].fill(f64::NAN)?)
    }

    fn with_output(&self, inspect: &dyn Fn(&[T]) -> Outcome<f64>) -> Outcome<f64> {
        inspect(&self.2[1].read()?)
    }
}

struct InC {
    case: Case,
    context: Handle,
    basis: Handle,
    vectors: [Handle; 2],
}

impl<T: Scalar> Job<T> for InC {
    fn create(&mut self) -> Outcome {
        check(c::sumfact_basis_create_lagrange(
            self.context,
            T::TYPE,
            self.case.shape,
            Quadrature::Gauss,
            &mut self.basis,
        ))
    }

    fn apply(&self) -> Outcome {
        let Self { case: Case { task, elements, .. }, basis, vectors: [input, output], .. } = *self;
        check(c::sumfact_basis_apply(
            basis,
            task.modes.bits() | u32::from(task.transposed) << 8,
            task.layout,
            elements,
            input,
            output,
        ))
    }

    fn poison(&self) -> Outcome {
        check(c::sumfact_vector_fill(self.vectors[1], f64::NAN.into()))
    }

    fn with_output(&self, inspect: &dyn Fn(&[T]) -> Outcome<f64>) -> Outcome<f64> {
        // SAFETY: the output has this length.
        unsafe { c::inspect(self.vectors[1], self.case.output_len, inspect) }
    }
}

impl Drop for InC {
    fn drop(&mut self) {
        assert_eq!(
            (c::sumfact_basis_destroy(self.basis), self.vectors.map(|vector| c::sumfact_vector_destroy(vector))),
            (0, [0; 2])
        );
    }
}

struct InCeed<'a> {
    case: Case,
    ceed: &'a Ceed,
    apply: unsafe extern "C" fn(Handle, c_int, c_int, u32, Handle, Handle) -> c_int,
    basis: Handle,
    vectors: [Handle; 2],
}

impl<T: Scalar> Job<T> for InCeed<'_> {
    fn create(&mut self) -> Outcome {
        self.basis = self.ceed.basis(self.case.shape, Quadrature::Gauss);
        Ok(())
    }

    fn apply(&self) -> Outcome {
        let Self { case: Case { task, elements, .. }, apply, basis, vectors: [input, output], .. } = *self;
        // SAFETY: the handles are alive.
        unsafe { apply(basis, elements.try_into()?, task.transposed.into(), task.modes.bits(), input, output) };
        Ok(())
    }

    fn poison(&self) -> Outcome {
        // SAFETY: the vector is alive.
        unsafe { self.ceed.poison::<T>(self.vectors[1]) };
        Ok(())
    }

    fn with_output(&self, inspect: &dyn Fn(&[T]) -> Outcome<f64>) -> Outcome<f64> {
        // SAFETY: the output has this length.
        unsafe { self.ceed.inspect(self.vectors[1], self.case.output_len, inspect) }
    }
}

impl Drop for InCeed<'_> {
    fn drop(&mut self) {
        for (kind, handle) in [("Basis", self.basis), ("Vector", self.vectors[0]), ("Vector", self.vectors[1])] {
            // SAFETY: each handle is null or alive.
            unsafe { self.ceed.destroy(kind, handle) };
        }
    }
}

fn job<'a, T: Scalar>(interface: &'a Interface, case: Case, input: &[T]) -> Outcome<Box<dyn Job<T> + 'a>> {
    Ok(match interface {
        Interface::Rust(context) => {
            let vectors = [context.vector_from(input)?, context.vector(T::TYPE, case.output_len)?];
            vectors[0].sync(context.memory())?;
            Box::new(InRust(case, None, vectors))
        }
        &Interface::C(context) => {
            let vectors =
                [c::vector(context, input.len(), Some(input))?, c::vector::<T>(context, case.output_len, None)?];
            Box::new(InC { case, context, basis: null_mut(), vectors })
        }
        Interface::Ceed(ceed) => {
            let vectors = [ceed.vector(input.len(), Some(input)), ceed.vector::<T>(case.output_len, None)];
            Box::new(InCeed {
                case,
                ceed,
                // SAFETY: this is its signature in ceed.h.
                apply: *unsafe { ceed.library.get("CeedBasisApply")? },
                basis: null_mut(),
                vectors,
            })
        }
    })
}

fn run<T: Scalar>(options: &Options) -> Outcome {
    let columns = [("task", 7), ("scalar", 6), ("dim", 3), ("p", 3), ("q", 3), ("components", 10), ("elements", 9)];
    let (harness, checker) = (Harness::new(&options.common, "basis", &columns)?, Context::new("cpu:simd=scalar")?);
    let is_cpu = harness.context.backend_name() == "cpu";
    for &degree in &options.degrees {
        let q = (degree + 1).saturating_add_signed(options.extra_points).max(1);
        let shape = BasisShape { dim: options.common.dim, components: options.components, p: degree + 1, q };
        let reference = checker.lagrange_basis(T::TYPE, shape, Quadrature::Gauss)?;
        let elements =
            (options.points.unwrap_or(if is_cpu { 4e6 } else { 16e6 }) / shape.points() as f64).ceil() as usize;
        // libCEED's CPU backends are fastest on whole blocks.
        let elements = if elements > 8 { elements.next_multiple_of(8) } else { elements };
        for (group, task) in TASKS {
            let (input_len, output_len) = reference.lengths(task, elements)?;
            let (mut input, expected) = (random::<T>(input_len), checker.vector(T::TYPE, output_len)?);
            let (mut checked_layout, mut contest) = (None, harness.contest());
            for (name, interface) in &harness.interfaces {
                let task = task.with_layout(match interface {
                    Interface::Ceed(_) if is_cpu => Layout::ElementFastest,
                    Interface::Ceed(_) => Layout::ComponentMajor,
                    _ => options.layout,
                });
                if checked_layout.replace(task.layout) != Some(task.layout) {
                    checker
                        .with_borrowed(&mut input, |input| reference.apply(task, elements, Some(input), &expected))?;
                }
                let sizes = [shape.dim, shape.p, q, shape.components, elements].map(|size| size.to_string());
                let cells = [&[group.to_owned(), T::TYPE.to_string()][..], &sizes].concat();
                let row = Row {
                    group,
                    cells,
                    bytes: (input_len + output_len) * size_of::<T>(),
                    expected: &expected.read()?,
                    tolerance: 1e3,
                };
                contest.enter(&row, name, job(interface, Case { shape, task, elements, output_len }, &input)?)?;
            }
            contest.time()?;
        }
    }
    harness.summarise();
    Ok(())
}

fn main() -> Outcome {
    let options = Options::parse();
    harness::main(options.common.scalar, options, [run::<f32>, run::<f64>])
}
