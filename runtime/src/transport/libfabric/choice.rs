//! Chooses the provider and the device, and asks it for all that it can give.

use std::fs;

use persica_kernel_shim::libfabric::{Library, Offer, Terms, Wishes};
use persica_kernel_shim::topology::Sysfs;

use super::stream::HEADER_LEN;
use super::wire::MESSAGE_LEN;
use crate::{Settings, Transport, gpu};

/// The providers of NICs that verbs cannot drive with reliable connections: AWS's EFA, and HPE's Slingshot.
const HARDWARE: [&str; 2] = ["efa", "cxi"];

/// Whether the settings leave libfabric as the one way to RDMA, or the one way left after verbs. Otherwise it is used
/// only for the hardware that needs it: a software provider is no better than Persica's own TCP.
fn is_asked_for(settings: &Settings) -> bool {
    let allows = |transport| settings.transports.allows(transport);
    allows(Transport::Libfabric) && !(allows(Transport::Verbs) && allows(Transport::Tcp))
}

/// Loading libfabric starts all of its providers, which takes a good part of a second. Most hosts are spared that.
pub(crate) fn is_worth_loading(settings: &Settings) -> bool {
    let has_device = |folder| {
        // Beside the devices, a driver has a link to its module.
        let is_device =
            |entry: fs::DirEntry| entry.path().join("uevent").exists() && entry.file_name() != "module";
        fs::read_dir(folder).is_ok_and(|entries| entries.flatten().any(is_device))
    };
    let is_named = |names: String| HARDWARE.iter().any(|provider| names.to_lowercase().contains(provider));
    is_asked_for(settings)
        || settings.transports.allows(Transport::Libfabric)
            && (has_device("/sys/bus/pci/drivers/efa")
                || has_device("/sys/class/cxi")
                || std::env::var("FI_PROVIDER").is_ok_and(is_named))
}

pub(super) fn choose(settings: &Settings, local_rank: usize) -> Result<Offer, String> {
    let library = Library::open().map_err(|error| error.to_string())?;
    let ask = |wishes| library.offers(wishes).map_err(|error| error.to_string());
    let mut offers = ask(Wishes { other_hosts: true, ..Wishes::default() })?;
    if offers.is_empty() || offers.iter().any(|offer| lacks_an_interface(&offer.terms)) {
        offers = ask(Wishes::default())?;
    }
    let (gpu, sysfs) = (gpu::locations(settings, local_rank).into_iter().flatten().next(), Sysfs::system());
    let distance =
        |terms: &Terms| Some(gpu.as_ref()?.distance(&sysfs.pci_location(terms.pci_address.as_ref()?)?));
    let all = Vec::from_iter(offers.iter().map(|offer| &offer.terms));
    let plain = offers.swap_remove(pick(&all, settings, local_rank, distance)?);

    let is_same = |offer: &Offer| {
        let place = |terms: &Terms| (terms.provider.clone(), terms.fabric.clone(), terms.domain.clone());
        place(&offer.terms) == place(&plain.terms) && offer.terms.address_format == plain.terms.address_format
    };
    for (gpu_memory, send_after_write) in [(true, true), (true, false), (false, true)] {
        let wishes = Wishes { gpu_memory, send_after_write, ..plain.terms.granted };
        let is_better =
            |offer: &Offer| is_same(offer) && offer.terms.granted == wishes && suits(&offer.terms);
        if let Some(better) = ask(wishes).unwrap_or_default().into_iter().find(is_better) {
            return Ok(better);
        }
    }
    Ok(plain)
}

/// `tcp` makes such an offer if it is asked for other hosts where there is only loopback.
fn lacks_an_interface(terms: &Terms) -> bool {
    terms.domain == "tcp"
}

/// `efa-direct` is EFA's device with none of the provider's protocols, which make up for what older devices lack.
fn suits(terms: &Terms) -> bool {
    let takes_messages = terms.max_inject > HEADER_LEN && terms.max_transfer >= MESSAGE_LEN;
    takes_messages && terms.fabric != "efa-direct" && !lacks_an_interface(terms)
}

/// Returns the index of the offer to take. The devices that are nearest the GPU are dealt out to a host's ranks in turn.
fn pick<Distance: Ord>(
    offers: &[&Terms],
    settings: &Settings,
    local_rank: usize,
    distance: impl Fn(&Terms) -> Option<Distance>,
) -> Result<usize, String> {
    let is_hardware = |index: &usize| HARDWARE.contains(&offers[*index].provider.as_str());
    let mut usable = Vec::from_iter((0..offers.len()).filter(|&index| suits(offers[index])));
    if usable.iter().any(is_hardware) || !is_asked_for(settings) {
        usable.retain(is_hardware);
    }
    if usable.is_empty() {
        let among =
            std::env::var("FI_PROVIDER").map_or(String::new(), |names| format!(" with FI_PROVIDER={names}"));
        return Err(match is_asked_for(settings) {
            true => format!(
                "libfabric has no provider of reliable messages and RMA{among}: `fi_info -l` lists all"
            ),
            false => format!("libfabric finds no EFA or Slingshot device{among}"),
        });
    }
    if !settings.nics.is_empty() {
        // EFA's domains are named for their device, and end in `-rdm`.
        let device = |index: usize| offers[index].domain.trim_end_matches("-rdm");
        let named = |(name, _): &(String, _)| usable.iter().copied().find(|&index| device(index) == name);
        return settings.nics.iter().find_map(named).ok_or_else(|| {
            let devices = std::collections::BTreeSet::from_iter(usable.iter().map(|&index| device(index)));
            format!(
                "PERSICA_NIC names none of libfabric's devices, which are {}",
                Vec::from_iter(devices).join(", ")
            )
        });
    }
    // Ranks on different interfaces of a software provider might not reach each other.
    if !is_hardware(&usable[0]) {
        return Ok(usable[0]);
    }
    let mut devices = Vec::<usize>::new();
    for &index in usable.iter().filter(|&&index| offers[index].provider == offers[usable[0]].provider) {
        if devices.iter().all(|&other| offers[other].domain != offers[index].domain) {
            devices.push(index);
        }
    }
    let least = devices.iter().filter_map(|&index| distance(offers[index])).min();
    devices.retain(|&index| distance(offers[index]) == least);
    Ok(devices[local_rank % devices.len()])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is the provider, the fabric and the domain.
    const AWS: [&str; 7] = [
        "efa efa-direct rdmap1-rdm",
        "efa efa rdmap1-rdm",
        "efa efa rdmap1-rdm",
        "efa efa rdmap2-rdm",
        "efa efa rdmap3-rdm",
        "tcp 10.0.0.0/8 eth0",
        "tcp 127.0.0.1/32 lo",
    ];

    /// The GPU is near the devices whose names are in `near`, if there are any.
    fn picked(offers: &[&str], set: &[(&str, &str)], local_rank: usize, near: &str) -> Result<usize, String> {
        let terms = |offer: &&str| {
            let [provider, fabric, domain] =
                Vec::from_iter(offer.split(' ').map(String::from)).try_into().unwrap();
            Terms { provider, fabric, domain, max_inject: 64, max_transfer: usize::MAX, ..Terms::default() }
        };
        let offers = Vec::from_iter(offers.iter().map(terms));
        let settings =
            set.iter().fold(Settings::default(), |all, (name, value)| all.set(name, value).unwrap());
        let distance = |terms: &Terms| (!near.is_empty()).then(|| !near.contains(&terms.domain));
        pick(&Vec::from_iter(&offers), &settings, local_rank, distance)
    }

    #[test]
    fn a_hosts_ranks_take_the_nearest_devices_in_turn() {
        assert_eq!([0, 1, 2, 3].map(|rank| picked(&AWS, &[], rank, "").unwrap()), [1, 3, 4, 1]);
        assert_eq!(
            [0, 1, 2].map(|rank| picked(&AWS, &[], rank, "rdmap2-rdm rdmap3-rdm").unwrap()),
            [3, 4, 3]
        );
    }

    #[test]
    fn a_software_provider_is_taken_only_when_libfabric_is_asked_for() {
        assert!(picked(&AWS[5..], &[], 0, "").unwrap_err().contains("no EFA or Slingshot"));
        for transports in ["libfabric", "shm, LibFabric, tcp", "verbs,libfabric"] {
            assert_eq!(picked(&AWS[5..], &[("transport", transports)], 1, ""), Ok(0));
        }
        assert_eq!(picked(&[AWS[5], AWS[3]], &[("transport", "libfabric")], 0, ""), Ok(1));
    }

    #[test]
    fn an_offer_with_no_interface_is_passed_over() {
        assert_eq!(picked(&["tcp tcp tcp", AWS[6]], &[("transport", "libfabric")], 0, ""), Ok(1));
    }

    #[test]
    fn a_device_can_be_named() {
        assert_eq!(picked(&AWS, &[("nic", "rdmap3")], 0, ""), Ok(4));
        assert!(picked(&AWS, &[("nic", "mlx5_0")], 0, "").unwrap_err().ends_with("rdmap1, rdmap2, rdmap3"));
    }
}
