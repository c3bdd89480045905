//! The memory in which a member takes one other member's messages. Only that member writes it.
//!
//! | Part | Holds |
//! |---|---|
//! | control line | three words: [`CREDIT`], [`DELIVERED`] and [`CLOSED`] |
//! | a ring of grants | a line each: a flag, and a place to which to write part of a long message |
//! | a ring of cells | a line each: a flag and, if it fits, the message |
//! | a ring of slots | messages too long for a cell |

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use persica_kernel_shim::Window;

use crate::Region;

pub(super) const LINE: usize = 64;

/// How many of the owner's messages the writer has taken.
pub(super) const CREDIT: usize = 0;
/// How many of the owner's grants the writer has fulfilled.
pub(super) const DELIVERED: usize = 8;
/// A [`Closure`], once the writer has dropped the team. It is the last thing written.
pub(super) const CLOSED: usize = 16;

#[derive(Clone, Copy)]
pub(super) enum Closure {
    InGoodOrder = 1,
    /// The writer has given up, and a control message that says why is on its way.
    AfterFailure = 2,
}

pub(super) const GRANTS: u64 = 4;
pub(super) const CELLS: u64 = 32;
pub(super) const SLOTS: u64 = 4;

/// A line starts with its flag.
pub(super) const FLAG_LEN: usize = size_of::<u64>();

/// The longest message that a cell holds, and that every slot does.
pub(super) const CELL_CAPACITY: usize = LINE - FLAG_LEN;
pub(super) const SLOT_CAPACITY: usize = 8 << 10;

/// The same for a slot that is written over TCP, where a grant takes as long as 50 KiB do and pages are not pinned.
pub(super) const WIDE_SLOT_CAPACITY: usize = 128 << 10;

/// All but the slots.
const HEAD_LEN: usize = 4 << 10;
const _: () = assert!(cell(CELLS - 1) + LINE <= HEAD_LEN);

/// The offset of the line for grant `number`.
pub(super) const fn grant(number: u64) -> usize {
    (1 + number % GRANTS) as usize * LINE
}

/// The offset of the line for message `number`.
pub(super) const fn cell(number: u64) -> usize {
    (1 + GRANTS + number % CELLS) as usize * LINE
}

/// The offset for the message that needs a slot after `earlier` others have.
pub(super) const fn slot(earlier: u64, capacity: usize) -> usize {
    HEAD_LEN + (earlier % SLOTS) as usize * capacity
}

pub(super) const fn len(slot_capacity: usize) -> usize {
    HEAD_LEN + SLOTS as usize * slot_capacity
}

pub(super) struct Inbox {
    // Worked out once, since every message reads them. They are lent for no longer than `self`.
    head: &'static [AtomicU64; HEAD_LEN / FLAG_LEN],
    bytes: Window<'static>,
    pub(super) slot_capacity: usize,
    pub(super) region: Arc<Region>,
    pub(super) offset: usize,
}

impl Inbox {
    /// As many as a host region has room for.
    pub(super) fn all_in(region: &Arc<Region>, slot_capacity: usize) -> impl Iterator<Item = Self> {
        let len = len(slot_capacity);
        (0..region.len() / len).filter_map(move |index| {
            let bytes = region.storage().window()?.part(index * len, len)?;
            // SAFETY: the inbox keeps the region alive.
            let bytes = unsafe { Window::from_raw(bytes.as_ptr(), len) };
            let (head, region) = (bytes.words().first_chunk()?, Arc::clone(region));
            Some(Self { head, bytes, slot_capacity, region, offset: index * len })
        })
    }

    #[inline]
    pub(super) fn bytes(&self, offset: usize, len: usize) -> Window<'_> {
        self.bytes.skip(offset).take(len)
    }

    /// Acquire: whatever was written before the word is there too.
    #[inline]
    pub(super) fn load(&self, offset: usize) -> u64 {
        self.head[offset / FLAG_LEN].load(Ordering::Acquire)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.load(CLOSED) != 0
    }

    pub(super) fn is_closed_in_good_order(&self) -> bool {
        self.load(CLOSED) == Closure::InGoodOrder as u64
    }

    pub(super) fn clear(&self) {
        self.bytes(0, HEAD_LEN).write(&[0; HEAD_LEN]);
    }
}
