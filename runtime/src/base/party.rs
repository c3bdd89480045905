//! Who is at the other end of a link: a rank of the job, or an *outsider*, which is a peer of an endpoint.
//!
//! Both go by one kind of number, so the data path need not tell them apart.

use std::fmt;

/// Stands for an endpoint that is in no job. Outsiders are numbered from the next, and no number is used twice.
pub(crate) const LONE_ENDPOINT: usize = 1 << 32;

#[inline]
pub(crate) fn is_outsider(number: usize) -> bool {
    number > LONE_ENDPOINT
}

/// Such a number, as messages give it.
#[derive(Clone, Copy)]
pub(crate) struct Party(pub(crate) usize);

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.checked_sub(LONE_ENDPOINT) {
            None => write!(f, "rank {}", self.0),
            Some(0) => f.write_str("this endpoint"),
            Some(id) => write!(f, "peer {id}"),
        }
    }
}
