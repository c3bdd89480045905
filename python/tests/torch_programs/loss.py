"""Rank 1 is killed. The others get errors, and go on in a group without it. They exit with no clean-up."""

import os
import signal

import pytest
import torch
import torch.distributed as dist

import persica
import persica.torch

dist.init_process_group("persica")
survivors, trainers = dist.new_group([0, 2]), dist.new_group()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4), process_group=trainers)
loss = model(torch.ones(4)).sum()
if dist.get_rank() == 1:
    for other in (0, 2):
        dist.recv(torch.empty(1), other)
    os.kill(os.getpid(), signal.SIGKILL)

receive = dist.irecv(torch.empty(1), 1)
dist.isend(torch.ones(1), 1)
for call in (receive.wait, lambda: dist.all_reduce(torch.ones(4)), dist.barrier):
    with pytest.raises(persica.PeerLost, match="rank 1"):
        call()
# DDP waits in C++, which keeps only the text.
with pytest.raises(RuntimeError, match="rank 1 is lost"):
    loss.backward()

total = torch.ones(1)
dist.all_reduce(total, group=survivors)
assert total.item() == 2
