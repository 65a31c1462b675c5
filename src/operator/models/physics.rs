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

#[inline(always)]
fn matrix<R: Number, const D: usize>(mut entry: impl FnMut(usize, usize) -> R) -> Matrix<R, D> {
    let mut matrix = [[R::from(0.0); D]; D];
    for (i, row) in matrix.iter_mut().enumerate() {
        for (j, value) in row.iter_mut().enumerate() {
            *value = entry(i, j);
        }
    }
    matrix
}

#[inline(always)]
fn sum<R: Number, const D: usize>(term: impl Fn(usize) -> R) -> R {
    let mut sum = term(0);
    for i in 1..D {
        sum += term(i);
    }
    sum
}

/// The determinant of J = ∂x/∂ξ, and its adjugate as `[reference axis][coordinate]`, from the coordinates' gradient.
#[inline(always)]
fn invert<R: Number, const D: usize>(point: &impl Point<R>, field: usize) -> (R, Matrix<R, D>) {
    let j = matrix::<R, D>(
        #[inline(always)]
        |axis, coordinate| point.input(field, axis * D + coordinate),
    );
    let adjugate = matrix::<R, D>(
        #[inline(always)]
        |a, c| {
            let at = |down: usize, right: usize| j[(a + down) % D][(c + right) % D];
            match D {
                1 => R::from(1.0),
                2 if a == c => at(1, 1),
                2 => -at(1, 1),
                _ => at(1, 1) * at(2, 2) - at(1, 2) * at(2, 1),
            }
        },
    );
    (
        sum::<R, D>(
            #[inline(always)]
            |c| j[0][c] * adjugate[0][c],
        ),
        adjugate,
    )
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
        let scale = weight / determinant;
        let mut metric = [[R::from(0.0); D]; D];
        if needs.metric {
            let upper = matrix::<R, D>(
                #[inline(always)]
                |a, b| {
                    if a <= b {
                        scale
                            * sum::<R, D>(
                                #[inline(always)]
                                |c| adjugate[a][c] * adjugate[b][c],
                            )
                    } else {
                        scale
                    }
                },
            );
            metric = matrix(
                #[inline(always)]
                |a, b| upper[a.min(b)][a.max(b)],
            );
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
/// The inputs are the coordinates' gradient, the coordinates, and the gradient at the first point. The parameter
/// is the gradient's rounding error for coordinates of size 1.
pub(super) struct Inspection<const D: usize>;

impl<const D: usize> Physics for Inspection<D> {
    #[inline(always)]
    fn evaluate<R: Number>(&self, point: &mut impl Point<R>) {
        let (zero, one) = (R::from(0.0), R::from(1.0));
        let (mut difference, mut size) = (
            zero,
            sum::<R, D>(
                #[inline(always)]
                |c| point.input(1, c).abs(),
            ),
        );
        for index in 0..D * D {
            difference = difference.max((point.input(0, index) - point.input(2, index)).abs());
            size += point.input(2, index).abs();
        }
        let (is_upright, is_affine) =
            (zero.less_than(invert::<R, D>(point, 0).0), difference.at_most(point.parameter(0) * size));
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
    fn factors<R: Number>(&self, point: &impl Point<R>) -> Factors<R, D> {
        if self.geometry == Geometry::Recomputed {
            return Factors::compute(needs(KIND), point, 0, point.input(1, 0));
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
        let (Factors { volume, metric, scale, adjugate }, count) = (self.factors(point), self.components);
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
                let mut slopes = [conductivity; D];
                for (axis, slope) in slopes.iter_mut().enumerate() {
                    *slope = *slope * point.input(gradient, axis * count + c);
                }
                for (axis, row) in metric.iter().enumerate() {
                    point.set_output(
                        flux,
                        axis * count + c,
                        sum::<R, D>(
                            #[inline(always)]
                            |b| row[b] * slopes[b],
                        ),
                    );
                }
            }
        }
        if KIND == ELASTICITY {
            let (lambda, mu) = (scale * self.coefficient(point, 0), scale * self.coefficient(point, 1));
            let reference = matrix::<R, D>(
                #[inline(always)]
                |axis, c| point.input(gradient, axis * D + c),
            );
            // The physical gradient times det J, as [component][coordinate].
            let physical = matrix::<R, D>(
                #[inline(always)]
                |c, x| {
                    sum::<R, D>(
                        #[inline(always)]
                        |axis| reference[axis][c] * adjugate[axis][x],
                    )
                },
            );
            let pressure = lambda
                * sum::<R, D>(
                    #[inline(always)]
                    |c| physical[c][c],
                );
            let stress = matrix::<R, D>(
                #[inline(always)]
                |c, x| {
                    let shear = mu * (physical[c][x] + physical[x][c]);
                    if c == x { shear + pressure } else { shear }
                },
            );
            for (axis, row) in adjugate.iter().enumerate() {
                for (c, stress) in stress.iter().enumerate() {
                    point.set_output(
                        flux,
                        axis * D + c,
                        sum::<R, D>(
                            #[inline(always)]
                            |x| row[x] * stress[x],
                        ),
                    );
                }
            }
        }
    }
}
