//! One provider's device, and the memory that is registered with it.

use std::ptr;
use std::sync::Arc;

use rustix::rand::{GetRandomFlags, getrandom};

use super::sys::*;
use super::{Binding, Error, Library, Local, Object, Offer, Remote, Result, Terms};
use crate::limits;
use crate::process::without_signals;

/// How often a key of our own choosing is drawn again because it is in use.
const KEY_DRAWS: usize = 16;

/// An open fabric and domain. Any thread may use it.
pub struct Domain {
    // In the order in which they have to close.
    pub(super) domain: Object<fid_domain>,
    pub(super) fabric: Object<fid_fabric>,
    pub(super) offer: Offer,
}

impl Domain {
    /// Opens what has been offered.
    pub fn open(offer: Offer) -> Result<Arc<Self>> {
        let (library, info, Terms { provider, domain, .. }) =
            (offer.info.library, offer.info.as_ptr(), &offer.terms);
        let failed = |code| library.error(format_args!("open {domain} of the provider {provider}"), code);
        // SAFETY: the description is valid, and the fabric is dropped after its domain.
        let (domain, fabric) = without_signals(|| unsafe {
            let fabric = Object::open(|out| (library.fi_fabric)((*info).fabric_attr, out, ptr::null_mut()))?;
            let open = (*(*fabric.as_ptr()).ops).domain;
            Ok((Object::open(|out| open(fabric.as_ptr(), info, out, ptr::null_mut()))?, fabric))
        })
        .map_err(failed)?;
        Ok(Arc::new(Self { domain, fabric, offer }))
    }

    /// What the provider promises and demands.
    #[inline]
    pub fn terms(&self) -> &Terms {
        &self.offer.terms
    }

    /// The library that has opened it.
    pub fn library(&self) -> &'static Library {
        self.offer.info.library
    }

    /// Software providers take requests from anyone who knows a key, so ours cannot be guessed.
    fn draw_key(&self) -> Result<u64> {
        let (Some(len), mut key) = (self.terms().chosen_key_len, [0; 8]) else { return Ok(0) };
        getrandom(&mut key[..len.min(8)], GetRandomFlags::empty())
            .map_err(|error| Error::new("draw a key", error))?;
        Ok(u64::from_le_bytes(key))
    }
}

/// Who may reach registered memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Only this process's own requests.
    Local,
    /// Peers' reads and writes too.
    Remote,
    /// This process's requests and peers', only to read. The pages need not be writable.
    ReadOnly,
}

/// Registered memory. Dropping it revokes the provider's access.
pub struct Registration {
    region: Object<fid_mr>,
    /// What peers call the first byte.
    base: u64,
    _endpoint: Option<Binding>,
    _domain: Arc<Domain>,
}

impl Registration {
    /// Registers `len` bytes of the host, or of the CUDA device `gpu`. A provider that ties memory to an endpoint
    /// needs `endpoint`, and no other takes one.
    ///
    /// # Safety
    /// The memory stays mapped until this is dropped, and with [`Access::Remote`] no Rust reference to it is in use.
    pub unsafe fn new(
        domain: &Arc<Domain>,
        endpoint: Option<&Binding>,
        (address, len): (u64, usize),
        gpu: Option<usize>,
        access: Access,
    ) -> Result<Self> {
        let (library, terms) = (domain.library(), domain.terms());
        let range = iovec { iov_base: ptr::with_exposed_provenance_mut(address as usize), iov_len: len };
        let access = match access {
            Access::Local => FI_RECV | FI_READ,
            Access::Remote => FI_RECV | FI_READ | FI_REMOTE_READ | FI_REMOTE_WRITE,
            Access::ReadOnly => FI_REMOTE_READ,
        };
        let mut attributes = fi_mr_attr {
            mr_iov: &raw const range,
            iov_count: 1,
            access: FI_SEND | FI_WRITE | access,
            iface: if gpu.is_some() { FI_HMEM_CUDA } else { 0 },
            // A union, whose member for CUDA is an `int`.
            device: (gpu.unwrap_or(0) as u64) << if cfg!(target_endian = "big") { 32 } else { 0 },
            ..fi_mr_attr::default()
        };
        let mut draws = 0..KEY_DRAWS;
        let region = loop {
            attributes.requested_key = domain.draw_key()?;
            // SAFETY: the domain is open and is kept so, and the caller vouches for the memory.
            let region = unsafe {
                let register = (*(*domain.domain.as_ptr()).mr).regattr;
                Object::open(|out| register(domain.domain.fid(), &attributes, 0, out))
            };
            match region {
                Err(code) if code == -FI_ENOKEY && draws.next().is_some() => {}
                Err(code) => break Err(refusal(library, len, code)),
                Ok(region) => break Ok(region),
            }
        }?;
        if let Some(endpoint) = endpoint {
            library.check("bind memory to an endpoint", region.bind(endpoint.object(), 0))?;
            library.check("enable registered memory", region.enable())?;
        }
        Ok(Self {
            region,
            base: if terms.uses_addresses { address } else { 0 },
            _endpoint: endpoint.cloned(),
            _domain: Arc::clone(domain),
        })
    }

    /// How peers name the first byte.
    pub fn remote(&self) -> Remote {
        // SAFETY: it is open.
        Remote { address: self.base, key: unsafe { (*self.region.as_ptr()).key } }
    }

    /// Some of its bytes, for a request.
    #[inline]
    pub fn local(&self, address: u64, len: usize) -> Local {
        // SAFETY: it is open.
        Local { address, len, descriptor: unsafe { (*self.region.as_ptr()).mem_desc } }
    }
}

fn refusal(library: &Library, len: usize, code: i32) -> Error {
    let error = library.error(format_args!("register {}", limits::Size(len as u64)), code);
    match limits::locked_memory().filter(|_| code == -FI_ENOMEM || code == -libc::EPERM) {
        Some(limit) => Error {
            cause: format!("{}; {}", error.cause, limits::locked_memory_advice(limit, len as u64)),
            ..error
        },
        None => error,
    }
}
