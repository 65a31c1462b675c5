//! The guard against panics. No call from C is known to reach it, so its source is tested on its own.

#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../src/error.rs"]
mod error;
#[path = "../src/guard.rs"]
mod guard;

use std::sync::atomic::{AtomicUsize, Ordering};

#[test]
fn a_panic_becomes_an_error_and_only_the_hosts_own_are_printed() {
    static PRINTED: AtomicUsize = AtomicUsize::new(0);
    std::panic::set_hook(Box::new(|_| _ = PRINTED.fetch_add(1, Ordering::Relaxed)));
    let error = guard::guard::<()>(|| panic!("index {} is out of range", std::hint::black_box(3))).unwrap_err();
    let printed = PRINTED.load(Ordering::Relaxed);
    assert!(std::panic::catch_unwind(|| panic!("the host's own")).is_err());
    drop(std::panic::take_hook());
    assert_eq!([printed, PRINTED.load(Ordering::Relaxed)], [0, 1]);
    assert_eq!(error.kind(), error::ErrorKind::Internal);
    assert!(error.to_string().ends_with("index 3 is out of range"), "{error}");
}
