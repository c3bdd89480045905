//! The keys under which NICs know a stretch of memory: one for each rail and piece.
//!
//! Memory that is longer than a NIC registers at once is cut at the multiples of a power of two, so no
//! aligned word or page lies in two pieces.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Pieces {
    start: u64,
    len: u64,
    /// The bits in which the addresses of one piece differ.
    mask: u64,
}

impl Pieces {
    pub(super) fn new(start: u64, len: usize, longest: u64) -> Self {
        let len = len as u64;
        Self { start, len, mask: if len <= longest { u64::MAX } else { (1 << longest.max(1).ilog2()) - 1 } }
    }

    pub(super) fn whole(self) -> (u64, usize) {
        (self.start, self.len as usize)
    }

    /// The address and length of each.
    pub(super) fn iter(self) -> impl Iterator<Item = (u64, usize)> {
        let (mut address, mut left) = (self.start, self.len as usize);
        std::iter::from_fn(move || {
            let piece = (address, left.min(self.run(address)));
            (address, left) = (address.wrapping_add(piece.1 as u64), left - piece.1);
            (piece.1 > 0).then_some(piece)
        })
    }

    /// The number of the piece that has `address`, and how many bytes there are from there to the next cut.
    #[inline]
    pub(super) fn locate(self, address: u64) -> (usize, usize) {
        (self.number(address), self.run(address))
    }

    /// How many bytes there are from `address` to the next cut.
    #[inline]
    fn run(self, address: u64) -> usize {
        ((!address & self.mask) as usize).saturating_add(1)
    }

    #[inline]
    fn number(self, address: u64) -> usize {
        let first = self.start & !self.mask;
        address.wrapping_sub(first).unbounded_shr(self.mask.trailing_ones()) as usize
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Keys {
    pieces: Pieces,
    rails: usize,
    /// Those of the first piece, rail by rail, then those of the second.
    keys: Vec<u32>,
}

impl Keys {
    pub(super) fn new(pieces: Pieces, rails: usize, keys: Vec<u32>) -> Self {
        Self { pieces, rails, keys }
    }

    /// The key for `address` on a rail, and for how many bytes at most it holds.
    #[inline]
    pub(super) fn at(&self, rail: usize, address: u64) -> Option<(u32, usize)> {
        let index = self.pieces.number(address).wrapping_mul(self.rails).wrapping_add(rail);
        Some((*self.keys.get(index)?, self.pieces.run(address)))
    }

    /// The address of the first byte, and its key on the first rail.
    pub(super) fn first(&self) -> Option<(u64, u32)> {
        Some((self.pieces.start, *self.keys.first()?))
    }

    pub(super) fn is_split(&self) -> bool {
        self.keys.len() > self.rails
    }

    /// Whether what a peer has sent gives a key for each of `len` bytes on each of so many rails.
    pub(super) fn cover(&self, len: usize, rails: usize) -> bool {
        let Pieces { start, mask, .. } = self.pieces;
        let last = (len as u64).checked_sub(1).and_then(|rest| start.checked_add(rest));
        let count = last.and_then(|last| self.pieces.number(last).checked_add(1)?.checked_mul(rails));
        mask & mask.wrapping_add(1) == 0 && self.rails == rails && count == Some(self.keys.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: usize = 1 << 30;

    /// Each key is ten times its piece's number, plus its rail's.
    fn keys(pieces: Pieces, rails: u32) -> Keys {
        let numbers = 0..pieces.iter().count() as u32;
        let keys = numbers.flat_map(|piece| (0..rails).map(move |rail| 10 * piece + rail));
        Keys::new(pieces, rails as usize, keys.collect())
    }

    #[test]
    fn memory_that_fits_is_one_piece_wherever_it_lies() {
        let pieces = Pieces::new(4090, 4096, 4096);
        assert_eq!(Vec::from_iter(pieces.iter()), [(4090, 4096)]);
        assert!(keys(pieces, 2).at(1, 4095).is_some_and(|(key, run)| key == 1 && run > 4096));
        assert!(!keys(pieces, 2).is_split());
    }

    #[test]
    fn each_byte_beyond_4_gib_has_the_key_of_its_piece() {
        let (cut, len) = (|number: u64| number << 31, 5 * GIB);
        let pieces = Pieces::new(cut(7) - 3, len, 3 * GIB as u64);
        let expected = [(cut(7) - 3, 3), (cut(7), 2 * GIB), (cut(8), 2 * GIB), (cut(9), GIB - 3)];
        assert_eq!(Vec::from_iter(pieces.iter()), expected);
        let keys = keys(pieces, 2);
        assert!(keys.is_split() && keys.cover(len, 2));
        assert_eq!(keys.at(0, cut(7) - 1), Some((0, 1)));
        assert_eq!(keys.at(1, cut(7)), Some((11, 2 * GIB)));
        assert_eq!(keys.at(0, cut(9) + 5), Some((30, 2 * GIB - 5)));
    }

    #[test]
    fn a_peers_keys_that_leave_a_byte_or_a_rail_out_are_found_out() {
        let good = keys(Pieces::new(0, 8192, 4096), 2);
        let with = |pieces| Keys { pieces, ..good.clone() };
        assert!(good.cover(8192, 2));
        assert!(!good.cover(8193, 2) && !good.cover(8192, 1) && !good.cover(0, 2));
        assert!(!with(Pieces { mask: 0x2fff, ..good.pieces }).cover(8192, 2));
        assert!(!with(Pieces { start: u64::MAX, ..good.pieces }).cover(8192, 2));
    }
}
