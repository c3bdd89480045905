"""Endpoints, as Python sees them. The conformance suite has the runtime's side, on every path."""

import asyncio
import gc
import os
import select
import signal
import subprocess
import sys
import time
import weakref
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import persica
from producers import GpuTensor
from ranks import TIME_LIMIT, on_ranks
from test_waiting import beside, ends_at_ctrl_c

SERVER = """
import array, persica, sys
with persica.Endpoint(secret="shared", transport=sys.argv[1]) as endpoint:
    pool = endpoint.register(array.array("i", range(1 << 20)))
    print(endpoint.address().hex(), pool.handle().hex(), flush=True)
    while True:
        message = endpoint.receive()
        message.peer.send(message.data)
"""


@pytest.fixture(params=["shm", "tcp"])
def transport(request):
    return request.param


@pytest.fixture
def endpoint(network_with_only_loopback, transport):
    with persica.Endpoint(secret="shared", transport=transport) as endpoint:
        yield endpoint


@pytest.fixture
def server(endpoint, transport):
    """A process that echoes, as a peer, with a handle on its numbers."""
    with subprocess.Popen([sys.executable, "-c", SERVER, transport], stdout=subprocess.PIPE, text=True) as process:
        try:
            address, handle = map(bytes.fromhex, process.stdout.readline().split())
            peer = endpoint.connect(address)
            theirs = peer.attach(handle)
            peer.write([], notify=b"").wait(TIME_LIMIT)
            assert peer.receive(TIME_LIMIT).data == b""
            yield process, peer, theirs
        finally:
            process.kill()


@contextmanager
def stopped(process):
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)
    yield
    process.send_signal(signal.SIGCONT)


def test_pages_and_pairs_move_both_ways(endpoint, server):
    _, peer, theirs = server
    pages = np.zeros((8, 1024), np.int32)
    pool = endpoint.register(pages)
    for here, there in ([1, 2], range(5, 7)), (np.int32([3, 4]), np.arange(10)[7::2]), ((5,), np.uint8([200])):
        peer.read_pages(pool, here, theirs, there, 4096, notify=b"read").wait(timeout=TIME_LIMIT)
        message = endpoint.receive(timeout=TIME_LIMIT)
        assert (message.peer, message.data) == (peer, b"read") and {peer: 1}[message.peer]
    assert list(pages[:, 1] // 1024) == [0, 5, 6, 7, 9, 200, 0, 0]

    peer.write_pages(pool, [5], theirs, np.array([0]), 4096).wait()
    peer.write([(pool[4096:4100], theirs[4:8])]).wait()
    peer.read([(pool[:8], theirs[:8]), (pool[-4:], theirs[-4:])]).wait()
    assert (pages[0, 0], pages[0, 1], pages[-1, -1]) == (200 * 1024, 5 * 1024, (1 << 20) - 1)
    assert endpoint.events() == []


def test_mistakes_raise_our_error(endpoint, server):
    _, peer, theirs = server
    pool = endpoint.register(bytearray(64))
    for call, words in [
        (lambda: peer.write([(pool, theirs)]), "Slice them"),
        (lambda: peer.read_pages(pool, [8], theirs, [0], 8), "do not fit"),
        (lambda: peer.read_pages(pool, np.array([-1]), theirs, [0], 8), "no page -1"),
        (lambda: peer.send(bytes(65537)), "at most 65536"),
        (lambda: peer.attach(pool.handle()), "another endpoint's"),
        (lambda: endpoint.connect(b"localhost:80"), "cannot read the address"),
        (lambda: endpoint.register(b"constant"), "not writable"),
        (lambda: endpoint.register(np.zeros(8)[::2]), "not contiguous"),
        (lambda: persica.Endpoint(secrte="x"), "PERSICA_SECRET"),
    ]:
        with pytest.raises(persica.Error, match=words):
            call()


def test_a_stopped_peer_times_out_fills_up_and_can_be_cancelled(endpoint, server):
    process, peer, theirs = server
    numbers = np.zeros(1 << 20, np.int32)
    pool = endpoint.register(numbers)
    with stopped(process):
        request = peer.read([(pool, theirs)])
        with pytest.raises(TimeoutError):
            request.wait(timeout=0.05)
        for wait in request.wait, peer.receive, endpoint.receive, endpoint.next_event:
            ends_at_ctrl_c(wait)
        with pytest.raises(persica.Busy):
            for _ in range(300):
                peer.send(bytes(65536))
        assert not request.done() and request.cancel() is persica.Cancellation.CLOSED_LINK and request.done()
    with pytest.raises(persica.Cancelled):
        request.wait()
    with pytest.raises(persica.PeerLost, match="cancel") as lost:
        peer.check()
    time.sleep(0.1)
    assert lost.value.rank is None and not request.cancel() and not numbers.any()


def test_events_tell_of_ends_releases_and_losses(endpoint, server):
    process, peer, theirs = server
    numbers = np.zeros(4, np.int32)
    pool, is_alive = endpoint.register(numbers), weakref.ref(numbers)
    with stopped(process):
        request = peer.read([(pool, theirs[:16])])
        pool.close()
        region = pool.id
        del numbers, pool
        gc.collect()
        assert is_alive() is not None and select.select([endpoint], [], [], 0.05)[0] == []
    ended, released = endpoint.next_event(TIME_LIMIT), endpoint.next_event(TIME_LIMIT)
    assert isinstance(ended, persica.Ended) and (ended.peer, ended.request, ended.error) == (peer, request.id, None)
    assert isinstance(released, persica.Released) and released.region == region and is_alive() is None

    process.kill()
    assert select.select([endpoint], [], [], TIME_LIMIT)[0] == [endpoint]
    [lost] = endpoint.events()
    assert isinstance(lost, persica.Lost) and lost.peer == peer and isinstance(lost.error, persica.PeerLost)
    with pytest.raises(persica.PeerLost):
        peer.send(b"")


def test_a_tensor_is_let_go_although_no_event_is_taken(endpoint, server):
    process, peer, theirs = server
    numbers = np.zeros(4, np.int32)
    is_alive, deadline = weakref.ref(numbers), time.monotonic() + TIME_LIMIT
    with stopped(process):
        peer.read([(endpoint.register(numbers), theirs[:16])])
        del numbers
    while is_alive() is not None:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_wait_lets_another_thread_close_the_endpoint(endpoint):
    with pytest.raises(persica.Error, match="closed"):
        beside(endpoint.receive, endpoint.close)
    assert endpoint.closed


def test_asyncio_sleeps_until_requests_end_and_events_come(endpoint, server):
    process, peer, theirs = server
    numbers = np.zeros(100, np.int32)
    pool = endpoint.register(numbers)

    async def collect():
        return [event.data async for event in endpoint if isinstance(event, persica.Message)]

    async def main():
        loop, turns = asyncio.get_running_loop(), []
        collector = asyncio.create_task(collect())
        with stopped(process):
            requests = [peer.read_pages(pool, [page], theirs, [page], 4) for page in range(100)]
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(requests[0], 0.01)
            all_read = asyncio.gather(*requests, *map(asyncio.ensure_future, requests))
            await asyncio.sleep(0.01)
            select_once = loop._selector.select
            loop._selector.select = lambda timeout: turns.append(timeout) or select_once(timeout)
            await asyncio.sleep(0.3)
            assert len(turns) < 5 and not all_read.done()
        await all_read
        assert list(numbers) == list(range(100))

        await peer.write([], notify=b"echo")
        await peer.write([], notify=b"echo")
        with stopped(process):
            doomed = peer.write([], notify=b"never")
            loop.call_later(0.2, endpoint.close)
            with pytest.raises(persica.Cancelled):
                await doomed
        assert b"echo" in await collector

    asyncio.run(asyncio.wait_for(main(), TIME_LIMIT))


def test_a_flood_of_events_starves_no_other_task():
    async def main():
        others = []
        asyncio.get_running_loop().call_soon(others.append, "have run")
        async for event in receiver:
            if event.data == b"last":
                return others.copy()

    with persica.Endpoint(secret="s") as sender, persica.Endpoint(secret="s") as receiver:
        peer = sender.connect(receiver.address())
        for _ in range(1000):
            peer.send(b"")
        peer.write([], notify=b"last").wait(TIME_LIMIT)
        assert asyncio.run(main()) == ["have run"]


@on_ranks(2, gpu=True)
def test_a_job_serves_gpu_tensors_through_an_endpoint(job):
    names = np.zeros((2, 1024), np.uint8)
    tensor = GpuTensor(np.arange(1000.0) * job.rank)
    with job.endpoint(secret="other") if job.rank else persica.Endpoint(secret="other") as endpoint:
        region = (job if job.rank else endpoint).register(tensor)
        mine = np.frombuffer((region.handle() + endpoint.address()).hex().encode().ljust(1024), np.uint8)
        job.world.allgather(mine.copy(), names)
        if job.rank:
            assert endpoint.receive(TIME_LIMIT).data == b"read"
        else:
            theirs = bytes.fromhex(names[1].tobytes().decode())
            peer = endpoint.connect(theirs[64:])
            peer.read([(region, peer.attach(theirs[:64]))], notify=b"read").wait(TIME_LIMIT)
            assert (tensor.numpy() == np.arange(1000)).all()
        job.barrier()


def test_a_program_may_end_with_everything_open(transport):
    program = f"""
import persica
one, other = (persica.Endpoint(secret="s", transport="{transport}") for _ in range(2))
here, there = one.register(bytearray(1 << 24)), other.register(bytearray(1 << 24))
peer = one.connect(other.address())
theirs = peer.attach(there.handle())
peer.write([(here, theirs)]).wait()
requests = [peer.write([(here, theirs)]) for _ in range(20)]
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=TIME_LIMIT)


@pytest.mark.parametrize("page", ["README.md", "docs/endpoints.md"])
def test_the_manuals_first_program_with_endpoints_runs(page):
    program = (Path(__file__).parents[2] / page).read_text().split("```python\n")[1].split("```")[0]
    subprocess.run([sys.executable, "-c", program], check=True, timeout=TIME_LIMIT)
