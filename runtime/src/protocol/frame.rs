//! What travels on a pipe: a 32-byte little-endian header, and for some kinds a body or a payload.
//!
//! A body belongs to the frame and is parsed with it. A payload is the user's data, and is streamed.

use std::num::NonZeroUsize;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::base::atomic::{Change, Verb};
pub(super) use crate::base::limits::{MAX_GET, MAX_PAYLOAD};
use crate::memory::{Accumulation, Cursor, Pattern};
use crate::transport::{Broken, RemoteAddress};

/// The most that a frame takes, apart from a message's body and any payload.
pub(super) const MAX_FRAME: usize = size_of::<Header>() + size_of::<Gaps>() + size_of::<U64>();

/// A payload this short is handled only once it is all there, so that a scalar is stored in one access.
const SCALAR: usize = size_of::<u64>();

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Frame {
    /// A request, with a payload of `len` bytes.
    Put { region: u64, at: Cursor, len: usize },
    /// The same, with a payload that is combined with what is there.
    Accumulate { region: u64, at: Cursor, len: usize, accumulation: Accumulation },
    /// One request for several puts. Its body of `len` bytes lists them, and their payloads follow in that order.
    Puts { len: usize },
    /// A request that carries the program's message, as a body of `len` bytes. It follows every earlier put.
    Message { len: usize },
    /// A request, answered by replies or, given `into`, by RDMA writes to that address.
    Get { region: u64, at: Cursor, len: usize, into: Option<RemoteAddress> },
    /// A request for a signal or an atomic. On host memory it follows every earlier put.
    Change { region: u64, offset: usize, change: Change, fetches: bool },
    /// Nothing after it starts until every earlier put and change has landed.
    Fence,
    /// Wants an acknowledgement of every request so far.
    AckRequest,
    /// The next `len` bytes of the oldest unanswered gets, as a payload.
    Reply { len: usize },
    /// The old value from the oldest unanswered change that fetches, as a payload.
    Fetched { len: usize },
    /// The first `requests` requests are complete.
    Ack { requests: u64 },
    /// A message between the two workers, as a body of `len` bytes.
    Control { len: usize },
    /// The sender has read so many bytes of the stream.
    Received { bytes: u64 },
    /// Ends a failover. What follows belongs to the link that has failed over.
    Handover,
}

mod kind {
    pub(super) const PUT: u8 = 1;
    pub(super) const GET: u8 = 2;
    pub(super) const GET_INTO: u8 = 3;
    pub(super) const CHANGE: u8 = 4;
    pub(super) const FETCH_AND_CHANGE: u8 = 5;
    pub(super) const FENCE: u8 = 6;
    pub(super) const ACK_REQUEST: u8 = 7;
    pub(super) const REPLY: u8 = 8;
    pub(super) const FETCHED: u8 = 9;
    pub(super) const ACK: u8 = 10;
    pub(super) const CONTROL: u8 = 11;
    pub(super) const RECEIVED: u8 = 12;
    pub(super) const HANDOVER: u8 = 13;
    pub(super) const ACCUMULATE: u8 = 14;
    pub(super) const MESSAGE: u8 = 15;
    pub(super) const PUTS: u8 = 16;
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    kind: u8,
    /// Whether the body starts with [`Gaps`].
    has_gaps: u8,
    verb: u8,
    reserved: u8,
    len: U32,
    region: U64,
    offset: U64,
    value: U64,
}

/// A cursor's position, and its pattern's width, rows and pitches.
type Gaps = [U64; 5];

pub(super) fn size(value: U64) -> usize {
    usize::try_from(value.get()).unwrap_or(usize::MAX)
}

/// A frame, its length without any payload, and a message's body.
pub(super) type Parsed<'a> = (Frame, usize, &'a [u8]);

impl Frame {
    /// Appends the header, and any body that the frame itself determines.
    #[inline(always)]
    pub(super) fn encode(self, out: &mut Vec<u8>) {
        let (nowhere, mut verb, mut last_word) = (Cursor::dense(0), 0, None);
        let (kind, region, at, len, value) = match self {
            Self::Put { region, at, len } => (kind::PUT, region, at, len, 0),
            Self::Accumulate { region, at, len, accumulation } => {
                (kind::ACCUMULATE, region, at, len, accumulation.number().into())
            }
            Self::Puts { len } => (kind::PUTS, 0, nowhere, len, 0),
            Self::Message { len } => (kind::MESSAGE, 0, nowhere, len, 0),
            Self::Get { region, at, len, into: None } => (kind::GET, region, at, len, 0),
            Self::Get { region, at, len, into: Some(into) } => {
                let [first, last] = into.to_words();
                last_word = Some(last);
                (kind::GET_INTO, region, at, len, first)
            }
            Self::Change { region, offset, change, fetches } => {
                verb = change.verb as u8;
                last_word = (change.verb == Verb::CompareSwap).then_some(change.expected);
                let kind = if fetches { kind::FETCH_AND_CHANGE } else { kind::CHANGE };
                (kind, region, Cursor::dense(offset), change.len(), change.operand)
            }
            Self::Fence => (kind::FENCE, 0, nowhere, 0, 0),
            Self::AckRequest => (kind::ACK_REQUEST, 0, nowhere, 0, 0),
            Self::Reply { len } => (kind::REPLY, 0, nowhere, len, 0),
            Self::Fetched { len } => (kind::FETCHED, 0, nowhere, len, 0),
            Self::Ack { requests } => (kind::ACK, 0, nowhere, 0, requests),
            Self::Control { len } => (kind::CONTROL, 0, nowhere, len, 0),
            Self::Received { bytes } => (kind::RECEIVED, 0, nowhere, 0, bytes),
            Self::Handover => (kind::HANDOVER, 0, nowhere, 0, 0),
        };
        let header = Header {
            kind,
            has_gaps: (!at.is_dense()).into(),
            verb,
            reserved: 0,
            // Senders split at the limits above. Saturating makes the peer refuse anything that was not.
            len: u32::try_from(len).unwrap_or(u32::MAX).into(),
            region: region.into(),
            offset: (at.start as u64).into(),
            value: value.into(),
        };
        out.extend_from_slice(header.as_bytes());
        if let Some(Pattern { width, rows, row_pitch, plane_pitch }) = at.pattern {
            let gaps: Gaps = [at.position, width.get(), rows.get(), row_pitch, plane_pitch]
                .map(|size| (size as u64).into());
            out.extend_from_slice(gaps.as_bytes());
        }
        if let Some(word) = last_word {
            out.extend_from_slice(&u64::to_le_bytes(word));
        }
    }

    /// The frame at the start of `bytes`, or `None` until enough has arrived.
    #[inline]
    pub(super) fn parse(bytes: &[u8]) -> Result<Option<Parsed<'_>>, Broken> {
        let Ok((header, mut rest)) = Header::ref_from_prefix(bytes) else { return Ok(None) };
        let (kind, len) = (header.kind, header.len.get() as usize);
        let (region, value) = (header.region.get(), header.value.get());
        let limit = if matches!(kind, kind::GET | kind::GET_INTO) { MAX_GET } else { MAX_PAYLOAD };
        if len > limit {
            return Err(Broken::protocol(format!("a frame of {len} bytes is over the limit of {limit}")));
        }
        let mut at = Cursor::dense(size(header.offset));
        if header.has_gaps != 0 {
            let Some(gaps) = take::<Gaps>(&mut rest) else { return Ok(None) };
            let [position, width, rows, row_pitch, plane_pitch] = gaps.map(size);
            let (Some(width), Some(rows)) = (NonZeroUsize::new(width), NonZeroUsize::new(rows)) else {
                return Err(Broken::protocol("a block has no width or no rows"));
            };
            (at.position, at.pattern) = (position, Some(Pattern { width, rows, row_pitch, plane_pitch }));
        }
        let mut last_word = 0;
        if kind == kind::GET_INTO || header.verb == Verb::CompareSwap as u8 {
            let Some(word) = take::<U64>(&mut rest) else { return Ok(None) };
            last_word = word.get();
        }
        let mut body = &[][..];
        let frame = match kind {
            kind::PUT | kind::REPLY | kind::FETCHED if len <= SCALAR && rest.len() < len => return Ok(None),
            kind::PUT => Self::Put { region, at, len },
            kind::ACCUMULATE => {
                let accumulation = u8::try_from(value).ok().and_then(Accumulation::numbered);
                let unknown = || Broken::protocol(format!("there is no accumulation {value}"));
                Self::Accumulate { region, at, len, accumulation: accumulation.ok_or_else(unknown)? }
            }
            kind::GET => Self::Get { region, at, len, into: None },
            kind::GET_INTO => {
                let into = RemoteAddress::from_words([value, last_word]);
                let into = into.ok_or_else(|| Broken::protocol("a key has over 32 bits"))?;
                Self::Get { region, at, len, into: Some(into) }
            }
            kind::CHANGE | kind::FETCH_AND_CHANGE => {
                let (Some(verb), Ok(len @ (4 | 8))) = (Verb::numbered(header.verb), u8::try_from(len)) else {
                    return Err(Broken::protocol(format!(
                        "there is no atomic {} of {len} bytes",
                        header.verb
                    )));
                };
                let change = Change { verb, len, operand: value, expected: last_word };
                Self::Change { region, offset: at.start, change, fetches: kind == kind::FETCH_AND_CHANGE }
            }
            kind::FENCE => Self::Fence,
            kind::ACK_REQUEST => Self::AckRequest,
            kind::REPLY => Self::Reply { len },
            kind::FETCHED => Self::Fetched { len },
            kind::ACK => Self::Ack { requests: value },
            kind::RECEIVED => Self::Received { bytes: value },
            kind::HANDOVER => Self::Handover,
            kind::CONTROL | kind::MESSAGE | kind::PUTS => {
                let Some(message) = rest.split_off(..len) else { return Ok(None) };
                body = message;
                match kind {
                    kind::CONTROL => Self::Control { len },
                    kind::MESSAGE => Self::Message { len },
                    _ => Self::Puts { len },
                }
            }
            _ => return Err(Broken::protocol(format!("there is no frame of kind {kind}"))),
        };
        Ok(Some((frame, bytes.len() - rest.len(), body)))
    }
}

fn take<T: FromBytes>(bytes: &mut &[u8]) -> Option<T> {
    let value;
    (value, *bytes) = T::read_from_prefix(bytes).ok()?;
    Some(value)
}
