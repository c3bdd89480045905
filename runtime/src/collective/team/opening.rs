//! Finding the channel to a member, which is opened when the two first meet in a step.

use super::channel::{Channel, Outbox};
use super::inbox::{Inbox, SLOT_CAPACITY, WIDE_SLOT_CAPACITY};
use super::session::Session;
use crate::control::teams::Offer;
use crate::{Error, Result};

impl Session<'_> {
    #[inline(always)]
    pub(super) fn find(&self, member: usize) -> Result<usize, usize> {
        self.state.channels.binary_search_by_key(&member, |channel| channel.member)
    }

    /// The indices of the channels to these members, which may be the same one.
    #[inline(always)]
    pub(super) fn channels(&mut self, [to, from]: [usize; 2]) -> Result<[usize; 2]> {
        loop {
            let first = self.find(to);
            match (first, if to == from { first } else { self.find(from) }) {
                (Ok(to), Ok(from)) => return Ok([to, from]),
                _ => self.open([to, from])?,
            }
        }
    }

    /// Makes both offers before it waits for an answer, since the members of a step may form a ring.
    #[cold]
    fn open(&mut self, members: [usize; 2]) -> Result<()> {
        let (team, pool, digest) = (self.team.id, &self.team.pool, self.team.members.digest());
        let mut offered: Vec<(usize, Inbox)> = Vec::new();
        for member in members {
            if self.find(member).is_err() && offered.iter().all(|(other, _)| *other != member) {
                let rank = self.team.members.at(member);
                let inbox @ Inbox { offset, slot_capacity, .. } = pool.take_inbox(rank)?;
                let offer = Offer { region: inbox.region.name(), offset, slot_capacity, digest };
                pool.runtime.progress.enter().with_teams(|teams| teams.make_offer(team, rank, offer));
                offered.push((member, inbox));
            }
        }
        for (member, inbox) in offered {
            let rank = self.team.members.at(member);
            let offer = self.wait_for_offer(rank)?;
            if offer.digest != digest {
                let me = pool.runtime.directory.rank();
                return Err(Error::mismatch(format!(
                    "ranks {me} and {rank} list different members for a team"
                )));
            }
            let slot_capacity = offer.slot_capacity.clamp(SLOT_CAPACITY, WIDE_SLOT_CAPACITY);
            let outbox =
                Outbox { handle: pool.handle(rank, offer.region), offset: offer.offset, slot_capacity };
            let (Ok(index) | Err(index)) = self.find(member);
            self.state.channels.insert(index, Channel::new(member, inbox, outbox, pool.is_near(rank)));
        }
        Ok(())
    }
}
