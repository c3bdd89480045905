//! Tries new queue pairs with real packets.
//!
//! Two ports on different fabrics connect without complaint, and a switch may drop packets that both ports take. So
//! each end writes one packet of each size up to the MTU, and then reads. The last answer shows what passes.

use std::time::{Duration, Instant};

use super::Rail;

const LEAST_MTU: u32 = 256;

/// Hardware answers in microseconds unless a packet is lost, which is not waited for where failure is likely anyway.
const WHEN_SUSPECT: Duration = Duration::from_millis(200);

/// How long answers are waited for.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    pub(crate) for_any: Duration,
    /// After any answer, on that rail or another.
    pub(crate) for_more: Duration,
}

/// What earlier links have met on this way.
#[derive(Clone, Copy, Default)]
pub(crate) struct History {
    pub(crate) was_silent: bool,
    pub(crate) was_narrow: bool,
}

pub(crate) struct Trial {
    rail: Rail,
    mtu: u32,
    history: History,
    answers: u64,
    /// Since the start.
    last_answer: Duration,
    /// The MTU that passes, or why none does.
    verdict: Option<Result<u32, String>>,
}

impl Trial {
    pub(crate) fn start(mut rail: Rail, mtu: u32, history: History) -> Result<Self, String> {
        let sizes = (0..5).map(|doublings| LEAST_MTU << doublings).filter(|&size| size <= mtu);
        rail.post_trial(sizes).map_err(|error| format!("a test write failed: {error}"))?;
        Ok(Self { rail, mtu, history, answers: 0, last_answer: Duration::ZERO, verdict: None })
    }

    /// `first_answer` is how long any rail's may still take.
    fn judge(
        &mut self,
        waited: Duration,
        first_answer: Duration,
        more: Duration,
    ) -> Option<Result<u32, String>> {
        self.rail.queue.pair.poll_nic();
        if let Err(error) = self.rail.queue.collect() {
            return Some(Err(format!("a test write failed: {error}")));
        }
        let (answers, posted) = (self.rail.queue.completed(), self.rail.queue.posted());
        if std::mem::replace(&mut self.answers, answers) < answers {
            self.last_answer = waited;
        }
        let limit = |is_suspect, usual: Duration| if is_suspect { usual.min(WHEN_SUSPECT) } else { usual };
        let deadline = match answers {
            0 => limit(self.history.was_silent, first_answer),
            _ => self.last_answer + limit(self.history.was_narrow, more),
        };
        match answers {
            _ if answers == posted => Some(Ok(self.mtu)),
            _ if waited <= deadline => None,
            0 => Some(Err(format!("a test write got no answer in {deadline:.1?}"))),
            _ if answers + 1 == posted => Some(Err(format!("a test read got no answer in {more:.1?}"))),
            _ => Some(Ok(LEAST_MTU << (answers - 1))),
        }
    }

    /// Waits for all at once. A rail that comes back with less than its MTU is stuck, and has to be connected anew.
    pub(crate) fn finish_all(
        mut trials: Vec<Result<Self, String>>,
        Patience { for_any: mut first_answer, for_more }: Patience,
        is_cancelled: impl Fn() -> bool,
    ) -> Vec<Result<(Rail, u32), String>> {
        let started = Instant::now();
        while !is_cancelled() {
            // The clock is read before the polls, so that a process that was stopped polls once more.
            let (waited, mut is_waiting) = (started.elapsed(), false);
            for trial in trials.iter_mut().flatten().filter(|trial| trial.verdict.is_none()) {
                trial.verdict = trial.judge(waited, first_answer, for_more);
                is_waiting |= trial.verdict.is_none();
                if trial.answers > 0 {
                    first_answer = first_answer.min(waited + for_more);
                }
            }
            if !is_waiting {
                break;
            }
            std::thread::sleep(Duration::from_micros(50).max(waited / 8));
        }
        let end = |trial: Self| Ok((trial.rail, trial.verdict.ok_or("this rank is leaving")??));
        trials.into_iter().map(|trial| trial.and_then(end)).collect()
    }
}
