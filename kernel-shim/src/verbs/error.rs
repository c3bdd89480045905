//! Turns verbs' bare error numbers into causes and remedies.

use std::fmt::Display;
use std::io;

use libc::{c_int, c_uint};

use super::sys;
use crate::limits;

/// What a verbs call gave, or why it failed.
pub type Result<T> = std::result::Result<T, Error>;

/// A failed call or work request: what was tried, what happened and, where known, what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(Box<str>);

impl Error {
    #[cold]
    pub(super) fn new(tried: impl Display, cause: impl Display) -> Self {
        Self(format!("cannot {tried}: {cause}").into())
    }

    #[cold]
    pub(super) fn call(tried: impl Display, call: &str, cause: io::Error) -> Self {
        let advice = match cause.raw_os_error() {
            Some(libc::EMFILE) => format!("; {}", limits::open_files_advice()),
            _ => String::new(),
        };
        Self::new(tried, format_args!("{call}: {cause}{advice}"))
    }

    /// For a call that pins `needed` bytes of host memory.
    #[cold]
    pub(super) fn pinning(tried: impl Display, call: &str, cause: io::Error, needed: u64) -> Self {
        match (cause.raw_os_error(), limits::locked_memory()) {
            (Some(libc::ENOMEM | libc::EPERM), Some(limit)) => {
                let advice = limits::locked_memory_advice(limit, needed);
                Self::new(tried, format_args!("{call}: {cause}; {advice}"))
            }
            _ => Self::call(tried, call, cause),
        }
    }

    /// For a call that maps GPU memory into the GPU's window on PCIe.
    #[cold]
    pub(super) fn mapping_gpu(tried: impl Display, call: &str, cause: io::Error) -> Self {
        if cause.raw_os_error() != Some(libc::ENOMEM) {
            return Self::call(tried, call, cause);
        }
        let advice = "the GPU's BAR1 is most likely full or too small: see `nvidia-smi -q`";
        Self::new(tried, format_args!("{call}: {cause}; {advice}"))
    }

    /// For an asynchronous event that is fatal to a queue pair.
    #[cold]
    pub(super) fn event(device: &str, kind: c_uint, text: &str) -> Self {
        let hint = match kind {
            sys::IBV_EVENT_QP_ACCESS_ERR => {
                "the peer has used a key or an address that is not registered here"
            }
            sys::IBV_EVENT_QP_REQ_ERR => "the peer has sent a request that this end cannot carry out",
            _ => "see what its driver says in `dmesg`",
        };
        Self(format!("{device} has reported a fault ({text}): {hint}").into())
    }

    #[cold]
    pub(super) fn completion(device: &str, code: c_uint, text: &str, vendor_code: u32) -> Self {
        let hint = match code {
            sys::IBV_WC_RETRY_EXC_ERR => {
                "; the peer does not answer: it has ended, a link is down, or the two ports' GIDs, \
                 partition keys or MTUs do not match"
            }
            sys::IBV_WC_LOC_PROT_ERR => {
                "; the NIC cannot reach the local memory: for GPU memory, check the PCIe ACS and \
                 IOMMU settings"
            }
            sys::IBV_WC_REM_ACCESS_ERR | sys::IBV_WC_REM_OP_ERR => {
                "; the peer's memory is no longer registered, or its NIC cannot reach it: for GPU memory, \
                 check the peer's PCIe ACS and IOMMU settings"
            }
            sys::IBV_WC_WR_FLUSH_ERR => "; the connection had already failed",
            _ => "",
        };
        Self(format!("a work request on {device} failed: {text} (vendor code {vendor_code:#x}){hint}").into())
    }
}

/// Reads a returned status. Most calls return the error number; some return -1 and set `errno`.
#[inline]
pub(super) fn check(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(status.saturating_abs())),
    }
}
