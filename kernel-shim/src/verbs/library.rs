//! Opens libibverbs and finds its functions.

use std::error::Error as _;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::Path;
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, fs, io, mem, slice};

use libloading::os::unix::{Library as SharedObject, RTLD_LOCAL, RTLD_NOW};

use super::data_direct::DataDirect;
use super::error::{Error, Result, check};
use super::sys::{
    IBV_FORK_DISABLED, ibv_async_event, ibv_comp_channel, ibv_context, ibv_cq, ibv_device, ibv_device_attr,
    ibv_gid, ibv_gid_entry, ibv_mr, ibv_pd, ibv_port_attr, ibv_qp, ibv_qp_attr, ibv_qp_init_attr, ibv_srq,
    ibv_srq_init_attr,
};
use crate::limits;

macro_rules! library {
    (
        required { $($required:ident($($argument:ty),*) $(-> $result:ty)?;)* }
        optional { $($optional:ident($($parameter:ty),*) -> $output:ty;)* }
    ) => {
        /// A loaded libibverbs. It is never unloaded, since its providers stay registered with it.
        #[derive(Debug)]
        pub struct Library {
            $(pub(super) $required: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            $(pub(super) $optional: Option<unsafe extern "C" fn($($parameter),*) -> $output>,)*
            /// Set if this library has the calls itself, as a stand-in for libibverbs and libmlx5 does.
            pub(super) data_direct: Option<DataDirect>,
        }

        impl Library {
            /// `dlsym` gives each symbol's default version, which is the one that `verbs.h` declares.
            fn look_up(object: &SharedObject) -> std::result::Result<Self, libloading::Error> {
                // SAFETY: the signatures are those of `verbs.h`.
                unsafe {
                    Ok(Self {
                        $($required: *object.get(stringify!($required))?,)*
                        $($optional: object.get(stringify!($optional)).ok().map(|symbol| *symbol),)*
                        data_direct: DataDirect::look_up(object),
                    })
                }
            }
        }
    };
}

library! {
    required {
        ibv_fork_init() -> c_int;
        ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
        ibv_free_device_list(*mut *mut ibv_device);
        ibv_get_device_name(*mut ibv_device) -> *const c_char;
        ibv_open_device(*mut ibv_device) -> *mut ibv_context;
        ibv_close_device(*mut ibv_context) -> c_int;
        ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
        ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
        ibv_query_gid(*mut ibv_context, u8, c_int, *mut ibv_gid) -> c_int;
        ibv_query_pkey(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
        ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
        ibv_dealloc_pd(*mut ibv_pd) -> c_int;
        ibv_reg_mr(*mut ibv_pd, *mut c_void, usize, c_uint) -> *mut ibv_mr;
        ibv_dereg_mr(*mut ibv_mr) -> c_int;
        ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
        ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
        ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
        ibv_resize_cq(*mut ibv_cq, c_int) -> c_int;
        ibv_destroy_cq(*mut ibv_cq) -> c_int;
        ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
        ibv_ack_cq_events(*mut ibv_cq, c_uint);
        ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
        ibv_destroy_srq(*mut ibv_srq) -> c_int;
        ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
        ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_uint) -> c_int;
        ibv_destroy_qp(*mut ibv_qp) -> c_int;
        ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
        ibv_ack_async_event(*mut ibv_async_event);
        ibv_event_type_str(c_uint) -> *const c_char;
        ibv_wc_status_str(c_uint) -> *const c_char;
    }
    optional {
        ibv_is_fork_initialized() -> c_uint;
        _ibv_query_gid_ex(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int;
        ibv_reg_mr_iova2(*mut ibv_pd, *mut c_void, usize, u64, c_uint) -> *mut ibv_mr;
        ibv_reg_dmabuf_mr(*mut ibv_pd, u64, usize, u64, c_int, c_uint) -> *mut ibv_mr;
    }
}

impl Library {
    /// Loads the library at `path`, or else the system's `libibverbs.so.1`.
    pub fn open(path: Option<&Path>) -> Result<Arc<Self>> {
        let path = path.unwrap_or(Path::new("libibverbs.so.1"));
        let failed = |error: libloading::Error| {
            let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
            Error::new(format_args!("load {}", path.display()), cause)
        };
        // SAFETY: libibverbs, or whatever the user puts in its place, is sound to load.
        let object = unsafe { SharedObject::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map_err(failed)?;
        let library = Self::look_up(&object).map_err(failed)?;
        mem::forget(object);
        library.guard_against_fork();
        Ok(Arc::new(library))
    }

    /// The names of this host's RDMA devices.
    pub fn device_names(&self) -> Result<Vec<String>> {
        self.with_devices(|devices| devices.into_iter().map(|(name, _)| name).collect())
    }

    /// Lends the devices and their names. A device that is not opened is valid only during `visit`.
    pub(super) fn with_devices<T>(
        &self,
        visit: impl FnOnce(Vec<(String, *mut ibv_device)>) -> T,
    ) -> Result<T> {
        // With no file descriptor to spare, the library reports an empty list rather than an error.
        if let Err(cause) = fs::File::open("/")
            && cause.raw_os_error() == Some(libc::EMFILE)
        {
            return Err(Error::new("list the RDMA devices", limits::open_files_advice()));
        }
        let mut count = 0;
        // SAFETY: `count` is writable.
        let list = unsafe { (self.ibv_get_device_list)(&mut count) };
        if list.is_null() {
            return match io::Error::last_os_error() {
                // The kernel has no RDMA support loaded, hence no devices.
                cause if cause.raw_os_error() == Some(libc::ENOSYS) => Ok(visit(Vec::new())),
                cause => Err(Error::call("list the RDMA devices", "ibv_get_device_list", cause)),
            };
        }
        // SAFETY: the list holds `count` devices, which live with their names until it is freed.
        unsafe {
            let devices = slice::from_raw_parts(list, count.try_into().unwrap_or(0)).iter();
            let result =
                visit(devices.map(|&device| (text((self.ibv_get_device_name)(device)), device)).collect());
            (self.ibv_free_device_list)(list);
            Ok(result)
        }
    }

    /// Unless the kernel copies pinned pages on `fork`, a parent's next store moves its page away from
    /// under the NIC. A library too old to ask is assumed to run on such a kernel.
    fn guard_against_fork(&self) {
        // SAFETY: neither call has a precondition.
        unsafe {
            if self.ibv_is_fork_initialized.is_none_or(|status| status() == IBV_FORK_DISABLED)
                && let Err(cause) = check((self.ibv_fork_init)())
            {
                tracing::debug!("registered memory is not guarded against fork: ibv_fork_init: {cause}");
            }
        }
    }
}

/// Copies a string that the library returned.
///
/// # Safety
/// `string` is null or a C string.
pub(super) unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return "unknown".into();
    }
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}

/// A verbs object, destroyed on drop. Declare it before the fields that it depends on.
pub(super) struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: verbs objects may be used and destroyed from any thread; the library locks where it must.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what a creating call has just returned: null means that `errno` holds the cause.
    ///
    /// # Safety
    /// `object` is null, or a live object that nobody else owns and that `destroy` destroys.
    pub unsafe fn new(object: *mut T, destroy: unsafe extern "C" fn(*mut T) -> c_int) -> io::Result<Self> {
        NonNull::new(object).map(|object| Self { object, destroy }).ok_or_else(io::Error::last_os_error)
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> fmt::Debug for Owned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.object.fmt(f)
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is live and ours, and is not used again.
        if let Err(cause) = check(unsafe { (self.destroy)(self.as_ptr()) }) {
            tracing::warn!("cannot destroy an {}: {cause}", std::any::type_name::<T>());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_is_an_error_that_names_it() {
        let message = Library::open(Some(Path::new("/absent/libibverbs.so"))).unwrap_err().to_string();
        assert!(message.contains("/absent/libibverbs.so") && message.contains("No such file"), "{message}");
    }

    #[test]
    fn another_library_is_an_error_that_names_the_missing_function() {
        let message = Library::open(Some(Path::new("libc.so.6"))).unwrap_err().to_string();
        assert!(message.contains("ibv_fork_init"), "{message}");
    }
}
