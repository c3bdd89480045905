"""Waits release the GIL, answer Ctrl-C and keep to their time limits."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import persica
from ranks import on_ranks


def beside(call, action):
    """Makes `call`. Another thread does `action` meanwhile, but only if the call releases the GIL."""
    is_calling, interval = False, sys.getswitchinterval()

    def act():
        while not is_calling:
            time.sleep(0.001)
        action()

    thread = threading.Thread(target=act)
    # The interpreter no longer takes the GIL away.
    sys.setswitchinterval(1000)
    thread.start()
    try:
        is_calling = True
        return call()
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def ends_at_ctrl_c(call, once=lambda: True):
    def press():
        deadline = time.monotonic() + 60
        while not once() and time.monotonic() < deadline:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    # A shell starts its background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt) as raised:
        beside(call, press)
    assert raised.value.__context__ is None, "the call ended for another reason"


def test_another_thread_can_satisfy_a_wait(job):
    signals, queue = job.signals(), job.queue()
    assert beside(lambda: signals.wait(1, timeout=60), lambda: queue.signal(signals.on(0))) == 1


@pytest.mark.parametrize("timeout", [0, 0.3])
def test_a_timeout_is_our_error_and_pythons(job, timeout):
    started = time.monotonic()
    with pytest.raises(TimeoutError, match="gave up after") as raised:
        job.signals().wait_next(timeout=timeout)
    assert isinstance(raised.value, persica.Error) and time.monotonic() - started >= timeout


def test_ctrl_c_ends_a_join():
    def is_listening():
        return subprocess.check_output(["ss", "-Hltn", "sport", "7471"])

    settings = {"rendezvous": "127.0.0.1:7471", "secret": os.urandom(16).hex(), "timeout": 1000}
    ends_at_ctrl_c(lambda: persica.Job(rank=0, size=2, **settings), once=is_listening)


@on_ranks(2)
def test_waits_go_on_after_ctrl_c(job):
    signals, queue = job.signals(), job.queue()
    if job.rank == 0:
        ends_at_ctrl_c(lambda: signals.wait(1))
        ends_at_ctrl_c(job.barrier)
        queue.signal(signals.on(1))
    else:
        signals.wait(1)
        queue.signal(signals.on(0))
    job.barrier()
    assert signals.wait(1) == 1


@on_ranks(2)
def test_ctrl_c_fails_a_collective_for_all_members(job):
    world, data = job.world, np.zeros(4)
    world.barrier()
    if job.rank == 0:
        ends_at_ctrl_c(lambda: world.allreduce(data))
    job.barrier()
    # Rank 0 has done its part in the first call, which may therefore succeed here.
    with pytest.raises(persica.Error, match="rank 0 was interrupted"):
        world.allreduce(data)
        world.barrier()


@on_ranks(2)
def test_a_signal_handler_cannot_make_a_collective_call_during_another(job):
    signals = job.signals()

    def handle(*_):
        for call in (job.world.barrier, job.barrier):
            with pytest.raises(persica.Error, match="signal handler"):
                call()
        job.queue().signal(signals.on(1))

    if job.rank == 0:
        signal.signal(signal.SIGUSR1, handle)
        beside(job.world.barrier, lambda: os.kill(os.getpid(), signal.SIGUSR1))
    else:
        signals.wait(1)
        job.world.barrier()


@on_ranks(3, statuses={})
def test_a_barrier_raises_the_mistake_of_a_rank_that_it_is_not_waiting_for(job):
    signals, region = job.signals(), job.alloc(8)
    # Rank 0 waits for rank 1 first, which does not come.
    if job.rank != 1:
        with pytest.raises(persica.Error, match="exchange"):
            job.exchange(region) if job.rank == 2 else job.barrier(timeout=60)
    if job.rank == 0:
        for other in (1, 2):
            job.queue().signal(signals.on(other))
    else:
        signals.wait(1, timeout=60)


@on_ranks(2)
def test_ctrl_c_ends_a_flush_to_a_stopped_rank(job):
    region, pids, queue = job.register(bytearray(8)), np.zeros(2, int), job.queue()
    theirs = job.exchange(region)[1]
    job.world.allgather(np.array([os.getpid()]), pids)
    if job.rank == 0:
        chain = job.chain(put=[(region, theirs)])
        os.kill(pids[1], signal.SIGSTOP)
        try:
            while not all(") T " in stat.read_text() for stat in Path(f"/proc/{pids[1]}/task").glob("*/stat")):
                time.sleep(0.01)
            queue.put([(region, theirs)])
            chain.start()
            for wait in (queue.flush, chain.wait):
                ends_at_ctrl_c(wait)
        finally:
            os.kill(pids[1], signal.SIGCONT)
        queue.flush()
        chain.wait()
    job.barrier()
