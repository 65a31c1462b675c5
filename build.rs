//! Link settings for the shared library.

fn main() {
    // Pool threads and libCEED's backend table point into the library, so `dlclose` must not unmap it.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // The number is SUMFACT_ABI_VERSION.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libsumfact.so.1");
    println!("cargo::rerun-if-changed=build.rs");
}
