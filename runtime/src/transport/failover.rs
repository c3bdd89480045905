//! What a pipe tells its link so that another can take its place.

use serde::{Deserialize, Serialize};

use super::RemoteAddress;
use crate::memory::Extent;

/// How good a pipe is. Any with RMA is better than all without.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Grade {
    pub(crate) has_rma: bool,
    /// Its rails or sockets.
    pub(crate) lanes: u8,
}

/// An RMA request that a pipe had not completed when it stopped.
pub(crate) struct Unfinished {
    pub(crate) request: Request,
    /// How many bytes of frames the pipe took afterwards. If the peer has read any of those, a write has landed.
    pub(crate) frames_after: u64,
}

pub(crate) enum Request {
    Write {
        from: Extent,
        to: RemoteAddress,
    },
    WriteBytes {
        bytes: Vec<u8>,
        to: RemoteAddress,
    },
    Read {
        from: RemoteAddress,
        into: Extent,
    },
    /// One that may have happened and must not happen twice, with what was going on.
    Unrepeatable(&'static str),
}

impl RemoteAddress {
    /// How far this lies after `start`.
    pub(crate) fn offset_from(self, start: Self) -> Option<usize> {
        self.address.checked_sub(start.address)?.try_into().ok()
    }
}
