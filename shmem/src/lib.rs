//! OpenSHMEM 1.5 on the public API of [`persica`]. This crate is only for C: see `include/shmem.h`.
//!
//! `api.txt` lists the functions. Each is a generated entry point that passes its arguments and its name to a
//! *core* in one of these modules. An unsafe core asks only for what the specification asks of the program:
//! that a local pointer is valid for the elements that the call names. Symmetric addresses are checked.
//!
//! Memory that is mapped here is reached by plain loads, stores and atomics. All else takes a context's queue.

#![allow(unsafe_code)]

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("libshmem is for Linux on x86-64 and AArch64");

mod active_sets;
mod atomics;
mod buffers;
mod c_types;
mod call;
mod collectives;
mod context;
mod ending;
mod heap;
mod image;
mod kernels;
mod lane;
mod life;
mod lock;
mod mpi;
mod queries;
mod reductions;
mod rma;
mod segment;
mod settings;
mod strided;
mod teams;
mod wait;
mod wait_sets;
mod world;

#[allow(non_snake_case, clippy::undocumented_unsafe_blocks, clippy::unused_unit, unused_unsafe)]
mod entries {
    use std::ffi::c_char;

    use persica::Operator::{And, Max, Min, Or, Product, Sum, Xor};

    use crate::atomics::{ADD, AND, OR, SWAP, XOR};
    use crate::c_types::{ComplexD, ComplexF, LongDouble, written_in_c};
    use crate::call::{BLOCKING, Call, NBI, Out};
    use crate::context::Ctx;
    use crate::heap::Kind::{Gpu, Host};
    use crate::teams::{Config, TeamHandle};
    use crate::*;

    include!(concat!(env!("OUT_DIR"), "/entries.rs"));
}
