//! Spreads long transfers over a link's rails and lanes, and keeps the order that a single queue pair would.
//!
//! Frames, short transfers and the end of every long one take the first rail. Rails are not ordered with
//! each other, so:
//!
//! - A signal, fence or flush waits until the other rails are idle and their writes have landed. What is
//!   left to order is then on the first.
//! - After a fence, a write waits to be striped until what came before it on the first rail has landed.

use std::collections::BTreeMap;

use persica_kernel_shim::verbs;

use super::keys::Keys;
use super::nic::MemoryRegions;
use super::rail::{LONGEST_READ, Rail};
use crate::memory::Extent;
use crate::transport::{Release, RemoteAddress};

/// So many bytes stay on the first rail. At 200 Gb/s they take 5 µs, and waiting for another rail about 3.
const UNSTRIPED: usize = 128 << 10;

/// The same where all queue pairs are on one port, and gain only if the fabric has no path as fast as that port.
const UNSTRIPED_ON_ONE_PORT: usize = 1 << 20;

// A read into a staging slot must not be striped, since only the first rail's request numbers say when it is done.
const _: () = assert!(LONGEST_READ <= UNSTRIPED);

/// What the rails after the first are doing. From `DrainWanted` until `Idle` they take no new stripes.
#[derive(PartialEq)]
enum Others {
    Idle,
    Used,
    DrainWanted,
    Draining,
}

pub(super) struct Stripes {
    others: Vec<Rail>,
    state: Others,
    /// The bytes of long transfers that each rail has been given, the first rail's first.
    given: Vec<u64>,
    /// Whether a fence has come since a write was last striped, and the request that flushes what preceded it.
    is_fenced: bool,
    fence_flush: u64,
    /// The peer's regions that have several keys, by the first, each with how often it is attached.
    regions: BTreeMap<u32, (Keys, usize)>,
    unstriped: usize,
    /// Up to this length, the first rail and a region's first key are all that a transfer needs.
    plain: usize,
}

/// The rail whose turn it is, and how many take turns: those that are not far from the memory, if there are any.
fn next_rail(given: &[u64], is_far: impl Fn(usize) -> bool) -> (usize, usize) {
    // The first rail loses ties, since it gets the end of the transfer.
    let next = (0..given.len()).rev().min_by_key(|&number| (is_far(number), given[number])).unwrap_or(0);
    (next, (0..given.len()).filter(|&number| is_far(number) == is_far(next)).count())
}

impl Stripes {
    pub(super) fn new(first: &Rail, others: Vec<Rail>) -> Self {
        let mut stripes = Self {
            unstriped: match others.iter().all(|rail| rail.queue.nic() == first.queue.nic()) {
                _ if others.is_empty() => usize::MAX,
                true => UNSTRIPED_ON_ONE_PORT,
                false => UNSTRIPED,
            },
            given: vec![0; 1 + others.len()],
            others,
            state: Others::Idle,
            is_fenced: false,
            fence_flush: 0,
            regions: BTreeMap::new(),
            plain: 0,
        };
        stripes.review_plain();
        stripes
    }

    pub(super) fn others(&self) -> &[Rail] {
        &self.others
    }

    pub(super) fn others_mut(&mut self) -> &mut [Rail] {
        &mut self.others
    }

    fn review_plain(&mut self) {
        self.plain = if self.regions.values().any(|(keys, _)| keys.is_split()) { 0 } else { self.unstriped };
    }

    pub(super) fn learn(&mut self, first_key: u32, keys: &Keys) {
        if keys.is_split() || !self.others.is_empty() {
            self.regions.entry(first_key).or_insert_with(|| (keys.clone(), 0)).1 += 1;
            self.plain = if keys.is_split() { 0 } else { self.plain };
        }
    }

    pub(super) fn forget(&mut self, first_key: u32) {
        let Some((_, attachments)) = self.regions.get_mut(&first_key) else { return };
        *attachments -= 1;
        if *attachments == 0 && self.regions.remove(&first_key).is_some_and(|(keys, _)| keys.is_split()) {
            self.review_plain();
        }
    }

    #[inline(always)]
    pub(super) fn is_plain(&self, len: usize) -> bool {
        len <= self.plain
    }

    /// Replaces the region's first key in `place` by the one for a rail, and says for how many bytes that holds.
    pub(super) fn locate(&self, rail: usize, place: RemoteAddress) -> (RemoteAddress, usize) {
        let found = self.regions.get(&place.key).and_then(|(keys, _)| keys.at(rail, place.address));
        found.map_or((place, usize::MAX), |(key, run)| (RemoteAddress { key, ..place }, run))
    }

    fn is_striped(&self, len: usize) -> bool {
        len > self.unstriped
    }

    pub(super) fn write(
        &mut self,
        first: &mut Rail,
        from: &mut Extent,
        limit: usize,
        to: RemoteAddress,
        release: Release,
    ) -> usize {
        if !self.is_striped(from.len()) {
            let (to, run) = self.locate(0, to);
            return first.write(from, limit.min(run), to, release);
        }
        if !self.has_passed_fence(first) {
            return 0;
        }
        self.stripe(first, from, to, |rail, share, to, run| {
            // Any request may be its rail's last for this source, so `release` has to hold for each.
            let mut request = share.split_front(limit.min(run).min(rail.max_message));
            rail.write(&mut request, usize::MAX, to, release)
        })
    }

    pub(super) fn read(
        &mut self,
        first: &mut Rail,
        from: RemoteAddress,
        len: usize,
        into: &mut Extent,
    ) -> usize {
        if !self.is_striped(into.len()) {
            let (from, run) = self.locate(0, from);
            return first.read(from, len.min(run), into);
        }
        self.stripe(first, into, from, |rail, share, from, run| rail.read(from, len.min(run), share))
    }

    /// Has the rail whose turn it is post the front of `local`, and returns how many bytes that was.
    fn stripe(
        &mut self,
        first: &mut Rail,
        local: &mut Extent,
        remote: RemoteAddress,
        post: impl FnOnce(&mut Rail, &mut Extent, RemoteAddress, usize) -> usize,
    ) -> usize {
        // Otherwise one queue's stream of stripes would keep another's signal waiting.
        if matches!(self.state, Others::DrainWanted | Others::Draining) && !self.drain(first) {
            return 0;
        }
        let far_rails = MemoryRegions::of(local.storage()).map_or(0, |regions| regions.far_rails);
        let is_far = |number: usize| {
            far_rails >> number.checked_sub(1).map_or(&*first, |other| &self.others[other]).queue.nic() & 1
                == 1
        };
        let (number, among) = next_rail(&self.given, is_far);
        let share = (local.len() / among).max(UNSTRIPED / 2);
        let (remote, run) = self.locate(number, remote);
        let rail = number.checked_sub(1).map_or(first, |other| &mut self.others[other]);
        let count = post(rail, &mut local.clone().split_front(share), remote, run);
        local.advance(count);
        self.given[number] += count as u64;
        if !self.is_striped(local.len()) {
            self.given[0] += local.len() as u64;
        }
        if number > 0 && count > 0 {
            self.state = Others::Used;
        }
        count
    }

    #[inline]
    pub(super) fn fence(&mut self) {
        self.is_fenced = true;
    }

    fn has_passed_fence(&mut self, first: &mut Rail) -> bool {
        if self.is_fenced && first.queue.has_room() {
            self.is_fenced = false;
            self.fence_flush = first.flush();
        }
        !self.is_fenced && first.queue.completed() >= self.fence_flush
    }

    /// Whether any rail but the first may have work under way.
    #[inline]
    pub(super) fn are_busy(&self) -> bool {
        self.state != Others::Idle
    }

    /// Works towards the other rails being idle, with their writes landed, and says whether they are.
    pub(super) fn drain(&mut self, first: &mut Rail) -> bool {
        if self.state == Others::Used {
            self.state = Others::DrainWanted;
        }
        let have_room = || self.others.iter().chain([&*first]).all(|rail| rail.queue.has_room());
        if self.state == Others::DrainWanted && have_room() {
            self.others.iter_mut().for_each(Rail::drain);
            // A fence would flush the first rail next. Doing it now shares the round trip.
            first.flush();
            self.state = Others::Draining;
        }
        if self.state == Others::Draining && self.others.iter().all(Rail::is_idle) {
            self.state = Others::Idle;
        }
        self.state == Others::Idle
    }

    pub(super) fn ring(&mut self) -> verbs::Result<()> {
        self.others.iter_mut().try_for_each(|rail| rail.queue.ring())
    }

    #[inline]
    pub(super) fn collect(&mut self) -> verbs::Result<bool> {
        self.others.iter_mut().try_fold(false, |any, rail| Ok(rail.queue.collect()? || any))
    }
}

#[test]
fn the_rails_nearest_a_gpu_take_turns_at_its_transfers() {
    assert_eq!(next_rail(&[0, 5, 9, 7], |_| false), (0, 4));
    assert_eq!(next_rail(&[0, 5, 9, 7], |rail| rail < 2), (3, 2));
    assert_eq!(next_rail(&[6, 5], |_| true), (1, 2));
}
