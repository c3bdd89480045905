//! A chain's entries, and the checks on them.

use std::sync::{Arc, OnceLock};

use super::overlap::{self, Write};
use super::planner::{self, Section};
use super::{Chain, OnGpu, lowering, merge};
use crate::api::runtime::Runtime;
use crate::api::transfer::{Direction, Transfer};
use crate::memory::Cursor;
use crate::{Error, LocalBlock, Place, RemoteBlock, Result, Update};

#[derive(Clone, Copy, Debug)]
enum Entry<'a> {
    Transfer(Direction, LocalBlock<'a>, RemoteBlock<'a>),
    Signal(Place<'a>, Update),
    Fence,
}

/// The entries of a [`Chain`], numbered from 0. Nothing is checked until [`prepare`](Self::prepare).
///
/// Between fences, puts and gets are unordered, and no byte may be written twice. Only a signal may be added
/// to more than once.
#[derive(Clone)]
pub struct ChainBuilder<'a> {
    runtime: &'a Arc<Runtime>,
    entries: Vec<Entry<'a>>,
}

impl<'a> ChainBuilder<'a> {
    pub(crate) fn new(runtime: &'a Arc<Runtime>) -> Self {
        Self { runtime, entries: Vec::new() }
    }

    fn push(&mut self, entry: Entry<'a>) -> &mut Self {
        self.entries.push(entry);
        self
    }

    /// Adds a copy from a local span or block to a place or block of a handle.
    pub fn put(&mut self, from: impl Into<LocalBlock<'a>>, to: impl Into<RemoteBlock<'a>>) -> &mut Self {
        self.push(Entry::Transfer(Direction::Put, from.into(), to.into()))
    }

    /// Adds a copy from a place or block of a handle to a local span or block.
    pub fn get(&mut self, from: impl Into<RemoteBlock<'a>>, into: impl Into<LocalBlock<'a>>) -> &mut Self {
        self.push(Entry::Transfer(Direction::Get, into.into(), from.into()))
    }

    /// Adds a signal, which covers every earlier put of the chain to its rank.
    pub fn signal(&mut self, signal: Place<'a>, update: Update) -> &mut Self {
        self.push(Entry::Signal(signal, update))
    }

    /// Makes later puts and signals to each rank land after the earlier ones to that rank.
    ///
    /// In a chain with gets, everything before it completes first. So a chain can pass on what it has got.
    pub fn fence(&mut self) -> &mut Self {
        self.push(Entry::Fence)
    }

    /// Checks the entries, attaches their handles and plans the transfers. It moves no byte.
    ///
    /// An entry that cannot be carried out is named by [`Error::BadEntry`].
    pub fn prepare(&self) -> Result<Chain> {
        self.runtime.check_process()?;
        if self.entries.len() > Chain::MAX_ENTRIES {
            let (count, limit) = (self.entries.len(), Chain::MAX_ENTRIES);
            return Err(Error::invalid(format!("a chain of {count} entries is over the limit of {limit}")));
        }
        let (mut sections, mut first) = (Vec::new(), 0);
        for entries in self.entries.split(|entry| matches!(entry, Entry::Fence)) {
            let section = self.check_section(entries, first)?;
            sections.extend((!section.is_empty()).then_some(section));
            first += entries.len() + 1;
        }
        let (plan, description) = planner::plan(self.runtime, &sections)?;
        let (is_immediate, local) = (plan.peers.is_empty(), plan.local);
        crate::base::threads::ready_for_locks();
        let number = self.runtime.progress.enter().add_chain(plan)?;
        let (twin, runtime) = (OnceLock::new(), Arc::clone(self.runtime));
        let mut chain = Chain { number, plan: description, is_immediate, local, on_gpu: None, twin, runtime };
        if let Some((lowered, blocks, rest)) = lowering::lower(self.runtime, &sections)? {
            chain.on_gpu = Some(OnGpu { gpu: lowered.gpu, blocks, has_rest: !rest.is_empty() });
            let rest = (!rest.is_empty()).then(|| planner::plan(self.runtime, &[rest])).transpose()?;
            self.runtime.progress.enter().lower_chain(
                number,
                Arc::new(lowered),
                rest.map(|(plan, _)| plan),
            )?;
        }
        Ok(chain)
    }

    fn check_section(&self, entries: &[Entry<'a>], first: usize) -> Result<Section<'a>> {
        let (mut section, mut writes) = (Section::default(), Vec::new());
        for (&entry, number) in entries.iter().zip(first..) {
            let mut check = || match entry {
                Entry::Transfer(direction, local, remote) => {
                    let transfer = Transfer::check(self.runtime, direction, local, remote)?;
                    transfer.method()?;
                    let (region, at) = transfer.written();
                    writes.push(Write { entry: number, region, at, len: transfer.len, adds: false });
                    section.transfers.extend((transfer.len > 0).then_some(transfer));
                    Ok(())
                }
                Entry::Signal(place, update) => {
                    place.check_signal(self.runtime)?;
                    let (region, adds) =
                        ((place.handle.rank(), place.handle.name().number), matches!(update, Update::Add(_)));
                    writes.push(Write {
                        entry: number,
                        region,
                        at: Cursor::dense(place.offset),
                        len: size_of::<u64>(),
                        adds,
                    });
                    section.signals.push((place, update));
                    Ok(())
                }
                Entry::Fence => Ok(()),
            };
            check().map_err(|cause| match cause {
                Error::PeerLost { .. } | Error::PeerLeft { .. } | Error::TimedOut { .. } => cause,
                _ => Error::BadEntry { entry: number, cause: Box::new(cause) },
            })?;
        }
        if let Some(clash) = overlap::find(&mut writes) {
            let other_entry = Some(clash.earlier).filter(|&earlier| earlier != clash.later);
            let cause = Error::WrittenTwice { rank: clash.rank, offset: clash.offset, other_entry };
            return Err(Error::BadEntry { entry: clash.later, cause: Box::new(cause) });
        }
        merge::merge(&mut section.transfers);
        Ok(section)
    }
}

impl std::fmt::Debug for ChainBuilder<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(&self.entries).finish()
    }
}
