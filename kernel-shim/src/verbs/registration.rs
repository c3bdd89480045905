//! Memory that a device may read and write.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::{io, ptr};

use super::library::Owned;
use super::sys::{self, ibv_mr};
use super::{Device, Error, Result};
use crate::Window;
use crate::limits::Size;
use crate::memory::Mapping;

/// Who may use a registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Our own work requests, to read and write.
    Local,
    /// Also peers that know the remote key, to read and write.
    Remote,
    /// Our own work requests and peers, only to read. The kernel then pins pages that are not writable too.
    ReadOnly,
}

/// How memory is registered. An [`Access`] converts into one with no atomics and with strict ordering.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// Who may read and write.
    pub access: Access,
    /// Whether peers may [fetch and add](super::Action::FetchAdd). Only for a device that has
    /// [atomics](super::Limits::atomics).
    pub atomics: bool,
    /// Lets the device's writes into this memory land in any order, which is faster on some hosts. A
    /// completion still follows them. A library, kernel or device that cannot relax them ignores this.
    pub relaxed_ordering: bool,
}

impl From<Access> for Options {
    fn from(access: Access) -> Self {
        Self { access, atomics: false, relaxed_ordering: false }
    }
}

impl Options {
    pub(super) fn flags(self) -> u32 {
        let mut flags = match self.access {
            Access::Local => sys::IBV_ACCESS_LOCAL_WRITE,
            Access::Remote => {
                sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_REMOTE_WRITE
            }
            Access::ReadOnly => sys::IBV_ACCESS_REMOTE_READ,
        };
        if self.atomics {
            flags |= sys::IBV_ACCESS_REMOTE_ATOMIC;
        }
        if self.relaxed_ordering {
            flags |= sys::IBV_ACCESS_RELAXED_ORDERING;
        }
        flags
    }
}

/// Memory registered with one device. Dropping it revokes both keys.
#[derive(Debug)]
pub struct Registration {
    region: Owned<ibv_mr>,
    _device: Arc<Device>,
}

impl Registration {
    /// Registers host memory, or GPU memory through nvidia-peermem. Some devices refuse a `len` of zero.
    ///
    /// # Safety
    /// Until the registration is dropped the memory stays allocated, and the device may read and write it
    /// at any time, so no Rust reference to its plain bytes may be in use.
    pub unsafe fn new(
        device: &Arc<Device>,
        address: u64,
        len: usize,
        options: impl Into<Options>,
    ) -> Result<Self> {
        let (domain, options) = (device.domain.as_ptr(), options.into());
        let (library, start) = (&device.library, ptr::with_exposed_provenance_mut(address as usize));
        // SAFETY: the domain is live, the caller vouches for the memory, and the new region is ours.
        let region = unsafe {
            let region = match library.ibv_reg_mr_iova2 {
                // Only this call drops the optional flags that the kernel does not know.
                Some(register) if options.relaxed_ordering => {
                    register(domain, start, len, address, options.flags())
                }
                _ => (library.ibv_reg_mr)(
                    domain,
                    start,
                    len,
                    Options { relaxed_ordering: false, ..options }.flags(),
                ),
            };
            Owned::new(region, library.ibv_dereg_mr)
        };
        let region = region
            .map_err(|cause| Error::pinning(registering(device, len), "ibv_reg_mr", cause, len as u64))?;
        Ok(Self { region, _device: device.clone() })
    }

    /// Registers `len` bytes at `offset` in a dma-buf, which work requests then address as `iova`.
    ///
    /// `offset` and `iova` must lie equally far into a page. `fd` may be closed afterwards.
    pub fn dmabuf(
        device: &Arc<Device>,
        fd: BorrowedFd<'_>,
        offset: u64,
        len: usize,
        iova: u64,
        options: impl Into<Options>,
    ) -> Result<Self> {
        let region = device
            .register_dmabuf(fd.as_raw_fd(), offset, len, iova, options.into())
            .map_err(|cause| Error::mapping_gpu(registering(device, len), "ibv_reg_dmabuf_mr", cause))?;
        Ok(Self { region, _device: device.clone() })
    }

    /// Like [`dmabuf`](Self::dmabuf), for access through the device's [Data Direct](Device::data_direct_path)
    /// engine. The dma-buf must have been exported with a PCIe mapping, and `iova` must be aligned to a page.
    pub fn data_direct(
        device: &Arc<Device>,
        fd: BorrowedFd<'_>,
        offset: u64,
        len: usize,
        iova: u64,
        options: impl Into<Options>,
    ) -> Result<Self> {
        let region = device
            .register_data_direct(fd, offset, len, iova, options.into())
            .map_err(|cause| Error::mapping_gpu(registering(device, len), "mlx5dv_reg_dmabuf_mr", cause))?;
        Ok(Self { region, _device: device.clone() })
    }

    /// The key for our own work requests.
    #[inline]
    pub fn lkey(&self) -> u32 {
        // SAFETY: the region is live, and its keys never change.
        unsafe { (*self.region.as_ptr()).lkey }
    }

    /// The key for peers' reads and writes.
    #[inline]
    pub fn rkey(&self) -> u32 {
        // SAFETY: the region is live, and its keys never change.
        unsafe { (*self.region.as_ptr()).rkey }
    }
}

impl Device {
    /// Whether the library, the provider and the kernel can all register a dma-buf.
    pub fn supports_dmabuf(&self) -> bool {
        // No flag tells. Only a stack that has the call gets far enough to object to the arguments.
        let objection = self
            .register_dmabuf(-1, 0, 0, 0, Access::Local.into())
            .err()
            .and_then(|cause| cause.raw_os_error());
        !matches!(objection, Some(libc::EOPNOTSUPP | libc::EPROTONOSUPPORT | libc::ENOSYS))
    }

    fn register_dmabuf(
        &self,
        fd: i32,
        offset: u64,
        len: usize,
        iova: u64,
        options: Options,
    ) -> io::Result<Owned<ibv_mr>> {
        let register =
            self.library.ibv_reg_dmabuf_mr.ok_or(io::Error::from_raw_os_error(libc::EOPNOTSUPP))?;
        // SAFETY: the domain is live, the kernel checks the descriptor and keeps its memory alive, and
        // the new region is ours.
        unsafe {
            Owned::new(
                register(self.domain.as_ptr(), offset, len, iova, fd, options.flags()),
                self.library.ibv_dereg_mr,
            )
        }
    }
}

fn registering(device: &Device, len: usize) -> String {
    format!("register {} with {}", Size(len as u64), device.name())
}

/// Zeroed host memory together with its registration.
#[derive(Debug)]
pub struct Buffer {
    // Declared first, so that the device lets go of the memory before it is unmapped.
    registration: Registration,
    mapping: Mapping,
    len: usize,
}

impl Buffer {
    /// Allocates and registers `len` bytes.
    pub fn new(device: &Arc<Device>, len: usize, options: impl Into<Options>) -> Result<Self> {
        // Not every device registers an empty range.
        let mapping =
            Mapping::private(len.max(1)).map_err(|cause| Error::new(registering(device, len), cause))?;
        let window = mapping.window();
        // SAFETY: the mapping outlives the registration, and is only ever seen through windows.
        let registration = unsafe { Registration::new(device, window.address(), window.len(), options) }?;
        Ok(Self { registration, mapping, len })
    }

    /// The bytes.
    #[inline]
    pub fn window(&self) -> Window<'_> {
        self.mapping.window().take(self.len)
    }

    /// The key for our own work requests.
    #[inline]
    pub fn lkey(&self) -> u32 {
        self.registration.lkey()
    }

    /// The key for peers' reads and writes.
    #[inline]
    pub fn rkey(&self) -> u32 {
        self.registration.rkey()
    }
}
