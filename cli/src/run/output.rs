//! Copying the ranks' output to ours, a whole line at a time. Only a prompt or a progress bar goes unfinished.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};

/// A line that is longer than this is passed on in pieces, so that memory stays bounded.
const LONGEST_LINE: usize = 16 << 20;

/// What a pipe holds by default.
const READ_SIZE: usize = 64 << 10;

/// How long a line may stay unfinished before it is taken for a prompt, and shown.
const PROMPT_AFTER: Duration = Duration::from_millis(100);

/// C's streams write to a pipe in multiples of this, when a buffer fills. Such a write can end anywhere in a line.
const STDIO_BLOCK: usize = 4096;

/// One of our two outputs.
#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    Out,
    Err,
}

/// The pipes to be copied.
#[derive(Default)]
pub struct Output {
    sources: Vec<Source>,
}

struct Source {
    id: usize,
    pipe: File,
    stream: Stream,
    /// The start of a line whose end has not arrived.
    held: Vec<u8>,
    held_since: Instant,
    /// How much has been read since nothing was held.
    run_len: usize,
}

impl Output {
    pub fn add(&mut self, pipe: impl Into<OwnedFd>, stream: Stream) {
        self.sources.push(Source {
            id: self.sources.len(),
            pipe: pipe.into().into(),
            stream,
            held: Vec::new(),
            held_since: Instant::now(),
            run_len: 0,
        });
    }

    /// Copies until `notices` is closed, and then whatever is left. Notices go to stderr, after the output
    /// that was waiting when they were written.
    ///
    /// When a stream cannot be written, the pipes that feed it are closed, so the ranks find out as they
    /// would on their own. That is an error unless the reader has simply gone, as `head` does.
    pub fn copy(mut self, notices: impl Into<OwnedFd>) -> io::Result<()> {
        let notices_id = self.sources.len();
        self.add(notices, Stream::Err);
        let (stdout, stderr) = (io::stdout(), io::stderr());
        let mut sinks = Sinks::new([stdout.as_fd(), stderr.as_fd()]);
        let mut buffer = vec![0; READ_SIZE];

        while self.sources.last().is_some_and(|last| last.id == notices_id) {
            let mut fds: Vec<_> =
                self.sources.iter().map(|source| PollFd::new(&source.pipe, PollFlags::IN)).collect();
            let due = self.sources.iter().filter_map(Source::prompt_due).min();
            let left =
                due.and_then(|due| Timespec::try_from(due.saturating_duration_since(Instant::now())).ok());
            retry_on_intr(|| poll(&mut fds, left.as_ref()))?;
            let mut ready = fds.iter().map(|fd| !fd.revents().is_empty()).collect::<Vec<_>>().into_iter();
            self.sources.retain_mut(|source| {
                let has_more = ready.next() == Some(true);
                if !has_more && source.prompt_due().is_some_and(|due| due <= Instant::now()) {
                    source.release(source.held.len(), &mut sinks);
                }
                let open = !has_more || source.advance(&mut buffer, &mut sinks) > 0;
                open && (sinks.works(source.stream) || source.id == notices_id)
            });
        }

        // The ranks are gone, but a pipe may have been handed to a process that is none of ours.
        for source in &mut self.sources {
            let mut left = rustix::io::ioctl_fionread(&source.pipe).unwrap_or(0);
            while left > 0 {
                left = left.saturating_sub(source.advance(&mut buffer, &mut sinks).max(1) as u64);
            }
            source.release(source.held.len(), &mut sinks);
        }
        sinks.finish()
    }
}

impl Source {
    /// Reads once, and passes on the lines that are complete. Gives the number of bytes read: 0 at the end.
    fn advance(&mut self, buffer: &mut [u8], sinks: &mut Sinks<'_>) -> usize {
        let count = self.pipe.read(buffer).unwrap_or(0);
        let fresh = &buffer[..count];
        let complete = fresh.iter().rposition(|&byte| byte == b'\n').map(|last| self.held.len() + last + 1);
        if self.held.is_empty() {
            self.run_len = 0;
        }
        if self.held.is_empty() || complete.is_some() {
            self.held_since = Instant::now();
        }
        self.run_len += count;
        self.held.extend_from_slice(fresh);
        match complete {
            Some(len) => self.release(len, sinks),
            None if count == 0 || self.held.len() >= LONGEST_LINE => self.release(self.held.len(), sinks),
            None => {}
        }
        count
    }

    /// When to show what is held, if the rank has meant it to be seen.
    fn prompt_due(&self) -> Option<Instant> {
        let is_short =
            self.held.len() < STDIO_BLOCK || self.held[self.held.len() - STDIO_BLOCK..].contains(&b'\r');
        let is_meant = !self.held.is_empty() && is_short && !self.run_len.is_multiple_of(STDIO_BLOCK);
        is_meant.then(|| self.held_since + PROMPT_AFTER)
    }

    fn release(&mut self, len: usize, sinks: &mut Sinks<'_>) {
        if len > 0 {
            sinks.write(self.stream, self.id, &self.held[..len]);
            self.held.drain(..len);
        }
    }
}

/// Our stdout and stderr. Each array is indexed by [`Stream`].
struct Sinks<'a> {
    fds: [BorrowedFd<'a>; 2],
    /// Whether both lead to one terminal, pipe or file, and so share their lines.
    merged: bool,
    /// The source that has left a line unfinished.
    mid_line: [Option<usize>; 2],
    failures: [Option<Errno>; 2],
}

impl<'a> Sinks<'a> {
    fn new(fds: [BorrowedFd<'a>; 2]) -> Self {
        let [out, err] = fds.map(|fd| rustix::fs::fstat(fd).map(|stat| (stat.st_dev, stat.st_ino)));
        Self { fds, merged: out == err, mid_line: [None; 2], failures: [None; 2] }
    }

    fn works(&self, stream: Stream) -> bool {
        self.failures[stream as usize].is_none()
    }

    /// A newline is added only to keep two sources off one line, so a lone rank's bytes pass unchanged.
    fn write(&mut self, stream: Stream, source: usize, bytes: &[u8]) {
        if !self.works(stream) {
            return;
        }
        let mid_line = &mut self.mid_line[if self.merged { Stream::Out } else { stream } as usize];
        let separator: &[u8] = if mid_line.is_some_and(|other| other != source) { b"\n" } else { b"" };
        *mid_line = (!bytes.ends_with(b"\n")).then_some(source);
        let fd = self.fds[stream as usize];
        self.failures[stream as usize] = write_all(fd, separator).and_then(|()| write_all(fd, bytes)).err();
    }

    fn finish(self) -> io::Result<()> {
        let failure = self.failures.into_iter().flatten().find(|&errno| errno != Errno::PIPE);
        failure.map_or(Ok(()), |errno| Err(errno.into()))
    }
}

/// Waits for room even if someone who shares the file has made it non-blocking.
fn write_all(fd: BorrowedFd<'_>, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(fd, bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::AGAIN | Errno::INTR) => {
                retry_on_intr(|| poll(&mut [PollFd::new(&fd, PollFlags::OUT)], None))?;
            }
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}
