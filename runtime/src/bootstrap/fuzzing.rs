//! The fuzz targets for start-up. Each talks to the real code through a pair of Unix sockets.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;

use socket2::Socket;

use super::card::{Card, Contact, Roster};
use super::handshake::{Callee, Caller, Identity};
use super::rendezvous::{Answer, Request};
use super::wire::{self, Inbox};
use super::{Directory, JobId, launcher};
use crate::base::settings::{Secret, Transports};
use crate::fuzzing::Input;

fn roster(size: usize) -> Roster {
    static CARD: LazyLock<Card> = LazyLock::new(|| {
        let ips = vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        let contact = Contact { local_name: Some("name".into()), ips, is_fixed: false, port: 1 };
        Card { contact, ..Card::of_this_thread(Transports::ALL) }
    });
    Roster { job_id: 42, cards: vec![CARD.clone(); size] }
}

/// That of rank 0, in a job whose ranks are never called.
pub(crate) fn directory(size: usize) -> Directory {
    Directory::new(0, roster(size), Secret::new("")).unwrap()
}

pub(crate) fn job_id() -> [u8; JobId::LEN] {
    static ID: LazyLock<JobId> = LazyLock::new(|| JobId::new().inspect(JobId::release).unwrap());
    ID.to_bytes()
}

/// The product's end of a connection, and the fuzzer's.
fn connection() -> (Socket, UnixStream) {
    let (near, far) = UnixStream::pair().unwrap();
    near.set_nonblocking(true).and(far.set_nonblocking(true)).unwrap();
    (near.into(), far)
}

/// Delivers `bytes` in fragments, until `advance` has an outcome.
fn deliver<T>(
    bytes: &[u8],
    mut to: &UnixStream,
    input: &mut Input<'_>,
    mut advance: impl FnMut() -> Option<T>,
) -> Option<T> {
    bytes.chunks(256 - input.below(256)).find_map(|fragment| {
        to.write_all(fragment).unwrap();
        advance()
    })
}

/// Takes one message as it passes, and returns it as it was said and as it will be heard.
fn intercept(mut from: &UnixStream, input: &mut Input<'_>) -> (Vec<u8>, Vec<u8>) {
    let mut said = Vec::new();
    // It ends with `WouldBlock`.
    let _ = from.read_to_end(&mut said);
    let mut heard = said.clone();
    input.damage(&mut heard, 4);
    (said, heard)
}

/// Between a real caller and callee: each accepts the other only if the secrets match and nothing was changed.
pub fn handshake(input: &[u8]) -> bool {
    let input = &mut Input(input);
    let me = |rank, secret| Identity { secret: Secret::new(secret), job_id: 42, rank };
    let knows_secret = !input.one_in(8);
    let (callee_is, caller_is) = (me(0, "secret"), me(1, if knows_secret { "secret" } else { "guess" }));
    let ((callee_end, to_callee), (caller_end, to_caller)) = (connection(), connection());
    let (mut callee, mut caller) = (Callee::greet(&callee_end).unwrap(), Caller::default());
    let mut call = || match caller.advance(&caller_end, &caller_is, 0) {
        Ok(false) => None,
        outcome => Some(outcome.is_ok()),
    };

    let (true_greeting, greeting) = intercept(&to_callee, input);
    if let Some(is_accepted) = deliver(&greeting, &to_caller, input, &mut call) {
        assert!(!is_accepted, "the callee is trusted before it has proved anything");
        return false;
    }
    let (true_hello, hello) = intercept(&to_caller, input);
    let admitted = deliver(&hello, &to_callee, input, || callee.advance(&callee_end, &callee_is).transpose());
    let deserves_it = knows_secret && greeting.starts_with(&true_greeting) && hello.starts_with(&true_hello);
    assert_eq!(admitted.and_then(Result::ok), deserves_it.then_some(1));

    let (true_verdict, verdict) = intercept(&to_callee, input);
    let is_accepted = deliver(&verdict, &to_caller, input, &mut call) == Some(true);
    // What follows the greeting is taken for the start of the verdict, which it may happen to be.
    let was_padded = greeting.len() > true_greeting.len();
    assert!(
        is_accepted == (deserves_it && verdict.starts_with(&true_verdict)) || (was_padded && deserves_it)
    );
    is_accepted
}

/// A request or an answer is refused, or else everything that a rank makes of its cards can be made.
pub fn rendezvous(input: &[u8]) -> bool {
    let input = &mut Input(input);
    let (mut roster, is_request) = (roster(1 + input.below(3)), input.one_in(2));
    let mut bytes = match input.below(8) {
        _ if is_request => wire::encode(&Request { size: 2, card: roster.cards[0].clone() }),
        7 => wire::encode(&Answer::Failed("why".into())),
        _ => wire::encode(&Answer::Roster(roster.clone())),
    }
    .unwrap();
    input.damage(&mut bytes, 2);
    // Most damage to the length would hide the rest.
    if !input.one_in(4)
        && let Some((len, body)) = bytes.split_first_chunk_mut()
    {
        *len = u32::to_le_bytes(body.len() as u32);
    }

    let ((socket, far), mut inbox) = (connection(), Inbox::default());
    if is_request {
        let request = deliver(&bytes, &far, input, || inbox.message::<Request>(&socket).transpose());
        let Some(Ok(request)) = request else { return false };
        roster.cards[0] = request.card;
    } else {
        let answer = deliver(&bytes, &far, input, || inbox.message(&socket).transpose());
        let Some(Ok(Answer::Roster(heard))) = answer else { return false };
        roster = heard;
    }
    let Ok(directory) = Directory::new(input.below(3), roster, Secret::new("")) else { return false };
    assert!(directory.local_rank() < directory.size());
    for rank in 0..=directory.size() {
        drop((directory.local_address(rank), directory.tcp_addresses(rank)));
    }
    true
}

/// Whatever a launcher replies, a rank gets the id that rank 0 gave, or an error that shows none of it.
pub fn pmi(input: &[u8]) -> bool {
    let (input, id) = (&mut Input(input), hex::encode(job_id()));
    let found = format!("get_result rc=0 msg=success value={id}");
    let replies = ["response_to_init rc=0", "my_kvsname kvsname=kvs", "barrier_out", &found, "finalize_ack"];
    let replies = replies.map(|reply| {
        let mut line = format!("cmd={reply}").into_bytes();
        input.damage(&mut line, 6);
        [&line[..], b"\n"].concat()
    });
    let (near, far) = UnixStream::pair().unwrap();
    let launch = || {
        for (_, reply) in BufReader::new(&far).split(b'\n').zip(&replies) {
            let _ = (&far).write_all(reply);
        }
    };
    let outcome = std::thread::scope(|scope| {
        let server = scope.spawn(launch);
        let outcome = launcher::pmi::exchange(near.as_raw_fd(), 1, 2, &crate::Settings::default());
        near.shutdown(Shutdown::Both).unwrap();
        // A scope alone does not wait for the thread to exit, and the leak check would catch it doing so.
        server.join().unwrap();
        outcome
    });
    match &outcome {
        Ok(invitation) => assert_eq!(invitation.id.to_bytes(), job_id()),
        Err(error) => {
            let (error, secret) = (error.to_string(), &id[16..80]);
            assert!((0..=48).all(|at| !error.contains(&secret[at..at + 16])), "{error}");
        }
    }
    outcome.is_ok()
}
