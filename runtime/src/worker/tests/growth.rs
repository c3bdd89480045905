//! With ten times the objects, making, using or dropping one takes at most twice the instructions.
//!
//! The processor's trap flag counts them, which needs no performance counter and does not depend on the load.

#![allow(unsafe_code)]

use std::arch::asm;
use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use crate::base::settings::GpuPath;
use crate::control::RegionName;
use crate::memory::Storage;
use crate::memory::ledger::{Ledger, Taken};
use crate::protocol::Completion;
use crate::worker::{Attachment, ImportId, Plan, Worker};

thread_local! {
    static STEPS: Cell<u64> = const { Cell::new(0) };
}

fn instructions(work: impl FnOnce()) -> u64 {
    extern "C" fn count(_signal: libc::c_int) {
        STEPS.set(STEPS.get() + 1);
    }
    STEPS.set(0);
    // SAFETY: the handler touches one word of its thread, and the flag only raises that signal.
    unsafe {
        libc::signal(libc::SIGTRAP, count as *const () as libc::sighandler_t);
        asm!("pushfq", "or qword ptr [rsp], 0x100", "popfq");
        work();
        asm!("pushfq", "and qword ptr [rsp], -0x101", "popfq");
    }
    STEPS.get()
}

#[track_caller]
fn assert_grows_slowly(cost: impl Fn(usize) -> u64) {
    let (few, many) = (cost(1000), cost(10_000));
    assert!(few > 0 && many <= 2 * few, "{few} instructions among 1,000, and {many} among 10,000");
}

/// A region, this rank's own import of it, and a chain that names both.
struct Object {
    region: u64,
    import: ImportId,
    chain: u64,
}

struct Rig {
    worker: Worker,
    now: Instant,
}

impl Rig {
    fn with(count: usize) -> (Self, Vec<Object>) {
        let mut rig = Self { worker: super::worker(2), now: Instant::now() };
        let objects = Vec::from_iter((0..count).map(|_| rig.make()));
        (rig, objects)
    }

    fn settle(&mut self) {
        while self.worker.run(self.now, false, false) {}
    }

    fn make(&mut self) -> Object {
        let storage = Arc::new(Storage::vector(vec![0; 8]));
        let region = self.worker.add_region(&storage).unwrap();
        let (import, open) = self.worker.attach(0, region).unwrap();
        self.settle();
        let (name, answer) = (RegionName::of(region, &storage), self.worker.take_answer(import, region));
        let (attachment, files) =
            Attachment::new(GpuPath::Auto, import, name, open, answer.unwrap().unwrap()).unwrap();
        let attachment = Arc::new(attachment);
        self.worker.attached(Arc::clone(&attachment), files);
        let plan = Plan {
            actions: Vec::new(),
            peers: Vec::new(),
            signalled: Vec::new(),
            attachments: vec![attachment],
            regions: vec![region],
            stops: false,
            local: Completion::Local,
            near: 1,
        };
        Object { region, import, chain: self.worker.add_chain(plan).unwrap() }
    }
}

#[test]
fn a_region_a_handle_and_a_chain_cost_the_same_among_many() {
    assert_grows_slowly(|count| {
        let (mut rig, _others) = Rig::with(count);
        instructions(|| {
            let Object { region, import, chain } = rig.make();
            assert_eq!(rig.worker.start_chain(chain, false), Some(Ok(1)));
            assert!(rig.worker.near_chain_points().is_some());
            rig.worker.retire(region);
            rig.settle();
            assert!(rig.worker.reclaim(region).is_some());
            rig.worker.drop_chain(chain);
            rig.worker.detach(import);
            rig.settle();
        })
    });
}

#[test]
fn the_departure_of_a_rank_costs_nothing_for_what_it_has_not_attached() {
    assert_grows_slowly(|count| {
        let (mut rig, _objects) = Rig::with(count);
        instructions(|| {
            rig.worker.close(1, true);
            rig.settle();
        })
    });
}

#[test]
fn a_turn_and_an_allocation_look_at_few_of_the_regions_that_are_slow_to_go() {
    assert_grows_slowly(|count| {
        let (mut rig, objects) = Rig::with(count);
        for Object { region, import, .. } in objects {
            rig.worker.pin(import);
            rig.worker.retire(region);
            rig.worker.reclaim_later(region);
        }
        rig.settle();
        assert_eq!(rig.worker.closing.len(), count);
        instructions(|| {
            rig.settle();
            assert!(rig.worker.reclaim_overdue().is_empty());
        })
    });
}

#[test]
fn an_aligned_block_is_found_at_once_among_many_gaps() {
    assert_grows_slowly(|count| {
        let mut ledger = Ledger::new(1 << 30);
        let blocks = Vec::from_iter((0..2 * count + 1).map(|_| ledger.take(Taken { len: 64, alignment: 1 })));
        for offset in blocks.into_iter().flatten().skip(1).step_by(2) {
            ledger.release(offset);
        }
        instructions(|| assert!(ledger.take(Taken { len: 64, alignment: 128 }).is_some()))
    });
}
