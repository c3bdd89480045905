//! The team on which a [`Job`](crate::Job) makes its own collective calls: its barrier, and its exchanges of handles.
//!
//! A barrier that times out must still count as an arrival, so this team cannot wait for a member's offer of an inbox.
//! Its channels are known from the start instead: each rank keeps their inboxes, in the same order, in its first
//! region. It ends only with the job, so it closes no channel, and learns of absent members from the job's membership.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::algorithms::Circle;
use super::channel::{Channel, Outbox};
use super::inbox::{self, Inbox, SLOT_CAPACITY};
use super::{Kind, Members, Team, TeamId, algorithms};
use crate::base::clock::Deadline;
use crate::{Error, Handle, Memory, Region, Result};

const INBOX_LEN: usize = inbox::len(SLOT_CAPACITY);

pub(crate) struct JobTeam(Team);

/// How many seats above a member its partners are, in a circle of that size.
fn steps(size: usize) -> BTreeSet<usize> {
    algorithms::distances(size).flat_map(|distance| [distance, size - distance]).collect()
}

impl JobTeam {
    /// To be made before any other region of the job.
    pub(crate) fn new(world: &Team) -> Result<Self> {
        let (me, size, runtime) = (world.rank(), world.size(), &world.pool.runtime);
        // Each circle that this rank is in, with the first of its inboxes.
        let (circles, inbox_count) = match &world.hosts {
            None => (vec![(Circle::spaced((me, size), 1), 0)], steps(size).len()),
            Some(hosts) => {
                let local = hosts.sizes().map(|size| steps(size).len()).max().unwrap_or(0);
                let leaders = hosts.leaders(me, 0).map(|leaders| (leaders, local));
                let circles = [(hosts.local(me), 0)].into_iter().chain(leaders).collect();
                (circles, local + steps(hosts.sizes().count()).len())
            }
        };
        let region = Arc::new(Region::allocate(runtime, inbox_count * INBOX_LEN, Memory::Host)?);

        let mut team = Team::new(&world.pool, TeamId::named("job"), Members::all(size), me);
        team.is_the_jobs = true;
        let channels = &mut team.state.get_mut().channels;
        for (circle, first) in circles {
            let steps = steps(circle.size);
            for ((index, step), inbox) in
                steps.iter().enumerate().zip(Inbox::all_in(&region, SLOT_CAPACITY).skip(first))
            {
                let partner = circle.member((circle.me + step) % circle.size);
                let handle = Arc::new(Handle::unattached(runtime, partner, region.name()));
                // The steps are symmetric, so the partner has this rank as far from the other end of its list.
                let offset = (first + steps.len() - 1 - index) * INBOX_LEN;
                channels.push(Channel::new(
                    partner,
                    inbox,
                    Outbox { handle, offset, slot_capacity: SLOT_CAPACITY },
                    world.pool.is_near(partner),
                ));
            }
        }
        channels.sort_by_key(|channel| channel.member);
        let partners = Vec::from_iter(channels.iter().map(|channel| channel.rank));
        runtime.progress.peek().with_teams(|teams| teams.add_partners(team.id, partners));
        Ok(Self(team))
    }

    pub(crate) fn barrier(&self, timeout: Option<Duration>) -> Result<()> {
        let deadline = timeout.map(Deadline::after).or_else(|| self.0.pool.runtime.limit.begin());
        self.0.run_within(deadline, (Kind::Barrier, 0, 0), |session| {
            algorithms::barrier(session)?;
            self.0.pool.runtime.collectives.store(session.call.number + 1, Ordering::Relaxed);
            Ok(())
        })
    }

    /// Any other collective call.
    pub(crate) fn call<T>(&self, call: impl FnOnce(&Team) -> Result<T>) -> Result<T> {
        let runtime = &self.0.pool.runtime;
        runtime.check_process()?;
        if self.0.state.lock().is_in_a_barrier() {
            let absent = runtime.progress.peek().absent_from(runtime.collectives.load(Ordering::Relaxed));
            return Err(absent.unwrap_or_else(|| {
                Error::invalid("a barrier that timed out has to finish before the next collective call")
            }));
        }
        let outcome = call(&self.0);
        let state = self.0.state.lock();
        if !state.has_failed() {
            runtime.collectives.fetch_max(state.calls, Ordering::Relaxed);
        }
        outcome
    }
}
