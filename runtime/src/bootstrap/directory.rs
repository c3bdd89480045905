//! What a rank knows of its job once it has joined, or an endpoint of its peers.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use parking_lot::{Mutex, MutexGuard};
use socket2::SockAddr;

use super::card::{Card, Roster};
use super::handshake::Identity;
use super::interfaces::interface_with;
use super::outsiders::Outsiders;
use super::{Address, Channel, cannot_join};
use crate::Result;
use crate::base::party::{LONE_ENDPOINT, Party};
use crate::base::settings::{Secret, Transports};

/// Who is in the job, and where.
#[derive(Debug)]
pub(crate) struct Directory {
    rank: usize,
    pub(super) roster: Roster,
    secret: Secret,
    local_rank: usize,
    is_crowded: bool,
    all_share_memory: bool,
    /// This end's address and the other's in the latest TCP connection to each rank.
    routes: Mutex<BTreeMap<usize, (IpAddr, IpAddr)>>,
    /// Only an endpoint's has these. Its roster has itself alone.
    own_address: Option<Address>,
    outsiders: Mutex<Outsiders>,
}

impl Directory {
    pub(super) fn new(rank: usize, roster: Roster, secret: Secret) -> Result<Self> {
        let cards = &roster.cards;
        let me = cards.get(rank).ok_or_else(|| cannot_join(format!("the roster lacks rank {rank}")))?;
        let neighbours =
            Vec::from_iter(cards.iter().enumerate().filter(|(_, card)| card.kernel == me.kernel));
        Ok(Self {
            local_rank: local_rank(rank, &neighbours),
            is_crowded: is_crowded(me, &neighbours),
            all_share_memory: cards.iter().all(|card| card.shares_memory_with(me)),
            routes: Mutex::default(),
            own_address: None,
            outsiders: Mutex::default(),
            rank,
            roster,
            secret,
        })
    }

    pub(super) fn of_endpoint(self, job: &Self) -> Self {
        let (owner, card) = ((job.job_id(), job.rank()), self.own_card().clone());
        Self { own_address: Some(Address { id: self.job_id(), owner, card }), ..self }
    }

    pub(crate) fn own_address(&self) -> Option<&Address> {
        self.own_address.as_ref()
    }

    pub(crate) fn is_own(&self, address: &Address) -> bool {
        address.id == self.job_id()
    }

    pub(crate) fn outsiders(&self) -> MutexGuard<'_, Outsiders> {
        self.outsiders.lock()
    }

    pub(crate) fn forget_outsider(&self, peer: usize) {
        self.outsiders().forget(peer);
        self.routes.lock().remove(&peer);
    }

    /// This end, as messages name it.
    pub(crate) fn me(&self) -> Party {
        Party(if self.own_address.is_some() { LONE_ENDPOINT } else { self.rank })
    }

    /// Holds at exactly one end of a pair: at the lower rank, or at the endpoint with the lower id.
    pub(crate) fn goes_first(&self, peer: usize) -> bool {
        self.outsiders().address(peer).map_or(self.rank < peer, |address| self.job_id() < address.id)
    }

    fn own_card(&self) -> &Card {
        &self.roster.cards[self.rank]
    }

    fn read_card<T>(&self, peer: usize, read: impl FnOnce(&Card) -> T) -> Option<T> {
        match self.roster.cards.get(peer) {
            Some(card) => Some(read(card)),
            None => self.outsiders().address(peer).map(|address| read(&address.card)),
        }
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

    /// This rank's place among those on the same kernel, by which it takes its GPU and its NICs.
    pub(crate) fn local_rank(&self) -> usize {
        self.local_rank
    }

    pub(crate) fn is_local(&self, rank: usize) -> bool {
        self.roster.cards.get(rank).is_some_and(|card| card.kernel == self.own_card().kernel)
    }

    /// Whether a rank that spins takes CPU time that is needed for work.
    pub(crate) fn is_crowded(&self) -> bool {
        self.is_crowded
    }

    /// Whether `ranks`, of which this is one, are on one host that is crowded. All of them give the same answer.
    pub(crate) fn crowd_one_host(&self, mut ranks: impl Iterator<Item = usize> + Clone) -> bool {
        let cards = &self.roster.cards;
        let Some(first) = ranks.clone().next().and_then(|rank| cards.get(rank)) else { return false };
        let neighbours =
            || Vec::from_iter(cards.iter().enumerate().filter(|(_, card)| card.kernel == first.kernel));
        ranks.all(|rank| self.is_local(rank))
            && if first.quota == self.own_card().quota {
                self.is_crowded
            } else {
                is_crowded(first, &neighbours())
            }
    }

    /// Whether every rank looks reachable through shared memory. Only passing a descriptor proves it.
    pub(crate) fn all_share_memory(&self) -> bool {
        self.all_share_memory
    }

    /// The same for two ranks. Every rank gets the same answer.
    pub(crate) fn share_memory(&self, one: usize, other: usize) -> bool {
        let card = |rank: usize| self.roster.cards.get(rank);
        card(one).zip(card(other)).is_some_and(|(one, other)| one.shares_memory_with(other))
    }

    pub(crate) fn host_name(&self, peer: usize) -> String {
        self.read_card(peer, |card| card.host_name.clone()).unwrap_or_else(|| "an unknown host".into())
    }

    /// The transports that `rank` allows: none, if there is no such rank.
    pub(crate) fn transports(&self, rank: usize) -> Transports {
        self.read_card(rank, |card| card.transports).unwrap_or(Transports::NONE)
    }

    /// Remembers which way a connection to `peer` goes.
    pub(crate) fn note_route(&self, peer: usize, channel: &Channel) {
        // Held, so that no route is noted for an outsider that has been forgotten.
        let outsiders = self.outsiders();
        if let Some(ends) = channel.local_ip().zip(channel.peer_ip())
            && (peer < self.size() || outsiders.address(peer).is_some())
        {
            self.routes.lock().insert(peer, ends);
        }
    }

    /// The address of `peer` that is known to be its own and not some other host's, if there is one.
    pub(super) fn proven_address(&self, peer: usize) -> Option<SockAddr> {
        let (_, theirs) = *self.routes.lock().get(&peer)?;
        self.tcp_addresses(peer)
            .into_iter()
            .find(|address| address.as_socket().is_some_and(|it| it.ip() == theirs))
    }

    /// The interface on which this rank's TCP to `peer` runs, if they have had such a connection.
    pub(crate) fn interface_to(&self, peer: usize) -> Option<String> {
        let (ours, theirs) = *self.routes.lock().get(&peer)?;
        // Between two addresses of one host, the packets take loopback.
        let ip = if ours == theirs { std::net::Ipv4Addr::LOCALHOST.into() } else { ours };
        Some(interface_with(ip).unwrap_or_else(|| ip.to_string()))
    }

    pub(super) fn identity(&self) -> Identity {
        Identity { secret: self.secret.clone(), job_id: self.job_id(), rank: self.rank }
    }

    /// Who this end says that it is in a call to `peer`, and whom it asks for. An outsider is the only rank at its
    /// address, and knows the caller by a number of its own once they have met.
    pub(super) fn credentials(&self, peer: usize) -> (Identity, usize) {
        let outsiders = self.outsiders();
        let Some(address) = outsiders.address(peer) else { return (self.identity(), peer) };
        let rank = outsiders.their_number(peer).unwrap_or(0);
        (Identity { job_id: address.id, rank, ..self.identity() }, 0)
    }

    /// The Unix socket of `peer`, if both ranks can share memory.
    pub(super) fn local_address(&self, peer: usize) -> Option<SockAddr> {
        let address = self.read_card(peer, |card| card.contact.local_address())?;
        address.filter(|_| self.own_card().contact.local_name.is_some())
    }

    pub(super) fn tcp_addresses(&self, peer: usize) -> Vec<SockAddr> {
        let addresses = |card: &Card| card.contact.tcp_addresses(card.shares_network_with(self.own_card()));
        self.read_card(peer, addresses).unwrap_or_default()
    }
}

/// Ranks that see the same GPUs are numbered in a row, and so are those of one container. Taking GPUs in turn then
/// spreads them evenly, whether containers have their own or share the host's.
fn local_rank(rank: usize, neighbours: &[(usize, &Card)]) -> usize {
    let mut firsts = HashMap::new();
    let mut order = Vec::from_iter(neighbours.iter().map(|&(rank, card)| {
        let groups = [(card.gpus, None), (card.gpus, Some(card.network_namespace))];
        (groups.map(|group| *firsts.entry(group).or_insert(rank)), rank)
    }));
    order.sort_unstable();
    order.iter().position(|&(_, other)| other == rank).unwrap_or(0)
}

/// Whether the ranks outnumber the CPUs that they may run on, or those that their control group's quota amounts to.
fn is_crowded(me: &Card, neighbours: &[(usize, &Card)]) -> bool {
    let cards = || neighbours.iter().map(|&(_, card)| card);
    let words = cards().map(|card| card.cpus.len()).max().unwrap_or(0);
    let union = |word: usize| cards().filter_map(|card| card.cpus.get(word)).fold(0u64, |a, b| a | b);
    let cores: usize = (0..words).map(|word| union(word).count_ones() as usize).sum();
    let sharers = cards().filter(|card| card.quota == me.quota).count() as u64;
    neighbours.len() > cores || me.quota.is_some_and(|(_, millicores)| sharers * 1000 > millicores)
}
