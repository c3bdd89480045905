//! A chain's long copies by loads and stores, which are made with the worker's lock released.
//!
//! The chain stops at them. The thread that starts it, or else the next that polls, takes them out and reports back.

use std::sync::Arc;

use super::{Action, MappedCopy};

/// So many bytes take a few microseconds, against which taking the lock once more is nothing.
const LONG: usize = 64 << 10;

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
    pub(super) copies: Arc<[MappedCopy]>,
}

impl LongCopies {
    /// Returns the chain, for [`Worker::finish_long_copies`](crate::worker::Worker::finish_long_copies).
    pub(crate) fn run(self) -> u64 {
        for copy in self.copies.iter() {
            copy.copy();
        }
        self.chain
    }
}

/// Makes one action of each run of copies that is long.
pub(super) fn group(actions: Vec<Action>) -> Vec<Action> {
    let mut grouped = Vec::with_capacity(actions.len());
    let mut copies = Vec::new();
    for action in actions {
        if let Action::Copy(copy) = action {
            copies.push(copy);
        } else {
            end_run(&mut copies, &mut grouped);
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
