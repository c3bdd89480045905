"""The back end of torch.distributed. Importing torch takes seconds, so each job makes many checks."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from ranks import TIME_LIMIT, WITH_SIMULATED_GPU, launch

PROGRAMS = Path(__file__).parent / "torch_programs"
ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONPATH": str(PROGRAMS.parent)}


def environments(size, **others):
    common = ENVIRONMENT | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500", "WORLD_SIZE": str(size)} | others
    return [common | {"RANK": str(rank)} for rank in range(size)]


def test_each_operation_under_torchrun():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=3", "--master-addr=127.0.0.1"]
    # `timeout` lets torchrun end its ranks.
    command = ["timeout", str(TIME_LIMIT), *torchrun, PROGRAMS / "operations.py"]
    output = subprocess.check_output(command, env=os.environ | ENVIRONMENT, text=True)
    assert output.count("all checks passed") == 3


def test_ddp_ends_with_the_weights_that_gloo_gives():
    launch([sys.executable, str(PROGRAMS / "training.py")], environments(3, PERSICA_TRANSPORT="tcp"))


def test_a_killed_rank_raises_on_the_others():
    launch([sys.executable, str(PROGRAMS / "loss.py")], environments(3), {1: -signal.SIGKILL})


def test_cuda_tensors_are_used_in_stream_order():
    command = [WITH_SIMULATED_GPU, sys.executable, str(PROGRAMS / "cuda_tensors.py")]
    launch(command, environments(2))
