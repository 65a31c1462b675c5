//! `libhipblas`, as plain loops. Like some releases of rocBLAS, it treats a Hermitian diagonal as any other entry.

use std::ffi::{c_int, c_longlong, c_uint};

use num_complex::{Complex32, Complex64, ComplexFloat};

use crate::runtime::{machine, outside_capture};

const INVALID_VALUE: c_uint = 3;
const PLAIN: c_uint = 111;
const TRANSPOSED: c_uint = 112;
const CONJUGATED: c_uint = 113;
const UPPER: c_uint = 121;
const LOWER: c_uint = 122;

/// A handle points to its stream.
type Handle = *mut usize;

#[unsafe(no_mangle)]
unsafe extern "C" fn hipblasCreate(handle: *mut Handle) -> c_uint {
    // SAFETY: see the crate.
    outside_capture().map(|()| unsafe { *handle = Box::into_raw(Box::new(0)) }).map_or(INVALID_VALUE, |()| 0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipblasDestroy(handle: Handle) -> c_uint {
    // SAFETY: see the crate.
    drop(unsafe { Box::from_raw(handle) });
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipblasSetStream(handle: Handle, stream: usize) -> c_uint {
    // SAFETY: see the crate.
    unsafe { *handle = stream };
    0
}

#[unsafe(no_mangle)]
extern "C" fn hipblasSetAtomicsMode(_: Handle, mode: c_uint) -> c_uint {
    if mode <= 1 { 0 } else { INVALID_VALUE }
}

/// An address, a leading dimension, and the stride of a batch, or none if the address is that of a list.
type Operand = (usize, c_int, Option<c_longlong>);

/// Queues `C = alpha op(A) op(B) + beta C`, on one triangle if one is given.
unsafe fn queue<T: ComplexFloat + Send + Sync + 'static>(
    handle: Handle,
    triangle: Option<c_uint>,
    [op_a, op_b]: [c_uint; 2],
    sizes: [c_int; 4],
    [alpha, beta]: [T; 2],
    operands: [Operand; 3],
) -> c_uint {
    let [m, n, k, count] = sizes.map(|size| size as usize);
    let heights = [if op_a == PLAIN { m } else { k }, if op_b == PLAIN { k } else { n }, m];
    let fits = |(&(address, leading, stride), height): (&Operand, usize)| {
        machine().is_device_pointer(address as *const u8)
            && (stride.is_none() || address % size_of::<T>() == 0)
            && leading as usize >= height
    };
    let has_flags = [op_a, op_b].iter().all(|op| (PLAIN..=CONJUGATED).contains(op))
        && triangle.is_none_or(|own| own == UPPER || own == LOWER);
    if !has_flags || sizes.iter().any(|&size| size < 0) || !operands.iter().zip(heights).all(fits) {
        return INVALID_VALUE;
    }
    // SAFETY: see the crate.
    let work = move || unsafe {
        for product in 0..count {
            let at = |matrix: usize, i: usize, j: usize| {
                let (address, leading, stride) = operands[matrix];
                let start = stride.map_or_else(
                    || *(address as *const *mut T).add(product),
                    |stride| (address as *mut T).add(product * stride as usize),
                );
                start.add(i + j * leading as usize)
            };
            let read = |matrix, op, i, j| match op {
                PLAIN => *at(matrix, i, j),
                TRANSPOSED => *at(matrix, j, i),
                _ => (*at(matrix, j, i)).conj(),
            };
            let entries = (0..n).flat_map(|j| (0..m).map(move |i| (i, j)));
            for (i, j) in entries.filter(|(i, j)| triangle.is_none_or(|own| if own == LOWER { i >= j } else { i <= j }))
            {
                let sum = alpha * (0..k).fold(T::zero(), |sum, l| sum + read(0, op_a, i, l) * read(1, op_b, l, j));
                *at(2, i, j) = if beta.is_zero() { sum } else { sum + beta * *at(2, i, j) };
            }
        }
    };
    // SAFETY: see the crate.
    machine().queue(unsafe { *handle }, work);
    0
}

macro_rules! export {
    ($name:expr, |$($argument:ident: $type:ty),*| $body:expr) => {
        const _: () = {
            #[unsafe(export_name = $name)]
            unsafe extern "C" fn routine($($argument: $type),*) -> c_uint {
                // SAFETY: see the crate.
                unsafe { $body }
            }
        };
    };
}

/// `$R` is the type of the coefficients that a Hermitian update takes as real.
macro_rules! updates {
    ($start:literal, $T:ty, $R:ty, $mirror:expr, $mirrored:expr) => {
        export!(concat!($start, "rk"), |handle: Handle,
                                        triangle: c_uint,
                                        op: c_uint,
                                        n: c_int,
                                        k: c_int,
                                        alpha: &$R,
                                        a: usize,
                                        lda: c_int,
                                        beta: &$R,
                                        c: usize,
                                        ldc: c_int| {
            let ops = if op == PLAIN { [op, $mirror] } else { [if op == $mirror { op } else { 0 }, PLAIN] };
            queue::<$T>(
                handle,
                Some(triangle),
                ops,
                [n, n, k, 1],
                [*alpha, *beta].map(<$T>::from),
                [(a, lda, Some(0)), (a, lda, Some(0)), (c, ldc, Some(0))],
            )
        });
        export!(concat!($start, "r2k"), |handle: Handle,
                                         triangle: c_uint,
                                         op: c_uint,
                                         n: c_int,
                                         k: c_int,
                                         alpha: &$T,
                                         a: usize,
                                         lda: c_int,
                                         b: usize,
                                         ldb: c_int,
                                         beta: &$R,
                                         c: usize,
                                         ldc: c_int| {
            let ops = if op == PLAIN { [op, $mirror] } else { [if op == $mirror { op } else { 0 }, PLAIN] };
            let [a, b, c] = [(a, lda, Some(0)), (b, ldb, Some(0)), (c, ldc, Some(0))];
            queue::<$T>(handle, Some(triangle), ops, [n, n, k, 1], [*alpha, <$T>::from(*beta)], [a, b, c])
                | queue::<$T>(
                    handle,
                    Some(triangle),
                    ops,
                    [n, n, k, 1],
                    [$mirrored(*alpha), <$T>::from(1 as <$T as ComplexFloat>::Real)],
                    [b, a, c],
                )
        });
    };
}

macro_rules! general {
    ($start:literal, $T:ty) => {
        export!(concat!($start, "gemm"), |handle: Handle,
                                          op_a: c_uint,
                                          op_b: c_uint,
                                          m: c_int,
                                          n: c_int,
                                          k: c_int,
                                          alpha: &$T,
                                          a: usize,
                                          lda: c_int,
                                          b: usize,
                                          ldb: c_int,
                                          beta: &$T,
                                          c: usize,
                                          ldc: c_int| {
            queue(
                handle,
                None,
                [op_a, op_b],
                [m, n, k, 1],
                [*alpha, *beta],
                [(a, lda, Some(0)), (b, ldb, Some(0)), (c, ldc, Some(0))],
            )
        });
        export!(concat!($start, "gemmBatched"), |handle: Handle,
                                                 op_a: c_uint,
                                                 op_b: c_uint,
                                                 m: c_int,
                                                 n: c_int,
                                                 k: c_int,
                                                 alpha: &$T,
                                                 a: usize,
                                                 lda: c_int,
                                                 b: usize,
                                                 ldb: c_int,
                                                 beta: &$T,
                                                 c: usize,
                                                 ldc: c_int,
                                                 count: c_int| {
            queue(
                handle,
                None,
                [op_a, op_b],
                [m, n, k, count],
                [*alpha, *beta],
                [(a, lda, None), (b, ldb, None), (c, ldc, None)],
            )
        });
        export!(concat!($start, "gemmStridedBatched"), |handle: Handle,
                                                        op_a: c_uint,
                                                        op_b: c_uint,
                                                        m: c_int,
                                                        n: c_int,
                                                        k: c_int,
                                                        alpha: &$T,
                                                        a: usize,
                                                        lda: c_int,
                                                        a_stride: c_longlong,
                                                        b: usize,
                                                        ldb: c_int,
                                                        b_stride: c_longlong,
                                                        beta: &$T,
                                                        c: usize,
                                                        ldc: c_int,
                                                        c_stride: c_longlong,
                                                        count: c_int| {
            let operands = [(a, lda, Some(a_stride)), (b, ldb, Some(b_stride)), (c, ldc, Some(c_stride))];
            queue(handle, None, [op_a, op_b], [m, n, k, count], [*alpha, *beta], operands)
        });
    };
}

general!("hipblasS", f32);
general!("hipblasD", f64);
general!("hipblasC", Complex32);
general!("hipblasZ", Complex64);
updates!("hipblasSsy", f32, f32, TRANSPOSED, std::convert::identity);
updates!("hipblasDsy", f64, f64, TRANSPOSED, std::convert::identity);
updates!("hipblasCsy", Complex32, Complex32, TRANSPOSED, std::convert::identity);
updates!("hipblasZsy", Complex64, Complex64, TRANSPOSED, std::convert::identity);
updates!("hipblasChe", Complex32, f32, CONJUGATED, ComplexFloat::conj);
updates!("hipblasZhe", Complex64, f64, CONJUGATED, ComplexFloat::conj);
