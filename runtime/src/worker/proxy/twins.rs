//! Names twins, checks those that kernels give, and describes them to a GPU's table.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Proxy;
use crate::base::twin::Tag;
use crate::gpu::layout::{Request, fact};
use crate::gpu::{Description, Job, Room};
use crate::memory::{Cursor, Extent, Owner, Storage};
use crate::worker::{Attachment, Worker};
use crate::{Error, Result, Transport, twin};

/// So many slots rest before one is used again. A call that is under way, or a unit in a ring, names a twin only by
/// its slot, and must not find another there.
const RESTING: usize = 4096;

/// The part of a chain that one GPU runs by itself.
pub(crate) struct Lowered {
    pub(crate) gpu: usize,
    pub(crate) table: Arc<[Job]>,
    pub(crate) room: Room,
    pub(crate) bytes: usize,
    /// Those of [`fact`] that say what the rest of the chain is.
    pub(crate) facts: u64,
    /// The memory that the table names.
    pub(crate) _memory: Vec<Extent>,
}

#[derive(Default)]
pub(super) struct Slots {
    /// For each slot from 1, the id of the twin that has it or had it last, and whether it still has.
    ids: Vec<(u64, bool)>,
    free: VecDeque<u16>,
}

impl Slots {
    pub(super) fn id_in(&self, slot: u16) -> u64 {
        usize::from(slot).checked_sub(1).and_then(|index| self.ids.get(index)).map_or(0, |&(id, _)| id)
    }
}

pub(super) fn size(word: u64) -> usize {
    usize::try_from(word).unwrap_or(usize::MAX)
}

impl Proxy {
    /// The id for the twin of an object with that number. It has no slot if all are taken.
    pub(in crate::worker) fn name(&mut self, tag: Tag, number: u64) -> u64 {
        let Slots { ids, free } = &mut self.slots;
        if let Ok(slot) = u16::try_from(ids.len() + 1) {
            ids.push((tag.id(number, slot), true));
            return tag.id(number, slot);
        }
        let is_erased =
            |&slot: &u16| self.gpus.values().all(|gpu| !gpu.table.has(ids[usize::from(slot) - 1].0));
        let Some(slot) = free.front().copied().filter(|slot| free.len() > RESTING && is_erased(slot)) else {
            return tag.id(number, 0);
        };
        free.pop_front();
        ids[usize::from(slot) - 1] = (tag.id(number, slot), true);
        tag.id(number, slot)
    }

    /// Starts to erase a twin from every GPU's table, and frees its slot.
    pub(in crate::worker) fn forget(&mut self, id: u64) {
        let slot = Tag::slot(id);
        if slot != 0 && self.slots.ids.get(usize::from(slot) - 1) == Some(&(id, true)) {
            self.slots.ids[usize::from(slot) - 1].1 = false;
            self.slots.free.push_back(slot);
            for gpu in self.gpus.values_mut() {
                gpu.table.erase(id);
            }
        }
    }

    /// Enters a twin that still has its slot. Any other id is one that a kernel has made up.
    fn enter(&mut self, gpu: usize, id: u64, description: Description) {
        let is_named = usize::from(Tag::slot(id)).checked_sub(1).and_then(|index| self.slots.ids.get(index));
        if let Some(gpu) = self.gpus.get_mut(&gpu).filter(|_| is_named == Some(&(id, true))) {
            gpu.table.enter(id, description);
        }
    }

    pub(super) fn enter_stream(&mut self, queue: &super::Queue) {
        self.enter(queue.ring.gpu(), queue.id, Description::of_stream(queue.id, queue.ring.address()));
    }
}

impl Worker {
    pub(crate) fn twin_of_region(&mut self, region: u64) -> u64 {
        self.proxy.name(self.tag, region)
    }

    pub(crate) fn forget_twin(&mut self, id: u64) {
        self.proxy.forget(id);
    }

    /// Whether a kernel could still find the twin in its GPU's table.
    pub(crate) fn is_in_a_table(&self, id: u64) -> bool {
        self.proxy.gpus.values().any(|gpu| gpu.table.has(id))
    }

    fn storage_of(&self, twin: twin::Region) -> Result<(u64, &Arc<Storage>)> {
        let region = self.tag.number(twin.id).ok_or_else(|| Error::of_another_job("region's twin"))?;
        Ok((region, self.regions.live(region).ok_or(Error::StaleHandle { rank: self.me, region })?))
    }

    /// The region's number, and `len` bytes or else all the rest.
    pub(super) fn local_of(&self, twin: twin::Region, len: Option<usize>) -> Result<(u64, Extent)> {
        let ((region, storage), offset) = (self.storage_of(twin)?, size(twin.offset));
        let (len, region_len) = (len.unwrap_or(storage.len().saturating_sub(offset)), storage.len());
        let extent = Extent::new(storage, Cursor::dense(offset), len);
        Ok((region, extent.ok_or(Error::OutOfRange { rank: self.me, offset, len, region_len })?))
    }

    pub(super) fn remote_of(&self, twin: twin::Handle, len: usize) -> Result<&Arc<Attachment>> {
        let attachment = self.tag.number(twin.id).and_then(|token| self.attachments.get(&token));
        let attachment = attachment
            .ok_or_else(|| Error::invalid("the handle has been dropped, or belongs to another job"))?;
        attachment.name.check_range(attachment.id.rank, size(twin.offset), len)?;
        if attachment.is_open() { Ok(attachment) } else { Err(attachment.why_closed(self)) }
    }

    pub(super) fn enter_region(&mut self, gpu: usize, twin: twin::Region) -> Result<()> {
        let (_, storage) = self.storage_of(twin)?;
        // A kernel could write whatever it finds mapped, so read-only memory is left to the proxy.
        let is_mapped = storage.gpu() == Some(gpu) && storage.is_writable();
        let mapped = is_mapped.then(|| (storage.address(), Arc::clone(storage) as Owner));
        let guard = if storage.can_vanish_under_a_kernel() { fact::IS_GUARDED } else { 0 };
        let facts = fact::IS_REGION | fact::TAKES_ATOMICS | guard;
        let description =
            Description::new(twin.id, (self.me, storage.is_gpu_signals()), storage.len(), facts, mapped);
        self.proxy.enter(gpu, twin.id, description);
        Ok(())
    }

    pub(super) fn enter_handle(&mut self, gpu: usize, twin: twin::Handle) -> Result<()> {
        let attachment = self.remote_of(twin, 0)?;
        let (mapping, rights) = attachment.mapping(gpu).filter(|_| !attachment.name.is_read_only).unzip();
        let facts = [
            (fact::IS_HANDLE | (u64::from(attachment.skew()) * fact::SKEW_UNIT), true),
            (fact::IS_ON_GPU, attachment.name.on_gpu),
            (fact::IS_NEAR, attachment.transport() == Transport::Shm),
            (fact::TAKES_ATOMICS, rights.is_some_and(|rights| rights.takes_atomics)),
            (fact::IS_GUARDED, rights.is_some_and(|rights| rights.needs_guard)),
        ];
        let facts = facts.into_iter().filter_map(|(bits, holds)| holds.then_some(bits)).sum();
        let mapped = mapping.map(|storage| (storage.address(), storage as Owner));
        let owner = (attachment.id.rank, attachment.is_gpu_signals());
        self.proxy.enter(gpu, twin.id, Description::new(twin.id, owner, attachment.name.len, facts, mapped));
        Ok(())
    }

    /// Enters the region that `request` names, or else its handle, for a kernel that cannot do without.
    pub(super) fn enter_one(&mut self, gpu: usize, Request { local, remote, .. }: &Request) -> Result<()> {
        if local.id != 0 { self.enter_region(gpu, *local) } else { self.enter_handle(gpu, *remote) }?;
        if Tag::slot(local.id | remote.id) == 0 { Err(Error::too_many_twins()) } else { Ok(()) }
    }

    pub(super) fn enter_chain(&mut self, gpu: usize, id: u64) -> Result<()> {
        let (is_near, lowered) = self.inspect_chain(self.tag.number(id).unwrap_or(0))?;
        // A table is always guarded, since its room is used again.
        let facts = fact::IS_CHAIN | fact::IS_GUARDED | if is_near { fact::IS_NEAR } else { 0 };
        let description = match lowered.filter(|lowered| lowered.gpu == gpu) {
            None => Description::new(id, (self.me, false), 0, facts, None),
            Some(lowered) => {
                let mapped = Some((lowered.room.bytes.address(), Arc::clone(lowered) as Owner));
                Description::new(id, (self.me, false), lowered.bytes, facts | lowered.facts, mapped)
                    .with_table(Arc::clone(&lowered.table), lowered.room.bytes.clone())
            }
        };
        self.proxy.enter(gpu, id, description);
        Ok(())
    }
}
