//! A process that may have few files or mappings, or may not look into another.
//!
//! `tests/scripts/hosts` has the namespaces, and `tests/scripts/openshmem` the sandboxes and the other limits.

use std::fs::File;
use std::os::fd::AsRawFd;

use persica::{Atomic, Error, Job, Mechanism, Memory, Result, Settings, Until, Update, Wait};
use persica_kernel_shim::memory::Mapping;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::support::{MIB, PATIENCE, assert_fails, assert_holds, payload, sleep_until};
use crate::case;
use crate::harness::{Case, Outcome, Rank, Shared, ptrace, usage};
use crate::paths::Path;

pub const CASES: &[Case] = &[
    case!(any_open_file_limit_is_met_or_named_and_leaves_nothing_open)
        .ranks(&[4 * LIMITS])
        .on(each_local_transport)
        .alone(),
    case!(joining_raises_the_soft_limit_on_open_files).on(each_local_transport).alone(),
    case!(a_rank_with_too_few_files_for_a_link_says_so).ranks(&[4]).on(|path| path.name == "shm").alone(),
    case!(no_path_needs_ptrace).on(|path| path.is_one_of(&["shm", "shm_ring", "tcp"])).alone(),
    case!(a_queue_takes_no_descriptor)
        .on(|path| path.is_one_of(&["shm_ring", "tcp", "lab_strict_nic"]))
        .alone(),
    // Some systems allow more than a test can make.
    case!(the_program_is_left_some_mappings)
        .on(|path| path.name == "shm" && max_map_count() <= 1 << 20)
        .alone(),
];

/// From no spare descriptor up to more than a job of two needs.
const LIMITS: usize = 14;

/// More descriptors than any thread of these jobs polls at once.
const POLLED: usize = 8;

fn each_local_transport(path: &Path) -> bool {
    path.is_one_of(&["shm", "tcp"])
}

/// The lowest free descriptors, held so that whatever is opened next lies above them.
///
/// The limit is on descriptors' numbers. So if a job is joined after this, nothing that it closes late, such as
/// the connection that lost a race, makes room under the limit.
struct SpareFiles(Vec<File>);

#[derive(Clone, Copy, PartialEq)]
enum Limit {
    /// Joining raises this one again.
    Soft,
    /// This one stays for the life of the process.
    Hard,
}

impl SpareFiles {
    fn reserve(count: usize) -> Outcome<Self> {
        // Poll takes no more descriptors than the limit, so some more are held throughout.
        let files = std::iter::repeat_with(|| File::open("/dev/null")).take(POLLED + count);
        Ok(Self(files.collect::<std::io::Result<_>>()?))
    }

    /// Runs `work` with only the reserved descriptors left to open, and gives it the limit.
    fn limit<T>(mut self, kind: Limit, work: impl FnOnce(u64) -> T) -> Outcome<T> {
        let limit = self.0.last().expect("a file").as_raw_fd() as u64 + 1;
        let before = getrlimit(Resource::Nofile);
        let maximum = if kind == Limit::Hard { Some(limit) } else { before.maximum };
        setrlimit(Resource::Nofile, Rlimit { current: Some(limit), maximum })?;
        self.0.truncate(POLLED);
        let outcome = work(limit);
        if kind == Limit::Soft {
            setrlimit(Resource::Nofile, before)?;
        }
        Ok(outcome)
    }
}

fn names_the_limit(error: &Error, limit: u64) -> bool {
    let message = error.to_string();
    message.contains("ulimit -n") && message.split([' ', ',']).any(|word| word == limit.to_string())
}

/// A failed join may take the timeout, so all limits are tried at once, each by two pairs: in one of them it
/// is on rank 0, and in the other on rank 1.
fn any_open_file_limit_is_met_or_named_and_leaves_nothing_open(rank: &Rank) -> Outcome {
    let (pair, spare) = (rank.me / 2, rank.me / 4);
    let invitation = rank.invite(2 * pair..2 * pair + 2, &[("timeout", "2")])?;
    let settings = invitation.settings.clone().expect("a member");
    let before = (usage::open_descriptors(), usage::threads());
    if rank.me % 2 == pair % 2 {
        let (outcome, limit) =
            SpareFiles::reserve(spare)?.limit(Limit::Hard, |limit| (swap_bytes(settings), limit))?;
        match outcome {
            Ok(()) => assert!(spare > 0),
            Err(error) => assert!(spare + 1 < LIMITS && names_the_limit(&error, limit), "{spare}: {error}"),
        }
    } else if let Err(error) = swap_bytes(settings) {
        assert!(error.to_string().contains(&format!("rank {}", pair % 2)), "{spare}: {error}");
    }
    sleep_until(|| Ok((usage::open_descriptors(), usage::threads()) == before));
    Ok(())
}

fn joining_raises_the_soft_limit_on_open_files(rank: &Rank) -> Outcome {
    let invitation = rank.invite(0..rank.size, &[])?;
    let settings = invitation.settings.clone().expect("a member");
    Ok(SpareFiles::reserve(0)?.limit(Limit::Soft, |_| swap_bytes(settings))??)
}

fn swap_bytes(settings: Settings) -> Result<()> {
    let job = Job::join_with(settings)?;
    let (region, other) = (job.alloc(8, Memory::Host)?, 1 - job.rank());
    let (handles, mut queue) = (job.exchange(&region)?, job.queue());
    queue.put_bytes(&payload(job.rank(), 0, 8), handles[other].at(0))?;
    queue.flush()?;
    job.barrier()?;
    assert_holds(&region, 0, &payload(other, 0, 8));
    Ok(())
}

/// A link over shared memory takes one descriptor for its socket, and for a moment another for its rings,
/// which the lower rank makes and the higher one receives.
fn a_rank_with_too_few_files_for_a_link_says_so(rank: &Rank) -> Outcome {
    for spare in [1, 0] {
        for (short, caller) in [(3, 1), (3, 3), (1, 3), (1, 1)] {
            link_with_too_few_files(rank, spare, short, caller)?;
        }
    }
    Ok(())
}

/// Ranks 1 and 3 are not neighbours in the tree, so they have no connection until `caller` needs one.
fn link_with_too_few_files(rank: &Rank, spare: usize, short: usize, caller: usize) -> Outcome {
    /// The only neighbour of either.
    const PARENT: usize = 2;
    let round = format!("{spare}-spare-on-{short}-called-by-{caller}");
    println!("{round}");
    let invitation = rank.invite(0..rank.size, &[("timeout", "2")])?;
    let files = SpareFiles::reserve(spare)?;
    let job = Job::join_with(invitation.settings.clone().expect("a member"))?;
    let region = job.alloc(8, Memory::Host)?;
    let (handles, signal) = (rank.gather(&region.handle()), region.signal(0)?);
    let wait = || signal.wait_with(Until::Equal(1), Wait::new().timeout(PATIENCE)).map(drop);
    let link = || if rank.me == caller { job.attach(&handles[4 - caller]).map(drop) } else { wait() };

    if rank.me == short {
        let (linked, limit) = files.limit(Limit::Soft, |limit| {
            // Announcing takes a descriptor, so the parent does it.
            let linked = job.attach(&handles[PARENT]).and_then(|parent| {
                job.queue().signal(parent.at(0), Update::Set(1))?;
                link()
            });
            (linked, limit)
        })?;
        assert_fails!(linked, ref error if names_the_limit(error, limit));
    } else if rank.me == PARENT {
        wait()?;
        rank.announce(&round);
    } else if rank.me == 4 - short {
        rank.hear(PARENT, &round);
        let error = link().expect_err("there is no link");
        // A rank that cannot even accept the call has no way to say why.
        assert!(error.to_string().contains("ulimit -n") || (spare, caller) == (0, rank.me), "{error}");
        assert!(matches!(error, Error::PeerLost { rank, .. } if rank == short), "{error}");
    }
    rank.meet();
    Ok(())
}

fn no_path_needs_ptrace(rank: &Rank) -> Outcome {
    ptrace::forbid();
    let (Shared { region, handles, .. }, mut queue) = (rank.share(3 * MIB)?, rank.job().queue());
    region.write(0, &payload(rank.me, 0, MIB))?;
    rank.job().barrier()?;
    queue.put(region.span(..MIB), handles[rank.next()].at(MIB))?;
    queue.get(handles[rank.next()].at(0), region.span(2 * MIB..))?;
    queue.flush()?;
    rank.job().barrier()?;
    assert_holds(&region, MIB, &[rank.previous(), rank.next()].map(|from| payload(from, 0, MIB)).concat());
    Ok(())
}

fn a_queue_takes_no_descriptor(rank: &Rank) -> Outcome {
    let (Shared { handles, region: _region, .. }, job) = (rank.share(8)?, rank.job());
    job.queue().get_bytes(handles[rank.next()].at(0), &mut [0; 8])?;
    job.barrier()?;
    let (before, mut queues) = (usage::open_descriptors(), [(); 20].map(|()| job.queue()));
    for (count, queue) in (0_u64..).zip(&mut queues) {
        assert_eq!(queue.fetch_atomic(handles[rank.next()].at(0), Atomic::Add(1))?, count);
    }
    assert!(usage::open_descriptors() <= before);
    Ok(job.barrier()?)
}

fn max_map_count() -> usize {
    let text = std::fs::read_to_string("/proc/sys/vm/max_map_count").expect("the limit on mappings");
    text.trim().parse().expect("a number")
}

fn the_program_is_left_some_mappings(rank: &Rank) -> Outcome {
    let (job, most) = (rank.job(), max_map_count());
    let region = job.alloc(8, Memory::Host)?;
    let handles = job.exchange(&region)?;
    let mut taken = (0..most / 2).map(|_| Mapping::private(1)).collect::<std::io::Result<Vec<_>>>()?;
    let path = handles[rank.next()].path(&region)?;
    assert!(path.mechanism == Mechanism::Relayed && path.reason.contains("vm.max_map_count"), "{path}");
    let mut queue = job.queue();
    queue.put_bytes(&payload(rank.me, 0, 8), handles[rank.next()].at(0))?;
    queue.flush()?;
    job.barrier()?;
    assert_holds(&region, 0, &payload(rank.previous(), 0, 8));

    taken.extend((0..most / 2).map_while(|_| Mapping::private(1).ok()));
    assert!(taken.len() < most - most / 10);
    let refusal = job.alloc(8, Memory::Host).expect_err("there is no room");
    assert!(refusal.to_string().contains("Raise vm.max_map_count"), "{refusal}");
    assert_eq!(refusal.raw_os_error(), Some(libc::ENOMEM));
    Ok(job.barrier()?)
}
