//! One end of a rail before it is connected: a queue pair of the right size, and its control page.

use std::sync::Arc;

use persica_kernel_shim::verbs::{self, Access, Buffer, QueuePairConfig, Remote, Route};

use super::RECEIVE_WINDOW;
use super::nic::Nic;
use super::nic_queues::{NicQueues, POOLED_PEERS};
use super::queue_pair::SharedQueuePair;
use super::rail::{Rail, control};
use super::send_queue::{self, SendQueue};

/// Send slots. With our inline size and gather list, mlx5 makes each 320 bytes, and rounds the queue up to a power of
/// two: to 256 KiB in a small job, and otherwise to 32 KiB on the first rail and 16 KiB on each other one. A lane takes
/// 8 KiB in any job.
const DEPTH_IN_SMALL_JOB: u32 = 512;
const FIRST_RAIL_DEPTH: u32 = 100;
const OTHER_RAIL_DEPTH: u32 = 48;
const LANE_DEPTH: u32 = 24;

/// What a queue pair does for its link.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// Everything, frames included.
    First,
    /// Only stripes of long transfers, so it needs no buffers.
    Other,
    /// The same, between two ports that have a queue pair already. Switches and bonds choose a path for each.
    Lane,
}

pub(crate) struct Endpoint {
    // First, so that the queue pair is gone before any memory that it uses.
    queue: SendQueue,
    control: Buffer,
    receive_window: u8,
}

/// What the two ends have agreed on.
pub(crate) struct Terms {
    pub(crate) route: Route,
    pub(crate) control: Remote,
    pub(crate) receive_window: u8,
    pub(crate) max_message: usize,
    /// Whether writes land in the order in which they are posted.
    pub(crate) keeps_order: bool,
}

impl Endpoint {
    /// `number` is the NIC's place among this rank's rails.
    pub(crate) fn new(
        nic: &Nic,
        number: usize,
        pkey_index: u16,
        queues: &Arc<NicQueues>,
        role: Role,
    ) -> verbs::Result<Self> {
        let limits = nic.device.limits();
        let depth_of = |role| {
            let depth = match role {
                Role::Lane => LANE_DEPTH,
                _ if queues.peers < POOLED_PEERS => DEPTH_IN_SMALL_JOB,
                Role::First => FIRST_RAIL_DEPTH,
                Role::Other => OTHER_RAIL_DEPTH,
            };
            depth.min(limits.max_qp_wr).min(limits.max_cqe / 2)
        };
        let config = QueuePairConfig {
            port: nic.number,
            pkey_index,
            send_depth: depth_of(role),
            pieces: limits.max_sge.clamp(1, send_queue::MAX_PIECES as u32),
            inline: nic.inline(),
        };
        let private_depth = config.send_depth.min(RECEIVE_WINDOW.into());
        let buffers = (role == Role::First).then(|| queues.buffers(private_depth)).transpose()?;
        let (receives, bounce) = buffers.map(|buffers| (buffers.receives, buffers.bounce)).unzip();
        let receive_window =
            receives.as_ref().map_or(0, |queue| queue.depth().min(RECEIVE_WINDOW.into()) as u8);
        let usual_link = depth_of(Role::First) + depth_of(Role::Lane);
        let pair = SharedQueuePair::new(queues, receives, config, usual_link, &nic.gpu_flusher)?;
        Ok(Self {
            queue: SendQueue::new(pair, number, bounce, &config),
            control: Buffer::new(&nic.device, control::LEN, Access::Remote)?,
            receive_window,
        })
    }

    pub(crate) fn queue_pair(&self) -> u32 {
        self.queue.pair.verbs.number()
    }

    pub(crate) fn control(&self) -> Remote {
        Remote { address: self.control.window().address(), key: self.control.rkey() }
    }

    pub(crate) fn receive_window(&self) -> u8 {
        self.receive_window
    }

    pub(crate) fn connect(mut self, terms: &Terms) -> verbs::Result<Rail> {
        self.queue.pair.verbs.connect(&terms.route)?;
        Ok(Rail::new(self.queue, self.control, terms))
    }
}
