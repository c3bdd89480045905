//! How large things may be. Anything larger is refused before it costs time or memory.
//!
//! A test holds `docs/limits.md` to these.

/// The ranks of a job.
pub(crate) const MAX_RANKS: usize = 1 << 16;

/// The regions that a rank holds in one job at once, the runtime's own among them.
pub(crate) const MAX_REGIONS: usize = 1 << 18;

/// The NICs that a rank uses at once.
pub(crate) const MAX_RAILS: usize = 8;

/// On each rail of a link.
pub(crate) const MAX_QUEUE_PAIRS: usize = 8;

/// The entries of a chain.
pub(crate) const MAX_CHAIN_ENTRIES: usize = 1 << 20;

/// The calls of one GPU that wait for the proxy's reply at once.
pub(crate) const MAX_QUESTIONS: usize = 8192;

/// The bytes of a message between ranks.
pub(crate) const MAX_MESSAGE_LEN: usize = 64 << 10;

/// What one rank's messages may weigh that another has not received yet.
pub(crate) const MAX_UNRECEIVED: usize = 1 << 20;

/// The requests and messages that an endpoint holds for one peer, and the bytes of those messages.
pub(crate) const MAX_OUTSTANDING: usize = 1 << 14;
pub(crate) const MAX_UNSENT: usize = 16 << 20;

/// The reads or writes in one request.
pub(crate) const MAX_PARTS: usize = 1 << 20;

/// The losses and ended requests that wait to be taken as events.
pub(crate) const MAX_UNREAD_EVENTS: usize = 1 << 16;

/// The bytes of an endpoint's address.
pub(crate) const MAX_ADDRESS_LEN: usize = 1 << 10;

/// The members of a team on GPUs, in a call with varying lengths. Two lists of them fit a kernel's parameters.
pub(crate) const MAX_VARYING_MEMBERS: usize = 192;

/// The bytes that one frame carries, so that replies and heartbeats get a turn inside a long transfer.
pub(crate) const MAX_PAYLOAD: usize = 1 << 20;

/// The bytes that one frame asks for.
pub(crate) const MAX_GET: usize = 1 << 30;

/// The bytes of a message at start-up. The roster of the largest job fits.
pub(crate) const MAX_MESSAGE: usize = 64 << 20;

#[cfg(test)]
mod tests {
    use persica_kernel_shim::limits::Size;

    use super::*;
    use crate::base::twin::Tag;
    use crate::{Chain, Error, Job, Memory, Settings};

    fn alone() -> Job {
        Job::join_with(Settings::default().set("size", "1").unwrap()).unwrap()
    }

    #[test]
    fn the_manual_gives_each_limit() {
        let page =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/limits.md")).unwrap();
        let rows = page.lines().filter_map(|line| line.split('|').nth(2)).skip(2);
        let counts =
            [MAX_RANKS, MAX_REGIONS, MAX_CHAIN_ENTRIES, Tag::SLOTS - 1, MAX_QUESTIONS, MAX_VARYING_MEMBERS];
        let counts = [&counts[..], &[MAX_OUTSTANDING, MAX_PARTS, MAX_UNREAD_EVENTS]].concat();
        let counts = Vec::from_iter(counts.iter().map(usize::to_string));
        let sizes =
            [MAX_MESSAGE_LEN, MAX_UNRECEIVED, MAX_UNSENT, MAX_ADDRESS_LEN, MAX_PAYLOAD, MAX_GET, MAX_MESSAGE]
                .map(|bytes| Size(bytes as u64).to_string());
        assert_eq!(
            Vec::from_iter(rows.map(|cell| cell.trim().replace(',', ""))),
            [&counts[..], &sizes].concat()
        );
    }

    #[test]
    fn a_region_past_the_limit_is_refused_until_another_is_dropped() {
        let job = alone();
        let mut regions: Vec<_> = (0..=MAX_REGIONS).map_while(|_| job.register(Vec::new()).ok()).collect();
        assert!(MAX_REGIONS - regions.len() < 8, "{} regions", regions.len());
        let refusal = job.alloc(8, Memory::Host).unwrap_err();
        assert!(matches!(&refusal, Error::Invalid { problem } if problem.contains("262144")), "{refusal}");
        regions.pop();
        job.alloc(8, Memory::Host).unwrap();
    }

    #[test]
    fn a_chain_past_the_limit_is_refused_before_any_entry_is_looked_at() {
        let (job, other) = (alone(), alone());
        let foreign = other.signals(1).unwrap();
        let mut chain = Chain::builder(&job);
        (0..MAX_CHAIN_ENTRIES).for_each(|_| _ = chain.fence());
        chain.prepare().unwrap();
        let refusal = chain.signal(foreign.on(0, 0).unwrap(), crate::Update::Add(1)).prepare().unwrap_err();
        assert!(matches!(&refusal, Error::Invalid { problem } if problem.contains("1048576")), "{refusal}");
    }
}
