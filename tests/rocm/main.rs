//! What can be checked against the real ROCm with no AMD GPU. `TEST_ROCM` names its root, or else `ROCM_PATH`.

mod declarations;

use std::path::{Path, PathBuf};
use std::process::Command;

use sumfact::ErrorKind;
use sumfact::gpu::Compiler;
use sumfact::gpu::hip::Hiprtc;

fn rocm() -> PathBuf {
    let root =
        PathBuf::from(std::env::var_os("TEST_ROCM").or(std::env::var_os("ROCM_PATH")).unwrap_or("/opt/rocm".into()));
    assert!(root.join("lib").is_dir(), "{root:?} is no ROCm; run tests/run, which installs one, or set TEST_ROCM");
    root
}

fn hip_info(root: &Path) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_sumfact")).arg("info").env("ROCM_PATH", root).output().unwrap();
    assert!(output.status.success());
    let text = String::from_utf8(output.stdout).unwrap();
    text[text.find("hip: ").unwrap()..text.find("cpu: ").unwrap()].to_owned()
}

#[test]
fn no_rocm_names_what_was_looked_for() {
    let folder = tempfile::tempdir().unwrap();
    let info = hip_info(folder.path());
    assert!(
        info.contains("ROCM_PATH") && info.contains(folder.path().join("lib/libamdhip64.so.7").to_str().unwrap()),
        "{info}"
    );
}

#[test]
fn a_missing_symbol_is_named() {
    let folder = tempfile::Builder::new().prefix("old rocm").tempdir().unwrap();
    std::fs::create_dir(folder.path().join("lib")).unwrap();
    std::fs::write(folder.path().join("old.c"), "void hipMalloc(void) {} void hipGetErrorString(void) {}").unwrap();
    let arguments = ["-shared", "-fPIC", "old.c", "-o", "lib/libamdhip64.so.7"];
    assert!(Command::new("cc").args(arguments).current_dir(&folder).status().unwrap().success());
    let info = hip_info(folder.path());
    assert!(info.contains("unavailable") && info.contains("undefined symbol: hipGetLastError"), "{info}");
}

#[test]
fn the_real_runtime_loads_and_reports_its_devices() {
    let info = hip_info(&rocm());
    assert!(
        info.contains("hip: available") || info.contains("hipGetDeviceCount failed") && info.contains("HIP error 100"),
        "{info}"
    );
}

#[test]
fn any_architecture_that_the_compiler_knows_works_and_others_are_refused() {
    let compiler = |architecture| Hiprtc::new(&rocm().join("lib"), architecture);
    for architecture in ["gfx908", "gfx90a:sramecc+:xnack-", "gfx942:xnack+", "gfx1030", "gfx1201"] {
        let image = compiler(architecture).unwrap().compile("extern \"C\" __global__ void one(double *x) { *x = 1; }");
        assert!(image.unwrap().starts_with(b"\x7fELF"));
    }
    for architecture in ["gfx9999", "", "sm_90", "gfx90a:fast+", "gfx1100:xnack+", "gfx90a -O0", "gfx90a\0"] {
        let error = compiler(architecture).err().expect(architecture);
        assert!(
            error.kind() == ErrorKind::Unavailable && error.to_string().contains(&format!("{architecture:?}")),
            "{error}"
        );
    }
    let error = compiler("gfx90a").unwrap().compile("void f() { mistake; }").unwrap_err();
    assert!(error.kind() == ErrorKind::Compilation && error.to_string().contains("mistake"), "{error}");
}

#[test]
fn atomics_are_native_only_when_asked() {
    for (architecture, has_instruction) in [("gfx90a", true), ("gfx942", true), ("gfx1100", false)] {
        let compiler = Hiprtc::new(&rocm().join("lib"), architecture).unwrap();
        let loops = |native: bool| {
            let kernel = format!(
                "extern \"C\" __global__ void add(double *x) {{ sumfact::add_atomically<{native}>(x + threadIdx.x, 2.0); }}"
            );
            let image = compiler.compile(&format!("{}{kernel}", compiler.prelude())).unwrap();
            // The opcode of global_atomic_add_f64, in the top 14 bits of its first word.
            let words = image.as_chunks::<4>().0.iter().map(|word| u32::from_le_bytes(*word));
            !words.into_iter().any(|word| word >> 18 & 0x3f7f == 0xdc00 >> 2 | 0x4f && word >> 14 & 3 == 2)
        };
        assert_eq!(loops(true), !has_instruction, "{architecture}");
        // From gfx942 on, the instruction is right for every kind of memory.
        assert!(loops(false) || architecture == "gfx942", "{architecture}");
    }
}
