//! The host's view of signals in GPU memory. It reads them through copies, which a waiting kernel cannot hold up.

use std::thread;
use std::time::Duration;

use super::gpus::PATIENCE;
use crate::base::atomic::Change;
use crate::base::clock::Instant;
use crate::gpu::layout::{ROUNDS_LEN, SIGNAL_LEN};
use crate::memory::{Cursor, Extent};
use crate::{Atomic, Error, Region, Result, Until, Wait};

/// Between readings a thread sleeps this fraction of its wait so far, up to a limit.
const NAP_FRACTION: u32 = 32;
const LONGEST_NAP: Duration = Duration::from_millis(8);

fn read(region: &Region, words: &Extent, change: Option<Change>, limit: Option<Duration>) -> Result<u64> {
    let (progress, awaited) = (&region.runtime().progress, || "its GPU to read a signal".to_owned());
    let timed_out = || Error::TimedOut { what: awaited(), waited: limit.unwrap_or_default() };
    let reading =
        progress.wait(limit, awaited, |worker| worker.start_reading(words, change)).ok_or_else(timed_out)?;
    progress.wait(limit, awaited, |worker| worker.finish_reading(&reading)).ok_or_else(timed_out)?
}

pub(super) fn value(region: &Region, offset: usize, limit: Option<Duration>) -> Result<u64> {
    read(region, &region.extent(Cursor::dense(offset), SIGNAL_LEN)?, None, limit)
}

/// Changes the count of waits for the next round, which is on the GPU too, and returns what it was.
pub(super) fn count_rounds(region: &Region, atomic: Atomic<u64>) -> Result<u64> {
    let count = region.extent(Cursor::dense(region.len() - ROUNDS_LEN), size_of::<u64>())?;
    read(region, &count, Some(atomic.into()), None)
}

pub(super) fn wait(region: &Region, offset: usize, until: Until, wait: Wait<'_>) -> Result<u64> {
    let (runtime, started, limit) = (region.runtime(), Instant::now(), wait.limit());
    wait.check(runtime)?;
    loop {
        // The signal is read after these, so one that was sent before a departure or a deadline is never missed.
        let sender_error = runtime.progress.look(|worker| worker.sender_error(wait.senders));
        let left = limit.map(|limit| limit.saturating_sub(started.elapsed()));
        let value = value(region, offset, left.map(|left| left.max(PATIENCE)))?;
        if until.holds(value) {
            return Ok(value);
        }
        if let Some(error) = sender_error {
            return Err(error);
        }
        if let (Some(Duration::ZERO), Some(waited)) = (left, limit) {
            return Err(Error::TimedOut { what: format!("a signal to be {until:?}; it is {value}"), waited });
        }
        thread::sleep((started.elapsed() / NAP_FRACTION).min(LONGEST_NAP).min(left.unwrap_or(Duration::MAX)));
    }
}
