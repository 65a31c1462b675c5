//! Seeded inputs, and moving numbers in and out of vectors of any type.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sumfact::{BasisShape, Complex32, Complex64, Context, ErrorKind, Result, Scalar, ScalarType, Vector};

pub const REALS: [ScalarType; 2] = [ScalarType::F64, ScalarType::F32];
pub const SCALARS: [ScalarType; 4] = [ScalarType::F64, ScalarType::F32, ScalarType::C64, ScalarType::C32];

pub const fn shape(dim: usize, components: usize, p: usize, q: usize) -> BasisShape {
    BasisShape { dim, components, p, q }
}

/// Values in (-1, 1) that single precision holds exactly, so that the reference sees what the backend does.
pub fn random(seed: u64, len: usize) -> Vec<f64> {
    let mut rng = StdRng::seed_from_u64(seed);
    (0..len).map(|_| f64::from(rng.random_range(-1f32..1.0))).collect()
}

pub fn upload<V: Copy + Into<Complex64>>(context: &Context, scalar: ScalarType, values: &[V]) -> Vector {
    fn as_type<T: Scalar>(context: &Context, values: impl Iterator<Item = Complex64>) -> Vector {
        context.vector_from(&values.map(T::narrow).collect::<Vec<T>>()).unwrap()
    }
    let values = values.iter().map(|&value| value.into());
    match scalar {
        ScalarType::F32 => as_type::<f32>(context, values),
        ScalarType::F64 => as_type::<f64>(context, values),
        ScalarType::C32 => as_type::<Complex32>(context, values),
        ScalarType::C64 => as_type::<Complex64>(context, values),
    }
}

/// NaN in the memory that the backend writes to.
pub fn poisoned(context: &Context, scalar: ScalarType, len: usize) -> Vector {
    let vector = upload(context, scalar, &vec![f64::NAN; len]);
    vector.sync(context.memory()).unwrap();
    vector
}

pub fn download_complex(vector: &Vector) -> Vec<Complex64> {
    fn as_type<T: Scalar>(vector: &Vector) -> Vec<Complex64> {
        vector.read::<T>().unwrap().iter().map(|value| value.widen()).collect()
    }
    match vector.scalar() {
        ScalarType::F32 => as_type::<f32>(vector),
        ScalarType::F64 => as_type::<f64>(vector),
        ScalarType::C32 => as_type::<Complex32>(vector),
        ScalarType::C64 => as_type::<Complex64>(vector),
    }
}

pub fn download(vector: &Vector) -> Vec<f64> {
    download_complex(vector).iter().map(|value| value.re).collect()
}

/// Asserts that a call failed for that cause, with a message that has those words.
#[track_caller]
pub fn refused<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = result else { panic!("expected {kind:?}, but the call succeeded") };
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{words:?} is not in {:?}", error.to_string());
}

/// As [`random`], with imaginary parts if the type has them.
pub fn random_entries(scalar: ScalarType, seed: u64, len: usize) -> Vec<Complex64> {
    let factor = f64::from(scalar.is_complex());
    random(seed, 2 * len).chunks(2).map(|parts| Complex64::new(parts[0], factor * parts[1])).collect()
}

/// A coefficient that single precision holds, without its imaginary part if the type has none.
pub fn coefficient(scalar: ScalarType, re: f64, im: f64) -> Complex64 {
    Complex64::new(re, if scalar.is_complex() { im } else { 0.0 })
}

/// Asserts that each value is a sum of that many terms to rounding, or where a NaN is expected, a NaN.
#[track_caller]
pub fn assert_sums(vector: &Vector, expected: &[Complex64], terms: usize, case: &dyn std::fmt::Debug) {
    let (values, terms) = (download_complex(vector), terms as f64 + 2.0);
    assert_eq!(values.len(), expected.len());
    for (index, (value, expected)) in values.iter().zip(expected).enumerate() {
        let tolerance = 4.0 * vector.scalar().epsilon() * (terms + terms.sqrt() * expected.norm());
        let is_right = if expected.is_nan() { value.is_nan() } else { (value - expected).norm() <= tolerance };
        assert!(is_right, "entry {index} is {value}; expected {expected} in {case:?}");
    }
}
