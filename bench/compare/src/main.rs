//! Turns the raw results of `make compare` into `report.md` and plots, in the same folder.

mod cliffs;
mod contest;
mod curves;
mod goals;
mod plot;
mod report;
mod results;
mod spread;
mod units;

use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use crate::curves::Quantity;
use crate::results::Results;

fn main() -> ExitCode {
    let outcome = match &Vec::from_iter(env::args_os().skip(1))[..] {
        [raw] => write_all(Path::new(raw)),
        _ => Err("usage: persica-compare RAW_RESULTS".into()),
    };
    outcome
        .inspect_err(|problem| eprintln!("compare: {problem}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn write_all(raw: &Path) -> Result<(), String> {
    let text = fs::read_to_string(raw).map_err(|error| format!("cannot read {}: {error}", raw.display()))?;
    let results: Results = text.parse().map_err(|problem| format!("{}: {problem}", raw.display()))?;
    let write = |name: &str, text: &str| {
        let path = raw.with_file_name(name);
        fs::write(&path, text).map_err(|error| format!("cannot write {}: {error}", path.display()))
    };
    let mut report = report::markdown(&results);
    println!("{report}");
    for quantity in [Quantity::Latency, Quantity::Bandwidth] {
        if let Some(svg) = plot::svg(quantity, &curves::panels(&results, quantity)) {
            write(quantity.file_name(), &svg)?;
            report += &format!("\n![{}]({})\n", quantity.title(), quantity.file_name());
        }
    }
    write("report.md", &report)?;
    println!("Written to {}", raw.with_file_name("report.md").display());
    Ok(())
}
