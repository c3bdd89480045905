//! Each make of NIC, and each fault of a network, gives the best path that works, and the user hears why.

use std::time::Duration;

use persica::survey::survey;
use persica::{Job, QueueOptions, Settings, Transport};

use super::support::{KIB, MIB, assert_holds, assert_puts_and_gets_arrive, payload, sleep_until, warnings};
use crate::case;
use crate::harness::doubles::{Event, move_gid, nic_count, raise_event, unplug_port};
use crate::harness::{Case, Outcome, Rank, Shared};
use crate::paths::Path;

const ANY_NIC: (&str, &str) = ("PERSICA_NIC", "");
const ONLY_VERBS: (&str, &str) = ("PERSICA_TRANSPORT", "verbs");
const VERBS_OR_TCP: (&str, &str) = ("PERSICA_TRANSPORT", "verbs,tcp");
const NO_LOG: (&str, &str) = ("PERSICA_LOG", "");
const THREE_DEVICES: (&str, &str) = ("SOFT_NIC_DEVICES", "3");
const FOUR_DEVICES: (&str, &str) = ("SOFT_NIC_DEVICES", "4");
/// The last is a ConnectX, for a host that has four.
const OTHER_MAKES: (&str, &str) = ("STRICT_NIC_PROFILE", "efa,iwarp,mana-raw,connectx");
const INFINIBAND_AND_ROCE: (&str, &str) = ("STRICT_NIC_LINK", "infiniband,ethernet");

/// With this, a new link waits a second for a rail, and a NIC repeats a packet for four.
const SHORT_TIMEOUT: (&str, &str) = ("PERSICA_TIMEOUT", "8");

pub const CASES: &[Case] = &[
    case!(nics_that_verbs_cannot_drive_give_tcp_and_one_line_on_stderr).on(host).with(&[
        ANY_NIC,
        VERBS_OR_TCP,
        NO_LOG,
        THREE_DEVICES,
        OTHER_MAKES,
    ]),
    case!(a_fall_to_tcp_is_silent_with_the_log_off).on(host).with(&[
        ANY_NIC,
        VERBS_OR_TCP,
        ("PERSICA_LOG", "off"),
        OTHER_MAKES,
    ]),
    case!(a_port_that_works_is_found_behind_those_that_do_not).on(host).with(&[
        ANY_NIC,
        NO_LOG,
        FOUR_DEVICES,
        OTHER_MAKES,
    ]),
    case!(a_nic_that_only_pretends_to_take_inline_data_gets_none)
        .on(host)
        .with(&[("STRICT_NIC_PROFILE", "mana")]),
    case!(infiniband_that_leads_nowhere_gives_way_to_roce).on(host).with(&[
        ANY_NIC,
        NO_LOG,
        SHORT_TIMEOUT,
        INFINIBAND_AND_ROCE,
        ("SOFT_NIC_CUT", "0"),
    ]),
    case!(a_spare_port_takes_the_memory_that_was_registered_before_it_was_needed)
        .on(|path| path.is_on_software_nic() && path.is_one_of(&["nic_strict_nic", "nic_gpu_flushed"]))
        .with(&[ANY_NIC, SHORT_TIMEOUT, INFINIBAND_AND_ROCE]),
    case!(a_switch_with_a_small_mtu_lowers_that_of_the_link)
        .on(host)
        .with(&[SHORT_TIMEOUT, ("SOFT_NIC_SWITCH_MTU", "1024")]),
    case!(a_short_outage_does_no_harm).on(host).with(&[SHORT_TIMEOUT]),
    case!(a_link_that_is_made_after_a_gid_has_moved_finds_it).on(host).alone(),
    case!(an_event_that_is_fatal_to_a_link_replaces_it_and_is_named).on(host).alone(),
    case!(infiniband_subnets_are_crossed_in_a_partition_of_full_members).on(host).with(&[
        ("STRICT_NIC_LINK", "infiniband"),
        ("STRICT_NIC_SUBNETS", "1"),
        ("SOFT_NIC_PKEYS", "0x7fff,0x8002"),
    ]),
    case!(eight_ranks_on_eight_equal_nics_use_all_eight).on(host).in_lab_at_least(8).with(&[
        ANY_NIC,
        ONLY_VERBS,
        ("SOFT_NIC_DEVICES", "8"),
        ("SOFT_NIC_ROUTED", "1"),
    ]),
    case!(ranks_whose_ports_are_on_separate_networks_meet_on_a_common_one).on(host).with(&[
        ANY_NIC,
        SHORT_TIMEOUT,
        FOUR_DEVICES,
    ]),
    case!(a_long_put_takes_several_queue_pairs_of_one_port).on(host).alone(),
];

fn host(path: &Path) -> bool {
    path.is_on_software_nic() && path.name == "nic_strict_nic"
}

/// The lines that the library has printed with no log.
fn notices() -> Vec<String> {
    let output = std::fs::read_to_string("/proc/self/fd/2").expect("this rank's output");
    output.lines().filter(|line| line.starts_with("persica: ")).map(String::from).collect()
}

#[track_caller]
fn assert_one_notice(words: &[&str]) {
    let said = notices();
    assert!(said.len() == 1 && words.iter().all(|word| said[0].contains(word)), "{said:?}");
}

/// Collective: how the next rank is reached.
fn path_in(rank: &Rank, job: &Job) -> Outcome<persica::Path> {
    let region = rank.region(job, 8)?;
    let path = job.exchange(&region)?[rank.next()].path(&region)?;
    job.barrier()?;
    Ok(path)
}

fn written_by(device: usize) -> usize {
    nic_count(&format!("rxe{device}_bytes_written")) as usize
}

fn nics_that_verbs_cannot_drive_give_tcp_and_one_line_on_stderr(rank: &Rank) -> Outcome {
    const CAUSES: [&str; 3] = ["no reliable connections", "iWARP", "fails a test with itself"];
    assert_eq!(path_in(rank, &rank.join(&[("transport", "tcp")])?)?.transport, Transport::Tcp);
    assert_eq!(notices(), [""; 0], "the user has chosen TCP");
    for _ in 0..2 {
        let path = path_in(rank, &rank.join(&[])?)?;
        assert!(
            path.transport == Transport::Tcp && CAUSES.iter().all(|it| path.reason.contains(it)),
            "{path}"
        );
    }
    assert_one_notice(&["by TCP", CAUSES[0], CAUSES[1], CAUSES[2]]);

    let found = survey(&Settings::from_env()?);
    let problems = Vec::from_iter(found.rdma.ports.iter().filter_map(|port| port.problem.as_ref()));
    assert!(problems.len() == 3 && problems.iter().zip(CAUSES).all(|(it, cause)| it.contains(cause)));
    let between_hosts = found.paths.iter().find(|path| path.peer == "other-host").expect("a forecast");
    assert_eq!(between_hosts.way().as_deref(), Some("relayed over tcp"));
    assert!(between_hosts.remedy.is_some() && between_hosts.reason.contains("iWARP"));
    Ok(())
}

fn a_fall_to_tcp_is_silent_with_the_log_off(rank: &Rank) -> Outcome {
    assert_eq!(path_in(rank, rank.job())?.transport, Transport::Tcp);
    assert_eq!(std::fs::read_to_string("/proc/self/fd/2")?, "");
    Ok(())
}

fn a_port_that_works_is_found_behind_those_that_do_not(rank: &Rank) -> Outcome {
    assert_puts_and_gets_arrive(rank, rank.job(), 40 * KIB)?;
    assert!(written_by(3) >= 40 * KIB && notices().is_empty());
    let ports = survey(&Settings::from_env()?).rdma.ports;
    assert_eq!(Vec::from_iter(ports.iter().map(|port| port.chosen)), [false, false, false, true]);
    Ok(())
}

fn a_nic_that_only_pretends_to_take_inline_data_gets_none(rank: &Rank) -> Outcome {
    for len in [8, 40 * KIB] {
        assert_puts_and_gets_arrive(rank, rank.job(), len)?;
    }
    assert_eq!(survey(&Settings::from_env()?).rdma.ports[0].inline_bytes, Some(0));
    Ok(())
}

fn infiniband_that_leads_nowhere_gives_way_to_roce(rank: &Rank) -> Outcome {
    assert_puts_and_gets_arrive(rank, rank.job(), 40 * KIB)?;
    assert!(written_by(1) >= 40 * KIB);
    let path = path_in(rank, rank.job())?;
    assert!(
        path.reason.contains("soft0 is not used, only soft1") && path.reason.contains("no answer"),
        "{path}"
    );
    put_on_a_new_link(rank, &rank.share(2 * KIB)?)?;
    assert_one_notice(&["soft0 is not used", "PERSICA_NIC"]);
    let ports = survey(&Settings::from_env()?).rdma.ports;
    assert_eq!(
        Vec::from_iter(ports.iter().map(|port| [port.chosen, port.spare])),
        [[true, false], [false, true]]
    );
    Ok(())
}

/// Collective: rank 0 puts the first half of its region to rank 1's second, by RDMA on a worker of its own.
fn put_on_a_new_link(rank: &Rank, Shared { region, handles, .. }: &Shared) -> Outcome {
    let (len, written) = (region.len() / 2, || nic_count("bytes_written") as usize);
    if rank.me == 0 {
        region.write(0, &payload(0, 0, len))?;
        let (mut queue, before) = (rank.job().queue_with(QueueOptions::new().own_worker(true))?, written());
        queue.put(region.span(..len), handles[1].at(len))?;
        queue.flush()?;
        assert!(written() - before >= len && warnings("has to share") == 0);
    }
    rank.meet();
    if rank.me == 1 {
        assert_holds(region, len, &payload(0, 0, len));
    }
    Ok(())
}

fn a_spare_port_takes_the_memory_that_was_registered_before_it_was_needed(rank: &Rank) -> Outcome {
    let shared = rank.share(200 * KIB)?;
    assert_eq!(nic_count("rxe1_bytes_written"), 8, "only its test with itself has used the spare");
    rank.meet();
    rank.with_rails_cut(&[0], || put_on_a_new_link(rank, &shared))?;
    assert!(rank.me == 1 || written_by(1) >= 100 * KIB);
    assert_puts_and_gets_arrive(rank, rank.job(), KIB)
}

fn a_switch_with_a_small_mtu_lowers_that_of_the_link(rank: &Rank) -> Outcome {
    const REMARK: &str = "an MTU of 1024 and not 4096";
    assert_puts_and_gets_arrive(rank, rank.job(), 40 * KIB)?;
    let path = path_in(rank, rank.job())?;
    assert!(path.reason.contains(REMARK), "{path}");
    put_on_a_new_link(rank, &rank.share(80 * KIB)?)?;
    assert_eq!(warnings(REMARK), 1);
    Ok(rank.job().barrier()?)
}

fn a_short_outage_does_no_harm(rank: &Rank) -> Outcome {
    let (Shared { region, handles, .. }, mut queue) = (rank.share(KIB)?, rank.job().queue());
    if rank.me == 0 {
        unplug_port(0, true);
        queue.put_bytes(&payload(0, 0, KIB), handles[1].at(0))?;
        std::thread::sleep(Duration::from_millis(800));
        unplug_port(0, false);
        queue.flush()?;
        assert_eq!(warnings("a port of soft0 has gone down"), 1);
    }
    rank.job().barrier()?;
    if rank.me == 1 {
        assert_holds(&region, 0, &payload(0, 0, KIB));
    }
    Ok(())
}

fn a_link_that_is_made_after_a_gid_has_moved_finds_it(rank: &Rank) -> Outcome {
    let shared = rank.share(80 * KIB)?;
    move_gid(0, 2 + rank.me);
    rank.meet();
    put_on_a_new_link(rank, &shared)?;
    Ok(rank.job().barrier()?)
}

/// The NIC goes on working, so only the event can tell.
fn an_event_that_is_fatal_to_a_link_replaces_it_and_is_named(rank: &Rank) -> Outcome {
    let (job, events) =
        (rank.job(), [Event::CompletionQueueError, Event::SharedQueueError, Event::DeviceFatal]);
    for (earlier, event) in events.into_iter().enumerate() {
        job.barrier()?;
        if rank.me == 0 {
            raise_event(0, event);
            sleep_until(|| Ok(warnings("since RDMA to it failed: soft0 has reported a fault") > earlier));
        }
    }
    assert_puts_and_gets_arrive(rank, job, KIB)
}

fn infiniband_subnets_are_crossed_in_a_partition_of_full_members(rank: &Rank) -> Outcome {
    assert_puts_and_gets_arrive(rank, rank.job(), 40 * KIB)
}

fn eight_ranks_on_eight_equal_nics_use_all_eight(rank: &Rank) -> Outcome {
    assert_puts_and_gets_arrive(rank, rank.job(), MIB)?;
    let mut totals = [0; 8];
    for note in rank.gather(&serde_json::to_vec(&Vec::from_iter((0..8).map(written_by)))?) {
        let written: [usize; 8] = serde_json::from_slice(&note)?;
        totals = std::array::from_fn(|device| totals[device] + written[device]);
    }
    assert!(totals.iter().all(|&total| total > MIB / 2), "the NICs wrote {totals:?} bytes");
    assert!(nic_count("completion_vectors").count_ones() > 1);
    Ok(())
}

/// Rank 0 takes the first two devices, and rank 1 the other two.
fn ranks_whose_ports_are_on_separate_networks_meet_on_a_common_one(rank: &Rank) -> Outcome {
    assert_puts_and_gets_arrive(rank, rank.job(), 40 * KIB)?;
    assert!(written_by(0) >= 40 * KIB);
    assert_eq!(warnings("not used to reach rank"), 1);
    Ok(())
}

fn a_long_put_takes_several_queue_pairs_of_one_port(rank: &Rank) -> Outcome {
    for (setting, len, expected) in [("", MIB, 1), ("", 2 * MIB, 2), ("1", 2 * MIB, 1), ("4", 4 * MIB, 4)] {
        let (job, before) = (rank.join(&[("queue_pairs", setting)])?, nic_count("bulk_queue_pairs"));
        assert_puts_and_gets_arrive(rank, &job, len)?;
        assert_eq!(nic_count("bulk_queue_pairs") - before, expected, "{len} bytes with `{setting}`");
    }
    Ok(())
}
