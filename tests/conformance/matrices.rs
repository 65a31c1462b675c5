//! Matrices among NaNs and guards, and the BLAS routines as their definitions have them.

use sumfact::{Complex64, Context, GemmShape, Matrix, Order, ScalarType, Transpose, Triangle, UpdateShape, Vector};

use crate::data::{assert_sums, coefficient, download_complex, random_entries, upload};

pub const ORDERS: [Order; 2] = [Order::ColumnMajor, Order::RowMajor];
pub const TRANSPOSES: [Transpose; 3] = [Transpose::No, Transpose::Yes, Transpose::Conjugate];
pub const NAN: Complex64 = Complex64::new(f64::NAN, f64::NAN);

/// A batch of matrices in a vector that ends with the last one's last entry.
#[derive(Clone)]
pub struct Laid {
    pub values: Vec<Complex64>,
    pub leading: usize,
    pub stride: usize,
    pub offsets: Vec<usize>,
    order: Order,
    transpose: Transpose,
}

impl Laid {
    /// `sizes` are those after the transposition. Outside the matrices, guards alternate with NaNs in an output.
    pub fn new(
        scalar: ScalarType,
        seed: u64,
        order: Order,
        transpose: Transpose,
        sizes: [usize; 2],
        count: usize,
    ) -> Self {
        let is_turned = (order == Order::RowMajor) != (transpose != Transpose::No);
        let [run, runs] = if is_turned { [sizes[1], sizes[0]] } else { sizes };
        let (leading, offset) = (run + 1 + seed as usize % 3, seed as usize % 5);
        let stride = leading * runs + 3;
        let offsets: Vec<usize> = (0..count).map(|index| offset + index * stride).collect();
        let len = offsets.last().map_or(0, |last| last + leading * runs.saturating_sub(1) + run);
        let outside =
            |index: usize| if seed == OUTPUT && index % 2 == 1 { coefficient(scalar, 1000.0, -7.0) } else { NAN };
        let mut laid = Self { values: (0..len).map(outside).collect(), leading, stride, offsets, order, transpose };
        let mut fresh = random_entries(scalar, seed, count * run * runs).into_iter();
        for (product, i, j) in entries(count, sizes) {
            *laid.entry(product, i, j) = fresh.next().unwrap();
        }
        laid
    }

    fn place(&self, product: usize, i: usize, j: usize) -> usize {
        let (row, column) = if self.transpose == Transpose::No { (i, j) } else { (j, i) };
        self.offsets[product]
            + if self.order == Order::RowMajor { row * self.leading + column } else { column * self.leading + row }
    }

    pub fn entry(&mut self, product: usize, i: usize, j: usize) -> &mut Complex64 {
        let place = self.place(product, i, j);
        &mut self.values[place]
    }

    pub fn get(&self, product: usize, i: usize, j: usize) -> Complex64 {
        let value = self.values[self.place(product, i, j)];
        if self.transpose == Transpose::Conjugate { value.conj() } else { value }
    }

    /// The rows of every matrix of that size, one matrix after the other, or its columns.
    fn lines(&self, [rows, columns]: [usize; 2], are_rows: bool) -> Vec<Vec<Complex64>> {
        let [lines, len] = if are_rows { [rows, columns] } else { [columns, rows] };
        let line = |(product, own)| {
            (0..len).map(|l| if are_rows { self.get(product, own, l) } else { self.get(product, l, own) }).collect()
        };
        (0..self.offsets.len()).flat_map(|product| (0..lines).map(move |own| (product, own))).map(line).collect()
    }

    pub fn matrix<'a>(&self, vector: &'a Vector) -> Matrix<'a> {
        vector.matrix(self.leading).at(self.offsets.first().copied().unwrap_or(0)).every(self.stride)
    }
}

/// The seed of an output.
pub const OUTPUT: u64 = 7;

fn entries(count: usize, [m, n]: [usize; 2]) -> impl Iterator<Item = (usize, usize, usize)> {
    (0..count).flat_map(move |product| (0..n).flat_map(move |j| (0..m).map(move |i| (product, i, j))))
}

fn combined(alpha_term: impl FnOnce() -> Complex64, [alpha, beta]: [Complex64; 2], old: Complex64) -> Complex64 {
    let zero = Complex64::ZERO;
    (if alpha == zero { zero } else { alpha_term() }) + if beta == zero { zero } else { beta * old }
}

/// Products, whose matrices are NaN wherever a zero coefficient forbids reading them.
pub struct Gemm {
    pub scalar: ScalarType,
    pub shape: GemmShape,
    pub matrices: [Laid; 3],
    pub coefficients: Vec<[Complex64; 2]>,
}

/// General coefficients, then with beta zero, beta one and alpha zero.
pub fn coefficients(scalar: ScalarType, kind: usize) -> [Complex64; 2] {
    let [alpha, beta] = [coefficient(scalar, 0.75, -0.5), coefficient(scalar, -0.5, 0.25)];
    [[alpha, beta], [alpha, Complex64::ZERO], [Complex64::ONE; 2], [Complex64::ZERO, beta], [Complex64::ZERO; 2]]
        [kind % 5]
}

impl Gemm {
    pub fn new(scalar: ScalarType, shape: GemmShape, coefficients: Vec<[Complex64; 2]>) -> Self {
        let (GemmShape { order, transpose_a, transpose_b, m, n, k }, count) = (shape, coefficients.len());
        let forms = [(1, transpose_a, [m, k]), (3, transpose_b, [k, n]), (OUTPUT, Transpose::No, [m, n])];
        let matrices = [0, 1, 2].map(|index| {
            let (seed, transpose, sizes) = forms[index];
            let mut laid = Laid::new(scalar, seed, order, transpose, sizes, count);
            for (product, i, j) in
                entries(count, sizes).filter(|entry| coefficients[entry.0][index / 2] == Complex64::ZERO)
            {
                *laid.entry(product, i, j) = NAN;
            }
            laid
        });
        Self { scalar, shape, matrices, coefficients }
    }

    pub fn vectors(&self, context: &Context) -> [Vector; 3] {
        self.matrices.each_ref().map(|laid| upload(context, self.scalar, &laid.values))
    }

    #[track_caller]
    pub fn verify(&self, output: &Vector) {
        let ([a, b, c], GemmShape { m, n, k, .. }) = (&self.matrices, self.shape);
        let (mut expected, rows, columns) = (c.clone(), a.lines([m, k], true), b.lines([k, n], false));
        for (product, i, j) in entries(self.coefficients.len(), [m, n]) {
            let factors = rows[product * m + i].iter().zip(&columns[product * n + j]);
            let term = || self.coefficients[product][0] * factors.map(|(x, y)| x * y).sum::<Complex64>();
            *expected.entry(product, i, j) = combined(term, self.coefficients[product], c.get(product, i, j));
        }
        assert_sums(
            output,
            &expected.values,
            k,
            &(self.scalar, self.shape, self.coefficients.len(), self.coefficients.first()),
        );
    }

    #[track_caller]
    pub fn check_strided(&self, context: &Context) {
        let (vectors, [alpha, beta]) = (self.vectors(context), self.coefficients[0]);
        let [a, b, c] = [0, 1, 2].map(|index| self.matrices[index].matrix(&vectors[index]));
        context.gemm_strided(self.shape, self.coefficients.len(), alpha, a, b, beta, c).unwrap();
        self.verify(&vectors[2]);
    }

    pub fn leading(&self) -> [usize; 3] {
        self.matrices.each_ref().map(|laid| laid.leading)
    }
}

/// Checks HER2K, HERK, SYR2K or SYRK.
#[track_caller]
pub fn check_update(
    context: &Context,
    scalar: ScalarType,
    shape: UpdateShape,
    [is_hermitian, has_b]: [bool; 2],
    kind: usize,
) {
    let (UpdateShape { order, triangle, transpose, n, k }, [mut alpha, mut beta]) = (shape, coefficients(scalar, kind));
    if is_hermitian {
        (alpha, beta) = (if has_b { alpha } else { alpha.re.into() }, beta.re.into());
    }
    let [mut a, mut b] = [1, 3].map(|seed| Laid::new(scalar, seed, order, transpose, [n, k], 1));
    if alpha == Complex64::ZERO {
        [&mut a, &mut b].into_iter().for_each(|laid| laid.values.fill(NAN));
    }
    let mut c = Laid::new(scalar, OUTPUT, order, Transpose::No, [n, n], 1);
    let mut expected = c.clone();
    let mirror = |z: Complex64| if is_hermitian { z.conj() } else { z };
    let [first, second] = [&a, if has_b { &b } else { &a }].map(|laid| laid.lines([n, k], true));
    for (_, i, j) in entries(1, [n, n]) {
        let is_inside = if triangle == Triangle::Lower { i >= j } else { i <= j };
        let is_real = is_hermitian && i == j;
        let half = |x: &[Vec<_>], y: &[Vec<_>]| x[i].iter().zip(&y[j]).map(|(x, &y)| x * mirror(y)).sum::<Complex64>();
        let term = || {
            alpha * half(&first, &second) + if has_b { mirror(alpha) * half(&second, &first) } else { Complex64::ZERO }
        };
        let old = c.get(0, i, j);
        if if is_inside { beta == Complex64::ZERO } else { (i + j) % 2 == 0 } {
            *c.entry(0, i, j) = NAN;
        } else if is_real && k > 0 {
            c.entry(0, i, j).im = f64::NAN;
        }
        let is_kept = !is_inside || (k == 0 && beta == Complex64::ONE);
        *expected.entry(0, i, j) = if is_kept {
            c.get(0, i, j)
        } else {
            let new = combined(term, [alpha, beta], old);
            if is_real { new.re.into() } else { new }
        };
    }
    let vectors = [&a, &b, &c].map(|laid| upload(context, scalar, &laid.values));
    let [in_a, in_b, out] = [a.matrix(&vectors[0]), b.matrix(&vectors[1]), c.matrix(&vectors[2])];
    match (is_hermitian, has_b) {
        (true, true) => context.her2k(shape, alpha, in_a, in_b, beta.re, out),
        (true, false) => context.herk(shape, alpha.re, in_a, beta.re, out),
        (false, true) => context.syr2k(shape, alpha, in_a, in_b, beta, out),
        (false, false) => context.syrk(shape, alpha, in_a, beta, out),
    }
    .unwrap();
    assert_sums(&vectors[2], &expected.values, 2 * k, &(scalar, shape, is_hermitian, has_b, alpha, beta));
    let values = download_complex(&vectors[2]);
    assert!(
        (0..n).all(|i| !is_hermitian || k == 0 || values[c.place(0, i, i)].im == 0.0),
        "the diagonal is not real in {shape:?}"
    );
}

/// Every order and pair of transpositions.
pub fn gemm_shapes([m, n, k]: [usize; 3]) -> impl Iterator<Item = GemmShape> {
    (0..18).map(move |flags| GemmShape {
        order: ORDERS[flags / 9],
        transpose_a: TRANSPOSES[flags % 3],
        transpose_b: TRANSPOSES[flags / 3 % 3],
        m,
        n,
        k,
    })
}

/// Every order, triangle and form of every routine.
pub fn updates([n, k]: [usize; 2]) -> impl Iterator<Item = (UpdateShape, [bool; 2])> {
    (0..32).map(move |flags| {
        let [is_hermitian, has_b, is_upper, is_turned, by_rows] = [0, 1, 2, 3, 4].map(|bit| flags >> bit & 1 == 1);
        let transpose = TRANSPOSES[usize::from(is_turned) * (1 + usize::from(is_hermitian))];
        let triangle = if is_upper { Triangle::Upper } else { Triangle::Lower };
        (UpdateShape { order: ORDERS[usize::from(by_rows)], triangle, transpose, n, k }, [is_hermitian, has_b])
    })
}
