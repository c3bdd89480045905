//! Teams and the symmetric heap.

pub(crate) mod heap;
pub(crate) mod team;
