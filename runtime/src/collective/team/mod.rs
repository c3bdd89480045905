//! Teams and their collective calls.
//!
//! The [`algorithms`] are written in terms of one step, in which a member sends to one other and receives
//! from one other ([`session`]). Each pair of members that ever meet in a step has a [`channel`]: an
//! [`inbox`] on either side, into which the other writes. Long messages bypass the inbox ([`bulk`]).

mod algorithms;
mod buffer;
mod bulk;
mod call;
mod channel;
mod collectives;
mod inbox;
mod opening;
mod post;
mod reduction;
mod roster;
mod session;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use self::buffer::Buffer;
pub use self::buffer::{Input, Output};
pub(crate) use self::call::{Call, Kind};
use self::post::Post;
pub use self::reduction::{Element, Operator, Reduction};
use self::roster::Roster;
pub(crate) use self::roster::TeamId;
use self::session::State;
use crate::api::handle::RegionName;
use crate::api::member::Member;
use crate::protocol::Completion;
use crate::{Error, Handle, Region, Result};

/// Some of a job's ranks, numbered from 0, that make collective calls together.
///
/// All members make a team's collective calls in the same order, with arguments that agree. Different teams
/// are independent, so different threads may use them at once. A call returns when this member's result is
/// in place and its buffers are free again.
///
/// A call whose arguments are refused has sent nothing. Any other failure, such as the loss of a member or an
/// [`Error::Mismatch`], leaves the output undefined and the team broken: later calls give the same error.
/// Other members may then still write an output that is a span, until its region is dropped.
///
/// A team takes no descriptor, and no memory for members that it has not talked to. Dropping it destroys it,
/// and each member may do that in its own time.
///
/// ```
/// use persica::{Job, Operator, Reduction};
///
/// let job = Job::join()?;
/// let row = job.world().split(job.rank() / 4, job.rank())?;
///
/// let mut sums = [1.0, 0.5];
/// row.allreduce_in_place(&mut sums, Reduction::of::<f64>(Operator::Sum))?;
/// assert_eq!(sums[0], row.size() as f64);
/// # Ok::<(), persica::Error>(())
/// ```
pub struct Team {
    id: TeamId,
    roster: Roster,
    rank: usize,
    /// How many times it has been divided.
    divisions: AtomicU64,
    state: Mutex<State>,
    post: Arc<Post>,
}

impl Team {
    fn new(post: &Arc<Post>, id: TeamId, roster: Roster, rank: usize) -> Self {
        let state = Mutex::new(State::new(&post.member));
        Self { id, roster, rank, divisions: AtomicU64::new(0), state, post: Arc::clone(post) }
    }

    pub(crate) fn world(member: &Arc<Member>) -> Self {
        let (rank, size) = (member.directory.rank(), member.directory.size());
        Self::new(&Post::new(member), TeamId::named("world"), Roster::all(size), rank)
    }

    /// Another team of all ranks. Those made for one `purpose` pair up in the order in which they are made.
    pub(crate) fn of_all(&self, purpose: &str) -> Self {
        let (post, directory) = (&self.post, &self.post.member.directory);
        Self::new(post, post.next_id(TeamId::named(purpose)), Roster::all(directory.size()), directory.rank())
    }

    pub(crate) fn among(&self, ranks: impl IntoIterator<Item = usize>, tag: u64) -> Result<Self> {
        let (roster, me) = (self.roster.select(ranks)?, self.post.member.directory.rank());
        let outsider = || Error::invalid(format!("rank {me} cannot make a team that it is not a member of"));
        let rank = roster.position(me).ok_or_else(outsider)?;
        let id = self.post.next_id(TeamId::named("among").child(roster.digest()).child(tag));
        Ok(Self::new(&self.post, id, roster, rank))
    }

    /// This rank's number in the team.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.roster.len()
    }

    /// The job's number for the member `rank`, if there is such a member.
    #[inline]
    pub fn job_rank(&self, rank: usize) -> Option<usize> {
        (rank < self.size()).then(|| self.roster.at(rank))
    }

    /// The team's number for the job's rank `job_rank`, if that is a member.
    pub fn rank_of(&self, job_rank: usize) -> Option<usize> {
        self.roster.position(job_rank)
    }

    /// Collective: makes a team of the members `ranks`, in that order. Whoever is not among them gets `None`.
    ///
    /// Members may give different lists, such as each its own row, provided that everyone on a list gives
    /// that list. The call sends nothing and does not wait.
    pub fn subset(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Option<Self>> {
        let roster = self.roster.select(ranks)?;
        let id = self.id.child(self.divisions.fetch_add(1, Ordering::Relaxed));
        let rank = roster.position(self.post.member.directory.rank());
        Ok(rank.map(|rank| Self::new(&self.post, id, roster, rank)))
    }

    /// Collective: makes a team of the members that give the same `colour`, in the order of their `key`s and
    /// then of their ranks.
    pub fn split(&self, colour: usize, key: usize) -> Result<Self> {
        let mut choices = vec![[0; 2]; self.size()];
        self.allgather(&[colour, key], choices.as_flattened_mut())?;
        let mut ranks = Vec::from_iter((0..self.size()).filter(|&rank| choices[rank][0] == colour));
        ranks.sort_by_key(|&rank| choices[rank][1]);
        self.subset(ranks)?.ok_or_else(|| Error::mismatch("the members did not all call split"))
    }

    /// Promises that this rank makes no more calls on any other team or on a heap, and has none under way.
    ///
    /// A rank that waits for it in such a call then gets an [`Error::Mismatch`], and does not wait for ever. It
    /// suits a rank that is about to meet the others for the last time.
    pub fn make_last(&self) {
        let progress = &self.post.member.progress;
        let sent = progress.enter().pursue_everything();
        for (rank, last) in sent {
            // A loss is for the next call to report.
            let awaited = || format!("rank {rank} to acknowledge the last messages");
            let _ = progress.wait_for(awaited, |engine| engine.outcome(rank, last, Completion::Remote));
        }
        progress.enter().keep_only_team(self.id);
    }

    /// Collective: like [`Job::exchange`](crate::Job::exchange), with one handle for each member.
    pub fn exchange(&self, region: &Region) -> Result<Vec<Handle>> {
        let member = &self.post.member;
        region.check_job(member)?;
        let mut names = vec![[0; 3]; self.size()];
        self.allgather(&region.name().to_words(), names.as_flattened_mut())?;
        let handle =
            |(rank, name)| Handle::unattached(member, self.roster.at(rank), RegionName::from_words(name));
        Ok(names.into_iter().enumerate().map(handle).collect())
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.state.get_mut().close(&self.post);
        let member = &self.post.member;
        let mut engine = member.progress.enter();
        // The rank may outlive the panic, and then nothing else would tell the others.
        if std::thread::panicking() {
            engine.give_up(
                self.id,
                &Error::PeerLost { rank: member.directory.rank(), cause: "it panicked".into() },
            );
        }
        engine.forget_team(self.id);
    }
}

impl std::fmt::Debug for Team {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Team").field("rank", &self.rank).field("size", &self.size()).finish()
    }
}
