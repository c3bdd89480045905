//! When a wait has lasted unusually long, and what is said then.

use std::time::Duration;

use crate::Settings;

#[derive(Clone, Copy)]
pub(crate) struct Patience {
    rank: usize,
    limit: Duration,
}

impl Patience {
    /// A third of the timeout, so that the warning comes well before any loss.
    pub(crate) fn new(rank: usize, settings: &Settings) -> Self {
        Self { rank, limit: (settings.timeout / 3).max(Duration::from_secs(1)) }
    }

    /// Warns if it is time to, and says whether it did.
    #[inline]
    pub(crate) fn warn_if_long(self, waited: Duration, awaited: impl FnOnce() -> String) -> bool {
        let is_time = waited > self.limit;
        if is_time {
            self.warn(waited, &awaited());
        }
        is_time
    }

    #[cold]
    fn warn(self, waited: Duration, awaited: &str) {
        tracing::warn!("rank {} has waited {waited:.0?} for {awaited}, and goes on waiting", self.rank);
    }
}

/// Names the first few of some ranks. `None` stands for all.
pub(crate) fn name_ranks(ranks: Option<&[usize]>) -> String {
    const NAMED: usize = 8;
    let list = |ranks: &[usize]| Vec::from_iter(ranks.iter().map(usize::to_string)).join(", ");
    match ranks {
        None => "any rank".into(),
        Some([]) => "no rank".into(),
        Some([rank]) => format!("rank {rank}"),
        Some(ranks) if ranks.len() <= NAMED => format!("ranks {}", list(ranks)),
        Some(ranks) => format!("ranks {} and {} more", list(&ranks[..NAMED]), ranks.len() - NAMED),
    }
}
