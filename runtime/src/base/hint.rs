//! Tells the compiler which branches are rare.

/// Marks the branch that gives `value`. The compiler takes a path behind many unmarked checks for rare itself, and
/// keeps that path's values on the stack.
#[cold]
#[inline(always)]
pub(crate) fn rarely<T>(value: T) -> T {
    value
}
