//! Using a launcher's PMI or PMIx to spread one [`JobId`].
//!
//! This happens once in a process, and ends with `finalize` at once, since Hydra and `mpirun` kill the job
//! if a rank exits without it and PMI cannot be opened twice. Every job of the process then meets at the
//! port of that id, which rank 0 holds for good.
//!
//! A launcher's barrier waits for ever and cannot be called off. So a thread of its own does the talking,
//! and a join that runs out of time leaves it there, for the next join to wait on.

pub(super) mod pmi;
mod pmix;
mod reply;

use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use persica_kernel_shim::fork::Origin;

use super::{cannot_join, interruption};
use crate::base::clock::Instant;
use crate::{Error, JobId, Result, Settings};

/// The name under which rank 0 publishes the id.
const KEY: &std::ffi::CStr = c"persica-job-id";

/// What a launcher has told this process.
#[derive(Clone, Debug)]
pub(super) struct Invitation {
    pub(super) rank: usize,
    pub(super) size: usize,
    pub(super) id: JobId,
}

pub(super) fn ask_pmi(fd: i32, rank: usize, size: usize, settings: &Settings) -> Result<Invitation> {
    let settings = settings.clone();
    ERRAND.outcome(settings.timeout, move || pmi::exchange(fd, rank, size, &settings))
}

/// `size` is the number of ranks that the environment claims.
pub(super) fn ask_pmix(size: Option<usize>, settings: &Settings) -> Result<Invitation> {
    let settings = settings.clone();
    ERRAND.outcome(settings.timeout, move || pmix::exchange(size, &settings))
}

static ERRAND: Errand = Errand::new();

/// The one conversation with the launcher.
struct Errand {
    started: OnceLock<Result<Origin>>,
    outcome: Mutex<Option<Result<Invitation>>>,
    finished: Condvar,
}

impl Errand {
    const fn new() -> Self {
        Self { started: OnceLock::new(), outcome: Mutex::new(None), finished: Condvar::new() }
    }

    /// Starts `exchange` if this is the first call, and waits for it.
    fn outcome(
        &'static self,
        timeout: Duration,
        exchange: impl FnOnce() -> Result<Invitation> + Send + 'static,
    ) -> Result<Invitation> {
        let run = move || {
            let outcome = exchange();
            *self.outcome.lock() = Some(outcome);
            self.finished.notify_all();
        };
        let start = || match crate::base::threads::spawn("persica-launch", run) {
            Ok(_) => Ok(Origin::here()),
            Err(error) => Err(Error::io("start a thread to talk to the launcher", &error)),
        };
        if self.started.get_or_init(start).clone()?.is_inherited() {
            return Err(cannot_join(
                "this process is a child of fork, and the launcher's rank is its parent. Join by a job id, or set \
                 PERSICA_SIZE=1 to run alone.",
            ));
        }

        let (mut outcome, deadline) = (self.outcome.lock(), Instant::now() + timeout);
        deadline.wait_while(&self.finished, &mut outcome, |outcome| {
            outcome.is_none() && interruption::check().is_ok()
        });
        outcome.clone().unwrap_or_else(|| {
            Err(cannot_join(format!(
                "not every rank reached the launcher's barrier within {timeout:.1?}. Check that all ranks \
                 start and join the job, or raise PERSICA_TIMEOUT."
            )))
        })
    }
}

/// What rank 0 publishes: a new id, in hexadecimal.
fn new_id(settings: &Settings) -> Result<String> {
    Ok(hex::encode(JobId::under(settings)?.to_bytes()))
}

fn read_id(text: &str) -> Result<JobId> {
    let bytes = hex::decode(text).ok().filter(|bytes| bytes.len() == JobId::LEN);
    JobId::from_bytes(&bytes.ok_or_else(|| {
        cannot_join(format!(
            "the launcher has changed or cut short the {} characters that rank 0 gave it. {WITHOUT_LAUNCHER}",
            2 * JobId::LEN
        ))
    })?)
}

/// The remedy that works under any launcher.
const WITHOUT_LAUNCHER: &str = "To do without the launcher's help, set PERSICA_RENDEZVOUS to a host:port at \
                                which rank 0 can listen.";

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_join_that_timed_out_can_be_tried_again_and_the_launcher_is_asked_once() {
        static ERRAND: Errand = Errand::new();
        let (last_rank, barrier) = mpsc::channel();
        let exchange = move || Ok(Invitation { rank: 1, size: barrier.recv().unwrap(), id: JobId::new()? });
        let error = ERRAND.outcome(Duration::from_millis(10), exchange).unwrap_err();
        assert!(error.to_string().contains("PERSICA_TIMEOUT"), "{error}");

        last_rank.send(5).unwrap();
        let again = ERRAND.outcome(Duration::from_secs(120), || Err(cannot_join("asked twice")));
        assert_eq!(again.unwrap().size, 5);
    }

    #[test]
    fn an_id_that_the_launcher_cut_short_is_noticed() {
        let text = new_id(&Settings::default()).unwrap();
        assert!(read_id(&text).is_ok());
        for len in [0, 255, 256] {
            assert!(read_id(&text[..len]).unwrap_err().to_string().contains("cut short"));
        }
    }
}
