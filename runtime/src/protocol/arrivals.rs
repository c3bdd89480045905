//! The reading half of a link: takes frames from the pipe and carries them out.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use persica_kernel_shim::socket::MAX_PIECES;
use smallvec::SmallVec;
use zerocopy::FromBytes;

use super::frame::{Frame, size};
use super::group::{MOST_MEMBERS, Member};
use super::payload::{Payload, Purpose};
use super::{Link, TURNS};
use crate::gpu::Staging;
use crate::memory::{Cursor, Extent, Registry, Storage, cursor};
use crate::transport::{Broken, Pipe};

impl Link {
    /// Carries out what has arrived, and says whether anything had.
    pub(crate) fn receive(
        &mut self,
        regions: &Registry<Storage>,
        staging: &mut Staging,
    ) -> Result<bool, Broken> {
        if self.outage.is_some() {
            return Ok(false);
        }
        let completed = self.outbox.has_rma && self.outbox.pipe().poll()?;
        let mut heard = false;
        for _ in 0..TURNS {
            self.process(regions, staging)?;
            if self.stalled || self.has_handed_over {
                break;
            }
            let pipe = self.outbox.pipe();
            let (count, asked) = match &mut self.payload {
                Some(payload) if !self.later_targets.is_empty() && payload.plain_room().is_some() => {
                    receive_group(pipe, payload, &mut self.later_targets)?
                }
                Some(payload) if payload.is_large() => payload.fill(staging, |room| pipe.receive(room))?,
                _ => self.inbox.refill(pipe)?,
            };
            heard |= count > 0;
            self.outbox.count_received(count);
            // Asking again after a short read would cost a system call on every message.
            if count < asked {
                break;
            }
        }
        if heard {
            self.heard = true;
            self.process(regions, staging)?;
        }
        Ok(heard || completed)
    }

    /// Works through the inbox until it runs dry or the GPU has to catch up.
    #[inline]
    fn process(&mut self, regions: &Registry<Storage>, staging: &mut Staging) -> Result<(), Broken> {
        let is_dry = self.payload.is_none() && self.inbox.unread().is_empty();
        if is_dry || self.has_handed_over { Ok(()) } else { self.process_frames(regions, staging) }
    }

    #[inline(never)]
    fn process_frames(&mut self, regions: &Registry<Storage>, staging: &mut Staging) -> Result<(), Broken> {
        self.stalled = false;
        loop {
            if let Some(payload) = &mut self.payload {
                while !payload.is_complete() {
                    self.stalled = !payload.has_room(staging);
                    if self.stalled || self.inbox.unread().len() < payload.grain() {
                        if !self.stalled {
                            self.inbox.make_room();
                        }
                        return Ok(());
                    }
                    let count = payload.take_from(self.inbox.unread_window(), staging)?;
                    self.stalled = count == 0;
                    if self.stalled {
                        return Ok(());
                    }
                    self.inbox.consume(count);
                }
                if let Some(target) = self.later_targets.pop_front() {
                    payload.go_on_with(target);
                    continue;
                }
                match payload.purpose() {
                    Purpose::Put | Purpose::Accumulate(_) => self.responder.count_put(payload.last_copy()),
                    Purpose::Reply => self.initiator.issuer().count_reply_copy(payload.last_copy()),
                }
                self.payload = None;
            }
            let Some((frame, frame_len, body)) = Frame::parse(self.inbox.unread())? else {
                self.inbox.make_room();
                return Ok(());
            };
            match frame {
                Frame::Control { .. } => self.control_messages.push_back(body.to_vec()),
                Frame::Message { .. } => {
                    self.responder.check_credit()?;
                    self.responder.finish(&mut self.outbox, staging);
                    self.stalled = self.responder.is_writing();
                    if self.stalled {
                        return Ok(());
                    }
                    self.messages.push_back(body.to_vec());
                    self.responder.count_put(0);
                }
                Frame::Puts { .. } => {
                    self.responder.check_credit()?;
                    find_members(body, regions, &mut self.later_targets)?;
                    self.expect_group(Purpose::Put);
                }
                Frame::Handover if self.is_bridge => {
                    self.has_handed_over = true;
                    self.inbox.consume(frame_len);
                    return Ok(());
                }
                Frame::Put { region, at, len }
                    if self.put_whole(regions.get(region), at, len, frame_len)? =>
                {
                    continue;
                }
                _ => {}
            }
            self.stalled = !self.carry_out(frame, regions, staging)?;
            if self.stalled {
                return Ok(());
            }
            self.inbox.consume(frame_len);
        }
    }

    /// Carries out a put to host memory that is sound and has all arrived, and says whether it was one.
    #[inline(always)]
    fn put_whole(
        &mut self,
        storage: Option<&Arc<Storage>>,
        at: Cursor,
        len: usize,
        frame_len: usize,
    ) -> Result<bool, Broken> {
        let memory = storage.filter(|storage| !storage.is_read_only()).and_then(|storage| storage.window());
        let memory = memory.filter(|memory| at.end(len).is_some_and(|end| end <= memory.len()));
        let (Some(memory), Some(payload)) = (memory, self.inbox.unread_window().part(frame_len, len)) else {
            return Ok(false);
        };
        self.responder.check_credit()?;
        match at.is_dense() {
            true => _ = memory.skip(at.start).copy_from(payload),
            false => cursor::copy((memory, at), (payload, Cursor::dense(0)), len),
        }
        self.responder.count_put(0);
        self.inbox.consume(frame_len + len);
        Ok(true)
    }

    /// False if the frame has to wait for the GPU.
    fn carry_out(
        &mut self,
        frame: Frame,
        regions: &Registry<Storage>,
        staging: &mut Staging,
    ) -> Result<bool, Broken> {
        let find = |region, at, len| find(regions, region, at, len);
        let is_read_only = |region| regions.get(region).is_some_and(|storage| storage.is_read_only());
        match frame {
            Frame::Put { region, .. } | Frame::Accumulate { region, .. } | Frame::Change { region, .. }
                if is_read_only(region) =>
            {
                return Err(read_only(region));
            }
            Frame::Accumulate { region, at, len, accumulation } => {
                self.responder.check_credit()?;
                let target = find(region, at, len)?;
                if !accumulation.suits(target.storage().address(), at, len) {
                    return Err(Broken::protocol(
                        "it accumulates elements that are not whole or not aligned",
                    ));
                }
                self.expect(target, Purpose::Accumulate(accumulation));
            }
            Frame::Put { region, at, len } => {
                self.responder.check_credit()?;
                self.expect(find(region, at, len)?, Purpose::Put);
            }
            Frame::Get { region, at, len, into } => {
                self.responder.get(find(region, at, len)?, into, &mut self.outbox)?
            }
            Frame::Change { region, offset, change, fetches } => {
                let word = find(region, Cursor::dense(offset), change.len())?;
                return self.responder.change(word, change, fetches, &mut self.outbox, staging);
            }
            Frame::Fence => {
                self.responder.finish(&mut self.outbox, staging);
                // Other threads of this rank see the stores before it no later than those after it.
                fence(Ordering::Release);
                return Ok(!self.responder.is_writing());
            }
            Frame::AckRequest => self.responder.request_ack(),
            Frame::Reply { len } => {
                self.initiator.issuer().reply_targets(len, &mut self.later_targets)?;
                self.expect_group(Purpose::Reply);
            }
            Frame::Fetched { len } => {
                let target = self.initiator.issuer().fetched_target(len)?;
                self.expect(target, Purpose::Reply);
            }
            Frame::Ack { requests } => self.initiator.issuer().acknowledged(requests)?,
            Frame::Received { bytes } => self.outbox.take_confirmation(bytes)?,
            Frame::Handover => return Err(Broken::protocol("it ends a failover that has not begun")),
            Frame::Control { .. } | Frame::Message { .. } | Frame::Puts { .. } => {}
        }
        Ok(true)
    }

    fn expect_group(&mut self, purpose: Purpose) {
        if let Some(first) = self.later_targets.pop_front() {
            let on_gpus = self.later_targets.iter().filter(|target| target.storage().on_gpu());
            self.outbox.traffic.staged_bytes += on_gpus.map(|target| target.len() as u64).sum::<u64>();
            self.expect(first, purpose);
        }
    }

    fn expect(&mut self, target: Extent, purpose: Purpose) {
        let len = target.len();
        self.outbox.traffic.staged_bytes += if target.storage().on_gpu() { len as u64 } else { 0 };
        if self.payload.insert(Payload::new(target, purpose)).needs_unpacking() {
            self.inbox.expect(len);
        }
    }
}

fn find(regions: &Registry<Storage>, region: u64, at: Cursor, len: usize) -> Result<Extent, Broken> {
    regions.get(region).and_then(|storage| Extent::new(storage, at, len)).ok_or_else(|| {
        Broken::protocol(format!("{len} bytes at offset {} of region {region} do not exist", at.start))
    })
}

fn read_only(region: u64) -> Broken {
    Broken::protocol(format!("it writes region {region}, which is read-only"))
}

/// Fills `targets` with the places that a group of puts lists, or with none.
fn find_members(
    body: &[u8],
    regions: &Registry<Storage>,
    targets: &mut VecDeque<Extent>,
) -> Result<(), Broken> {
    let members = <[Member]>::ref_from_bytes(body).ok().filter(|all| (1..=MOST_MEMBERS).contains(&all.len()));
    let members =
        members.ok_or_else(|| Broken::protocol(format!("{} bytes list no group of puts", body.len())))?;
    let found = members.iter().try_for_each(|Member { region, offset, len }| {
        let target = find(regions, region.get(), Cursor::dense(size(*offset)), size(*len))?;
        if target.storage().is_read_only() {
            return Err(read_only(region.get()));
        }
        targets.push_back(target);
        Ok(())
    });
    found.inspect_err(|_| targets.clear())
}

/// Reads into as many of a group's targets as are plain. Returns how many bytes came, and how many would have fitted.
#[inline(never)]
fn receive_group(
    pipe: &mut dyn Pipe,
    payload: &mut Payload,
    later: &mut VecDeque<Extent>,
) -> Result<(usize, usize), Broken> {
    let plain = later.iter().map_while(|target| target.window().filter(|_| !target.has_gaps()));
    let rooms = SmallVec::<[_; MAX_PIECES]>::from_iter(
        payload.plain_room().into_iter().chain(plain).take(MAX_PIECES),
    );
    let (count, asked) = (pipe.receive_scattered(&rooms)?, rooms.iter().map(|room| room.len()).sum());
    drop(rooms);
    let mut left = count - payload.advance(count);
    while let Some(target) = (left > 0).then(|| later.pop_front()).flatten() {
        payload.go_on_with(target);
        left -= payload.advance(left);
    }
    Ok((count, asked))
}
