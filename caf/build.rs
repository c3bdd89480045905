//! Compiles the conversions, for which Rust lacks the types, and names the shared library.

fn main() {
    println!("cargo::rerun-if-changed=src/numbers.c");
    cc::Build::new().file("src/numbers.c").warnings_into_errors(true).compile("numbers");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libcaf_persica.so.0");
}
