//! The peer's regions that RMA reaches, under the keys of the link's present pipe.
//!
//! An attachment keeps the address that it was granted. After a failover that may be wrong, and is looked up here.

use std::collections::BTreeMap;

use crate::transport::{Broken, RemoteAddress, RemoteKey, RemoteRegion, Rma};

struct Imported {
    len: usize,
    is_read_only: bool,
    attachments: usize,
    /// What the attachments hold, if all hold the same.
    granted: Option<RemoteRegion>,
    present: Option<RemoteRegion>,
}

impl Imported {
    fn has_moved(&self) -> bool {
        let facts = |region: Option<RemoteRegion>| region.map(|region| (region.start, region.takes_adds));
        self.granted.is_none() || facts(self.granted) != facts(self.present)
    }
}

#[derive(Default)]
pub(super) struct Keys {
    regions: BTreeMap<u64, Imported>,
    /// How many of them have moved.
    moved: usize,
    /// What the peer sent at the last failover for regions whose grants were still on their way, with older keys.
    offered: BTreeMap<u64, RemoteKey>,
}

impl Keys {
    #[inline(always)]
    pub(super) fn have_moved(&self) -> bool {
        self.moved > 0
    }

    pub(super) fn present(&self, region: u64) -> Option<RemoteRegion> {
        self.regions.get(&region)?.present
    }

    /// The region and offset of `len` bytes at an address of the present pipe. Regions may overlap.
    pub(super) fn find(&self, address: RemoteAddress, len: usize, to_write: bool) -> Option<(u64, usize)> {
        self.regions.iter().filter(|(_, imported)| !(to_write && imported.is_read_only)).find_map(
            |(&region, imported)| {
                let offset = address.offset_from(imported.present?.start)?;
                (offset.checked_add(len)? <= imported.len).then_some((region, offset))
            },
        )
    }

    pub(super) fn import(
        &mut self,
        (region, len, is_read_only): (u64, usize, bool),
        key: &RemoteKey,
        rma: &mut dyn Rma,
    ) -> Result<Option<RemoteRegion>, Broken> {
        let Some(imported) = self.regions.get_mut(&region) else {
            let present = Some(rma.import(self.offered.remove(&region).as_ref().unwrap_or(key), len)?);
            self.regions
                .insert(region, Imported { len, is_read_only, attachments: 1, granted: present, present });
            return Ok(present);
        };
        if imported.present.is_some() {
            imported.attachments += 1;
            imported.granted = imported.granted.filter(|_| !imported.has_moved());
        }
        Ok(imported.present)
    }

    /// Undoes an [`import`](Self::import) that gave a region.
    pub(super) fn forget(&mut self, region: u64, rma: Option<&mut dyn Rma>) {
        let Some(imported) = self.regions.get_mut(&region) else { return };
        imported.attachments -= 1;
        if imported.attachments == 0 {
            self.moved -= usize::from(imported.has_moved());
            if let (Some(present), Some(rma)) = (imported.present, rma) {
                rma.forget(present);
            }
            self.regions.remove(&region);
        }
    }

    /// Takes the keys that the peer offers for a new pipe, and gives that what is in use.
    pub(super) fn renew(
        &mut self,
        offered: Vec<(u64, RemoteKey)>,
        mut rma: Option<&mut dyn Rma>,
    ) -> Result<(), Broken> {
        self.offered = BTreeMap::from_iter(offered);
        self.moved = 0;
        for (region, imported) in &mut self.regions {
            let key = self.offered.get(region).zip(rma.as_mut());
            imported.present = key.map(|(key, rma)| rma.import(key, imported.len)).transpose()?;
            self.moved += usize::from(imported.has_moved());
        }
        Ok(())
    }
}
