//! Whole jobs of the shipped state machine, in virtual time.
//!
//! A seed decides every delay, so a failure repeats. The [`World`] stands in for the worker, the connection
//! manager and the network, and holds each action against what has really happened.

mod network;
mod random;
mod scale;
mod scenarios;
mod world;

use std::time::Duration;

use self::world::{Incident, World};

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

const TIMEOUT: Duration = Duration::from_secs(4);

/// Silence is counted in ticks, so a verdict may come up to two of them after the timeout.
const TIMEOUT_AT_THE_LATEST: Duration = TIMEOUT.saturating_add(millis(1200));

/// How soon every rank knows that a process has ended.
const PROMPTLY: Duration = Duration::from_secs(2);

/// Runs `scenario` with each seed. One that fails is run again, with every event and action printed.
fn for_seeds(seeds: std::ops::Range<u64>, scenario: impl Fn(u64) + std::panic::RefUnwindSafe) {
    for seed in seeds {
        if std::panic::catch_unwind(|| scenario(seed)).is_err() {
            println!("seed {seed} fails");
            world::IS_TRACING.set(true);
            scenario(seed);
            panic!("seed {seed} does not fail again, so the simulation is not deterministic");
        }
    }
}
