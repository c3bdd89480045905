//! The `persica` command.

fn main() -> std::process::ExitCode {
    persica_cli::main(std::env::args_os().collect(), None)
}
