//! Starts the ranks of one node, watches them through each test, and ends them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde::{Deserialize, Serialize};

use super::{AS_RANK, Board, Test, doubles, is_at_length, is_set, programs, providers, rank};

/// A test that takes longer than this hangs.
const WATCHDOG: Duration = Duration::from_secs(120);

/// A failure is what was seen, with the ranks' output.
pub(super) type Verdict = Result<(), String>;
pub(super) type Verdicts = BTreeMap<String, Verdict>;

/// Tells a rank which test to run next.
#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) test: String,
    pub(super) board: std::path::PathBuf,
    /// The folder of the built programs, for a case that runs them.
    pub(super) programs: Option<std::path::PathBuf>,
    /// Whether to leave the job and exit afterwards, which is then part of the test.
    pub(super) is_last: bool,
}

/// This host, or one node of the lab. All nodes run the same tests in step.
pub(super) struct Site {
    pub(super) node: usize,
    pub(super) nodes: usize,
    pub(super) board: Board,
}

impl Site {
    /// Runs the tests in turn, on the same ranks for as long as they pass and can share them.
    pub(super) fn run<'a>(&'a self, tests: &'a [Test]) -> impl Iterator<Item = (String, Verdict)> + 'a {
        let mut crew = Vec::new();
        tests.iter().enumerate().map(move |(index, test)| {
            let board = self.board.section(&test.name);
            let is_last = !tests.get(index + 1).is_some_and(|next| test.can_share_ranks_with(next));
            let mut verdict = self.watch(&mut crew, test, &board, is_last);
            let output: String = crew.iter_mut().map(Process::take_output).collect();
            if verdict.is_err() {
                board.post(&format!("failed.{}", self.node), b"");
            }
            verdict = self.agree(&board, verdict, &output);
            if verdict.is_ok() && is_at_length() {
                print!("{}:\n{output}", test.name);
            }
            if is_last || verdict.is_err() {
                crew.clear();
            }
            (test.name.clone(), verdict)
        })
    }

    /// Gives every node the same verdict.
    fn agree(&self, board: &Board, mine: Verdict, output: &str) -> Verdict {
        let report = serde_json::to_vec(&(mine, output)).expect("a report");
        let reports = board.gather("report", self.node, self.nodes, &report);
        let (verdicts, outputs): (Vec<Verdict>, String) = reports
            .iter()
            .map(|report| serde_json::from_slice::<(Verdict, String)>(report).expect("a report"))
            .unzip();
        let problems: Vec<String> = verdicts.into_iter().filter_map(Result::err).collect();
        if problems.is_empty() { Ok(()) } else { Err(format!("{}\n{outputs}", problems.join("; "))) }
    }

    fn watch(&self, crew: &mut Vec<Process>, test: &Test, board: &Board, is_last: bool) -> Verdict {
        if crew.is_empty() {
            let has_weak_memory = test.path.uses_gpu() && is_set("TEST_WEAK_MEMORY");
            let seed = has_weak_memory
                .then(|| rank::agree_on_seed(|mine| board.gather("seed", self.node, self.nodes, mine)));
            for rank in (0..test.size).filter(|rank| rank * self.nodes / test.size == self.node) {
                crew.push(Process::start(test, rank, board, seed)?);
            }
        }
        let programs = if test.case.runs_programs { Some(programs::folder()?) } else { None };
        let order = Order { test: test.name.clone(), board: board.folder().into(), programs, is_last };
        crew.iter_mut().for_each(|process| process.give(&order));

        let (started, mut running) = (Instant::now(), Vec::from_iter(crew));
        while !running.is_empty() {
            // On an emulated node each look is dear, and takes the one core from the ranks.
            std::thread::sleep(Duration::from_millis(if self.nodes > 1 { 40 } else { 4 }));
            for index in (0..running.len()).rev() {
                if running[index].has_finished(board, is_last)? {
                    running.remove(index);
                }
            }
            if (0..self.nodes).any(|node| node != self.node && board.has(&format!("failed.{node}"))) {
                break;
            }
            let is_long = test.case.may_run_long && (is_at_length() || is_set("TEST_FULL"));
            let watchdog = if is_long { 10 * WATCHDOG } else { WATCHDOG };
            if started.elapsed() > watchdog {
                let ranks: Vec<usize> = running.iter().map(|process| process.rank).collect();
                return Err(format!("ranks {ranks:?} were still running after {watchdog:?}"));
            }
        }
        Ok(())
    }
}

/// A rank, which is killed when this is dropped.
struct Process {
    rank: usize,
    child: Child,
    output: File,
    stopped_at: Option<Instant>,
}

impl Process {
    fn start(test: &Test, rank: usize, board: &Board, gpu_seed: Option<u64>) -> Result<Self, String> {
        let log = tempfile::NamedTempFile::new().expect("a file for the output");
        let (output, sink) = (log.reopen().expect("the output"), log.into_file());
        // This name leads to the same program even if a build has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command.args([AS_RANK, &rank.to_string()]).stdin(Stdio::piped());
        command.stdout(sink.try_clone().expect("the output")).stderr(sink);
        doubles::prepare(&mut command, test.path)?;
        providers::prepare(&mut command, test.path)?;
        if test.path.is_on_software_nic() {
            doubles::place_on_node(&mut command, board, 2 * rank / test.size);
        }
        if let Some(seed) = gpu_seed {
            command.env("TEST_SEED", seed.to_string()).env("SIM_GPU_SEED", seed.to_string());
            command.envs(std::env::var_os("TEST_WEAKEN").map(|label| ("SIM_GPU_WEAKEN", label)));
        }
        command.envs(test.path.variables_of(rank)).envs(test.case.variables.iter().copied());
        persica_kernel_shim::process::die_with_parent(&mut command);
        let child = command.spawn().map_err(|error| format!("rank {rank} cannot start: {error}"))?;
        Ok(Self { rank, child, output, stopped_at: None })
    }

    fn give(&mut self, order: &Order) {
        let line = serde_json::to_string(order).expect("an order") + "\n";
        // If the rank has died, its exit status says more than this error would.
        let _ = self.child.stdin.as_mut().expect("a pipe").write_all(line.as_bytes());
    }

    fn has_finished(&mut self, board: &Board, is_last: bool) -> Result<bool, String> {
        let rank = self.rank;
        let has = |event: &str| board.has(&format!("{event}.{rank}"));
        match self.child.try_wait().expect("a child") {
            Some(status) if status.success() && has("done") => Ok(true),
            Some(status) if status.signal() == Some(libc::SIGKILL) && has("dying") => Ok(true),
            Some(status) => Err(format!("rank {rank} ended with {status}")),
            None => {
                self.tend_stop(board);
                Ok(!is_last && has("done"))
            }
        }
    }

    /// Tells the other ranks once this one has stopped, and lets it go on when one of them asks.
    fn tend_stop(&mut self, board: &Board) {
        let pid = Pid::from_child(&self.child);
        if let Ok(Some(_)) = waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG) {
            self.stopped_at = Some(Instant::now());
            board.post(&format!("stopped.{}", self.rank), b"");
        }
        let Some(stopped_at) = self.stopped_at else { return };
        let resume = format!("resume.{}", self.rank);
        let pause = || serde_json::from_slice::<Duration>(&board.wait_for(&resume)).expect("a duration");
        if board.has(&resume) && stopped_at.elapsed() >= pause() {
            self.stopped_at = None;
            kill_process(pid, Signal::CONT).expect("a stopped child");
        }
    }

    fn take_output(&mut self) -> String {
        let mut bytes = Vec::new();
        self.output.read_to_end(&mut bytes).expect("the output");
        String::from_utf8_lossy(&bytes).lines().map(|line| format!("[rank {}] {line}\n", self.rank)).collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        providers::remove_files_of(self.child.id());
    }
}
