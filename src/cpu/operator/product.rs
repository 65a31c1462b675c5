//! A dense basis as a matrix product across elements.

use crate::cpu::simd::{Isa, Pack, Real, prefetch, vectorized};
use crate::host_buffer::CACHE_LINE;
use crate::spec::{BasisSpec, BasisTask};

/// The rows of one pack of elements, and the distance to those of the next.
pub(super) struct Rows<T> {
    pub(super) starts: Vec<*mut T>,
    pub(super) pack: usize,
}

/// `targets = matrix sources`, for each pack.
pub(super) struct Multiplication<T> {
    run: ProductFn<T>,
    coefficients: *const T,
    sources: Rows<T>,
    targets: Rows<T>,
    packs: usize,
}

/// Also takes consecutive cache lines to prefetch meanwhile.
type ProductFn<T> = unsafe fn(&Multiplication<T>, *const u8, usize);

/// A task's matrix, in blocks of rows that are summed in registers.
pub(super) struct Product<T> {
    run: ProductFn<T>,
    /// `[block][column][row]`. Rows past the end are zero.
    coefficients: Vec<T>,
}

impl<T: Real> Product<T> {
    pub(super) fn new<S: Isa>(basis: &BasisSpec, task: BasisTask) -> Self {
        let (fields, points) = (basis.stacked(task.modes), basis.shape().points());
        let sizes = [fields.len() * points, basis.shape().nodes()];
        let [rows, cols] = if task.transposed { [sizes[1], sizes[0]] } else { sizes };
        let entry = |row: usize, col: usize| {
            let (stacked, node) = if task.transposed { (col, row) } else { (row, col) };
            if row < rows { basis.entry(fields.start + stacked / points, stacked % points, node) } else { 0.0 }
        };
        macro_rules! kernels {
            ($($rows:literal)*) => { [$(($rows, multiply::<S, T, $rows> as ProductFn<T>)),*] };
        }
        // Fewer than eight sums leave the arithmetic waiting.
        let cost = |&(block, _): &(usize, _)| rows.div_ceil(block) * ((block * S::VECTORS).max(8) + block + 1);
        let fitting = kernels!(4 5 6 8 10 12 14).into_iter().filter(|&(block, _)| S::VECTORS == 1 || block <= 6);
        let (block, run) = fitting.min_by_key(cost).expect("some fit");
        let coefficient =
            |index: usize| T::narrow(entry(index / block / cols * block + index % block, index / block % cols).into());
        Self { run, coefficients: (0..rows.next_multiple_of(block) * cols).map(coefficient).collect() }
    }

    /// It is valid while the product lives.
    pub(super) fn on(&self, sources: Rows<T>, targets: Rows<T>, packs: usize) -> Multiplication<T> {
        Multiplication { run: self.run, coefficients: self.coefficients.as_ptr(), sources, targets, packs }
    }
}

impl<T> Multiplication<T> {
    pub(super) fn products(&self) -> usize {
        self.packs * self.sources.starts.len() * self.targets.starts.len()
    }

    /// # Safety
    /// The rows exist for every pack, and no target is a source.
    pub(super) unsafe fn run(&self, upcoming: *const u8, lines: usize) {
        // SAFETY: the caller's promise.
        unsafe { (self.run)(self, upcoming, lines) }
    }
}

unsafe fn multiply<S: Isa, T: Real, const ROWS: usize>(job: &Multiplication<T>, mut upcoming: *const u8, lines: usize) {
    // SAFETY: the product was made for this instruction set, which the CPU has.
    let simd = unsafe { S::assume() };
    vectorized(
        simd,
        #[inline(always)]
        move || {
            let (sources, targets) = (&job.sources.starts[..], &job.targets.starts[..]);
            let (steps, mut due) = (job.packs * targets.len().div_ceil(ROWS) * sources.len(), 0);
            for pack in 0..job.packs {
                let (mut coefficients, from, to) = (job.coefficients, pack * job.sources.pack, pack * job.targets.pack);
                for block in targets.chunks(ROWS) {
                    let mut sums = [Pack::splat(simd, T::zero()); ROWS];
                    // SAFETY: the caller promises the rows, and each block has a coefficient for each column and row.
                    unsafe {
                        for source in sources {
                            due += lines;
                            while due >= steps {
                                prefetch(upcoming);
                                (upcoming, due) = (upcoming.wrapping_add(CACHE_LINE), due - steps);
                            }
                            let value = Pack::load(simd, source.add(from));
                            for (row, sum) in sums.iter_mut().enumerate() {
                                *sum = value.mul_add(Pack::splat(simd, *coefficients.add(row)), *sum);
                            }
                            coefficients = coefficients.add(ROWS);
                        }
                        for (row, sum) in sums.into_iter().enumerate() {
                            if let Some(target) = block.get(row) {
                                sum.store(target.add(to));
                            }
                        }
                    }
                }
            }
        },
    );
}
