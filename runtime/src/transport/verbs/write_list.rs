//! RDMA writes whose addresses and keys are worked out once, for a chain that posts them many times.

use persica_kernel_shim::verbs::{Local, Remote, Write};

use super::Rail;
use crate::memory::{Cursor, Extent};
use crate::transport::RemoteAddress;
use crate::transport::rma::RemoteMemory;

/// A put with more rows than this is not listed: it would keep the NIC busy for longer than the CPU anyway.
const MAX_ROWS: usize = 4096;

pub(crate) struct WriteList {
    pub(super) writes: Vec<Write>,
    pub(super) memory: RemoteMemory,
    /// One for each put, to keep its memory alive.
    sources: Vec<Extent>,
    bytes: u64,
}

impl WriteList {
    pub(crate) fn len(&self) -> usize {
        self.writes.len()
    }

    /// How many puts it stands for, and their bytes.
    pub(crate) fn puts_and_bytes(&self) -> (u64, u64) {
        (self.sources.len() as u64, self.bytes)
    }

    /// The source and destination of one write.
    pub(super) fn row(&self, number: usize) -> Option<(Extent, Remote)> {
        let Write { from, to } = *self.writes.get(number)?;
        Some((self.sources.iter().find_map(|source| source.beside(from.address, from.len as usize))?, to))
    }

    /// Takes over the writes of `later`, if they land in the same kind of memory.
    pub(crate) fn append(&mut self, later: &mut Self) -> bool {
        if self.memory != later.memory {
            return false;
        }
        self.writes.append(&mut later.writes);
        self.sources.append(&mut later.sources);
        self.bytes += later.bytes;
        true
    }

    /// Lists a put to the region at `start`, if it needs no staging slot or gather list.
    pub(super) fn of_put(rail: &Rail, source: &Extent, start: RemoteAddress, mut at: Cursor) -> Option<Self> {
        if source.run() < at.run().min(source.len()) {
            return None;
        }
        let mut rest = source.clone();
        let mut writes = Vec::new();
        while !rest.is_empty() && writes.len() < MAX_ROWS {
            let (key, under_key) = rail.queue.local_key(rest.storage(), rest.address())?;
            let len = rest.run().min(at.run()).min(under_key).min(rail.max_message);
            let from = Local { address: rest.address(), len: len.try_into().ok()?, key };
            writes.push(Write { from, to: start.offset(at.offset()).into() });
            rest.advance(len);
            at.advance(len);
        }
        let bytes = source.len() as u64;
        rest.is_empty().then(|| Self { writes, memory: start.memory, sources: vec![source.clone()], bytes })
    }
}
