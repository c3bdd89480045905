//! Drives the control plane's state machine: gives it what happens on the links, and carries out what it decides.

use std::time::Instant;

use persica_kernel_shim::fork::private_socket;

use super::Worker;
use super::inbox::Notice;
use super::peer::{Connection, Peer};
use crate::base::party::is_outsider;
use crate::bootstrap::{ConnectionManager, NoLink};
use crate::control::machine::{Action, Event};
use crate::control::message::ControlMessage;
use crate::protocol::{Completed, Link};
use crate::transport::{AnyPipe, Broken};
use crate::{Error, Result, Transport};

impl Worker {
    /// Why nothing more can be done with `rank`.
    pub(crate) fn error_for(&self, rank: usize) -> Option<Error> {
        if is_outsider(rank) {
            return self.endpoint.error_for(rank);
        }
        let told = || self.peers.get(&rank)?.error.clone();
        // A rank that has heard of the job's end closes its links, perhaps before this one is ready to.
        let has_closed = |_: &Error| {
            self.peers.get(&rank).is_some_and(|peer| matches!(peer.connection, Connection::Closed(_)))
        };
        let ended = || self.control.ending_error().filter(has_closed);
        self.failure.clone().or_else(|| self.control.view().error_for(rank)).or_else(told).or_else(ended)
    }

    /// The same for a rank that a thread is waiting for, whose link is then pinged.
    pub(crate) fn error_for_awaited(&mut self, rank: usize) -> Option<Error> {
        self.mark_in_use(rank);
        self.error_for(rank)
    }

    fn mark_in_use(&mut self, rank: usize) {
        if let Some(peer) = self.peers.get_mut(&rank) {
            peer.is_in_use = true;
        }
    }

    /// Whether [`Self::sender_error`] can have an answer.
    pub(super) fn has_anyone_gone(&self) -> bool {
        self.failure.is_some() || self.control.view().has_anyone_gone()
    }

    /// Why a signal from `senders`, or from any rank, may never come.
    pub(crate) fn sender_error(&mut self, senders: Option<&[usize]>) -> Option<Error> {
        for &rank in senders.unwrap_or_default() {
            self.mark_in_use(rank);
        }
        let is_sender = |rank| senders.is_none_or(|ranks| ranks.contains(&rank));
        self.failure.clone().or_else(|| self.first_loss(is_sender)).or_else(|| {
            let all_gone = self.control.view().all_gone(senders)?;
            // This rank may still have a signal to itself under way.
            let own_link = self.peers.get_mut(&self.me).and_then(Peer::link);
            own_link.is_none_or(|link| link.is_quiet() && link.pipe().arm()).then_some(all_gone)
        })
    }

    /// The first loss of a rank that `matters`, or else this rank's own failure if there is such a loss.
    pub(crate) fn first_loss(&self, matters: impl Fn(usize) -> bool) -> Option<Error> {
        let loss = self.control.view().first_loss(matters)?;
        Some(self.failure.clone().unwrap_or(loss))
    }

    /// Why the job's collective call after `finished` others may never finish.
    pub(crate) fn absent_from(&self, finished: u64) -> Option<Error> {
        self.failure.clone().or_else(|| self.control.view().absent_from(finished))
    }

    /// Whether this rank's part of the tree stands, once that is decided.
    pub(crate) fn has_joined(&self) -> Option<Result<()>> {
        self.control.has_joined()
    }

    pub(crate) fn has_left(&self) -> bool {
        self.control.has_left()
    }

    /// Starts to make and take connections.
    pub(crate) fn open(&mut self, connection_manager: ConnectionManager) {
        self.connection_manager = Some(connection_manager);
        self.tell_control(Event::Start);
    }

    /// Takes the pair's one connection, or hears why it has come to nothing.
    pub(crate) fn connect(&mut self, rank: usize, pipe: Result<AnyPipe, NoLink>) {
        let is_local = pipe.as_ref().is_ok_and(|pipe| pipe.transport() == Transport::Shm);
        match pipe.and_then(|pipe| self.add_link(rank, pipe)) {
            Ok(()) => self.tell_control(Event::Connected { rank, is_local }),
            Err(why) => {
                self.allow_new_connection(rank);
                self.dial_failed(rank, why);
            }
        }
    }

    pub(crate) fn dial_failed(&mut self, rank: usize, why: NoLink) {
        self.tell_control(Event::DialFailed { rank, why });
    }

    fn allow_new_connection(&self, rank: usize) {
        if let Some(connection_manager) = &self.connection_manager {
            connection_manager.forget(rank);
        }
    }

    /// What the peer has sent before may be its last words, or say why, so that is read first.
    #[cold]
    pub(super) fn link_broke(&mut self, rank: usize, broken: Broken) {
        if !matches!(broken, Broken::Violation(_)) {
            self.take_last_operations(rank);
            let _ = self.read_control(rank);
        }
        if let Err(broken) = self.begin_outage(rank, broken) {
            self.give_up_link(rank, broken);
        }
    }

    pub(super) fn give_up_link(&mut self, rank: usize, broken: Broken) {
        if is_outsider(rank) {
            return self.outsiders_link_broke(rank, broken);
        }
        if let Some(extra) = self.peers.get(&rank).and_then(|peer| peer.extra.as_ref()) {
            return self.extra_link_broke(rank, extra.rank, broken);
        }
        match broken {
            _ if rank == self.me => {
                let error = Error::system("carry out an operation on this rank itself", &broken);
                self.abandon(format!("it {error}"), error);
            }
            Broken::HungUp => self.tell_control(Event::HungUp(rank)),
            Broken::Failed(cause) | Broken::Violation(cause) => {
                self.tell_control(Event::LinkFailed { rank, cause })
            }
        }
    }

    /// Drops out at once. The others are given `cause`, and this rank's own calls get `error`.
    pub(crate) fn abandon(&mut self, cause: String, error: Error) {
        self.tell_control(Event::Abandon { cause, error });
    }

    pub(crate) fn end(&mut self, status: i32) {
        self.tell_control(Event::End { status });
    }

    /// Starts to leave. Every region has been retired, and every import released.
    pub(crate) fn leave(&mut self, collectives: u64) {
        self.tell_control(Event::Leave { collectives });
    }

    /// Tells the state machine once this rank, which is leaving, has no import left and nobody imports from it.
    pub(super) fn settle(&mut self) -> bool {
        let is_settled = self.control.is_settling() && !self.has_imports() && !self.regions.has_importers();
        if is_settled {
            self.tell_control(Event::Settled);
        }
        is_settled
    }

    pub(super) fn run_timers(&mut self, now: Instant) {
        self.review_outsiders(now);
        self.watch_extra_links(now);
        for (&rank, peer) in self.peers.iter_mut().filter(|(_, peer)| peer.extra.is_none()) {
            if peer.take_sign_of_life(self.control.timeout()) == Some(true) {
                self.control.handle(now, Event::Heard(rank));
            }
            if peer.take_use() {
                self.control.handle(now, Event::InUse(rank));
            }
        }
        self.control.handle(now, Event::Timer);
        self.carry_out_actions();
        for place in 0..self.linked.len() {
            self.review_pipe(self.linked[place], now);
        }
    }

    pub(super) fn tell_control(&mut self, event: Event) {
        self.control.handle(Instant::now(), event);
        self.carry_out_actions();
    }

    /// No action gives the state machine an event: a send that fails is reported at the link's next turn.
    fn carry_out_actions(&mut self) {
        while let Some(action) = self.control.next_action() {
            match action {
                Action::Dial(rank) => {
                    if let Some(connection_manager) = &self.connection_manager {
                        connection_manager.dial(rank);
                    }
                }
                Action::Send { rank, message } => {
                    if let Some(link) = self.peers.get_mut(&rank).and_then(Peer::link) {
                        let message = ControlMessage::Membership(message).encode();
                        link.send_control_at_once(&message, &mut self.staging);
                    }
                }
                Action::Open(rank) => self.peers.meet(rank).open(),
                Action::Unlink(rank) => {
                    if let Some(link) = self.remove_link(rank) {
                        self.destroy(link);
                    }
                    self.allow_new_connection(rank);
                }
                Action::Left(rank) => {
                    self.release(rank);
                    self.pass_on_departure(rank);
                }
                Action::Lost(rank) => {
                    self.drop_imports(rank, None);
                    self.pass_on_departure(rank);
                }
                Action::Close { rank, has_ended } => self.close(rank, has_ended),
                Action::GivenUp { by, cause } => {
                    // The rank that called has seen only silence, and this one may know why.
                    let refusal =
                        self.connection_manager.as_ref().and_then(ConnectionManager::accept_failure);
                    let why = refusal.map(|why| format!(". This rank {why}")).unwrap_or_default();
                    let cause = format!("it gave this rank up, because {cause}{why}");
                    self.fail(Error::PeerLost { rank: by, cause });
                }
                Action::Fail(error) => self.fail(error),
            }
        }
    }

    fn pass_on_departure(&mut self, rank: usize) {
        self.close_guests(|other| other == rank);
        self.wake_sleepers();
        if let Some(error) = self.error_for(rank) {
            self.tell_dedicated_workers(&Notice::Gone { rank, error });
        }
    }

    pub(super) fn destroy(&mut self, link: Box<Link>) {
        if link.holds_queue_pairs() {
            self.teardowns.push(link);
        }
    }

    /// Forgets what the two ranks have attached of each other.
    fn release(&mut self, rank: usize) {
        for lock in self.regions.imported_by(rank).filter_map(|(_, storage)| storage.lock()) {
            lock.take_back_from(rank);
        }
        self.regions.cut_off(rank);
        self.drop_imports(rank, None);
    }

    /// A CUDA IPC mapping cannot be revoked, and its memory must outlive it. So what a rank has mapped when
    /// it is cut off is kept for good, unless its process has ended. So is what this rank's own copies may use.
    fn keep_what_is_mapped_by(&mut self, rank: usize, has_ended: bool) {
        let is_in_use = if rank == self.me { self.staging.is_busy() } else { !has_ended };
        self.leftovers.cut_off(rank, has_ended);
        if is_in_use && self.is_near(rank) {
            for (_, storage) in self.regions.imported_by(rank) {
                if storage.facts.as_ref().is_some_and(|gpu| gpu.export.is_ok()) {
                    storage.never_free();
                }
            }
        }
    }

    /// Ends the link to `rank` for good. `has_ended` says that its process is known to have.
    pub(super) fn close(&mut self, rank: usize, has_ended: bool) {
        self.keep_what_is_mapped_by(rank, has_ended);
        let link = self.remove_link(rank);
        let peer = self.peers.meet(rank);
        if let Some(mut link) = link {
            // A peer of this host takes a close with no last message for the end of this process, and frees what that
            // had mapped. So if the message is stuck behind a full ring, the socket stays open for as long as the
            // process.
            if peer.was_mapped && !has_ended && link.has_unsent_frames() {
                std::mem::forget(
                    link.pipe().socket().map(|socket| private_socket(|| socket.try_clone_to_owned())),
                );
            }
            peer.past_traffic = Some((link.transport(), link.traffic()));
            peer.connection = Connection::Closed(link.initiator().completed());
            self.destroy(link);
        } else if matches!(peer.connection, Connection::None) {
            peer.connection = Connection::Closed(Completed::default());
        }
        self.release(rank);
    }

    /// The state machine closes the links to the other ranks.
    pub(super) fn fail(&mut self, error: Error) {
        let error = self.failure.get_or_insert(error).clone();
        self.fail_outsiders(&error);
        self.tell_dedicated_workers(&Notice::Failed(error));
        self.close_guests(|_| true);
        self.close(self.me, false);
    }
}
