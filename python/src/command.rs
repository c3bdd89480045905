//! The `persica` command, inside the interpreter.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use pyo3::prelude::*;

/// Gives the exit status. The words of `itself` start another copy of the command.
#[pyfunction]
pub fn run_command(py: Python<'_>, arguments: Vec<OsString>, itself: Vec<OsString>) -> u8 {
    let code = py.detach(|| persica_cli::main(arguments, Some(itself)));
    // No Rust `main` returns here to do it.
    let _ = std::io::stdout().flush();
    // An `ExitCode` does not tell its number.
    (0..=u8::MAX).find(|&number| ExitCode::from(number) == code).unwrap_or(1)
}
