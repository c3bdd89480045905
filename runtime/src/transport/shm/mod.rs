//! A pipe between two ranks of one host: a ring each way in one memfd, and a Unix socket that passes
//! descriptors, wakes a sleeping reader and tells when the peer is gone. What is longer than a ring may be
//! [lent](loan).

mod contest;
mod loan;
mod ring;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use persica_kernel_shim::Window;
use persica_kernel_shim::memory::Mapping;
use persica_kernel_shim::neighbour::Neighbour;
use persica_kernel_shim::socket::{self, Piece};

use self::contest::Contest;
use self::loan::{Borrower, LIST_LEN, Ledger, Lender};
use self::ring::Ring;
use super::{Broken, Pipe, fill_in_turn, gather, total_len};
use crate::Transport;
use crate::base::settings::OneCopy;
use crate::memory::Alarm;

const CAPACITY: usize = 256 << 10;

/// The most that moves in one call, so that the other side can work on it meanwhile.
const STRIDE: usize = CAPACITY / 4;

/// What fits the ring leaves without waiting for the reader. That includes staging slots, which a driver may have
/// mapped in a way that no other process can read.
const LEAST_LENT: usize = CAPACITY + 1;

/// Counters lie this far apart, since processors fetch cache lines in pairs.
const SPACING: usize = 128;
const HEADER_LEN: usize = 4096;
const RING_LEN: usize = HEADER_LEN + CAPACITY + LIST_LEN;

pub(super) const FILE_LEN: usize = 2 * RING_LEN;
const _: () = assert!(FILE_LEN <= crate::memory::LEAST_SHARED);

/// One direction's part of the memfd.
#[derive(Clone, Copy)]
struct Lane<'a> {
    ring: Ring<'a>,
    bytes: Window<'a>,
    ledger: Ledger<'a>,
}

impl<'a> Lane<'a> {
    fn of(memory: Window<'a>) -> Option<Self> {
        let word = |line: usize, index: usize| memory.word(line * SPACING + index * size_of::<u64>());
        let ring = Ring {
            written: word(0, 0)?,
            read: word(1, 0)?,
            read_seen: word(2, 0)?,
            asleep: word(3, 0)?,
            capacity: CAPACITY,
        };
        // A reader that polls finds the end of a loan in the line that it reads anyway.
        let ledger = Ledger {
            end: word(0, 1)?,
            start: word(0, 2)?,
            seal_at: word(0, 3)?,
            seal: word(0, 4)?,
            taken: word(1, 1)?,
            is_refused: word(4, 0)?,
            list: memory.part(HEADER_LEN + CAPACITY, LIST_LEN)?,
        };
        Some(Self { ring, bytes: memory.part(HEADER_LEN, CAPACITY)?, ledger })
    }

    #[inline]
    fn write(self, pieces: &[Piece<'_>]) -> usize {
        self.ring.write(total_len(pieces).min(STRIDE), |range, before| {
            gather(self.bytes.skip(range.start).take(range.len()), pieces, before);
        })
    }

    #[inline]
    fn read(self, into: Window<'_>) -> usize {
        self.ring.read(into.len().min(STRIDE), |range, before| {
            into.skip(before).copy_from(self.bytes.skip(range.start).take(range.len()));
        })
    }
}

pub(super) struct ShmPipe {
    // These are lent for no longer than the mapping lives.
    outgoing: Lane<'static>,
    incoming: Lane<'static>,
    lender: Lender,
    borrower: Borrower,
    one_copy: OneCopy,
    contest: Contest,
    alarm: Option<Alarm>,
    socket: OwnedFd,
    files: VecDeque<io::Result<OwnedFd>>,
    closed: bool,
    _mapping: Mapping,
}

impl ShmPipe {
    /// `None` if the mapping is short.
    #[allow(unsafe_code)]
    pub(super) fn new(
        socket: OwnedFd,
        mapping: Mapping,
        is_lower_rank: bool,
        one_copy: OneCopy,
        alarm: Option<Alarm>,
    ) -> Option<Self> {
        mapping.leave_out_of_cores();
        // SAFETY: a child of fork neither runs nor drops its parent's workers, which own the pipes.
        unsafe { mapping.leave_out_of_children() };
        // SAFETY: the pages stay where they are until `_mapping` is dropped, with the views of them.
        let whole = unsafe { Window::from_raw(mapping.window().as_ptr(), mapping.window().len()) };
        let lane = |is_first: bool| Lane::of(whole.skip(usize::from(is_first) * RING_LEN));
        let (outgoing, incoming) = (lane(is_lower_rank)?, lane(!is_lower_rank)?);
        let neighbour = Neighbour::behind(socket.as_fd()).filter(|_| one_copy != OneCopy::Off);
        Some(Self {
            outgoing,
            incoming,
            lender: Lender::new(outgoing.ledger),
            borrower: Borrower::new(incoming.ledger, neighbour),
            one_copy,
            contest: Contest::default(),
            alarm,
            socket,
            files: VecDeque::new(),
            closed: false,
            _mapping: mapping,
        })
    }

    /// Sends pieces that are long in all, or the rest of a loan.
    #[inline(never)]
    fn send_long(&mut self, pieces: &[Piece<'_>]) -> usize {
        let (Lane { ledger, .. }, had_loan) = (self.outgoing, self.lender.has_loan());
        let count = match had_loan {
            true => self.lender.collect(ledger),
            false => match Lender::find_run(ledger, pieces, LEAST_LENT).map(|start| pieces.split_at(start)) {
                Some((before, run)) if self.one_copy == OneCopy::On || self.lends_if_faster() => {
                    let count = self.outgoing.write(before);
                    if count == total_len(before) {
                        self.lender.lend(ledger, run);
                    }
                    count
                }
                Some(_) => self.outgoing.write(pieces),
                None => return self.outgoing.write(pieces),
            },
        };
        let is_in_a_loan = self.lender.has_loan();
        let has_more = is_in_a_loan || total_len(pieces).saturating_sub(count) >= LEAST_LENT + STRIDE;
        self.contest.count(Instant::now(), count, has_more, is_in_a_loan);
        count
    }

    fn lends_if_faster(&self) -> bool {
        self.one_copy == OneCopy::Auto && self.contest.favours_loans()
    }

    /// `read_ring` is tried first, since a loan follows all that is in the ring.
    #[inline]
    fn receive_with(
        &mut self,
        into: &[Window<'_>],
        read_ring: impl FnOnce(Lane<'_>) -> Result<usize, Broken>,
    ) -> Result<usize, Broken> {
        let due = self.borrower.due(self.incoming.ledger);
        match read_ring(self.incoming)? {
            0 if into.iter().all(|window| window.is_empty()) => Ok(0),
            0 if self.closed => Err(Broken::HungUp),
            0 if due > 0 => Ok(self.borrower.take(self.incoming.ledger, due, into)),
            count => Ok(count),
        }
    }
}

impl Drop for ShmPipe {
    fn drop(&mut self) {
        self.lender.call_in(self.outgoing.ledger);
    }
}

impl Pipe for ShmPipe {
    fn transport(&self) -> Transport {
        Transport::Shm
    }

    fn alarm(&self) -> Option<Alarm> {
        self.alarm.clone()
    }

    fn send(&mut self, pieces: &[Piece<'_>]) -> Result<usize, Broken> {
        let had_loan = self.lender.has_loan();
        let is_long = had_loan || total_len(pieces) >= LEAST_LENT;
        let count = if is_long { self.send_long(pieces) } else { self.outgoing.write(pieces) };
        if !had_loan && (count > 0 || self.lender.has_loan()) && self.outgoing.ring.must_wake() {
            // A full socket wakes the peer anyway, and a closed one is noticed by reading.
            let _ = socket::send_byte(self.socket.as_fd(), 0, None);
        }
        Ok(count)
    }

    fn receive(&mut self, into: Window<'_>) -> Result<usize, Broken> {
        self.receive_with(&[into], |lane| Ok(lane.read(into)))
    }

    fn receive_scattered(&mut self, into: &[Window<'_>]) -> Result<usize, Broken> {
        self.receive_with(into, |lane| fill_in_turn(into, |window| Ok(lane.read(window))))
    }

    fn socket(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.as_fd())
    }

    fn tend_socket(&mut self) {
        while !self.closed {
            match socket::receive_files(self.socket.as_fd(), &mut self.files) {
                Ok(true) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Ok(false) | Err(_) => self.closed = true,
            }
        }
    }

    fn arm(&mut self) -> bool {
        self.incoming.ring.may_sleep() && self.borrower.due(self.incoming.ledger) == 0
    }

    fn send_files(&mut self, files: &[BorrowedFd<'_>]) -> (usize, io::Result<()>) {
        let mut sent = 0;
        let outcome = files.chunks(socket::MAX_FILES).try_for_each(|batch| {
            socket::send_files(self.socket.as_fd(), batch).inspect(|()| sent += batch.len())
        });
        (sent, outcome)
    }

    fn take_file(&mut self) -> io::Result<OwnedFd> {
        self.tend_socket();
        self.files.pop_front().unwrap_or(Err(io::ErrorKind::NotFound.into()))
    }
}
