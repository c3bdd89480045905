//! RDMA works on the networks and under the limits that hosts really have, or says why not.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use persica::survey::survey;
use persica::{Error, Mechanism, Memory, Settings};
use persica_kernel_shim::verbs::{
    Access, Action, Atomics, Buffer, CompletionChannel, CompletionQueue, Device, Finished, GlobalRoute,
    Library, Local, Options, Payload, QueuePair, QueuePairConfig, Registration, Remote, Route, Work,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

use super::support::{
    KIB, MIB, assert_fails, assert_holds, assert_puts_and_gets_arrive, payload, sleep_until, warnings,
};
use crate::case;
use crate::harness::doubles::nic_count;
use crate::harness::{Case, Outcome, Rank, Shared};
use crate::paths::Path;

pub const CASES: &[Case] = &[
    case!(transfers_survive_loss_and_delay).on(|path| path.is_one_of(&["lab_soft_roce", "lab_tcp"])),
    case!(a_busy_link_outlasts_changes_of_delay).on(plain_verbs),
    case!(ends_with_mtus_of_1500_and_9000_use_the_smaller).on(plain_verbs),
    case!(an_ipv6_only_fabric_with_unlike_gid_tables_is_used).on(plain_verbs),
    case!(a_region_longer_than_one_registration_is_split)
        .on(|path| path.is_one_of(&["lab_tight_nic", "lab_gpu_two_rails"])),
    case!(a_low_locked_memory_limit_is_explained_and_leaves_nothing_behind)
        .on(|path| path.is_in_lab() && path.name == "lab_two_rails")
        .alone(),
    case!(a_gpu_that_the_nic_cannot_reach_is_staged_with_one_warning)
        .on(|path| path.name == "lab_gpu_staged_on_1"),
    case!(the_shim_adds_to_a_word_behind_a_write_to_relaxed_memory)
        .on(|path| path.is_one_of(&["lab_soft_roce", "lab_strict_nic"])),
    case!(the_shim_registers_a_gpu_for_data_direct)
        .on(|path| path.name == "lab_gpu_dmabuf")
        .with(&[("STRICT_NIC_DATA_DIRECT", "1")]),
];

fn plain_verbs(path: &Path) -> bool {
    path.name == "lab_soft_roce"
}

fn transfers_survive_loss_and_delay(rank: &Rank) -> Outcome {
    let job = rank.job();
    rank.with_netem(&["eth0", "eth1"], "loss 2% delay 1ms", || {
        assert_puts_and_gets_arrive(rank, job, 300 * KIB)
    })
}

/// The cases that slow or cut a rail rely on this, since a heartbeat may leave at any moment.
fn a_busy_link_outlasts_changes_of_delay(rank: &Rank) -> Outcome {
    let (job, shared, is_over) = (rank.job(), rank.share(8)?, AtomicBool::new(false));
    let next = &shared.handles[rank.next()];
    let keep_busy = || -> persica::Result<()> {
        let mut queue = job.queue();
        while !is_over.load(Relaxed) {
            queue.put_bytes(&[1; 8], next.at(0))?;
            thread::sleep(Duration::from_micros(500));
        }
        queue.flush()
    };
    thread::scope(|scope| -> Outcome {
        let traffic = scope.spawn(keep_busy);
        (0..3).try_for_each(|_| rank.with_netem(&["eth0"], "delay 1ms", || Ok(())))?;
        is_over.store(true, Relaxed);
        Ok(traffic.join().expect("no panic")?)
    })?;
    Ok(job.barrier()?)
}

/// Has a job of its own move data over the second rail, which no other case has open meanwhile.
fn use_rxe1(rank: &Rank) -> Outcome {
    rank.meet();
    assert_puts_and_gets_arrive(rank, &rank.join(&[("nic", "rxe1")])?, 40 * KIB)?;
    rank.meet();
    Ok(())
}

fn ends_with_mtus_of_1500_and_9000_use_the_smaller(rank: &Rank) -> Outcome {
    let set = |mtu| format!("ip link set eth1 mtu {mtu}");
    rank.with_network(&set([9000, 1500][rank.me]), &set(9000), || use_rxe1(rank))
}

/// Both tables get a hole where the IPv4 address was. Node 0's has another, and then an address that
/// leads nowhere, so the right GIDs stand at different indices.
fn an_ipv6_only_fabric_with_unlike_gid_tables_is_used(rank: &Rank) -> Outcome {
    let (v4, v6) = (format!("198.51.100.{}/24", rank.me + 1), format!("2001:db8:1::{}/64", rank.me + 1));
    let (add, del) =
        (|ip: &str| format!("addr add {ip} dev eth1"), |ip: &str| format!("addr del {ip} dev eth1"));
    let (hole, decoy) = ("2001:db8:2::1/64", "2001:db8:3::1/64");
    let (mut change, mut undo) = (vec![add(&v6) + " nodad", del(&v4)], vec![del(&v6), add(&v4)]);
    if rank.me == 0 {
        change = [vec![add(hole) + " nodad", add(decoy) + " nodad"], change, vec![del(hole)]].concat();
        undo.insert(0, del(decoy));
    }
    let batch = |commands: Vec<String>| format!("echo '{}' | ip -batch -", commands.join("\n"));
    rank.with_network(&batch(change), &batch(undo), || {
        use_rxe1(rank)?;
        // What `persica doctor` prints. Node 0's first choice may be the address that leads nowhere.
        let ports = survey(&Settings::default().set("nic", "rxe1")?).rdma.ports;
        let gids = &ports.iter().find(|port| port.chosen).expect("a chosen port").gids;
        let used = gids.iter().find(|gid| format!("{}/64", gid.address) == v6).expect("the new GID");
        assert!(used.chosen || rank.me == 0);
        Ok(())
    })
}

/// Rank 1's NIC registers 512 KiB at most. Everything crosses a cut, at the target or at the initiator.
fn a_region_longer_than_one_registration_is_split(rank: &Rank) -> Outcome {
    const PIECE: usize = 512 * KIB;
    const LEN: usize = 40 * KIB;
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(4 * PIECE + 3)?);
    let first_cut = PIECE - region.as_ptr().addr() % PIECE;
    let first_cut = usize::from_le_bytes(rank.gather(&first_cut.to_le_bytes())[1][..].try_into()?);
    let around = |cut: usize| first_cut + cut * PIECE - LEN / 2 - 1;
    let (sent, put, copied) = (around(1), around(2), region.len() - 9);
    let (mut queue, next, bytes) = (job.queue(), &handles[rank.next()], payload(rank.me, 0, LEN));
    let got = around(1) + LEN;
    region.write(sent, &bytes)?;
    job.barrier()?;
    queue.put(region.span(sent..sent + LEN), next.at(put))?;
    queue.put_bytes(&bytes[..9], next.at(copied))?;
    queue.get(next.at(sent), region.span(got..got + LEN))?;
    queue.flush()?;
    job.barrier()?;
    let theirs = payload(rank.next(), 0, LEN);
    [put, got].into_iter().for_each(|at| assert_holds(&region, at, &theirs));
    assert_holds(&region, copied, &theirs[..9]);
    job.barrier()?;

    queue.put_bytes(&payload(rank.me, 1, LEN), next.at(sent))?;
    queue.flush()?;
    queue.get(next.at(sent), region.span(put..put + LEN))?;
    queue.flush()?;
    assert_holds(&region, put, &payload(rank.me, 1, LEN));
    Ok(job.barrier()?)
}

/// The limit leaves room for the region on one rail, but not on both.
fn a_low_locked_memory_limit_is_explained_and_leaves_nothing_behind(rank: &Rank) -> Outcome {
    // The lab runs as root, whom the limit does not bind.
    let (limit, powers) = (getrlimit(Resource::Memlock), capabilities(None)?);
    set_capabilities(
        None,
        CapabilitySets { effective: powers.effective - CapabilitySet::IPC_LOCK, ..powers },
    )?;
    setrlimit(Resource::Memlock, Rlimit { current: Some(8 * MIB as u64), ..limit })?;
    let job = rank.job();
    job.barrier()?;
    let (before, refused) = (nic_count("live_registrations"), job.alloc(5 * MIB, Memory::Host));
    let parts = ["limit is 8 MiB", "more needed", "ulimit -l unlimited", "PERSICA_RAILS=1"];
    assert_fails!(refused, Error::System { cause, .. } if parts.iter().all(|part| cause.contains(part)));
    assert_eq!(nic_count("live_registrations"), before);
    assert_puts_and_gets_arrive(rank, job, KIB)
}

/// Rank 1's GPU memory registers, but transfers on it fail. The warning covers all regions of its process.
fn a_gpu_that_the_nic_cannot_reach_is_staged_with_one_warning(rank: &Rank) -> Outcome {
    let (job, Shared { region, handles, .. }) = (rank.job(), rank.share(KIB)?);
    assert_puts_and_gets_arrive(rank, job, KIB)?;
    let host = job.alloc(KIB, Memory::Host)?;
    let from_host = handles[rank.next()].path(&host)?.mechanism;
    assert_eq!(from_host, [Mechanism::Staged, Mechanism::Rdma][rank.me]);
    assert!(handles[rank.next()].path(&region)?.reason.contains("ACS"));
    assert_eq!(warnings("will be staged through the host"), rank.me);
    Ok(job.barrier()?)
}

fn open_first_rail(rank: &Rank) -> Outcome<Arc<Device>> {
    let library = std::env::var_os("PERSICA_VERBS_LIBRARY").map(PathBuf::from);
    Ok(Device::open(&Library::open(library.as_deref())?, rank.path.device(0))?)
}

fn connected_to_itself(completions: &Arc<CompletionQueue>) -> Outcome<QueuePair> {
    let config = QueuePairConfig { port: 1, pkey_index: 0, send_depth: 2, pieces: 1, inline: 8 };
    let mut pair = QueuePair::new(completions, None, config)?;
    let gids = pair.device().gids(1)?;
    let gid = gids.iter().find(|gid| gid.raw[..2] == [0, 0]).expect("an IPv4 address");
    pair.connect(&Route {
        remote_qp: pair.number(),
        remote_psn: 0,
        local_psn: 0,
        remote_lid: 0,
        global: Some(GlobalRoute {
            remote_gid: gid.raw,
            local_gid_index: gid.index,
            hop_limit: 1,
            traffic_class: 0,
        }),
        service_level: 0,
        mtu: 1024,
        reads_out: 1,
        reads_in: 1,
        timeout_exponent: 18,
        retries: 6,
    })?;
    Ok(pair)
}

fn the_shim_adds_to_a_word_behind_a_write_to_relaxed_memory(rank: &Rank) -> Outcome {
    let device = open_first_rail(rank)?;
    assert_eq!(device.limits().atomics, Atomics::Hca);
    assert_eq!(device.data_direct_path(), None);
    let relaxed = || if rank.path.strict_nic { nic_count("relaxed_registrations") } else { 0 };
    let before = relaxed();
    let memory =
        Buffer::new(&device, 16, Options { access: Access::Remote, atomics: true, relaxed_ordering: true })?;
    assert!(relaxed() > before || !rank.path.strict_nic);

    let completions = CompletionQueue::new(&CompletionChannel::new(&device)?, 2)?;
    let (mut pair, start) = (connected_to_itself(&completions)?, memory.window().address());
    let (word, result) = (
        Remote { address: start, key: memory.rkey() },
        [Local { address: start + 8, len: 8, key: memory.lkey() }],
    );
    let first = 40_u64.to_ne_bytes();
    pair.push(Work {
        id: 1,
        action: Action::Write(word),
        payload: Payload::Inline(&first),
        signalled: false,
        fenced: false,
    });
    let (action, payload) = (Action::FetchAdd { word, addend: 2 }, Payload::Registered(&result));
    pair.push(Work { id: 2, action, payload, signalled: true, fenced: true });
    pair.ring()?;
    let mut finished = Vec::new();
    sleep_until(|| {
        completions.poll(|completion| finished.push((completion.work, completion.failure.is_none())))?;
        Ok(!finished.is_empty())
    });
    assert_eq!(finished, [(Finished::Request { id: 2 }, true)]);
    assert_eq!([0, 8].map(|at| memory.window().word(at).expect("a word").load(Relaxed)), [42, 40]);
    Ok(())
}

fn the_shim_registers_a_gpu_for_data_direct(rank: &Rank) -> Outcome {
    let device = open_first_rail(rank)?;
    let function = format!("/sys/devices/strict-nic/{}-direct", device.name());
    assert_eq!(device.data_direct_path(), Some(function.into()));
    let (job, region) = (rank.job(), rank.region(rank.job(), 2 * MIB)?);
    let (gpu, address) =
        (persica_kernel_shim::cuda::Gpu::open(job.local_gpu()?)?, region.as_ptr().addr() as u64);
    let (file, offset) = gpu.export_dmabuf(address, MIB)?;
    let before = nic_count("data_direct_registrations");
    let _registration =
        Registration::data_direct(&device, file.as_fd(), offset, MIB, address, Access::Remote)?;
    assert_eq!(nic_count("data_direct_registrations"), before + 1);
    Ok(job.barrier()?)
}
