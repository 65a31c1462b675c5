//! The host's own device pointers, streams and graphs.

use sumfact::ScalarType::F64;
use sumfact::{Access, ErrorKind, FieldMode, Memory, Norm, Ownership, Stream, Vector};

use crate::Subject;
use crate::basis::{GRAD, INTERP, check, lagrange};
use crate::data::{download, random, refused, shape, upload};
use crate::problem::{Case, Field};

crate::suite!(&Subject:
    the_hosts_device_arrays,
    device_leases,
    pointers_of_the_wrong_kind,
    work_follows_the_hosts_stream,
    graphs_replay_on_new_values,
    graphs_replay_operators,
    what_a_capture_cannot_record,
);

fn on_device(subject: &Subject, values: &[f64]) -> *mut f64 {
    let pointer = subject.host().allocate(size_of_val(values));
    // SAFETY: both arrays have this size.
    unsafe {
        subject.host().copy(Stream::DEFAULT, Memory::Device, pointer, values.as_ptr().cast(), size_of_val(values))
    };
    pointer.cast()
}

fn from_device(subject: &Subject, stream: Stream, pointer: *const f64, len: usize) -> Vec<f64> {
    let mut values = vec![0.0; len];
    // SAFETY: the callers' device arrays have this length.
    unsafe { subject.host().copy(stream, Memory::Host, values.as_mut_ptr().cast(), pointer.cast(), 8 * len) };
    values
}

fn use_new_stream(subject: &Subject) -> Stream {
    let stream = subject.host().stream();
    // SAFETY: the stream lives as long as the process.
    unsafe { subject.context.set_stream(stream) }.unwrap();
    stream
}

fn the_hosts_device_arrays(subject: &Subject) {
    for ownership in [Ownership::Copy, Ownership::Borrow, Ownership::Own] {
        let (x, array) = (subject.context.vector(F64, 3).unwrap(), on_device(subject, &[1.0, 2.0, 3.0]));
        // SAFETY: the array has the vector's length, and came from the vendor's allocator.
        unsafe { x.set_pointer(Memory::Device, ownership, array) }.unwrap();
        x.scale(2.0).unwrap();
        x.read_write::<f64>().unwrap()[0] = 9.0;
        if ownership != Ownership::Copy {
            assert_eq!(x.take_pointer::<f64>(Memory::Device).unwrap(), array);
        }
        assert_eq!(download(&x), [9.0, 4.0, 6.0]);
        drop(x);
        let expected = if ownership == Ownership::Copy { [1.0, 2.0, 3.0] } else { [9.0, 4.0, 6.0] };
        assert_eq!(from_device(subject, Stream::DEFAULT, array, 3), expected);
        // SAFETY: the array is the host's again.
        unsafe { subject.host().free(array.cast()) };
    }
}

fn device_leases(subject: &Subject) {
    let x = subject.context.vector_from(&[1.0, 2.0]).unwrap();
    let array = x.get::<f64>(Memory::Device, Access::ReadWrite).unwrap();
    assert_eq!(from_device(subject, Stream::DEFAULT, array, 2), [1.0, 2.0]);
    // SAFETY: both arrays have two entries, and the lease allows writing.
    unsafe { subject.host().copy(Stream::DEFAULT, Memory::Device, array.cast(), [5.0f64, 6.0].as_ptr().cast(), 16) };
    x.restore().unwrap();
    assert_eq!(download(&x), [5.0, 6.0]);
}

fn pointers_of_the_wrong_kind(subject: &Subject) {
    let (x, array) = (subject.context.vector_from(&[1.0, 2.0]).unwrap(), on_device(subject, &[3.0, 4.0]));
    // SAFETY: the call is refused before the array is used, and then the host frees its own array.
    unsafe {
        refused(x.set_pointer(Memory::Host, Ownership::Copy, array), ErrorKind::InvalidArgument, "of host memory");
        subject.host().free(array.cast());
    }
    assert_eq!(download(&x), [1.0, 2.0]);
}

fn work_follows_the_hosts_stream(subject: &Subject) {
    let len = subject.scaled(1 << 23, 100);
    let x = subject.context.vector(F64, len).unwrap();
    x.fill(1.0).unwrap();
    // Each change of stream must carry the order along.
    let mut stream = Stream::DEFAULT;
    for _ in 0..4 {
        (0..5).for_each(|_| x.scale(2.0).unwrap());
        stream = use_new_stream(subject);
    }
    x.axpy(1.0, &x).unwrap();
    let values = from_device(subject, stream, x.get(Memory::Device, Access::Read).unwrap(), len);
    x.restore().unwrap();
    assert!(values.iter().all(|&value| value == 2f64.powi(21)));
}

fn graphs_replay_on_new_values(subject: &Subject) {
    let stream = use_new_stream(subject);
    for shape in [shape(3, 1, 3, 4), shape(2, 1, 3, 64)] {
        let (basis, elements) = (lagrange(subject, F64, shape), 3);
        let (input_len, output_len) = basis.lengths(GRAD, elements).unwrap();
        let run = |input: &Vector, output: &Vector| {
            basis.apply(GRAD, elements, Some(input), output).unwrap();
            output.scale(2.0).unwrap();
        };
        let input = upload(&subject.context, F64, &random(0, input_len));
        let [replayed, direct] = [(); 2].map(|()| subject.context.vector(F64, output_len).unwrap());
        input.sync(Memory::Device).unwrap();
        if shape.q == 64 {
            // The general path uploads its matrices. A tuned kernel is compiled during the capture.
            run(&input, &direct);
        }
        let replay = subject.host().capture(stream, &mut || run(&input, &replayed));
        for seed in 1..3 {
            input.copy_from_slice(&random(seed, input_len)).unwrap();
            replay();
            let result = download(&replayed);
            run(&input, &direct);
            assert_eq!(result, download(&direct));
        }
    }
}

fn graphs_replay_operators(subject: &Subject) {
    let (stream, u) = (use_new_stream(subject), Field::active(FieldMode::Interp, 1, 2));
    let problem = Case::new(2, 2, 3000, &[u, Field::data(1)], &[u]).on(&subject.context);
    let part = problem.builder.clone().build().unwrap();
    let [x, y] = [0, 1].map(|seed| upload(&subject.context, F64, &random(seed, problem.len)));
    // Outside a capture, each has become a graph of its own.
    for parts in [1, 3] {
        let operator = sumfact::Operator::composite(vec![&part; parts]);
        (0..3).for_each(|_| operator.apply(&x, &y).unwrap());
        let [on_host, spared] = [(); 2].map(|()| subject.context.vector_from(&vec![1.0; problem.len]).unwrap());
        let replay = subject.host().capture(stream, &mut || {
            // The output of a refused call is no part of the capture.
            refused(operator.apply(&on_host, &spared), ErrorKind::Capturing, "input");
            assert!(spared.read::<f64>().unwrap().iter().all(|&value| value == 1.0));
            operator.apply(&x, &y).unwrap();
        });
        for values in [2, 3].map(|seed| random(seed, problem.len)) {
            x.copy_from_slice(&values).unwrap();
            replay();
            let expected: Vec<f64> = problem.result(&values).iter().map(|value| parts as f64 * value).collect();
            problem.assert_close(&y, &expected, "a replay");
        }
    }
}

fn what_a_capture_cannot_record(subject: &Subject) {
    let (stream, basis) = (use_new_stream(subject), lagrange(subject, F64, shape(3, 1, 3, 4)));
    let (on_host, x) = (subject.context.vector_from(&[1.0; 27]).unwrap(), subject.context.vector(F64, 64).unwrap());
    x.fill(1.0).unwrap();
    let mut unused = Some(lagrange(subject, F64, shape(3, 1, 2, 3)));
    check(unused.as_ref().unwrap(), INTERP, 1);
    let (buffer, array) = (subject.context.buffer_from(&[1.0]).unwrap(), on_device(subject, &[2.0]));
    let replay = subject.host().capture(stream, &mut || {
        // SAFETY: the array has the buffer's size.
        refused(
            unsafe { buffer.set_pointer(Memory::Device, Ownership::Copy, array.cast()) },
            ErrorKind::Capturing,
            "buffer",
        );
        refused(basis.apply(INTERP, 1, Some(&on_host), &x), ErrorKind::Capturing, "input");
        refused(x.norm(Norm::Two), ErrorKind::Capturing, "norm");
        refused(x.read::<f64>(), ErrorKind::Capturing, "host");
        refused(subject.context.synchronize(), ErrorKind::Capturing, "waiting");
        x.scale(3.0).unwrap();
        refused(x.copy_from_slice(&[0.0; 64]), ErrorKind::Capturing, "on the host");
        refused(x.set_vec(&mut vec![0.0; 64]), ErrorKind::Capturing, "on the host");
        drop(unused.take());
    });
    replay();
    replay();
    assert_eq!((download(&x), buffer.to_vec::<f64>().unwrap()), (vec![9.0; 64], vec![1.0]));
    // SAFETY: the array came from the host's allocator.
    unsafe { subject.host().free(array.cast()) };
}

pub mod large {
    use std::sync::Arc;

    use sumfact::ScalarType::F32;
    use sumfact::{BasisTask, Layout, Modes, Number, Operand, Operator, Physics, Point, RestrictionSpec, Signature};

    use super::*;

    crate::suite!(&Subject: more_than_2_to_the_31_entries, point_data_past_2_to_the_31);

    /// Gives component c its input times c + 1.
    struct Ramp;

    impl Physics for Ramp {
        fn evaluate<R: Number>(&self, point: &mut impl Point<R>) {
            (0..5).for_each(|c| point.set_output(0, c, point.input(0, c) * (c + 1) as f64));
        }
    }

    fn point_data_past_2_to_the_31(subject: &Subject) {
        let (context, elements, basis) = (&subject.context, 1 << 20, lagrange(subject, F32, shape(3, 5, 1, 8)));
        let [constants, points] =
            [1, 512].map(|size| context.restriction(RestrictionSpec::contiguous(elements, size, 5).unwrap()).unwrap());
        let data = Arc::new(context.vector(F32, points.spec().values()).unwrap());
        let (sparse, dense) = (
            (FieldMode::Interp, Operand::active(&constants).with_basis(&basis)),
            (FieldMode::None, Operand::passive(&points, &data)),
        );
        let [spread, collect] = [[&sparse, &dense], [&dense, &sparse]].map(|[from, to]| {
            let function = context
                .physics(F32, Signature::default().input("from", 5, from.0).output("to", 5, to.0), Ramp)
                .unwrap();
            Operator::builder(&function).field("from", from.1.clone()).field("to", to.1.clone()).build().unwrap()
        });
        let values: Vec<f64> = (0..5 * elements).map(|index| (index % 997) as f64).collect();
        let x = upload(context, F32, &values);
        data.fill(f64::NAN).and_then(|()| spread.apply(&x, None)).and_then(|()| collect.apply(None, &x)).unwrap();
        let expected = values.iter().enumerate().map(|(index, value)| value * 512.0 * (index % 5 + 1).pow(2) as f64);
        assert!(download(&x).into_iter().eq(expected));
    }

    fn more_than_2_to_the_31_entries(subject: &Subject) {
        let (basis, elements) = (lagrange(subject, F64, shape(3, 5, 2, 8)), 1 << 20);
        let (nodes, points) = basis.lengths(INTERP, elements).unwrap();
        let [input, output] = [nodes, points].map(|len| subject.context.vector(F64, len).unwrap());
        for layout in [Layout::ElementMajor, Layout::ElementFastest] {
            input.fill(3.0).unwrap();
            output.fill(f64::NAN).unwrap();
            basis.apply(INTERP.with_layout(layout), elements, Some(&input), &output).unwrap();
            assert!((output.norm(Norm::One).unwrap() / points as f64 - 3.0).abs() < 1e-9);
            let last = output.get::<f64>(Memory::Device, Access::Read).unwrap().wrapping_add(points - 1);
            assert!((from_device(subject, Stream::DEFAULT, last, 1)[0] - 3.0).abs() < 1e-14);
            output.restore().unwrap();

            // Each of the 8 nodes collects an eighth of the 512 points.
            basis
                .apply(BasisTask::transposed(Modes::INTERP).with_layout(layout), elements, Some(&output), &input)
                .unwrap();
            assert!(download(&input).iter().all(|value| (value - 3.0 * 64.0).abs() < 1e-11));
        }
    }
}
