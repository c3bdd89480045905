//! The C interface to Persica. The comments on its public items are the text of `persica.h`, and the rules
//! that hold for all of them head `cbindgen.toml`.
//!
//! To add a function:
//!
//! 1. Name it `persica_NOUN_VERB`, with inputs before outputs. End its comment with `Order:` and `Threads:`.
//! 2. Take objects as `Option<&T>`, outputs and enums as `MaybeUninit`, and check them with the helpers in
//!    `arguments.rs` before anything takes effect. A call that waits takes a `persica_limits`.
//! 3. Run its body in `call`, `create`, `query` or `destroy` from `boundary.rs`, which stop panics.
//! 4. Run `make header`, add it to `tests/symbols.txt` and any new type to `tests/c/layout.c`, and call it
//!    from a test in `tests/c`. At the top of the checkout, `tests/scripts/install c_api` runs those.
//!
//! Nothing that has been released changes: not a signature, a layout or a number.

#![allow(unsafe_code)]
#![allow(non_camel_case_types, reason = "items have the names that C knows them by")]
#![allow(clippy::missing_safety_doc, reason = "the header gives the rule for pointers once")]

mod arguments;
mod boundary;

// The header follows this order, which the blank lines keep from being sorted.
pub mod error;

pub mod settings;

pub mod job;

pub mod region;

pub mod handle;

pub mod place;

pub mod limits;

pub mod queue;

pub mod block;

pub mod atomic;

pub mod ticket;

pub mod signal;

pub mod chain;

pub mod stream;

pub mod twin;

pub mod team;

pub mod buffer;

pub mod collective;

pub mod reduction;

pub mod any_collective;

pub mod gpu_team;

pub mod strided;

pub mod message;

pub mod heap;

pub mod counters;

pub mod endpoint;

pub mod peer;

pub mod request;

use std::ffi::c_int;

/// The release of this header: 10000 times the major number, plus 100 times the minor, plus the patch.
pub const PERSICA_VERSION: c_int = 100;

/// The `PERSICA_VERSION` of the library that is running.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_version() -> c_int {
    PERSICA_VERSION
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_version_is_that_of_the_crate() {
        let parts = env!("CARGO_PKG_VERSION").split(['.', '-']).take(3);
        let number = parts.fold(0, |number, part| 100 * number + part.parse::<i32>().unwrap());
        assert_eq!(super::PERSICA_VERSION, number);
    }
}
