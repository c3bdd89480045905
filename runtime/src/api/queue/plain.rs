//! Transfers of plain memory, which lies in no region, to and from regions that may not be mapped.

#![allow(unsafe_code)]

use std::sync::Arc;

use persica_kernel_shim::Window;

use super::Queue;
use super::own_worker::Local;
use crate::api::transfer::Direction;
use crate::memory::{Accumulation, Cursor, Extent, Registrar, Storage, Usage};
use crate::protocol::Target;
use crate::worker::Attachment;
use crate::{Handle, Place, Region, Result, Span};

/// A queue that fetches only words and short values pins no more than the first of these.
const SHORT_SCRATCH_LEN: usize = 2 << 10;
const SCRATCH_LEN: usize = 256 << 10;

/// The most of a caller's slice that is set aside at once.
const SPARE_LEN: usize = 64 << 10;

/// Where checked bytes are to go.
#[derive(Clone, Copy)]
pub(super) struct Destination<'a> {
    pub(super) handle: &'a Handle,
    pub(super) at: Cursor,
    pub(super) accumulation: Option<Accumulation>,
}

impl Destination<'_> {
    #[inline]
    fn target(self, attachment: &Attachment, len: usize) -> Target {
        if self.at.is_dense() && self.accumulation.is_none() {
            attachment.put_target(self.at.start, len, None)
        } else {
            attachment.relayed_target(self.at, self.accumulation)
        }
    }
}

impl Queue {
    /// Like [`get_bytes`](Self::get_bytes), but does not wait. The bytes are there after a [`flush`](Self::flush).
    ///
    /// A NIC cannot write plain memory, so the target's runtime answers.
    ///
    /// # Safety
    /// The `len` bytes of host memory at `into` stay writable, and nothing else uses them, until a flush of that rank
    /// or a later ticket has ended with anything but a timeout.
    pub unsafe fn start_get_bytes(&mut self, from: Place<'_>, into: *mut u8, len: usize) -> Result<()> {
        from.check(&self.runtime, len)?;
        if len == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        let into = unsafe { Window::from_raw(into, len) };
        if let Some((view, source)) = self.mapped(from, len) {
            into.copy_from(source);
            return self.confirm_read(view, from, len);
        }
        // SAFETY: as above.
        unsafe {
            self.request_parts(from.handle, into, len, [[Cursor::dense(0), Cursor::dense(from.offset)]])
        }
    }

    /// Asks for `len` bytes for each pair of a local and a remote cursor, which have been checked.
    ///
    /// # Safety
    /// `into` stays as a window must until the operations on that rank have ended, even if this fails.
    unsafe fn request_parts(
        &mut self,
        from: &Handle,
        into: Window<'_>,
        len: usize,
        parts: impl IntoIterator<Item = [Cursor; 2]>,
    ) -> Result<()> {
        // SAFETY: only these operations hold the storage.
        let storage = Arc::new(unsafe { Storage::borrowed(into.address(), into.len(), None) });
        for [local, remote] in parts {
            self.submit([from; 2], Local::Host, false, |worker, flow, [attachment, _]| {
                if let Some(into) = Extent::new(&storage, local, len) {
                    let get = Direction::Get.operation(into, attachment.relayed_target(remote, None));
                    worker.submit(from.rank(), flow, get);
                }
                Ok(true)
            })?;
        }
        Ok(())
    }

    /// The same, and waits for them.
    pub(super) fn fetch_parts(
        &mut self,
        from: &Handle,
        into: Window<'_>,
        len: usize,
        parts: impl IntoIterator<Item = [Cursor; 2]>,
    ) -> Result<()> {
        // SAFETY: the flush has no time limit, and gives no error while a get can still land.
        let requested = unsafe { self.request_parts(from, into, len, parts) };
        requested.and(self.flush_rank(from.rank()))
    }

    #[inline(never)]
    pub(super) fn issue_bytes(&mut self, bytes: &[u8], to: Place<'_>) -> Result<()> {
        to.handle.name().check_writable(to.handle.rank())?;
        let attachment = to.check(&self.runtime, bytes.len())?;
        if let Some(view) = attachment.view() {
            self.prepare_store([attachment; 2])?;
            view.window().skip(to.offset).write(bytes);
            self.count_store(to, bytes.len());
            return Ok(());
        }
        self.hand_over(
            bytes,
            Destination { handle: to.handle, at: Cursor::dense(to.offset), accumulation: None },
        )
    }

    /// Gives the worker all of `bytes`, which are free again on return.
    #[inline]
    pub(super) fn hand_over(&mut self, mut bytes: &[u8], mut to: Destination<'_>) -> Result<()> {
        while !bytes.is_empty() {
            let mut count = 0;
            self.submit_in_turn(
                [to.handle; 2],
                Local::Host,
                false,
                |worker, flow, [attachment, _], has_turn| {
                    count =
                        worker.put_bytes(to.handle.rank(), flow, bytes, &to.target(attachment, bytes.len()));
                    Ok(count > 0 || has_turn)
                },
            )?;
            if count == 0 {
                count = self.put_copy(bytes, to)?;
            }
            bytes = &bytes[count..];
            to.at.advance(count);
        }
        Ok(())
    }

    /// A slice cannot wait in the flow and take turns with the others, but a copy can. Returns how much has gone so.
    fn put_copy(&mut self, bytes: &[u8], to: Destination<'_>) -> Result<usize> {
        if self.spare.is_none() {
            let mut storage = Storage::vector(vec![0; SPARE_LEN]);
            let nic = self.runtime.nic.as_ref();
            let is_usable = nic.map_or(true, |nic| nic.register_host(&mut storage, Usage::Local).is_ok());
            self.spare = is_usable.then(|| Arc::new(storage));
        }
        let Some(spare) = &mut self.spare else { return Ok(0) };
        // The put before may still hold it.
        let Some(window) = Arc::get_mut(spare).and_then(|storage| storage.window()) else { return Ok(0) };
        let len = window.write(bytes);
        let copy = Extent::front_of(spare, len);
        self.submit([to.handle; 2], Local::Host, false, |worker, flow, [attachment, _]| {
            let put = Direction::Put.operation(copy.clone(), to.target(attachment, len));
            worker.submit(to.handle.rank(), flow, put);
            Ok(true)
        })?;
        Ok(len)
    }

    #[inline(never)]
    pub(super) fn fetch(&mut self, from: Place<'_>, into: &mut [u8]) -> Result<()> {
        let (len, attachment) = (into.len(), from.check(&self.runtime, into.len())?);
        if let Some((view, source)) = self.mapped(from, len) {
            source.read(into);
            return self.confirm_read(view, from, len);
        }
        // Replies can land anywhere, but a NIC needs memory that is registered.
        if len > SHORT_SCRATCH_LEN && attachment.remote().is_none() {
            return self.fetch_parts(
                from.handle,
                into.into(),
                len,
                [[Cursor::dense(0), Cursor::dense(from.offset)]],
            );
        }
        self.through_scratch(from.handle.rank(), into, |queue, part, before| {
            queue.issue_get(from.handle.at(from.offset + before), part)
        })
    }

    /// Fills `into` in parts, each of which `issue` fetches from `rank`, given how many bytes precede it.
    pub(super) fn through_scratch(
        &mut self,
        rank: usize,
        into: &mut [u8],
        issue: impl Fn(&mut Self, Span<'_>, usize) -> Result<()>,
    ) -> Result<()> {
        // After a failure it is dropped, since the operation may still be writing it.
        let needed = into.len().min(SCRATCH_LEN);
        let scratch = match self.scratch.take().filter(|scratch| scratch.len() >= needed) {
            Some(scratch) => scratch,
            None => {
                let len = if needed <= SHORT_SCRATCH_LEN { SHORT_SCRATCH_LEN } else { SCRATCH_LEN };
                // Nobody maps it, so it needs no descriptor.
                Region::adopt(&self.runtime, vec![0; len])?
            }
        };
        for (number, part) in into.chunks_mut(SCRATCH_LEN).enumerate() {
            issue(self, scratch.span(..part.len()), number * SCRATCH_LEN)?;
            self.flush_rank(rank)?;
            scratch.read(0, part)?;
        }
        self.scratch = Some(scratch);
        Ok(())
    }
}
