//! Messages too long for a slot. The receiver grants a place for each part, and the sender writes it there.
//!
//! A span that is only to be filled is granted whole, so its bytes move once, by the best path between the
//! two regions. Anything else is read where it lies, if the receiver has that mapped, and an empty grant then says so.
//! Otherwise it passes through a landing, whose parts are granted again as they are emptied.

use zerocopy::IntoBytes;

use super::channel::Stretch;
use super::inbox::GRANTS;
use super::session::{Receipt, Session, State};
use crate::api::buffer::Buffer;
use crate::{Error, Region, Result};

/// Small enough to be still in the cache when it is emptied, and large enough to be worth a grant.
pub(super) const PART_LEN: usize = 128 << 10;
pub(super) const LANDING_LEN: usize = GRANTS as usize * PART_LEN;

/// Stands for a message that no other member can map.
const NOWHERE: [u64; 5] = [0; 5];

/// How the bytes of a message come.
enum Way {
    InSlot,
    /// That depends on where the sender says that they lie.
    Undecided,
    Direct,
    Through(Region),
    /// They have been read there. The sender has yet to confirm that it had not given up and changed them.
    ReadInPlace,
}

struct Arrival<'a> {
    channel: usize,
    receipt: Receipt<'a>,
    /// Whether what the sender posted is yet to be collected.
    awaits_post: bool,
    way: Way,
    /// The bytes that do not come in a slot.
    len: usize,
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
        let Way::Through(landing) = &self.way else { return self.receipt.into };
        let start = offset / self.part_len % GRANTS as usize * PART_LEN;
        Buffer::Region(landing.span(start..start + self.part_len.min(self.len - offset)))
    }
}

impl Session<'_> {
    /// Sends what lets the receiver of a long message check the call and, if it is near, find the bytes.
    pub(super) fn announce(&mut self, channel: usize, data: Buffer<'_>) -> Result<()> {
        let place = match data {
            Buffer::Region(span) if span.region.storage().pages().is_some() => Stretch::of(span).to_words(),
            _ => NOWHERE,
        };
        self.make_room(channel, size_of_val(&place))?;
        let State { channels, queue, .. } = self.state;
        let bytes = if channels[channel].is_near { place.as_bytes() } else { &[] };
        channels[channel].send(bytes, self.stamp, false, queue)
    }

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
        if let Some(Arrival { way: Way::Through(landing), .. }) = arrival {
            self.team.pool.return_landing(landing);
        }
        match send {
            Some((channel, Buffer::Region(_))) => {
                self.state.bulk_queue.flush_local_to(self.state.channels[channel].rank)
            }
            _ => Ok(()),
        }
    }

    fn expect<'a>(&self, channel: usize, receipt: Receipt<'a>) -> Result<Arrival<'a>> {
        let from = &self.state.channels[channel];
        let len = if self.takes_slots(channel, |it| it.inbox.slot_capacity, receipt.into.len()) {
            0
        } else {
            receipt.into.len()
        };
        let way = match receipt {
            _ if len == 0 => Way::InSlot,
            Receipt { into: Buffer::Region(_), merge: None } => Way::Direct,
            _ if from.is_near => Way::Undecided,
            _ => Way::Through(self.team.pool.take_landing()?),
        };
        let part_len = PART_LEN - PART_LEN % receipt.merge.map_or(1, |merge| merge.reduction.element_len);
        Ok(Arrival { channel, receipt, awaits_post: true, way, len, part_len, granted: 0, landed: 0 })
    }

    /// Deals with what has come, at most one part of it, and grants what there is room for.
    fn land(&mut self, arrival: &mut Arrival<'_>) -> Result<()> {
        if arrival.awaits_post
            && let Some(stamp) = self.state.channels[arrival.channel].arrival()
        {
            match arrival.way {
                Way::InSlot => self.collect(arrival.channel, stamp, &arrival.receipt)?,
                _ => self.check(arrival.channel, stamp).and_then(|()| self.take_announcement(arrival))?,
            }
            arrival.awaits_post = false;
        }
        let State { channels, queue, scratch, .. } = self.state;
        let channel = &mut channels[arrival.channel];
        if arrival.landed < arrival.granted && channel.has_delivery() {
            let part = arrival.part(arrival.landed);
            if matches!(arrival.way, Way::Through(_)) {
                arrival.receipt.accept(arrival.landed, part, scratch)?;
            }
            arrival.landed += part.len();
            channel.take_delivery();
        }
        while arrival.granted < arrival.len
            && !matches!(arrival.way, Way::Undecided)
            && channel.may_grant()
            && let Buffer::Region(span) = arrival.part(arrival.granted)
        {
            channel.grant(Stretch::of(span), self.stamp, queue)?;
            arrival.granted += span.len;
        }
        Ok(())
    }

    fn take_announcement(&mut self, arrival: &mut Arrival<'_>) -> Result<()> {
        let (State { channels, queue, .. }, mut words) = (&mut *self.state, NOWHERE);
        let channel = &mut channels[arrival.channel];
        channel.message(size_of_val(&words)).read(words.as_mut_bytes());
        channel.take(0, queue);
        if matches!(arrival.way, Way::Undecided) {
            let source = Stretch::from_words(words);
            arrival.way = match source.len == arrival.len && self.read_in_place(arrival, source)? {
                true => Way::ReadInPlace,
                false => Way::Through(self.team.pool.take_landing()?),
            };
        }
        Ok(())
    }

    /// False if the source is not mapped here.
    fn read_in_place(&mut self, arrival: &mut Arrival<'_>, source: Stretch) -> Result<bool> {
        let handle = self.team.pool.handle(self.state.channels[arrival.channel].rank, source.region);
        if self.deadline.is_some() {
            self.attach_handle(&handle)?;
        }
        let State { channels, queue, scratch, .. } = self.state;
        let is_read = queue.read_in_place(handle.at(source.offset), source.len, |bytes| {
            let part = |offset| Buffer::Plain(bytes.skip(offset).take(arrival.part_len));
            (0..source.len)
                .step_by(arrival.part_len)
                .try_for_each(|offset| arrival.receipt.accept(offset, part(offset), scratch))
        })?;
        if is_read {
            channels[arrival.channel].grant(Stretch { len: 0, ..source }, self.stamp, queue)?;
            arrival.granted = arrival.len;
        }
        Ok(is_read)
    }

    /// Fulfils the next grant from the front of `data`, if there is one, and returns how many bytes that took.
    fn deliver(&mut self, channel: usize, data: Buffer<'_>) -> Result<usize> {
        let Some((grant, stamp)) = self.state.channels[channel].next_grant() else { return Ok(0) };
        self.check(channel, stamp)?;
        if grant.len == 0 {
            let State { channels, bulk_queue, .. } = self.state;
            let (signal, update) = channels[channel].fulfil();
            return bulk_queue.signal(signal, update).map(|()| data.len());
        }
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
