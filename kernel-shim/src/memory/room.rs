//! Leaves the program some of its mappings and its address space. Without them, its `malloc` fails and ours aborts.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::limits::{Size, reword, status};

/// Enough for a few threads' stacks, and for `malloc` to go on.
const LEAST_SPARE_BYTES: u64 = 16 << 20;

static MAPPINGS: AtomicUsize = AtomicUsize::new(0);

static MAX_MAP_COUNT: LazyLock<usize> = LazyLock::new(|| {
    const KERNELS_DEFAULT: usize = 65_530;
    let text = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap_or_default();
    text.trim().parse().unwrap_or(KERNELS_DEFAULT)
});

/// How much a mapping is needed, and so how much it may take of what is left.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// The call fails without it.
    Required,
    /// There is a slower way.
    Optional,
}

/// Counts one mapping until it is dropped.
#[derive(Debug)]
pub(super) struct Place(());

impl Place {
    pub(super) fn take(len: usize, need: Need, is_private: bool) -> io::Result<Self> {
        let (count, place) = (MAPPINGS.fetch_add(1, Ordering::Relaxed), Self(()));
        let most = *MAX_MAP_COUNT;
        if count >= most - most / if need == Need::Required { 8 } else { 2 } {
            let problem = format!(
                "Persica has {count} mappings, and leaves the program the rest of the {most} that a process may \
                 have. Raise vm.max_map_count, or put many buffers in one region"
            );
            return Err(reword(problem, Errno::NOMEM));
        }
        let leaves_room = |resource, field| {
            let Some(limit) = getrlimit(resource).current else { return true };
            let spare = LEAST_SPARE_BYTES.max(if need == Need::Required { 0 } else { limit / 4 });
            let used = status(field).unwrap_or(0) << 10;
            limit.saturating_sub(used).saturating_sub(spare) >= len as u64
        };
        let limits =
            [(Resource::As, "VmSize:", "address-space", 'v'), (Resource::Data, "VmData:", "data", 'd')];
        // Shared mappings do not count as data.
        let mut limits = limits.into_iter().take(if is_private { 2 } else { 1 });
        match limits.find(|&(resource, field, ..)| !leaves_room(resource, field)) {
            Some((resource, _, name, flag)) => {
                let limit = Size(getrlimit(resource).current.unwrap_or(u64::MAX));
                let problem = format!(
                    "too little would be left of the {name} limit of {limit}. Raise it with `ulimit -{flag}`"
                );
                Err(reword(problem, Errno::NOMEM))
            }
            None => Ok(place),
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        MAPPINGS.fetch_sub(1, Ordering::Relaxed);
    }
}
