//! Opens libfabric and finds its few exported functions. All others are reached through its objects.

use std::error::Error as _;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::{io, mem, ptr};

use libloading::os::unix::{Library as SharedObject, RTLD_LOCAL, RTLD_NOW};

use super::sys::{FI_ENOMEM, fi_fabric_attr, fi_info, fid_fabric};
use super::{Error, Result};
use crate::limits;

const NAME: &str = "libfabric.so.1";

/// The oldest release whose headers our declarations are compared with.
const OLDEST: u32 = 1 << 16 | 17;

/// The interface that we ask for. From this one on, EFA's provider uses its device's RDMA without being told to.
const NEWEST: u32 = 1 << 16 | 18;

/// The loaded libfabric. It is never unloaded, since its providers have threads and handlers for the process's exit.
pub struct Library {
    version: u32,
    pub(super) fi_getinfo: unsafe extern "C" fn(
        u32,
        *const c_char,
        *const c_char,
        u64,
        *const fi_info,
        *mut *mut fi_info,
    ) -> c_int,
    pub(super) fi_dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub(super) fi_freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub(super) fi_fabric:
        unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int,
    fi_strerror: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Library {
    /// Loads the system's library, once.
    pub fn open() -> Result<&'static Self> {
        static LIBRARY: OnceLock<Result<Library>> = OnceLock::new();
        let failed = |error: libloading::Error| {
            let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
            Error::new(format_args!("load {NAME}"), cause)
        };
        let library = LIBRARY.get_or_init(|| keeping_signal_handlers(Self::load).map_err(failed));
        match library.as_ref().map_err(Error::clone)? {
            old if old.version < OLDEST => {
                Err(Error::new(format_args!("use libfabric {}", old.version()), "1.17 or later is needed"))
            }
            library => Ok(library),
        }
    }

    fn load() -> std::result::Result<Self, libloading::Error> {
        // SAFETY: libfabric is sound to load, and the signatures are those of its headers. `dlsym` gives each symbol's
        // newest version, whose structures begin as those of all earlier ones do.
        unsafe {
            let object = mem::ManuallyDrop::new(SharedObject::open(Some(NAME), RTLD_NOW | RTLD_LOCAL)?);
            Ok(Self {
                version: object.get::<extern "C" fn() -> u32>("fi_version")?(),
                fi_getinfo: *object.get("fi_getinfo")?,
                fi_dupinfo: *object.get("fi_dupinfo")?,
                fi_freeinfo: *object.get("fi_freeinfo")?,
                fi_fabric: *object.get("fi_fabric")?,
                fi_strerror: *object.get("fi_strerror")?,
            })
        }
    }

    /// Such as `1.17`.
    pub fn version(&self) -> String {
        format!("{}.{}", self.version >> 16, self.version & 0xffff)
    }

    pub(super) fn interface_version(&self) -> u32 {
        self.version.min(NEWEST)
    }

    /// `code` may have either sign.
    #[cold]
    pub(super) fn error(&self, action: impl ToString, code: c_int) -> Error {
        let code = code.saturating_abs();
        // Below 256 the codes are the system's, and a limit of the process may be behind one.
        if code == FI_ENOMEM || code == libc::EMFILE {
            return Error::new(action, limits::describe(&io::Error::from_raw_os_error(code)));
        }
        // SAFETY: it returns a string for any code.
        Error::new(action, unsafe { CStr::from_ptr((self.fi_strerror)(code)) }.to_string_lossy())
    }

    pub(super) fn check(&self, action: &str, code: c_int) -> Result<()> {
        if code == 0 { Ok(()) } else { Err(self.error(action, code)) }
    }
}

/// Distributions link libfabric with PSM's libraries, which take these signals over as they are loaded.
fn keeping_signal_handlers<T>(load: impl FnOnce() -> T) -> T {
    use libc::{SIGABRT, SIGBUS, SIGILL, SIGINT, SIGSEGV, SIGTERM};
    let saved = [SIGABRT, SIGBUS, SIGILL, SIGINT, SIGSEGV, SIGTERM].map(|signal| {
        // SAFETY: zeros are a valid action, and this call only fills it in.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &raw mut action);
            (signal, action)
        }
    });
    let loaded = load();
    for (signal, action) in saved {
        // SAFETY: it is the action that the process had.
        unsafe { libc::sigaction(signal, &raw const action, ptr::null_mut()) };
    }
    loaded
}
