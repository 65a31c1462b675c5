//! Parts of tests that need a process of their own.

use std::process::{Command, Stdio};

const VARIABLE: &str = "CONFORMANCE_CHILD";

/// This program, set to call one of the functions below with the arguments.
pub fn command(function: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env(VARIABLE, function).args(arguments).stdout(Stdio::null());
    command
}

#[track_caller]
pub fn run(function: &str, arguments: &[&str]) {
    let status = command(function, arguments).status().unwrap();
    assert!(status.success(), "{function} {arguments:?}: {status}");
}

/// Does a child's work and exits, if this process is one.
pub fn take_over() {
    let Ok(function) = std::env::var(VARIABLE) else { return };
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match function.as_str() {
        "cache" => crate::cache::in_child(&arguments),
        "cycles" => crate::endurance::in_child(&arguments),
        _ => crate::limits::in_child(&arguments),
    }
    std::process::exit(0);
}

/// Sets one of the process's soft limits.
pub fn limit(resource: libc::__rlimit_resource_t, value: libc::rlim_t) {
    let mut limits = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls take a pointer to that struct.
    unsafe {
        assert_eq!(libc::getrlimit(resource, &mut limits), 0);
        assert_eq!(libc::setrlimit(resource, &libc::rlimit { rlim_cur: value.min(limits.rlim_max), ..limits }), 0);
    }
}
