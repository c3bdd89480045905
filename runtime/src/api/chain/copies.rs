//! A chain's copies by loads and stores.

use std::sync::Arc;

use persica_kernel_shim::Rows;

use super::choice::Move;
use crate::Result;
use crate::api::handle::Attachment;
use crate::api::transfer::{Direction, Transfer};
use crate::memory::{Cursor, Extent, cursor};

/// A transfer, or a tile of one, with a region that is mapped here.
pub(crate) struct Mapped {
    pub(crate) direction: Direction,
    pub(crate) local: Extent,
    pub(crate) attachment: Arc<Attachment>,
    pub(crate) is_first: bool,
    remote: Cursor,
    whole: Option<OneBox>,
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

impl Direction {
    /// The side that is written, and the side that is read.
    #[inline]
    pub(super) fn order<T>(self, local: T, remote: T) -> (T, T) {
        if self == Self::Put { (remote, local) } else { (local, remote) }
    }
}

impl Mapped {
    /// For at most `len` bytes of the move, from `start` on.
    pub(super) fn new(chosen: &Move<'_>, start: usize, len: usize) -> Result<Self> {
        let part @ Transfer { direction, local, remote, len, .. } = chosen.transfer.part(start, len);
        let (to, from) = direction.order(local, remote);
        let rows = (len > 0).then(|| cursor::first_rows(to, from, len)).filter(|rows| rows.bytes() == len);
        let whole = rows.map(|rows| OneBox {
            rows,
            offsets: (to.offset(), from.offset()),
            all_rows: chosen.transfer.len / rows.width,
        });
        let (local, attachment) = (part.extent()?, Arc::clone(chosen.attachment));
        Ok(Self { direction, local, attachment, is_first: start == 0, remote, whole })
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
