//! Registers host and GPU memory with the provider.

#![allow(unsafe_code)]

use std::sync::Arc;

use persica_kernel_shim::cuda::Gpu;
use persica_kernel_shim::libfabric::{Access, Binding, Domain, Registration};

use super::Fabric;
use crate::memory::{Registrar, Storage, Usage};

#[inline]
pub(super) fn registration_of(storage: &Storage) -> Option<&Registration> {
    storage.registration()?.downcast_ref()
}

/// Does nothing for host memory that the provider does not need to know.
pub(super) fn register(
    domain: &Arc<Domain>,
    endpoint: Option<&Binding>,
    storage: &mut Storage,
    usage: Usage,
) -> Result<(), String> {
    if usage == Usage::Local && !storage.on_gpu() && !domain.terms().needs_local_registration {
        return Ok(());
    }
    let access = match usage {
        Usage::Local => Access::Local,
        Usage::Constant => Access::ReadOnly,
        Usage::Data | Usage::Signals => Access::Remote,
    };
    // Not every provider registers an empty range.
    let range = (storage.address(), storage.len().max(1));
    // SAFETY: the storage drops the registration before the memory, and never lends that as a slice.
    let registration = unsafe { Registration::new(domain, endpoint, range, storage.gpu(), access) };
    storage.set_registration(Box::new(registration.map_err(|error| error.to_string())?));
    Ok(())
}

impl Registrar for Fabric {
    fn register_host(&self, storage: &mut Storage, usage: Usage) -> Result<(), String> {
        register(&self.domain, self.binding.as_ref(), storage, usage)
    }

    fn register_gpu(&self, storage: &mut Storage, gpu: &Gpu, usage: Usage) -> Result<&'static str, String> {
        let on_this = |cause: &dyn std::fmt::Display| format!("{self} does not reach it: {cause}");
        self.reaches_gpus.as_ref().map_err(|cause| on_this(cause))?;
        // The provider exports a dma-buf by itself where it can, for which it needs the context.
        let registered = gpu.in_context(|| Ok(register(&self.domain, self.binding.as_ref(), storage, usage)));
        registered.map_err(|error| on_this(&error))?.map_err(|cause| on_this(&cause))?;
        Ok("registered with FI_HMEM")
    }
}
