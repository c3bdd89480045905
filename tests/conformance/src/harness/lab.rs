//! Runs all the tests that need the lab in one boot of it.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use serde_json::json;

use super::crew::Verdict;
use super::{AS_NODE, Board, Site, Test, Verdicts, doubles, programs};

/// Starts the lines in which node 0 reports.
const REPORT: &str = "verdict: ";

/// The tests have their own watchdog, so this is only for a node that has frozen.
const LIMIT_SECONDS: &str = "3600";

pub(super) fn boot(names: &[String]) -> Verdicts {
    let mut verdicts = Verdicts::new();
    let trouble = collect(names, &mut verdicts).unwrap_or_else(|problem| problem);
    for name in names {
        verdicts.entry(name.clone()).or_insert_with(|| Err(format!("the lab gave no verdict: {trouble}")));
    }
    verdicts
}

/// Returns whatever else the lab had to say.
fn collect(names: &[String], verdicts: &mut Verdicts) -> Result<String, String> {
    doubles::check_built()?;
    let needs_programs = Test::all().iter().any(|test| test.case.runs_programs && names.contains(&test.name));
    let built = if needs_programs { programs::folder()? } else { PathBuf::new() };
    let (output, sink) = std::io::pipe().expect("a pipe");
    let mut lab = Command::new(doubles::checkout().join("tests/lab"))
        .args(["-r", "2", "-t", LIMIT_SECONDS, "--"])
        .arg(std::env::current_exe().expect("this program"))
        .args([AS_NODE.as_ref(), built.as_os_str()])
        .args(names)
        .stdout(sink.try_clone().expect("a pipe"))
        .stderr(sink)
        .spawn()
        .map_err(|error| format!("tests/lab cannot start: {error}"))?;

    let (mut rest, mut last) = (String::new(), Instant::now());
    for line in BufReader::new(output).lines().map_while(Result::ok) {
        match line.split_once(REPORT).map(|(_, report)| serde_json::from_str::<(String, Verdict)>(report)) {
            Some(Ok((name, verdict))) => {
                // The runner says nothing until the lab is down, which is minutes away.
                let (took, number) =
                    (std::mem::replace(&mut last, Instant::now()).elapsed(), verdicts.len() + 1);
                let word = if verdict.is_ok() { "passed" } else { "FAILED" };
                eprintln!("lab {number}/{}: {name} {word} in {took:.1?}", names.len());
                verdicts.insert(name, verdict);
            }
            _ => rest += &format!("{line}\n"),
        }
    }
    Ok(format!("{}\n{rest}", lab.wait().expect("a child")))
}

/// One node's part.
pub(super) fn serve(built: &str, names: &[String]) {
    let variable = |name| std::env::var(name).expect("a variable of the lab");
    let number = |name| variable(name).parse().expect("a number");
    let site =
        Site { node: number("LAB_NODE"), nodes: number("LAB_NODES"), board: Board::at(variable("LAB_DIR")) };
    let tests: Vec<Test> = Test::all().into_iter().filter(|test| names.contains(&test.name)).collect();
    programs::use_folder(built);
    for report in site.run(&tests) {
        if site.node == 0 {
            println!("{REPORT}{}", json!(report));
        }
    }
}
