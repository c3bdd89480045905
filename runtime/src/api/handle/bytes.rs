//! A handle as bytes. It names a region and holds no address or key: those are given only on a link that
//! has proved the job's secret.

use sha2::{Digest, Sha256};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::bootstrap::Directory;
use crate::control::RegionName;
use crate::{Error, Handle, Result};

const MAGIC: [u8; 4] = *b"PRSC";
const VERSION: u32 = 1;

/// Every version keeps the magic, the version and the checksum where they are.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Layout {
    magic: [u8; 4],
    version: U32,
    job: U64,
    rank: U64,
    number: U64,
    len: U64,
    on_gpu: u8,
    is_read_only: u8,
    reserved: [u8; 14],
    checksum: [u8; 8],
}

impl Layout {
    fn expected_checksum(&self) -> [u8; 8] {
        let digest = Sha256::digest(&self.as_bytes()[..std::mem::offset_of!(Self, checksum)]);
        std::array::from_fn(|index| digest[index])
    }
}

pub(crate) fn encode(directory: &Directory, name: RegionName) -> [u8; Handle::LEN] {
    seal(VERSION, directory.job_id(), directory.rank(), name)
}

fn seal(version: u32, job: u64, rank: usize, name: RegionName) -> [u8; Handle::LEN] {
    let mut layout = Layout {
        magic: MAGIC,
        version: version.into(),
        job: job.into(),
        rank: (rank as u64).into(),
        number: name.number.into(),
        len: (name.len as u64).into(),
        on_gpu: name.on_gpu.into(),
        is_read_only: name.is_read_only.into(),
        reserved: [0; 14],
        checksum: [0; 8],
    };
    layout.checksum = layout.expected_checksum();
    zerocopy::transmute!(layout)
}

/// The owner's rank and the region's name.
pub(super) fn decode(job: u64, bytes: &[u8]) -> Result<(usize, RegionName)> {
    match read(bytes)? {
        ((theirs, rank), name) if theirs == job => Ok((rank, name)),
        ((theirs, _), _) => Err(Error::BadHandle {
            problem: format!("it belongs to job {theirs:016x}, and this is job {job:016x}"),
        }),
    }
}

/// `owner` is the job and the rank in the peer's address.
pub(super) fn decode_of_peer(owner: (u64, usize), bytes: &[u8]) -> Result<RegionName> {
    let problem =
        "it is another endpoint's, or it is stale since its process has restarted. Ask this peer for its own";
    let (theirs, name) = read(bytes)?;
    if theirs == owner { Ok(name) } else { Err(Error::BadHandle { problem: problem.into() }) }
}

/// With the owner's job and rank.
fn read(bytes: &[u8]) -> Result<((u64, usize), RegionName)> {
    let bad = |problem: String| Error::BadHandle { problem };
    let layout = Layout::read_from_bytes(bytes)
        .map_err(|_| bad(format!("it has {} bytes, and a handle has {}", bytes.len(), Handle::LEN)))?;
    if layout.magic != MAGIC {
        return Err(bad(format!(
            "it starts with {:02x?}, and a handle starts with {MAGIC:02x?}",
            layout.magic
        )));
    }
    let (found, expected) = (layout.checksum, layout.expected_checksum());
    if found != expected {
        return Err(bad(format!(
            "it is damaged: its checksum is {found:02x?} and should be {expected:02x?}"
        )));
    }
    if layout.version != VERSION {
        return Err(Error::Version {
            what: "the handle".into(),
            theirs: layout.version.get(),
            ours: VERSION,
        });
    }
    let size = |value: U64| usize::try_from(value.get()).unwrap_or(usize::MAX);
    let name = RegionName {
        number: layout.number.get(),
        len: size(layout.len),
        on_gpu: layout.on_gpu != 0,
        is_read_only: layout.is_read_only != 0,
    };
    Ok(((layout.job.get(), size(layout.rank)), name))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: RegionName = RegionName { number: 7, len: 4096, on_gpu: true, is_read_only: true };

    #[test]
    fn any_flipped_bit_is_noticed() {
        let good = seal(VERSION, 42, 3, NAME);
        assert_eq!(decode(42, &good), Ok((3, NAME)));
        for bit in 0..8 * Handle::LEN {
            let mut bytes = good;
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(matches!(decode(42, &bytes), Err(Error::BadHandle { .. })), "bit {bit}");
        }
    }

    #[test]
    fn another_version_is_named_as_such() {
        let error = decode(42, &seal(VERSION + 1, 42, 3, NAME)).unwrap_err();
        assert!(matches!(error, Error::Version { theirs: 2, ours: 1, .. }), "{error}");
    }
}
