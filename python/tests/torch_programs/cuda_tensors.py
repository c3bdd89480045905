"""The back end's calls on CUDA tensors, with the simulated GPU.

torch's own CUDA build cannot run on that, so the few parts of it that the back end uses are stood in for, by the
driver's streams and events.
"""

import contextlib
import functools
import time
from ctypes import byref, c_size_t, c_void_p
from datetime import timedelta

import numpy as np
import pytest
import torch
import torch.distributed as dist

import persica
import persica.torch
from producers import GpuTensor, cuda

GPU = torch.device("cuda", 0)


class Event:
    def __init__(self, stream):
        self.raw = c_void_p()
        cuda("cuEventCreate", byref(self.raw), 0)
        cuda("cuEventRecord", self.raw, stream.raw)

    def synchronize(self):
        cuda("cuEventSynchronize", self.raw)


class Stream:
    def __init__(self, device, priority=0):
        self.device, self.raw = device, c_void_p()
        cuda("cuStreamCreate", byref(self.raw), 1)
        self.cuda_stream = self.raw.value

    def record_event(self):
        return Event(self)

    def wait_event(self, event):
        cuda("cuStreamWaitEvent", self.raw, event.raw, 0)

    def wait_stream(self, other):
        self.wait_event(other.record_event())


current = [Stream(GPU)]


@contextlib.contextmanager
def on_stream(stream):
    current.append(stream)
    yield
    current.pop()


class Future:
    """As torch's: if the result has CUDA tensors, a wait makes the current stream follow the one that it was set on."""

    def __init__(self, devices=None):
        self.devices = devices

    def set_result(self, result):
        self.event = current[-1].record_event() if self.devices and result else None

    def wait(self):
        if self.event:
            current[-1].wait_event(self.event)


class Tensor(GpuTensor):
    is_cuda, device, dtype = True, GPU, torch.float64

    def __init__(self, values):
        super().__init__(np.array(values, float))
        self.nbytes, self.shape = self.like.nbytes, self.like.shape

    def __len__(self):
        return len(self.like)

    def detach(self):
        return self

    def contiguous(self):
        return self

    def is_contiguous(self):
        return True

    def element_size(self):
        return 8

    def record_stream(self, stream):
        pass

    def fill_from(self, source):
        cuda("cuMemcpyDtoDAsync_v2", self.address, source.address, c_size_t(self.nbytes), current[-1].raw)


torch.cuda.Stream, torch.cuda.stream, torch.futures.Future = Stream, on_stream, Future
torch.cuda.current_stream = lambda device: current[-1]
torch.cuda.device = contextlib.nullcontext
torch.accelerator.current_accelerator = lambda: GPU
torch.accelerator.device_count = lambda: 1

dist.init_process_group("persica", device_id=GPU)
group, rank = dist.group.WORLD, dist.get_rank()
other = 1 - rank
from_rank_1 = dist.BroadcastOptions()
from_rank_1.rootRank = 1

# A job of this rank alone holds up the current stream, so a call that is out of stream order would read zeros.
alone = persica.Job(rank=0, size=1, all_gather=lambda mine: [mine])
gate, gated = alone.signals(), alone.stream(current[-1].cuda_stream)
mine, data = Tensor([1 + rank, 10 + rank]), Tensor([0, 0])
gathered, share, swapped, received, result = (Tensor([0] * count) for count in (4, 1, 2, 2, 2))
# The first use of a team allocates, which may wait for the whole GPU.
group.allreduce([share]).wait()
assert all(work.wait() for work in [group.send([swapped], other, 0), group.recv([received], other, 0)])
group.barrier().wait()

gated.wait(gate, 1)
data.fill_from(mine)
for call in [
    functools.partial(group.all_gather_single, gathered, data),
    functools.partial(group.reduce_scatter_single, share, data),
    functools.partial(group.all_to_all_single, swapped, data, [], []),
    functools.partial(group.allreduce, [data]),
    functools.partial(group.broadcast, [mine], from_rank_1),
]:
    call().wait()
result.fill_from(data)
transfers = [group.send([swapped], other, 0), group.recv([received], other, 0)]
with pytest.raises(TimeoutError):
    transfers[1].wait(timedelta(seconds=0.3))
alone.queue().signal(gate.on(0))
assert all(transfer.wait() for transfer in transfers)
gated.synchronize()

assert gathered.numpy().tolist() == [1, 10, 2, 11]
assert share.numpy().tolist() == [[3], [21]][rank]
assert swapped.numpy().tolist() == [[1, 2], [10, 11]][rank]
assert received.numpy().tolist() == [[1, 2], [10, 11]][other]
assert result.numpy().tolist() == [3, 21]
assert mine.numpy().tolist() == [2, 11]

# Rank 0 only sends, as in a gather, behind a call for which rank 1 is late. It may reuse the input after a wait.
time.sleep(0.5 * rank)
group.allreduce([share])
group._run(lambda team: team.broadcast(swapped, 0), [swapped], [swapped][:rank], None).wait()
if rank == 0:
    swapped.fill_from(result)
gated.synchronize()
assert swapped.numpy().tolist() == [[3, 21], [1, 2]][rank]
dist.new_group([0, 1]).barrier().wait()
group.barrier().wait()
dist.destroy_process_group()
