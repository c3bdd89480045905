//! What a rank knows of its job once it has joined.

use socket2::SockAddr;

use super::cannot_join;
use super::card::{Card, Roster};
use super::handshake::Identity;
use crate::base::settings::{Secret, Transports};
use crate::{Result, Transport};

/// Who is in the job, and where. It never changes.
#[derive(Debug)]
pub(crate) struct Directory {
    rank: usize,
    pub(super) roster: Roster,
    secret: Secret,
    local_rank: usize,
    local_size: usize,
    cores_nearby: usize,
    all_share_memory: bool,
}

impl Directory {
    pub(super) fn new(rank: usize, roster: Roster, secret: Secret) -> Result<Self> {
        let cards = &roster.cards;
        let me = cards.get(rank).ok_or_else(|| cannot_join(format!("the roster lacks rank {rank}")))?;
        let is_neighbour = |card: &&Card| card.kernel == me.kernel;
        let neighbours: Vec<_> = cards.iter().filter(is_neighbour).collect();

        let words = neighbours.iter().map(|card| card.cpus.len()).max().unwrap_or(0);
        let union = |word| neighbours.iter().filter_map(|card| card.cpus.get(word)).fold(0u64, |a, b| a | b);
        let can_share = |card: &Card| card.transports.allows(Transport::Shm) && card.shares_network_with(me);
        Ok(Self {
            local_rank: cards.iter().take(rank).filter(is_neighbour).count(),
            local_size: neighbours.len(),
            cores_nearby: (0..words).map(|word: usize| union(word).count_ones() as usize).sum(),
            all_share_memory: cards.iter().all(can_share),
            rank,
            roster,
            secret,
        })
    }

    pub(crate) fn rank(&self) -> usize {
        self.rank
    }

    pub(crate) fn size(&self) -> usize {
        self.roster.cards.len()
    }

    /// Random, the same on every rank, and never zero.
    pub(crate) fn job_id(&self) -> u64 {
        self.roster.job_id
    }

    /// This rank's place among those on the same kernel.
    pub(crate) fn local_rank(&self) -> usize {
        self.local_rank
    }

    /// The number of ranks on the same kernel, this one included.
    pub(crate) fn local_size(&self) -> usize {
        self.local_size
    }

    pub(crate) fn is_local(&self, rank: usize) -> bool {
        self.roster.cards.get(rank).is_some_and(|card| card.kernel == self.roster.cards[self.rank].kernel)
    }

    /// The number of CPUs on which the ranks of this kernel may run, between them.
    pub(crate) fn cores_nearby(&self) -> usize {
        self.cores_nearby
    }

    /// Whether every rank looks reachable through shared memory. Only passing a descriptor proves it.
    pub(crate) fn all_share_memory(&self) -> bool {
        self.all_share_memory
    }

    /// The same for two ranks. Every rank gets the same answer.
    pub(crate) fn share_memory(&self, one: usize, other: usize) -> bool {
        let card =
            |rank: usize| self.roster.cards.get(rank).filter(|card| card.transports.allows(Transport::Shm));
        card(one).zip(card(other)).is_some_and(|(one, other)| one.shares_network_with(other))
    }

    pub(crate) fn host_name(&self, rank: usize) -> &str {
        self.roster.cards.get(rank).map_or("an unknown host", |card| &card.host_name)
    }

    /// The transports that `rank` allows: none, if there is no such rank.
    pub(crate) fn transports(&self, rank: usize) -> Transports {
        self.roster.cards.get(rank).map_or(Transports::NONE, |card| card.transports)
    }

    pub(super) fn identity(&self) -> Identity {
        Identity { secret: self.secret.clone(), job_id: self.job_id(), rank: self.rank }
    }

    /// The Unix socket of `peer`, if both ranks allow shared memory.
    pub(super) fn local_address(&self, peer: usize) -> Option<SockAddr> {
        let address = self.roster.cards.get(peer)?.contact.local_address();
        address.filter(|_| self.transports(self.rank).allows(Transport::Shm))
    }

    pub(super) fn tcp_addresses(&self, peer: usize) -> Vec<SockAddr> {
        let me = &self.roster.cards[self.rank];
        let card = self.roster.cards.get(peer);
        card.map(|card| card.contact.tcp_addresses(card.shares_network_with(me))).unwrap_or_default()
    }
}
