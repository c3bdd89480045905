//! Loans, between two pipes of this process.

use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering;

use persica_kernel_shim::memory::SharedFile;

use super::*;

const LONG: usize = 3 << 20;

fn pair(takes_loans: bool) -> (ShmPipe, ShmPipe) {
    let (file, (near, far)) = (SharedFile::create("test", FILE_LEN).unwrap(), UnixStream::pair().unwrap());
    let pipe = |socket: UnixStream, is_lower| {
        let mapping = Mapping::shared(file.as_fd(), FILE_LEN).unwrap();
        ShmPipe::new(
            socket.into(),
            mapping,
            is_lower,
            if is_lower || takes_loans { OneCopy::On } else { OneCopy::Off },
            None,
        )
        .unwrap()
    };
    (pipe(near, true), pipe(far, false))
}

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

/// Sends a header, long windows and a trailer, calls `meanwhile` at each turn, and returns how much took the ring.
fn transfer((writer, reader): &mut (ShmPipe, ShmPipe), mut meanwhile: impl FnMut(&ShmPipe, usize)) -> usize {
    let (expected, mut found) = (noise(LONG), vec![0; LONG]);
    let mut source = expected.clone();
    let (from, into) = (Window::from(&mut source[..]), Window::from(&mut found[..]));
    let (mut sent, mut received) = (0, 0);
    while received < LONG {
        let middle = from.take(LONG - 10).skip(sent.max(10));
        let pieces = [
            Piece::Bytes(&expected[sent.min(10)..10]),
            Piece::Window(middle.take(5000)),
            Piece::Window(middle.skip(5000)),
            Piece::Bytes(&expected[sent.max(LONG - 10)..]),
        ];
        sent += writer.send(&pieces).unwrap();
        meanwhile(writer, received);
        received +=
            reader.receive_scattered(&[into.skip(received).take(7), into.skip(received + 7)]).unwrap();
    }
    assert!(found == expected);
    writer.outgoing.ring.written.load(Ordering::Relaxed) as usize
}

#[test]
fn long_windows_pass_the_ring_by_unless_the_reader_refuses() {
    assert_eq!(transfer(&mut pair(true), |_, _| {}), 20);
    assert_eq!(transfer(&mut pair(false), |_, _| {}), LONG);
}

#[test]
fn a_read_that_fails_midway_leaves_the_rest_to_the_ring() {
    let spoil = |writer: &ShmPipe, received| {
        if received > LONG / 2 {
            writer.outgoing.ledger.seal_at.store(8, Ordering::Relaxed);
        }
    };
    assert!((LONG / 4..3 * LONG / 4).contains(&transfer(&mut pair(true), spoil)));
}

#[test]
fn a_loan_keeps_its_reader_awake_and_ends_with_its_pipe() {
    let ((mut writer, mut reader), mut source, mut found) = (pair(true), noise(LONG), vec![0; LONG]);
    assert!(reader.arm());
    assert_eq!(writer.send(&[Piece::Window(Window::from(&mut source[..]))]), Ok(0));
    assert!(matches!(socket::receive_byte(reader.socket.as_fd()), Ok(Some(_))) && !reader.arm());
    drop(writer);
    assert_eq!(reader.receive(Window::from(&mut found[..])), Ok(0));
    assert!(found.iter().all(|&byte| byte == 0));
}

#[test]
fn what_is_read_as_a_loan_is_called_in_does_not_count() {
    let ((mut writer, mut reader), mut source, mut found) = (pair(true), noise(LONG), vec![0; LONG]);
    writer.send(&[Piece::Window(Window::from(&mut source[..]))]).unwrap();
    let due = reader.borrower.due(reader.incoming.ledger);
    writer.lender.call_in(writer.outgoing.ledger);
    assert_eq!(reader.borrower.take(reader.incoming.ledger, due, &[Window::from(&mut found[..])]), 0);
}
