//! RDMA on verbs: a reliable-connected queue pair on each rail. All carry reads and writes, and the first also carries
//! the stream of frames, as sends.
//!
//! A link has at most [`RECEIVE_WINDOW`] unread messages at its peer, so a slow reader does not block the RDMA behind a
//! send.

mod bounce;
mod credit;
mod endpoint;
mod journal;
mod keys;
pub(crate) mod nic;
mod nic_queues;
mod queue_pair;
mod rail;
mod rma;
mod send_queue;
mod stripes;
mod trial;
mod write_list;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use persica_kernel_shim::Window;
use persica_kernel_shim::socket::Piece;
use persica_kernel_shim::verbs::Action;

use self::credit::Credit;
pub(super) use self::endpoint::{Endpoint, Role, Terms};
pub(super) use self::nic_queues::NicQueues;
pub(super) use self::rail::Rail;
use self::stripes::Stripes;
pub(super) use self::trial::{History, Patience, Trial};
pub(crate) use self::write_list::WriteList;
use super::{Broken, Grade, Pipe, Rma, Unfinished, Waker, tcp};
use crate::Transport;

/// The longest send, and so the length of a receive slot and of a bounce buffer.
const MESSAGE_LEN: usize = 16 << 10;

/// Below 256, so that one byte can count the messages.
const RECEIVE_WINDOW: u8 = 32;

pub(super) struct VerbsPipe {
    first: Rail,
    stripes: Stripes,
    credit: Credit,
    /// Whether the link has asked for bytes since the last poll. It does not while it waits for its GPU.
    is_reading: bool,
    /// It carries nothing after set-up, and closes when the peer is gone.
    socket: OwnedFd,
    closed: bool,
}

impl VerbsPipe {
    pub(super) fn new(first: Rail, others: Vec<Rail>, socket: OwnedFd) -> Self {
        Self {
            stripes: Stripes::new(&first, others),
            credit: Credit::new(first.receive_window),
            first,
            is_reading: true,
            socket,
            closed: false,
        }
    }

    /// Lets `post` send one message, if there is credit for it.
    fn send_with(&mut self, post: impl FnOnce(&mut Rail, Action) -> usize) -> usize {
        let has_credit = self.credit.allows_send(|place| self.first.report_at(place));
        let count = if has_credit { self.first.send(post) } else { 0 };
        if count > 0 {
            self.credit.count_send();
        }
        count
    }

    fn owes_credit(&self) -> bool {
        self.credit.due_report(self.first.queue.pair.read_count).is_some()
    }

    fn return_credit(&mut self) {
        let read_count = self.first.queue.pair.read_count;
        if self.credit.due_report(read_count).is_some_and(|place| self.first.report_read(place, read_count)) {
            self.credit.count_report(read_count);
        }
    }

    /// Takes the completions that polling has delivered to the rails, and says whether there were any.
    #[inline]
    fn collect(&mut self) -> Result<bool, Broken> {
        Ok(self.stripes.collect()? | self.first.queue.collect()?)
    }
}

impl Pipe for VerbsPipe {
    fn transport(&self) -> Transport {
        Transport::Verbs
    }

    fn fallback_reason(&self) -> &str {
        &self.first.remark
    }

    fn grade(&self) -> Option<Grade> {
        let rails = std::iter::once(&self.first).chain(self.stripes.others());
        let nics = rails.fold(0_u32, |nics, rail| nics | 1 << rail.queue.nic());
        Some(Grade { has_rma: true, lanes: nics.count_ones() as u8 })
    }

    /// No fence stands between the unfinished requests of two rails, so either may come first.
    fn stop(&mut self) -> Option<Vec<Unfinished>> {
        let rails = std::iter::once(&mut self.first).chain(self.stripes.others_mut());
        let stopped = Vec::from_iter(rails.map(|rail| rail.queue.stop()));
        Some(stopped.into_iter().collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
    }

    fn set_waker(&mut self, waker: &Waker) {
        for rail in std::iter::once(&self.first).chain(self.stripes.others()) {
            rail.queue.pair.set_waker(waker);
        }
    }

    fn send(&mut self, pieces: &[Piece<'_>]) -> Result<usize, Broken> {
        Ok(self.send_with(|rail, send| rail.queue.post_copy(send, pieces, rail.max_copy())))
    }

    fn commit(&mut self) -> Result<(), Broken> {
        if self.stripes.are_busy() {
            self.stripes.ring()?;
        }
        Ok(self.first.ring()?)
    }

    fn poll(&mut self) -> Result<bool, Broken> {
        // A flush of the GPU returns within microseconds, so the worker is not to nap meanwhile.
        let has_completed = self.collect()? || self.first.queue.pair.awaits_gpu_flush();
        if !std::mem::take(&mut self.is_reading) {
            self.first.queue.pair.vacate_slots()?;
        }
        self.return_credit();
        Ok(has_completed)
    }

    fn receive(&mut self, into: Window<'_>) -> Result<usize, Broken> {
        self.is_reading = true;
        let count = self.first.queue.pair.read(into)?;
        self.return_credit();
        let has_ended = self.closed && !self.first.queue.pair.has_unread();
        if count == 0 && has_ended && !into.is_empty() { Err(Broken::HungUp) } else { Ok(count) }
    }

    fn socket(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.as_fd())
    }

    fn tend_socket(&mut self) {
        self.closed |= tcp::receive(&self.socket, Window::from(&mut [0][..])) != Ok(0);
        // The peer's last messages have to be read before the end of the stream is reported.
        self.first.queue.pair.poll_nic();
    }

    fn arm(&mut self) -> bool {
        let has_mail = |rail: &Rail| rail.queue.pair.has_mail();
        let has_work = has_mail(&self.first) || self.stripes.others().iter().any(has_mail);
        !has_work && !self.first.queue.pair.has_unread() && !self.owes_credit() && !self.closed
    }

    #[inline]
    fn rma(&mut self) -> Option<&mut dyn Rma> {
        Some(self)
    }
}
