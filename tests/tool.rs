//! The `sumfact` tool, and resource strings.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use sumfact::{BackendKind, Context, ErrorKind, Resource, devices};

fn tool(arguments: &[&str], environment: &[(&str, &str)]) -> (bool, String) {
    let output =
        Command::new(env!("CARGO_BIN_EXE_sumfact")).args(arguments).envs(environment.iter().copied()).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn info_says_why_a_backend_is_unavailable() {
    let (succeeded, text) = tool(&["info"], &[("SUMFACT_THREADS", "3")]);
    assert!(succeeded && text.contains("cpu: available") && text.contains("threads=3"), "{text}");
    for kind in BackendKind::ALL {
        let expected = match devices(kind) {
            Ok(_) => format!("{kind}: available\n  device 0: "),
            Err(reason) => format!("{kind}: unavailable\n  {reason}\n"),
        };
        assert!(text.contains(&expected), "{text}");
    }
}

#[test]
fn cache_shows_and_clears_only_kernels() {
    let folder =
        tempfile::Builder::new().prefix("a cache ").permissions(Permissions::from_mode(0o700)).tempdir().unwrap();
    let (kernel, other) = (folder.path().join("0.sumfact-kernel"), folder.path().join("notes"));
    [&kernel, &other].iter().for_each(|path| std::fs::write(path, vec![0; 1 << 19]).unwrap());
    let environment = [("SUMFACT_CACHE_DIR", folder.path().to_str().unwrap()), ("SUMFACT_CACHE_MB", "8")];
    let report =
        |kernels, size| (true, format!("folder: {}\nkernels: {kernels}\nsize: {size} of 8 MiB\n", environment[0].1));
    assert_eq!(tool(&["cache"], &environment), report(1, "0.5"));
    assert_eq!(tool(&["cache", "clear"], &environment), report(0, "0.0"));
    assert!(!kernel.exists() && other.exists());
    std::fs::set_permissions(&folder, Permissions::from_mode(0o770)).unwrap();
    assert!(tool(&["cache"], &environment).1.contains("not used"));

    let (succeeded, text) = tool(&["cache"], &[("SUMFACT_CACHE_MB", "lots")]);
    assert!(!succeeded && text.contains("SUMFACT_CACHE_MB is \"lots\""), "{text}");
}

#[test]
fn a_named_backend_is_required_and_auto_moves_on() {
    let auto = Context::new("auto").unwrap();
    for kind in BackendKind::ALL.into_iter().take_while(|kind| kind.to_string() != auto.backend_name()) {
        let error = Context::new(&kind.to_string()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(auto.description().contains(&error.to_string()));
    }
}

#[test]
fn resources_are_parsed_strictly() {
    let resource: Resource = " cuda: device=1, deterministic".parse().unwrap();
    assert_eq!((resource.backend, resource.device, resource.deterministic), (Some(BackendKind::Cuda), Some(1), true));
    for (text, words) in [
        ("", "\"\""),
        ("gpu", "\"gpu\""),
        ("cpu:threads=0", "threads is \"0\""),
        ("cpu:%s\n", "\"%s\""),
        ("auto:device=-1", "-1"),
    ] {
        let error = Context::new(text).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(words), "{error}");
    }
}
