//! Replaces a plan's runs of puts by the NIC with lists of ready work requests.

use std::sync::Arc;

use super::{Action, Plan, Worker};
use crate::protocol::{Listed, Operation, Step};
use crate::worker::peer::Peer;

/// Fewer writes stay as they are, since short ones then go inline, which saves the NIC a read.
const WORTH_LISTING: usize = 4;

/// Neighbouring actions, with the peer and the list that could stand for them.
struct Stretch {
    actions: Vec<Action>,
    listed: Option<(usize, Listed)>,
}

impl Stretch {
    /// Takes over `next`, if both go on one list.
    fn absorb(&mut self, next: &mut Self) -> bool {
        let (Some((peer, list)), Some((next_peer, next_list))) = (&mut self.listed, &mut next.listed) else {
            return false;
        };
        let is_joined = peer == next_peer && list.append(next_list);
        if is_joined {
            self.actions.append(&mut next.actions);
        }
        is_joined
    }

    fn into_actions(self) -> Vec<Action> {
        let Some((peer, list)) = self.listed.filter(|(_, list)| list.len() >= WORTH_LISTING) else {
            return self.actions;
        };
        let operation = Operation::Other(Step::Writes { list: Arc::new(list), next: 0 });
        vec![Action::Submit { peer, operation }]
    }
}

impl Worker {
    pub(super) fn list_writes(&mut self, plan: &mut Plan) {
        let mut list_of = |action: &Action| {
            let Action::Submit { peer, operation } = action else { return None };
            let link = self.peers.get_mut(&plan.peers[*peer]).and_then(Peer::link)?;
            Some((*peer, link.list_writes(operation)?))
        };
        let alone = |action| Stretch { listed: list_of(&action), actions: vec![action] };
        let mut stretches = Vec::from_iter(plan.actions.drain(..).map(alone));
        stretches.dedup_by(|next, earlier| earlier.absorb(next));
        plan.actions = stretches.into_iter().flat_map(Stretch::into_actions).collect();
    }
}
