//! The RMA requests that a failed pipe may not have carried out, in terms that any other pipe can take.

use std::borrow::Cow;

use crate::gpu::Staging;
use crate::memory::{Cursor, Extent};
use crate::protocol::keys::Keys;
use crate::protocol::{Across, FlowId, Link, Operation, Reach, Step, Target};
use crate::transport::{Request, Unfinished};

enum Transfer {
    Put(Extent),
    PutBytes(Vec<u8>),
    Get(Extent),
}

struct Entry {
    transfer: Transfer,
    region: u64,
    offset: usize,
    frames_after: u64,
}

#[derive(Default)]
pub(super) struct Redo {
    entries: Vec<Entry>,
    /// The requests that cannot be done again, each with its `frames_after`.
    unrepeatable: Vec<(&'static str, u64)>,
    /// How many bytes of the entry whose turn it is have been issued.
    issued: usize,
}

impl Redo {
    /// `lent` has the gets that the peer answers by RMA writes, each with its region and offset.
    pub(super) fn take_over<'a>(
        &mut self,
        unfinished: Vec<Unfinished>,
        keys: &Keys,
        lent: impl Iterator<Item = (u64, usize, &'a Extent)>,
    ) {
        for Unfinished { request, frames_after } in unfinished {
            let (place, transfer) = match request {
                Request::Write { from, to } => (keys.find(to, from.len(), true), Transfer::Put(from)),
                Request::WriteBytes { bytes, to } => {
                    (keys.find(to, bytes.len(), true), Transfer::PutBytes(bytes))
                }
                Request::Read { from, into } => (keys.find(from, into.len(), false), Transfer::Get(into)),
                Request::Unrepeatable(what) => {
                    self.unrepeatable.push((what, frames_after));
                    continue;
                }
            };
            // A region is forgotten only once all work on it is complete.
            self.entries.extend(place.map(|(region, offset)| Entry {
                transfer,
                region,
                offset,
                frames_after,
            }));
        }
        for (region, offset, into) in lent {
            self.entries.push(Entry {
                transfer: Transfer::Get(into.clone()),
                region,
                offset,
                frames_after: 0,
            });
        }
    }

    /// Leaves out the writes that have landed, given that the peer lacks the last `unread` bytes of frames. The peer
    /// may have been told of those by a signal, and have used their places for something else.
    pub(super) fn keep_what_may_be_missing(&mut self, unread: u64) -> Result<(), String> {
        self.entries
            .retain(|entry| matches!(entry.transfer, Transfer::Get(_)) || entry.frames_after <= unread);
        match self.unrepeatable.iter().find(|&&(_, frames_after)| frames_after <= unread) {
            Some((what, _)) => Err(format!(
                "its connection failed while {what}, and it cannot be known whether that took effect"
            )),
            None => Ok(()),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn restart(&mut self) {
        self.issued = 0;
    }

    pub(super) fn clear(&mut self) {
        *self = Self::default();
    }

    /// Works towards `bridge` having entry `number`, and says whether it has.
    pub(super) fn issue(
        &mut self,
        number: usize,
        keys: &Keys,
        bridge: &mut Link,
        staging: &mut Staging,
    ) -> bool {
        let Entry { ref transfer, region, offset, .. } = self.entries[number];
        let reach = keys.present(region).map_or(Reach::Relay, |region| Reach::Nic(region.start));
        let mut place = Target {
            region,
            on_gpu: false,
            at: Cursor::dense(offset + self.issued),
            reach,
            accumulation: None,
        };
        let operation = match transfer {
            Transfer::Put(from) => Some(Operation::Bytes { from: from.clone(), to: place }),
            Transfer::Get(into) => Some(Operation::Other(Step::Get { from: place, into: into.clone() })),
            Transfer::PutBytes(bytes) => {
                while self.issued < bytes.len() {
                    let count = bridge.put_bytes(FlowId::SHARED, &bytes[self.issued..], &place, staging);
                    if count == 0 {
                        return false;
                    }
                    place.at.advance(count);
                    self.issued += count;
                }
                None
            }
        };
        self.issued = 0;
        // Any two of them may have had a fence between them.
        for operation in operation.into_iter().chain([Operation::Other(Step::Fence(Across::AllDomains))]) {
            bridge.submit(FlowId::SHARED, Cow::Owned(operation), staging);
        }
        true
    }
}
