//! What the proxy does for teams on GPUs: it tells their members of a failure, and ends the waits that one dooms.

use super::Queue;
use super::streams::Senders;
use crate::control::teams::TeamId;
use crate::gpu::layout::Request;
use crate::protocol::FlowId;
use crate::worker::Worker;
use crate::{Error, Result, twin};

impl Worker {
    /// The stream's twin for calls of `team`, unless that is broken. From now on the stream's failure breaks it.
    pub(crate) fn twin_for_team(
        &mut self,
        twin: twin::Stream,
        team: TeamId,
        others: &[usize],
    ) -> Result<twin::Stream> {
        if let Some(error) = self.teams.any_failure(team) {
            return Err(error);
        }
        let make = || Senders { ranks: others.to_vec(), team: Some(team) };
        let senders =
            self.queue(twin.id).map(|queue| queue.name_senders(|known| known.team == Some(team), make));
        Ok(twin::Stream { senders: senders.unwrap_or(twin.senders), ..twin })
    }

    pub(crate) fn forget_gpu_team(&mut self, team: TeamId) {
        let queues = self.proxy.streams.iter_mut().flat_map(|streams| streams.queues.values_mut());
        for senders in queues.flat_map(|queue| &mut queue.senders) {
            senders.team.take_if(|known| *known == team);
        }
        self.with_teams(|teams| teams.forget(team, FlowId::SHARED));
    }

    pub(super) fn break_teams(&mut self, queue: &mut Queue) {
        let Some(cause) = queue.state.failure.get() else { return };
        for team in queue.senders.iter_mut().filter_map(|senders| senders.team.take()) {
            self.with_teams(|teams| teams.give_up(team, FlowId::SHARED, cause));
        }
    }

    /// Why a wait for the member whose signals `request` names would be for ever.
    pub(super) fn why_team_waits_in_vain(&self, team: TeamId, request: &Request) -> Option<Error> {
        self.teams.any_failure(team).or_else(|| match self.remote_of(request.remote, 0).err()? {
            Error::StaleHandle { rank, .. } => {
                Some(Error::mismatch(format!("rank {rank} has dropped the team without making the call")))
            }
            other => Some(other),
        })
    }
}
