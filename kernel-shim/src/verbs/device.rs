//! An open RDMA device, with its protection domain.

use std::sync::Arc;

use super::error::{Error, Result, check};
use super::events::Events;
use super::library::Owned;
use super::sys::{self, ibv_context, ibv_device_attr, ibv_pd};
use super::{Library, Zeroed};

/// What Soft-RoCE reports as its vendor, in old kernels and in new ones.
const SOFT_ROCE_VENDORS: [u32; 2] = [0, 0xff_ffff];

/// What a device can do at most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Bytes in one registration.
    pub max_mr_size: u64,
    /// Work requests in one queue.
    pub max_qp_wr: u32,
    /// Pieces of local memory in one write.
    pub max_sge: u32,
    /// Entries in one completion queue.
    pub max_cqe: u32,
    /// Receives in one shared receive queue; 0 if the device has no such queues.
    pub max_shared_receives: u32,
    /// Reads that one queue pair may have in flight.
    pub max_reads_out: u8,
    /// Reads that one queue pair may be serving.
    pub max_reads_in: u8,
    /// Ports, which are numbered from 1.
    pub ports: u8,
    /// Whether it has atomics, and what they are atomic against.
    pub atomics: Atomics,
}

/// What a device's [fetch-and-add](super::Action::FetchAdd) is atomic against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomics {
    /// The device has no atomics.
    None,
    /// Only this device's own atomics: not the CPU's, a GPU's or another NIC's.
    Hca,
    /// Also the atomics of the CPU and of other devices.
    Global,
}

/// How a device's queue pairs talk, which decides how they are connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// InfiniBand's transport, which RoCE has too. Only this one takes a [`Route`](super::Route).
    InfiniBand,
    /// RDMA over TCP.
    Iwarp,
    /// A maker's own, as on EFA and usNIC.
    Other,
}

/// An open device. All its registrations and queue pairs share one protection domain.
#[derive(Debug)]
pub struct Device {
    pub(super) domain: Owned<ibv_pd>,
    pub(super) context: Owned<ibv_context>,
    pub(super) library: Arc<Library>,
    pub(super) vendor: u32,
    pub(super) events: Events,
    name: String,
    limits: Limits,
}

impl Device {
    /// Opens the device that [`Library::device_names`] calls `name`.
    pub fn open(library: &Arc<Library>, name: &str) -> Result<Arc<Self>> {
        let tried = &format!("open {name}");
        let failed = |call| move |cause| Error::call(tried, call, cause);

        let context = library.with_devices(|devices| {
            let Some(&(_, device)) = devices.iter().find(|(found, _)| found == name) else {
                let names: Vec<_> = devices.iter().map(|(name, _)| name).collect();
                return Err(Error::new(tried, format_args!("this host's RDMA devices are {names:?}")));
            };
            // SAFETY: the device is valid during this visit, and the new context is ours.
            unsafe { Owned::new((library.ibv_open_device)(device), library.ibv_close_device) }
                .map_err(failed("ibv_open_device"))
        })??;
        let raw = context.as_ptr();

        let mut attributes = ibv_device_attr::zeroed();
        // SAFETY: the context is open and `attributes` is writable.
        check(unsafe { (library.ibv_query_device)(raw, &mut attributes) })
            .map_err(failed("ibv_query_device"))?;
        // SAFETY: the context is open, and the new domain is ours.
        let domain = unsafe { Owned::new((library.ibv_alloc_pd)(raw), library.ibv_dealloc_pd) }
            .map_err(failed("ibv_alloc_pd"))?;

        let limits = Limits::of(&attributes);
        let device = Self {
            domain,
            context,
            library: library.clone(),
            vendor: attributes.vendor_id,
            events: Events::default(),
            name: name.into(),
            limits,
        };
        rustix::io::ioctl_fionbio(device.async_fd(), true)
            .map_err(Into::into)
            .map_err(failed("ioctl(FIONBIO)"))?;
        Ok(Arc::new(device))
    }

    /// The device's name, such as `mlx5_0`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the device can do at most.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// How its queue pairs talk.
    pub fn protocol(&self) -> Protocol {
        // SAFETY: the context is open, and keeps its device alive.
        match unsafe { (*(*self.context.as_ptr()).device).transport_type } {
            sys::IBV_TRANSPORT_IB => Protocol::InfiniBand,
            sys::IBV_TRANSPORT_IWARP => Protocol::Iwarp,
            _ => Protocol::Other,
        }
    }

    /// The most [retries](super::Route::retries) after which it still gives up.
    pub fn most_retries(&self) -> u8 {
        if SOFT_ROCE_VENDORS.contains(&self.vendor) { 6 } else { 7 }
    }
}

impl Limits {
    fn of(attributes: &ibv_device_attr) -> Self {
        let count = |value: i32| u32::try_from(value).unwrap_or(0);
        let reads = |value| u8::try_from(count(value)).unwrap_or(u8::MAX);
        Self {
            max_mr_size: attributes.max_mr_size,
            max_qp_wr: count(attributes.max_qp_wr),
            max_sge: count(attributes.max_sge),
            max_cqe: count(attributes.max_cqe),
            max_shared_receives: if attributes.max_srq > 0 { count(attributes.max_srq_wr) } else { 0 },
            max_reads_out: reads(attributes.max_qp_init_rd_atom),
            max_reads_in: reads(attributes.max_qp_rd_atom),
            ports: attributes.phys_port_cnt,
            atomics: match attributes.atomic_cap {
                sys::IBV_ATOMIC_HCA => Atomics::Hca,
                sys::IBV_ATOMIC_GLOB => Atomics::Global,
                _ => Atomics::None,
            },
        }
    }
}
