//! What a pipe has taken and the peer has not confirmed, which another pipe may have to send again.
//!
//! A payload that was sent from where it lies stays there, until its owner wants the memory back.

use std::collections::VecDeque;

use crate::memory::Extent;

/// Room for what a socket's buffers hold at both ends. Pages that are never used cost no memory.
pub(super) const RESERVED: usize = 16 << 20;

/// Whether moving the bytes from `start` on to the front adds at most a quarter to the copying.
#[inline]
pub(super) fn is_worth_moving(bytes: &[u8], start: usize) -> bool {
    start >= 4 * (bytes.len() - start)
}

/// Bytes in the order in which they came.
#[derive(Default)]
struct Fifo {
    bytes: Vec<u8>,
    start: usize,
}

impl Fifo {
    fn drop_front(&mut self, count: usize) {
        self.start += count;
        if is_worth_moving(&self.bytes, self.start) {
            self.bytes.drain(..self.start);
            self.start = 0;
        }
    }

    fn take_front(&mut self, count: usize) -> &[u8] {
        self.start += count;
        &self.bytes[self.start - count..self.start]
    }
}

enum Part {
    /// So many bytes of headers and small payloads, which stay in the outbox.
    Copied(usize),
    /// So many bytes of `saved`.
    Saved(usize),
    Borrowed(Extent),
}

/// A stretch of the stream that has to be sent again.
pub(super) enum Again<'a> {
    Bytes(&'a [u8]),
    InPlace(Extent),
}

#[derive(Default)]
pub(super) struct Unconfirmed {
    /// The position in the stream of the first byte that is kept.
    start: u64,
    parts: VecDeque<Part>,
    /// The payloads whose memory has been given back.
    saved: Fifo,
    /// How many of the last parts may be borrowed host memory.
    unsaved_parts: usize,
    is_reserved: bool,
}

impl Unconfirmed {
    pub(super) fn start(&self) -> u64 {
        self.start
    }

    #[inline]
    pub(super) fn keep_copied(&mut self, count: usize) {
        match self.parts.back_mut() {
            Some(Part::Copied(len)) => *len += count,
            _ if count == 0 => {}
            _ => self.push(Part::Copied(count)),
        }
    }

    /// `payload` has no gaps.
    pub(super) fn keep_in_place(&mut self, payload: Extent) {
        if !payload.is_empty() {
            self.push(Part::Borrowed(payload));
        }
    }

    fn push(&mut self, part: Part) {
        self.parts.push_back(part);
        self.unsaved_parts += 1;
    }

    /// Copies the payloads in host memory, and lets go of that. Those on a GPU wait for the peer.
    pub(super) fn save_payloads(&mut self) {
        let first = self.parts.len().saturating_sub(std::mem::take(&mut self.unsaved_parts));
        for part in self.parts.range_mut(first..) {
            if let Part::Borrowed(payload) = part
                && let Some(window) = payload.window()
            {
                window.append_to(&mut self.saved.bytes);
                *part = Part::Saved(payload.len());
            }
        }
    }

    /// Forgets all before `position`, which is no further than what has been kept. Returns how much of it was copied.
    pub(super) fn confirm(&mut self, position: u64) -> usize {
        let mut copied = 0;
        while let Some(part) = self.parts.front_mut().filter(|_| self.start < position) {
            let at_most = usize::try_from(position - self.start).unwrap_or(usize::MAX);
            let (count, left) = match part {
                Part::Copied(len) => {
                    let count = at_most.min(*len);
                    copied += count;
                    *len -= count;
                    (count, *len)
                }
                Part::Saved(len) => {
                    let count = at_most.min(*len);
                    self.saved.drop_front(count);
                    *len -= count;
                    (count, *len)
                }
                Part::Borrowed(payload) => {
                    let count = at_most.min(payload.len());
                    payload.advance(count);
                    (count, payload.len())
                }
            };
            self.start += count as u64;
            if left == 0 {
                self.parts.pop_front();
            }
        }
        copied
    }

    /// Hands out all that is kept, which is then no longer. `copied` are the outbox's unconfirmed bytes.
    pub(super) fn drain(&mut self, mut copied: &[u8], mut send: impl FnMut(Again<'_>)) {
        for part in self.parts.drain(..) {
            send(match part {
                Part::Copied(len) => Again::Bytes(copied.split_off(..len).unwrap_or_default()),
                Part::Saved(len) => Again::Bytes(self.saved.take_front(len)),
                Part::Borrowed(payload) => Again::InPlace(payload),
            });
        }
        self.saved.drop_front(0);
    }

    /// Makes room, so that keeping need not allocate.
    pub(super) fn reserve(&mut self) {
        if !std::mem::replace(&mut self.is_reserved, true) {
            self.saved.bytes.reserve(RESERVED);
            self.parts.reserve(RESERVED >> 11);
        }
    }

    pub(super) fn is_reserved(&self) -> bool {
        self.is_reserved
    }

    /// Gives back the memory that an idle link does not need.
    pub(super) fn shrink(&mut self) {
        self.saved.bytes.shrink_to_fit();
    }
}
