//! The fuzz target for the bytes that programs pass between ranks: handles and job ids.

use sha2::{Digest, Sha256};

use super::bytes::{decode, encode};
use crate::JobId;
use crate::bootstrap::fuzzing::{directory, job_id};
use crate::control::RegionName;
use crate::fuzzing::Input;

/// Damage is always noticed. Bytes that are forged, checksum and all, are refused or safe to use.
pub fn handles(input: &[u8]) -> bool {
    let input = &mut Input(input);
    let (directory, is_forged, is_handle) = (directory(2), input.one_in(2), input.one_in(2));
    let name = RegionName { number: 7, len: 4096, on_gpu: true, is_read_only: false };
    let genuine = if is_handle { encode(&directory, name).to_vec() } else { job_id().to_vec() };
    let mut bytes = genuine.clone();
    input.damage(&mut bytes, 2);
    if is_forged && let Some((body, checksum)) = bytes.split_last_chunk_mut::<8>() {
        checksum.copy_from_slice(&Sha256::digest(body)[..8]);
    }
    let is_accepted = if is_handle {
        let decoded = decode(directory.job_id(), &bytes).ok();
        assert!(bytes != genuine || decoded == Some((0, name)));
        decoded.is_some_and(|(rank, name)| {
            assert!(
                name.check_range(rank, name.len, 0).is_ok() && name.check_range(rank, name.len, 1).is_err()
            );
            true
        })
    } else {
        JobId::from_bytes(&bytes).inspect(|id| assert_eq!(id.to_bytes()[..], bytes)).is_ok()
    };
    assert!(is_forged || is_accepted == (bytes == genuine));
    is_accepted
}
