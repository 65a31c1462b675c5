//! Vectors: arithmetic against plain loops, and the caller's arrays.

use approx::assert_relative_eq;
use sumfact::ScalarType::{C64, F32, F64};
use sumfact::{Access, Complex64, Memory, Norm, Ownership, ScalarType, Vector};

use crate::Subject;
use crate::data::{SCALARS, download, download_complex, poisoned, random, upload};

crate::suite!(&Subject:
    entrywise_operations,
    reductions,
    axpby_gives_five,
    an_input_may_be_the_output,
    reciprocal_keeps_zeros_and_range,
    norms_survive_extreme_values,
    zero_length_vectors,
    guards_see_each_others_writes,
    borrowed_arrays_get_the_result,
    owned_arrays_can_be_taken_back,
    every_write_changes_the_version,
);

fn numbers(scalar: ScalarType, seed: u64, len: usize) -> Vec<Complex64> {
    let imaginary = f64::from(scalar.is_complex());
    random(seed, 2 * len).chunks(2).map(|pair| Complex64::new(pair[0], imaginary * pair[1])).collect()
}

fn lengths(subject: &Subject) -> [usize; 4] {
    [1, 63, 1025, subject.scaled(2_300_001, 4099)]
}

fn entrywise_operations(subject: &Subject) {
    for (scalar, len) in SCALARS.into_iter().flat_map(|scalar| lengths(subject).map(|len| (scalar, len))) {
        let ([x, y, old], coefficients) = ([1, 2, 3].map(|seed| numbers(scalar, seed, len)), numbers(scalar, 4, 2));
        let (alpha, beta) = (coefficients[0], coefficients[1]);
        let [on_x, on_y] = [&x, &y].map(|values| upload(&subject.context, scalar, values));
        let check = |name: &str,
                     reads_old: bool,
                     run: &dyn Fn(&Vector) -> sumfact::Result<()>,
                     expected: &dyn Fn(usize) -> Complex64| {
            let out = if reads_old {
                upload(&subject.context, scalar, &old)
            } else {
                poisoned(&subject.context, scalar, len)
            };
            run(&out).unwrap();
            for (i, value) in download_complex(&out).into_iter().enumerate() {
                let tolerance = 8.0 * scalar.epsilon() * (1.0 + expected(i).l1_norm());
                assert!((value - expected(i)).l1_norm() <= tolerance, "{name} on {len} {scalar}: entry {i} is {value}");
            }
        };
        check("fill", false, &|out| out.fill(alpha), &|_| alpha);
        check("copy", false, &|out| out.copy_from(&on_x), &|i| x[i]);
        check("scale", true, &|out| out.scale(alpha), &|i| alpha * old[i]);
        check("axpy", true, &|out| out.axpy(alpha, &on_x), &|i| alpha * x[i] + old[i]);
        check("axpby", true, &|out| out.axpby(alpha, &on_x, beta), &|i| alpha * x[i] + beta * old[i]);
        check("product", false, &|out| out.pointwise_product(&on_x, &on_y), &|i| x[i] * y[i]);
        check("reciprocal", true, &Vector::reciprocal, &|i| {
            if old[i] == Complex64::ZERO { old[i] } else { old[i].inv() }
        });
    }
}

fn reductions(subject: &Subject) {
    for (scalar, len) in SCALARS.into_iter().flat_map(|scalar| lengths(subject).map(|len| (scalar, len))) {
        let [x, y] = [1, 2].map(|seed| numbers(scalar, seed, len));
        let [on_x, on_y] = [&x, &y].map(|values| upload(&subject.context, scalar, values));
        let dot: Complex64 = x.iter().zip(&y).map(|(x, y)| x.conj() * y).sum();
        assert!((on_x.dot(&on_y).unwrap() - dot).norm() <= 1e-14 * len as f64, "dot of {len} {scalar}");
        let moduli = || x.iter().map(|x| x.norm());
        let squares: f64 = moduli().map(|modulus| modulus * modulus).sum();
        for (norm, expected) in
            [(Norm::One, moduli().sum()), (Norm::Two, squares.sqrt()), (Norm::Max, moduli().fold(0.0, f64::max))]
        {
            assert_relative_eq!(on_x.norm(norm).unwrap(), expected, max_relative = 1e-11);
        }
    }
}

fn axpby_gives_five(subject: &Subject) {
    let [x, y] = [(); 2].map(|()| subject.context.vector_from(&[1.0; 3]).unwrap());
    y.axpby(2.0, &x, 3.0).unwrap();
    assert_eq!(download(&y), [5.0; 3]);
}

fn an_input_may_be_the_output(subject: &Subject) {
    let x = subject.context.vector_from(&[1.0, -2.0, 3.0]).unwrap();
    x.pointwise_product(&x, &x).unwrap();
    x.axpby(2.0, &x, 3.0).unwrap();
    x.copy_from(&x).unwrap();
    assert_eq!(download(&x), [5.0, 20.0, 45.0]);
    assert_eq!(x.dot(&x).unwrap(), 2450.0.into());
}

fn reciprocal_keeps_zeros_and_range(subject: &Subject) {
    let huge = 2f64.powi(800);
    let x =
        upload(&subject.context, C64, &[Complex64::ZERO, Complex64::new(huge, huge), Complex64::new(0.0, 1.0 / huge)]);
    x.reciprocal().unwrap();
    assert_eq!(
        download_complex(&x),
        [Complex64::ZERO, Complex64::new(0.5 / huge, -0.5 / huge), Complex64::new(0.0, -huge)]
    );
    let x = upload(&subject.context, F64, &[0.0, huge, -4.0]);
    x.reciprocal().unwrap();
    assert_eq!(download(&x), [0.0, 1.0 / huge, -0.25]);
}

fn norms_survive_extreme_values(subject: &Subject) {
    for (scalar, size) in [(F64, 1e300), (F64, 1e-300), (C64, 1e200), (F32, 2f64.powi(100)), (F32, 2f64.powi(-100))] {
        let x = upload(&subject.context, scalar, &[3.0 * size, -4.0 * size]);
        assert_relative_eq!(x.norm(Norm::Two).unwrap() / size, 5.0, max_relative = 1e-14);
        assert_relative_eq!(x.norm(Norm::One).unwrap() / size, 7.0, max_relative = 1e-14);
    }
    for (scalar, position) in [(F64, 0), (F64, 1500), (C64, 2999)] {
        let mut values = random(1, 3000);
        values[position] = f64::NAN;
        let x = upload(&subject.context, scalar, &values);
        assert!([Norm::One, Norm::Two, Norm::Max].into_iter().all(|norm| x.norm(norm).unwrap().is_nan()));
    }
}

fn zero_length_vectors(subject: &Subject) {
    for scalar in SCALARS {
        let [x, y] = [(); 2].map(|()| subject.context.vector(scalar, 0).unwrap());
        x.fill(1.0).unwrap();
        y.axpby(1.0, &x, 2.0).unwrap();
        y.reciprocal().unwrap();
        y.sync(subject.context.memory()).unwrap();
        assert_eq!((x.dot(&y).unwrap(), y.norm(Norm::Two).unwrap()), (Complex64::ZERO, 0.0));
        assert_eq!(download(&y), [0.0; 0]);
    }
}

fn guards_see_each_others_writes(subject: &Subject) {
    let x = subject.context.vector(F64, 3).unwrap();
    x.write().unwrap().copy_from_slice(&[1.0, 2.0, 3.0]);
    x.scale(2.0).unwrap();
    x.read_write::<f64>().unwrap()[1] += 1.0;
    x.scale(10.0).unwrap();
    let (first, second) = (x.read::<f64>().unwrap(), x.read::<f64>().unwrap());
    assert_eq!((&*first, &*second), (&[20.0, 50.0, 60.0][..], &[20.0, 50.0, 60.0][..]));
    assert_eq!(x.norm(Norm::Max).unwrap(), 60.0);
}

fn borrowed_arrays_get_the_result(subject: &Subject) {
    let mut values = [1f32, 2.0, 3.0];
    subject.context.with_borrowed(&mut values, |x| x.scale(2.0)).unwrap();
    assert_eq!(values, [2.0, 4.0, 6.0]);

    // Hosts lend another array for each call.
    let x = subject.context.vector(F64, 2).unwrap();
    for start in [1.0, 5.0] {
        let mut array = [start, start + 1.0];
        // SAFETY: the array has the vector's length, and is taken back before it is read.
        unsafe { x.set_pointer(Memory::Host, Ownership::Borrow, array.as_mut_ptr()) }.unwrap();
        x.scale(3.0).unwrap();
        assert_eq!(x.take_pointer::<f64>(Memory::Host).unwrap(), array.as_mut_ptr());
        assert_eq!(array, [3.0 * start, 3.0 * start + 3.0]);
    }
}

fn owned_arrays_can_be_taken_back(subject: &Subject) {
    let (x, mut values) = (subject.context.vector(F64, 2).unwrap(), vec![1.0, 2.0]);
    let address = values.as_ptr();
    x.set_vec(&mut values).unwrap();
    x.scale(4.0).unwrap();
    let values = x.take_vec::<f64>().unwrap();
    assert_eq!((values.as_ptr(), &values[..]), (address, &[4.0, 8.0][..]));

    // SAFETY: the array comes from calloc, and the vector frees it.
    unsafe { x.set_pointer::<f64>(Memory::Host, Ownership::Own, libc::calloc(2, 8).cast()) }.unwrap();
    x.axpy(0.5, &subject.context.vector_from(&values).unwrap()).unwrap();
    assert_eq!(download(&x), [2.0, 4.0]);
}

fn every_write_changes_the_version(subject: &Subject) {
    let x = subject.context.vector_from(&[1.0, 2.0]).unwrap();
    let changes = |action: &dyn Fn()| {
        let before = x.version();
        action();
        x.version() > before
    };
    assert!(changes(&|| x.scale(2.0).unwrap()));
    assert!(changes(&|| x.copy_from_slice(&[3.0, 4.0]).unwrap()));
    assert!(changes(&|| drop(x.read_write::<f64>().unwrap())));
    assert!(changes(&|| x.get::<f64>(subject.context.memory(), Access::ReadWrite).and_then(|_| x.restore()).unwrap()));
    assert!(!changes(&|| drop(x.read::<f64>().unwrap())));
    assert!(!changes(&|| assert_eq!(x.norm(Norm::Two).unwrap(), 5.0)));
}
