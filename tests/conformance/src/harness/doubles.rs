//! The simulated CUDA driver and the NICs: putting them under a rank, and asking them from inside it.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use super::{Board, is_set};
use crate::paths::Path;

const DRIVER: &str = "libcuda.so.1";
const STRICT_NIC: &str = "libstrict-nic.so";
const SOFTWARE_NIC: &str = "libsoft-nic.so";

pub fn gpu_is_real() -> bool {
    is_set("TEST_REAL_GPU")
}

pub(super) fn checkout() -> PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the checkout").into()
}

pub(super) fn library(name: &str) -> Result<PathBuf, String> {
    let file = checkout().join("target/doubles").join(name);
    if file.exists() { Ok(file) } else { Err(format!("{} is not built: run `make doubles`", file.display())) }
}

pub(super) fn check_built() -> Result<(), String> {
    library(DRIVER).and(library(STRICT_NIC)).map(drop)
}

/// Gives a rank the doubles that its path needs, and none of the caller's settings but the log level.
pub(super) fn prepare(command: &mut Command, path: &Path) -> Result<(), String> {
    for (name, _) in std::env::vars_os() {
        let is_setting = |prefix| name.to_string_lossy().starts_with(prefix);
        if ["PERSICA_", "SIM_GPU_", "STRICT_NIC_", "SOFT_NIC_"].into_iter().any(is_setting) {
            command.env_remove(name);
        }
    }
    command.env("PERSICA_LOG", std::env::var_os("PERSICA_LOG").unwrap_or("warn".into()));
    if !path.is_local() {
        // The nodes have two rails, and a path that wants both says so.
        command.env("PERSICA_NIC", path.device(0));
    }
    if !path.uses_gpu() {
        command.env("CUDA_VISIBLE_DEVICES", "");
    } else if !(gpu_is_real() && path.is_local()) {
        command.env("LD_LIBRARY_PATH", library(DRIVER)?.with_file_name("")).env_remove("TEST_REAL_GPU");
    }
    if path.strict_nic {
        let nic = if path.is_in_lab() { STRICT_NIC } else { SOFTWARE_NIC };
        command.env("PERSICA_VERBS_LIBRARY", library(nic)?);
        // Until the driver is loaded, the strict NIC searches for it at each inline post: slow on a node.
        command.env("LD_PRELOAD", library(DRIVER)?);
    }
    Ok(())
}

/// Puts a rank on one of two nodes of a fabric that no other test uses.
pub(super) fn place_on_node(command: &mut Command, board: &Board, node: usize) {
    let fabric = BuildHasherDefault::<DefaultHasher>::new().hash_one(board.folder());
    command.env("SOFT_NIC_FABRIC", format!("{fabric:x}"));
    command.env("SOFT_NIC_NODE", node.to_string()).env("SOFT_NIC_DEVICES", "2");
    if is_set("TEST_REORDER") {
        command.env("SOFT_NIC_REORDER", "1");
    }
    // The nodes are one host, so this is what keeps shared memory from joining them.
    if node > 0 {
        command.env("PERSICA_TRANSPORT", "verbs,tcp");
    }
}

/// The NIC that this rank was given.
fn nic() -> &'static str {
    if std::env::var_os("SOFT_NIC_FABRIC").is_some() { SOFTWARE_NIC } else { STRICT_NIC }
}

/// # Safety
/// `F` is the type of the function.
unsafe fn function<F: Copy>(library_name: &str, name: &CStr) -> F {
    let file = library(library_name).expect("a double").into_os_string();
    let file = CString::new(file.into_encoded_bytes()).expect("a file name");
    // SAFETY: both are C strings. The library is one that the runtime opens too, and is never closed.
    let address: *mut c_void =
        unsafe { libc::dlsym(libc::dlopen(file.as_ptr(), libc::RTLD_NOW), name.as_ptr()) };
    assert!(!address.is_null(), "{library_name} has no {name:?}");
    // SAFETY: the caller's promise.
    unsafe { std::mem::transmute_copy(&address) }
}

pub(super) fn count(library_name: &str, function_name: &CStr, counter: &str) -> u64 {
    let counter = CString::new(counter).expect("a name");
    // SAFETY: both doubles declare their counters so, and read the name only during the call.
    unsafe { function::<extern "C" fn(*const c_char) -> u64>(library_name, function_name)(counter.as_ptr()) }
}

/// A counter of this process, from `simulated_gpu.h`.
pub fn gpu_count(counter: &str) -> u64 {
    count(DRIVER, c"simulated_gpu_count", counter)
}

/// A counter of this process, from `strict_nic.h`.
pub fn nic_count(counter: &str) -> u64 {
    count(nic(), c"strict_nic_count", counter)
}

/// While held, no copy of this process starts.
pub fn hold_copies(hold: bool) {
    // SAFETY: as declared in `simulated_gpu.h`.
    unsafe { function::<extern "C" fn(c_int)>(DRIVER, c"simulated_gpu_hold_copies")(hold.into()) }
}

/// Has the NIC refuse one work request: 1 is the next.
///
/// It may be any job's in this process, so the case has to be `alone`, and join only one at a time.
pub fn fail_post(nth: u64) {
    // SAFETY: as declared in `strict_nic.h`.
    unsafe { function::<extern "C" fn(u64)>(nic(), c"strict_nic_fail_post")(nth) }
}

pub(super) fn delay_software_nic(rail: usize, delay: Duration) {
    // SAFETY: as declared in `soft_nic.h`.
    let set = unsafe { function::<extern "C" fn(c_uint, u32)>(SOFTWARE_NIC, c"soft_nic_delay") };
    set(rail as c_uint, delay.as_micros() as u32);
}

pub(super) fn cut_software_nic(rail: usize, is_cut: bool) {
    // SAFETY: as declared in `soft_nic.h`.
    let set = unsafe { function::<extern "C" fn(c_uint, c_int)>(SOFTWARE_NIC, c"soft_nic_cut") };
    set(rail as c_uint, is_cut.into());
}

/// Takes this process's port of the software NIC down, or brings it back.
pub fn unplug_port(rail: usize, is_unplugged: bool) {
    // SAFETY: as declared in `soft_nic.h`.
    let set = unsafe { function::<extern "C" fn(c_uint, c_int)>(SOFTWARE_NIC, c"soft_nic_unplug") };
    set(rail as c_uint, is_unplugged.into());
}

/// Moves that port's best GID so many places down its table.
pub fn move_gid(rail: usize, places: usize) {
    // SAFETY: as declared in `soft_nic.h`.
    let set = unsafe { function::<extern "C" fn(c_uint, c_uint)>(SOFTWARE_NIC, c"soft_nic_move_gid") };
    set(rail as c_uint, places as c_uint);
}

/// Members of `ibv_event_type`.
#[derive(Clone, Copy)]
pub enum Event {
    CompletionQueueError = 0,
    DeviceFatal = 8,
    SharedQueueError = 14,
}

pub fn raise_event(rail: usize, event: Event) {
    // SAFETY: as declared in `soft_nic.h`.
    let raise = unsafe { function::<extern "C" fn(c_uint, c_int)>(SOFTWARE_NIC, c"soft_nic_raise") };
    raise(rail as c_uint, event as c_int);
}

/// Meanwhile, this process's requests on the first software NIC take effect, and it hears of none.
pub fn lose_answers(loses: bool) {
    // SAFETY: as declared in `soft_nic.h`.
    unsafe {
        function::<extern "C" fn(c_uint, c_int)>(SOFTWARE_NIC, c"soft_nic_lose_answers")(0, loses.into())
    }
}

/// Fails the first queue pair of the latest job, once its answers have been lost for so long.
pub fn fail_queue_pair_after_losing_answers(time: Duration) {
    // SAFETY: as declared in `soft_nic.h`.
    let fail = unsafe {
        function::<extern "C" fn(c_uint, c_uint) -> c_int>(SOFTWARE_NIC, c"soft_nic_fail_queue_pair")
    };
    lose_answers(true);
    std::thread::sleep(time);
    while fail(0, 0) == 0 {
        std::thread::sleep(Duration::from_millis(1));
    }
    lose_answers(false);
}
