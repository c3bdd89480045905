//! At a random moment a rank is killed or stopped, its connections are reset, or the whole job is suspended. Nobody
//! hangs, crashes or sees a wrong byte.
//!
//! The seed fixes everything but the timing. The moment is a random delay after the victim reaches a random
//! stage, so all stages are hit however fast the machine is.

use std::cell::Cell;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fastrand::Rng;
use persica::{Error, Job, Result};
use rustix::process::{Pid, Signal, getpid, kill_process};

use super::traffic::Traffic;
use crate::case;
use crate::cases::failover::reset_connections;
use crate::cases::support::sleep_until;
use crate::harness::{Case, Outcome, Rank, child, is_at_length, usage};
use crate::paths::Path;

pub const CASES: &[Case] = &[
    case!(chaos_kills_a_rank).ranks(&[5]).on(Path::is_local).alone(),
    case!(chaos_pauses_a_rank).ranks(&[5]).on(paths_for_stopping).alone(),
    case!(chaos_stops_a_rank_past_the_timeout).ranks(&[5]).on(paths_for_stopping).alone(),
    case!(chaos_suspends_the_job).ranks(&[5]).on(paths_for_stopping).alone(),
    case!(chaos_resets_a_ranks_connections)
        .ranks(&[5])
        .on(|path| path.is_one_of(&["tcp", "gpu_staged_tcp"]))
        .alone(),
];

/// These cases spend their time waiting, so the short version has fewer.
fn paths_for_stopping(path: &Path) -> bool {
    path.is_one_of(&["shm", "tcp", "gpu_ipc"]) || (path.is_local() && is_at_length())
}

fn chaos_kills_a_rank(rank: &Rank) -> Outcome {
    run(rank, Fault::Kill)
}

fn chaos_pauses_a_rank(rank: &Rank) -> Outcome {
    run(rank, Fault::Pause)
}

fn chaos_stops_a_rank_past_the_timeout(rank: &Rank) -> Outcome {
    run(rank, Fault::Stop)
}

fn chaos_suspends_the_job(rank: &Rank) -> Outcome {
    run(rank, Fault::Suspension)
}

fn chaos_resets_a_ranks_connections(rank: &Rank) -> Outcome {
    run(rank, Fault::Reset)
}

const ROUNDS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    /// Stopped for less than the timeout, which must give no error.
    Pause,
    /// Stopped until the others have given it up.
    Stop,
    /// All are stopped for longer than the timeout, which must give no error.
    Suspension,
    /// Which must give no error.
    Reset,
}

impl Fault {
    fn is_harmless(self) -> bool {
        !matches!(self, Self::Kill | Self::Stop)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Joining,
    SettingUp,
    Round(usize),
    Leaving,
}

#[derive(Debug)]
struct Plan {
    fault: Fault,
    size: usize,
    victim: usize,
    stage: Stage,
    delay: Duration,
    pause: Duration,
    /// Whether the survivors carry on among themselves, or each leaves at its first error.
    go_on: bool,
    on_stream: bool,
    /// Before this round every rank forks a child, which drops its copy of the traffic.
    fork_round: usize,
    seed: u64,
}

impl Plan {
    fn draw(fault: Fault, most_ranks: usize, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (size, round) = (rng.usize(2..=most_ranks), Stage::Round(rng.usize(1..ROUNDS)));
        let stage = [Stage::Joining, Stage::SettingUp, round, round, Stage::Leaving][rng.usize(..5)];
        // The rendezvous does not survive a reset.
        let stage = if (fault, stage) == (Fault::Reset, Stage::Joining) { Stage::SettingUp } else { stage };
        let longest_delay = 32_000 >> rng.u32(..8);
        Self {
            fault,
            size,
            victim: rng.usize(..size),
            stage,
            delay: Duration::from_micros(rng.u64(..longest_delay)),
            pause: Duration::from_millis(rng.u64(..700)),
            go_on: stage == round && rng.bool(),
            on_stream: rng.bool(),
            fork_round: rng.usize(..ROUNDS),
            seed,
        }
    }

    fn survivors(&self) -> Vec<usize> {
        (0..self.size).filter(|&rank| rank != self.victim).collect()
    }

    fn must_fail(&self) -> bool {
        !self.fault.is_harmless() && self.stage != Stage::Leaving
    }

    fn needs_the_timeout(&self) -> bool {
        matches!(self.fault, Fault::Stop | Fault::Suspension)
            || (self.fault, self.stage) == (Fault::Kill, Stage::Joining)
    }

    /// Whether a survivor may get this error.
    fn explains(&self, error: &Error) -> bool {
        match error {
            _ if self.fault.is_harmless() => false,
            Error::BadEntry { cause, .. } => self.explains(cause),
            Error::PeerLost { rank, cause, .. } => {
                *rank == self.victim && (self.needs_the_timeout() || !cause.contains("PERSICA_TIMEOUT"))
            }
            Error::Join { problem, .. } => self.stage == Stage::Joining && names(problem, self.victim),
            // Another survivor has had its error first, and is on its way out.
            Error::PeerLeft { .. } | Error::StaleHandle { .. } => !self.go_on,
            _ => false,
        }
    }
}

/// Whether `rank` is among those that start-up reports as absent, as in "ranks 1-3 did not arrive".
fn names(problem: &str, rank: usize) -> bool {
    let absences = problem.split(['.', '(']).next().unwrap_or_default().split(" at ").next();
    absences.unwrap_or_default().split([' ', ',']).any(|word| {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        first.parse().is_ok_and(|first| rank >= first) && last.parse().is_ok_and(|last| rank <= last)
    })
}

struct Actor<'a> {
    rank: &'a Rank,
    plan: Plan,
    processes: Vec<Pid>,
    /// On the victim: the thread that sends the signal.
    fuse: Cell<Option<JoinHandle<()>>>,
    has_reported: Cell<bool>,
}

fn run(rank: &Rank, fault: Fault) -> Outcome {
    let plan = Plan::draw(fault, rank.size, rank.seed()?);
    let invitation =
        rank.invite(0..plan.size, &[("timeout", if plan.needs_the_timeout() { "2" } else { "" })])?;
    let ids = rank.gather(std::process::id().to_string().as_bytes());
    let parse = |id: &Vec<u8>| Pid::from_raw(std::str::from_utf8(id).ok()?.parse().ok()?);
    let processes = ids[..plan.size].iter().map(|id| parse(id).expect("a process id")).collect();
    let Some(settings) = invitation.settings.clone() else { return Ok(()) };
    println!("{plan:?}");
    let (descriptors, threads) = (usage::open_descriptors(), usage::Threads::now());

    let actor = Actor { rank, plan, processes, fuse: Cell::new(None), has_reported: Cell::new(false) };
    actor.reach(Stage::Joining);
    let ending = Job::join_with(settings).and_then(|job| actor.work(&job));
    actor.report(ending);
    if let Some(fuse) = actor.fuse.take() {
        fuse.join().expect("the signal is sent");
        rank.announce("struck");
    }
    // No rank may have ended, and given up its process id, before it is stopped.
    if fault == Fault::Suspension {
        rank.hear(actor.plan.victim, "struck");
    }
    // A CUDA driver keeps descriptors of its own, and the simulated one also those of memory that a lost
    // rank may still have mapped.
    let may_keep_descriptors = rank.path.uses_gpu();
    sleep_until(|| {
        Ok(threads.added_by_persica() == 0
            && (may_keep_descriptors || usage::open_descriptors() <= descriptors))
    });
    Ok(())
}

impl Actor<'_> {
    fn reach(&self, stage: Stage) {
        let Plan { fault, victim, delay, pause, .. } = self.plan;
        if (self.rank.me, stage) != (victim, self.plan.stage) {
            return;
        }
        match fault {
            Fault::Kill => self.rank.announce("dying"),
            Fault::Pause => self.rank.resume_after(victim, pause),
            Fault::Suspension => {
                (0..self.plan.size)
                    .for_each(|rank| self.rank.resume_after(rank, Duration::from_secs(2) + pause));
            }
            Fault::Stop | Fault::Reset => {}
        }
        let others = Vec::from_iter(self.processes.iter().copied().filter(|&process| process != getpid()));
        self.fuse.set(Some(thread::spawn(move || {
            thread::sleep(delay);
            if fault == Fault::Reset {
                reset_connections();
                return;
            }
            for &process in others.iter().filter(|_| fault == Fault::Suspension) {
                kill_process(process, Signal::STOP).expect("a signal to another rank");
            }
            let signal = if fault == Fault::Kill { Signal::KILL } else { Signal::STOP };
            kill_process(getpid(), signal).expect("a signal to this process");
        })));
    }

    fn work(&self, job: &Job) -> Result<()> {
        let Self { rank, plan, .. } = self;
        self.reach(Stage::SettingUp);
        let mut traffic = Traffic::new(rank, job, &Vec::from_iter(0..plan.size), plan.seed, plan.on_stream)?;
        let (mut ending, mut _child) = (Ok(()), None);
        for round in 0..if plan.must_fail() { usize::MAX } else { ROUNDS } {
            self.reach(Stage::Round(round));
            if round == plan.fork_round {
                let Some(child) = child::fork() else {
                    assert!(matches!(traffic.round(), Err(Error::Invalid { .. })));
                    thread::sleep(plan.delay);
                    drop(traffic);
                    child::exit()
                };
                _child = Some(child);
            }
            ending = traffic.round();
            if ending.is_err() {
                break;
            }
        }
        if ending.is_err() && plan.go_on && rank.me != plan.victim {
            // A victim that was stopped wakes up now, and must not disturb them.
            self.report(ending.clone());
            let Ok(()) = self.go_on(job);
        }
        self.reach(Stage::Leaving);
        ending.and_then(|()| job.barrier())
    }

    fn go_on(&self, job: &Job) -> Outcome {
        let Self { rank, plan, .. } = self;
        let mut traffic = Traffic::new(rank, job, &plan.survivors(), plan.seed, plan.on_stream)?;
        (0..ROUNDS).try_for_each(|_| traffic.round())?;
        self.meet_survivors("gone-on");
        Ok(())
    }

    /// Checks how a survivor's work has ended. Once all have, a stopped victim is resumed.
    fn report(&self, ending: Result<()>) {
        let Self { rank, plan, .. } = self;
        if self.has_reported.replace(true) {
            return;
        }
        println!("{ending:?}");
        let is_excused = rank.me == plan.victim && plan.fault == Fault::Stop;
        assert!(is_excused || ending.as_ref().err().is_none_or(|error| plan.explains(error)));
        if rank.me != plan.victim && plan.fault == Fault::Stop {
            self.meet_survivors("ended");
            if plan.survivors()[0] == rank.me {
                rank.resume(plan.victim);
            }
        }
    }

    fn meet_survivors(&self, event: &str) {
        self.rank.announce(event);
        self.plan.survivors().into_iter().for_each(|survivor| self.rank.hear(survivor, event));
    }
}
