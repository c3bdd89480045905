//! The peers that an endpoint knows, and the rule that gives two endpoints one connection.
//!
//! Both may call at once. As between ranks, the one that [goes first](super::Directory::goes_first) decides: it claims
//! the pair for the first connection that it can offer or is offered. Each end tells the other by which number it knows
//! it. A call with a number that is known already has lost such a race. One with a new number comes from an endpoint
//! that has closed its peer and connects again, and makes a new peer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Address;
use crate::base::party::LONE_ENDPOINT;

struct Known {
    address: Arc<Address>,
    is_claimed: bool,
    /// By which it knows this endpoint.
    their_number: Option<usize>,
}

#[derive(Default)]
pub(crate) struct Outsiders {
    known: BTreeMap<usize, Known>,
    /// For each endpoint's id, the peer that connecting to it gives.
    current: BTreeMap<u64, usize>,
}

impl Outsiders {
    /// The peer at `address`, and whether it is new and so has to be called.
    pub(crate) fn introduce(&mut self, address: Address) -> (usize, bool) {
        match self.current.get(&address.id) {
            Some(&number) => (number, false),
            None => (self.add(address), true),
        }
    }

    fn add(&mut self, address: Address) -> usize {
        static NEXT: AtomicUsize = AtomicUsize::new(LONE_ENDPOINT + 1);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        self.current.insert(address.id, number);
        self.known
            .insert(number, Known { address: Arc::new(address), is_claimed: false, their_number: None });
        number
    }

    /// The peer to which a call belongs, unless the pair has another connection.
    pub(super) fn admit(&mut self, address: Address, their_number: usize) -> Option<usize> {
        let current =
            self.current.get(&address.id).and_then(|number| Some((*number, self.known.get(number)?)));
        let number = match current {
            Some((number, Known { is_claimed: false, .. })) => number,
            Some((_, known)) if known.their_number.is_none_or(|known| known == their_number) => return None,
            // A call that has been overtaken may carry last messages, but the newer one stays the peer.
            Some((newer, known)) if known.their_number > Some(their_number) => {
                let id = address.id;
                let number = self.add(address);
                self.current.insert(id, newer);
                number
            }
            _ => self.add(address),
        };
        self.claim(number);
        self.note_their_number(number, their_number);
        Some(number)
    }

    /// True for the one connection that may become the peer's.
    pub(super) fn claim(&mut self, number: usize) -> bool {
        self.known.get_mut(&number).is_some_and(|known| !std::mem::replace(&mut known.is_claimed, true))
    }

    pub(super) fn is_unclaimed(&self, number: usize) -> bool {
        self.known.get(&number).is_some_and(|known| !known.is_claimed)
    }

    pub(super) fn note_their_number(&mut self, number: usize, theirs: usize) {
        if let Some(known) = self.known.get_mut(&number) {
            known.their_number = Some(theirs);
        }
    }

    pub(super) fn their_number(&self, number: usize) -> Option<usize> {
        self.known.get(&number)?.their_number
    }

    pub(crate) fn address(&self, number: usize) -> Option<Arc<Address>> {
        Some(Arc::clone(&self.known.get(&number)?.address))
    }

    /// From now on, connecting to its address makes a new peer.
    pub(crate) fn supersede(&mut self, number: usize) {
        if let Some(known) = self.known.get(&number)
            && self.current.get(&known.address.id) == Some(&number)
        {
            self.current.remove(&known.address.id);
        }
    }

    pub(super) fn forget(&mut self, number: usize) {
        self.supersede(number);
        self.known.remove(&number);
    }
}

impl std::fmt::Debug for Outsiders {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.known.keys()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::settings::Transports;
    use crate::bootstrap::card::Card;

    fn address() -> Address {
        Address { id: 7, owner: (7, 0), card: Card::of_this_thread(Transports::ALL) }
    }

    #[test]
    fn two_calls_that_cross_make_one_peer() {
        let mut offering = Outsiders::default();
        let (number, _) = offering.introduce(address());
        assert!(offering.claim(number));
        assert_eq!(offering.admit(address(), 100), None);
        offering.note_their_number(number, 100);
        assert_eq!(offering.admit(address(), 100), None);

        let mut offered = Outsiders::default();
        let (number, _) = offered.introduce(address());
        assert_eq!(offered.admit(address(), 100), Some(number));
        assert!(!offered.claim(number));
    }

    #[test]
    fn a_call_that_has_been_overtaken_does_not_replace_the_peer() {
        let mut outsiders = Outsiders::default();
        let [new, old] = [101, 100].map(|theirs| outsiders.admit(address(), theirs).unwrap());
        outsiders.forget(old);
        assert_eq!(outsiders.introduce(address()), (new, false));
    }

    #[test]
    fn an_endpoint_that_connects_again_is_a_new_peer() {
        let mut outsiders = Outsiders::default();
        let [old, new] = [100, 101].map(|theirs| outsiders.admit(address(), theirs).unwrap());
        assert_ne!(old, new);
        outsiders.forget(old);
        assert_eq!(outsiders.introduce(address()), (new, false));
        outsiders.forget(new);
        assert!(outsiders.known.is_empty() && outsiders.current.is_empty());
    }
}
