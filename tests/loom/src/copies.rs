//! The ring of copies: the engine publishes, and kernels or the copier's thread carry out.

use std::sync::Arc;

use crate::check::{Plain, hold_and_need_every_ordering, look_for, spawn, spin};
use crate::kernel::JobLink;

const CAPACITY: u64 = 2;
const COPIES: u64 = 3;

/// Each copy adds its slot to a word of its own, so one that is done twice shows.
struct Gpu {
    link: JobLink,
    slots: [Plain; CAPACITY as usize],
    memory: [Plain; COPIES as usize],
}

impl Gpu {
    fn new() -> Arc<Self> {
        let (slots, memory) = Default::default();
        Arc::new(Self { link: JobLink::new(CAPACITY as usize), slots, memory })
    }

    fn publish(&self, copy: u64) {
        self.slots[(copy % CAPACITY) as usize].set(10 * copy);
        assert_eq!(self.link.engine().publish([copy]), copy);
    }

    fn move_bytes(&self, copy: u64) {
        let word = &self.memory[copy as usize - 1];
        word.set(word.get() + self.slots[(copy % CAPACITY) as usize].get());
    }

    fn check_done(&self, copy: u64) -> Option<()> {
        let is_done = self.link.engine().is_done(copy);
        is_done.then(|| assert_eq!(self.memory[copy as usize - 1].get(), 10 * copy))
    }
}

fn each_copy_is_claimed_by_one_of_several_kernels() {
    let gpu = Gpu::new();
    let drain = |gpu: &Gpu| gpu.link.drain(|copy| gpu.move_bytes(copy));
    gpu.publish(1);
    let kernels = [spawn(&gpu, drain), spawn(&gpu, drain)];
    gpu.publish(2);
    let reused = look_for(|| gpu.check_done(1)).map(|()| gpu.publish(3));
    kernels.into_iter().for_each(|kernel| kernel.join().unwrap());
    // The copier launches one more for whatever they have left.
    drain(&gpu);
    for copy in 1..=2 + u64::from(reused.is_some()) {
        gpu.check_done(copy).expect("a copy is left undone");
    }
}

fn the_copiers_thread_takes_copies_in_order() {
    let gpu = Gpu::new();
    let copier = spawn(&gpu, |gpu| {
        for copy in 1..=COPIES {
            let [described] = spin(|| gpu.link.engine().description(copy));
            gpu.move_bytes(described);
            gpu.link.engine().finish(copy);
        }
    });
    for copy in 1..=COPIES {
        if copy > CAPACITY {
            spin(|| gpu.check_done(copy - CAPACITY));
        }
        gpu.publish(copy);
    }
    copier.join().unwrap();
    // The first is still done after its entry has been used again.
    (1..=COPIES).try_for_each(|copy| gpu.check_done(copy)).expect("a copy is left undone");
}

#[test]
fn each_copy_is_done_once_with_the_right_bytes() {
    hold_and_need_every_ordering(
        &[
            (the_copiers_thread_takes_copies_in_order, None),
            (each_copy_is_claimed_by_one_of_several_kernels, Some(3)),
        ],
        6,
    );
}
