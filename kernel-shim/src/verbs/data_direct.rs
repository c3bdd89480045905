//! Data Direct: a second PCIe function of a ConnectX-8, which reaches a GPU without crossing the CPU.
//!
//! The calls are libmlx5's. Where that library is absent or too old, no device has Data Direct.

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{io, mem};

use libloading::os::unix::{Library as SharedObject, RTLD_LOCAL, RTLD_NOW};

use super::error::check;
use super::library::Owned;
use super::sys::{ibv_context, ibv_mr, ibv_pd};
use super::{Device, Options};

/// Mellanox's IEEE identifier, which mlx5 devices report as their vendor.
const MELLANOX: u32 = 0x02c9;
const MLX5DV_REG_DMABUF_ACCESS_DATA_DIRECT: c_int = 1;

#[derive(Clone, Copy, Debug)]
pub(super) struct DataDirect {
    sysfs_path: unsafe extern "C" fn(*mut ibv_context, *mut c_char, usize) -> c_int,
    register: unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, c_int, c_uint, c_int) -> *mut ibv_mr,
}

impl DataDirect {
    /// The result may be used only while `object` stays loaded.
    pub fn look_up(object: &SharedObject) -> Option<Self> {
        // SAFETY: the signatures are those of `mlx5dv.h`.
        unsafe {
            Some(Self {
                sysfs_path: *object.get("mlx5dv_get_data_direct_sysfs_path").ok()?,
                register: *object.get("mlx5dv_reg_dmabuf_mr").ok()?,
            })
        }
    }
}

static LIBMLX5: LazyLock<Option<DataDirect>> = LazyLock::new(|| {
    // SAFETY: libmlx5 is sound to load, and libibverbs has loaded it already as the device's provider.
    let object = unsafe { SharedObject::open(Some("libmlx5.so.1"), RTLD_NOW | RTLD_LOCAL) }.ok()?;
    let calls = DataDirect::look_up(&object);
    mem::forget(object);
    calls
});

impl Device {
    /// The sysfs folder of the device's Data Direct function, if it has one. That function's place on PCIe,
    /// and not the device's own, says which GPU is near.
    pub fn data_direct_path(&self) -> Option<PathBuf> {
        let (calls, mut path) = (self.data_direct()?, [0_u8; libc::PATH_MAX as usize]);
        // SAFETY: the context is open, and `path` is writable for the length given.
        check(unsafe { (calls.sysfs_path)(self.context.as_ptr(), path.as_mut_ptr().cast(), path.len()) })
            .ok()?;
        let path = CStr::from_bytes_until_nul(&path).ok()?.to_bytes();
        Some(Path::new("/sys").join(OsStr::from_bytes(path.strip_prefix(b"/").unwrap_or(path))))
    }

    pub(super) fn register_data_direct(
        &self,
        fd: BorrowedFd<'_>,
        offset: u64,
        len: usize,
        iova: u64,
        options: Options,
    ) -> io::Result<Owned<ibv_mr>> {
        let calls = self.data_direct().ok_or(io::Error::from_raw_os_error(libc::EOPNOTSUPP))?;
        let (domain, engine) = (self.domain.as_ptr(), MLX5DV_REG_DMABUF_ACCESS_DATA_DIRECT);
        // SAFETY: the domain is live, the kernel checks the descriptor and keeps its memory alive, and the new
        // region is ours.
        unsafe {
            let region = (calls.register)(domain, offset, len, iova, fd.as_raw_fd(), options.flags(), engine);
            Owned::new(region, self.library.ibv_dereg_mr)
        }
    }

    fn data_direct(&self) -> Option<DataDirect> {
        self.library.data_direct.or_else(|| if self.vendor == MELLANOX { *LIBMLX5 } else { None })
    }
}
