//! What the members of a team make together: handles on each other's regions, signals and heaps.

use std::sync::Arc;

use zerocopy::IntoBytes;

use super::algorithms::Blocks;
use super::collectives::gather;
use super::{Kind, Team};
use crate::api::runtime::Runtime;
use crate::control::RegionName;
use crate::{Error, Handle, Heap, Memory, Region, Result, Signals};

/// Stands for the name of a region that could not be made.
const NO_REGION: [u64; 3] = [u64::MAX; 3];

impl Team {
    /// Collective: like [`Job::exchange`](crate::Job::exchange), with one handle for each member.
    pub fn exchange(&self, region: &Region) -> Result<Vec<Handle>> {
        region.check_job(self.runtime())?;
        Ok(self.handles_of(self.gather_names(Kind::Exchange, region.name().to_words())?))
    }

    /// Collective: like [`Job::signals_in`](crate::Job::signals_in), among the members and by their ranks in the team.
    ///
    /// A thread that waits for one expects it from the members, so the loss of another rank does not end the wait.
    pub fn signals(&self, count: usize, memory: Memory) -> Result<Signals> {
        // A member that cannot allocate says so, or else the others would wait for it.
        let region = Signals::allocate(self.runtime(), count, memory);
        let own = region.as_ref().map_or(NO_REGION, |region| region.name().to_words());
        let names = self.gather_names(Kind::MakeSignals, own)?;
        let mut region = region?;
        if let Some(member) = names.iter().position(|&name| name == NO_REGION) {
            let rank = self.members.at(member);
            return Err(Error::system("make signals", format!("rank {rank} cannot allocate its own")));
        }
        region.senders = self.senders();
        Ok(Signals::new(region, self.handles_of(names)))
    }

    /// Collective: like [`Job::heap`](crate::Job::heap), among the members and by their ranks in the team. Signals in
    /// it are expected from the members. It may outlive the team.
    pub fn heap(&self, len: usize, memory: Memory) -> Result<Heap> {
        Heap::new(self.for_heap()?, len, memory)
    }

    /// Collective: a team of the same members, for a heap's own calls.
    pub(crate) fn for_heap(&self) -> Result<Self> {
        self.agree((Kind::MakeHeap, 0, 0))?;
        let team = Self::new(&self.pool, self.next_child(), self.members.clone(), self.rank);
        team.limit.set(self.limit.get());
        Ok(team)
    }

    /// The other members' ranks in the job, unless they are all of it.
    pub(crate) fn senders(&self) -> Option<Box<[usize]>> {
        let others = (0..self.size()).filter(|&member| member != self.rank);
        (self.size() < self.runtime().directory.size())
            .then(|| others.map(|it| self.members.at(it)).collect())
    }

    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        &self.pool.runtime
    }

    fn gather_names(&self, kind: Kind, mut own: [u64; 3]) -> Result<Vec<[u64; 3]>> {
        let mut names = vec![[0; 3]; self.size()];
        let blocks = Blocks::even(self.size(), self.size(), size_of_val(&own));
        self.run((kind, 0, 0), |session| {
            gather(session, own.as_mut_bytes().into(), names.as_mut_bytes().into(), blocks)
        })?;
        Ok(names)
    }

    fn handles_of(&self, names: Vec<[u64; 3]>) -> Vec<Handle> {
        let handle = |(member, name)| {
            Handle::unattached(self.runtime(), self.members.at(member), RegionName::from_words(name))
        };
        names.into_iter().enumerate().map(handle).collect()
    }
}
