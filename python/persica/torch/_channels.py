"""Decides where a group's calls run: on this thread, on a lane, or on a CUDA stream."""

import atexit
import weakref
from collections.abc import Callable
from datetime import timedelta

import torch

import persica
from persica.torch._work import Lane, Work

Call = Callable[[persica.Team], None]

PAIR_WORKSPACE_LEN = 8 << 20
"""The GPU memory of each direction, peer and tag that CUDA tensors are sent with."""

EXIT_SECONDS = 1.0
"""How long an exit waits for a lane. A receive that nobody answers must not hold it up."""


def join(store: torch.distributed.Store, rank: int, size: int, timeout: timedelta) -> persica.Job:
    def all_gather(mine: bytes) -> list[bytes]:
        # A rank may be as late as the group allows, which is far more than the rendezvous would.
        if rank == 0 and size > 1:
            store.wait([f"persica/{other}" for other in range(1, size)], timeout)
        store.set(f"persica/{rank}", mine)
        store.wait(["persica/0"], timeout)
        # Only rank 0's bytes are used, and reading all would ask the store size² times.
        return [store.get("persica/0")] * size

    job = persica.Job(rank=rank, size=size, all_gather=all_gather)
    # A group that is made again after a restart may get the same store and prefix.
    job.barrier()
    store.delete_key(f"persica/{rank}")
    job.barrier()
    return job


class Pair:
    """The sends from one rank to another with one tag, as broadcasts in a team of those two."""

    def __init__(self, job: persica.Job, sender: int, receiver: int, tag: int, timeout: float) -> None:
        self.lane = Lane()
        self._job = job
        self._timeout = timeout
        self._team = job.team([sender, receiver], tag % 2**64)
        self._team.limit_waits(timeout)
        self._on_gpu: tuple[persica.Team, persica.Stream] | None = None

    def transfer(self, tensor: torch.Tensor) -> None:
        self._team.broadcast(tensor, 0)

    def transfer_on_gpu(self, tensor: torch.Tensor, ready: torch.cuda.Event) -> None:
        # The pair has a stream of its own, since two ranks that both send first would block a shared one.
        if self._on_gpu is None:
            stream = self._job.stream(gpu=tensor.device.index, timeout=self._timeout)
            self._on_gpu = self._team.on_gpu(stream, PAIR_WORKSPACE_LEN), stream
        team, stream = self._on_gpu
        with torch.cuda.device(tensor.device):
            ready.synchronize()
            team.broadcast(tensor, 0)
        stream.synchronize()


class Channels:
    """One group's job, and the teams, lanes and streams that it has needed so far."""

    def __init__(self, store: torch.distributed.Store, rank: int, size: int, timeout: timedelta) -> None:
        self._timeout = timeout.total_seconds()
        self._job = join(store, rank, size, timeout)
        self._job.world.limit_waits(self._timeout)
        self._lane = Lane()
        self._pairs: dict[tuple[int, int, int], Pair] = {}
        self._on_gpu: tuple[persica.Team, persica.Stream, torch.cuda.Stream] | None = None
        _open.add(self)

    def collective(self, call: Call, inputs: list[torch.Tensor], outputs: list[torch.Tensor], is_async: bool) -> Work:
        tensors = inputs + outputs
        if any(tensor.device != tensors[0].device for tensor in tensors):
            raise persica.Error("the tensors of a call must all be on one device")
        if tensors and tensors[0].is_cuda:
            return self._enqueue(call, tensors, outputs)
        work, team = Work(outputs), self._job.world
        # Tensors that were made in inference mode can be changed only in it, and the mode is each thread's own.
        mode = torch.inference_mode if torch.is_inference_mode_enabled() else torch.no_grad

        def run() -> None:
            with mode():
                call(team)

        if not is_async and self._lane.is_idle():
            work.run(run)
        else:
            self._lane.submit(work, run)
        return work

    def barrier(self, is_async: bool) -> Work:
        stream = self._on_gpu[1] if self._on_gpu else None

        def call(team: persica.Team) -> None:
            if stream is not None:
                stream.synchronize()
            team.barrier()

        return self.collective(call, [], [], is_async)

    def transfer(self, tensor: torch.Tensor, sender: int, receiver: int, tag: int) -> Work:
        if sender == receiver:
            raise persica.Error("a rank cannot send to itself")
        key = (sender, receiver, tag)
        if key not in self._pairs:
            self._pairs[key] = Pair(self._job, *key, self._timeout)
        pair, work, data = self._pairs[key], Work([tensor]), tensor.detach()
        if tensor.is_cuda:
            ready = torch.cuda.current_stream(tensor.device).record_event()
            pair.lane.submit(work, lambda: pair.transfer_on_gpu(data, ready))
        else:
            pair.lane.submit(work, lambda: pair.transfer(data))
        return work

    def _enqueue(self, call: Call, tensors: list[torch.Tensor], outputs: list[torch.Tensor]) -> Work:
        device = tensors[0].device
        if self._on_gpu is None:
            # The stream is torch's, because its allocator may use it after the group has gone.
            side = torch.cuda.Stream(device, priority=-1)
            stream = self._job.stream(side.cuda_stream, timeout=self._timeout)
            # Not the world, on which the lane may be making calls.
            everyone = self._job.team(range(self._job.size), 2**63)
            everyone.limit_waits(self._timeout)
            self._on_gpu = everyone.on_gpu(stream), stream, side
        team, _, side = self._on_gpu
        if side.device != device:
            raise persica.Error(f"this group's CUDA tensors are on {side.device}, and this one is on {device}")
        work = Work(outputs, tensors)
        side.wait_stream(torch.cuda.current_stream(device))
        for tensor in tensors:
            tensor.record_stream(side)
        with torch.cuda.device(device), torch.cuda.stream(side), torch.no_grad():
            work.run(lambda: call(team))
        return work

    def close(self, timeout: float | None) -> None:
        """Gives each lane that long for its calls, or else as long as the group's timeout allows."""
        _open.discard(self)
        for lane in [self._lane, *(pair.lane for pair in self._pairs.values())]:
            lane.finish(timeout)
        on_gpu, self._on_gpu = self._on_gpu, None
        self._pairs.clear()
        self._job.close()
        # Dropping a team fails its calls that have yet to run.
        if on_gpu is not None and timeout is None:
            on_gpu[1].synchronize()


_open: weakref.WeakSet[Channels] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    # A thread that is inside torch as the interpreter ends would abort the process.
    for channels in list(_open):
        channels.close(EXIT_SECONDS)
