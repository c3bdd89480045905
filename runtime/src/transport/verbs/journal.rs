//! What a queue pair's outstanding requests do. It keeps their memory alive, and lets another pipe do them again.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use persica_kernel_shim::socket::Piece;
use persica_kernel_shim::verbs::{Local, Remote};

use super::WriteList;
use super::bounce::Bounces;
use crate::memory::Extent;
use crate::transport::rma::RemoteMemory;
use crate::transport::{PLAIN_LEN, RemoteAddress, Request, Unfinished};

/// What a request needs more than a [`Brief`] for.
pub(super) enum Entry {
    Write {
        from: Extent,
        to: Remote,
    },
    Read {
        from: Remote,
        into: Extent,
    },
    /// One request for each of these rows.
    List(Arc<WriteList>, Range<usize>),
    Bounced {
        from: Local,
        to: Remote,
    },
    /// A longer inline write, whose bytes are in the journal.
    Inline {
        len: usize,
        to: Remote,
    },
    /// A send or a flush from a region.
    Keep {
        _alive: Extent,
    },
}

/// A short write, which is the put that must be cheapest. Addresses that no memory has stand for other requests.
#[derive(Clone, Copy)]
pub(super) struct Brief {
    address: u64,
    len: usize,
}

impl Brief {
    /// It has an [`Entry`], or need not be done again.
    pub(super) const OTHER: Self = Self { address: 0, len: 0 };
    pub(super) const SIGNAL: Self = Self { address: 1, len: 0 };
    const SEND: u64 = 2;

    pub(super) fn send(len: usize) -> Self {
        Self { address: Self::SEND, len }
    }
}

/// With the bytes, if it is a write.
#[repr(C)]
#[derive(Clone, Copy)]
struct Note {
    /// First, which saves an instruction when they are posted from here.
    bytes: [u8; PLAIN_LEN],
    brief: Brief,
}

pub(super) struct Journal {
    /// By the request's number, in a power of two of them. The rows of a list leave theirs as they were.
    notes: Box<[Note]>,
    /// Each with its last request.
    entries: VecDeque<(u64, Entry)>,
    inline: VecDeque<u8>,
    /// The latest request that reads or fills a region.
    last_on_region: u64,
}

impl Journal {
    pub(super) fn new(depth: usize, inline_bytes: usize) -> Self {
        Self {
            notes: vec![Note { bytes: [0; PLAIN_LEN], brief: Brief::OTHER }; depth.next_power_of_two()]
                .into(),
            entries: VecDeque::with_capacity(depth),
            inline: VecDeque::with_capacity(inline_bytes),
            last_on_region: 0,
        }
    }

    #[inline(always)]
    fn index(&self, request: u64) -> usize {
        request as usize & (self.notes.len() - 1)
    }

    #[inline(always)]
    pub(super) fn note(&mut self, request: u64, brief: Brief) {
        self.notes[self.index(request)].brief = brief;
    }

    /// For at most [`PLAIN_LEN`] bytes. Returns their copy.
    #[inline(always)]
    pub(super) fn note_plain(&mut self, request: u64, bytes: Piece<'_>, to: Remote) -> &[u8] {
        let note = &mut self.notes[self.index(request)];
        let len = bytes.read(&mut note.bytes);
        note.brief = Brief { address: to.address, len };
        &note.bytes[..len]
    }

    pub(super) fn note_inline(&mut self, request: u64, bytes: &[u8], to: Remote) {
        if bytes.len() <= PLAIN_LEN {
            self.note_plain(request, Piece::Bytes(bytes), to);
            return;
        }
        self.note(request, Brief::OTHER);
        self.inline.extend(bytes);
        self.entries.push_back((request, Entry::Inline { len: bytes.len(), to }));
    }

    #[inline]
    pub(super) fn add(&mut self, last_request: u64, entry: Entry) {
        if !matches!(entry, Entry::Bounced { .. }) {
            self.last_on_region = last_request;
        }
        self.entries.push_back((last_request, entry));
    }

    pub(super) fn last_on_region(&self) -> u64 {
        self.last_on_region
    }

    #[inline]
    pub(super) fn release(&mut self, completed: u64) {
        while let Some((_, entry)) = self.entries.front().filter(|(request, _)| *request <= completed) {
            if let Entry::Inline { len, .. } = *entry {
                self.inline.drain(..len);
            }
            self.entries.pop_front();
        }
    }

    /// Those of `requests` that another pipe would have to do, oldest first. Earlier ones have been released.
    pub(super) fn unfinished(
        &self,
        requests: RangeInclusive<u64>,
        bounces: Option<&Bounces>,
    ) -> Vec<Unfinished> {
        let (mut entries, mut inline) = (self.entries.iter().peekable(), self.inline.iter().copied());
        let (mut found, mut frames) = (Vec::new(), 0);
        for number in requests {
            let rows = |entry: &Entry| if let Entry::List(_, rows) = entry { rows.len() as u64 } else { 1 };
            let entry = entries.peek().copied().filter(|(last, entry)| last - number < rows(entry));
            entries.next_if(|(last, _)| *last == number);
            let Note { bytes, brief: Brief { address, len } } = self.notes[self.index(number)];
            let request = match entry {
                Some((last, Entry::List(list, rows))) => {
                    let row = list.row(rows.end - 1 - (last - number) as usize);
                    row.map(|(from, to)| Request::Write { from, to: place(to.address) })
                }
                _ if address == Brief::SEND => {
                    frames += len as u64;
                    None
                }
                _ if address == Brief::SIGNAL.address => {
                    if let Some(&(_, Entry::Inline { len, .. })) = entry {
                        inline.nth(len - 1);
                    }
                    Some(Request::Unrepeatable("the NIC was updating a signal in GPU memory"))
                }
                Some((_, Entry::Write { from, to })) => {
                    Some(Request::Write { from: from.clone(), to: place(to.address) })
                }
                Some((_, Entry::Read { from, into })) => {
                    Some(Request::Read { from: place(from.address), into: into.clone() })
                }
                Some(&(_, Entry::Bounced { from, to })) => bounces.map(|bounces| Request::WriteBytes {
                    bytes: bounces.copy_out(from),
                    to: place(to.address),
                }),
                Some(&(_, Entry::Inline { len, to })) => Some(Request::WriteBytes {
                    bytes: inline.by_ref().take(len).collect(),
                    to: place(to.address),
                }),
                Some((_, Entry::Keep { .. })) => None,
                None if address == Brief::OTHER.address => None,
                None => Some(Request::WriteBytes { bytes: bytes[..len].into(), to: place(address) }),
            };
            found.extend(request.map(|request| (request, frames)));
        }
        found
            .into_iter()
            .map(|(request, before)| Unfinished { request, frames_after: frames - before })
            .collect()
    }
}

/// The link finds the region by the address alone, and has its keys for the next pipe.
fn place(address: u64) -> RemoteAddress {
    RemoteAddress { address, key: 0, memory: RemoteMemory::Host }
}

#[test]
fn unfinished_writes_keep_their_bytes_and_know_the_frames_that_follow_them() {
    let (mut journal, to) = (Journal::new(8, 0), |address| Remote { address, key: 7 });
    journal.note_inline(511, &[1; 70], to(100));
    journal.note_inline(512, b"a short write", to(200));
    journal.note(513, Brief::send(40));
    journal.note_inline(514, &[0; 80], to(300));
    journal.note(514, Brief::SIGNAL);
    journal.note(515, Brief::OTHER);
    journal.note_inline(516, &[2; 65], to(400));
    journal.note(517, Brief::send(2));
    journal.release(511);
    let found = journal.unfinished(512..=517, None).into_iter().map(|it| match it.request {
        Request::WriteBytes { bytes, to } => (bytes, to.address, it.frames_after),
        _ => (Vec::new(), 0, it.frames_after),
    });
    assert_eq!(
        Vec::from_iter(found),
        [(b"a short write".into(), 200, 42), (vec![], 0, 2), (vec![2; 65], 400, 2)]
    );
}

#[test]
fn a_shallow_queue_has_few_notes_and_they_hold_all_that_can_be_outstanding() {
    let mut journal = Journal::new(24, 0);
    assert!(size_of_val(&*journal.notes) < 4 << 10);
    for request in 1..=100 {
        journal.note_inline(request, &[request as u8], Remote { address: 1000 + request, key: 7 });
    }
    let found = journal.unfinished(77..=100, None).into_iter().map(|it| match it.request {
        Request::WriteBytes { bytes, .. } => bytes[0],
        _ => 0,
    });
    assert!(found.eq(77..=100));
}
