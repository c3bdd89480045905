//! Whether a lone put leaves at once, or waits to share a write with what follows it.
//!
//! Sharing is several times faster, and most programs follow a put with a signal, a flush or a wait. But one that puts
//! and then spins on its own memory makes no further call, so each of its puts would wait for the progress thread's
//! next look.

/// How many puts leave at once after one has been found left behind. A stream that is taken for such a program loses a
/// system call on each, and such a program a millisecond after them.
const LEASE: u32 = 1024;

/// More puts than this with nothing coming back are a stream.
const MOST_UNANSWERED: u32 = 4;

/// More waiting bytes than this come from a stream too.
pub(super) const FEW_BYTES: usize = 8 << 10;

#[derive(Default)]
pub(super) struct Promptness {
    left: u32,
    unanswered: u32,
}

impl Promptness {
    pub(super) fn begin(&mut self) {
        *self = Self { left: LEASE, unanswered: 0 };
    }

    /// The program is polling after all.
    #[inline]
    pub(super) fn end(&mut self) {
        self.left = 0;
    }

    pub(super) fn count_answer(&mut self) {
        self.unanswered = 0;
    }

    /// Whether the put that has just been issued is to be written now.
    #[inline(always)]
    pub(super) fn take(&mut self) -> bool {
        self.left > 0 && {
            self.unanswered += 1;
            self.left = if self.unanswered > MOST_UNANSWERED { 0 } else { self.left - 1 };
            true
        }
    }
}

#[test]
fn puts_are_prompt_for_a_while_if_they_are_answered() {
    let prompt_puts = |answer_every: u32| {
        let mut promptness = Promptness::default();
        assert!(!promptness.take());
        promptness.begin();
        let put = |number: &u32| {
            if number.is_multiple_of(answer_every) {
                promptness.count_answer();
            }
            promptness.take()
        };
        (0..10 * LEASE).filter(put).count() as u32
    };
    assert_eq!([1, MOST_UNANSWERED, 100].map(prompt_puts), [LEASE, LEASE, MOST_UNANSWERED + 1]);
}
