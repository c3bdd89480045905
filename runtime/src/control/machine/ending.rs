//! Ending the whole job with a status.
//!
//! A rank that hears of it passes it on along every link, and closes those only once each has answered. So nobody takes
//! a closing link for a loss.

use std::time::{Duration, Instant};

use super::{Action, Control, Message, Stage};
use crate::Error;

/// How long a rank waits for the answer of one that may be stopped.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct Ending {
    rank: usize,
    status: i32,
    closes_at: Instant,
}

impl Control {
    /// The first that this rank hears of stands.
    pub(super) fn end(&mut self, rank: usize, status: i32) {
        if self.ending.is_none() && self.stage != Stage::Over {
            self.ending = Some(Ending { rank, status, closes_at: self.now + PATIENCE });
            for other in self.linked() {
                self.tell_of_ending(other);
            }
        }
    }

    /// What calls get once the job has ended.
    pub(crate) fn ending_error(&self) -> Option<Error> {
        self.ending.map(|Ending { rank, status, .. }| Error::Ended { rank, status })
    }

    pub(super) fn tell_of_ending(&mut self, other: usize) {
        if let Some(Ending { rank, status, .. }) = self.ending {
            self.send(other, Message::Ended { rank, status });
            self.send(other, Message::Ping);
        }
    }

    pub(super) fn go_on_ending(&mut self) {
        let Some(Ending { rank, status, closes_at }) = self.ending.filter(|_| self.stage != Stage::Over)
        else {
            return;
        };
        if self.now < closes_at && self.links.values().any(|link| link.liveness.awaits_answer()) {
            return self.wake_by(closes_at);
        }
        self.actions.push_back(Action::Fail(Error::Ended { rank, status }));
        self.close_all();
    }
}
