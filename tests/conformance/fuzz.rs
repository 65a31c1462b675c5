//! Seeded random input for the parsers. `FUZZ_ROUNDS` multiplies the number of seeds.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use sumfact::ScalarType::F64;
use sumfact::gpu::Compiler;
use sumfact::{CFunction, Context, Error, ErrorKind, FieldMode, Resource, Result, Signature, SourceFile, Tiling};

use crate::emulated::Emulated;
use crate::emulator::Machine;
use crate::tensors;

crate::suite!(&Arc<Machine>: resources, expressions, includes_expand_as_in_gcc, any_source_is_read);

pub fn each_seed(count: u64, mut test: impl FnMut(&mut SmallRng)) {
    for seed in 0..count * std::env::var("FUZZ_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap()) {
        let run = std::panic::AssertUnwindSafe(|| test(&mut SmallRng::seed_from_u64(seed)));
        assert!(std::panic::catch_unwind(run).is_ok(), "the seed is {seed}");
    }
}

/// Inserts, removes or repeats a few characters.
fn mutated(rng: &mut SmallRng, text: &str, pieces: &[&str]) -> String {
    let mut letters: Vec<char> = text.chars().collect();
    for _ in 0..rng.random_range(1..4) {
        let start = rng.random_range(0..=letters.len());
        let end = letters.len().min(start + rng.random_range(0..3));
        let new = match rng.random_range(0..4) {
            0 => vec![rng.random()],
            1 => letters[start..end].repeat(rng.random_range(0..3)),
            _ => pieces.choose(rng).unwrap().chars().collect(),
        };
        letters.splice(start..end, new);
    }
    letters.into_iter().collect()
}

/// A refusal that one line of a log can hold.
#[track_caller]
fn assert_plain(error: &Error, text: &str) {
    let is_plain = error.kind() == ErrorKind::InvalidArgument && !error.to_string().contains(char::is_control);
    assert!(is_plain, "{text:?}: {error:?}");
}

fn resources(_: &Arc<Machine>) {
    each_seed(5000, |rng| {
        let (name, device, threads) =
            (["auto", "cpu", "cuda", "hip"].choose(rng).unwrap(), rng.random::<u64>(), rng.random_range(1..=1024));
        let mut options = [
            format!("device = {device}"),
            format!(" threads={threads}"),
            "deterministic".to_owned(),
            "own_blas=0".to_owned(),
        ];
        options.shuffle(rng);
        let text = format!("{name}:{}", options.join([",", ":", ", ,"].choose(rng).unwrap()));
        let Resource { backend, device: index, threads: count, deterministic, own_blas, .. } = text.parse().unwrap();
        assert_eq!(backend.map_or("auto".to_owned(), |kind| kind.to_string()), *name);
        assert_eq!((index, count, deterministic, own_blas), (Some(device as usize), Some(threads), true, false));

        let text =
            mutated(rng, &text, &[":", ",", "=", "-", "0", "99999999999999999999", "simd=", "avx2", "\0", "\n", " "]);
        match text.parse::<Resource>() {
            Ok(resource) => assert!(resource.threads.is_none_or(|threads| (1..=1024).contains(&threads)), "{text:?}"),
            Err(error) => assert_plain(&error, &text),
        }
    });
}

fn expressions(_: &Arc<Machine>) {
    let (context, tiling, mut accepted) = (Context::new("cpu:threads=1").unwrap(), Tiling::even(2, 2).unwrap(), 0);
    each_seed(3000, |rng| {
        let valid = ["ik,kj->ij", "bik,bjk->jbi", "i,i->", ",αβ->βα", "ijcd,abcd->ijab"].choose(rng).unwrap();
        let text = mutated(rng, valid, &["i", "j", "k", "ß", ",", "->", "-", ">", " ", "\n", "1", ""]);
        // The ranks suit the text, so that the checks behind the first are reached.
        let bare: String = text.split_whitespace().collect();
        let words: Vec<&str> = bare.split("->").flat_map(|side| side.split(',')).chain([""; 2]).collect();
        let [a, b, c] =
            [0, 1, 2].map(|word| context.tensor(F64, &vec![&tiling; words[word].chars().count().min(8)]).unwrap());
        match context.contraction(&text, &a, &b, &c, Default::default()) {
            Ok(plan) => {
                tensors::Case::new(F64, &bare, &[(&words.concat(), &[0, 1, 2])]).verify(&plan, &[a, b, c], 1, 0);
                accepted += 1;
            }
            Err(error) => assert_plain(&error, &text),
        }
    });
    assert!(accepted > 50);
}

/// Keeps the source, and compiles nothing.
struct Reader(Arc<Mutex<String>>);

// SAFETY: it gives no image.
unsafe impl Compiler for Reader {
    fn identity(&self) -> String {
        String::new()
    }

    fn prelude(&self) -> &str {
        ""
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        source.clone_into(&mut self.0.lock());
        Err(Error::new(ErrorKind::Compilation, "read"))
    }
}

const FILES: usize = 5;

/// What the GPU's compiler would get for the first of the files.
fn expanded(machine: &Arc<Machine>, folder: &Path, files: impl Iterator<Item = String>) -> Result<String> {
    files.enumerate().for_each(|(file, text)| std::fs::write(folder.join(format!("{file}.h")), text).unwrap());
    let (text, signature) = (Arc::<Mutex<String>>::default(), Signature::default().output("v", 1, FieldMode::None));
    let context = Emulated::context(machine, Reader(text.clone()), None);
    let source = SourceFile {
        path: folder.join("0.h"),
        name: "f".to_owned(),
        include_folders: vec![folder.into()],
        defines: Vec::new(),
    };
    // SAFETY: the function never runs.
    let function =
        unsafe { context.c_function(F64, signature, &CFunction { source: Some(source), ..Default::default() }) }?;
    assert_eq!(function.apply(1, &[], &[&context.vector(F64, 1)?]).unwrap_err().kind(), ErrorKind::Compilation);
    let text = text.lock();
    let marks = ["#ifndef SF_ONCE_".to_owned(), format!("#line 1 \"{}", folder.display())];
    let start = marks.iter().filter_map(|mark| text.find(mark)).min().unwrap();
    Ok(text[start..text.rfind("SF_END_DEVICE_CODE").unwrap()].to_owned())
}

/// Valid lines for a file, which includes only later ones.
fn lines(rng: &mut SmallRng, file: usize, depth: usize) -> String {
    let line = |rng: &mut SmallRng| {
        let (name, other) = (rng.random_range(0..3), rng.random_range(file + 1..=FILES));
        let include = [format!("\"{other}.h\""), format!("<{other}.h>")].choose(rng).unwrap().clone();
        match rng.random_range(0..if depth < 2 { 12 } else { 10 }) {
            0..3 if other < FILES => {
                format!("{} {include}", ["#include", " # include", "/* a\n*/ #include"].choose(rng).unwrap())
            }
            3 if other < FILES => format!("#include {include} {}", ["// a", "/* a\nb */", "/**/"].choose(rng).unwrap()),
            4 => format!("#define M{name}"),
            5 => format!("#undef M{name}"),
            6 => format!("/*\n#include {include}\n*/ \"/*\" '\"'"),
            7 => format!("#define UNUSED{file} \\\n#include \"missing.h\""),
            10 => {
                format!("#ifdef M{name}\n{}#else\n{}#endif", lines(rng, file, depth + 1), lines(rng, file, depth + 1))
            }
            11 => format!(
                "#if __has_include({include})\n{}#elif 1\n{}#endif",
                lines(rng, file, depth + 1),
                lines(rng, file, depth + 1)
            ),
            _ => format!("file{file} __LINE__"),
        }
    };
    (0..rng.random_range(0..5)).map(|_| line(rng) + "\n").collect()
}

fn file(rng: &mut SmallRng, file: usize) -> String {
    // Equal files would be one to gcc's `#pragma once`.
    let body = format!("start{file}\n{}", lines(rng, file, 0));
    let text = match rng.random_range(0..3) {
        0 => format!("#ifndef G{file}\n#define G{file}\n{body}#endif\n"),
        1 => format!("#pragma once\n{body}"),
        _ => body,
    };
    let text = if rng.random() { text.trim_end() } else { &text }.replace('\n', ["\n", "\r\n"].choose(rng).unwrap());
    if rng.random_ratio(1, 4) { format!("\u{feff}{text}") } else { text }
}

fn includes_expand_as_in_gcc(machine: &Arc<Machine>) {
    let folder = tempfile::Builder::new().prefix("a folder").tempdir().unwrap();
    let tokens = |name: &str| {
        let output =
            Command::new("g++").args(["-E", "-P", "-w", "-I.", "-xc++", name]).current_dir(&folder).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat())
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    };
    each_seed(100, |rng| {
        let text = expanded(machine, folder.path(), (0..FILES).map(|number| file(rng, number))).unwrap();
        std::fs::write(folder.path().join("whole.h"), &text).unwrap();
        assert_eq!(tokens("whole.h"), tokens("0.h"), "{text}");
    });
}

fn any_source_is_read(machine: &Arc<Machine>) {
    let folder = tempfile::tempdir().unwrap();
    let pieces = [
        "#",
        "\n#include \"0.h\"\n",
        "\n#endif\n",
        "\n#else\n",
        "\n#if ",
        "/*",
        "*/",
        "\"",
        "\\",
        "\\\n",
        "__has_include",
        "(",
        "\0",
        "\r",
        "é",
    ];
    each_seed(500, |rng| {
        let files = (0..FILES).map(|number| (file(rng, number), rng.random::<u64>()));
        let files = files.map(|(text, seed)| mutated(&mut SmallRng::seed_from_u64(seed), &text, &pieces));
        // Whatever is wrong with it is the compiler's to report.
        assert!(expanded(machine, folder.path(), files).unwrap().contains("#line 1"));
    });
}
