//! Puts and gets: as RMA requests, as copies by the GPU, or as frames.

use persica_kernel_shim::socket::Piece;
use zerocopy::IntoBytes;

use super::{Issued, Issuer, Lent, Order, StagedRead, Step};
use crate::gpu::{Pool, Staging};
use crate::memory::{Extent, Flush};
use crate::protocol::Listed;
use crate::protocol::backlog::{Backlog, Work};
use crate::protocol::frame::Frame;
use crate::protocol::group::{Group, Member};
use crate::protocol::outbox::{Outbox, Reach, SHARE, Target, sum_of_like};
use crate::transport::Release;

/// The most of a caller's slice that is copied at once.
const BYTES_AT_ONCE: usize = 64 << 10;

/// Replies and acknowledgements keep their order, so the bytes asked for are what any other flow may have to wait for.
/// These cover a round trip of a millisecond at 100 Gb/s.
const GET_WINDOW: usize = 16 << 20;
const GET_PART: usize = GET_WINDOW / 4;

impl Issuer {
    /// Starts all of a short put as a frame, or none, and says which.
    #[inline(always)]
    pub(in crate::protocol) fn put_in_frame(
        &mut self,
        bytes: Piece<'_>,
        to: &Target,
        order: &mut Order,
        outbox: &mut Outbox,
        staging: &Staging,
    ) -> bool {
        if !staging.has_done(order.fenced.copy) || !self.has_credit(outbox) {
            return false;
        }
        self.count_relayed_write(order);
        outbox.traffic.by(to.mechanism(false)).add(bytes.len());
        outbox.push_piece(to.put_frame(bytes.len()), bytes);
        true
    }

    pub(in crate::protocol) fn post_list(
        &mut self,
        list: &Listed,
        next: &mut usize,
        order: &Order,
        outbox: &mut Outbox,
        staging: &Staging,
    ) -> Issued {
        let is_clear = self.may_write_directly(order, outbox, staging);
        let count = outbox.rma().filter(|_| is_clear).map_or(0, |rma| rma.write_list(&list.writes, *next));
        *next += count;
        match count {
            _ if *next == list.len() => Issued::All,
            0 => Issued::Nothing,
            _ => Issued::Part,
        }
    }

    pub(super) fn put(
        &mut self,
        from: &mut Extent,
        to: &Target,
        order: &mut Order,
        outbox: &mut Outbox,
        staging: &mut Staging,
    ) -> usize {
        if !self.may_write(to, order, outbox, staging) {
            return 0;
        }
        if let (Some(remote), Some(rma)) = (outbox.locate(to), outbox.rma()) {
            return match staging.is_slot(from) {
                true => outbox.write_slot(from, to.at.run(), remote),
                false => rma.write(from, to.at.run(), remote, Release::Eventually),
            };
        }
        if let Some(mut into) = mapped(to, from.len()) {
            let count = self.copy(&mut into, from, staging);
            order.written.copy = self.last_copy;
            return count;
        }
        self.count_relayed_write(order);
        outbox.push_front_of(from, staging, |len| to.put_frame(len))
    }

    /// Issues the puts at the front of the backlog as one frame, if there are several that can go. Says whether it did.
    pub(in crate::protocol) fn put_group(
        &mut self,
        backlog: &mut Backlog<Step>,
        order: &mut Order,
        outbox: &mut Outbox,
        staging: &Staging,
    ) -> bool {
        let may_go = !outbox.has_rma && self.has_credit(outbox) && staging.has_done(order.fenced.copy);
        let Some(group) = may_go.then(|| Group::at_front(backlog.unstaged(), |_| false)).flatten() else {
            return false;
        };
        self.count_relayed_write(order);
        outbox.push(Frame::Puts { len: group.members * size_of::<Member>() });
        for work in backlog.unstaged().take(group.entries) {
            if let Work::Bytes { from, to } = work {
                outbox.append(|out| out.extend_from_slice(Member::of(from, to).as_bytes()));
            }
        }
        for work in backlog.drain(group.entries) {
            if let Work::Bytes { from, .. } = work {
                outbox.borrow(from);
            }
        }
        true
    }

    pub(in crate::protocol) fn put_bytes(
        &mut self,
        bytes: &[u8],
        to: &Target,
        order: &mut Order,
        outbox: &mut Outbox,
        staging: &Staging,
    ) -> usize {
        if !self.may_write(to, order, outbox, staging) {
            return 0;
        }
        if let (Some(remote), Some(rma)) = (outbox.locate(to), outbox.rma()) {
            return rma.write_bytes(bytes, remote);
        }
        let len = bytes.len().min(BYTES_AT_ONCE);
        self.count_relayed_write(order);
        outbox.push_bytes(to.put_frame(len), &bytes[..len]);
        len
    }

    /// Has the GPU copy the front of `from` to that of `to`, if it has room, and returns how many bytes.
    fn copy(&mut self, to: &mut Extent, from: &mut Extent, staging: &mut Staging) -> usize {
        let len = staging.longest_copy(to, from);
        if len > 0 {
            self.last_copy = staging.copy(to.split_front(len), from.split_front(len));
        }
        len
    }

    pub(super) fn get(
        &mut self,
        from: &Target,
        into: &mut Extent,
        order: &mut Order,
        outbox: &mut Outbox,
        staging: &mut Staging,
    ) -> usize {
        let reached = outbox.reaches(into);
        if let (Some(remote), Some(rma)) = (outbox.locate(from), outbox.rma()) {
            if reached {
                return rma.read(remote, from.at.run(), into);
            }
            let len = into.len().min(from.at.run()).min(rma.max_read());
            let held = self.staged_reads.iter().map(|read| Staging::weight(read.slot.len()));
            let has_room = sum_of_like(held, Staging::weight(len)) < SHARE;
            let Some(slot) = has_room.then(|| staging.slot(Pool::Landing, len)).flatten() else { return 0 };
            let count = rma.read(remote, len, &mut slot.clone());
            if count > 0 {
                let read = StagedRead { request: rma.posted(), slot, into: into.split_front(count) };
                self.staged_reads.push_back(read);
            }
            return count;
        }
        if let Some(mut source) = mapped(from, into.len()) {
            return self.copy(into, &mut source, staging);
        }
        if self.awaited_bytes >= GET_WINDOW || !self.has_credit(outbox) {
            return 0;
        }
        let part = into.split_front(GET_PART);
        // The peer can answer by writing straight into this rank's GPU, so that only its own side is staged. But the
        // acknowledgement has to follow those writes, and nothing would flush a GPU that needs it.
        let needs_no_flush = part.storage().facts.as_ref().is_some_and(|gpu| gpu.flush == Flush::Never);
        let is_direct = reached && needs_no_flush && !part.has_gaps() && from.at.is_dense();
        let rma = outbox.rma().filter(|rma| is_direct && rma.ordering().frame_after_write);
        let into = rma.and_then(|rma| rma.lend(&part));
        let len = part.len();
        outbox.push(Frame::Get { region: from.region, at: from.at, len, into });
        self.count_request(order);
        match into {
            Some(_) => self.lent.push_back(Lent {
                request: self.requests,
                region: from.region,
                offset: from.at.offset(),
                into: part,
            }),
            None => {
                self.awaited_bytes += len;
                self.awaited.push_back(part);
            }
        }
        len
    }

    pub(in crate::protocol) fn has_staged_reads(&self) -> bool {
        !self.staged_reads.is_empty()
    }

    /// Passes finished RDMA reads on to the GPU, and says whether there were any.
    pub(in crate::protocol) fn copy_staged_reads(
        &mut self,
        outbox: &mut Outbox,
        staging: &mut Staging,
    ) -> bool {
        let before = self.staged_reads.len();
        while let Some(read) = self.staged_reads.front()
            && outbox.rma().map_or(0, |rma| rma.completed()) >= read.request
        {
            self.last_copy = staging.copy(read.into.clone(), read.slot.clone());
            outbox.traffic.staged_bytes += read.into.len() as u64;
            self.staged_reads.pop_front();
        }
        self.staged_reads.len() < before
    }
}

/// The place as this rank's GPU has it mapped.
fn mapped(target: &Target, len: usize) -> Option<Extent> {
    let Reach::Ipc(storage) = &target.reach else { return None };
    Extent::new(storage, target.at, len)
}
