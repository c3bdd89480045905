//! The conversation on a new pipe. It runs on a fresh link, whose puts and gets make up for unfinished RMA.
//!
//! Each end takes these steps, and waits for the other's message before the next:
//!
//! 1. It lets a sound old pipe complete its requests, and says `Drained`.
//! 2. It destroys the old pipe, so that nothing more can land through it, and says where it `Stands`.
//! 3. It does again what may not have happened, waits until that is complete, and says `Redone`.
//! 4. It sends a handover frame. What follows is the old stream, from the first byte that the peer lacks.
//!
//! No frame of the old stream moves before that, so no signal can overtake a write that is done again. If the new pipe
//! fails, the next starts from step 1.

use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{Outage, Recovery, Scrap, Surroundings};
use crate::protocol::frame::Frame;
use crate::protocol::{Completion, Link};
use crate::transport::{AnyPipe, Broken, RemoteKey};

/// So many keys fit a frame, whatever their regions.
const KEYS_AT_ONCE: usize = 64;

#[derive(Serialize, Deserialize)]
enum Message {
    Drained {
        is_sound: bool,
    },
    /// For the regions of the sender that the receiver has attached.
    Keys(Vec<(u64, RemoteKey)>),
    Stands(Standing),
    Redone,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Standing {
    /// The bytes of the old stream that the sender has read, and the requests that it has put into its own.
    received: u64,
    requests: u64,
}

#[derive(Clone, Copy)]
enum Stage {
    /// With the request that shows the old pipe to be idle, once that is posted.
    Draining(Option<u64>),
    Stopping,
    Destroying,
    Standing,
    /// With the number of the next request to do again.
    Redoing(usize),
    /// With the operation whose completion covers them all.
    Flushing(u64),
    Redone,
    HandingOver,
}

pub(super) struct Bridge {
    link: Box<Link>,
    stage: Stage,
    drain_deadline: Instant,
    /// What the peer has said.
    has_drained: bool,
    keys: Vec<(u64, RemoteKey)>,
    standing: Option<Standing>,
    has_redone: bool,
}

/// Why a bridge ends early.
enum Setback {
    Pipe(Broken),
    Final(String),
}

impl From<Broken> for Setback {
    fn from(broken: Broken) -> Self {
        match broken {
            Broken::Violation(_) => Self::Final(broken.to_string()),
            broken => Self::Pipe(broken),
        }
    }
}

impl Bridge {
    pub(super) fn new(pipe: AnyPipe, drain_deadline: Instant) -> Self {
        Self {
            link: Box::new(Link::bridge(pipe)),
            stage: Stage::Draining(None),
            drain_deadline,
            has_drained: false,
            keys: Vec::new(),
            standing: None,
            has_redone: false,
        }
    }

    pub(super) fn into_pipe(self) -> AnyPipe {
        self.link.outbox.pipe
    }

    /// Puts itself back into the outage, unless it has come to an end.
    pub(super) fn advance(
        mut self,
        link: &mut Link,
        outage: &mut Outage,
        mut around: Surroundings<'_>,
    ) -> Recovery {
        around.staging.serves_failover = true;
        let outcome = self.take_turn(link, outage, &mut around);
        around.staging.serves_failover = false;
        link.heard |= std::mem::take(&mut self.link.heard);
        let is_over = matches!(self.stage, Stage::HandingOver)
            && self.link.has_handed_over
            && !self.link.has_unsent_frames();
        match (outcome, self.standing) {
            (Ok(_), Some(standing)) if is_over => {
                self.hand_over(link, standing);
                Recovery::Finished { was_sound: outage.is_sound }
            }
            (Ok(has_moved), _) => {
                outage.bridge = Some(self);
                if has_moved { Recovery::Moved } else { Recovery::Waits }
            }
            (Err(setback), _) => {
                let had_rma = self.link.has_rma();
                outage.superseded.push(self.into_pipe());
                match setback {
                    Setback::Pipe(broken) => Recovery::NeedsPipe { broken, had_rma },
                    Setback::Final(cause) => Recovery::Impossible(cause),
                }
            }
        }
    }

    fn take_turn(
        &mut self,
        link: &mut Link,
        outage: &mut Outage,
        around: &mut Surroundings<'_>,
    ) -> Result<bool, Setback> {
        // With RMA, nothing else reads the socket, which shows that the peer has given this pipe up.
        self.link.pipe().tend_socket();
        let mut has_moved = self.link.receive(around.regions, around.staging)?;
        while let Some(bytes) = self.link.next_control() {
            let unreadable = |_| Broken::protocol("a message about a failover cannot be read");
            match postcard::from_bytes(&bytes).map_err(unreadable)? {
                Message::Drained { is_sound } => {
                    self.has_drained = true;
                    outage.is_sound &= is_sound;
                }
                Message::Keys(mut keys) => self.keys.append(&mut keys),
                Message::Stands(standing) => self.standing = Some(standing),
                Message::Redone => self.has_redone = true,
            }
        }
        while let Some(stage) = self.next_stage(link, outage, around)? {
            self.stage = stage;
            has_moved = true;
        }
        Ok(self.link.transmit(around.staging)? || has_moved)
    }

    fn say(&mut self, message: &Message) {
        self.link.send_control(&postcard::to_allocvec(message).unwrap_or_default());
    }

    fn next_stage(
        &mut self,
        link: &mut Link,
        outage: &mut Outage,
        around: &mut Surroundings<'_>,
    ) -> Result<Option<Stage>, Setback> {
        Ok(match (self.stage, self.standing) {
            (Stage::Draining(flush), _) => self.drain(flush, outage, around.now),
            (Stage::Stopping, _) if self.has_drained => stop(link, outage).then_some(Stage::Destroying),
            (Stage::Destroying, _) if Arc::strong_count(&outage.scrap_exists) == 1 => {
                self.say_where_it_stands(link, around);
                Some(Stage::Standing)
            }
            (Stage::Standing, Some(Standing { received, .. })) => {
                let unread = link.outbox.confirm_exactly(received)?;
                outage.redo.keep_what_may_be_missing(unread).map_err(Setback::Final)?;
                link.outbox.keys.renew(std::mem::take(&mut self.keys), self.link.outbox.rma())?;
                outage.redo.restart();
                Some(Stage::Redoing(0))
            }
            (Stage::Redoing(next), _) if next < outage.redo.len() => {
                let is_issued = outage.redo.issue(next, &link.outbox.keys, &mut self.link, around.staging);
                is_issued.then_some(Stage::Redoing(next + 1))
            }
            (Stage::Redoing(_), _) => {
                let last = self.link.initiator().submitted();
                self.link.request_flush(last, Completion::Remote);
                Some(Stage::Flushing(last))
            }
            (Stage::Flushing(last), _) if self.link.initiator().has_reached(last, Completion::Remote) => {
                // The peer may now deliver the signals that follow, so none of this may be done a further time.
                outage.redo.clear();
                self.say(&Message::Redone);
                Some(Stage::Redone)
            }
            (Stage::Redone, _) if self.has_redone => {
                self.link.outbox.push(Frame::Handover);
                Some(Stage::HandingOver)
            }
            _ => None,
        })
    }

    fn drain(&mut self, flush: Option<u64>, outage: &mut Outage, now: Instant) -> Option<Stage> {
        outage.is_sound &= now < self.drain_deadline;
        if let Some(old) = outage.old.as_mut().filter(|_| outage.is_sound) {
            outage.is_sound &= old.commit().is_ok();
            if let Some(rma) = old.rma() {
                match flush {
                    None => return rma.is_ready_to_order().then(|| Stage::Draining(Some(rma.flush()))),
                    Some(flush) if rma.completed() < flush => return None,
                    Some(_) => {}
                }
            }
        }
        self.say(&Message::Drained { is_sound: outage.is_sound });
        Some(Stage::Stopping)
    }

    fn say_where_it_stands(&mut self, link: &mut Link, around: &Surroundings<'_>) {
        let mut attached = around.regions.imported_by(around.importer).peekable();
        while let Some(rma) = self.link.outbox.rma().filter(|_| attached.peek().is_some()) {
            let batch = attached.by_ref().take(KEYS_AT_ONCE);
            let keys = batch.filter_map(|(region, storage)| Some((region, rma.export(storage)?))).collect();
            self.say(&Message::Keys(keys));
        }
        let (received, requests) = (link.outbox.received(), link.initiator.issuer().requests());
        self.say(&Message::Stands(Standing { received, requests }));
    }

    fn hand_over(self, link: &mut Link, standing: Standing) {
        let early = self.link.inbox.unread();
        link.inbox.append(early);
        link.outbox.count_received(early.len());
        link.outbox.resume_on(self.into_pipe());
        link.initiator.resume();
        link.responder.skip_direct_replies_before(standing.requests);
    }
}

/// Works towards the old pipes being the worker's to destroy, and says whether they are.
fn stop(link: &mut Link, outage: &mut Outage) -> bool {
    if let Some(old) = &mut outage.old {
        let Some(unfinished) = old.stop() else { return false };
        outage.redo.take_over(unfinished, &link.outbox.keys, link.initiator.issuer().lent());
        outage.superseded.extend(outage.old.take());
    }
    let (_pipes, _exists) = (std::mem::take(&mut outage.superseded), Arc::clone(&outage.scrap_exists));
    outage.scrap = Some(Scrap { _pipes, _exists });
    true
}
