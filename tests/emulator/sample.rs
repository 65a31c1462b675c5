//! Which kernels also go through a vendor's compiler, which takes several times as long as g++.

use std::collections::BTreeSet;
use std::sync::Mutex;

/// The name of a source's kernel, which holds its sizes and its scalar type.
pub fn entry(source: &str) -> &str {
    source.split("#define SF_ENTRY ").nth(1).and_then(|rest| rest.lines().next()).expect("SF_ENTRY names the kernel")
}

/// A kernel's name without its numbers.
pub fn family(entry: &str) -> String {
    entry.replace(|letter: char| letter.is_ascii_digit(), "")
}

/// Whether this is the target's first kernel of that kind, or `EVERY_KERNEL` is set.
pub fn is_picked(target: &str, kind: &str) -> bool {
    static SEEN: Mutex<BTreeSet<[String; 2]>> = Mutex::new(BTreeSet::new());
    std::env::var_os("EVERY_KERNEL").is_some() || SEEN.lock().unwrap().insert([target, kind].map(str::to_owned))
}
