//! Lets an interpreter end a collective call that is waiting, as at Ctrl-C.

use std::cell::Cell;

use super::Team;

pub(super) type IsInterrupted = fn() -> bool;

thread_local! {
    static HOOK: Cell<Option<IsInterrupted>> = const { Cell::new(None) };
}

pub(super) fn hook() -> Option<IsInterrupted> {
    HOOK.get()
}

impl Team {
    /// For the Python package: the collective calls that `calls` makes ask `is_interrupted` as they wait, often and
    /// under no lock but their team's. If it says so, the call fails for all members, and breaks the team.
    #[doc(hidden)]
    pub fn interruptibly<T>(is_interrupted: IsInterrupted, calls: impl FnOnce() -> T) -> T {
        let outer = HOOK.replace(Some(is_interrupted));
        let outcome = calls();
        HOOK.set(outer);
        outcome
    }
}
