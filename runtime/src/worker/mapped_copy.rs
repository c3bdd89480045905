//! A chain's copies by loads and stores.

use std::sync::Arc;

use persica_kernel_shim::Rows;

use super::Attachment;
use crate::memory::{Cursor, Extent, cursor};
use crate::protocol::{Operation, Step, Target};

/// A transfer, or a tile of one, with a region that is mapped here.
pub(crate) struct MappedCopy {
    pub(crate) direction: Direction,
    pub(crate) local: Extent,
    pub(crate) attachment: Arc<Attachment>,
    pub(crate) is_first: bool,
    remote: Cursor,
    whole: Option<OneBox>,
    effort: usize,
}

/// A copy that is worked out already, as most can be.
#[derive(Clone, Copy)]
struct OneBox {
    rows: Rows,
    /// Of its target and its source.
    offsets: (usize, usize),
    /// Those of all tiles of the transfer.
    all_rows: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Direction {
    Put,
    Get,
}

impl Direction {
    #[inline]
    pub(crate) fn operation(self, local: Extent, remote: Target) -> Operation {
        match self {
            Self::Put => Operation::Bytes { from: local, to: remote },
            Self::Get => Operation::Other(Step::Get { from: remote, into: local }),
        }
    }

    /// The side that is written, and the side that is read.
    #[inline]
    pub(crate) fn order<T>(self, local: T, remote: T) -> (T, T) {
        if self == Self::Put { (remote, local) } else { (local, remote) }
    }
}

impl MappedCopy {
    /// The most [effort](Self::effort) in one go, which takes some milliseconds. The thread may have heartbeats to send.
    pub(crate) const MOST_EFFORT: usize = 32 << 20;

    /// How many times a byte in rows of that width counts: a thin row takes as long as a cache line.
    pub(crate) fn weight(width: usize) -> usize {
        64_usize.div_ceil(width.max(1))
    }

    /// The length of a dense copy that would take as long.
    #[inline]
    pub(super) fn effort(&self) -> usize {
        self.effort
    }

    /// One tile of a transfer of `whole_len` bytes.
    pub(crate) fn new(
        direction: Direction,
        local: Extent,
        (attachment, remote): (Arc<Attachment>, Cursor),
        whole_len: usize,
        is_first: bool,
    ) -> Self {
        let len = local.len();
        let (to, from) = direction.order(local.cursor(), remote);
        let rows = (len > 0).then(|| cursor::first_rows(to, from, len)).filter(|rows| rows.bytes() == len);
        let whole = rows.map(|rows| OneBox {
            rows,
            offsets: (to.offset(), from.offset()),
            all_rows: whole_len / rows.width,
        });
        let effort = len * Self::weight(to.run().min(from.run()));
        Self { direction, local, attachment, is_first, remote, whole, effort }
    }

    #[inline]
    pub(crate) fn copy(&self) {
        let (Some(view), Some(own)) = (self.attachment.view(), self.local.storage().window()) else { return };
        let (to, from) = self.direction.order((own, self.local.cursor()), (view.window(), self.remote));
        match self.whole {
            Some(OneBox { rows, offsets, all_rows }) => {
                rows.copy_expecting(to.0.skip(offsets.0), from.0.skip(offsets.1), all_rows);
            }
            None => cursor::copy(to, from, self.local.len()),
        }
    }
}
