//! The way to a peer's queue pair, and the state changes that connect ours to it.

use super::sys::{self, ibv_gid, ibv_global_route, ibv_qp_attr};
use super::{Access, Atomics, Options, QueuePairConfig, Zeroed};

/// A sender that finds no receive posted tries again for ever.
const RNR_RETRY_FOR_EVER: u8 = 7;
/// It waits 0.06 ms each time.
const RNR_TIMER: u8 = 5;
/// Packet sequence numbers have 24 bits.
const PSN_MASK: u32 = 0xff_ffff;

/// All that two ends must agree on to connect.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    /// The peer's [queue pair number](super::QueuePair::number).
    pub remote_qp: u32,
    /// The peer's first packet sequence number; the low 24 bits count.
    pub remote_psn: u32,
    /// Our first packet sequence number; the low 24 bits count.
    pub local_psn: u32,
    /// The peer's address in an InfiniBand subnet.
    pub remote_lid: u16,
    /// Needed on RoCE, between subnets, and where the port demands it.
    pub global: Option<GlobalRoute>,
    /// The service level, 0 to 15.
    pub service_level: u8,
    /// The smaller of the two ports' MTUs, in bytes.
    pub mtu: u32,
    /// Reads that we may have in flight: at most the peer's `reads_in`.
    pub reads_out: u8,
    /// Reads that we serve at once.
    pub reads_in: u8,
    /// A packet is sent again after 4.096 µs × 2 to this power; 0 means never.
    pub timeout_exponent: u8,
    /// How often, 0 to 7. Soft-RoCE takes 7 as for ever.
    pub retries: u8,
}

/// The part of a route that is addressed by GID.
#[derive(Clone, Copy, Debug)]
pub struct GlobalRoute {
    /// The peer's address.
    pub remote_gid: [u8; 16],
    /// The [index](super::Gid::index) of ours.
    pub local_gid_index: u8,
    /// How many routers a packet may cross.
    pub hop_limit: u8,
    /// On RoCE v2, the IP header's DSCP and ECN bits.
    pub traffic_class: u8,
}

/// One step through a queue pair's states: the attributes, and which of them are set.
pub(super) struct Transition {
    pub state_name: &'static str,
    pub attributes: ibv_qp_attr,
    pub mask: u32,
}

impl Transition {
    pub fn init(config: &QueuePairConfig, atomics: Atomics) -> Self {
        let allowed = Options { atomics: atomics != Atomics::None, ..Access::Remote.into() };
        let attributes = ibv_qp_attr {
            qp_state: sys::IBV_QPS_INIT,
            pkey_index: config.pkey_index,
            port_num: config.port,
            qp_access_flags: allowed.flags(),
            ..Zeroed::zeroed()
        };
        let mask = sys::IBV_QP_STATE | sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_ACCESS_FLAGS;
        Self { state_name: "INIT", attributes, mask }
    }

    pub fn ready_to_receive(route: &Route, port: u8) -> Self {
        let mut attributes = ibv_qp_attr {
            qp_state: sys::IBV_QPS_RTR,
            path_mtu: mtu_code(route.mtu),
            dest_qp_num: route.remote_qp,
            rq_psn: route.remote_psn & PSN_MASK,
            max_dest_rd_atomic: route.reads_in,
            min_rnr_timer: RNR_TIMER,
            ..Zeroed::zeroed()
        };
        let address = &mut attributes.ah_attr;
        (address.port_num, address.dlid, address.sl) = (port, route.remote_lid, route.service_level);
        if let Some(global) = route.global {
            address.is_global = 1;
            address.grh = ibv_global_route {
                dgid: ibv_gid { raw: global.remote_gid },
                flow_label: 0,
                sgid_index: global.local_gid_index,
                hop_limit: global.hop_limit,
                traffic_class: global.traffic_class,
            };
        }
        let mask = sys::IBV_QP_STATE
            | sys::IBV_QP_AV
            | sys::IBV_QP_PATH_MTU
            | sys::IBV_QP_DEST_QPN
            | sys::IBV_QP_RQ_PSN
            | sys::IBV_QP_MAX_DEST_RD_ATOMIC
            | sys::IBV_QP_MIN_RNR_TIMER;
        Self { state_name: "RTR", attributes, mask }
    }

    pub fn ready_to_send(route: &Route) -> Self {
        let attributes = ibv_qp_attr {
            qp_state: sys::IBV_QPS_RTS,
            sq_psn: route.local_psn & PSN_MASK,
            max_rd_atomic: route.reads_out,
            timeout: route.timeout_exponent,
            retry_cnt: route.retries,
            rnr_retry: RNR_RETRY_FOR_EVER,
            ..Zeroed::zeroed()
        };
        let mask = sys::IBV_QP_STATE
            | sys::IBV_QP_SQ_PSN
            | sys::IBV_QP_MAX_QP_RD_ATOMIC
            | sys::IBV_QP_TIMEOUT
            | sys::IBV_QP_RETRY_CNT
            | sys::IBV_QP_RNR_RETRY;
        Self { state_name: "RTS", attributes, mask }
    }

    pub fn error() -> Self {
        let attributes = ibv_qp_attr { qp_state: sys::IBV_QPS_ERR, ..Zeroed::zeroed() };
        Self { state_name: "ERR", attributes, mask: sys::IBV_QP_STATE }
    }
}

fn mtu_code(bytes: u32) -> u32 {
    match bytes {
        ..512 => sys::IBV_MTU_256,
        512..1024 => sys::IBV_MTU_512,
        1024..2048 => sys::IBV_MTU_1024,
        2048..4096 => sys::IBV_MTU_2048,
        4096.. => sys::IBV_MTU_4096,
    }
}
