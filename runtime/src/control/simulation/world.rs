//! The ranks of a simulated job, what befalls them, and what must hold at every step.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::network::{Network, Packet};
use super::{TIMEOUT, millis};
use crate::Error;
use crate::control::machine::{Action, Control, Event};

/// What a scenario can make happen to a rank.
#[derive(Clone, Copy, Debug)]
pub(super) enum Incident {
    Start,
    /// The program sends something to this rank.
    SendTo(usize),
    /// The program waits for this rank from now on.
    WaitFor(usize),
    Leave,
    Die,
    /// The process drops out and says why, but lives on.
    Abandon,
    /// A pause of the timeout or more gets the rank given up.
    Pause(Duration),
    /// Its link to this rank is reset.
    Reset(usize),
    /// What it sends to this rank vanishes.
    Cut(usize),
    /// The link of one of its dedicated workers to this rank fails.
    FailExtraLink(usize),
}

#[derive(Debug)]
pub(super) enum Happening {
    Incident(Incident),
    Event(Event),
    Timer,
    Call { caller: usize, attempt: u64 },
    DialEnds { callee: usize, attempt: u64 },
    Connected { end: usize },
    Arrival { end: usize, packet: Packet },
    Reset { end: usize },
    Resume,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    /// It listens, but does not answer yet.
    Starting,
    Running,
    Paused,
    Ended,
}

pub(super) struct Process {
    pub(super) control: Control,
    pub(super) state: State,
    /// What has happened while it could not run.
    backlog: Vec<Happening>,
    timer: Option<Duration>,
    /// Its end of each link, and each dial under way, by peer.
    pub(super) links: BTreeMap<usize, usize>,
    pub(super) dials: BTreeMap<usize, u64>,
    /// The peers for which the program's messages wait, and those whose links take them.
    unsent: BTreeSet<usize>,
    open: BTreeSet<usize>,
    awaited: Vec<usize>,
    has_joined: bool,
    wants_to_leave: bool,
    pub(super) is_leaving: bool,
    pub(super) has_left: bool,
    pub(super) has_failed: bool,
    /// Whether something has befallen it for which the others may give it up.
    pub(super) may_be_lost: bool,
    pub(super) sends: usize,
    pub(super) sent_bytes: usize,
    /// The peers whose processes it was told have ended.
    pub(super) seen_to_end: Vec<usize>,
}

pub(super) struct World {
    pub(super) rng: fastrand::Rng,
    pub(super) longest_delay: Duration,
    pub(super) ranks_per_host: usize,
    /// Whether a rank that has left may be taken for lost, because a pause holds the news up.
    pub(super) news_may_be_late: bool,
    pub(super) now: Duration,
    epoch: Instant,
    /// By time, and then in the order of scheduling.
    agenda: BTreeMap<(Duration, u64), (usize, Happening)>,
    scheduled: u64,
    pub(super) ranks: Vec<Process>,
    pub(super) network: Network,
    pub(super) dials: u64,
    /// How many of the program's messages have yet to arrive, by sender and receiver.
    pub(super) undelivered: BTreeMap<(usize, usize), usize>,
    pub(super) most_tree_links: usize,
}

impl World {
    pub(super) fn new(size: usize, seed: u64) -> Self {
        let epoch = Instant::now();
        let process = |rank| Process {
            control: Control::new(rank, size, TIMEOUT, epoch),
            state: State::Starting,
            backlog: Vec::new(),
            timer: None,
            links: BTreeMap::new(),
            dials: BTreeMap::new(),
            unsent: BTreeSet::new(),
            open: BTreeSet::new(),
            awaited: Vec::new(),
            has_joined: false,
            wants_to_leave: false,
            is_leaving: false,
            has_left: false,
            has_failed: false,
            may_be_lost: false,
            sends: 0,
            sent_bytes: 0,
            seen_to_end: Vec::new(),
        };
        Self {
            rng: fastrand::Rng::with_seed(seed),
            longest_delay: millis(20),
            ranks_per_host: 2,
            news_may_be_late: false,
            now: Duration::ZERO,
            epoch,
            agenda: BTreeMap::new(),
            scheduled: 0,
            ranks: (0..size).map(process).collect(),
            network: Network::default(),
            dials: 0,
            undelivered: BTreeMap::new(),
            most_tree_links: 0,
        }
    }

    /// A job whose ranks have all joined.
    pub(super) fn started(size: usize, seed: u64) -> Self {
        let mut world = Self::new(size, seed);
        world.within(millis(20), 0..size, Incident::Start);
        world.run_for(millis(200));
        world
    }

    pub(super) fn share_a_host(&self, rank: usize, peer: usize) -> bool {
        rank / self.ranks_per_host == peer / self.ranks_per_host
    }

    pub(super) fn after(&mut self, delay: Duration, rank: usize, happening: Happening) {
        self.scheduled += 1;
        self.agenda.insert((self.now + delay, self.scheduled), (rank, happening));
    }

    /// Makes `incident` befall each of `ranks`, at a random moment of the coming `span`.
    pub(super) fn within(
        &mut self,
        span: Duration,
        ranks: impl IntoIterator<Item = usize>,
        incident: Incident,
    ) {
        for rank in ranks {
            let delay = Duration::from_micros(self.rng.u64(..=span.as_micros() as u64));
            self.after(delay, rank, Happening::Incident(incident));
        }
    }

    pub(super) fn at_once(&mut self, rank: usize, incident: Incident) {
        self.after(Duration::ZERO, rank, Happening::Incident(incident));
    }

    pub(super) fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= end) {
            let ((time, _), (rank, happening)) = next.remove_entry();
            self.now = time;
            self.happen(rank, happening);
        }
        self.now = end;
    }

    /// The ranks that are running and still take part.
    pub(super) fn members(&self) -> impl Iterator<Item = usize> {
        let is_member = |process: &Process| process.state == State::Running && !process.has_failed;
        (0..self.ranks.len()).filter(move |&rank| is_member(&self.ranks[rank]))
    }

    pub(super) fn error_at(&self, rank: usize, peer: usize) -> Option<Error> {
        self.ranks[rank].control.view().error_for(peer)
    }

    #[track_caller]
    pub(super) fn assert_all_have_lost(&self, lost: usize) {
        for rank in self.members() {
            let error = self.error_at(rank, lost);
            assert!(
                matches!(error, Some(Error::PeerLost { .. })),
                "rank {rank} has {error:?} for rank {lost}"
            );
        }
    }

    fn happen(&mut self, rank: usize, happening: Happening) {
        match (self.ranks[rank].state, happening) {
            (_, Happening::Incident(Incident::Die)) => self.end_process(rank, true),
            (State::Starting, Happening::Incident(Incident::Start)) | (State::Paused, Happening::Resume) => {
                self.wake(rank)
            }
            (State::Starting | State::Paused, happening) => self.ranks[rank].backlog.push(happening),
            (_, Happening::Call { caller, attempt }) => self.answer(rank, caller, attempt),
            (_, Happening::Connected { end }) => self.connect(rank, end),
            (State::Ended, _) | (_, Happening::Resume) => {}
            (_, Happening::Incident(incident)) => self.befall(rank, incident),
            (_, Happening::Event(event)) => self.handle(rank, event),
            (_, Happening::Timer) => self.fire_timer(rank),
            (_, Happening::DialEnds { callee, attempt }) => self.end_dial(rank, callee, attempt),
            (_, Happening::Arrival { end, packet }) => self.arrive(rank, end, packet),
            (_, Happening::Reset { end }) => self.notice_reset(rank, end),
        }
    }

    fn wake(&mut self, rank: usize) {
        if std::mem::replace(&mut self.ranks[rank].state, State::Running) == State::Starting {
            self.handle(rank, Event::Start);
        }
        self.work_off_backlog(rank);
    }

    fn work_off_backlog(&mut self, rank: usize) {
        for happening in std::mem::take(&mut self.ranks[rank].backlog) {
            self.happen(rank, happening);
        }
    }

    fn befall(&mut self, rank: usize, incident: Incident) {
        let process = &mut self.ranks[rank];
        let takes_part = !process.is_leaving && !process.has_failed;
        match incident {
            Incident::SendTo(peer) if takes_part && process.control.view().error_for(peer).is_none() => {
                self.send_data(rank, peer)
            }
            Incident::WaitFor(peer) => process.awaited.push(peer),
            Incident::Leave => {
                process.wants_to_leave = true;
                self.run_program(rank);
            }
            Incident::Abandon if takes_part => {
                process.may_be_lost = true;
                self.handle(
                    rank,
                    Event::Abandon { cause: "it panicked".into(), error: Error::PeerLeft { rank } },
                );
            }
            Incident::Pause(span) => {
                process.state = State::Paused;
                process.may_be_lost |= span >= TIMEOUT;
                self.after(span, rank, Happening::Resume);
            }
            Incident::FailExtraLink(peer) => {
                process.may_be_lost = true;
                self.ranks[peer].may_be_lost = true;
                self.handle(
                    rank,
                    Event::ExtraLinkFailed { rank: peer, cause: "a worker's link failed".into() },
                );
            }
            // Nothing but a process's own end breaks a Unix socket.
            Incident::Reset(peer) | Incident::Cut(peer) if !self.share_a_host(rank, peer) => {
                let is_reset = matches!(incident, Incident::Reset(_));
                if if is_reset { self.reset([rank, peer]) } else { self.cut(rank, peer) } {
                    self.ranks[rank].may_be_lost = true;
                    self.ranks[peer].may_be_lost = true;
                }
            }
            _ => {}
        }
    }

    fn send_data(&mut self, rank: usize, peer: usize) {
        if self.ranks[rank].open.contains(&peer) {
            self.send(rank, peer, Packet::Data);
        } else if self.ranks[rank].unsent.insert(peer) {
            self.handle(rank, Event::Needed(peer));
        } else {
            return;
        }
        *self.undelivered.entry((rank, peer)).or_default() += 1;
    }

    pub(super) fn count_delivery(&mut self, sender: usize, receiver: usize) {
        let has_left = |rank, knower| matches!(self.error_at(knower, rank), Some(Error::PeerLeft { .. }));
        // A sender owes nothing to a rank that has left before it.
        assert!(
            !has_left(sender, receiver) || has_left(receiver, sender),
            "rank {receiver} heard that rank {sender} had left before it had all that it sent"
        );
        self.undelivered.entry((sender, receiver)).and_modify(|count| *count -= 1);
    }

    fn end_process(&mut self, rank: usize, is_killed: bool) {
        let process = &mut self.ranks[rank];
        process.may_be_lost |= is_killed && process.state != State::Ended;
        process.state = State::Ended;
        process.dials.clear();
        for end in std::mem::take(&mut process.links).into_values() {
            self.hang_up(end);
        }
        self.work_off_backlog(rank);
    }

    fn fire_timer(&mut self, rank: usize) {
        let process = &mut self.ranks[rank];
        if process.timer.is_none_or(|timer| timer > self.now) {
            return;
        }
        process.timer = None;
        for (&peer, &end) in &process.links {
            let end = &mut self.network.ends[end];
            if std::mem::take(&mut end.was_heard) {
                process.control.handle(self.epoch + self.now, Event::Heard(peer));
            }
            if std::mem::take(&mut end.is_in_use) || process.awaited.contains(&peer) {
                process.control.handle(self.epoch + self.now, Event::InUse(peer));
            }
        }
        self.handle(rank, Event::Timer);
    }

    pub(super) fn handle(&mut self, rank: usize, event: Event) {
        if IS_TRACING.get() {
            println!("{:?} rank {rank}: {event:?}", self.now);
        }
        self.ranks[rank].control.handle(self.epoch + self.now, event);
        while let Some(action) = self.ranks[rank].control.next_action() {
            if IS_TRACING.get() {
                println!("    {action:?}");
            }
            self.carry_out(rank, action);
        }
        let process = &mut self.ranks[rank];
        self.most_tree_links = self.most_tree_links.max(process.control.tree_links());
        assert!(self.most_tree_links <= 32, "rank {rank} has {} neighbours", self.most_tree_links);
        let timer = (process.control.next_timer() - self.epoch).max(self.now);
        if process.timer.is_none_or(|earlier| timer < earlier) {
            process.timer = Some(timer);
            self.after(timer - self.now, rank, Happening::Timer);
        }
        self.run_program(rank);
    }

    /// The program leaves only once it has joined, and its process ends as soon as it has left.
    fn run_program(&mut self, rank: usize) {
        let process = &mut self.ranks[rank];
        process.has_joined = process.has_joined || process.control.has_joined().is_some();
        if process.is_leaving && process.control.has_left() {
            process.has_left = !process.has_failed;
            self.end_process(rank, false);
        } else if process.wants_to_leave && process.has_joined && !process.is_leaving {
            process.is_leaving = true;
            let delay = self.delay();
            self.after(delay, rank, Happening::Event(Event::Settled));
            self.handle(rank, Event::Leave { collectives: 1 });
        }
    }

    fn carry_out(&mut self, rank: usize, action: Action) {
        match action {
            Action::Dial(peer) => self.dial(rank, peer),
            Action::Send { rank: peer, message } => self.send(rank, peer, Packet::Control(message)),
            Action::Open(peer) => {
                self.ranks[rank].open.insert(peer);
                if self.ranks[rank].unsent.remove(&peer) {
                    self.send(rank, peer, Packet::Data);
                }
            }
            Action::Unlink(peer) => self.unlink(rank, peer),
            Action::Left(peer) => assert!(self.ranks[peer].is_leaving),
            Action::Lost(peer) => self.check_loss(rank, peer),
            Action::Close { rank: peer, has_ended } => {
                if has_ended {
                    let is_true = self.ranks[peer].state == State::Ended;
                    assert!(is_true, "rank {rank} may free memory that rank {peer} still has mapped");
                    self.ranks[rank].seen_to_end.push(peer);
                }
                self.ranks[rank].open.remove(&peer);
                self.close(rank, peer);
            }
            Action::GivenUp { by, cause } => {
                assert!(self.ranks[rank].may_be_lost, "rank {by} has given rank {rank} up, because {cause}");
                self.ranks[rank].has_failed = true;
            }
            Action::Fail(error) => {
                assert!(self.ranks[rank].may_be_lost, "rank {rank} fails: {error}");
                self.ranks[rank].has_failed = true;
            }
        }
    }

    /// A rank that is cut off may believe anything, as long as no other takes its word.
    fn check_loss(&self, rank: usize, peer: usize) {
        let is_late_news = self.news_may_be_late && self.ranks[peer].has_left;
        assert!(
            self.ranks[peer].may_be_lost || self.ranks[rank].may_be_lost || is_late_news,
            "rank {rank} gives up a rank that has done nothing wrong: {:?}",
            self.error_at(rank, peer)
        );
    }
}

thread_local! {
    /// Whether every event and action is printed.
    pub(super) static IS_TRACING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}
