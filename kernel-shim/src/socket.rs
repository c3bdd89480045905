//! Socket calls on memory that is not a Rust slice, and the passing of file descriptors.
//!
//! No call blocks or raises `SIGPIPE`: one that would have to wait fails with
//! [`io::ErrorKind::WouldBlock`]. They bypass glibc's wrappers, which are cancellation points and cost
//! two atomic operations each in a process with threads.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use libc::{c_long, c_void};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

use crate::process::off_standard_streams;
use crate::{Window, limits};

/// The most pieces that one call takes: a MiB of small pages.
pub const MAX_PIECES: usize = 256;

const SEND_FLAGS: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);
const NO_ADDRESS: c_long = 0;

/// Bytes to send.
#[derive(Clone, Copy, Debug)]
pub enum Piece<'a> {
    /// Ordinary memory.
    Bytes(&'a [u8]),
    /// Memory that others may be writing.
    Window(Window<'a>),
}

impl Piece<'_> {
    /// The length in bytes.
    #[inline]
    pub fn len(self) -> usize {
        self.iovec().iov_len
    }

    /// Whether the length is zero.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Copies as many bytes as both hold to `target`, and returns the count.
    #[inline(always)]
    pub fn read(self, target: &mut [u8]) -> usize {
        match self {
            Self::Bytes(bytes) => Window::from(target).write(bytes),
            Self::Window(window) => window.read(target),
        }
    }

    #[inline]
    pub(crate) fn iovec(self) -> libc::iovec {
        let (start, len) = match self {
            Self::Bytes(bytes) => (bytes.as_ptr().cast_mut(), bytes.len()),
            Self::Window(window) => (window.as_ptr(), window.len()),
        };
        libc::iovec { iov_base: start.cast::<c_void>(), iov_len: len }
    }
}

/// Sends as much of the first [`MAX_PIECES`] pieces as the socket takes, and returns the byte count.
#[inline]
pub fn send(fd: BorrowedFd<'_>, pieces: &[Piece<'_>]) -> io::Result<usize> {
    let (fd, flags) = (c_long::from(fd.as_raw_fd()), c_long::from(SEND_FLAGS.bits()));
    if let [piece] = pieces {
        let libc::iovec { iov_base, iov_len } = piece.iovec();
        // SAFETY: the piece is readable for its length.
        return byte_count(|| unsafe {
            libc::syscall(libc::SYS_sendto, fd, iov_base, iov_len, flags, NO_ADDRESS, NO_ADDRESS)
        });
    }
    // SAFETY: each piece is readable for its length.
    unsafe { transfer_pieces(libc::SYS_sendmsg, fd, pieces.iter().copied(), flags) }
}

/// Like [`receive`], into the first [`MAX_PIECES`] windows in turn.
pub fn receive_scattered(fd: BorrowedFd<'_>, into: &[Window<'_>]) -> io::Result<usize> {
    let (fd, flags) = (c_long::from(fd.as_raw_fd()), c_long::from(libc::MSG_DONTWAIT));
    // SAFETY: each window is writable for its length.
    unsafe { transfer_pieces(libc::SYS_recvmsg, fd, into.iter().copied().map(Piece::Window), flags) }
}

/// # Safety
/// `call` is `sendmsg` or `recvmsg`, and the pieces allow what it does to them.
unsafe fn transfer_pieces<'a>(
    call: c_long,
    fd: c_long,
    pieces: impl Iterator<Item = Piece<'a>>,
    flags: c_long,
) -> io::Result<usize> {
    let mut vectors = [MaybeUninit::<libc::iovec>::uninit(); MAX_PIECES];
    // SAFETY: all zeros is a message with no address, data or control data.
    let mut message: libc::msghdr = unsafe { mem::zeroed() };
    for (vector, piece) in vectors.iter_mut().zip(pieces) {
        vector.write(piece.iovec());
        message.msg_iovlen += 1;
    }
    message.msg_iov = vectors.as_mut_ptr().cast();
    // SAFETY: the message counts only the vectors filled above, for which the caller vouches.
    byte_count(|| unsafe { libc::syscall(call, fd, &raw mut message, flags) })
}

/// Receives what has arrived and fits, and returns the byte count: 0 at the end of the stream, or if
/// `into` is empty.
#[inline]
pub fn receive(fd: BorrowedFd<'_>, into: Window<'_>) -> io::Result<usize> {
    let (fd, flags) = (c_long::from(fd.as_raw_fd()), c_long::from(libc::MSG_DONTWAIT));
    // SAFETY: the window is writable for its length.
    byte_count(|| unsafe {
        libc::syscall(libc::SYS_recvfrom, fd, into.as_ptr(), into.len(), flags, NO_ADDRESS, NO_ADDRESS)
    })
}

/// Sends one byte on a Unix socket, and with it a copy of the `attached` descriptor.
pub fn send_byte(fd: BorrowedFd<'_>, byte: u8, attached: Option<BorrowedFd<'_>>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if attached.is_some() {
        control.push(SendAncillaryMessage::ScmRights(attached.as_slice()));
    }
    retry_on_intr(|| sendmsg(fd, &[IoSlice::new(&[byte])], &mut control, SEND_FLAGS))?;
    Ok(())
}

/// Receives what one [`send_byte`] sent, or `None` at the end of the stream.
pub fn receive_byte(fd: BorrowedFd<'_>) -> io::Result<Option<(u8, Option<OwnedFd>)>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut byte = [0];
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let message = retry_on_intr(|| recvmsg(fd, &mut [IoSliceMut::new(&mut byte)], &mut control, flags))?;
    if message.flags.contains(ReturnFlags::CTRUNC) {
        return Err(dropped_descriptor());
    }
    let attached = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    let attached = attached.map(off_standard_streams).transpose()?;
    Ok((message.bytes > 0).then_some((byte[0], attached)))
}

/// The most descriptors that Linux passes in one message.
pub const MAX_FILES: usize = 253;

/// Sends at most [`MAX_FILES`] descriptors on a Unix socket, with one byte that counts them.
pub fn send_files(fd: BorrowedFd<'_>, files: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if files.len() > MAX_FILES || !control.push(SendAncillaryMessage::ScmRights(files)) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    retry_on_intr(|| sendmsg(fd, &[IoSlice::new(&[files.len() as u8])], &mut control, SEND_FLAGS))?;
    Ok(())
}

/// Receives one byte, and adds to `files` as many descriptors as it counts, or an error for each that did not arrive.
/// False at the end of the stream.
pub fn receive_files(fd: BorrowedFd<'_>, files: &mut impl Extend<io::Result<OwnedFd>>) -> io::Result<bool> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut count = [0];
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let message = retry_on_intr(|| recvmsg(fd, &mut [IoSliceMut::new(&mut count)], &mut control, flags))?;
    let rights = control.drain().filter_map(|message| match message {
        RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
        _ => None,
    });
    let mut arrived = rights.flatten();
    files.extend((0..count[0]).map(|_| off_standard_streams(arrived.next().ok_or_else(dropped_descriptor)?)));
    Ok(message.bytes > 0)
}

/// The kernel drops a descriptor that it cannot install.
fn dropped_descriptor() -> io::Error {
    limits::explain("receive a file descriptor", Errno::MFILE)
}

#[inline]
fn byte_count(mut system_call: impl FnMut() -> c_long) -> io::Result<usize> {
    loop {
        match usize::try_from(system_call()).map_err(|_| io::Error::last_os_error()) {
            Err(error) if error.raw_os_error() == Some(libc::EINTR) => {}
            result => return result,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use rustix::io::{FdFlags, fcntl_getfd};

    use super::*;
    use crate::memory::{Mapping, SharedFile};

    #[test]
    fn pieces_arrive_in_order_up_to_the_limit() {
        let (near, far) = UnixStream::pair().unwrap();
        let mut body = *b"body";
        let mut pieces = vec![Piece::Bytes(b"."); MAX_PIECES + 4];
        pieces[1] = Piece::Window(Window::from(&mut body[..]));
        assert_eq!(send(near.as_fd(), &[Piece::Bytes(b"one")]).unwrap(), 3);
        assert_eq!(send(near.as_fd(), &pieces).unwrap(), MAX_PIECES + 3);

        let mut bytes = [0; 2 * MAX_PIECES];
        let len = receive(far.as_fd(), Window::from(&mut bytes[..])).unwrap();
        assert_eq!(&bytes[..len], format!("one.body{}", ".".repeat(MAX_PIECES - 2)).as_bytes());
    }

    #[test]
    fn silence_differs_from_the_end_of_the_stream() {
        let (near, far) = UnixStream::pair().unwrap();
        let mut bytes = [0; 8];
        let window = Window::from(&mut bytes[..]);
        assert_eq!(receive(far.as_fd(), window).unwrap_err().kind(), io::ErrorKind::WouldBlock);
        assert_eq!(receive_byte(far.as_fd()).unwrap_err().kind(), io::ErrorKind::WouldBlock);
        drop(near);
        assert_eq!(receive(far.as_fd(), window).unwrap(), 0);
        assert!(receive_byte(far.as_fd()).unwrap().is_none());
    }

    #[test]
    fn a_descriptor_arrives_with_its_own_byte() {
        let (near, far) = UnixStream::pair().unwrap();
        let file = SharedFile::create("test", 1).unwrap();
        Mapping::shared(file.as_fd(), 1).unwrap().window().write(&[42]);
        send_byte(near.as_fd(), 1, None).unwrap();
        send_byte(near.as_fd(), 2, Some(file.as_fd())).unwrap();

        assert!(matches!(receive_byte(far.as_fd()), Ok(Some((1, None)))));
        let Ok(Some((2, Some(copy)))) = receive_byte(far.as_fd()) else { panic!("no descriptor") };
        assert!(fcntl_getfd(&copy).unwrap().contains(FdFlags::CLOEXEC));
        let mut byte = [0];
        Mapping::shared(copy.as_fd(), 1).unwrap().window().read(&mut byte);
        assert_eq!(byte, [42]);
    }
}
