//! The rows of the report, each with how many times as fast as its rival Persica is meant to be.

use crate::contest::{Contest, Entrant};
use crate::results::{Results, Side, Transport};

/// A row with no goal of its own must only not lose.
const LEVEL: f64 = 1.0;
const NO_ROW: f64 = 0.0;

/// The test, and its goals on shared memory and on TCP.
const BESIDE_PEERS: &[(&str, f64, f64)] = &[
    ("pingpong_8B", 1.1, 1.15),
    ("get_8B", LEVEL, 1.15),
    ("fetch_add", 2.0, 1.15),
    ("put_rate_8B", 3.0, 100.0),
    ("put_rate_20B", LEVEL, LEVEL),
    ("strided_1024x8B", 3.0, 500.0),
    ("put_1MiB", 0.97, 1.15),
    ("static_put_64KiB", 2.0, LEVEL),
    ("static_get_64KiB", 2.0, LEVEL),
    ("static_put_1MiB", 2.0, LEVEL),
    ("static_get_1MiB", 2.0, LEVEL),
    ("static_get_8B_busy_target", 2.0, LEVEL),
    ("static_spin_pingpong", 2.0, NO_ROW),
    ("heap_spin_pingpong", LEVEL, LEVEL),
    ("message_pingpong_8B", LEVEL, 1.15),
    ("message_pingpong_4KiB", 2.0, LEVEL),
    ("message_pingpong_1MiB", LEVEL, 1.2),
    ("message_pingpong_4MiB", LEVEL, 1.2),
    ("round_trip_after_64ms", 0.5, NO_ROW),
    ("round_trip_after_256ms", 0.5, NO_ROW),
    ("barrier", 1.3, 1.05),
    ("allreduce_8B", 1.3, 1.05),
    ("allreduce_4KiB", 1.5, LEVEL),
    ("allreduce_16KiB", 1.5, LEVEL),
    ("allreduce_64KiB", 1.5, 1.2),
    ("allreduce_1MiB", 1.5, 1.2),
    ("allreduce_2MiB", 1.5, LEVEL),
    ("allreduce_in_place_64KiB", 1.5, LEVEL),
    ("allreduce_in_place_2MiB", 1.5, LEVEL),
    ("allreduce_of_new_values_64KiB", 1.5, LEVEL),
    ("allreduce_of_new_values_1MiB", 1.5, LEVEL),
    ("allgather_64KiB", LEVEL, 1.2),
    ("allgather_1MiB", LEVEL, 1.2),
    ("all_to_all_64KiB", LEVEL, 1.2),
    ("all_to_all_1MiB", LEVEL, 1.2),
    ("broadcast_64KiB", LEVEL, LEVEL),
    ("broadcast_1MiB", LEVEL, 1.2),
    ("barrier_4_ranks", 1.2, LEVEL),
    ("barrier_8_ranks", 1.2, LEVEL),
    ("allreduce_8B_4_ranks", 1.2, LEVEL),
    ("allreduce_8B_8_ranks", 1.2, LEVEL),
    ("allreduce_1MiB_8_ranks", LEVEL, 1.2),
    ("allgather_1MiB_8_ranks", LEVEL, 1.2),
    ("all_to_all_1MiB_8_ranks", LEVEL, 1.2),
    ("broadcast_1MiB_8_ranks", LEVEL, 1.2),
    ("halo_8", 3.0, 5.0),
    ("halo_32", 1.5, 3.5),
    ("halo_128", 3.0, 2.2),
    ("write_2048_pages_4KiB", 1.5, 1.5),
    ("read_2048_pages_4KiB", 1.5, 1.5),
    ("write_512_pages_32KiB", 1.5, 1.5),
    ("read_512_pages_32KiB", 1.5, 1.5),
    ("weights_256MiB", 1.5, 1.2),
    ("notify_round_trip", 2.0, 1.5),
    ("connect", LEVEL, LEVEL),
    ("register_300", LEVEL, LEVEL),
];

const PACKED_BY_HAND: [(&str, &str); 3] = [
    ("halo_8", "halo_8_packed_by_hand"),
    ("halo_32", "halo_32_packed_by_hand"),
    ("halo_128", "halo_128_packed_by_hand"),
];

const WHILE_SPINNING: [&str; 2] = ["round_trip_after_64ms", "round_trip_after_256ms"];

/// Persica's test, the loop with no library that bounds it, and any goal.
const BESIDE_LIMITS: [(Transport, &str, &str, Option<f64>); 7] = [
    (Transport::Shm, "pingpong_8B", "cache_line_pingpong", None),
    (Transport::Shm, "put_1MiB", "memcpy_1MiB", None),
    (Transport::Tcp, "pingpong_8B", "socket_pingpong_8B", Some(0.95)),
    (Transport::Tcp, "heap_spin_pingpong", "socket_pingpong_8B", Some(0.1)),
    (Transport::Tcp, "message_pingpong_1MiB", "socket_pingpong_1MiB", None),
    (Transport::Tcp, "message_pingpong_4MiB", "socket_pingpong_4MiB", None),
    (Transport::Tcp, "put_1MiB", "socket_stream_1MiB", None),
];

const PERSICA: &[Side] = &[Side::Persica];
const PEERS: &[Side] = &[Side::Mpi, Side::Shmem, Side::Server];

pub struct Row {
    pub name: String,
    transport: Transport,
    entrants: [Entrant; 2],
    pub goal: Option<f64>,
}

impl Row {
    pub fn beside_peers(transport: Transport) -> Vec<Self> {
        let row = |name: String, sides, test, theirs, goal| {
            let entrants = [Entrant { sides, test }, Entrant { sides: PEERS, test: theirs }];
            Self { name, transport, entrants, goal: Some(goal) }
        };
        let mut rows = Vec::new();
        for &(test, on_shm, on_tcp) in BESIDE_PEERS {
            let goal = if transport == Transport::Shm { on_shm } else { on_tcp };
            if goal == NO_ROW {
                continue;
            }
            rows.push(row(test.into(), PERSICA, test, test, goal));
            if WHILE_SPINNING.contains(&test) {
                rows.push(row(format!("{test}, `spin`"), &[Side::Spinning], test, test, LEVEL));
            }
            if let Some(&(_, packed)) = PACKED_BY_HAND.iter().find(|(halo, _)| *halo == test) {
                rows.push(row(packed.into(), PERSICA, test, packed, LEVEL));
            }
        }
        rows
    }

    pub fn beside_limits() -> Vec<Self> {
        Vec::from(BESIDE_LIMITS.map(|(transport, test, limit, goal)| Self {
            name: format!("{test} / {limit}"),
            transport,
            entrants: [Entrant { sides: PERSICA, test }, Entrant { sides: &[Side::Limit], test: limit }],
            goal,
        }))
    }

    pub fn contests<'a>(&self, results: &'a Results) -> Vec<Contest<'a>> {
        Contest::all(results, self.transport, self.entrants)
    }

    /// Whether the medians reach the goal at every placement. Neither, unless there is one and both sides were
    /// measured.
    pub fn is_met(&self, contests: &[Contest<'_>]) -> Option<bool> {
        let least = contests.iter().map(|contest| contest.ratios()[1]).min_by(f64::total_cmp)?;
        // A ratio that is exactly the goal may come out of the divisions a bit below it.
        Some(least >= self.goal? * (1.0 - 1e-12))
    }
}
