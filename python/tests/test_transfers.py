"""Jobs, queues, signals and chains on the host."""

import os
import pickle
import queue as queues
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import persica
from ranks import on_ranks


@on_ranks(3)
def test_a_batch_of_puts_lands_before_its_signal(job):
    after, before = (job.rank + 1) % 3, (job.rank - 1) % 3
    inbox = np.zeros(1 << 16, np.int32)
    mine, region = job.register(np.arange(1 << 16, dtype=np.int32) + job.rank), job.register(inbox)
    theirs, arrived, queue = job.exchange(region)[after], job.signals(2), job.queue()
    queue.put([(mine[:64], theirs[-64:]), (mine[64:], theirs[:-64])])
    queue.fence()
    queue.signal(arrived.on(after, 1), add=2)
    assert arrived.wait(1, 1, senders=[before]) == 2
    assert (inbox == np.roll(np.arange(1 << 16), -16) + before).all()
    queue.signal(arrived.on(after), set=40)
    assert arrived.wait(1) == 40
    assert ("tcp" in theirs.path(mine).lower()) == (os.environ["PERSICA_TRANSPORT"] == "tcp")
    job.barrier()


@on_ranks(2)
def test_gets_and_pages_reach_an_attached_handle(job):
    pool, here, queue = job.alloc(8), job.alloc(8), job.queue()
    pool.write(b"aabbccdd" if job.rank else b"AABBCCDD")
    handles = bytearray(2 * len(pool.handle()))
    job.world.allgather(pool.handle(), handles)
    if job.rank == 0:
        theirs = job.attach(bytes(handles[len(handles) // 2 :]))
        queue.get([(here[:3], theirs[1:4])])
        queue.get_pages(here, np.array([3, 2]), theirs, [2, 3], 2)
        queue.flush()
        assert here.read() == b"abb\0ddcc"
        queue.put_pages(pool, [0], theirs, [3], 2)
        queue.flush(timeout=60)
    job.barrier()
    assert pool.read() == (b"aabbccAA" if job.rank else b"AABBCCDD")


@on_ranks(2)
def test_a_chain_moves_a_column_at_each_start(job):
    other, matrix, corner = 1 - job.rank, np.zeros((4, 3)), np.zeros(1)
    region, constant = job.register(matrix), job.register(np.array([job.rank + 0.5]))
    theirs, their_constant, arrived = job.exchange(region)[other], job.exchange(constant)[other], job.signals()
    chain = job.chain(
        put=[(region[16:].block(8, rows=(4, 24)), theirs.block(8, rows=(2, 24), planes=(2, 48)))],
        get=[(job.register(corner), their_constant)],
        signal=[arrived.on(other)],
    )
    for step in (1, 2):
        matrix[:, 2] = np.arange(4) + 10 * step + job.rank
        chain.start()
        assert arrived.wait_next() == step
        chain.wait()
        assert (matrix[:, 0] == np.arange(4) + 10 * step + other).all() and not matrix[:, 1].any()
        job.barrier()
    assert corner[0] == other + 0.5


@on_ranks(3, statuses={1: -signal.SIGKILL})
def test_a_lost_rank_raises_peer_lost(job):
    arrived = job.signals()
    job.barrier()
    if job.rank == 1:
        arrived.wait(2)
        os.kill(os.getpid(), signal.SIGKILL)
    job.queue().signal(arrived.on(1))
    with pytest.raises(persica.PeerLost, match="rank 1") as raised:
        arrived.wait(1, senders=[1])
    assert isinstance(raised.value, persica.Error) and pickle.loads(pickle.dumps(raised.value)).rank == 1
    survivors, total = job.team([0, 2]), np.ones(1)
    survivors.allreduce(total)
    assert total[0] == 2


def test_a_batch_with_a_mistake_moves_nothing(job):
    source, target, queue = job.register(bytearray(b"abcd")), job.alloc(4), job.queue()
    handle = job.attach(target.handle())
    for mistake, words in [((source[:1], handle), "pair 1 has 1 bytes here and 4"), ((handle, source), "item 1")]:
        with pytest.raises(persica.Error, match=words):
            queue.put([(source, handle), mistake])
    queue.flush()
    assert target.read() == bytes(4)


def test_bad_arguments_raise_our_error(job):
    region, signals = job.alloc(8), job.signals()
    handle = job.attach(region.handle())
    for call, words in [
        (lambda: job.attach(b"noise"), "cannot attach"),
        (lambda: signals.on(1), "no rank 1"),
        (lambda: signals.wait(1, 5), "no signal 5"),
        (lambda: signals.wait(1, timeout=-1), "timeout"),
        (lambda: signals.wait(1, timeout=float("nan")), "timeout"),
        (lambda: job.queue().signal(signals.on(0), add=1, set=1), "not both"),
        (lambda: job.queue().put_pages(region, [9], handle, [0], 4), "do not fit"),
        (lambda: job.queue().put_pages(region, [0], handle[4:], [0], 4), "whole handle"),
        (lambda: region[:4].block(2, rows=(2, 4)), "does not fit"),
        (lambda: job.chain(put=[(region[:2], handle[4:])]), "entry 0"),
        (lambda: job.chain(put=[(handle, region)]), "item 0"),
        (lambda: job.alloc(8, gpu=99), "GPU 99"),
    ]:
        with pytest.raises(persica.Error, match=words):
            call()


def test_a_closed_job_refuses_calls(job):
    job.close()
    with pytest.raises(persica.Error, match="the job is closed"):
        job.alloc(1)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"transprot": "tcp"}, "TRANSPORT"),
        ({"transprot": None}, "TRANSPORT"),
        ({"transport": ["tcp", "pigeon"]}, "pigeon"),
        ({"timeout": -1.5}, "TIMEOUT"),
        ({"secret": b"bytes"}, "not bytes"),
        ({"all_gather": lambda mine: [mine]}, "needs a rank and a size"),
        ({"all_gather": lambda mine: [mine], "rank": 0, "size": 2}, "each of the 2 ranks"),
    ],
)
def test_bad_settings_are_refused(settings, words):
    with pytest.raises(persica.Error, match=words):
        persica.Job(**settings)


def in_two_threads(join):
    def path(rank):
        with join(rank) as job:
            region = job.alloc(8)
            found = job.exchange(region)[1 - rank].path(region)
            job.barrier()
            return job.rank, job.size, "tcp" in found.lower()

    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(path, range(2)))


def test_keywords_are_settings():
    settings = {"size": 2, "rendezvous": "127.0.0.1:7471", "secret": os.urandom(16).hex(), "summary": False}
    found = in_two_threads(lambda rank: persica.Job(rank=rank, transport="tcp", timeout=60, nic=None, **settings))
    assert found == [(0, 2, True), (1, 2, True)]


def test_a_job_forms_through_the_callers_all_gather():
    mail = [queues.SimpleQueue(), queues.SimpleQueue()]

    def join(rank):
        def all_gather(mine):
            mail[1 - rank].put(mine)
            theirs = mail[rank].get(timeout=60)
            return [theirs, mine] if rank else [mine, theirs]

        return persica.Job(rank=rank, size=2, all_gather=all_gather)

    assert in_two_threads(join) == [(0, 2, False), (1, 2, False)]
    with pytest.raises(ZeroDivisionError):
        persica.Job(rank=0, size=2, all_gather=lambda mine: 1 / 0)
