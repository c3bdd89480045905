//! What a rank has sent.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use persica::Counters;

use crate::arguments::{given, int, offer};
use crate::boundary::call;
use crate::error::persica_status;
use crate::handle::{in_c, persica_mechanism, persica_transport};
use crate::job::persica_job;

/// This rank's traffic with one rank on one path. Only the library makes one, and may add fields at the end.
#[repr(C)]
pub struct persica_counters {
    /// The next entry of the list, or null.
    pub next: Option<Box<persica_counters>>,
    /// The other rank, which may be this one.
    pub rank: c_int,
    /// The transport between the two.
    pub transport: persica_transport,
    /// What moved the bytes.
    pub mechanism: persica_mechanism,
    /// The puts, gets, signals and atomics that this rank has issued, those inside collective calls too.
    pub operations: u64,
    /// Their bytes, without the gaps of blocks.
    pub bytes: u64,
    /// The bytes that this rank has copied between its GPU and pinned memory, for either rank's operations.
    pub staged_bytes: u64,
    /// How many operations had to wait: for credit, for room in a queue, or at a fence.
    pub stalls: u64,
    /// How often the link to that rank has failed and been connected again. Each of the rank's entries has the same.
    pub failovers: u64,
}

/// Gives a list with one entry for each rank and path that this rank has used, in the order of ranks. It is
/// null if there are none. Loads and stores through `persica_handle_data` are not counted.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_counters_read(
    job: Option<&persica_job>,
    first: Option<&mut MaybeUninit<Option<Box<persica_counters>>>>,
) -> persica_status {
    call(|| {
        let first = given(first, "output")?.write(None);
        *first = given(job, "job")?.0.counters().into_iter().try_rfold(None, |next, counters| {
            let Counters {
                rank,
                transport,
                mechanism,
                operations,
                bytes,
                staged_bytes,
                stalls,
                failovers,
                ..
            } = counters;
            in_c(transport, mechanism).map(|(transport, mechanism)| {
                let rank = int(rank);
                let entry = persica_counters {
                    next,
                    rank,
                    transport,
                    mechanism,
                    operations,
                    bytes,
                    staged_bytes,
                    stalls,
                    failovers,
                };
                Some(Box::new(entry))
            })
        })?;
        Ok(())
    })
}

/// Gives what this rank's CPU has done that a GPU or a NIC does by itself on the best paths: the requests that its
/// streams and kernels have posted to the proxy, and the parts of operations that it has carried out as their
/// target. Either output may be null.
///
/// Order: none. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn persica_job_cpu_work(
    job: Option<&persica_job>,
    host_requests: Option<&mut MaybeUninit<u64>>,
    target_cpu_operations: Option<&mut MaybeUninit<u64>>,
) -> persica_status {
    call(|| {
        let work = given(job, "job")?.0.cpu_work();
        offer(host_requests, work.host_requests);
        offer(target_cpu_operations, work.target_cpu_operations);
        Ok(())
    })
}

/// Frees a whole list, given its first entry.
///
/// Order: none. Threads: alone on the list.
#[unsafe(no_mangle)]
pub extern "C" fn persica_counters_destroy(first: Option<Box<persica_counters>>) {
    // In a loop, since a long list would overflow the stack.
    let mut rest = first;
    while let Some(entry) = rest {
        rest = entry.next;
    }
}
