//! A device's ports, and the addresses and partitions of each.

use std::fs;

use super::error::{Error, Result, check};
use super::sys::{self, ibv_gid, ibv_gid_entry, ibv_port_attr};
use super::{Device, Zeroed};

/// The present state of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    /// Its number on the device, from 1.
    pub number: u8,
    /// Whether it can carry traffic.
    pub active: bool,
    /// Whether the link is Ethernet (RoCE) rather than InfiniBand.
    pub ethernet: bool,
    /// Its address in an InfiniBand subnet.
    pub lid: u16,
    /// The active MTU, in bytes.
    pub mtu: u32,
    /// The most bytes in one work request.
    pub max_message: u32,
    /// Whether even routes inside an InfiniBand subnet must be global.
    pub grh_required: bool,
}

/// One of a port's global addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gid {
    /// Its place in the port's table, which means nothing to other hosts.
    pub index: u8,
    /// The address, laid out like an IPv6 one.
    pub raw: [u8; 16],
    /// The protocol that it speaks.
    pub kind: GidKind,
}

/// The protocol behind a [`Gid`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GidKind {
    /// Native InfiniBand.
    InfiniBand,
    /// Bare Ethernet frames, which no router forwards.
    RoceV1,
    /// UDP over IPv4 or IPv6.
    RoceV2,
}

impl Device {
    /// The state of port `number`.
    pub fn port(&self, number: u8) -> Result<Port> {
        let attributes = self.query_port(number)?;
        Ok(Port {
            number,
            active: attributes.state == sys::IBV_PORT_ACTIVE,
            ethernet: attributes.link_layer == sys::IBV_LINK_LAYER_ETHERNET,
            lid: attributes.lid,
            mtu: 128 << attributes.active_mtu.clamp(1, 5),
            max_message: attributes.max_msg_sz,
            grh_required: attributes.flags & sys::IBV_QPF_GRH_REQUIRED != 0,
        })
    }

    /// The addresses of `port` that this process can use, in the table's order.
    pub fn gids(&self, port: u8) -> Result<Vec<Gid>> {
        let attributes = self.query_port(port)?;
        let ethernet = attributes.link_layer == sys::IBV_LINK_LAYER_ETHERNET;
        let indices = (0..=u8::MAX).take_while(|&index| i32::from(index) < attributes.gid_tbl_len);
        // An unused InfiniBand entry may keep the subnet's prefix, with no port identifier after it.
        let in_use = |gid: &Gid| if ethernet { gid.raw != [0; 16] } else { gid.raw[8..] != [0; 8] };
        Ok(indices.filter_map(|index| self.gid(port, index, ethernet)).filter(in_use).collect())
    }

    /// The partition keys of `port`, by index, in host byte order.
    pub fn pkeys(&self, port: u8) -> Result<Vec<u16>> {
        let pkey = |index: u16| {
            let mut key = 0;
            // SAFETY: the context is open and `key` is writable.
            check(unsafe {
                (self.library.ibv_query_pkey)(self.context.as_ptr(), port, index.into(), &mut key)
            })
            .map_err(|cause| Error::call(self.reading(port), "ibv_query_pkey", cause))?;
            Ok(u16::from_be(key))
        };
        (0..self.query_port(port)?.pkey_tbl_len).map(pkey).collect()
    }

    fn query_port(&self, port: u8) -> Result<ibv_port_attr> {
        let mut attributes = ibv_port_attr::zeroed();
        // SAFETY: the context is open. The exported call fills an older structure, which is a prefix of
        // this one and ends with `flags`.
        check(unsafe { (self.library.ibv_query_port)(self.context.as_ptr(), port, &mut attributes) })
            .map_err(|cause| Error::call(self.reading(port), "ibv_query_port", cause))?;
        Ok(attributes)
    }

    /// Holes, and entries of other network namespaces, fail with a variety of errors: all mean `None`.
    fn gid(&self, port: u8, index: u8, ethernet: bool) -> Option<Gid> {
        let Some(query) = self.library._ibv_query_gid_ex else {
            return self.gid_from_old_library(port, index, ethernet);
        };
        let mut entry = ibv_gid_entry::zeroed();
        // SAFETY: the context is open, `entry` is writable for the size given, and any bytes are a GID.
        let raw = unsafe {
            let size = size_of_val(&entry);
            check(query(self.context.as_ptr(), port.into(), index.into(), &mut entry, 0, size)).ok()?;
            entry.gid.raw
        };
        let kind = match entry.gid_type {
            sys::IBV_GID_TYPE_IB => GidKind::InfiniBand,
            sys::IBV_GID_TYPE_ROCE_V1 => GidKind::RoceV1,
            sys::IBV_GID_TYPE_ROCE_V2 => GidKind::RoceV2,
            _ => return None,
        };
        Some(Gid { index, raw, kind })
    }

    fn gid_from_old_library(&self, port: u8, index: u8, ethernet: bool) -> Option<Gid> {
        let mut gid = ibv_gid { raw: [0; 16] };
        // SAFETY: the context is open, `gid` is writable, and any bytes are a GID.
        let raw = unsafe {
            check((self.library.ibv_query_gid)(self.context.as_ptr(), port, index.into(), &mut gid)).ok()?;
            gid.raw
        };
        if !ethernet {
            return Some(Gid { index, raw, kind: GidKind::InfiniBand });
        }
        let path = format!("/sys/class/infiniband/{}/ports/{port}/gid_attrs/types/{index}", self.name());
        let v2 = fs::read_to_string(path).ok()?.trim() == "RoCE v2";
        Some(Gid { index, raw, kind: if v2 { GidKind::RoceV2 } else { GidKind::RoceV1 } })
    }

    fn reading(&self, port: u8) -> String {
        format!("query port {port} of {}", self.name())
    }
}
