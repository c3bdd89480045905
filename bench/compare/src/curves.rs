//! What the plots show: each side's median at each power of two, at the setting that is best there.

use std::collections::BTreeSet;

use crate::results::{Results, Side, Transport, best};

#[derive(Clone, Copy, PartialEq)]
pub enum Quantity {
    Latency,
    Bandwidth,
}

impl Quantity {
    pub fn title(self) -> &'static str {
        match self {
            Self::Latency => "Latency in µs, half a round trip",
            Self::Bandwidth => "Bandwidth in GB/s",
        }
    }

    pub fn file_name(self) -> &'static str {
        match self {
            Self::Latency => "latency.svg",
            Self::Bandwidth => "bandwidth.svg",
        }
    }
}

pub struct Curve {
    pub side: Side,
    /// Bytes, and the figure.
    pub points: Vec<(u64, f64)>,
}

pub struct Panel {
    pub transport: Transport,
    pub curves: Vec<Curve>,
}

/// Only for what was measured.
pub fn panels(results: &Results, quantity: Quantity) -> Vec<Panel> {
    let panel = |transport| {
        let sides = [Side::Limit, Side::Mpi, Side::Shmem, Side::Persica];
        let curves = sides.map(|side| curve(results, quantity, transport, side));
        Panel { transport, curves: curves.into_iter().filter(|curve| !curve.points.is_empty()).collect() }
    };
    Transport::ALL.map(panel).into_iter().filter(|panel| !panel.curves.is_empty()).collect()
}

fn curve(results: &Results, quantity: Quantity, transport: Transport, side: Side) -> Curve {
    let sweep = if quantity == Quantity::Latency { "put_latency" } else { "put_stream" };
    let samples = || results.of(side, transport, sweep);
    let sizes = BTreeSet::from_iter(samples().filter_map(|it| it.size).filter(|size| size.is_power_of_two()));
    let time_of = |size| Some((size, best(samples().filter(|it| it.size == Some(size)), 1)?.spread.median));
    let point = |(size, microseconds)| match quantity {
        Quantity::Latency => (size, microseconds),
        Quantity::Bandwidth => (size, size as f64 / microseconds / 1e3),
    };
    Curve { side, points: sizes.into_iter().filter_map(time_of).map(point).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_gets_its_own_best_setting() {
        let results = "1 mpi-ob1 tcp put_stream:1024 1 us
                       1 mpi-ucx-tcp tcp put_stream:1024 2 us
                       1 mpi-ob1 tcp put_stream:4096 8 us
                       1 mpi-ucx-tcp tcp put_stream:4096 2 us";
        let results = results.parse().unwrap();
        let [Panel { curves, .. }] = &panels(&results, Quantity::Bandwidth)[..] else {
            panic!("not one panel")
        };
        assert_eq!(Vec::from_iter(curves.iter().map(|it| &it.points[..])), [[(1024, 1.024), (4096, 2.048)]]);
        assert!(panels(&results, Quantity::Latency).is_empty());
    }
}
