//! An endpoint's events, in the order in which they came, and the descriptor that is readable while there are any.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::PeerState;
use crate::Result;
use crate::base::limits::MAX_UNREAD_EVENTS;
use crate::worker::Worker;
use crate::worker::messages::Messages;

pub(crate) enum News {
    Message(Arc<PeerState>, Vec<u8>),
    Ended(Arc<PeerState>, u64, Result<()>),
    Released(u64),
    Lost(Arc<PeerState>),
}

#[derive(Default)]
pub(in crate::worker) struct Newsroom {
    pub(in crate::worker) messages: Messages,
    /// The peers that are gone, and whose messages are still unread.
    departed: BTreeMap<usize, Arc<PeerState>>,
    /// All other events, numbered together with the messages.
    others: BTreeMap<u64, News>,
    /// Those that a program can do without. One that never takes events must not fill its memory with them.
    dispensable: BTreeSet<u64>,
    /// None while no endpoint is open, and then nothing is kept.
    bell: Option<Arc<OwnedFd>>,
    /// Keeping the descriptor right costs two system calls a message, so that begins when it is first asked for.
    is_watched: bool,
    is_ringing: bool,
    /// The worker has failed, which whoever polls the descriptor has to find out.
    is_over: bool,
    has_had_futures: bool,
}

impl Newsroom {
    pub(super) fn new(bell: Arc<OwnedFd>) -> Self {
        Self { bell: Some(bell), ..Self::default() }
    }

    /// Returns the event's number.
    pub(super) fn add(&mut self, news: News) -> u64 {
        let number = self.add_for_good(news);
        if self.bell.is_some() {
            self.dispensable.insert(number);
        }
        if let Some(&oldest) = self.dispensable.first().filter(|_| self.dispensable.len() > MAX_UNREAD_EVENTS)
        {
            self.remove(oldest);
        }
        number
    }

    pub(super) fn add_for_good(&mut self, news: News) -> u64 {
        let number = Messages::next_number();
        if self.bell.is_some() {
            self.others.insert(number, news);
            self.update_bell();
        }
        number
    }

    fn remove(&mut self, number: u64) -> Option<News> {
        self.dispensable.remove(&number);
        let news = self.others.remove(&number);
        self.update_bell();
        news
    }

    pub(super) fn part_with(&mut self, peer: Arc<PeerState>) {
        if !self.messages.forget_if_all_read(peer.number) {
            self.departed.insert(peer.number, peer);
        }
    }

    pub(super) fn ring_for_good(&mut self) {
        self.is_over = true;
        self.update_bell();
    }

    pub(in crate::worker) fn update_bell(&mut self) {
        let has_any =
            self.is_watched && (self.is_over || !self.others.is_empty() || self.messages.oldest().is_some());
        if let Some(bell) = self.bell.as_ref().filter(|_| has_any != self.is_ringing) {
            self.is_ringing = has_any;
            // The count is only ever 0 or 1, so neither can fail.
            let _ = match has_any {
                true => rustix::io::write(bell, &1_u64.to_ne_bytes()),
                false => rustix::io::read(bell, &mut [0; 8]),
            };
        }
    }
}

impl Worker {
    pub(crate) fn watch_events(&mut self) {
        self.endpoint.news.is_watched = true;
        self.endpoint.news.update_bell();
    }

    pub(crate) fn note_future(&mut self) {
        self.endpoint.news.has_had_futures = true;
    }

    /// Whether the program waits in ways that leave the polling to the progress thread.
    pub(crate) fn relies_on_its_thread(&self) -> bool {
        self.endpoint.news.is_watched || self.endpoint.news.has_had_futures || !self.sleepers.is_empty()
    }

    /// The oldest message of that peer, or of any.
    pub(crate) fn take_peer_message(&mut self, peer: Option<usize>) -> Option<(Arc<PeerState>, Vec<u8>)> {
        let taken = self.endpoint.news.messages.take(peer.as_ref().map(std::slice::from_ref))?;
        let (number, data) = self.give_credit(taken);
        let news = &mut self.endpoint.news;
        news.update_bell();
        let peer = match self.endpoint.outsiders.get(&number) {
            Some(outsider) => Arc::clone(&outsider.state),
            None if news.messages.forget_if_all_read(number) => news.departed.remove(&number)?,
            None => Arc::clone(news.departed.get(&number)?),
        };
        Some((peer, data))
    }

    pub(crate) fn take_news(&mut self) -> Option<News> {
        let news = &mut self.endpoint.news;
        let is_first = |&other: &u64| news.messages.oldest().is_none_or(|message| other < message);
        match news.others.keys().next().copied().filter(is_first) {
            Some(other) => news.remove(other),
            None => self.take_peer_message(None).map(|(peer, data)| News::Message(peer, data)),
        }
    }

    pub(crate) fn withdraw_news(&mut self, number: u64) {
        self.endpoint.news.remove(number);
    }
}
