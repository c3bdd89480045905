//! A view of host memory that other processes and devices may write at any time.
//!
//! No `&[u8]` is ever made of such memory: bytes are only copied in and out. An aligned copy of 1, 2, 4 or 8
//! bytes is atomic. Longer ones are plain `memcpy`, so two threads that race on them are undefined behaviour to Rust,
//! although the calls are safe. That is the price of a fast copy: no address or length depends on the bytes, and
//! in practice a race gives a mix of old and new.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

/// Readable and writable bytes that stay mapped for `'a`.
#[derive(Clone, Copy, Debug)]
pub struct Window<'a> {
    start: *mut u8,
    len: usize,
    memory: PhantomData<&'a [AtomicU8]>,
}

// SAFETY: a window is a shared view, like `&[AtomicU8]`, and hands out no reference to plain bytes.
unsafe impl Send for Window<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Window<'_> {}

impl<'a> Window<'a> {
    /// Up to so many bytes, a copy is a few instructions.
    pub const COPIED_WITH_NO_CALL: usize = 64;

    /// Views `len` bytes at `start`.
    ///
    /// # Safety
    /// `start` is not null, and the bytes stay readable and writable for `'a`, with no Rust reference
    /// to them in use.
    #[inline]
    pub unsafe fn from_raw(start: *mut u8, len: usize) -> Self {
        Self { start, len, memory: PhantomData }
    }

    /// The first byte.
    #[inline]
    pub fn as_ptr(self) -> *mut u8 {
        self.start
    }

    /// The first byte's address, as devices take it.
    #[inline]
    pub fn address(self) -> u64 {
        self.start.expose_provenance() as u64
    }

    /// The length in bytes.
    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether the length is zero.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The `len` bytes at `offset`, if they lie inside.
    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Option<Self> {
        if offset.checked_add(len)? > self.len {
            return None;
        }
        Some(Self { start: self.start.wrapping_add(offset), len, ..self })
    }

    /// All but the first `count` bytes; empty if there are fewer.
    #[inline]
    pub fn skip(self, count: usize) -> Self {
        let count = count.min(self.len);
        Self { start: self.start.wrapping_add(count), len: self.len - count, ..self }
    }

    /// At most the first `count` bytes.
    #[inline]
    pub fn take(self, count: usize) -> Self {
        Self { len: self.len.min(count), ..self }
    }

    /// The 64-bit word at `offset`, if it lies inside and is aligned.
    #[inline]
    pub fn word(self, offset: usize) -> Option<&'a AtomicU64> {
        let word = self.part(offset, size_of::<u64>())?.start.cast::<u64>();
        // SAFETY: the word is aligned, and lies in memory that is valid for `'a`.
        word.is_aligned().then(|| unsafe { AtomicU64::from_ptr(word) })
    }

    /// The 32-bit word at `offset`, if it lies inside and is aligned.
    #[inline]
    pub fn half_word(self, offset: usize) -> Option<&'a AtomicU32> {
        let word = self.part(offset, size_of::<u32>())?.start.cast::<u32>();
        // SAFETY: the word is aligned, and lies in memory that is valid for `'a`.
        word.is_aligned().then(|| unsafe { AtomicU32::from_ptr(word) })
    }

    /// All the 64-bit words; none if the window is not aligned.
    #[inline]
    pub fn words(self) -> &'a [AtomicU64] {
        let first = self.start.cast::<AtomicU64>();
        // SAFETY: the words are aligned, and lie in memory that is valid for `'a`.
        if first.is_aligned() { unsafe { std::slice::from_raw_parts(first, self.len / 8) } } else { &[] }
    }

    /// Copies as many bytes as both hold from `source`, which may overlap, and returns the count.
    #[inline]
    pub fn copy_from(self, source: Window<'_>) -> usize {
        let len = self.len.min(source.len);
        // SAFETY: both windows are valid for `len` bytes.
        unsafe { copy(source.start, self.start, len) };
        len
    }

    /// Copies as many bytes as both hold from `source`, and returns the count.
    #[inline]
    pub fn write(self, source: &[u8]) -> usize {
        let len = self.len.min(source.len());
        // SAFETY: the slice is readable, and the window writable, for `len` bytes.
        unsafe { copy(source.as_ptr(), self.start, len) };
        len
    }

    /// Copies as many bytes as both hold to `target`, and returns the count.
    #[inline]
    pub fn read(self, target: &mut [u8]) -> usize {
        let len = self.len.min(target.len());
        // SAFETY: the window is readable, and the slice writable, for `len` bytes.
        unsafe { copy(self.start, target.as_mut_ptr(), len) };
        len
    }

    /// Appends the bytes to `target`.
    #[inline]
    pub fn append_to(self, target: &mut Vec<u8>) {
        target.reserve(self.len);
        // SAFETY: the reserved room is writable, and the copy initialises all that the new length covers.
        unsafe {
            copy(self.start, target.as_mut_ptr().add(target.len()), self.len);
            target.set_len(target.len() + self.len);
        }
    }
}

impl<'a> From<&'a mut [u8]> for Window<'a> {
    #[inline]
    fn from(bytes: &'a mut [u8]) -> Self {
        // SAFETY: the exclusive borrow is given up for `'a`.
        unsafe { Self::from_raw(bytes.as_mut_ptr(), bytes.len()) }
    }
}

/// `memmove`, which may write a byte twice or a word in halves, except that scalars move in one access.
///
/// # Safety
/// `from` is readable and `to` writable for `len` bytes.
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    macro_rules! scalar {
        ($plain:ty, $atomic:ty) => {{
            let (from, to) = (from.cast::<$plain>(), to.cast::<$plain>());
            let value = if from.is_aligned() { from.read_volatile() } else { from.read_unaligned() };
            if to.is_aligned() {
                <$atomic>::from_ptr(to).store(value, Relaxed)
            } else {
                to.write_unaligned(value)
            }
        }};
    }
    // SAFETY: the caller vouches for both ranges, and alignment is checked where it is needed.
    unsafe {
        match len {
            8 => scalar!(u64, AtomicU64),
            _ if len > PIECE => copy_long(from, to, len),
            _ if len > Window::COPIED_WITH_NO_CALL => std::ptr::copy(from, to, len),
            33.. => {
                let read = |offset| from.add(offset).cast::<Vector>().read_unaligned();
                let write = |offset, vector| to.add(offset).cast::<Vector>().write_unaligned(vector);
                let vectors = (read(0), read(16), read(len - 32), read(len - 16));
                write(0, vectors.0);
                write(16, vectors.1);
                write(len - 32, vectors.2);
                write(len - 16, vectors.3);
            }
            17.. => in_halves::<Vector>(to, from, len),
            9.. => in_halves::<u64>(to, from, len),
            5.. => in_halves::<u32>(to, from, len),
            4 => scalar!(u32, AtomicU32),
            2 => scalar!(u16, AtomicU16),
            1 => scalar!(u8, AtomicU8),
            3 => in_halves::<u16>(to, from, len),
            0 => {}
        }
    }
}

/// Up to this length, glibc copies with vectors. Beyond it, it may use `rep movsb`.
pub(crate) const PIECE: usize = 2 << 10;

/// On AMD's Zen 3 and 4, `rep movsb` moves 3 GB/s in place of 50 if the target lies less than 32 bytes further into
/// its page than the source does. A buffer from `malloc` and a region are often just so placed.
///
/// # Safety
/// As for [`copy`].
#[inline(never)]
unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) {
    let is_slow = (1..32).contains(&(to.addr().wrapping_sub(from.addr()) % 4096));
    let piece = if is_slow && to.addr().abs_diff(from.addr()) >= len { PIECE } else { len };
    for done in (0..len).step_by(piece) {
        // SAFETY: each piece lies in both ranges, and ranges that overlap are one piece.
        unsafe { std::ptr::copy(from.add(done), to.add(done), piece.min(len - done)) };
    }
}

/// Sixteen bytes that stay in a register. An array of them would pass through the stack.
#[cfg(target_arch = "x86_64")]
pub(crate) type Vector = std::arch::x86_64::__m128i;
#[cfg(not(target_arch = "x86_64"))]
pub(crate) type Vector = u128;

/// Copies a row as a `T` from each of its ends, which spares a short one a call.
///
/// # Safety
/// The row has `width` bytes, which is from the size of a `T` to twice that. Any bytes are a `T`.
#[inline(always)]
pub(crate) unsafe fn in_halves<T>(to: *mut u8, from: *const u8, width: usize) {
    let last = width - size_of::<T>();
    // SAFETY: both ends lie in the row.
    unsafe {
        let ends = (from.cast::<T>().read_unaligned(), from.add(last).cast::<T>().read_unaligned());
        to.cast::<T>().write_unaligned(ends.0);
        to.add(last).cast::<T>().write_unaligned(ends.1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_never_reaches_outside() {
        let mut bytes = [0; 16];
        let window = Window::from(&mut bytes[..]);
        assert_eq!(window.part(16, 0).map(Window::len), Some(0));
        for (offset, len) in [(17, 0), (9, 8), (usize::MAX, 2), (2, usize::MAX)] {
            assert!(window.part(offset, len).is_none(), "{offset} + {len}");
        }
    }

    #[test]
    fn every_length_and_alignment_copies_exactly_its_bytes() {
        let source: Vec<u8> = (1..=80).collect();
        for (offset, len) in (0..8).flat_map(|offset| (0..=70).map(move |len| (offset, len))) {
            let (mut bytes, mut expected) = ([0; 80], [0; 80]);
            assert_eq!(Window::from(&mut bytes[..]).skip(offset).write(&source[1..=len]), len);
            expected[offset..offset + len].copy_from_slice(&source[1..=len]);
            assert_eq!(bytes, expected);
        }
    }

    #[test]
    fn a_long_copy_is_right_at_any_distance_even_within_one_window() {
        for (distance, len) in [(16, 9000), (4096 + 16, 9000), (40_960 + 16, 40_001), (12_288, 4097)] {
            let mut bytes = Vec::from_iter((0..100_000).map(|index| (index % 251) as u8));
            let mut expected = bytes.clone();
            expected.copy_within(..len, distance);
            let window = Window::from(&mut bytes[..]);
            window.skip(distance).copy_from(window.take(len));
            assert!(bytes == expected, "{len} bytes by {distance}");
        }
    }

    #[test]
    fn words_must_be_aligned() {
        let mut bytes = [0; 24];
        let window = Window::from(&mut bytes[..]);
        assert_eq!((0..8).filter(|&offset| window.word(offset).is_some()).count(), 1);
    }
}
