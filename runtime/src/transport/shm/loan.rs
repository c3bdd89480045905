//! Long stretches of the stream, which the reader copies straight from the writer's memory.
//!
//! The writer lists where they lie, and writes nothing more until the reader has taken them. Only the reader copies, by
//! `process_vm_readv`, so no process writes another's memory. A `process_vm_writev` could not be stopped from landing
//! in a region that was dropped while its caller was suspended.
//!
//! The first loan is the probe. If a read ever fails, as Yama, seccomp or a namespace may have it, the reader refuses
//! loans for good. What it has not taken does not count as sent, and so goes through the ring.

use std::sync::atomic::{AtomicU64, Ordering};

use persica_kernel_shim::Window;
use persica_kernel_shim::neighbour::Neighbour;
use persica_kernel_shim::socket::{MAX_PIECES, Piece};

/// An address and a length for each piece.
pub(super) const LIST_LEN: usize = MAX_PIECES * ENTRY_LEN;
const ENTRY_LEN: usize = 2 * size_of::<u64>();

/// The most that one call reads. The writer sees it move, and so stays awake.
const STRIDE: usize = 256 << 10;

/// What the two ends share of one direction. The counts are of all bytes that were ever lent.
#[derive(Clone, Copy)]
pub(super) struct Ledger<'a> {
    /// The writer's: the counts at the start and the end of the latest loan, and where its seal is and what it says.
    pub(super) start: &'a AtomicU64,
    pub(super) end: &'a AtomicU64,
    pub(super) seal_at: &'a AtomicU64,
    pub(super) seal: &'a AtomicU64,
    pub(super) list: Window<'a>,
    /// The reader's.
    pub(super) taken: &'a AtomicU64,
    pub(super) is_refused: &'a AtomicU64,
}

/// The writer's own account.
pub(super) struct Lender {
    /// A random word in private memory, which the reader reads last. It shows that the process id is still this
    /// process's, and that the loan stood until the end of the read.
    seal: Box<AtomicU64>,
    repaid: u64,
    end: u64,
}

impl Lender {
    pub(super) fn new(ledger: Ledger<'_>) -> Self {
        let random = getrandom::u64().unwrap_or_else(|_| std::process::id().into()) | 1;
        let seal = Box::new(AtomicU64::new(random));
        ledger.seal.store(random, Ordering::Relaxed);
        ledger.seal_at.store(seal.as_ptr().expose_provenance() as u64, Ordering::Relaxed);
        Self { seal, repaid: 0, end: 0 }
    }

    #[inline]
    pub(super) fn has_loan(&self) -> bool {
        self.repaid < self.end
    }

    /// How many of the pieces go before a run of windows of at least `least` bytes, if there is one to lend.
    pub(super) fn find_run(ledger: Ledger<'_>, pieces: &[Piece<'_>], least: usize) -> Option<usize> {
        let mut before = 0;
        for run in pieces.chunk_by(|one, next| window_of(one).is_some() && window_of(next).is_some()) {
            if run.iter().filter_map(window_of).map(Window::len).sum::<usize>() >= least {
                return (ledger.is_refused.load(Ordering::Relaxed) == 0).then_some(before);
            }
            before += run.len();
        }
        None
    }

    /// Lends the windows with which `pieces` begin. The caller offers the same bytes until they count as sent.
    pub(super) fn lend(&mut self, ledger: Ledger<'_>, pieces: &[Piece<'_>]) {
        ledger.start.store(self.end, Ordering::Relaxed);
        for (index, window) in pieces.iter().take(MAX_PIECES).map_while(window_of).enumerate() {
            let entry = [window.address(), window.len() as u64].map(u64::to_ne_bytes);
            ledger.list.skip(index * ENTRY_LEN).write(entry.as_flattened());
            self.end += window.len() as u64;
        }
        // Release: the list, the lent bytes and all that is in the ring come before.
        ledger.end.store(self.end, Ordering::Release);
    }

    /// How many more bytes the reader has taken.
    pub(super) fn collect(&mut self, ledger: Ledger<'_>) -> usize {
        // Acquire, and first: after a refusal the count is final.
        let is_refused = ledger.is_refused.load(Ordering::Acquire) != 0;
        // Acquire: the reader has finished with those bytes.
        let taken = ledger.taken.load(Ordering::Acquire).clamp(self.repaid, self.end);
        if is_refused {
            self.end = taken;
        }
        (taken - std::mem::replace(&mut self.repaid, taken)) as usize
    }

    /// After this the memory may be used again. A read that races with it is thrown away.
    pub(super) fn call_in(&self, ledger: Ledger<'_>) {
        ledger.end.store(0, Ordering::Relaxed);
        self.seal.store(0, Ordering::Relaxed);
        std::sync::atomic::fence(Ordering::SeqCst);
    }
}

fn window_of<'a>(piece: &Piece<'a>) -> Option<Window<'a>> {
    if let Piece::Window(window) = piece { Some(*window) } else { None }
}

/// The reader's own account.
pub(super) struct Borrower {
    /// None once it refuses.
    lender: Option<Neighbour>,
    taken: u64,
}

impl Borrower {
    pub(super) fn new(ledger: Ledger<'_>, lender: Option<Neighbour>) -> Self {
        ledger.is_refused.store(lender.is_none().into(), Ordering::Release);
        Self { lender, taken: 0 }
    }

    /// How many bytes wait to be taken. They follow all that the ring has after this call.
    #[inline]
    pub(super) fn due(&self, ledger: Ledger<'_>) -> u64 {
        if self.lender.is_some() { ledger.end.load(Ordering::Acquire).saturating_sub(self.taken) } else { 0 }
    }

    /// Copies some of the `due` bytes, and returns how many.
    pub(super) fn take(&mut self, ledger: Ledger<'_>, due: u64, into: &[Window<'_>]) -> usize {
        let Some(lender) = self.lender else { return 0 };
        let word = |index: usize| {
            ledger.list.word(index * size_of::<u64>()).map_or(0, |it| it.load(Ordering::Relaxed))
        };
        let mut skip = self.taken.saturating_sub(ledger.start.load(Ordering::Relaxed));
        let rest = (0..MAX_PIECES).filter_map(|index| {
            let (address, len) = (word(2 * index), word(2 * index + 1));
            let skipped = skip.min(len);
            skip -= skipped;
            (skipped < len).then(|| (address.wrapping_add(skipped), (len - skipped) as usize))
        });
        match lender.read(rest, into, due.min(STRIDE as u64) as usize, ledger.seal_at.load(Ordering::Relaxed))
        {
            Ok((count, seal)) if seal == ledger.seal.load(Ordering::Relaxed) => {
                self.taken += count as u64;
                ledger.taken.store(self.taken, Ordering::Release);
                count
            }
            outcome => {
                if let Err(error) = outcome {
                    tracing::info!(
                        "long transfers within this host take two copies: process_vm_readv fails: {error}"
                    );
                }
                *self = Self { taken: self.taken, ..Self::new(ledger, None) };
                0
            }
        }
    }
}
