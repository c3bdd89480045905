//! Shares the rings of two ranks of one host: the lower rank makes their memfd, and passes it to the higher.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use persica_kernel_shim::limits;
use persica_kernel_shim::memory::{Mapping, SharedFile};

use super::Negotiation;
use crate::base::settings::OneCopy;
use crate::bootstrap::NoLink;
use crate::memory::Alarm;
use crate::transport::Broken;
use crate::transport::shm::{FILE_LEN, ShmPipe};

impl Negotiation<'_> {
    /// A rank that only hung up at a failure would be taken for dead, so each says how it went.
    pub(super) fn share_rings(mut self, one_copy: OneCopy) -> Result<ShmPipe, NoLink> {
        let (me, is_lower_rank) = (self.directory.me(), self.is_lower_rank());
        let mapped = match is_lower_rank {
            true => self.offer_rings(),
            false => self.take_file(|file| Mapping::shared(file, FILE_LEN)),
        };
        let mapped = mapped.map_err(broken)?.map_err(|error| limits::describe(&error));
        self.channel.send(&mapped.as_ref().err()).map_err(broken)?;
        self.channel.send_fd(self.interface.alarm.file()).map_err(broken)?;
        let their_failure: Option<String> = self.channel.receive().map_err(broken)?;
        // Without it, the peer's waiters only notice stores later.
        let alarm = self.take_file(Alarm::map).map_err(broken)?.ok();
        match (mapped, their_failure) {
            (Ok(mapping), None) => {
                ShmPipe::new(self.channel.into_socket(), mapping, is_lower_rank, one_copy, alarm)
                    .ok_or_else(|| NoLink::Peer("its rings are short".into()))
            }
            (Err(cause), None) => Err(NoLink::Shortage(cause)),
            // If both have failed, the higher rank had nothing to map.
            (Err(cause), Some(_)) if is_lower_rank => Err(NoLink::Shortage(cause)),
            (_, Some(cause)) => Err(NoLink::Peer(format!("it cannot connect to {me}: {cause}"))),
        }
    }

    /// The outer error is the connection's, and the inner one this rank's own.
    fn offer_rings(&mut self) -> io::Result<io::Result<Mapping>> {
        let mapped = SharedFile::create("persica-rings", FILE_LEN).and_then(|file| {
            let mapping = Mapping::shared(file.as_fd(), FILE_LEN)?;
            self.channel.send_fd(Some(file.as_fd())).map(|()| mapping)
        });
        if mapped.is_err() {
            self.channel.send_fd(None)?;
        }
        Ok(mapped)
    }

    fn take_file<T>(
        &mut self,
        map: impl FnOnce(BorrowedFd<'_>) -> io::Result<T>,
    ) -> io::Result<io::Result<T>> {
        match self.channel.receive_fd() {
            // Any other failure of the connection shows again in the next step, without a second wait.
            Err(error) if error.kind() == io::ErrorKind::TimedOut => Err(error),
            file => Ok(file.and_then(|file| map(file.as_fd()))),
        }
    }
}

fn broken(error: io::Error) -> NoLink {
    NoLink::Peer(Broken::from(error).to_string())
}
