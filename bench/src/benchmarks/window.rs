//! What bandwidth and rate both time: rank 0 issues a window of operations, and then flushes.

use persica::Queue;

use crate::buffers::{Buffers, Flow};
use crate::issuer::Issuer;
use crate::plan::{Op, Origin, Plan};
use crate::stopwatch::Stopwatch;
use crate::team::Team;
use crate::{Result, kernels};

/// Enough to hide the flush on a fast path, and under a second on a slow one.
pub(super) const MOST_BYTES: usize = 16 << 20;

/// One block reaches only a small part of a GPU's bandwidth, so a kernel's long operations are shared by this many.
const BLOCKS: u32 = 64;

pub(super) struct Window {
    issuer: Issuer,
    pub(super) buffers: Buffers,
    pub(super) operations: usize,
    pub(super) size: usize,
    stride: usize,
    op: Op,
    /// Only rank 0 has one. Rank 1 goes on to wait in the next collective call.
    queue: Option<Queue>,
}

impl Window {
    /// Collective: a window of at most `most` operations of `size` bytes, `stride` apart.
    pub(super) fn new(
        team: &Team,
        plan: &Plan,
        op: Op,
        size: usize,
        most: usize,
        stride: usize,
    ) -> Result<Self> {
        let operations = Self::operations(size, most);
        let payload = 0..(operations - 1) * stride + size;
        let buffers = Buffers::new(team, plan.memory, Flow::OneWay(op), payload)?;
        let queue = team.leads().then(|| team.job.queue());
        let issuer = Issuer::new(team.job, if team.leads() { plan.from } else { Origin::Host })?;
        Ok(Self { issuer, buffers, operations, size, stride, op, queue })
    }

    pub(super) fn operations(size: usize, most: usize) -> usize {
        (MOST_BYTES / size.max(1)).clamp(1, most)
    }

    pub(super) fn run(&mut self, stopwatch: &mut Stopwatch) -> Result<()> {
        let Self { ref issuer, ref buffers, operations, size, stride, op, ref mut queue } = *self;
        let Buffers { source, target, far_source, far_target, .. } = buffers;
        let Some(queue) = queue else { return Ok(()) };
        let offsets = move || (0..operations).map(move |index| index * stride);
        match (issuer, op) {
            (Issuer::Host, Op::Put) => stopwatch.time(|| {
                for offset in offsets() {
                    queue.put(source.span(offset..offset + size), far_target.at(offset))?;
                }
                queue.flush()
            }),
            (Issuer::Host, _) => stopwatch.time(|| {
                for offset in offsets() {
                    queue.get(far_source.at(offset), target.span(offset..offset + size))?;
                }
                queue.flush()
            }),
            (Issuer::Stream(stream), Op::Put) => stream.time(stopwatch, |stream| {
                for offset in offsets() {
                    stream.put(source.span(offset..offset + size), far_target.at(offset))?;
                }
                stream.flush()
            }),
            // Later work on a stream waits for its gets, so these need no flush.
            (Issuer::Stream(stream), _) => stream.time(stopwatch, |stream| {
                for offset in offsets() {
                    stream.get(far_source.at(offset), target.span(offset..offset + size))?;
                }
                Ok(())
            }),
            (Issuer::Kernel(kernel), _) => {
                let (local, remote) = if op == Op::Put { (source, far_target) } else { (target, far_source) };
                let one = kernels::Window::of_one(local.twin(0), remote.at(0).twin()?, size, op == Op::Get);
                kernel.time(stopwatch, &mut 0, one.repeated(operations, stride).spread_over(BLOCKS))
            }
        }
    }
}
