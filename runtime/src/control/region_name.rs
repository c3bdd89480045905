//! How ranks name a region to each other.

use serde::{Deserialize, Serialize};

use crate::base::party::Party;
use crate::memory::Storage;
use crate::{Error, Result};

/// A region among those of its rank.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RegionName {
    pub(crate) number: u64,
    pub(crate) len: usize,
    pub(crate) on_gpu: bool,
    pub(crate) is_read_only: bool,
}

impl RegionName {
    pub(crate) fn of(number: u64, storage: &Storage) -> Self {
        Self { number, len: storage.len(), on_gpu: storage.on_gpu(), is_read_only: storage.is_read_only() }
    }

    pub(crate) fn to_words(self) -> [u64; 3] {
        [self.number, self.len as u64, u64::from(self.on_gpu) | u64::from(self.is_read_only) << 1]
    }

    pub(crate) fn from_words([number, len, flags]: [u64; 3]) -> Self {
        let len = usize::try_from(len).unwrap_or(usize::MAX);
        Self { number, len, on_gpu: flags & 1 != 0, is_read_only: flags & 2 != 0 }
    }

    #[inline]
    pub(crate) fn check_writable(self, rank: usize) -> Result<()> {
        if self.is_read_only { Err(self.refuse_write(rank)) } else { Ok(()) }
    }

    #[cold]
    pub(crate) fn refuse_write(self, rank: usize) -> Error {
        let (owner, number) = (Party(rank), self.number);
        Error::invalid(format!(
            "{owner}'s region {number} is read-only: it can be read, but not written, signalled or given atomics"
        ))
    }

    pub(crate) fn check_range(self, rank: usize, offset: usize, len: usize) -> Result<()> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len => Ok(()),
            _ => Err(Error::OutOfRange { rank, offset, len, region_len: self.len }),
        }
    }
}
