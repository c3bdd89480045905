//! A region on every rank, in which a block has the same offset everywhere.

use parking_lot::{Mutex, MutexGuard};

use crate::collective::team::Kind;
use crate::memory::Writers;
use crate::memory::ledger::{GRAIN, Ledger, Taken, footprint};
use crate::{Error, Handle, Memory, Operator, Place, Reduction, Region, Result, Team, Wait};

/// Aligning a heap takes as much address space again, so it stops at the size of the largest pages.
const LARGEST_ALIGNMENT: usize = 1 << 30;

/// Blocks are moved and cleared in parts of this length.
const PART_LEN: usize = 1 << 20;

/// Symmetric memory, from [`Job::heap`](crate::Job::heap) or [`Team::heap`]. A block is named by its offset, which is
/// the same on every rank.
///
/// Allocating, resizing and freeing are collective: all ranks make a heap's calls in the same order, with the
/// same arguments, or else get an [`Error::Mismatch`]. Each call includes a barrier, and completes no operation:
/// [flush](crate::Queue::flush) those on a block before it is resized or freed.
///
/// ```
/// use persica::{Job, Memory};
///
/// let job = Job::join()?;
/// let heap = job.heap(1 << 20, Memory::Host)?;
/// let greeting = heap.alloc(5)?;
///
/// let mut queue = job.queue();
/// queue.put_bytes(b"hello", heap.on((job.rank() + 1) % job.size(), greeting)?)?;
/// queue.flush()?;
/// job.world().barrier()?;
///
/// let mut text = [0; 5];
/// heap.region().read(greeting, &mut text)?;
/// assert_eq!(&text, b"hello");
/// heap.free(greeting)?;
/// # Ok::<(), persica::Error>(())
/// ```
pub struct Heap {
    handles: Vec<Handle>,
    region: Region,
    /// What the first byte's address is a multiple of on every rank.
    alignment: usize,
    /// Held for the whole of a call, so that the books change in the order of the team's calls.
    books: Mutex<Books>,
    team: Team,
}

struct Books {
    symmetric: Ledger,
    /// This rank's own blocks, which are counted from the heap's end.
    own: Ledger,
}

impl Heap {
    pub(crate) fn new(team: Team, len: usize, memory: Memory) -> Result<Self> {
        let alignment = len.min(LARGEST_ALIGNMENT).next_power_of_two();
        // A rank that cannot allocate says so, or else the others would wait for it.
        let region = Region::allocate_with(team.runtime(), len, memory, alignment, Writers::AnyRank);
        let zeros = region
            .as_ref()
            .map_or(0, |region| (region.as_ptr().addr() | alignment.max(GRAIN)).trailing_zeros());
        let mut least = [len, !len, zeros as usize, if region.is_err() { team.rank() } else { usize::MAX }];
        team.allreduce_in_place(&mut least, Reduction::of::<usize>(Operator::Min))?;
        let (mut region, [shortest, longest_inverted, zeros, failed]) = (region?, least);
        if let Some(failed) = team.job_rank(failed) {
            return Err(Error::system(
                format!("make a heap of {len} bytes"),
                format!("rank {failed} cannot allocate its part"),
            ));
        }
        if shortest != !longest_inverted {
            let longest = !longest_inverted;
            return Err(Error::mismatch(format!("they ask for heaps of {shortest} to {longest} bytes")));
        }
        region.senders = team.senders();
        let books = Mutex::new(Books { symmetric: Ledger::new(len), own: Ledger::new(len) });
        Ok(Self { handles: team.exchange(&region)?, region, alignment: 1 << zeros, books, team })
    }

    /// This rank's part of the heap.
    #[inline]
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// Every rank's part, this one's included. Each is attached when it is first used.
    #[inline]
    pub fn handles(&self) -> &[Handle] {
        &self.handles
    }

    /// The place `offset` bytes into the part of `rank`.
    #[inline]
    pub fn on(&self, rank: usize, offset: usize) -> Result<Place<'_>> {
        match self.handles.get(rank) {
            Some(handle) => Ok(handle.at(offset)),
            None => Err(Error::NoSuchRank { rank, size: self.handles.len() }),
        }
    }

    /// Collective: takes a block of `len` bytes, aligned to 64, and returns its offset. The bytes keep the
    /// values that they had.
    pub fn alloc(&self, len: usize) -> Result<usize> {
        self.alloc_aligned(len, 1)
    }

    /// Collective: like [`alloc`](Self::alloc), with the block cleared on every rank before any returns.
    pub fn alloc_zeroed(&self, len: usize) -> Result<usize> {
        let mut books = self.lock_books()?;
        let offset = self.take(&mut books, len, 1)?;
        let zeros = vec![0; len.min(PART_LEN)];
        let cleared =
            parts(len).try_for_each(|(start, len)| self.region.write(offset + start, &zeros[..len]));
        self.team.barrier().and(cleared).map(|()| offset)
    }

    /// Collective: like [`alloc`](Self::alloc), with the block's address on every rank a multiple of `alignment`.
    ///
    /// That is a power of two, up to the length of a host heap or 1 GiB. On a GPU, up to 256 always works.
    pub fn alloc_aligned(&self, len: usize, alignment: usize) -> Result<usize> {
        self.take(&mut *self.lock_books()?, len, alignment)
    }

    /// Collective: gives the block at `offset` the length `len`, and returns its offset, which may be new.
    ///
    /// It keeps its alignment, and as many of its bytes as fit. With no room, it is left as it was.
    pub fn resize(&self, offset: usize, len: usize) -> Result<usize> {
        let mut books = self.lock_books()?;
        self.team.agree((Kind::HeapResize, len, offset as u64))?;
        let kept = books.symmetric.get(offset).ok_or_else(|| no_block(offset))?.len.min(len);
        let moved = self.below_all_own_blocks(&mut books, len, |ledger| ledger.resize(offset, len))?;
        if moved != offset {
            // Where the two overlap, the block moves towards the start.
            let mut buffer = vec![0; kept.min(PART_LEN)];
            let copied = parts(kept).try_for_each(|(start, len)| {
                self.region.read(offset + start, &mut buffer[..len])?;
                self.region.write(moved + start, &buffer[..len])
            });
            self.team.barrier().and(copied)?;
        }
        Ok(moved)
    }

    /// Collective: gives back the block at `offset`, once every rank has called this.
    pub fn free(&self, offset: usize) -> Result<()> {
        let mut books = self.lock_books()?;
        self.team.agree((Kind::HeapFree, 0, offset as u64))?;
        books.symmetric.release(offset).map(drop).ok_or_else(|| no_block(offset))
    }

    /// Takes a block of `len` bytes, aligned to 64, in this rank's part alone, and returns its offset. Other ranks
    /// reach it once they are told that.
    ///
    /// It sends nothing. Such blocks are taken from the end, and symmetric ones have to fit below those of every rank.
    pub fn alloc_alone(&self, len: usize) -> Result<usize> {
        let Books { symmetric, own } = &mut *self.lock_books()?;
        own.below(self.end() - symmetric.top(), |own| {
            let from_end = footprint(len).zip(own.take(Taken { len, alignment: 1 }));
            from_end.map(|(len, start)| self.end() - start - len).ok_or_else(|| self.full(own, len))
        })
    }

    /// Gives back the block at `offset`, from [`alloc_alone`](Self::alloc_alone). No rank may still be using it.
    pub fn free_alone(&self, offset: usize) -> Result<()> {
        let own = &mut self.lock_books()?.own;
        let start = self.end().checked_sub(offset).and_then(|end| own.ending_at(end));
        start.and_then(|start| own.release(start)).map(drop).ok_or_else(|| no_block(offset))
    }

    /// Where the last block can end.
    fn end(&self) -> usize {
        self.region.len() - self.region.len() % GRAIN
    }

    /// Sets the time limit of each later meeting of the ranks, as [`Team::limit_waits`] does. A call meets up to three
    /// times.
    pub fn limit_waits(&self, wait: Wait<'_>) {
        self.team.limit_waits(wait);
    }

    fn lock_books(&self) -> Result<MutexGuard<'_, Books>> {
        self.region.runtime().check_process().map(|()| self.books.lock())
    }

    /// The ranks agree before they check, so that all refuse a call or none does.
    fn take(&self, books: &mut Books, len: usize, alignment: usize) -> Result<usize> {
        self.team.agree((Kind::HeapAlloc, len, alignment as u64))?;
        let largest = self.alignment;
        if !alignment.is_power_of_two() || alignment > largest {
            let problem =
                format!("the alignment is {alignment}, and this heap has the powers of two up to {largest}");
            return Err(Error::invalid(problem));
        }
        self.below_all_own_blocks(books, len, |ledger| ledger.take(Taken { len, alignment }))
    }

    /// Collective: has `place` find room for a symmetric block of `len` bytes.
    fn below_all_own_blocks(
        &self,
        books: &mut Books,
        len: usize,
        place: impl FnOnce(&mut Ledger) -> Option<usize>,
    ) -> Result<usize> {
        let limit = self.end() - self.team.allreduce_one(books.own.top(), Operator::Max)?;
        books.symmetric.below(limit, |ledger| place(ledger).ok_or_else(|| self.full(ledger, len)))
    }

    fn full(&self, ledger: &Ledger, len: usize) -> Error {
        Error::HeapFull { len, heap_len: self.region.len(), largest_gap: ledger.largest_gap() }
    }
}

/// The start and length of each part of `len` bytes.
fn parts(len: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..len).step_by(PART_LEN).map(move |start| (start, PART_LEN.min(len - start)))
}

fn no_block(offset: usize) -> Error {
    Error::invalid(format!("no block of the heap starts at offset {offset}"))
}

impl std::fmt::Debug for Heap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Heap")
            .field("len", &self.region.len())
            .field("memory", &self.region.memory())
            .finish()
    }
}
