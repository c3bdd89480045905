//! The resource limits that RDMA programs run into, and the words to explain them.

use std::{fmt, fs, io};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// How many bytes this process may lock, or `None` if there is no limit.
pub fn locked_memory() -> Option<u64> {
    getrlimit(Resource::Memlock).current
}

/// How many files this process may hold open, or `None` if there is no limit.
pub fn open_files() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

/// Raises the soft limit on open files to the hard one, as far as that is allowed.
///
/// It stops at about a million. Children inherit the limit, and some close every descriptor up to it.
pub fn raise_open_files() {
    const ENOUGH: u64 = 1 << 20;
    let limits = getrlimit(Resource::Nofile);
    let wanted = limits.maximum.map_or(ENOUGH, |hard| hard.min(ENOUGH));
    if limits.current.is_some_and(|soft| soft < wanted) {
        // If the limit stays and files run out, that error names it.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limits });
    }
}

/// Names the open-file limit and the remedy.
pub(crate) fn open_files_advice() -> String {
    let limit = open_files().map_or("unlimited".into(), |limit| limit.to_string());
    format!("the open-file limit is {limit} and one more file is needed. Raise it with `ulimit -n`")
}

/// An error in words, with the limit or sandbox that may lie behind it, and the remedy.
pub fn describe(cause: &io::Error) -> String {
    let limit = |resource, name: &str, flag: char| {
        let bytes = getrlimit(resource).current?;
        Some(format!("the {name} limit is {} (`ulimit -{flag}`)", Size(bytes)))
    };
    let memory = || [limit(Resource::As, "address-space", 'v'), limit(Resource::Data, "data", 'd')];
    let suspects: Vec<_> = match cause.raw_os_error() {
        // The same limit bounds the descriptors that a user has on their way through Unix sockets.
        Some(libc::EMFILE | libc::ETOOMANYREFS) => return open_files_advice(),
        Some(libc::EFBIG) => vec![limit(Resource::Fsize, "file-size", 'f')],
        Some(libc::ENOMEM) => memory().into(),
        // No call of ours fails for having to wait, so this is a thread that was refused, or its stack.
        Some(libc::EAGAIN) => [Some(threads_advice())].into_iter().chain(memory()).collect(),
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS | libc::EAFNOSUPPORT) => {
            let is_filtered = status("Seccomp:").is_some_and(|mode| mode != 0);
            vec![is_filtered.then(|| "a seccomp filter is in force, and may forbid the call".into())]
        }
        _ => Vec::new(),
    };
    Vec::from_iter([cause.to_string()].into_iter().chain(suspects.into_iter().flatten())).join("; ")
}

fn threads_advice() -> String {
    let limit = getrlimit(Resource::Nproc).current.map_or("unlimited".into(), |limit| limit.to_string());
    format!("the limit on threads is {limit} (`ulimit -u`), and a control group's pids.max may be lower")
}

/// Whether a sandbox or a limit rules the call out for good, so that only another way can help.
pub fn is_forbidden(cause: &io::Error) -> bool {
    matches!(os_code(cause), Some(libc::EPERM | libc::EACCES | libc::ENOSYS | libc::EFBIG))
}

/// The operating system's code in `error`, or in any error that caused it.
pub fn os_code(error: &(dyn std::error::Error + 'static)) -> Option<i32> {
    std::iter::successors(Some(error), |error| error.source())
        .find_map(|error| error.downcast_ref::<io::Error>()?.raw_os_error())
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Reworded {
    message: String,
    source: io::Error,
}

/// An error with other words, and with the kind and code of `source`.
pub fn reword(message: String, source: impl Into<io::Error>) -> io::Error {
    let source = source.into();
    io::Error::new(source.kind(), Reworded { message, source })
}

/// Says what was `tried`, and [describes](describe) the cause.
pub fn explain(tried: impl fmt::Display, cause: impl Into<io::Error>) -> io::Error {
    let cause = cause.into();
    reword(format!("cannot {tried}: {}", describe(&cause)), cause)
}

/// Fails as making a file of `len` bytes would, but without the `SIGXFSZ` that ends the process.
pub fn check_file_size(len: u64) -> io::Result<()> {
    match getrlimit(Resource::Fsize).current {
        Some(limit) if len > limit => Err(io::Error::from_raw_os_error(libc::EFBIG)),
        _ => Ok(()),
    }
}

/// Names the locked-memory limit, its use, what is `needed` and the remedy.
pub(crate) fn locked_memory_advice(limit: u64, needed: u64) -> String {
    let in_use = pinned_bytes().map_or("an unknown amount".into(), |bytes| Size(bytes).to_string());
    format!(
        "the locked-memory limit is {}, with {in_use} in use and {} more needed. Raise it with \
         `ulimit -l unlimited` (Slurm: PropagateResourceLimitsExcept=MEMLOCK), or set PERSICA_TRANSPORT=tcp",
        Size(limit),
        Size(needed),
    )
}

/// What the kernel's RDMA core counts against the locked-memory limit.
fn pinned_bytes() -> Option<u64> {
    status("VmPin:")?.checked_mul(1024)
}

/// The number after `field` in the kernel's account of this process.
pub fn status(field: &str) -> Option<u64> {
    // It holds the program's name, which may be any bytes.
    let status = fs::read("/proc/self/status").ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().next()?.parse().ok()
}

/// Shows a byte count in the largest binary unit that it reaches.
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1 << 40, "TiB"), (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
        match units.into_iter().find(|&(unit, _)| self.0 >= unit) {
            Some((unit, name)) if self.0.is_multiple_of(unit) => write!(f, "{} {name}", self.0 / unit),
            Some((unit, name)) => write!(f, "{:.1} {name}", self.0 as f64 / unit as f64),
            None => write!(f, "{} bytes", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_write_them() {
        let shown = [0, 1023, 8 << 20, 1536].map(|bytes| Size(bytes).to_string());
        assert_eq!(shown, ["0 bytes", "1023 bytes", "8 MiB", "1.5 KiB"]);
    }

    #[test]
    fn running_out_of_files_names_the_limit_and_the_remedy() {
        for code in [libc::EMFILE, libc::ETOOMANYREFS] {
            let error = explain("start", explain("open it", io::Error::from_raw_os_error(code)));
            assert_eq!(os_code(&error), Some(code));
            let message = error.to_string();
            assert!(message.contains(&format!("limit is {}", open_files().unwrap())), "{message}");
            assert!(message.contains("ulimit -n"), "{message}");
        }
    }
}
