//! `persica run`, with shell commands as ranks.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use rustix::thread::sched_getaffinity;

const PERSICA: &str = env!("CARGO_BIN_EXE_persica");

/// Prints the ids of a rank and of a grandchild that has left its session, lost its parent and will not
/// take SIGTERM.
const STRAY: &str = r#"echo $$; (setsid sh -c 'trap "" TERM; echo $$; exec sleep 600' &)"#;

fn persica(arguments: &[&str]) -> Command {
    let mut command = Command::new(PERSICA);
    command.arg("run").args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn shell(ranks: usize, script: &str) -> Command {
    persica(&["-n", &ranks.to_string(), "--", "sh", "-c", script])
}

fn run(ranks: usize, script: &str) -> Output {
    shell(ranks, script).output().unwrap()
}

fn sorted_lines(bytes: &[u8]) -> Vec<&str> {
    let mut lines: Vec<_> = str::from_utf8(bytes).unwrap().lines().collect();
    lines.sort_unstable();
    lines
}

/// A job that is still running.
struct Job {
    launcher: Child,
    stdout: BufReader<ChildStdout>,
}

impl Job {
    fn start(command: &mut Command) -> Self {
        let mut launcher = command.spawn().unwrap();
        Self { stdout: BufReader::new(launcher.stdout.take().unwrap()), launcher }
    }

    fn lines(&mut self, count: usize) -> Vec<String> {
        let lines: Vec<_> = (&mut self.stdout).lines().take(count).map(Result::unwrap).collect();
        assert_eq!(lines.len(), count);
        lines
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.launcher)
    }

    /// Closes our end of its stdout, and waits.
    fn finish(self) -> Output {
        drop(self.stdout);
        self.launcher.wait_with_output().unwrap()
    }
}

fn is_running(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

fn assert_all_end(pids: &[String]) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while pids.iter().any(|pid| is_running(pid)) {
        assert!(Instant::now() < deadline, "some of {pids:?} are still running");
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn each_rank_learns_its_place_and_each_job_has_its_own_secret() {
    let output = run(3, "echo $PERSICA_RANK/$PERSICA_SIZE; echo $PERSICA_RENDEZVOUS >&2");
    assert!(output.status.success());
    assert_eq!(sorted_lines(&output.stdout), ["0/3", "1/3", "2/3"]);
    let addresses = sorted_lines(&output.stderr);
    assert!(addresses[0].starts_with("127.0.0.1:") && addresses == [addresses[0]; 3]);

    let [first, second] = [(); 2].map(|()| run(2, "echo $PERSICA_SECRET").stdout);
    let secrets = sorted_lines(&first);
    assert!(secrets[0].len() == 32 && secrets[0] == secrets[1] && first != second);
}

#[test]
fn options_after_the_program_are_its_own() {
    let output = persica(&["-n1", "printf", "%s ", "-n", "--bind", "--help", "--"]).output().unwrap();
    assert_eq!(output.stdout, b"-n --bind --help -- ");
}

#[test]
fn np_is_n_before_the_program_and_its_own_after() {
    for options in [&["-np", "2"][..], &["--np", "2"], &["--bind", "none", "-np", "2", "--"]] {
        let output = persica(&[options, &["printf", "%s\\n", "-np"]].concat()).output().unwrap();
        assert_eq!(output.stdout, b"-np\n-np\n", "{options:?}");
    }
}

#[test]
fn a_prompt_shows_before_it_is_answered() {
    let script = "if [ $PERSICA_RANK = 0 ]; then printf 'Size? '; read size; echo $size; fi";
    let mut job = Job::start(shell(2, script).stdin(Stdio::piped()));
    let mut prompt = [0; 6];
    job.stdout.read_exact(&mut prompt).unwrap();
    job.launcher.stdin.take().unwrap().write_all(b"8\n").unwrap();
    assert_eq!((&prompt, job.lines(1)), (b"Size? ", vec!["8".into()]));
    assert!(job.finish().status.success());
}

/// Rank 0 writes as a full buffer of C's does, and goes on only after rank 1 has spoken.
#[test]
fn a_line_that_a_full_buffer_has_cut_stays_whole_however_long_the_rest_takes() {
    let script = r#"if [ $PERSICA_RANK = 1 ]; then sleep 0.5; echo other; exit; fi
                    printf '%4091s\nhalf' '' | dd bs=4096 iflag=fullblock status=none; read go; echo way"#;
    let mut job = Job::start(shell(2, script).stdin(Stdio::piped()));
    let mut lines = job.lines(2);
    drop(job.launcher.stdin.take());
    lines.extend(job.lines(1));
    assert_eq!(lines[2], "halfway");
}

#[test]
fn ranks_get_their_own_cores_unless_told_not_to_or_too_many() {
    let allowed = sched_getaffinity(None).unwrap().count() as usize;
    let masks = |ranks: usize, bind| -> HashSet<String> {
        let ranks = format!("-n{ranks}");
        let output =
            persica(&[&ranks, "--bind", bind, "grep", "Cpus_allowed:", "/proc/self/status"]).output();
        sorted_lines(&output.unwrap().stdout).into_iter().map(Into::into).collect()
    };
    let unbound = masks(1, "none");
    assert_eq!(unbound.len(), 1);
    assert_eq!(masks(allowed, "cores").len(), allowed);
    assert_eq!(masks(allowed, "none"), unbound);
    assert_eq!(masks(allowed + 1, "cores"), unbound);
}

#[test]
fn long_lines_stay_whole_even_when_both_streams_share_a_pipe() {
    let ranks = r"line() { head -c 300000 /dev/zero | tr '\0' $PERSICA_RANK; echo; }
                  for i in 1 2 3; do line & line >&2; wait; done";
    let script = r#""$0" run -n 3 sh -c "$1" 2>&1"#;
    let output = Command::new("sh").args(["-c", script, PERSICA, ranks]).output().unwrap();
    let expected: Vec<_> = ["0", "1", "2"].iter().flat_map(|rank| vec![rank.repeat(300_000); 6]).collect();
    assert!(sorted_lines(&output.stdout) == expected);
}

#[test]
fn last_lines_without_a_newline_are_kept_apart() {
    assert_eq!(sorted_lines(&run(3, "printf end$PERSICA_RANK").stdout), ["end0", "end1", "end2"]);
}

#[test]
fn the_bytes_of_one_rank_pass_unchanged() {
    let output = run(1, r"printf '\377\n\376'; head -c 20000000 /dev/zero");
    assert!(output.stdout == [b"\xff\n\xfe".as_slice(), &vec![0; 20_000_000]].concat());
}

#[test]
fn a_reader_that_has_had_enough_ends_the_job_quietly() {
    let mut job = Job::start(&mut persica(&["-n2", "yes"]));
    job.lines(1);
    let output = job.finish();
    assert_eq!((output.status.code(), output.stderr), (Some(141), vec![]));
}

#[test]
fn output_that_cannot_be_written_is_a_failure() {
    let output = shell(1, "echo lost").stdout(File::create("/dev/full").unwrap()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(sorted_lines(&output.stderr)[0].contains("cannot pass on the ranks' output"));
}

#[test]
fn only_rank_0_reads_stdin() {
    let mut launcher = shell(3, "echo $PERSICA_RANK:$(cat)").stdin(Stdio::piped()).spawn().unwrap();
    launcher.stdin.take().unwrap().write_all(b"hello").unwrap();
    assert_eq!(sorted_lines(&launcher.wait_with_output().unwrap().stdout), ["0:hello", "1:", "2:"]);
}

#[test]
fn signals_reach_every_rank() {
    let mut job = Job::start(&mut shell(
        2,
        r#"for name in INT QUIT USR1 USR2 TERM; do trap "echo $name" $name; done
           trap exit ALRM; echo $$; for i in $(seq 6000); do sleep 0.02; done"#,
    ));
    let ranks = job.lines(2);
    let signals = [Signal::INT, Signal::QUIT, Signal::USR1, Signal::USR2, Signal::TERM];
    for (signal, name) in signals.into_iter().zip(["INT", "QUIT", "USR1", "USR2", "TERM"]) {
        kill_process(job.pid(), signal).unwrap();
        assert_eq!(job.lines(2), [name; 2]);
    }
    for rank in ranks {
        kill_process(Pid::from_raw(rank.parse().unwrap()).unwrap(), Signal::ALARM).unwrap();
    }
    assert!(job.finish().status.success());
}

#[test]
fn a_hang_up_ends_the_job_unless_it_is_ignored() {
    for (disposition, status) in [("--default-signal=HUP", 129), ("--ignore-signal=HUP", 143)] {
        let mut command = Command::new("env");
        command.args([disposition, PERSICA, "run", "-n1", "sh", "-c", "echo; exec sleep 600"]);
        let mut job = Job::start(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
        job.lines(1);
        kill_process(job.pid(), Signal::HUP).unwrap();
        if status == 143 {
            kill_process(job.pid(), Signal::TERM).unwrap();
        }
        assert_eq!(job.finish().status.code(), Some(status));
    }
}

#[test]
fn the_first_failure_is_named_and_gives_the_exit_status() {
    for (failure, status, notice) in [
        ("exit 7", 7, "persica: rank 1 exited with status 7\n"),
        ("kill -KILL $$", 137, "persica: rank 1 was killed by SIGKILL\n"),
    ] {
        let output = run(3, &format!("if [ $PERSICA_RANK = 1 ]; then echo oops >&2; {failure}; fi"));
        assert_eq!(output.status.code(), Some(status));
        assert_eq!(String::from_utf8(output.stderr).unwrap(), format!("oops\n{notice}"));
    }
}

/// Rank 1 has much memory to give back, so rank 0 has ended before rank 1 can be collected.
#[test]
fn a_killed_rank_is_named_though_it_is_slow_to_die() {
    let script = r#"if [ $PERSICA_RANK = 1 ]; then exec >"$FIFO"; echo $$; exec dd if=/dev/zero bs=256M count=1; fi
                    exec <"$FIFO"; read -r pid; head -c 1 >/dev/null; kill -KILL $pid
                    while read -r pages _ </proc/$pid/statm && [ $pages != 0 ]; do :; done 2>/dev/null; exit 1"#;
    let fifo = format!("{}/fifo-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let output = shell(2, script).env("FIFO", &fifo).output().unwrap();
    fs::remove_file(fifo).unwrap();
    assert_eq!(String::from_utf8(output.stderr).unwrap(), "persica: rank 1 was killed by SIGKILL\n");
    assert_eq!(output.status.code(), Some(137));
}

#[test]
fn after_a_failure_the_others_may_report_and_are_then_asked_and_made_to_end() {
    let script = r#"if [ $PERSICA_RANK = 0 ]; then echo ready; read go; exit 5; fi
                    trap 'echo asked' TERM; echo ready; for i in $(seq 6000); do sleep 0.02; done; echo spared"#;
    let mut job = Job::start(shell(2, script).stdin(Stdio::piped()));
    job.lines(2);
    let failed_after = Instant::now();
    drop(job.launcher.stdin.take());

    assert_eq!(job.lines(1), ["asked"]);
    assert!(failed_after.elapsed() >= Duration::from_secs(3));
    assert!(job.stdout.fill_buf().unwrap().is_empty());
    assert_eq!(job.finish().status.code(), Some(5));
}

#[test]
fn a_command_that_cannot_run_gets_one_line_and_a_shells_status() {
    for (program, status) in [("no-such-program", 127), ("/dev/null", 126)] {
        let output = persica(&["-n4", program]).output().unwrap();
        assert_eq!(output.status.code(), Some(status));
        assert!(matches!(sorted_lines(&output.stderr)[..], [line] if line.contains(program)));
    }
}

#[test]
fn a_mistake_in_the_settings_is_reported_once() {
    for (name, value, runs) in [("PERSICA_TRANSPORT", "tpc", false), ("PERSICA_TRANSPROT", "tcp", true)] {
        let output = shell(2, "true").env(name, value).env_remove("PERSICA_LOG").output().unwrap();
        assert_eq!(output.status.success(), runs);
        assert!(matches!(sorted_lines(&output.stderr)[..], [line] if line.contains(name)));
    }
}

#[test]
fn a_job_that_succeeds_leaves_nothing_running() {
    let mut job = Job::start(shell(1, &format!("{STRAY}; cat")).stdin(Stdio::piped()));
    let pids = job.lines(2);
    assert!(pids.iter().all(|pid| is_running(pid)));
    assert!(job.finish().status.success());
    assert!(!pids.iter().any(|pid| is_running(pid)));
}

#[test]
fn killing_the_launcher_its_group_or_the_supervisor_leaves_nothing_running() {
    for victim in ["launcher", "group", "supervisor"] {
        let mut job = Job::start(shell(2, &format!("echo $PPID; {STRAY}; sleep 600")).process_group(0));
        let pids = job.lines(6);
        let supervisor = Pid::from_raw(pids[0].parse().unwrap()).unwrap();
        match victim {
            "launcher" => kill_process(job.pid(), Signal::KILL).unwrap(),
            "group" => kill_process_group(job.pid(), Signal::KILL).unwrap(),
            _ => kill_process(supervisor, Signal::KILL).unwrap(),
        }
        assert!(!job.finish().status.success());
        assert_all_end(&pids);
    }
}
