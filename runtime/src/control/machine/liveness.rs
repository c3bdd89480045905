//! Noticing that a rank or a link has gone silent.
//!
//! Heartbeats go along the tree alone, so every rank is watched and an idle link costs nothing. Any other link is
//! pinged while the program uses it, and is watched until the last ping has been answered. So what a rank sends either
//! arrives or ends in a loss, even if only that one link has died.

use std::time::{Duration, Instant};

use super::{Action, Control, Message};
use crate::control::loss::Cause;

const LONGEST_TICK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Liveness {
    /// Since the last tick: whether any bytes have come, and whether any were the other state machine's.
    was_heard: bool,
    had_message: bool,
    /// Whether the program has used the link since the last ping.
    needs_ping: bool,
    unanswered: usize,
    silence: Duration,
}

/// What a link is for, as far as watching it goes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// Its other end has not said anything yet.
    Opening,
    InTree,
    Plain,
    /// It is about to close, and silence is all that is left to notice.
    Ending,
}

impl Liveness {
    /// Counts the silence of another `elapsed`, and gives the message to send, if any.
    pub(super) fn tick(&mut self, role: Role, elapsed: Duration) -> Option<Message> {
        let is_watched = role != Role::Plain || self.awaits_answer();
        let was_heard = std::mem::take(&mut self.was_heard);
        let had_message = std::mem::take(&mut self.had_message);
        self.silence = if is_watched && !was_heard { self.silence + elapsed } else { Duration::ZERO };
        match role {
            Role::Ending => None,
            Role::InTree => Some(Message::Heartbeat),
            _ if std::mem::take(&mut self.needs_ping) => {
                self.unanswered += 1;
                Some(Message::Ping)
            }
            // The sender's ping may be stuck behind data that this rank is slow to take.
            _ => (was_heard && !had_message).then_some(Message::Heartbeat),
        }
    }

    pub(super) fn count(&mut self, received: &Message) {
        self.was_heard = true;
        self.had_message = true;
        if matches!(received, Message::Pong) {
            self.unanswered = self.unanswered.saturating_sub(1);
        }
    }

    pub(super) fn count_sent(&mut self, sent: &Message) {
        if matches!(sent, Message::Ping) {
            self.unanswered += 1;
        }
    }

    pub(super) fn awaits_answer(&self) -> bool {
        self.unanswered > 0
    }
}

/// Watches a dedicated worker's link as the state machine does one outside the tree.
pub(crate) struct LinkWatch {
    liveness: Liveness,
    timeout: Duration,
    longest_tick: Duration,
    last_tick: Instant,
}

impl LinkWatch {
    pub(crate) fn silence(&self) -> Duration {
        self.liveness.silence
    }

    /// Gives the answer, if one is due.
    pub(crate) fn receive(&mut self, message: &Message) -> Option<Message> {
        self.liveness.count(message);
        matches!(message, Message::Ping).then_some(Message::Pong)
    }

    /// Gives a message to send, or why the link has failed.
    pub(crate) fn tick(
        &mut self,
        now: Instant,
        was_heard: bool,
        is_in_use: bool,
    ) -> Result<Option<Message>, String> {
        let elapsed = (now - self.last_tick).min(self.longest_tick);
        self.last_tick = now;
        self.liveness.was_heard |= was_heard;
        self.liveness.needs_ping |= is_in_use;
        let message = self.liveness.tick(Role::Plain, elapsed);
        if self.liveness.silence > self.timeout {
            return Err(Cause::Silent { timeout: self.timeout }.to_string());
        }
        Ok(message)
    }
}

impl Control {
    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    /// For how long the link to `rank` has been watched and not heard from.
    pub(crate) fn silence(&self, rank: usize) -> Duration {
        self.links.get(&rank).map_or(Duration::ZERO, |link| link.liveness.silence)
    }

    pub(crate) fn watch_link(&self) -> LinkWatch {
        let (timeout, longest_tick) = (self.timeout, 2 * self.tick_interval());
        LinkWatch { liveness: Liveness::default(), timeout, longest_tick, last_tick: self.now }
    }

    pub(super) fn tick_interval(&self) -> Duration {
        LONGEST_TICK.min(self.timeout / 4)
    }

    pub(super) fn note_heard(&mut self, rank: usize) {
        if let Some(link) = self.links.get_mut(&rank) {
            link.liveness.was_heard = true;
        }
    }

    pub(super) fn note_use(&mut self, rank: usize) {
        if let Some(link) = self.links.get_mut(&rank) {
            link.liveness.needs_ping = true;
        }
    }

    pub(super) fn tick(&mut self) {
        // Time for which this process itself was stopped is no evidence against the others.
        let elapsed = (self.now - self.last_tick).min(2 * self.tick_interval());
        self.last_tick = self.now;
        let takes_part = self.takes_part();
        let mut silent = Vec::new();
        for (&rank, link) in &mut self.links {
            let role = if !takes_part || self.view.is_gone(rank) {
                Role::Ending
            } else if self.tree_links.contains(&rank) {
                Role::InTree
            } else if link.is_open {
                Role::Plain
            } else {
                Role::Opening
            };
            if let Some(message) = link.liveness.tick(role, elapsed) {
                self.actions.push_back(Action::Send { rank, message });
            }
            if link.liveness.silence > self.timeout {
                silent.push(rank);
            }
        }
        for rank in silent {
            self.lose(rank, Cause::Silent { timeout: self.timeout });
            self.close(rank);
        }
    }
}
