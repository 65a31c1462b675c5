//! Link settings for the shared library.

fn main() {
    // Pool threads and libCEED's backend table point into the library, so `dlclose` must not unmap it.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
