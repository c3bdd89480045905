//! What GPUs are, and how they reach each other. None of this needs a context.

use std::ffi::{CStr, c_char, c_int};

use cudarc::driver::sys::{
    CUGPUDirectRDMAWritesOrdering as WritesOrdering, CUdevice, CUdevice_P2PAttribute,
    CUdevice_attribute as Attribute, CUresult, CUuuid,
};

use super::driver::{Result, call, device_count, initialise};

/// Names a GPU, or a MIG instance of one, in every process, whatever its ordinal there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Uuid(pub [u8; 16]);

/// What a GPU is and can do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Properties {
    /// The model's name.
    pub name: String,
    /// Its name among processes.
    pub uuid: Uuid,
    /// Its name under `/sys/bus/pci/devices`.
    pub pci_address: String,
    /// Major and minor.
    pub compute_capability: (u32, u32),
    /// How many multiprocessors it has.
    pub multiprocessors: u32,
    /// Its memory, in bytes.
    pub memory: usize,
    /// Whether its memory can be exported as a dma-buf.
    pub dmabuf: bool,
    /// Whether a NIC can reach its memory (GPUDirect RDMA).
    pub gpudirect: bool,
    /// Whether its own kernels see a NIC's writes to it in order, with no flush. This says nothing of
    /// their order against what a kernel reads from host memory.
    pub writes_ordered: bool,
    /// Whether its link to the host is coherent, as NVLink-C2C is, and so is not the NICs' PCIe path.
    pub c2c: bool,
}

/// Describes GPU `ordinal`, without the time and memory that a context costs.
pub fn properties(ordinal: usize) -> Result<Properties> {
    let device = device(ordinal)?;
    let mut memory = 0;
    // SAFETY: `memory` is writable.
    unsafe { call!(cuDeviceTotalMem_v2(&mut memory, device)) }?;
    // SAFETY: `string` lends room for `len` bytes.
    let name = string(|room, len| unsafe { call!(cuDeviceGetName(room, len, device)) })?;
    let number = |which| attribute(device, which);
    let has = |which| number(which).map(|value| value != 0);
    let ordering = number(Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING)?;
    Ok(Properties {
        name,
        uuid: uuid(device)?,
        pci_address: pci_address(device)?,
        compute_capability: (
            number(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            number(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ),
        multiprocessors: number(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        memory,
        dmabuf: has(Attribute::CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)?,
        gpudirect: has(Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED)?,
        writes_ordered: ordering >= WritesOrdering::CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER as u32,
        // The driver has no attribute for the link itself. Only a coherent one offers either of these.
        c2c: has(Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES)?
            || has(Attribute::CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED)?,
    })
}

/// This process's number for a GPU, or `None` if it cannot see that GPU.
pub fn ordinal_of_uuid(wanted: Uuid) -> Result<Option<usize>> {
    find_ordinal(|device| Ok(uuid(device)? == wanted))
}

/// Whether GPU `ordinal` can load and store in the memory of GPU `peer`. Every GPU can in its own.
pub fn can_access_peer(ordinal: usize, peer: usize) -> Result<bool> {
    let (own, other, mut can) = (device(ordinal)?, device(peer)?, 0);
    if own == other {
        return Ok(true);
    }
    // SAFETY: `can` is writable.
    unsafe { call!(cuDeviceCanAccessPeer(&mut can, own, other)) }?;
    Ok(can != 0)
}

/// Whether the atomics of GPU `ordinal` are atomic in the memory of GPU `peer`, as over NVLink.
pub fn has_native_atomics(ordinal: usize, peer: usize) -> Result<bool> {
    let (own, other, mut has) = (device(ordinal)?, device(peer)?, 0);
    if own == other {
        return Ok(true);
    }
    let attribute = CUdevice_P2PAttribute::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED;
    // SAFETY: `has` is writable.
    unsafe { call!(cuDeviceGetP2PAttribute(&mut has, attribute, own, other)) }?;
    Ok(has != 0)
}

pub(super) fn device(ordinal: usize) -> Result<CUdevice> {
    initialise()?;
    let mut device = 0;
    // SAFETY: `device` is writable.
    unsafe { call!(cuDeviceGet(&mut device, ordinal.try_into().unwrap_or(c_int::MAX))) }?;
    Ok(device)
}

pub(super) fn find_ordinal(is_wanted: impl Fn(CUdevice) -> Result<bool>) -> Result<Option<usize>> {
    for ordinal in 0..device_count()? {
        if is_wanted(device(ordinal)?)? {
            return Ok(Some(ordinal));
        }
    }
    Ok(None)
}

/// A driver that is older than an attribute lacks the feature too, so that reads as zero.
pub(super) fn attribute(device: CUdevice, attribute: Attribute) -> Result<u32> {
    let mut value = 0;
    // SAFETY: `value` is writable.
    match unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) } {
        Err(error) if error.is(CUresult::CUDA_ERROR_INVALID_VALUE) => Ok(0),
        result => result.map(|()| value.try_into().unwrap_or(0)),
    }
}

pub(super) fn pci_address(device: CUdevice) -> Result<String> {
    // SAFETY: `string` lends room for `len` bytes.
    let bus_id = string(|room, len| unsafe { call!(cuDeviceGetPCIBusId(room, len, device)) })?;
    Ok(sysfs_form(&bus_id))
}

fn uuid(device: CUdevice) -> Result<Uuid> {
    let mut uuid = CUuuid { bytes: [0; 16] };
    // SAFETY: `uuid` is writable.
    unsafe { call!(cuDeviceGetUuid_v2(&mut uuid, device)) }?;
    Ok(Uuid(uuid.bytes.map(|byte| u8::from_ne_bytes(byte.to_ne_bytes()))))
}

fn string(fill: impl FnOnce(*mut c_char, c_int) -> Result<()>) -> Result<String> {
    let mut room = [0_u8; 256];
    fill(room.as_mut_ptr().cast(), 255)?;
    Ok(CStr::from_bytes_until_nul(&room).unwrap_or_default().to_string_lossy().into_owned())
}

/// The driver writes capitals, and may pad the domain to eight digits.
pub(super) fn sysfs_form(bus_id: &str) -> String {
    match bus_id.to_ascii_lowercase().split_once(':') {
        Some((domain, rest)) => format!("{:0>4}:{rest}", domain.trim_start_matches('0')),
        None => bus_id.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bus_ids_become_the_names_that_sysfs_uses() {
        let names = ["0000:3B:00.0", "00000000:3B:00.0", "00010002:0A:00.0"].map(sysfs_form);
        assert_eq!(names, ["0000:3b:00.0", "0000:3b:00.0", "10002:0a:00.0"]);
    }
}
