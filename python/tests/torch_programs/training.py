"""Trains one model by DDP on gloo and on our back end, which only its entry point registers."""

from importlib.metadata import entry_points

import torch
import torch.distributed as dist
from torch import nn


def train(group, steps):
    # The ranks start apart, so the result also depends on DDP's broadcast.
    torch.manual_seed(dist.get_rank())
    model = nn.Sequential(nn.Linear(16, 128), nn.LayerNorm(128), nn.Tanh(), nn.Linear(128, 128), nn.Linear(128, 1))
    model = nn.parallel.DistributedDataParallel(model, process_group=group, bucket_cap_mb=0.01)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for _ in range(steps):
        inputs = torch.randn(32, 16)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True).sin()).backward()
        optimizer.step()
    return nn.utils.parameters_to_vector(model.parameters()).detach()


# What torch does from 2.14 on.
(entry_point,) = entry_points(group="torch.distributed.backends", name="persica")
entry_point.load()()

dist.init_process_group("gloo")
ours = dist.new_group(backend="persica")
assert ours.name() == "persica"
weights = train(ours, 20)
torch.testing.assert_close(weights, train(dist.group.WORLD, 20), rtol=1e-4, atol=1e-6)
assert (weights - train(ours, 0)).abs().max() > 0.01
dist.barrier()
dist.destroy_process_group()
