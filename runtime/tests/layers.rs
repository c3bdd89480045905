//! Holds the runtime to its layers: each module uses only those below it, so there is no cycle among them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// From the top down. `docs/architecture.md` says what each is for.
const LAYERS: &[&str] = &[
    "survey",
    "job",
    "collective",
    "api",
    "worker",
    "control",
    "protocol",
    "transport",
    "gpu",
    "bootstrap",
    "memory",
    "base",
];

/// Tests and fuzz targets may use anything.
const EXEMPT: &[&str] = &["tests", "fuzzing", "simulation"];

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn stem(path: &Path) -> &str {
    path.file_stem().and_then(|stem| stem.to_str()).unwrap()
}

fn files_in(path: PathBuf) -> Vec<PathBuf> {
    if EXEMPT.contains(&stem(&path)) {
        Vec::new()
    } else if path.is_dir() {
        fs::read_dir(path).unwrap().flat_map(|entry| files_in(entry.unwrap().path())).collect()
    } else {
        vec![path]
    }
}

/// The text without its comments and its module of tests, which comes last.
fn code_of(text: &str) -> String {
    let shipped = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let shipped = shipped.split("\n#[test]\n").next().unwrap();
    Vec::from_iter(shipped.lines().filter(|line| !line.trim_start().starts_with("//"))).join("\n")
}

fn first_word(text: &str) -> &str {
    text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
}

/// The first names of the paths with which `text` begins: one, or a list in braces.
fn first_names(text: &str) -> Vec<&str> {
    let mut names = Vec::new();
    let mut depth = 0;
    for (index, c) in text.char_indices() {
        match c {
            '{' => depth += 1,
            '}' => depth -= 1,
            _ if depth == 0 => return vec![first_word(text)],
            _ => {}
        }
        match (c, depth) {
            (_, 0) => break,
            ('{' | ',', 1) => names.push(first_word(&text[index + 1..])),
            _ => {}
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

/// The module behind each name at the crate's root.
fn roots() -> BTreeMap<String, String> {
    let mut roots = BTreeMap::from_iter(LAYERS.iter().map(|&layer| (layer.to_owned(), layer.to_owned())));
    for export in code_of(&fs::read_to_string(source().join("lib.rs")).unwrap()).split("pub use ").skip(1) {
        let export = export.split(';').next().unwrap();
        for name in first_names(export.rsplit("::").next().unwrap()) {
            roots.insert(name.to_owned(), first_word(export).to_owned());
        }
    }
    roots
}

/// What a file names at the crate's root that is above its own `layer`. `depth` modules lie between it and the root.
fn upward_uses(text: &str, layer: &str, depth: usize) -> Vec<String> {
    let (roots, code) = (roots(), code_of(text).replace(&"super::".repeat(depth), "crate::"));
    let height = |layer: &str| LAYERS.iter().rev().position(|&other| other == layer);
    let is_upward = |name: &&str| roots.get(*name).is_none_or(|module| height(module) > height(layer));
    code.split("crate::").skip(1).flat_map(first_names).filter(is_upward).map(str::to_owned).collect()
}

#[test]
fn each_module_uses_only_those_below_it() {
    let mut faults = Vec::new();
    for file in files_in(source()).into_iter().filter(|file| stem(file) != "lib") {
        let path = file.strip_prefix(source()).unwrap();
        let layer = stem(Path::new(path.iter().next().unwrap()));
        assert!(LAYERS.contains(&layer), "{layer} has no place among the layers");
        let depth = path.iter().count() - usize::from(stem(path) == "mod");
        for name in upward_uses(&fs::read_to_string(&file).unwrap(), layer, depth) {
            faults.push(format!("{} uses {name}", path.display()));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn an_upward_use_is_found_however_it_is_written() {
    for (text, found) in [
        ("use crate::api::handle::Handle;", "api"),
        ("use crate::{\n    Error, Job,\n    Result,\n};", "Job"),
        ("use crate::{base::{limits, twin}, collective::heap};", "collective"),
        ("fn len() -> usize { crate::Handle::LEN }", "Handle"),
        ("use super::super::Queue;", "Queue"),
    ] {
        assert_eq!(upward_uses(text, "worker", 2), [found]);
    }
    assert!(upward_uses("/// [`Job`](crate::Job)\nuse crate::{Error, control};", "worker", 2).is_empty());
}
