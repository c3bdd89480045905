//! What a member believes that the team is doing. Every message carries a digest of it.

use serde::{Deserialize, Serialize};

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Barrier,
    Broadcast,
    Allreduce,
    Allgather,
    AllToAll,
    HeapAlloc,
    HeapFree,
    HeapResize,
}

/// For each kind, its name and what its detail stands for.
const KINDS: [(&str, &str); 8] = [
    ("barrier", "place in the order of calls"),
    ("broadcast", "root"),
    ("allreduce", "operator or type"),
    ("allgather", "list of lengths"),
    ("all-to-all", "place in the order of calls"),
    ("heap allocation", "alignment"),
    ("heap release", "offset"),
    ("heap resize", "offset"),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Call {
    /// How many calls the team has made before.
    pub(crate) number: u64,
    pub(crate) kind: Kind,
    pub(crate) len: usize,
    /// The other arguments that must agree.
    pub(crate) detail: u64,
}

/// A call in 48 bits: 3 of its kind, the low 32 of its length, and 13 that depend on the rest.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Stamp(pub(crate) u64);

impl std::fmt::Display for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} (call {})", KINDS[self.kind as usize].0, self.number + 1)
    }
}

impl Call {
    #[inline]
    pub(crate) fn stamp(self) -> Stamp {
        // A prime, so that details that differ by a power of two are told apart.
        let rest = self.detail.wrapping_add(self.number.wrapping_mul(1021)) % 8191;
        Stamp(rest << 35 | (self.len as u64 & 0xffff_ffff) << 3 | self.kind as u64)
    }

    /// The error of rank `me`, which makes this call, on learning that rank `other` makes `theirs`.
    #[cold]
    pub(crate) fn mismatch(self, me: usize, other: usize, theirs: Stamp) -> Error {
        let describe = |Stamp(bits)| match (KINDS[bits as usize & 7].0, bits >> 3 & 0xffff_ffff) {
            (name, 0) => name.to_owned(),
            (name, len) => format!("{name} of {len} bytes"),
        };
        let (ours, theirs) = (describe(self.stamp()), describe(theirs));
        Error::mismatch(if ours == theirs {
            format!("ranks {me} and {other} called {ours} with a different {}", KINDS[self.kind as usize].1)
        } else {
            format!("rank {me} called {ours}, and rank {other} {theirs}")
        })
    }
}
