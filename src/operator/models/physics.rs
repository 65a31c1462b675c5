//! The pointwise functions of the built-in operators, in `D` dimensions.

use crate::function::{Number, Physics, Point};

/// What a model needs of the geometry at a point, in this order. Each is a multiple of the quadrature weight.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    /// The Jacobian's determinant.
    pub(super) volume: bool,
    /// The upper triangle of det J · J⁻¹ J⁻ᵀ.
    pub(super) metric: bool,
    /// 1 / det J, followed by the adjugate, which alone is no multiple of the weight.
    pub(super) adjugate: bool,
}

impl Needs {
    pub(super) fn size(self, dim: usize) -> usize {
        usize::from(self.volume)
            + usize::from(self.metric) * dim * (dim + 1) / 2
            + usize::from(self.adjugate) * (1 + dim * dim)
    }
}

type Matrix<R, const D: usize> = [[R; D]; D];

// These are loops rather than closures, which would each need to be marked for inlining.

#[inline(always)]
fn dot<R: Number, const D: usize>(a: &[R; D], b: &[R; D]) -> R {
    let mut sum = a[0] * b[0];
    for i in 1..D {
        sum += a[i] * b[i];
    }
    sum
}

#[inline(always)]
fn scaled<R: Number, const D: usize>(factor: R, mut vector: [R; D]) -> [R; D] {
    for value in &mut vector {
        *value = factor * *value;
    }
    vector
}

#[inline(always)]
fn times<R: Number, const D: usize>(matrix: &Matrix<R, D>, vector: [R; D]) -> [R; D] {
    let mut product = vector;
    for i in 0..D {
        product[i] = dot(&matrix[i], &vector);
    }
    product
}

#[inline(always)]
fn transpose<R: Number, const D: usize>(matrix: &Matrix<R, D>) -> Matrix<R, D> {
    let mut transpose = *matrix;
    for (i, row) in transpose.iter_mut().enumerate() {
        for (j, value) in row.iter_mut().enumerate() {
            *value = matrix[j][i];
        }
    }
    transpose
}

/// The reference derivatives of one of a field's components.
#[inline(always)]
fn slopes<R: Number, const D: usize>(point: &impl Point<R>, field: usize, component: usize, count: usize) -> [R; D] {
    let mut slopes = [R::from(0.0); D];
    for (axis, slope) in slopes.iter_mut().enumerate() {
        *slope = point.input(field, axis * count + component);
    }
    slopes
}

/// The determinant of J = ∂x/∂ξ, and its adjugate as `[reference axis][coordinate]`, from the coordinates' gradient.
#[inline(always)]
fn invert<R: Number, const D: usize>(point: &impl Point<R>, field: usize) -> (R, Matrix<R, D>) {
    let mut jacobian = [[R::from(0.0); D]; D];
    for (index, value) in jacobian.as_flattened_mut().iter_mut().enumerate() {
        *value = point.input(field, index);
    }
    let mut adjugate = jacobian;
    for (a, row) in adjugate.iter_mut().enumerate() {
        let (next, last) = (&jacobian[(a + 1) % D], &jacobian[(a + 2) % D]);
        for (c, value) in row.iter_mut().enumerate() {
            let (right, far) = ((c + 1) % D, (c + 2) % D);
            *value = match D {
                1 => R::from(1.0),
                2 if a == c => next[right],
                2 => -next[right],
                _ => next[right] * last[far] - next[far] * last[right],
            };
        }
    }
    (dot(&jacobian[0], &adjugate[0]), adjugate)
}

/// The geometry at a point. What a model does not need is zero.
struct Factors<R, const D: usize> {
    volume: R,
    metric: Matrix<R, D>,
    scale: R,
    adjugate: Matrix<R, D>,
}

impl<R: Number, const D: usize> Factors<R, D> {
    #[inline(always)]
    fn compute(needs: Needs, point: &impl Point<R>, field: usize, weight: R) -> Self {
        let (determinant, adjugate) = invert::<R, D>(point, field);
        let scale = weight * determinant.recip();
        let mut metric = [[R::from(0.0); D]; D];
        if needs.metric {
            for a in 0..D {
                for b in a..D {
                    metric[a][b] = scale * dot(&adjugate[a], &adjugate[b]);
                    metric[b][a] = metric[a][b];
                }
            }
        }
        Self { volume: weight * determinant, metric, scale, adjugate }
    }

    /// Visits the needed values in the order that they are stored, saying whether each is a multiple of the weight.
    #[inline(always)]
    fn visit(&mut self, needs: Needs, mut visit: impl FnMut(&mut R, bool)) {
        if needs.volume {
            visit(&mut self.volume, true);
        }
        if needs.metric {
            for a in 0..D {
                for b in a..D {
                    visit(&mut self.metric[a][b], true);
                    self.metric[b][a] = self.metric[a][b];
                }
            }
        }
        if needs.adjugate {
            visit(&mut self.scale, true);
            for value in self.adjugate.as_flattened_mut() {
                visit(value, false);
            }
        }
    }
}

/// Stores the geometry. The inputs are the coordinates' gradient and the weight.
pub(super) struct Setup<const D: usize>(pub(super) Needs);

impl<const D: usize> Physics for Setup<D> {
    #[inline(always)]
    fn evaluate<R: Number>(&self, point: &mut impl Point<R>) {
        let mut indices = 0..;
        Factors::<R, D>::compute(self.0, point, 0, point.input(1, 0)).visit(
            self.0,
            #[inline(always)]
            |value, _| point.set_output(0, indices.next().unwrap_or_default(), *value),
        );
    }
}

/// Flags a point that is inverted, and one whose Jacobian differs from its element's first by more than rounding.
///
/// The inputs are the coordinates' gradient, the coordinates, and the gradient at the first point. The parameters
/// are the gradient's rounding error for coordinates of size 1, and the largest relative difference to put down to it.
pub(super) struct Inspection<const D: usize>;

impl<const D: usize> Physics for Inspection<D> {
    #[inline(always)]
    fn evaluate<R: Number>(&self, point: &mut impl Point<R>) {
        let (zero, one) = (R::from(0.0), R::from(1.0));
        let (is_upright, mut is_affine) = (zero.less_than(invert::<R, D>(point, 0).0), zero.less_than(one));
        for coordinate in 0..D {
            let (mut difference, mut size) = (zero, zero);
            for index in (0..D).map(|axis| axis * D + coordinate) {
                difference = difference.max((point.input(0, index) - point.input(2, index)).abs());
                size += point.input(2, index).abs();
            }
            let rounding = point.parameter(0) * (size + point.input(1, coordinate).abs());
            is_affine = is_affine & difference.at_most(rounding.min(point.parameter(1) * size));
        }
        point.set_outputs(0, [R::select(is_upright, zero, one), R::select(is_affine, zero, one)]);
    }
}

/// Where a model's function gets the geometry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Geometry {
    /// Stored for each point.
    Stored,
    /// Stored for each element, without the weight.
    Affine,
    /// Computed from the coordinates' gradient.
    Recomputed,
}

/// Where a model's function gets a coefficient.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Parameter(usize),
    Input(usize),
}

/// Every built-in model. `KIND` holds the bits of its [`Needs`], so that the CPU's code has no dead parts.
///
/// The inputs are the geometry, the weight unless that is stored, and then the values and the gradient, as needed.
/// The outputs are the last two.
pub(super) struct Weak<const D: usize, const KIND: u8> {
    pub(super) geometry: Geometry,
    pub(super) components: usize,
    /// The density and the conductivity, or λ and μ.
    pub(super) coefficients: [Source; 2],
}

pub(super) const MASS: u8 = 1;
pub(super) const DIFFUSION: u8 = 2;
pub(super) const HELMHOLTZ: u8 = MASS | DIFFUSION;
pub(super) const ELASTICITY: u8 = 4;

pub(super) const fn needs(kind: u8) -> Needs {
    Needs { volume: kind & MASS != 0, metric: kind & DIFFUSION != 0, adjugate: kind == ELASTICITY }
}

impl<const D: usize, const KIND: u8> Weak<D, KIND> {
    #[inline(always)]
    fn coefficient<R: Number>(&self, point: &impl Point<R>, which: usize) -> R {
        match self.coefficients[which] {
            Source::Parameter(index) => point.parameter(index),
            Source::Input(field) => point.input(field, 0),
        }
    }

    #[inline(always)]
    fn factors<R: Number>(&self, point: &impl Point<R>, is_factored: bool) -> Factors<R, D> {
        if self.geometry == Geometry::Recomputed {
            return Factors::compute(
                Needs { metric: needs(KIND).metric && !is_factored, ..needs(KIND) },
                point,
                0,
                point.input(1, 0),
            );
        }
        let (zero, mut indices) = (R::from(0.0), 0..);
        let mut factors = Factors { volume: zero, metric: [[zero; D]; D], scale: zero, adjugate: [[zero; D]; D] };
        factors.visit(
            needs(KIND),
            #[inline(always)]
            |value, is_weighted| {
                *value = point.input(0, indices.next().unwrap_or_default());
                if is_weighted && self.geometry == Geometry::Affine {
                    *value = *value * point.input(1, 0);
                }
            },
        );
        factors
    }
}

impl<const D: usize, const KIND: u8> Physics for Weak<D, KIND> {
    #[inline(always)]
    fn evaluate<R: Number>(&self, point: &mut impl Point<R>) {
        // For a single component, the metric costs more to form than its factors do to apply.
        let (count, is_factored) = (self.components, self.geometry == Geometry::Recomputed && self.components == 1);
        let Factors { volume, metric, scale, adjugate } = self.factors(point, is_factored);
        let (values, flux) = (1 + usize::from(self.geometry != Geometry::Stored), usize::from(KIND & MASS != 0));
        let gradient = values + flux;
        if KIND & MASS != 0 {
            let mass = volume * self.coefficient(point, 0);
            for c in 0..count {
                point.set_output(0, c, mass * point.input(values, c));
            }
        }
        if KIND & DIFFUSION != 0 {
            let conductivity = self.coefficient(point, 1);
            for c in 0..count {
                let slopes = slopes(point, gradient, c, count);
                let fluxes = match is_factored {
                    true => times(&adjugate, scaled(scale * conductivity, times(&transpose(&adjugate), slopes))),
                    false => times(&metric, scaled(conductivity, slopes)),
                };
                for (axis, &value) in fluxes.iter().enumerate() {
                    point.set_output(flux, axis * count + c, value);
                }
            }
        }
        if KIND == ELASTICITY {
            let (lambda, mu) = (scale * self.coefficient(point, 0), scale * self.coefficient(point, 1));
            // The physical gradient times det J, as [component][coordinate].
            let (mut physical, mut pressure) = (adjugate, R::from(0.0));
            for (c, row) in physical.iter_mut().enumerate() {
                *row = times(&transpose(&adjugate), slopes(point, gradient, c, D));
                pressure += lambda * row[c];
            }
            for (c, mut stress) in physical.into_iter().enumerate() {
                for (x, value) in stress.iter_mut().enumerate() {
                    *value = mu * (*value + physical[x][c]);
                }
                stress[c] += pressure;
                for (axis, &value) in times(&adjugate, stress).iter().enumerate() {
                    point.set_output(flux, axis * D + c, value);
                }
            }
        }
    }
}
