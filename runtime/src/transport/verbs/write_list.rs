//! RDMA writes whose addresses and keys are worked out once, for a chain that posts them many times.

use persica_kernel_shim::verbs::{Local, Remote, Write};

use super::{Far, VerbsPipe};
use crate::memory::{Cursor, Extent};

/// A put with more rows than this is not listed: it would keep the NIC busy for longer than the CPU anyway.
const MAX_ROWS: usize = 4096;

pub(crate) struct WriteList {
    pub(super) writes: Vec<Write>,
    pub(super) far: Far,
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

    /// Takes over the writes of `later`, if they land in the same kind of memory.
    pub(crate) fn append(&mut self, later: &mut Self) -> bool {
        if self.far == later.far {
            self.writes.append(&mut later.writes);
            self.sources.append(&mut later.sources);
            self.bytes += later.bytes;
        }
        self.far == later.far
    }
}

impl VerbsPipe {
    /// Lists a put to the region at `start`, if it needs no slot, gather list or other rail.
    pub(crate) fn list(&self, source: &Extent, start: Remote, mut at: Cursor, far: Far) -> Option<WriteList> {
        if !self.stripes.is_plain(source.len()) || source.run() < at.run().min(source.len()) {
            return None;
        }
        let (mut rest, mut writes) = (source.clone(), Vec::new());
        while !rest.is_empty() && writes.len() < MAX_ROWS {
            let (key, under_key) = rest.storage().local_key(self.first.queue.nic(), rest.address())?;
            let len = rest.run().min(at.run()).min(under_key).min(self.first.max_message);
            let from = Local { address: rest.address(), len: len.try_into().ok()?, key };
            writes.push(Write {
                from,
                to: Remote { address: start.address.wrapping_add(at.offset() as u64), ..start },
            });
            rest.advance(len);
            at.advance(len);
        }
        rest.is_empty().then(|| WriteList {
            writes,
            far,
            sources: vec![source.clone()],
            bytes: source.len() as u64,
        })
    }
}
