//! A problem through libCEED, on one `Ceed` or shared among several.

use std::cell::UnsafeCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::null_mut;

use sumfact::{BasisKind, BasisSpec, Family, Quadrature, Scalar};

use crate::case::Task;
use crate::ceed;
use crate::function::Compiled;
use crate::problem::Problem;
use crate::support::Outcome;
use crate::support::c::Handle;
use crate::support::ceed::Ceed;
use crate::support::harness::Job;

const TETRAHEDRON: c_int = 0x30003;

pub fn arrays<T: Scalar>(basis: &BasisSpec) -> [Vec<T>; 4] {
    [basis.interp(), basis.grad(), basis.points(), basis.weights()]
        .map(|array| array.iter().map(|&value| T::narrow(value.into())).collect())
}

pub struct InCeed<'a, T> {
    problem: &'a Problem<T>,
    parts: &'a [Problem<T>],
    function: &'a Compiled,
    task: Task,
    ceed: &'a Ceed,
    /// With their kinds.
    objects: Vec<(&'static str, Handle)>,
    /// Or the restriction, if that is all.
    operator: Handle,
    vectors: [Handle; 2],
}

impl<'a, T: Scalar> InCeed<'a, T> {
    pub fn new(
        ceed: &'a Ceed,
        function: &'a Compiled,
        problem: &'a Problem<T>,
        parts: &'a [Problem<T>],
        task: Task,
    ) -> Self {
        let vectors =
            [ceed.vector(problem.input.len(), Some(&problem.input)), ceed.vector::<T>(task.output_len(problem), None)];
        Self {
            problem,
            parts,
            function,
            task,
            ceed,
            objects: vectors.map(|vector| ("Vector", vector)).into(),
            operator: null_mut(),
            vectors,
        }
    }

    fn make(&mut self, kind: &'static str, create: impl FnOnce(&mut Handle) -> c_int) -> Handle {
        let mut handle = null_mut();
        create(&mut handle);
        self.objects.push((kind, handle));
        handle
    }

    fn vector(&mut self, len: usize, values: Option<&[T]>) -> Handle {
        self.objects.push(("Vector", self.ceed.vector(len, values)));
        self.objects[self.objects.len() - 1].1
    }

    /// # Safety
    /// The function and the fields' restrictions, bases and vectors are alive.
    unsafe fn operator(&mut self, creator: &str, function: Handle, fields: &[(&CStr, [Handle; 3])]) -> Outcome<Handle> {
        let Ceed { library, handle, .. } = self.ceed;
        // SAFETY: the caller's promise, and both creators have this signature.
        unsafe {
            let create =
                library.get::<unsafe extern "C" fn(Handle, Handle, Handle, Handle, &mut Handle) -> c_int>(creator)?;
            let operator = self.make("Operator", |own| create(*handle, function, null_mut(), null_mut(), own));
            for &(name, [restriction, basis, vector]) in fields {
                ceed!(library, CeedOperatorSetField(operator => Handle, name.as_ptr() => *const c_char, restriction => Handle, basis => Handle, vector => Handle));
            }
            Ok(operator)
        }
    }

    /// The restriction and the vector of values at arbitrary points.
    fn at_points(&mut self, counts: &[usize], values: &[T], components: usize) -> [Handle; 2] {
        let (Ceed { library, handle, .. }, points, mut offsets) =
            (self.ceed, (values.len() / components) as c_int, vec![counts.len() as c_int + 1]);
        counts.iter().for_each(|&count| offsets.push(offsets[offsets.len() - 1] + count as c_int));
        offsets.extend(0..points);
        // SAFETY: the offsets are as libCEED wants them, and are copied.
        let restriction = self.make("ElemRestriction", |own| unsafe {
            ceed!(library, CeedElemRestrictionCreateAtPoints(
                *handle => Handle, counts.len() as c_int => c_int, points => c_int, components as c_int => c_int, values.len() => usize,
                0 => c_int, 0 => c_int, offsets.as_ptr() => *const c_int, own => &mut Handle
            ))
        });
        [restriction, self.vector(values.len(), Some(values))]
    }

    /// The restriction and the vector of the point data, in the order that the backend likes.
    fn stored(&mut self, problem: &Problem<T>) -> Outcome<[Handle; 2]> {
        let ceed @ Ceed { library, handle, .. } = self.ceed;
        let (shape, strides) = problem.at_points(problem.data_size());
        // SAFETY: the arrays are as long as their shapes say.
        unsafe {
            let (given, liked) =
                (strides.map(|stride| stride as c_int), *library.get::<*const c_int>("CEED_STRIDES_BACKEND")?);
            let [from, to] = [given.as_ptr(), liked].map(|strides| self.make("ElemRestriction", |own| ceed!(library, CeedElemRestrictionCreateStrided(
                *handle => Handle, shape.elements as c_int => c_int, shape.size as c_int => c_int, shape.components as c_int => c_int,
                shape.len => usize, strides => *const c_int, own => &mut Handle
            ))));
            let [source, elements, target] =
                [Some(&problem.data[..]), None, None].map(|values| self.vector(shape.len, values));
            ceed!(library, CeedVectorSetValue(target => Handle, T::zero() => T));
            for (restriction, transposed, input, output) in [(from, 0, source, elements), (to, 1, elements, target)] {
                ceed!(library, CeedElemRestrictionApply(
                    restriction => Handle, transposed => c_int, input => Handle, output => Handle, ceed.immediate => Handle
                ));
            }
            Ok([to, target])
        }
    }

    fn part(&mut self, problem: &Problem<T>) -> Outcome<Handle> {
        let (ceed @ Ceed { library, handle, .. }, shape) = (self.ceed, problem.basis.shape());
        let [elements, size, components] =
            [problem.shape.elements, problem.shape.size, shape.components].map(|size| size as c_int);
        // SAFETY: the arrays are as long as their shapes say, and are copied.
        unsafe {
            macro_rules! restriction {
                ($function:ident $(, $extra:expr => $type:ty)?) => {
                    self.make("ElemRestriction", |own| ceed!(library, $function(
                        *handle => Handle, elements => c_int, size => c_int, components => c_int, 1 => c_int, problem.shape.len => usize, 0 => c_int,
                        0 => c_int, problem.offsets.as_ptr() => *const u32, $($extra => $type,)? own => &mut Handle
                    )))
                };
            }
            let flips = |rows: &[i8]| rows.chunks(3).map(|row| row[1] < 0).collect::<Vec<bool>>();
            let nodes = match &problem.orientation {
                None => restriction!(CeedElemRestrictionCreate),
                Some(rows) if rows.chunks(3).all(|row| row[0] == 0 && row[2] == 0) => {
                    restriction!(CeedElemRestrictionCreateOriented, flips(rows).as_ptr() => *const bool)
                }
                Some(rows) => restriction!(CeedElemRestrictionCreateCurlOriented, rows.as_ptr() => *const i8),
            };
            if self.task.only_restricts() {
                return Ok(nodes);
            }
            type CreateDense<T> = unsafe extern "C" fn(
                Handle,
                c_int,
                c_int,
                c_int,
                c_int,
                *const T,
                *const T,
                *const T,
                *const T,
                &mut Handle,
            ) -> c_int;
            let creator =
                if problem.basis.family() == Family::H1 { "CeedBasisCreateH1" } else { "CeedBasisCreateHcurl" };
            let (create, arrays) = (library.get::<CreateDense<T>>(creator)?, arrays::<T>(&problem.basis));
            let [interp, derivative, points, weights] = arrays.each_ref().map(|array| array.as_ptr());
            let basis = self.make("Basis", |own| match problem.basis.kind() {
                BasisKind::Tensor => (*own = ceed.basis(shape, Quadrature::Gauss), 0).1,
                _ => create(
                    *handle,
                    TETRAHEDRON,
                    components,
                    size,
                    shape.q as c_int,
                    interp,
                    derivative,
                    points,
                    weights,
                    own,
                ),
            });

            let &Compiled { pointer, ref path, .. } = self.function;
            let source = CString::new([path.as_bytes(), b":", Compiled::NAME.to_bytes()].concat())?;
            let function = self.make("QFunction", |own| {
                ceed!(library, CeedQFunctionCreateInterior(*handle => Handle, 1 => c_int, pointer => Handle, source.as_ptr() => *const c_char, own => &mut Handle))
            });
            let (values, mode) = (problem.field_size() as c_int, problem.mode.modes().bits());
            ceed!(library, CeedQFunctionAddInput(function => Handle, c"u".as_ptr() => *const c_char, values => c_int, mode => u32));
            ceed!(library, CeedQFunctionAddInput(function => Handle, c"data".as_ptr() => *const c_char, problem.data_size() as c_int => c_int, 0 => u32));
            ceed!(library, CeedQFunctionAddOutput(function => Handle, c"v".as_ptr() => *const c_char, values => c_int, mode => u32));

            let (creator, [points, data]) = match &problem.particles {
                Some(particles) => (
                    "CeedOperatorCreateAtPoints",
                    self.at_points(&particles.counts, &problem.data, problem.data_size()),
                ),
                None => ("CeedOperatorCreate", self.stored(problem)?),
            };
            let (unknown, data) = (
                [nodes, basis, ceed.sentinel("CEED_VECTOR_ACTIVE")?],
                [points, ceed.sentinel("CEED_BASIS_NONE")?, data],
            );
            let operator = self.operator(creator, function, &[(c"u", unknown), (c"data", data), (c"v", unknown)])?;
            if let Some(particles) = &problem.particles {
                let [places, coordinates] = self.at_points(&particles.counts, &particles.coordinates, 3);
                ceed!(library, CeedOperatorAtPointsSetPoints(operator => Handle, places => Handle, coordinates => Handle));
            }
            Ok(operator)
        }
    }
}

impl<T: Scalar> Job<T> for InCeed<'_, T> {
    fn create(&mut self) -> Outcome {
        let Ceed { library, handle, .. } = self.ceed;
        let parts = self.parts.iter().map(|own| self.part(own)).collect::<Outcome<Vec<_>>>()?;
        self.operator = parts[0];
        if parts.len() > 1 {
            // SAFETY: the handles are alive.
            unsafe {
                self.operator = self.make(
                    "Operator",
                    |own| ceed!(library, CeedOperatorCreateComposite(*handle => Handle, own => &mut Handle)),
                );
                for part in parts {
                    ceed!(library, CeedOperatorCompositeAddSub(self.operator => Handle, part => Handle));
                }
            }
        }
        Ok(())
    }

    fn apply(&self) -> Outcome {
        let Self { ceed, operator, vectors: [input, output], .. } = *self;
        // SAFETY: the handles are alive.
        unsafe {
            let now = ceed.immediate;
            match self.task {
                Task::Apply => {
                    ceed!(ceed.library, CeedOperatorApply(operator => Handle, input => Handle, output => Handle, now => Handle))
                }
                Task::Share => {
                    ceed!(ceed.library, CeedOperatorApplyAdd(operator => Handle, input => Handle, output => Handle, now => Handle))
                }
                Task::Diagonal => {
                    ceed!(ceed.library, CeedOperatorLinearAssembleDiagonal(operator => Handle, output => Handle, now => Handle))
                }
                Task::Gather | Task::Scatter => {
                    let transposed = c_int::from(self.task == Task::Scatter);
                    if transposed == 1 {
                        ceed!(ceed.library, CeedVectorSetValue(output => Handle, T::zero() => T));
                    }
                    ceed!(ceed.library, CeedElemRestrictionApply(operator => Handle, transposed => c_int, input => Handle, output => Handle, now => Handle))
                }
                Task::Assemble => ceed!(ceed.library, CeedOperatorLinearAssemble(operator => Handle, output => Handle)),
            }
        };
        Ok(())
    }

    fn poison(&self) -> Outcome {
        // SAFETY: the vector is alive.
        unsafe { self.ceed.poison::<T>(self.vectors[1]) };
        Ok(())
    }

    fn with_output(&self, inspect: &dyn Fn(&[T]) -> Outcome<f64>) -> Outcome<f64> {
        // SAFETY: the output has this length.
        unsafe { self.ceed.inspect(self.vectors[1], self.task.output_len(self.problem), inspect) }
    }
}

impl<T> Drop for InCeed<'_, T> {
    fn drop(&mut self) {
        // SAFETY: each handle is alive, and is listed once.
        self.objects.iter().rev().for_each(|&(kind, handle)| unsafe { self.ceed.destroy(kind, handle) });
    }
}

// SAFETY: `Shared` gives each part, with its own `Ceed`, to one thread at a time.
unsafe impl<T> Sync for InCeed<'_, T> {}

/// As Palace does with OpenMP: a `Ceed` for each thread, all adding into one array.
pub struct Shared<'a, T> {
    parts: Vec<InCeed<'a, T>>,
    sum: UnsafeCell<Vec<T>>,
}

impl<'a, T: Scalar> Shared<'a, T> {
    pub fn new(ceeds: &'a [Ceed], function: &'a Compiled, problem: &'a Problem<T>, shares: &'a [Problem<T>]) -> Self {
        let part = |(ceed, share)| InCeed::new(ceed, function, problem, share, Task::Share);
        let parts: Vec<_> = ceeds.iter().zip(shares.chunks(1)).map(part).collect();
        let mut sum = vec![T::zero(); problem.input.len()];
        for InCeed { ceed, vectors: [_, output], .. } in &parts {
            // SAFETY: the array has the vector's length, and is dropped after it.
            unsafe {
                ceed!(ceed.library, CeedVectorSetArray(*output => Handle, 0 => c_int, 1 => c_int, sum.as_mut_ptr() => *mut T))
            };
        }
        Self { parts, sum: sum.into() }
    }
}

impl<T: Scalar> Job<T> for Shared<'_, T> {
    fn create(&mut self) -> Outcome {
        self.parts.iter_mut().try_for_each(Job::create)
    }

    fn apply(&self) -> Outcome {
        std::thread::scope(|scope| {
            let others: Vec<_> = self.parts[1..].iter().map(|part| scope.spawn(|| part.apply())).collect();
            others.into_iter().fold(self.parts[0].apply(), |outcome, other| {
                outcome.and(other.join().expect("the panic was reported"))
            })
        })
    }

    /// A sum starts from zeros.
    fn poison(&self) -> Outcome {
        // SAFETY: no call is running.
        unsafe { (*self.sum.get()).fill(T::zero()) };
        Ok(())
    }

    fn with_output(&self, inspect: &dyn Fn(&[T]) -> Outcome<f64>) -> Outcome<f64> {
        // SAFETY: no call is running.
        inspect(unsafe { &*self.sum.get() })
    }
}
