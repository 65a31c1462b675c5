//! One problem, set up through each interface.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::null_mut;

use sumfact::{Operator, Scalar, Vector};

use crate::ceed;
use crate::problem::Problem;
use crate::support::Outcome;
use crate::support::c::{self, Handle, Pair, check};
use crate::support::ceed::Ceed;
use crate::support::harness::{Interface, Job};
use crate::support::nodes::Nodes;

struct InRust<'a, T> {
    problem: &'a Problem<T>,
    is_diagonal: bool,
    operator: Operator,
    vectors: [Vector; 2],
}

impl<T: Scalar> Job<T> for InRust<'_, T> {
    fn create(&mut self) -> Outcome {
        self.operator = self.problem.built_in(self.vectors[0].context())?;
        Ok(())
    }

    fn apply(&self) -> Outcome {
        let [input, output] = &self.vectors;
        Ok(if self.is_diagonal { self.operator.diagonal(output) } else { self.operator.apply(input, output) }?)
    }

    fn poison(&self) -> Outcome {
        Ok(self.vectors[1].fill(f64::NAN)?)
    }

    fn with_output(&self, inspect: &dyn Fn(&[T]) -> Outcome<f64>) -> Outcome<f64> {
        inspect(&self.vectors[1].read()?)
    }
}

struct InC<'a, T> {
    problem: &'a Problem<T>,
    is_diagonal: bool,
    context: Handle,
    operator: Handle,
    vectors: [Handle; 2],
}

impl<T: Scalar> Job<T> for InC<'_, T> {
    fn create(&mut self) -> Outcome {
        let Self { problem, context, .. } = *self;
        let space = |nodes: &Nodes| -> Outcome<[Handle; 2]> {
            let (mut restriction, mut basis) = (null_mut(), null_mut());
            // SAFETY: the offsets are as many as the shape says.
            check(unsafe {
                c::sumfact_restriction_create(context, nodes.shape, 1, nodes.offsets.as_ptr(), &mut restriction)
            })?;
            check(c::sumfact_basis_create_lagrange(context, T::TYPE, nodes.basis, problem.quadrature, &mut basis))?;
            Ok([restriction, basis])
        };
        let (spaces, coordinates) = (
            [space(&problem.vertices)?, space(&problem.unknown)?],
            c::vector(context, problem.coordinates.len(), Some(&problem.coordinates))?,
        );
        let [mesh, unknown] = spaces.map(|[restriction, basis]| Pair(restriction, basis));
        check(c::sumfact_operator_create_model(
            (!problem.is_mass).into(),
            &Pair(1.0, null_mut()),
            mesh,
            coordinates,
            unknown,
            &mut self.operator,
        ))?;
        for [restriction, basis] in spaces {
            check(c::sumfact_restriction_destroy(restriction)).and(check(c::sumfact_basis_destroy(basis)))?;
        }
        check(c::sumfact_vector_destroy(coordinates))
    }

    fn apply(&self) -> Outcome {
        let Self { operator, vectors: [input, output], .. } = *self;
        check(if self.is_diagonal {
            c::sumfact_operator_diagonal(operator, 0, output)
        } else {
            c::sumfact_operator_apply(operator, 0, input, output)
        })
    }

    fn poison(&self) -> Outcome {
        check(c::sumfact_vector_fill(self.vectors[1], f64::NAN.into()))
    }

    fn with_output(&self, inspect: &dyn Fn(&[T]) -> Outcome<f64>) -> Outcome<f64> {
        // SAFETY: the output has this length.
        unsafe { c::inspect(self.vectors[1], self.problem.input.len(), inspect) }
    }
}

impl<T> Drop for InC<'_, T> {
    fn drop(&mut self) {
        c::destroy_job(self.operator, self.vectors);
    }
}

struct InCeed<'a, T> {
    problem: &'a Problem<T>,
    ceed: &'a Ceed,
    is_diagonal: bool,
    operator: Handle,
    vectors: [Handle; 2],
}

impl<T: Scalar> InCeed<'_, T> {
    /// # Safety
    /// The fields' restrictions, bases and vectors are alive.
    unsafe fn gallery_operator(&self, name: &str, fields: [(&CStr, [Handle; 3]); 3]) -> Outcome<Handle> {
        let (Ceed { library, handle, .. }, mut function, mut operator) = (self.ceed, null_mut(), null_mut());
        // SAFETY: the caller's promise.
        unsafe {
            ceed!(library, CeedQFunctionCreateInteriorByName(*handle => Handle, CString::new(name)?.as_ptr() => *const c_char, &mut function => &mut Handle));
            ceed!(library, CeedOperatorCreate(*handle => Handle, function => Handle, null_mut() => Handle, null_mut() => Handle, &mut operator => &mut Handle));
            for (name, [restriction, basis, vector]) in fields {
                ceed!(library, CeedOperatorSetField(operator => Handle, name.as_ptr() => *const c_char, restriction => Handle, basis => Handle, vector => Handle));
            }
            self.ceed.destroy("QFunction", function);
        }
        Ok(operator)
    }
}

impl<T: Scalar> Job<T> for InCeed<'_, T> {
    fn create(&mut self) -> Outcome {
        let (Self { problem, ceed, .. }, dim) = (&*self, self.problem.unknown.basis.dim);
        // SAFETY: the arrays are as long as their shapes say, and each handle is destroyed once.
        unsafe {
            let [[x_nodes, x_basis], [u_nodes, u_basis]] = [&problem.vertices, &problem.unknown].map(|Nodes { basis, shape, offsets }| {
                let mut restriction = null_mut();
                ceed!(ceed.library, CeedElemRestrictionCreate(
                    ceed.handle => Handle, shape.elements as c_int => c_int, shape.size as c_int => c_int, shape.components as c_int => c_int,
                    1 => c_int, shape.len => usize, 0 => c_int, 0 => c_int, offsets.as_ptr() => *const u32, &mut restriction => &mut Handle
                ));
                [restriction, ceed.basis(*basis, problem.quadrature)]
            });
            let (mut points, strides) = (null_mut(), *ceed.library.get::<*const c_int>("CEED_STRIDES_BACKEND")?);
            ceed!(ceed.library, CeedElemRestrictionCreateStrided(
                ceed.handle => Handle, problem.unknown.shape.elements as c_int => c_int, problem.unknown.basis.points() as c_int => c_int,
                problem.data_size() as c_int => c_int, problem.data_len() => usize, strides => *const c_int, &mut points => &mut Handle
            ));
            let (x, data) = (
                ceed.vector(problem.coordinates.len(), Some(&problem.coordinates)),
                ceed.vector::<T>(problem.data_len(), None),
            );
            let (active, no_basis) = (ceed.sentinel("CEED_VECTOR_ACTIVE")?, ceed.sentinel("CEED_BASIS_NONE")?);
            let weights = [ceed.sentinel("CEED_ELEMRESTRICTION_NONE")?, x_basis, ceed.sentinel("CEED_VECTOR_NONE")?];

            let (family, [u, v]) = if problem.is_mass { ("Mass", [c"u", c"v"]) } else { ("Poisson", [c"du", c"dv"]) };
            let fields =
                [(c"dx", [x_nodes, x_basis, active]), (c"weights", weights), (c"qdata", [points, no_basis, active])];
            let setup = self.gallery_operator(&format!("{family}{dim}DBuild"), fields)?;
            ceed!(ceed.library, CeedOperatorApply(setup => Handle, x => Handle, data => Handle, ceed.immediate => Handle));
            let prefix = if problem.unknown.shape.components == 3 { "Vector3" } else { "" };
            let name =
                if problem.is_mass { format!("{prefix}MassApply") } else { format!("{prefix}Poisson{dim}DApply") };
            let operator = self.gallery_operator(
                &name,
                [
                    (u, [u_nodes, u_basis, active]),
                    (c"qdata", [points, no_basis, data]),
                    (v, [u_nodes, u_basis, active]),
                ],
            )?;

            let made = [
                ("Operator", &[setup][..]),
                ("Vector", &[x, data]),
                ("Basis", &[x_basis, u_basis]),
                ("ElemRestriction", &[x_nodes, u_nodes, points]),
            ];
            made.iter().for_each(|(kind, handles)| handles.iter().for_each(|&handle| ceed.destroy(kind, handle)));
            self.operator = operator;
        }
        Ok(())
    }

    fn apply(&self) -> Outcome {
        let Self { operator, ceed: &Ceed { immediate, .. }, vectors: [input, output], .. } = *self;
        // SAFETY: the handles are alive.
        unsafe {
            match self.is_diagonal {
                true => {
                    ceed!(self.ceed.library, CeedOperatorLinearAssembleDiagonal(operator => Handle, output => Handle, immediate => Handle))
                }
                false => {
                    ceed!(self.ceed.library, CeedOperatorApply(operator => Handle, input => Handle, output => Handle, immediate => Handle))
                }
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
        unsafe { self.ceed.inspect(self.vectors[1], self.problem.input.len(), inspect) }
    }
}

impl<T> Drop for InCeed<'_, T> {
    fn drop(&mut self) {
        for (kind, handle) in [("Operator", self.operator), ("Vector", self.vectors[0]), ("Vector", self.vectors[1])] {
            // SAFETY: each handle is null or alive.
            unsafe { self.ceed.destroy(kind, handle) };
        }
    }
}

pub fn job<'a, T: Scalar>(
    interface: &'a Interface,
    problem: &'a Problem<T>,
    is_diagonal: bool,
) -> Outcome<Box<dyn Job<T> + 'a>> {
    let (input, len) = (Some(&problem.input[..]), problem.input.len());
    Ok(match interface {
        Interface::Rust(context) => {
            let vectors = [context.vector_from(&problem.input)?, context.vector(T::TYPE, len)?];
            vectors[0].sync(context.memory())?;
            Box::new(InRust { problem, is_diagonal, operator: Operator::composite([]), vectors })
        }
        &Interface::C(context) => {
            let vectors = [c::vector(context, len, input)?, c::vector::<T>(context, len, None)?];
            Box::new(InC { problem, is_diagonal, context, operator: null_mut(), vectors })
        }
        Interface::Ceed(ceed) => {
            let vectors = [ceed.vector(len, input), ceed.vector::<T>(len, None)];
            Box::new(InCeed { problem, ceed, is_diagonal, operator: null_mut(), vectors })
        }
    })
}
