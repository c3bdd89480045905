//! Reads the memory of another process of this host, with one copy.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::Window;
use crate::socket::{MAX_PIECES, Piece};

/// The process at the other end of a Unix socket.
#[derive(Clone, Copy, Debug)]
pub struct Neighbour(libc::pid_t);

/// One more than [`MAX_PIECES`], for a word that is read last.
type Vectors = [libc::iovec; MAX_PIECES + 1];

const NO_VECTORS: Vectors = [libc::iovec { iov_base: std::ptr::null_mut(), iov_len: 0 }; MAX_PIECES + 1];

impl Neighbour {
    /// `None` if it has no id in this process's namespace.
    pub fn behind(socket: BorrowedFd<'_>) -> Option<Self> {
        let mut credentials = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let (fd, mut len) = (socket.as_raw_fd(), size_of::<libc::ucred>() as libc::socklen_t);
        // SAFETY: the kernel writes at most `len` bytes of the struct.
        let status = unsafe {
            libc::getsockopt(
                fd,
                libc::SOL_SOCKET,
                libc::SO_PEERCRED,
                (&raw mut credentials).cast(),
                &raw mut len,
            )
        };
        (status == 0 && credentials.pid > 0).then_some(Self(credentials.pid))
    }

    /// Copies as much as both lists have, up to `most` bytes and [`MAX_PIECES`] of each. `from` gives addresses and
    /// lengths in the neighbour. Returns the byte count, and the word at its address `last`, which is read after all
    /// else.
    ///
    /// It needs the right to trace the neighbour. After an error, any of the windows' bytes may have changed.
    pub fn read(
        self,
        from: impl Iterator<Item = (u64, usize)>,
        into: &[Window<'_>],
        most: usize,
        last: u64,
    ) -> io::Result<(usize, u64)> {
        let vector = |(address, iov_len)| libc::iovec {
            iov_base: std::ptr::without_provenance_mut(address as usize),
            iov_len,
        };
        let room = into.iter().take(MAX_PIECES).map(|window| window.len()).sum();
        let (mut theirs, mut ours, mut word) = (NO_VECTORS, NO_VECTORS, 0_u64);
        let (their_count, len) = clip(from.map(vector), most.min(room), &mut theirs);
        let (our_count, _) = clip(into.iter().map(|&window| Piece::Window(window).iovec()), len, &mut ours);
        theirs[their_count] = vector((last, size_of::<u64>()));
        ours[our_count] = libc::iovec { iov_base: (&raw mut word).cast(), iov_len: size_of::<u64>() };
        let (our_count, their_count) = (our_count as libc::c_ulong + 1, their_count as libc::c_ulong + 1);
        // SAFETY: our vectors lie in the windows and the word, which are writable. The kernel checks theirs.
        let count = unsafe {
            libc::process_vm_readv(self.0, ours.as_ptr(), our_count, theirs.as_ptr(), their_count, 0)
        };
        match usize::try_from(count) {
            Ok(count) if count == len + size_of::<u64>() => Ok((len, word)),
            // It stops short at a page that it cannot reach.
            Ok(_) => Err(io::Error::from_raw_os_error(libc::EFAULT)),
            Err(_) => Err(io::Error::last_os_error()),
        }
    }
}

/// Lists at most `most` bytes of `all`, and returns how many vectors and bytes that is.
fn clip(all: impl Iterator<Item = libc::iovec>, most: usize, list: &mut Vectors) -> (usize, usize) {
    let (mut count, mut len) = (0, 0);
    for vector in all.take(MAX_PIECES) {
        if len == most {
            break;
        }
        list[count] = libc::iovec { iov_len: vector.iov_len.min(most - len), ..vector };
        len += list[count].iov_len;
        count += 1;
    }
    (count, len)
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn pieces_of_any_lengths_are_read_and_then_the_word() {
        let neighbour = Neighbour::behind(UnixStream::pair().unwrap().0.as_fd()).unwrap();
        let (text, word, mut first, mut second) = (*b"abcdefgh", 42_u64, [0; 3], [0; 8]);
        let (start, last) =
            (text.as_ptr().expose_provenance() as u64, (&raw const word).expose_provenance() as u64);
        let into = [Window::from(&mut first[..]), Window::from(&mut second[..])];
        let from = [(start + 4, 4), (start, 4)];
        assert_eq!(neighbour.read(from.into_iter(), &into, 7, last).unwrap(), (7, 42));
        assert!(neighbour.read([(start, 1), (8, 1)].into_iter(), &into[1..], 0, 8).is_err());
        assert_eq!((&first, &second), (b"efg", b"habc\0\0\0\0"));
    }
}
