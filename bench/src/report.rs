//! The results, as a table or as JSON.

use std::io::{self, Write};

use persica::{Mechanism, Path};
use serde::Serialize;

use crate::cpu_work::CpuWork;
use crate::plan::{Op, Plan, name};

/// The figures for one size.
#[derive(Serialize)]
pub(crate) struct Row {
    pub(crate) size: usize,
    /// The median.
    pub(crate) value: f64,
    pub(crate) p99: f64,
    pub(crate) iterations: u64,
    pub(crate) verified: bool,
    #[serde(flatten)]
    pub(crate) cpu_work: CpuWork,
    #[serde(flatten)]
    pub(crate) beside: Option<Beside>,
}

/// The baseline's median, and how many times as fast Persica is.
#[derive(Serialize)]
pub(crate) struct Beside {
    pub(crate) baseline: String,
    pub(crate) baseline_value: f64,
    pub(crate) ratio: f64,
}

#[derive(Serialize)]
struct Record {
    test: String,
    op: String,
    from: String,
    transport: String,
    memory: String,
    path: &'static str,
    mechanism: String,
    unit: &'static str,
    #[serde(flatten)]
    row: Row,
}

pub(crate) struct Report<'a, W> {
    plan: &'a Plan,
    out: W,
    /// What the last header says. A larger region may get a worse path, and then a header of its own.
    announced: Option<(Op, Path)>,
}

impl<'a, W: Write> Report<'a, W> {
    pub(crate) fn new(plan: &'a Plan, out: W) -> Self {
        Self { plan, out, announced: None }
    }

    pub(crate) fn add(&mut self, op: Op, path: &Path, row: Row) -> io::Result<()> {
        let record = Record {
            test: name(&self.plan.test),
            op: name(&op),
            from: name(&self.plan.from),
            transport: path.transport.to_string(),
            memory: self.plan.memory.to_string(),
            path: if path.mechanism == Mechanism::Staged { "staged" } else { "direct" },
            mechanism: path.mechanism.to_string(),
            unit: self.plan.test.unit(op),
            row,
        };
        if self.plan.json {
            writeln!(self.out, "{}", serde_json::to_string(&record)?)?;
        } else {
            if self.announced.replace((op, path.clone())) != self.announced {
                self.header(&record, &path.reason)?;
            }
            let Row { size, value, p99, iterations, verified, cpu_work, beside } = record.row;
            let verified = if verified { "yes" } else { "NO" };
            let places = decimal_places(value.min(p99));
            let beside = beside.map_or(String::new(), |Beside { baseline_value, ratio, .. }| {
                format!("{baseline_value:>16.places$}{ratio:>15.2}")
            });
            write!(
                self.out,
                "{size:<12}{value:>16.places$}{p99:>16.places$}{iterations:>12}{verified:>10}{beside}"
            )?;
            writeln!(self.out, "{:>15}{:>12}", cpu_work.host_requests, cpu_work.target_cpu_operations)?;
        }
        self.out.flush()
    }

    fn header(&mut self, record: &Record, reason: &str) -> io::Result<()> {
        let Record { test, op, from, transport, memory, path, mechanism, unit, .. } = record;
        writeln!(self.out, "# Persica {test}: {op} from the {from}, {memory} memory")?;
        writeln!(self.out, "# Transport: {transport}. Path: {path}. Mechanism: {mechanism}.")?;
        writeln!(self.out, "# Reason: {reason}")?;
        let (median, p99) = (format!("Median ({unit})"), format!("P99 ({unit})"));
        write!(self.out, "{:<12}{median:>16}{p99:>16}{:>12}{:>10}", "# Size", "Iterations", "Verified")?;
        if let Some(Beside { baseline, .. }) = &record.row.beside {
            write!(self.out, "{baseline:>16}{:>15}", "Times as fast")?;
        }
        writeln!(self.out, "{:>15}{:>12}", "Host requests", "Target ops")
    }
}

/// Three, or as many as show two digits of a very small figure.
fn decimal_places(value: f64) -> usize {
    ((1.0 - value.log10().floor()) as usize).clamp(3, 9)
}
