//! A thread that reads and writes this image's memory outside the heap for the others, as pointer components need.
//! It also ends the image when another ends the job, whatever the program is doing.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use persica::{Heap, Message, Queue, Until, Update, Wait};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::failure::{Result, Status, misuse};
use crate::images::Images;
use crate::section::{own_bytes, own_bytes_mut};

/// The most bytes in a request. A mailbox has so many, and then a signal that counts replies.
const PART: usize = 32 << 10;
pub(crate) const MAILBOX_LEN: usize = PART + 64;

/// A write's bytes follow it. With none, it is a read.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Request {
    address: usize,
    len: usize,
}

pub(crate) struct Server {
    /// The same offset in every image's heap.
    mailbox: usize,
    /// How many replies this image has had.
    replies: AtomicU64,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Server {
    /// Collective.
    pub(crate) fn new(heap: &Heap) -> Result<Self> {
        Ok(Self { mailbox: heap.alloc(MAILBOX_LEN)?, replies: AtomicU64::new(0), thread: Mutex::new(None) })
    }

    pub(crate) fn start(&self, images: &'static Images) -> Result {
        let work = move || Status::NONE.run("serving the other images", |_| serve(images));
        let thread = std::thread::Builder::new().name("caf-server".into()).spawn(work);
        *self.thread.lock() =
            Some(thread.map_err(|error| misuse(format_args!("cannot start a thread: {error}")))?);
        Ok(())
    }

    pub(crate) fn stop(&self, images: &Images) {
        Status::NONE.run("stopping", |_| Ok(images.access.lock().queue.send(images.me, &[], Wait::new())?));
        let _ = self.thread.lock().take().map(JoinHandle::join);
    }

    fn answer(&self, images: &Images, queue: &mut Queue, message: &Message) -> persica::Result<()> {
        let Ok((Request { address, len }, bytes)) = Request::read_from_prefix(&message.data) else {
            return Ok(());
        };
        let mailbox = |offset| images.heap.on(message.sender, self.mailbox + offset);
        // SAFETY: the sender has followed a pointer of this image's program, whose statement it is carrying out.
        unsafe {
            match bytes {
                [] => queue.put_bytes(own_bytes(address, len), mailbox(0)?)?,
                _ => own_bytes_mut(address, bytes.len()).copy_from_slice(bytes),
            }
        }
        queue.signal(mailbox(PART)?, Update::Add(1))?;
        queue.flush()
    }

    /// Waits for the reply, and copies what it brings to `into`.
    fn ask(&self, images: &Images, rank: usize, address: usize, bytes: &[u8], into: &mut [u8]) -> Result {
        // Its lock also keeps the mailbox to this thread.
        let (mut access, request) = (images.access.lock(), Request { address, len: into.len() });
        let replied = images.heap.region().signal(self.mailbox + PART)?;
        access.queue.send(rank, &[request.as_bytes(), bytes].concat(), Wait::new())?;
        let count = replied.wait_with(
            Until::AtLeast(self.replies.load(Ordering::Relaxed) + 1),
            Wait::new().senders(&[rank]),
        )?;
        self.replies.store(count, Ordering::Relaxed);
        Ok(images.heap.region().read(self.mailbox, into)?)
    }

    pub(crate) fn write(&self, images: &Images, rank: usize, address: usize, bytes: &[u8]) -> Result {
        bytes
            .chunks(PART)
            .zip((address..).step_by(PART))
            .try_for_each(|(part, at)| self.ask(images, rank, at, part, &mut []))
    }

    pub(crate) fn read(&self, images: &Images, rank: usize, address: usize, into: &mut [u8]) -> Result {
        into.chunks_mut(PART)
            .zip((address..).step_by(PART))
            .try_for_each(|(part, at)| self.ask(images, rank, at, &[], part))
    }
}

/// Until this image sends itself a message.
fn serve(images: &Images) -> Result {
    let mut queue = images.job.queue();
    loop {
        let message = images.outlast_losses(|wait, _| images.job.receive(wait))?;
        if message.sender == images.me {
            return Ok(());
        }
        // An image that has failed needs no answer.
        let _ = images.server.answer(images, &mut queue, &message);
    }
}
