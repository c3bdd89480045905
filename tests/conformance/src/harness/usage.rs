//! What this process uses: calls to the allocator, memory, descriptors and threads.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);
static HEAP_BYTES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static BY_THIS_THREAD: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on to the system's allocator as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        HEAP_BYTES.fetch_add(layout.size(), Relaxed);
        BY_THIS_THREAD.set(BY_THIS_THREAD.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HEAP_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

/// How often any thread has asked Rust's allocator for memory.
pub fn allocations() -> u64 {
    ALLOCATIONS.load(Relaxed)
}

pub fn allocations_by_this_thread() -> u64 {
    BY_THIS_THREAD.get()
}

/// What Rust's allocator has given out and not got back.
pub fn heap_bytes() -> usize {
    HEAP_BYTES.load(Relaxed)
}

fn status(field: &str) -> usize {
    status_in("/proc/self/status", field)
}

fn status_in(file: &str, field: &str) -> usize {
    let status = fs::read_to_string(file).expect("a status file");
    let line = status.lines().find_map(|line| line.strip_prefix(field)).expect("a known field");
    line.trim_end_matches("kB").trim().parse().expect("a number")
}

/// The memory in use that no other process shares.
pub fn private_bytes() -> usize {
    status("RssAnon:") << 10
}

/// The memory in use that no file on a disk backs: private pages, and those of every memfd.
pub fn resident_bytes() -> usize {
    // SAFETY: it only gives back free pages, of which the simulated GPU's threads leave many.
    unsafe { libc::malloc_trim(0) };
    (private_bytes() + (status("RssShmem:") << 10)).saturating_sub(simulated_gpu_bytes())
}

pub fn simulates_a_gpu() -> bool {
    fs::read_to_string("/proc/self/maps").expect("the mappings of this process").contains("doubles/libcuda")
}

/// What the simulated GPU's memory takes, which a real one does not take from the host.
fn simulated_gpu_bytes() -> usize {
    let mappings = fs::read_to_string("/proc/self/smaps").expect("the mappings of this process");
    let mut lines = mappings.lines();
    let next_size = || {
        lines.find(|line| line.contains("memfd:simulated-gpu:"))?;
        let size = lines.find_map(|line| line.strip_prefix("Rss:"))?;
        size.trim_end_matches("kB").trim().parse::<usize>().ok()
    };
    std::iter::from_fn(next_size).sum::<usize>() << 10
}

/// Each thread's id and name.
fn named_threads() -> impl Iterator<Item = (OsString, String)> {
    let tasks = fs::read_dir("/proc/self/task").expect("the threads of this process").flatten();
    tasks.filter_map(|task| Some((task.file_name(), fs::read_to_string(task.path().join("comm")).ok()?)))
}

/// The threads that exist at one moment. They are known by id, since a new one may have no name yet.
pub struct Threads(HashSet<OsString>);

impl Threads {
    pub fn now() -> Self {
        Self(named_threads().map(|(id, _)| id).collect())
    }

    /// How many of Persica's have started since, and not ended. A CUDA driver keeps its own for good.
    pub fn added_by_persica(&self) -> usize {
        named_threads().filter(|(id, name)| name.starts_with("persica-") && !self.0.contains(id)).count()
    }
}

/// How often the progress thread has gone to sleep.
pub fn sleeps_of_the_progress_thread() -> u64 {
    let (id, _) =
        named_threads().find(|(_, name)| name.starts_with("persica-worker")).expect("a progress thread");
    status_in(&format!("/proc/self/task/{}/status", id.display()), "voluntary_ctxt_switches:") as u64
}

/// Leaves out those of a CUDA driver, real or simulated.
pub fn threads() -> usize {
    let is_the_drivers = |name: &str| name.starts_with("cuda") || name.starts_with("simulated-gpu");
    named_threads().filter(|(_, name)| !is_the_drivers(name)).count()
}

/// Those too.
pub fn all_threads() -> usize {
    status("Threads:")
}

pub fn open_descriptors() -> usize {
    fs::read_dir("/proc/self/fd").expect("the descriptors of this process").count()
}

/// Each open descriptor, with what it is open to. A count would hide a new one behind another that has closed.
pub fn descriptors() -> HashSet<(OsString, PathBuf)> {
    let entries = fs::read_dir("/proc/self/fd").expect("the descriptors of this process").flatten();
    let all = entries.filter_map(|entry| Some((entry.file_name(), fs::read_link(entry.path()).ok()?)));
    all.filter(|(_, target)| !target.starts_with("/proc")).collect()
}
