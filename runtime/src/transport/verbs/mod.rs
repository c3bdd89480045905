//! An RC queue pair on each rail. All carry RDMA reads and writes, and the first, as sends, the bytes of a pipe.
//!
//! A send needs a receive buffer at the peer. Each side reports how many it has posted again by writing
//! one byte into the other's memory, so a slow reader never blocks the RDMA behind a send.

pub(crate) mod nic;
mod rail;
mod send_queue;
mod stripes;
mod write_list;

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use persica_kernel_shim::Window;
use persica_kernel_shim::socket::Piece;
use persica_kernel_shim::verbs::{Action, Completion, Remote};

use self::rail::REPOSTED_AT;
pub(super) use self::rail::{Endpoint, Rail, Terms};
use self::stripes::Stripes;
pub(crate) use self::stripes::UNSTRIPED;
pub(crate) use self::write_list::WriteList;
use super::{Broken, Pipe, tcp};
use crate::memory::{Extent, Flush, Keys, Storage};
use crate::{Transport, Update};

const RECEIVE_LEN: usize = 16 << 10;

/// What an RDMA write lands in.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Far {
    Host,
    /// With the low bits of its ordinal at the peer. Writes to a GPU may land in any order.
    Gpu(u8, Flush),
    /// The destination of the peer's get. It has one key, for the first rail, and is not to be read back.
    Lent,
}

pub(crate) struct VerbsPipe {
    first: Rail,
    stripes: Stripes,
    /// Receive buffers with the range of each that is still unread.
    arrived: VecDeque<(u32, usize, usize)>,
    sends: u8,
    reposted: u8,
    reported: u8,
    socket: OwnedFd,
    closed: bool,
}

impl VerbsPipe {
    pub(super) fn new(first: Rail, others: Vec<Rail>, socket: OwnedFd) -> Self {
        let (stripes, arrived) = (Stripes::new(others), VecDeque::new());
        Self { first, stripes, arrived, sends: 0, reposted: 0, reported: 0, socket, closed: false }
    }

    /// Whether a signal, fence or mark can be issued, with the reads that may have to go before it.
    #[inline]
    pub(crate) fn is_ready_to_order(&mut self) -> bool {
        (!self.stripes.are_busy() || self.stripes.drain(&mut self.first)) && self.first.queue.has_room()
    }

    /// Keeps later writes on any rail behind the earlier ones.
    #[inline]
    pub(crate) fn fence(&mut self) {
        self.stripes.fence();
        self.first.fence();
    }

    pub(crate) fn max_read(&self) -> usize {
        self.first.max_read()
    }

    pub(crate) fn posted(&self) -> u64 {
        self.first.queue.posted()
    }

    pub(crate) fn completed(&self) -> u64 {
        self.first.queue.completed()
    }

    /// The keys with which the peer reaches `storage`, if it is registered.
    pub(crate) fn keys_of(&self, storage: &Storage) -> Option<Keys> {
        let rails = std::iter::once(&self.first).chain(self.stripes.others());
        Some(storage.remote_keys()?.on(&Vec::from_iter(rails.map(|rail| rail.queue.nic()))))
    }

    /// Where the peer may write all of `memory`, if one key covers it.
    pub(crate) fn lend(&self, memory: &Extent) -> Option<Remote> {
        let address = memory.address();
        let (key, run) = memory.storage().remote_keys()?.at(self.first.queue.nic(), address)?;
        (memory.len() <= run).then_some(Remote { address, key })
    }

    /// Takes the keys of a peer's region of `len` bytes. Returns the first, by which operations name them all.
    pub(crate) fn learn(&mut self, keys: &Keys, len: usize) -> Result<u32, Broken> {
        let first = keys.first().filter(|_| keys.cover(len.max(1), 1 + self.stripes.others().len()));
        let (_, key) = first.ok_or_else(|| Broken::protocol("a region's keys do not cover it"))?;
        self.stripes.learn(key, keys);
        Ok(key)
    }

    pub(crate) fn forget(&mut self, first_key: u32) {
        self.stripes.forget(first_key);
    }

    /// Writes at most `room` bytes from the front of `from`, and returns how many. `prompt` asks for the
    /// source back as soon as all of it has gone, with no mark to follow.
    pub(crate) fn write(
        &mut self,
        from: &mut Extent,
        room: usize,
        to: Remote,
        far: Far,
        prompt: bool,
    ) -> usize {
        if self.stripes.is_plain(from.len()) || far == Far::Lent {
            return self.first.write(from, room, to, far, prompt);
        }
        self.stripes.write(&mut self.first, from, room, (to, far), prompt)
    }

    pub(crate) fn write_bytes(&mut self, bytes: &[u8], to: Remote, far: Far) -> usize {
        if self.stripes.is_plain(bytes.len()) {
            return self.first.write_bytes(bytes, to, far);
        }
        let (to, run) = self.stripes.locate(0, to);
        self.first.write_bytes(&bytes[..bytes.len().min(run)], to, far)
    }

    /// Posts a write that fits inline, if there is room, and says whether it did.
    #[inline(always)]
    pub(crate) fn write_inline(&mut self, bytes: Piece<'_>, to: Remote, far: Far) -> Result<bool, Broken> {
        if !self.stripes.is_plain(bytes.len()) {
            return Ok(false);
        }
        self.first.write_inline(bytes, to, far)
    }

    /// Posts the writes from `next` on for which there is room, and returns how many.
    pub(crate) fn write_list(&mut self, list: &Arc<WriteList>, next: usize) -> usize {
        self.first.write_list(list, next)
    }

    /// Reads at most `len` bytes into the front of `into`, and returns how many.
    pub(crate) fn read(&mut self, from: Remote, len: usize, into: &mut Extent) -> usize {
        if self.stripes.is_plain(into.len()) {
            return self.first.read(from, len, into);
        }
        self.stripes.read(&mut self.first, from, len, into)
    }

    pub(crate) fn send_in_place(&mut self, from: &Extent) -> usize {
        self.send_with(|rail| rail.queue.post_from(Action::Send, from, rail.max_copy(), true))
    }

    fn send_with(&mut self, post: impl FnOnce(&mut Rail) -> usize) -> usize {
        let (mut reposted, rail) = ([0], &mut self.first);
        rail.control.window().skip(REPOSTED_AT).read(&mut reposted);
        let count = if self.sends.wrapping_sub(reposted[0]) < rail.receives { post(rail) } else { 0 };
        self.sends = self.sends.wrapping_add(u8::from(count > 0));
        count
    }

    /// Holds the next frame until running kernels at the peer can see every earlier write.
    pub(crate) fn flush_gpu(&mut self) {
        self.first.flush_gpu();
    }

    /// Whether its NIC has atomics.
    pub(crate) fn can_add(&self) -> bool {
        self.first.can_add
    }

    /// Whether the peer's adds would come through this rank's first NIC. Two NICs' are not atomic with each other.
    pub(crate) fn takes_adds(&self) -> bool {
        self.first.queue.nic() == 0
    }

    /// Updates a signal in the peer's GPU memory, behind every earlier write. False if there is no room yet.
    pub(crate) fn signal(&mut self, signal: Remote, far: Far, update: Update) -> bool {
        self.first.signal(self.stripes.locate(0, signal).0, far, update)
    }

    /// Returns a work request whose completion shows every write so far to be in the peer's memory.
    pub(crate) fn prove_placement(&mut self) -> u64 {
        self.first.prove_placement()
    }

    fn report_reposted(&mut self) {
        let rail = &mut self.first;
        if self.reposted.wrapping_sub(self.reported) >= rail.receives.div_ceil(2) {
            let address = rail.peer_control.address.wrapping_add(REPOSTED_AT as u64);
            let write = Action::Write(Remote { address, ..rail.peer_control });
            if rail.queue.post_copy(write, &[Piece::Bytes(&[self.reposted])], 1) > 0 {
                self.reported = self.reposted;
            }
        }
    }
}

impl Pipe for VerbsPipe {
    fn transport(&self) -> Transport {
        Transport::Verbs
    }

    fn send(&mut self, pieces: &[Piece<'_>]) -> Result<usize, Broken> {
        Ok(self.send_with(|rail| rail.queue.post_copy(Action::Send, pieces, rail.max_copy())))
    }

    fn commit(&mut self) -> Result<(), Broken> {
        if self.stripes.are_busy() {
            self.stripes.ring()?;
        }
        Ok(self.first.queue.pair.ring()?)
    }

    fn poll(&mut self) -> Result<bool, Broken> {
        let mut any = self.stripes.are_busy() && self.stripes.poll()?;
        while let Some(completion) = self.first.queue.pair.poll()? {
            match completion {
                Completion::Sent { id } => self.first.queue.complete(id),
                Completion::Received { slot, len } => self.arrived.push_back((slot, 0, len)),
            }
            any = true;
        }
        self.report_reposted();
        Ok(any)
    }

    fn receive(&mut self, into: Window<'_>) -> Result<usize, Broken> {
        let mut filled = 0;
        while let Some((slot, start, end)) = self.arrived.front_mut() {
            let count =
                into.skip(filled).copy_from(self.first.queue.pair.received(*slot).take(*end).skip(*start));
            filled += count;
            *start += count;
            if start < end {
                break;
            }
            self.first.queue.pair.repost(*slot)?;
            self.reposted = self.reposted.wrapping_add(1);
            self.arrived.pop_front();
        }
        self.report_reposted();
        if filled == 0 && self.closed && !into.is_empty() { Err(Broken::HungUp) } else { Ok(filled) }
    }

    fn socket(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.as_fd())
    }

    fn tend_socket(&mut self) {
        // Nothing is sent on it after set-up, so anything but silence ends the link.
        self.closed |= tcp::receive(&self.socket, Window::from(&mut [0][..])) != Ok(0);
    }

    fn arm(&mut self) -> bool {
        // The report of free buffers may be waiting for a completion, which then raises the event.
        // Whatever waits for another rail is still in a backlog, which keeps the progress thread awake.
        self.arrived.is_empty() && self.first.queue.pair.arm().is_ok()
    }

    fn nic(&mut self) -> Option<&mut VerbsPipe> {
        Some(self)
    }
}
