//! The values that settings take, read as they were meant. A refusal says what would have been accepted.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

/// Which ways of reaching GPU memory are acceptable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GpuPath {
    Auto,
    Direct,
    Staged,
}

impl GpuPath {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        choice(text, &[Self::Auto, Self::Direct, Self::Staged].map(|path| (path.name(), path)))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Direct => "direct",
            Self::Staged => "staged",
        }
    }
}

impl Display for GpuPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// When long transfers within a host are read straight from the sender's memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OneCopy {
    Auto,
    On,
    Off,
}

impl OneCopy {
    pub(super) const NAMES: [(&str, Self); 3] = [("auto", Self::Auto), ("on", Self::On), ("off", Self::Off)];
}

/// What a thread does while it has nothing to do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Waiting {
    Auto,
    Spin,
    Sleep,
}

impl Waiting {
    pub(super) const NAMES: [(&str, Self); 3] =
        [("auto", Self::Auto), ("spin", Self::Spin), ("sleep", Self::Sleep)];
}

/// The job's secret, which no formatting reveals.
#[derive(Clone)]
pub(crate) struct Secret(Arc<str>);

impl Secret {
    pub(crate) fn new(text: &str) -> Self {
        Self(text.into())
    }

    /// A secret that takes both to know.
    pub(crate) fn and(&self, other: &Self) -> Self {
        Self(format!("{}\0{}", self.0, other.0).into())
    }

    pub(crate) fn expose(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("(hidden)")
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

/// A host, by name or address, and a port on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Endpoint {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let malformed = || format!("`{text}` is not host:port, such as node1:7000 or [fd00::1]:7000");
        let (host, port) = text.rsplit_once(':').ok_or_else(malformed)?;
        let host = host.trim();
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            // A link-local address may name its link, as in fe80::1%eth0.
            Some(inner) if inner.split('%').next().is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok()) => inner,
            None if !host.is_empty() && !host.contains([':', '/', ' ', '[', ']']) => host,
            _ => return Err(malformed()),
        };
        let port = number(port.trim(), 1..=u16::MAX).map_err(|problem| format!("the port {problem}"))?;
        Ok(Self { host: host.into(), port })
    }

    /// The host's address, if it takes no resolver to know it.
    pub(crate) fn literal(&self) -> Option<IpAddr> {
        if self.host.eq_ignore_ascii_case("localhost") {
            return Some(Ipv4Addr::LOCALHOST.into());
        }
        self.host.parse().ok().map(|ip: IpAddr| ip.to_canonical())
    }
}

impl Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// A whole number, in decimal or after `0x` in hexadecimal.
pub(super) fn number<T>(text: &str, range: RangeInclusive<T>) -> Result<T, String>
where
    T: TryFrom<u64> + PartialOrd + Display,
{
    let parsed = match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    parsed
        .ok()
        .and_then(|number| T::try_from(number).ok())
        .filter(|number| range.contains(number))
        .ok_or_else(|| format!("`{text}` is not a whole number from {} to {}", range.start(), range.end()))
}

pub(super) fn seconds(text: &str) -> Result<Duration, String> {
    // The upper bound keeps arithmetic on deadlines far from overflow.
    const RANGE: RangeInclusive<f64> = 0.001..=1e9;
    const UNITS: [(&str, f64); 4] = [("ms", 0.001), ("s", 1.0), ("min", 60.0), ("h", 3600.0)];

    let lower = text.to_ascii_lowercase();
    let with_unit = UNITS.iter().find_map(|&(unit, scale)| Some((lower.strip_suffix(unit)?, scale)));
    let (digits, scale) = with_unit.unwrap_or((&lower, 1.0));
    match digits.trim().parse::<f64>().map(|count| count * scale) {
        Ok(seconds) if RANGE.contains(&seconds) => Ok(Duration::from_secs_f64(seconds)),
        _ => {
            Err(format!("`{text}` is not a time from 0.001 to 1e9 seconds, such as 30, 2.5, 500ms or 10min"))
        }
    }
}

pub(super) fn level(text: &str) -> Result<LevelFilter, String> {
    let levels = [
        ("off", LevelFilter::OFF),
        ("error", LevelFilter::ERROR),
        ("warn", LevelFilter::WARN),
        ("info", LevelFilter::INFO),
        ("debug", LevelFilter::DEBUG),
        ("trace", LevelFilter::TRACE),
    ];
    choice(if text.eq_ignore_ascii_case("warning") { "warn" } else { text }, &levels)
}

pub(super) fn gpus(text: &str) -> Result<Vec<usize>, String> {
    text.split(',').map(|ordinal| number(ordinal.trim(), 0..=usize::from(u16::MAX))).collect()
}

pub(super) fn show_gpus(gpus: &[usize]) -> Option<String> {
    (!gpus.is_empty()).then(|| Vec::from_iter(gpus.iter().map(usize::to_string)).join(","))
}

pub(super) fn nics(text: &str) -> Result<Vec<(String, Option<u8>)>, String> {
    let nics: Vec<_> = text.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
    if nics.is_empty() {
        return Err(format!("`{text}` is not a list of name or name:port, such as mlx5_0,mlx5_1"));
    }
    nics.into_iter().map(nic).collect()
}

fn nic(text: &str) -> Result<(String, Option<u8>), String> {
    let Some((name, port)) = text.split_once(':') else { return Ok((text.into(), None)) };
    if name.is_empty() {
        return Err(format!("`{text}` is not name or name:port, such as mlx5_0:1"));
    }
    let port = number(port.trim(), 1..=u8::MAX).map_err(|problem| format!("the port {problem}"))?;
    Ok((name.trim().into(), Some(port)))
}

pub(super) fn show_nics(nics: &[(String, Option<u8>)]) -> Option<String> {
    let show = |(name, port): &(String, Option<u8>)| {
        port.map_or_else(|| name.clone(), |port| format!("{name}:{port}"))
    };
    (!nics.is_empty()).then(|| Vec::from_iter(nics.iter().map(show)).join(","))
}

pub(super) fn name_of<T: PartialEq>(value: &T, choices: &[(&str, T)]) -> Option<String> {
    choices.iter().find(|(_, choice)| choice == value).map(|&(name, _)| name.into())
}

/// One of a few words, in any case.
pub(super) fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    chosen.map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        format!("`{text}` is not a choice. {}", suggest(&text.to_ascii_lowercase(), &names))
    })
}

/// Lists the choices, after the nearest one if `typed` looks like a slip of the finger.
pub(super) fn suggest(typed: &str, choices: &[&str]) -> String {
    let nearest = choices
        .iter()
        .map(|choice| (strsim::osa_distance(typed, choice), choice))
        .filter(|&(edits, choice)| edits <= (choice.len() / 3).min(2))
        .min();
    let guess = nearest.map(|(_, choice)| format!("Did you mean {choice}? ")).unwrap_or_default();
    format!("{guess}The choices are {}.", choices.join(", "))
}

pub(super) fn shown(value: &impl Display) -> Option<String> {
    Some(value.to_string())
}

pub(super) fn optional(value: &Option<impl Display>) -> Option<String> {
    value.as_ref().and_then(shown)
}
