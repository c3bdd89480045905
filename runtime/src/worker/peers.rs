//! The table of peers. Every operation looks one up, so that takes two loads and no search.

use super::peer::Peer;

#[derive(Default)]
pub(super) struct Peers {
    /// For each rank, its place in `known`, or one beyond it.
    places: Vec<u32>,
    known: Vec<(usize, Peer)>,
}

impl Peers {
    #[inline(always)]
    pub(super) fn get(&self, &rank: &usize) -> Option<&Peer> {
        Some(&self.known.get(*self.places.get(rank)? as usize)?.1)
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, &rank: &usize) -> Option<&mut Peer> {
        Some(&mut self.known.get_mut(*self.places.get(rank)? as usize)?.1)
    }

    /// Adds the peer if it is new. `rank` is one of the job's, or a guest's index.
    pub(super) fn meet(&mut self, rank: usize) -> &mut Peer {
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
        self.known.iter().map(|(rank, peer)| (rank, peer))
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (&usize, &mut Peer)> {
        self.known.iter_mut().map(|(rank, peer)| (&*rank, peer))
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &Peer> {
        self.iter().map(|(_, peer)| peer)
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut Peer> {
        self.iter_mut().map(|(_, peer)| peer)
    }
}
