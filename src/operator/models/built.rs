//! A built-in operator's geometry: inspecting the mesh, and choosing between storing and recomputing.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::physics::*;
use super::{Coefficient, Mesh, Model, Space};
use crate::basis::Basis;
use crate::context::Context;
use crate::error::{Result, error};
use crate::function::Function;
use crate::host_buffer::collected;
use crate::log::log;
use crate::once::OnceTry;
use crate::operator::part::Part;
use crate::operator::standalone::Restack;
use crate::operator::{Operand, Operator};
use crate::restriction::Restriction;
use crate::scalar::{Scalar, ScalarType, with_scalar};
use crate::spec::{FieldMode, RestrictionShape, RestrictionSpec, Signature};
use crate::vector::Vector;

/// Finds a mesh's inverted elements, and those that are not affine.
struct Inspector {
    passes: [Operator; 2],
    /// How many points of each element are of either kind.
    flags: Arc<Vector>,
}

/// The operator for one kind of geometry.
struct Form {
    geometry: Geometry,
    /// Fills the stored geometry, if there is any.
    setup: Operator,
    part: Arc<Part>,
}

/// What a built-in operator keeps, so that a mesh that moves costs no new kernels.
#[derive(Default)]
struct State {
    inspector: OnceLock<Inspector>,
    form: Option<Form>,
    /// The version of the coordinates that the form was set up for.
    version: Option<u64>,
}

/// A model on a mesh.
pub(in crate::operator) struct Built {
    model: Model,
    mesh: Mesh,
    space: Space,
    /// For a subset: the number of each element in the whole mesh, and how many that has.
    origin: Option<(Vec<usize>, usize)>,
    state: Mutex<State>,
}

impl Built {
    pub(super) fn new(model: Model, mesh: &Mesh, space: &Space) -> Self {
        Self { model, mesh: mesh.clone(), space: space.clone(), origin: None, state: Mutex::default() }
    }

    /// The model on the listed elements, with geometry of their own.
    pub(in crate::operator) fn subset(&self, elements: &[usize]) -> Result<Self> {
        let select = |own: &Space| -> Result<Space> {
            Ok(Space { restriction: own.restriction.select(elements, false)?, basis: own.basis.clone() })
        };
        let mesh = Mesh { space: select(&self.mesh.space)?, coordinates: self.mesh.coordinates.clone() };
        let all = self.origin.as_ref().map_or(self.elements(), |origin| origin.1);
        let origin = Some((collected(elements.iter().map(|&element| self.number(element)))?, all));
        let built = Self { origin, ..Self::new(self.model.clone(), &mesh, &select(&self.space)?) };
        built.current().map(|_| built)
    }

    fn number(&self, element: usize) -> usize {
        self.origin.as_ref().map_or(element, |(numbers, _)| numbers[element])
    }

    /// The restriction of a coefficient, which has values for the whole mesh.
    fn per_point(&self) -> Result<Restriction> {
        let all = |elements| self.context().restriction(RestrictionSpec::contiguous(elements, self.points(), 1)?);
        match &self.origin {
            Some((numbers, elements)) => all(*elements)?.select(numbers, true),
            None => all(self.elements()),
        }
    }

    /// The part, for the coordinates as they are now.
    pub(in crate::operator) fn current(&self) -> Result<Arc<Part>> {
        let (mut state, version) = (self.state.lock(), Some(self.mesh.coordinates.version()));
        if state.version != version {
            match self.space.basis.spec().dim() {
                1 => self.refresh::<1>(&mut state),
                2 => self.refresh::<2>(&mut state),
                _ => self.refresh::<3>(&mut state),
            }?;
            // Most meshes never move.
            if std::mem::replace(&mut state.version, version).is_none() {
                state.inspector.take();
            }
        }
        Ok(state.form.as_ref().expect("refreshed").part.clone())
    }

    fn refresh<const D: usize>(&self, state: &mut State) -> Result<()> {
        let is_affine = state.inspector.get_or_try(|| self.inspector::<D>())?.run(|element| self.number(element))?;
        let is_trilinear = D == 3 && self.mesh.space.basis.spec().shape().nodes() == 8;
        // One stored value is cheaper to read than any Jacobian is to compute. Eight points do not repay eight corners.
        let geometry = match self.model {
            _ if is_affine => Geometry::Affine,
            Model::Mass { .. } => Geometry::Stored,
            _ if is_trilinear && self.points() > 8 && !self.space.basis.spec().is_dense() => Geometry::Recomputed,
            _ => Geometry::Stored,
        };
        let form = match (state.form.take().filter(|form| form.geometry == geometry), &self.model) {
            (Some(form), _) => form,
            (_, Model::Mass { density }) => self.form::<D, MASS>(geometry, [density; 2])?,
            (_, Model::Diffusion { conductivity }) => self.form::<D, DIFFUSION>(geometry, [conductivity; 2])?,
            (_, Model::Helmholtz { conductivity, density }) => {
                self.form::<D, HELMHOLTZ>(geometry, [density, conductivity])?
            }
            (_, Model::Elasticity { lambda, mu }) => self.form::<D, ELASTICITY>(geometry, [lambda, mu])?,
        };
        state.form.insert(form).setup.apply(None, None)
    }

    fn context(&self) -> &Context {
        self.space.basis.context()
    }

    fn scalar(&self) -> ScalarType {
        self.space.basis.spec().scalar()
    }

    pub(in crate::operator) fn elements(&self) -> usize {
        self.mesh.space.restriction.spec().shape().elements
    }

    fn points(&self) -> usize {
        self.space.basis.spec().shape().points()
    }

    fn coordinates(&self) -> Operand {
        Operand::passive(&self.mesh.space.restriction, &self.mesh.coordinates).with_basis(&self.mesh.space.basis)
    }

    /// A new vector with that many values for each element, or for each point, and the restriction that it has.
    fn table(&self, size: usize, values: usize) -> Result<Operand> {
        let restriction = self.context().restriction(RestrictionSpec::contiguous(self.elements(), size, values)?)?;
        Ok(Operand::passive(
            &restriction,
            &Arc::new(self.context().vector(self.scalar(), restriction.spec().values())?),
        ))
    }

    /// A table of each element's values, repeated at all of its points.
    fn at_every_point(&self, table: Operand) -> Result<Operand> {
        let own = table.restriction.as_ref().expect("a table has a restriction").spec().shape();
        let repeated =
            RestrictionSpec::strided(RestrictionShape { size: self.points(), ..own }, [0, 1, own.components])?;
        Ok(Operand { restriction: Some(self.context().restriction(repeated)?), ..table })
    }

    fn at_first_point(&self) -> Basis {
        self.context().basis(self.mesh.space.basis.spec().at_first_point())
    }

    fn inspector<const D: usize>(&self) -> Result<Inspector> {
        let (context, spec, first) = (self.context(), self.mesh.space.basis.spec(), self.table(1, D * D)?);
        let signature =
            Signature::default().input("coordinates", D * D, FieldMode::Grad).output("first", D * D, FieldMode::None);
        let find_first =
            Operator::builder(&context.physics(self.scalar(), signature, Restack([vec![D * D], vec![D * D]]))?)
                .field("coordinates", self.coordinates().with_basis(&self.at_first_point()))
                .field("first", first.clone())
                .build()?;

        let signature =
            (Signature::default().input("jacobian", D * D, FieldMode::Grad).input("coordinates", D, FieldMode::Interp))
                .input("first", D * D, FieldMode::None)
                .output("flags", 2, FieldMode::Interp);
        let function = context.physics(self.scalar(), signature, Inspection::<D>)?;
        let largest_row =
            spec.grad().chunks(spec.shape().p).map(|row| row.iter().map(|entry| entry.abs()).sum()).fold(0.0, f64::max);
        function.set_parameters(&[4.0 * self.scalar().epsilon() * largest_row, self.scalar().epsilon().sqrt()])?;
        // The transpose of the constant basis sums over an element's points.
        let flags = self.table(1, 2)?.with_basis(&context.basis(spec.constant(2)));
        let flag = Operator::builder(&function)
            .field("jacobian", self.coordinates())
            .field("coordinates", self.coordinates())
            .field("first", self.at_every_point(first)?)
            .field("flags", flags.clone())
            .build()?;
        Ok(Inspector { passes: [find_first, flag], flags: flags.vector.expect("a table has a vector") })
    }

    /// A table for the geometry that a model needs at the points of a basis, and the operator that fills it.
    fn store<const D: usize>(&self, needs: Needs, basis: &Basis, weights: &Basis) -> Result<(Operand, Operator)> {
        let signature =
            Signature::default().input("jacobian", D * D, FieldMode::Grad).input("weight", 1, FieldMode::Weight);
        let function = self.context().physics(
            self.scalar(),
            signature.output("geometry", needs.size(D), FieldMode::None),
            Setup::<D>(needs),
        )?;
        let table = self.table(basis.spec().shape().points(), needs.size(D))?;
        let setup = Operator::builder(&function)
            .field("jacobian", self.coordinates().with_basis(basis))
            .field("weight", Operand::weights(weights))
            .field("geometry", table.clone())
            .build()?;
        Ok((table, setup))
    }

    fn form<const D: usize, const KIND: u8>(
        &self,
        geometry: Geometry,
        coefficients: [&Coefficient; 2],
    ) -> Result<Form> {
        log!(Info, "a built-in operator's geometry is {geometry:?}");
        let (needs, Space { restriction, basis }) = (needs(KIND), &self.space);
        let (operand, setup) = match geometry {
            Geometry::Recomputed => (self.coordinates(), Operator::composite([])),
            Geometry::Stored => self.store::<D>(needs, &self.mesh.space.basis, basis)?,
            Geometry::Affine => {
                let first = self.at_first_point();
                let (table, setup) = self.store::<D>(needs, &first, &first)?;
                (self.at_every_point(table)?, setup)
            }
        };
        let (size, mode) =
            if geometry == Geometry::Recomputed { (D * D, FieldMode::Grad) } else { (needs.size(D), FieldMode::None) };
        let mut inputs = vec![("geometry", size, mode, operand)];
        if geometry != Geometry::Stored {
            inputs.push(("weight", 1, FieldMode::Weight, Operand::weights(basis)));
        }
        let (unknown, components, mut outputs) =
            (Operand::active(restriction).with_basis(basis), basis.spec().shape().components, Vec::new());
        let forms = [
            (needs.volume, ["u", "v"], components, FieldMode::Interp),
            (KIND != MASS, ["grad u", "grad v"], D * components, FieldMode::Grad),
        ];
        for (_, [input, output], size, mode) in forms.into_iter().filter(|form| form.0) {
            inputs.push((input, size, mode, unknown.clone()));
            outputs.push((output, size, mode, unknown.clone()));
        }
        let (mut parameters, mut sources) = ([0.0; 2], [Source::Parameter(0), Source::Parameter(1)]);
        let names = if KIND == ELASTICITY { ["lambda", "mu"] } else { ["density", "conductivity"] };
        for which in (0..2).filter(|&which| KIND != [DIFFUSION, MASS][which]) {
            match coefficients[which] {
                Coefficient::Constant(value) => parameters[which] = *value,
                Coefficient::PerPoint(vector) => {
                    sources[which] = Source::Input(inputs.len());
                    inputs.push((names[which], 1, FieldMode::None, Operand::passive(&self.per_point()?, vector)));
                }
            }
        }

        let signature =
            inputs.iter().fold(Signature::default(), |signature, field| signature.input(field.0, field.1, field.2));
        let signature = outputs.iter().fold(signature, |signature, field| signature.output(field.0, field.1, field.2));
        let function: Function = self.context().physics(
            self.scalar(),
            signature,
            Weak::<D, KIND> { geometry, components, coefficients: sources },
        )?;
        function.set_parameters(&parameters)?;
        let fields = inputs.into_iter().chain(outputs);
        let builder = fields.fold(Operator::builder(&function), |builder, field| builder.field(field.0, field.3));
        Ok(Form { geometry, setup, part: Arc::new(builder.part()?) })
    }
}

impl Inspector {
    /// Checks that no element is inverted, and says whether all are affine.
    fn run(&self, number: impl Fn(usize) -> usize) -> Result<bool> {
        self.passes.iter().try_for_each(|pass| pass.apply(None, None))?;
        with_scalar!(self.flags.scalar(), T => {
            let flags = self.flags.read::<T>()?;
            let mut counts = flags.as_chunks::<2>().0.iter().map(|pair| pair.map(|count| count.widen().re));
            match counts.clone().enumerate().find(|(_, own)| own[0] != 0.0) {
                Some((element, [count, _])) => Err(error!(
                    InvertedElement,
                    "element {} is inverted: its Jacobian is not positive at {count:.0} of its points",
                    number(element)
                )),
                None => Ok(counts.all(|own| own[1] == 0.0)),
            }
        })
    }
}
