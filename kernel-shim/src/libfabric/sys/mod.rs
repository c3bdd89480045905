//! The part of libfabric's binary interface that we use, under the names of its headers.
//!
//! Declaring it here lets Persica build without them. `tests/libfabric-layout` compiles `declarations.rs` with macros
//! of its own, which have a C compiler compare every size, offset and constant with the headers'.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_uint, c_void};

/// An entry of a provider's table that we never call.
type Unused = *const c_void;

/// Structures that we fill in or read whole. Their default is all zeros.
macro_rules! layouts {
    ($(struct $name:ident { $($field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Copy)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type,)* }

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: it holds only integers and raw pointers.
                unsafe { std::mem::zeroed() }
            }
        }
    )*};
}

/// The same for structures to which later releases have added fields.
macro_rules! growing {
    ($(struct $name:ident { $($field:ident: $type:ty,)* })*) => {
        layouts! { $(struct $name { $($field: $type,)* later_fields: [u64; 8], })* }
    };
}

/// The first fields of structures that the library allocates, and that we reach only through its pointers.
macro_rules! prefixes {
    ($(struct $name:ident { $($field:ident: $type:ty,)* })*) => {$(
        #[repr(C)]
        pub struct $name { $(pub $field: $type,)* }
    )*};
}

macro_rules! constants {
    ($($since:literal: $type:ty { $($name:ident = $value:expr,)* })*) => {$($(
        pub const $name: $type = $value;
    )*)*};
}

include!("declarations.rs");
