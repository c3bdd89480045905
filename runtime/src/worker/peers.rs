//! The table of peers. Every operation looks one up, so for a rank that takes two loads and no search.

use std::collections::BTreeMap;

use super::peer::Peer;
use crate::base::party::is_outsider;

#[derive(Default)]
pub(super) struct Peers {
    /// For each rank, its place in `known`, or one beyond it.
    places: Vec<u32>,
    known: Vec<(usize, Peer)>,
    /// These come and go.
    outsiders: BTreeMap<usize, Box<Peer>>,
    /// Takes what is noted of an outsider that has gone.
    nobody: Peer,
}

impl Peers {
    #[inline(always)]
    pub(super) fn get(&self, &rank: &usize) -> Option<&Peer> {
        match self.places.get(rank) {
            Some(&place) => Some(&self.known.get(place as usize)?.1),
            None => self.outsider(rank),
        }
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, &rank: &usize) -> Option<&mut Peer> {
        if rank < self.places.len() { self.rank_mut(rank) } else { self.outsider_mut(rank) }
    }

    /// The same with no call, and so never an outsider.
    #[inline(always)]
    pub(super) fn rank_mut(&mut self, rank: usize) -> Option<&mut Peer> {
        Some(&mut self.known.get_mut(*self.places.get(rank)? as usize)?.1)
    }

    #[inline(never)]
    fn outsider(&self, number: usize) -> Option<&Peer> {
        self.outsiders.get(&number).map(Box::as_ref)
    }

    #[inline(never)]
    fn outsider_mut(&mut self, number: usize) -> Option<&mut Peer> {
        self.outsiders.get_mut(&number).map(Box::as_mut)
    }

    pub(super) fn admit(&mut self, outsider: usize) {
        self.outsiders.insert(outsider, Box::default());
    }

    pub(super) fn forget(&mut self, outsider: usize) {
        self.outsiders.remove(&outsider);
    }

    /// Adds the peer if it is a rank or a guest, and new.
    pub(super) fn meet(&mut self, rank: usize) -> &mut Peer {
        if is_outsider(rank) {
            self.nobody = Peer::default();
            return self.outsiders.get_mut(&rank).map_or(&mut self.nobody, Box::as_mut);
        }
        if self.get(&rank).is_none() {
            self.places.resize(self.places.len().max(rank + 1), u32::MAX);
            self.places[rank] = self.known.len() as u32;
            self.known.push((rank, Peer::default()));
        }
        &mut self.known[self.places[rank] as usize].1
    }

    /// An index that no peer has had.
    pub(super) fn next_index(&self) -> usize {
        self.places.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&usize, &Peer)> {
        let outsiders = self.outsiders.iter().map(|(number, peer)| (number, &**peer));
        self.known.iter().map(|(rank, peer)| (rank, peer)).chain(outsiders)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (&usize, &mut Peer)> {
        let outsiders = self.outsiders.iter_mut().map(|(number, peer)| (number, &mut **peer));
        self.known.iter_mut().map(|(rank, peer)| (&*rank, peer)).chain(outsiders)
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &Peer> {
        self.iter().map(|(_, peer)| peer)
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut Peer> {
        self.iter_mut().map(|(_, peer)| peer)
    }
}
