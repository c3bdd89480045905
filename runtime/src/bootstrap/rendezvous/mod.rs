//! The all-gather of cards, through a port on which rank 0 listens.
//!
//! Each guest sends one [`Request`] and gets one [`Answer`]. A guest that runs out of time closes its half
//! of the connection, and is answered at once with who is missing. In a large job, the roster itself comes
//! along a tree.
//!
//! Rank 0 stops seating guests before it hands out the roster. So a rank that hurries on to another job at the same
//! address cannot walk back into the gathering that it has just left. It is told that the job has formed, as is one that
//! is late or was restarted. Only time tells these apart, so all ask again until theirs is up.

mod guest;
mod host;
mod place;
mod relay;
mod tree;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use socket2::Socket;

pub(super) use place::Place;

use super::card::{Card, Roster};
use super::handshake::Identity;
use super::interruption;
use crate::Result;
use crate::base::clock::Instant;
use crate::base::settings::{Ports, Secret, Selector};

/// One rank's place in a job, and where that job meets.
#[derive(Debug)]
pub(super) struct Rendezvous {
    pub(super) rank: usize,
    pub(super) size: usize,
    pub(super) place: Place,
    pub(super) secret: Secret,
    pub(super) timeout: Duration,
    pub(super) interfaces: Vec<Selector>,
    pub(super) ports: Option<Ports>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) size: usize,
    pub(super) card: Card,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    Roster(Roster),
    /// Why the guest has no place in this job. It may be early for the next, so it should ask again.
    NotNow(String),
    /// Why the guest cannot join.
    Failed(String),
    /// All have arrived, and the roster is on its way along the tree.
    Relayed {
        job_id: u64,
    },
}

impl Rendezvous {
    /// Gives this rank's card, and gets everyone's. Rank 0 also gets the listener at which they have met.
    pub(super) fn gather(&self, card: Card) -> Result<(Roster, Option<Socket>)> {
        let clock = Clock { started: Instant::now(), timeout: self.timeout };
        if self.rank == 0 {
            host::gather(self, card, clock)
        } else {
            Ok((guest::gather(self, &card, clock)?, None))
        }
    }

    fn identity(&self) -> Identity {
        Identity { secret: self.secret.clone(), job_id: Roster::NO_JOB, rank: self.rank }
    }
}

/// The time that start-up may take.
#[derive(Clone, Copy)]
struct Clock {
    started: Instant,
    timeout: Duration,
}

impl Clock {
    fn deadline(self) -> Instant {
        self.started + self.timeout
    }

    fn left(self) -> Duration {
        self.timeout.saturating_sub(self.started.elapsed())
    }

    /// Sleeps before another try, and says whether there is time for one. The pause grows with the wait so
    /// far: ranks that start together meet at once, and a crowd that waits long leaves the cores alone.
    fn pause(self) -> bool {
        let pause =
            (self.started.elapsed() / 4).clamp(Duration::from_micros(250), Duration::from_millis(100));
        std::thread::sleep(pause.min(self.left()));
        !self.left().is_zero() && interruption::check().is_ok()
    }
}
