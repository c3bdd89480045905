//! Transfers of bytes with gaps between them that are not worth preparing: blocks, and lists of pages.

use super::Queue;
use super::own_worker::Local;
use crate::api::chain::overlap::{self, Write};
use crate::api::transfer::{Direction, Method, Transfer};
use crate::memory::{Cursor, cursor};
use crate::{Error, Handle, LocalBlock, Region, RemoteBlock, Result};

impl Queue {
    /// A [`put`](Self::put) from a local span or block to a place or block of a handle.
    pub fn put_block<'a>(
        &mut self,
        from: impl Into<LocalBlock<'a>>,
        to: impl Into<RemoteBlock<'a>>,
    ) -> Result<()> {
        self.move_block(Direction::Put, from.into(), to.into())
    }

    /// A [`get`](Self::get) from a place or block of a handle to a local span or block.
    pub fn get_block<'a>(
        &mut self,
        from: impl Into<RemoteBlock<'a>>,
        into: impl Into<LocalBlock<'a>>,
    ) -> Result<()> {
        self.move_block(Direction::Get, into.into(), from.into())
    }

    /// Puts page `from_pages[i]` of `from` into page `to_pages[i]` of `to`, for each `i`.
    ///
    /// Page `n` is the `page_len` bytes at offset `n * page_len`. Pages that follow each other on both sides
    /// move as one. If two go to the same page, each of its bytes comes from one of them.
    pub fn put_pages(
        &mut self,
        from: &Region,
        from_pages: &[usize],
        to: &Handle,
        to_pages: &[usize],
        page_len: usize,
    ) -> Result<()> {
        self.move_pages(Direction::Put, (from, from_pages), (to, to_pages), page_len)
    }

    /// Gets page `from_pages[i]` of `from` into page `into_pages[i]` of `into`, as
    /// [`put_pages`](Self::put_pages) puts them.
    pub fn get_pages(
        &mut self,
        from: &Handle,
        from_pages: &[usize],
        into: &Region,
        into_pages: &[usize],
        page_len: usize,
    ) -> Result<()> {
        self.move_pages(Direction::Get, (into, into_pages), (from, from_pages), page_len)
    }

    fn move_block(
        &mut self,
        direction: Direction,
        local: LocalBlock<'_>,
        remote: RemoteBlock<'_>,
    ) -> Result<()> {
        let transfer = Transfer::check(&self.runtime, direction, local, remote)?;
        let (region, at) = transfer.written();
        if let Some(clash) =
            overlap::find_among(&[Write { entry: 0, region, at, len: transfer.len, adds: false }])
        {
            return Err(Error::WrittenTwice { rank: clash.rank, offset: clash.offset, other_entry: None });
        }
        self.move_alike(transfer, std::iter::once(transfer))
    }

    fn move_pages(
        &mut self,
        direction: Direction,
        (region, local): (&Region, &[usize]),
        (handle, remote): (&Handle, &[usize]),
        page_len: usize,
    ) -> Result<()> {
        if local.len() != remote.len() {
            return Err(Error::invalid(format!(
                "there are {} local pages and {} remote ones",
                local.len(),
                remote.len()
            )));
        }
        // If the furthest page of each side fits, all do.
        let furthest = |pages: &[usize]| pages.iter().max().map_or(0, |page| page.saturating_mul(page_len));
        let block = crate::Block::new(furthest(local), if local.is_empty() { 0 } else { page_len });
        let checked = Transfer::check(
            &self.runtime,
            direction,
            region.block(block),
            handle.at(furthest(remote)).into(),
        )?;
        let at = |page: usize| Cursor::dense(page * page_len);
        let mut pages = local
            .iter()
            .zip(remote)
            .map(|(&local, &remote)| Transfer { local: at(local), remote: at(remote), ..checked })
            .peekable();
        let runs = std::iter::from_fn(|| {
            let mut run = pages.next()?;
            while pages.next_if(|page| run.extend(page)).is_some() {}
            Some(run)
        });
        self.move_alike(checked, runs)
    }

    /// Moves checked transfers that take the same way as `sample`, with as few doorbells as there is room for.
    pub(super) fn move_alike<'a>(
        &mut self,
        sample: Transfer<'a>,
        transfers: impl Iterator<Item = Transfer<'a>>,
    ) -> Result<()> {
        let ((method, attachment), rank) = (sample.method()?, sample.handle.rank());
        if let (Method::Stores, Some(local), Some(view)) =
            (method, sample.region.storage().window(), attachment.view())
        {
            self.prepare_store([attachment; 2])?;
            for transfer in transfers {
                let (local, remote) = ((local, transfer.local), (view.window(), transfer.remote));
                match sample.direction {
                    Direction::Put => cursor::copy(remote, local, transfer.len),
                    Direction::Get => cursor::copy(local, remote, transfer.len),
                }
                self.count_store(sample.handle.at(0), transfer.len);
            }
            return if sample.direction == Direction::Get {
                self.check_was_live(view, sample.handle.at(0))
            } else {
                Ok(())
            };
        }
        let mut transfers = transfers.filter(|transfer| transfer.len > 0).peekable();
        while transfers.peek().is_some() {
            self.submit(
                [sample.handle; 2],
                Local::any_of(sample.region.storage()),
                false,
                |worker, flow, [attachment, _]| {
                    for transfer in transfers.by_ref() {
                        worker.submit(rank, flow, transfer.operation(method, attachment)?);
                        if !worker.has_room(rank, flow) {
                            break;
                        }
                    }
                    Ok(true)
                },
            )?;
        }
        Ok(())
    }
}
