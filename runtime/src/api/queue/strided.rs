//! Strided puts and gets, and accumulates: from and to plain memory or a span.

use persica_kernel_shim::Window;

use super::Queue;
use super::own_worker::Local;
use super::plain::Destination;
use crate::api::buffer::Buffer;
use crate::api::strides::{Bounds, Geometry, Side};
use crate::api::transfer::{Direction, NIC_ROW, Transfer};
use crate::memory::{Accumulation, Cursor, SharedView, cursor};
use crate::worker::{Attachment, Worker};
use crate::{Error, Handle, Input, Output, Place, Reduction, Result, Span, Strides};

/// The most that is packed at once: enough for a frame, and still in the cache when that is sent.
const PACKED: usize = 64 << 10;

impl Queue {
    /// A [`put`](Self::put) of the items that `strides` picks. Plain memory is free again on return.
    pub fn put_strided<'a>(
        &mut self,
        from: impl Into<Input<'a>>,
        to: Place<'_>,
        strides: Strides<'_>,
    ) -> Result<()> {
        self.write_items(from.into().0, to, strides, None)
    }

    /// A [`get`](Self::get) of the items that `strides` picks. Plain memory is filled on return, and a span after a
    /// [`flush`](Self::flush).
    pub fn get_strided<'a>(
        &mut self,
        from: Place<'_>,
        into: impl Into<Output<'a>>,
        strides: Strides<'_>,
    ) -> Result<()> {
        self.read_items(from, into.into().0, strides)
    }

    /// Combines the elements `from` with those at `to`, which are aligned. Otherwise it is a put.
    ///
    /// `reduction` is a sum, a minimum or a maximum, of a type with 32 or 64 bits. Accumulates of one type are atomic
    /// with each other, element by element, among all ranks and paths. They are not with puts or
    /// [atomics](Self::atomic).
    pub fn accumulate<'a>(
        &mut self,
        from: impl Into<Input<'a>>,
        to: Place<'_>,
        reduction: Reduction<'_>,
    ) -> Result<()> {
        let from = from.into();
        if let (Buffer::Plain(source), Some(accumulation)) = (from.0, Accumulation::of(reduction.code))
            && self.accumulate_at_once(source, to, accumulation)?
        {
            return Ok(());
        }
        self.accumulate_strided(from, to, Strides::new(from.0.len(), &[]), reduction)
    }

    /// The short way, for one sound run into mapped memory whose lock is free. Says whether it was that.
    #[inline]
    fn accumulate_at_once(
        &mut self,
        source: Window<'_>,
        to: Place<'_>,
        accumulation: Accumulation,
    ) -> Result<bool> {
        let (len, attachment) = (source.len(), to.check(&self.runtime, source.len())?);
        let suits = (1..=Accumulation::AT_ONCE).contains(&len)
            && (to.offset | len) & (accumulation.element_len() - 1) == 0
            && !to.handle.is_read_only();
        let Some((view, target)) = self.mapped(to, len).filter(|_| suits) else { return Ok(false) };
        self.prepare_store([attachment; 2])?;
        let Some(held) = view.lock().try_take(Some(self.runtime.directory.rank())) else { return Ok(false) };
        accumulation.apply((target, Cursor::dense(0)), (source, Cursor::dense(0)), len);
        drop(held);
        self.count_store(to, len);
        Ok(true)
    }

    /// An [`accumulate`](Self::accumulate) of the items that `strides` picks, each of whole elements.
    pub fn accumulate_strided<'a>(
        &mut self,
        from: impl Into<Input<'a>>,
        to: Place<'_>,
        strides: Strides<'_>,
        reduction: Reduction<'_>,
    ) -> Result<()> {
        let refusal = || {
            Error::invalid("an accumulate takes a sum, a minimum or a maximum, of a type with 32 or 64 bits")
        };
        self.write_items(
            from.into().0,
            to,
            strides,
            Some(Accumulation::of(reduction.code).ok_or_else(refusal)?),
        )
    }

    fn check_items(
        &self,
        local: Buffer<'_>,
        place: Place<'_>,
        strides: Strides<'_>,
        written: Side,
    ) -> Result<Geometry> {
        local.check(&self.runtime)?;
        place.handle.check_job(&self.runtime)?;
        let ranks = [self.runtime.directory.rank(), place.handle.rank()];
        let bounds =
            [Bounds { rank: ranks[0], len: local.len() }, Bounds { rank: ranks[1], len: place.handle.len() }];
        let geometry = Geometry::new(strides, place.offset, bounds)?;
        match geometry.overlap(written) {
            Some(offset) => {
                Err(Error::WrittenTwice { rank: ranks[written as usize], offset, other_entry: None })
            }
            None => Ok(geometry),
        }
    }

    fn write_items(
        &mut self,
        from: Buffer<'_>,
        to: Place<'_>,
        strides: Strides<'_>,
        accumulation: Option<Accumulation>,
    ) -> Result<()> {
        let (geometry, handle) = (self.check_items(from, to, strides, Side::Remote)?, to.handle);
        handle.name().check_writable(handle.rank())?;
        let attachment = handle.attachment()?;
        if let Some(len) = accumulation.map(Accumulation::element_len) {
            attachment.check_word(to.offset, len)?;
            if !geometry.has_whole_elements(len) {
                return Err(Error::invalid(format!(
                    "{strides:?} do not pick whole, aligned elements of {len} bytes"
                )));
            }
        }
        if geometry.len == 0 {
            return Ok(());
        }
        let source = match (from, from.window(), accumulation) {
            (Buffer::Region(span), None, Some(accumulation)) => {
                return self.accumulate_from_gpu(span, handle, &geometry, accumulation);
            }
            (Buffer::Region(span), window, None) if window.is_none() || geometry.is_forward() => {
                return self.move_blocks(Direction::Put, span, handle, &geometry);
            }
            (_, window, _) => window.unwrap_or(Window::from(&mut [][..])),
        };
        let to = Destination { handle, at: Cursor::dense(0), accumulation };
        if let Some(view) = attachment.view() {
            self.prepare_store([attachment; 2])?;
            self.store_items(source, (attachment, view), &geometry, accumulation)?;
            self.count_store(handle.at(0), geometry.len);
            Ok(())
        } else if geometry.is_forward() {
            self.pack_items(from, to, attachment, &geometry)
        } else {
            let mut packed = vec![0; geometry.len];
            copy_items(
                Direction::Put,
                source,
                packed.as_mut_slice().into(),
                &geometry.packed_on(Side::Remote),
            );
            self.pack_items(packed.as_mut_slice().into(), to, attachment, &geometry.packed_on(Side::Local))
        }
    }

    fn read_items(&mut self, from: Place<'_>, into: Buffer<'_>, strides: Strides<'_>) -> Result<()> {
        let (geometry, handle) = (self.check_items(into, from, strides, Side::Local)?, from.handle);
        if let Buffer::Region(span) = into {
            span.region.check_writable()?;
        }
        let attachment = handle.attachment()?;
        if geometry.len == 0 {
            return Ok(());
        }
        let target = match (into, into.window()) {
            (Buffer::Region(span), window) if window.is_none() || geometry.is_forward() => {
                return self.move_blocks(Direction::Get, span, handle, &geometry);
            }
            (_, window) => window.unwrap_or(Window::from(&mut [][..])),
        };
        if let Some((view, source)) = self.mapped(handle.at(0), handle.len()) {
            copy_items(Direction::Get, target, source, &geometry);
            return self.confirm_read(view, from, geometry.len);
        }
        if !attachment.is_open() {
            return Err(attachment.why_closed(&self.runtime.progress.peek()));
        }
        if geometry.is_forward() {
            let (len, blocks) = geometry.blocks();
            return self.fetch_parts(handle, target, len, blocks);
        }
        let (mut packed, packed_here) = (vec![0; geometry.len], geometry.packed_on(Side::Local));
        let (len, blocks) = packed_here.blocks();
        self.fetch_parts(handle, packed.as_mut_slice().into(), len, blocks)?;
        copy_items(Direction::Get, target, packed.as_mut_slice().into(), &geometry.packed_on(Side::Remote));
        Ok(())
    }

    /// Between a region and a handle, each block takes the best way, as in [`put_block`](Self::put_block).
    fn move_blocks(
        &mut self,
        direction: Direction,
        span: Span<'_>,
        handle: &Handle,
        geometry: &Geometry,
    ) -> Result<()> {
        let [local, remote] = geometry.first_blocks();
        let first =
            Transfer::check(&self.runtime, direction, span.region.block(local), handle.block(remote))?;
        let transfer =
            |[local, remote]: [Cursor; 2]| Transfer { local: within(span, local), remote, ..first };
        self.move_alike(first, geometry.blocks().1.map(transfer))
    }

    fn accumulate_from_gpu(
        &mut self,
        from: Span<'_>,
        to: &Handle,
        geometry: &Geometry,
        accumulation: Accumulation,
    ) -> Result<()> {
        let (len, mut blocks) = geometry.blocks();
        blocks.try_for_each(|[local, remote]| {
            self.submit([to; 2], Local::GpuCopies, false, |worker, flow, [attachment, _]| {
                let source = from.region.extent(within(from, local), len)?;
                let target = attachment.relayed_target(remote, Some(accumulation));
                worker.submit(to.rank(), flow, Direction::Put.operation(source, target));
                Ok(true)
            })
        })
    }

    fn store_items(
        &self,
        source: Window<'_>,
        (attachment, view): (&Attachment, &SharedView),
        geometry: &Geometry,
        accumulation: Option<Accumulation>,
    ) -> Result<()> {
        let Some(accumulation) = accumulation else {
            copy_items(Direction::Put, source, view.window(), geometry);
            return Ok(());
        };
        let take_lock = || view.lock().try_take(Some(self.runtime.directory.rank())).map(Ok);
        let awaited = || format!("another accumulate on rank {} to end", attachment.id.rank);
        let give_up =
            |worker: &mut Worker| (!attachment.is_open()).then(|| Err(attachment.why_closed(worker)));
        let (len, blocks) = geometry.blocks();
        for [mut local, mut remote] in blocks {
            for done in (0..len).step_by(Accumulation::AT_ONCE) {
                let _held = loop {
                    if let Some(held) = self.runtime.progress.watch(None, awaited, take_lock, give_up) {
                        break held?;
                    }
                };
                let count = Accumulation::AT_ONCE.min(len - done);
                accumulation.apply((view.window(), remote), (source, local), count);
                local.advance(count);
                remote.advance(count);
            }
        }
        Ok(())
    }

    /// Sends host memory to a region that is not mapped, with the gaps on this side taken out.
    fn pack_items(
        &mut self,
        from: Buffer<'_>,
        to: Destination<'_>,
        attachment: &Attachment,
        geometry: &Geometry,
    ) -> Result<()> {
        let Some(source) = from.window() else { return Ok(()) };
        let (mut packing, (len, mut blocks)) = (std::mem::take(&mut self.packing), geometry.blocks());
        let sent = blocks.try_for_each(|[mut local, mut remote]| {
            let goes_by_rows =
                attachment.remote().is_some() && to.accumulation.is_none() && remote.run() >= NIC_ROW;
            let mut left = len;
            while left > 0 {
                let count = left.min(PACKED).min(if goes_by_rows { remote.run() } else { left });
                let to = Destination {
                    at: if goes_by_rows { Cursor::dense(remote.offset()) } else { remote },
                    ..to
                };
                if local.run() >= count {
                    let run = from.part(local.offset()..local.offset() + count);
                    run.lend(&mut packing, |bytes| self.hand_over(bytes, to))?;
                } else {
                    let packed = packing.take(count);
                    cursor::copy(((&mut *packed).into(), Cursor::dense(0)), (source, local), count);
                    self.hand_over(packed, to)?;
                }
                local.advance(count);
                remote.advance(count);
                left -= count;
            }
            Ok(())
        });
        self.packing = packing;
        sent
    }
}

/// A cursor in a span, as one in its region.
fn within(span: Span<'_>, at: Cursor) -> Cursor {
    Cursor { start: span.offset + at.start, ..at }
}

fn copy_items(direction: Direction, local: Window<'_>, remote: Window<'_>, geometry: &Geometry) {
    let (len, blocks) = geometry.blocks();
    for [here, there] in blocks {
        match direction {
            Direction::Put => cursor::copy((remote, there), (local, here), len),
            Direction::Get => cursor::copy((local, here), (remote, there), len),
        }
    }
}
