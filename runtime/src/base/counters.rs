//! What this rank has sent to each other one, and by what means.
//!
//! Counting takes no lock of its own: the worker counts under its lock, and each queue has its own table.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::{Mechanism, Transport};

/// This rank's traffic with one rank on one path, from [`Job::counters`](crate::Job::counters).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// The other rank, which may be this one.
    pub rank: usize,
    /// The transport between the two.
    pub transport: Transport,
    /// What moved the bytes.
    pub mechanism: Mechanism,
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

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rank, transport, mechanism, operations, bytes, staged_bytes, stalls, failovers } = self;
        write!(f, "rank {rank}, {mechanism} over {transport}: {operations} operations, {bytes} bytes, ")?;
        write!(f, "{staged_bytes} staged here, {stalls} stalls")?;
        if *failovers > 0 { write!(f, ", {failovers} failovers") } else { Ok(()) }
    }
}

/// What this rank's CPU has done that a GPU or a NIC does by itself on the best paths, from
/// [`Job::cpu_work`](crate::Job::cpu_work).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CpuWork {
    /// The requests that this rank's streams and kernels have posted to its proxy.
    pub host_requests: u64,
    /// The parts of puts, gets, signals and atomics that it has carried out as their target.
    pub target_cpu_operations: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Count {
    operations: u64,
    bytes: u64,
    pub(crate) stalls: u64,
}

impl Count {
    #[inline(always)]
    pub(crate) fn add(&mut self, len: usize) {
        self.add_many(1, len as u64);
    }

    #[inline(always)]
    pub(crate) fn add_many(&mut self, operations: u64, bytes: u64) {
        self.operations = self.operations.wrapping_add(operations);
        self.bytes = self.bytes.wrapping_add(bytes);
    }
}

const MECHANISMS: [Mechanism; 5] =
    [Mechanism::SharedMemory, Mechanism::CudaIpc, Mechanism::Rdma, Mechanism::Relayed, Mechanism::Staged];

/// What one link has carried.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    counts: [Count; MECHANISMS.len()],
    pub(crate) staged_bytes: u64,
    /// The peer's requests that this rank has taken.
    pub(crate) served: u64,
    pub(crate) failovers: u64,
}

impl Traffic {
    #[inline(always)]
    pub(crate) fn by(&mut self, mechanism: Mechanism) -> &mut Count {
        &mut self.counts[mechanism as usize]
    }
}

/// One queue's operations and bytes on shared memory, by rank. Only that queue writes them.
#[derive(Clone, Default)]
pub(crate) struct Stores(Arc<[[AtomicU64; 2]]>);

impl Stores {
    /// False if the table does not reach that far.
    #[inline(always)]
    pub(crate) fn try_add(&self, rank: usize, len: usize) -> bool {
        let Some([operations, bytes]) = self.0.get(rank) else { return false };
        operations.store(operations.load(Relaxed).wrapping_add(1), Relaxed);
        bytes.store(bytes.load(Relaxed).wrapping_add(len as u64), Relaxed);
        true
    }

    fn count_into(&self, totals: &mut Totals) {
        for (rank, [operations, bytes]) in self.0.iter().enumerate() {
            let (operations, bytes) = (operations.load(Relaxed), bytes.load(Relaxed));
            totals.add_stores(rank, Count { operations, bytes, stalls: 0 });
        }
    }
}

/// The tables of a job's queues, and the sums of those that have been given back.
#[derive(Default)]
pub(crate) struct Ledger {
    tables: BTreeMap<usize, Stores>,
    closed: Totals,
}

impl Ledger {
    /// A table that reaches `rank`.
    pub(crate) fn open(&mut self, rank: usize) -> Stores {
        let table = Stores((0..(rank + 1).next_power_of_two()).map(|_| Default::default()).collect());
        self.tables.insert(table.0.as_ptr().addr(), table.clone());
        table
    }

    pub(crate) fn close(&mut self, table: &Stores) {
        if let Some(table) = self.tables.remove(&table.0.as_ptr().addr()) {
            table.count_into(&mut self.closed);
        }
    }

    pub(crate) fn totals(&self) -> Totals {
        let mut totals = self.closed.clone();
        self.tables.values().for_each(|table| table.count_into(&mut totals));
        totals
    }
}

/// By rank and mechanism.
#[derive(Clone, Default)]
pub(crate) struct Totals {
    counters: BTreeMap<(usize, usize), Counters>,
    failovers: BTreeMap<usize, u64>,
}

impl Totals {
    pub(crate) fn add_stores(&mut self, rank: usize, count: Count) {
        self.add((rank, Transport::Shm, Mechanism::SharedMemory), count, 0);
    }

    pub(crate) fn add_traffic(&mut self, rank: usize, transport: Transport, traffic: &Traffic) {
        *self.failovers.entry(rank).or_default() += traffic.failovers;
        for mechanism in MECHANISMS {
            let staged_bytes = if mechanism == Mechanism::Staged { traffic.staged_bytes } else { 0 };
            self.add((rank, transport, mechanism), traffic.counts[mechanism as usize], staged_bytes);
        }
    }

    fn add(
        &mut self,
        (rank, transport, mechanism): (usize, Transport, Mechanism),
        count: Count,
        staged: u64,
    ) {
        if count == Count::default() && staged == 0 {
            return;
        }
        let none = Counters {
            rank,
            transport,
            mechanism,
            operations: 0,
            bytes: 0,
            staged_bytes: 0,
            stalls: 0,
            failovers: 0,
        };
        let sum = self.counters.entry((rank, mechanism as usize)).or_insert(none);
        sum.operations = sum.operations.wrapping_add(count.operations);
        sum.bytes = sum.bytes.wrapping_add(count.bytes);
        sum.staged_bytes += staged;
        sum.stalls += count.stalls;
    }

    pub(crate) fn into_list(self) -> Vec<Counters> {
        let failovers = |rank| self.failovers.get(&rank).copied().unwrap_or(0);
        self.counters.values().map(|&sum| Counters { failovers: failovers(sum.rank), ..sum }).collect()
    }
}
