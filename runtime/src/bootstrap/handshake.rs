//! The three messages that open every connection.
//!
//! ```text
//! callee -> caller   Greeting   version, nonce
//! caller -> callee   Hello      version, nonce, job, both ranks, proof
//! callee -> caller   Verdict    admitted or why not, proof
//! ```
//!
//! A proof is an HMAC, keyed with the job's secret, of its author's role and all that was said before. The
//! caller goes first, so a stranger who connects gets nothing against which to test guesses.

use std::io;

use hmac::{Hmac, Mac};
use persica_kernel_shim::limits;
use sha2::Sha256;
use socket2::Socket;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::card::Roster;
use super::wire::{self, Inbox};
use super::{PROTOCOL_VERSION, random};
use crate::base::settings::Secret;

/// Who one end of a connection is.
#[derive(Clone)]
pub(super) struct Identity {
    pub(super) secret: Secret,
    pub(super) job_id: u64,
    pub(super) rank: usize,
}

/// Why a connection came to nothing.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("it has another PERSICA_SECRET")]
    Secret,
    #[error("it speaks protocol version {0}, and this rank speaks version {PROTOCOL_VERSION}")]
    Version(u32),
    #[error("the two ends belong to different jobs, or expect different ranks or endpoints")]
    WrongNumber,
    #[error("it does not speak Persica's protocol")]
    Stranger,
    #[error("the job has already formed")]
    Formed,
    #[error("it is rank 0 of another job, and needs this port")]
    Successor,
    #[error("{}", describe(.0))]
    Io(#[from] io::Error),
}

fn describe(error: &io::Error) -> String {
    if error.kind() == io::ErrorKind::WouldBlock {
        "its queue of calls is full".into()
    } else {
        limits::describe(error)
    }
}

/// How both ends begin. Its layout is the same in every version, so that any two can tell that they differ.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Preamble {
    magic: [u8; 8],
    version: U32,
}

const PREAMBLE: Preamble = Preamble { magic: *b"persica\0", version: U32::new(PROTOCOL_VERSION) };

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Greeting {
    preamble: Preamble,
    nonce: [u8; 32],
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Claim {
    preamble: Preamble,
    nonce: [u8; 32],
    job_id: U64,
    caller: U64,
    callee: U64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Hello {
    claim: Claim,
    proof: [u8; 32],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Verdict {
    code: u8,
    proof: [u8; 32],
}

const ADMITTED: u8 = 0;
const WRONG_SECRET: u8 = 1;
const WRONG_NUMBER: u8 = 2;
const FORMED: u8 = 3;

/// What both proofs cover.
struct Transcript(Hmac<Sha256>);

impl Transcript {
    fn new(secret: &Secret, greeting: &Greeting, claim: &Claim) -> io::Result<Self> {
        let mac = Hmac::new_from_slice(secret.expose()).map_err(|_| io::Error::other("unusable secret"))?;
        Ok(Self(Mac::chain_update(mac, greeting.as_bytes()).chain_update(claim.as_bytes())))
    }

    fn prove(&self, role: &str) -> [u8; 32] {
        self.0.clone().chain_update(role).finalize().into_bytes().into()
    }

    /// Takes the same time wherever the proof is wrong.
    fn accepts(&self, role: &str, proof: &[u8]) -> bool {
        self.0.clone().chain_update(role).verify_slice(proof).is_ok()
    }
}

/// The end that connected.
#[derive(Default)]
pub(super) struct Caller {
    inbox: Inbox,
    said: Option<Transcript>,
}

impl Caller {
    /// Acts on what has arrived. True once the other end has proved to be `callee`, and admitted us.
    pub(super) fn advance(&mut self, socket: &Socket, me: &Identity, callee: usize) -> Result<bool, Failure> {
        let Some(transcript) = &self.said else {
            if let Some(greeting) = read_opening(&mut self.inbox, socket)? {
                let claim = Claim {
                    preamble: PREAMBLE,
                    nonce: random()?,
                    job_id: me.job_id.into(),
                    caller: (me.rank as u64).into(),
                    callee: (callee as u64).into(),
                };
                let transcript = Transcript::new(&me.secret, &greeting, &claim)?;
                wire::send_now(socket, Hello { claim, proof: transcript.prove("caller") }.as_bytes())?;
                *self = Self { inbox: Inbox::default(), said: Some(transcript) };
            }
            return Ok(false);
        };
        match read(&mut self.inbox, socket)? {
            None => Ok(false),
            Some(Verdict { code: ADMITTED, proof }) if transcript.accepts("callee", &proof) => Ok(true),
            Some(Verdict { code: FORMED, proof }) if transcript.accepts("formed", &proof) => {
                Err(Failure::Formed)
            }
            Some(Verdict { code: WRONG_SECRET, .. }) => Err(Failure::Secret),
            Some(Verdict { code: WRONG_NUMBER, .. }) => Err(Failure::WrongNumber),
            Some(_) => Err(Failure::Stranger),
        }
    }
}

/// The end that listened.
pub(super) struct Callee {
    inbox: Inbox,
    greeting: Greeting,
}

impl Callee {
    pub(super) fn greet(socket: &Socket) -> io::Result<Self> {
        let greeting = Greeting { preamble: PREAMBLE, nonce: random()? };
        wire::send_now(socket, greeting.as_bytes())?;
        Ok(Self { inbox: Inbox::default(), greeting })
    }

    /// Acts on what has arrived. Gives the caller's rank once it is admitted.
    pub(super) fn advance(&mut self, socket: &Socket, me: &Identity) -> Result<Option<usize>, Failure> {
        let Some(Hello { claim, proof }) = read_opening(&mut self.inbox, socket)? else { return Ok(None) };
        let transcript = Transcript::new(&me.secret, &self.greeting, &claim)?;
        let answer = |code, proof| wire::send_now(socket, Verdict { code, proof }.as_bytes());

        if claim.job_id.get() == Roster::NO_JOB && claim.callee.get() == 0 && me.rank == 0 {
            if claim.caller.get() == 0 {
                answer(WRONG_NUMBER, [0; 32])?;
                return Err(Failure::Successor);
            }
            // One with another secret is early for another job, and only has the wrong number.
            if me.job_id != Roster::NO_JOB && transcript.accepts("caller", &proof) {
                answer(FORMED, transcript.prove("formed"))?;
                return Err(Failure::Formed);
            }
        }
        if claim.job_id.get() != me.job_id || claim.callee.get() != me.rank as u64 {
            answer(WRONG_NUMBER, [0; 32])?;
            return Err(Failure::WrongNumber);
        }
        if !transcript.accepts("caller", &proof) {
            answer(WRONG_SECRET, [0; 32])?;
            return Err(Failure::Secret);
        }
        let caller = usize::try_from(claim.caller.get()).map_err(|_| Failure::Stranger)?;
        answer(ADMITTED, transcript.prove("callee"))?;
        Ok(Some(caller))
    }
}

/// Reads a message that starts with the preamble. What follows may have another length in another version.
fn read_opening<T: FromBytes>(inbox: &mut Inbox, socket: &Socket) -> Result<Option<T>, Failure> {
    match read::<Preamble>(inbox, socket)? {
        None => Ok(None),
        Some(theirs) if theirs.magic != PREAMBLE.magic => Err(Failure::Stranger),
        Some(theirs) if theirs.version != PREAMBLE.version => Err(Failure::Version(theirs.version.get())),
        Some(_) => Ok(read(inbox, socket)?),
    }
}

fn read<T: FromBytes>(inbox: &mut Inbox, socket: &Socket) -> io::Result<Option<T>> {
    Ok(inbox.first(socket, size_of::<T>())?.and_then(|bytes| T::read_from_bytes(bytes).ok()))
}
