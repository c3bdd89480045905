//! The exchange over PMI-1, which Hydra and `srun --mpi=pmi2` speak on an inherited socket.

use std::io;
use std::os::fd::AsFd;

use persica_kernel_shim::process::{copy_inherited, mpi_has_started};
use rustix::io::Errno;
use rustix::net::RecvFlags;
use socket2::{Socket, Type};

use super::reply::Reply;
use super::{Invitation, KEY, WITHOUT_LAUNCHER, new_id, read_id};
use crate::bootstrap::{cannot_join, wire};
use crate::{JobId, Result, Settings};

// Slurm takes one read of 1024 bytes as one command, and Hydra truncates a long value without a word.
const _: () = assert!(2 * JobId::LEN < 900);

/// Longer than any reply to what we ask.
const MAX_REPLY: usize = 2048;

pub(in crate::bootstrap) fn exchange(
    fd: i32,
    rank: usize,
    size: usize,
    settings: &Settings,
) -> Result<Invitation> {
    // The launcher would answer us, and then hang up on MPI at our `finalize`.
    if mpi_has_started() {
        return Err(cannot_join(format!(
            "MPI_Init has taken the launcher's one connection. A program that uses MPI joins by a job id or \
             an all-gather. {WITHOUT_LAUNCHER}"
        )));
    }
    let failed = |error: io::Error| {
        cannot_join(format!(
            "cannot talk to the launcher on PMI_FD={fd}: {error}. That socket serves one program a rank, \
             and a wrapper must leave it open. {WITHOUT_LAUNCHER}"
        ))
        .caused_by(&error)
    };
    let launcher = Connection::inherit(fd).map_err(failed)?;
    let own = (rank == 0).then(|| new_id(settings)).transpose()?;
    Ok(Invitation { rank, size, id: read_id(&launcher.spread(own.as_deref()).map_err(failed)?)? })
}

struct Connection(Socket);

impl Connection {
    fn inherit(fd: i32) -> io::Result<Self> {
        let socket = Socket::from(copy_inherited(fd)?);
        // If a wrapper has closed the descriptor, its number may now be one of the program's own.
        if !socket.peer_addr()?.is_unix() || socket.r#type()? != Type::STREAM {
            return Err(io::Error::other("it is not a Unix stream socket"));
        }
        Ok(Self(socket))
    }

    /// The whole conversation. One rank has a value, and all get it.
    fn spread(&self, own: Option<&str>) -> io::Result<String> {
        self.ask("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        let store = self.ask("get_my_kvsname", "my_kvsname")?;
        let entry = format!("kvsname={} key={}", store.field("kvsname")?, KEY.to_string_lossy());
        if let Some(value) = own {
            self.ask(&format!("put {entry} value={value}"), "put_result")?;
        }
        self.ask("barrier_in", "barrier_out")?;
        let found = self.ask(&format!("get {entry}"), "get_result")?;
        self.ask("finalize", "finalize_ack")?;
        found.field("value").map(Into::into)
    }

    /// Slurm needs each command in a write of its own, and no second one before it has replied.
    fn ask(&self, command: &str, expected: &str) -> io::Result<Reply> {
        wire::send_now(&self.0, format!("cmd={command}\n").as_bytes())?;
        Reply::parse(&self.read_line()?, expected)
    }

    fn read_line(&self) -> io::Result<Vec<u8>> {
        let mut line = Vec::new();
        let mut piece = [0; MAX_REPLY];
        while !line.ends_with(b"\n") {
            if line.len() >= MAX_REPLY {
                return Err(io::Error::other("its reply does not end"));
            }
            // Whether the socket blocks is the launcher's choice.
            wire::readable([self.0.as_fd()], None)?;
            match rustix::net::recv(&self.0, &mut piece, RecvFlags::DONTWAIT) {
                Ok((0, _)) => return Err(wire::hung_up()),
                Ok((count, _)) => line.extend_from_slice(&piece[..count]),
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(line)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    /// What a rank makes of a launcher that says `speech` and no more.
    fn refusal(speech: &[u8]) -> String {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        theirs.write_all(speech).unwrap();
        theirs.shutdown(std::net::Shutdown::Write).unwrap();
        exchange(ours.as_raw_fd(), 1, 2, &Settings::default()).unwrap_err().to_string()
    }

    #[test]
    fn a_launcher_that_hangs_up_or_babbles_is_an_error() {
        assert!(refusal(b"cmd=response_to").contains("closed the connection"));
        assert!(refusal(&[b'x'; 3 * MAX_REPLY]).contains("does not end"));
        assert!(refusal(b"cmd=response_to_init rc=-1\n").contains("rc=-1"));
    }

    #[test]
    fn a_descriptor_that_is_not_the_launchers_is_left_alone() {
        let file = tempfile::tempfile().unwrap();
        for fd in [file.as_raw_fd(), -1, i32::MAX] {
            assert!(
                exchange(fd, 0, 2, &Settings::default())
                    .unwrap_err()
                    .to_string()
                    .contains(&format!("PMI_FD={fd}"))
            );
        }
        assert_eq!(file.metadata().unwrap().len(), 0);
    }
}
