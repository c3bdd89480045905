//! Makes an ordered stream of bytes out of messages that arrive in any order.
//!
//! A link has at most [`WINDOW`] unread messages at its peer. Each message says how many its sender has read, and one
//! with no payload says only that.

use persica_kernel_shim::Window;

pub(super) const HEADER_LEN: usize = 16;

const WINDOW: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Header {
    /// What the receiver calls the link.
    pub(super) link: u64,
    /// How many messages with a payload came before this one. Both counts wrap.
    number: u32,
    read: u32,
}

impl Header {
    #[inline]
    pub(super) fn encode(self) -> [u8; HEADER_LEN] {
        (u128::from(self.link) | u128::from(self.number) << 64 | u128::from(self.read) << 96).to_le_bytes()
    }

    /// Also returns the payload.
    #[inline]
    pub(super) fn decode(message: Window<'_>) -> Option<(Self, Window<'_>)> {
        let mut bytes = [0; HEADER_LEN];
        message.part(0, HEADER_LEN)?.read(&mut bytes);
        let all = u128::from_le_bytes(bytes);
        Some((
            Self { link: all as u64, number: (all >> 64) as u32, read: (all >> 96) as u32 },
            message.skip(HEADER_LEN),
        ))
    }
}

/// Both directions of one link.
#[derive(Default)]
pub(super) struct Stream {
    sent: u32,
    read_by_peer: u32,
    /// How many messages have come with none missing before them, have been read, and the peer knows to have been.
    arrived: u32,
    read: u32,
    reported: u32,
    /// Payloads are copied out of the endpoint's receive buffers at once, so that no link can keep those from others.
    ready: Vec<u8>,
    ready_from: usize,
    /// Those that have overtaken others, by number, and the room that earlier such had.
    early: Vec<(u32, Vec<u8>)>,
    spare: Vec<Vec<u8>>,
}

impl Stream {
    /// Makes room for a window of messages of that length, in any order. Pages that are never used cost no memory.
    pub(super) fn reserve(&mut self, len: usize) {
        let window = WINDOW as usize;
        self.ready.reserve((window * len).saturating_sub(self.ready.len()));
        self.early.reserve(window - self.early.len());
        self.spare.reserve(window - self.spare.len());
        self.spare.resize_with(window - self.early.len(), Vec::new);
        for room in self.spare.iter_mut().chain(self.early.iter_mut().map(|(_, room)| room)) {
            room.reserve(len.saturating_sub(room.len()));
        }
    }

    #[inline]
    pub(super) fn has_credit(&self) -> bool {
        self.sent.wrapping_sub(self.read_by_peer) < WINDOW
    }

    #[inline]
    pub(super) fn owes_credit(&self) -> bool {
        self.read.wrapping_sub(self.reported) >= WINDOW / 2
    }

    /// For the next message to the link that the peer calls `link`.
    #[inline]
    pub(super) fn header(&self, link: u64) -> Header {
        Header { link, number: self.sent, read: self.read }
    }

    /// That message has left.
    #[inline]
    pub(super) fn count_sent(&mut self, has_payload: bool) {
        self.sent = self.sent.wrapping_add(has_payload.into());
        self.reported = self.read;
    }

    pub(super) fn sent(&self) -> u32 {
        self.sent
    }

    pub(super) fn arrived(&self) -> u32 {
        self.arrived
    }

    #[inline]
    pub(super) fn has_unread(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The error says how the message breaks the protocol.
    #[inline]
    pub(super) fn accept(&mut self, header: Header, payload: Window<'_>) -> Result<(), &'static str> {
        // A count outside this range is from a message that later ones have overtaken.
        if header.read.wrapping_sub(self.read_by_peer) <= self.sent.wrapping_sub(self.read_by_peer) {
            self.read_by_peer = header.read;
        }
        if payload.is_empty() {
            return Ok(());
        }
        let place = |number: u32| number.wrapping_sub(self.read);
        if !(place(self.arrived)..WINDOW).contains(&place(header.number)) {
            return Err("a message comes twice, or without credit");
        }
        if header.number != self.arrived {
            return self.keep_early(header.number, payload);
        }
        payload.append_to(&mut self.ready);
        self.arrived = self.arrived.wrapping_add(1);
        while let Some(index) = self.early.iter().position(|&(number, _)| number == self.arrived) {
            let (_, mut bytes) = self.early.swap_remove(index);
            self.ready.append(&mut bytes);
            self.spare.push(bytes);
            self.arrived = self.arrived.wrapping_add(1);
        }
        Ok(())
    }

    fn keep_early(&mut self, number: u32, payload: Window<'_>) -> Result<(), &'static str> {
        if self.early.iter().any(|&(other, _)| other == number) {
            return Err("a message comes twice");
        }
        let mut bytes = self.spare.pop().unwrap_or_default();
        payload.append_to(&mut bytes);
        self.early.push((number, bytes));
        Ok(())
    }

    #[inline]
    pub(super) fn read(&mut self, into: Window<'_>) -> usize {
        let count = into.write(&self.ready[self.ready_from..]);
        self.ready_from += count;
        if self.ready_from == self.ready.len() {
            self.ready.clear();
            (self.ready_from, self.read) = (0, self.arrived);
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its counts are about to wrap.
    fn old_stream() -> Stream {
        let n = u32::MAX - 100;
        Stream { sent: n, read_by_peer: n, arrived: n, read: n, reported: n, ..Stream::default() }
    }

    fn message(from: &mut Stream, payload: &[u8]) -> Vec<u8> {
        let bytes = [&from.header(7).encode(), payload].concat();
        from.count_sent(!payload.is_empty());
        bytes
    }

    fn deliver(mut message: Vec<u8>, to: &mut Stream) -> Result<(), &'static str> {
        let (header, payload) = Header::decode(Window::from(&mut message[..])).unwrap();
        assert_eq!(header.link, 7);
        to.accept(header, payload)
    }

    #[test]
    fn bytes_keep_their_order_however_messages_and_credit_overtake_each_other() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let text = Vec::from_iter((0..20_000).map(|_| rng.u8(..)));
            let (mut writer, mut reader, mut unsent, mut heard) =
                (old_stream(), old_stream(), &text[..], vec![]);
            let (mut forth, mut back) = (Vec::new(), Vec::new());
            for _ in 0..50_000 {
                match rng.u8(..8) {
                    0..3 if writer.has_credit() && !unsent.is_empty() => {
                        let len = rng.usize(1..=unsent.len().min(40));
                        forth.push(message(&mut writer, unsent.split_off(..len).unwrap()));
                    }
                    3..5 if !forth.is_empty() => {
                        deliver(forth.swap_remove(rng.usize(..forth.len())), &mut reader).unwrap()
                    }
                    5 if !back.is_empty() => {
                        deliver(back.swap_remove(rng.usize(..back.len())), &mut writer).unwrap()
                    }
                    6 if reader.owes_credit() || rng.u8(..) == 0 => back.push(message(&mut reader, &[])),
                    _ => {
                        let mut room = vec![0; rng.usize(..200)];
                        let count = reader.read(Window::from(&mut room[..]));
                        heard.extend_from_slice(&room[..count]);
                    }
                }
            }
            assert!(heard == text, "with the seed {seed}, {} bytes came", heard.len());
        }
    }

    #[test]
    fn a_message_that_comes_twice_or_beyond_the_window_is_refused() {
        let (mut writer, mut reader) = (old_stream(), old_stream());
        let messages = Vec::from_iter((0..=WINDOW).map(|_| message(&mut writer, b"x")));
        for index in [0, 5] {
            assert_eq!(deliver(messages[index].clone(), &mut reader), Ok(()));
            assert!(deliver(messages[index].clone(), &mut reader).is_err());
        }
        assert!(deliver(messages[WINDOW as usize].clone(), &mut reader).is_err());
        assert!(Header::decode(Window::from(&mut [0; HEADER_LEN - 1][..])).is_none());
    }

    #[test]
    fn room_is_reserved_also_where_an_early_message_lies() {
        let (mut stream, mut byte) = (Stream::default(), [7]);
        let header = |number| Header { link: 0, number, read: 0 };
        stream.accept(header(1), Window::from(&mut byte[..])).unwrap();
        stream.reserve(1000);
        stream.accept(header(0), Window::from(&mut byte[..])).unwrap();
        assert_eq!(stream.spare.iter().filter(|room| room.capacity() >= 1000).count(), WINDOW as usize);
    }
}
