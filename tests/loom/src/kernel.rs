//! The kernels' side of the mailbox: `ffi/include/persica/{jobs,proxy}.cuh` for the `Thread` scope, restated access
//! for access. It is here to check the host's side, which is the shipped code. The simulated GPU checks the real one.
//!
//! | CUDA | here |
//! |---|---|
//! | volatile load or store, `atomicAdd`, `atomicMax` | relaxed |
//! | `PERSICA_FENCE` | an acquire-release fence |
//!
//! A wait ends after a few looks, as it does when the mailbox closes.

use crate::check::look_for;
use crate::shipped::cells::Cells;
use crate::shipped::job_ring::JobRing;
use crate::shipped::unit_ring::UnitRing;
use crate::sync::Ordering::{AcqRel, Relaxed};
use crate::sync::{AtomicU64, fence};

/// A job's description is one word, and so is a question.
type Jobs<'a> = JobRing<'a, 1>;
type Questions<'a> = Cells<'a, 1>;

const TOP_BIT: u64 = 1 << 63;

pub(crate) struct JobLink {
    published: AtomicU64,
    entries: Vec<AtomicU64>,
    claims: Vec<AtomicU64>,
}

impl JobLink {
    pub(crate) fn new(job_count: usize) -> Self {
        let entries = AtomicU64::zeros(job_count * Jobs::ENTRY_WORDS);
        Self { published: AtomicU64::new(0), entries, claims: AtomicU64::zeros(job_count) }
    }

    pub(crate) fn engine(&self) -> Jobs<'_> {
        JobRing { published: &self.published, entries: &self.entries }
    }

    pub(crate) fn drain(&self, move_bytes: impl Fn(u64)) {
        for number in (1..).take_while(|&number| number <= self.published.load(Relaxed)) {
            let place = number as usize % self.claims.len();
            if self.claims[place].atomic_max(number) < number {
                fence(AcqRel);
                let [done, _, job] = &self.entries.as_chunks().0[place];
                move_bytes(job.load(Relaxed));
                fence(AcqRel);
                done.store(number, Relaxed);
            }
        }
    }
}

pub(crate) struct StreamLink {
    taken: AtomicU64,
    words: Vec<AtomicU64>,
    tickets: AtomicU64,
}

impl StreamLink {
    pub(crate) fn new(unit_count: usize) -> Self {
        Self { taken: AtomicU64::new(0), words: AtomicU64::zeros(2 * unit_count), tickets: AtomicU64::new(0) }
    }

    pub(crate) fn engine(&self) -> UnitRing<'_> {
        UnitRing { taken: &self.taken, words: &self.words }
    }

    /// Both words of the unit hold `word`. `writing` is given the ticket as they are written.
    pub(crate) fn post(&self, word: u64, writing: impl FnOnce(u64)) -> Option<u64> {
        let (ticket, units) = (self.tickets.fetch_add(1, Relaxed) + 1, self.words.as_chunks::<2>().0);
        let count = units.len() as u64;
        look_for(|| (ticket <= self.taken.load(Relaxed) + count).then_some(()))?;
        fence(AcqRel);
        writing(ticket);
        let lap = if ((ticket - 1) / count).is_multiple_of(2) { TOP_BIT } else { 0 };
        for place in &units[((ticket - 1) % count) as usize] {
            place.store(lap | word, Relaxed);
        }
        Some(ticket)
    }
}

/// It has one cell, which one kernel uses again and again.
pub(crate) struct QuestionLink {
    doorbells: Vec<AtomicU64>,
    cells: Vec<AtomicU64>,
}

impl QuestionLink {
    pub(crate) fn new() -> Self {
        Self { doorbells: AtomicU64::zeros(1), cells: AtomicU64::zeros(Questions::CELL_WORDS) }
    }

    pub(crate) fn engine(&self) -> Questions<'_> {
        Cells { doorbells: &self.doorbells, cells: &self.cells }
    }

    /// Returns the status and the value.
    pub(crate) fn ask(&self, ticket: u64, word: u64) -> Option<(u64, u64)> {
        for (place, value) in self.cells.iter().zip([word, 0, 0]) {
            place.store(value, Relaxed);
        }
        fence(AcqRel);
        self.doorbells[0].store(ticket, Relaxed);
        let read = || [1, 2].map(|index| self.cells[index].load(Relaxed));
        let [first, second] =
            look_for(|| Some(read()).filter(|[first, second]| first & second & TOP_BIT != 0))?;
        fence(AcqRel);
        Some((first >> 32 & 0xff, second << 32 | first & 0xffff_ffff))
    }
}
