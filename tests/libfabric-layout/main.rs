//! Prints a C file that compiles only if the kernel shim's declarations agree with libfabric's headers.

#![allow(dead_code, non_camel_case_types)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::offset_of;

type Unused = *const c_void;

fn require(condition: String) {
    println!("_Static_assert({condition}, \"\");");
}

/// Declares the structures, and a function that prints their checks. `$size` compares the whole with the header's.
macro_rules! structures {
    ($function:ident, $size:literal, $(struct $name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            #[repr(C)]
            struct $name { $($field: $type,)* }
        )*

        fn $function() {$(
            let name = stringify!($name);
            require(format!($size, name, size_of::<$name>()));
            $(
                let field = stringify!($field).trim_start_matches("r#");
                require(format!("offsetof(struct {name}, {field}) == {}", offset_of!($name, $field)));
                require(format!("sizeof(((struct {name} *)0)->{field}) == {}", size_of::<$type>()));
            )*
        )*}
    };
}

macro_rules! layouts {
    ($($all:tt)*) => { structures!(layouts, "sizeof(struct {}) == {}", $($all)*); };
}

// The shim leaves 64 bytes of zeros after each.
macro_rules! growing {
    ($($all:tt)*) => { structures!(growing, "sizeof(struct {}) <= {} + 64", $($all)*); };
}

macro_rules! prefixes {
    ($($all:tt)*) => { structures!(prefixes, "sizeof(struct {}) >= {}", $($all)*); };
}

macro_rules! constants {
    ($($since:literal: $type:ty { $($name:ident = $value:expr,)* })*) => {
        fn constants() {$(
            println!("#if FI_MAJOR_VERSION > 1 || FI_MINOR_VERSION >= {}", $since);
            $(
                let value: $type = $value;
                require(format!("{} == {value}ULL", stringify!($name)));
            )*
            println!("#endif");
        )*}
    };
}

include!("../../kernel-shim/src/libfabric/sys/declarations.rs");

fn main() {
    for header in ["fabric", "fi_cm", "fi_domain", "fi_endpoint", "fi_rma"] {
        println!("#include <rdma/{header}.h>");
    }
    layouts();
    growing();
    prefixes();
    constants();
}
