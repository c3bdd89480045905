//! Teams and their collective calls.
//!
//! The [`algorithms`] are written in terms of one step, in which a member sends to one other and receives
//! from one other ([`session`]). Each pair of members that ever meet in a step has a [`channel`]: an
//! [`inbox`] on either side, into which the other writes. Long messages bypass the inbox ([`bulk`]).

mod algorithms;
mod bulk;
mod channel;
mod collective;
mod collectives;
mod gpu;
mod inbox;
mod interruption;
mod members;
mod of_job;
mod opening;
mod pending;
mod pool;
mod session;
mod sharing;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use self::algorithms::Hosts;
pub use self::collective::Collective;
pub use self::gpu::GpuTeam;
use self::members::Members;
pub(crate) use self::of_job::JobTeam;
use self::pending::Background;
pub use self::pending::Pending;
use self::pool::Pool;
use self::session::State;
use crate::api::buffer::Buffer;
use crate::api::runtime::Runtime;
use crate::api::standing_limit::StandingLimit;
pub(crate) use crate::control::teams::Kind;
use crate::control::teams::{Call, TeamId};
use crate::{Error, Reduction, Result, Wait};

/// So many stores to other cores take less time than the rounds that they save.
const FEW: usize = 8;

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
    members: Members,
    rank: usize,
    hosts: Option<Hosts>,
    /// Whether it has from three to [`FEW`] members, and they share memory.
    is_few_on_one_host: bool,
    /// Whether its members take turns on the CPUs of one host, so that only the sum of their work counts.
    is_crowd: bool,
    /// Whether it is the [`JobTeam`].
    is_the_jobs: bool,
    /// How many times it has been divided.
    divisions: AtomicU64,
    limit: StandingLimit,
    background: Background,
    state: Mutex<State>,
    pool: Arc<Pool>,
}

impl Team {
    fn new(pool: &Arc<Pool>, id: TeamId, members: Members, rank: usize) -> Self {
        let state = Mutex::new(State::new(&pool.runtime));
        let directory = &pool.runtime.directory;
        let hosts = Hosts::new(members.len(), |one, other| {
            directory.share_memory(members.at(one), members.at(other))
        });
        let is_few_on_one_host = (3..=FEW).contains(&members.len())
            && hosts.is_none()
            && directory.share_memory(members.at(0), members.at(1));
        Self {
            id,
            is_few_on_one_host,
            is_crowd: directory.crowd_one_host((0..members.len()).map(|member| members.at(member))),
            members,
            rank,
            hosts,
            is_the_jobs: false,
            divisions: AtomicU64::new(0),
            limit: StandingLimit::default(),
            background: Background::default(),
            state,
            pool: Arc::clone(pool),
        }
    }

    pub(crate) fn world(runtime: &Arc<Runtime>) -> Self {
        let (rank, size) = (runtime.directory.rank(), runtime.directory.size());
        Self::new(&Pool::new(runtime), TeamId::named("world"), Members::all(size), rank)
    }

    pub(crate) fn among(&self, ranks: impl IntoIterator<Item = usize>, tag: u64) -> Result<Self> {
        self.pool.runtime.check_process()?;
        let (members, me) = (self.members.select(ranks)?, self.pool.runtime.directory.rank());
        let outsider = || Error::invalid(format!("rank {me} cannot make a team that it is not a member of"));
        let rank = members.position(me).ok_or_else(outsider)?;
        let id = self.pool.next_id(TeamId::named("among").child(members.digest()).child(tag));
        Ok(Self::new(&self.pool, id, members, rank))
    }

    /// This rank's number in the team.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// The job's number for the member `rank`, if there is such a member.
    #[inline]
    pub fn job_rank(&self, rank: usize) -> Option<usize> {
        (rank < self.size()).then(|| self.members.at(rank))
    }

    /// The team's number for the job's rank `job_rank`, if that is a member.
    pub fn rank_of(&self, job_rank: usize) -> Option<usize> {
        self.members.position(job_rank)
    }

    /// Collective: makes a team of the members `ranks`, in that order. Whoever is not among them gets `None`.
    ///
    /// Members may give different lists, such as each its own row, provided that everyone on a list gives
    /// that list. The call sends nothing and does not wait.
    pub fn subset(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Option<Self>> {
        self.pool.runtime.check_process()?;
        let members = self.members.select(ranks)?;
        let id = self.next_child();
        let rank = members.position(self.pool.runtime.directory.rank());
        Ok(rank.map(|rank| Self::new(&self.pool, id, members, rank)))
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
        if self.pool.runtime.is_inherited() {
            return;
        }
        self.pool.runtime.complete_all();
        self.pool.runtime.progress.enter().with_teams(|teams| teams.keep_only(self.id));
    }

    /// Sets the time limit of each later collective call, in place of [the job's](crate::Job::limit_waits).
    ///
    /// A call that reaches it gives [`Error::TimedOut`], and breaks the team for all members.
    pub fn limit_waits(&self, wait: Wait<'_>) {
        self.limit.set(wait);
    }

    fn next_child(&self) -> TeamId {
        self.id.child(self.divisions.fetch_add(1, Ordering::Relaxed))
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        if self.is_the_jobs || self.pool.runtime.is_inherited() {
            return std::mem::forget(std::mem::take(&mut self.background));
        }
        self.background.stop();
        self.state.get_mut().close(&self.pool);
        let (runtime, flow) = (&self.pool.runtime, self.state.get_mut().queue.flow());
        let mut worker = runtime.progress.enter();
        // The rank may outlive the panic, and then nothing else would tell the others.
        if std::thread::panicking() {
            let loss = Error::PeerLost { rank: runtime.directory.rank(), cause: "it panicked".into() };
            worker.with_teams(|teams| teams.give_up(self.id, flow, &loss));
        }
        worker.with_teams(|teams| teams.forget(self.id, flow));
    }
}

impl std::fmt::Debug for Team {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Team").field("rank", &self.rank).field("size", &self.size()).finish()
    }
}
