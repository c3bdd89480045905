//! The names of the transports, and sets of them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::values;

/// A way for bytes to travel between two ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transport {
    /// Shared memory, between ranks of one host.
    Shm,
    /// RDMA on InfiniBand or RoCE.
    Verbs,
    /// TCP sockets.
    Tcp,
    /// A provider of libfabric, such as that of AWS's EFA or of Slingshot.
    Libfabric,
}

impl Transport {
    const ALL: [Self; 4] = [Self::Shm, Self::Verbs, Self::Libfabric, Self::Tcp];

    const fn name(self) -> &'static str {
        match self {
            Self::Shm => "shm",
            Self::Verbs => "verbs",
            Self::Tcp => "tcp",
            Self::Libfabric => "libfabric",
        }
    }

    const fn bit(self) -> u8 {
        1 << self as u8
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The transports that a rank allows.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Transports(u8);

impl Transports {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const ALL: Self = Self((1 << Transport::ALL.len()) - 1);

    pub(crate) fn allows(self, transport: Transport) -> bool {
        self.0 & transport.bit() != 0
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let choices = Transport::ALL.map(|transport| (transport.name(), transport.bit()));
        let mut words = text.split([',', ' ', '\t']).filter(|word| !word.is_empty());
        match words.try_fold(0, |bits, word| values::choice(word, &choices).map(|bit| bits | bit))? {
            0 => Err(format!("`{text}` names no transport. The choices are {}.", Self::ALL)),
            bits => Ok(Self(bits)),
        }
    }
}

impl fmt::Display for Transports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let allowed = Transport::ALL.into_iter().filter(|&transport| self.allows(transport));
        f.pad(&allowed.map(Transport::name).collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for Transports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
