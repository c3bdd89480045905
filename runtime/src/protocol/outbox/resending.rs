//! Each end confirms how much of the stream it has read, so that the other can send the rest again on a new pipe.
//!
//! A confirmation seldom costs a write of its own: it joins the next one.

use super::unconfirmed::Again;
use super::{COPIED, Outbox};
use crate::base::limits::MAX_PAYLOAD;
use crate::gpu::{Pool, Staging};
use crate::protocol::frame::Frame;
use crate::transport::{AnyPipe, Broken};

/// After so many bytes a confirmation joins the next write. Any frame with a payload in place has more.
const WORTH_CONFIRMING: u64 = COPIED as u64;

/// After so many it goes by itself.
const MUST_CONFIRM: u64 = 2 * MAX_PAYLOAD as u64;

impl Outbox {
    pub(in crate::protocol) fn received(&self) -> u64 {
        self.received
    }

    #[inline]
    pub(in crate::protocol) fn count_received(&mut self, count: usize) {
        self.received += count as u64;
        self.confirm_beyond(MUST_CONFIRM);
    }

    /// For a frame on which the peer may reuse or free memory that it has sent from.
    pub(in crate::protocol) fn confirm_all(&mut self) {
        self.confirm_beyond(0);
    }

    #[inline(always)]
    pub(super) fn confirm_in_passing(&mut self) {
        self.confirm_beyond(WORTH_CONFIRMING);
    }

    #[inline(always)]
    fn confirm_beyond(&mut self, count: u64) {
        if self.received - self.confirmed > count {
            self.confirmed = self.received;
            if self.grade.is_some() {
                self.push(Frame::Received { bytes: self.received });
            }
        }
    }

    pub(in crate::protocol) fn take_confirmation(&mut self, bytes: u64) -> Result<(), Broken> {
        if bytes > self.sent {
            return Err(Broken::protocol(format!("{bytes} of {} bytes are confirmed", self.sent)));
        }
        let copied = self.unconfirmed.confirm(bytes);
        self.forget_copied(copied);
        Ok(())
    }

    /// Takes the peer's last word on the old pipe, and returns how many of the bytes that were sent it lacks.
    pub(in crate::protocol) fn confirm_exactly(&mut self, bytes: u64) -> Result<u64, Broken> {
        if bytes < self.unconfirmed.start() {
            return Err(Broken::protocol("it lacks bytes that it has confirmed"));
        }
        self.take_confirmation(bytes).map(|()| self.sent - bytes)
    }

    /// Has the host memory of the payloads so far be free as soon as they are sent, at the cost of a copy.
    pub(in crate::protocol) fn let_go_promptly(&mut self) {
        self.saved_until = self.borrowed_until;
        self.unconfirmed.save_payloads();
    }

    /// About how many bytes that would copy.
    pub(in crate::protocol) fn cost_of_letting_go(&self) -> u64 {
        let is_kept = self.grade.is_some() && !self.has_rma;
        if is_kept {
            self.borrowed_until.saturating_sub(self.unconfirmed.start().max(self.saved_until))
        } else {
            0
        }
    }

    /// Whether a payload in GPU memory may yet have to be sent again.
    pub(in crate::protocol) fn needs_gpu_memory(&self) -> bool {
        self.grade.is_some() && self.gpu_until > self.unconfirmed.start()
    }

    pub(in crate::protocol) fn shrink(&mut self) {
        if !self.unconfirmed.is_reserved() && self.grade.is_some() {
            self.copied.shrink_to(4 << 10);
            self.unconfirmed.shrink();
        }
    }

    pub(in crate::protocol) fn replace_pipe(&mut self, mut pipe: AnyPipe) -> AnyPipe {
        self.transport = pipe.transport();
        self.has_rma = pipe.rma().is_some();
        self.posted_slots.clear();
        std::mem::replace(&mut self.pipe, pipe)
    }

    /// Puts all that is unconfirmed ahead of what waits.
    pub(in crate::protocol) fn resume_on(&mut self, pipe: AnyPipe) {
        self.grade = pipe.grade();
        self.replace_pipe(pipe);
        self.generation += 1;
        self.rescue = None;
        let mut unconfirmed = std::mem::take(&mut self.unconfirmed);
        let (in_place, copied) = (std::mem::take(&mut self.in_place), std::mem::take(&mut self.copied));
        let (kept, mut copied) = copied.split_at(std::mem::take(&mut self.copied_sent));
        let kept = &kept[std::mem::take(&mut self.copied_done)..];
        self.sent = unconfirmed.start();
        self.waiting = 0;
        self.copied_ahead = 0;
        let mut send = |again: Again<'_>| match again {
            Again::Bytes(bytes) => self.append(|out| out.extend_from_slice(bytes)),
            // A NIC would still read it after the local flush that only waits for it to be sent.
            Again::InPlace(payload)
                if self.has_rma && self.sent + (self.waiting as u64) < self.saved_until =>
            {
                match payload.window() {
                    Some(window) => self.append(|out| window.append_to(out)),
                    None => self.borrow(payload),
                }
            }
            Again::InPlace(payload) => self.borrow(payload),
        };
        unconfirmed.drain(kept, &mut send);
        for (between, payload) in in_place {
            send(Again::Bytes(copied.split_off(..between).unwrap_or_default()));
            send(Again::InPlace(payload));
        }
        send(Again::Bytes(copied));
        self.unconfirmed = unconfirmed;
        if self.unconfirmed.is_reserved() {
            self.reserve();
        }
        // It shows the peer that the link works again.
        self.push(Frame::Received { bytes: self.received });
    }

    /// Stages GPU memory that was to be sent by a NIC, if the link has since moved to a pipe with none.
    pub(in crate::protocol) fn stage_stranded_payload(&mut self, staging: &mut Staging) -> bool {
        let Some((between, payload)) = self.in_place.front_mut() else { return false };
        if self.has_rma || !payload.storage().on_gpu() {
            return false;
        }
        if let Some((_, slot)) = self.rescue.take_if(|(copy, _)| staging.has_done(*copy)) {
            let between = std::mem::take(between);
            payload.advance(slot.len());
            if payload.is_empty() {
                self.in_place.pop_front();
            }
            self.traffic.staged_bytes += slot.len() as u64;
            self.in_place.push_front((between, slot));
            self.let_go_promptly();
            return true;
        }
        // The link's own backlog may hold the slots for puts, and waits behind this payload.
        if self.rescue.is_none()
            && let Some(slot) = staging.slot(Pool::Landing, payload.len())
        {
            self.rescue = Some((staging.copy(slot.clone(), payload.clone().split_front(slot.len())), slot));
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::BorrowedFd;

    use persica_kernel_shim::Window;
    use persica_kernel_shim::socket::Piece;

    use super::*;
    use crate::Transport;
    use crate::transport::{Grade, Pipe};

    struct Replaceable;

    impl Pipe for Replaceable {
        fn transport(&self) -> Transport {
            Transport::Tcp
        }

        fn grade(&self) -> Option<Grade> {
            Some(Grade { has_rma: false, lanes: 1 })
        }

        fn send(&mut self, _: &[Piece<'_>]) -> Result<usize, Broken> {
            Ok(0)
        }

        fn receive(&mut self, _: Window<'_>) -> Result<usize, Broken> {
            Ok(0)
        }

        fn socket(&self) -> Option<BorrowedFd<'_>> {
            None
        }
    }

    #[test]
    fn the_room_that_a_chain_has_reserved_outlasts_a_failover() {
        let mut outbox = Outbox::new(AnyPipe::new(Replaceable));
        outbox.reserve();
        let room = outbox.copied.capacity();
        outbox.resume_on(AnyPipe::new(Replaceable));
        assert!(outbox.copied.capacity() >= room);
    }
}
