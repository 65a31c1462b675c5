//! A problem through sumfact's Rust and C interfaces.

use std::ffi::{c_char, c_int};
use std::ptr::null_mut;
use std::sync::Arc;

use sumfact::{
    BasisKind, Context, DenseShape, Family, FieldMode, Layout, Operand, Operator, Points, Quadrature, Restriction,
    RestrictionShape, RestrictionSpec, Scalar, ScalarType, Signature, Vector,
};

use crate::case::Task;
use crate::function::{self, Compiled};
use crate::in_ceed::arrays;
use crate::problem::Problem;
use crate::support::Outcome;
use crate::support::c::{self, Handle, check};
use crate::support::harness::Job;

pub struct InRust<'a, T> {
    parts: &'a [Problem<T>],
    task: Task,
    operator: Operator,
    restriction: Option<Restriction>,
    vectors: [Vector; 2],
}

impl<'a, T: Scalar> InRust<'a, T> {
    pub fn new(context: &Context, problem: &Problem<T>, parts: &'a [Problem<T>], task: Task) -> Outcome<Self> {
        let vectors = [context.vector_from(&problem.input)?, context.vector(T::TYPE, task.output_len(problem))?];
        Ok(Self { parts, task, operator: Operator::composite([]), restriction: None, vectors })
    }

    pub fn into_output(self) -> Vector {
        let [_, output] = self.vectors;
        output
    }

    fn nodes(&self, problem: &Problem<T>) -> Outcome<Restriction> {
        let mut nodes = RestrictionSpec::offsets(problem.shape, 1, &problem.offsets[..])?;
        if let Some(rows) = &problem.orientation {
            nodes = nodes.curl_oriented(rows)?;
        }
        Ok(self.vectors[0].context().restriction(nodes)?)
    }

    fn part(&self, problem: &Problem<T>) -> Outcome<Operator> {
        let context = self.vectors[0].context();
        let unknown = Operand::active(&self.nodes(problem)?).with_basis(&context.basis(problem.basis.clone()));
        let at_points = |values: &[T], components: usize| -> Outcome<Operand> {
            let (shape, strides) = problem.at_points(components);
            Ok(Operand::passive(
                &context.restriction(RestrictionSpec::strided(shape, strides)?)?,
                &Arc::new(context.vector_from(values)?),
            ))
        };
        let signature = (Signature::default().input("u", problem.field_size(), problem.mode))
            .input("data", problem.data_size(), FieldMode::None)
            .output("v", problem.field_size(), problem.mode);
        let function = function::in_rust(context, signature, problem)?;
        let mut builder = Operator::builder(&function).field("u", unknown.clone()).field("v", unknown);
        if let Some(particles) = &problem.particles {
            builder = builder.at_points(&Points::new(&particles.counts)?, at_points(&particles.coordinates, 3)?);
        }
        Ok(builder.field("data", at_points(&problem.data, problem.data_size())?).build()?)
    }
}

impl<T: Scalar> Job<T> for InRust<'_, T> {
    fn create(&mut self) -> Outcome {
        if self.task.only_restricts() {
            return self.nodes(&self.parts[0]).map(|nodes| self.restriction = Some(nodes));
        }
        self.operator = Operator::composite(&self.parts.iter().map(|own| self.part(own)).collect::<Outcome<Vec<_>>>()?);
        Ok(())
    }

    fn apply(&self) -> Outcome {
        let ([input, output], nodes) = (&self.vectors, || self.restriction.as_ref().expect("it was created"));
        Ok(match self.task {
            Task::Apply | Task::Share => self.operator.apply(input, output),
            Task::Diagonal => self.operator.diagonal(output),
            Task::Assemble => self.operator.assemble(output),
            Task::Gather => nodes().gather(Layout::ElementMajor, input, output),
            Task::Scatter => nodes().scatter(Layout::ElementMajor, input, output),
        }?)
    }

    fn poison(&self) -> Outcome {
        Ok(self.vectors[1].fill(f64::NAN)?)
    }

    fn with_output(&self, inspect: &dyn Fn(&[T]) -> Outcome<f64>) -> Outcome<f64> {
        inspect(&self.vectors[1].read()?)
    }
}

const TRANSPOSE: u32 = 256;

#[repr(C)]
struct CField(*const c_char, usize, FieldMode);

#[repr(C)]
struct COperand(*const c_char, [Handle; 3]);

#[repr(C)]
struct CFields(*const CField, usize);

#[repr(C)]
struct CInfo {
    lists: [CFields; 2],
    vector_length: usize,
    pointer: Handle,
    source: [*const c_char; 2],
    settings: [usize; 4],
}

unsafe extern "C" {
    fn sumfact_basis_create_dense(
        context: Handle,
        scalar: ScalarType,
        family: Family,
        shape: DenseShape,
        interp: Handle,
        derivative: Handle,
        points: Handle,
        weights: Handle,
        result: &mut Handle,
    ) -> c_int;
    fn sumfact_restriction_create_curl_oriented(base: Handle, rows: *const i8, result: &mut Handle) -> c_int;
    fn sumfact_restriction_create_strided(
        context: Handle,
        shape: RestrictionShape,
        node: usize,
        component: usize,
        element: usize,
        result: &mut Handle,
    ) -> c_int;
    fn sumfact_function_create(context: Handle, scalar: ScalarType, info: &CInfo, result: &mut Handle) -> c_int;
    fn sumfact_function_destroy(function: Handle) -> c_int;
    fn sumfact_points_create(
        counts: *const usize,
        elements: usize,
        pitch: usize,
        flags: u32,
        result: &mut Handle,
    ) -> c_int;
    fn sumfact_points_destroy(points: Handle) -> c_int;
    fn sumfact_operator_create(function: Handle, operands: *const COperand, count: usize, result: &mut Handle)
    -> c_int;
    fn sumfact_operator_create_at_points(
        function: Handle,
        operands: *const COperand,
        count: usize,
        points: Handle,
        restriction: Handle,
        coordinates: Handle,
        result: &mut Handle,
    ) -> c_int;
    fn sumfact_operator_create_composite(parts: *const Handle, count: usize, result: &mut Handle) -> c_int;
    safe fn sumfact_restriction_apply(
        restriction: Handle,
        flags: u32,
        layout: Layout,
        input: Handle,
        output: Handle,
    ) -> c_int;
    safe fn sumfact_operator_assemble(operator: Handle, values: Handle) -> c_int;
}

fn made(create: impl FnOnce(&mut Handle) -> c_int) -> Outcome<Handle> {
    let mut handle = null_mut();
    check(create(&mut handle)).map(|()| handle)
}

pub struct InC<'a, T> {
    problem: &'a Problem<T>,
    parts: &'a [Problem<T>],
    task: Task,
    function: &'a Compiled,
    context: Handle,
    operator: Handle,
    restriction: Handle,
    vectors: [Handle; 2],
}

impl<'a, T: Scalar> InC<'a, T> {
    pub fn new(
        context: Handle,
        function: &'a Compiled,
        problem: &'a Problem<T>,
        parts: &'a [Problem<T>],
        task: Task,
    ) -> Outcome<Self> {
        let input = c::vector(context, problem.input.len(), Some(&problem.input))?;
        let vectors = [input, c::vector::<T>(context, task.output_len(problem), None)?];
        Ok(Self { problem, parts, task, function, context, operator: null_mut(), restriction: null_mut(), vectors })
    }

    fn nodes(&self, problem: &Problem<T>) -> Outcome<Handle> {
        // SAFETY: the arrays are as long as the shape says.
        unsafe {
            let plain = made(|own| {
                c::sumfact_restriction_create(self.context, problem.shape, 1, problem.offsets.as_ptr(), own)
            })?;
            let Some(rows) = &problem.orientation else { return Ok(plain) };
            let oriented = made(|own| sumfact_restriction_create_curl_oriented(plain, rows.as_ptr(), own));
            check(c::sumfact_restriction_destroy(plain)).and(oriented)
        }
    }

    fn part(&self, problem: &Problem<T>) -> Outcome<Handle> {
        let Self { context, function: compiled, .. } = *self;
        // SAFETY: the arrays are as long as their shapes say, and each handle is destroyed once.
        unsafe {
            let (nodes, shape) = (self.nodes(problem)?, problem.basis.shape());
            let basis = made(|own| match problem.basis.kind() {
                BasisKind::Dense { family, dim } => {
                    let (mut arrays, shape) = (
                        arrays::<T>(&problem.basis),
                        DenseShape { dim, components: shape.components, nodes: shape.p, points: shape.q },
                    );
                    let [interp, derivative, points, weights] =
                        arrays.each_mut().map(|array| array.as_mut_ptr().cast());
                    sumfact_basis_create_dense(
                        context,
                        T::TYPE,
                        family,
                        shape,
                        interp,
                        derivative,
                        points,
                        weights,
                        own,
                    )
                }
                _ => c::sumfact_basis_create_lagrange(context, T::TYPE, shape, Quadrature::Gauss, own),
            })?;
            let at_points = |values: &[T], components: usize| -> Outcome<[Handle; 2]> {
                let (shape, [node, component, element]) = problem.at_points(components);
                let restriction =
                    made(|own| sumfact_restriction_create_strided(context, shape, node, component, element, own))?;
                Ok([restriction, c::vector(context, values.len(), Some(values))?])
            };
            let ([u, data, v], [points, values]) =
                ([c"u", c"data", c"v"].map(|name| name.as_ptr()), at_points(&problem.data, problem.data_size())?);
            let size = problem.field_size();
            let fields = [
                CField(u, size, problem.mode),
                CField(data, problem.data_size(), FieldMode::None),
                CField(v, size, problem.mode),
            ];
            let (lists, source) = (
                [CFields(fields.as_ptr(), 2), CFields(&raw const fields[2], 1)],
                [compiled.path.as_ptr(), Compiled::NAME.as_ptr()],
            );
            let info = CInfo { lists, vector_length: 1, pointer: compiled.pointer, source, settings: [0; 4] };
            let (function, unknown) =
                (made(|own| sumfact_function_create(context, T::TYPE, &info, own))?, [nodes, basis, null_mut()]);
            let operands = [COperand(u, unknown), COperand(data, [points, null_mut(), values]), COperand(v, unknown)];

            let [mut set, mut places, mut coordinates] = [null_mut(); 3];
            if let Some(particles) = &problem.particles {
                set = made(|own| sumfact_points_create(particles.counts.as_ptr(), particles.counts.len(), 0, 0, own))?;
                [places, coordinates] = at_points(&particles.coordinates, 3)?;
            }
            let operator = made(|own| match set.is_null() {
                true => sumfact_operator_create(function, operands.as_ptr(), 3, own),
                false => {
                    sumfact_operator_create_at_points(function, operands.as_ptr(), 3, set, places, coordinates, own)
                }
            })?;
            let restrictions = [nodes, points, places].map(|own| c::sumfact_restriction_destroy(own));
            let others =
                [c::sumfact_basis_destroy(basis), sumfact_function_destroy(function), sumfact_points_destroy(set)];
            restrictions
                .into_iter()
                .chain(others)
                .chain([values, coordinates].map(|own| c::sumfact_vector_destroy(own)))
                .try_for_each(check)
                .map(|()| operator)
        }
    }
}

impl<T: Scalar> Job<T> for InC<'_, T> {
    fn create(&mut self) -> Outcome {
        if self.task.only_restricts() {
            return self.nodes(self.problem).map(|nodes| self.restriction = nodes);
        }
        let parts = self.parts.iter().map(|own| self.part(own)).collect::<Outcome<Vec<_>>>()?;
        // SAFETY: the list has that many handles.
        self.operator = made(|own| unsafe { sumfact_operator_create_composite(parts.as_ptr(), parts.len(), own) })?;
        parts.into_iter().try_for_each(|part| check(c::sumfact_operator_destroy(part)))
    }

    fn apply(&self) -> Outcome {
        let Self { operator, restriction, vectors: [input, output], .. } = *self;
        check(match self.task {
            Task::Apply | Task::Share => c::sumfact_operator_apply(operator, 0, input, output),
            Task::Diagonal => c::sumfact_operator_diagonal(operator, 0, output),
            Task::Assemble => sumfact_operator_assemble(operator, output),
            Task::Gather => sumfact_restriction_apply(restriction, 0, Layout::ElementMajor, input, output),
            Task::Scatter => sumfact_restriction_apply(restriction, TRANSPOSE, Layout::ElementMajor, input, output),
        })
    }

    fn poison(&self) -> Outcome {
        check(c::sumfact_vector_fill(self.vectors[1], f64::NAN.into()))
    }

    fn with_output(&self, inspect: &dyn Fn(&[T]) -> Outcome<f64>) -> Outcome<f64> {
        // SAFETY: the output has this length.
        unsafe { c::inspect(self.vectors[1], self.task.output_len(self.problem), inspect) }
    }
}

impl<T> Drop for InC<'_, T> {
    fn drop(&mut self) {
        assert_eq!(c::sumfact_restriction_destroy(self.restriction), 0);
        c::destroy_job(self.operator, self.vectors);
    }
}
