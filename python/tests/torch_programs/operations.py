"""Each operation against its expected values, in the world of three ranks and in a subgroup."""

import os
import struct
import threading
import time
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp

import persica
import persica.torch


def same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def values(rank, count=6, dtype=torch.float32):
    return ((torch.arange(count) + rank) % 5 + rank).to(dtype)


def check_allreduce(group, rank, size):
    folds = [
        (ReduceOp.SUM, torch.add),
        (ReduceOp.PRODUCT, torch.mul),
        (ReduceOp.MIN, torch.minimum),
        (ReduceOp.MAX, torch.maximum),
    ]
    bitwise = [(ReduceOp.BAND, torch.bitwise_and), (ReduceOp.BOR, torch.bitwise_or), (ReduceOp.BXOR, torch.bitwise_xor)]
    for dtype in [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int8, torch.int64, torch.bool]:
        for op, fold in folds if dtype.is_floating_point else folds + bitwise:
            data, expected = values(rank, dtype=dtype), values(0, dtype=dtype)
            for other in range(1, size):
                expected = fold(expected, values(other, dtype=dtype))
            dist.all_reduce(data, op, group)
            same(data.view(torch.uint8), expected.view(torch.uint8))
    total = sum(values(other) for other in range(size))
    transposed = values(rank).view(2, 3).t()
    dist.all_reduce(transposed, ReduceOp.AVG, group)
    same(transposed, (total / size).view(2, 3).t())
    parameter = values(rank).requires_grad_()
    dist.all_reduce(parameter, group=group)
    same(parameter.detach(), total)
    same(functional.all_reduce(values(rank), "sum", group) + 0, total)
    data = values(rank)
    dist.reduce(data, group=group, group_dst=1)
    same(data, total if rank == 1 else values(rank))
    dist.all_reduce(torch.empty(0), group=group)


def check_calls_in_the_background_keep_their_order(group, rank, size):
    with torch.inference_mode():
        data = torch.ones(300_000)
        works = [dist.all_reduce(data, op, group, async_op=True) for op in (ReduceOp.SUM, ReduceOp.AVG)]
        dist.all_reduce(data, group=group)
        assert all(work.is_completed() and work.wait() for work in works)
        same(works[0].get_future().wait()[0], torch.full([300_000], float(size * size)))


def check_broadcast(group, rank, size):
    data = values(rank, dtype=torch.complex64)
    dist.broadcast(data, group=group, group_src=1)
    same(data, values(1, dtype=torch.complex64))
    objects = [{"from": rank}]
    dist.broadcast_object_list(objects, group=group, group_src=1)
    assert objects == [{"from": 1}]


def check_allgather(group, rank, size):
    whole, parts, objects = torch.empty(6 * size), [torch.empty(other + 1) for other in range(size)], [None] * size
    dist.all_gather_single(whole, values(rank), group)
    dist.all_gather(parts, values(rank, rank + 1), group)
    dist.all_gather_object(objects, "x" * rank, group)
    same(whole, torch.cat([values(other) for other in range(size)]))
    same(parts, [values(other, other + 1) for other in range(size)])
    assert objects == ["x" * other for other in range(size)]


def check_reduce_scatter(group, rank, size):
    expected = sum(values(other) for other in range(size)).chunk(size)[rank]
    one, other = torch.empty(6 // size), torch.empty(6 // size)
    dist.reduce_scatter_single(one, values(rank), group=group)
    dist.reduce_scatter(other, list(values(rank).chunk(size)), ReduceOp.AVG, group)
    same([one, other], [expected, expected / size])


def check_all_to_all(group, rank, size):
    expected = [values(other).chunk(size)[rank] for other in range(size)]
    whole, parts = torch.empty(6), list(torch.empty(6).chunk(size))
    dist.all_to_all_single(whole, values(rank), group=group)
    dist.all_to_all(parts, list(values(rank).chunk(size)), group)
    same([whole, *parts], [torch.cat(expected), *expected])
    rows = torch.empty(sum(range(size)), 2)
    dist.all_to_all_single(rows, torch.full([rank * size, 2], float(rank)), list(range(size)), [rank] * size, group)
    assert rows.tolist() == [[other, other] for other in range(size) for _ in range(other)]


def check_gather_and_scatter(group, rank, size):
    parts, back = [torch.empty(6) for _ in range(size)] if rank == 1 else None, torch.empty(6)
    dist.gather(values(rank), parts, group=group, group_dst=1)
    dist.scatter(back, parts and parts[::-1], group=group, group_src=1)
    same(back, values(size - 1 - rank))


def check_send_and_receive(group, rank, size):
    after, before = (rank + 1) % size, (rank - 1) % size
    long, short = torch.empty(500_000), torch.empty(6)
    # All send first, and receive the tags in the other order.
    sends = [dist.isend(values(rank, n), group=group, group_dst=after, tag=n) for n in (500_000, 6)]
    dist.recv(short, group=group, group_src=before, tag=6)
    dist.recv(long, group=group, group_src=before, tag=500_000)
    assert all(send.wait() for send in sends)
    same([long, short], [values(before, 500_000), values(before)])
    batch = [
        dist.P2POp(dist.irecv, short, group=group, group_peer=after),
        dist.P2POp(dist.isend, values(rank), group=group, group_peer=before),
    ]
    assert all(work.wait() for work in dist.batch_isend_irecv(batch))
    same(short, values(after))


def check_a_barrier_waits_for_all(group, rank, size):
    if rank == 0:
        barrier = dist.barrier(group, async_op=True)
        with pytest.raises(TimeoutError):
            barrier.wait(timedelta(milliseconds=50))
        dist.send(torch.ones(1), group=group, group_dst=1)
        barrier.wait()
        return
    if rank == 1:
        dist.recv(torch.empty(1), group=group, group_src=0)
    dist.barrier(group)


def check_a_callback_can_make_a_call(group, rank, size):
    data = [torch.full([1], value) for value in (1, 10, 100, 1000)]

    def callback(_):
        works[0].wait()
        dist.all_reduce(data[2], group=group)
        dist.all_reduce(data[3], group=group, async_op=True).get_future().wait()

    # Rank 1 is late, so the callback of rank 0 runs in the background. Its own runs as it is added.
    if rank == 1:
        dist.recv(torch.empty(1), group=group, group_src=0)
    works = [dist.all_reduce(tensor, group=group, async_op=True) for tensor in data[:2]]
    if rank == 1:
        works[1].wait()
    future = works[0].get_future().then(callback)
    if rank == 0:
        dist.send(torch.ones(1), group=group, group_dst=1)
    future.wait()
    assert [tensor.item() for tensor in data] == [size, 10 * size, 100 * size, 1000 * size]


def check_callbacks_that_make_calls_do_not_nest(group, rank, size):
    lock, total = threading.Lock(), torch.ones(1)

    def callback(_):
        with lock:
            dist.all_reduce(total, group=group)

    if rank == 1:
        dist.recv(torch.empty(1), group=group, group_src=0)
    works = [dist.all_reduce(torch.ones(2), group=group, async_op=True) for _ in range(3)]
    if rank != 0:
        works[-1].wait()
        for _ in works:
            callback(None)
    else:
        futures = [work.get_future().then(callback) for work in works]
        dist.send(torch.ones(1), group=group, group_dst=1)
        torch.futures.wait_all(futures)
    assert total.item() == size**3


def check_refusals(group, rank, size):
    with pytest.raises(persica.Error, match="cannot reduce"):
        dist.all_reduce(torch.ones(1, dtype=torch.int32), ReduceOp.AVG, group)
    with pytest.raises(persica.Error, match="name the source"):
        dist.recv(torch.empty(1), group=group)
    with pytest.raises(persica.Error, match="not contiguous"):
        dist.send(torch.empty(4)[::2], group=group, group_dst=(rank + 1) % size)


def check_torch_tensors_as_regions():
    with persica.Job(rank=0, size=1, all_gather=lambda mine: [mine]) as job:
        tensor = torch.zeros(4, dtype=torch.bfloat16)[1:]
        region = job.register(tensor)
        torch.from_dlpack(region).view(torch.bfloat16).fill_(2)
        assert (region.address, tensor.tolist()) == (tensor.data_ptr(), [2, 2, 2])
        with pytest.raises(persica.Error, match="detach"):
            job.register(torch.ones(1, requires_grad=True))

        # Both are so large that freeing them would unmap them.
        weight = torch.nn.Parameter(torch.ones(1 << 24), requires_grad=False)
        region = job.register(weight)
        weight.data = torch.zeros(1)
        assert region[-4:].read() == struct.pack("f", 1)
        with job.alloc(1 << 26) as region:
            view = torch.frombuffer(region, dtype=torch.uint8)
        assert view[-1] == 0


def check_a_rank_may_be_as_late_as_the_group_allows():
    with mock.patch.dict(os.environ, PERSICA_TIMEOUT="3"):
        time.sleep(4 * (dist.get_rank() == 1))
        late = dist.new_group()
    dist.barrier(late)
    dist.destroy_process_group(late)


dist.init_process_group("persica")
assert dist.get_backend() == "persica"
subgroup = dist.new_group([0, 2])
for group in [dist.group.WORLD] + [subgroup] * (dist.get_rank() != 1):
    for check in [
        check_allreduce,
        check_calls_in_the_background_keep_their_order,
        check_broadcast,
        check_allgather,
        check_reduce_scatter,
        check_all_to_all,
        check_gather_and_scatter,
        check_send_and_receive,
        check_a_barrier_waits_for_all,
        check_a_callback_can_make_a_call,
        check_callbacks_that_make_calls_do_not_nest,
        check_refusals,
    ]:
        check(group, group.rank(), group.size())
check_torch_tensors_as_regions()
check_a_rank_may_be_as_late_as_the_group_allows()
dist.barrier()
dist.destroy_process_group()
print("all checks passed")
