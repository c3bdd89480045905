//! One member's end of its talk with another: what it has written to the other's inbox, and read from its own.
//!
//! Messages are numbered from 1. Each tells how many its sender has taken, so members that send to each other
//! never need a message for credit. Where they flow one way, credit goes back once half a ring is used.

use std::sync::Arc;
use std::time::Duration;

use persica_kernel_shim::Window;
use zerocopy::IntoBytes;

use super::inbox::{self, CELL_CAPACITY, CELLS, Closure, FLAG_LEN, Inbox, SLOTS};
use crate::base::clock::Deadline;
use crate::control::RegionName;
use crate::control::teams::Stamp;
use crate::{Handle, Place, Queue, Result, Span, Update};

/// How long a team's drop waits to reach a member that it has only ever heard from.
const PATIENCE: Duration = Duration::from_secs(1);

/// The word that says that a line is written: the low bytes of two counts, and the call.
#[derive(Clone, Copy)]
struct Flag(u64);

impl Flag {
    #[inline]
    fn new(number: u64, taken: u64, stamp: Stamp) -> Self {
        Self(stamp.0 << 16 | (taken & 0xff) << 8 | number & 0xff)
    }

    /// The ring is shorter than 256, so what the line held before has another number.
    #[inline]
    fn is_for(self, number: u64) -> bool {
        self.0 & 0xff == number & 0xff
    }

    /// How many of the `sent` messages had been taken.
    #[inline]
    fn taken(self, sent: u64) -> u64 {
        sent.saturating_sub(sent.wrapping_sub(self.0 >> 8) & 0xff)
    }

    #[inline]
    fn stamp(self) -> Stamp {
        Stamp(self.0 >> 16)
    }
}

/// Bytes of a member's region: where a long message lies, or where its next part is to be written.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub(super) region: RegionName,
    pub(super) offset: usize,
    pub(super) len: usize,
}

impl Stretch {
    pub(super) fn of(span: Span<'_>) -> Self {
        Self { region: span.region.name(), offset: span.offset, len: span.len }
    }

    pub(super) fn to_words(self) -> [u64; 5] {
        let [number, region_len, flags] = self.region.to_words();
        [number, region_len, flags, self.offset as u64, self.len as u64]
    }

    pub(super) fn from_words([number, region_len, flags, offset, len]: [u64; 5]) -> Self {
        Self {
            region: RegionName::from_words([number, region_len, flags]),
            offset: offset as usize,
            len: len as usize,
        }
    }
}

/// The other member's inbox.
pub(super) struct Outbox {
    pub(super) handle: Arc<Handle>,
    pub(super) offset: usize,
    pub(super) slot_capacity: usize,
}

impl Outbox {
    #[inline]
    fn at(&self, offset: usize) -> Place<'_> {
        self.handle.at(self.offset.wrapping_add(offset))
    }
}

/// Counts of messages, and of those among them that took a slot.
#[derive(Clone, Copy, Default)]
struct Counts {
    messages: u64,
    slots: u64,
}

#[inline]
fn takes_slot(len: usize) -> bool {
    len > CELL_CAPACITY
}

pub(super) struct Channel {
    /// The other member's rank in the team, and in the job.
    pub(super) member: usize,
    pub(super) rank: usize,
    /// Whether the two share memory.
    pub(super) is_near: bool,
    pub(super) inbox: Inbox,
    pub(super) outbox: Outbox,
    sent: Counts,
    /// How many of the messages sent are known to be taken, and the last one that was put in each slot.
    credited: u64,
    slot_users: [u64; SLOTS as usize],
    /// What has been taken, and how much of that the other member has been told of.
    taken: Counts,
    reported: Counts,
    /// The grants made here, how many of those have been dealt with, and the other member's that have.
    granted: u64,
    landed: u64,
    fulfilled: u64,
}

impl Channel {
    pub(super) fn new(member: usize, inbox: Inbox, outbox: Outbox, is_near: bool) -> Self {
        Self {
            member,
            rank: outbox.handle.rank(),
            is_near,
            inbox,
            outbox,
            sent: Counts::default(),
            credited: 0,
            slot_users: [0; SLOTS as usize],
            taken: Counts::default(),
            reported: Counts::default(),
            granted: 0,
            landed: 0,
            fulfilled: 0,
        }
    }

    /// Whether the next message can be one of `len` bytes.
    #[inline]
    pub(super) fn has_room(&self, len: usize) -> bool {
        let slot_user = if takes_slot(len) { self.slot_users[(self.sent.slots % SLOTS) as usize] } else { 0 };
        let needed = slot_user.max((self.sent.messages + 1).saturating_sub(CELLS));
        self.credited >= needed || self.inbox.load(inbox::CREDIT) >= needed
    }

    /// Like [`send`](Self::send), for a message that fits a cell. On shared memory it makes no call.
    #[inline(always)]
    pub(super) fn send_in_cell(
        &mut self,
        message: Window<'_>,
        stamp: Stamp,
        queue: &mut Queue,
    ) -> Result<()> {
        let number = self.sent.messages + 1;
        if let Some(line) = queue.writable(self.outbox.at(inbox::cell(number)), inbox::LINE)
            && let Some(flag) = line.word(0)
        {
            line.skip(FLAG_LEN).copy_from(message);
            Update::Set(Flag::new(number, self.taken.messages, stamp).0).apply(flag);
            queue.count_store(self.outbox.at(0), FLAG_LEN + message.len());
            (self.sent.messages, self.reported) = (number, self.taken);
            return Ok(());
        }
        self.send_copy(message, stamp, queue)
    }

    #[inline(never)]
    fn send_copy(&mut self, message: Window<'_>, stamp: Stamp, queue: &mut Queue) -> Result<()> {
        let mut bytes = [0; CELL_CAPACITY];
        let len = message.read(&mut bytes);
        self.send(&bytes[..len], stamp, true, queue)
    }

    /// There is room for it, and it fits a slot. Unless it is `urgent`, it may wait for what follows.
    #[inline]
    pub(super) fn send(&mut self, bytes: &[u8], stamp: Stamp, urgent: bool, queue: &mut Queue) -> Result<()> {
        let (data, cell, flag) = self.next_message(bytes.len(), stamp);
        if !bytes.is_empty() {
            queue.put_bytes(bytes, data)?;
        }
        if urgent { queue.signal(cell, flag) } else { queue.signal_unhurried(cell, flag) }
    }

    /// The same, with no copy but the one that frees the source.
    pub(super) fn send_span(&mut self, span: Span<'_>, stamp: Stamp, queue: &mut Queue) -> Result<()> {
        let (data, cell, flag) = self.next_message(span.len, stamp);
        queue.put_signal(span, data, cell, flag)?;
        queue.flush_local_to(self.rank)
    }

    /// Counts a message as sent, and gives the places of its bytes and its flag, and that flag.
    #[inline]
    fn next_message(&mut self, len: usize, stamp: Stamp) -> (Place<'_>, Place<'_>, Update) {
        self.sent.messages += 1;
        let cell = inbox::cell(self.sent.messages);
        let mut data = cell + FLAG_LEN;
        if takes_slot(len) {
            data = inbox::slot(self.sent.slots, self.outbox.slot_capacity);
            self.slot_users[(self.sent.slots % SLOTS) as usize] = self.sent.messages;
            self.sent.slots += 1;
        }
        self.reported = self.taken;
        let flag = Flag::new(self.sent.messages, self.taken.messages, stamp);
        (self.outbox.at(data), self.outbox.at(cell), Update::Set(flag.0))
    }

    #[inline]
    fn next_flag(&self) -> Flag {
        Flag(self.inbox.load(inbox::cell(self.taken.messages + 1)))
    }

    /// The call of the next message, once that has arrived.
    #[inline]
    pub(super) fn arrival(&self) -> Option<Stamp> {
        Some(self.next_flag()).filter(|flag| flag.is_for(self.taken.messages + 1)).map(Flag::stamp)
    }

    /// The `len` bytes of the message that has arrived.
    #[inline]
    pub(super) fn message(&self, len: usize) -> Window<'_> {
        let in_cell = inbox::cell(self.taken.messages + 1) + FLAG_LEN;
        let in_slot = inbox::slot(self.taken.slots, self.inbox.slot_capacity);
        self.inbox.bytes(if takes_slot(len) { in_slot } else { in_cell }, len)
    }

    /// The same for a message that is in a slot, as the source of a put.
    pub(super) fn slot(&self, len: usize) -> Span<'_> {
        let start = self.inbox.offset + inbox::slot(self.taken.slots, self.inbox.slot_capacity);
        self.inbox.region.span(start..start + len)
    }

    /// Gives up the message that has arrived, which has `len` bytes.
    #[inline(always)]
    pub(super) fn take(&mut self, len: usize, queue: &mut Queue) {
        self.credited = self.credited.max(self.next_flag().taken(self.sent.messages));
        self.taken.messages += 1;
        self.taken.slots += u64::from(takes_slot(len));
        if self.taken.messages - self.reported.messages >= CELLS / 2
            || self.taken.slots - self.reported.slots >= SLOTS / 2
        {
            self.give_credit(queue);
        }
    }

    #[inline(never)]
    fn give_credit(&mut self, queue: &mut Queue) {
        // A sender that has finished and left needs no credit. After a timeout, it goes with the next message.
        if queue.signal(self.outbox.at(inbox::CREDIT), Update::Set(self.taken.messages)).is_ok() {
            self.reported = self.taken;
        }
    }

    /// A grant's line is free again once that grant has been fulfilled.
    pub(super) fn may_grant(&self) -> bool {
        self.granted - self.landed < inbox::GRANTS
    }

    /// It leaves by the next wait, which always follows.
    pub(super) fn grant(&mut self, place: Stretch, stamp: Stamp, queue: &mut Queue) -> Result<()> {
        self.granted += 1;
        let line = inbox::grant(self.granted);
        queue.put_bytes(place.to_words().as_bytes(), self.outbox.at(line + FLAG_LEN))?;
        queue.signal_unhurried(self.outbox.at(line), Update::Set(Flag::new(self.granted, 0, stamp).0))
    }

    /// Whether the oldest grant that has not been dealt with is fulfilled.
    pub(super) fn has_delivery(&self) -> bool {
        self.inbox.load(inbox::DELIVERED) > self.landed
    }

    pub(super) fn take_delivery(&mut self) {
        self.landed += 1;
    }

    /// The other member's next grant and its call, once that has arrived.
    pub(super) fn next_grant(&self) -> Option<(Stretch, Stamp)> {
        let line = inbox::grant(self.fulfilled + 1);
        let flag = Some(Flag(self.inbox.load(line))).filter(|flag| flag.is_for(self.fulfilled + 1))?;
        Some((
            Stretch::from_words([1, 2, 3, 4, 5].map(|word| self.inbox.load(line + 8 * word))),
            flag.stamp(),
        ))
    }

    /// Counts that grant as fulfilled, and returns the signal that has to follow its data.
    pub(super) fn fulfil(&mut self) -> (Place<'_>, Update) {
        self.fulfilled += 1;
        (self.outbox.at(inbox::DELIVERED), Update::Set(self.fulfilled))
    }

    /// Lets the other member use its inbox again, after everything that `queue` has sent there.
    pub(super) fn close(self, closure: Closure, queue: &mut Queue) -> Inbox {
        if self.outbox.handle.attach_within(Some(Deadline::after(PATIENCE))) == Ok(true) {
            // It fails only if that member has gone.
            let _ = queue.signal(self.outbox.at(inbox::CLOSED), Update::Set(closure as u64));
        }
        self.inbox
    }
}
