//! Checked bytes, with or without gaps, that keep their storage alive while work on them is under way.

use std::sync::Arc;

use persica_kernel_shim::Window;

use super::{Cursor, Storage, cursor};

#[derive(Clone)]
pub(crate) struct Extent {
    storage: Arc<Storage>,
    at: Cursor,
    len: usize,
}

impl Extent {
    pub(crate) fn new(storage: &Arc<Storage>, at: Cursor, len: usize) -> Option<Self> {
        (at.end(len)? <= storage.len()).then(|| Self { storage: Arc::clone(storage), at, len })
    }

    /// At most the first `len` bytes of `storage`.
    pub(crate) fn front_of(storage: &Arc<Storage>, len: usize) -> Self {
        Self { storage: Arc::clone(storage), at: Cursor::dense(0), len: len.min(storage.len()) }
    }

    /// The `len` bytes at `address`, if they are in the same storage.
    pub(crate) fn beside(&self, address: u64, len: usize) -> Option<Self> {
        Self::new(&self.storage, Cursor::dense(address.checked_sub(self.storage.address())? as usize), len)
    }

    pub(crate) fn storage(&self) -> &Storage {
        &self.storage
    }

    /// How many extents and other owners keep its storage alive.
    pub(crate) fn holders(&self) -> usize {
        Arc::strong_count(&self.storage)
    }

    pub(crate) fn cursor(&self) -> Cursor {
        self.at
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How many of the bytes come before the first gap.
    pub(crate) fn run(&self) -> usize {
        self.len.min(self.at.run())
    }

    pub(crate) fn has_gaps(&self) -> bool {
        self.run() < self.len
    }

    /// The address of the first byte.
    pub(crate) fn address(&self) -> u64 {
        self.storage.address().wrapping_add(self.at.offset() as u64)
    }

    /// The bytes before the first gap, unless they are on a GPU.
    pub(crate) fn window(&self) -> Option<Window<'_>> {
        Some(self.storage.window()?.skip(self.at.offset()).take(self.run()))
    }

    /// Copies at most `len` bytes of host memory to `to`, and returns how many.
    pub(crate) fn copy_to(&self, to: (Window<'_>, Cursor), len: usize) -> usize {
        let (Some(window), len) = (self.storage.window(), len.min(self.len)) else { return 0 };
        cursor::copy(to, (window, self.at), len);
        len
    }

    /// Fills at most `len` bytes of host memory from `from`, and returns how many.
    pub(crate) fn copy_from(&self, from: (Window<'_>, Cursor), len: usize) -> usize {
        let (Some(window), len) = (self.storage.window(), len.min(self.len)) else { return 0 };
        cursor::copy((window, self.at), from, len);
        len
    }

    /// Forgets at most the first `count` bytes.
    pub(crate) fn advance(&mut self, count: usize) {
        let count = count.min(self.len);
        self.at.advance(count);
        self.len -= count;
    }

    /// Cuts off and returns at most the first `count` bytes.
    pub(crate) fn split_front(&mut self, count: usize) -> Self {
        let front = Self { len: count.min(self.len), ..self.clone() };
        self.advance(count);
        front
    }
}
