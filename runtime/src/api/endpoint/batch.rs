//! Checks the parts of a request, and joins those that follow each other on both sides.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::base::limits::MAX_PARTS;
use crate::base::party::Party;
use crate::worker::{Batch, Direction, Pair, Part};
use crate::{Error, Handle, Peer, Place, Region, Result, Span};

pub(super) struct BatchBuilder<'a> {
    peer: &'a Peer,
    batch: Batch,
}

impl<'a> BatchBuilder<'a> {
    pub(super) fn new(peer: &'a Peer, direction: Direction, count: usize) -> Result<Self> {
        peer.check()?;
        if count > MAX_PARTS {
            return Err(Error::invalid(format!(
                "a request has {count} parts, and may have at most {MAX_PARTS}"
            )));
        }
        Ok(Self {
            peer,
            batch: Batch { direction, pairs: Vec::new(), parts: VecDeque::with_capacity(count) },
        })
    }

    pub(super) fn with_parts(mut self, parts: &[(Span<'_>, Place<'_>)]) -> Result<Batch> {
        for &(here, there) in parts {
            self.add_pair(here.region, there.handle)?;
            self.add_part(here, there)?;
        }
        Ok(self.batch)
    }

    pub(super) fn with_pages(
        mut self,
        (region, my_pages): (&Region, &[usize]),
        (handle, their_pages): (&Handle, &[usize]),
        len: usize,
    ) -> Result<Batch> {
        if my_pages.len() != their_pages.len() {
            let (mine, theirs) = (my_pages.len(), their_pages.len());
            return Err(Error::invalid(format!("a request names {mine} pages here, and {theirs} there")));
        }
        self.add_pair(region, handle)?;
        for (mine, theirs) in my_pages.iter().zip(their_pages) {
            self.add_part(
                Span { region, offset: mine.saturating_mul(len), len },
                handle.at(theirs.saturating_mul(len)),
            )?;
        }
        Ok(self.batch)
    }

    /// Makes them the pair of the parts that follow.
    fn add_pair(&mut self, region: &Region, handle: &Handle) -> Result<()> {
        let number = self.peer.state.number;
        let there = handle.peers_import().filter(|import| import.id.rank == number).ok_or_else(|| {
            Error::invalid(format!(
                "the handle was not attached by {}, to which the request goes",
                Party(number)
            ))
        })?;
        let is_same =
            |pair: &Pair| Arc::ptr_eq(&pair.here, region.shared_storage()) && Arc::ptr_eq(&pair.there, there);
        if self.batch.pairs.last().is_some_and(is_same) {
            return Ok(());
        }
        region.check_job(&self.peer.runtime)?;
        match self.batch.direction {
            Direction::Put => handle.name().check_writable(number)?,
            Direction::Get => region.check_writable()?,
        }
        self.batch.pairs.push(Pair { here: Arc::clone(region.shared_storage()), there: Arc::clone(there) });
        Ok(())
    }

    fn add_part(&mut self, here: Span<'_>, there: Place<'_>) -> Result<()> {
        let (pair, len) = (self.batch.pairs.len() - 1, here.len);
        here.window()?;
        there.handle.name().check_range(there.handle.rank(), there.offset, len)?;
        match self.batch.parts.back_mut() {
            _ if len == 0 => {}
            Some(last)
                if (last.pair, last.here + last.len, last.there + last.len)
                    == (pair, here.offset, there.offset) =>
            {
                last.len += len;
            }
            _ => self.batch.parts.push_back(Part { pair, here: here.offset, there: there.offset, len }),
        }
        Ok(())
    }
}
