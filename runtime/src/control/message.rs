//! What two workers say to each other, apart from moving data.

use serde::{Deserialize, Serialize};

use super::RegionName;
use super::machine::Message;
use super::teams::{TeamId, TeamMessage};
use crate::memory::Export;
use crate::transport::RemoteKey;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ControlMessage {
    Membership(Message),
    /// Asks for a way to a region. The sender is an importer from the grant until it detaches.
    Attach {
        token: u64,
        region: u64,
    },
    /// There is no grant if the region is gone.
    Attached {
        token: u64,
        grant: Option<Grant>,
    },
    /// The region has been dropped: finish what is under way, and detach.
    Retire {
        region: u64,
    },
    /// The sender will not use the region again. If it `is_mapped` there by CUDA IPC, its memory must stay allocated.
    Detach {
        region: u64,
        is_mapped: bool,
    },
    /// The sender has closed such a mapping.
    Unmapped {
        region: u64,
    },
    Team(TeamId, TeamMessage),
    /// The program has received messages of that weight, so as much more may be sent.
    Received {
        weight: usize,
    },
}

/// The ways to a region that its owner offers on one link.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) name: RegionName,
    /// The region's address modulo 8, which decides where its aligned words are.
    pub(crate) skew: u8,
    pub(crate) is_gpu_signals: bool,
    pub(crate) way: Way,
    /// How many descriptors have been passed ahead of the message, whatever the way.
    pub(crate) files: usize,
    /// How the way came about, or why there is no better one.
    pub(crate) reason: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Way {
    /// Its memfd.
    File,
    Gpu(Export),
    Nic(RemoteKey),
    Relay,
}

impl ControlMessage {
    pub(crate) fn encode(&self) -> Vec<u8> {
        // Only a sequence of unknown length fails to encode, and no control message has one.
        postcard::to_allocvec(self).unwrap_or_default()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}
