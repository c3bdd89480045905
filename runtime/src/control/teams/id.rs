//! The name by which the members of a team know it without having talked.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TeamId([u8; 16]);

fn truncated(hash: Sha256) -> [u8; 16] {
    let digest = hash.finalize();
    std::array::from_fn(|index| digest[index])
}

impl TeamId {
    pub(crate) fn named(name: &str) -> Self {
        Self(truncated(Sha256::new_with_prefix(name)))
    }

    pub(crate) fn child(self, number: u64) -> Self {
        Self(truncated(Sha256::new_with_prefix(self.0).chain_update(number.to_le_bytes())))
    }
}
