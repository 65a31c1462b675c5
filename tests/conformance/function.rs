//! Pointwise functions: Rust physics, and C functions with their source files and contexts.

use std::ffi::{c_int, c_void};
use std::path::Path;

use approx::assert_relative_eq;
use sumfact::ErrorKind::{self, *};
use sumfact::ScalarType::F64;
use sumfact::{
    CFunction, CFunctionPointer, Context, FieldMode, Function, Memory, Number, Operand, Operator, Physics, Point,
    RestrictionShape, RestrictionSpec, Result, Signature, SourceFile,
};

use crate::Subject;
use crate::data::{REALS, download, poisoned, random, refused, upload};

crate::suite!(&Subject:
    every_math_function,
    reciprocals_over_the_whole_range,
    physics_is_checked_against_its_signature,
    parameters_change_between_calls,
    includes_and_defines,
    ordinary_files_work_like_clean_ones,
    the_usual_headers_are_provided,
    includes_that_depend_on_the_preprocessor,
    outputs_start_at_zero,
    the_context_is_read_and_written,
    parts_write_one_context_in_order,
    the_vector_length_is_honoured,
    failures_say_where,
);

fn signature() -> Signature {
    Signature::default().input("u", 1, FieldMode::None).input("w", 1, FieldMode::None).output("v", 1, FieldMode::None)
}

/// v = u w, times a parameter if it has one, from value `index` of `u`.
struct Product {
    has_parameter: bool,
    index: usize,
}

impl Physics for Product {
    fn evaluate<R: Number>(&self, point: &mut impl Point<R>) {
        let factor = if self.has_parameter { point.parameter(1) } else { 1.0.into() };
        point.set_output(0, 0, point.input(0, self.index) * point.input(1, 0) * factor);
    }
}

pub fn product(context: &Context) -> Function {
    context.physics(F64, signature(), Product { has_parameter: false, index: 0 }).unwrap()
}

/// The function's results for u = 1, 2, 3 and so on, and w = 2.
fn results(subject: &Subject, function: &Function, points: usize) -> Result<Vec<f64>> {
    let (context, u) = (&subject.context, (1..=points).map(|u| u as f64).collect::<Vec<_>>());
    let v = poisoned(context, F64, points);
    function.apply(points, &[&upload(context, F64, &u), &upload(context, F64, &vec![2.0; points])], &[&v])?;
    Ok(download(&v))
}

fn every_math_function(subject: &Subject) {
    macro_rules! list {
        ($x:ident, $y:ident) => {
            [
                (-$x).abs(),
                $x.sqrt(),
                $x.cbrt(),
                $x.exp(),
                $x.exp_m1(),
                $x.ln(),
                $x.ln_1p(),
                $x.sin(),
                $x.cos(),
                $x.tan(),
                $x.asin(),
                $x.acos(),
                $x.atan(),
                $x.sinh(),
                $x.cosh(),
                $x.tanh(),
                $x.powf($y),
                $x.atan2($y),
                $x.min($y),
                $x.max($y),
                ($x - $y) / $y,
                ($x + 1.5 - 0.25) * -3.0 / 7.0,
            ]
        };
    }
    struct Math;
    impl Physics for Math {
        fn evaluate<R: Number>(&self, point: &mut impl Point<R>) {
            let [x, y] = point.inputs(0);
            let is_chosen = x.less_than(y) & !y.at_most(0.5.into()) | x.at_most(0.2.into());
            point.set_outputs(0, list!(x, y));
            point.set_outputs(1, [R::select(is_chosen, x, -y).min(f64::INFINITY.into()).max(f64::NAN.into())]);
        }
    }
    let (context, points) = (&subject.context, 1001);
    let input: Vec<f64> = random(1, 2 * points).iter().map(|value| f64::from((0.5 + 0.45 * value) as f32)).collect();
    for scalar in REALS {
        let signature = Signature::default().input("x", 2, FieldMode::None).output("all", 22, FieldMode::None).output(
            "chosen",
            1,
            FieldMode::None,
        );
        let (all, chosen) = (poisoned(context, scalar, 22 * points), upload(context, scalar, &vec![7.0; points + 1]));
        context
            .physics(scalar, signature, Math)
            .unwrap()
            .apply(points, &[&upload(context, scalar, &input)], &[&all, &chosen])
            .unwrap();
        let (all, chosen) = (download(&all), download(&chosen));
        for (point, (&x, &y)) in input.iter().zip(&input[points..]).enumerate() {
            for (index, expected) in list!(x, y).into_iter().enumerate() {
                assert_relative_eq!(all[index * points + point], expected, max_relative = 8.0 * scalar.epsilon());
            }
            assert_eq!(chosen[point], if x < y && y > 0.5 || x <= 0.2 { x } else { -y });
        }
        assert_eq!(chosen[points], 7.0);
    }
}

fn reciprocals_over_the_whole_range(subject: &Subject) {
    struct Reciprocal;

    impl Physics for Reciprocal {
        fn evaluate<R: Number>(&self, point: &mut impl Point<R>) {
            point.set_output(0, 0, point.input(0, 0).recip());
        }
    }
    let ordinary = random(7, 6000)
        .into_iter()
        .zip(0..)
        .map(|(value, index)| (value + value.signum()) * 10f64.powi(index / 10 - 300));
    let values: Vec<f64> = ordinary.chain([0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN]).collect();
    let (x, y) = (upload(&subject.context, F64, &values), upload(&subject.context, F64, &vec![7.0; values.len()]));
    subject.context.physics(F64, signature(), Reciprocal).unwrap().apply(values.len(), &[&x, &x], &[&y]).unwrap();
    for (result, value) in download(&y).into_iter().zip(values) {
        let is_near = result.to_bits().abs_diff(value.recip().to_bits()) <= u64::from(value.is_normal());
        assert!(is_near || value.is_nan() && result.is_nan(), "1 / {value:e} gave {result:e}");
    }
}

fn physics_is_checked_against_its_signature(subject: &Subject) {
    let create = |signature, index| subject.context.physics(F64, signature, Product { has_parameter: false, index });
    refused(create(signature(), 1), Length, "value 1 of field \"u\"");
    refused(
        create(signature().output("extra", 1, FieldMode::None), 0),
        Uninitialized,
        "never sets value 0 of field \"extra\"",
    );
    refused(create(Signature::default().input("u", 1, FieldMode::None), 0), InvalidArgument, "input 1");
    refused(create(signature().input("v", 1, FieldMode::None), 0), InvalidArgument, "\"v\" is declared twice");
    refused(create(signature().output("z", 1, FieldMode::Weight), 0), InvalidArgument, "\"z\" has the weight mode");
    refused(create(signature().input("z", usize::MAX, FieldMode::None), 0), SizeOverflow, "limit");
}

fn parameters_change_between_calls(subject: &Subject) {
    let function = subject.context.physics(F64, signature(), Product { has_parameter: true, index: 0 }).unwrap();
    function.set_parameters(&[0.0]).unwrap();
    refused(results(subject, &function, 2), Length, "reads 2 parameters");
    for factor in [3.0, 5.0] {
        function.set_parameters(&[0.0, factor]).unwrap();
        assert_eq!(results(subject, &function, 2).unwrap(), [2.0 * factor, 4.0 * factor]);
    }
}

/// A function's CPU form, from its body for the arrays `u`, `w` and `v`.
macro_rules! c_function {
    (|$context:ident, $u:ident, $w:ident, $v:ident| $body:expr) => {{
        unsafe extern "C" fn function(
            $context: *mut c_void,
            points: i32,
            inputs: *const *const c_void,
            outputs: *const *mut c_void,
        ) -> c_int {
            // SAFETY: the arrays are those of `signature`, and the test gives the context that the body expects.
            unsafe {
                let [$u, $w] =
                    [0, 1].map(|field| std::slice::from_raw_parts((*inputs.add(field)).cast::<f64>(), points as usize));
                let $v = std::slice::from_raw_parts_mut((*outputs).cast::<f64>(), points as usize);
                $body
            }
        }
        function as CFunctionPointer
    }};
}

fn six_times_u() -> CFunctionPointer {
    c_function!(|_context, u, w, v| {
        (0..v.len()).for_each(|i| v[i] = 3.0 * u[i] * w[i]);
        0
    })
}

const HEAD: &str = "CEED_QFUNCTION(f)(void *ctx, const CeedInt Q, const CeedScalar *const *in, CeedScalar *const *out)";

/// Writes the files, the first of which has the function `f`, and makes the function.
fn from_files(subject: &Subject, files: &[(&str, &str)], edit: impl FnOnce(&mut CFunction, &Path)) -> Result<Function> {
    let folder = tempfile::Builder::new().prefix("a \"folder\" \\n é ").tempdir().unwrap();
    for (name, text) in files {
        std::fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        std::fs::write(folder.path().join(name), text.replace("HEAD", HEAD)).unwrap();
    }
    let source = SourceFile { path: folder.path().join(files[0].0), name: "f".to_owned(), ..SourceFile::default() };
    let mut function = CFunction { pointer: Some(six_times_u()), source: Some(source), vector_length: 1 };
    edit(&mut function, folder.path());
    // SAFETY: the tests' functions suit the signature.
    unsafe { subject.context.c_function(F64, signature(), &function) }
}

fn includes_and_defines(subject: &Subject) {
    let main = "#include <ceed.h>\n#include <math.h>\n/* #include \"absent.h\"\n#include \"absent.h\" */\n#ifndef CEED_RUNNING_JIT_PASS\n#include <absent.h>\n\
        #include \"once.h\"\n#endif\n  #  include \"once.h\" // twice\n#include \"once.h\"\n#include <library/guarded.h>\n#define THREADS 0\ntypedef int real;\n\
        HEAD { CeedPragmaSIMD for (CeedInt i = 0; i < Q; i++) out[0][i] = scaled(in[0][i]) * twice<CeedScalar>(in[1][i]) / 2 * ONE; return CEED_ERROR_SUCCESS; }";
    let once = "#pragma once\n#include <library/guarded.h>\nCEED_QFUNCTION_HELPER CeedScalar scaled(CeedScalar x) { return FACTOR * fabs(x); }";
    let guarded = "#ifndef GUARD\n#define GUARD\n#include \"guarded.h\"\ntemplate <class T> T twice(T x) { return x + x; }\n#endif\n";
    let function = from_files(
        subject,
        &[("main.h", main), ("once.h", once), ("root/library/guarded.h", guarded)],
        |function, folder| {
            let source = function.source.as_mut().unwrap();
            (source.include_folders, source.defines) =
                (vec![folder.join("root")], vec!["FACTOR=(1 + 2)".to_owned(), "ONE".to_owned()]);
        },
    );
    assert_eq!(results(subject, &function.unwrap(), 3).unwrap(), [6.0, 12.0, 18.0]);
}

fn ordinary_files_work_like_clean_ones(subject: &Subject) {
    let main = "\u{feff}#include \"a header.h\"\r\nHEAD {\r\n\tout[0][0] = TRIPLE(in[0][0] * in[1][0]); // café\r\n\treturn 0;\r\n}// no newline";
    let function = from_files(
        subject,
        &[("my function.h", main), ("a header.h", "\u{feff}#define TRIPLE(x) \\\r\n  (3 * x)")],
        |_, _| {},
    );
    assert_eq!(results(subject, &function.unwrap(), 2).unwrap(), [6.0, 12.0]);
}

fn the_usual_headers_are_provided(subject: &Subject) {
    let main = "#include <ceed/types.h>\n#include <math.h>\n#include <cmath>\n#include <stdint.h>\n#define LANES 4\n#define pointwise 0\n\
        #if CEED_RUNNING_JIT_PASS && defined(CEED_SCALAR_IS_FP64) && !defined(CEED_SCALAR_IS_FP32)\n\
        static_assert(CEED_CONTEXT_FIELD_DOUBLE == 9 && CEED_SYMMETRY_ANTISYMMETRIC == 3);\n\
        static_assert(CEED_TOPOLOGY_HEX == (3 << 16 | 6) && CEED_EVAL_CURL == 8 && uint64_t(-1) == UINT64_MAX && INT32_MAX == UINT_MAX / 2);\n\
        CEED_NO_MANGLE CEED_QFUNCTION_HELPER std::size_t pick(CeedTransposeMode mode) { return mode == CEED_TRANSPOSE ? CeedIntMax(CeedIntPow(3, 2), LANES) : 0; }\n\
        HEAD { const CeedScalar (*u)[CEED_Q_VLA] = (const CeedScalar (*)[CEED_Q_VLA])in[0]; const double nine = pick(CEED_TRANSPOSE);\n\
          out[0][0] = std::sqrt(nine) * std::abs(-0.5 * u[0][0]) * 2 * in[1][0] * std::round(M_1_PI * M_PI) * (M_LN10 < HUGE_VAL); return 0; }\n#endif";
    let files = [("f.h", main), ("system/math.h", "#error this is for the host")];
    let function = from_files(subject, &files, |function, folder| {
        function.source.as_mut().unwrap().include_folders = vec![folder.join("system")]
    });
    assert_eq!(results(subject, &function.unwrap(), 2).unwrap(), [6.0, 12.0]);
}

fn includes_that_depend_on_the_preprocessor(subject: &Subject) {
    let main = "#ifdef ABSENT\n#include \"30.h\"\n#else\n#include \"30.h\"\n#endif\n#define FILE \"one.h\"\n#include FILE\n#include GIVEN\n\
        #if defined(__has_include) && __has_include(\"one.h\") && !__has_include(<absent.h>)\n\
        HEAD { out[0][0] = (ONE + TWO) * value0 * in[0][0] * in[1][0]; return 0; }\n#endif";
    // Each header includes all before it, which must not take exponential time.
    let header = |number: usize| {
        let includes: String = (0..number).map(|earlier| format!("#include \"{earlier}.h\"\n")).collect();
        (format!("{number}.h"), format!("#pragma once\n{includes}constexpr int value{number} = 1;"))
    };
    let chain: Vec<(String, String)> = (0..=30).map(header).collect();
    let mut files = vec![("f.h", main), ("one.h", "#define ONE 1"), ("two.h", "#define TWO 2")];
    files.extend(chain.iter().map(|(name, text)| (name.as_str(), text.as_str())));
    let function = from_files(subject, &files, |function, _| {
        function.source.as_mut().unwrap().defines = vec!["GIVEN=\"two.h\"".to_owned()]
    });
    assert_eq!(results(subject, &function.unwrap(), 2).unwrap(), [6.0, 12.0]);
}

fn outputs_start_at_zero(subject: &Subject) {
    let pointer = c_function!(|_context, u, _w, v| {
        (0..v.len()).filter(|&i| u[i] % 3.0 == 0.0).for_each(|i| v[i] += u[i]);
        0
    });
    let source = "HEAD { if (int(in[0][0]) % 3 == 0) out[0][0] += in[0][0]; return 0; }";
    let function = from_files(subject, &[("f.h", source)], |function, _| function.pointer = Some(pointer)).unwrap();
    let values = apply_as_operator(subject, &function, [subject.scaled(5000, 50), 7]).unwrap();
    assert!(values.iter().zip(1..).all(|(&v, u)| v == f64::from(if u % 3 == 0 { u } else { 0 })));
}

/// An operator with the function, on one large element or many small ones.
fn apply_as_operator(subject: &Subject, function: &Function, [elements, size]: [usize; 2]) -> Result<Vec<f64>> {
    let (context, len) = (&subject.context, elements * size);
    let points = Operand::active(&context.restriction(RestrictionSpec::contiguous(elements, size, 1)?)?);
    let operator = ["u", "w", "v"]
        .iter()
        .fold(Operator::builder(function), |builder, name| builder.field(name, points.clone()))
        .build()?;
    let output = poisoned(context, F64, len);
    operator.apply(&upload(context, F64, &(1..=len).map(|u| u as f64).collect::<Vec<_>>()), &output)?;
    Ok(download(&output))
}

fn the_context_is_read_and_written(subject: &Subject) {
    // The context is a factor, a place for the last point to write to, and a count that only the CPU keeps.
    let pointer = c_function!(|context, u, _w, v| {
        let [factor, seen, count] = &mut *context.cast::<[f64; 3]>();
        (0..v.len()).for_each(|i| v[i] = *factor * u[i]);
        *seen += if u.contains(&5.0) { *factor } else { 0.0 };
        *count += v.len() as f64;
        0
    });
    let source =
        "HEAD { double *c = (double *)ctx; out[0][0] = c[0] * in[0][0]; if (in[0][0] == 5) c[1] += c[0]; return 0; }";
    let function = from_files(subject, &[("f.h", source)], |function, _| function.pointer = Some(pointer)).unwrap();
    let (context, sizes) = (subject.context.buffer(24).unwrap(), [subject.scaled(20_003, 43), 9]);
    function.set_context(Some(&context), true).unwrap();
    refused(apply_as_operator(subject, &function, sizes), Uninitialized, "context");
    for factor in [2.0, 3.0] {
        context.copy_from_slice(&[factor, 0.0, 0.0]).unwrap();
        assert!(
            apply_as_operator(subject, &function, sizes)
                .unwrap()
                .iter()
                .zip(1..)
                .all(|(&v, u)| v == factor * f64::from(u))
        );
        let count = if subject.context.memory() == Memory::Host { (sizes[0] * sizes[1]) as f64 } else { 0.0 };
        assert_eq!(context.to_vec::<f64>().unwrap(), [factor, factor, count]);
    }
}

fn parts_write_one_context_in_order(subject: &Subject) {
    let pointer = c_function!(|context, u, w, v| {
        let factor = &mut *context.cast::<f64>();
        for i in 0..v.len() {
            (v[i], *factor) = (*factor * u[i] * w[i], *factor + f64::from(w[i] != 0.0));
        }
        0
    });
    let source =
        "HEAD { double *c = (double *)ctx; if (in[1][0] != 0) out[0][0] = (*c)++ * in[0][0] * in[1][0]; return 0; }";
    let function = from_files(subject, &[("f.h", source)], |function, _| function.pointer = Some(pointer)).unwrap();
    let (context, factor) = (&subject.context, subject.context.buffer_from(&[1.0]).unwrap());
    function.set_context(Some(&factor), true).unwrap();
    // Two points share the entry, so the parts add atomically and only the context keeps them in order.
    let shape = RestrictionShape { elements: 2, size: 1, components: 1, len: 1 };
    let field = Operand::active(&context.restriction(RestrictionSpec::offsets(shape, 1, [0, 0]).unwrap()).unwrap());
    let points = context.restriction(RestrictionSpec::contiguous(2, 1, 1).unwrap()).unwrap();
    let part = |weight: f64| {
        let weight = Operand::passive(&points, &upload(context, F64, &[weight, 0.0]).into());
        Operator::builder(&function).field("u", field.clone()).field("w", weight).field("v", field.clone()).build()
    };
    let weights = [1.0, 10.0, 100.0, 1000.0, 10000.0];
    let (sum, x) = (Operator::composite(&weights.map(|weight| part(weight).unwrap())), upload(context, F64, &[2.0]));
    for first in [1.0, 6.0, 11.0] {
        let y = poisoned(context, F64, 1);
        sum.apply(&x, &y).unwrap();
        let expected: f64 =
            weights.iter().zip(0..).map(|(weight, turn)| 2.0 * weight * (first + f64::from(turn))).sum();
        assert_relative_eq!(download(&y)[0], expected, max_relative = 1e-14);
        assert_eq!(factor.to_vec::<f64>().unwrap(), [first + 5.0]);
    }
}

fn the_vector_length_is_honoured(subject: &Subject) {
    // It fails on a point that is not real, as a function that checks a determinant would.
    let pointer = c_function!(|_context, u, w, v| {
        (0..v.len()).for_each(|i| v[i] = u[i] * w[i]);
        c_int::from(v.len() % 7 != 0 || u.iter().any(|&u| u < 1.0))
    });
    let source = "HEAD { for (int i = 0; i < Q; i += 7) for (int j = 0; j < 7; j++) out[0][i + j] = in[0][i + 6 - j] * in[1][i + j] * (Q == 7); return 0; }";
    let function = from_files(subject, &[("f.h", source)], |function, _| {
        (function.pointer, function.vector_length) = (Some(pointer), 7)
    })
    .unwrap();
    assert!(
        apply_as_operator(subject, &function, [11, 5]).unwrap().iter().zip(1..).all(|(&v, u)| v == f64::from(u * u))
    );
}

fn failures_say_where(subject: &Subject) {
    let good = [("f.h", "HEAD { return 0; }")];
    if subject.context.memory() == Memory::Host {
        let failing = c_function!(|_context, u, _w, _v| if u.contains(&40_000.0) { 17 } else { 0 });
        let function = from_files(subject, &good, |function, _| function.pointer = Some(failing)).unwrap();
        refused(apply_as_operator(subject, &function, [5000, 9]), ErrorKind::Function, "returned 17");
        assert!(apply_as_operator(subject, &function, [4000, 9]).is_ok());
        return refused(from_files(subject, &good, |function, _| function.pointer = None), NullArgument, "pointer");
    }
    let with_source =
        |edit: fn(&mut SourceFile)| from_files(subject, &good, |function, _| edit(function.source.as_mut().unwrap()));
    refused(with_source(|source| source.path = "absent.h".into()), System, "\"absent.h\" of f was not found");
    refused(with_source(|source| source.name = "f(); g".to_owned()), InvalidArgument, "identifier");
    refused(with_source(|source| source.defines = vec!["A=1\nint x;".to_owned()]), InvalidArgument, "one line");
    refused(from_files(subject, &good, |function, _| function.source = None), NullArgument, "source file");

    let header = ("header.h", "\n\n\n\n");
    for (text, line, words) in [
        ("#include \"header.h\"\n#if 0\n#include \"header.h\"\n#endif\nHEAD { return mistake; }", 5, "mistake"),
        ("\n#include \"absent.h\"\nHEAD { return 0; }", 2, "absent.h"),
    ] {
        let error =
            results(subject, &from_files(subject, &[("f.h", text), header], |_, _| {}).unwrap(), 1).unwrap_err();
        let is_placed =
            [format!("f.h({line})"), format!("f.h:{line}:")].iter().any(|place| error.to_string().contains(place));
        assert!(error.kind() == Compilation && is_placed && error.to_string().contains(words), "{error}");
    }
}
