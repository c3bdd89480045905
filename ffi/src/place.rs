//! The two ends of an operation, each a pair of words so that it travels in registers.
//!
//! The header's inline functions put a region or a handle in `owner`, so that much is ABI. A member of a set
//! of signals is told apart by the lowest bit of `owner`, and is looked up only when it is used, so a wrong
//! index is reported by the call that has a status to return.

use std::ffi::{c_int, c_void};

use persica::{Block, LocalBlock, Place, Region, RemoteBlock, Signal, Span, twin};

use crate::arguments::{self, given};
use crate::block::persica_shape;
use crate::error::{Result, invalid};
use crate::handle::persica_handle;
use crate::region::persica_region;
use crate::signal::persica_signals;

const IN_SIGNALS: usize = 1;

/// A place in this rank's memory, from `persica_region_at` or `persica_signals_get`. Its fields are private.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct persica_local {
    owner: *const c_void,
    position: usize,
}

/// A place in any rank's memory, from `persica_handle_at` or `persica_signals_on`. Its fields are private.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct persica_remote {
    owner: *const c_void,
    position: usize,
}

fn mark(signals: *const persica_signals) -> *const c_void {
    signals.map_addr(|address| address | IN_SIGNALS).cast()
}

#[inline(always)]
fn is_marked(owner: *const c_void) -> bool {
    owner.addr() & IN_SIGNALS != 0
}

/// The object that a place's `owner` stands for.
#[inline(always)]
fn object<'a, T>(owner: *const c_void, what: &'static str) -> Result<&'a T> {
    // SAFETY: places come only from C, which keeps what they name alive during a call. The mark and the type
    // of the place together say what `T` is.
    given(unsafe { owner.cast::<T>().as_ref() }, what)
}

/// The same for a region or a handle, with no failure recorded.
#[inline(always)]
fn plain<'a, T>(owner: *const c_void) -> Option<&'a T> {
    // SAFETY: as in `object`.
    if is_marked(owner) { None } else { unsafe { owner.cast::<T>().as_ref() } }
}

fn signals<'a>(owner: *const c_void) -> Result<&'a persica_signals> {
    object(owner.map_addr(|address| address & !IN_SIGNALS), "signals")
}

impl persica_local {
    pub(crate) fn in_signals(signals: *const persica_signals, index: usize) -> Self {
        Self { owner: mark(signals), position: index }
    }

    #[inline(always)]
    fn region<'a>(self) -> Result<&'a Region> {
        if is_marked(self.owner) {
            return Err(invalid("the local end of a transfer is in a region, not in a set of signals"));
        }
        Ok(&object::<persica_region>(self.owner, "region")?.0)
    }

    #[inline(always)]
    pub(crate) fn span<'a>(self, len: usize) -> Result<Span<'a>> {
        // The span's length wraps back, and the operation refuses it.
        Ok(self.region()?.span(self.position..self.position.wrapping_add(len)))
    }

    #[inline(always)]
    pub(crate) fn plain_region<'a>(self) -> Option<&'a persica_region> {
        plain(self.owner)
    }

    /// In the region, if the place is in one.
    #[inline(always)]
    pub(crate) fn offset(self) -> usize {
        self.position
    }

    pub(crate) fn block<'a>(self, shape: persica_shape) -> Result<LocalBlock<'a>> {
        Ok(self.region()?.block(shape.at(self.position)))
    }

    #[inline]
    pub(crate) fn signal<'a>(self) -> Result<Signal<'a>> {
        Ok(if is_marked(self.owner) {
            signals(self.owner)?.0.get(self.position)
        } else {
            self.region()?.signal(self.position)
        }?)
    }

    pub(crate) fn twin(self) -> Result<twin::Region> {
        Ok(if is_marked(self.owner) { self.signal()?.twin() } else { self.region()?.twin(self.position) })
    }
}

impl persica_remote {
    pub(crate) fn in_signals(signals: *const persica_signals, rank: c_int, index: usize) -> Self {
        // No set has 2³² signals, which would take 256 GiB.
        let index = index.min(u32::MAX as usize);
        Self { owner: mark(signals), position: index << u32::BITS | rank.cast_unsigned() as usize }
    }

    /// For a signal or an atomic.
    #[inline(always)]
    pub(crate) fn word<'a>(self) -> Result<Place<'a>> {
        if !is_marked(self.owner) {
            return self.place();
        }
        let (rank, index) = ((self.position as u32).cast_signed(), self.position >> u32::BITS);
        Ok(signals(self.owner)?.0.on(arguments::rank(rank)?, index)?)
    }

    /// For a transfer.
    #[inline(always)]
    pub(crate) fn place<'a>(self) -> Result<Place<'a>> {
        Ok(self.handle()?.0.at(self.position))
    }

    #[inline(always)]
    pub(crate) fn plain_handle<'a>(self) -> Option<&'a persica_handle> {
        plain(self.owner)
    }

    /// In the handle's region, if the place is in one.
    #[inline(always)]
    pub(crate) fn offset(self) -> usize {
        self.position
    }

    pub(crate) fn block<'a>(self, shape: persica_shape) -> Result<RemoteBlock<'a>> {
        Ok(self.handle()?.0.block(shape.at(self.position)))
    }

    #[inline(always)]
    fn handle<'a>(self) -> Result<&'a persica_handle> {
        if is_marked(self.owner) {
            return Err(invalid("the remote end of a transfer is in a handle, not in a set of signals"));
        }
        object(self.owner, "handle")
    }
}

impl persica_shape {
    fn at(self, offset: usize) -> Block {
        Block::new(offset, self.width).rows(self.rows, self.row_pitch).planes(self.planes, self.plane_pitch)
    }
}
