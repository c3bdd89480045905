"""GPU tensors, streams and collectives, on the simulated GPU."""

import os
import signal
from ctypes import byref, c_void_p

import numpy as np
import pytest

import persica
from producers import GpuTensor, cuda
from ranks import on_ranks
from test_waiting import ends_at_ctrl_c


@on_ranks(2, gpu=True)
def test_a_queue_moves_dlpack_tensors_between_gpus(job):
    other, source, target = 1 - job.rank, GpuTensor(np.arange(1000.0) + job.rank), GpuTensor(np.zeros(1000))
    arrived, queue = job.signals(), job.queue()
    with job.register(source) as mine, job.register(target) as inbox:
        assert (inbox.gpu, inbox.address, target.loans()) == (job.local_gpu(), target.address.value, 1)
        queue.put([(mine, job.exchange(inbox)[other])])
        queue.signal(arrived.on(other))
        arrived.wait(1)
        assert (target.numpy() == np.arange(1000) + other).all()
        queue.flush()
        job.barrier()
    job.close_mappings()
    assert target.loans() == 0


@on_ranks(2, gpu=True)
def test_a_stream_puts_gets_and_starts_chains_in_order(job):
    other, stream = 1 - job.rank, job.stream()
    region, arrived, rounds = job.alloc(16, gpu=0), job.signals(gpu=0), job.signals(gpu=0)
    region.write(b"ABCD" if job.rank else b"abcd")
    theirs = job.exchange(region)[other]
    # The chain sends back every other byte of what the put has brought.
    chain = job.chain(put=[(region[4:].block(1, rows=(2, 2)), theirs[8:10])], signal=[rounds.on(other)])
    stream.put([(region[:4], theirs[4:8])])
    stream.fence()
    stream.signal(arrived.on(other))
    stream.wait(arrived, 1)
    stream.start(chain)
    stream.wait_next(rounds)
    stream.get([(region[10:12], theirs[2:4])])
    stream.flush()
    stream.synchronize()
    assert region[:12].read() == (b"ABCDabcdACcd" if job.rank else b"abcdABCDacCD")
    with pytest.raises(BufferError):
        memoryview(region)
    job.barrier()


@on_ranks(3, gpu=True)
def test_a_team_works_on_tensors_on_the_callers_stream(job):
    raw, rank = c_void_p(), job.rank
    cuda("cuStreamCreate", byref(raw), 1)
    stream = job.stream(raw.value)
    team = job.world.on_gpu(stream, 1 << 20)
    assert (stream.cuda_stream, team.rank, team.size) == (raw.value, rank, 3)
    data, share = GpuTensor(np.arange(300, dtype=np.float32) + rank), GpuTensor(np.zeros(100, np.float32))
    gathered, swapped = GpuTensor(np.zeros(300, np.float32)), GpuTensor(np.zeros(300, np.float32))
    team.all_to_all(data, swapped)
    team.reduce_scatter(data, share, "max")
    team.allgather(share, gathered)
    team.allreduce(data)
    team.broadcast(share, 1)
    team.barrier()
    stream.synchronize()
    assert (swapped.numpy().reshape(3, 100) == np.arange(100) + 100 * rank + np.arange(3)[:, None]).all()
    assert (gathered.numpy() == np.arange(300) + 2).all()
    assert (data.numpy() == 3 * np.arange(300) + 3).all()
    assert (share.numpy() == np.arange(100) + 102).all()
    with pytest.raises(persica.Error, match="only tensors of that GPU"):
        team.allreduce(np.zeros(4))
    with pytest.raises(persica.Error, match="on_gpu"):
        job.world.allreduce(data)
    job.barrier()


@on_ranks(1, gpu=True)
def test_a_gpu_region_is_lent_by_dlpack(job):
    class Consumer:
        def __init__(self, region):
            self.__dlpack__, self.__dlpack_device__ = region.__dlpack__, region.__dlpack_device__

    region = job.alloc(4096, gpu=0)
    region[1024:].write(b"lent")
    again = job.register(Consumer(region[1024:2048]))
    assert (again.gpu, again.address, len(again), again[:4].read()) == (0, region.address + 1024, 1024, b"lent")


@on_ranks(1, gpu=True)
def test_a_wait_on_a_stream_answers_ctrl_c_and_its_timeout(job):
    signals, stream, hasty = job.signals(), job.stream(), job.stream(timeout=0.05)
    stream.wait(signals, 1)
    ends_at_ctrl_c(stream.synchronize)
    job.queue().signal(signals.on(0))
    stream.synchronize()
    hasty.wait(signals, 2)
    with pytest.raises(TimeoutError):
        hasty.synchronize()


@on_ranks(2, gpu=True, statuses={1: -signal.SIGKILL})
def test_a_lost_rank_fails_a_stream(job):
    stream, data, ready = job.stream(), GpuTensor(np.ones(8)), job.signals()
    team = job.world.on_gpu(stream, 1 << 20)
    if job.rank == 1:
        ready.wait(1)
        os.kill(os.getpid(), signal.SIGKILL)
    team.allreduce(data)
    job.queue().signal(ready.on(1))
    with pytest.raises(persica.PeerLost):
        stream.synchronize()
