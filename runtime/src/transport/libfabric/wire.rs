//! An open endpoint with its buffers. Every request carries the memory that it uses, and so keeps that alive.

#![allow(unsafe_code)]

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use persica_kernel_shim::Window;
use persica_kernel_shim::libfabric::{Domain, Endpoint, Local, Operation, Peer, Remote};
use persica_kernel_shim::socket::Piece;

use super::registration::{register, registration_of};
use super::stream::{HEADER_LEN, Header};
use crate::memory::{Extent, Storage, Usage};
use crate::transport::gather;

/// With its header. It is one packet on EFA, and goes without a rendezvous on the other providers but shm.
pub(super) const MESSAGE_LEN: usize = 8 << 10;

/// The most buffers that one link sends from at once, and for how many links an endpoint has so many.
pub(super) const BUFFERS_A_LINK: usize = 16;
const POOLED_LINKS: usize = 8;

/// Beyond these, the provider keeps a message or has its sender repeat it.
const RECEIVES: usize = 128;

/// The most requests of all links.
const REQUESTS: usize = 4096;

/// Who is told when a request ends.
#[derive(Clone, Copy)]
pub(super) enum Owner {
    Receiver,
    /// With the number of a read or write. Messages have none.
    Link(u64, Option<u64>),
}

pub(super) struct Cargo {
    pub(super) owner: Owner,
    pub(super) memory: Extent,
    /// Whether the memory is one of the buffers for sending.
    pub(super) is_buffer: bool,
}

pub(super) struct Wire {
    free_buffers: Vec<Extent>,
    buffer_count: usize,
    unposted_receives: Vec<Extent>,
    /// Bytes that mean nothing, which peers read and write to test a link or to flush a GPU. So does this rank.
    pub(super) sink: Extent,
    /// After those, whose registrations may be tied to it.
    pub(super) endpoint: Endpoint<Cargo>,
    /// After that, which may write to the buffers until it is closed.
    allocations: Vec<Arc<dyn Any + Send + Sync>>,
    /// Where a message is put together that the provider copies.
    short_message: Vec<u8>,
    peers: BTreeMap<Vec<u8>, Peer>,
    /// Whether the registrations of the rank's regions hold for this endpoint.
    knows_regions: bool,
    domain: Arc<Domain>,
}

impl Wire {
    pub(super) fn open(domain: &Arc<Domain>, peers: usize, knows_regions: bool) -> Result<Self, String> {
        let terms = domain.terms();
        let receives = RECEIVES.min(terms.receive_depth);
        let endpoint = Endpoint::open(domain, peers, receives + REQUESTS.min(terms.transmit_depth))
            .map_err(|error| error.to_string())?;
        let mut sink = Storage::vector(vec![0; size_of::<u64>()]);
        register(domain, endpoint.binding(), &mut sink, Usage::Data)?;
        let mut wire = Self {
            free_buffers: Vec::new(),
            buffer_count: 0,
            unposted_receives: Vec::new(),
            allocations: Vec::from_iter(sink.owner()),
            sink: Extent::front_of(&Arc::new(sink), usize::MAX),
            endpoint,
            short_message: vec![0; terms.max_inject.min(MESSAGE_LEN)],
            peers: BTreeMap::new(),
            knows_regions,
            domain: Arc::clone(domain),
        };
        wire.unposted_receives = wire.allocate(receives)?;
        wire.post_receives()?;
        Ok(wire)
    }

    fn allocate(&mut self, buffers: usize) -> Result<Vec<Extent>, String> {
        let mut storage = Storage::vector(vec![0; buffers * MESSAGE_LEN]);
        register(&self.domain, self.endpoint.binding(), &mut storage, Usage::Local)?;
        self.allocations.extend(storage.owner());
        let mut all = Extent::front_of(&Arc::new(storage), usize::MAX);
        Ok((0..buffers).map(|_| all.split_front(MESSAGE_LEN)).collect())
    }

    /// Makes sure of buffers for so many links, besides the `stranded` ones that links left behind.
    pub(super) fn provide_for(&mut self, links: usize, stranded: usize) -> Result<(), String> {
        while self.buffer_count < BUFFERS_A_LINK * links.min(POOLED_LINKS) + stranded {
            let buffers = self.allocate(BUFFERS_A_LINK)?;
            self.free_buffers.extend(buffers);
            self.buffer_count += BUFFERS_A_LINK;
        }
        Ok(())
    }

    pub(super) fn remote_sink(&self) -> Option<Remote> {
        Some(registration_of(self.sink.storage())?.remote())
    }

    /// Addresses are never removed: with requests under way, libfabric leaves the outcome of that undefined.
    pub(super) fn find_peer(&mut self, name: &[u8]) -> Result<Peer, String> {
        if let Some(&peer) = self.peers.get(name) {
            return Ok(peer);
        }
        let peer = self.endpoint.insert(name).map_err(|error| error.to_string())?;
        self.peers.insert(name.to_vec(), peer);
        Ok(peer)
    }

    /// The longest payload of [`Self::inject`].
    #[inline]
    pub(super) fn max_inject(&self) -> usize {
        self.short_message.len().saturating_sub(HEADER_LEN)
    }

    /// Sends what fits of the pieces with no buffer, and returns how many bytes that is. `None` if there is no room.
    #[inline]
    pub(super) fn inject(
        &mut self,
        header: Header,
        pieces: &[Piece<'_>],
        to: Peer,
    ) -> Result<Option<usize>, String> {
        let room = Window::from(&mut self.short_message[..]);
        room.write(&header.encode());
        let count = gather(room.skip(HEADER_LEN), pieces, 0);
        let is_sent = self.endpoint.inject(&self.short_message[..HEADER_LEN + count], to);
        Ok(is_sent.map_err(|error| error.to_string())?.then_some(count))
    }

    #[inline]
    pub(super) fn take_buffer(&mut self) -> Option<Extent> {
        self.free_buffers.pop()
    }

    /// Starts a request on the first `len` bytes of the cargo's memory, and says whether there was room.
    #[inline]
    pub(super) fn post(&mut self, operation: Operation, cargo: Cargo, len: usize) -> Result<bool, String> {
        let (storage, address, len) =
            (cargo.memory.storage(), cargo.memory.address(), len.min(cargo.memory.run()));
        let local = match registration_of(storage).filter(|_| self.knows_regions) {
            Some(registration) => registration.local(address, len),
            None if storage.on_gpu() || self.domain.terms().needs_local_registration => {
                return Err("its memory is not registered".into());
            }
            None => Local::unregistered(address, len),
        };
        // SAFETY: the cargo keeps the storage alive, and that its registration. No storage is lent as a slice.
        let Err((cargo, error)) = (unsafe { self.endpoint.post(operation, local, cargo) }) else {
            return Ok(true);
        };
        recycle(cargo, &mut self.free_buffers, &mut self.unposted_receives);
        error.map_or(Ok(false), |error| Err(error.to_string()))
    }

    #[inline]
    pub(super) fn post_receives(&mut self) -> Result<(), String> {
        while let Some(memory) = self.unposted_receives.pop()
            && self.post(
                Operation::Receive,
                Cargo { owner: Owner::Receiver, memory, is_buffer: false },
                MESSAGE_LEN,
            )?
        {}
        Ok(())
    }

    /// Shows each request that has ended, with the length of a received message or with its error.
    #[inline]
    pub(super) fn poll(
        &mut self,
        mut ended: impl FnMut(&Cargo, Result<usize, String>),
    ) -> Result<(), String> {
        // Only now, so that the answer to a message has left before its buffer is posted again.
        self.post_receives()?;
        let outcome = self.endpoint.poll(|cargo, outcome| {
            ended(&cargo, outcome.map_err(|error| error.to_string()));
            recycle(cargo, &mut self.free_buffers, &mut self.unposted_receives);
        });
        outcome.map_err(|error| error.to_string())
    }
}

#[inline]
fn recycle(cargo: Cargo, free_buffers: &mut Vec<Extent>, unposted_receives: &mut Vec<Extent>) {
    match cargo.owner {
        Owner::Receiver => unposted_receives.push(cargo.memory),
        Owner::Link(..) if cargo.is_buffer => free_buffers.push(cargo.memory),
        Owner::Link(..) => {}
    }
}
