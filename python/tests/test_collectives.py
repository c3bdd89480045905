"""Teams on the host."""

import numpy as np
import pytest

import persica
from ranks import on_ranks


@on_ranks(3)
def test_reductions_know_each_type_and_operator(job):
    def terms(rank, dtype):
        return ((np.arange(6) + rank) % 4 + 1).astype(dtype)

    arithmetic = {"sum": np.add, "product": np.multiply, "min": np.minimum, "max": np.maximum}
    bitwise = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
    for dtype in map(np.dtype, "i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()):
        for op, function in (arithmetic if dtype.kind == "f" else arithmetic | bitwise).items():
            data = terms(job.rank, dtype)
            job.world.allreduce(data, op)
            assert (data == function.reduce([terms(rank, dtype) for rank in range(3)])).all(), (dtype, op)
    for dtype, least in [(np.int8, -1), (np.uint8, 0)]:
        data = np.array([job.rank - 1]).astype(dtype)
        job.world.allreduce(data, "min")
        assert data[0] == least


@on_ranks(3)
def test_each_collective_gives_what_it_should(job):
    world, rank = job.world, job.rank
    assert (world.rank, world.size) == (rank, 3)

    text = b"from the root" if rank == 1 else bytearray(13)
    world.broadcast(text, 1)
    assert text == b"from the root"

    data = np.arange(6.0) * (rank + 1)
    share, uneven = np.zeros(2), np.zeros(rank + 1)
    world.reduce_scatter(data, share)
    world.reduce_scatter(data, uneven, "max", lens=[8, 16, 24])
    world.reduce(data, 2)
    assert share.tolist() == [12 * rank, 12 * rank + 6]
    assert uneven.tolist() == [[0], [3, 6], [9, 12, 15]][rank]
    assert (data == np.arange(6) * [1, 2, 6][rank]).all()

    letter, out = b"abc"[rank : rank + 1], bytearray(3)
    world.allgather(letter, out)
    assert out == b"abc"
    world.allgather(letter * rank, out, lens=[0, 1, 2])
    assert out == b"bcc"
    world.all_to_all([b"abc", b"def", b"ghi"][rank], out)
    assert out == [b"adg", b"beh", b"cfi"][rank]
    world.all_to_all(letter * 3 * rank, out, lens=[rank] * 3, out_lens=[0, 1, 2])
    assert out == b"bcc"

    region = job.alloc(1 << 20)
    values = np.frombuffer(region, np.float32)
    values[:] = rank
    world.allreduce(region[4:], dtype="float32")
    assert values[0] == rank and (values[1:] == 3).all()
    world.allreduce(job.register(data), "min")
    assert (data == np.arange(6)).all()

    if rank != 1:
        team, first = job.team([2, 0]), np.array([rank])
        team.broadcast(first, 0)
        team.barrier()
        assert (team.rank, team.size, first[0]) == (1 - rank // 2, 2, 2)


@on_ranks(2)
def test_a_mismatch_or_a_timeout_breaks_only_its_team(job):
    with pytest.raises(persica.Error, match="disagree"):
        job.team([0, 1]).allreduce(np.zeros(1 + job.rank))
    team = job.team([0, 1])
    team.limit_waits(0.05)
    if job.rank == 0:
        with pytest.raises(TimeoutError):
            team.barrier()
    job.world.barrier()


def test_unfit_data_is_refused_and_the_team_goes_on(job):
    world = job.world
    for call, words in [
        (lambda: world.allreduce(np.zeros(2), "mean"), "op is one of"),
        (lambda: world.allreduce(job.alloc(8)), "dtype"),
        (lambda: world.allreduce(np.zeros(2, ">f8")), "dtype"),
        (lambda: world.allreduce(np.zeros(2), "xor"), "not defined for floating"),
        (lambda: world.allreduce(bytes(2)), "not writable"),
        (lambda: world.reduce_scatter(np.zeros(1), np.zeros(1, np.int64)), "one type"),
        (lambda: world.allgather(bytes(2), bytearray(3)), "3 bytes"),
        (lambda: world.all_to_all(bytes(2), bytearray(2), lens=[2]), "both"),
        (lambda: world.broadcast(bytearray(1), 1), "no rank 1"),
    ]:
        with pytest.raises(persica.Error, match=words):
            call()
    world.barrier()
