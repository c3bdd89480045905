//! The raw results: lines of `round who transport test[+way][:size] value unit [before after]`, and notes after `#`.
//!
//! The last two are the nanoseconds that a cache line took between the two CPUs and back, around the sample.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use crate::spread::Spread;
use crate::units::{Figure, Unit};

/// CPUs that share a cache pass a line there and back in less time than this, and others take over twice as long.
pub const NEAR_NANOSECONDS: f64 = 300.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Shm,
    Tcp,
}

impl Transport {
    pub const ALL: [Self; 2] = [Self::Shm, Self::Tcp];

    pub fn title(self) -> &'static str {
        match self {
            Self::Shm => "Shared memory",
            Self::Tcp => "TCP",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Persica,
    /// Persica with `PERSICA_PROGRESS=spin`.
    Spinning,
    /// Open MPI's OpenSHMEM, on UCX.
    Shmem,
    /// Open MPI's MPI, on UCX or on its own transports.
    Mpi,
    /// NIXL, Mooncake or gloo.
    Server,
    /// No library.
    Limit,
}

/// How far apart the two CPUs were.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    Near,
    Far,
    NotMeasured,
}

#[derive(Debug)]
pub struct Sample {
    pub round: u32,
    pub side: Side,
    /// The side, its setting and the probe's way, as in `mpi-ob1+huge`.
    pub who: String,
    pub transport: Transport,
    pub test: String,
    /// Only a sweep has one.
    pub size: Option<u64>,
    /// `None` if the CPUs moved.
    pub placement: Option<Placement>,
    pub figure: Figure,
}

impl Sample {
    fn parse(line: &str) -> Option<Self> {
        let words = Vec::from_iter(line.split_whitespace());
        let (&[round, who, transport, name, value, unit], distances) = words.split_first_chunk()?;
        let side = match who.split('-').next()? {
            "persica" => Side::Persica,
            "spinning" => Side::Spinning,
            "shmem" => Side::Shmem,
            "mpi" => Side::Mpi,
            "nixl" | "mooncake" | "gloo" => Side::Server,
            "limit" => Side::Limit,
            _ => return None,
        };
        let transport = match transport {
            "shm" => Transport::Shm,
            "tcp" => Transport::Tcp,
            _ => return None,
        };
        let (name, size) = match name.split_once(':') {
            Some((name, size)) => (name, Some(size.parse().ok().filter(|&size| size > 0)?)),
            None => (name, None),
        };
        let (test, way) = name.split_at(name.find('+').unwrap_or(name.len()));
        let is_near = |text: &&str| text.parse().ok().map(|time: f64| time < NEAR_NANOSECONDS);
        let placement = match distances.iter().map(is_near).collect::<Option<Vec<_>>>()?[..] {
            [] => Some(Placement::NotMeasured),
            [true, true] => Some(Placement::Near),
            [false, false] => Some(Placement::Far),
            [_, _] => None,
            _ => return None,
        };
        let value = value.parse().ok().filter(|value: &f64| value.is_finite() && *value > 0.0)?;
        let (round, figure) = (round.parse().ok()?, Figure { value, unit: Unit::named(unit)? });
        Some(Self {
            round,
            side,
            who: format!("{who}{way}"),
            transport,
            test: test.into(),
            size,
            placement,
            figure,
        })
    }
}

/// What one side achieved at one setting, over the rounds.
pub struct Score<'a> {
    pub who: &'a str,
    pub unit: Unit,
    pub spread: Spread,
}

impl Score<'_> {
    pub fn median(&self) -> Figure {
        Figure { value: self.spread.median, unit: self.unit }
    }

    /// The slower quartile, the median and the faster quartile.
    pub fn speeds(&self) -> [f64; 3] {
        let Spread { low, median, high } = self.spread;
        let mut speeds = [low, median, high].map(|value| Figure { value, unit: self.unit }.speed());
        speeds.sort_by(f64::total_cmp);
        speeds
    }
}

#[derive(Debug, Default)]
pub struct Results {
    /// The machine, the versions, and the runs that failed.
    pub notes: Vec<String>,
    samples: Vec<Sample>,
}

impl Results {
    pub fn rounds(&self) -> usize {
        BTreeSet::from_iter(self.samples.iter().map(|sample| sample.round)).len()
    }

    pub fn of(&self, side: Side, transport: Transport, test: &str) -> impl Iterator<Item = &Sample> {
        self.samples.iter().filter(move |it| it.side == side && it.transport == transport && it.test == test)
    }
}

/// The setting with the best median of its rounds' medians, among those that have `fewest_rounds`.
pub fn best<'a>(samples: impl Iterator<Item = &'a Sample>, fewest_rounds: usize) -> Option<Score<'a>> {
    let mut settings = BTreeMap::<&str, (Unit, BTreeMap<u32, Vec<f64>>)>::new();
    for sample in samples {
        let (_, rounds) = settings.entry(&sample.who).or_insert((sample.figure.unit, BTreeMap::new()));
        rounds.entry(sample.round).or_default().push(sample.figure.value);
    }
    settings.retain(|_, (_, rounds)| rounds.len() >= fewest_rounds);
    let scores = settings.into_iter().map(|(who, (unit, rounds))| {
        let medians = rounds.into_values().map(|values| Spread::of(values).median);
        Score { who, unit, spread: Spread::of(medians.collect()) }
    });
    scores.max_by(|a, b| a.median().speed().total_cmp(&b.median().speed()))
}

impl FromStr for Results {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut results = Self::default();
        for (number, line) in (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty()) {
            if let Some(note) = line.strip_prefix('#') {
                results.notes.push(note.trim().into());
            } else {
                let refusal =
                    || format!("line {number} is not `round who transport test value unit`: {line}");
                results.samples.push(Sample::parse(line).ok_or_else(refusal)?);
            }
        }
        Ok(results)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_would_spoil_a_ratio_is_refused() {
        for bad in ["0.000 us", "inf us", "1 ms", "1", "1 us 80", "1 us 80 near"] {
            let problem = format!("# CPU\n1 persica shm barrier {bad}").parse::<Results>().unwrap_err();
            assert!(problem.starts_with("line 2 "), "{problem}");
        }
    }
}
