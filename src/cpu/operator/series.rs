//! A tensor basis at arbitrary points, with SIMD across elements.

use crate::cpu::simd::{Isa, Pack, Real, vectorized};
use crate::spec::{BasisShape, BasisSpec, BasisTask, Modes};

/// Where one component's data is. Each array is `[pack][node or point][lane]`.
pub(super) struct Places<T> {
    pub(super) nodes: *mut T,
    /// For each axis that there is.
    pub(super) coordinates: Vec<*mut T>,
    /// For each field that the task stacks.
    pub(super) fields: Vec<*mut T>,
    /// Room for [`Series::scratch_packs`].
    pub(super) scratch: *mut T,
    pub(super) packs: usize,
    pub(super) points: usize,
}

pub(super) struct Series<T> {
    run: unsafe fn(&Self, &Places<T>),
    shape: BasisShape,
    has_values: bool,
    /// `[function][term]`, for the values and for the derivatives.
    coefficients: [Vec<T>; 2],
}

impl<T: Real> Series<T> {
    pub(super) fn new<S: Isa>(basis: &BasisSpec, task: BasisTask) -> Self {
        let is_trilinear = matches!(basis.shape(), BasisShape { dim: 3, p: 2, .. });
        let run = if is_trilinear { kernel::<S, T, true>(task) } else { kernel::<S, T, false>(task) };
        let coefficients = [&basis.interp, &basis.grad]
            .map(|factor| factor.matrix.transposed().values.into_iter().map(|value| T::narrow(value.into())).collect());
        Self { run, shape: basis.shape(), has_values: task.modes.contains(Modes::INTERP), coefficients }
    }

    /// The functions and their derivatives along each axis, and the Chebyshev polynomials.
    pub(super) fn scratch_packs(&self) -> usize {
        6 * self.shape.p + self.shape.q
    }

    pub(super) fn products_at_a_point(&self) -> usize {
        2 * self.shape.nodes() + 2 * self.shape.dim * self.shape.p * self.shape.q
    }

    /// # Safety
    /// The places have their room, and are disjoint.
    pub(super) unsafe fn run(&self, places: &Places<T>) {
        // SAFETY: the caller's promise.
        unsafe { (self.run)(self, places) }
    }
}

fn kernel<S: Isa, T: Real, const TRILINEAR: bool>(task: BasisTask) -> unsafe fn(&Series<T>, &Places<T>) {
    match (task.transposed, task.modes.contains(Modes::GRAD)) {
        (false, false) => evaluate::<S, T, false, false, TRILINEAR>,
        (false, true) => evaluate::<S, T, false, true, TRILINEAR>,
        (true, false) => evaluate::<S, T, true, false, TRILINEAR>,
        (true, true) => evaluate::<S, T, true, true, TRILINEAR>,
    }
}

/// Packs in a row.
#[derive(Clone, Copy)]
struct Packs<S, T>(S, *mut T);

impl<S: Isa, T: Real> Packs<S, T> {
    #[inline(always)]
    fn from(self, index: usize) -> Self {
        Self(self.0, self.1.wrapping_add(index * Pack::<S, T>::LANES))
    }

    /// # Safety
    /// The row has that pack.
    #[inline(always)]
    unsafe fn get(self, index: usize) -> Pack<S, T> {
        // SAFETY: the caller's promise.
        unsafe { Pack::load(self.0, self.from(index).1) }
    }

    /// # Safety
    /// The row has that pack.
    #[inline(always)]
    unsafe fn set(self, index: usize, pack: Pack<S, T>) {
        // SAFETY: the caller's promise.
        unsafe { pack.store(self.from(index).1) }
    }
}

/// Writes the functions at `x`, and with `GRAD` their derivatives after them.
///
/// # Safety
/// `functions` has room for those, and `terms` for the series' terms.
#[inline(always)]
unsafe fn tabulate<S: Isa, T: Real, const GRAD: bool>(
    series: &Series<T>,
    p: usize,
    x: Pack<S, T>,
    functions: Packs<S, T>,
    terms: Packs<S, T>,
) {
    let (q, simd) = (series.shape.q, functions.0);
    let (mut previous, mut current) = (x, Pack::splat(simd, T::one()));
    // SAFETY: the caller's promise, and each table has a coefficient for each function and term.
    unsafe {
        for term in 0..q {
            terms.set(term, current);
            (previous, current) = (current, (x + x) * current - previous);
        }
        for function in 0..p {
            let mut sums = [Pack::splat(simd, T::zero()); 2];
            for term in 0..q {
                for (sum, table) in sums.iter_mut().zip(&series.coefficients).take(1 + usize::from(GRAD)) {
                    *sum = terms.get(term).mul_add(Pack::splat(simd, *table.get_unchecked(function * q + term)), *sum);
                }
            }
            functions.set(function, sums[0]);
            functions.set(p + function, sums[1]);
        }
    }
}

/// The loops of a `TRILINEAR` basis would cost more than their products, and so are unrolled.
unsafe fn evaluate<S: Isa, T: Real, const TRANSPOSED: bool, const GRAD: bool, const TRILINEAR: bool>(
    series: &Series<T>,
    places: &Places<T>,
) {
    // SAFETY: the series was made for this instruction set, which the CPU has.
    let simd = unsafe { S::assume() };
    vectorized(
        simd,
        #[inline(always)]
        // SAFETY: the caller promises the room for every node, point and table.
        move || unsafe {
            let shape = if TRILINEAR { BasisShape { dim: 3, p: 2, ..series.shape } } else { series.shape };
            let (BasisShape { dim, p, .. }, zero) = (shape, Pack::splat(simd, T::zero()));
            let scratch = Packs(simd, places.scratch);
            let tables @ [xs, ys, zs] = [scratch, scratch.from(2 * p), scratch.from(4 * p)];
            // An axis that is not there has the one function 1.
            let [rows, planes] = [1, 2].map(|axis| if axis < dim { p } else { 1 });
            for table in tables {
                table.set(0, Pack::splat(simd, T::one()));
                table.set(p, zero);
            }
            let first_kind = usize::from(!series.has_values);
            for pack in 0..places.packs {
                let nodes = Packs(simd, places.nodes).from(pack * shape.nodes());
                for node in 0..if TRANSPOSED { shape.nodes() } else { 0 } {
                    nodes.set(node, zero);
                }
                for point in pack * places.points..(pack + 1) * places.points {
                    for (&coordinates, table) in places.coordinates.iter().zip(tables) {
                        tabulate::<S, T, GRAD>(
                            series,
                            p,
                            Packs(simd, coordinates).get(point),
                            table,
                            scratch.from(6 * p),
                        );
                    }
                    // The value, and the derivatives along x, y and z.
                    let mut kinds = [zero; 4];
                    for (kind, &field) in kinds[first_kind..].iter_mut().zip(&places.fields).filter(|_| TRANSPOSED) {
                        *kind = Packs(simd, field).get(point);
                    }
                    let [mut value, mut along_x, mut along_y, mut along_z] = kinds;
                    for z in 0..planes {
                        let (fz, dz) = (zs.get(z), zs.get(p + z));
                        let mut plane = if TRANSPOSED {
                            [dz.mul_add(along_z, fz * value), fz * along_x, fz * along_y]
                        } else {
                            [zero; 3]
                        };
                        for y in 0..rows {
                            let (fy, dy, line) = (ys.get(y), ys.get(p + y), nodes.from((z * rows + y) * p));
                            if TRANSPOSED {
                                let (plain, sloped) = (dy.mul_add(plane[2], fy * plane[0]), fy * plane[1]);
                                for x in 0..p {
                                    let sum = xs.get(x).mul_add(plain, line.get(x));
                                    line.set(x, if GRAD { xs.get(p + x).mul_add(sloped, sum) } else { sum });
                                }
                                continue;
                            }
                            let (mut plain, mut sloped) = (zero, zero);
                            for x in 0..p {
                                plain = xs.get(x).mul_add(line.get(x), plain);
                                sloped = if GRAD { xs.get(p + x).mul_add(line.get(x), sloped) } else { sloped };
                            }
                            plane = [
                                fy.mul_add(plain, plane[0]),
                                fy.mul_add(sloped, plane[1]),
                                dy.mul_add(plain, plane[2]),
                            ];
                        }
                        if !TRANSPOSED {
                            (value, along_x) = (fz.mul_add(plane[0], value), fz.mul_add(plane[1], along_x));
                            (along_y, along_z) = (fz.mul_add(plane[2], along_y), dz.mul_add(plane[0], along_z));
                        }
                    }
                    for (kind, &field) in [value, along_x, along_y, along_z][first_kind..]
                        .iter()
                        .zip(&places.fields)
                        .filter(|_| !TRANSPOSED)
                    {
                        Packs(simd, field).set(point, *kind);
                    }
                }
            }
        },
    );
}
