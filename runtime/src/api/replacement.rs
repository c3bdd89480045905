//! Makes a new connection into a pipe for a link that has one already, on a thread of the connection manager.

use std::sync::Arc;

use super::runtime::Core;
use crate::bootstrap::{Channel, Directory, Replacement, Unreached};
use crate::worker::failover::{Attempt, Outcome, Terms};
use crate::worker::progress::Progress;

impl Core {
    fn worker_numbered(&self, number: u32) -> Option<Arc<Progress>> {
        match number.checked_sub(1) {
            None => Some(Arc::clone(&self.progress)),
            Some(index) => self.dedicated_progress.lock().get(index as usize).cloned(),
        }
    }

    pub(super) fn replace_as_caller(
        &self,
        directory: &Directory,
        peer: usize,
        call: Replacement,
        channel: Result<Channel, Unreached>,
    ) {
        let Some(progress) = self.worker_numbered(call.worker) else { return };
        let attempt = channel.as_ref().ok().and_then(|_| progress.enter().begin_attempt(peer, 0, true));
        match (channel, attempt) {
            (Ok(channel), Some(attempt)) => {
                let outcome = self.make_pipe(directory, peer, channel, &attempt, directory.goes_first(peer));
                progress.enter().end_attempt(attempt, true, outcome);
            }
            (Ok(_), None) => progress.enter().call_failed(peer, &Outcome::Declined),
            (Err(why), _) => progress.enter().call_failed(peer, &Outcome::Unreached(why)),
        }
    }

    pub(super) fn replace_as_callee(
        &self,
        directory: &Directory,
        peer: usize,
        call: Replacement,
        mut channel: Channel,
    ) {
        let attempt = self.progress.enter().begin_attempt(peer, call.worker, false);
        let Some(attempt) = attempt else {
            // If this fails, the caller tries again.
            let _ = channel.send(&None::<Terms>);
            return;
        };
        let outcome = self.make_pipe(directory, peer, channel, &attempt, !directory.goes_first(peer));
        self.progress.enter().end_attempt(attempt, false, outcome);
    }

    fn make_pipe(
        &self,
        directory: &Directory,
        peer: usize,
        mut channel: Channel,
        attempt: &Attempt,
        is_lower_calling: bool,
    ) -> Outcome {
        let mine = attempt.terms;
        // A callee that declines may have closed the connection before this is sent.
        let _ = channel.send(&Some(mine));
        let theirs = match channel.receive::<Option<Terms>>() {
            Ok(Some(theirs)) => theirs,
            Ok(None) => return Outcome::Declined,
            Err(_) => return Outcome::Failed,
        };
        // Above both ends' pipes, and unlike that of a call the other way.
        let number = (mine.number.max(theirs.number) | 1).saturating_add(1 + u64::from(is_lower_calling));
        // A link could never move on from libfabric, so it does not move to it.
        let no_libfabric = "the link was made without libfabric".into();
        let nic = self.nic.as_ref().and_then(|nic| nic.rails().map(|_| nic).ok_or(&no_libfabric));
        match self.negotiate_with(directory, peer, channel, nic, &attempt.interface) {
            Ok(pipe) if pipe.grade() >= Some(mine.at_least.max(theirs.at_least)) => {
                Outcome::Pipe(pipe, number)
            }
            _ => Outcome::Failed,
        }
    }
}
