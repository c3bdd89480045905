//! Connections that are to take the place of a link's own, and the further sockets that may come with one.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};
use socket2::SockAddr;

use super::Channel;
use super::call::Failures;
use super::channel::Cancel;
use super::handshake::Failure;
use crate::base::clock::Instant;

/// Which link a call is for, and with how many sockets.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Replacement {
    /// The number of the caller's worker. The default one has 0.
    pub(crate) worker: u32,
    pub(crate) sockets: u8,
}

/// What a call that failed shows of the callee's process.
#[derive(Debug)]
pub(crate) enum Unreached {
    /// Its host says that nobody listens.
    Refused,
    /// Its socket is there, so it is only stopped or busy. Or the fault is this rank's.
    Unanswered,
    /// Nothing has come back.
    Unreachable,
}

impl Unreached {
    /// Another address than the `proven` one may lead to some other host, as that of a container bridge does.
    pub(super) fn of(failures: &Failures, proven: Option<&SockAddr>) -> Self {
        tracing::debug!("a link cannot be connected again: {failures}");
        let has =
            |kind| failures.iter().any(|failure| matches!(failure, Failure::Io(io) if io.kind() == kind));
        if failures.was_taken() || failures.shortage().is_some() {
            Self::Unanswered
        } else if failures.was_refused(proven) {
            Self::Refused
        } else if failures.is_busy() || has(io::ErrorKind::NotConnected) {
            Self::Unanswered
        } else {
            Self::Unreachable
        }
    }
}

/// The caller's rank, its number for the call, and the socket's place in that.
pub(super) type SocketName = (usize, u64, u8);

/// Where further sockets wait for the thread that answers their call.
#[derive(Default)]
pub(super) struct FurtherSockets {
    waiting: Mutex<BTreeMap<SocketName, Channel>>,
    changed: Condvar,
}

impl FurtherSockets {
    /// Returns once the socket has been taken or closed.
    pub(super) fn hand_in(&self, name: SocketName, channel: Channel, timeout: Duration, cancel: &Cancel) {
        let mut waiting = self.waiting.lock();
        waiting.insert(name, channel);
        self.changed.notify_all();
        (Instant::now() + timeout)
            .wait_while(&self.changed, &mut waiting, |all| all.contains_key(&name) && !cancel.is_set());
        waiting.remove(&name);
    }

    pub(super) fn take(&self, name: SocketName, deadline: Instant, cancel: &Cancel) -> Option<Channel> {
        let mut waiting = self.waiting.lock();
        deadline.wait_while(&self.changed, &mut waiting, |all| !all.contains_key(&name) && !cancel.is_set());
        self.changed.notify_all();
        waiting.remove(&name)
    }

    /// After cancellation.
    pub(super) fn wake_all(&self) {
        drop(self.waiting.lock());
        self.changed.notify_all();
    }
}
