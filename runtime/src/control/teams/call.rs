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
    Exchange,
    MakeSignals,
    MakeHeap,
    Reduce,
    ReduceScatter,
    MakeGpuTeam,
}

const ORDER: &str = "place in the order of calls";

/// For each kind, its name and what its detail stands for.
const KINDS: [(&str, &str); 14] = [
    ("barrier", ORDER),
    ("broadcast", "root"),
    ("allreduce", "operator or type"),
    ("allgather", "list of lengths"),
    ("all-to-all", ORDER),
    ("heap allocation", "alignment"),
    ("heap release", "offset"),
    ("heap resize", "offset"),
    ("exchange of handles", ORDER),
    ("creation of signals", ORDER),
    ("creation of a heap", ORDER),
    ("reduce", "root, operator or type"),
    ("reduce-scatter", "operator, type or list of lengths"),
    ("creation of a team on GPUs", ORDER),
];

impl Kind {
    /// Whether members compare the whole call. A heap whose books differ would give wrong offsets, and no error.
    #[inline]
    pub(crate) fn is_compared_whole(self) -> bool {
        matches!(self, Self::HeapAlloc | Self::HeapFree | Self::HeapResize)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Call {
    /// How many calls the team has made before.
    pub(crate) number: u64,
    pub(crate) kind: Kind,
    pub(crate) len: usize,
    /// The other arguments that must agree.
    pub(crate) detail: u64,
}

/// A call in 48 bits: 4 of its kind, 31 of its length, and 13 that depend on the rest. Kernels make theirs alike.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Stamp(pub(crate) u64);

/// A shorter length is in the stamp as it is. Any other sets this bit above its remainder by a prime.
const LONG: u64 = 1 << 30;
const LONG_PRIME: u64 = LONG - 35;

impl Stamp {
    pub(crate) fn is_of(self, kind: Kind) -> bool {
        self.0 & 15 == kind as u64
    }

    /// The error of rank `me`, whose call has this stamp, if only that is known of either call.
    #[cold]
    pub(crate) fn mismatch(self, me: usize, other: usize, theirs: Self) -> Error {
        let detail = KINDS.get(self.0 as usize & 15).map_or(ORDER, |(_, detail)| detail);
        mismatch([(me, &self.describe()), (other, &theirs.describe())], detail)
    }

    fn describe(self) -> String {
        let name = KINDS.get(self.0 as usize & 15).map_or("an unknown call", |(name, _)| name);
        match self.0 >> 4 & (2 * LONG - 1) {
            LONG.. => format!("{name} of 1 GiB or more"),
            len => describe(name, len),
        }
    }
}

fn describe(name: &str, len: u64) -> String {
    if len == 0 { name.into() } else { format!("{name} of {len} bytes") }
}

impl std::fmt::Display for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} (call {})", KINDS[self.kind as usize].0, self.number + 1)
    }
}

impl Call {
    #[inline]
    pub(crate) fn stamp(self) -> Stamp {
        // Primes, so that values that differ by a power of two are told apart.
        let rest = self.detail.wrapping_add(self.number.wrapping_mul(1021)) % 8191;
        let len = self.len as u64;
        let len = if len < LONG { len } else { LONG | (len % LONG_PRIME) };
        Stamp(rest << 35 | len << 4 | self.kind as u64)
    }

    fn describe(self) -> String {
        describe(KINDS[self.kind as usize].0, self.len as u64)
    }

    /// The error of rank `me`, which makes this call, on learning that rank `other` makes `theirs`.
    #[cold]
    pub(crate) fn mismatch(self, me: usize, other: usize, theirs: Self) -> Error {
        self.mismatch_with(me, other, &theirs.describe())
    }

    /// The same if only the stamp of the other call is known.
    #[cold]
    pub(crate) fn stamp_mismatch(self, me: usize, other: usize, theirs: Stamp) -> Error {
        let has_same_kind_and_len = (self.stamp().0 ^ theirs.0).trailing_zeros() >= 35;
        self.mismatch_with(
            me,
            other,
            &if has_same_kind_and_len { self.describe() } else { theirs.describe() },
        )
    }

    fn mismatch_with(self, me: usize, other: usize, theirs: &str) -> Error {
        mismatch([(me, &self.describe()), (other, theirs)], KINDS[self.kind as usize].1)
    }
}

fn mismatch([(me, ours), (other, theirs)]: [(usize, &str); 2], detail: &str) -> Error {
    Error::mismatch(if ours == theirs {
        format!("ranks {me} and {other} called {ours} with a different {detail}")
    } else {
        format!("rank {me} called {ours}, and rank {other} {theirs}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_that_differ_in_any_one_bit_have_different_stamps() {
        for len in [0, 4096, 3 << 30, 1 << 40] {
            let call = Call { number: 5, kind: Kind::Broadcast, len, detail: 1 };
            for bit in 0..usize::BITS {
                let theirs = Call { len: len ^ 1 << bit, ..call }.stamp();
                assert!(theirs != call.stamp() && theirs.0 >> 48 == 0, "{len} and bit {bit}");
                assert!(!call.stamp_mismatch(0, 1, theirs).to_string().contains("different root"));
            }
        }
    }
}
