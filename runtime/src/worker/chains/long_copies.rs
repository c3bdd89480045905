//! A chain's long copies by loads and stores, which are made with the worker's lock released.
//!
//! The chain stops at them. The thread that starts it, or else the next that polls, takes them out and reports back.
//! It also stops after many short ones. So neither the lock nor the progress thread is kept for long.

use std::sync::Arc;

use super::{Action, MappedCopy};

/// So many bytes take a few microseconds, against which taking the lock once more is nothing.
const LONG: usize = 64 << 10;

/// The [effort] after which a chain releases the lock.
pub(super) const MOST_UNDER_THE_LOCK: usize = 1 << 20;

/// What an action takes under the lock, as the bytes of a copy that would take as long.
pub(super) fn effort(action: &Action) -> usize {
    const OF_ANY: usize = 64;
    if let Action::Copy(copy) = action { OF_ANY + copy.effort() } else { OF_ANY }
}

/// Where a chain is with the long copies at which it has stopped.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Copying {
    No,
    Due,
    UnderWay,
    Done,
}

#[must_use = "its chain waits until it is run"]
pub(crate) struct LongCopies {
    pub(super) chain: u64,
    /// There are none at a mere pause.
    pub(super) copies: Option<Arc<[MappedCopy]>>,
}

impl LongCopies {
    /// Returns the chain, for [`Worker::finish_long_copies`](crate::worker::Worker::finish_long_copies).
    pub(crate) fn run(self) -> u64 {
        for copy in self.copies.as_deref().unwrap_or_default() {
            copy.copy();
        }
        self.chain
    }
}

/// Makes one action of each run of copies that is long, or several of one that is very long.
pub(super) fn group(actions: Vec<Action>) -> Vec<Action> {
    let mut grouped = Vec::with_capacity(actions.len());
    let (mut copies, mut effort) = (Vec::new(), 0);
    for action in actions {
        if effort >= MappedCopy::MOST_EFFORT || !matches!(action, Action::Copy(_)) {
            end_run(&mut copies, &mut grouped);
            effort = 0;
        }
        if let Action::Copy(copy) = action {
            effort += copy.effort();
            copies.push(copy);
        } else {
            grouped.push(action);
        }
    }
    end_run(&mut copies, &mut grouped);
    grouped
}

fn end_run(copies: &mut Vec<MappedCopy>, actions: &mut Vec<Action>) {
    if copies.iter().map(|copy| copy.local.len()).sum::<usize>() >= LONG {
        actions.push(Action::LongCopies(copies.drain(..).collect()));
    } else {
        actions.extend(copies.drain(..).map(Action::Copy));
    }
}
