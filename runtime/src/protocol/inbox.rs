//! Bytes that have been read from a pipe and not yet carried out.

use persica_kernel_shim::Window;

use crate::transport::{Broken, Pipe};

/// One read fetches hundreds of small frames, yet copies little of a large payload twice.
const USUAL_LEN: usize = 16 << 10;

/// A long payload with gaps has to pass through here, in fewer reads.
const UNPACKING_LEN: usize = 128 << 10;

pub(super) struct Inbox {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl Inbox {
    pub(super) fn new() -> Self {
        Self { buffer: vec![0; USUAL_LEN], start: 0, end: 0 }
    }

    pub(super) fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub(super) fn unread_window(&mut self) -> Window<'_> {
        Window::from(&mut self.buffer[self.start..self.end])
    }

    /// Grows for a payload of `len` bytes that will be unpacked.
    pub(super) fn expect(&mut self, len: usize) {
        if len > self.buffer.len() && self.buffer.len() < UNPACKING_LEN {
            self.buffer.resize(UNPACKING_LEN, 0);
        }
    }

    pub(super) fn consume(&mut self, count: usize) {
        self.start += count;
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
        }
    }

    /// Makes room for the rest of an incomplete frame. The buffer grows only as real bytes arrive.
    pub(super) fn make_room(&mut self) {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        } else if self.end == self.buffer.len() {
            self.buffer.resize(2 * self.end, 0);
        }
    }

    /// Takes bytes that somebody else has read from the pipe.
    pub(super) fn append(&mut self, bytes: &[u8]) {
        let end = self.end + bytes.len();
        self.buffer.resize(self.buffer.len().max(end), 0);
        self.buffer[self.end..end].copy_from_slice(bytes);
        self.end = end;
    }

    /// Reads once, and returns how many bytes came and how many would have fitted.
    pub(super) fn refill(&mut self, pipe: &mut dyn Pipe) -> Result<(usize, usize), Broken> {
        let room = Window::from(&mut self.buffer[self.end..]);
        let count = pipe.receive(room)?;
        self.end += count;
        Ok((count, room.len()))
    }
}
