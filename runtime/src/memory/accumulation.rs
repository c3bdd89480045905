//! A put that combines its elements with those at its target.
//!
//! On the host, whoever combines holds the region's lock, so the arithmetic can use vector instructions. On a GPU, each
//! element is one atomic.

use std::num::NonZeroU8;
use std::sync::atomic::{AtomicU64, Ordering};

use persica_kernel_shim::Window;

use super::Cursor;
use crate::Operator;
use crate::base::element::sealed::Element as _;
use crate::base::element::{Kernel, code_of, family};

/// The type and the operator, as they travel: their [code](code_of), with the length counted in fours.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Accumulation(NonZeroU8);

impl Accumulation {
    /// The most that is combined under one hold of the lock.
    pub(crate) const AT_ONCE: usize = 64 << 10;

    /// That of a reduction's code, if there is one.
    pub(crate) fn of(code: u64) -> Option<Self> {
        let fours = [4, 8].contains(&(code >> 6)).then_some(code >> 8)?;
        Self::numbered((fours << 6 | code & 63) as u8)
    }

    pub(crate) fn numbered(number: u8) -> Option<Self> {
        NonZeroU8::new(number).map(Self).filter(|accumulation| accumulation.kernel().is_some())
    }

    pub(crate) fn number(self) -> u8 {
        self.0.get()
    }

    pub(crate) fn element_len(self) -> usize {
        4 * usize::from(self.number() >> 6)
    }

    fn family(self) -> u64 {
        (self.number() >> 3 & 7).into()
    }

    fn operator(self) -> Option<Operator> {
        [Operator::Sum, Operator::Min, Operator::Max].into_iter().find(|&it| it as u8 == self.number() & 7)
    }

    pub(crate) fn code(self) -> u64 {
        self.operator().map_or(0, |operator| code_of(self.element_len(), self.family(), operator))
    }

    fn kernel(self) -> Option<Kernel> {
        let kernel = match (self.family(), self.element_len()) {
            (family::UNSIGNED, 4) => u32::kernel,
            (family::UNSIGNED, 8) => u64::kernel,
            (family::SIGNED, 4) => i32::kernel,
            (family::SIGNED, 8) => i64::kernel,
            (family::FLOAT, 4) => f32::kernel,
            (family::FLOAT, 8) => f64::kernel,
            _ => return None,
        };
        kernel(self.operator()?)
    }

    /// Whether the `len` bytes at `at`, in memory that starts at `base`, are whole and aligned elements.
    pub(crate) fn suits(self, base: u64, at: Cursor, len: usize) -> bool {
        let shape = at.pattern.map_or(0, |rows| rows.width.get() | rows.row_pitch | rows.plane_pitch);
        (at.start.wrapping_add(base as usize) | at.position | shape | len).is_multiple_of(self.element_len())
    }

    /// As [`copy`](super::cursor::copy) does, for rows of whole elements.
    pub(crate) fn apply(
        self,
        (to, mut to_at): (Window<'_>, Cursor),
        (from, mut from_at): (Window<'_>, Cursor),
        mut len: usize,
    ) {
        let Some(kernel) = self.kernel() else { return };
        while len > 0 {
            let count = len.min(to_at.run()).min(from_at.run());
            let target = to.skip(to_at.offset()).take(count);
            kernel(target, target, from.skip(from_at.offset()).take(count));
            to_at.advance(count);
            from_at.advance(count);
            len -= count;
        }
    }
}

/// A word of a shared region's header. It names its holder, so that the owner can take it back from a rank that has
/// gone.
#[derive(Clone, Copy)]
pub(crate) struct RegionLock<'a>(pub(super) &'a AtomicU64);

pub(crate) struct Held<'a>(RegionLock<'a>, u64);

impl<'a> RegionLock<'a> {
    const FREE: u64 = 0;

    /// For a thread of that rank, or else for the owner's worker.
    pub(crate) fn try_take(self, rank: Option<usize>) -> Option<Held<'a>> {
        let holder = rank.map_or(u64::MAX, |rank| rank as u64 + 1);
        let take =
            || self.0.compare_exchange(Self::FREE, holder, Ordering::Acquire, Ordering::Relaxed).is_ok();
        (self.0.load(Ordering::Relaxed) == Self::FREE && take()).then(|| Held(self, holder))
    }

    pub(crate) fn take_back_from(self, rank: usize) {
        drop(Held(self, rank as u64 + 1));
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        // A rank that was given up may only have been stopped, and must then not free another's hold.
        let _ = self.0.0.compare_exchange(self.1, RegionLock::FREE, Ordering::Release, Ordering::Relaxed);
    }
}
