//! Gauss and Gauss-Lobatto rules, and Lagrange polynomials, on [-1, 1].

use std::f64::consts::PI;

use super::matrix::Matrix;

/// A family of quadrature rules on [-1, 1].
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(i32)]
pub enum Quadrature {
    /// Gauss-Legendre: Q points are exact to degree 2Q - 1.
    Gauss = 0,
    /// Gauss-Lobatto: Q points, the ends among them, are exact to degree 2Q - 3. One point is the midpoint rule.
    GaussLobatto = 1,
}

/// The Legendre polynomial of a positive degree, and its derivative, strictly inside the interval.
fn legendre(degree: usize, x: f64) -> (f64, f64) {
    let (mut previous, mut value) = (1.0, x);
    for k in (2..=degree).map(|k| k as f64) {
        (previous, value) = (value, ((2.0 * k - 1.0) * x * value - (k - 1.0) * previous) / k);
    }
    (value, degree as f64 * (previous - x * value) / ((1.0 - x) * (1.0 + x)))
}

/// Newton's method, given the correction at a point.
fn root_near(mut x: f64, correction: impl Fn(f64) -> f64) -> f64 {
    for _ in 0..100 {
        let step = correction(x);
        x -= step;
        if step.abs() <= f64::EPSILON {
            break;
        }
    }
    x
}

impl Quadrature {
    /// The points, ascending, and their weights.
    pub(crate) fn rule(self, count: usize) -> (Vec<f64>, Vec<f64>) {
        let (mut points, mut weights) = (vec![0.0; count], vec![0.0; count]);
        for low in 0..count.div_ceil(2) {
            let high = count - 1 - low;
            let (point, weight) = self.nth_from_the_top(count, low);
            (points[low], points[high]) = if low == high { (0.0, 0.0) } else { (-point, point) };
            (weights[low], weights[high]) = (weight, weight);
        }
        (points, weights)
    }

    fn nth_from_the_top(self, count: usize, index: usize) -> (f64, f64) {
        let (n, i) = (count as f64, index as f64);
        if self == Self::Gauss || count == 1 {
            let x = root_near((PI * (i + 0.75) / (n + 0.5)).cos(), |x| {
                let (value, slope) = legendre(count, x);
                value / slope
            });
            return (x, 2.0 / ((1.0 - x) * (1.0 + x) * legendre(count, x).1.powi(2)));
        }
        let end_weight = 2.0 / (n * (n - 1.0));
        if index == 0 {
            return (1.0, end_weight);
        }
        // The points are the roots of (1 - x²) P'(x), whose derivative is -n (n - 1) P(x).
        let x = root_near((PI * i / (n - 1.0)).cos(), |x| {
            let (value, slope) = legendre(count - 1, x);
            (x * x - 1.0) * slope / (n * (n - 1.0) * value)
        });
        (x, end_weight / legendre(count - 1, x).0.powi(2))
    }
}

/// The values and derivatives at `points` of the Lagrange polynomials on `nodes`, in barycentric form.
pub(crate) fn lagrange(nodes: &[f64], points: &[f64]) -> (Matrix, Matrix) {
    let count = nodes.len();
    let others = |j: usize| (0..count).filter(move |&k| k != j);
    // Doubling each distance keeps the product near 1 at any degree.
    let weights: Vec<f64> =
        (0..count).map(|j| others(j).map(|k| 2.0 * (nodes[j] - nodes[k])).product::<f64>().recip()).collect();

    let term = |point: f64, j: usize| weights[j] / (point - nodes[j]);
    let sums: Vec<f64> = points.iter().map(|&point| (0..count).map(|j| term(point, j)).sum()).collect();
    let values = Matrix::from_fn(points.len(), count, |q, j| match sums[q].is_finite() {
        true => term(points[q], j) / sums[q],
        false => f64::from(points[q] == nodes[j]),
    });

    let slope = |i: usize, j: usize| term(nodes[i], j) / weights[i];
    let at_nodes = Matrix::from_fn(count, count, |i, j| match i == j {
        true => -others(i).map(|k| slope(i, k)).sum::<f64>(),
        false => slope(i, j),
    });
    let derivatives = values.times(&at_nodes);
    (values, derivatives)
}
