//! Each mistake has its own error, changes nothing, and leaves the objects usable.

use sumfact::ErrorKind::*;
use sumfact::ScalarType::{C64, F32, F64};
use sumfact::{Access, BasisSpec, BasisTask, Complex64, Context, Memory, Modes, Norm, Ownership, Quadrature};

use crate::Subject;
use crate::basis::{INTERP, check, lagrange};
use crate::data::{download, refused, shape};

crate::suite!(&Subject:
    refused_applications_change_nothing,
    overlap_is_judged_by_the_entries_touched,
    impossible_bases,
    leases,
    mismatched_vectors,
    arrays_that_cannot_be_used,
    sizes_that_overflow_or_exhaust_memory,
);

fn refused_applications_change_nothing(subject: &Subject) {
    let (context, basis) = (&subject.context, lagrange(subject, F64, shape(3, 2, 3, 4)));
    let (input, output) = (context.vector_from(&[1.0; 54]).unwrap(), context.vector_from(&[7.0; 128]).unwrap());
    let version = output.version();
    let with_task = |task| basis.apply(task, 1, Some(&input), &output);
    let with_input = |input| basis.apply(INTERP, 1, Some(&input), &output);

    refused(with_task(BasisTask::forward(Modes::from_bits_retain(33))), UnknownFlag, "0x21");
    refused(with_task(BasisTask::forward(Modes::empty())), InvalidArgument, "empty");
    refused(with_task(BasisTask::transposed(Modes::WEIGHT)), InvalidArgument, "no transpose");
    refused(with_task(BasisTask::forward(Modes::WEIGHT)), InvalidArgument, "takes none");
    refused(with_task(BasisTask::forward(Modes::GRAD)), Length, "output has 128 entries; at least 384");
    refused(basis.apply(INTERP, 1, None, &output), NullArgument, "no input");
    refused(with_input(context.vector_from(&[1.0; 53]).unwrap()), Length, "input has 53 entries; at least 54");
    refused(with_input(context.vector_from(&[1f32; 54]).unwrap()), ScalarType, "input holds f32; expected f64");
    refused(with_input(context.vector(F64, 54).unwrap()), Uninitialized, "input");
    refused(with_input(Context::new("cpu").unwrap().vector_from(&[1.0; 54]).unwrap()), ContextMismatch, "input");
    refused(basis.apply(INTERP, 1, Some(&output), &output), Overlap, "same vector");
    refused(basis.apply(INTERP, usize::MAX / 8, Some(&input), &output), SizeOverflow, "exceeds");
    refused(basis.apply(INTERP.adding(), 1, Some(&input), &context.vector(F64, 128).unwrap()), Uninitialized, "output");
    {
        let _reader = output.read::<f64>().unwrap();
        refused(with_task(INTERP), Leased, "output");
    }
    assert!(!input.is_leased() && !output.is_leased());
    assert_eq!((download(&output), output.version()), (vec![7.0; 128], version));
    check(&basis, INTERP, 1);
}

fn overlap_is_judged_by_the_entries_touched(subject: &Subject) {
    let basis = lagrange(subject, F64, shape(3, 2, 3, 4));
    let mut array = vec![1.0; 400];
    let start = array.as_mut_ptr();
    let view = |offset: usize, len: usize| {
        let vector = subject.context.vector(F64, len).unwrap();
        // SAFETY: the view lies within the array, which outlives it.
        unsafe { vector.set_pointer(Memory::Host, Ownership::Borrow, start.add(offset)) }.unwrap();
        vector
    };
    refused(basis.apply(INTERP, 1, Some(&view(0, 54)), &view(53, 128)), Overlap, "overlap");
    refused(view(1, 54).axpy(1.0, &view(0, 54)), Overlap, "x overlaps");
    // An overwriting transpose touches the whole output.
    let transposed = BasisTask::transposed(Modes::INTERP);
    refused(basis.apply(transposed, 1, Some(&view(100, 128)), &view(0, 101)), Overlap, "overlap");

    let output = view(54, 128);
    basis.apply(INTERP, 1, Some(&view(0, 400)), &output).unwrap();
    assert!(download(&output).iter().all(|value| (value - 1.0).abs() < 1e-14));
    let same = view(200, 8);
    same.axpy(2.0, &view(200, 8)).unwrap();
    assert_eq!(download(&same), [3.0; 8]);
}

fn impossible_bases(subject: &Subject) {
    let create = |scalar, shape| subject.context.lagrange_basis(scalar, shape, Quadrature::Gauss);
    refused(create(F64, shape(4, 1, 2, 2)), InvalidArgument, "dim is 4");
    refused(create(F64, shape(2, 0, 2, 2)), InvalidArgument, "components is 0");
    refused(create(F64, shape(2, 1, 0, 2)), InvalidArgument, "p is 0");
    refused(create(F64, shape(3, 1, 2, usize::MAX)), SizeOverflow, "the limit is 512");
    refused(create(C64, shape(1, 1, 2, 2)), ScalarType, "c64");
    let from_arrays = |grad: &[f64]| BasisSpec::new(shape(1, 1, 2, 1), &[0.5, 0.5], grad, &[0.0], &[2.0]);
    refused(from_arrays(&[1.0]), Length, "grad has 1 entries; expected 2");
    refused(from_arrays(&[1.0, f64::NAN]), InvalidArgument, "grad[1] is NaN");
}

fn leases(subject: &Subject) {
    let (x, memory) = (subject.context.vector(F64, 4).unwrap(), subject.context.memory());
    refused(x.read::<f64>(), Uninitialized, "never been written");
    refused(x.get::<f64>(memory, Access::ReadWrite), Uninitialized, "never been written");
    refused(x.norm(Norm::Two), Uninitialized, "never been written");
    refused(x.restore(), NotLeased, "no matching get");
    x.fill(2.0).unwrap();

    x.get::<f64>(memory, Access::ReadWrite).unwrap();
    for access in [Access::Read, Access::Write, Access::ReadWrite] {
        refused(x.get::<f64>(Memory::Host, access), Leased, "for writing");
    }
    refused(x.fill(0.0), Leased, "for writing");
    refused(x.copy_from_slice(&[0.0; 4]), Leased, "for writing");
    x.restore().unwrap();

    let reader = x.read::<f64>().unwrap();
    refused(x.write::<f64>(), Leased, "for reading");
    refused(x.set_vec(&mut vec![0.0; 4]), Leased, "for reading");
    // A guard's lease is not the caller's to end.
    refused(x.restore(), NotLeased, "no matching get");
    assert_eq!(*reader, [2.0; 4]);
}

fn mismatched_vectors(subject: &Subject) {
    let (context, x) = (&subject.context, subject.context.vector_from(&[1.0, 2.0]).unwrap());
    refused(x.axpy(1.0, &context.vector_from(&[1.0; 3]).unwrap()), Length, "x has 3 entries; expected 2");
    refused(x.dot(&context.vector_from(&[1.0]).unwrap()), Length, "y has 1 entries; expected 2");
    refused(x.pointwise_product(&x, &context.vector_from(&[1f32; 2]).unwrap()), ScalarType, "y holds f32");
    refused(x.axpy(1.0, &context.vector(F64, 2).unwrap()), Uninitialized, "x");
    refused(x.scale(Complex64::I), ScalarType, "complex");
    refused(x.read::<f32>(), ScalarType, "holds f64; expected f32");
    refused(x.copy_from_slice(&[1.0]), Length, "1 entries");
    assert_eq!(download(&x), [1.0, 2.0]);
}

fn arrays_that_cannot_be_used(subject: &Subject) {
    let (x, mut array) = (subject.context.vector_from(&[1.0, 2.0]).unwrap(), [0.0; 3]);
    let (pointer, own) = (array.as_mut_ptr(), x.read::<f64>().unwrap().as_ptr().cast_mut());
    // SAFETY: every call is refused before the array is used.
    let set = |memory, array: *mut f64| unsafe { x.set_pointer(memory, Ownership::Borrow, array) };
    refused(set(Memory::Host, std::ptr::null_mut()), NullArgument, "null");
    refused(set(Memory::Host, pointer.wrapping_byte_add(1)), InvalidArgument, "aligned");
    refused(set(Memory::Host, own), Overlap, "already owns");
    refused(x.take_pointer::<f64>(Memory::Host), NothingToTake, "no host array");
    refused(x.take_vec::<f64>(), NothingToTake, "no Vec");
    if subject.context.memory() == Memory::Host {
        refused(set(Memory::Device, pointer), Unsupported, "no device memory");
        refused(x.sync(Memory::Device), Unsupported, "no device memory");
    }
    assert_eq!(download(&x), [1.0, 2.0]);
}

fn sizes_that_overflow_or_exhaust_memory(subject: &Subject) {
    refused(subject.context.vector(C64, usize::MAX / 16), SizeOverflow, "exceeds");
    let huge = subject.context.vector(F32, 1 << 56).unwrap();
    refused(huge.fill(1.0), OutOfMemory, &format!("{} memory", subject.context.memory()));
    assert!(!huge.is_leased() && !huge.is_written());
    check(&lagrange(subject, F64, shape(3, 2, 3, 4)), INTERP, 2);
}
