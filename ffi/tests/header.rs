//! `persica.h` against the source that it is made from.

use std::fs;
use std::path::Path;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

fn generated() -> String {
    let config = cbindgen::Config::from_file(Path::new(CRATE).join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(Path::new(CRATE).join("src/lib.rs"));
    let mut header = Vec::new();
    builder.generate().unwrap().write(&mut header);
    // A struct that names itself needs a tag, and cbindgen gives one to all structs or to none.
    let link = "{\n    // The next entry of the list, or null.\n    ";
    String::from_utf8(header).unwrap().replace(link, &format!("persica_counters {link}struct "))
}

#[test]
fn the_header_is_what_cbindgen_writes() {
    let path = Path::new(CRATE).join("include/persica.h");
    if std::env::var_os("WRITE_HEADER").is_some() {
        fs::write(&path, generated()).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == generated(), "persica.h is stale: run `make header`");
}

#[test]
fn every_function_is_listed_and_states_its_order_and_threads() {
    let (header, mut names) = (generated(), Vec::new());
    let (_, functions) = header.split_once("extern \"C\" {").unwrap();
    let (functions, _) = functions.split_once("}  // extern \"C\"").unwrap();
    for function in functions.split("\n\n").filter(|paragraph| paragraph.ends_with(");")) {
        let declaration = function.lines().find(|line| !line.starts_with("//")).unwrap();
        let name = declaration.split('(').next().unwrap().rsplit([' ', '*']).next().unwrap();
        assert!(function.contains("Order: ") && function.contains("Threads: "), "{name} lacks its rules");
        names.push(name);
    }
    names.sort_unstable();
    assert_eq!(names, Vec::from_iter(include_str!("symbols.txt").lines()), "see tests/symbols.txt");
}

/// `Error` is not exhaustive, so the compiler cannot see to this.
#[test]
fn every_variant_of_the_runtime_error_has_a_status() {
    let source = fs::read_to_string(Path::new(CRATE).join("../runtime/src/base/error.rs")).unwrap();
    let (_, variants) = source.split_once("pub enum Error {").unwrap();
    let variants = variants.lines().take_while(|&line| line != "}").filter_map(|line| {
        let name = line.strip_prefix("    ")?.split([' ', '(', ',']).next()?;
        name.starts_with(char::is_uppercase).then_some(name)
    });
    let is_mapped = |name: &&str| include_str!("../src/error.rs").contains(&format!("Error::{name} "));
    let (mapped, missing): (Vec<_>, Vec<_>) = variants.partition(is_mapped);
    assert!(!mapped.is_empty() && missing.is_empty(), "src/error.rs has no status for {missing:?}");
}
