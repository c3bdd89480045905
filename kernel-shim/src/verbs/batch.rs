//! Work requests, gathered so that many share one doorbell.

use std::mem::offset_of;
use std::ptr;

use super::Zeroed;
use super::sys::{self, atomic_t, ibv_send_wr, ibv_sge, rdma_t};

/// Marks the id of a posted receive. A failed completion's opcode is undefined, but its id is not.
pub(super) const RECEIVE_BIT: u64 = 1 << 63;

/// One request for a send queue.
#[derive(Clone, Copy, Debug)]
pub struct Work<'a> {
    /// Comes back in the completion, without its top bit.
    pub id: u64,
    /// What to do.
    pub action: Action,
    /// The source of a send or write, or the destination of a read or a fetch-and-add.
    pub payload: Payload<'a>,
    /// Whether success gives a completion, which then also stands for all earlier requests.
    pub signalled: bool,
    /// Whether it starts only once every earlier read and fetch-and-add has returned.
    pub fenced: bool,
}

/// What a work request does.
#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// Fills the peer's next receive slot.
    Send,
    /// The same, with a word for the peer's [completion](super::Finished::Receive).
    SendWithImmediate(u32),
    /// Writes the peer's memory.
    Write(Remote),
    /// Reads the peer's memory.
    Read(Remote),
    /// Adds to a word of the peer's memory, wrapping, and returns its old value into a payload of one
    /// registered piece of 8 bytes. It counts as a read against [`Route::reads_out`](super::Route::reads_out).
    FetchAdd {
        /// The word: aligned to 8 bytes, and registered [with atomics](super::Options::atomics).
        word: Remote,
        /// What to add.
        addend: u64,
    },
}

/// A place in a peer's registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The address, as the peer registered it.
    pub address: u64,
    /// The registration's remote key.
    pub key: u32,
}

/// The local side of a work request.
#[derive(Clone, Copy, Debug)]
pub enum Payload<'a> {
    /// At most [`max_inline`](super::QueuePair::max_inline) bytes, copied at once. Only for sends and writes.
    Inline(&'a [u8]),
    /// Pieces of registered memory, one after the other, in use until the request completes.
    Registered(&'a [Local]),
}

/// A piece of this process's registered memory.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Local {
    /// The address, as it was registered.
    pub address: u64,
    /// The length in bytes.
    pub len: u32,
    /// The registration's local key.
    pub key: u32,
}

/// An RDMA write of one piece, which must not be empty.
#[derive(Clone, Copy, Debug)]
pub struct Write {
    /// The source.
    pub from: Local,
    /// The destination.
    pub to: Remote,
}

// It is an `ibv_sge`, so that a list of writes copies each in one move.
const _: () = assert!(
    size_of::<Local>() == size_of::<ibv_sge>()
        && offset_of!(Local, len) == offset_of!(ibv_sge, length)
        && offset_of!(Local, key) == offset_of!(ibv_sge, lkey)
);

impl Local {
    #[inline(always)]
    fn entry(&self) -> ibv_sge {
        ibv_sge { addr: self.address, length: self.len, lkey: self.key }
    }
}

/// A request with no payload yet.
#[inline(always)]
fn header(id: u64, action: Action, signalled: bool) -> ibv_send_wr {
    let mut header = ibv_send_wr::zeroed();
    header.wr_id = id & !RECEIVE_BIT;
    if signalled {
        header.send_flags = sys::IBV_SEND_SIGNALED;
    }
    header.opcode = match action {
        Action::Send => sys::IBV_WR_SEND,
        Action::SendWithImmediate(_) => sys::IBV_WR_SEND_WITH_IMM,
        Action::Write(_) => sys::IBV_WR_RDMA_WRITE,
        Action::Read(_) => sys::IBV_WR_RDMA_READ,
        Action::FetchAdd { .. } => sys::IBV_WR_ATOMIC_FETCH_AND_ADD,
    };
    match action {
        Action::Send => {}
        Action::SendWithImmediate(word) => header.imm_data_invalidated_rkey_union = word.to_be(),
        Action::Write(remote) | Action::Read(remote) => {
            header.wr.rdma = rdma_t { remote_addr: remote.address, rkey: remote.key };
        }
        Action::FetchAdd { word, addend } => {
            header.wr.atomic =
                atomic_t { remote_addr: word.address, compare_add: addend, swap: 0, rkey: word.key };
        }
    }
    header
}

/// A request for one inline write, kept so that each use has to set only what differs.
pub(super) struct InlineWrite {
    request: ibv_send_wr,
    piece: ibv_sge,
}

// SAFETY: its pointers are followed only during the call for which `fill` has set them.
unsafe impl Send for InlineWrite {}
// SAFETY: as for `Send`.
unsafe impl Sync for InlineWrite {}

impl InlineWrite {
    pub fn new() -> Self {
        let request = ibv_send_wr { num_sge: 1, opcode: sys::IBV_WR_RDMA_WRITE, ..Zeroed::zeroed() };
        Self { request, piece: ibv_sge::zeroed() }
    }

    /// The request is valid until `self` is next touched.
    #[inline(always)]
    pub fn fill(&mut self, id: u64, bytes: libc::iovec, to: Remote, signalled: bool) -> *mut ibv_send_wr {
        self.piece.addr = bytes.iov_base.expose_provenance() as u64;
        self.piece.length = bytes.iov_len as u32;
        self.request.wr_id = id;
        self.request.sg_list = &raw mut self.piece;
        self.request.send_flags = sys::IBV_SEND_INLINE | if signalled { sys::IBV_SEND_SIGNALED } else { 0 };
        self.request.wr.rdma = rdma_t { remote_addr: to.address, rkey: to.key };
        &raw mut self.request
    }
}

const TOO_MANY: &str = "the batch has more requests than the send queue holds";

/// Requests that are not yet posted, each linked to the place of the next as it is added.
///
/// The vectors never outgrow what `new` gives them, and are never borrowed as slices, so those links hold.
pub(super) struct Batch {
    /// The first `len` count. The rest are old ones, of which a write has to change only a few fields.
    requests: Vec<ibv_send_wr>,
    len: usize,
    /// Those of all requests, in order.
    pieces: Vec<ibv_sge>,
    inline: Vec<u8>,
    depth: usize,
    max_pieces: usize,
    max_inline: usize,
    /// Why a request was left out. That spoils the batch: later requests may count on its effect.
    fault: Option<&'static str>,
}

// SAFETY: the pointers in a batch point only into itself, and are followed only under `&mut`.
unsafe impl Send for Batch {}
// SAFETY: as for `Send`.
unsafe impl Sync for Batch {}

impl Batch {
    pub fn new(depth: usize, max_pieces: usize, max_inline: usize) -> Self {
        let (requests, inline) = (Vec::with_capacity(depth), Vec::with_capacity(depth * max_inline));
        let pieces = Vec::with_capacity(depth * max_pieces.max(1));
        Self { requests, len: 0, pieces, inline, depth, max_pieces, max_inline, fault: None }
    }

    #[inline]
    pub fn max_inline(&self) -> usize {
        self.max_inline
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0 && self.fault.is_none()
    }

    #[inline]
    pub fn push(&mut self, work: Work<'_>) {
        if let Err(fault) = self.try_push(work) {
            self.fault = Some(fault);
        }
    }

    #[inline]
    fn try_push(&mut self, work: Work<'_>) -> Result<(), &'static str> {
        if self.len == self.depth {
            return Err(TOO_MANY);
        }
        if let Action::FetchAdd { word, .. } = work.action {
            if !word.address.is_multiple_of(8) {
                return Err("the word of a fetch-and-add is not aligned to 8 bytes");
            }
            if !matches!(work.payload, Payload::Registered([Local { len: 8, .. }])) {
                return Err("a fetch-and-add needs one registered piece of 8 bytes for its result");
            }
        }
        let mut header = header(work.id, work.action, work.signalled);
        if work.fenced {
            header.send_flags |= sys::IBV_SEND_FENCE;
        }
        let before = self.pieces.len();
        // Empty pieces are left out: some NICs read a length of zero as 2 GiB.
        match work.payload {
            Payload::Registered(pieces) if pieces.len() > self.max_pieces => {
                return Err("a request has more pieces than the queue pair takes");
            }
            Payload::Registered(pieces) => {
                self.pieces.extend(pieces.iter().filter(|piece| piece.len > 0).map(Local::entry));
            }
            Payload::Inline(_) if matches!(work.action, Action::Read(_)) => {
                return Err("a read cannot be inline");
            }
            Payload::Inline([]) => {}
            Payload::Inline(bytes) => {
                let length = u32::try_from(bytes.len()).ok().filter(|_| bytes.len() <= self.max_inline);
                let length = length.ok_or("an inline payload is longer than the queue pair takes")?;
                let addr = self.inline.as_ptr().wrapping_add(self.inline.len()).expose_provenance() as u64;
                self.pieces.push(ibv_sge { addr, length, lkey: 0 });
                self.inline.extend_from_slice(bytes);
                header.send_flags |= sys::IBV_SEND_INLINE;
            }
        }
        header.num_sge = (self.pieces.len() - before).try_into().unwrap_or(i32::MAX);
        header.sg_list = self.pieces.as_mut_ptr().wrapping_add(before);
        let place = self.take(1);
        header.next = place.wrapping_add(1);
        // SAFETY: the place is in the vector.
        unsafe { place.write(header) };
        Ok(())
    }

    /// Adds requests that give no completion.
    #[inline]
    pub fn push_writes(&mut self, first_id: u64, writes: &[Write]) {
        if writes.len() > self.depth - self.len {
            self.fault = Some(TOO_MANY);
            return;
        }
        let (mut request, mut piece) =
            (self.take(writes.len()), self.pieces.as_mut_ptr().wrapping_add(self.pieces.len()));
        for (Write { from, to }, id) in writes.iter().zip(first_id..) {
            // SAFETY: each request has a place, and room for a piece. A write uses none of its other fields.
            unsafe {
                piece.copy_from_nonoverlapping(ptr::from_ref(from).cast(), 1);
                ((*request).wr_id, (*request).next) = (id, request.wrapping_add(1));
                ((*request).sg_list, (*request).num_sge) = (piece, 1);
                ((*request).opcode, (*request).send_flags) = (sys::IBV_WR_RDMA_WRITE, 0);
                (*request).wr.rdma = rdma_t { remote_addr: to.address, rkey: to.key };
            }
            (request, piece) = (request.wrapping_add(1), piece.wrapping_add(1));
        }
        // SAFETY: they have just been written.
        unsafe { self.pieces.set_len(self.pieces.len() + writes.len()) };
    }

    /// The first of `count` more places, for which there is room.
    #[inline]
    fn take(&mut self, count: usize) -> *mut ibv_send_wr {
        let first = self.len;
        self.len += count;
        if self.requests.len() < self.len {
            self.requests.resize_with(self.len, ibv_send_wr::zeroed);
        }
        self.requests.as_mut_ptr().wrapping_add(first)
    }

    /// Lends the requests to `post` as a linked list, unless one was faulty, and then forgets them.
    #[inline]
    pub fn drain<T>(&mut self, post: impl FnOnce(*mut ibv_send_wr) -> T) -> Result<T, &'static str> {
        let result = match self.fault.take() {
            None => Ok(post(self.end_list())),
            Some(fault) => Err(fault),
        };
        self.len = 0;
        self.pieces.clear();
        self.inline.clear();
        result
    }

    #[inline]
    fn end_list(&mut self) -> *mut ibv_send_wr {
        let (first, Some(last)) = (self.requests.as_mut_ptr(), self.len.checked_sub(1)) else {
            return ptr::null_mut();
        };
        // SAFETY: that request is in the vector.
        unsafe { (*first.add(last)).next = ptr::null_mut() };
        first
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REMOTE: Remote = Remote { address: 0x1000, key: 7 };

    fn send(id: u64, bytes: &[u8]) -> Work<'_> {
        Work { id, action: Action::Send, payload: Payload::Inline(bytes), signalled: false, fenced: false }
    }

    /// The id and inline bytes of each request, read as a provider reads them.
    fn posted(batch: &mut Batch) -> Result<Vec<(u64, Vec<u8>)>, &'static str> {
        // SAFETY: the list and its inline bytes are valid while they are lent.
        batch.drain(|first| unsafe {
            let bytes =
                |piece: &ibv_sge| std::slice::from_raw_parts(piece.addr as *const u8, piece.length as usize);
            std::iter::successors(first.as_ref(), |request| request.next.as_ref())
                .map(|request| (request.wr_id, bytes(&*request.sg_list).to_vec()))
                .collect()
        })
    }

    #[test]
    fn requests_are_posted_once_and_in_order_with_the_bytes_they_had_when_pushed() {
        let mut batch = Batch::new(3, 1, 4);
        for round in 0..2 {
            for id in 1..=3_u8 {
                batch.push(send(id.into(), &vec![round; id.into()]));
            }
            assert_eq!(
                posted(&mut batch),
                Ok(vec![(1, vec![round]), (2, vec![round; 2]), (3, vec![round; 3])])
            );
            assert!(batch.is_empty());
        }
    }

    #[test]
    fn a_list_of_writes_takes_its_place_among_other_requests_if_it_fits() {
        let (mut batch, bytes) = (Batch::new(4, 1, 4), *b"xy");
        let from = |index: usize| Local {
            address: ptr::from_ref(&bytes[index]).expose_provenance() as u64,
            len: 1,
            key: 0,
        };
        let writes = [0, 1].map(|index| Write { from: from(index), to: REMOTE });
        batch.push(send(1, b"a"));
        batch.push_writes(2, &writes);
        batch.push(send(4, b"b"));
        let sent = posted(&mut batch).unwrap();
        assert!(sent.iter().map(|(id, _)| *id).eq(1..=4));
        assert_eq!(Vec::from_iter(sent.into_iter().flat_map(|(_, bytes)| bytes)), b"axyb");
        (0..3).for_each(|_| batch.push_writes(2, &writes));
        assert_eq!(posted(&mut batch), Err(TOO_MANY));
    }

    #[test]
    fn a_fetch_and_add_is_posted_only_with_an_aligned_word_and_8_bytes_for_its_result() {
        let post = |address, len| {
            let (mut batch, result) = (Batch::new(1, 1, 4), [Local { address: 0x2000, len, key: 9 }]);
            let action = Action::FetchAdd { word: Remote { address, ..REMOTE }, addend: 5 };
            batch.push(Work { action, payload: Payload::Registered(&result), fenced: true, ..send(1, b"") });
            // SAFETY: the request is valid while it is lent, and its opcode says which member is set.
            batch.drain(|request| unsafe {
                let atomic_t { remote_addr, compare_add, rkey, .. } = (*request).wr.atomic;
                ((*request).opcode, (*request).send_flags, remote_addr, compare_add, rkey)
            })
        };
        assert_eq!(
            post(0x1008, 8),
            Ok((sys::IBV_WR_ATOMIC_FETCH_AND_ADD, sys::IBV_SEND_FENCE, 0x1008, 5, 7))
        );
        assert!(post(0x1004, 8).is_err() && post(0x1008, 4).is_err());
    }

    #[test]
    fn one_faulty_request_keeps_its_whole_batch_from_the_device() {
        let inline_read = Work { action: Action::Read(REMOTE), ..send(2, b"") };
        for faulty in [&[send(2, b"too long")][..], &[inline_read], &[send(2, b""), send(3, b"")]] {
            let mut batch = Batch::new(2, 1, 4);
            batch.push(send(1, b"fine"));
            faulty.iter().for_each(|&work| batch.push(work));
            assert!(posted(&mut batch).is_err(), "{faulty:?}");
        }
    }
}
