//! Compiles only if the kernel shim's declarations agree with `verbs.h`, as rdma-sys reads it.

#![allow(non_camel_case_types, unnecessary_transmutes)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::{offset_of, transmute};

const fn size_of_field<Whole, Field>(_: fn(&Whole) -> *const Field) -> usize {
    size_of::<Field>()
}

macro_rules! fields {
    ($kind:tt $name:ident { $($field:ident: $type:ty,)* }) => {
        #[derive(Clone, Copy)]
        #[repr(C)]
        pub $kind $name { $(pub $field: $type,)* }

        $(
            // Older compilers ask for `unsafe` to take the address of a union's member.
            #[allow(unused_unsafe)]
            const _: () = {
                assert!(offset_of!($name, $field) == offset_of!(rdma_sys::$name, $field));
                let theirs = size_of_field(|whole: &rdma_sys::$name| unsafe { &raw const whole.$field });
                assert!(size_of::<$type>() == theirs, concat!("the size of ", stringify!($name.$field)));
            };
        )*
    };
}

macro_rules! layouts {
    ($($kind:tt $name:ident $fields:tt)*) => {$(
        fields!($kind $name $fields);
        const _: () = assert!(size_of::<$name>() == size_of::<rdma_sys::$name>());
        const _: () = assert!(align_of::<$name>() == align_of::<rdma_sys::$name>());
    )*};
}

macro_rules! prefixes {
    ($(struct $name:ident $fields:tt)*) => {$(fields!(struct $name $fields);)*};
}

macro_rules! members {
    ($enumeration:ident { $($name:ident = $value:expr,)* }) => {$(
        // SAFETY: rdma-sys gives an enumeration as an integer, a wrapper of one, or an enum of that size.
        const _: () = assert!(
            unsafe { transmute::<_, c_uint>(rdma_sys::$enumeration::$name) } == $value,
            stringify!($name)
        );
    )*};
    ({ $($name:ident = $value:expr,)* }) => {$(
        const _: () = assert!(rdma_sys::$name as c_uint == $value);
    )*};
}

macro_rules! constants {
    ($($($enumeration:ident)? { $($members:tt)* })*) => {$(members!($($enumeration)? { $($members)* });)*};
}

include!("../../kernel-shim/src/verbs/sys/declarations.rs");
