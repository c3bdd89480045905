//! Writes the headers of `include/persica_shmem`. Families stay macros over lists of types, to be readable.

use std::collections::HashSet;

use crate::table::{Declared, Function, Group, Table, Type};

const NOTICE: &str = "/* Written by `make header` from api.txt. Include <shmem.h> instead. */\n";

/// The lists of types. A `DISTINCT` list leaves out those that are other names for one already in it.
pub fn types(table: &Table) -> String {
    let mut text = String::from(NOTICE);
    for set in table.sets.iter().filter(|set| set.name != "once") {
        let list = |kind: &str, types: Vec<&Type>| {
            let items = Vec::from_iter(types.iter().map(|it| format!("X({}, {}, a, b)", it.c, it.name)));
            let head = format!("{}(X, a, b)", list_name(set.name, kind));
            format!("\n{}", define(&head, items.chunks(3).map(|line| line.join(" "))))
        };
        text += &list("TYPES", set.types.iter().collect());
        if table.groups.iter().any(|group| group.set == set.name && group.is("generic")) {
            let mut seen = HashSet::new();
            text += &list("DISTINCT", set.types.iter().filter(|it| seen.insert(it.identity)).collect());
        }
    }
    text
}

/// The prototypes, for both `shmem.h` and `pshmem.h`.
pub fn functions(table: &Table) -> String {
    let mut text = String::from(NOTICE);
    for group in table.groups.iter().filter(|group| !group.is("extension")) {
        let prototypes = group.forms().map(|function| {
            let ending = if function.head.name == "shmem_global_exit" { "SHMEM_NORETURN_ " } else { "" };
            format!(
                "SHMEM_API_ {ending}{};",
                prototype(&function, &format!("SHMEM_NAME_({})", pasted(&function)))
            )
        });
        text += "\n";
        text += &match group.set {
            "once" if group.is("c_only") => format!("#ifndef __cplusplus\n{}#endif\n", lines(prototypes)),
            "once" => lines(prototypes),
            set => for_each_type(&list_name(set, "TYPES"), prototypes),
        };
    }
    text
}

/// The names without a type: overloads in C++, and macros in C11.
pub fn generics(table: &Table) -> String {
    let groups = || table.groups.iter().filter(|group| group.is("generic"));
    let overloads =
        groups().map(|group| for_each_type(&list_name(group.set, "DISTINCT"), group.forms().map(overload)));
    let selections = groups().map(|group| lines(group.functions.iter().map(|it| selection(group, it))));
    format!("{NOTICE}\n#ifdef __cplusplus\n\n{}#else\n\n{}#endif\n", lines(overloads), lines(selections))
}

fn overload(function: Function) -> String {
    let arguments = Vec::from_iter(function.parameters.iter().map(|it| it.name.as_str())).join(", ");
    let head = prototype(&function, &format!("shmem{}", suffix(&function)));
    format!("inline SHMEM_API_ {head} {{ return {}({arguments}); }}", pasted(&function))
}

fn selection(group: &Group, function: &Function) -> String {
    let how = match function.parameters[0].kind {
        _ if group.is("ctx") => "SHMEM_BY_CTX_OR_FIRST_",
        "shmem_team_t" => "SHMEM_BY_SECOND_",
        _ => "SHMEM_BY_FIRST_",
    };
    let (suffix, list) = (suffix(function), list_name(group.set, "DISTINCT"));
    format!("#define shmem{suffix}(...) {how}({list}, {suffix}, __VA_ARGS__, 0)(__VA_ARGS__)")
}

/// What follows the type in its name.
fn suffix(function: &Function) -> &str {
    function.head.name.split_once("{N}").expect("a generic function has a type").1
}

fn pasted(function: &Function) -> String {
    function.head.name.replace("{N}", "##N##").trim_end_matches('#').into()
}

fn prototype(function: &Function, name: &str) -> String {
    let spell =
        |kind: &str, name: &str| format!("{kind}{}{name}", if kind.ends_with('*') { "" } else { " " });
    let mut list =
        Vec::from_iter(function.parameters.iter().map(|Declared { kind, name }| spell(kind, name)));
    list.extend(function.is_variadic.then(|| "...".into()));
    let list = if list.is_empty() { "void".into() } else { list.join(", ") };
    format!("{}({list})", spell(function.head.kind, name))
}

fn for_each_type(list: &str, body: impl Iterator<Item = String>) -> String {
    format!("{}{list}(SHMEM_EACH_, 0, 0)\n#undef SHMEM_EACH_\n", define("SHMEM_EACH_(T, N, a_, b_)", body))
}

fn list_name(set: &str, kind: &str) -> String {
    format!("SHMEM_{}_{kind}_", set.to_uppercase())
}

fn define(head: &str, body: impl Iterator<Item = String>) -> String {
    body.fold(format!("#define {head}"), |text, line| text + " \\\n    " + &line) + "\n"
}

fn lines(lines: impl Iterator<Item = String>) -> String {
    lines.map(|line| line + "\n").collect()
}
