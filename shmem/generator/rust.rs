//! Writes the entry points. Each only passes its arguments and its name to a core.

use crate::table::{Function, Table, Type};

pub fn entries(table: &Table) -> String {
    let mut text = String::new();
    for group in &table.groups {
        let prefixes = if group.is("extension") { &[""][..] } else { &["", "p"] };
        for (function, element) in group.forms().flat_map(|function| {
            table.types(group.set).iter().map(move |element| (function.clone(), element))
        }) {
            text.extend(prefixes.iter().map(|prefix| entry(prefix, &function, element)));
        }
    }
    text
}

fn entry(prefix: &str, function: &Function, element: &Type) -> String {
    let name = function.head.name.replace("{N}", element.name);
    let by_value = function.parameters.iter().chain([&function.head]).any(|declared| declared.kind == "T");
    if by_value && element.name == "longdouble" {
        return format!("written_in_c!({prefix}{name}, persica_{name});\n");
    }
    let parameters =
        function.parameters.iter().map(|it| format!("{}: {}", it.name, in_rust(it.kind, element)));
    let parameters = Vec::from_iter(parameters).join(", ");
    let result = in_rust(function.head.kind, element);

    let skipped = usize::from(function.context == Some("ctx"));
    let mut arguments = Vec::from_iter(function.parameters.iter().skip(skipped).map(|it| it.name.clone()));
    arguments.extend(function.context.map(String::from));
    arguments.extend([format!("Call::named(c\"{name}\")"), filled(function.more, element)]);
    let (core, arguments) = (filled(function.core, element), arguments.join(", "));
    format!(
        "#[unsafe(no_mangle)] unsafe extern \"C\" fn {prefix}{name}({parameters}) -> {result} \
         {{ unsafe {{ {core}({arguments}) }} }}\n"
    )
}

/// Replaces the words `T` and `W`.
fn filled(code: &str, element: &Type) -> String {
    let is_separator = |letter: char| !letter.is_alphanumeric() && letter != '_';
    let fill = |piece: &str| match piece.trim_end_matches(is_separator) {
        "T" => piece.replace('T', element.rust),
        "W" => piece.replace('W', element.width),
        _ => piece.into(),
    };
    code.split_inclusive(is_separator).map(fill).collect()
}

fn in_rust(c: &str, element: &Type) -> &'static str {
    match c {
        "T" => element.rust,
        "void" => "()",
        "int" => "i32",
        "long" => "i64",
        "uint64_t" => "u64",
        "size_t" => "usize",
        "ptrdiff_t" => "isize",
        "shmem_ctx_t" => "Ctx",
        "shmem_team_t" => "TeamHandle",
        "shmemx_adopt_" => "kernels::Adopt",
        "int *" => "Out<'_, i32>",
        "shmem_ctx_t *" => "Out<'_, Ctx>",
        "shmem_team_t *" => "Out<'_, TeamHandle>",
        "shmem_team_config_t *" => "Out<'_, Config>",
        "const shmem_team_config_t *" => "Option<&Config>",
        _ if c.ends_with('*') => "*mut u8",
        _ => panic!("no Rust type for {c}"),
    }
}
