//! Where an endpoint listens, as bytes that hold no secret.

use serde::{Deserialize, Serialize};

use super::card::Card;
use super::id::fingerprint;
use crate::base::limits::MAX_ADDRESS_LEN;
use crate::{Error, Result};

const MAGIC: [u8; 4] = *b"PRSE";
const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Address {
    /// Random, so that a process that restarts is somebody else.
    pub(super) id: u64,
    /// The job and the rank that its handles name.
    pub(crate) owner: (u64, usize),
    pub(super) card: Card,
}

impl Address {
    pub(crate) fn host_name(&self) -> &str {
        &self.card.host_name
    }

    /// Every version has the magic and the version first, and the checksum last.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        self.seal(VERSION)
    }

    fn seal(&self, version: u32) -> Vec<u8> {
        // Only a sequence of unknown length fails to encode.
        let mut bytes =
            postcard::to_extend(self, [MAGIC, version.to_le_bytes()].concat()).unwrap_or_default();
        bytes.extend(fingerprint(&bytes));
        bytes
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let bad = |problem: &str| {
            Error::invalid(format!("cannot read the address: {problem}. Pass all that `address` has given."))
        };
        if bytes.len() > MAX_ADDRESS_LEN {
            return Err(bad(&format!(
                "it has {} bytes, and no address has over {MAX_ADDRESS_LEN}",
                bytes.len()
            )));
        }
        let rest = bytes.strip_prefix(&MAGIC).ok_or_else(|| bad("it does not start as an address does"))?;
        let is_whole = bytes.split_last_chunk().is_some_and(|(sealed, sum)| *sum == fingerprint(sealed));
        let Some((&version, body)) = rest.split_first_chunk().filter(|_| is_whole) else {
            return Err(bad("it is damaged or cut short"));
        };
        match u32::from_le_bytes(version) {
            VERSION => postcard::from_bytes(body).map_err(|error| bad(&error.to_string())),
            theirs => Err(Error::Version { what: "the address".into(), theirs, ours: VERSION }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::settings::Transports;

    fn address() -> Address {
        Address { id: 7, owner: (8, 9), card: Card::of_this_thread(Transports::ALL) }
    }

    #[test]
    fn any_damage_is_noticed() {
        let good = address().to_bytes();
        assert_eq!(Address::from_bytes(&good).unwrap().owner, (8, 9));
        for at in 0..good.len() {
            let mut flipped = good.clone();
            flipped[at] ^= 1;
            for bytes in [&flipped, &good[..at]] {
                assert!(matches!(Address::from_bytes(bytes), Err(Error::Invalid { .. })), "byte {at}");
            }
        }
    }

    #[test]
    fn another_version_is_named_as_such() {
        let error = Address::from_bytes(&address().seal(VERSION + 1)).unwrap_err();
        assert!(matches!(error, Error::Version { theirs: 2, ours: 1, .. }), "{error}");
    }
}
