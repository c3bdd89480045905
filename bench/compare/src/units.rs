//! Units, and figures as people read them.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Microseconds,
    GigabytesASecond,
    MillionsASecond,
}

impl Unit {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "us" => Some(Self::Microseconds),
            "GB/s" => Some(Self::GigabytesASecond),
            "M/s" => Some(Self::MillionsASecond),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    pub value: f64,
    pub unit: Unit,
}

impl Figure {
    /// More is faster, whether the figure is a time or a rate.
    pub fn speed(self) -> f64 {
        if self.unit == Unit::Microseconds { self.value.recip() } else { self.value }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = match self.unit {
            Unit::Microseconds => "µs",
            Unit::GigabytesASecond => "GB/s",
            Unit::MillionsASecond => "M/s",
        };
        write!(f, "{:.*} {unit}", decimal_places(self.value).min(4), self.value)
    }
}

/// As many as show three digits.
fn decimal_places(value: f64) -> usize {
    (2.0 - value.log10().floor()) as usize
}

/// Rounded down, so that a ratio never looks as if it met a goal that it missed.
pub fn ratio(value: f64) -> String {
    let places = decimal_places(value).min(2);
    let scale = 10_f64.powi(places as i32);
    format!("{:.places$}", (value * scale + 1e-9).floor() / scale)
}

pub fn bytes(size: u64) -> String {
    for (shift, unit) in [(20, "MiB"), (10, "KiB")] {
        for (whole, rest) in [(size, ""), (size + 1, " − 1"), (size - 1, " + 1")] {
            if whole > 0 && whole.is_multiple_of(1 << shift) {
                return format!("{} {unit}{rest}", whole >> shift);
            }
        }
    }
    format!("{size} B")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ratios_are_never_rounded_up() {
        assert_eq!([1.0499, 1.15, 0.969, 49.99, 512.7].map(ratio), ["1.04", "1.15", "0.96", "49.9", "512"]);
    }

    #[test]
    fn sizes_name_the_power_of_two_that_they_are_beside() {
        let named = [1, 1536, 4095, 4096, (1 << 20) + 1].map(bytes);
        assert_eq!(named, ["1 B", "1536 B", "4 KiB − 1", "4 KiB", "1 MiB + 1"]);
    }
}
