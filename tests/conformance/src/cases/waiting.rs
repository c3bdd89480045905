//! Waits that sleep, and what wakes them.

use std::thread::sleep;
use std::time::Instant;

use persica::{Atomic, Chain, Until, Update};

use super::support::{A_WHILE, KIB, PATIENCE};
use crate::case;
use crate::harness::{Case, Outcome, Rank, Shared};

pub const CASES: &[Case] = &[
    case!(every_kind_of_store_rings_the_alarm_of_a_sleeping_waiter).on(|path| path.name == "shm").alone(),
    case!(a_wait_sleeps_unless_it_is_told_to_spin).on(|path| path.is_one_of(&["shm", "tcp"])).alone(),
    case!(ranks_that_spin_on_their_own_memory_get_each_put).on(|path| path.is_one_of(&["shm_ring", "tcp"])),
];

/// The first word of the other process's alarm, which is odd while it is set and grows as it rings.
fn alarm_of_the_other() -> Outcome<u32> {
    use std::os::unix::fs::FileExt;
    let own_inode = |entry: std::io::Result<std::fs::DirEntry>| {
        let path = entry.ok()?.path();
        let is_alarm = std::fs::read_link(&path).ok()?.to_str()?.contains("persica-alarm");
        is_alarm.then(|| std::os::unix::fs::MetadataExt::ino(&std::fs::metadata(path).unwrap()).to_string())
    };
    let own = Vec::from_iter(std::fs::read_dir("/proc/self/fd")?.filter_map(own_inode));
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    let is_theirs = |line: &&str| {
        line.contains("persica-alarm") && !line.split(' ').any(|word| own.iter().any(|it| it == word))
    };
    let start = maps.lines().find(is_theirs).and_then(|line| line.split('-').next()).expect("a mapped alarm");
    let mut word = [0; 4];
    std::fs::File::open("/proc/self/mem")?.read_exact_at(&mut word, u64::from_str_radix(start, 16)?)?;
    Ok(u32::from_ne_bytes(word))
}

/// A waiter also looks by itself now and then, so only the alarm's own word can show that it has been rung.
fn every_kind_of_store_rings_the_alarm_of_a_sleeping_waiter(rank: &Rank) -> Outcome {
    let Shared { region, handles, .. } = rank.share(KIB)?;
    if rank.me == 1 {
        std::thread::scope(|scope| {
            scope.spawn(|| region.signal(0).unwrap().wait(Until::Equal(1)).unwrap());
            rank.hear(0, "write");
            region.write(8, b"its own").map(|()| rank.announce("written"))
        })?;
        return Ok(rank.job().barrier()?);
    }
    let (mut queue, to) = (rank.job().queue(), handles[1].at(8));
    let mut chain = Chain::builder(rank.job());
    chain.put(region.span(..8), to);
    let chain = chain.prepare()?;
    for kind in 0..8 {
        let deadline = Instant::now() + PATIENCE;
        let before = loop {
            match alarm_of_the_other()? {
                word if word % 2 == 1 => break word,
                _ => assert!(Instant::now() < deadline, "the waiter does not sleep"),
            }
        };
        match kind {
            0 => queue.put(region.span(..100), to)?,
            1 => queue.put_bytes(b"bytes", to)?,
            2 => queue.signal(to, Update::Add(1))?,
            3 => queue.atomic(to, Atomic::Add(1_u32))?,
            4 => _ = queue.fetch_atomic(to, Atomic::Add(1_u64))?,
            5 => chain.start()?,
            6 => handles[1].wake(),
            _ => {
                rank.announce("write");
                rank.hear(1, "written");
            }
        }
        assert!(alarm_of_the_other()? > before, "a store of kind {kind} rings no alarm");
    }
    queue.signal(handles[1].at(0), Update::Set(1))?;
    Ok(rank.job().barrier()?)
}

fn a_wait_sleeps_unless_it_is_told_to_spin(rank: &Rank) -> Outcome {
    for (setting, sleeps) in [("auto", true), (" Sleep", true), ("spin", false)] {
        let job = rank.join(&[("progress", setting)])?;
        let signals = job.signals(1)?;
        job.barrier()?;
        if rank.me == 0 {
            sleep(A_WHILE);
            job.queue().signal(signals.on(1, 0)?, Update::Set(1))?;
        } else {
            let before = times_asleep()?;
            signals.get(0)?.wait(Until::Equal(1))?;
            // A lock can put any thread to sleep, now and then.
            assert_eq!(times_asleep()? - before > 10, sleeps, "{setting}");
        }
        job.barrier()?;
    }
    Ok(())
}

/// Of this thread.
fn times_asleep() -> Outcome<u64> {
    let status = std::fs::read_to_string("/proc/thread-self/status")?;
    Ok(status
        .lines()
        .find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"))
        .unwrap_or("")
        .trim()
        .parse()?)
}

/// There are more rounds than puts leave at once for, and a flush in some.
fn ranks_that_spin_on_their_own_memory_get_each_put(rank: &Rank) -> Outcome {
    let (Shared { region, handles, .. }, mut queue) = (rank.share(KIB)?, rank.job().queue());
    let (word, deadline) = (region.signal(0)?, Instant::now() + PATIENCE);
    for round in 1..=1200_u64 {
        let await_round = || {
            while word.value() < round {
                assert!(Instant::now() < deadline, "round {round} has not come");
                std::thread::yield_now();
            }
        };
        if rank.me == 1 {
            await_round();
        }
        queue.put_bytes(&round.to_ne_bytes(), handles[rank.next()].at(0))?;
        if round > 1100 {
            queue.flush()?;
        }
        await_round();
    }
    Ok(rank.job().barrier()?)
}
