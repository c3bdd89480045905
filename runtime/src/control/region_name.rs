//! How ranks name a region to each other.

use serde::{Deserialize, Serialize};

use crate::memory::Storage;
use crate::{Error, Result};

/// A region among those of its rank.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RegionName {
    pub(crate) number: u64,
    pub(crate) len: usize,
    pub(crate) on_gpu: bool,
}

impl RegionName {
    pub(crate) fn of(number: u64, storage: &Storage) -> Self {
        Self { number, len: storage.len(), on_gpu: storage.on_gpu() }
    }

    pub(crate) fn to_words(self) -> [u64; 3] {
        [self.number, self.len as u64, self.on_gpu.into()]
    }

    pub(crate) fn from_words([number, len, on_gpu]: [u64; 3]) -> Self {
        Self { number, len: usize::try_from(len).unwrap_or(usize::MAX), on_gpu: on_gpu != 0 }
    }

    pub(crate) fn check_range(self, rank: usize, offset: usize, len: usize) -> Result<()> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len => Ok(()),
            _ => Err(Error::OutOfRange { rank, offset, len, region_len: self.len }),
        }
    }
}
