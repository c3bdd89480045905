//! Owning wrappers on libfabric's reliable, connectionless endpoints. The library is opened at run time.
//!
//! A child holds its parent, so objects close in the order that libfabric demands.

mod domain;
mod endpoint;
mod library;
mod offer;
mod sys;

use std::ffi::c_int;
use std::ptr::NonNull;

pub use self::domain::{Access, Domain, Registration};
pub use self::endpoint::{Binding, Endpoint, Local, Operation, Peer, Remote};
pub use self::library::Library;
pub use self::offer::{Offer, Terms, Wishes};

/// What was tried, and libfabric's word for what happened.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct Error {
    action: String,
    cause: String,
}

/// The result of a call to libfabric.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    fn new(action: impl ToString, cause: impl ToString) -> Self {
        Self { action: action.to_string(), cause: cause.to_string() }
    }
}

/// An open object. `T` begins with a `fid`.
struct Object<T>(NonNull<T>);

// SAFETY: every domain is opened with `FI_THREAD_SAFE`.
unsafe impl<T> Send for Object<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    /// Takes what `open` puts in its argument, or returns its error code.
    ///
    /// # Safety
    /// If `open` returns 0, that is a new object of libfabric's whose parents outlive the result.
    unsafe fn open(open: impl FnOnce(*mut *mut T) -> c_int) -> std::result::Result<Self, c_int> {
        let mut object = std::ptr::null_mut();
        match open(&raw mut object) {
            0 => NonNull::new(object).map(Self).ok_or(-sys::FI_ENOMEM),
            code => Err(code),
        }
    }

    #[inline(always)]
    fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }

    fn fid(&self) -> *mut sys::fid {
        self.0.as_ptr().cast()
    }

    fn bind<Other>(&self, other: &Object<Other>, flags: u64) -> c_int {
        // SAFETY: both are open.
        unsafe { ((*(*self.fid()).ops).bind)(self.fid(), other.fid(), flags) }
    }

    fn enable(&self) -> c_int {
        // SAFETY: it is open, and this command takes no argument.
        unsafe { ((*(*self.fid()).ops).control)(self.fid(), sys::FI_ENABLE, std::ptr::null_mut()) }
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: it is open, and is not used again.
        let code = unsafe { ((*(*self.fid()).ops).close)(self.fid()) };
        if code != 0 {
            tracing::debug!("libfabric does not close a {}: error {code}", std::any::type_name::<T>());
        }
    }
}
