//! How each transfer of a chain moves. A chain is prepared once, so it can choose more than a queue does.

use std::ops::RangeInclusive;
use std::sync::Arc;

use persica_kernel_shim::memory::{page_size, use_huge_pages};

use crate::Result;
use crate::api::transfer::{Direction, Method, Transfer};
use crate::memory::{Pattern, SharedPages};
use crate::worker::Attachment;

/// On shared memory, each store of a row this thin takes a whole cache line from the peer. Packing pays once
/// there are enough rows, and until there are too many for the peer's cache: see docs/performance.md.
const THIN_ROW: usize = 16;
const THIN_ROWS_WORTH_PACKING: RangeInclusive<usize> = 256..=10_000;

pub(super) struct Move<'a> {
    pub(super) transfer: Transfer<'a>,
    pub(super) method: Method,
    pub(super) attachment: &'a Arc<Attachment>,
}

impl<'a> Move<'a> {
    pub(super) fn new(transfer: Transfer<'a>, me: usize) -> Result<Self> {
        let (method, attachment) = transfer.method()?;
        let [_, width] = transfer.widths();
        let is_thin = width <= THIN_ROW && THIN_ROWS_WORTH_PACKING.contains(&(transfer.len / width.max(1)));
        let packs = method == Method::Stores
            && is_thin
            && transfer.direction == Direction::Put
            && transfer.handle.rank() != me;
        Ok(Self { transfer, method: if packs { Method::Packed } else { method }, attachment })
    }

    pub(super) fn rank(&self) -> usize {
        self.transfer.handle.rank()
    }

    pub(super) fn how(&self) -> &'static str {
        match (self.method, self.transfer.is_dense(), self.transfer.touches_gpu()) {
            (Method::Stores, ..) => "direct, by the CPU",
            (Method::GpuCopy, ..) => "direct, by the GPU",
            (Method::NicRows | Method::NicGather, ..)
                if self.attachment.route(self.transfer.region.storage()).is_staged_here =>
            {
                "staged here, then by the NIC"
            }
            (Method::NicRows, true, _) => "direct, by the NIC",
            (Method::NicRows, false, _) => "direct rows, by the NIC",
            (Method::NicGather, ..) => "gather lists, by the NIC",
            (Method::Gathered, ..) => "gather lists, relayed",
            (Method::Packed, true, false) => "relayed",
            (Method::Packed, true, true) => "staged",
            (Method::Packed, false, false) => "packed",
            (Method::Packed, false, true) => "packed by a kernel",
        }
    }
}

/// Rows that sweep many pages are slow for their TLB misses, and not for their bytes.
pub(super) fn prefer_huge_pages(&Move { transfer, method, attachment }: &Move<'_>) {
    let local = transfer.region.storage().pages().map(SharedPages::view);
    let remote = attachment.view().filter(|_| method == Method::Stores && attachment.is_open());
    for (view, at) in [(local, transfer.local), (remote, transfer.remote)] {
        let (Some(view), Some(end)) = (view, at.end(transfer.len)) else { continue };
        // So this commits no memory that the transfer would not.
        if at.pattern.is_some_and(|rows| touches_every_page(rows, transfer.len)) {
            use_huge_pages(view.window().take(end).skip(at.start));
        }
    }
}

/// Whether no gap between the rows that hold `len` bytes is longer than a page.
fn touches_every_page(Pattern { width, rows, row_pitch, plane_pitch }: Pattern, len: usize) -> bool {
    let is_one_plane = len / width <= rows.get();
    row_pitch <= page_size() && (is_one_plane || plane_pitch <= (rows.get() - 1) * row_pitch + page_size())
}

#[test]
fn huge_pages_are_not_for_planes_that_lie_far_apart() {
    let is_swept = |block: crate::Block| {
        let (at, len) = block.cursor().unwrap();
        touches_every_page(at.pattern.unwrap(), len)
    };
    let column = crate::Block::new(0, 8);
    assert!(is_swept(column.rows(128, 1040).planes(128, 130 * 1040)) && is_swept(column.rows(9999, 4096)));
    assert!(!is_swept(column.rows(512, 16).planes(1024, 2 << 20)) && !is_swept(column.rows(9999, 1 << 20)));
}
