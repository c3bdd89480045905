//! What operations do to a signal, and what waits want of it.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Error, Result};

/// Signals that Persica lays out lie this far apart, so that their writers do not share a cache line.
pub(crate) const SPACING: usize = 64;

/// What an operation does to a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Update {
    /// Stores the value.
    Set(u64),
    /// Adds the value, wrapping around. Additions from any ranks on any paths are atomic.
    Add(u64),
}

impl Update {
    #[inline]
    pub(crate) fn apply(self, word: &AtomicU64) {
        // Release: whoever sees the new value sees the data before it.
        match self {
            Self::Set(value) => word.store(value, Ordering::Release),
            Self::Add(value) => _ = word.fetch_add(value, Ordering::Release),
        }
    }

    /// As `Update` in `persica.cuh`.
    pub(crate) fn encode(self) -> (u64, u64) {
        match self {
            Self::Set(value) => (0, value),
            Self::Add(value) => (1, value),
        }
    }

    pub(crate) fn decode(how: u64, value: u64) -> Result<Self> {
        let update = [Self::Set(value), Self::Add(value)].into_iter().find(|update| update.encode().0 == how);
        update.ok_or_else(|| Error::invalid(format!("there is no update of kind {how}")))
    }
}

/// What a wait wants of a signal's value, compared without sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Until {
    /// That it is this value or more.
    AtLeast(u64),
    /// That it is this value or less.
    AtMost(u64),
    /// That it is this value.
    Equal(u64),
    /// That it is any other value.
    NotEqual(u64),
}

impl Until {
    #[inline]
    pub(crate) fn holds(self, value: u64) -> bool {
        match self {
            Self::AtLeast(bound) => value >= bound,
            Self::AtMost(bound) => value <= bound,
            Self::Equal(wanted) => value == wanted,
            Self::NotEqual(unwanted) => value != unwanted,
        }
    }

    /// As `Until` in `persica.cuh`.
    pub(crate) fn encode(self) -> (u64, u64) {
        match self {
            Self::AtLeast(value) => (0, value),
            Self::AtMost(value) => (1, value),
            Self::Equal(value) => (2, value),
            Self::NotEqual(value) => (3, value),
        }
    }

    pub(crate) fn decode(how: u64, value: u64) -> Result<Self> {
        let all = [Self::AtLeast, Self::AtMost, Self::Equal, Self::NotEqual].map(|until| until(value));
        let until = all.into_iter().find(|until| until.encode().0 == how);
        until.ok_or_else(|| Error::invalid(format!("there is no comparison of kind {how}")))
    }
}
