//! Messages too long for a slot. The receiver grants a place for each part, and the sender writes it there.
//!
//! A span that is only to be filled is granted whole, so its bytes move once, by the best path between the
//! two regions. Anything else passes through a landing, whose parts are granted again as they are emptied.

use super::channel::Grant;
use super::inbox::{GRANTS, SLOT_CAPACITY};
use super::session::{Receipt, Session, State};
use crate::api::buffer::Buffer;
use crate::{Error, Region, Result};

/// Small enough to be still in the cache when it is emptied, and large enough to be worth a grant.
pub(super) const PART_LEN: usize = 128 << 10;
pub(super) const LANDING_LEN: usize = GRANTS as usize * PART_LEN;

struct Arrival<'a> {
    channel: usize,
    receipt: Receipt<'a>,
    /// Whether what the sender posted is yet to be collected.
    awaits_post: bool,
    /// The bytes that come by grant: none if the message is short.
    len: usize,
    landing: Option<Region>,
    part_len: usize,
    /// How many bytes have been granted, and how many are dealt with.
    granted: usize,
    landed: usize,
}

impl Arrival<'_> {
    fn is_complete(&self) -> bool {
        !self.awaits_post && self.landed == self.len
    }

    /// The place for the part that starts `offset` bytes into the message.
    fn part(&self, offset: usize) -> Buffer<'_> {
        let Some(landing) = &self.landing else { return self.receipt.into };
        let start = offset / self.part_len % GRANTS as usize * PART_LEN;
        Buffer::Region(landing.span(start..start + self.part_len.min(self.len - offset)))
    }
}

impl Session<'_> {
    /// The rest of a step in which either message is long. The elements of a reduction fit a part.
    #[inline(never)]
    pub(super) fn move_bulk(
        &mut self,
        send: Option<(usize, Buffer<'_>)>,
        receive: Option<(usize, Receipt<'_>)>,
    ) -> Result<()> {
        let mut arrival = receive.map(|(channel, receipt)| self.expect(channel, receipt)).transpose()?;
        let mut unsent = send;
        loop {
            if let Some(arrival) = &mut arrival {
                self.land(arrival)?;
            }
            if let Some((channel, data)) = unsent {
                let rest = data.part(self.deliver(channel, data)?..data.len());
                unsent = (rest.len() > 0).then_some((channel, rest));
            }
            let arrival = arrival.as_ref().filter(|arrival| !arrival.is_complete());
            let to = unsent.map(|(channel, _)| &self.state.channels[channel]);
            let from = arrival.map(|arrival| &self.state.channels[arrival.channel]);
            let (Some(first), Some(second)) = (to.or(from), from.or(to)) else { break };
            let awaits_post = arrival.is_some_and(|arrival| arrival.awaits_post);
            let awaits_part = arrival.is_some_and(|arrival| arrival.landed < arrival.len);
            self.wait_on(&[first, second], || {
                let has_come = from.is_some_and(|from| {
                    (awaits_post && from.arrival().is_some()) || (awaits_part && from.has_delivery())
                });
                (has_come || to.is_some_and(|to| to.next_grant().is_some())).then_some(())
            })?;
        }
        // After a failure the landing is dropped instead, since the sender may still be writing it.
        if let Some(landing) = arrival.and_then(|arrival| arrival.landing) {
            self.team.pool.return_landing(landing);
        }
        if matches!(send, Some((_, Buffer::Region(_)))) {
            self.state.bulk_queue.flush_local()
        } else {
            Ok(())
        }
    }

    fn expect<'a>(&self, channel: usize, receipt: Receipt<'a>) -> Result<Arrival<'a>> {
        let len = Some(receipt.into.len()).filter(|&len| len > SLOT_CAPACITY).unwrap_or(0);
        let is_direct = matches!(receipt, Receipt { into: Buffer::Region(_), merge: None });
        let landing = (len > 0 && !is_direct).then(|| self.team.pool.take_landing()).transpose()?;
        let part_len = PART_LEN - PART_LEN % receipt.merge.map_or(1, |merge| merge.reduction.element_len);
        Ok(Arrival { channel, receipt, awaits_post: true, len, landing, part_len, granted: 0, landed: 0 })
    }

    /// Deals with what has come, at most one part of it, and grants what there is room for.
    fn land(&mut self, arrival: &mut Arrival<'_>) -> Result<()> {
        if arrival.awaits_post
            && let Some(stamp) = self.state.channels[arrival.channel].arrival()
        {
            self.collect(arrival.channel, stamp, &arrival.receipt)?;
            arrival.awaits_post = false;
        }
        let State { channels, queue, scratch, .. } = self.state;
        let channel = &mut channels[arrival.channel];
        if arrival.landed < arrival.granted && channel.has_delivery() {
            let part = arrival.part(arrival.landed);
            if arrival.landing.is_some() {
                arrival.receipt.accept(arrival.landed, part, scratch)?;
            }
            arrival.landed += part.len();
            channel.take_delivery();
        }
        while arrival.granted < arrival.len
            && channel.may_grant()
            && let Buffer::Region(span) = arrival.part(arrival.granted)
        {
            let grant = Grant { region: span.region.name(), offset: span.offset, len: span.len };
            channel.grant(&grant, self.stamp, queue)?;
            arrival.granted += grant.len;
        }
        Ok(())
    }

    /// Fulfils the next grant from the front of `data`, if there is one, and returns how many bytes that took.
    fn deliver(&mut self, channel: usize, data: Buffer<'_>) -> Result<usize> {
        let Some((grant, stamp)) = self.state.channels[channel].next_grant() else { return Ok(0) };
        self.check(channel, stamp)?;
        let handle = self.team.pool.handle(self.state.channels[channel].rank, grant.region);
        if self.deadline.is_some() {
            self.attach_handle(&handle)?;
        }
        let State { channels, bulk_queue, scratch, .. } = self.state;
        let channel = &mut channels[channel];
        if grant.len > data.len() {
            return Err(Error::mismatch(format!("rank {} expects more bytes than it is sent", channel.rank)));
        }
        let (to, (signal, update)) = (handle.at(grant.offset), channel.fulfil());
        match data.part(0..grant.len) {
            Buffer::Region(span) => bulk_queue.put_signal(span, to, signal, update)?,
            plain => {
                plain.lend(scratch, |bytes| bulk_queue.put_bytes(bytes, to))?;
                bulk_queue.signal(signal, update)?;
            }
        }
        Ok(grant.len)
    }
}
