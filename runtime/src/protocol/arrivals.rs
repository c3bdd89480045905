//! The reading half of a link: takes frames from the pipe and carries them out.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use super::frame::Frame;
use super::landing::{Landing, Purpose};
use super::{Link, TURNS};
use crate::Transport;
use crate::gpu::Staging;
use crate::memory::{Cursor, Extent, Registry, Storage, cursor};
use crate::transport::Broken;

impl Link {
    /// Carries out what has arrived, and says whether anything had.
    pub(crate) fn receive(
        &mut self,
        regions: &Registry<Storage>,
        staging: &mut Staging,
    ) -> Result<bool, Broken> {
        let completed = self.wire.transport == Transport::Verbs && self.wire.pipe().poll()?;
        let mut heard = false;
        for _ in 0..TURNS {
            self.digest(regions, staging)?;
            if self.stalled {
                break;
            }
            let pipe = self.wire.pipe();
            let (count, asked) = match self.landing.as_mut().filter(|landing| landing.is_large()) {
                Some(landing) => landing.fill(staging, |room| pipe.receive(room))?,
                None => self.inbox.refill(pipe)?,
            };
            heard |= count > 0;
            // Asking again after a short read would cost a system call on every message.
            if count < asked {
                break;
            }
        }
        if heard {
            self.heard = true;
            self.digest(regions, staging)?;
        }
        Ok(heard || completed)
    }

    /// Works through the inbox until it runs dry or the GPU has to catch up.
    #[inline]
    fn digest(&mut self, regions: &Registry<Storage>, staging: &mut Staging) -> Result<(), Broken> {
        let is_dry = self.landing.is_none() && self.inbox.unread().is_empty();
        if is_dry { Ok(()) } else { self.digest_frames(regions, staging) }
    }

    #[inline(never)]
    fn digest_frames(&mut self, regions: &Registry<Storage>, staging: &mut Staging) -> Result<(), Broken> {
        self.stalled = false;
        loop {
            if let Some(landing) = &mut self.landing {
                while !landing.is_complete() {
                    self.stalled = !landing.has_room(staging);
                    if self.stalled || self.inbox.unread().is_empty() {
                        return Ok(());
                    }
                    let count = landing.take_from(self.inbox.unread_window(), staging)?;
                    self.inbox.consume(count);
                }
                match landing.purpose() {
                    Purpose::Put => self.responder.count_put(landing.last_copy()),
                    Purpose::Reply => self.initiator.lanes().count_landing(landing.last_copy()),
                }
                self.landing = None;
            }
            let Some((frame, frame_len, body)) = Frame::parse(self.inbox.unread())? else {
                self.inbox.make_room();
                return Ok(());
            };
            match frame {
                Frame::Control { .. } => self.notes.push_back(body.to_vec()),
                Frame::Put { region, at, len }
                    if self.land_whole(regions.get(region), at, len, frame_len)? =>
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
    fn land_whole(
        &mut self,
        storage: Option<&Arc<Storage>>,
        at: Cursor,
        len: usize,
        frame_len: usize,
    ) -> Result<bool, Broken> {
        let memory = storage.and_then(|storage| storage.window());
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
        let find = |region: u64, at: Cursor, len: usize| {
            regions.get(region).and_then(|storage| Extent::new(storage, at, len)).ok_or_else(|| {
                Broken::protocol(format!(
                    "{len} bytes at offset {} of region {region} do not exist",
                    at.start
                ))
            })
        };
        match frame {
            Frame::Put { region, at, len } => {
                self.responder.check_credit()?;
                self.expect(find(region, at, len)?, Purpose::Put);
            }
            Frame::Get { region, at, len, into } => {
                self.responder.get(find(region, at, len)?, into, &mut self.wire)?
            }
            Frame::Change { region, offset, change, fetches } => {
                let word = find(region, Cursor::dense(offset), change.len())?;
                return self.responder.change(word, change, fetches, &mut self.wire, staging);
            }
            Frame::Fence => {
                self.responder.finish(&mut self.wire, staging);
                // Other threads of this rank see the stores before it no later than those after it.
                fence(Ordering::Release);
                return Ok(!self.responder.is_writing());
            }
            Frame::Ask => self.responder.ask(),
            Frame::Reply { len } => {
                let target = self.initiator.lanes().reply_target(len)?;
                self.expect(target, Purpose::Reply);
            }
            Frame::Fetched { len } => {
                let target = self.initiator.lanes().fetched_target(len)?;
                self.expect(target, Purpose::Reply);
            }
            Frame::Ack { requests } => self.initiator.lanes().acknowledged(requests)?,
            Frame::Control { .. } => {}
        }
        Ok(true)
    }

    fn expect(&mut self, payload: Extent, purpose: Purpose) {
        let len = payload.len();
        self.wire.traffic.staged_bytes += if payload.storage().on_gpu() { len as u64 } else { 0 };
        if self.landing.insert(Landing::new(payload, purpose)).needs_unpacking() {
            self.inbox.expect(len);
        }
    }
}
