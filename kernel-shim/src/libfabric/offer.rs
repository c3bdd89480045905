//! Asks the providers what they can do, and reads their answers.

use std::ffi::{CStr, c_char};
use std::ptr::{self, NonNull};

use super::sys::*;
use super::{Library, Result};
use crate::process::without_signals;

/// What is asked for besides messages, reads, and writes that complete on delivery. A provider may turn on only what
/// it is asked for, and one that lacks any of it makes no offer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Wishes {
    /// `FI_REMOTE_COMM` alone. That also keeps EFA's provider from shared memory, with which it has no wait descriptor.
    pub other_hosts: bool,
    /// `FI_HMEM`.
    pub gpu_memory: bool,
    /// `FI_ORDER_SAW`: a message is received after the earlier writes to host memory have landed.
    pub send_after_write: bool,
}

/// What a provider promises and demands, on one of its devices.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    /// Such as `efa` or `tcp;ofi_rxm`.
    pub provider: String,
    /// The network, or a variant of the provider.
    pub fabric: String,
    /// The device or interface.
    pub domain: String,
    /// Such as `0000:4f:00.0`.
    pub pci_address: Option<String>,
    /// Only endpoints with the same format can reach each other.
    pub address_format: u32,
    /// The wishes that it meets.
    pub granted: Wishes,
    /// `FI_MR_LOCAL`: host memory has to be registered even for this process's own requests.
    pub needs_local_registration: bool,
    /// `FI_MR_VIRT_ADDR`: peers name registered memory by its address, and not by an offset.
    pub uses_addresses: bool,
    /// `FI_MR_ENDPOINT`: a registration serves one endpoint.
    pub ties_memory_to_endpoint: bool,
    /// The bytes of a key that the caller has to choose. None under `FI_MR_PROV_KEY`.
    pub chosen_key_len: Option<usize>,
    /// The longest message that needs no buffer after the call.
    pub max_inject: usize,
    /// The longest message, read or write.
    pub max_transfer: usize,
    /// How many requests an endpoint takes at once.
    pub transmit_depth: usize,
    /// How many receives it does.
    pub receive_depth: usize,
}

/// An `fi_info`, or a list of them.
pub(super) struct Info {
    pub(super) library: &'static Library,
    first: NonNull<fi_info>,
}

// SAFETY: it is plain memory, which nobody changes once it is shared.
unsafe impl Send for Info {}
// SAFETY: as above.
unsafe impl Sync for Info {}

impl Info {
    /// # Safety
    /// `original` is null, for one of zeros, or else valid.
    unsafe fn copy(library: &'static Library, original: *const fi_info) -> Result<Self> {
        // SAFETY: the caller's promise.
        let first = NonNull::new(unsafe { (library.fi_dupinfo)(original) });
        Ok(Self { library, first: first.ok_or_else(|| library.error("describe an endpoint", FI_ENOMEM))? })
    }

    pub(super) fn as_ptr(&self) -> *mut fi_info {
        self.first.as_ptr()
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: the library allocated it, and it is not used again.
        unsafe { (self.library.fi_freeinfo)(self.as_ptr()) }
    }
}

/// One provider on one device, from which a [`Domain`](super::Domain) can be opened.
pub struct Offer {
    pub(super) info: Info,
    /// What it promises and demands.
    pub terms: Terms,
}

impl Library {
    /// The offers, best first by libfabric's reckoning. Its variable `FI_PROVIDER` narrows them.
    pub fn offers(&'static self, wishes: Wishes) -> Result<Vec<Offer>> {
        let (hints, mut first) = (self.hints(wishes)?, ptr::null_mut());
        // SAFETY: the hints are valid. The first call starts the providers, some of which have threads.
        let code = without_signals(|| unsafe {
            (self.fi_getinfo)(
                self.interface_version(),
                ptr::null(),
                ptr::null(),
                0,
                hints.as_ptr(),
                &mut first,
            )
        });
        if code != -FI_ENODATA {
            self.check("list libfabric's providers", code)?;
        }
        let Some(list) = NonNull::new(first).filter(|_| code == 0).map(|first| Info { library: self, first })
        else {
            return Ok(Vec::new());
        };
        let (mut offers, mut next) = (Vec::new(), list.as_ptr());
        while !next.is_null() {
            // SAFETY: each entry of the list is valid, and has all five sets of attributes.
            unsafe {
                let info = Info::copy(self, next)?;
                // As a default it would make each message wait for an acknowledgement. Writes ask for it themselves.
                (*(*info.as_ptr()).tx_attr).op_flags = 0;
                offers.push(Offer { terms: read_terms(&*next, wishes), info });
                next = (*next).next;
            }
        }
        Ok(offers)
    }

    fn hints(&'static self, wishes: Wishes) -> Result<Info> {
        let order = if wishes.send_after_write { FI_ORDER_SAW } else { 0 };
        // SAFETY: a copy of null has all five sets of attributes, and nobody else knows it.
        unsafe {
            let hints = Info::copy(self, ptr::null())?;
            let info = &mut *hints.as_ptr();
            info.caps = FI_MSG | FI_RMA | if wishes.gpu_memory { FI_HMEM } else { 0 };
            info.caps |= if wishes.other_hosts { FI_REMOTE_COMM } else { 0 };
            info.mode = FI_CONTEXT | FI_CONTEXT2;
            (*info.ep_attr).r#type = FI_EP_RDM;
            (*info.tx_attr).op_flags = FI_DELIVERY_COMPLETE;
            (*info.tx_attr).msg_order = order;
            (*info.rx_attr).msg_order = order;
            let domain = &mut *info.domain_attr;
            domain.threading = FI_THREAD_SAFE;
            domain.data_progress = FI_PROGRESS_MANUAL;
            domain.resource_mgmt = FI_RM_ENABLED;
            domain.mr_mode = FI_MR_LOCAL
                | FI_MR_VIRT_ADDR
                | FI_MR_ALLOCATED
                | FI_MR_PROV_KEY
                | FI_MR_ENDPOINT
                | FI_MR_HMEM;
            Ok(hints)
        }
    }
}

/// # Safety
/// `info` is from `fi_getinfo`.
unsafe fn read_terms(info: &fi_info, wishes: Wishes) -> Terms {
    // SAFETY: each pointer is valid, or is one that may be null and is checked.
    unsafe {
        let text = |name: *mut c_char| match name.is_null() {
            true => String::new(),
            false => CStr::from_ptr(name).to_string_lossy().into_owned(),
        };
        let (transmit, receive, domain) = (&*info.tx_attr, &*info.rx_attr, &*info.domain_attr);
        let bus = info.nic.as_ref().and_then(|nic| nic.bus_attr.as_ref());
        let pci = bus.filter(|bus| bus.bus_type == FI_BUS_PCI).map(|bus| bus.attr);
        let has_mode = |mode| domain.mr_mode & mode != 0;
        Terms {
            provider: text((*info.fabric_attr).prov_name),
            fabric: text((*info.fabric_attr).name),
            domain: text(domain.name),
            pci_address: pci.map(|at| {
                format!("{:04x}:{:02x}:{:02x}.{:x}", at.domain_id, at.bus_id, at.device_id, at.function_id)
            }),
            address_format: info.addr_format,
            granted: Wishes {
                other_hosts: wishes.other_hosts,
                gpu_memory: wishes.gpu_memory && info.caps & FI_HMEM != 0,
                send_after_write: wishes.send_after_write
                    && transmit.msg_order & receive.msg_order & FI_ORDER_SAW != 0,
            },
            needs_local_registration: has_mode(FI_MR_LOCAL),
            uses_addresses: has_mode(FI_MR_VIRT_ADDR),
            ties_memory_to_endpoint: has_mode(FI_MR_ENDPOINT),
            chosen_key_len: (!has_mode(FI_MR_PROV_KEY)).then_some(domain.mr_key_size),
            max_inject: transmit.inject_size,
            max_transfer: (*info.ep_attr).max_msg_size,
            transmit_depth: transmit.size,
            receive_depth: receive.size,
        }
    }
}
