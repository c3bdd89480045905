//! Issuing on a link whose pipe is not the one that an operation was made for.

use super::{Issued, Issuer, Order, Position};
use crate::Update;
use crate::gpu::Staging;
use crate::memory::Extent;
use crate::protocol::Listed;
use crate::protocol::outbox::Outbox;
use crate::transport::RemoteAddress;

/// The signal's address, if the present pipe's NIC can make the update.
pub(super) fn locate_signal(
    (region, offset): (u64, usize),
    update: Update,
    granted: RemoteAddress,
    outbox: &Outbox,
) -> Option<RemoteAddress> {
    if !outbox.keys.have_moved() {
        return outbox.has_rma.then_some(granted);
    }
    let present = outbox.keys.present(region).filter(|_| outbox.has_rma)?;
    (present.takes_adds || matches!(update, Update::Set(_))).then(|| present.start.offset(offset))
}

impl Order {
    pub(in crate::protocol) fn resume(&mut self) {
        self.flush = None;
        // Writes that RMA would have kept in order have gone as frames meanwhile.
        self.fenced.requests = self.written.requests;
    }
}

impl Position {
    pub(in crate::protocol) fn resume(&mut self) {
        self.rma = 0;
    }
}

impl Issuer {
    pub(in crate::protocol) fn requests(&self) -> u64 {
        self.requests
    }

    /// The gets that the peer is to answer by RMA writes, each with its region and offset.
    pub(in crate::protocol) fn lent(&self) -> impl Iterator<Item = (u64, usize, &Extent)> {
        self.lent.iter().map(|lent| (lent.region, lent.offset, &lent.into))
    }

    /// The requests of a new pipe are numbered afresh.
    pub(in crate::protocol) fn resume(&mut self) {
        self.lent.clear();
        self.staged_reads.iter_mut().for_each(|read| read.request = 0);
    }

    /// Issues the next piece of a list as an ordinary put. No fence or signal stands within a list, so the writes that
    /// an earlier pipe has taken may go again.
    pub(super) fn put_unlisted(
        &mut self,
        list: &Listed,
        order: &mut Order,
        outbox: &mut Outbox,
        staging: &mut Staging,
    ) -> Issued {
        let (next, issued) = order.unlisted;
        let Some((mut from, mut to)) = list.puts.get(next).cloned() else { return Issued::All };
        from.advance(issued);
        to.at.advance(issued);
        let count = self.put(&mut from, &to, order, outbox, staging);
        order.unlisted = if from.is_empty() { (next + 1, 0) } else { (next, issued + count) };
        if count > 0 { Issued::Part } else { Issued::Nothing }
    }
}
